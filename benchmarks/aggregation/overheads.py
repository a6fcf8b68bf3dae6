"""Time and memory on very large inputs, and cold-start time."""

import subprocess
import sys
import tracemalloc
from statistics import median

from langchain_cove.aggregation import (
    BordaRankAggregator,
    RRFRankAggregator,
    sample_random_preferences,
    small_kendall_tau,
)

from .timing import time_call

SOLVE = "from langchain_cove.aggregation import KemenyOptimalAggregator as K; K().aggregate({})"


def measure_large_inputs() -> None:
    print("\n## Large random inputs\n\n| call | ms | peak MB |\n| --- | --- | --- |")
    election, pair = sample_random_preferences(100, 10_000, seed=0), sample_random_preferences(2, 10**6, seed=0)
    for name, call, arguments in (
        ("Borda, 10,000 items by 100 voters", BordaRankAggregator().aggregate, [election]),
        ("RRF, 10,000 items by 100 voters", RRFRankAggregator().aggregate, [election]),
        ("Kendall tau, a million items", small_kendall_tau, pair),
    ):
        seconds, _ = time_call(call, *arguments)
        tracemalloc.start()
        call(*arguments)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        print(f"| {name} | {seconds * 1e3:.0f} | {peak / 1e6:.0f} |")


def measure_cold_start() -> None:
    print("\n## A new process imports the module and solves 20 items, on 15 uniform elections with 5 voters\n")
    baseline_times, solve_times = [], []
    for seed in range(15):
        baseline_times.append(_time_process("import numpy"))
        solve_times.append(_time_process(SOLVE.format(sample_random_preferences(5, 20, seed=seed).tolist())))
    baseline = median(baseline_times)
    print(f"- import numpy: {baseline * 1e3:.0f} ms")
    ratios = [seconds / baseline for seconds in solve_times]
    print(f"- ours: {median(ratios):.2f}x that at the median, and {max(ratios):.2f}x at worst")


def _time_process(code: str) -> float:
    return time_call(subprocess.run, [sys.executable, "-c", code], check=True)[0]
