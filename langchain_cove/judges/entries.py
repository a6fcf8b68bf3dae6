"""Converting the entries of a judge's reply to results, and deciding which `supported` verdicts are retried."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from langchain_core.exceptions import OutputParserException

from langchain_cove.evidence.quotes import find_quotes
from langchain_cove.evidence.sources import Source
from langchain_cove.judges.base import JudgeResult, Statement
from langchain_cove.judges.parsing import VerdictEntry, has_all_numbers
from langchain_cove.verification.context import Draft
from langchain_cove.verification.result import Span

_USER_ONLY = "a pass quotes only the user: pass it only if it restates their own case, and not a premise or hearsay"


@dataclass
class EntryVerifier:
    """Checks the quotes of the entries about `draft`, and records the statements that it has had retried."""

    draft: Draft
    _doubted: set[tuple[Span, str]] = field(default_factory=set, init=False)

    def verify_entry(
        self, statement: Statement, entry: VerdictEntry, sources: Sequence[Source], needs_quotes: bool
    ) -> JudgeResult:
        """Locate the quotes of `entry` in `sources`. A doubtful `supported` verdict raises once, to trigger a retry."""
        cited = self.draft.get_cited_numbers(statement.text) if needs_quotes else None
        result = entry.locate_quotes(statement.text, sources, needs_quotes, cited)
        if needs_quotes:
            self._raise_doubt_once(statement, entry.find_doubt(statement.text, self.draft.request.query))
        return result

    def verify_segment_entry(self, statement: Statement, entry: VerdictEntry, sources: Sequence[Source]) -> JudgeResult:
        """Run `verify_entry`, also accepting quotes from the user's messages.

        A `supported` verdict that quotes only the user is retried once, and every number in `statement` must occur in
        those messages.
        """
        user_messages = self.draft.request.user_messages
        quotes = [] if entry.verdict == "admits_gap" else entry.quotes
        in_messages = set(quotes) - set(find_quotes(quotes, user_messages)[1])
        from_user = set(find_quotes(in_messages, sources)[1])
        is_user_only = entry.verdict == "supported" and from_user and from_user >= set(entry.quotes)
        if is_user_only and has_all_numbers(statement.text, [message.text for message in user_messages]):
            self._raise_doubt_once(statement, _USER_ONLY)
            return entry.locate_quotes(statement.text, user_messages, needs_quotes=True)
        entry = entry.model_copy(update={"quotes": [quote for quote in entry.quotes if quote not in from_user]})
        return self.verify_entry(statement, entry, sources, needs_quotes=True)

    def _raise_doubt_once(self, statement: Statement, doubt: str | None) -> None:
        """Raise `OutputParserException(doubt)` to trigger a retry, at most once per statement."""
        if doubt and (key := (statement.segment.span, statement.text)) not in self._doubted:
            self._doubted.add(key)
            raise OutputParserException(doubt)
