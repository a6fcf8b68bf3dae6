"""Reply parsing: text extraction, reasoning removal, completeness checks and strict JSON."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from langchain_core.exceptions import OutputParserException
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.output_parsers import PydanticOutputParser
from langchain_core.outputs import Generation
from pydantic import BaseModel, ValidationError

from langchain_cove.language import SENTENCE_ENDS
from langchain_cove.runtime.errors import CallError, Refusal

CACHEABLE_PREFIX = "cacheable_prefix"
"""A key of a message's `additional_kwargs`: the number of leading characters that a provider may cache."""
EXPECTED_REPLY = "expected_reply"
"""A key of `additional_kwargs`, with the value "line" or "json", that lets the embedded model stop early."""

_REASONING_TAGS = ("think", "thinking", "reasoning")
_OPENS_REASONING = re.compile(rf"\s*<({'|'.join(_REASONING_TAGS)})>", re.IGNORECASE)
_CLOSES_REASONING = re.compile(rf"</({'|'.join(_REASONING_TAGS)})>", re.IGNORECASE)
_REASON_FIELDS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
# Concatenating stream chunks repeats a finish reason that several of them carry.
_COMPLETE_REASON = re.compile(
    r"(stop|stop_sequence|end_turn|eos|eos_token|finish|completed?|tool_calls?|tool_use|function_call)+"
)
_REFUSAL_REASONS = {"content_filter", "refusal", "safety", "guardrail_intervened"}


def get_finish_reason(message: BaseMessage) -> str:
    reasons = (message.response_metadata.get(field) for field in _REASON_FIELDS)
    return next((reason.lower() for reason in reasons if reason and isinstance(reason, str)), "")


def is_complete(message: BaseMessage) -> bool:
    """Check the finish reason. Only a provider's stream must have one, since fakes and manual messages have none."""
    if reason := get_finish_reason(message):
        return bool(_COMPLETE_REASON.fullmatch(reason))
    return not (isinstance(message, AIMessageChunk) and "model_provider" in message.response_metadata)


def get_message_text(message: BaseMessage) -> str:
    """Return `message.text`, with a paragraph break between blocks that no whitespace separates.

    A model may start a new block in mid-word, as for a citation, so its blocks get a break only between sentences.
    """
    parts, stream = [""], TextStream()
    for block in [message.content] if isinstance(message.content, str) else message.content:
        if text := stream.extract_text([block]):
            boundary = parts[-1][-1:] + text[0]
            is_unseparated = len(boundary) == 2 and not any(map(str.isspace, boundary))
            is_between_sentences = boundary[0] in SENTENCE_ENDS and boundary[-1].isupper()
            if is_unseparated and (is_between_sentences or not isinstance(message, AIMessage)):
                parts.append("\n\n")
            parts.append(text)
    return "".join(parts)


class TextStream:
    """Extracts the text of a reply's chunks, with a paragraph break at each server-side tool call."""

    def __init__(self) -> None:
        self._has_text, self._separator = False, ""

    def extract_text(self, content: str | list[Any]) -> str:
        extracted = ""
        for block in [content] if isinstance(content, str) else content:
            kind, text = ("text", block) if isinstance(block, str) else (block.get("type"), block.get("text"))
            if kind == "text" and text and isinstance(text, str):
                extracted, self._has_text, self._separator = extracted + self._separator + text, True, ""
            elif self._has_text and any(word in str(kind) for word in ("tool", "_call")):
                self._separator = "\n\n"
        return extracted


@dataclass(frozen=True)
class Reply:
    """The text of a model's reply, and whether it ended prematurely."""

    text: str
    is_truncated: bool = False

    @classmethod
    def from_output(cls, output: Any) -> "Reply":
        """Convert the `output` of any Runnable. Raise `Refusal` if the provider flags one."""
        if isinstance(output, str):
            return cls(output)
        if not isinstance(output, BaseMessage):
            raise CallError(f"the model returned {type(output).__name__}, not text or a message")
        reasons = {get_finish_reason(output), output.response_metadata.get("normalized_finish_reason")}
        blocks = output.content if isinstance(output.content, list) else []
        if (
            reasons & _REFUSAL_REASONS
            or output.additional_kwargs.get("refusal")
            or any(isinstance(block, dict) and block.get("type") == "refusal" for block in blocks)
        ):
            raise Refusal("the model refused to answer")
        return cls(get_message_text(output), is_truncated=not is_complete(output))


def get_complete_text(reply: Reply) -> str:
    """Return `reply.text`, or raise `OutputParserException` if it is empty or truncated."""
    if reply.is_truncated:
        raise OutputParserException("the reply was cut off")
    if not reply.text:
        raise OutputParserException("the reply was empty")
    return reply.text


def strip_reasoning(text: str) -> str:
    """Return the text after the reasoning. The opening tag may be absent, since some chat templates supply it."""
    text = _CLOSES_REASONING.split(text)[-1]
    return "" if _OPENS_REASONING.match(text) else text.strip()


def find_reasoning_end(text: str) -> int | None:
    """Return the end offset of leading reasoning. A closing tag inside a sentence, quotes or code is literal text."""
    closing = _CLOSES_REASONING.search(text)
    if not closing:
        return None
    before = text[: closing.start()]
    is_mention = before.endswith((" ", "`", "'", '"', "(")) or before.count("```") % 2 or f"<{closing[1]}>" in before
    return closing.end() if _OPENS_REASONING.match(text) or not is_mention else None


def strip_leading_reasoning(text: str) -> str:
    """Return the part of a possibly partial reply that cannot be reasoning. Later tags are literal text."""
    if _OPENS_REASONING.match(text):
        closing = _CLOSES_REASONING.search(text)
        return text[closing.end() :].lstrip() if closing else ""
    text = text.lstrip()
    return "" if any(f"<{tag}>".startswith(text[:12].lower()) for tag in _REASONING_TAGS) else text


def escape_line(text: str) -> str:
    """Collapse `text` to one prompt line, and escape chat-template tokens."""
    return " ".join(text.split()).replace("<|", "< |")


Schema = TypeVar("Schema", bound=BaseModel)

_MAX_OBJECTS = 200
_ESCAPE = re.compile(r'(\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})|\\(\'?)')


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object. `json` would keep only the last value of a duplicate key."""
    if duplicates := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise OutputParserException(f"the reply's JSON has the key {duplicates[0]!r} more than once")
    return dict(pairs)


_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_reject_duplicate_keys)


class StrictJsonParser(PydanticOutputParser[Schema]):
    """Extracts JSON from prose and code fences. Unlike its base class, it never completes truncated JSON."""

    def parse_result(self, result: list[Generation], *, partial: bool = False) -> Schema:
        # Models write invalid JSON escapes: \' becomes ', and \* keeps its backslash.
        text = _ESCAPE.sub(lambda match: match[1] or match[2] or r"\\", strip_reasoning(result[0].text))
        objects = list(self._find_objects(text))
        candidates = [value for value in objects if value.model_dump()] or objects  # Prose may contain a stray {}.
        if not candidates or any(value != candidates[0] for value in candidates):
            problem = "several different answers" if candidates else "no JSON of the form asked for"
            raise OutputParserException(f"the reply holds {problem}: {text[:80]!r}", llm_output=text)
        return candidates[0]

    def _find_objects(self, text: str) -> Iterator[Schema]:
        offset = 0
        for _ in range(_MAX_OBJECTS):
            if (offset := text.find("{", offset)) < 0:
                return
            try:
                value, offset = _DECODER.raw_decode(text, offset)
                yield self.pydantic_object.model_validate(value)
            except ValidationError:
                continue
            except OutputParserException:
                raise
            except (ValueError, RecursionError):
                if re.match(r'\{\s*(?:"|$)', text[offset : offset + 200]):
                    raise OutputParserException("the reply's JSON is broken or cut off", llm_output=text) from None
                offset += 1

    def parse_reply(self, reply: Reply) -> Schema:
        return self.parse(get_complete_text(reply))
