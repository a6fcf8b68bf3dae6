"""Evidence that consists of the pages which a draft cites."""

from collections.abc import Sequence
from typing import Any

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from pydantic import Field, PrivateAttr

from langchain_cove.document.links import LinkResolver
from langchain_cove.document.segments import split_segments
from langchain_cove.evidence.download import PageUnavailable
from langchain_cove.evidence.fetcher import DEFAULT_MAX_BYTES, FetchResults, PageFetcher
from langchain_cove.evidence.pages import Page
from langchain_cove.evidence.sources import Evidence, validate_evidence


class CitedPages(BaseRetriever):
    """Evidence that fetches the URLs which a draft cites. A sentence is judged only by the pages that it cites.

    Invoked as a retriever, it takes a text and returns the cited pages that could be read.

    A sentence cites a URL through an inline link, a bare URL, a reference link, a footnote, or a marker such as `[2]`
    with a numbered list of sources. Each distinct set of cited pages costs one model call. A sentence that cites
    nothing is judged by all cited pages and the `context`, and then by `fallback`. Checking starts once the draft is
    complete.

    A page is dead on status 404 or 410, or if its host does not exist. A URL that is the `source` of a `context`
    document is not fetched. If a page is dead or unreadable, a `context` document that contains its URL is read
    instead.

    By default a draft may cite 50 pages of 10 MB each, with a timeout of 20 s. A page may have 1,000,000 characters of
    text and 5 redirects. Pages are read like files, without scripts or `<nav>` elements. An instance fetches 8 pages at
    once, and caches its last 128 pages and failures for 5 minutes.

    Attributes:
        fallback: A retriever or a search tool for the sentences that cite no URL.
        max_pages: The maximum number of URLs to fetch for one draft. Further citations are `unchecked`.
        max_bytes: The maximum size of one page, after decompression.
        timeout: The timeout for downloading one page, and again for parsing it, in seconds.
    """

    fallback: Evidence | None = None
    max_pages: int = Field(default=50, gt=0)
    max_bytes: int = Field(default=DEFAULT_MAX_BYTES, gt=0)
    timeout: float = Field(default=20, gt=0)
    _fetcher: PageFetcher = PrivateAttr()

    def __init__(self, fallback: Evidence | None = None, **kwargs: Any) -> None:
        super().__init__(fallback=validate_evidence(fallback), **kwargs)  # type: ignore[call-arg]
        self._fetcher = PageFetcher(self.max_bytes, self.timeout)

    async def afetch_pages(self, urls: Sequence[str]) -> FetchResults:
        """Map each of the distinct `urls` to its `Page`, or to a `PageUnavailable` error."""
        excess = PageUnavailable(f"the draft cites more than max_pages={self.max_pages} URLs")
        return dict.fromkeys(urls, excess) | await self._fetcher.afetch_pages(urls[: self.max_pages])

    def _get_relevant_documents(self, query: str, *, run_manager: Any) -> list[Document]:
        return _build_documents(self._fetcher.fetch_pages(_find_urls(query)[: self.max_pages]))

    async def _aget_relevant_documents(self, query: str, *, run_manager: Any) -> list[Document]:
        return _build_documents(await self.afetch_pages(_find_urls(query)))


def get_search_evidence(evidence: Evidence | None) -> Evidence | None:
    """Return the component of `evidence` that handles search queries."""
    return evidence.fallback if isinstance(evidence, CitedPages) else evidence


def _find_urls(text: str) -> list[str]:
    return LinkResolver(text).find_all_urls(split_segments(text))


def _build_documents(results: FetchResults) -> list[Document]:
    return [page.build_document(part) for page in results.values() if isinstance(page, Page) for part in page.parts]
