"""Cycle packing: finds an order and a lower bound together, and solves most elections without a linear program."""

import math
import time
from dataclasses import dataclass
from typing import Any

from ..arrays import FloatArray
from .majority import pack_bit_rows


@dataclass(slots=True)
class Packing:
    """A repaired order with its penalty, a lower bound, and the penalty of the initial order."""

    order: list[int]
    penalty: float
    bound: float
    initial_penalty: float


def pack_cycles(margins: FloatArray, deadline: float, max_arcs: float) -> Packing | None:
    """Distribute the arc weights among cycles, while repairing the order 0, 1, 2, ...

    Every order breaks every cycle, so the flows sum to a lower bound (Conitzer, Davenport and Kalagnanam, 2006).
    Each backward arc routes its weight along paths of forward arcs. If no path remains, the items reachable from its
    head move behind its tail, as in dynamic topological sorting. Finally only saturated arcs point backward, and the
    order is optimal if no cycle contains two of them. Takes O(n) set operations per cycle.

    Returns None if more than `max_arcs` arcs point backward. If `deadline` passes, the penalties are infinite.
    """
    size = len(margins)
    order = list(range(size))
    arcs = margins > 0
    beats = pack_bit_rows(arcs)
    backward = _list_backward_arcs(beats, max_arcs, deadline)
    if backward is None:
        return None
    beaten_by = pack_bit_rows(arcs.T)
    for span, tail in backward:
        beats[tail] ^= 1 << tail - span
        beaten_by[tail - span] ^= 1 << tail
    capacity: Any = margins.copy().data  # a memoryview is much faster to index than an array
    ranks = order.copy()
    prefix_sets = [(1 << item) - 1 for item in order]  # the items before each rank
    saturated_arcs = []
    bound = initial_penalty = 0.0
    for span, tail in backward:
        head = tail - span
        demand = capacity[tail, head]
        initial_penalty += demand
        first, last = ranks[head], ranks[tail]
        while first < last:
            between = prefix_sets[last] ^ prefix_sets[first]
            targets = beaten_by[tail] & between
            if middles := beats[head] & targets:  # most cycles are triangles, which need no search
                middle = middles.bit_length() - 1
                path = [(head, middle), (middle, tail)]
            else:
                path, reached = _find_path(head, tail, beats, targets, between)
            if not path:
                moved = order[first : last + 1]
                moved.sort(key=lambda item: reached >> item & 1)
                order[first : last + 1] = moved
                prefix_set = prefix_sets[first]
                for position, item in enumerate(moved, first):
                    ranks[item], prefix_sets[position] = position, prefix_set
                    prefix_set |= 1 << item
                break
            flow = demand
            for arc in path:
                if capacity[arc] < flow:
                    flow = capacity[arc]
            for arc in path:
                capacity[arc] = remaining = capacity[arc] - flow
                if not remaining:
                    a, b = arc
                    beats[a] ^= 1 << b
                    beaten_by[b] ^= 1 << a
                    saturated_arcs.append(arc)
            bound += flow
            demand -= flow
            if not demand:
                break
        if demand:
            capacity[tail, head] = demand
            beats[tail] |= 1 << head
            beaten_by[head] |= 1 << tail
        else:
            saturated_arcs.append((tail, head))
        if time.perf_counter() > deadline:
            return Packing(order, math.inf, bound, math.inf)
    penalty = sum([margins.item(a, b) for a, b in saturated_arcs if ranks[a] > ranks[b]])
    return Packing(order, penalty, bound, initial_penalty)


def _find_path(start: int, end: int, beats: list[int], targets: int, allowed: int) -> tuple[list[tuple[int, int]], int]:
    """Search breadth-first for a path to `end` through `targets`. If there is none, return the reached items."""
    unseen = allowed ^ 1 << start
    queue: list[tuple[int, list[tuple[int, int]]]] = [(start, [])]
    for item, path in queue:
        successors = beats[item] & unseen
        if successors & targets:
            successor = (successors & targets).bit_length() - 1
            return [*path, (item, successor), (successor, end)], 0
        unseen ^= successors
        while successors:
            successor = successors.bit_length() - 1
            successors ^= 1 << successor
            queue.append((successor, [*path, (item, successor)]))
    return [], allowed ^ unseen


def _list_backward_arcs(beats: list[int], max_arcs: float, deadline: float) -> list[tuple[int, int]] | None:
    """List the arcs to a lower item as (span, tail), shortest first, since short arcs lie on the fewest cycles."""
    arcs = []
    for tail, heads in enumerate(beats):
        if heads := heads & (1 << tail) - 1:
            while heads:
                head = heads.bit_length() - 1
                heads ^= 1 << head
                arcs.append((tail - head, tail))
            if len(arcs) > max_arcs or time.perf_counter() > deadline:
                return None
    arcs.sort()
    return arcs
