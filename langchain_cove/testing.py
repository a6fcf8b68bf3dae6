"""A fake chat model for tests, driven by a function."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from pydantic import Field

Respond = Callable[[list[BaseMessage]], str | AIMessage | Iterable[str]]


class FunctionChatModel(BaseChatModel):
    """Replies with `respond(messages)`: text, an `AIMessage`, or an iterable of tokens to stream.

    The function may raise or sleep, and is called from many threads. `calls` records every prompt.
    Usage counts words as tokens.
    """

    respond: Respond
    calls: list[list[BaseMessage]] = Field(default_factory=list)

    def __init__(self, respond: Respond, **kwargs: Any) -> None:
        super().__init__(respond=respond, **kwargs)  # type: ignore[call-arg]

    @property
    def _llm_type(self) -> str:
        return "function"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"respond": id(self.respond)}

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        reply = self._get_reply(messages)
        if isinstance(reply, str):
            reply = AIMessage(reply, usage_metadata=_count_usage(messages, reply))
        if isinstance(reply, AIMessage):
            return ChatResult(generations=[ChatGeneration(message=reply)])
        return generate_from_stream(_generate_chunks(messages, reply))

    def _stream(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> Iterator[ChatGenerationChunk]:
        reply = self._get_reply(messages)
        if isinstance(reply, AIMessage):
            yield ChatGenerationChunk(message=AIMessageChunk(**reply.model_dump(exclude={"type"})))
        else:
            yield from _generate_chunks(messages, re.findall(r"\s*\S+|\s+", reply) if isinstance(reply, str) else reply)

    def _get_reply(self, messages: list[BaseMessage]) -> str | AIMessage | Iterable[str]:
        self.calls.append(messages)
        return self.respond(messages)


def _generate_chunks(messages: list[BaseMessage], tokens: Iterable[str]) -> Iterator[ChatGenerationChunk]:
    streamed_tokens = []
    for token in tokens:
        streamed_tokens.append(token)
        yield ChatGenerationChunk(message=AIMessageChunk(content=token))
    usage = _count_usage(messages, "".join(streamed_tokens))
    yield ChatGenerationChunk(message=AIMessageChunk(content="", usage_metadata=usage))


def _count_usage(messages: list[BaseMessage], reply: str) -> UsageMetadata:
    input_tokens, output_tokens = sum(len(message.text.split()) for message in messages), len(reply.split())
    return {"input_tokens": input_tokens, "output_tokens": output_tokens, "total_tokens": input_tokens + output_tokens}
