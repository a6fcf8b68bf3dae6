"""Classification of any client's exception. All adapters' patterns apply, since a function can wrap any model."""

import math
import re
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from langchain_core.exceptions import ModelError

from langchain_cove.providers import anthropic, google, openai
from langchain_cove.providers.base import get_adapters
from langchain_cove.runtime.errors import CallTimeout, CoveError, ErrorInfo, ErrorKind, get_causes, get_class_names

# Matched by name, because httpx, aiohttp, requests and botocore may each be absent or installed twice.
# These take precedence over the status, in this order: a connection failure can also be a timeout.
_KIND_BY_CLASS: dict[ErrorKind, set[str]] = {
    "unreachable": {
        "ConnectError", "ConnectTimeout", "ConnectTimeoutError", "ClientConnectorError", "EndpointConnectionError",
        "ConnectionRefusedError", "gaierror",
    },
    "too_long": {"ContextOverflowError"},
    "refused": {"ModelRefusalError"},
    "key": {"ModelAuthenticationError", "NoCredentialsError", "DefaultCredentialsError"},
    "model": {"ModelNotFoundError"},
    "throttled": {"ModelRateLimitError"},
    "timeout": {"ModelTimeoutError", "TimeoutException", "ReadTimeoutError", "SocketTimeoutError"},
}  # fmt: skip
_TRANSPORT_ERRORS = {
    "TransportError", "ProtocolError", "ClientConnectionError", "ClientPayloadError", "ConnectionClosedError",
}  # fmt: skip
_KIND_BY_STATUS: dict[int, ErrorKind] = {
    401: "key", 402: "quota", 403: "key", 404: "model", 408: "provider", 409: "provider", 413: "too_long",
    429: "throttled", 503: "throttled", 529: "throttled",
}  # fmt: skip
# "throttled" is last, because quota and length errors can also carry a rate limit's error type.
_PATTERN_ORDER: tuple[ErrorKind, ...] = ("quota", "too_long", "refused", "key", "model", "throttled")


def classify_error(error: Exception) -> ErrorInfo | None:
    """Return None for this package's own errors, and for errors that no provider or network caused."""
    if isinstance(error, CoveError):
        return ErrorInfo("timeout") if isinstance(error, CallTimeout) else None
    causes = get_causes(error)
    status, retry_after = next(filter(None, map(_get_status, causes)), None), _get_retry_after(causes)
    kind = _get_error_kind(causes, status)
    if status == 402 and retry_after:  # A spending limit that resets, such as OpenRouter's in-flight budget.
        kind = "throttled"
    return kind and ErrorInfo(kind, status, retry_after)


def _get_error_kind(causes: list[BaseException], status: int | None) -> ErrorKind | None:
    error, class_names = causes[0], get_class_names(*causes)
    # langchain-openai reports an error inside a 200 response as a plain `ValueError`.
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_from_openai = type(error) is ValueError and modules and modules[-1].startswith(openai.OpenAIAdapter.package)
    if status or is_from_openai or class_names & {"ModelError", "APIError", "ClientError"}:
        text = f"{getattr(error, 'code', '')} {error} {[getattr(cause, 'body', '') for cause in causes]}"
        for kind in _PATTERN_ORDER:
            patterns = (adapter.error_patterns.get(kind) for adapter in get_adapters())
            if any(re.search(pattern, text) for pattern in patterns if pattern):
                return kind
    if any(map(anthropic.is_missing_key_error, causes)):
        return "key"
    for kind, names in _KIND_BY_CLASS.items():
        if class_names & names:
            return kind
    if status:
        return _KIND_BY_STATUS.get(status, "rejected" if 400 <= status < 500 else "provider")
    if class_names & _TRANSPORT_ERRORS:
        return "provider"
    return ("provider" if error.is_retryable else "rejected") if isinstance(error, ModelError) else None


def _get_response_field(error: BaseException, attribute: str, botocore_key: str) -> Any:
    response = getattr(error, "response", None)
    if isinstance(response, Mapping):
        return response.get("ResponseMetadata", {}).get(botocore_key)
    return getattr(error, attribute, None) or getattr(response, attribute, None)


def _get_status(error: BaseException) -> int | None:
    http_status = _get_response_field(error, "status_code", "HTTPStatusCode")
    candidates = http_status, getattr(error, "code", None), openai.get_body_status(error)
    return next((status for status in candidates if isinstance(status, int) and 100 <= status < 600), None)


def _get_retry_after(causes: list[BaseException]) -> float | None:
    for cause in causes:
        headers = _get_response_field(cause, "headers", "HTTPHeaders") or {}
        for name, parse_seconds in (
            ("retry-after-ms", lambda text: float(text) / 1000),
            ("retry-after", float),
            ("retry-after", lambda text: parsedate_to_datetime(text).timestamp() - time.time()),
        ):
            with suppress(KeyError, TypeError, ValueError):
                if 0 < (seconds := parse_seconds(headers[name])) < math.inf:
                    return float(seconds)
    return google.get_retry_delay(causes[0])
