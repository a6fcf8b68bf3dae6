"""Error classes, grouped by cause, and their one-line descriptions."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple

ErrorKind = Literal[
    "input", "setup", "key", "quota", "model", "unreachable", "throttled", "timeout", "provider", "rejected",
    "refused", "too_long", "budget", "unusable",
]  # fmt: skip

logger = logging.getLogger("langchain_cove")


class ErrorInfo(NamedTuple):
    """The classification of a provider's error. `retry_after` is in seconds."""

    kind: ErrorKind
    status: int | None = None
    retry_after: float | None = None


class CoveError(Exception):
    """Base class of every error that this package raises.

    Attributes:
        kind: The machine-readable cause, such as "quota" or "timeout".
    """

    kind: ErrorKind = "unusable"

    def __init__(self, *args: object, kind: ErrorKind | None = None) -> None:
        super().__init__(*args)
        if kind:
            self.kind = kind


class InputError(CoveError, ValueError):
    """An input or an option is invalid."""

    kind: ErrorKind = "input"


class SetupError(CoveError):
    """The environment lacks an extra, an API key or a model."""

    kind: ErrorKind = "setup"


class ProviderUnavailable(SetupError):
    """All further calls would fail: an invalid key, an exhausted quota, an unknown model or an unreachable host."""


class CallError(CoveError):
    """A model call or a search returned no usable output."""


class CallFailed(CallError):
    """The provider failed or rejected one call, and its retries are exhausted."""

    kind: ErrorKind = "provider"


class Refusal(CallError):
    """The model or the provider's content filter refused the prompt."""

    kind: ErrorKind = "refused"


class CallTimeout(CallError, TimeoutError):
    """One call took longer than `timeout`."""

    kind: ErrorKind = "timeout"


class BudgetExceeded(CallError):
    """An input needed more than `max_calls` model calls."""

    kind: ErrorKind = "budget"


class PromptTooLong(CallError):
    """The prompt exceeds the context window. The caller splits or shrinks it, and retries."""

    kind: ErrorKind = "too_long"
    prompt_tokens: int | None = None
    """The estimated size of the rejected prompt, if it was a list of messages."""


class Abstention(CallError):
    """Raised by a judge that cannot evaluate a case. The chain then falls back to its LLM.

    With `kind="too_long"`, the embedded model is not used as the fallback: only a verbatim source passes the case.
    """


# Providers echo API keys in error messages, and descriptions are written to results and logs.
_SECRET = re.compile(
    r"\b(?:sk-|gsk_|xai-|hf_|pplx-|tvly-|AIza|AKIA|ASIA)[\w*-]{6,}"
    r"|(?<=Bearer )\S+|(?<=://)[^/\s:@]+:[^/\s@]+(?=@)|(?<=key=)[^&\s]+"
)
_MAX_DESCRIPTION_CHARS = 400

log_id: ContextVar[str | None] = ContextVar("log_id", default=None)
"""The ID of the current server request. While it is set, provider and tool error messages go only to the log."""


def get_class_names(*errors: BaseException) -> set[str]:
    """Return the class and base class names of `errors`, to match them without importing their libraries."""
    return {error_class.__name__ for error in errors for error_class in type(error).__mro__}


def get_causes(error: BaseException) -> list[BaseException]:
    """Return `error` and its causes, including those hidden by `raise ... from None`, as connection errors can be."""
    causes = [error]
    while len(causes) < 8 and (cause := error.__cause__ or (error.__context__ if error.__suppress_context__ else None)):
        causes.append(error := cause)
    return causes


def is_fatal(error: BaseException) -> bool:
    """Return whether `error` would fail every call, or is LangGraph control flow such as `interrupt()`."""
    return isinstance(error, InputError | SetupError) or "GraphBubbleUp" in get_class_names(error)


def get_error_message(error: BaseException) -> str:
    """Return the message of `error` on one line, without LangChain's troubleshooting link."""
    return " ".join(str(error).split("For troubleshooting, visit")[0].split())


def describe_error(error: BaseException) -> str:
    """Return a one-line description of `error`, with credentials masked."""
    message = get_error_message(error)
    if message and not get_class_names(error) & {"CoveError", "OutputParserException"}:
        message = redact_provider_message(message)
    if not isinstance(error, CoveError):
        message = f"{type(error).__name__}: {message}".removesuffix(": ")
    return _SECRET.sub("***", message)[:_MAX_DESCRIPTION_CHARS]


def redact_provider_message(message: str) -> str:
    """Return `message`, or during a server request log it and return a reference to the log entry."""
    if (request_id := log_id.get()) is None:
        return message
    logger.warning("[%s] %r", request_id, _SECRET.sub("***", message)[: 5 * _MAX_DESCRIPTION_CHARS])
    return f"see {request_id} in the server's log"


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import into a `SetupError` that names the `extra` to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SetupError(f"{error.name} is not installed: install the extra langchain-cove[{extra}]") from error
