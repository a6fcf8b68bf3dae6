"""Runs one chat turn: checks the reply's tool calls or verifies its answer, and sends a failure back to the model."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.callbacks import BaseRunManager
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolCall
from langchain_core.messages.ai import UsageMetadata, add_usage
from langchain_core.runnables import Runnable

from langchain_cove.agents.grounding import Grounding, find_grounding
from langchain_cove.agents.hidden import RAW_CALL_KWARGS, hide_reasoning, hide_unverified, restore_hidden
from langchain_cove.agents.history import (
    RETRIES_KEY,
    count_retries,
    get_blocked_turns,
    has_pending_question,
    select_evidence,
)
from langchain_cove.agents.options import TurnOptions
from langchain_cove.agents.replies import ModelSource, ReplyRecorder, ReplySource, convert_draft_errors
from langchain_cove.agents.reporting import add_check_usage, build_feedback, summarize_results
from langchain_cove.agents.streams import hide_from_context_callbacks
from langchain_cove.agents.tool_checks import (
    CHECKS_KEY,
    ToolCheck,
    build_block_message,
    build_unchecked,
    check_tool_call,
    get_tool_definitions,
    is_same_call,
)
from langchain_cove.document.values import parse_json_draft
from langchain_cove.runtime.concurrency import Fanout, gather, yield_once
from langchain_cove.runtime.context import RunContext, describe_recoverable_error, raise_if_fatal
from langchain_cove.runtime.errors import logger
from langchain_cove.runtime.parsing import get_message_text
from langchain_cove.runtime.runnable import StreamingRunnable, concat_chunks
from langchain_cove.runtime.tracing import FAILED_OUTCOME, report_outcome
from langchain_cove.runtime.usage import Usage, UsageTracker
from langchain_cove.verification.chain import ChainOfVerification
from langchain_cove.verification.inputs import DraftRequest, Input
from langchain_cove.verification.result import VerificationError, VerificationResult

ACTION_BLOCKED = "I could not carry out this action."
MAX_BLOCKED_TURNS = 3
"""The limit on consecutive replies in which every call is blocked. The next one is replaced by `ACTION_BLOCKED`."""

# Fields that would leak the draft: as tokens, as a provider's continuation ID, or as raw arguments.
_DRAFT_METADATA_KEYS = ("logprobs", "id", "message")
_DRAFT_KWARGS = (*RAW_CALL_KWARGS, "parsed")
_DRAFT_BLOCKS = ("text", "tool_use", "tool_call", "function_call")


class VerifiedTurn(StreamingRunnable[list[BaseMessage], AIMessage]):
    """Maps a conversation to the verified reply of `source`. The last chunk has all the metadata.

    The outcome of the verification is reported to `model_run`, the chat model run that this turn implements.
    """

    stage = "reply"
    streams_incrementally = True

    def __init__(
        self, source: ReplySource, chain: ChainOfVerification, options: TurnOptions, model_run: BaseRunManager
    ) -> None:
        super().__init__(chain.bounds, limiter_owner=chain)
        self._source, self._chain, self._options, self._model_run = source, chain, options, model_run

    def get_children(self) -> Sequence[Runnable[Any, Any]]:
        return [self._chain]

    def run_step(self, inputs: AsyncIterator[list[BaseMessage]], run: RunContext) -> AsyncGenerator[AIMessage, None]:
        """Run the turn.

        For a `ModelSource`, hide inner calls from usage callbacks, since the reply reports their total.
        """
        messages = super().run_step(inputs, run)
        return hide_from_context_callbacks(messages) if isinstance(self._source, ModelSource) else messages

    def produce_chunks(
        self, inputs: AsyncIterator[list[BaseMessage]], run: RunContext
    ) -> AsyncGenerator[AIMessage, None]:
        async def run_turn(output: Fanout[AIMessage]) -> None:
            turn = _TurnRun(self._source, self._chain, self._options, run, output, await anext(inputs))
            try:
                message = await turn.get_final_message()
            except BaseException:
                await report_outcome(self._model_run, FAILED_OUTCOME)
                raise
            if outcome := message.response_metadata.get("verification"):  # a reply of only tool calls has none
                await report_outcome(self._model_run, outcome)
            output.emit(message)

        return Fanout.stream(run_turn)


@dataclass(frozen=True)
class _Attempt:
    """A checked reply. `outcome` is the turn's result, unless `feedback` is set and the model replies to it."""

    outcome: AIMessage | VerificationError
    results: Sequence[VerificationResult] = ()
    feedback: Sequence[BaseMessage] = ()
    is_blocked: bool = False


@dataclass
class _TurnRun:
    """The state of one turn. Rejected replies and feedback go only to `source`, and never into `chat`."""

    source: ReplySource
    chain: ChainOfVerification
    options: TurnOptions
    run: RunContext
    output: Fanout[AIMessage]
    chat: list[BaseMessage]
    blocked_exchanges: list[BaseMessage] = field(default_factory=list)
    checks: list[ToolCheck] = field(default_factory=list)
    grounding: Grounding | None = None
    check_usage: Usage = field(default_factory=Usage)
    reply_usage: UsageMetadata | None = None

    def __post_init__(self) -> None:
        self.retry_count = count_retries(self.chat)
        # A chat model without tools defaults to 0 retries: that allows streaming, and editing fixes as much as a retry.
        is_agent = bool(self.source.format.tools) or not isinstance(self.source, ModelSource)
        default = int(is_agent and self.chain.verify.edit != "none")
        self.max_retries = default if self.options.max_retries is None else self.options.max_retries

    async def get_final_message(self) -> AIMessage:
        attempt, feedback = await self._make_first_attempt(), list[BaseMessage]()
        while attempt.feedback:
            feedback += attempt.feedback
            try:
                reply = await self.source.generate(self.chat, feedback, self.run)
            except Exception as error:
                logger.warning("the model did not reply to its feedback: %s", describe_recoverable_error(error))
                break
            self.retry_count += not attempt.is_blocked
            attempt = await self._check_reply(reply)
        if isinstance(attempt.outcome, VerificationError):
            raise attempt.outcome
        return self._attach_metadata(attempt.outcome, attempt.results)

    async def _make_first_attempt(self) -> _Attempt:
        source, reply_format = self.source, self.source.format
        is_text_only = not (reply_format.tools or reply_format.schema is not None or reply_format.answer_tools)
        # The chain uses its input chat as sources unless `context` is set, so it can draft only if no message is
        # filtered.
        has_same_sources = self.chain.baseline.context is not None or self._get_evidence() == self.chat
        if not (isinstance(source, ModelSource) and has_pending_question(self.chat)):
            return await self._check_reply(await source.generate(self.chat, [], self.run))
        if not (is_text_only and has_same_sources):
            self.source = await self._add_grounding(source)
            return await self._check_reply(await self.source.generate(self.chat, [], self.run))
        recorder = ReplyRecorder()  # the reply can only be text, so it is verified while it streams
        request = DraftRequest(
            restore_hidden(self.chat, with_content=True), source.llm.with_config(callbacks=[recorder])
        )
        attempt = await self._verify_text(request, recorder)
        self.reply_usage = recorder.reply.usage_metadata
        return attempt

    async def _add_grounding(self, source: ModelSource) -> ModelSource:
        with convert_draft_errors():
            return replace(source, grounding=await self._get_grounding(bool(source.format.tools)))

    async def _get_grounding(self, has_tools: bool) -> Grounding | None:
        """Return the turn's documents, which the drafter and the tool call checks share."""
        if self.grounding is None:
            run = self._fork_run(stage="search")
            self.grounding = await find_grounding(self.chain.baseline, self.chat, has_tools, run)
            self.check_usage += run.usage
        return self.grounding

    async def _check_reply(self, reply: AIMessage) -> _Attempt:
        self.reply_usage = add_usage(self.reply_usage, reply.usage_metadata)
        if reply.tool_calls or not reply.text.strip():
            return await self._check_calls(reply)
        chat, schema, recorder = self._get_evidence(), self.source.format.schema, ReplyRecorder()
        recorder.reply = reply
        # A reply that is not JSON is verified as text, and the caller's parser reports the error.
        is_json = schema and parse_json_draft(reply.text) is not None
        input: Input = {"chat_history": chat, "draft": reply, "schema": schema} if is_json else [*chat, reply]
        return await self._verify_text(input, recorder)

    def _get_conversation(self) -> list[BaseMessage]:
        return [*restore_hidden(self.chat, with_content=False), *self.blocked_exchanges]

    def _get_evidence(self) -> list[BaseMessage]:
        reply_format = self.source.format  # an answer tool's result quotes its arguments
        excluded = {*self.options.exclude_tools, *reply_format.echo_tools, *reply_format.answer_tools}
        return select_evidence(self._get_conversation(), excluded)

    def _fork_run(self, **changes: Any) -> RunContext:
        """Return a context with its own usage and call budget."""
        return replace(self.run, usage_tracker=UsageTracker(self.run.limits.max_calls or 0), **changes)

    async def _run_chain(self, input: Input, is_streamed: bool) -> tuple[VerificationResult, str]:
        """Run the chain, and return its result and the suffix of the answer that has not been emitted yet."""
        chunks: list[VerificationResult] = []
        run = self._fork_run(is_incremental=is_streamed and self.run.is_incremental)
        async with aclosing(self.chain.run_step(yield_once(input), run)) as stream:
            async for chunk in stream:
                chunks.append(chunk)
                if run.is_incremental and chunk.answer and not chunk.is_last:
                    self.output.emit(AIMessageChunk(content=chunk.answer))
        result = concat_chunks(chunks)
        self.check_usage += result.usage
        if self.options.on_result:
            self.options.on_result(result)
        return result, chunks[-1].answer if run.is_incremental else result.answer

    def _build_feedback(self, reply: AIMessage, results: Sequence[VerificationResult]) -> list[BaseMessage]:
        has_other_calls = any(call["name"] not in self.source.format.answer_tools for call in reply.tool_calls)
        can_retry = self.retry_count < self.max_retries and not has_other_calls
        return build_feedback(reply, results, self.chain.verify.keep) if can_retry else []

    def _build_failed_attempt(self, reply: AIMessage, error: VerificationError) -> _Attempt:
        """Return the attempt for `error`, such as a wrong required value, with feedback if a retry is allowed."""
        raise_if_fatal(error)
        self.check_usage += error.result.usage
        return _Attempt(error, feedback=self._build_feedback(reply, [error.result]))

    async def _verify_text(self, input: Input, recorder: ReplyRecorder) -> _Attempt:
        # Streamed text cannot be retracted for a retry, nor be given citations afterwards.
        is_streamed = self.retry_count >= self.max_retries and not _get_annotations(recorder.reply)
        try:
            result, remainder = await self._run_chain(input, is_streamed)
        except VerificationError as error:
            return self._build_failed_attempt(recorder.reply, error)
        reply = recorder.reply
        # OpenAI's structured output parser reads `parsed` instead of the content.
        kwargs = {"parsed": parse_json_draft(result.answer)} if "parsed" in reply.additional_kwargs else {}
        message = _replace_content(reply, remainder)
        if (annotations := _get_annotations(reply)) and result.answer.strip() == get_message_text(reply).strip():
            if remainder == result.answer:
                message = hide_reasoning(reply)
            else:  # the annotated text blocks were already streamed
                message.response_metadata["annotations"] = annotations
        feedback = self._build_feedback(reply if reply.text else AIMessage(result.draft), [result])
        return _Attempt(_remove_draft_fields(message, additional_kwargs=kwargs), [result], feedback)

    async def _check_calls(self, reply: AIMessage) -> _Attempt:
        answer_tools = self.source.format.answer_tools
        calls = [call for call in reply.tool_calls if call["name"] not in answer_tools]
        calls = [call for call in calls if self.options.is_checked(call["name"])]
        blocked_turns = get_blocked_turns(self._get_conversation())
        checks = await self._run_checks(calls, blocked_turns)
        self.checks += checks
        is_exhausted = len(blocked_turns) >= MAX_BLOCKED_TURNS
        removed = [
            call
            for call, check in zip(calls, checks, strict=True)
            if check["verdict"] != "allowed" and (is_exhausted or not self.source.can_block(call["name"]))
        ]
        if removed and len(removed) == len(reply.tool_calls):
            errors = [*map(build_block_message, checks)]
            self.blocked_exchanges += [AIMessage("", tool_calls=calls, response_metadata={CHECKS_KEY: checks}), *errors]
            notice = _remove_draft_fields(_replace_content(reply, ACTION_BLOCKED), tool_calls=[], additional_kwargs={})
            result = VerificationResult(answer_status="withheld")
            return _Attempt(notice, [result], [] if is_exhausted else [reply, *errors], is_blocked=True)
        if any(call["name"] in answer_tools for call in reply.tool_calls):
            return await self._verify_arguments(reply, removed)
        return _Attempt(hide_unverified(reply, removed))

    async def _run_checks(self, calls: Sequence[ToolCall], blocked_turns: Sequence[AIMessage]) -> list[ToolCheck]:
        """Check `calls` concurrently.

        A call identical to one blocked in `blocked_turns` is blocked without a model call.
        """
        if not calls:
            return []
        earlier = [check for turn in blocked_turns for check in turn.response_metadata.get(CHECKS_KEY, [])]
        definitions, chat = get_tool_definitions(self.source.format.tools), self._get_evidence()
        try:
            grounding = await self._get_grounding(has_tools=True)
        except Exception as error:
            return [build_unchecked(call, describe_recoverable_error(error)) for call in calls]
        run, llm = self._fork_run(stage="check_tools"), self.chain.verify.llm

        async def check_call(call: ToolCall) -> ToolCheck:
            blocks: list[ToolCheck] = [
                item for item in earlier if item["verdict"] == "blocked" and is_same_call(item, call)
            ]
            if blocks:
                return blocks[0] | {"id": call["id"], "is_reviewed": False}
            return await check_tool_call(call, definitions.get(call["name"]), chat, grounding, llm, run)

        checks = await gather(map(check_call, calls))
        self.check_usage += run.usage
        return checks

    async def _verify_arguments(self, reply: AIMessage, removed: Sequence[ToolCall]) -> _Attempt:
        calls, results = [], []
        for call in reply.tool_calls:
            if (schema := self.source.format.answer_tools.get(call["name"])) is not None:
                input = {"chat_history": self._get_evidence(), "draft": call["args"], "schema": schema}
                try:
                    result, answer = await self._run_chain(input, is_streamed=False)
                except VerificationError as error:
                    return self._build_failed_attempt(reply, error)
                results.append(result)
                call = call | {"args": json.loads(answer)}
            calls.append(call)
        blocks = [block for block in reply.content if isinstance(block, dict) and block["type"] not in _DRAFT_BLOCKS]
        kwargs = {name: value for name, value in reply.additional_kwargs.items() if name not in _DRAFT_KWARGS}
        message = _remove_draft_fields(
            _replace_content(reply, blocks or ""), tool_calls=calls, additional_kwargs=kwargs
        )
        return _Attempt(hide_unverified(message, removed), results, self._build_feedback(reply, results))

    def _attach_metadata(self, message: AIMessage, results: Sequence[VerificationResult]) -> AIMessage:
        """Add the checks, the turn's usage and a summary of `results`. The full results would leak the draft."""
        metadata, usage = dict(message.response_metadata), self.check_usage
        if self.checks:
            metadata[CHECKS_KEY] = self.checks
        if results:
            metadata["verification"] = summarize_results(results) | {
                "retries": self.retry_count,
                "usage": usage.model_dump(),
            }
        elif self.retry_count:
            metadata[RETRIES_KEY] = self.retry_count
        total = add_check_usage(self.reply_usage, usage)
        update = {
            "response_metadata": metadata,
            "usage_metadata": total if isinstance(self.source, ModelSource) else None,
        }
        return message.model_copy(update=update | {"id": None})


def _get_annotations(reply: AIMessage) -> list[Any]:
    return [
        item for block in reply.content_blocks if block["type"] == "text" for item in block.get("annotations") or []
    ]


def _replace_content(reply: AIMessage, content: str | list[Any]) -> AIMessage:
    """Return `reply` with `content`, and without `output_version`, whose value "v1" requires list content."""
    metadata = {name: value for name, value in reply.response_metadata.items() if name != "output_version"}
    return reply.model_copy(update={"content": content, "response_metadata": metadata})


def _remove_draft_fields(message: AIMessage, **fields: Any) -> AIMessage:
    metadata = {name: value for name, value in message.response_metadata.items() if name not in _DRAFT_METADATA_KEYS}
    return message.model_copy(update={"response_metadata": metadata, **fields})
