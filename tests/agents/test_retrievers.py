"""Runs LangChain's standard retriever suite on each retriever."""

from pathlib import Path

import pytest
from ddgs.engines import ENGINES
from fastapi.responses import HTMLResponse
from langchain_core.messages import AIMessage, ToolMessage
from langchain_tests.integration_tests import RetrieversIntegrationTests
from starlette.applications import Starlette
from starlette.routing import Route

from langchain_cove import FolderEvidence, SearchAgent, WebEvidence
from langchain_cove.testing import FunctionChatModel
from tests.entry_points import serve_app

POLITICIANS = Path(__file__).parents[2] / "examples/politicians"
RESULTS = "".join(f'<div class="body"><h2>Title {n}</h2><a href="page-{n}">Snippet {n}</a></div>' for n in range(5))


def search_once(chat):
    call = {"id": "1", "name": "search_1", "args": {"query": chat[-1].text}}
    return "done" if isinstance(chat[-1], ToolMessage) else AIMessage("", tool_calls=[call])


class TestFolderEvidence(RetrieversIntegrationTests):
    retriever_constructor = FolderEvidence
    retriever_constructor_params = property(lambda _: {"path": POLITICIANS})
    retriever_query_example = "born in London"


class TestSearchAgent(RetrieversIntegrationTests):
    retriever_constructor = SearchAgent
    retriever_query_example = "born in London"

    @property
    def retriever_constructor_params(self):
        return {"llm": FunctionChatModel(search_once), "tools": [FolderEvidence(POLITICIANS)]}


@pytest.fixture(scope="module")
def loopback_search():
    app = Starlette(routes=[Route("/", lambda request: HTMLResponse(RESULTS), methods=["GET", "POST"])])
    with serve_app(app) as url, pytest.MonkeyPatch.context() as patch:
        patch.setattr(ENGINES["text"]["duckduckgo"], "search_url", url)
        yield


@pytest.mark.usefixtures("loopback_search")
class TestWebEvidence(RetrieversIntegrationTests):
    retriever_constructor = WebEvidence
    retriever_constructor_params = property(lambda _: {"interval": 0})
    retriever_query_example = "born in London"
