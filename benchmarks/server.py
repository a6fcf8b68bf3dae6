"""Measure `cove serve` under concurrent streams, with a simulated model: python -m benchmarks.server

The server runs in a subprocess. The model and the clients run in this process.

With --openai-overhead it measures the CPU time that /v1/chat/completions adds to a direct call of `VerifiedChatModel`.
The server then runs in this process, so the difference includes HTTP and a minimal client. Both calls
replay a recorded verification.
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import time
from urllib.parse import urlsplit

import psutil

from benchmarks.harness import print_table
from langchain_cove import ChainOfVerification, VerifiedChatModel
from langchain_cove.server import create_app
from langchain_cove.server.listening import raise_open_file_limit
from tests.entry_points import serve_app
from tests.fakes.loopback import LoopbackModel
from tests.fakes.oracle import DRAFT, Oracle, format_fact

EXPECTED_ANSWER = "The capital of France is Paris. The capital of Peru is Lima. Enjoy the trip!"


async def post_request(port, path, body):
    """Return the whole HTTP response. A raw socket minimizes the client's CPU use."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"POST {path} HTTP/1.0\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    response = await reader.read()
    writer.close()
    return response.decode()


async def request_stream(port, chain_input):
    """Return the stream's duration and whether its result is correct."""
    start = time.perf_counter()
    events = (await post_request(port, "/cove/stream", json.dumps({"input": chain_input}))).split("\n\n")
    seconds = time.perf_counter() - start
    has_ended = len(events) > 3 and events[-2].startswith("event: end")
    last_chunk = json.loads(events[-3].partition("data: ")[2]) if has_ended else {}
    return seconds, last_chunk.get("answer") == EXPECTED_ANSWER and last_chunk["complete"]


async def measure_load(port, server, model, streams, waves, chain_input):
    await request_stream(port, chain_input)  # warm-up request for lazy imports
    single_stream_seconds, rows = None, []
    for count in [1] + [streams] * waves:
        cpu_seconds, call_count = sum(server.cpu_times()[:2]), model.requests
        seconds, correct_flags = zip(
            *await asyncio.gather(*(request_stream(port, chain_input) for _ in range(count))), strict=True
        )
        median = statistics.median(seconds)
        single_stream_seconds = single_stream_seconds or median
        cpu_seconds, call_count = sum(server.cpu_times()[:2]) - cpu_seconds, model.requests - call_count
        timings = [
            f"{median:.2f}",
            f"{median / single_stream_seconds:.2f}",
            f"{max(seconds):.2f}",
            f"{1000 * cpu_seconds / call_count:.1f}",
        ]
        rows.append([count, correct_flags.count(False), call_count, *timings, server.memory_info().rss // 2**20])
    return rows


class ReplayingChain(ChainOfVerification):
    """Repeats the chunks of its first run, because the variance of real verification exceeds the overhead."""

    recorded_chunks = None

    async def produce_chunks(self, inputs, run):
        if self.recorded_chunks is None:
            self.recorded_chunks = [chunk async for chunk in super().produce_chunks(inputs, run)]
        for chunk in self.recorded_chunks:
            yield chunk


def build_openai_cases(scale):
    """Yield `(name, draft, facts, request)` for a RAG chat that has `scale` times the usual size."""
    facts = {("code", f"Box {index}"): f"K{index}" for index in range(200 * scale)}
    sentences = [format_fact(*key, value) for key, value in facts.items()]
    history = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "How can I help?"}] * 3 * scale
    messages = [{"role": "system", "content": " ".join(sentences)}, *history, {"role": "user", "content": "Codes?"}]
    request, claims = {"model": "any", "messages": messages}, sentences[: 10 * scale]
    yield "text", " ".join(claims), facts, request
    yield "text, streamed", " ".join(claims), facts, request | {"stream": True}
    answer = {f"fact_{index}": claim for index, claim in enumerate(claims)}
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in answer}}
    options = {
        "tools": [{"type": "function", "function": {"name": f"f{i}", "parameters": {}}} for i in range(5 * scale)],
        "response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}},
    }
    yield "JSON Schema and tools", json.dumps(answer), facts, request | options


async def measure_openai_case(chain, port, request, repetitions):
    """Return the median CPU milliseconds of the direct call, of the HTTP request, and of their paired difference."""
    model, body = VerifiedChatModel(chain=chain), json.dumps(request)
    options = {name: request[name] for name in ("tools", "response_format") if name in request}
    samples = []
    for _ in range(repetitions + 1):
        start = time.process_time()
        if request.get("stream"):
            [chunk async for chunk in model.astream(request["messages"])]
        else:
            await model.ainvoke(request["messages"], **options)
        middle = time.process_time()
        response = await post_request(port, "/v1/chat/completions", body)
        direct, served = middle - start, time.process_time() - middle
        if '"passed":true,' not in response:
            sys.exit(f"the reply did not pass, so the timing is invalid: {response[:500]}")
        samples.append((direct, served, served - direct))
    return [f"{1000 * statistics.median(column):.1f}" for column in zip(*samples[1:], strict=True)]


def measure_openai_overhead(repetitions=21):
    for scale in (1, 10):
        for name, draft, facts, request in build_openai_cases(scale):
            chain = ReplayingChain(Oracle(draft, facts).build_model())
            with serve_app(create_app(cove=chain)) as url:
                timings = asyncio.run(measure_openai_case(chain, urlsplit(url).port, request, repetitions))
            yield [f"{name}, {10 * scale} claims", f"{len(json.dumps(request)) / 1000:.0f}", *timings]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=100)
    parser.add_argument("--waves", type=int, default=24)
    parser.add_argument("--first-token", type=float, default=0.3, help="seconds")
    parser.add_argument("--per-token", type=float, default=0.02, help="seconds")
    parser.add_argument("--with-sources", action="store_true", help="check a given draft against a context")
    parser.add_argument("--openai-overhead", action="store_true", help="measure only the CPU time that /v1 adds")
    args = parser.parse_args()
    if args.openai_overhead:
        header = ["request", "body kB", "direct CPU ms", "/v1 CPU ms", "added CPU ms"]
        return print_table(header, measure_openai_overhead())
    chain_input = {"draft": DRAFT, "context": [EXPECTED_ANSWER]} if args.with_sources else "Name two capitals"
    raise_open_file_limit()
    with LoopbackModel(Oracle(), args.first_token, args.per_token) as model:
        options = [
            "--port",
            "0",
            "--model",
            "openai:loopback",
            "--base-url",
            model.url,
            "--max-runs",
            str(args.streams),
        ]
        server = psutil.Popen([sys.executable, "-m", "langchain_cove.cli", "serve", *options], stderr=subprocess.PIPE)
        try:
            port = int(server.stderr.readline().rpartition(b":")[2])
            rows = asyncio.run(measure_load(port, server, model, args.streams, args.waves, chain_input))
        finally:
            server.terminate()
            sys.stderr.buffer.write(server.communicate()[1])
    print_table(["streams", "errors", "calls", "median s", "x lone", "slowest s", "CPU ms a call", "memory MiB"], rows)


if __name__ == "__main__":
    main()
