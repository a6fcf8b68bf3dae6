"""The sources in a chat message: its text, and the documents in its blocks, in LangChain's form or a provider's."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from langchain_cove.document.segments import split_sentences
from langchain_cove.evidence.sources import Source, read_sources
from langchain_cove.runtime.parsing import get_message_text

_OPENING_CHARS = 20_000
_WORDS_IN_A_NAME = 3
_PASSES_AS_TEXT = ("text", "reasoning", "tool_call")


def extract_sources(message: BaseMessage) -> list[Source]:
    """What the system, a user or a tool said or attached, and what a provider's own search found for the assistant."""
    text = get_message_text(message)
    if isinstance(message, ToolMessage):  # its artifact is left out, since the model did not read that
        if message.status == "error":
            return []
        origin = f"tool:{message.name}" if message.name else "tool"
    elif isinstance(message, HumanMessage):
        origin = "user"
        if (
            len(list(islice(split_sentences(text[:_OPENING_CHARS]), 2))) < 2
        ):  # a lone sentence is a request, not a document
            text = ""
    elif message.type == "system":
        origin = "system"
    else:  # the assistant's own words are no source
        text, origin = "", "search"
    return read_sources([text, *_records(message.content)], origin)


def get_tool_result_subjects(chat: Sequence[BaseMessage]) -> dict[str, str]:
    """For the text of a tool's result, the names in its call: `{"sky": "snow"}` does not say that it is about Oslo.

    Only names that the user gave count, since any other argument is the assistant's own word.
    """
    said = " ".join(get_message_text(message) for message in chat if isinstance(message, HumanMessage)).casefold()
    calls = {call["id"]: call for message in chat if isinstance(message, AIMessage) for call in message.tool_calls}
    subjects: dict[str, dict[str, None]] = {}
    for message in chat:
        if isinstance(message, ToolMessage) and (call := calls.get(message.tool_call_id)):
            values = (str(value) for value in call["args"].values() if isinstance(value, str | int))
            names = [each for each in values if 0 < len(each.split()) <= _WORDS_IN_A_NAME and each.casefold() in said]
            for source in extract_sources(message) if names else []:
                subjects.setdefault(source.text, {}).update(dict.fromkeys(names))
    return {text: ", ".join(names) for text, names in subjects.items()}


def find_non_text_block(message: BaseMessage) -> str | None:
    """The type of a block that holds, or names the address of, anything but text."""
    for standard in message.content_blocks:
        block: Any = standard.get("value", standard)
        is_inline = block.get("type") == "text-plain" and not block.keys() & {"url", "file_id"}
        parts = block.get("content") if block.get("type") == "search_result" else None
        is_quoted = isinstance(parts, list) and all(
            isinstance(each, dict) and each.get("type") == "text" for each in parts
        )
        if not (standard["type"] in _PASSES_AS_TEXT or is_inline or is_quoted):
            return str(block.get("type"))
    return None


def _records(block: Any) -> Iterator[dict[str, Any]]:
    match block:
        case list():
            yield from (record for each in block for record in _records(each))
        case {"type": "non_standard", "value": inner}:
            yield from _records(inner)
        case {"type": "search_result", "content": text} | {"type": "text-plain", "text": text}:
            yield _record(block, text)
        case {"type": "document", "source": {"type": "text", "data": text} | {"type": "content", "content": text}}:
            yield _record(block, text)
        case {"document": {"source": {"text": text} | {"content": text}} as inner}:  # Bedrock
            yield _record(inner, text)
        case {"searchResult": {"content": text} as inner}:  # Bedrock
            yield _record(inner, text)
        case {"type": "web_fetch_result", "content": page}:
            yield from ({**record, "source": block.get("url")} for record in _records(page))
        case {"type": "file_search_call", "results": list(hits)}:
            yield from _records(hits)
        case {"file_id": _, "text": text}:
            yield _record(block, text)
        case {"type": "server_tool_result", "output": inner} | {"type": "web_fetch_tool_result", "content": inner}:
            yield from _records(inner)
        case {"type": "text"}:
            yield from filter(None, map(_cited, block.get("citations") or block.get("annotations") or []))


def _cited(citation: Any) -> dict[str, Any] | None:
    """Gemini's `cited_text` is a span of the answer itself, which must not vouch for the answer."""
    if (
        not isinstance(citation, Mapping)
        or "start_index" in citation
        or "google_ai_metadata" in citation.get("extras", {})
    ):
        return None
    return _record(citation, citation.get("cited_text") or citation.get("source_content"))


def _record(block: Mapping[str, Any], text: Any) -> dict[str, Any]:
    if isinstance(text, list):
        text = "\n\n".join(str(each.get("text", "") if isinstance(each, Mapping) else each) for each in text)
    fields = {**(block.get("extras") or {}), **block}
    names = (fields.get(key) for key in ("title", "document_title", "name", "filename"))
    title = next(filter(None, names), None)
    address = next((each for each in (fields.get("url"), fields.get("source"), title) if isinstance(each, str)), None)
    return {"text": text or "", "title": title, "source": address}
