"""Insertion local search. The prefix sums of an item's margins, in the current order, are its insertion costs."""

import math
import time
from collections.abc import Iterable, Iterator

import numpy as np

from ..arrays import FloatArray, IntArray, get_min_max

_TOLERANCE = 1e-14
_ROWS_PER_CHUNK = 128
_MAX_TEMPERATURE, _MIN_TEMPERATURE = 1.0, 0.15  # in units of `compute_typical_margin`


def compute_penalty(margins: FloatArray, order: IntArray) -> float:
    """Sum the weights of the arcs that point backward in `order`."""
    rank = order.argsort().astype(np.int16)
    return float(np.einsum("ab,ab->", margins, (rank[:, None] > rank) & (margins > 0)))


def compute_typical_margin(margins: FloatArray, order: IntArray) -> float:
    """Return the mean absolute margin between adjacent items of `order` or, if that is 0, the smallest arc weight."""
    return float(np.abs(margins[order[:-1], order[1:]]).mean() or margins[margins > 0].min())


def run_local_search(
    margins: FloatArray, order: IntArray, deadline: float = math.inf, max_passes: int = -1
) -> IntArray:
    """Move items to their best index until a local optimum, in O(n^2) per pass (Schiavinotto and Stützle, 2004)."""
    order = order.copy()
    min_gain = _TOLERANCE * len(order) ** 2 * get_min_max(margins)[1]
    while max_passes and time.perf_counter() < deadline:
        max_passes -= 1
        improvable_items = _find_improvable_items(margins, order, min_gain, deadline)
        if not improvable_items:
            break
        for item, source, costs in _iter_insertion_costs(margins, order, improvable_items, deadline):
            target = int(costs.argmin())
            if costs[target] < costs[source] - min_gain:
                _move_item(order, item, source, target)
    return order


def anneal_order(margins: FloatArray, order: IntArray, sweeps: int, deadline: float) -> IntArray:
    """Run simulated annealing (Kirkpatrick, Gelatt and Vecchi, 1983). A sweep resamples every item's index in O(n^2).

    The minimum of the costs minus Gumbel noise is a sample from the Boltzmann distribution. The seed is fixed.
    """
    order = order.copy()
    size = len(order)
    rng = np.random.default_rng(sweeps)
    temperatures = compute_typical_margin(margins, order) * np.geomspace(_MAX_TEMPERATURE, _MIN_TEMPERATURE, sweeps)
    for temperature in temperatures:
        if time.perf_counter() > deadline:
            break
        noise, starts = rng.gumbel(0, temperature, 2 * size), rng.integers(size, size=size).tolist()
        for item, source, costs in _iter_insertion_costs(margins, order, rng.permutation(size).tolist(), deadline):
            start = starts[item]
            _move_item(order, item, source, int((costs - noise[start : start + size + 1]).argmin()))
    return order


def _find_improvable_items(margins: FloatArray, order: IntArray, min_gain: float, deadline: float) -> list[int]:
    """Return the items that have a move which lowers the penalty by more than `min_gain`. Vectorized for speed."""
    improvable_items: list[int] = []
    for start in range(0, len(order), _ROWS_PER_CHUNK):
        if time.perf_counter() > deadline:
            break
        items = order[start : start + _ROWS_PER_CHUNK]
        costs = margins.take(items, 0).take(order, 1).cumsum(1)
        improvable_items += items[costs.diagonal(start) - np.minimum.reduce(costs, 1, initial=0) > min_gain].tolist()
    return improvable_items


def _iter_insertion_costs(
    margins: FloatArray, order: IntArray, items: Iterable[int], deadline: float
) -> Iterator[tuple[int, int, FloatArray]]:
    """Yield each item, its index, and its insertion costs. The caller may modify `order` between iterations."""
    costs = np.zeros(len(order) + 1)
    prefix_sums = costs[1:]
    for item in items:
        if time.perf_counter() > deadline:
            return
        np.add.accumulate(margins[item].take(order), out=prefix_sums)
        yield item, int((order == item).argmax()), costs


def _move_item(order: IntArray, item: int, source: int, target: int) -> None:
    if target > source + 1:
        order[source : target - 1] = order[source + 1 : target]
        order[target - 1] = item
    elif target < source:
        order[target + 1 : source + 1] = order[target:source]
        order[target] = item
