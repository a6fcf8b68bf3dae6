"""The FastAPI application factory."""

from collections.abc import Collection
from importlib.metadata import version

from fastapi import FastAPI
from starlette.exceptions import HTTPException

from langchain_cove.agents.options import TurnOptions
from langchain_cove.evidence.sources import Evidence
from langchain_cove.models import EMBEDDED_CONCURRENCY, Model, is_local
from langchain_cove.ranking.chain import PermutationSelfConsistency
from langchain_cove.ranking.result import RankingInput
from langchain_cove.runtime.errors import InputError
from langchain_cove.server.access import validate_api_key
from langchain_cove.server.limits import MAX_BATCH, MAX_BODY_BYTES, MAX_RUNS, MAX_UPLOAD_BYTES, ServerLimits
from langchain_cove.server.middleware import RequestMiddleware, build_route_error_response
from langchain_cove.server.openai.routes import add_openai_routes
from langchain_cove.server.page import add_page_routes
from langchain_cove.server.routes import Endpoint, validate_verification_input
from langchain_cove.verification.chain import ChainOfVerification

_CALLS_PER_RUN = 4
_MAX_CONCURRENCY = 1000  # the connection pool size of the OpenAI and Anthropic clients, which queue slowly above it


def create_app(
    llm: Model | str | None = None,
    *,
    evidence: Evidence | None = None,
    cove: ChainOfVerification | None = None,
    rank: PermutationSelfConsistency | None = None,
    api_key: str | None = None,
    max_body_bytes: int = MAX_BODY_BYTES,
    max_upload_bytes: int = MAX_UPLOAD_BYTES,
    max_batch: int = MAX_BATCH,
    max_runs: int = MAX_RUNS,
    check_tools: bool | Collection[str] = False,
) -> FastAPI:
    """Create an application that serves `/cove`, `/rank`, the OpenAI-compatible `/v1` and the web page.

    Args:
        llm: The model for both chains. Defaults to the model of `cove` or `rank`, or else the embedded model.
        evidence: A retriever or a search tool for `/cove` and `/v1`.
        cove: A custom chain for `/cove` and `/v1`. All clients share its `max_concurrency`.
        rank: A custom chain for `/rank`.
        api_key: The bearer token that clients must send. If None, only localhost is served.
        max_body_bytes: The maximum size of a request body. A larger body gets status 413.
        max_upload_bytes: The maximum size of a file that is added on the web page. `max_body_bytes` limits its text.
        max_batch: The maximum number of inputs in a batch, and the maximum `n`. A larger batch gets status 422.
        max_runs: The maximum number of inputs in flight. A further input gets status 429.
        check_tools: True, or the names of the tools whose calls `/v1` checks before it returns them.
    """
    validate_api_key(api_key)
    limits = ServerLimits(max_body_bytes, max_batch, max_runs, max_upload_bytes)
    turn_options = TurnOptions(check_tools)
    if isinstance(llm, ChainOfVerification | PermutationSelfConsistency):
        raise InputError("llm takes a model: pass a chain as cove= or rank=")
    if cove and evidence is not None:
        raise InputError("evidence cannot be combined with cove: pass evidence= to that chain")
    llm = llm or (cove and cove.baseline.llm) or (rank and rank.llm) or None
    cove = cove or ChainOfVerification(llm, evidence=evidence, max_concurrency=get_default_concurrency(llm, max_runs))
    rank = rank or PermutationSelfConsistency(llm or cove.baseline.llm, max_concurrency=cove.bounds.max_concurrency)

    # FastAPI's documentation pages would load scripts from another host.
    app = FastAPI(title="langchain-cove", version=version("langchain-cove"), docs_url=None, redoc_url=None)
    app.add_middleware(RequestMiddleware, api_key=api_key, limits=limits)
    app.add_exception_handler(HTTPException, build_route_error_response)
    app.add_api_route("/health", lambda: {"status": "ok"}, name="health", description="Calls no model.")
    cove_endpoint = Endpoint("/cove", cove, validate_verification_input, limits)
    rank_endpoint = Endpoint("/rank", rank, RankingInput.from_input, limits)
    cove_endpoint.add_routes(app)
    rank_endpoint.add_routes(app)
    add_openai_routes(app, cove, turn_options, limits)
    add_page_routes(app, cove, cove_endpoint, rank_endpoint, requires_key=api_key is not None)
    return app


def get_default_concurrency(llm: Model | str | None, max_runs: int) -> int:
    """Scale `max_concurrency` with `max_runs`, because all clients share it and would queue at a chain's default."""
    return EMBEDDED_CONCURRENCY if is_local(llm) else min(_CALLS_PER_RUN * max_runs, _MAX_CONCURRENCY)
