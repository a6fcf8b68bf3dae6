"""Run a draft, a ranking and a batch under a provider's rate and concurrency limits: python -m benchmarks.limits

The client and the network stack are real, and the model is simulated. Each table row has its own server and
process. The rows run concurrently, because they are I/O-bound.
"""

import argparse
import asyncio
import json
import logging
import math
import random
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.harness import print_table
from langchain_cove import ChainOfVerification, PermutationSelfConsistency
from langchain_cove.batch.job import open_job
from langchain_cove.batch.rows import read_rows
from langchain_cove.runtime.context import DEFAULT_TIMEOUT
from tests.entry_points import SortingOracle
from tests.fakes.loopback import PROVIDERS, Limit, LoopbackModel
from tests.fakes.oracle import format_fact

FACTS = {("code", f"Box {number}"): f"K{number}" for number in range(200)}
SENTENCES = [format_fact(*key, value) for key, value in FACTS.items()]
ROUND_TRIP_SECONDS, CALL_SECONDS, QUEUED_CALL_SECONDS = 0.04, 1.0, 12.0


def verify_draft(llm, timeout):
    """Return the call count and the number of unchecked or lost items, as every workload function does."""
    result = ChainOfVerification(llm, timeout=timeout).invoke({"draft": " ".join(SENTENCES[:40])})
    return result.usage.calls, 40 - sum(claim.verdict == "supported" for claim in result.claims)


def rank_items(llm, timeout):
    items = [f"item {number:03}" for number in random.Random(0).sample(range(100), 100)]
    result = PermutationSelfConsistency(llm, timeout=timeout).invoke({"instruction": "A to Z", "items": items})
    return result.usage.calls, len(result.errors) + 100 - len(set(result.items))


def run_batch(llm, timeout):
    with tempfile.TemporaryDirectory() as directory:
        source, output = Path(directory, "rows.jsonl"), Path(directory, "results.jsonl")
        source.write_text("".join(json.dumps({"draft": text}) + "\n" for text in SENTENCES))
        with source.open() as file, open_job(read_rows(file, source.name), output) as job:
            asyncio.run(job.run(ChainOfVerification(llm, timeout=timeout), lambda record: None))
        completed_answers = {
            record["result"]["answer"] for record in map(json.loads, output.open()) if not record["error"]
        }
    return job.progress.usage.calls, len(set(SENTENCES) - completed_answers)


WORKLOADS = {"40 sentences": verify_draft, "100 items": rank_items, "200 rows": run_batch}
LIMITS = {
    "none": {},
    "60 a minute, burst of 10": {"per_minute": 60, "burst": 10},
    "429 beyond one at a time": {"slots": 1},
    "one slot and a queue": {"slots": 1, "queues": True},
}


def measure_workload(workload, limit_name, args):
    logging.disable(logging.WARNING)
    limit = Limit(**LIMITS[limit_name], sends_retry_after=not args.no_retry_after, round_trip=ROUND_TRIP_SECONDS)
    seconds, timeout = CALL_SECONDS, DEFAULT_TIMEOUT
    if limit.queues:
        seconds, timeout = QUEUED_CALL_SECONDS / args.queue_speed, timeout / args.queue_speed
    with LoopbackModel(SortingOracle(facts=FACTS)) as warmup_server:  # warm-up run for lazy imports
        ChainOfVerification(warmup_server.create_client(args.provider)).invoke({"draft": SENTENCES[0]})
    with LoopbackModel(SortingOracle(facts=FACTS), seconds, limit=limit) as server:
        llm, start = server.create_client(args.provider), time.monotonic()
        calls, lost_count = WORKLOADS[workload](llm, timeout)
        return {
            "calls": calls,
            "lost": lost_count,
            "seconds": time.monotonic() - start,
            "requests": server.requests,
            "call_seconds": seconds,
        }


def compute_minimum_seconds(limit, calls, call_seconds, unlimited_seconds):
    """Return the lower bound on the duration of `calls` calls under `limit`."""
    rate_bound = (calls - limit.burst) * 60 / limit.per_minute + call_seconds if limit.per_minute else 0
    concurrency_bound = calls * call_seconds / limit.slots if limit.slots < math.inf else 0
    return max(rate_bound, concurrency_bound) or unlimited_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--provider", choices=PROVIDERS, default="openai")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--no-retry-after", action="store_true", help="omit Retry-After from 429 responses")
    parser.add_argument("--queue-speed", type=float, default=12, help="divides queued call time and the timeout")
    args = parser.parse_args()
    cells = [(workload, limit) for workload in args.workloads for limit in LIMITS]
    with ProcessPoolExecutor(len(cells), get_context("spawn")) as pool:
        futures = {}
        for cell in cells:
            futures[cell] = pool.submit(measure_workload, *cell, args)
            time.sleep(4)  # stagger the processes, so that one's imports do not slow another's measurement
        measurements = {cell: future.result() for cell, future in futures.items()}
    rows = []
    for (workload, limit), cell in measurements.items():
        baseline = measurements[workload, "none"]
        minimum_seconds = compute_minimum_seconds(
            Limit(**LIMITS[limit]), baseline["calls"], cell["call_seconds"], baseline["seconds"]
        )
        ratios = [f"{cell['seconds'] / minimum_seconds:.2f}", f"{cell['requests'] / baseline['calls']:.2f}"]
        rows.append([workload, limit, baseline["calls"], cell["lost"], f"{cell['seconds']:.1f}", *ratios])
    print_table(["work", "limit", "calls needed", "unchecked or lost", "seconds", "x least", "requests a call"], rows)


if __name__ == "__main__":
    main()
