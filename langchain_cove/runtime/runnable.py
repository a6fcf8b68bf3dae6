"""A base class that derives every Runnable method from one async generator."""

import sys
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

from langchain_core.callbacks import BaseRunManager
from langchain_core.runnables import AddableDict, Runnable, RunnableConfig, RunnableLambda, RunnableSerializable
from langchain_core.runnables.config import (
    ensure_config,
    get_async_callback_manager_for_config,
    get_config_list,
    patch_config,
)
from langchain_core.runnables.utils import ConfigurableFieldSpec, get_unique_config_specs

from langchain_cove.runtime.concurrency import ConcurrencyLimiter, Fanout, iterate_async, iterate_blocking, yield_once
from langchain_cove.runtime.context import RunContext, RunLimits
from langchain_cove.runtime.errors import CoveError, ProviderUnavailable
from langchain_cove.runtime.tracing import FAILED_OUTCOME, report_outcome
from langchain_cove.runtime.usage import UsageTracker

In = TypeVar("In")
Out = TypeVar("Out")
Configs = RunnableConfig | Sequence[RunnableConfig] | None


class StreamingRunnable(Runnable[In, Out]):
    """A Runnable defined by `produce_chunks`, whose chunks concatenate to its result.

    The sync methods run the same generator on a private event loop. All runs of one instance share its
    `max_concurrency`, so the limit holds however batches are nested around it.
    """

    stage: ClassVar[str]
    """The key of this Runnable's calls in `usage.stages`."""
    streams_incrementally = False
    """Whether a streamed run emits output early, at the cost of extra calls."""
    reports_outcome = False
    """Whether callbacks receive the `passed`, `score` and `answer_status` of its output, or of a nested step's."""

    def __init__(self, bounds: RunLimits, limiter_owner: "StreamingRunnable[Any, Any] | None" = None) -> None:
        self.bounds = bounds
        self._limiter: ConcurrencyLimiter = limiter_owner._limiter if limiter_owner else ConcurrencyLimiter()

    @abstractmethod
    def produce_chunks(self, inputs: AsyncIterator[In], run: RunContext) -> AsyncGenerator[Out, None]:
        """Transform `inputs` into output chunks, making every call through `run`."""

    @abstractmethod
    def get_children(self) -> Sequence[Runnable[Any, Any]]:
        """Return the Runnables that this one calls."""

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        return get_unique_config_specs(spec for child in self.get_children() for spec in child.config_specs)

    def pick(self, keys: str | list[str]) -> RunnableSerializable[Any, Any]:
        return (self | RunnableLambda(_convert_to_dict)).pick(keys)

    def assign(self, **kwargs: Any) -> RunnableSerializable[Any, Any]:
        return (self | RunnableLambda(_convert_to_dict)).assign(**kwargs)

    async def run_step(self, inputs: AsyncIterator[In], run: RunContext) -> AsyncGenerator[Out, None]:
        """Run `produce_chunks` as a traced step of `run`, under the limits of `run`."""
        config = run.config.copy()
        first: Any = await anext(inputs, None)

        async def replay_inputs() -> AsyncIterator[In]:
            yield first
            async for chunk in inputs:
                yield chunk

        manager = await get_async_callback_manager_for_config(config).on_chain_start(
            None, first, name=config.get("run_name") or self.get_name(), run_id=config.pop("run_id", None)
        )
        step_run = replace(run, stage=self.stage, config=patch_config(config, callbacks=manager.get_child()))
        produced = self.produce_chunks(replay_inputs(), step_run)
        chunks: AsyncIterator[Out] = produced
        for handler in manager.handlers:
            if tap := getattr(handler, "tap_output_aiter", None):  # `astream_events` observes chunks here.
                chunks = tap(manager.run_id, chunks)
        traced_chunks = []
        try:
            async with aclosing(produced):
                async for chunk in chunks:
                    if manager.handlers:
                        traced_chunks.append(chunk)
                    yield chunk
        except BaseException as error:
            if isinstance(error, CoveError) and error.kind == "unusable":  # Report the underlying failure's kind.
                error.kind = run.usage_tracker.last_error_kind
            await self._report_outcome(manager, run, None)
            await manager.on_chain_error(error)
            raise
        finally:
            if isinstance(inputs, AsyncGenerator):
                await inputs.aclose()
        output = concat_chunks(traced_chunks) if traced_chunks else None
        await self._report_outcome(manager, run, output)
        await manager.on_chain_end(output)

    async def _report_outcome(self, manager: BaseRunManager, run: RunContext, output: Out | None) -> None:
        """Report the outcome of a step of `run`, whose `output` is None if it failed."""
        if not (self.reports_outcome and manager.handlers):
            return
        if output is None:
            run.outcome.update(FAILED_OUTCOME)
        elif not isinstance(output, str):  # Text has no outcome of its own.
            run.outcome.update({name: getattr(output, name) for name in FAILED_OUTCOME})
        # Only the outermost step dispatches the event, so that a handler receives one per answer.
        await report_outcome(manager, run.outcome, dispatches_event=not run.stage)

    def _start_run(
        self, inputs: AsyncIterator[In], config: RunnableConfig | None, is_sync: bool, is_streamed: bool = True
    ) -> AsyncGenerator[Out, None]:
        config = ensure_config(config)
        limit = min(self.bounds.max_concurrency, config.get("max_concurrency") or self.bounds.max_concurrency)
        limits = replace(self.bounds, max_concurrency=limit)
        is_incremental = is_streamed and self.streams_incrementally
        run = RunContext(limits, self._limiter, UsageTracker(limits.max_calls or 0), config, is_sync, is_incremental)
        return self.run_step(inputs, run)

    async def _collect_result(self, input: In, config: RunnableConfig | None, is_sync: bool) -> Out:
        async with aclosing(self._start_run(yield_once(input), config, is_sync, is_streamed=False)) as chunks:
            return concat_chunks([chunk async for chunk in chunks])

    def _run_batch(
        self, inputs: Sequence[In], config: Configs, return_exceptions: bool, is_sync: bool
    ) -> AsyncGenerator[tuple[int, Any], None]:
        pending = iter(enumerate(zip(inputs, get_config_list(config, len(inputs)), strict=True)))

        async def run_worker(fanout: Fanout[tuple[int, Any]]) -> None:
            for index, (input, input_config) in pending:
                try:
                    fanout.emit((index, await self._collect_result(input, input_config, is_sync)))
                except Exception as error:
                    if not return_exceptions:
                        raise
                    fanout.emit((index, error))
                    if isinstance(error, ProviderUnavailable):
                        for skipped_index, _ in pending:
                            fanout.emit((skipped_index, error))

        async def spawn_workers(fanout: Fanout[tuple[int, Any]]) -> None:
            for _ in range(min(len(inputs), self.bounds.max_concurrency)):
                fanout.spawn(run_worker(fanout))

        return Fanout.stream(spawn_workers)

    def invoke(self, input: In, config: RunnableConfig | None = None, **kwargs: Any) -> Out:
        return self.batch([input], [ensure_config(config)])[0]

    async def ainvoke(self, input: In, config: RunnableConfig | None = None, **kwargs: Any) -> Out:
        return await self._collect_result(input, config, is_sync=False)

    def stream(self, input: In, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Out]:
        return iterate_blocking(self._start_run(yield_once(input), config, is_sync=True))

    def astream(self, input: In, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Out]:
        return self._start_run(yield_once(input), config, is_sync=False)

    def transform(self, input: Iterator[In], config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Out]:
        return iterate_blocking(self._start_run(iterate_async(input), config, is_sync=True))

    def atransform(
        self, input: AsyncIterator[In], config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Out]:
        return self._start_run(input, config, is_sync=False)

    def batch_as_completed(
        self, inputs: Sequence[In], config: Configs = None, *, return_exceptions: bool = False, **kwargs: Any
    ) -> Iterator[tuple[int, Any]]:
        return iterate_blocking(self._run_batch(inputs, config, return_exceptions, is_sync=True))

    def abatch_as_completed(
        self, inputs: Sequence[In], config: Configs = None, *, return_exceptions: bool = False, **kwargs: Any
    ) -> AsyncIterator[tuple[int, Any]]:
        return self._run_batch(inputs, config, return_exceptions, is_sync=False)

    def batch(
        self, inputs: list[In], config: Configs = None, *, return_exceptions: bool = False, **kwargs: Any
    ) -> list[Out]:
        results = dict(self.batch_as_completed(inputs, config, return_exceptions=return_exceptions))
        return [results[index] for index in range(len(inputs))]

    async def abatch(
        self, inputs: list[In], config: Configs = None, *, return_exceptions: bool = False, **kwargs: Any
    ) -> list[Out]:
        async with aclosing(self._run_batch(inputs, config, return_exceptions, is_sync=False)) as completed:
            results = {index: result async for index, result in completed}
        return [results[index] for index in range(len(inputs))]


def _convert_to_dict(result: Any) -> dict[str, Any]:
    """Return the fields of `result` and its properties, such as `passed`."""
    properties = [name for name, member in vars(type(result)).items() if isinstance(member, property)]
    return {**dict(result), **{name: getattr(result, name) for name in properties}}


def join_input_chunks(chunks: Sequence[Any]) -> Any:
    """Merge `chunks` into one input. The previous step may stream a dict by keys or by partial values."""
    if len(chunks) == 1:
        return chunks[0]
    return concat_chunks([AddableDict(chunk) if isinstance(chunk, dict) else chunk for chunk in chunks])


def concat_chunks(chunks: Sequence[Out]) -> Out:
    """Concatenate `chunks` by recursive halving, which avoids quadratic time on a long stream."""
    if len(chunks) == 1:
        return chunks[0]
    half = len(chunks) // 2
    return concat_chunks(chunks[:half]) + concat_chunks(chunks[half:])  # type: ignore[operator, no-any-return]


class RateLimitedRunnable(StreamingRunnable[Any, Any]):
    """Calls a Runnable through its shared request queue. It has no budget: an enclosing chain counts its calls."""

    stage = "paced"

    def __init__(self, runnable: Runnable[Any, Any], is_model: bool = True, purpose: str | None = None) -> None:
        super().__init__(RunLimits(max_concurrency=sys.maxsize, max_calls=sys.maxsize))
        self._runnable, self._is_model, self._purpose = runnable, is_model, purpose

    async def produce_chunks(self, inputs: AsyncIterator[Any], run: RunContext) -> AsyncGenerator[Any, None]:
        yield await run.call(self._runnable, await anext(inputs), purpose=self._purpose, is_model=self._is_model)

    def get_children(self) -> Sequence[Runnable[Any, Any]]:
        return [self._runnable]
