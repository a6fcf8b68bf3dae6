"""Kemeny on elections too large for an optimality proof: cost versus BioConsert, and `time_limit` accuracy."""

from itertools import product

from langchain_cove.aggregation import MAX_KEMENY_ITEMS, KemenyOptimalAggregator

from .elections import BenchmarkElection, Mallows
from .peers import solve_with_bioconsert
from .timing import time_call


def compare_with_bioconsert(mallows: Mallows, quick: bool) -> None:
    print("\n## Mallows (simulated), with half of BioConsert's time as our limit\n")
    print("| items | voters | spread | BioConsert, s | ours, s | its cost | our cost | our bound |")
    print("| --- " * 8 + "|")
    solve_with_bioconsert(BenchmarkElection(mallows(10, 3, 1.0)))  # numba compiles here, outside the timings
    cases = list(product([300], (5, 10, 20), (0.9, 0.98, 1.0)))
    if not quick:
        cases += [(1000, 5, 0.9), (1000, 10, 0.99), (1000, 5, 1.0)]
    for items, voters, spread in cases:
        election = BenchmarkElection(mallows(items, voters, spread))
        peer_time, order = time_call(solve_with_bioconsert, election)
        our_time, ours = time_call(KemenyOptimalAggregator(time_limit=peer_time / 2).solve, election.preferences)
        print(
            f"| {items} | {voters} | {spread} | {peer_time:.2f} | {our_time:.2f} | {election.compute_cost(order)} "
            f"| {election.compute_cost(ours.order)} | {ours.lower_bound:.0f} |"
        )


def measure_time_limit_accuracy(mallows: Mallows) -> None:
    limits = (0.1, 0.5, 2.0)
    print("\n## Time taken as a share of the limit, on uniform elections with 11 voters (simulated)\n")
    print("| items | " + " | ".join(f"{limit} s" for limit in limits) + " |\n" + "| --- " * 4 + "|")
    for items in (100, 300, 1000, MAX_KEMENY_ITEMS):
        preferences = mallows(items, 11, 1.0)
        shares = [time_call(KemenyOptimalAggregator(limit).solve, preferences)[0] / limit for limit in limits]
        print(f"| {items} | " + " | ".join(f"{share:.2f}" for share in shares) + " |")
