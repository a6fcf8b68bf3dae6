"""Writing the open questions that test a segment's claims, and parsing a request for a list."""

import re
from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, OnErrorOmit, PositiveInt, RootModel, model_validator

from langchain_cove.document.segments import Segment, find_leading_name
from langchain_cove.runtime.parsing import StrictJsonParser
from langchain_cove.verification import prompts
from langchain_cove.verification.context import VerificationContext, build_failure
from langchain_cove.verification.events import Failure, Question, SegmentPlan
from langchain_cove.verification.formatting import escape_tags, format_conversation, format_draft

MAX_REQUEST_CHARS = 2000
MAX_GROUP_SIZE, MAX_GROUP_CHARS = 30, 6000  # a larger group's reply may exceed the model's output token limit
_CONTEXT_CHARS = 200
_PLACEHOLDER = re.compile(r"(?<![A-Za-z0-9])X(?![A-Za-z0-9])")


class PlannedClaim(BaseModel):
    """One entry of a plan reply. `claim` defaults to the segment's text."""

    claim: str | None = None
    question: str = Field(pattern=r"\S")
    answer: str = "unknown"
    code: bool = False
    caution: bool = False

    @model_validator(mode="before")
    @classmethod
    def _parse_bare_question(cls, value: Any) -> Any:
        return {"question": value} if isinstance(value, str) else value


class ListRequest(BaseModel, frozen=True):
    """A parsed list request. In `claim` and `question`, X is the placeholder for an item's name.

    `claim` is None if the request is not for a list.
    """

    claim: str | None
    question: str | None = None
    count: PositiveInt | Literal["all"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _apply_request_type(cls, value: Any) -> Any:
        """Clear `claim` unless `asks_for` is "names".

        Without that field, a small model writes a claim for any request.
        """
        return {"claim": None} if isinstance(value, dict) and value.get("asks_for", "names") != "names" else value

    @model_validator(mode="after")
    def _require_placeholder(self) -> Self:
        if self.claim and not (_PLACEHOLDER.search(self.claim) and self.question):
            raise ValueError("a claim needs an X and a question")
        return self

    def build_question(self, name: str) -> Question:
        """Return the claim and the question with `name` substituted for X."""
        templates = self.claim or "", self.question or ""
        claim, text = (_PLACEHOLDER.sub(lambda _: name.strip("*_`"), template) for template in templates)
        return Question(claim, text)


PLAN_PARSER = StrictJsonParser(pydantic_object=RootModel[dict[int, OnErrorOmit[list[PlannedClaim]]]])
_LIST_PARSER = StrictJsonParser(pydantic_object=ListRequest)
_NOT_A_LIST = ListRequest(claim=None)


async def get_list_request(context: VerificationContext) -> ListRequest | Failure:
    """Ask the model, once for each draft, whether the request is for a list."""
    draft, request = context.draft, context.draft.request
    if draft.list_request or not request.query.strip():
        return draft.list_request or _NOT_A_LIST
    query = escape_tags(request.query[-MAX_REQUEST_CHARS:])
    if sum(turn.type == "human" for turn in request.chat) > 1:  # a follow-up may depend on earlier turns
        query = format_conversation(request, context.profile.list_request_tokens)
    try:
        parsed = await context.single_flight.run_deduplicated_call(
            "list", lambda: context.ask("list", _LIST_PARSER.parse_reply, lambda: {"query": query})
        )
    except Exception as error:
        return build_failure(error)
    is_guess = context.profile.is_count_stated and not context.profile.is_count_stated(parsed.count, query)
    draft.list_request = parsed.model_copy(update={"count": "all"}) if is_guess else parsed
    return draft.list_request


async def plan_segments(context: VerificationContext, segments: Sequence[Segment]) -> list[SegmentPlan]:
    """Plan the questions for `segments`. A name-only item of the requested list uses the `ListRequest` question."""
    has_items = any(segment.list_start is not None for segment in segments)
    request = await get_list_request(context) if has_items else _NOT_A_LIST
    if isinstance(request, Failure):
        return [SegmentPlan(segment, failure=request) for segment in segments]
    plans, conditions, task = {}, {}, ""
    if request.claim:
        task = prompts.TASK_CONDITION.format(claim=escape_tags(request.claim))
        first_list = next(segment.list_start for segment in context.draft.segments if segment.list_start is not None)
        for segment in (item for item in segments if item.list_start == first_list and context.draft.method != "joint"):
            if segment.is_name_only:
                plans[segment] = SegmentPlan(segment, (request.build_question(segment.text),))
            elif not context.profile.plans_list_condition and (name := find_leading_name(segment.text)):
                conditions[segment] = (request.build_question(name),)
    task += prompts.TASK_CODE * any(segment.kind == "code" for segment in segments)
    task += prompts.TASK_JSON * any(segment.kind == "value" for segment in segments)
    if remaining := [segment for segment in segments if segment not in plans]:
        for segment, plan in zip(remaining, await _request_plans(context, remaining, task), strict=True):
            if isinstance(plan, Failure):
                plans[segment] = SegmentPlan(segment, failure=plan)
            else:
                plans[segment] = SegmentPlan(segment, conditions.get(segment, ()) + plan.questions)
    return [plans[segment] for segment in segments]


async def _request_plans(
    context: VerificationContext, segments: Sequence[Segment], task: str
) -> Sequence[SegmentPlan | Failure]:
    pool, topics, is_joint = context.sources, [segment.text for segment in segments], context.draft.method == "joint"
    try:
        retrieved = await pool.search(context.draft.request.query or topics[0], " ".join(topics)) if is_joint else []
    except Exception as error:
        return [build_failure(error)] * len(segments)
    sources = await pool.select_passages(topics, retrieved, context.budget.tokens) if is_joint else []

    def get_values(batch: Sequence[Segment]) -> dict[str, str]:
        prefix = {"sources": context.format_sources(sources), "conversation": context.format_conversation(sources)}
        return prefix | {"draft": format_draft(context.draft, batch, _CONTEXT_CHARS), "task": task}

    def build_plan(segment: Segment, entries: list[PlannedClaim]) -> SegmentPlan:
        questions = (
            Question(entry.claim or segment.text, entry.question, entry.code, entry.caution, tuple(retrieved), finding)
            for entry in entries
            for finding in [entry.answer if is_joint else None]
            # Skip questions about code if there are no sources.
            if pool.has_sources or not (entry.code and segment.kind == "code")
        )
        return SegmentPlan(segment, tuple(dict.fromkeys(questions)))

    name = "joint" if is_joint else "plan"
    return await context.ask_batch(name, segments, PLAN_PARSER, get_values, build_plan)
