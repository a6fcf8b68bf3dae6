"""Rewrites error descriptions for a reader who cannot change the code. The originals go in a collapsed element."""

import re
from collections.abc import Sequence
from html import escape

from langchain_cove.display.summary import render_note
from langchain_cove.judges.outcomes import MODEL_TOO_SMALL
from langchain_cove.runtime.retry import FAILURES
from langchain_cove.verification.cited_urls import NOT_FETCHED_ERROR

_MAX_ERRORS = 5
_MESSAGES: dict[str, str] = {
    "key": "{}'s provider did not accept the key that is configured for it",
    "quota": "{}'s account has run out of quota",
    "model": "the provider does not know the model that is configured",
    "unreachable": "{} cannot be reached. Try again later",
    "throttled": "{}'s provider is limiting requests. Try again later",
    "timeout": "{} took too long to reply. Try again",
    "provider": "{}'s provider had an error. Try again",
    "rejected": "{}'s provider rejected the request",
    "refused": "{} declined this request",
    "too_long": "this is more than {} can read. Try a shorter text",
    "budget": "this needs more model calls than one run is allowed. Try a shorter text",
    "unusable": "the model did not reply in the expected format. Try again",
    "unexpected": "an unexpected error occurred. Try again",
    "server": "the server had an error. Try again",
    "not_fetched": "a cited page was not read. Add its text as a source, with its URL as the name",
}
# A result stores an error as text without its kind: "context: cause: exception or advice". These match the cause.
_CAUSE_PATTERNS = [
    *((kind, f"(the model|the search or judge) {summary}:") for kind, (summary, _) in FAILURES.items()),
    ("timeout", "no reply within the time-?out"),
    ("too_long", "the model read only"),
    ("budget", "the budget of"),
    ("unusable", f"OutputParserException|{re.escape(MODEL_TOO_SMALL)}"),
    ("not_fetched", re.escape(NOT_FETCHED_ERROR)),
    ("unexpected", r"[A-Z]\w*(?:Error|Exception)(?::|$)"),
]
_CAUSES = [(kind, re.compile(pattern)) for kind, pattern in _CAUSE_PATTERNS]


def format_error_kind(kind: str) -> str:
    """Return the sentence for the `kind` of a raised error."""
    return format_sentence(_MESSAGES.get(kind, _MESSAGES["unexpected"]).format("the model"))


def format_error_message(error: str) -> str:
    """Return a stored `error` as a sentence, with an entry of `_MESSAGES` in place of its cause and what follows.

    A cause starts the text or follows a colon, so the same words in a URL or a file name do not match.
    """
    for offset in (separator.end() for separator in re.finditer("^|: ", error)):
        for kind, pattern in _CAUSES:
            if match := pattern.match(error, offset):
                subject = match[1] if match.lastindex else "the model"
                return format_sentence(error[:offset] + _MESSAGES[kind].format(subject))
    return format_sentence(error)


def format_sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."


def render_errors(errors: Sequence[str]) -> str:
    """Render one message per distinct cause, and the descriptions that were rewritten in a collapsed element."""
    messages = {error: format_error_message(error) for error in list(dict.fromkeys(errors))[:_MAX_ERRORS]}
    details = "".join(render_note(escape(error)) for error in messages if messages[error] != format_sentence(error))
    paragraphs = "".join(f"<p>{escape(message)}</p>" for message in dict.fromkeys(messages.values()))
    return paragraphs + (details and f"<details><summary>Technical details</summary>{details}</details>")
