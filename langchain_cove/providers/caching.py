"""Translation of `CACHEABLE_PREFIX` markers into a provider's cache breakpoints."""

from collections.abc import Callable
from typing import Any

from langchain_core.messages import BaseMessage

from langchain_cove.runtime.parsing import CACHEABLE_PREFIX

_MAX_BREAKPOINTS = 4  # Per request, for Anthropic, Bedrock and OpenAI alike.
BlockBuilder = Callable[[dict[str, Any]], list[dict[str, Any]] | None]


def apply_cache_markers(messages: list[BaseMessage], build_blocks: BlockBuilder) -> list[BaseMessage]:
    """Return `messages` without markers. `build_blocks` converts the last text block of each marked prefix."""
    messages = list(messages)
    indexes = [index for index, message in enumerate(messages) if CACHEABLE_PREFIX in message.additional_kwargs]
    for index in indexes:
        content, kwargs = messages[index].content, dict(messages[index].additional_kwargs)
        length = kwargs.pop(CACHEABLE_PREFIX)
        if isinstance(length, int) and length > 0 and index in indexes[-_MAX_BREAKPOINTS:]:
            blocks = [content] if isinstance(content, str) else content
            content = _insert_breakpoint(blocks, length, build_blocks) or content
        messages[index] = messages[index].model_copy(update={"content": content, "additional_kwargs": kwargs})
    return messages


def _insert_breakpoint(blocks: list[Any], length: int, build_blocks: BlockBuilder) -> list[Any] | None:
    """Split `blocks` after `length` characters of text. No part may be blank, because providers reject that."""
    for index, block in enumerate(blocks):
        text = block if isinstance(block, str) else block["text"] if block.get("type") == "text" else ""
        if length <= len(text):
            prefix, suffix = (text[:length], text[length:]) if text[length:].strip() else (text, "")
            cached_blocks = build_blocks({"type": "text", "text": prefix}) if prefix.strip() else None
            suffix_blocks = [{"type": "text", "text": suffix}] if suffix else []
            return cached_blocks and [*blocks[:index], *cached_blocks, *suffix_blocks, *blocks[index + 1 :]]
        length -= len(text)
    return None
