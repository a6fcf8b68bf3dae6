"""Routes of the web page: static files and live results."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from html import escape
from importlib.resources import files
from pathlib import PurePath
from string import Template
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.routing import Route

from langchain_cove.display import STYLE
from langchain_cove.display.errors import format_error_kind, format_sentence
from langchain_cove.display.ranking import format_order, render_ranking
from langchain_cove.display.verification import format_answer, render_verification
from langchain_cove.evidence.cited_pages import CitedPages
from langchain_cove.evidence.folder import FolderEvidence
from langchain_cove.evidence.web import WebEvidence
from langchain_cove.ranking.result import Ranking, RankingInput
from langchain_cove.runtime.concurrency import Fanout, run_in_thread
from langchain_cove.runtime.errors import InputError
from langchain_cove.server.errors import build_error_body
from langchain_cove.server.events import EventStream
from langchain_cove.server.limits import UPLOAD_PATH
from langchain_cove.server.pasted_lists import strip_list_markers
from langchain_cove.server.routes import Endpoint
from langchain_cove.server.uploads import extract_upload_text
from langchain_cove.server.views import Renderer, emit_views
from langchain_cove.text_format import format_count
from langchain_cove.verification.chain import ChainOfVerification
from langchain_cove.verification.inputs import read_request
from langchain_cove.verification.result import VerificationError, VerificationResult

_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css"}
_EVIDENCE_NAMES: dict[type, str] = {
    FolderEvidence: "the server's directory of documents",
    WebEvidence: "a web search",
    CitedPages: "the pages that it cites",
}
_SOURCE_REQUIRED = "Add a source. This server's model is too small to check from memory"


def add_page_routes(
    app: FastAPI, chain: ChainOfVerification, cove: Endpoint, rank: Endpoint, requires_key: bool
) -> None:
    static_directory = files("langchain_cove.server") / "static"
    default_sources = _describe_sources(chain, None)
    index_html = Template((static_directory / "index.html").read_text(encoding="utf-8")).substitute(
        key_is_hidden="" if requires_key else "hidden",
        max_body_bytes=cove.limits.max_body_bytes,
        max_upload_bytes=cove.limits.max_upload_bytes,
        sources_requirement="optional" if default_sources else "required",
        with_sources=escape(f"Checks against {_describe_sources(chain, 'your sources')}."),
        without_sources=escape(f"Checks against {default_sources}." if default_sources else f"{_SOURCE_REQUIRED}."),
    )
    responses = {"/": Response(index_html, media_type="text/html")}
    responses["/page/results.css"] = Response(STYLE, media_type="text/css")
    for file in static_directory.iterdir():
        if media_type := _MEDIA_TYPES.get(PurePath(file.name).suffix):
            responses[f"/page/{file.name}"] = Response(file.read_bytes(), media_type=media_type)
    app.routes.extend(Route(path, response, methods=["GET"]) for path, response in responses.items())
    app.add_route(UPLOAD_PATH, partial(extract_upload_text, cove.limits), methods=["POST"])
    app.add_route("/page/cove", partial(_stream_views, cove, partial(_create_renderer, chain)), methods=["POST"])
    rank = replace(rank, validate_input=_read_pasted_list)
    app.add_route("/page/rank", partial(_stream_views, rank, lambda _: _render_ranking_view), methods=["POST"])


async def _stream_views(endpoint: Endpoint, create_renderer: Callable[[Any], Renderer], request: Request) -> Response:
    input = await endpoint.read_input(request)
    render = await run_in_thread(lambda: create_renderer(input))
    views = Fanout.stream(partial(emit_views, endpoint.chain.astream(input), render))
    return EventStream(views, {}, endpoint.limits, _build_error_event)


def _build_error_event(error: Exception) -> dict[str, Any]:
    """Return the `message` for the user, and the `details` to collapse. A rendered result already shows both."""
    if isinstance(error, VerificationError) and error.result.errors:
        return {"message": ""}
    failure = build_error_body(error)
    details = failure.message if f"{failure.id}" in failure.message else f"{failure.message} (request {failure.id})"
    if failure.kind == "input":
        return {"message": format_sentence(failure.message)}
    return {"message": format_error_kind(failure.kind), "details": details}


def _read_pasted_list(input: Any) -> RankingInput:
    parsed = RankingInput.from_input(input)
    texts = [item for item in parsed.items if isinstance(item, str)]
    return parsed.model_copy(update={"items": strip_list_markers(texts)}) if texts == parsed.items else parsed


def _create_renderer(chain: ChainOfVerification, input: Any) -> Renderer:
    context = read_request(input).context
    source_count = len({source.number for source in context or []})  # the parts of a file share a number
    user_sources = None if context is None else f"the {format_count(source_count, 'source')} that you gave"
    if not (sources := _describe_sources(chain, user_sources)):
        raise InputError(_SOURCE_REQUIRED)

    def render_view(result: VerificationResult, is_provisional: bool) -> tuple[list[str], str]:
        return render_verification(result, sources), format_answer(result) if result.is_last else ""

    return render_view


def _render_ranking_view(ranking: Ranking, is_provisional: bool) -> tuple[list[str], str]:
    return render_ranking(ranking, provisional=is_provisional), "" if is_provisional else format_order(ranking)


def _describe_sources(chain: ChainOfVerification, user_sources: str | None) -> str:
    """Describe what `chain` checks against, or return an empty string if it would refuse for lack of sources.

    The description omits paths and URLs, because the page is served without an API key.
    """
    context, evidence = chain.baseline.context, chain.verify.evidence
    documents = user_sources or ("" if context is None else f"the server's {format_count(len(context), 'document')}")
    search = "" if evidence is None else _EVIDENCE_NAMES.get(type(evidence), "the server's search")
    memory = "" if chain.baseline.requires_sources else "the model's own memory, with no source"
    return " and ".join(filter(None, [documents, search])) or memory
