"""A retriever that searches DuckDuckGo through ddgs, and reads the top result pages."""

import os
import re
import threading
import time
from collections.abc import Sequence
from itertools import chain, count, zip_longest
from typing import Any

from langchain_core.documents import Document
from langchain_core.exceptions import ModelRateLimitError
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda
from pydantic import Field, PrivateAttr

from langchain_cove.aggregation import fuse
from langchain_cove.bm25 import extract_terms
from langchain_cove.evidence.fetcher import DEFAULT_MAX_BYTES, FetchResults, PageFetcher
from langchain_cove.evidence.pages import Page
from langchain_cove.runtime.concurrency import run_in_thread
from langchain_cove.runtime.errors import CallFailed, describe_error, require_extra
from langchain_cove.runtime.retry import pause_timeout, sleep_unless_cancelled
from langchain_cove.runtime.runnable import RateLimitedRunnable

PASSAGES_PER_PAGE = 3
_DEFAULT_MAX_PAGES = 4
_MAX_QUERY_CHARS = 400
_NEGATIVE_NUMBER = re.compile(r"-[.,]?\d")


class _CircuitBreaker:
    """Enforces `interval` seconds between requests, and rejects them during the backoff after `max_failures` errors."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._next_request_time, self.failure_count, self._last_error = 0.0, 0, ""

    def wait_until_ready(self, interval: float, max_failures: int) -> None:
        delay = 0.0
        with pause_timeout("DuckDuckGo's limit"):
            while True:
                sleep_unless_cancelled(min(delay, interval or delay))  # raises if the caller has cancelled
                with self._lock:
                    if (delay := self._next_request_time - time.monotonic()) <= 0:
                        self._next_request_time = time.monotonic() + interval
                        return
                    if self.failure_count >= max_failures:
                        raise CallFailed(self._last_error, kind="throttled")

    def record_failure(self, error: Exception, interval: float, max_failures: int) -> None:
        with self._lock:
            self.failure_count, self._last_error = min(self.failure_count + 1, max_failures), describe_error(error)
            self._next_request_time = time.monotonic() + interval * 2**self.failure_count


_breakers_by_pid: dict[int, _CircuitBreaker] = {}  # shared by all instances, because DuckDuckGo limits by IP address


class WebEvidence(BaseRetriever):
    """A retriever for DuckDuckGo's results: the relevant passages of the top pages, and the snippets of the others.

    A throttled search raises rather than returning no results.

    Each page gives its 3 best passages, or its snippet if the page is unreadable or lacks the snippet's words.
    `metadata` has `source`, `title` and any declared `date`. Pages are fetched as by `CitedPages`. Searches go through
    the proxy in `DDGS_PROXY`, if that is set. Only DuckDuckGo's own "no results" page counts as empty, and any other
    page without results counts as throttling. The defaults are `k=15`, `region="us-en"`, `interval=1.5`, `attempts=5`
    and `timeout=10`, which back off for 45 s in total.

    langchain-community's `DuckDuckGoSearchRun` and `DuckDuckGoSearchResults` also work as evidence, with the extra
    `community`. They cannot tell throttling from an empty result, so an empty search is `unchecked`. By default they
    search only the past year and may use other engines. Only `DuckDuckGoSearchResults` returns addresses.

    Attributes:
        k: The maximum number of passages and snippets to return.
        max_pages: How many result pages to download: 4 by default, or 0 if `DDGS_PROXY` is set, as downloads ignore it.
        max_bytes: The maximum size of one page, after decompression.
        region: The DuckDuckGo region code.
        interval: Seconds between the requests of this process. It doubles with each consecutive failure.
        attempts: The maximum number of requests per search, and of consecutive failures before all searches fail fast.
        timeout: The timeout of one request, in seconds.
    """

    k: int = Field(default=15, gt=0)
    max_pages: int = Field(default_factory=lambda: 0 if os.environ.get("DDGS_PROXY") else _DEFAULT_MAX_PAGES, ge=0)
    max_bytes: int = Field(default=DEFAULT_MAX_BYTES, gt=0)
    region: str = "us-en"
    interval: float = Field(default=1.5, ge=0)
    attempts: int = Field(default=5, gt=0)
    timeout: int = Field(default=10, gt=0)
    _fetcher: PageFetcher = PrivateAttr()

    def model_post_init(self, context: Any) -> None:
        _import_engine()
        self._fetcher = PageFetcher(self.max_bytes, self.timeout)

    def _get_relevant_documents(self, query: str, *, run_manager: Any, k: int | None = None) -> list[Document]:
        hits = self._build_search().invoke(query, {"callbacks": run_manager.get_child()})[: k or self.k]
        pages = self._fetcher.fetch_pages(hit.metadata["source"] for hit in hits[: self.max_pages])
        return _build_documents(query, hits, pages)[: k or self.k]

    async def _aget_relevant_documents(self, query: str, *, run_manager: Any, k: int | None = None) -> list[Document]:
        hits = (await self._build_search().ainvoke(query, {"callbacks": run_manager.get_child()}))[: k or self.k]
        pages = await self._fetcher.afetch_pages(hit.metadata["source"] for hit in hits[: self.max_pages])
        return await run_in_thread(lambda: _build_documents(query, hits, pages)[: k or self.k])

    def _build_search(self) -> RateLimitedRunnable:
        """Return a Runnable for one search, from a query to its snippets."""
        breaker, attempt_numbers = _breakers_by_pid.setdefault(os.getpid(), _CircuitBreaker()), count(1)

        def send_request(query: str) -> list[Document]:
            breaker.wait_until_ready(self.interval, self.attempts)
            try:
                documents = self._fetch_results(query)
            except Exception as error:
                breaker.record_failure(error, self.interval, self.attempts)
                if max(next(attempt_numbers), breaker.failure_count) >= self.attempts:
                    raise CallFailed(describe_error(error), kind="throttled") from error
            else:
                breaker.failure_count = 0
                return documents
            raise ModelRateLimitError("the DuckDuckGo request failed")  # `RateLimitedRunnable` retries this error

        return RateLimitedRunnable(RunnableLambda(send_request), is_model=False)

    def _fetch_results(self, query: str) -> list[Document]:
        # `DDGS.text` reports a rate limit as "No results", and falls back to other engines, so call the engine itself.
        engine = _import_engine()(proxy=os.environ.get("DDGS_PROXY"), timeout=self.timeout)
        pages: list[str] = []

        def record_page(page: str) -> str:
            pages.append(page)
            return page

        engine.pre_process_html = record_page
        hits = [hit for hit in engine.search(_strip_operators(query), self.region) or [] if hit.href and hit.body]
        if not hits and not any("no-results" in page for page in pages):
            raise CallFailed("DuckDuckGo returned no result page: it is probably rate limiting this IP address")
        return [Document(f"{hit.title}\n{hit.body}", metadata={"source": hit.href, "title": hit.title}) for hit in hits]


def _build_documents(query: str, hits: Sequence[Document], pages: FetchResults) -> list[Document]:
    """Interleave the ranked passages of `pages`, so that truncating the result keeps as many sites as possible.

    The `hits` whose pages were not requested come last.
    """
    rankings, unfetched = list[list[Document]](), list[Document]()
    for url, hit in {hit.metadata["source"]: hit for hit in hits}.items():
        if (page := pages.get(url)) is None:
            unfetched.append(hit)
        else:
            rankings.append(_select_passages(query, hit, page) if isinstance(page, Page) else [hit])
    return [*filter(None, chain(*zip_longest(*rankings))), *unfetched]


def _select_passages(query: str, hit: Document, page: Page) -> list[Document]:
    """Rank the passages of `page` by `query` and by the snippet, which the search engine matched semantically."""
    snippet = hit.page_content.partition("\n")[2]
    by_query, by_snippet = page.index.search(query, PASSAGES_PER_PAGE), page.index.search(snippet, 1)
    passages = fuse([by_query, by_snippet])[:PASSAGES_PER_PAGE]
    documents = [page.build_document(passage, hit.metadata["title"]) for passage in passages]
    terms = set(extract_terms(snippet))
    shared_terms = terms.intersection(extract_terms(" ".join(passage.text for passage in passages)))
    # If the passages lack half of the snippet's terms, the page may be a consent form, a paywall or rendered by
    # JavaScript, so the snippet is returned too.
    return documents if 2 * len(shared_terms) > len(terms) else [hit, *documents[: PASSAGES_PER_PAGE - 1]]


def _import_engine() -> Any:
    with require_extra("search"):
        from ddgs.engines.duckduckgo import Duckduckgo

    return Duckduckgo


def _strip_operators(query: str) -> str:
    """Remove DuckDuckGo's operators: a "!bang" or a leading backslash would redirect `query` to another site.

    A leading minus excludes pages that contain the word, so a negative number is quoted.
    """
    words = re.sub(r"[!\\]", "", re.sub(r"(?<!\d):|:(?!\d)", " ", query)).split()
    terms = ('"' + word.rstrip("?.,;") + '"' if _NEGATIVE_NUMBER.match(word) else word.lstrip("-") for word in words)
    return " ".join(terms)[:_MAX_QUERY_CHARS]
