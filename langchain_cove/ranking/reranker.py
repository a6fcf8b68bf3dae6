"""Permutation self-consistency as a LangChain document compressor and Runnable."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, Self

from langchain_core.callbacks import Callbacks
from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.utils import ConfigurableFieldSpec
from pydantic import BaseModel, ValidationError

from langchain_cove.local.chat import DEFAULT_MODEL
from langchain_cove.local.cross_encoder import CrossEncoder
from langchain_cove.models import Model, get_embedded_model
from langchain_cove.ranking.chain import PermutationSelfConsistency
from langchain_cove.ranking.items import get_item_text
from langchain_cove.ranking.result import Ranking, RankingInput
from langchain_cove.ranking.strategy import check_count
from langchain_cove.runtime.concurrency import run_in_thread
from langchain_cove.runtime.errors import CoveError, InputError

DEFAULT_INSTRUCTION = "Most relevant first, to the query: {query}"
# `relevance_score` is 0 if a document's fraction of "relevant" votes from a chat model is below `_MIN_VOTE_SHARE`, or
# its cross-encoder probability is below `_MIN_PROBABILITY`.
_MIN_VOTE_SHARE, _MIN_PROBABILITY = 0.5, 0.001
Input = dict[str, Any]


class RerankerInput(BaseModel, extra="forbid"):
    """A query, and the documents to rerank for it."""

    query: str
    documents: list[Document]

    @classmethod
    def from_input(cls, input: Any) -> Self:
        try:
            return cls.model_validate(input)
        except ValidationError as error:
            detail = error.errors()[0]
            raise InputError(
                f"cannot rerank this input: {'.'.join(map(str, detail['loc'])) or type(input).__name__}: "
                f'{detail["msg"]}. Compose it as {{"query": RunnablePassthrough(), "documents": retriever}} | reranker'
            ) from None


class PermutationReranker(BaseDocumentCompressor, Runnable[Input, list[Document]], arbitrary_types_allowed=True):
    """Returns copies of the documents that are most relevant to a query. As a Runnable, takes `{"query", "documents"}`.

    Their metadata gains `rank` (1 is best), `relevance_score` (1 to 0, where 0 is irrelevant), `ranking_agreement` and
    `ranking_complete`. On failure, the error's `documents` attribute holds the input documents.

    `relevance_score` never rises down the list, and a truncated document gains `ranking_shortened`. The reply
    `Relevant: none`, or only "None of these is relevant", scores every document 0. With a `ranker`, which takes no
    `min_relevance`, or a model that never states relevance, scores fall evenly from 1 by rank and nothing is dropped.
    `ranking_complete` is false if `min_relevance` could not be applied, or if only some of the first `top_n` were
    judged; the others score 0.

    The cross-encoder, `cross-encoder/ms-marco-MiniLM-L6-v2`, reads the first 128 tokens of the query, and each document
    in windows of 128 tokens. Its score is the probability of the best window, or 0 if that is under 0.001, so
    `min_relevance=0.001` drops only irrelevant documents. `options` do not apply to it.

    Args:
        llm: A chat model or its name. With the default `instruction`, a small cross-encoder replaces the default
            embedded model, which takes minutes on passages and does not improve their order.
        top_n: The maximum number of documents to return, or None for all.
        min_relevance: Documents with a lower `relevance_score` are dropped.
        instruction: The ranking instruction, with a `{query}` placeholder.
        **options: Passed to `PermutationSelfConsistency`.
    """

    chain: PermutationSelfConsistency
    top_n: int | None
    min_relevance: float = 0.0
    cross_encoder: CrossEncoder | None = None
    instruction: str
    name: str | None = None

    def __init__(
        self,
        llm: Model | str | None = None,
        *,
        top_n: int | None = 10,
        min_relevance: float = 0.0,
        instruction: str = DEFAULT_INSTRUCTION,
        **options: Any,
    ) -> None:
        if top_n is not None:
            check_count("top_n", top_n)
        if isinstance(min_relevance, bool) or not isinstance(min_relevance, int | float) or not 0 <= min_relevance <= 1:
            raise InputError(f"min_relevance must be a number from 0 to 1, not {min_relevance!r}")
        if "{query}" not in instruction:
            raise InputError(f"instruction must contain the placeholder {{query}}, not {instruction!r}")
        has_ranker = options.get("ranker") is not None
        if has_ranker and min_relevance:
            raise InputError("min_relevance requires llm, because a ranker returns only an order")
        chain = PermutationSelfConsistency(llm, **{"top_k": top_n, **options})
        chain.asks_relevance = not has_ranker
        fields = {"chain": chain, "top_n": top_n, "min_relevance": min_relevance, "instruction": instruction}
        super().__init__(**fields)
        embedded_model = None if chain.llm is None else get_embedded_model(chain.llm)
        if embedded_model and embedded_model.model == DEFAULT_MODEL and instruction == DEFAULT_INSTRUCTION:
            self.cross_encoder = CrossEncoder(device=embedded_model.device)

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> Sequence[Document]:
        return self._rerank_documents(documents, query, {"callbacks": callbacks})

    async def acompress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> Sequence[Document]:
        return await self._arerank_documents(documents, query, {"callbacks": callbacks})

    def invoke(self, input: Input, config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        def rerank_input(input: Input, run_manager: Any, config: RunnableConfig) -> list[Document]:
            request = RerankerInput.from_input(input)
            return self._rerank_documents(request.documents, request.query, config)

        return self._call_with_config(rerank_input, input, config)

    async def ainvoke(self, input: Input, config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        async def rerank_input(input: Input, run_manager: Any, config: RunnableConfig) -> list[Document]:
            request = RerankerInput.from_input(input)
            return await self._arerank_documents(request.documents, request.query, config)

        return await self._acall_with_config(rerank_input, input, config)

    @property
    def InputType(self) -> Any:
        return RerankerInput

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        return self.chain.config_specs

    def _rerank_documents(self, documents: Sequence[Document], query: str, config: RunnableConfig) -> list[Document]:
        with _attach_documents_to_errors(documents):
            request = self._build_request(documents, query)
            if self.cross_encoder:
                return self._apply_ranking(documents, _rank_by_cross_encoder(self.cross_encoder, query, request))
            return self._apply_ranking(documents, self.chain.invoke(request, config))

    async def _arerank_documents(
        self, documents: Sequence[Document], query: str, config: RunnableConfig
    ) -> list[Document]:
        if self.cross_encoder:
            return await run_in_thread(lambda: self._rerank_documents(documents, query, config))
        with _attach_documents_to_errors(documents):
            ranking = await self.chain.ainvoke(self._build_request(documents, query), config)
            return self._apply_ranking(documents, ranking)

    def _build_request(self, documents: Sequence[Document], query: str) -> dict[str, Any]:
        return {"instruction": self.instruction.replace("{query}", query), "items": documents}

    def _apply_ranking(self, documents: Sequence[Document], ranking: Ranking) -> list[Document]:
        """Copy the best `top_n` documents that reach `min_relevance`, and add the ranking metadata."""
        order = ranking.order[: self.top_n]
        if ranking.relevance:
            threshold = _MIN_PROBABILITY if self.cross_encoder else _MIN_VOTE_SHARE
            shares = [share if share and share >= threshold else 0.0 for share in ranking.relevance]
            order.sort(key=lambda index: not shares[index])
            running_minimum = accumulate(map(shares.__getitem__, order), min)
            scores = [score for score in running_minimum if score >= self.min_relevance]
            is_judged = all(ranking.relevance[index] is not None for index in order)  # unjudged documents also score 0
        else:  # the scores only reflect the order, so `min_relevance` cannot be applied
            scores, is_judged = [1 - rank / len(documents) for rank in range(len(order))], not self.min_relevance
        copies = []
        for rank, (index, score) in enumerate(zip(order, scores, strict=False), 1):
            metadata = documents[index].metadata | {
                "rank": rank,
                "relevance_score": score,
                "ranking_agreement": ranking.agreement,
                "ranking_complete": ranking.complete and is_judged,
                **({"ranking_shortened": True} if index in ranking.shortened else {}),
            }
            copies.append(documents[index].model_copy(update={"metadata": metadata}))
        return copies


def _rank_by_cross_encoder(encoder: CrossEncoder, query: str, request: dict[str, Any]) -> Ranking:
    items = RankingInput.from_input(request).items
    scores = encoder.score_relevance(query, [get_item_text(item) for item in items])
    order = sorted(range(len(items)), key=lambda index: -scores[index])
    items = [items[index] for index in order]
    return Ranking(items=items, order=order, relevance=[*scores], agreement=1, samples=[], optimal=False, complete=True)


@contextmanager
def _attach_documents_to_errors(documents: Sequence[Document]) -> Iterator[None]:
    """Set `documents` on any `CoveError`, so that the caller can continue without reranking."""
    try:
        yield
    except CoveError as error:
        vars(error)["documents"] = list(documents)
        raise
