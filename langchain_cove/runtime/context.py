"""The context of one run, through which every call is limited, counted and traced."""

import asyncio
import json
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.runnables import Runnable, RunnableConfig

from langchain_cove.providers.base import Client
from langchain_cove.providers.errors import classify_error
from langchain_cove.runtime import errors
from langchain_cove.runtime.callbacks import CallMonitor, StreamingCallMonitor
from langchain_cove.runtime.concurrency import ConcurrencyLimiter
from langchain_cove.runtime.context_window import estimate_tokens
from langchain_cove.runtime.parsing import Reply, strip_reasoning
from langchain_cove.runtime.retry import RequestTimer, RetryingCall, retry_failed_attempt
from langchain_cove.runtime.tracing import label_config
from langchain_cove.runtime.usage import StageUsage, Usage, UsageTracker

T = TypeVar("T")

DEFAULT_CONCURRENCY = 32
DEFAULT_TIMEOUT = 300.0
RETRY_INSTRUCTION = "That reply could not be read. Reply again, briefly, in exactly the format asked for."


@dataclass(frozen=True)
class RunLimits:
    """The limits of a chain. With `max_calls=None` the call budget scales with the input."""

    max_concurrency: int = DEFAULT_CONCURRENCY
    max_calls: int | None = None
    timeout: float = DEFAULT_TIMEOUT

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if (name, value) != ("max_calls", None) and not (isinstance(value, int | float) and value > 0):
                raise errors.InputError(f"{name} must be a positive number, not {value!r}")
        if isinstance(self.max_concurrency, float) and math.isfinite(self.max_concurrency):
            raise errors.InputError(f"max_concurrency must be a whole number, not {self.max_concurrency!r}")


@dataclass(frozen=True)
class RunContext:
    """Makes the calls for one input. With `is_sync` it avoids async clients, which are bound to one event loop."""

    limits: RunLimits
    limiter: ConcurrencyLimiter
    usage_tracker: UsageTracker
    config: RunnableConfig
    is_sync: bool
    is_incremental: bool = False
    stage: str = ""
    outcome: dict[str, Any] = field(default_factory=dict)  # The latest outcome that a traced step reported.
    _clients: dict[int, Client] = field(default_factory=dict)

    def _get_client(self, runnable: Runnable[Any, Any]) -> Client:
        """Return this run's client for `runnable`, so that it reflects the run's config and the model's fields."""
        if id(runnable) not in self._clients:
            self._clients[id(runnable)] = Client(runnable, self.config, self.limits.timeout)
        return self._clients[id(runnable)]

    def get_context_window(self, llm: Runnable[Any, Any]) -> int:
        """Return the input tokens that `llm` accepts: as observed, as configured, or from its profile."""
        return self._get_client(llm).context_window

    def can_stream(self, llm: Runnable[Any, Any], prompt: Sequence[BaseMessage]) -> bool:
        """Return whether the tokens that `llm` streams for `prompt` are guaranteed to be its final reply."""
        return self._get_client(llm).can_stream(prompt)

    def extend_call_budget(self, calls: int) -> None:
        """Add `calls` to the default budget. An explicit `max_calls` is never changed."""
        if self.limits.max_calls is None:
            self.usage_tracker.max_calls += calls

    def ensure_call_budget(self, calls: int) -> None:
        self.extend_call_budget(max(0, calls - self.usage_tracker.max_calls))

    @property
    def usage(self) -> Usage:
        """The usage of the current stage so far."""
        return Usage.for_stage(self.stage, self.usage_tracker.stages.get(self.stage, StageUsage()))

    async def call(
        self,
        runnable: Runnable[Any, Any],
        input: Any,
        *,
        purpose: str | None = None,
        is_model: bool = True,
        on_token: Callable[[str], None] | None = None,
    ) -> Any:
        """Invoke `runnable` within the limits, retrying transient failures until `on_token` has received a token.

        A search or a judge (`is_model=False`) is charged only for the model calls made inside it. `purpose` labels
        the call in traces.
        """
        client, loop, has_streamed = self._get_client(runnable), asyncio.get_running_loop(), False

        def forward_token(token: str) -> None:
            nonlocal has_streamed
            assert on_token is not None
            has_streamed |= bool(token)
            with suppress(RuntimeError):  # The event loop is already closed.
                loop.call_soon_threadsafe(on_token, token)

        async def send_request(timer: RequestTimer) -> Any:
            monitor_class = StreamingCallMonitor if on_token else CallMonitor
            monitor = monitor_class(timer, client, self.usage_tracker, self.stage, is_model, on_token and forward_token)
            callbacks = cast(BaseCallbackManager, self.config["callbacks"]).copy()
            callbacks.add_handler(monitor)
            # The call holds one slot, so its nested calls must run sequentially.
            config: RunnableConfig = {**self.config, "callbacks": callbacks, "max_concurrency": 1}
            config = label_config(config, purpose, is_model=is_model) if purpose else config
            return monitor.validate_output(await client.invoke(input, config, self.is_sync))

        call = RetryingCall(client.endpoint, classify_error, self.limits.timeout, is_model, lambda: not has_streamed)
        async with self.limiter.acquire(self.limits.max_concurrency):
            try:
                if is_model:
                    self.usage_tracker.charge_call(self.stage)
                return await call.run(send_request)
            except Exception as error:
                self.usage_tracker.last_error_kind = error.kind if isinstance(error, errors.CoveError) else "provider"
                if isinstance(error, errors.PromptTooLong) and isinstance(input, list):
                    error.prompt_tokens = sum(estimate_tokens(message.text) for message in input)
                raise

    async def call_with_retry(
        self,
        runnable: Runnable[Any, Any],
        input: Any,
        *,
        purpose: str | None = None,
        is_model: bool = True,
        on_token: Callable[[str], None] | None = None,
        parse: Callable[[Any], Any] | None = None,
    ) -> Any:
        """Run `call` and then `parse`, and retry both once unless `on_token` has received a non-empty token."""
        has_streamed = False

        def forward_token(token: str) -> None:
            nonlocal has_streamed
            assert on_token is not None
            has_streamed |= bool(token)
            on_token(token)

        async def run_attempt() -> Any:
            output = await self.call(
                runnable, input, purpose=purpose, is_model=is_model, on_token=on_token and forward_token
            )
            return parse(output) if parse else output

        return await retry_failed_attempt(run_attempt, lambda: not has_streamed)

    async def request_parsed_reply(
        self,
        llm: Runnable[Any, Any],
        prompt: Sequence[BaseMessage],
        read: Callable[[Reply], T],
        purpose: str | None = None,
    ) -> T:
        """Call `llm` and parse its reply, without reasoning, with `read`. Retry once after an error or a bad reply."""

        async def run_attempt() -> T:
            nonlocal prompt
            reply = Reply.from_output(await self.call(llm, list(prompt), purpose=purpose))
            reply = replace(reply, text=strip_reasoning(reply.text))
            try:
                return read(reply)
            except Exception as error:
                # An identical prompt would get the identical reply from a cache, or at temperature 0.
                prompt = [*prompt, AIMessage(reply.text[:300] or "..."), _build_retry_message(error)]
                raise

        return await retry_failed_attempt(run_attempt)


def _build_retry_message(error: Exception) -> HumanMessage:
    """State the parser's `error` as a JSON string without tags, because it can quote the model's reply."""
    cause = json.dumps(errors.get_error_message(error)[:300], ensure_ascii=False).replace("<", r"\u003c")
    return HumanMessage(f"{RETRY_INSTRUCTION} The parser's error, as data: {cause}")


def raise_if_fatal(error: Exception) -> None:
    """Re-raise `error` if it must end the run and not just one check."""
    if errors.is_fatal(error):
        raise error


def describe_recoverable_error(error: Exception) -> str:
    """Describe an `error` that fails one check, or re-raise it if it is fatal."""
    raise_if_fatal(error)
    return errors.describe_error(error)
