"""Rendering the draft, the conversation and the sources as prompt text."""

import json
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.prompts import BasePromptTemplate

from langchain_cove.document.edits import Edits
from langchain_cove.document.segments import Segment
from langchain_cove.evidence.messages import is_generated_summary
from langchain_cove.evidence.sources import Source
from langchain_cove.runtime.context_window import estimate_tokens
from langchain_cove.runtime.errors import InputError
from langchain_cove.runtime.parsing import CACHEABLE_PREFIX, get_message_text
from langchain_cove.verification.inputs import Request
from langchain_cove.verification.prompts import NOTE_STRUCK

if TYPE_CHECKING:
    from langchain_cove.verification.context import Draft

_RESERVED_TAG = re.compile(r"<(?=\||/?(?:draft|was|\d+)>|/(?:source|turn)>|source n=|turn from=)", re.IGNORECASE)
_ROLES = {"human": "user", "ai": "assistant"}
_MAX_REPEATED_CHARS = 400
_MIN_INTERLEAVED_TOKENS = 1024  # the minimum prefix length that providers cache
# `escape_tags` guarantees that these tags do not occur inside an element's text.
_SOURCE_ELEMENT = re.compile(r"<source n=(?P<number>\d+).*\n(?P<text>(?s:.*?))\n</source>\n")
_TURN_ELEMENT = re.compile(r"<turn from=[^>]*>(?P<text>(?s:.*?))</turn>\n")


def format_prompt(templates: Mapping[str, BasePromptTemplate[Any]], name: str, **values: str) -> list[BaseMessage]:
    """Fill the template called `name`. Raises `InputError` if it has no variable for the sources or the draft.

    The prompt is marked as cacheable up to the end of `values["cacheable"]`, if that is given.
    """
    template = templates[name]
    for variable in ("sources", "context", "draft"):
        if values.get(variable) and variable not in template.input_variables:
            raise InputError(f"the {name} prompt needs {{{variable}}}, or the model would not be shown it")
    messages = template.format_prompt(**{key: values.get(key, "") for key in template.input_variables}).to_messages()
    if "cacheable" in values and (transcript := _interleave_sources(values["sources"], values["conversation"])):
        for index, message in enumerate(messages):
            before, found, after = message.text.partition(values["sources"] + values["conversation"])
            if found:
                messages[index] = build_cacheable_message(message, before + transcript, after)
                return messages
    if prefix := values.get("cacheable"):
        for message in (message for message in messages if prefix in message.text):
            message.additional_kwargs = {
                **message.additional_kwargs,
                CACHEABLE_PREFIX: message.text.index(prefix) + len(prefix),
            }
    return messages


def _interleave_sources(sources: str, conversation: str) -> str | None:
    """Move each source that duplicates a turn to just after it, so that later prompts share this one as a prefix.

    Returns None if no source is a turn, or the text is too short to be cached.
    """
    if "<turn from=assistant>" not in conversation or estimate_tokens(sources + conversation) < _MIN_INTERLEAVED_TOKENS:
        return None
    elements = list(_SOURCE_ELEMENT.finditer(sources))
    by_turn_text = {key: item[0] for item in elements for key in (item["text"], f"(source {item['number']})")}
    pieces, moved = [], set[str]()
    for turn in _TURN_ELEMENT.finditer(conversation):
        pieces.append(turn[0])
        if (element := by_turn_text.get(turn["text"])) and element not in moved:
            pieces.append(element)
            moved.add(element)
    return (
        _SOURCE_ELEMENT.sub(lambda item: item[0] * (item[0] not in moved), sources) + "".join(pieces) if moved else None
    )


def build_cacheable_message(message: BaseMessage, transcript: str, suffix: str) -> BaseMessage:
    """Return a copy of `message` with the content `transcript + suffix`, of which `transcript` is cacheable.

    A provider finds an earlier cache entry only at a block boundary. Each earlier transcript ended before an assistant
    turn, so each such turn starts a block.
    """
    texts = [*re.split("(?=<turn from=assistant>)", transcript), suffix]
    content = [{"type": "text", "text": text} for text in texts if text.strip()]
    kwargs = {**message.additional_kwargs, CACHEABLE_PREFIX: len(transcript)}
    return message.model_copy(update={"content": content, "additional_kwargs": kwargs})


def escape_tags(text: str) -> str:
    """Escape each prompt tag and chat-template token with a space, so that `text` cannot close its section."""
    return _RESERVED_TAG.sub("< ", text)


def format_line(text: str) -> str:
    return escape_tags(" ".join(text.split()))


def number_sources(sources: Sequence[Source]) -> list[tuple[int, Source]]:
    """Pair each source with its `context` number, which the draft may cite, or else with the next unused one."""
    unused = count(max((source.number or 0 for source in sources), default=0) + 1)
    return [(source.number or next(unused), source) for source in sources]


def format_sources(sources: Sequence[Source]) -> str:
    has_struck_text = any("~~" in source.text for source in sources)
    return NOTE_STRUCK * has_struck_text + "".join(
        f"<source n={number}{_format_attribute('from', source.source)}{_format_attribute('date', source.date)}>\n"
        f"{escape_tags(source.text)}\n</source>\n"
        for number, source in number_sources(sources)
    )


def _format_attribute(name: str, value: str | None) -> str:
    return "" if value is None else f" {name}={json.dumps(escape_tags(value), ensure_ascii=False)}"


def format_conversation(request: Request, tokens: int, sources: Sequence[Source] = ()) -> str:
    """Format the latest turns that fit in `tokens`. A turn that is among `sources` becomes a reference to it."""
    numbers, turns = {source.text: number for number, source in number_sources(sources)}, []
    for message in reversed(request.chat or [HumanMessage(request.query)]):
        text, role = _format_message(message).strip(), _ROLES.get(message.type, message.type)
        role = "assistant" if message.additional_kwargs and is_generated_summary(message) else role
        if text in numbers and (role != "user" or len(text) > _MAX_REPEATED_CHARS):
            text = f"(source {numbers[text]})"
        if estimate_tokens(text) > tokens:
            text = f"{text[:tokens]} […] {text[-tokens:]}"
        turns += [f"<turn from={role}>{escape_tags(text)}</turn>\n"] if text else []
        if (tokens := tokens - estimate_tokens(text)) <= 0:
            break
    return "".join(reversed(turns))


def format_draft(
    draft: "Draft",
    targets: Sequence[Segment],
    context_chars: int,
    edits: Edits | None = None,
    *,
    shows_originals: bool = False,
    is_numbered: bool = True,
) -> str:
    """Format `targets` in <n> tags, with `context_chars` of the draft on either side and with `edits` applied.

    While the draft is being written, the text after `targets` is omitted, so that timing never changes a prompt.
    """
    text, segments = draft.text, draft.segments
    numbers = {target.span: number for number, target in enumerate(targets, 1) if is_numbered}
    lookahead = context_chars if edits is not None or draft.request.draft is not None else 0
    pieces, offset, edits = [], draft.start, edits or {}
    for target in targets:
        first = draft.find_index(max(offset, target.span[0] - context_chars))
        last = bisect_left(segments, target.span[1] + lookahead + 1, key=lambda segment: segment.span[1])
        for index, segment in enumerate(segments[first:last], first):
            previous_end = segments[index - 1].span[1] if index else 0
            if previous_end > offset:  # segments are omitted here
                pieces += [f"\n{escape_tags(segment.label)}" if segment.label else "", "\n[…]\n"]
                offset = max(text.rfind("\n", 0, segment.span[0]) + 1, previous_end)
            current = escape_tags(edits.get(segment.span, segment.text))
            original = f"<was>{escape_tags(segment.text)}</was>" if shows_originals and segment.span in edits else ""
            tagged = f"<{number}>{current}</{number}>" if (number := numbers.get(segment.span)) else current
            pieces += [escape_tags(text[offset : segment.span[0]]), original, tagged]
            offset = segment.span[1]
    if lookahead and draft.request.draft and offset == segments[-1].span[1]:
        pieces.append(escape_tags(text[offset:]))  # trailing syntax, such as a JSON brace
    return f"<draft>\n{''.join(pieces).strip()}\n</draft>\n"


def _format_message(message: BaseMessage) -> str:
    calls = message.tool_calls if isinstance(message, AIMessage) else []
    lines = (f"\ncalls {call['name']}({json.dumps(call['args'], ensure_ascii=False, default=str)})" for call in calls)
    return get_message_text(message) + "".join(lines)
