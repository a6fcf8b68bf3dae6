"""Anthropic's Messages API."""

from typing import Any

from langchain_core.messages import BaseMessage

from langchain_cove.providers.base import ProviderAdapter
from langchain_cove.providers.connections import copy_without_retries


class AnthropicAdapter(ProviderAdapter):
    """Adapts `ChatAnthropic` and its subclasses."""

    package = "langchain_anthropic"
    address_fields = ("model", "anthropic_api_url", "region_name")
    error_patterns = {
        # A user-defined spend limit or a zero balance is a 400 with no error code of its own.
        "quota": r"spend[ _]limit|API usage limits|credit balance is too low",
        "throttled": r"overloaded_error|rate_limit_error",
    }
    response_formats = ("json_schema",)

    def get_overrides(self, model: Any, timeout: float) -> dict[str, Any]:
        clients = {name: copy_without_retries(getattr(model, name), timeout) for name in ("_client", "_async_client")}
        return {**clients, "require_finish_signal": model.require_finish_signal is not False}

    def order_messages(self, chat: list[BaseMessage]) -> list[BaseMessage]:
        """Move all system messages to the start, because `ChatAnthropic` raises for non-consecutive ones."""
        return sorted(chat, key=lambda message: message.type != "system")

    def build_cached_blocks(self, model: Any, block: dict[str, Any]) -> list[dict[str, Any]]:
        return [{**block, "cache_control": {"type": "ephemeral"}}]


def is_missing_key_error(error: BaseException) -> bool:
    """Detect the `TypeError` that the SDK raises at the first request if it has no API key."""
    return isinstance(error, TypeError) and "Could not resolve authentication method" in str(error)
