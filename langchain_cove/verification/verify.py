"""Step 3: verify each group of segments as soon as it is planned, and then verify the rewrites of failed segments."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from typing import Any, Unpack, get_args

from langchain_core.runnables import Runnable
from langchain_core.runnables.base import coerce_to_runnable

from langchain_cove.document.segments import Segment, split_segments
from langchain_cove.evidence.cited_pages import CitedPages
from langchain_cove.evidence.sources import Evidence, validate_evidence
from langchain_cove.judges.base import Judge, JudgeResult, Statement
from langchain_cove.judges.llm import ModelJudge
from langchain_cove.judges.parsing import has_all_numbers
from langchain_cove.judges.runnable import CaseJudge, RunnableJudge
from langchain_cove.models import Model, load_model
from langchain_cove.runtime.concurrency import Fanout, gather, run_in_thread
from langchain_cove.runtime.context import RunContext
from langchain_cove.runtime.errors import InputError
from langchain_cove.verification.answering import answer_batch, answer_question
from langchain_cove.verification.cited_urls import CitedPageJudge, find_unread_citations
from langchain_cove.verification.context import (
    SourcePool,
    VerificationContext,
    build_claim,
    build_failure,
    read_first_chunk,
    split_groups,
)
from langchain_cove.verification.correction import Corrector
from langchain_cove.verification.events import (
    EditMode,
    Failure,
    PlanChunk,
    Question,
    Revision,
    SegmentPlan,
    SegmentResult,
    VerifyChunk,
)
from langchain_cove.verification.finalizer import EditFinalizer
from langchain_cove.verification.prompts import Prompt
from langchain_cove.verification.questions import MAX_GROUP_SIZE, plan_segments
from langchain_cove.verification.result import Skipped, Span, Verdict
from langchain_cove.verification.search import MAX_QUERIES, run_queries
from langchain_cove.verification.stage import Stage, StageOptions

_UNREAD_ATTACHMENT = "the chat has an image or a file that the check cannot read: pass its text as context"
_OPEN_VERDICTS = ("partial", "unsupported", "unconfirmed")


class Verify(Stage[PlanChunk, VerifyChunk]):
    """Gives each claim its verdict, and verifies the corrections and list items that are to enter the answer.

    - A `supported` verdict needs a quote that occurs in a source, ignoring case, spacing and typography, unless the
      claim correctly says that the sources lack something. If the quote is absent or uninformative, the model is asked
      once more, and the claim is then `unchecked`.
    - Code holds a sentence with a marker such as `[2]`, `[1, 3]`, `[1-3]` or `【2】` to those items of `context`, and
      shows a custom judge only those. Under `quoted`, the model checks other citations, such as footnotes, links, and
      an author and year. Brackets in code, or as in `a[1]`, are not markers.
    - A claim that `quoted` leaves open gets a second search or, if memory counts as a source, factored questions.
    - Under `quoted`, a claim that restates the user's own case, such as an order number, may quote any user message. In
      a chat without sources, `factor_revise` makes one more call to allow that for a segment that memory leaves open.
      Both need the default judge and a model other than the embedded one.
    - A segment that passed is rewritten if it depends on an edited one, as "She" or "all four" may. If that rewrite
      fails, the segment is removed or left to the review of the edited answer. A rewrite without a claim may only
      adjust a lead-in or shorten a heading.
    - If the query asks for a list, an item or table row that fails its condition or repeats a name is removed with its
      details. If it asks for a number of items or for all, verified items are added in up to four rounds, and a closing
      sentence reports any shortfall.
    - A judge other than the default gets one segment at a time, under every method.

    Args:
        llm: The model that answers the questions and, by default, judges.
        prompt: A replacement for the `verify` and `verify_from_evidence` prompts.
        evidence: A retriever or a search tool.
        judge: A Runnable or a function from a `Case` to a `Judgement`.
        keep: Verdicts whose claims stay in the answer, besides "supported".
        edit: What happens to a segment that fails: "correct", "remove" or "none".
        revise_llm: The model that writes corrections. By default they come with the verdicts.
        **options: `prompts`, `max_concurrency`, `max_calls` and `timeout`.
    """

    stage = "verify"
    main_prompts = ("verify", "verify_from_evidence")

    def __init__(
        self,
        llm: Model | str | None = None,
        prompt: Prompt | None = None,
        *,
        evidence: Evidence | None = None,
        judge: CaseJudge | None = None,
        keep: Collection[Verdict] = (),
        edit: EditMode = "correct",
        revise_llm: Model | str | None = None,
        **options: Unpack[StageOptions],
    ) -> None:
        self.keep = frozenset(["supported", *([keep] if isinstance(keep, str) else keep)])
        if unknown := self.keep - set(get_args(Verdict)):
            raise InputError(f"keep takes verdicts ({', '.join(get_args(Verdict))}), not {sorted(unknown)}")
        if edit not in get_args(EditMode):
            raise InputError(f"edit must be one of {', '.join(get_args(EditMode))}, not {edit!r}")
        super().__init__(llm, prompt, **options)
        self.evidence, self.edit = validate_evidence(evidence), edit
        self.judge: CaseJudge | None = None if judge is None else coerce_to_runnable(judge)
        self.revise_llm = load_model(revise_llm or self.llm, timeout=self.bounds.timeout)

    def get_children(self) -> Sequence[Runnable[Any, Any]]:
        return [child for child in (self.llm, self.revise_llm, self.evidence, self.judge) if child is not None]

    def produce_chunks(self, inputs: AsyncIterator[PlanChunk], run: RunContext) -> AsyncGenerator[VerifyChunk, None]:
        return Fanout.stream(lambda output: self._verify_draft(inputs, run, output))

    def _create_verifier(self, context: VerificationContext) -> "SegmentVerifier":
        judge: Judge = (
            RunnableJudge(context, runnable=self.judge) if self.judge else ModelJudge(context, self.edit == "correct")
        )
        if isinstance(self.evidence, CitedPages):
            judge = CitedPageJudge(judge, context.draft, context.sources)
        return SegmentVerifier(context, judge, self.edit == "correct" and self.revise_llm is self.llm)

    async def _verify_draft(
        self, inputs: AsyncIterator[PlanChunk], run: RunContext, output: Fanout[VerifyChunk]
    ) -> None:
        first = await read_first_chunk(inputs, PlanChunk, "Verify", "Plan")
        draft, results, tasks = first.document, dict[Span, SegmentResult](), []
        context = VerificationContext(self, self.llm, run, draft, SourcePool(draft.request, self.evidence, run))
        verifier = self._create_verifier(context)
        corrector = Corrector(verifier, replace(context, llm=self.revise_llm), results)
        finalizer = EditFinalizer(corrector, self.edit, self.keep, output.emit)
        streaming = [output.spawn(finalizer.finalize_prefixes())] if run.is_incremental else []

        def report(result: SegmentResult) -> None:
            result = _mark_unchecked(result) if draft.request.has_unread_attachment else result
            results[result.segment.span] = result
            skipped = Skipped(span=result.segment.span, reason="code" if result.segment.kind == "code" else "no_claim")
            output.emit(VerifyChunk(draft, result.claims, () if result.claims else (skipped,)))
            finalizer.has_new_result.set()

        chunk: PlanChunk | None = first
        while chunk:
            output.emit(VerifyChunk(draft, draft=chunk.draft, usage=chunk.usage))
            context.ensure_call_budget()
            context.sources.add_retrieved(draft.retrieved if chunk.groups else ())
            for group in chunk.groups:
                tasks.append(output.spawn(verifier.verify_group(group, report)))
            chunk = await anext(inputs, None)
        if verifier.judge.can_review:
            finalizer.has_new_result.set()
            # `finalize_prefixes` returns now, because the remaining text must wait for the whole-answer review.
            await gather(streaming)
            if draft.method == "quoted" and len(tasks) == 1:
                # A single group's call also reviews the draft, so wait for it and let `review_draft` use the cached
                # issues.
                await gather(tasks)
            tasks.append(output.spawn(finalizer.review_draft([*tasks])))
        await gather(tasks)
        if unread := await run_in_thread(lambda: find_unread_citations(draft, context.sources, results)):
            output.emit(VerifyChunk(draft, tuple(unread)))  # these claims are not in `results`, so they cause no edit
        if draft.start and self.edit == "none":
            await self._verify_reasoning(context, results, report)
            output.emit(VerifyChunk(draft, revisions=(Revision(keeps_reasoning=True),)))
        elif draft.start:
            output.emit(VerifyChunk(draft, skipped=(Skipped(span=(0, draft.start), reason="no_claim"),)))
        finalizer.has_all_results = True
        finalizer.has_new_result.set()
        await gather(streaming)
        await finalizer.finalize_remaining()
        output.emit(VerifyChunk(draft, usage=run.usage))

    async def _verify_reasoning(
        self, context: VerificationContext, checked: Collection[Span], report: Callable[[SegmentResult], None]
    ) -> None:
        """Verify the draft's leading reasoning too, which stays in the answer under `edit="none"`."""
        text = context.draft.text[: context.draft.start]
        context = replace(
            context, draft=replace(context.draft, text=text, segments=split_segments(text), start=0, is_complete=False)
        )
        context.ensure_call_budget()
        unchecked = [segment for segment in context.draft.segments if segment.span not in checked]
        groups = split_groups(unchecked, self.profile.segments_per_call or MAX_GROUP_SIZE)
        plans = [list(map(SegmentPlan, group)) for group in groups]
        if context.draft.method != "quoted":
            plans = await gather(plan_segments(context, group) for group in groups)
        await gather(self._create_verifier(context).verify_group(group, report) for group in plans)


@dataclass
class SegmentVerifier:
    """Turns segment plans into segment results, using `draft.method`.

    All methods except `quoted` are from Dhuliawala et al. (2023), and differ only in which steps share a model call.
    """

    context: VerificationContext
    judge: Judge
    requests_fixes: bool

    async def verify_group(self, group: Sequence[SegmentPlan], report: Callable[[SegmentResult], None]) -> None:
        """Call `report` with each segment's result as soon as it is known."""
        for plan in (plan for plan in group if plan.failure):
            report(build_segment_result(plan, [], []))
        plans = [plan for plan in group if not plan.failure]
        match self.context.draft.method:
            case "quoted":  # one call reads the sources, and gives each segment its verdict, quotes and fix
                return await self._verify_by_sources(plans, report)
            case "factor_revise":  # one call per question, and one judge call per claim

                async def report_plan(plan: SegmentPlan) -> None:
                    report(await self._check_user_statement(await self.verify_plan(plan)))

                await gather(map(report_plan, plans))
                return
            case "factored":  # one call per question
                plans = await gather(map(self._answer_questions, plans))
            case "two_step":  # one call answers all the questions
                answered = iter(await answer_batch(self.context, [item for plan in plans for item in plan.questions]))
                plans = [replace(plan, questions=tuple(islice(answered, len(plan.questions)))) for plan in plans]
        # Under `joint` the answers came with the questions. One batch judges all the claims.
        statements = [self._build_statements(plan) for plan in plans]
        outcomes = iter(await self.judge.judge_batch([statement for batch in statements for statement in batch]))
        for plan, batch in zip(plans, statements, strict=True):
            report(build_segment_result(plan, batch, list(islice(outcomes, len(batch)))))

    async def verify_plan(self, plan: SegmentPlan) -> SegmentResult:
        """Answer each question of `plan`, and judge each of its claims, in separate calls."""
        return await self._judge_plan(await self._answer_questions(plan))

    async def _check_user_statement(self, result: SegmentResult) -> SegmentResult:
        """Judge a segment that memory left open by the user's turns, since it may restate the user's own case.

        A chat with sources needs no such call, because `quoted` reads those turns.
        """
        context, segment, request = self.context, result.segment, self.context.draft.request
        failed = {claim.verdict for claim in result.claims} - {"supported"}
        is_open = failed and failed <= set(_OPEN_VERDICTS)
        can_judge = context.profile.reads_whole_answers and not isinstance(self.judge, RunnableJudge)
        if not (is_open and can_judge and request.chat) or context.sources.has_sources:
            return result
        if not has_all_numbers(segment.text, [message.text for message in request.user_messages]):
            return result
        statement = Statement(segment.text, segment)
        (outcome,) = await self.judge.restrict([]).judge_segments([statement])
        if isinstance(outcome, JudgeResult) and outcome.verdict == "supported":
            return build_segment_result(SegmentPlan(segment), [statement], [outcome])
        return result

    async def _answer_questions(self, plan: SegmentPlan) -> SegmentPlan:
        return replace(
            plan, questions=tuple(await gather(answer_question(self.context, item) for item in plan.questions))
        )

    async def _judge_plan(self, plan: SegmentPlan) -> SegmentResult:
        statements = self._build_statements(plan)
        return build_segment_result(plan, statements, await gather(map(self.judge.judge_statement, statements)))

    async def _verify_by_sources(self, plans: Sequence[SegmentPlan], report: Callable[[SegmentResult], None]) -> None:
        statements = [Statement(plan.segment.text, plan.segment, requests_fix=self.requests_fixes) for plan in plans]
        batch_spans, pool = frozenset(plan.segment.span for plan in plans), self.context.sources
        searches_again = pool.can_search and self.context.profile.reads_whole_answers
        unresolved: list[tuple[Statement, JudgeResult]] = []

        def build_result(statement: Statement, outcome: JudgeResult | Failure) -> SegmentResult:
            result = build_segment_result(SegmentPlan(statement.segment), [statement], [outcome])
            is_from_batch = isinstance(outcome, JudgeResult) and outcome.is_from_batch
            return replace(result, batch_spans=batch_spans) if is_from_batch else result

        async def report_outcome(statement: Statement, outcome: JudgeResult | Failure | SegmentPlan) -> None:
            if isinstance(outcome, SegmentPlan):
                report(await self.verify_plan(outcome))
            elif isinstance(outcome, Failure) or not outcome.questions:
                report(build_result(statement, outcome))
            elif searches_again and outcome.verdict in (*_OPEN_VERDICTS, "admits_gap"):
                unresolved.append((statement, outcome))
            elif pool.can_look_up and outcome.verdict in _OPEN_VERDICTS:
                report(
                    await self._answer_open_questions(statement.segment, outcome) or build_result(statement, outcome)
                )
            else:
                report(build_result(statement, outcome))

        await gather(map(report_outcome, statements, await self.judge.judge_segments(statements) if plans else []))
        for (statement, _), outcome in zip(unresolved, await self._run_second_search(unresolved), strict=True):
            report(build_result(statement, outcome))

    async def _run_second_search(
        self, unresolved: Sequence[tuple[Statement, JudgeResult]]
    ) -> list[JudgeResult | Failure]:
        """Search for the follow-up questions of `unresolved`, and judge those statements again with the new sources."""
        if not unresolved:
            return []
        pool, results = self.context.sources, [result for _, result in unresolved]
        queries = [
            query for queries in zip_longest(*(result.questions for result in results)) for query in queries if query
        ]
        try:
            found = await run_queries(self.context, queries[: max(MAX_QUERIES, len(results))], covers_each=True)
        except Exception as error:
            return [build_failure(error)] * len(results)
        seen = {source.text for source in [*pool.provided, *pool.retrieved]}
        if not (new_sources := [source for source in found if source.text not in seen]):
            return [*results]
        pool.add_retrieved(new_sources)
        judge = self.judge.restrict(
            [*dict.fromkeys(source for result in results for source in result.sources), *new_sources]
        )
        updates = await judge.judge_segments([statement for statement, _ in unresolved])
        pool.support_version += any(isinstance(new, JudgeResult) and new.verdict == "supported" for new in updates)
        return [_choose_outcome(old, new) for old, new in zip(results, updates, strict=True)]

    async def _answer_open_questions(self, segment: Segment, outcome: JudgeResult) -> SegmentResult | None:
        """Answer each of `outcome.questions` from model memory or the retriever, and judge `segment` again.

        Return None if the new verdict is still inconclusive.
        """
        questions = await gather(
            answer_question(self.context, Question(segment.text, text)) for text in outcome.questions
        )
        if outcome.sources:  # include the sources already quoted, which support part of the segment
            questions.append(Question(segment.text, "", quoted=outcome.sources))
        result = await self._judge_plan(SegmentPlan(segment, tuple(questions)))
        unsettled = ("unsupported", "partial") if outcome.verdict == "unconfirmed" else ("unsupported",)
        return None if all(claim.verdict in unsettled for claim in result.claims) else result

    def _build_statements(self, plan: SegmentPlan) -> list[Statement]:
        """Return a statement for each planned claim, and one for the whole segment, since the plan may omit a fact."""
        segment, questions = plan.segment, plan.questions
        claims = [Statement(item.claim, segment, (item,), True) for item in questions if item.claim != segment.text]
        is_covered = segment.is_name_only and claims and all(segment.text.strip("*_`") in item.text for item in claims)
        whole = Statement(segment.text, segment, questions, requests_fix=self.requests_fixes)
        return claims if is_covered or not questions else [*claims, whole]


def _mark_unchecked(result: SegmentResult) -> SegmentResult:
    """Change each verdict in `_OPEN_VERDICTS` to `unchecked`, since an unread attachment may support the claim."""
    update = {"verdict": "unchecked", "error": _UNREAD_ATTACHMENT, "reason": None}
    claims = (claim.model_copy(update=update) if claim.verdict in _OPEN_VERDICTS else claim for claim in result.claims)
    return replace(result, claims=tuple(claims))


def _choose_outcome(old: JudgeResult, new: JudgeResult | Failure | SegmentPlan) -> JudgeResult | Failure:
    """Return `new`, the outcome of a second search, if it is a `Failure` or more conclusive than `old`. Else `old`."""
    if isinstance(new, JudgeResult):
        is_better = new.verdict in ("supported", "refuted") or (new.verdict, old.verdict) == ("partial", "unsupported")
        return new if is_better else old
    return new if isinstance(new, Failure) else old


def build_segment_result(
    plan: SegmentPlan, statements: Sequence[Statement], outcomes: Sequence[JudgeResult | Failure]
) -> SegmentResult:
    segment, claims, fix = plan.segment, [], None
    if plan.failure:
        statements, outcomes = [Statement(segment.text, segment)], [plan.failure]
    for statement, outcome in zip(statements, outcomes, strict=True):
        if isinstance(outcome, Failure) or outcome.verdict != "no_claim":
            claims.append(build_claim(statement, outcome))
        if isinstance(outcome, JudgeResult) and not statement.is_standalone:
            fix = outcome.fix
    if segment.kind == "code" and plan.questions and all(question.is_about_code for question in plan.questions):
        claims = [claim for claim in claims if claim.verdict in ("refuted", "unchecked")]
    # Report the whole segment's claim only if it failed with a verdict that none of its planned claims has.
    parts = [claim for claim in claims if claim.text != segment.text]
    if parts and claims[-1].verdict in {"supported", *(claim.verdict for claim in parts)}:
        claims = parts
    return SegmentResult(segment, tuple(claims), plan.questions, fix)
