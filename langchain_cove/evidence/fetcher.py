"""Fetching pages concurrently, with a cache that is shared by all threads and event loops."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterable
from dataclasses import dataclass, field
from importlib import import_module

from langchain_cove.evidence.download import PageUnavailable, download_url
from langchain_cove.evidence.pages import Page, parse_page
from langchain_cove.runtime.concurrency import ConcurrencyLimiter, gather, iterate_blocking, run_in_thread
from langchain_cove.runtime.errors import require_extra
from langchain_cove.runtime.retry import pause_timeout

DEFAULT_MAX_BYTES = 10_000_000
CACHE_SECONDS, CACHE_SIZE = 300, 128
MAX_CONCURRENT_FETCHES = 8

FetchResults = dict[str, Page | PageUnavailable]


@dataclass
class _CacheEntry:
    expiry_time: float
    lock: ConcurrencyLimiter = field(default_factory=ConcurrencyLimiter)
    result: Page | PageUnavailable | None = None


class PageFetcher:
    """Downloads and parses pages. `timeout` applies to each of these two steps, and excludes time in the queue."""

    def __init__(self, max_bytes: int, timeout: float) -> None:
        with require_extra("search"):
            for module in ("aiohttp", "langchain_cove.evidence.loaders.webpages"):
                import_module(module)
        self._max_bytes, self._timeout = max_bytes, timeout
        self._limiter = ConcurrencyLimiter()
        self._cache: dict[str, _CacheEntry] = {}

    def __reduce__(self) -> tuple[type, tuple[int, float]]:
        return PageFetcher, (self._max_bytes, self._timeout)

    def fetch_pages(self, urls: Iterable[str]) -> FetchResults:
        """Run `afetch_pages` on a private event loop, so that this method also works inside a running event loop."""

        async def yield_results() -> AsyncGenerator[FetchResults, None]:
            yield await self.afetch_pages(urls)

        (results,) = iterate_blocking(yield_results())
        return results

    async def afetch_pages(self, urls: Iterable[str]) -> FetchResults:
        """Map each of `urls` to its `Page`, or to a `PageUnavailable` error."""
        unique = list(dict.fromkeys(urls))
        with pause_timeout("page downloads"):  # the download and the parse each have a timeout
            return dict(zip(unique, await gather(map(self._fetch_cached_page, unique)), strict=True))

    async def _fetch_cached_page(self, url: str) -> Page | PageUnavailable:
        url, now = url.partition("#")[0], time.monotonic()
        for index, (key, entry) in enumerate(reversed(self._cache.copy().items())):
            if index >= CACHE_SIZE or entry.expiry_time < now:
                self._cache.pop(key, None)
        entry = self._cache.setdefault(url, _CacheEntry(now + CACHE_SECONDS))
        async with entry.lock.acquire(1):
            if entry.result is None:
                async with self._limiter.acquire(MAX_CONCURRENT_FETCHES):
                    entry.result = await self._fetch_page(url)
            return entry.result

    async def _fetch_page(self, url: str) -> Page | PageUnavailable:
        try:
            response = await download_url(url, self._max_bytes, self._timeout)
            return await asyncio.wait_for(run_in_thread(lambda: parse_page(url, response)), self._timeout)
        except PageUnavailable as error:
            # Copy the error to drop its traceback, which would keep the response in the cache.
            return PageUnavailable(str(error), error.is_dead)
        except TimeoutError:
            return PageUnavailable(f"parsing took longer than timeout={self._timeout:g} s")
