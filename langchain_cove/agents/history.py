"""Reads an agent's conversation: the messages that count as evidence, and the number of retries so far."""

import json
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage

from langchain_cove.agents import prompts
from langchain_cove.agents.tool_checks import is_block_message

RETRIES_KEY = "verification_retries"
"""The key of a tool-call message's `response_metadata` that carries the retry count to the agent's next step."""
_MAX_NAME_WORDS = 3


def select_evidence(chat: Sequence[BaseMessage], excluded_tools: Collection[str]) -> list[BaseMessage]:
    """Drop the results of `excluded_tools`, and turn each failed call into a source that says that it failed."""
    calls: dict[str | None, ToolCall] = {}
    selected = []
    for message in chat:
        if isinstance(message, AIMessage):
            calls |= {call["id"]: call for call in message.tool_calls}
        if isinstance(message, ToolMessage):
            call = calls.get(message.tool_call_id) or ToolCall(name="", args={}, id=None)
            if (name := message.name or call["name"]) in excluded_tools:
                continue
            if message.status == "error":
                update = {"content": _describe_failure(message, call), "status": "success", "name": name}
                message = message.model_copy(update=update)
        selected.append(message)
    return selected


def _describe_failure(message: ToolMessage, call: ToolCall) -> str:
    """Describe a failed `call` without model-written text, which must not become a source.

    This omits the reason for a block, and any argument of over `_MAX_NAME_WORDS` words that the error repeats.
    """
    if is_block_message(message):
        return prompts.CALL_NOT_RUN
    text = str(message.text)
    for value in _iter_strings(call["args"]):
        for spelling in (value, repr(value)[1:-1], json.dumps(value)[1:-1]):
            text = text.replace(spelling, "…") if len(value.split()) > _MAX_NAME_WORDS else text
    return f"{prompts.CALL_FAILED} {text}"


def _iter_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(item)


def count_retries(chat: Sequence[BaseMessage]) -> int:
    """Return the number of retries since the last user message. A message with `lc_source` is from a middleware."""
    for message in reversed(chat):
        if isinstance(message, AIMessage):
            return int(message.response_metadata.get(RETRIES_KEY, 0))
        if isinstance(message, HumanMessage) and "lc_source" not in message.additional_kwargs:
            break
    return 0


def get_blocked_turns(chat: Sequence[BaseMessage]) -> list[AIMessage]:
    """Return the trailing replies of `chat` in which every call was blocked."""

    def is_blocked(message: BaseMessage) -> bool:
        return is_block_message(message) or (isinstance(message, AIMessage) and bool(message.tool_calls))

    trailing = list(takewhile(is_blocked, reversed(chat)))
    return [message for message in trailing if isinstance(message, AIMessage)]


def has_pending_question(chat: Sequence[BaseMessage]) -> bool:
    """Return whether the chain can generate a draft: `chat` has a user question and does not end in an `AIMessage`."""
    question = next((message.text for message in reversed(chat) if isinstance(message, HumanMessage)), "")
    return bool(question.strip()) and not isinstance(chat[-1], AIMessage)
