"""JSON responses. An error response has a status code, a kind and a request ID, and never a traceback."""

import json
import logging
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.responses import Response

from langchain_cove.runtime.errors import CoveError, describe_error, log_id
from langchain_cove.verification.result import VerificationError, VerificationResult

_logger = logging.getLogger(__name__)
_STATUS_BY_KIND = {"input": 422, "throttled": 503, "timeout": 504}
_KIND_BY_STATUS = {401: "access", 403: "access", 429: "busy"}


class Failure(BaseModel):
    """The body of every error response, in the format of LangServe's error event."""

    status_code: int
    kind: str = Field(description="The machine-readable cause.")
    id: str | None = Field(default_factory=lambda: log_id.get(), description="The request ID in the server's log.")
    message: str
    result: VerificationResult | None = Field(default=None, description="The unchecked draft, if there is one.")


def serialize_json(content: Any) -> str:
    """Serialize to ASCII, because a model can emit a lone surrogate and `RemoteRunnable` splits lines at U+2028."""
    return json.dumps(content, default=BaseModel.model_dump, separators=(",", ":"))


def build_json_response(content: Any, status_code: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(serialize_json(content), status_code, headers, "application/json")


def build_error_body(error: Exception) -> Failure:
    if isinstance(error, HTTPException):
        status = error.status_code
        return Failure(status_code=status, kind=_KIND_BY_STATUS.get(status, "input"), message=error.detail)
    if not isinstance(error, CoveError) or error.kind == "setup":
        _logger.error("[%s] A request failed", log_id.get(), exc_info=error)
        message = f"the server failed with {type(error).__name__}: see its log"
        return Failure(status_code=500, kind="server", message=message)
    result = error.result if isinstance(error, VerificationError) and error.result.draft else None
    status = _STATUS_BY_KIND.get(error.kind, 502)
    return Failure(status_code=status, kind=error.kind, message=describe_error(error), result=result)


def build_error_response(error: Exception) -> Response:
    body = build_error_body(error)
    return build_json_response(body, body.status_code, error.headers if isinstance(error, HTTPException) else None)
