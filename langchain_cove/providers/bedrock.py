"""Amazon Bedrock."""

import math
import re
from typing import Any

from langchain_core.messages import AIMessage

from langchain_cove.providers.base import ProviderAdapter
from langchain_cove.runtime.retry import current_timer

_CLAUDE_4_OR_LATER = re.compile(r"anthropic\.claude-[a-z]+-\d")  # All accept `cachePoint`. Some profiles omit that.


class BedrockAdapter(ProviderAdapter):
    """Adapts `ChatBedrock` and `ChatBedrockConverse`."""

    package = "langchain_aws"
    names = ("bedrock", "bedrock_converse", "amazon_bedrock")
    address_fields = ("model_id", "region_name", "endpoint_url")
    error_patterns = {
        "too_long": r"[Ii]nput is too long",
        "model": r"model identifier is invalid",
        "throttled": r"[Tt]hrottlingException",
    }
    response_formats = ("json_schema",)

    def get_load_options(self, name: str, base_url: str | None, timeout: float) -> dict[str, Any]:
        return super().get_load_options(name, base_url, math.ceil(timeout))

    def get_overrides(self, model: Any, timeout: float) -> dict[str, Any]:
        if hasattr(getattr(model, "client", None), "meta"):
            model.client.meta.events.register_first(
                "needs-retry.bedrock-runtime", _disable_sdk_retry, unique_id=__name__
            )
        return {}

    def build_cached_blocks(self, model: Any, block: dict[str, Any]) -> list[dict[str, Any]] | None:
        if not hasattr(model, "create_cache_point"):  # Only the Converse API has cache points.
            return None
        policy = ((model.profile or {}).get("cache") or {}).get("explicit")
        is_in_profile = isinstance(policy, dict) and "messages" in policy.get("targets", ())
        is_supported = is_in_profile or _CLAUDE_4_OR_LATER.search(model.base_model_id or model.model_id)
        return [block, model.create_cache_point()] if is_supported else None

    def expects_finish_reason(self, reply: AIMessage, has_streamed: bool) -> bool:
        return has_streamed and not reply.usage_metadata  # Some models end a stream with usage but no reason.


def _disable_sdk_retry(**event: Any) -> bool | None:
    """Disable retries only inside this package's requests, since a botocore client cannot be copied."""
    return False if current_timer.get() else None  # None leaves the decision to botocore.
