"""The interfaces of rank aggregation."""

from abc import ABC, abstractmethod

from .arrays import IntArray, Row, Rows
from .election import Missing, Weights


class RankAggregator(ABC):
    """Merges several rankings into one order. Subclasses implement `aggregate`."""

    @abstractmethod
    def aggregate(
        self,
        preferences: Rows,
        *,
        weights: Weights | None = None,
        n_items: int | None = None,
        missing: Missing = "last",
    ) -> IntArray:
        """Return one order of all the items, best first. Items that no voter ranked come last.

        Args:
            preferences: One row of 0-based items per voter, best first. Rows may be short or contain -1.
            weights: The weight of each row; 1 by default.
            n_items: The number of items; the length of the longest row by default.
            missing: "last" if a row's items beat the items that it omits, or "ignore" to skip those pairs.

        Raises:
            ValueError: An argument is malformed.
        """


class AggregateRefiner(ABC):
    """Improves an existing order. Subclasses implement `refine`."""

    @abstractmethod
    def refine(
        self, preferences: Rows, candidate: Row, *, weights: Weights | None = None, missing: Missing = "last"
    ) -> IntArray:
        """Return an order at least as good as the permutation `candidate`. See `RankAggregator.aggregate`."""
