"""Middleware that checks an agent's tool calls, and replaces its final answer with the verified form."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Collection
from contextvars import Context, copy_context
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

from langchain.agents.middleware import AgentMiddleware, InterruptOnConfig, ModelRequest, ModelResponse, ToolCallRequest
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnablePassthrough
from langchain_core.runnables.config import ensure_config, var_child_runnable_config
from langchain_core.tools import BaseTool
from pydantic import BaseModel, TypeAdapter

from langchain_cove.agents import review
from langchain_cove.agents.chat_model import VerifiedChatModel
from langchain_cove.agents.hidden import hide_unverified, restore_hidden
from langchain_cove.agents.history import count_retries
from langchain_cove.agents.options import ResultCallback, TurnOptions
from langchain_cove.agents.replies import ReplyFormat, require_content
from langchain_cove.agents.streams import suppress_streaming
from langchain_cove.agents.tools import ChainTool
from langchain_cove.models import Model
from langchain_cove.runtime.concurrency import run_in_thread
from langchain_cove.runtime.context import RunContext
from langchain_cove.runtime.errors import InputError
from langchain_cove.runtime.tracing import label_config
from langchain_cove.verification.chain import ChainOfVerification


class VerificationMiddleware(AgentMiddleware):
    """Verifies an agent's final reply before it reaches the agent's state or streams, and can check its tool calls.

    The reply's `response_metadata["verification"]` has `passed`, `score`, `complete`, `answer_status`, `verdicts`
    (counts), `issues` (their kinds, or None), `sources`, `references`, `retries` and `usage`. A `response_format` is
    verified value by value. A reply that passes costs one call, and the inner calls are traced.

    - A reply that could still become a tool call is awaited whole, so it usually arrives in one chunk.
    - Providers need their content blocks back unchanged, so text blocks beside a tool call are stored as base64 in
      `response_metadata["hidden_content"]`. The reasoning of that turn stays, unverified.
    - An unchanged answer keeps its provider's citation annotations. If it was streamed, they are in the last chunk's
      `response_metadata["annotations"]`.
    - If nothing could be checked, `VerificationError` is raised. With a checkpointer, `agent.invoke(None, config)`
      repeats the turn.
    - From about 1,000 tokens on, each check's prompt extends that of the previous check of its kind, and is marked as
      cacheable. Rewriting the history, as a summary does, starts a new cache entry.
    - The results of `VerificationTool` and `RankingTool`, and messages about the `response_format`, are never sources.

    Each entry of `response_metadata["tool_checks"]` has the call's `id`, `name` and `args`, a `verdict` (`allowed`,
    `blocked`, or `unchecked`, which blocks too), a `reason`, a `quote`, the quote's `source` (such as `user`,
    `tool:NAME` or `document:NAME`), and `is_reviewed` (whether a person saw the verdict).

    - Parallel calls are judged separately, and a quote from a tool result or a document cannot allow a call.
    - A blocked call that is repeated with nothing new in between stays blocked. The fourth consecutive reply that has
      only blocked calls becomes "I could not carry out this action."
    - A blocked call to a `return_direct` tool is withheld as by `VerifiedChatModel`, so a person cannot review it.
    - If the conversation exceeds the context window, the oldest tool results are truncated first. The
      documents then get half of the prompt, for their most relevant passages.

    Args:
        llm: The verifying model or a `ChainOfVerification`. Defaults to the agent's model.
        check_tools: True, or the names of the tools whose calls are checked before they run. The agent gets an error
            `ToolMessage` for a blocked call. A name here or in `exclude_tools` that is not among the agent's tools
            raises `InputError`.
        max_retries: How often, for each user message, a reply that fails goes back to the agent before it is edited.
            Defaults to 1, or to 0 with `edit="none"`. The count is stored on the messages, so it survives tool calls
            and checkpoints. An `unchecked` claim, an unconfirmed caution and a verdict in `keep` cause no retry. If the
            retry's model call fails, the reply is edited.
        exclude_tools: The names of tools whose results are not sources, such as subagents.
        on_result: Called with each `VerificationResult`, which the message omits because it contains the draft. A
            rejected reply has a result too.
        **options: Arguments of `ChainOfVerification`. Without `evidence` or `context`, the sources are the run's
            system, user and tool messages, and the model's memory.
    """

    def __init__(
        self,
        llm: ChainOfVerification | Model | str | None = None,
        *,
        check_tools: bool | Collection[str] = False,
        max_retries: int | None = None,
        exclude_tools: Collection[str] = (),
        on_result: ResultCallback = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if isinstance(llm, ChainOfVerification) and options:
            raise InputError(f"pass {next(iter(options))} to the ChainOfVerification, not to the middleware")
        if llm is None:  # validate `options` now instead of after the agent's first answer
            ChainOfVerification(RunnablePassthrough(), **options)
        self._turn_options, self._options = TurnOptions(check_tools, max_retries, exclude_tools, on_result), options
        self._chain = llm if isinstance(llm, ChainOfVerification | None) else ChainOfVerification(llm, **options)
        self._cached_chain: tuple[Model, ChainOfVerification] | None = None

    @staticmethod
    def build_review_config(*, only_blocked: bool = True) -> InterruptOnConfig:
        """Return a tool's `interrupt_on` entry for `HumanInTheLoopMiddleware`. Approving a blocked call lets it run.

        With `interrupt_mode="per_call"`, `HumanInTheLoopMiddleware` must come first in the list. Under any other entry,
        such as True, the person does not see the reason, so approval does not lift a block. In the default mode an edit
        does.

        Args:
            only_blocked: Whether to interrupt only for a blocked call. The description has the reason and the quote.
        """
        return review.build_review_config(only_blocked)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        replayed = self._prepare_request(request)
        with suppress_streaming():
            source = _AgentSource(replayed, handler(replayed), handler, copy_context())
        verifier = self._create_verifier(source)
        verified = verifier.invoke(_get_messages(request)) if verifier else None
        return _replace_reply(source.response, verified)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        replayed = self._prepare_request(request)
        with suppress_streaming():
            source = _AgentSource(replayed, await handler(replayed), handler, copy_context())
        verifier = self._create_verifier(source)
        verified = await verifier.ainvoke(_get_messages(request)) if verifier else None
        return _replace_reply(source.response, verified)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        return self._find_block_message(request) or handler(request)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        return self._find_block_message(request) or await handler(request)

    def _find_block_message(self, request: ToolCallRequest) -> ToolMessage | None:
        return review.find_block_message(request) if self._turn_options.is_checked(request.tool_call["name"]) else None

    def _prepare_request(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        if message := self._turn_options.describe_unknown_tools(request.tools):
            raise InputError(message)
        messages: list[Any] = restore_hidden(request.messages, with_content=True)
        return request.override(messages=messages)

    def _get_chain(self, model: Model) -> ChainOfVerification:
        """Return the chain for `model`, cached so that runs share one `max_concurrency`."""
        if self._chain:
            return self._chain
        cached = self._cached_chain
        if cached is None or cached[0] is not model:
            cached = self._cached_chain = model, ChainOfVerification(model, **self._options)
        return cached[1]

    def _create_verifier(self, source: "_AgentSource") -> VerifiedChatModel | None:
        """Return the verifying model, or None if the reply has nothing to check and no retry count to pass on."""
        if (reply := _find_reply(source.response)) is None:
            return None
        is_answer = source.response.structured_response is not None or (reply.text.strip() and not reply.tool_calls)
        has_checked_call = any(self._turn_options.is_checked(call["name"]) for call in reply.tool_calls)
        if not (is_answer or has_checked_call or count_retries(source.request.messages)):
            return None
        return VerifiedChatModel.wrap_source(source, self._get_chain(source.request.model), self._turn_options)


@dataclass
class _AgentSource:
    """Implements `ReplySource` with the agent's model `handler`, which runs in the graph node's `context`."""

    request: ModelRequest[Any]
    response: ModelResponse[Any]
    handler: Callable[[ModelRequest[Any]], Any]
    context: Context

    @property
    def format(self) -> ReplyFormat:
        return replace(_get_reply_format(self.request, self.response), tools=self.request.tools)

    async def generate(self, chat: list[BaseMessage], feedback: list[BaseMessage], run: RunContext) -> AIMessage:
        if feedback:
            self.context.run(lambda: var_child_runnable_config.set(label_config(ensure_config(), "redraft")))
            messages: list[Any] = [*self.request.messages, *feedback]
            response = await self._call_handler(self.request.override(messages=messages), run.is_sync)
            require_content(_find_reply(response))
            self.response = response
        return _find_reply(self.response) or AIMessage("")

    async def _call_handler(self, request: ModelRequest[Any], is_sync: bool) -> Any:
        if is_sync:
            return await run_in_thread(lambda: self.context.run(self.handler, request))
        return await self.context.run(asyncio.ensure_future, self.handler(request))

    def can_block(self, tool_name: str) -> bool:
        """Return False for a `return_direct` tool, whose error would end the run and be shown as the answer."""
        tools = (tool for tool in self.request.tools if isinstance(tool, BaseTool))
        return not any(tool.name == tool_name and tool.return_direct for tool in tools)


def _get_messages(request: ModelRequest[Any]) -> list[BaseMessage]:
    return [*filter(None, [request.system_message]), *request.messages]


def _find_reply(response: ModelResponse[Any]) -> AIMessage | None:
    return next((message for message in reversed(response.result) if isinstance(message, AIMessage)), None)


def _get_reply_format(request: ModelRequest[Any], response: ModelResponse[Any]) -> ReplyFormat:
    """Return the `ReplyFormat` of `response`.

    The answer tool is identified by its `ToolMessage`, because a schema without a title gets a random tool name.
    """
    answer, schemas = response.structured_response, _get_schemas_by_tool(request.response_format)
    echo_tools = {*schemas, *(tool.name for tool in request.tools if isinstance(tool, ChainTool))}
    if answer is None:
        return ReplyFormat(echo_tools=echo_tools)
    tool = next((message.name for message in response.result if isinstance(message, ToolMessage)), None)
    if isinstance(answer, BaseModel) or is_dataclass(answer):  # other middleware may have changed the format
        schema = TypeAdapter(type(answer)).json_schema()
    elif tool in schemas or len(schemas) < 2:  # a single schema must stay at the root, where its `$ref`s resolve
        schema = schemas.get(tool or "") or next(iter(schemas.values()), {})
    else:
        schema = {"anyOf": list(schemas.values())}
    if tool:
        return ReplyFormat(answer_tools={tool: schema}, echo_tools=echo_tools)
    return ReplyFormat(schema=schema, echo_tools=echo_tools)


def _get_schemas_by_tool(response_format: Any) -> dict[str, Any]:
    """Map tool names to JSON schemas. Every strategy has the user's schema in its `schema` attribute."""
    if response_format is None:
        return {}
    specs = getattr(response_format, "schema_specs", None) or ToolStrategy(response_format.schema).schema_specs
    return {spec.name: spec.json_schema for spec in specs}


def _replace_reply(response: ModelResponse[Any], verified: AIMessage | None) -> ModelResponse[Any]:
    reply, old_value = _find_reply(response), response.structured_response
    messages = [hide_unverified(message) if isinstance(message, AIMessage) else message for message in response.result]
    if reply is None or verified is None:
        return ModelResponse(messages, old_value)
    index = response.result.index(reply)
    messages[index] = verified.model_copy(update={"usage_metadata": reply.usage_metadata, "name": reply.name})
    if old_value is None:
        return ModelResponse(messages)
    tool_messages = {message.tool_call_id: message for message in messages[index:] if isinstance(message, ToolMessage)}
    arguments = [call["args"] for call in verified.tool_calls if call["id"] in tool_messages]
    new_value = TypeAdapter(type(old_value)).validate_python(arguments[0] if arguments else json.loads(verified.text))
    for tool_message in tool_messages.values():  # each message's content repeats the unverified answer
        tool_message.content = tool_message.text.replace(str(old_value), str(new_value))
    return ModelResponse(messages, new_value)
