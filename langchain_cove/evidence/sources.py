"""The `Source` type, its token count, and conversion of retriever and search tool output to sources."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.runnables import Runnable, RunnableBinding
from langchain_core.tools import BaseTool
from pydantic import ConfigDict

from langchain_cove.runtime.context_window import estimate_tokens
from langchain_cove.runtime.errors import CallError, InputError, redact_provider_message
from langchain_cove.runtime.stored import StoredModel

Evidence = Runnable[Any, Any]

_TEXT_KEYS = ("page_content", "text", "snippet", "body", "content")
_URI_KEYS = ("source", "url", "link", "href")
_METADATA_KEYS = ("id", "type", "metadata", "score", "distance", "embedding", "vector")
# Date metadata keys after `_DATE_KEY_AFFIX` is stripped, in order of precedence. The key "date" becomes "".
_DATE_KEYS = (
    *("updated", "update", "modified", "modification", "mod", "edited", "revised"),
    *("", "published", "publish", "publication", "pub", "issued", "created", "creation", "create"),
)
_DATE_KEY_AFFIX = re.compile(r"^(?:article|dc|dcterms|og)?(?:date)?(?:last)?|(?:at|on|date|time|datetime)$")
_MAX_DATE_CHARS = 64
_SOURCE_OVERHEAD_TOKENS = 12


class Source(StoredModel):
    """A passage of evidence.

    In a result, a `text` of over 1,500 characters is reduced to the passages around its `quotes`.

    Attributes:
        text: The passage. A short first line is its title.
        source: Its URL, file name or other origin.
        quotes: The substrings of `text` that decided a claim.
        quote_spans: The `(start, end)` offsets in `text` of each of `quotes`. Empty in a result that 0.1.0 saved.
        number: Its number in a marker such as [2]: the 1-based index in `context` or in a result's `references`.
        date: When it was last updated or else published, as its metadata states. A `datetime` is in ISO 8601 format.
            The model sees it, so that it can tell which source supersedes another.
    """

    model_config = ConfigDict(frozen=True)

    text: str
    source: str
    quotes: list[str] = []
    quote_spans: list[tuple[int, int]] = []
    number: int | None = None
    date: str | None = None

    def __hash__(self) -> int:
        return hash((self.text, self.source))


def set_quote_spans(source: Source, spans: Sequence[tuple[int, int]]) -> Source:
    """Return a copy of `source` whose `quote_spans` are `spans` and whose `quotes` are the text at those spans."""
    quotes = [source.text[start:end] for start, end in spans]
    return source.model_copy(update={"quotes": quotes, "quote_spans": list(spans)})


def count_source_tokens(sources: Iterable[Source]) -> int:
    """Estimate the tokens that `sources` take in a prompt, including their tags."""
    return sum(estimate_tokens(source.text) + _SOURCE_OVERHEAD_TOKENS for source in sources)


def pack_sources(sources: Iterable[Source], token_budget: int) -> Iterator[list[Source]]:
    """Group `sources`, in order, into batches of at most `token_budget` tokens. A larger source is its own batch."""
    batch, batch_tokens = list[Source](), 0
    for source in sources:
        token_count = count_source_tokens([source])
        if batch and batch_tokens + token_count > token_budget:
            yield batch
            batch, batch_tokens = [], 0
        batch.append(source)
        batch_tokens += token_count
    if batch:
        yield batch


def validate_evidence(evidence: Any) -> Evidence | None:
    if evidence is not None and not isinstance(evidence, Runnable):
        raise InputError(
            f"evidence must be a retriever or a search tool, not {type(evidence).__name__}: "
            "use .as_retriever() for a vector store, FolderEvidence(path) for a directory, and context= for documents"
        )
    return evidence


def build_search_input(evidence: Evidence, query: str) -> Any:
    """Return the input for `evidence`: `query`, or a tool call with `query` if `evidence` is a tool.

    A tool returns its artifact and error status only if it is invoked with a tool call.
    """
    while isinstance(evidence, RunnableBinding):
        evidence = evidence.bound
    if not isinstance(evidence, BaseTool):
        return query
    argument = "query" if "query" in evidence.args else next(iter(evidence.args), "query")
    return {"type": "tool_call", "id": "search", "name": evidence.name, "args": {argument: query}}


def read_sources(output: Any, origin: str) -> list[Source]:
    """Convert the `output` of a search to sources. `origin` is the default for a result with no URI.

    A record with an address (`source`, `url`, `link` or `href`) is a search hit, whose `title` and text
    (`page_content`, `text`, `snippet`, `body` or `content`) are read. Any other record is read field by field, except
    for store fields such as `id` and `score` beside a text. Of a record with a list under `results` or `documents`,
    only that list is read. A record with an `error` is a failed search.
    """
    match output:
        case None | "":
            return []
        # Clear any quotes, which belong to a claim of an earlier run.
        case Source():
            return [set_quote_spans(output, []) if output.quotes else output]
        case ToolMessage(status="error"):
            raise CallError(f"the search failed: {redact_provider_message(output.text)}")
        case ToolMessage(artifact=list(hits)) if all(isinstance(hit, Document | Source | Mapping) for hit in hits):
            return read_sources(hits, origin)
        case BaseMessage():
            with suppress(ValueError, RecursionError):  # a tool's lists and dicts arrive as JSON text
                return read_sources(json.loads(output.text), origin)
            return read_sources(str(output.text), origin)
        case Document():
            return read_sources({"page_content": output.page_content, "metadata": output.metadata}, origin)
        case list() | tuple():
            return list(dict.fromkeys(source for item in output for source in read_sources(item, origin)))
        case Mapping():
            return _read_record(output, origin)
    text = str(output).strip()
    return [Source(text=text, source=origin)] if text else []


def _read_record(record: Mapping[str, Any], origin: str) -> list[Source]:
    if record.get("error"):
        raise CallError(f"the search failed: {redact_provider_message(str(record['error']))}")
    if nested := [record[key] for key in ("results", "documents") if isinstance(record.get(key), list)]:
        return read_sources(nested, origin)
    fields = {**record["metadata"], **record} if isinstance(record.get("metadata"), Mapping) else record
    uri = next((str(fields[key]) for key in _URI_KEYS if fields.get(key)), None)
    text = _format_record(record, is_search_hit=uri is not None)
    title = " ".join(str(fields.get("title") or "").split())
    if title and text.strip() and not text.lstrip("# ").startswith(title):
        text = f"{title}\n{text}"
    return [Source(text=text.strip(), source=uri or origin, date=read_date(fields))] if text.strip() else []


def read_date(fields: Mapping[Any, Any]) -> str | None:
    """Return the date on which the metadata `fields` say that a document was last updated, or else published."""
    dates: dict[str, str] = {}
    for key, value in fields.items():
        letters = re.sub("[^a-z]", "", str(key).lower())
        name = _DATE_KEY_AFFIX.sub("", letters)
        if name in _DATE_KEYS and (name or "date" in letters) and (formatted := _format_date(value)):
            dates.setdefault(name, formatted)
    return next((dates[name] for name in _DATE_KEYS if name in dates), None)


def _format_date(value: Any) -> str | None:
    if isinstance(value, date):
        return (value.date() if isinstance(value, datetime) and value.time() == time() else value).isoformat()
    is_date = isinstance(value, str) and len(value) <= _MAX_DATE_CHARS and any(map(str.isdigit, value))
    return " ".join(value.split()) if is_date else None


def _format_record(record: Mapping[str, Any], is_search_hit: bool) -> str:
    """Return the text field of `record`. Unless `is_search_hit`, append its other fields, such as a price.

    A record without a text field is formatted as `key: value` lines.
    """
    if record.keys().isdisjoint(_TEXT_KEYS):
        return "\n".join(f"{key}: {value}" for key, value in record.items())
    fields = {key: value for key, value in record.items() if value is not None and str(value).strip()}
    text = next((str(fields.pop(key)) for key in _TEXT_KEYS if key in fields), "")
    lines = [f"{key}: {value}" for key, value in fields.items() if key not in (*_METADATA_KEYS, "title")]
    return text if is_search_hit else "\n".join([text, *lines]).strip()
