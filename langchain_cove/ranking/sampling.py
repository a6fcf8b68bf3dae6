"""Makes the calls that the scheduler chooses, and records their replies and errors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from numbers import Integral
from typing import Any, TypeVar

from langchain_core.exceptions import OutputParserException
from langchain_core.runnables import Runnable

from langchain_cove.evidence.sources import Source, count_source_tokens, read_sources
from langchain_cove.ranking.blocks import RankingCall
from langchain_cove.ranking.parsing.reply import parse_reply
from langchain_cove.ranking.prompt import RankingPrompt
from langchain_cove.ranking.result import Ranking, RankingInput, RankingStopped
from langchain_cove.ranking.scheduler import Scheduler
from langchain_cove.ranking.state import RankingState
from langchain_cove.runtime.concurrency import gather, run_in_thread
from langchain_cove.runtime.context import RunContext, describe_recoverable_error
from langchain_cove.runtime.context_window import TokenBudget, estimate_tokens
from langchain_cove.runtime.errors import BudgetExceeded, CallError, InputError, PromptTooLong, ProviderUnavailable
from langchain_cove.runtime.parsing import Reply

T = TypeVar("T")

_MAX_CONSECUTIVE_FAILURES = 4
_UPDATES_PER_ROUND = 4
# Above this item count, fitting the order would block the event loop, so it runs in a thread, once per round.
_LARGE_LIST_SIZE = 100
_TEMPLATE_TOKENS, _MAX_REPLY_TOKENS, _MIN_ITEM_TOKENS = 200, 2000, 100


@dataclass
class RankingSampler:
    """Samples one input's votes from a chat model or a ranker. A failed call is replaced by one in another ordering."""

    runnable: Runnable[Any, Any]
    is_model: bool
    request: RankingInput
    run: RunContext
    on_update: Callable[[Ranking], None]
    errors: list[str] = field(default_factory=list)
    last_failure: Exception | None = None

    @cached_property
    def sources(self) -> list[Source]:
        try:
            return read_sources(self.request.context, "context")
        except (CallError, RecursionError) as error:
            raise InputError(f"cannot read context: {error}") from error

    async def sample_votes(self, create_scheduler: Callable[[int], Scheduler]) -> RankingState:
        """Run all rounds of the scheduler that `create_scheduler(token_budget)` returns.

        After `PromptTooLong`, sampling restarts with a new scheduler and a smaller `token_budget`.
        """
        budget = TokenBudget(self._get_item_token_limit() if self.is_model else 0)

        async def run_schedule() -> None:
            self._scheduler = await run_in_thread(lambda: create_scheduler(budget.tokens))
            self._state = self._scheduler.state
            rounds, failure_count = self._scheduler.iter_rounds(), 0
            while calls := await self._run_computation(lambda: next(rounds, None)):
                await self._run_round(calls)
                has_reply = any(call.sample or call.was_refused for call in calls)
                failure_count = 0 if has_reply else failure_count + len(calls)
                if failure_count >= _MAX_CONSECUTIVE_FAILURES or isinstance(self.last_failure, BudgetExceeded):
                    self._state.was_aborted = True
                    return

        try:
            await budget.call_with_shrinking(run_schedule)
        except PromptTooLong as error:
            self._record_failure(error)
            self._state.was_aborted = True
        except ProviderUnavailable as error:
            stopped = RankingStopped(str(error), self._build_provisional_ranking())
            stopped.kind = error.kind
            raise stopped from error
        return self._state

    def _get_item_token_limit(self) -> int:
        window_tokens = self.run.get_context_window(self.runnable)
        # The instruction counts twice, because a labelled prompt has it before and after the items.
        fixed_tokens = _TEMPLATE_TOKENS + 2 * estimate_tokens(self.request.instruction)
        available_tokens = window_tokens - fixed_tokens - min(window_tokens // 8, _MAX_REPLY_TOKENS)
        source_tokens = count_source_tokens(self.sources)
        if self.sources and available_tokens - source_tokens < _MIN_ITEM_TOKENS:
            raise InputError(
                f"context has about {source_tokens:,} tokens, which leaves none for the items in the model's context "
                f"window of {window_tokens:,}: pass fewer sources, or a model whose profile has more max_input_tokens"
            )
        return max(_MIN_ITEM_TOKENS, available_tokens - source_tokens)

    async def _run_round(self, calls: Sequence[RankingCall]) -> None:
        """Make `calls` concurrently.

        If several raise `PromptTooLong`, raise the error of the shortest prompt, so that the reduced token budget does
        not depend on completion order.
        """
        self.run.extend_call_budget(sum(len(call.shown) for call in calls))  # a ranker may make one call per item
        interval = len(calls) if self._state.size > _LARGE_LIST_SIZE else math.ceil(len(calls) / _UPDATES_PER_ROUND)
        pending_calls, completed_counts = iter(calls), count(1)
        overflows: list[PromptTooLong] = []

        async def run_worker() -> None:
            for call in pending_calls:
                try:
                    await (self._call_model(call) if self.is_model else self._call_ranker(call))
                except PromptTooLong as error:
                    # Count only the item tokens, because the rest of the prompt cannot be shortened.
                    error.prompt_tokens = self._state.entries.count_tokens(call.shown)
                    overflows.append(error)
                except Exception as error:
                    self._record_failure(error)
                    call.has_failed, call.was_refused = True, _is_refusal(error)
                if self.run.is_incremental and next(completed_counts) % interval == 0 and self._state.has_replies:
                    self.on_update(await self._run_computation(self._build_provisional_ranking))

        await gather(run_worker() for _ in range(min(len(calls), self.run.limits.max_concurrency)))
        if overflows:
            raise min(overflows, key=lambda error: error.prompt_tokens or 0)

    async def _call_model(self, call: RankingCall) -> None:
        texts = [self._state.entries.texts[entry] for entry in call.shown]
        prompt = RankingPrompt.from_texts(self.request.instruction, texts, self._scheduler.asks_relevance, self.sources)
        messages = prompt.build_messages(call.repeat_count)
        reply = Reply.from_output(await self.run.call(self.runnable, messages, purpose="rank"))
        ranked, relevant = parse_reply(prompt, reply.text, reply.is_truncated)
        if reply.is_truncated and len(ranked) < len(texts) - 1:
            self.errors.append(f"a reply was cut off after {len(ranked)} of {len(texts)} items")
            call.has_failed = True
        call.record_reply(ranked, relevant)

    async def _call_ranker(self, call: RankingCall) -> None:
        entries = self._state.entries
        items = [entries.items[entries.positions[entry][0]] for entry in call.shown]
        context = {} if self.request.context is None else {"context": self.request.context}
        output = await self.run.call(
            self.runnable, {"instruction": self.request.instruction, "items": items, **context}, purpose="rank"
        )
        call.record_reply(_validate_positions(output, len(items)))

    def _record_failure(self, error: Exception) -> None:
        self.errors.append(describe_recoverable_error(error))
        self.last_failure = error

    def _build_provisional_ranking(self) -> Ranking:
        return self._state.build_ranking(self.errors, self.run.usage, is_final=False)

    async def _run_computation(self, function: Callable[[], T]) -> T:
        return await run_in_thread(function) if self._state.size > _LARGE_LIST_SIZE else function()


def _is_refusal(error: Exception) -> bool:
    """Return whether `error` is an unparsable reply, a provider's refusal flag, or a content filter's rejection."""
    return isinstance(error, OutputParserException) or getattr(error, "kind", None) in ("refused", "rejected")


def _validate_positions(output: Any, size: int) -> list[int]:
    positions = output.tolist() if hasattr(output, "tolist") else output
    if isinstance(positions, Sequence) and all(isinstance(position, Integral) for position in positions):
        indices = list(map(int, positions))
        if indices and len(set(indices)) == len(indices) and 0 <= min(indices) <= max(indices) < size:
            return indices
    raise CallError(f"a ranker must return distinct positions from 0 to {size - 1}, not {output!r}")
