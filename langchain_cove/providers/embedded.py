"""The embedded model, which runs in this process."""

from typing import Any

from langchain_cove.providers.base import ProviderAdapter


class EmbeddedAdapter(ProviderAdapter):
    """Adapts `EmbeddedChatModel`."""

    package = "langchain_cove.local.chat"

    def supports_option(self, model: Any, name: str, value: Any) -> bool:
        """Accept `seed` and `top_p` too, because greedy decoding is deterministic and satisfies any `top_p`."""
        return name in ("max_tokens", "stop", "seed", "top_p") or (name, value) == ("temperature", 0)
