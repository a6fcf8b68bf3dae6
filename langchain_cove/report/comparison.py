"""Statistics of paired rows: changes with paired confidence intervals, transitions and regressions."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from langchain_cove.evaluation.estimates import Estimate
from langchain_cove.report.outcomes import PROBLEM_OUTCOMES, UNCHECKED_OUTCOMES, Classification, Metric, Outcome
from langchain_cove.report.overview import MAX_GROUPS, MIN_GROUP_ROWS
from langchain_cove.report.results_file import RowSummary

Direction = Literal["worse", "better", "unchecked", "neutral"]
RowPair = tuple[RowSummary, RowSummary]


class Change(NamedTuple):
    """A metric's counts in the `pair_count` pairs where both rows know it, and the change of its rate."""

    before_count: int
    after_count: int
    pair_count: int
    difference: Estimate

    def get_trend(self, metric: Metric) -> Literal["worse", "better", "changed", "neutral"]:
        """Return "neutral" if the interval includes 0. An increase is better only for `passed`."""
        if self.difference.low <= 0 <= self.difference.high:
            return "neutral"
        if metric == "revised":  # more revisions can mean worse drafts, or fewer withheld answers
            return "changed"
        return "better" if (self.difference.value > 0) == (metric == "passed") else "worse"


class Transition(NamedTuple):
    """The number of pairs whose outcome changed from `before` to `after`."""

    direction: Direction
    before: Outcome
    after: Outcome
    pair_count: int


def get_direction(before: Outcome, after: Outcome) -> Direction:
    """Classify a change of outcome. Losing all claims is never an improvement, because nothing was verified."""
    if before in UNCHECKED_OUTCOMES or after in UNCHECKED_OUTCOMES:
        return "unchecked"
    if _is_regression(before, after) or (before == "no_claims" and after in PROBLEM_OUTCOMES):
        return "worse"
    return "better" if _is_regression(after, before) else "neutral"


def _is_regression(before: Outcome, after: Outcome) -> bool:
    return (before == "passed" and after != "passed") or (before == "revised" and after in ("withheld", "flagged"))


@dataclass(frozen=True, slots=True)
class Comparison:
    """The pair count of each (before, after) classification, for two files or for one of their groups."""

    counts: Counter[tuple[Classification, Classification]]

    @classmethod
    def from_pairs(cls, pairs: Iterable[RowPair]) -> "Comparison":
        return cls(Counter((before.classification, after.classification) for before, after in pairs))

    @property
    def pair_count(self) -> int:
        return self.counts.total()

    @property
    def scope_mismatch_count(self) -> int:
        """The checked pairs in which only one row was judged whole, so that the other had fewer ways to fail."""
        return sum(
            count
            for (before, after), count in self.counts.items()
            if before.is_judged_whole != after.is_judged_whole
            and get_direction(before.outcome, after.outcome) != "unchecked"
        )

    def compute_change(self, metric: Metric) -> Change | None:
        """Return the change of `metric`, or None if no pair knows it on both sides."""
        cells = Counter[tuple[bool | None, bool | None]]()
        for (before, after), count in self.counts.items():
            cells[before.evaluate_metric(metric), after.evaluate_metric(metric)] += count
        both_count, gained_count, lost_count = cells[True, True], cells[False, True], cells[True, False]
        pair_count = both_count + gained_count + lost_count + cells[False, False]
        difference = Estimate.from_paired_counts(gained_count, lost_count, pair_count)
        if difference is None:
            return None
        return Change(both_count + lost_count, both_count + gained_count, pair_count, difference)

    def list_transitions(self) -> list[Transition]:
        """Return the changes of outcome by direction, and then by descending count."""
        counts = Counter[tuple[Outcome, Outcome]]()
        for (before, after), count in self.counts.items():
            if before.outcome != after.outcome:
                counts[before.outcome, after.outcome] += count
        transitions = [
            Transition(get_direction(*outcomes), *outcomes, count) for outcomes, count in counts.most_common()
        ]
        return sorted(transitions, key=lambda item: get_args(Direction).index(item.direction))


def rank_group_changes(pairs: Sequence[RowPair]) -> tuple[list[tuple[str, Change]], int]:
    """Return the groups whose pass rate fell most, by the upper confidence bound, and how many groups fell."""
    pairs_by_group = defaultdict(list)
    for pair in pairs:
        pairs_by_group[pair[1].group].append(pair)
    changes = ((name, Comparison.from_pairs(items).compute_change("passed")) for name, items in pairs_by_group.items())
    declines = [(name, change) for name, change in changes if change and change.difference.value < 0]
    worst = heapq.nsmallest(
        MAX_GROUPS, declines, key=lambda item: (item[1].pair_count < MIN_GROUP_ROWS, item[1].difference.high, item[0])
    )
    return worst, len(declines)


def find_regressions(pairs: Iterable[RowPair]) -> list[RowPair]:
    """Return the pairs that got worse: first those that passed before, and then by the increase in severity."""
    regressions = [pair for pair in pairs if get_direction(*(row.classification.outcome for row in pair)) == "worse"]
    return sorted(
        regressions, key=lambda pair: (pair[0].classification.outcome != "passed", pair[0].severity - pair[1].severity)
    )
