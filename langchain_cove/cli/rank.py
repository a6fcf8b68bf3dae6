"""Implementation of `cove rank`."""

import sys
from collections.abc import Sequence
from typing import IO, Any

import click

from langchain_cove import PermutationSelfConsistency, Ranking
from langchain_cove.cli.builders import build_model
from langchain_cove.cli.rank_input import read_item_list
from langchain_cove.cli.terminal import ExitStatus, sanitize_text
from langchain_cove.ranking.result import RankingInput

_LOW_AGREEMENT = 0.5
_MAX_ENTRIES_SHOWN = 10


def run_ranking(
    file: IO[bytes], file_format: str | None, columns: Sequence[str], top: int | None, as_json: bool, **options: Any
) -> ExitStatus:
    item_list = read_item_list(file, file_format, columns)
    # Validate the request before any model is downloaded.
    request = RankingInput.from_input({"instruction": options["instruction"], "items": item_list.prompt_texts})
    llm = build_model(options["model"], options["base_url"], options["device"])
    sample_limit = {"max_samples": options["samples"]} if options["samples"] else {}
    chain = PermutationSelfConsistency(llm, top_k=top, seed=options["seed"], **sample_limit)
    click.echo(sanitize_text(f"Ranking {item_list.description}"), err=True)
    sample_count = 0
    for ranking in chain.stream(request):
        if len(ranking.samples) > sample_count:
            sample_count = len(ranking.samples)
            click.echo(f"  samples: {sample_count}, agreement: {ranking.agreement:.2f}", err=True)

    if as_json:
        items = [item_list.items[index] for index in ranking.order]
        click.echo(ranking.model_copy(update={"items": items}).model_dump_json(indent=2, ensure_ascii=True))
    else:
        click.echo(item_list.serialize_items(ranking.order[:top], sys.stdout.isatty()), nl=False)
    _print_diagnostics(ranking, top)
    return ExitStatus.OK if ranking.complete else ExitStatus.INCOMPLETE


def _print_diagnostics(ranking: Ranking, top: int | None) -> None:
    """Print ties, truncated items, agreement and errors to stderr. Ranks are 1-based."""
    ranks = {index: rank for rank, index in enumerate(ranking.order, 1)}
    ties = [f"{ranks[tie[0]]} to {ranks[tie[-1]]}" for tie in ranking.ties if ranks[tie[0]] <= (top or len(ranks))]
    if ties:
        click.echo(f"Tied places: {_format_entries(ties)}", err=True)
    if truncated := sorted(ranks[index] for index in ranking.shortened):
        click.echo(f"Too long for the model, and read only in part: places {_format_entries(truncated)}", err=True)
    click.echo(f"{ranking.usage.calls} model calls; the samples' agreement is {ranking.agreement:.2f} of 1", err=True)
    if ranking.agreement < _LOW_AGREEMENT:
        click.echo("That is low: the order is unsure. Try a clearer instruction or a stronger model.", err=True)
    if not ranking.complete:
        click.echo(f"Incomplete: {sanitize_text(ranking.errors[-1])}", err=True)


def _format_entries(entries: Sequence[object]) -> str:
    hidden_count = len(entries) - _MAX_ENTRIES_SHOWN
    return ", ".join(map(str, entries[:_MAX_ENTRIES_SHOWN])) + (f" and {hidden_count} more" if hidden_count > 0 else "")
