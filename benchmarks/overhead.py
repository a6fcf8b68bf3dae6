"""Measure the runtime's overhead per call without rate limits: python -m benchmarks.overhead [--beside DIRECTORY]

DIRECTORY is another checkout with the same `runtime` API. Each measurement runs in a new process, alternating between
the checkouts. The client is the real ChatOpenAI, and the simulated model runs in this process.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import print_table
from tests.fakes.loopback import Limit, LoopbackModel

MEASUREMENT_SCRIPT = """
import asyncio, json, sys, time
from langchain_core.messages import HumanMessage
from langchain_cove import load_model
from langchain_cove.runtime.concurrency import gather
from langchain_cove.runtime.runnable import StreamingRunnable
from langchain_cove.runtime.context import RunLimits

class ConcurrentCalls(StreamingRunnable):
    stage = "calls"
    def get_children(self):
        return []
    async def produce_chunks(self, inputs, run):
        llm, count = await anext(inputs)
        yield await gather(run.call(llm, [HumanMessage("Hello")]) for _ in range(count))

async def main(url, method):
    chain, timings = ConcurrentCalls(RunLimits(max_calls=10**6)), []
    llm, warmup_llm = (load_model("openai:loopback", base_url=url) for _ in range(2))
    for chain_input in [(warmup_llm, 1), (llm, 96), (llm, 96)]:
        start, cpu = time.monotonic(), time.process_time()
        chain.invoke(chain_input) if method == "invoke" else await chain.ainvoke(chain_input)
        timings += [time.monotonic() - start, 1000 * (time.process_time() - cpu) / chain_input[1]]
    print(json.dumps([timings[2], *timings[4:]]))

asyncio.run(main(*sys.argv[1:]))
"""


def measure_overhead(directory, url, method):
    command, environment = (
        [sys.executable, "-c", MEASUREMENT_SCRIPT, url, method],
        os.environ | {"PYTHONPATH": str(directory)},
    )
    return json.loads(
        subprocess.run(command, cwd=directory, env=environment, stdout=subprocess.PIPE, check=True).stdout
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    directories = {"this": Path(__file__).parents[1], **({"beside": args.beside.resolve()} if args.beside else {})}
    measurements = {(method, name): [] for method in ("invoke", "ainvoke") for name in directories}
    with LoopbackModel(lambda messages: "Hello", 1.0, limit=Limit(round_trip=0.04)) as model:
        for _ in range(args.repeats):
            for (method, name), samples in measurements.items():
                samples.append(measure_overhead(directories[name], model.url, method))
    rows = [
        [*cell, *(f"{statistics.median(column):.2f}" for column in zip(*samples, strict=True))]
        for cell, samples in measurements.items()
    ]
    print_table(["method", "release", "a model's first 96 calls, s", "its next 96, s", "CPU ms a call"], rows)


if __name__ == "__main__":
    main()
