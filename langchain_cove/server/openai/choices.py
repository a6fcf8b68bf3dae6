"""Generates one choice of a completion with `VerifiedChatModel`, and converts it to OpenAI's format."""

from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import AIMessage, convert_to_openai_messages
from langchain_core.messages.ai import UsageMetadata
from langchain_core.runnables import RunnableBinding, RunnableConfig

from langchain_cove.agents.chat_model import VerifiedChatModel
from langchain_cove.agents.options import TurnOptions
from langchain_cove.agents.replies import ModelSource, ReplyFormat, ReplyRecorder
from langchain_cove.agents.reporting import add_check_usage, summarize_results
from langchain_cove.document.values import JSON_PREFIX, parse_json_draft
from langchain_cove.providers.base import get_adapter, unwrap_model
from langchain_cove.runtime.errors import CallError, Refusal
from langchain_cove.runtime.parsing import Reply, get_finish_reason
from langchain_cove.server.openai.binding import bind_request_options, bind_request_tools
from langchain_cove.server.openai.errors import convert_verification_error
from langchain_cove.server.openai.request import CompletionRequest
from langchain_cove.server.openai.verification import build_verification
from langchain_cove.verification.chain import ChainOfVerification
from langchain_cove.verification.result import VerificationError, VerificationResult, VerificationStopped

MODEL_REFUSAL = "The model refused to answer."
SCHEMA_REFUSAL = "A value that the schema requires could not be verified."


@dataclass(frozen=True)
class Choice:
    """A finished choice. `message` omits any content that was already streamed."""

    message: dict[str, Any]
    finish_reason: str
    verification: dict[str, Any]
    usage: UsageMetadata


class ChoiceGenerator:
    """Answers one request. The constructor raises `InputError` for a request that cannot be honoured."""

    def __init__(self, request: CompletionRequest, chain: ChainOfVerification, options: TurnOptions) -> None:
        self.request, self._chain, self._options = request, chain, options
        self._chat = get_adapter(unwrap_model(chain.baseline.llm)).order_messages(request.convert_messages())
        tools, tool_choice = request.select_tools()
        self._format = ReplyFormat(tools, request.get_schema())
        llm = bind_request_tools(chain.baseline.llm, tools, tool_choice, request.parallel_tool_calls)
        self._llm = bind_request_options(llm, request.get_draft_options(), tools)

    async def generate(self, on_text: Callable[[str], None] | None = None) -> Choice:
        """Generate a choice. `on_text` gets each verified part of a text reply that precedes the last one."""
        recorder, results = ReplyRecorder(), list[VerificationResult]()
        # The outer binding keeps `recorder` when the turn sets callbacks of its own.
        llm = RunnableBinding[Any, Any](bound=self._llm.with_config(callbacks=[recorder]))
        options = replace(self._options, on_result=results.append)
        model = VerifiedChatModel.wrap_source(ModelSource(llm, self._format), self._chain, options)
        try:
            # JSON is not streamed, because it must be validated as a whole.
            reply = await self._call_model(model, None if self.request.expects_json else on_text)
        except VerificationError as error:
            return self._convert_failure(error, recorder.reply)
        return self._convert_reply(reply, results[-1] if results else None)

    async def _call_model(self, model: VerifiedChatModel, on_text: Callable[[str], None] | None) -> AIMessage:
        config: RunnableConfig = {"run_name": "/v1/chat/completions", "metadata": {"request": self.request.metadata}}
        if on_text is None:
            return await model.ainvoke(self._chat, config)
        stream: Any = model.astream(self._chat, config)
        async with aclosing(stream):
            async for chunk in stream:
                if chunk.chunk_position != "last":
                    on_text(chunk.text)
        last_chunk: AIMessage = chunk
        return last_chunk

    def _convert_reply(self, reply: AIMessage, result: VerificationResult | None) -> Choice:
        if not self.request.parallel_tool_calls:
            reply = reply.model_copy(update={"tool_calls": reply.tool_calls[:1]})
        finish_reason, refusal = _read_outcome(reply)
        text, summary = str(reply.text), reply.response_metadata.get("verification")
        if summary and summary["verdicts"] and not (summary["complete"] or get_finish_reason(reply)):
            finish_reason = "length"  # the provider's stream was interrupted
        if finish_reason == "stop" and not refusal:
            _validate_reply(reply)
            if reply.tool_calls:
                finish_reason = "tool_calls"
            elif self.request.expects_json and summary and summary["answer_status"] == "withheld":
                text, refusal = "", text  # a fixed notice, which is not JSON
            elif self.request.expects_json:
                text = self._extract_json(text)
        # The new message omits all provider-specific fields, such as reasoning.
        message = convert_to_openai_messages([AIMessage(text, tool_calls=reply.tool_calls)])[0]
        message |= {"content": message["content"] or (None if reply.tool_calls or refusal else ""), "refusal": refusal}
        assert reply.usage_metadata is not None
        return Choice(message, finish_reason, build_verification(reply, result), reply.usage_metadata)

    def _extract_json(self, text: str) -> str:
        """Return the JSON in `text` without a code fence. Raise if the model ignored `response_format`."""
        if (data := parse_json_draft(text)) is None:
            raise CallError("the model's reply is not JSON, which response_format requires")
        if self._format.schema is None and not isinstance(data, dict):
            raise CallError("the model's reply is not a JSON object, which the response_format json_object requires")
        if self.request.has_strict_schema and (schema := self._format.schema):
            from jsonschema.validators import validator_for
            from referencing import Registry

            # An empty registry prevents fetching remote $ref targets.
            if not validator_for(schema)(schema, registry=Registry()).is_valid(data):
                raise CallError("the model's reply does not conform to the strict schema of response_format")
        return JSON_PREFIX.sub("", text, count=1).rstrip().rstrip("`").rstrip()

    def _convert_failure(self, error: VerificationError, draft: AIMessage) -> Choice:
        """Return an empty choice for a truncated draft or a refusal, which are not errors in OpenAI's API."""
        finish_reason, refusal = _read_outcome(draft)
        if error.result.complete and self._format.schema is not None:
            refusal = SCHEMA_REFUSAL
        if isinstance(error, VerificationStopped) or (finish_reason == "stop" and not refusal):
            raise convert_verification_error(error, self.request.model_fields_set) from error
        result = error.result.model_copy(update={"answer_status": "withheld"})
        summary = summarize_results([result]) | {"retries": 0, "usage": result.usage.model_dump()}
        verification = build_verification(AIMessage("", response_metadata={"verification": summary}), result)
        message = {"role": "assistant", "content": None if refusal else "", "refusal": refusal}
        return Choice(message, finish_reason, verification, add_check_usage(draft.usage_metadata, result.usage))


def _validate_reply(reply: AIMessage) -> None:
    if reply.invalid_tool_calls:
        raise CallError("the arguments of the model's tool call are not valid JSON")
    if not (reply.tool_calls or "verification" in reply.response_metadata):
        raise CallError("the model's reply was empty")


def _read_outcome(reply: AIMessage) -> tuple[str, str | None]:
    """Return OpenAI's `finish_reason` and `refusal` for `reply`. The model's own refusal text is unverified."""
    try:
        return "length" if Reply.from_output(reply).is_truncated and get_finish_reason(reply) else "stop", None
    except Refusal:
        return "stop" if get_finish_reason(reply) == "stop" else "content_filter", MODEL_REFUSAL
