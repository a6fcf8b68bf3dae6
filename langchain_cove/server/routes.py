"""The LangServe routes of a chain, and the validation of their input.

LangServe's `APIHandler` supplies the schemas. Invoke, batch and stream are reimplemented, because its versions return a
bare 500 for every error, and fail a whole batch for one invalid input.
"""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from fastapi import FastAPI, Request, Response
from langchain_core.runnables import RunnableConfig
from langserve import APIHandler
from pydantic import create_model

from langchain_cove.evidence.messages import find_non_text_block
from langchain_cove.ranking.result import Ranking
from langchain_cove.runtime.concurrency import gather, run_in_thread
from langchain_cove.runtime.errors import InputError
from langchain_cove.runtime.runnable import StreamingRunnable
from langchain_cove.server.bodies import parse_json_body, reject_schema_patterns
from langchain_cove.server.errors import Failure, build_error_body, build_json_response
from langchain_cove.server.events import EventStream
from langchain_cove.server.limits import ServerLimits
from langchain_cove.verification.inputs import read_request


@dataclass
class Endpoint:
    """Serves `chain` under `path`. `validate_input` returns the chain's input or raises `InputError`."""

    path: str
    chain: StreamingRunnable[Any, Any]
    validate_input: Callable[[Any], Any]
    limits: ServerLimits

    async def read_input(self, request: Request) -> Any:
        input = await _read_body_field(request, "input")
        return await run_in_thread(lambda: self.validate_input(input))

    async def invoke(self, request: Request) -> Response:
        """Run one input."""
        input, config = await self.read_input(request), self._create_config()
        with self.limits.reserve_runs(1):
            output = await self.chain.ainvoke(input, config)
        return build_json_response({"output": output, "metadata": _build_metadata(config)})

    async def batch(self, request: Request) -> Response:
        """Run several inputs. A failed input has an error object at its index in the output."""
        inputs = await _read_body_field(request, "inputs")
        if not isinstance(inputs, list) or len(inputs) > self.limits.max_batch:
            raise InputError(f"inputs must be a list of at most {self.limits.max_batch} items")
        configs = [self._create_config() for _ in inputs]
        with self.limits.reserve_runs(len(inputs)):
            outputs = await gather(map(self._run_batch_item, inputs, configs))
        responses = list(map(_build_metadata, configs))
        metadata = {"run_ids": [response["run_id"] for response in responses], "responses": responses}
        return build_json_response({"output": outputs, "metadata": metadata})

    async def stream(self, request: Request) -> Response:
        """Run one input, as server-sent events: `metadata`, `data` for each chunk, then `end` or `error`."""
        input, config = await self.read_input(request), self._create_config()
        return EventStream(
            _convert_to_addable_chunks(self.chain.astream(input, config)), _build_metadata(config), self.limits
        )

    def _create_config(self) -> RunnableConfig:
        return {"run_id": uuid4(), "run_name": self.path}

    async def _run_batch_item(self, input: Any, config: RunnableConfig) -> Any:
        try:
            return await self.chain.ainvoke(await run_in_thread(lambda: self.validate_input(input)), config)
        except Exception as error:
            return {"error": build_error_body(error)}

    def add_routes(self, app: FastAPI) -> None:
        schemas = APIHandler(self.chain, path=self.path, config_keys=())
        output: Any = self.chain.get_output_schema()
        item: Any = output | create_model("FailedItem", error=Failure)
        batch_response = create_model(f"{output.__name__}Batch", __base__=schemas.BatchResponse, output=list[item])
        self._add_run_route(app, self.invoke, schemas.InvokeRequest, {"model": schemas.InvokeResponse})
        self._add_run_route(app, self.batch, schemas.BatchRequest, {"model": batch_response})
        self._add_run_route(app, self.stream, schemas.StreamRequest, {"content": {"text/event-stream": {}}})
        for handler in (schemas.input_schema, schemas.output_schema, schemas.config_schema):
            self._add_schema_route(app, handler)

    def _add_run_route(self, app: FastAPI, handler: Any, body_model: Any, response: dict[str, Any]) -> None:
        def declare_body(body: body_model) -> None:
            """Declare the body for OpenAPI only, because FastAPI's parser would silently drop unknown fields."""

        path = f"{self.path}/{handler.__name__}"
        responses: dict[Any, Any] = {200: response, "4XX": {"model": Failure}, "5XX": {"model": Failure}}
        app.add_route(path, handler, methods=["POST"])
        app.post(path, name=handler.__name__, description=handler.__doc__, responses=responses)(declare_body)

    def _add_schema_route(self, app: FastAPI, handler: Any) -> None:
        @app.get(f"{self.path}/{handler.__name__}", name=handler.__name__)
        async def get_schema(request: Request) -> Any:
            return await handler(request)


async def _read_body_field(request: Request, name: str) -> Any:
    """Return the JSON body's field `name`. Other fields, such as LangServe's `config` and `kwargs`, are ignored."""
    body = parse_json_body(await request.body())
    if not isinstance(body, dict) or name not in body:
        raise InputError(f"the body must be a JSON object with the field {name!r}")
    return body[name]


def validate_verification_input(input: Any) -> Any:
    if isinstance(input, dict):
        reject_schema_patterns(input.get("schema"))
    for message in read_request(input).chat:
        # An image or file block would make the provider fetch a URL that the client chose.
        if block_type := find_non_text_block(message):
            raise InputError(f"a message's content must be text, not {block_type}")
    return input


def _build_metadata(config: RunnableConfig) -> dict[str, Any]:
    return {"run_id": str(config["run_id"]), "feedback_tokens": []}


async def _convert_to_addable_chunks(chunks: Any) -> AsyncGenerator[Any, None]:
    """Reshape `chunks` for `RemoteRunnable`, whose `+` concatenates lists and fails on nested objects.

    Only the last chunk from `/cove` has `complete` and `usage`. `/rank` sends each intermediate order as
    `{"provisional": [ranking]}`. Under LangServe's own `add_routes`, the last chunk of a ranking is the result instead.
    """
    ranking, claims, issues = None, [], None
    async with aclosing(chunks):
        async for chunk in chunks:
            if isinstance(chunk, Ranking):
                ranking = chunk
                yield {"provisional": [chunk]}
            elif not chunk.is_last:
                claims += chunk.claims
                issues = issues if chunk.issues is None else chunk.issues
                yield chunk.model_dump(exclude={"complete", "usage", "score", "passed", "issues", "answer_status"})
            else:
                result = chunk.model_copy(update={"claims": claims + chunk.claims, "issues": issues})
                yield chunk.model_dump() | result.model_dump(include={"score", "passed", "issues"})
    if ranking:
        yield ranking
