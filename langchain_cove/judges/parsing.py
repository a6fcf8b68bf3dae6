"""The one parser for a judge's reply, and the check of its quotes against the sources.

An entry is a verdict, or a JSON object with the verdict as the key of its quotes: `{"refuted": ["quote"], "fix": "…"}`.
The reply about a batch is a JSON object that maps each statement's number to its entry, and may have the keys
`issues` and `list`.
"""

import json
import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, get_args

from langchain_core.exceptions import OutputParserException
from pydantic import BaseModel, BeforeValidator, Field, ValidationError, WrapValidator, model_validator

from langchain_cove.document.segments import Segment
from langchain_cove.evidence.quotes import find_quotes
from langchain_cove.evidence.sources import Source
from langchain_cove.judges.base import Issue, JudgeResult, RawVerdict
from langchain_cove.runtime.parsing import Reply, StrictJsonParser, get_complete_text
from langchain_cove.verification.events import ListStatus
from langchain_cove.verification.formatting import number_sources

Rewrite = Annotated[str, BeforeValidator(lambda value: value if isinstance(value, str | None) else json.dumps(value))]
"""A segment's new text. For a JSON value, a model may return the value itself."""

MAX_REASON_CHARS = 400
_SYNONYMS = {"not_supported": "unsupported", "partially_supported": "partial", "contradicted": "refuted"}
_VERDICT = "|".join(word.replace("_", "[-_ ]") for word in [*_SYNONYMS, *get_args(RawVerdict)])
# Matches a verdict only as a whole clause or a clause's end, so not in "a partial eclipse" or "Supported? No".
_OPENING_VERDICT = re.compile(
    rf"(?im)^\W*(?:(?:final )?(?:verdict|answer)\W+|the claim is\W+)?({_VERDICT})"
    r"[*_\"]*(?=\s*(?:$|[.,;!(\[—–]|- |:(?!\W*(?:no|false)\b))| (?:by|because|as) )"
)
_CLOSING_VERDICT = re.compile(rf"(?im)\b({_VERDICT}|partially|in part|false)\W*(?:$|[.,;!])")
_QUOTATION = re.compile(r'(?im)^\W*quotes?\s*\d*\**:\**[ \t]*(.+)$|["“]([^"“”\n]+)["”]')
_NUMBERED = re.compile(r"^\s*\[(\d{1,6})\]\s*(?=\S)")
_ELISION = re.compile(r"\w\W*(?:\.{3}|…)\W*\w")
_AMOUNT = re.compile(r"([$€£¥]?)(\d+(?:[.,]\d+)*)[ -]?(%|[^\W\d]+|)")


class VerdictEntry(BaseModel):
    """One statement's entry in a judge's reply."""

    verdict: RawVerdict
    quotes: list[str] = []
    fix: Rewrite | None = None
    ask: list[str] = []
    why: Annotated[str, BeforeValidator(lambda value: str(value or ""))] = ""

    @model_validator(mode="before")
    @classmethod
    def _normalize(cls, value: Any) -> Any:
        """Also accept `{"verdict": …, "quotes": …}`, and a verdict that is followed by an explanation."""
        fields = _parse_verdict_text(value) if isinstance(value, str) else value
        if not isinstance(fields, dict):
            return fields
        keys = [key for key in fields if _normalize_verdict(key) in get_args(RawVerdict)]
        keys = [key for key in keys if fields[key] not in (False, "no", "false")]
        if "verdict" in fields and {*map(_normalize_verdict, keys)} - {_normalize_verdict(str(fields["verdict"]))}:
            raise ValueError("the entry has two verdicts")
        if len(keys) == 1 and "verdict" not in fields:
            quotes = fields[keys[0]]
            fields = {"quotes": quotes if isinstance(quotes, list | str) else None, **fields, "verdict": keys[0]}
        lists = {key: [item] if isinstance(item := fields.get(key) or [], str) else item for key in ("quotes", "ask")}
        return {**fields, **lists, "verdict": _normalize_verdict(str(fields.get("verdict")))}

    def locate_quotes(
        self, claim: str, sources: Sequence[Source], needs_quotes: bool, cited: set[int] | None = None
    ) -> JudgeResult:
        """Locate this entry's quotes in `sources`, and return the result.

        Raises `OutputParserException` if the quotes that the verdict requires are absent, too short or not found, or if
        a `supported` verdict has no quote from one of the `cited` source numbers.
        """
        quotes = self.quotes
        if self.verdict == "admits_gap" and needs_quotes:
            admissions = set(quotes) - set(find_quotes(quotes, [Source(text=claim, source="draft")])[1])
            if not any(map(_is_informative, admissions)):
                raise OutputParserException("admits_gap needs a quote of the unit's own words that admit the gap")
            quotes = [quote for quote in quotes if quote not in admissions]
        quoted, missing = find_numbered_quotes(quotes, sources, claim, cited)
        if self.verdict in ("supported", "admits_gap") and needs_quotes and missing:
            raise OutputParserException(f"the quote {missing[0][:80]!r} is in no source")
        if self.verdict == "supported" and needs_quotes:
            if not quoted:
                raise OutputParserException("a pass came with no quote from a source")
            if _is_informative(claim) and not any(_is_informative(_NUMBERED.sub("", quote)) for quote in quotes):
                raise OutputParserException(f"the quote {quotes[0]!r} is too short to support anything")
        for number in sorted(cited or ()) if self.verdict == "supported" else ():
            if not find_numbered_quotes(quotes, [source for source in sources if source.number == number], claim)[0]:
                raise OutputParserException(f"a unit that cites [{number}] passed with no quote from such a source")
        questions, reason = tuple(filter(str.strip, self.ask)), " ".join(self.why.split())[:MAX_REASON_CHARS]
        return JudgeResult(self.verdict, tuple(quoted), fix=self.fix, questions=questions, reason=reason or None)

    def find_doubt(self, claim: str, query: str) -> str | None:
        """Return why to retry a `supported` verdict (an elided quote, an unrelated word, another amount), or None.

        An amount that the user gave in `query`, or that the entry's `why` derives, raises no doubt.
        """
        if self.verdict != "supported":
            return None
        if elided := next((quote for quote in self.quotes if _ELISION.search(quote)), None):
            return f"the quote {elided[:80]!r} leaves out words that may change its meaning"
        words = _NUMBERED.sub("", self.quotes[0]).split() if len(self.quotes) == 1 and " " in claim else []
        if len(words) == 1 and words[0].isascii() and words[0].isalpha() and words[0].lower() not in claim.lower():
            return f"the quote {words[0][:80]!r} is one word that the unit does not have"
        claimed, quoted = _extract_amounts(claim), _extract_amounts(" ; ".join(self.quotes))
        for number, unit in sorted(claimed):
            others = sorted(other for other, other_unit in quoted - claimed if other_unit == unit)
            is_derived = others and any(map(str.isdigit, self.why))
            if others and not is_derived and number not in {other for other, _ in quoted | _extract_amounts(query)}:
                return f"a unit says {number} where its quote says {others[0]} ({unit}): pass it only if that follows"
        return None


class IssueEntry(BaseModel):
    """One element of a reply's `issues`. As in a `VerdictEntry`, the kind is the key of the quotes."""

    kind: Literal["omission", "unanswered", "conflict", "misleading"]
    quotes: list[str]
    why: str = Field(pattern=r"\S")
    fix: dict[int, Rewrite] = {}

    @model_validator(mode="before")
    @classmethod
    def _normalize(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        kind = value.get("kind") or next((key for key in value if key not in cls.model_fields), None)
        quotes = value.get("quotes") or value.get(str(kind)) or []
        return {
            **value,
            "kind": kind,
            "quotes": [quotes] if isinstance(quotes, str) else quotes,
            "fix": value.get("fix") or {},
        }


def _discard_invalid_value(value: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(value)
    except ValidationError:
        return None


class BatchReply(BaseModel):
    """The reply about a batch. An invalid field becomes None without invalidating the others."""

    root: dict[int, Annotated[VerdictEntry | None, WrapValidator(_discard_invalid_value)]]
    issues: Annotated[list[IssueEntry] | None, WrapValidator(_discard_invalid_value)] = None
    list_status: Annotated[ListStatus | None, WrapValidator(_discard_invalid_value)] = None

    @model_validator(mode="before")
    @classmethod
    def _group_entries(cls, value: Any) -> Any:
        keys = [key for key in value if key.strip().isdecimal()]
        if not (keys or "issues" in value) or len(set(map(int, keys))) < len(keys):
            raise ValueError("expected one entry for each number")
        status = (value["list"] or "not_requested") if "list" in value else None
        return {"root": {key: value[key] for key in keys}, "issues": value.get("issues"), "list_status": status}


BATCH_PARSER = StrictJsonParser(pydantic_object=BatchReply)
_ENTRY_PARSER = StrictJsonParser(pydantic_object=VerdictEntry)


def find_numbered_quotes(
    quotes: Sequence[str], sources: Sequence[Source], claim: str, cited: set[int] | None = None
) -> tuple[Sequence[Source], list[str]]:
    """Run `find_quotes`, preferring `cited` sources and those whose number prefixes a quote, as in "[2] words"."""
    named = {int(match[1]) for match in map(_NUMBERED.match, quotes) if match} | (cited or set())
    preferred = [index for index, (number, _) in enumerate(number_sources(sources) if named else []) if number in named]
    return find_quotes([_NUMBERED.sub("", quote) for quote in quotes], sources, claim=claim, preferred=preferred)


def build_issues(
    reply: BatchReply, sources: Sequence[Source], numbered: Sequence[Segment], is_edited: bool
) -> list[Issue]:
    """Return the issues in `reply`, with their fixes keyed by the spans of the `numbered` segments.

    Raises `OutputParserException` if `reply.issues` is None or, unless `is_edited`, if an issue is `misleading` or has
    no quote found in `sources`.
    """
    if reply.issues is None:
        raise OutputParserException('the reply has no "issues" in the form asked for')
    issues = []
    for entry in reply.issues:
        quoted, _ = find_numbered_quotes(entry.quotes, sources, entry.why)
        if not is_edited and (entry.kind == "misleading" or not quoted):
            raise OutputParserException("an issue must be one of the three kinds, with a quote from a source")
        fixes = {numbered[number - 1].span: text for number, text in entry.fix.items() if 1 <= number <= len(numbered)}
        issues.append(Issue(entry.kind, " ".join(entry.why.split())[:MAX_REASON_CHARS], tuple(quoted), fixes))
    return issues


def _is_informative(text: str) -> bool:
    """Return whether `text` has a word of over 3 bytes, a digit together with a word or unit, or 4 or more digits."""
    words = re.findall(r"[^\W\d]+|[%$€£¥°]", text)
    return any(len(word.encode()) > 3 for word in words) or sum(map(str.isdigit, text)) >= (1 if words else 4)


def has_all_numbers(claim: str, texts: Sequence[str]) -> bool:
    numbers = [{match[1] for match in _AMOUNT.findall(text)} for text in (claim, " ".join(texts))]
    return numbers[0] <= numbers[1]


def _extract_amounts(text: str) -> set[tuple[str, str]]:
    """Return each number in `text` with its currency sign, or else with the word or percent sign after it."""
    matches = _AMOUNT.findall(re.sub(r"[*_]", "", text))
    return {(re.sub(r",|\.0+$", "", number), sign or unit.casefold()) for sign, number, unit in matches if sign or unit}


def parse_entry(reply: Reply) -> VerdictEntry:
    """Parse the reply about one statement. Raises `OutputParserException` unless it has exactly one verdict."""
    text = get_complete_text(reply)
    if re.search(r'\{\s*"', text):
        return _ENTRY_PARSER.parse(text)
    try:
        return VerdictEntry.model_validate(text)
    except ValueError:
        raise OutputParserException(f"the reply holds no clear verdict: {text[:80]!r}") from None


def _normalize_verdict(text: str) -> str:
    word = re.sub(r"[ -]", "_", text.strip().lower())
    return _SYNONYMS.get(word, word)


def _parse_verdict_text(text: str) -> dict[str, Any]:
    """Parse a verdict at the start of a line. It is None if ambiguous, or if `supported` is contradicted later."""
    text = text.strip().removeprefix('"').removesuffix('"') if re.fullmatch(r'\s*"[^"]*"\s*', text) else text
    prose = _QUOTATION.sub("", text)
    verdicts = set(map(_normalize_verdict, _OPENING_VERDICT.findall(prose)))
    if verdicts == {"supported"}:
        verdicts |= set(map(_normalize_verdict, _CLOSING_VERDICT.findall(prose)))
    quotes = ["".join(groups).strip() for groups in _QUOTATION.findall(text)]
    return {"verdict": verdicts.pop() if len(verdicts) == 1 else None, "quotes": quotes}
