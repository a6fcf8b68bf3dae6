"""Exact Kemeny compared with igraph and permsc. The run fails if two proven costs differ."""

import contextlib
from collections import defaultdict
from pathlib import Path
from statistics import fmean, geometric_mean

import numpy as np

from langchain_cove.aggregation import KemenyOptimalAggregator, compute_preferences_kendall_tau

from .elections import Cell
from .peers import Igraph, Permsc
from .timing import measure_median_time

TIMEOUT = 2.0
PERMSC_TIMEOUT = 10.0


def compare_with_igraph(title: str, cells: list[Cell]) -> None:
    """Print each cell's mean time. An unsolved election counts as `TIMEOUT` for either solver."""
    print(f"\n## {title}, against igraph ip_cg, capped at {TIMEOUT} s\n")
    print("| cell | ours, ms | igraph, ms | speed-up | unsolved: ours, igraph |\n| --- | --- | --- | --- | --- |")
    ours, peer = KemenyOptimalAggregator(time_limit=TIMEOUT), Igraph()
    by_size, uncapped = defaultdict(list), []
    compared = our_timeouts = peer_timeouts = 0
    for cell in cells:
        our_times, peer_times = [], []
        for election in cell.elections:
            seconds, consensus = measure_median_time(ours.solve, election.preferences, weights=election.weights)
            our_times.append(seconds if consensus.optimal else TIMEOUT)
            seconds, order = peer.time_solver(election, TIMEOUT)
            peer_times.append(seconds)
            _assert_equal_costs(cell, consensus.cost, election.compute_cost(consensus.order))
            if order is not None and consensus.optimal:
                _assert_equal_costs(cell, consensus.cost, election.compute_cost(order))
                compared += 1
        our_time, peer_time = fmean(our_times), fmean(peer_times)
        timeouts, speed_up = (our_times.count(TIMEOUT), peer_times.count(TIMEOUT)), peer_time / our_time
        our_timeouts, peer_timeouts = our_timeouts + timeouts[0], peer_timeouts + timeouts[1]
        by_size[next(max_size for max_size in (10, 20, 50, 100, 250) if cell.items <= max_size)].append(speed_up)
        if not any(timeouts):
            uncapped.append(speed_up)
        print(f"| {cell.name} | {our_time * 1e3:.3f} | {peer_time * 1e3:.3f} | {speed_up:.2f} | {timeouts} |")
    peer.close()
    print()
    for max_size, speed_ups in by_size.items():
        _print_summary(f"up to {max_size} items", speed_ups)
    _print_summary("all", [speed_up for speed_ups in by_size.values() for speed_up in speed_ups])
    _print_summary("where neither was capped", uncapped)
    print(f"- equal costs on all {compared} that both solved; unsolved: ours {our_timeouts}, igraph {peer_timeouts}")


def compare_with_permsc(title: str, cells: list[Cell], python: Path) -> None:
    """Time each cell's first election only, since permsc is slow. Stop after two consecutive timeouts."""
    print(f"\n## {title}, against permsc, capped at {PERMSC_TIMEOUT} s\n")
    print("| cell | ours, ms | permsc, ms | speed-up |\n| --- | --- | --- | --- |")
    ours = KemenyOptimalAggregator()
    speed_ups, timeouts = [], 0
    with contextlib.closing(Permsc(python)) as permsc:
        for cell in cells:
            election = cell.elections[0]
            rows = np.repeat(election.preferences, 1 if election.weights is None else election.weights, axis=0)
            answer = permsc.time_solver(rows, PERMSC_TIMEOUT)
            timeouts = 0 if answer else timeouts + 1
            if answer is None:
                print(f"| {cell.name} | | unsolved | |")
                if timeouts == 2:
                    break
                continue
            peer_time, order = answer
            our_time, consensus = measure_median_time(
                ours.solve, rows, missing="ignore"
            )  # permsc's interpretation of rank -1
            _assert_equal_costs(cell, consensus.cost, compute_preferences_kendall_tau(rows, order))
            speed_ups.append(peer_time / our_time)
            print(f"| {cell.name} | {our_time * 1e3:.3f} | {peer_time * 1e3:.0f} | {speed_ups[-1]:.0f} |")
    print()
    _print_summary("where permsc finished", speed_ups)


def _assert_equal_costs(cell: Cell, ours: float, expected: float) -> None:
    if ours != expected:
        raise AssertionError(f"{cell.name}: our cost is {ours}, against {expected}")


def _print_summary(label: str, speed_ups: list[float]) -> None:
    print(f"- {label}: {len(speed_ups)} cells, geometric mean {geometric_mean(speed_ups):.2f}x, ", end="")
    print(f"least {min(speed_ups):.2f}x")
