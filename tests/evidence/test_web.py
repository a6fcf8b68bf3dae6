"""Tests of ddgs's DuckDuckGo engine against a loopback server, with all other engines unregistered."""

import asyncio
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlparse

import pytest
from ddgs.engines import ENGINES
from ddgs.engines.duckduckgo import Duckduckgo

from langchain_cove import ChainOfVerification, VerificationError, WebEvidence
from langchain_cove.evidence import web
from langchain_cove.runtime.context import RunLimits
from langchain_cove.runtime.errors import CallFailed
from langchain_cove.runtime.runnable import RateLimitedRunnable
from tests.fakes.oracle import Oracle

MOTTO = "The motto of Peru is Onward."
RESULT = '<div class="result__body"><h2>Peru</h2><a href="WEBSITE{}">{}</a></div>'
RESULT_PAGE = 200, RESULT.format("/peru", MOTTO)
EMPTY_PAGE = 200, '<div class="no-results">No results.</div>'
THROTTLED, CHALLENGE = (202, "slow down"), (200, "<form>Are you a bot?</form>")


@pytest.fixture
def search_server(monkeypatch, website):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append((parse_qs(urlparse(self.path).query)["q"][0], time.monotonic()))
            server.paths.append(self.path)
            status, page = server.pages.pop(0) if len(server.pages) > 1 else server.pages[0]
            self.send_response(status)
            self.end_headers()
            self.wfile.write(f"<html><body>{page}</body></html>".replace("WEBSITE", website.url).encode())

        def do_POST(self):  # older ddgs releases send POST requests
            self.path += "?" + self.rfile.read(int(self.headers["content-length"])).decode()
            self.do_GET()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.paths, server.pages = [], [], [RESULT_PAGE]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(Duckduckgo, "search_url", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.delenv("DDGS_PROXY", raising=False)
        web._breakers_by_pid.clear()
        for category in ENGINES:
            monkeypatch.setitem(ENGINES, category, {"duckduckgo": Duckduckgo} if category == "text" else {})
        yield server
        server.shutdown()


def verify_claim(evidence):
    return ChainOfVerification(Oracle().build_model(), evidence=evidence).invoke({"draft": MOTTO}).claims[0]


def test_snippet_supports_a_claim_after_a_retry(search_server, website):
    search_server.pages = [THROTTLED, RESULT_PAGE]
    claim = verify_claim(WebEvidence(interval=0))
    assert (claim.verdict, claim.sources[0].source, len(search_server.requests)) == (
        "supported",
        f"{website.url}/peru",
        2,
    )


def build_article(*sentences):
    filler = "<p>" + "Llamas graze on high plains, and rivers run down to the coast. " * 9 + "</p>"
    body = "".join(
        f"{filler.replace('Llamas', f'{index} llamas')}<p>{text}</p>" for index, text in enumerate(sentences)
    )
    return f'<title>All about Peru</title><meta name="date" content="2024-03-05">{body}'


def test_page_supports_a_claim_that_its_snippet_omits(search_server, website):
    url = website.add_page("/peru", build_article("Peru is large.", *["It rains."] * 20, MOTTO))
    search_server.pages = [(200, RESULT.format("/peru", "Peru is large."))]
    claim = verify_claim(WebEvidence(interval=0))
    assert (claim.verdict, claim.sources[0].source, claim.sources[0].date) == ("supported", url, "2024-03-05")


async def test_relevant_passages_are_returned_with_title_and_date(search_server, website):
    url = website.add_page("/peru", build_article(*["It rains."] * 20, MOTTO, *["It snows."] * 20))
    evidence = WebEvidence(interval=0)
    documents = await evidence.ainvoke("motto")
    assert documents == evidence.invoke("motto") and len(documents) == web.PASSAGES_PER_PAGE
    assert MOTTO in documents[0].page_content and len(documents[0].page_content) < 750
    assert documents[0].metadata == {"source": url, "title": "All about Peru", "date": "2024-03-05"}


@pytest.mark.parametrize("response", [{"status": 403}, {"body": "<h1>Peru</h1>Accept cookies to continue."}])
def test_snippet_replaces_a_page_that_cannot_be_read(search_server, website, response):
    website.add_page("/peru", **response)
    assert WebEvidence(interval=0).invoke("motto")[0].page_content == f"Peru\n{MOTTO}"


def test_concurrent_queries_fetch_each_of_the_top_pages_once(search_server, website):
    urls = [website.add_page(f"/{index}", build_article(MOTTO, "It rains.", "It snows.")) for index in range(4)]
    search_server.pages = [(200, "".join(RESULT.format(f"/{index}", MOTTO) for index in range(4)))]
    results = WebEvidence(interval=0, max_pages=2, k=7).batch(["motto", "peru", "llamas"])
    assert sorted(website.paths) == ["/0", "/1"]
    assert [document.metadata["source"] for document in results[0]] == [*urls[:2] * 3, urls[2]]


def test_no_results_is_unsupported(search_server):
    search_server.pages = [EMPTY_PAGE]
    assert verify_claim(WebEvidence(interval=0)).verdict == "unsupported"


@pytest.mark.parametrize("page", [THROTTLED, CHALLENGE, (200, '<div class="body"><h2>Are you a bot?</h2></div>')])
def test_persistent_rate_limit_raises_verification_error(search_server, page):
    search_server.pages = [page]
    with pytest.raises(VerificationError, match="limiting"):
        verify_claim(WebEvidence(interval=0))


def test_requests_are_spaced_by_interval(search_server):
    start = time.monotonic()
    WebEvidence(interval=0.1).batch(["a", "b", "c"])
    assert search_server.requests[-1][1] - start >= 0.2


def test_search_operators_are_stripped_from_the_query(search_server):
    WebEvidence(interval=0).invoke("\\peru !w site:example.org -motto")
    assert search_server.requests[0][0] == "peru w site example.org motto"


def test_negative_numbers_are_quoted_and_times_are_preserved(search_server):
    WebEvidence(interval=0).invoke("Is it -40 at 10:30, or -3.5?")
    assert search_server.requests[0][0] == 'Is it "-40" at 10:30, or "-3.5"'


def test_requests_use_ddgs_proxy_and_no_page_bypasses_it(search_server, website, monkeypatch):
    monkeypatch.setenv("DDGS_PROXY", Duckduckgo.search_url)
    WebEvidence(interval=0).invoke("peru")
    assert search_server.paths[0].startswith("http://127.0.0.1:")  # only a proxy receives an absolute URL
    assert website.paths == []


def test_circuit_breaker_limits_requests_of_concurrent_searches(search_server):
    search_server.pages = [THROTTLED]
    errors = WebEvidence(interval=0.1, attempts=3).batch(
        list("abcdefghijklmnopqrst"), {"max_concurrency": 20}, return_exceptions=True
    )
    assert all(isinstance(error, CallFailed) for error in errors) and len(search_server.requests) <= 5


def test_cooldown_doubles_and_then_searches_fail_without_a_request(search_server):
    search_server.pages, evidence = [THROTTLED], WebEvidence(interval=0.4, attempts=3)
    for query in ("first", "second"):
        with pytest.raises(CallFailed) as raised:
            evidence.invoke(query)
        assert raised.value.kind == "throttled"
    queries, times = zip(*search_server.requests, strict=True)
    assert queries == ("first",) * 3
    assert times[1] - times[0] >= 0.8 and times[2] - times[1] >= 1.6


def test_rate_limit_wait_does_not_count_toward_timeout(search_server):
    search_server.pages, search = (
        [THROTTLED, THROTTLED, RESULT_PAGE],
        RateLimitedRunnable(WebEvidence(interval=0.2), is_model=False),
    )
    search.bounds = RunLimits(timeout=0.6)
    assert MOTTO in search.invoke("peru")[0].page_content


async def test_cancelled_search_is_not_retried(search_server):
    search_server.pages = [THROTTLED]
    task = asyncio.create_task(RateLimitedRunnable(WebEvidence(interval=0.4), is_model=False).ainvoke("peru"))
    while not search_server.requests:
        await asyncio.sleep(0.01)
    task.cancel()
    await asyncio.sleep(1.5)
    assert len(search_server.requests) == 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("name", "source"),
    [("DuckDuckGoSearchRun", "duckduckgo_search"), ("DuckDuckGoSearchResults", "WEBSITE/peru")],
)
def test_community_search_tools_work_as_evidence(search_server, website, name, source):
    from langchain_community import tools

    claim = verify_claim(getattr(tools, name)())
    assert (claim.verdict, claim.sources[0].source) == ("supported", source.replace("WEBSITE", website.url))
    search_server.pages = [THROTTLED]
    with pytest.raises(VerificationError):
        verify_claim(getattr(tools, name)())
