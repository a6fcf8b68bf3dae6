"""Chain-of-Verification (Dhuliawala et al., 2023): the four stages under one set of limits."""

from collections.abc import AsyncGenerator, AsyncIterator, Collection, Sequence
from contextlib import aclosing
from copy import copy
from typing import Any, Unpack

from langchain_core.runnables import Runnable, RunnableConfig, RunnableSequence
from langchain_core.runnables.graph import Graph

from langchain_cove.evidence.sources import Evidence
from langchain_cove.judges.runnable import CaseJudge
from langchain_cove.models import Model
from langchain_cove.profiles import get_profile, requires_sources
from langchain_cove.runtime.context import RunContext
from langchain_cove.runtime.runnable import StreamingRunnable
from langchain_cove.verification.baseline import Baseline
from langchain_cove.verification.events import EditMode, Method
from langchain_cove.verification.inputs import Input, InputSchema
from langchain_cove.verification.plan import Plan
from langchain_cove.verification.result import Verdict, VerificationResult
from langchain_cove.verification.revise import Revise
from langchain_cove.verification.stage import StageOptions
from langchain_cove.verification.verify import Verify


class ChainOfVerification(StreamingRunnable[Input, VerificationResult]):
    """Drafts an answer, checks each of its claims, and returns what holds.

    It runs `Baseline`, `Plan`, `Verify` and `Revise`, whose docstrings give the rules for input, checking and editing.

    A stream yields draft tokens, then each segment's claims, and last the corrections and the answer. Closing the
    stream or cancelling the task stops further calls. The paper's methods check a draft while it is being written,
    under `invoke` too, unless `llm` is wrapped in `with_retry` or `with_fallbacks`. Wrap the chain instead.

    Args:
        llm: A chat model, any Runnable, or a name such as "openai:gpt-5.5". By default the embedded model, which
            brings `EmbeddedJudge` as its default judge.
        evidence: A retriever or a search tool. Without it or a context, the model answers from memory. The embedded
            model raises `InputError` instead, unless `method` is one of the paper's.
        context: Documents to check against, for every input that brings none.
        judge: What compares a claim with its finding and sources. By default the LLM.
        method: "quoted", or the paper's "joint", "two_step", "factored" or "factor_revise". "auto" is the first where
            there are sources or evidence, and else the last.
        edit: What happens to a segment that fails: "correct", "remove", or "none" for verdicts alone. "remove" still
            repairs the neighbours, and withholds a draft that is mostly wrong.
        cite: Mark each kept sentence with [n], the number of its source in `context` or in the result's `references`.
            Sources outside `context` are numbered after it. A claim that only memory supports gets no marker.
        stream_answer: In a stream, give each part of the answer once it is final, and not all of it at the end.
        keep: Verdicts whose claims stay in the answer, besides "supported".
        plan_llm: A model that only plans.
        verify_llm: A model that only answers questions and judges.
        revise_llm: A model that only writes corrections.
        **options: `prompts`, `max_concurrency`, `max_calls` and `timeout`.
    """

    stage = "cove"
    reports_outcome = True
    InputType, OutputType = InputSchema, VerificationResult  # type: ignore[assignment]

    def __init__(
        self,
        llm: Model | str | None = None,
        *,
        evidence: Evidence | None = None,
        context: Any = None,
        judge: CaseJudge | None = None,
        method: Method = "auto",
        edit: EditMode = "correct",
        cite: bool = False,
        stream_answer: bool = False,
        keep: Collection[Verdict] = (),
        plan_llm: Model | str | None = None,
        verify_llm: Model | str | None = None,
        revise_llm: Model | str | None = None,
        **options: Unpack[StageOptions],
    ) -> None:
        profile = get_profile(verify_llm or llm)
        judge = judge or (profile.create_judge(verify_llm or llm) if profile.create_judge else None)
        options.setdefault("max_concurrency", profile.max_concurrency)
        self.baseline = Baseline(
            llm, context=context, evidence=evidence if method in ("auto", "quoted") else None, **options
        )
        self.baseline.requires_sources = evidence is None and requires_sources(verify_llm or llm, method)
        llm = self.baseline.llm
        self.plan = Plan(plan_llm or llm, method=method, evidence=evidence, **options)
        self.revise = Revise(revise_llm or llm, cite=cite, **options)
        self.verify = Verify(
            verify_llm or llm,
            evidence=evidence,
            judge=judge,
            keep=keep,
            edit=edit,
            revise_llm=self.revise.llm,
            **options,
        )
        super().__init__(self.baseline.bounds)
        self.streams_incrementally = stream_answer

    def produce_chunks(self, inputs: AsyncIterator[Input], run: RunContext) -> AsyncGenerator[VerificationResult, None]:
        drafted = self.baseline.run_step(inputs, run)
        planned = self.plan.run_step(drafted, run)
        verified = self.verify.run_step(planned, run)
        return self.revise.run_step(verified, run)

    def as_text(self) -> Runnable[Input, str]:
        """Return the chain with only the answer as its output. A stream yields each part once it is final.

        Use it where the next step needs a string, as `StrOutputParser` and `RunnableWithMessageHistory` do. In a
        stream:

        - A segment waits for the verdict on the next one, and a heading waits for the first text under it.
        - A list waits until it is complete if its lead-in may state its length, or is not in English.
        - Once the draft is complete, the remaining text waits for the review of the whole answer, which can repair only
          that text.
        - Corrections are checked as they arrive, which can take more calls than `invoke`.
        - Text that `keep` or `edit="none"` retains is streamed too. `astream_events` also shows the draft, in the
          events of the inner steps.
        """
        return _AnswerText(self)

    def get_children(self) -> Sequence[Runnable[Any, Any]]:
        return [self.baseline, self.plan, self.verify, self.revise]

    def get_graph(self, config: RunnableConfig | None = None) -> Graph:
        return RunnableSequence[Any, Any](*self.get_children()).get_graph(config)


def copy_chain(cove: ChainOfVerification) -> ChainOfVerification:
    """Return a copy of `cove` whose sources can be replaced without changing the original."""
    chain = copy(cove)
    chain.baseline, chain.plan, chain.verify = copy(cove.baseline), copy(cove.plan), copy(cove.verify)
    return chain


class _AnswerText(StreamingRunnable[Input, str]):
    """Wraps the chain, because a following step would drain it when the stream is closed and so cancel no call."""

    name = "answer"
    stage = "cove"
    reports_outcome = True
    streams_incrementally = True
    InputType, OutputType = InputSchema, str  # type: ignore[assignment]

    def __init__(self, chain: ChainOfVerification) -> None:
        super().__init__(chain.bounds, limiter_owner=chain)
        self.chain = chain

    async def produce_chunks(self, inputs: AsyncIterator[Input], run: RunContext) -> AsyncGenerator[str, None]:
        async with aclosing(self.chain.run_step(inputs, run)) as chunks:
            async for chunk in chunks:
                if chunk.answer or chunk.is_last:
                    yield chunk.answer

    def get_children(self) -> Sequence[Runnable[Any, Any]]:
        return [self.chain]
