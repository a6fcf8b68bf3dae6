"""Binds a request's tools and options to the model that writes the draft, and rejects those that it would ignore."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from langchain_core.language_models import BaseChatModel

from langchain_cove.models import Model
from langchain_cove.providers.base import get_adapter, unwrap_model
from langchain_cove.server.openai.errors import RequestError

# These do not affect the reply, and only OpenAI's API has them.
_OPENAI_HINTS = ("user", "safety_identifier", "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options")
# A model that lacks one of these options already behaves as this value specifies.
_NEUTRAL_VALUES = {
    "top_p": 1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "logit_bias": {},
    "stop": [],
    "response_format": {"type": "text"},
}


def bind_request_tools(llm: Model, tools: Sequence[Any], tool_choice: str | None, allows_parallel: bool) -> Model:
    if not tools:
        return llm
    model = unwrap_model(llm)
    if not hasattr(llm, "bind_tools") or type(model).bind_tools is BaseChatModel.bind_tools:  # type: ignore[attr-defined]
        _reject_parameter("tools")
    if tool_choice and not get_adapter(model).supports_tool_choice:
        _reject_parameter("tool_choice")
    options: dict[str, Any] = {"tool_choice": tool_choice} if tool_choice else {}
    # For a model without this parameter, `ChoiceGenerator` drops every call after the first.
    if not allows_parallel and "parallel_tool_calls" in inspect.signature(llm.bind_tools).parameters:
        options["parallel_tool_calls"] = False
    bound: Model = llm.bind_tools(tools, **options)
    return bound


def bind_request_options(llm: Model, options: Mapping[str, Any], tools: Sequence[Any]) -> Model:
    """Bind `options`, which have OpenAI's names, under the names that `llm` reads."""
    if not options:
        return llm
    model = unwrap_model(llm)
    adapter = get_adapter(model)
    if kwargs := adapter.build_passthrough_kwargs(model, options, tools):
        return llm.bind(**kwargs)
    supported = {}
    for name, value in options.items():
        if name in _OPENAI_HINTS or (name, value) in _NEUTRAL_VALUES.items():
            continue
        keyword = "max_tokens" if name == "max_completion_tokens" else name
        if adapter.supports_option(model, keyword, value):
            supported[keyword] = value
        elif not _can_omit_option(name, value):
            _reject_parameter(name)
    return llm.bind(**adapter.build_option_kwargs(model, supported))


def _can_omit_option(name: str, value: Any) -> bool:
    """OpenAI treats `seed` as best effort. With `json_object`, the messages ask for JSON and the reply is validated."""
    return name == "seed" or (name, value) == ("response_format", {"type": "json_object"})


def _reject_parameter(name: str) -> NoReturn:
    raise RequestError(f"the server's model does not support this value of {name}", name, "unsupported_parameter")
