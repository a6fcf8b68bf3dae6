"""Adapters between `Judge` and Runnables from a `Case` to a `Judgement`, in both directions."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from dataclasses import dataclass, field, replace

from langchain_core.runnables import Runnable

from langchain_cove.evidence.quotes import find_quotes
from langchain_cove.evidence.sources import Source
from langchain_cove.judges.base import Case, Judgement, JudgeResult, Statement
from langchain_cove.judges.llm import (
    MAX_CONVERSATION_TOKENS,
    ModelJudge,
    format_case,
    get_retrieved,
    parse_single_entry,
)
from langchain_cove.judges.outcomes import Outcome
from langchain_cove.judges.refined import RefinedJudgement
from langchain_cove.runtime.concurrency import gather
from langchain_cove.runtime.context import RunContext
from langchain_cove.runtime.errors import Abstention, CallError
from langchain_cove.runtime.parsing import Reply
from langchain_cove.verification import prompts
from langchain_cove.verification.events import Failure, SegmentPlan
from langchain_cove.verification.formatting import format_line, format_prompt
from langchain_cove.verification.questions import get_list_request, plan_segments
from langchain_cove.verification.stage import Stage

CaseJudge = Runnable[Case, Judgement]

_CODE_FENCE = re.compile(r"^[ \t]*(?:```|~~~).*", re.MULTILINE)
_CALLS_PER_CASE = 50  # the default call budget: `llm` may be a Runnable that makes several calls


@dataclass
class RunnableJudge(ModelJudge):
    """Implements `Judge` with `runnable`, one case at a time. The chain's model handles what that cannot."""

    runnable: CaseJudge = field(kw_only=True)
    reviews_answer: bool = False
    """A `Case` is one claim, and the chain's model may be too small to judge a whole answer."""

    async def judge_segments(self, statements: Sequence[Statement]) -> Sequence[Outcome | SegmentPlan]:
        return await gather(map(self._judge_segment, statements))

    async def judge_batch(self, statements: Sequence[Statement]) -> Sequence[Outcome]:
        # `runnable` may be unable to say that the rewrite of a skipped segment still makes no claim.
        by_model = iter(
            await ModelJudge(self.context, reviews_answer=False).judge_batch(
                [item for item in statements if item.was_skipped]
            )
        )
        by_runnable = iter(await gather(self.judge_statement(item) for item in statements if not item.was_skipped))
        return [next(by_model if statement.was_skipped else by_runnable) for statement in statements]

    async def _judge_segment(self, statement: Statement) -> Outcome | SegmentPlan:
        """Ask the model for questions where a list request, a greeting or code could be why `runnable` fails it."""
        context, segment = self.context, statement.segment
        if segment.list_start is not None and (
            isinstance(request := await get_list_request(context), Failure) or request.claim
        ):
            return (await plan_segments(context, [segment]))[0]
        outcome = await self.judge_statement(replace(statement, requests_fix=False, allows_no_claim=True))
        if isinstance(outcome, Failure) or outcome.verdict not in ("unsupported", "unconfirmed"):
            return outcome
        is_claim = outcome.verdict == "unconfirmed" or (outcome.makes_claim and segment.kind != "code")
        if is_claim and not context.sources.can_look_up:
            return outcome
        (plan,) = await plan_segments(context, [segment])
        questions = tuple(question.text for question in plan.questions if not question.is_about_code)
        if not (questions or plan.failure or outcome.verdict == "unconfirmed"):
            return JudgeResult("no_claim")
        is_caution = any(question.is_caution for question in plan.questions)
        return replace(outcome, verdict="unconfirmed" if is_caution else outcome.verdict, questions=questions)

    def _prefers_finding(self, statement: Statement) -> bool:
        return False

    def _can_judge_by_sources(self, statement: Statement) -> bool:
        return bool(self.context.sources.token_count or get_retrieved(statement))

    async def _judge_case(self, case: Case, statement: Statement, sources: list[Source] | None) -> JudgeResult:
        known_titles = self.context.draft.request.source_titles
        if titles := {text: known_titles[text] for text in case["sources"] if text in known_titles}:
            case["titles"] = titles
        try:
            output = await self.context.run.call_with_retry(self.runnable, case, purpose="verify", is_model=False)
        except Abstention as error:
            if error.kind == "too_long" and not self.context.profile.judges_long_segments:
                return _judge_verbatim(statement, sources or [])
            return await super()._judge_case(case, statement, sources)
        judgement = Judgement.model_validate(output)
        quoted, missing = find_quotes(filter(str.strip, judgement.sources), sources or [])
        verdict = judgement.get_verdict() if isinstance(judgement, RefinedJudgement) else judgement.verdict
        if sources and verdict == "supported" and (missing or not quoted):
            raise CallError("the judge named none of the sources that it was given, or words that are not in them")
        fix = judgement.correction or judgement.holds
        return JudgeResult(verdict, tuple(quoted), judgement.confidence, fix, (), judgement.makes_claim)


def _judge_verbatim(statement: Statement, sources: Sequence[Source]) -> JudgeResult:
    """Support a statement only if a source contains it exactly, apart from code fences. Otherwise it is unconfirmed."""
    text = _CODE_FENCE.sub("", statement.text).strip()
    quoted, _ = find_quotes([text], [source for source in sources if text in source.text])
    return JudgeResult("supported" if quoted else "unconfirmed", tuple(quoted))


class LLMJudge(Stage[Case, Judgement]):
    """The chain's default judge as a Runnable, to give it a model of its own or to use it alone.

    Args:
        llm: The model that judges.
        prompt: A replacement for the `judge` prompt.
        **options: `prompts`, `max_concurrency`, `max_calls` and `timeout`.
    """

    stage = "judge"
    main_prompts = ("judge",)

    async def produce_chunks(self, inputs: AsyncIterator[Case], run: RunContext) -> AsyncGenerator[Judgement, None]:
        async for case in inputs:
            yield await self._judge_case(case, run)

    async def _judge_case(self, case: Case, run: RunContext) -> Judgement:
        run.extend_call_budget(_CALLS_PER_CASE)
        sources = [Source(text=text, source="context") for text in case.get("sources") or []] or None
        request = f"Request: {format_line(case['query'][-MAX_CONVERSATION_TOKENS:])}\n" if case.get("query") else ""
        prompt = format_prompt(self.prompts, "judge", **format_case(case, sources, request, prompts.TASK_FIX))

        def parse(reply: Reply) -> JudgeResult:
            return parse_single_entry(reply).locate_quotes(case["claim"], sources or [], needs_quotes=bool(sources))

        result = await run.request_parsed_reply(self.llm, prompt, parse, "verify")
        if result.verdict == "admits_gap":  # which rests on all the sources, and on no quote
            return Judgement(verdict="supported" if sources else "unsupported", sources=case.get("sources") or [])
        quotes = [quote for source in result.sources for quote in source.quotes]
        return Judgement(
            verdict="unsupported" if result.verdict == "unconfirmed" else result.verdict,
            sources=quotes,
            correction=result.fix,
        )
