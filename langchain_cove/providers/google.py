"""Google's Gemini API, which caches long prefixes without a breakpoint."""

import re
from typing import Any

from langchain_cove.providers.base import ProviderAdapter


class GoogleAdapter(ProviderAdapter):
    """Adapts `ChatGoogleGenerativeAI`."""

    package = "langchain_google_genai"
    error_patterns = {"quota": r"'quotaId': '\w*PerDay", "key": r"API_KEY_INVALID"}

    def get_overrides(self, model: Any, timeout: float) -> dict[str, Any]:
        # This `max_retries` includes the first attempt.
        return {"max_retries": 1, "require_finish_signal": model.require_finish_signal is not False}


def get_retry_delay(error: BaseException) -> float | None:
    """Return the seconds of `retryDelay`, which Gemini sends in the body instead of a Retry-After header."""
    match = re.search(r"'retryDelay': '(\d+(?:\.\d+)?)s'", str(error))
    return float(match[1]) if match else None
