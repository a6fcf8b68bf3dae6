"""Refiners: local search from an existing order."""

from numbers import Integral
from typing import Literal

import numpy as np

from .arrays import MISSING, IntArray, Row, Rows, invert_rows, read_row, read_rows
from .base import AggregateRefiner
from .election import Election, Missing, Weights
from .positional import compute_borda_scores
from .solver.insertion import run_local_search


class LocalSearchRefiner(AggregateRefiner):
    """Improves an order by deterministic local search.

    Args:
        objective: "kendalltau" moves single items while that lowers the summed Kendall distance, in O(items^2) per
            pass. "spearmanr" maximizes the summed Spearman's rho in one pass, by sorting on Borda scores.
        max_iter: The maximum number of passes, or -1 for no limit.
    """

    def __init__(self, objective: Literal["kendalltau", "spearmanr"] = "kendalltau", max_iter: int = -1) -> None:
        if objective not in ("kendalltau", "spearmanr"):
            raise ValueError(f"objective must be 'kendalltau' or 'spearmanr', not {objective!r}")
        if not isinstance(max_iter, Integral) or max_iter < -1:
            raise ValueError(f"max_iter must be a number of passes, or -1 for no limit, not {max_iter!r}")
        self.objective: str = objective
        self.max_iter: int = max_iter

    def refine(
        self, preferences: Rows, candidate: Row, *, weights: Weights | None = None, missing: Missing = "last"
    ) -> IntArray:
        rows = read_rows(preferences, "preferences")
        order = _read_candidate(candidate, max_item=int(rows.max()))
        election = Election(rows, weights, len(order), missing, pairwise=self.objective == "kendalltau")
        if self.max_iter == 0:
            return order.copy()
        if self.objective == "spearmanr":
            order = order[(-compute_borda_scores(election)[order]).argsort(kind="stable")]
        else:
            wins = election.count_pairwise_wins()
            order = run_local_search(wins - wins.T, order, max_passes=self.max_iter)
        return order[election.get_unranked_mask()[order].argsort(kind="stable")]


class KemenyLocalSearchRefiner(LocalSearchRefiner):
    """`LocalSearchRefiner` with the Kendall objective.

    Args:
        max_iter: The maximum number of passes, or -1 for no limit.
    """

    def __init__(self, max_iter: int = -1) -> None:
        super().__init__("kendalltau", max_iter)


def _read_candidate(candidate: Row, max_item: int) -> IntArray:
    try:
        order = read_row(candidate, "it")
        invert_rows(order[None], len(order))
        if not len(order) or np.any(order == MISSING):
            raise ValueError("it is empty or holds -1")
        if max_item >= len(order):
            raise ValueError(f"it lacks item {max_item}")
    except ValueError as error:
        raise ValueError(f"the candidate must list every item once, but {error}") from error
    return order
