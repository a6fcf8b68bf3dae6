"""Prepares items for ranking: renders their text, merges duplicates, and fits them to a token budget."""

import json
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Annotated, Any, Self

from langchain_core.documents import Document
from langchain_core.messages import AnyMessage, BaseMessage
from pydantic import Discriminator, Field, Tag, WrapValidator

from langchain_cove.runtime.context_window import estimate_tokens
from langchain_cove.runtime.parsing import get_message_text

_ITEM_OVERHEAD_TOKENS = 20  # an item's tags in the prompt, and its label in the reply
_MAX_LISTED_ITEMS, _MAX_LISTED_CHARS = 5, 60
_DOCUMENT_KEYS = {"page_content", "metadata", "id", "type"}
_MESSAGE_KEYS = {"content", "type", "additional_kwargs", "response_metadata"}


def _get_item_kind(item: Any) -> str | None:
    """Return the tag of `item` in the `Item` union.

    A dict is a serialized document if it has "page_content" and only `_DOCUMENT_KEYS`, and a serialized message if it
    has all `_MESSAGE_KEYS`.
    """
    match item:
        case dict() if "page_content" in item and item.keys() <= _DOCUMENT_KEYS:
            return "document"
        case dict():
            return "message" if item.keys() >= _MESSAGE_KEYS else "fields"
        case Document():
            return "document"
        case BaseMessage():
            return "message"
    return "text" if isinstance(item, str | bytes) else None


Item = Annotated[
    Annotated[str, Tag("text")]
    | Annotated[Document, Tag("document")]
    | Annotated[AnyMessage, Tag("message")]
    | Annotated[dict[Any, Any], WrapValidator(lambda fields, _: fields), Tag("fields")],  # returned without copying
    Discriminator(_get_item_kind),
    # The schema uses `anyOf`, because a serialized document also matches the dict schema, which `oneOf` would reject.
    Field(json_schema_extra=lambda schema: schema.update(anyOf=schema.pop("oneOf"))),
]


def get_item_text(item: Item) -> str:
    """Return a string, a document's title and content, a message's text and tool calls, or a dict's fields."""
    if isinstance(item, str):
        return item
    if isinstance(item, Document):
        title = item.metadata.get("title") or item.metadata.get("Title")
        return f"Title: {title}\n{item.page_content}" if title else item.page_content
    if isinstance(item, BaseMessage):
        calls = (f"Tool call: {call['name']} {_format_value(call['args'])}" for call in getattr(item, "tool_calls", ()))
        return "\n".join(filter(None, [get_message_text(item), *calls]))
    return "\n".join(f"{name}: {_format_value(value)}" for name, value in item.items())


@dataclass(frozen=True)
class Entries:
    """The deduplicated `items`: one entry per set of items that the ranker cannot distinguish."""

    items: Sequence[Item]
    positions: list[list[int]]  # for each entry, its indices in `items`
    texts: list[str]
    window: int  # the maximum number of entries per call
    shortened: list[int]

    @classmethod
    def for_ranker(cls, items: Sequence[Item], window: int) -> Self:
        """Merge only equal `items`, because a custom ranker receives the objects and may read any attribute."""
        positions: list[list[int]] = []
        for group in _group_indices(map(repr, items)):  # equal reprs do not imply equal items
            duplicates = [position for position in group if _are_equal(items[position], items[group[0]])]
            positions += [duplicates, *([position] for position in set(group).difference(duplicates))]
        return cls(items, sorted(positions), [""] * len(positions), window, [])

    @classmethod
    def for_model(cls, items: Sequence[Item], window: int, token_budget: int, max_chars: int | None) -> Self:
        """Build entries for a chat model, reducing `window` until the longest `window` items fit in `token_budget`.

        Texts are truncated to `max_chars`, and further only if the two longest together exceed `token_budget`.
        """
        full_texts = [get_item_text(item) for item in items]
        texts = [_truncate_to_chars(text, max_chars) for text in full_texts] if max_chars else full_texts
        if sum(_estimate_token_counts(texts)[:2]) > token_budget:
            texts = [_truncate_to_tokens(text, token_budget // 2 - _ITEM_OVERHEAD_TOKENS) for text in texts]
        capacity = sum(total <= token_budget for total in accumulate(_estimate_token_counts(texts)[:window]))
        positions = _group_indices(texts)
        window = max(2, capacity) if capacity < len(positions) else window
        shortened = [position for position, text in enumerate(texts) if text != full_texts[position]]
        return cls(items, positions, [texts[group[0]] for group in positions], window, shortened)

    def count_tokens(self, entries: Iterable[int]) -> int:
        return sum(_estimate_token_counts([self.texts[entry] for entry in entries]))

    def get_positions(self, entries: Iterable[int]) -> list[int]:
        """Return the input positions of `entries`, with duplicates adjacent."""
        return [position for entry in entries for position in self.positions[entry]]

    def group_tied_positions(self, order: Sequence[int], ties: Sequence[list[int]]) -> list[list[int]]:
        """Return the groups of input positions that are in one of `ties` or are duplicates, sorted by `order`."""
        representatives = {entry: tie[0] for tie in ties for entry in tie}
        rank_groups = _group_indices(representatives.get(entry, entry) for entry in order)
        groups = (self.get_positions(order[rank] for rank in ranks) for ranks in rank_groups)
        return [group for group in groups if len(group) > 1]

    def format_items(self, entries: Iterable[int]) -> str:
        """Return a one-line description of `entries` for an error message, quoting the start of their texts."""
        positions = self.get_positions(sorted(entries))
        texts = (" ".join(get_item_text(self.items[position]).split()) for position in positions[:_MAX_LISTED_ITEMS])
        names = ", ".join(f'"{_truncate_to_chars(text, _MAX_LISTED_CHARS)}"' for text in texts)
        names += ", ..." if len(positions) > _MAX_LISTED_ITEMS else ""
        return f"the item {names}" if len(positions) == 1 else f"{len(positions)} items ({names})"


def _format_value(value: Any) -> str:
    try:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    except (TypeError, ValueError):  # a key that JSON cannot encode, or a circular reference
        return str(value)


def _group_indices(keys: Iterable[Hashable]) -> list[list[int]]:
    """Return the indices of each distinct key, in order of first appearance."""
    groups: dict[Hashable, list[int]] = {}
    for index, key in enumerate(keys):
        groups.setdefault(key, []).append(index)
    return list(groups.values())


def _are_equal(first: Item, second: Item) -> bool:
    try:
        return first is second or first == second
    except (ValueError, RuntimeError):  # a nested array or tensor has an ambiguous truth value
        return False


def _estimate_token_counts(texts: Sequence[str]) -> list[int]:
    """Return the prompt tokens of each distinct text, in descending order."""
    return sorted((estimate_tokens(text) + _ITEM_OVERHEAD_TOKENS for text in set(texts)), reverse=True)


def _truncate_to_chars(text: str, max_chars: int) -> str:
    return text if len(text) <= max_chars else text[: max_chars - 1] + "…"


def _truncate_to_tokens(text: str, max_tokens: int) -> str:
    while (token_count := estimate_tokens(text)) > max_tokens and len(text) > 2:
        text = _truncate_to_chars(text, max(2, len(text) * max_tokens // token_count))
    return text
