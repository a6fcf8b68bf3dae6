"""Rank aggregation with the API of the `permsc` package. Requires NumPy and HiGHS, and does not import LangChain.

A *preference array* lists 0-based items, best first, and a *rank array* gives each item's rank. The order 2, 0, 1 is
`[2, 0, 1]` as preferences and `[1, 2, 0]` as ranks. In both, -1 marks a missing entry. Inputs may be lists or arrays,
and are never modified.

To migrate, change `from permsc import` to `from langchain_cove.aggregation import`. On full rankings the results equal
those of permsc 0.0.6, except for ties and the path of a local search. The differences are:

- In an aggregator, a missing item loses to the ranked ones. `missing="ignore"` gives permsc's Kemeny cost.
- Borda and RRF count every voter. permsc averages over those who ranked the item, so an item that was ranked once or
  never can win there.
- 1-based, repeated and non-integer ids raise `ValueError`. Plain lists work, also with rows of unequal length.
- Ties go to the lower id, or for Kemeny toward the Borda order.
- Kemeny has a time limit of 60 s by default, and `verbose` prints nothing.
- Local search moves items deterministically instead of swapping random pairs. No swap improves its result.
- `preferences_from_ranks` accepts only ranks, and gives -1 for an unused rank.
- The Kendall measures accept only integers from -1 up, and return integers. Like permsc they skip pairs with a missing
  item; `missing="last"` matches Kemeny's default `cost`.
- The Spearman measures raise `ValueError` for a missing item.
- The `cdk_graph` functions, `solve_from_graph`, and the LLM and data set classes do not exist.
"""

from .arrays import preferences_from_ranks, ranks_from_preferences, sample_random_preferences
from .base import AggregateRefiner, RankAggregator
from .distances import compute_preferences_kendall_tau, small_kendall_tau, spearmanr, sum_kendall_tau, sum_spearmanr
from .election import MAX_KEMENY_ITEMS, Missing
from .fusion import fuse
from .kemeny import Consensus, KemenyOptimalAggregator, NotProvenError
from .positional import BordaRankAggregator, RRFRankAggregator
from .refiners import KemenyLocalSearchRefiner, LocalSearchRefiner

__all__ = [
    "MAX_KEMENY_ITEMS",
    "AggregateRefiner",
    "BordaRankAggregator",
    "Consensus",
    "KemenyLocalSearchRefiner",
    "KemenyOptimalAggregator",
    "LocalSearchRefiner",
    "Missing",
    "NotProvenError",
    "RRFRankAggregator",
    "RankAggregator",
    "compute_preferences_kendall_tau",
    "fuse",
    "preferences_from_ranks",
    "ranks_from_preferences",
    "sample_random_preferences",
    "small_kendall_tau",
    "spearmanr",
    "sum_kendall_tau",
    "sum_spearmanr",
]
