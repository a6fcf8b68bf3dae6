"""Judging each statement against the pages that it cites, and reporting citations of pages that were not read."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

from langchain_cove.document.edits import Edits
from langchain_cove.document.links import find_bare_urls, normalize_url
from langchain_cove.document.segments import Segment
from langchain_cove.evidence.cited_pages import CitedPages
from langchain_cove.evidence.download import PageUnavailable
from langchain_cove.evidence.pages import Page
from langchain_cove.evidence.sources import Source
from langchain_cove.judges.base import Issue, Judge, JudgeResult, Statement
from langchain_cove.runtime.concurrency import gather, run_in_thread
from langchain_cove.verification.context import Draft, SourcePool
from langchain_cove.verification.events import Failure, SegmentPlan, SegmentResult
from langchain_cove.verification.result import Claim, Span

Outcome = TypeVar("Outcome", bound=JudgeResult | Failure | SegmentPlan)

NOT_FETCHED_ERROR = "a cited page was not read: pass evidence=CitedPages() or --cited-pages"
_UNCONFIRMED_VERDICTS = ("unsupported", "partial", "unconfirmed")


async def fetch_cited_pages(evidence: CitedPages, draft: Draft, segments: Sequence[Segment], pool: SourcePool) -> None:
    """Fetch the URLs that `segments` cite into `draft.pages`, and add the page text to `draft.retrieved`.

    A URL that is already the address of a source is not fetched: that source is used as its page.
    """
    urls = await run_in_thread(lambda: draft.link_resolver.find_all_urls(segments))
    known: dict[str, list[Source]] = {}
    for source in [*pool.provided, *draft.retrieved]:
        known.setdefault(normalize_url(source.source), []).append(source)
    fetched = await evidence.afetch_pages([url for url in urls if normalize_url(url) not in known])
    for url in urls:
        if isinstance(page := fetched.get(url), Page):
            number = None if draft.request.context else draft.link_resolver.get_number(url)
            draft.pages[url] = sources = [source.model_copy(update={"number": number}) for source in page.sources]
            draft.retrieved += sources
        else:
            draft.pages[url] = page or known[normalize_url(url)]


@dataclass
class CitedPageJudge:
    """Wraps a `Judge`. A statement that cites URLs is judged by their pages alone, in one call per set of pages."""

    judge: Judge
    draft: Draft
    pool: SourcePool

    @property
    def can_review(self) -> bool:
        return self.judge.can_review

    async def review_answer(
        self, editable: Sequence[Segment], edits: Edits | None = None
    ) -> list[Issue] | Failure | None:
        return await self.judge.review_answer(editable, edits)

    def restrict(self, sources: Sequence[Source], draft: Draft | None = None) -> Self:
        return replace(self, judge=self.judge.restrict(sources, draft), draft=draft or self.draft)

    async def judge_segments(self, statements: Sequence[Statement]) -> Sequence[JudgeResult | Failure | SegmentPlan]:
        return await self._dispatch(statements, lambda judge, group: judge.judge_segments(group))

    async def judge_batch(self, statements: Sequence[Statement]) -> Sequence[JudgeResult | Failure]:
        def judge_group(judge: Judge, group: Sequence[Statement]) -> Awaitable[Sequence[JudgeResult | Failure]]:
            # `_dispatch` removed the questions, so `judge_batch` would judge a planned claim's whole segment.
            is_planned = judge is not self.judge and any(statement.questions for statement in statements)
            return gather(map(judge.judge_statement, group)) if is_planned else judge.judge_batch(group)

        return await self._dispatch(statements, judge_group)

    async def judge_statement(self, statement: Statement) -> JudgeResult | Failure:
        return (await self._dispatch([statement], lambda judge, group: gather(map(judge.judge_statement, group))))[0]

    @cached_property
    def _sources_by_mention(self) -> dict[str, list[Source]]:
        return _index_by_url(self.pool.provided)

    async def _dispatch(
        self,
        statements: Sequence[Statement],
        call: Callable[[Judge, Sequence[Statement]], Awaitable[Sequence[Outcome]]],
    ) -> list[Outcome | JudgeResult | Failure]:
        """Group `statements` by the sources that they cite, and `call` a judge that reads only those."""
        cited = [
            self.draft.link_resolver.find_urls(
                item.segment.text if item.is_standalone else item.text, item.segment.kind
            )
            for item in statements
        ]
        groups: dict[tuple[Source, ...] | None, list[int]] = {}
        for index, urls in enumerate(cited):
            sources = dict.fromkeys(source for url in sorted(urls) for source in self._get_sources(url))
            groups.setdefault(tuple(sources) if urls else None, []).append(index)
        outcomes: dict[int, Any] = {}

        async def judge_group(sources: tuple[Source, ...] | None, indexes: list[int]) -> None:
            judge, group = self.judge, [statements[index] for index in indexes]
            if sources is not None:  # drop the questions, whose findings came from other sources
                judge, group = judge.restrict(sources), [replace(statement, questions=()) for statement in group]
            for index, outcome in zip(indexes, await call(judge, group), strict=True):
                outcomes[index] = outcome
                if isinstance(outcome, JudgeResult) and (cited[index] or len(groups) > 1):
                    outcomes[index] = self._adjust_result(outcome, cited[index])

        await gather(judge_group(sources, indexes) for sources, indexes in groups.items())
        return [outcomes[index] for index in range(len(statements))]

    def _get_sources(self, url: str) -> Sequence[Source]:
        """Return the page at `url` or, if it was not read, the provided sources that contain `url`."""
        page = self.draft.pages.get(url)
        return page if isinstance(page, list) else self._sources_by_mention.get(normalize_url(url), [])

    def _adjust_result(self, result: JudgeResult, urls: Sequence[str]) -> JudgeResult | Failure:
        """Adjust `result` for unread pages among `urls`: a dead link sets `reason`, and any other gives a `Failure`.

        Only a verdict in `_UNCONFIRMED_VERDICTS` is adjusted that way. Also clear `is_from_batch`, because the batch
        was split, and, if there are `urls`, `questions`, so that no search follows.
        """
        result = replace(result, questions=() if urls else result.questions, is_from_batch=False)
        for url in urls if result.verdict in _UNCONFIRMED_VERDICTS else ():
            page = self.draft.pages.get(url, PageUnavailable("the draft does not cite it"))
            if isinstance(page, PageUnavailable):
                if not page.is_dead:
                    return Failure(_describe_unread_page(url, page))
                result = replace(result, reason=_describe_unread_page(url, page))
        return result


def find_unread_citations(draft: Draft, pool: SourcePool, results: Mapping[Span, SegmentResult]) -> list[Claim]:
    """Return a claim for each citation of an unread page that its segment's own verdict does not report.

    A URL counts as read if a source has it as its address or in its text, as a tool's search results do.
    """
    cited = [(results[item.span], draft.link_resolver.find_urls(item.text, item.kind)) for item in draft.segments]
    claims = [claim for result in results.values() for claim in result.claims]
    if not (claims and any(urls for _, urls in cited)):
        return []
    known = _index_by_url(
        [*_iter_searched_sources(pool, results), *(item for claim in claims for item in claim.sources)]
    )
    cited_by_claims = {url for result, urls in cited if result.claims for url in urls}
    unread = []
    for result, urls in cited:
        is_reported = draft.pages and any(claim.verdict != "supported" for claim in result.claims)
        for url in (url for url in urls if not is_reported and (result.claims or url not in cited_by_claims)):
            page, claim = draft.pages.get(url), Claim(text=url, span=result.segment.span)
            if isinstance(page, PageUnavailable) and page.is_dead:
                update = {"verdict": "unsupported", "reason": _describe_unread_page(url, page)}
                unread.append(claim.model_copy(update=update))
            elif not isinstance(page, list) and normalize_url(url) not in known:
                error = _describe_unread_page(url, page) if page else NOT_FETCHED_ERROR
                unread.append(claim.model_copy(update={"error": error}))
    return unread


def _iter_searched_sources(pool: SourcePool, results: Mapping[Span, SegmentResult]) -> Iterator[Source]:
    """Yield the sources given to a judge, except user messages, since a URL that the user mentions was not read."""
    yield from (source for source in [*pool.provided, *pool.retrieved] if source.source != "user")
    yield from (source for result in results.values() for question in result.questions for source in question.retrieved)


def _index_by_url(sources: Sequence[Source]) -> dict[str, list[Source]]:
    index: dict[str, list[Source]] = {}
    for source in dict.fromkeys(sources):
        for key in {normalize_url(url) for url in [source.source, *find_bare_urls(source.text)]}:
            index.setdefault(key, []).append(source)
    return index


def _describe_unread_page(url: str, error: PageUnavailable) -> str:
    return f"The cited link {url} is dead: {error}." if error.is_dead else f"{url} could not be read: {error}"
