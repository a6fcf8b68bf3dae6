"""The embedded models' inputs for one case, and the features that are computed without a model."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from langchain_cove.judges.base import Case
from langchain_cove.judges.preprocessing.excerpts import (
    SourceIndex,
    detect_prose_language,
    filter_cited_sources,
    get_source_index,
)
from langchain_cove.judges.preprocessing.numbers import NumericValue, find_missing_numbers, respell_numbers
from langchain_cove.judges.preprocessing.plain_text import (
    Line,
    format_lines,
    format_statement,
    split_lines,
    strip_markup,
)
from langchain_cove.language import detect_candidate_languages, detect_language

_MAX_SOURCE_CHARS = 9000  # above this, one excerpt per segment costs less than encoding the sources once
_LONG_EXCERPT_CHARS, _MAX_QUESTION_SOURCE_CHARS = 1200, 2400
_FALLBACK_LINE_COUNT = 5
_MAX_QUERY_CHARS, _MAX_PRECEDING_WORDS = 400, 8
_MAX_SOURCES, _MAX_TITLED_SOURCES, _MAX_WINDOWS = 5, 2, 12
_MIN_TOPIC_OVERLAP = 0.4
_MAX_SHORT_TERMS = 6
_OPENING_WORDS = 20
_LEADING_NAME = re.compile(r"\s*(?:The )?((?:[A-Z][\w-]+ ){1,4})")
_SECTION = re.compile(r"^(?=[ \t]*\S)(?:#.*\s*)?(?:(?!#)[ \t]*\S.*\n?)*", re.MULTILINE)  # a paragraph and its heading
_SUBJECT = re.compile(r"^([^:?]{1,60}?)(?:['’]s [^:?]{1,60})?: ")  # only "Ann": "Ann's prize from Oslo" adds a claim
_INLINE_CODE = re.compile(r"`([^`\n]+)`")


@dataclass(frozen=True)
class Excerpt:
    """A premise for the NLI model. `lines` match the statement, and `text` includes their neighbours."""

    text: str
    lines: list[Line]
    can_support: bool = True


@dataclass(frozen=True)
class SubjectConflict:
    """The draft is about `subject`, but the statement's words are found in a text about something else."""

    subject: str
    own_case: "PreprocessedCase"
    """The same statement, with only the texts about `subject`."""
    openings: tuple[str, str]
    """The first words of the text about `subject`, and of the other text."""
    is_titled: bool
    """Whether the other text is a whole source with a title of its own."""


class PreprocessedCase:
    """A claim as a plain `statement`, with an index of its `sources`."""

    def __init__(self, case: Case) -> None:
        self.original, sources = case, case.get("sources") or []
        self.has_sources, self.is_planned = bool(sources), "question" in case
        self.is_whole_segment = "before" in case or not self.is_planned  # a planned claim can be a part of one
        self._texts = tuple(filter_cited_sources(case["claim"], sources) or sources or [case.get("finding") or ""])
        self._titles = case.get("titles", {})
        self.sources = get_source_index(self._texts, tuple(self._titles.get(text, "") for text in self._texts))
        self._label = case.get("label") or ""
        self.statement = format_statement(case["claim"], self._label)
        self._terms = self.sources.extract_terms(self.statement)
        # NLI models are reliable on short statements, and often wrong on those that combine many facts.
        self.is_short = len(self._terms) <= _MAX_SHORT_TERMS
        self.query = " ".join((case.get("query") or "")[-_MAX_QUERY_CHARS:].split())
        self.before = strip_markup(case.get("before") or "")
        self._earlier = case.get("earlier", [self.before])
        self._code_words = " ".join(_INLINE_CODE.findall(case["claim"])).split()
        question = case.get("question") or ""
        self.subject = self._find_implied_subject(question)
        self.statement_with_subject = f"This is about {self.subject}. {self.statement}"
        self._subject_sources = self.sources.find_sources_mentioning(self.subject)
        ranked = self.sources.rank_lines(f"{self.statement} {question}")
        self._ranked = [line for line in ranked if not self._subject_sources or line.source in self._subject_sources]

    def _find_implied_subject(self, question: str) -> str:
        """Return a name that is in `question` but not in the statement: any profile could entail "He is from Leeds".

        The small-model planner prefixes its questions with the subject. Others are searched for a source's title.
        """
        names = [*_SUBJECT.findall(question), *self.sources.find_titles(question)]
        return next((name for name in names if not self.sources.extract_last_term(name) <= self._terms), "")

    @property
    def hypothesis(self) -> str:
        """The statement, with its subject if a source mentions that: a leaflet's "Take one a day" mentions none.

        A statement that shares no term with the sources gets no subject, or it would pass on the subject alone.
        """
        needs_subject = self._subject_sources and self._terms & self.sources.terms
        return self.statement_with_subject if needs_subject else self.statement

    @cached_property
    def language(self) -> str:
        """The statement's language. Detection is unreliable on a few words, so the surrounding text counts too."""
        candidate = detect_candidate_languages(self.statement)[-1]
        if candidate in (detect_language(f"{self.before} {self.query}"), self.sources.language):
            return candidate
        return detect_prose_language(self.statement)

    @property
    def is_english(self) -> bool:
        return self.language == self.sources.language == "en"

    @property
    def is_translated(self) -> bool:
        return self.language != self.sources.language

    @cached_property
    def missing_numbers(self) -> list[NumericValue]:
        """The statement's numbers that the sources lack. One that the request has, such as an age, is derivable."""
        missing = find_missing_numbers(self.statement, self.sources.text, self.language, self.sources.language)
        if not missing:  # `new_numbers` would parse the sources again
            return []
        new_spans = {number.span for number in self.new_numbers}
        return [number if number.span in new_spans else replace(number, is_derivable=True) for number in missing]

    @cached_property
    def new_numbers(self) -> list[NumericValue]:
        """The statement's numbers that neither the sources nor the request has."""
        text = f"{self.sources.text}\n{self.query}"
        return find_missing_numbers(self.statement, text, self.language, self.sources.language)

    @property
    def has_missing_literals(self) -> bool:
        """Whether the sources lack one of the statement's numbers, or a word of its inline code."""
        return self.has_missing_code or bool(self.missing_numbers)

    @property
    def has_missing_code(self) -> bool:
        return any(word not in self.sources.text + self.query for word in self._code_words)

    def find_yes_no_question(self) -> str:
        """Return the question that a yes or no answers: one in the draft, or else the request.

        Of several, it is the one that shares the most terms with the statement. A tie goes to the first at the start of
        the draft, and otherwise to the last.
        """
        if question := next((text for text in (self.before, self._label) if text.endswith("?")), ""):
            return question[-_MAX_QUERY_CHARS:]
        if len(questions := re.findall(r"[^?]+\?", self.query)) <= 1:
            return self.query
        ordered: list[str] = [text.strip() for text in (reversed(questions) if self.before else questions)]
        return max(ordered, key=lambda text: len(self._terms & self.sources.extract_terms(text)))

    def count_new_terms(self) -> int:
        """Count the statement's terms that are in neither the request nor the sources."""
        new_terms = self._terms - self.sources.terms - self.sources.extract_terms(self.query)
        return 0 if self.is_translated else len(new_terms)

    def is_on_topic(self, excerpt: Excerpt) -> bool:
        terms = self._terms | self.sources.extract_last_term(self.subject)
        overlap = terms & self.sources.extract_terms(excerpt.text)
        return self.is_translated or len(overlap) >= _MIN_TOPIC_OVERLAP * len(terms)

    def _find_other_subject(self, sources: SourceIndex, title: str) -> str | None:
        """Return the title that starts the nearest preceding text, or else the only title that those texts mention.

        Return None if the statement itself starts with a title, or if its subject could be `title`.
        """
        if title in sources.find_titles(self.statement) or sources.find_leading_title(self.statement):
            return None
        mentioned = set[str]()
        for text in [*map(strip_markup, reversed(self._earlier)), self._label, self.query]:
            mentioned.update(sources.find_titles(text))
            if title in mentioned:
                return None
            if leading_title := sources.find_leading_title(text):
                return leading_title
        return mentioned.pop() if len(mentioned) == 1 else None

    def find_subject_conflict(self, line: Line) -> SubjectConflict | None:
        """Return a conflict if the draft is about another source than that of `line`, or about another section of it.

        A source or section with no title goes by the name that it starts with.
        """
        sections = tuple(_SECTION.findall(self._texts[line.source]))
        section_index = next((index for index, text in enumerate(sections) if line.quote in text), 0)
        for texts, index in (self._texts, line.source), (sections, section_index):
            if len(texts) < 2:
                continue
            names = {text: match[1].strip() for text in texts if (match := _LEADING_NAME.match(text))}
            titles = {text: self._titles.get(text) or names.get(text, "") for text in texts}
            parts = get_source_index(texts, tuple(titles[text] for text in texts))
            source_titles = {item.source: item.subject for item in parts.lines}
            if subject := self._find_other_subject(parts, source_titles.get(index, "")):
                own_texts = [texts[source] for source, title in source_titles.items() if title == subject]
                own_case = Case(claim=self.statement, sources=own_texts, question=f"{subject}: ", titles=titles)
                openings = _format_opening(own_texts[0]), _format_opening(texts[index])
                is_titled = texts is self._texts and bool(line.subject)
                return SubjectConflict(subject, PreprocessedCase(own_case), openings, is_titled)
        return None

    def select_question_excerpt(self, question: str) -> Excerpt | None:
        """Select text to answer `question`. Short sources stay whole: "age 10" shares no term with "over 12"."""
        if not (self.has_sources and question and self.sources.lines):
            return None
        topic = f"{question} {self.statement}"
        terms, ranked = self.sources.extract_terms(topic), self.sources.rank_lines(topic)
        body_lines = [line for line in ranked if not line.is_heading]
        lines = self.sources.cover_terms(terms, body_lines)
        lines = [line for line in lines if terms & self.sources.extract_terms(line.text)]
        lines = lines or (body_lines or self.sources.lines)[:_FALLBACK_LINE_COUNT]
        if len(self.sources.text) <= _MAX_QUESTION_SOURCE_CHARS:
            return Excerpt(self.sources.text, lines)
        return Excerpt(self.sources.format_with_neighbours(lines + ranked[:3], _LONG_EXCERPT_CHARS), lines)

    def rank_windows(self, topic: str) -> list[str]:
        """Return the text of each window of the sources. Those with the lines that best match `topic` come first."""
        return list(map(format_lines, self._sort_windows(self.sources.rank_lines(topic))))

    def _sort_windows(self, ranked: list[Line]) -> list[list[Line]]:
        return sorted(self.sources.split_windows(), key=set(ranked[:3]).isdisjoint)

    def select_excerpts(self) -> list[Excerpt]:
        """Select the lines that cover the statement's terms, from all sources together."""
        return self._build_excerpts([self.sources.cover_terms(self._terms, self._ranked)])

    def select_excerpts_per_source(self) -> list[Excerpt]:
        """Select one excerpt per top-ranked source, then one from all sources with the first one's subject.

        An NLI model confuses the facts of two subjects in one premise.
        """
        # Term overlap identifies the source less reliably than a title that names the subject.
        has_title = self._subject_sources or self.sources.find_titles(self.statement)
        ranked_sources = list(dict.fromkeys(line.source for line in self._ranked))
        top_sources = ranked_sources[: _MAX_TITLED_SOURCES if has_title else _MAX_SOURCES]
        groups = [[line for line in self._ranked if line.source == source] for source in top_sources]
        groups += [[line for line in self._ranked if line.subject == self._ranked[0].subject]]
        selections = [self.sources.cover_terms(self._terms, group) for group in groups]
        supporting = self._build_excerpts([self._drop_label_matches(lines) for lines in selections])
        texts = {excerpt.text for excerpt in supporting}
        others = [excerpt for excerpt in self._build_excerpts(selections) if excerpt.text not in texts]
        return supporting + [replace(excerpt, can_support=False) for excerpt in others]

    def _drop_label_matches(self, lines: list[Line]) -> list[Line]:
        """Drop the sections that match the statement only in a heading or label. If all do, keep the first.

        From "Awards from: Rome" and "City: Oslo", an NLI model infers an award from Oslo.
        """

        def has_matching_value(line: Line) -> bool:
            value = respell_numbers(line.value, self.statement, self.language)
            return value in ("yes", "no") or bool(self._terms & self.sources.extract_terms(value))

        sections = [line.section for line in list(filter(has_matching_value, lines)) or lines[:1]]
        return [line for line in lines if line.section in sections]

    def _build_excerpts(self, selections: list[list[Line]]) -> list[Excerpt]:
        """Build one excerpt per selection. Where term overlap cannot select lines, use windows over the sources."""
        if self.is_translated or not any(selections):
            windows = self._sort_windows(self._ranked)
            texts = [(format_lines(lines), lines) for lines in windows[: _MAX_WINDOWS if self.is_translated else 1]]
        else:
            texts = [(self.sources.format_with_neighbours(lines), lines) for lines in selections if lines]
        unique = {respell_numbers(text, self.statement, self.language): lines for text, lines in texts}
        return [Excerpt(text, lines) for text, lines in unique.items()]

    def select_quotes(self, excerpt: Excerpt) -> list[str]:
        """Quote the lines of the subject that matches the most terms, and of any subject that adds at least two."""
        terms_by_subject: dict[str | int, set[str]] = {}
        for line in excerpt.lines:
            terms = self._terms & self.sources.extract_terms(line.indexed_text)
            terms_by_subject.setdefault(line.subject or line.source, set()).update(terms)
        best = max(terms_by_subject.values(), key=len, default=set())
        subjects = [subject for subject, terms in terms_by_subject.items() if terms == best or len(terms - best) > 1]
        quotes = dict.fromkeys(line.quote for line in excerpt.lines if (line.subject or line.source) in subjects)
        # The chain rejects a quote that has no letter or digit.
        return [quote for quote in quotes if self.has_sources and any(map(str.isalnum, quote))]

    def build_probe_input(self) -> tuple[str, str, str, str]:
        """Return the sources' text, the query, the start of the preceding sentence, and the statement."""
        text, words = self.sources.text, self.before.split()
        if len(text) > _MAX_SOURCE_CHARS:
            lines = self.sources.cover_terms(self._terms, self._ranked) + self._ranked[:3]
            lines = lines or self.sources.lines[:_FALLBACK_LINE_COUNT]
            text = self.sources.format_with_neighbours(lines, _LONG_EXCERPT_CHARS)
        preceding = " ".join(words[:_MAX_PRECEDING_WORDS]) + "…" * (len(words) > _MAX_PRECEDING_WORDS)
        return text, self.query, preceding[:_MAX_QUERY_CHARS], self.statement


def _format_opening(text: str) -> str:
    return " ".join(format_lines(split_lines(text)).split()[:_OPENING_WORDS])
