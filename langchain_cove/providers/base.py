"""The adapter interface, and the client that calls any Runnable through the adapter of its innermost model."""

import asyncio
import re
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

from langchain_core.exceptions import ModelConnectionError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.output_parsers import BaseOutputParser
from langchain_core.prompts import BasePromptTemplate
from langchain_core.rate_limiters import BaseRateLimiter
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, RunnableSequence, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBinding, RunnableBindingBase
from langchain_core.runnables.config import merge_configs, var_child_runnable_config
from langchain_core.runnables.configurable import DynamicRunnable
from langchain_core.tools import BaseTool, StructuredTool, Tool

from langchain_cove.providers import connections
from langchain_cove.providers.caching import apply_cache_markers
from langchain_cove.runtime.concurrency import run_in_thread
from langchain_cove.runtime.context_window import MIN_WINDOW_TOKENS, exceeds_token_count
from langchain_cove.runtime.errors import ErrorKind, SetupError, describe_error, get_causes
from langchain_cove.runtime.forks import register_fork_handler
from langchain_cove.runtime.parsing import CACHEABLE_PREFIX
from langchain_cove.runtime.retry import Endpoint, pause_timeout, sleep_unless_cancelled
from langchain_cove.runtime.usage import get_cached_tokens

DEFAULT_CONTEXT_TOKENS = 32_000


@dataclass
class ModelState:
    """The observed state of one model, shared by all runs in the process."""

    endpoint: Endpoint
    context_window: int | None = None  # Inferred from a truncated prompt.
    max_input_tokens: int = 0  # The largest prompt that the provider has reported.
    async_loop: Callable[[], asyncio.AbstractEventLoop | None] | None = None  # Weak reference: the async client's loop.


class ProviderAdapter:
    """Provider-specific behaviour. The base class serves every Runnable that has no adapter of its own."""

    package = ""  # The top-level package, or the module, that defines the provider's chat models.
    names: tuple[str, ...] = ()  # Prefixes of `init_chat_model`, and `ls_provider` values.
    address_fields: tuple[str, ...] = (
        "model",
        "model_name",
        "model_id",
        "base_url",
    )  # Fields that identify an endpoint.
    error_patterns: ClassVar[dict[ErrorKind, str]] = {}  # Error codes and messages that override the HTTP status.
    response_formats: tuple[str, ...] = ("json_schema", "json_object")  # The supported types of `response_format`.
    supports_tool_choice = True

    def get_load_options(self, name: str, base_url: str | None, timeout: float) -> dict[str, Any]:
        """Return the keyword arguments of `init_chat_model` for the model `name`."""
        return {"timeout": timeout, **({"base_url": base_url} if base_url else {})}

    def get_overrides(self, model: Any, timeout: float) -> dict[str, Any]:
        """Return field values that disable SDK retries, exceed `timeout`, and make streams report a finish reason."""
        return {}

    def build_passthrough_kwargs(self, model: Any, options: Mapping[str, Any], tools: Sequence[Any]) -> dict[str, Any]:
        """Return the keyword arguments that send OpenAI's Chat Completions `options` unchanged, or {} if none do."""
        return {}

    def supports_option(self, model: Any, name: str, value: Any) -> bool:
        """Return whether `model` reads OpenAI's option `name`. An integration has a field for each sampling option."""
        if not isinstance(model, BaseChatModel):
            return False
        if name == "response_format":
            return value["type"] in self.response_formats
        field_names = ("max_tokens", "max_output_tokens", "num_predict") if name == "max_tokens" else (name,)
        return name == "stop" or not type(model).model_fields.keys().isdisjoint(field_names)

    def build_option_kwargs(self, model: Any, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the keyword arguments of `model` for supported `options`, which have OpenAI's names."""
        return dict(options)

    def order_messages(self, chat: list[BaseMessage]) -> list[BaseMessage]:
        """Return `chat`, which may have system messages at any index, in an order that the provider accepts."""
        return chat

    def get_context_window(self, model: Any) -> int | None:
        return (vars(model).get("profile") or {}).get("max_input_tokens")

    def build_cached_blocks(self, model: Any, block: dict[str, Any]) -> list[dict[str, Any]] | None:
        """Return the text `block` with a cache breakpoint after it, or None if `model` accepts no breakpoint."""
        return None

    def expects_finish_reason(self, reply: AIMessage, has_streamed: bool) -> bool:
        return has_streamed

    def may_truncate_prompt(self, model: Any, prompt: Sequence[BaseMessage], state: ModelState) -> bool:
        return False

    def is_prompt_truncated(self, text: str, usage: UsageMetadata, state: ModelState) -> bool:
        """Compare the prompt `text` with the reported `usage`. A very low count may only exclude a cached prefix."""
        input_tokens = usage["input_tokens"] + get_cached_tokens(usage)
        return input_tokens >= MIN_WINDOW_TOKENS - 1 and exceeds_token_count(text, input_tokens)


@cache
def get_adapters() -> list[ProviderAdapter]:
    from langchain_cove.providers import anthropic, bedrock, embedded, google, ollama, openai  # Circular at top level.

    # Bedrock is last, because its package also has subclasses of the OpenAI and Anthropic models.
    adapters = [openai.OpenAIAdapter(), anthropic.AnthropicAdapter(), google.GoogleAdapter(), ollama.OllamaAdapter()]
    return [embedded.EmbeddedAdapter(), *adapters, bedrock.BedrockAdapter()]


def get_adapter(model: object) -> ProviderAdapter:
    packages = _get_packages(model) | {model_class.__module__ for model_class in type(model).__mro__}
    return next((adapter for adapter in get_adapters() if adapter.package in packages), ProviderAdapter())


def get_adapter_by_name(name: str) -> ProviderAdapter:
    return next((adapter for adapter in get_adapters() if name in adapter.names), ProviderAdapter())


def _get_packages(model: object) -> set[str]:
    return {model_class.__module__.partition(".")[0] for model_class in type(model).__mro__}


def unwrap_model(runnable: Runnable[Any, Any]) -> Runnable[Any, Any]:
    """Return the model that the wrapper `runnable` calls first and by default."""
    for name in ("bound", "runnable", "default"):
        if isinstance(inner := vars(runnable).get(name), Runnable):
            return unwrap_model(inner)
    if isinstance(runnable, RunnableSequence):
        steps = [step for step in runnable.steps if not isinstance(step, BasePromptTemplate | BaseOutputParser)]
        return unwrap_model(steps[0]) if len(steps) == 1 else runnable
    return runnable


def _prepare_runnable(runnable: Any, config: RunnableConfig, timeout: float) -> Any:
    """Resolve `config` and apply the adapters' overrides to a copy, so the user's own calls are unaffected."""
    if isinstance(runnable, DynamicRunnable):
        selected, _ = runnable.prepare(config)
        runnable = selected.with_config(runnable.config) if runnable.config else selected
    elif type(runnable).__name__ == "_ConfigurableModel":  # The private class that `init_chat_model` can return.
        try:
            runnable = runnable._model(config)
        except Exception as error:
            raise SetupError(f"cannot load the configured model: {describe_error(error)}") from error
    overrides: dict[str, Any] = {}
    if isinstance(runnable, RunnableBindingBase):
        overrides["bound"] = _prepare_runnable(runnable.bound, merge_configs(runnable.config, config), timeout)
    elif isinstance(runnable, RunnableWithFallbacks):
        first, *fallbacks = (_prepare_runnable(part, config, timeout) for part in runnable.runnables)
        overrides = {"runnable": first, "fallbacks": fallbacks}
    elif isinstance(runnable, RunnableSequence):
        first, *middle, last = (_prepare_runnable(step, config, timeout) for step in runnable.steps)
        overrides = {"first": first, "middle": middle, "last": last}
    elif isinstance(runnable, BaseChatModel):
        overrides = get_adapter(runnable).get_overrides(runnable, timeout)
        if runnable.rate_limiter:
            overrides["rate_limiter"] = _CancellableRateLimiter(runnable.rate_limiter)
    return runnable.model_copy(update=overrides) if overrides else runnable


@dataclass
class _CancellableRateLimiter(BaseRateLimiter):
    """Wraps the user's limiter: its wait is excluded from `timeout`, and a cancelled call sends no request."""

    limiter: BaseRateLimiter

    def acquire(self, *, blocking: bool = True) -> bool:
        with pause_timeout("its rate limiter"):
            while not self.limiter.acquire(blocking=False):
                sleep_unless_cancelled(getattr(self.limiter, "check_every_n_seconds", 0.1))
        sleep_unless_cancelled(0)
        return True

    async def aacquire(self, *, blocking: bool = True) -> bool:
        with pause_timeout("its rate limiter"):
            return await self.limiter.aacquire()


_states: dict[int, dict[object, ModelState]] = {}
register_fork_handler(_states.clear)


def _get_state(default: Runnable[Any, Any], selected: Runnable[Any, Any], is_remote: bool) -> ModelState:
    """Look up a state by address under the `default` model, because `selected` may be rebuilt for every run."""
    if (states := _states.get(id(default))) is None:
        states = _states.setdefault(id(default), {})
        weakref.finalize(default, _states.pop, id(default), None)
    address = _get_address(selected)
    key = None if address == _get_address(default) else address
    return states.get(key) or states.setdefault(key, ModelState(Endpoint(is_remote)))


def _get_address(model: Runnable[Any, Any]) -> tuple[object, ...]:
    return type(model), *(str(vars(model).get(name)) for name in get_adapter(model).address_fields)


class Client:
    """Calls a prepared copy of `runnable`: through its async client where that is safe, otherwise on a thread."""

    def __init__(self, runnable: Runnable[Any, Any], config: RunnableConfig, timeout: float) -> None:
        self._original = runnable  # Keeps `id(runnable)` valid as a cache key.
        self._runnable: Runnable[Any, Any] = _prepare_runnable(runnable, config, timeout)
        self.model = unwrap_model(self._runnable)
        self._adapter = get_adapter(self.model)
        is_integration = any(re.match("langchain_(?!core$|cove$)", name) for name in _get_packages(self.model))
        self._is_remote = is_integration and isinstance(self.model, BaseChatModel)
        self.state = _get_state(unwrap_model(runnable), self.model, self._is_remote)
        self.endpoint = self.state.endpoint

    @property
    def context_window(self) -> int:
        return int(self.state.context_window or self._adapter.get_context_window(self.model) or DEFAULT_CONTEXT_TOKENS)

    def can_stream(self, prompt: Sequence[BaseMessage]) -> bool:
        """Return False if a retry or a fallback may restart the stream, or the provider may truncate `prompt`."""
        may_truncate = self._adapter.may_truncate_prompt(self.model, prompt, self.state)
        return self._has_only_wrappers_of_class(RunnableBinding) and not may_truncate

    def _has_only_wrappers_of_class(self, binding_class: Any) -> bool:
        runnable = self._runnable
        while isinstance(runnable, binding_class):
            runnable = runnable.bound
        return isinstance(runnable, BaseChatModel)

    async def invoke(self, input: Any, config: RunnableConfig, is_sync: bool) -> Any:
        if connections.has_forked:
            connections.reset_inherited_pools()
        messages = input if isinstance(input, list) else []
        if any(CACHEABLE_PREFIX in getattr(message, "additional_kwargs", ()) for message in messages):
            # A fallback or a pipe may pass the blocks to a provider that rejects them.
            adapter = self._adapter if self._has_only_wrappers_of_class(RunnableBindingBase) else ProviderAdapter()
            input = apply_cache_markers(input, lambda block: adapter.build_cached_blocks(self.model, block))
        # A bound model merges in the ambient config's callbacks, which may include an enclosing stream's handler.
        var_child_runnable_config.set(config)  # Scoped to the task of this request.
        if is_sync or not self._can_await():
            return await run_in_thread(lambda: self._runnable.invoke(input, config))
        try:
            return await self._runnable.ainvoke(input, config)
        except Exception as error:
            causes = [str(cause).lower() for cause in get_causes(error) if isinstance(cause, RuntimeError)]
            if not (self._is_remote and any("event loop" in cause for cause in causes)):
                raise
            self.state.async_loop = lambda: None  # The user's calls bound the client to another loop: use threads.
            raise ModelConnectionError("its async client belongs to another event loop") from error

    def _can_await(self) -> bool:
        """Allow `ainvoke` on a remote model only on the event loop that opened its async client's connections."""
        if _is_sync_only(self.model):
            return isinstance(self._runnable, RunnableWithFallbacks)  # A fallback may be async only.
        if not self._is_remote:
            return True
        loop = asyncio.get_running_loop()
        self.state.async_loop = self.state.async_loop or weakref.ref(loop)
        return self.state.async_loop() is loop


def _is_sync_only(runnable: Runnable[Any, Any]) -> bool:
    """Return whether `ainvoke` would use the loop's small thread pool, whose queueing counts against `timeout`."""
    runnable_class: Any = type(runnable)
    if isinstance(runnable, RunnableLambda):
        return not hasattr(runnable, "afunc")
    if isinstance(runnable, Tool | StructuredTool):
        return runnable.coroutine is None
    if isinstance(runnable, BaseTool):
        return runnable_class._arun is BaseTool._arun
    if isinstance(runnable, BaseRetriever):  # LangChain generates a default method for some subclasses.
        return bool(runnable_class._aget_relevant_documents.__module__ == BaseRetriever.__module__)
    if isinstance(runnable, BaseChatModel):
        return all(getattr(runnable_class, name) is getattr(BaseChatModel, name) for name in ("_agenerate", "_astream"))
    return runnable_class.ainvoke is Runnable.ainvoke
