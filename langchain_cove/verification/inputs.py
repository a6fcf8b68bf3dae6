"""Parsing every accepted form of input into a `Request`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, NotRequired

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable
from pydantic import BaseModel, WrapValidator
from typing_extensions import TypedDict

from langchain_cove.document.json_schema import read_schema, serialize_draft, validate_draft
from langchain_cove.evidence.messages import (
    extract_sources,
    get_tool_result_subjects,
    has_unread_attachment,
    is_generated_summary,
)
from langchain_cove.evidence.sources import Source, read_sources
from langchain_cove.runtime.errors import CallError, InputError
from langchain_cove.runtime.parsing import get_message_text

if TYPE_CHECKING:
    from langchain_cove.verification.questions import ListRequest

# The names under which RAG chains and evaluation sets store each field.
FIELD_ALIASES = {
    "query": ("query", "question", "input", "user_input"),
    "draft": ("draft", "answer", "response"),
    "context": ("context", "documents", "contexts", "retrieved_contexts"),
    "chat_history": ("chat_history",),
    "schema": ("schema",),
}


def resolve_field_aliases(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields that are not None under their canonical names. Raises for a conflict or an unknown name."""
    fields: dict[str, Any] = {}
    for field_name, names in FIELD_ALIASES.items():
        present = [name for name in names if values.get(name) is not None]
        if other := next((name for name in present[1:] if values[name] != values[present[0]]), None):
            raise InputError(f"{present[0]} and {other} are two names for one field, and their values differ")
        if present:
            fields[field_name] = values[present[0]]
    # A RAG chain's output has an answer, sources, and any other inputs. Elsewhere an unknown name is a typo.
    unknown = sorted(map(str, values.keys() - {name for names in FIELD_ALIASES.values() for name in names}))
    if unknown and not fields.keys() >= {"draft", "context"}:
        raise InputError(f"unknown input field {unknown[0]!r}: the fields are {', '.join(FIELD_ALIASES)}")
    return fields


MAX_DRAFT_CHARS = 500_000
MAX_CONTEXT_CHARS = 20_000_000


class VerificationInput(TypedDict):
    """The fields of a dict input."""

    query: NotRequired[str]
    draft: NotRequired[str | dict[str, Any] | None]
    context: NotRequired[str | list[str | Document] | None]
    chat_history: NotRequired[list[AnyMessage]]
    schema: NotRequired[dict[str, Any]]


def _validate_unchanged(input: Any, _: object) -> Any:
    """Validate `input` without pydantic's coercion, which drops unknown fields silently and crashes on a list."""
    read_request(input)
    return input


@dataclass(frozen=True)
class DraftRequest:
    """An input whose draft `llm` writes, instead of the chain's own model."""

    input: "Input"
    llm: Runnable[Any, Any]


Input = str | VerificationInput | Mapping[str, Any] | BaseModel | Sequence[Any] | DraftRequest
InputSchema = Annotated[str | VerificationInput | AIMessage | list[AnyMessage], WrapValidator(_validate_unchanged)]


@dataclass(frozen=True)
class Request:
    """One validated input."""

    query: str = ""
    chat: list[BaseMessage] = field(default_factory=list)
    """The conversation before the draft, if the input was one."""
    draft: str | AIMessage | None = None
    context: list[Source] | None = None
    chat_sources: list[Source] = field(default_factory=list)
    schema: dict[str, Any] | None = None
    retrieved: list[Source] | None = None
    """The search results that the draft was written from, if it was."""
    list_request: "ListRequest | None" = None
    """The result of `get_list_request`, if drafting needed it."""

    @cached_property
    def source_titles(self) -> dict[str, str]:
        return get_tool_result_subjects(self.chat)

    @cached_property
    def has_unread_attachment(self) -> bool:
        return any(map(has_unread_attachment, self.chat))

    @cached_property
    def user_messages(self) -> list[Source]:
        texts = [self.query, *(str(turn.text) for turn in self.chat if _is_from_user(turn))]
        return [Source(text=text, source="user") for text in texts]


def read_request(input: Input) -> Request:
    try:
        return _validate_request(_parse_input(input))
    except RecursionError as error:
        raise InputError("the input is nested too deeply") from error


def _parse_input(input: Input) -> Request:
    if isinstance(input, str):
        return Request(query=input)
    if isinstance(input, DraftRequest):
        return _parse_input(input.input)
    if convert := getattr(input, "to_verification_input", None):  # a `Ranking`, whose package this one does not import
        return _parse_input(convert())
    if isinstance(input, Mapping):
        return _parse_fields(input)
    if isinstance(input, PromptValue):
        return parse_chat(input.to_messages())
    if isinstance(input, BaseMessage | list | tuple):
        return parse_chat([input] if isinstance(input, BaseMessage) else input)
    if isinstance(input, BaseModel):  # a structured output
        return _parse_fields({"draft": input})
    raise InputError(f"expected a query, a dict with query or draft, or messages, not {type(input).__name__}")


def _validate_request(request: Request) -> Request:
    if request.draft is None and not request.query.strip():
        raise InputError("the query is empty")
    draft = request.draft.text if isinstance(request.draft, AIMessage) else request.draft
    if draft is not None and not draft.strip():
        raise InputError("the draft is empty")
    validate_draft_size(len(draft or ""))
    if request.schema is not None:
        validate_draft(request.schema, draft or "")
    if re.search("[\ud800-\udfff]", request.query + (draft or "")):
        raise InputError("the text is not valid Unicode: it holds a lone surrogate")
    turns = [str(message.text) for message in request.chat] or [request.query]
    _validate_context_size([*turns, *(source.text for source in request.context or [])])
    return request


def _validate_context_size(texts: Iterable[str]) -> None:
    if sum(map(len, texts)) > MAX_CONTEXT_CHARS:
        raise InputError(f"the query and its context are past the limit of {MAX_CONTEXT_CHARS:,} characters")


def validate_draft_size(char_count: int) -> None:
    if char_count > MAX_DRAFT_CHARS:
        raise InputError(f"the draft is past the limit of {MAX_DRAFT_CHARS:,} characters: check it in parts")


def read_context(documents: Any) -> list[Source] | None:
    if documents is None:
        return None
    if isinstance(documents, Runnable) or hasattr(documents, "as_retriever"):
        raise InputError(f"context takes documents, not {type(documents).__name__}: pass a retriever as evidence=")
    try:
        numbered = enumerate(documents if isinstance(documents, list | tuple) else [documents], 1)
        sources = [
            source.model_copy(update={"number": number})
            for number, document in numbered
            for source in read_sources(document, "context")
        ]
    except RecursionError as error:
        raise InputError("the context is nested too deeply") from error
    except CallError as error:
        raise InputError(f"context holds an error, not documents: {error}") from error
    _validate_context_size(source.text for source in sources)
    return sources


def _parse_fields(fields: Mapping[str, Any]) -> Request:
    if "messages" in fields:  # a graph's state, whose other fields may be left from an earlier turn
        context = resolve_field_aliases({name: fields.get(name) for name in FIELD_ALIASES["context"]}).get("context")
        request, draft = parse_chat(fields["messages"]), fields.get("draft")
        draft = request.draft or (draft if isinstance(draft, str) and draft else None)
        return replace(request, draft=draft, context=read_context(context))
    if fields.get("type") == "StringPromptValue":  # a prompt, as it arrives over HTTP
        return parse_chat([("user", fields.get("text"))])
    if fields.get("type") == "ai":  # a message, as it arrives over HTTP
        return parse_chat([fields])
    fields = resolve_field_aliases(fields)
    query, draft, schema = fields.get("query", ""), fields.get("draft"), fields.get("schema")
    if not isinstance(query, str):
        raise InputError(f"query must be text, not {type(query).__name__}")
    if isinstance(draft, dict | BaseModel) and not isinstance(draft, BaseMessage):
        draft, schema = serialize_draft(draft), schema or (type(draft) if isinstance(draft, BaseModel) else None)
    if not isinstance(draft, str | AIMessage | None):
        raise InputError(f"draft must be text, an AIMessage or a JSON object, not {type(draft).__name__}")
    if not isinstance(history := fields.get("chat_history", []), list | tuple):
        raise InputError(f"chat_history must be a list of messages, not {type(history).__name__}")
    request = parse_chat([*history, *[HumanMessage(query)] * bool(query), AIMessage("")]) if history else Request(query)
    return replace(
        request,
        draft=draft,
        context=read_context(fields.get("context")),
        schema=None if schema is None else read_schema(schema),
    )


def _is_from_user(message: BaseMessage) -> bool:
    return isinstance(message, HumanMessage) and not is_generated_summary(message)


def parse_chat(values: Sequence[Any]) -> Request:
    """Convert messages to a `Request`, whose `query` may be empty, unlike that of `read_request`."""
    try:
        chat = convert_to_messages(values)
    except (ValueError, TypeError, KeyError, NotImplementedError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"the input is not a list of messages: {cause}") from error
    draft = chat[-1] if chat and isinstance(chat[-1], AIMessage) else None
    query = next((get_message_text(message) for message in reversed(chat) if _is_from_user(message)), "")
    sources = [source for message in chat for source in extract_sources(message)]
    _validate_context_size(source.text for source in sources)
    return Request(query, chat[:-1] if draft else chat, draft, chat_sources=sources)
