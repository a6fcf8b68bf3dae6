"""The routes under `/v1`."""

import time

from fastapi import FastAPI, Request, Response

from langchain_cove.agents.chat_model import get_model_name
from langchain_cove.agents.options import TurnOptions
from langchain_cove.runtime.concurrency import run_in_thread
from langchain_cove.server.errors import build_json_response
from langchain_cove.server.limits import ServerLimits
from langchain_cove.server.openai.choices import ChoiceGenerator
from langchain_cove.server.openai.errors import RequestError
from langchain_cove.server.openai.request import CompletionRequest
from langchain_cove.server.openai.responses import CompletionStream, generate_completion
from langchain_cove.verification.chain import ChainOfVerification, copy_chain


def add_openai_routes(app: FastAPI, chain: ChainOfVerification, options: TurnOptions, limits: ServerLimits) -> None:
    """Serve the model of `chain`, whose replies `chain` verifies."""
    chain = copy_chain(chain)  # the other routes keep the chain's own rules for sources
    chain.baseline.keeps_chat_sources = True
    model_name = get_model_name(chain.baseline.llm) or "langchain-cove"
    model = {"id": model_name, "object": "model", "created": int(time.time()), "owned_by": "langchain-cove"}

    @app.post("/v1/chat/completions")
    async def create_chat_completion(request: Request) -> Response:
        """OpenAI's Chat Completions API. Each choice also has the field `verification`."""
        body = await request.body()
        generator = await run_in_thread(lambda: ChoiceGenerator(CompletionRequest.from_body(body), chain, options))
        if generator.request.n > limits.max_batch:
            raise RequestError(f"n must be at most {limits.max_batch}", "n")
        if generator.request.stream:
            return CompletionStream(generator, model_name, limits)
        with limits.reserve_runs(generator.request.n):
            return build_json_response(await generate_completion(generator, model_name))

    @app.get("/v1/models")
    async def list_models() -> Response:
        """List the server's one model."""
        return build_json_response({"object": "list", "data": [model]})

    @app.get("/v1/models/{model_id:path}")
    async def retrieve_model(model_id: str) -> Response:
        if model_id != model_name:
            raise RequestError(f"this server has only the model {model_name!r}", "model", "model_not_found", 404)
        return build_json_response(model)
