"""Time each feature through each interface, at up to 100 times the typical size, with a zero-latency simulated model.

python -m benchmarks.interfaces [--quick]

Each cell is the CPU time of this process in milliseconds for one input. The command and HTTP columns are
wall-clock time, and the command column includes process startup.
"""

import argparse
import asyncio
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import httpx

from benchmarks.harness import print_table
from langchain_cove import ChainOfVerification, FolderEvidence, PermutationSelfConsistency
from langchain_cove.server import create_app
from langchain_cove.testing import FunctionChatModel
from tests.entry_points import SortingOracle, serve_app
from tests.fakes.loopback import LoopbackModel
from tests.fakes.oracle import format_fact

EXPECTED_SCORE = 0.8


async def _collect_chunks(stream):
    return [chunk async for chunk in stream]


RUNNABLE_METHODS = {
    "invoke": lambda chain, chain_input: chain.invoke(chain_input),
    "ainvoke": lambda chain, chain_input: asyncio.run(chain.ainvoke(chain_input)),
    "batch of 2": lambda chain, chain_input: chain.batch([chain_input] * 2),
    "stream": lambda chain, chain_input: list(chain.stream(chain_input)),
    "astream": lambda chain, chain_input: asyncio.run(_collect_chunks(chain.astream(chain_input))),
}


class MemoizedOracle(SortingOracle):
    """Caches its replies, so that the timings exclude the cost of computing them."""

    def __init__(self, *args):
        super().__init__(*args)
        self.replies = {}

    def __call__(self, messages):
        last = messages[-1]
        key = len(messages), last["content"] if isinstance(last, dict) else last.content
        if key not in self.replies:
            self.replies[key] = super().__call__(messages)
        return self.replies[key]


def generate_word(rng):
    return "".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=7))


def measure_seconds(function, clock=time.perf_counter):
    start = clock()
    function()
    return clock() - start


def run_python(*arguments, stdin_text=None):
    process = subprocess.run([sys.executable, *arguments], input=stdin_text, text=True, capture_output=True)
    if process.returncode > 1:
        sys.exit(process.stderr)


def measure_interfaces(name, build_chain, chain_input, respond, route, arguments, stdin_text):
    llm = FunctionChatModel(respond)
    chain = build_chain(llm)
    result = chain.invoke(chain_input)
    if route == "cove" and result.score != EXPECTED_SCORE:
        sys.exit(f"{name}: expected a score of {EXPECTED_SCORE}, got {result.score}, so the timing is invalid")
    call_count, cells = len(llm.calls), []
    for run_method in RUNNABLE_METHODS.values():
        llm.calls.clear()
        seconds = measure_seconds(lambda run_method=run_method: run_method(chain, chain_input), time.process_time)
        cells.append(f"{1000 * seconds / (2 if run_method is RUNNABLE_METHODS['batch of 2'] else 1):,.0f}")
    with LoopbackModel(respond) as server:
        flags = ["--model", "openai:any", "--base-url", server.url]
        seconds = measure_seconds(
            lambda: run_python("-m", "langchain_cove.cli", *arguments, *flags, stdin_text=stdin_text)
        )
        cells.append(f"{seconds:.1f} s")
    with serve_app(create_app(llm, **{route: chain})) as url, httpx.Client(base_url=url, timeout=600) as client:
        client.get("/health")
        seconds = measure_seconds(
            lambda: client.post(f"/{route}/invoke", json={"input": chain_input}).raise_for_status()
        )
        cells.append(f"{seconds:.2f} s")
    return [name, call_count, *cells]


def measure_chains(quick):
    for count in (10, 100) if quick else (10, 100, 1000):
        facts = {("code", f"Box {index}"): f"K{index}" for index in range(count)}
        sentences = [
            format_fact(*key, "lost" if index % 5 == 4 else value) for index, (key, value) in enumerate(facts.items())
        ]
        draft, context = " ".join(sentences), [format_fact(*key, value) for key, value in facts.items()]
        json_draft, schema = json.dumps({"boxes": sentences}), {"properties": {"boxes": {"items": {"type": "string"}}}}
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "context.md").write_text("\n\n".join(context))
            Path(directory, "schema.json").write_text(json.dumps(schema))
            check_arguments = ["check", "-", "--context", f"{directory}/context.md"]
            features = {
                "sentences from memory": ({"query": "Codes?"}, {}, ["check", "-"], draft),
                "sentences with sources, cited": (
                    {"draft": draft, "context": context},
                    {"cite": True},
                    [*check_arguments, "--cite"],
                    draft,
                ),
                "sentences, drafted and streamed": (
                    {"query": "Codes?", "context": context},
                    {"stream_answer": True},
                    check_arguments,
                    draft,
                ),
                "JSON values": (
                    {"draft": json_draft, "context": context, "schema": schema},
                    {},
                    [*check_arguments, "--schema", f"{directory}/schema.json"],
                    json_draft,
                ),
            }
            for name, (chain_input, options, arguments, stdin_text) in features.items():
                build_chain = partial(ChainOfVerification, **options)
                yield measure_interfaces(
                    f"{count:,} {name}",
                    build_chain,
                    chain_input,
                    MemoizedOracle(draft, facts),
                    "cove",
                    arguments,
                    stdin_text,
                )
    for count in (20, 200) if quick else (20, 200, 2000):
        rng = random.Random(count)
        chain_input = {"instruction": "A to Z", "items": [generate_word(rng) for _ in range(count)]}
        arguments = ["rank", "-", "--by", "A to Z"]
        yield measure_interfaces(
            f"{count:,} items",
            PermutationSelfConsistency,
            chain_input,
            MemoizedOracle(),
            "rank",
            arguments,
            "\n".join(chain_input["items"]),
        )


def measure_folder_evidence(quick):
    for count in (250, 2500) if quick else (250, 2500, 25_000):
        rng = random.Random(count)
        vocabulary = [generate_word(rng) for _ in range(20_000)]
        with tempfile.TemporaryDirectory() as directory:
            for number in range(count):
                sections = (
                    f"## {rng.choice(vocabulary)}\n\n{' '.join(rng.choices(vocabulary, k=50))}." for _ in range(5)
                )
                Path(directory, f"{number}.md").write_text("\n\n".join([f"# Box {number}", *sections]))
            start = time.perf_counter()
            evidence = FolderEvidence(directory)
            index_seconds = time.perf_counter() - start
        queries = [" ".join(rng.choices(vocabulary, k=8)) for _ in range(100)]
        search_seconds = measure_seconds(
            lambda evidence=evidence, queries=queries: [evidence.invoke(query) for query in queries]
        )
        peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        yield [f"{count:,}", f"{index_seconds:.2f} s", f"{search_seconds * 10:.2f} ms", f"{peak_megabytes:.0f} MB"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="skip the largest sizes")
    quick = parser.parse_args().quick
    # Measure per-call costs first: once the heap is large, one garbage collection would dominate them.
    fake_model = FunctionChatModel(lambda _: "supported")
    with LoopbackModel(lambda _: "supported") as server:
        for name, llm in (("the fake model, part of each cell", fake_model), ("ChatOpenAI", server.create_client())):
            llm.invoke("Hi")
            seconds = measure_seconds(lambda llm=llm: [llm.invoke("Hi") for _ in range(300)], time.thread_time)
            print(f"{name}: {seconds / 0.3:.2f} ms of CPU a call")

    print_table(["input", "calls", *RUNNABLE_METHODS, "command", "HTTP"], list(measure_chains(quick)))
    print_table(
        ["files of 2 kB", "indexing", "a search", "peak memory of this process"], list(measure_folder_evidence(quick))
    )


if __name__ == "__main__":
    main()
