"""Renders a ranking: warnings, then one row per item with a heatmap of its votes by rank."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from html import escape
from itertools import pairwise
from os.path import commonprefix

from langchain_cove.display.errors import render_errors
from langchain_cove.display.outcome import Outcome
from langchain_cove.display.summary import (
    render_banner,
    render_heading,
    render_note,
    render_tag,
    render_usage,
)
from langchain_cove.ranking.items import get_item_text
from langchain_cove.ranking.result import Ranking
from langchain_cove.text_format import format_count, format_share

_HEATMAP_SIZE = 20
_HEAT_LEVELS = 4
_MAX_ITEM_CHARS = 200
_PREFIX_CHARS = 40


def render_ranking(ranking: Ranking, *, provisional: bool = False) -> list[str]:
    texts = [get_item_text(item) for item in ranking.items]
    if len(texts) < 2:
        item = "".join(f'<p class="cove-text">{escape(text)}</p>' for text in texts)
        return [render_banner("skipped", "Nothing to rank", f"<p>That takes two items or more.</p>{item}")]
    note = format_count(len(ranking.samples), "vote")
    note += f", agreement {format_share(ranking.agreement)}" if ranking.complete and len(ranking.samples) > 1 else ""
    # The extra column counts all ranks above `_HEATMAP_SIZE`.
    columns = range(1, min(len(texts) if ranking.samples else 0, _HEATMAP_SIZE + 1) + 1)
    return [
        *_render_warnings(ranking, provisional),
        render_heading("Order so far" if provisional else "Order", note, is_copyable=not provisional),
        *([_render_legend(ranking, columns)] if columns else []),
        *_render_rows(ranking, texts, columns),
        *render_usage(ranking.usage),
    ]


def format_order(ranking: Ranking) -> str:
    """Return the numbered order for the clipboard, after any warnings."""
    warnings = "".join(f"{title}. {description}\n\n" for _, title, description in _iterate_warnings(ranking))
    ranked_items = zip(_get_ranks(ranking).values(), ranking.items, strict=True)
    return warnings + "\n".join(f"{rank}. {get_item_text(item)}" for rank, item in ranked_items)


def _render_warnings(ranking: Ranking, provisional: bool) -> Iterator[str]:
    if provisional:
        if_stopped = "The run ended early. The order below had not settled."
        yield render_banner("pending", "Ranking", f'<p data-if-stopped="{if_stopped}">The order may still change.</p>')
    for state, title, description in _iterate_warnings(ranking, provisional):
        errors = render_errors(ranking.errors) if state == "unchecked" else ""
        yield render_banner(state, title, f"<p>{description}</p>{errors}")


def _iterate_warnings(ranking: Ranking, provisional: bool = False) -> Iterator[Outcome]:
    if not (provisional or ranking.complete):
        yield Outcome("unchecked", "Incomplete", "Do not rely on this order.")
    elif not provisional and any(len(tie) == len(ranking.order) for tie in ranking.ties):
        yield Outcome("partial", "All tied", "The votes do not put any item before another.")
    if ranking.shortened:
        items = format_count(len(ranking.shortened), "item")
        yield Outcome("partial", "Read in part", f"The model saw only the start of {items}.")


def _get_ranks(ranking: Ranking) -> dict[int, int]:
    """Map each input index to its 1-based rank, in rank order. Tied items share their minimum rank."""
    ranks = {index: rank for rank, index in enumerate(ranking.order, 1)}
    for tie in ranking.ties:
        ranks |= dict.fromkeys(tie, min(ranks[index] for index in tie))
    return ranks


def _render_legend(ranking: Ranking, columns: range) -> str:
    caption = "Votes for each rank"
    if any(len(shown) < len(ranking.order) for shown in ranking.shown):
        caption += ". A vote on a part of the list reorders the ranks that its items hold"
    cells = "".join(f"<span>{rank if rank <= _HEATMAP_SIZE else '+'}</span>" for rank in columns)
    header = f'<span class="cove-heatmap" aria-hidden="true">{cells}</span>'
    return f'<div class="cove-legend">{render_note(caption)}{header}</div>'


def _count_votes(ranking: Ranking, texts: Sequence[str]) -> dict[int, Counter[int]]:
    """Count the votes per rank for each input index. Duplicate items were ranked as one, so their counts are equal.

    A vote on a part of the list permutes the ranks that its items hold in `ranking.order`.
    """
    keys = {index: (rank, text) for (index, rank), text in zip(_get_ranks(ranking).items(), texts, strict=True)}
    list_ranks = {index: rank for rank, index in enumerate(ranking.order, 1)}
    votes = {index: Counter[int]() for index in ranking.order}
    for sample, shown in zip(ranking.samples, ranking.shown or ranking.samples, strict=True):
        first_ranks: dict[tuple[int, str], int] = {}
        for index, rank in zip(sample, sorted(map(list_ranks.__getitem__, shown)), strict=False):
            votes[index][first_ranks.setdefault(keys[index], rank)] += 1
    return votes


def _render_rows(ranking: Ranking, texts: Sequence[str], columns: range) -> Iterator[str]:
    votes_by_index, ranks = _count_votes(ranking, texts), _get_ranks(ranking)
    tied, shortened = {index for tie in ranking.ties for index in tie}, set(ranking.shortened)
    for row, (index, text, excerpt) in enumerate(zip(ranking.order, texts, _build_excerpts(texts), strict=True)):
        votes = votes_by_index[index]
        labels = {"tied": index in tied, "read in part": index in shortened, "no votes": not votes}
        tags = "".join(f" {render_tag(label)}" for label, applies in labels.items() if applies)
        full_text = f'<p class="cove-text">{escape(text)}</p>' if text != excerpt else ""
        counts = ", ".join(f"{format_count(count, 'vote')} for rank {rank}" for rank, count in sorted(votes.items()))
        yield (
            f'<details class="cove-row cove-item" data-key="item-{index}"><summary><span class="cove-entry">'
            f'<span class="cove-rank">{ranks[index]}</span> <span><bdi class="cove-text">{escape(excerpt)}</bdi>{tags}'
            f"</span></span>{_render_heatmap(votes, columns) if row < _HEATMAP_SIZE else ''}</summary>"
            f'<div class="cove-details">{full_text}{render_note(counts or "No vote ranked it")}</div></details>'
        )


def _render_heatmap(votes: Counter[int], columns: range) -> str:
    counts = Counter(min(rank, _HEATMAP_SIZE + 1) for rank in votes.elements())
    levels = {rank: math.ceil(_HEAT_LEVELS * count / counts.total()) for rank, count in counts.items()}
    cells = "".join(f'<span class="cove-heat-{levels.get(rank, 0)}">{counts[rank] or ""}</span>' for rank in columns)
    return f'<span class="cove-heatmap" aria-hidden="true">{cells}</span>'


def _build_excerpts(texts: Sequence[str]) -> Iterator[str]:
    """Truncate each text to `_MAX_ITEM_CHARS`, eliding a long common prefix so that the first difference is visible."""
    prefix_lengths: Counter[str] = Counter()
    for left, right in pairwise(sorted(set(texts))):
        length = len(commonprefix([left, right]))  # noqa: RUF071, because the strings are not paths
        prefix_lengths[left], prefix_lengths[right] = max(prefix_lengths[left], length), length
    for text in texts:
        if len(text) > _MAX_ITEM_CHARS and prefix_lengths[text] > _MAX_ITEM_CHARS - _PREFIX_CHARS:
            text = f"{text[:_PREFIX_CHARS]} … {text[prefix_lengths[text] - _PREFIX_CHARS :]}"
        yield text if len(text) <= _MAX_ITEM_CHARS else text[:_MAX_ITEM_CHARS] + "…"
