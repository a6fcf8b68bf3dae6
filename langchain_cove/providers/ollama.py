"""Ollama, which truncates an oversized prompt without an error, on its own API and on its OpenAI-compatible one.

Ollama drops messages and then the start of the prompt, and reports only how many tokens it read. A reply is discarded
if that count is too low for the prompt, or equals Ollama's truncation for a window that no earlier prompt exceeded. A
long draft prompt for `ChatOllama`, or for a server on Ollama's port, is therefore not streamed. On another port, the
first such draft is reported as cut off. Chunks that a `ChatOllama` pipes into the chain do not name their provider, so
they need no finish reason.
"""

import re
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import UsageMetadata

from langchain_cove.providers.base import ModelState, ProviderAdapter, get_adapter
from langchain_cove.providers.connections import build_http_timeout
from langchain_cove.runtime.context_window import MIN_WINDOW_TOKENS, estimate_tokens, exceeds_token_count
from langchain_cove.runtime.usage import get_cached_tokens

_DEFAULT_PORT, _DEFAULT_CONTEXT_TOKENS = ":11434", 4096


class OllamaAdapter(ProviderAdapter):
    """Adapts `ChatOllama`."""

    package = "langchain_ollama"
    names = ("ollama",)
    address_fields = ("model", "base_url", "num_ctx")
    supports_tool_choice = False  # `ChatOllama.bind_tools` accepts it, and ignores it.

    def get_load_options(self, name: str, base_url: str | None, timeout: float) -> dict[str, Any]:
        return {"base_url": base_url, "client_kwargs": {"timeout": timeout}}

    def get_overrides(self, model: Any, timeout: float) -> dict[str, Any]:
        clients = {name: copy(getattr(model, name)) for name in ("_client", "_async_client")}
        for sdk in clients.values():
            sdk._client = copy(sdk._client)  # A shallow copy shares the connection pool.
            sdk._client.timeout = build_http_timeout(sdk._client, sdk._client.timeout.read, timeout)
        return clients

    def build_option_kwargs(self, model: Any, options: Mapping[str, Any]) -> dict[str, Any]:
        """Nest the sampling options in "options", which replaces the model's own values and so must repeat them."""
        renamed = {"num_predict" if name == "max_tokens" else name: value for name, value in options.items()}
        return {
            "response_format": renamed.pop("response_format", None),
            "options": model._chat_params([])["options"] | renamed,
        }

    def get_context_window(self, model: Any) -> int | None:
        return vars(model).get("num_ctx") or super().get_context_window(model)

    def expects_finish_reason(self, reply: AIMessage, has_streamed: bool) -> bool:
        return True  # `ChatOllama` always streams.

    @staticmethod
    def may_truncate_prompt(model: Any, prompt: Sequence[BaseMessage], state: ModelState) -> bool:
        """Return whether Ollama serves `model` and `prompt` may exceed its window, which only the reply reveals."""
        base_url = str(vars(model).get("openai_api_base"))
        is_ollama = isinstance(get_adapter(model), OllamaAdapter) or _DEFAULT_PORT in base_url
        window = state.context_window or vars(model).get("num_ctx") or _DEFAULT_CONTEXT_TOKENS
        prompt_tokens = sum(estimate_tokens(message.text) for message in prompt)
        return bool(is_ollama or state.context_window) and prompt_tokens > window

    def is_prompt_truncated(self, text: str, usage: UsageMetadata, state: ModelState) -> bool:
        """Infer `state.context_window` too. Ollama drops whole messages first, so any count can mean truncation."""
        input_tokens = usage["input_tokens"]
        if (cached_tokens := get_cached_tokens(usage)) > input_tokens:
            input_tokens += cached_tokens  # The reported count excludes these tokens.
        state.max_input_tokens = max(state.max_input_tokens, input_tokens)
        if state.context_window and input_tokens > state.context_window:
            state.context_window = None
        # A complete prompt can have such a length too, so the window must agree with this and all earlier prompts.
        # The upper bound allows for tokenizers that use one token for each digit and symbol.
        window = _infer_window(input_tokens)
        if window and state.max_input_tokens <= window < estimate_tokens(text) + len(re.findall(r"[^\w\s]|\d", text)):
            state.context_window = window
            return True
        return exceeds_token_count(text, input_tokens)


def has_fingerprint(reply: AIMessage) -> bool:
    """Return whether `reply` came from Ollama's OpenAI-compatible API."""
    return reply.response_metadata.get("system_fingerprint") == "fp_ollama"


def _infer_window(tokens: int) -> int | None:
    """Invert Ollama's truncation: to the window, to one token less, or in later releases to half of it plus two."""
    for size, window in ((tokens, tokens), (tokens + 1, tokens + 1), (tokens - 2, 2 * (tokens - 2))):
        if size >= MIN_WINDOW_TOKENS and size.bit_count() == 1:
            return window
    return None
