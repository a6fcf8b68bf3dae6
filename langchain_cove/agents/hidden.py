"""Hides parts of a message from the user, and restores them for the provider, which may require an exact replay."""

import base64
from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolCall
from pydantic_core import from_json, to_json

from langchain_cove.agents.tool_checks import build_block_message, build_unchecked, find_check

# The value is base64, so that a client that prints whole messages shows no unverified text.
_HIDDEN_KEY = "hidden_content"
_REASONING_BLOCKS = ("reasoning", "thinking", "reasoning_content")
RAW_CALL_KWARGS = ("tool_calls", "function_call")


def hide_unverified(message: AIMessage, blocked: Sequence[ToolCall] = ()) -> AIMessage:
    """Hide the text of a tool-call message, and its `blocked` calls. Content that is a plain string is dropped."""
    blocked_ids = [call["id"] for call in blocked]

    def is_hidden(block: Any) -> bool:
        return (
            isinstance(block, str)
            or block.get("type") == "text"
            or block.get("call_id", block.get("id", 0)) in blocked_ids
        )

    return _hide_parts(message, is_hidden, blocked)


def hide_reasoning(message: AIMessage) -> AIMessage:
    return _hide_parts(message, lambda block: isinstance(block, dict) and block.get("type") in _REASONING_BLOCKS, ())


def _hide_parts(message: AIMessage, is_hidden: Callable[[Any], bool], blocked: Sequence[ToolCall]) -> AIMessage:
    blocks = [] if isinstance(message.content, str) else message.content
    hidden = {
        "content": [(index, block) for index, block in enumerate(blocks) if is_hidden(block)],
        "tool_calls": [(index, call) for index, call in enumerate(message.tool_calls) if call in blocked],
    }
    visible, metadata = [block for block in blocks if not is_hidden(block)], message.response_metadata
    # Provider clients require list content in a message whose `output_version` is "v1".
    update: dict[str, Any] = {"content": visible if visible or metadata.get("output_version") == "v1" else ""}
    if any(hidden.values()):
        encoded = base64.b64encode(to_json(hidden, bytes_mode="base64")).decode()
        update["response_metadata"] = metadata | {_HIDDEN_KEY: encoded}
    if blocked:
        kwargs = {name: value for name, value in message.additional_kwargs.items() if name not in RAW_CALL_KWARGS}
        update |= {
            "tool_calls": [call for call in message.tool_calls if call not in blocked],
            "additional_kwargs": kwargs,
        }
    return message.model_copy(update=update)


def restore_hidden(chat: Sequence[BaseMessage], *, with_content: bool) -> list[BaseMessage]:
    """Restore each hidden tool call, followed by its error message. With `with_content`, restore hidden blocks too."""
    restored: list[BaseMessage] = []
    for message in chat:
        if not (isinstance(message, AIMessage) and _HIDDEN_KEY in message.response_metadata):
            restored.append(message)
            continue
        metadata = dict(message.response_metadata)
        hidden = from_json(base64.b64decode(metadata.pop(_HIDDEN_KEY)))
        update = {"response_metadata": metadata, "tool_calls": _insert_items(message.tool_calls, hidden["tool_calls"])}
        if with_content and hidden["content"] and not (isinstance(message.content, str) and message.content):
            update["content"] = _insert_items(message.content, hidden["content"])
        checks = [find_check(message, call) or build_unchecked(call, "no verdict") for _, call in hidden["tool_calls"]]
        restored += [message.model_copy(update=update), *map(build_block_message, checks)]
    return restored


def _insert_items(items: Sequence[Any], indexed_items: Sequence[tuple[int, Any]]) -> list[Any]:
    merged = list(items)
    for index, item in indexed_items:
        merged.insert(index, item)
    return merged
