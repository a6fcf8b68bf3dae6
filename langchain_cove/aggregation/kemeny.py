"""The exact Kemeny-Young aggregator.

The solver first tests whether the majority graph is acyclic. It then packs cycles into a lower bound while it improves
the Borda order, which proves most elections. It splits the rest into strongly connected components, anneals the large
ones, and runs branch and cut on HiGHS.
"""

import math
import time
from dataclasses import dataclass
from numbers import Real

import numpy as np

from .arrays import IntArray, Rows
from .base import RankAggregator
from .election import Election, Missing, Weights
from .solver.majority import find_topological_order
from .solver.search import find_order

_SEARCH_TIME_FRACTION = 0.97  # margin for the interval between deadline checks


@dataclass(slots=True, eq=False)
class Consensus:
    """The result of a Kemeny search.

    Attributes:
        order: Every item once, best first.
        cost: The weighted sum of the Kendall distances from `order` to the voters.
        lower_bound: A proven lower bound on the cost of any order.
        optimal: Whether `order` is proven to have the minimum cost.
    """

    order: IntArray
    cost: float
    lower_bound: float
    optimal: bool


class NotProvenError(TimeoutError):
    """The time limit expired before optimality was proven.

    Attributes:
        consensus: The best order found, with its cost and a lower bound.
        order: The same as `consensus.order`.
    """

    def __init__(self, consensus: Consensus) -> None:
        super().__init__(consensus)
        self.consensus = consensus
        self.order = consensus.order

    def __str__(self) -> str:
        return (
            f"no order was proven optimal in time: the best costs {self.consensus.cost:.12g}, and none costs less "
            f"than {self.consensus.lower_bound:.12g}. Raise time_limit, or call solve() to accept the best order"
        )


class KemenyOptimalAggregator(RankAggregator):
    """Finds the order with the minimum summed Kendall distance to the voters, for up to `MAX_KEMENY_ITEMS` items.

    Ties are broken toward the Borda order, and a search that finishes within `time_limit` is deterministic. An
    instance is thread-safe. With non-integer weights, costs that agree to about nine digits count as equal.

    A proof usually succeeds for up to 50 random items, or a few hundred if the voters mostly agree. Counting the votes
    takes O(voters * items^2) and cannot be interrupted, so it can exceed a short `time_limit`.

    Args:
        time_limit: The limit for each call in seconds, or None for no limit.
    """

    def __init__(self, time_limit: float | None = 60.0) -> None:
        if time_limit is not None and not (isinstance(time_limit, Real) and time_limit >= 0):
            raise ValueError(f"time_limit must be a number of seconds, 0 or more, or None, not {time_limit!r}")
        self.time_limit: float | None = time_limit

    def aggregate(
        self,
        preferences: Rows,
        verbose: bool = False,
        *,
        weights: Weights | None = None,
        n_items: int | None = None,
        missing: Missing = "last",
    ) -> IntArray:
        """Return a proven optimum, or raise `NotProvenError`. `verbose` is accepted for permsc and prints nothing."""
        consensus = self.solve(preferences, weights=weights, n_items=n_items, missing=missing)
        if not consensus.optimal:
            raise NotProvenError(consensus)
        return consensus.order

    def solve(
        self,
        preferences: Rows,
        *,
        weights: Weights | None = None,
        n_items: int | None = None,
        missing: Missing = "last",
    ) -> Consensus:
        """Return the best order found by the time limit, proven or not. The arguments are those of `aggregate`."""
        start_time = time.perf_counter()
        election = Election(preferences, weights, n_items, missing, pairwise=True)
        wins = election.count_pairwise_wins()
        tally_time = time.perf_counter()
        losses = wins.T.copy()
        margins = wins - losses
        base_cost = float(np.add.reduce(np.minimum(wins, losses, out=wins), None)) / 2
        borda = election.sort_by_score(np.add.reduce(margins, 1))
        if order := find_topological_order(margins < 0, borda.tolist()):
            return Consensus(np.array(order), base_cost, base_cost, True)

        margins = margins.take(borda, 0).take(borda, 1)
        deadline = math.inf
        if self.time_limit is not None:
            # Reserve time for the final passes over the pair matrix, estimated from the passes above.
            deadline = start_time + _SEARCH_TIME_FRACTION * self.time_limit - 2 * (time.perf_counter() - tally_time)
        indices, penalty, gap = find_order(margins, election.compute_margin_step, deadline)
        cost = base_cost + penalty
        return Consensus(borda.take(indices), cost, cost - gap, not gap)
