"""Permutation self-consistency (Tang et al., 2023): sample rankings of reordered prompts, then aggregate them."""

import random
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing
from functools import partial
from itertools import pairwise
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.base import coerce_to_runnable
from langchain_core.runnables.graph import Graph

from langchain_cove.aggregation import RankAggregator
from langchain_cove.models import Model, load_model
from langchain_cove.ranking.items import Entries
from langchain_cove.ranking.result import Ranking, RankingError, RankingInput
from langchain_cove.ranking.sampling import RankingSampler
from langchain_cove.ranking.scheduler import Scheduler
from langchain_cove.ranking.state import RankingState
from langchain_cove.ranking.strategy import Orderings, Strategy, check_count
from langchain_cove.runtime.concurrency import Fanout, run_in_thread
from langchain_cove.runtime.context import DEFAULT_CONCURRENCY, DEFAULT_TIMEOUT, RunContext, RunLimits
from langchain_cove.runtime.errors import InputError
from langchain_cove.runtime.runnable import StreamingRunnable, join_input_chunks

Input = dict[str, Any] | RankingInput


class PermutationSelfConsistency(StreamingRunnable[Input, Ranking]):
    """Ranks `{"instruction", "items"}` by sampling several orderings concurrently and aggregating the replies.

    Items are strings, documents, messages or dicts. The input may also hold `"context"`: sources that the model reads.

    Any other input field raises `InputError`, as do over 10,000 items, an instruction of over 20,000 characters, and a
    context that leaves no tokens for the items. A list of zero items or one needs no call.

    The model sees a document's `metadata["title"]` and `page_content`, a message's text and tool calls, and a dict as
    `name: value` lines. Items are shown whole, except that chat-template tokens are escaped. Items with the same text
    are ranked once and placed together. Items are truncated only if two of them do not fit in the context window.

    - A failed call or an unparsable reply is replaced by a call with another ordering, within `max_samples`.
    - A reply that repeats the prompt order, or reverses 6 or more items, is not a vote. With fewer than 6 items, a
      repeat counts unless every reply is one. If the model only ever repeats, all items are tied and the ranking is
      incomplete.
    - An item that makes the model refuse is isolated in about ten more calls, ranked last and named in `errors`.
    - If no reply is usable, `RankingError` is raised.

    Args:
        llm: A chat model, any Runnable over messages, or a name such as `"openai:gpt-5.5"`.
        ranker: Replaces `llm`. A Runnable or function from `{"instruction", "items"}` to 0-based indices, best first.
            It receives the item objects, each distinct one once, and any `context`. It may omit items.
        max_samples: The maximum number of calls for a list that fits in `window`. For a longer list, the maximum for
            one block and for one item in the final rounds.
        orderings: `"balanced"` stops once the order converges. `"random"` always takes `max_samples` shuffles. The
            paper's recipe is `orderings="random", max_samples=20`.
        window: The maximum number of items per call. It is reduced if they exceed the model's context window. It must
            be from 2 to 200.
        top_k: The number of leading ranks that must be accurate; all by default.
        aggregator: Merges the replies. The default is Kemeny; above `window` items, it refines a Bradley-Terry fit.
            Kemeny has 5 s to find a proof. In a list longer than `window`, a custom aggregator orders only the final
            blocks.
        seed: The random seed of the orderings. None draws new orderings on every run.
        max_item_chars: Truncates longer items, in the prompt only. By default there is no limit.
        max_concurrency: The maximum number of concurrent calls, across a whole batch.
        max_calls: The maximum number of calls per input; by default it grows with the list.
        timeout: The timeout of one call, in seconds.
    """

    stage = "rank"
    streams_incrementally = True  # only a streamed run builds provisional rankings
    asks_relevance = False  # whether prompts also ask which items are relevant; set by `PermutationReranker`

    def __init__(
        self,
        llm: Model | str | None = None,
        *,
        ranker: Runnable[Any, Any] | Callable[[dict[str, Any]], Any] | None = None,
        max_samples: int = Strategy.max_samples,
        orderings: Orderings = Strategy.orderings,
        window: int = Strategy.window,
        top_k: int | None = None,
        aggregator: RankAggregator | None = None,
        seed: int | None = 0,
        max_item_chars: int | None = None,
        max_concurrency: int = DEFAULT_CONCURRENCY,
        max_calls: int | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        super().__init__(RunLimits(max_concurrency, max_calls, timeout))
        if llm is not None and ranker is not None:
            raise InputError("pass either llm or ranker, not both")
        if not (ranker is None or isinstance(ranker, Runnable) or callable(ranker)):
            raise InputError(f"ranker must be a Runnable or a function, not {ranker!r}")
        if aggregator is not None and (isinstance(aggregator, type) or not hasattr(aggregator, "aggregate")):
            raise InputError(f"aggregator must be an instance such as BordaRankAggregator(), not {aggregator!r}")
        if max_item_chars is not None:
            check_count("max_item_chars", max_item_chars, 2)
        self.strategy = Strategy(max_samples, orderings, window, top_k)
        self.aggregator = aggregator
        self.seed, self.max_item_chars = seed, max_item_chars
        self.ranker = ranker
        self.llm = load_model(llm, timeout=timeout) if ranker is None else None

    async def produce_chunks(self, inputs: AsyncIterator[Input], run: RunContext) -> AsyncGenerator[Ranking, None]:
        request = RankingInput.from_input(join_input_chunks([chunk async for chunk in inputs]))
        async with aclosing(Fanout.stream(partial(self._rank_items, request, run))) as rankings:
            async for ranking in rankings:
                yield ranking

    async def _rank_items(self, request: RankingInput, run: RunContext, output: Fanout[Ranking]) -> None:
        """Sample votes, then aggregate them. `output` receives the provisional rankings and then the final one."""
        sampler = RankingSampler(self.get_children()[0], self.llm is not None, request, run, output.emit)
        state = await sampler.sample_votes(partial(self._create_scheduler, request))
        ranking = await run_in_thread(lambda: state.build_ranking(sampler.errors, run.usage, self.aggregator))
        if sampler.errors and not state.has_replies:
            raise RankingError(f"no reply was usable: {sampler.errors[-1]}", ranking) from sampler.last_failure
        output.emit(ranking)

    def _create_scheduler(self, request: RankingInput, token_budget: int) -> Scheduler:
        if self.llm is None:
            entries = Entries.for_ranker(request.items, self.strategy.window)
        else:
            entries = Entries.for_model(request.items, self.strategy.window, token_budget, self.max_item_chars)
        state = RankingState(entries, self.strategy, request.context)
        return Scheduler(state, random.Random(self.seed), self.asks_relevance)

    def get_children(self) -> Sequence[Runnable[Any, Any]]:
        # A function is wrapped here and not in `__init__`, because the wrapper may be unpicklable.
        return [coerce_to_runnable(self.llm if self.ranker is None else self.ranker)]  # type: ignore[arg-type]

    @property
    def InputType(self) -> Any:
        return RankingInput

    def get_graph(self, config: RunnableConfig | None = None) -> Graph:
        graph = Graph()
        start = graph.add_node(RankingInput, "input")
        reorder, aggregate = graph.add_node(None, "reorder"), graph.add_node(None, "aggregate")
        ranker = graph.add_node(self.get_children()[0])
        for source, target in pairwise([start, reorder, ranker, aggregate, graph.add_node(Ranking, "output")]):
            graph.add_edge(source, target)
        graph.add_edge(aggregate, reorder, "unsettled", conditional=True)
        return graph
