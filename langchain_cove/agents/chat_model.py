"""A chat model whose replies are verified."""

import warnings
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from operator import itemgetter, methodcaller
from typing import Any, cast

from langchain_core.callbacks import BaseRunManager
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableConfig, RunnablePassthrough, RunnableWithFallbacks
from langchain_core.runnables.base import Runnable, RunnableBinding, RunnableLambda
from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_function
from pydantic import Field, PrivateAttr

from langchain_cove.agents.options import ResultCallback, TurnOptions
from langchain_cove.agents.replies import ModelSource, ReplyFormat, ReplySource
from langchain_cove.agents.streams import build_nostream_config
from langchain_cove.agents.structured_output import split_pipeline
from langchain_cove.agents.tools import ChainTool
from langchain_cove.agents.turn import VerifiedTurn
from langchain_cove.document.json_schema import read_schema
from langchain_cove.models import Model, load_model
from langchain_cove.providers.base import unwrap_model
from langchain_cove.runtime.errors import InputError
from langchain_cove.runtime.tracing import reserve_run
from langchain_cove.verification.chain import ChainOfVerification


class VerifiedChatModel(BaseChatModel):
    """A chat model that verifies the text and structured answers of `llm`, and can check its tool calls.

    Its messages have the metadata that `VerificationMiddleware` describes. To callbacks and
    `get_usage_metadata_callback` it is one call, under the name of the model that replied, and its `usage_metadata`
    includes the checks. To trace each check, use the middleware. It passes the chat model suites of `langchain-tests`.

    `llm` reads the `context`, and the results of searching `evidence` for the last question. With tools bound, only a
    `FolderEvidence` or a vector store is searched for it, because a web page could inject a tool call.

    Args:
        llm: The model that replies, and by default also verifies.
        chain: The `ChainOfVerification` to verify with, instead of one built from `options`.
        check_tools: True, or the names of the tools whose calls are checked. A blocked call is not returned: `llm` gets
            the reason as that call's error. If no allowed call is left, `llm` is asked again at once. An unknown tool
            name only gives a warning, because the caller may bind a subset of the tools.
        max_retries: How often a reply that fails goes back to `llm` before it is edited. Defaults to 1, or to 0 with
            `edit="none"` or with no tools bound.
        exclude_tools: The names of tools whose results are not sources, such as subagents.
        on_result: Called with each `VerificationResult`, which the message omits because it contains the draft.
        **options: Arguments of `ChainOfVerification`. `temperature`, `max_tokens` and `stop` apply only to the reply.
    """

    cache: Any = False  # the cache key would omit the sources, so only the inner models use the cache
    chain: ChainOfVerification = Field(exclude=True)
    on_result: ResultCallback = Field(default=None, exclude=True)
    streaming: bool = False
    temperature: float | None = None
    max_tokens: int | None = None
    stop: list[str] | None = None
    _llm: Any = PrivateAttr()
    _format: ReplyFormat = PrivateAttr(ReplyFormat())
    _configurable: dict[str, Any] = PrivateAttr({})
    _options: TurnOptions = PrivateAttr()
    _source: ReplySource | None = PrivateAttr(None)
    _run: BaseRunManager | None = PrivateAttr(None)

    def __init__(
        self,
        llm: Model | str | None = None,
        *,
        chain: ChainOfVerification | None = None,
        check_tools: bool | Collection[str] = False,
        max_retries: int | None = None,
        exclude_tools: Collection[str] = (),
        **options: Any,
    ) -> None:
        fields = {name: options.pop(name) for name in options.keys() & type(self).model_fields.keys()}
        if chain and options:
            raise InputError(f"pass {next(iter(options))} to the ChainOfVerification, not to VerifiedChatModel")
        unbound_llm, tools = _unbind_tools(llm)
        inner = load_model(llm) if llm and (chain or tools) else None
        chain = chain or ChainOfVerification(unbound_llm, **options)
        inner = inner or chain.baseline.llm
        super().__init__(**{"profile": getattr(inner, "profile", None), **fields, "chain": chain})
        self._llm, self._format = inner, ReplyFormat(tools)
        self._options = TurnOptions(check_tools, max_retries, exclude_tools)

    @property
    def _llm_type(self) -> str:
        return "cove-verified"

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> Any:
        """Return tracing parameters with the inner model's name, and the provider derived from its package name."""
        name = get_model_name(self._llm)
        provider = type(unwrap_model(self._llm)).__module__.partition(".")[0].removeprefix("langchain_")
        return super()._get_ls_params(stop, **{"model": name, **kwargs}) | ({"ls_provider": provider} if name else {})

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[LanguageModelInput, AIMessage]:
        # An agent passes its `response_format` as a tool that has no function.
        answer_tools = [tool for tool in tools if type(tool) is StructuredTool and not (tool.func or tool.coroutine)]
        reply_format = ReplyFormat(
            tools=[tool for tool in tools if not any(tool is answer_tool for answer_tool in answer_tools)],
            schema=_get_response_schema(kwargs.get("response_format")),
            answer_tools={tool.name: convert_to_openai_function(tool).get("parameters", {}) for tool in answer_tools},
            echo_tools={tool.name for tool in tools if isinstance(tool, ChainTool)},
        )
        return self._copy_with_llm(self._llm.bind_tools(tools, **kwargs), reply_format).bind()

    def with_structured_output(
        self, schema: Any = None, *, include_raw: bool = False, **kwargs: Any
    ) -> Runnable[LanguageModelInput, Any]:
        """Use the inner model's own request and parser for `schema` and `kwargs`, and verify the reply in between."""
        add_schema = methodcaller("with_structured_output", schema, **kwargs)
        schema = {"title": "answer", **(schema or {})} if isinstance(schema, dict | None) else schema
        function = convert_to_openai_function(schema)
        json_schema = function.get("parameters") or (schema.get("schema", {}) if isinstance(schema, dict) else {})
        reply_format = ReplyFormat(schema=json_schema, answer_tools={function["name"]: json_schema})
        trace_metadata = {"kwargs": kwargs, "schema": schema}

        def build_pipeline(config: RunnableConfig) -> Any:
            llm, parser = split_pipeline(self._llm, add_schema, config, self.chain.bounds.timeout)
            verified = self._copy_with_llm(llm, reply_format).bind(ls_structured_output_format=trace_metadata)
            if not include_raw:
                return verified | parser
            parse = RunnablePassthrough.assign(parsed=itemgetter("raw") | parser, parsing_error=lambda _: None)
            on_error = RunnablePassthrough.assign(parsed=lambda _: None)
            return {"raw": verified} | parse.with_fallbacks([on_error], exception_key="parsing_error")

        if isinstance(self._llm, BaseChatModel):
            return cast(Runnable[LanguageModelInput, Any], build_pipeline({}))
        # The config of each call may select another model.
        return RunnableLambda(lambda _, config, **call_kwargs: build_pipeline(config).bind(**call_kwargs))

    @classmethod
    def wrap_source(cls, source: ReplySource, chain: ChainOfVerification, options: TurnOptions) -> "VerifiedChatModel":
        """Return a model whose replies come from `source`, so that an agent streams them once they are verified."""
        model = cls(chain=chain, on_result=options.on_result)
        model._source, model._options = source, options
        return model

    def _copy_with_llm(self, llm: Model, reply_format: ReplyFormat) -> "VerifiedChatModel":
        model = self.model_copy()
        model._llm, model._format = llm, reply_format
        return model

    def _prepare_call(self, input: Any, config: RunnableConfig | None) -> tuple[BaseChatModel, Any, RunnableConfig]:
        """Return the arguments for a `BaseChatModel` method.

        `_generate` and `_stream` receive no config, so a copy of the model stores `configurable` and the run manager.
        """
        model = self.model_copy()
        config, model._run = reserve_run(config, self.callbacks)
        model._configurable = config["configurable"]
        return model, input, config

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        return BaseChatModel.invoke(*self._prepare_call(input, config), **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        return await BaseChatModel.ainvoke(*self._prepare_call(input, config), **kwargs)

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[AIMessageChunk]:
        return BaseChatModel.stream(*self._prepare_call(input, config), **kwargs)

    def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[AIMessageChunk]:
        return BaseChatModel.astream(*self._prepare_call(input, config), **kwargs)

    def _create_turn(self, stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any) -> VerifiedTurn:
        options = replace(self._options, on_result=self.on_result)
        model_run = run_manager or self._run or BaseRunManager.get_noop_manager()
        if self._source:
            return VerifiedTurn(self._source, self.chain, options, model_run)
        defaults = {"temperature": self.temperature, "max_tokens": self.max_tokens, "stop": stop or self.stop or None}
        kwargs.pop("ls_structured_output_format", None)
        kwargs = {name: value for name, value in (defaults | kwargs).items() if value is not None}
        schema = _get_response_schema(kwargs.get("response_format")) or self._format.schema
        reply_format = replace(self._format, schema=schema, tools=kwargs.get("tools") or self._format.tools)
        # Only warn: a caller may bind a subset of tools.
        if message := options.describe_unknown_tools(reply_format.tools):
            warnings.warn(message, stacklevel=2)
        llm = self._llm.bind(**kwargs) if kwargs else self._llm
        return VerifiedTurn(ModelSource(llm, reply_format), self.chain, options, model_run)

    def _build_config(self) -> RunnableConfig:
        """Return the config for inner calls. Callbacks are removed, since the reply reports the total usage.

        If `_source` is set, as by the agent middleware, the calls are traced but not streamed.
        """
        if self._source:
            return build_nostream_config()
        return {"callbacks": [], "configurable": self._configurable}

    def _generate(self, messages: list[BaseMessage], *_: Any, **kwargs: Any) -> ChatResult:
        message = self._create_turn(**kwargs).invoke(messages, self._build_config())
        return ChatResult(generations=[ChatGeneration(message=message)])

    async def _agenerate(self, messages: list[BaseMessage], *_: Any, **kwargs: Any) -> ChatResult:
        message = await self._create_turn(**kwargs).ainvoke(messages, self._build_config())
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(self, messages: list[BaseMessage], *_: Any, **kwargs: Any) -> Iterator[ChatGenerationChunk]:
        for message in self._create_turn(**kwargs).stream(messages, self._build_config()):
            yield _convert_to_chunk(message)

    async def _astream(self, messages: list[BaseMessage], *_: Any, **kwargs: Any) -> AsyncIterator[ChatGenerationChunk]:
        stream: Any = self._create_turn(**kwargs).astream(messages, self._build_config())
        async with aclosing(stream):
            async for message in stream:
                yield _convert_to_chunk(message)


def get_model_name(llm: Model) -> str | None:
    return next(filter(None, map(vars(unwrap_model(llm)).get, ("model_name", "model", "model_id"))), None)


def _unbind_tools(llm: Any) -> tuple[Any, Sequence[Any]]:
    """Return `llm` without its bound tools, and those tools."""
    if isinstance(llm, RunnableWithFallbacks) and (tools := _unbind_tools(llm.runnable)[1]):
        first, *fallbacks = (_unbind_tools(branch)[0] for branch in llm.runnables)
        return llm.model_copy(update={"runnable": first, "fallbacks": fallbacks}), tools
    return (
        (llm.bound, llm.kwargs["tools"]) if isinstance(llm, RunnableBinding) and llm.kwargs.get("tools") else (llm, ())
    )


def _get_response_schema(response_format: Any) -> dict[str, Any] | None:
    if isinstance(response_format, Mapping):
        return read_schema(response_format.get("json_schema", {}).get("schema"))
    return read_schema(response_format)


def _convert_to_chunk(message: AIMessage) -> ChatGenerationChunk:
    if isinstance(message, AIMessageChunk):
        return ChatGenerationChunk(message=message)
    fields = {name: getattr(message, name) for name in AIMessage.model_fields if name not in ("type", "id")}
    return ChatGenerationChunk(message=AIMessageChunk(**fields, chunk_position="last"))
