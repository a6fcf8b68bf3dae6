"""Merges ranked lists of ids, such as the results of several searches."""

from collections.abc import Hashable, Iterable
from typing import TypeVar

from .base import RankAggregator
from .election import Missing, Weights, check_missing
from .positional import RRFRankAggregator

Id = TypeVar("Id", bound=Hashable)


def fuse(
    rankings: Iterable[Iterable[Id]],
    aggregator: RankAggregator | None = None,
    weights: Weights | None = None,
    *,
    missing: Missing = "last",
) -> list[Id]:
    """Return every id once, best first. Ties go to the id that appears first.

    Args:
        rankings: Lists of hashable ids, best first. Their ids may differ; a repeated id counts at its first index.
        aggregator: Reciprocal rank fusion by default, which has no size limit.
        weights: The weight of each list; 1 by default.
        missing: "last" if a list's ids beat the ids that it omits, or "ignore" to skip those pairs.

    Raises:
        ValueError: A ranking is not a list of hashable ids, or `weights` is invalid.
    """
    if aggregator is not None and (isinstance(aggregator, type) or not hasattr(aggregator, "aggregate")):
        raise ValueError(f"aggregator must be an instance such as BordaRankAggregator(), not {aggregator!r}")
    check_missing(missing)
    indices: dict[Id, int] = {}
    rows = [[indices.setdefault(id, len(indices)) for id in _read_unique_ids(row, i)] for i, row in enumerate(rankings)]
    if not indices:
        return []
    order = (aggregator or RRFRankAggregator()).aggregate(rows, weights=weights, n_items=len(indices), missing=missing)
    ids = list(indices)
    return [ids[index] for index in order]


def _read_unique_ids(ranking: Iterable[Id], index: int) -> Iterable[Id]:
    if isinstance(ranking, str | bytes | set | frozenset) or not isinstance(ranking, Iterable):
        raise ValueError(f"ranking {index} must be a list of ids, best first, not {type(ranking).__name__}")
    try:
        return dict.fromkeys(ranking)
    except TypeError as error:
        raise ValueError(f"ranking {index} holds something that cannot be an id ({error})") from error
