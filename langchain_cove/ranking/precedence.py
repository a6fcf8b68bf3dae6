"""Merges the votes on different blocks into one order, and finds the comparisons that are still missing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from langchain_cove.aggregation.arrays import FloatArray
from langchain_cove.aggregation.bradley_terry import fit_strengths
from langchain_cove.aggregation.solver.insertion import run_local_search
from langchain_cove.aggregation.solver.majority import find_components
from langchain_cove.ranking.pairs import PairCounts
from langchain_cove.ranking.votes import Sample, find_compared_items, find_irrelevant_items

_SEARCH_SPAN = 128  # local search runs on overlapping slices of this many items, so its cost is linear
# One logit of strength difference counts as `_PRIOR_WEIGHT * dissent ** 3` direct votes. See `compute_dissent`.
_PRIOR_WEIGHT = 400.0
_MAX_PROVABLE_DISSENT = 0.1


class FittedOrder(NamedTuple):
    """An order of all items, as the strongly connected `components` of the winner-to-loser graph of `votes`.

    The components are sorted topologically: no vote ranks an item above an item of an earlier component.
    """

    components: list[list[int]]
    strengths: FloatArray
    pairs: PairCounts
    votes: list[Sample]

    @property
    def order(self) -> list[int]:
        return [item for component in self.components for item in component]

    @property
    def is_acyclic(self) -> bool:
        return len(self.components) == len(self.strengths)


def fit_order(size: int, votes: list[Sample], echoes: Sequence[Sample] = ()) -> FittedOrder:
    """Return an order of `size` items in which no adjacent pair contradicts all the `votes` that compared it.

    Bradley-Terry strengths give the initial order, with irrelevant and then uncompared items last. The strongly
    connected components of the vote graph are sorted topologically, so contradictory votes move only the items on their
    cycle. Kemeny local search then orders each component. `echoes` join tied items into one component.
    """
    compared, irrelevant = find_compared_items(votes), find_irrelevant_items(votes)
    echoes = [echo for echo in echoes if compared.issuperset(echo.shown)]
    strengths = fit_strengths(size, [vote.shown for vote in votes], [vote.get_ranks() for vote in votes]).round(6)
    scores = strengths.tolist()
    order = sorted(
        range(size), key=lambda item: (item not in compared, (item in irrelevant) == (item in compared), -scores[item])
    )
    edges = np.array([edge for sample in (*votes, *echoes) for edge in sample.get_edges()], dtype=np.int64)
    arcs = np.zeros((size, size), dtype=np.bool_)
    arcs[tuple(np.argsort(order)[edges.reshape(-1, 2).T])] = True
    pairs = PairCounts(size, votes, echoes)
    components = [[order[rank] for rank in ranks] for ranks in find_components(arcs)]
    for component in components:
        if len(component) > 1:
            component[:] = _refine_component(component, strengths, pairs)
    return FittedOrder(components, strengths, pairs, votes)


def find_unproven_ranks(
    fit: FittedOrder, order: Sequence[int], top_k: int, window: int, needs_both_orders: bool
) -> tuple[list[int], list[int]]:
    """Return `(gaps, challengers)`: the comparisons that `fit` lacks to confirm the first `top_k` ranks of `order`.

    A gap is a rank whose item was not shown with the next item in both prompt orders. Unless `needs_both_orders`, one
    win over the next item also closes the gap. A challenger is a later item that is not known to be irrelevant and has
    lost to no item from `order[top_k - 1]` onward, so it may still belong in the top `top_k`. If dissent exceeds
    `_MAX_PROVABLE_DISSENT`, components larger than `window` are skipped, because their adjacent pairs change after
    every round.
    """
    upper, lower = order[: top_k - 1], order[1:top_k]
    is_open = np.isnan(fit.pairs.get_balanced_margins(upper, lower))
    if not needs_both_orders:
        is_open &= fit.pairs.count_wins(upper, lower) == 0
    noisy: set[int] = set()
    if fit.pairs.compute_dissent(order[: max(top_k, window)]) > _MAX_PROVABLE_DISSENT:
        noisy = {item for component in fit.components if len(component) > window for item in component[1:]}
    gaps = [rank for rank in np.flatnonzero(is_open).tolist() if lower[rank] not in noisy]
    trailing = set(order[top_k - 1 :])
    excluded = {loser for vote in fit.votes for winner, loser in vote.get_edges() if winner in trailing}
    excluded |= find_irrelevant_items(fit.votes)
    return gaps, [item for item in order[top_k:] if item not in excluded and item not in noisy]


def _refine_component(component: list[int], strengths: FloatArray, pairs: PairCounts) -> list[int]:
    """Order `component` to minimize disagreement with the votes in `pairs`, using `strengths` as a prior.

    The prior adds the evidence of indirect comparisons, and its weight grows with the dissent on adjacent pairs.
    Majority voting is more robust to rare ranker errors, whereas the Bradley-Terry fit averages out frequent errors.
    """
    order = np.array(component)
    for start in range(0, max(1, len(order) - _SEARCH_SPAN // 2), _SEARCH_SPAN // 2):
        items = order[start : start + _SEARCH_SPAN]
        wins = pairs.count_wins(items[:, None], items)
        prior = _PRIOR_WEIGHT * pairs.compute_dissent(items) ** 3 * (strengths[items, None] - strengths[items])
        items[:] = items[run_local_search(wins - wins.T + prior, np.arange(len(items)))]
    # Odd-even transposition sort. Each swap fixes one adjacent pair that contradicts all its votes, and keeps the
    # relative order of every other pair.
    has_swapped = True
    while has_swapped:
        has_swapped = False
        for parity in (0, 1):
            upper, lower = order[parity:-1:2], order[parity + 1 :: 2]
            is_opposite = (pairs.count_wins(upper, lower) == 0) & (pairs.count_wins(lower, upper) > 0)
            upper[is_opposite], lower[is_opposite] = lower[is_opposite], upper[is_opposite]
            has_swapped |= bool(is_opposite.any())
    return [*order.tolist()]
