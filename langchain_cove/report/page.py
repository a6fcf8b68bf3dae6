"""Selects the report's content and renders it. The templates are autoescaped, so stored text is never markup."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import islice
from typing import Any, TypeVar

from jinja2 import Environment, PackageLoader, StrictUndefined

from langchain_cove.report import labels
from langchain_cove.report.comparison import Comparison, RowPair, find_regressions, rank_group_changes
from langchain_cove.report.examples import Example, build_example
from langchain_cove.report.outcomes import OUTCOMES, PROBLEM_OUTCOMES
from langchain_cove.report.overview import MIN_GROUP_ROWS, Overview, rank_groups
from langchain_cove.report.pairing import pair_rows
from langchain_cove.report.results_file import ResultsFile, RowSummary
from langchain_cove.text_format import format_count

T = TypeVar("T")


def render_report(results: ResultsFile, baseline: ResultsFile | None, group_by: str | None, example_count: int) -> str:
    """Render the page for `results`, led by the change from `baseline` if there is one."""
    problem_rows = (row for row in results.rows if row.classification.outcome in PROBLEM_OUTCOMES)
    ranked_rows = sorted(problem_rows, key=lambda row: -row.severity)
    worst_rows = _select_distinct(ranked_rows, lambda row: row.content_hash, example_count)
    context: dict[str, Any] = {
        "results": results,
        "baseline": baseline,
        "group_by": group_by,
        "overview": Overview.from_rows(results.rows),
        "groups": None if group_by is None else rank_groups(results.rows),
        "worst_examples": _load_examples(results, worst_rows),
    }
    if baseline:
        context |= _build_comparison_context(baseline, results, example_count)
    return _get_environment().get_template("page.html").render(context)


def _build_comparison_context(baseline: ResultsFile, results: ResultsFile, example_count: int) -> dict[str, Any]:
    indexes = pair_rows(baseline.pairing_keys, results.pairing_keys)
    pairs: list[RowPair] = [(baseline.rows[before], results.rows[after]) for before, after in indexes]
    worse_pairs = find_regressions(pairs)
    regressions = _select_distinct(worse_pairs, lambda pair: pair[1].content_hash, example_count)
    before_examples = _load_examples(baseline, [before for before, _ in regressions])
    after_examples = _load_examples(results, [after for _, after in regressions])
    return {
        "baseline_overview": Overview.from_rows(baseline.rows),
        "comparison": Comparison.from_pairs(pairs),
        "group_changes": rank_group_changes(pairs),
        "same_draft_count": sum(before.content_hash == after.content_hash for before, after in worse_pairs),
        "regressions": list(zip(before_examples, after_examples, strict=True)),
    }


def _select_distinct(items: Iterable[T], get_key: Callable[[T], int], max_count: int) -> list[T]:
    """Return the first item of each key, so that one repeated answer does not fill a list."""
    items_by_key: dict[int, T] = {}
    for item in items:
        items_by_key.setdefault(get_key(item), item)
    return list(islice(items_by_key.values(), max_count))


def _load_examples(file: ResultsFile, rows: Sequence[RowSummary]) -> list[Example]:
    records = file.load_records({row.line_number for row in rows}) if rows else {}
    return [build_example(row, records[row.line_number]) for row in rows]


@cache
def _get_environment() -> Environment:
    loader = PackageLoader("langchain_cove.report")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        percent=labels.format_percent,
        points=labels.format_points,
        number="{:,}".format,
        counted=format_count,
        css_percent="{:.2%}".format,
    )
    environment.globals.update(labels=labels, OUTCOMES=OUTCOMES, MIN_GROUP_ROWS=MIN_GROUP_ROWS)
    return environment
