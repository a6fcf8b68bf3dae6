"""Marks the words that differ between a segment and its correction, or between a draft and its answer."""

import re
import unicodedata
from collections.abc import Iterator
from difflib import SequenceMatcher
from html import escape
from itertools import pairwise

from langchain_cove.display.status import split_cached
from langchain_cove.document.markers import MARKER, strip_markers
from langchain_cove.runtime.context_window import UNSPACED_SCRIPTS
from langchain_cove.text_format import truncate_line
from langchain_cove.verification.notices import split_notices

# `\w` does not match combining marks, such as the vowel signs of Hindi and Thai.
_MARKS = "".join(char for char in map(chr, range(0x3100)) if unicodedata.category(char).startswith("M"))
# A token is a citation marker, a word or number, whitespace, or else one character, as in a script without spaces.
_TOKEN = re.compile(rf" ?(?:{MARKER})|(?:[^\W{UNSPACED_SCRIPTS}][{_MARKS}]*)+(?:[.,]\d+)*|\s+|.[{_MARKS}]*", re.DOTALL)
_MAX_DIFF_TOKENS, _MAX_EXACT_SEGMENTS = 4000, 500  # `SequenceMatcher` takes quadratic time
_MAX_TOOLTIP_CHARS = 200


def render_diff(old: str, new: str) -> tuple[str, str]:
    """Return `old` and `new` as HTML, with the differing words in `<del>` and `<ins>` elements."""
    old_html = new_html = ""
    for is_changed, deleted, inserted in _diff_words(old, new):
        old_html += f"<del>{escape(deleted)}</del>" if is_changed and deleted else escape(deleted)
        new_html += f"<ins>{escape(inserted)}</ins>" if is_changed and inserted else escape(inserted)
    return old_html, new_html


def render_changes(draft: str, answer: str) -> str:
    """Render `answer` with new words in `<ins>`. A removal is an empty `<del>`, so that it is never read or copied."""
    old, new = _split_at_segments(draft), _split_at_segments(answer)
    old_keys, new_keys = ([strip_markers(part).strip() for part in parts] for parts in (old, new))
    matcher = SequenceMatcher(None, old_keys, new_keys, autojunk=len(new) > _MAX_EXACT_SEGMENTS)
    html = []
    for opcode, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        old_text, new_text = "".join(old[old_start:old_end]), "".join(new[new_start:new_end])
        html += (
            [escape(new_text)]
            if opcode == "equal"
            else [_render_edit(*edit) for edit in _diff_words(old_text, new_text)]
        )
    return "".join(html)


def render_notices(text: str, tag: str = "") -> str:
    """Render `text` with each notice highlighted. If `tag` is set, wrap the remaining text in that element."""
    html = ""
    for notice, part in split_notices(text):
        if notice:
            html += f'<mark class="cove-notice">{escape(part)}</mark>'
        else:
            html += f"<{tag}>{escape(part)}</{tag}>" if tag and strip_markers(part).strip() else escape(part)
    return html


def _render_edit(is_changed: bool, deleted: str, inserted: str) -> str:
    if not is_changed:
        return escape(inserted)
    is_replaced = any(strip_markers(part).strip() for notice, part in split_notices(inserted) if not notice)
    if is_replaced or not deleted.strip():
        return render_notices(inserted, "ins")
    return (
        f'<del title="Left out: {escape(truncate_line(deleted, _MAX_TOOLTIP_CHARS))}"></del>{render_notices(inserted)}'
    )


def _diff_words(old: str, new: str) -> Iterator[tuple[bool, str, str]]:
    """Yield `(is_changed, old substring, new substring)`. Above `_MAX_DIFF_TOKENS`, yield the texts as unchanged."""
    old_tokens, new_tokens = _split_tokens(old), _split_tokens(new)
    if old and new and len(old_tokens) + len(new_tokens) > _MAX_DIFF_TOKENS:
        yield False, old, new
        return
    for opcode, start, end, new_start, new_end in SequenceMatcher(str.isspace, old_tokens, new_tokens).get_opcodes():
        yield opcode != "equal", "".join(old_tokens[start:end]), "".join(new_tokens[new_start:new_end])


def _split_tokens(text: str) -> list[str]:
    """Split `text` into matches of `_TOKEN`. A notice is one token, so that the diff never divides it."""
    return [token for notice, part in split_notices(text) for token in ([part] if notice else _TOKEN.findall(part))]


def _split_at_segments(text: str) -> list[str]:
    """Split `text` after each segment."""
    offsets = sorted({0, len(text), *(segment.span[1] for segment in split_cached(text))})
    return [text[start:end] for start, end in pairwise(offsets)]
