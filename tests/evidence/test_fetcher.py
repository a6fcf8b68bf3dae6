import asyncio
import gzip
import io
import itertools
import pickle
import socket
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from langchain_cove.evidence import download, fetcher
from langchain_cove.evidence.download import MAX_REDIRECTS, PageUnavailable
from langchain_cove.evidence.fetcher import PageFetcher
from tests.evidence.pdf_builder import build_pdf

PRICE = "Café crème costs €4."


def fetch_page(url, max_bytes=100_000, timeout=10):
    return PageFetcher(max_bytes, timeout).fetch_pages([url])[url]


def yield_delayed_chunks(count):
    for _ in range(count):
        time.sleep(0.05)
        yield b"word "


def test_page_has_its_title_and_text_but_no_navigation(website):
    url = website.add_page("/", f"<title>Menu</title><nav>Log in</nav><h1>Drinks</h1><p>{PRICE}</p>")
    (source,) = fetch_page(f"{url}#prices").sources
    assert (source.text, source.source, source.date) == (f"Menu\n# Drinks\n\n{PRICE}", url, None)


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (PRICE.encode("cp1252"), "text/html; charset=iso-8859-1"),
        (PRICE.encode("cp1252"), "text/plain; charset=windows-1252"),
        (f"<meta charset=windows-1252>{PRICE}".encode("cp1252"), "text/html"),
        (f"<meta charset=windows-1252>{PRICE}".encode(), "text/html; charset=utf-8"),
        (PRICE.encode("utf-16"), "text/html; charset=utf-8"),
        (PRICE.encode(), "text/html; charset=unknown"),
        (f'<?xml version="1.0" encoding="UTF-8"?><html><p>{PRICE}</p></html>'.encode(), "application/xhtml+xml"),
    ],
)
def test_text_is_decoded_as_in_a_browser(website, body, content_type):
    assert fetch_page(website.add_page("/", body, content_type=content_type)).parts[0].text == PRICE


@pytest.mark.parametrize(
    "markup",
    [
        '<meta property="article:published_time" content="2024-03-05">',
        '<meta property="article:modified_time" content="2024-03-05"><meta name="date" content="2020-01-01">',
        '<meta name="citation_publication_date" content="2024-03-05">',
        '<script type="application/ld+json">{"@graph": [{"@type": "NewsArticle", "datePublished": "2024-03-05"}]}'
        '</script><script type="application/ld+json">{"@type": "VideoObject", "dateModified": "2025-01-01"}</script>',
        '<script type="application/ld+json">{,</script><time itemprop="datePublished" datetime="2024-03-05"></time>',
    ],
)
def test_date_is_read_from_page_metadata(website, markup):
    assert fetch_page(website.add_page("/", f"{markup}<p>Text</p>")).sources[0].date == "2024-03-05"


def test_pdf_is_detected_under_a_generic_media_type(website):
    build_pdf("(Revenue rose.) Tj").write(content := io.BytesIO())
    url = website.add_page("/get", content.getvalue(), content_type="application/octet-stream")
    assert [(part.text.strip(), part.source) for part in fetch_page(url).parts] == [("Revenue rose.", f"{url}#page=1")]


@pytest.mark.parametrize(
    ("response", "is_dead"),
    [
        ({"body": "Not found", "status": 404}, True),
        ({"body": "Gone", "status": 410}, True),
        ({"body": "Forbidden", "status": 403}, False),
        ({"body": "Try later", "status": 503}, False),
        ({"body": ""}, False),
        ({"body": "<title>App</title><script>render()</script>"}, False),
        ({"body": "PNG", "content_type": "image/png"}, False),
        ({"body": "%PDF-1.4 truncated"}, False),
        ({"body": "plain", "headers": {"Content-Encoding": "gzip"}}, False),
        ({"body": "truncated", "headers": {"Content-Length": "1000"}}, False),
        ({"status": 302, "headers": {"Location": "about:blank"}}, False),
    ],
)
def test_is_dead_is_set_only_for_a_missing_page(website, response, is_dead):
    error = fetch_page(website.add_page("/", **response))
    assert isinstance(error, PageUnavailable) and error.is_dead == is_dead


@pytest.mark.parametrize(("code", "is_dead"), [(socket.EAI_NONAME, True), (socket.EAI_AGAIN, False)])
def test_is_dead_is_set_only_for_a_nonexistent_host(website, monkeypatch, code, is_dead):
    def fail_lookup(*args, **kwargs):
        raise socket.gaierror(code, "lookup failed")

    monkeypatch.setattr(socket, "getaddrinfo", fail_lookup)
    assert fetch_page("http://site.test/").is_dead == is_dead


def test_connection_uses_the_checked_address_without_a_second_lookup(website, monkeypatch):
    lookups, checked = [], []
    address_info = socket.AF_INET, socket.SOCK_STREAM, 6, "", website.server_address
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *args, **kwargs: lookups.append(host) or [address_info])
    monkeypatch.setattr(download, "is_public_address", lambda host: checked.append(host) or host == "127.0.0.1")
    website.add_page("/", PRICE)
    assert fetch_page(f"http://site.test:{website.server_port}/").parts[0].text == PRICE
    assert (lookups, checked) == (["site.test"], ["127.0.0.1"])


@pytest.mark.parametrize(("decisions", "expected_paths"), [([False], []), ([True, False], ["/old"])])
def test_rejected_address_gets_no_request_even_after_a_redirect(website, monkeypatch, decisions, expected_paths):
    remaining = iter(decisions)
    monkeypatch.setattr(download, "is_public_address", lambda host: next(remaining))
    error = fetch_page(website.add_redirect("/old", website.add_page("/new", PRICE)))
    assert (str(error), website.paths) == ("the address is not public", expected_paths)


def test_redirects_are_followed_up_to_the_limit(website):
    website.add_page("/0", PRICE)
    urls = [website.add_redirect(f"/{count + 1}", f"/{count}") for count in range(MAX_REDIRECTS + 1)]
    assert fetch_page(urls[-2]).parts[0].source == urls[-2]
    assert isinstance(fetch_page(urls[-1]), PageUnavailable)


def test_unbounded_body_stops_at_max_bytes(website):
    assert "max_bytes" in str(fetch_page(website.add_page("/", lambda: itertools.repeat(b"word " * 1000))))


def test_max_bytes_bounds_the_memory_of_decompression(website):
    url = website.add_page("/", gzip.compress(b" " * 60_000_000), headers={"Content-Encoding": "gzip"})
    fetch_page(website.url)  # imports the libraries
    tracemalloc.start()
    error, peak_bytes = fetch_page(url), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "max_bytes" in str(error) and peak_bytes < 10_000_000


def test_timeout_covers_the_whole_download(website):
    assert "timeout=0.3" in str(fetch_page(website.add_page("/", lambda: yield_delayed_chunks(200)), timeout=0.3))


def test_page_is_fetched_once_across_threads_and_again_after_expiry(website, monkeypatch):
    url, page_fetcher = website.add_page("/", lambda: yield_delayed_chunks(4)), PageFetcher(1000, 10)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(page_fetcher.fetch_pages, [[url]] * 4))
    assert website.paths == ["/"] and all(result[url].parts for result in results)
    monkeypatch.setattr(fetcher, "CACHE_SECONDS", -1)
    page_fetcher = pickle.loads(pickle.dumps(page_fetcher))
    assert page_fetcher.fetch_pages([url]) == page_fetcher.fetch_pages([url]) and len(website.paths) == 3


async def test_cancelled_caller_does_not_fail_a_concurrent_fetch(website):
    url, page_fetcher = website.add_page("/", lambda: yield_delayed_chunks(4)), PageFetcher(1000, 10)
    first, second = (asyncio.create_task(page_fetcher.afetch_pages([url])) for _ in range(2))
    while not website.paths:
        await asyncio.sleep(0.01)
    first.cancel()
    assert (await second)[url].parts == page_fetcher.fetch_pages([url])[url].parts
