"""OpenAI, Azure, and compatible servers such as vLLM, LiteLLM and OpenRouter."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_cove.providers import ollama
from langchain_cove.providers.base import ProviderAdapter
from langchain_cove.providers.connections import copy_without_retries
from langchain_cove.runtime.errors import SetupError

_API_HOST = "api.openai.com"


class OpenAIAdapter(ProviderAdapter):
    """Adapts `ChatOpenAI`, `AzureChatOpenAI` and their subclasses."""

    package = "langchain_openai"
    names = ("openai", "azure_openai")
    address_fields = ("model_name", "deployment_name", "openai_api_base", "azure_endpoint")
    error_patterns = {
        "quota": r"insufficient_quota|credit_balance_exhausted|budget_exceeded|_(spend|usage)_limit_exceeded",
        # Compatible servers send no error code for this, but their messages all name the exceeded limit.
        "too_long": r"context[ _](length|size|window)|exceeds? the (\S+ )?context|maximum (input|model) length"
        r"|Request too large for",
        "refused": r"content_filter|content_policy_violation",
        "model": r"model_not_found",
        "throttled": r"rate_limit_exceeded|in_flight_budget_exhausted",
    }
    may_truncate_prompt = staticmethod(ollama.OllamaAdapter.may_truncate_prompt)  # Ollama also serves this API.

    def get_load_options(self, name: str, base_url: str | None, timeout: float) -> dict[str, Any]:
        if name.startswith("azure_openai"):
            return {"timeout": timeout, **({"azure_endpoint": base_url} if base_url else {})}
        options = super().get_load_options(name, base_url, timeout)
        # Both are off by default for other servers. Without the second, a dropped stream looks complete.
        options |= {"stream_usage": True, "require_finish_signal": True}
        if not os.environ.get("OPENAI_API_KEY"):
            if not (base_url or os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE")):
                raise SetupError(f"{name} needs a key: set OPENAI_API_KEY")
            options["api_key"] = "none"  # Local servers need no key, but the SDK requires one.
        return options

    def get_overrides(self, model: Any, timeout: float) -> dict[str, Any]:
        flags = ("require_finish_signal", "stream_usage")
        overrides: dict[str, Any] = {name: getattr(model, name) is not False for name in flags}
        if "stream_chunk_timeout" not in model.model_fields_set:
            overrides["stream_chunk_timeout"] = None
        for root, resource in (("root_client", "client"), ("root_async_client", "async_client")):
            sdk = getattr(model, root)
            if (
                sdk is not None and getattr(model, resource) is sdk.chat.completions
            ):  # Any other value is user-supplied.
                overrides[root] = copy_without_retries(sdk, timeout)
                overrides[resource] = overrides[root].chat.completions
        return overrides

    def build_passthrough_kwargs(self, model: Any, options: Mapping[str, Any], tools: Sequence[Any]) -> dict[str, Any]:
        """Pass `options` as `extra_body`, unless `model` uses the Responses API.

        As a keyword, `response_format` would select the SDK's `parse`, which raises for a tool that is not strict and
        for a truncated reply.
        """
        if model._use_responses_api({"tools": tools}):
            return {}
        body = {**(model.extra_body or {}), **options}
        # OpenAI's newer models reject `max_tokens`, whereas a compatible server may know no other name.
        if "max_tokens" in body and not model.openai_api_base:
            body["max_completion_tokens"] = body.pop("max_tokens")
        return {"extra_body": body}

    def build_cached_blocks(self, model: Any, block: dict[str, Any]) -> list[dict[str, Any]] | None:
        """Add a breakpoint only on OpenAI's own API, for a model whose profile lists explicit caching."""
        is_openai_api = model.root_client and f".{model.root_client.base_url.host}".endswith(f".{_API_HOST}")
        is_supported = is_openai_api and ((model.profile or {}).get("cache") or {}).get("explicit")
        return [{**block, "prompt_cache_breakpoint": {"mode": "explicit"}}] if is_supported else None


def get_body_status(error: BaseException) -> int | None:
    """Return the status in an error body. Gateways send `{"error": {"code": 429}}` inside a 200 or a stream."""
    body = error.args[0] if type(error) is ValueError and error.args else getattr(error, "body", None)
    code = str(body.get("code")) if isinstance(body, dict) else ""
    return int(code) if code.isdecimal() else None
