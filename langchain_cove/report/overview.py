"""Statistics of one file: outcome counts, rates with confidence intervals, and the worst groups."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from langchain_cove.evaluation.estimates import Estimate
from langchain_cove.report.outcomes import FAILURE_KINDS, Classification, FailureKind, Metric, Outcome
from langchain_cove.report.results_file import RowSummary

MAX_GROUPS = 20
MIN_GROUP_ROWS = 5  # a smaller group is listed after all others: among many, some fail entirely by chance


class Rate(NamedTuple):
    """A metric applies to `hit_count` of the `row_count` rows for which it is known."""

    hit_count: int
    row_count: int

    @property
    def estimate(self) -> Estimate | None:
        return Estimate.from_proportion(self.hit_count, self.row_count)


@dataclass(frozen=True, slots=True)
class Overview:
    """The row count of each classification, for a file or for one of its groups."""

    counts: Counter[Classification]

    @classmethod
    def from_rows(cls, rows: Iterable[RowSummary]) -> "Overview":
        return cls(Counter(row.classification for row in rows))

    @property
    def row_count(self) -> int:
        return self.counts.total()

    def count_outcome(self, outcome: Outcome, **attributes: bool) -> int:
        """Count the rows with `outcome` whose classification has all of `attributes`."""
        return sum(
            count
            for item, count in self.counts.items()
            if item.outcome == outcome and all(getattr(item, name) == value for name, value in attributes.items())
        )

    def compute_rate(self, metric: Metric) -> Rate:
        counts = Counter[bool | None]()
        for classification, count in self.counts.items():
            counts[classification.evaluate_metric(metric)] += count
        return Rate(counts[True], counts[True] + counts[False])

    def rank_failure_kinds(self) -> list[tuple[FailureKind, Rate]]:
        """Return the kinds by descending rate. `caution` is omitted at 0, because earlier releases did not store it."""
        rates = [(kind, self.compute_rate(kind)) for kind in FAILURE_KINDS]
        rates = [(kind, rate) for kind, rate in rates if rate.hit_count or kind != "caution"]
        return sorted(rates, key=lambda item: -item[1].hit_count / item[1].row_count if item[1].row_count else 1)


class GroupRanking(NamedTuple):
    """The `worst` groups of `group_count`, and the names of the groups that have no checked row."""

    worst: list[tuple[str, Overview]]
    group_count: int
    unchecked_names: list[str]


def rank_groups(rows: Sequence[RowSummary]) -> GroupRanking:
    """Rank groups by the lower confidence bound of their share of drafts with a problem."""
    rows_by_group = defaultdict(list)
    for row in rows:
        rows_by_group[row.group].append(row)
    sort_keys, unchecked_names = [], []
    for name, group_rows in rows_by_group.items():
        rate = Overview.from_rows(group_rows).compute_rate("problem")
        if estimate := rate.estimate:
            sort_keys.append((rate.row_count < MIN_GROUP_ROWS, -estimate.low, name))
        else:
            unchecked_names.append(name)
    worst = [(name, Overview.from_rows(rows_by_group[name])) for *_, name in heapq.nsmallest(MAX_GROUPS, sort_keys)]
    return GroupRanking(worst, len(rows_by_group), sorted(unchecked_names, key=lambda name: -len(rows_by_group[name])))
