"""Recognizing the text after a sentence's terminator that still belongs to it: closing markup and citations."""

import re

from langchain_cove.document.blocks import skip_pattern
from langchain_cove.document.markers import MARKER
from langchain_cove.language import SENTENCE_ENDS

_CLOSING_MARKUP = r"""[*_~)"'”’»」』]|</\w+>"""
_SHORT_SUFFIX = re.compile(rf"(?:{_CLOSING_MARKUP}|[ ]?(?:{MARKER}|\[[\w, ]{{1,12}}\])(?![(:]))*")
_CLOSING_RUN = re.compile(rf"(?:{_CLOSING_MARKUP})*")
_TERMINATOR = re.compile(rf"[{SENTENCE_ENDS}](?:{_CLOSING_MARKUP})*+")

_PARENTHESES = r"\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+\)"  # nested as in ([label](url_(a)))
_BRACKETS = r"\[(?:[^][]|\[[^][]*+\])*+\]"
_GROUP = re.compile(
    rf"[,;]?[ \u00a0]?(?:(?P<link>{_BRACKETS}{_PARENTHESES})|{_BRACKETS}(?![(:])|<(?P<tag>sup|cite)\b.*?</(?P=tag)>"
    rf"|<https?://[^<>\s]*+>|[⁰¹²³⁴-⁹]+|(?P<aside>{_PARENTHESES}|（[^（）]*+）|【[^【】]*+】))"
)
_GROUP_START = re.compile(r"[,;]?[ \u00a0]?(?:[(\[（【]|<(?:sup\b|cite\b|https?:))")
_REFERENCE = re.compile(r"\d|\]\(|\w[:：]|\w\.\w")  # a year, page, link, labeled source or file name
_ENUMERATOR_OR_SENTENCE = re.compile(rf"^.\w{{1,2}}.$|(?<!\.\w)[{SENTENCE_ENDS}].$")
_NUMBERED_LINK = re.compile(r"\[\W*\d+\W*\]")
_NEXT_WORD = re.compile(r"(?P<space>[ \t]*)(?:[*_\"'“‘„«¿¡(\[【（]|<\w+>)*(?P<word>\w{1,2}|[^\s.,;:)，、–—-]?)")
_LINE_END = re.compile(r"[ \t]*(?:[\r\n]|\Z)")
_MAX_GROUP_COUNT = 20


def skip_suffix(text: str, offset: int) -> int:
    """Return the offset after the closing markup and citations that follow a sentence terminator at `offset`."""
    end = _skip_citations(text, offset)
    while (extended := _skip_citations(text, skip_pattern(_SHORT_SUFFIX, text, end))) > end:
        end = extended
    return end


def may_continue_suffix(text: str, offset: int) -> bool:
    """Return whether the bracketed groups at `offset` reach the end of `text`, and so cannot be classified yet."""
    start = offset
    while group := _GROUP.match(text, offset):
        offset = skip_pattern(_CLOSING_RUN, text, group.end())
    return bool(_GROUP_START.match(text, offset)) or (offset > start and len(text) - offset < len(" <https:"))


def mask_citations(text: str) -> str:
    """Replace the citations after each terminator in `text` with spaces, so that the sentence boundary is detected."""
    masked, end = text, 0
    while terminator := _TERMINATOR.search(text, end):
        end = _skip_citations(text, start := terminator.end())
        masked = masked[:start] + " " * (end - start) + masked[end:] if end > start else masked
    return masked


def _skip_citations(text: str, offset: int) -> int:
    """Return the end of the longest run of citations at `offset` that is not the start of the next sentence."""
    end = offset
    for _ in range(_MAX_GROUP_COUNT):
        if not (group := _GROUP.match(text, offset)):
            break
        offset, aside = skip_pattern(_CLOSING_RUN, text, group.end()), group["aside"]
        if aside and _ENUMERATOR_OR_SENTENCE.search(aside):
            break
        if _LINE_END.match(text, offset + text.startswith(".", offset)):
            return offset + text.startswith(".", offset)
        if aside and not _REFERENCE.search(aside):  # as in "(Optional) Restart it."
            break
        stop = offset + text.startswith(". ", offset)
        if _starts_sentence(text, stop, may_be_subject=bool(group["link"]) and not _NUMBERED_LINK.match(group["link"])):
            end = stop
    return end


def _starts_sentence(text: str, offset: int, may_be_subject: bool) -> bool:
    """Return whether a new sentence starts at `offset`.

    `may_be_subject` means that a link ends at `offset` and may be the subject, as in "[Acme](url) CEO Lee said".
    """
    match = _NEXT_WORD.match(text, offset)
    if not match or not (word := match["word"]) or (word.isascii() and not match["space"]):
        return False
    return word.istitle() if may_be_subject else not word.islower()
