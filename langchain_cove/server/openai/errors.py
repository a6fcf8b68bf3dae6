"""Errors in OpenAI's format. None contains text of the draft, or a message of the model's provider."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from langchain_cove.runtime.errors import CoveError, InputError, get_causes, redact_provider_message
from langchain_cove.server.errors import build_error_body, build_json_response
from langchain_cove.verification.result import VerificationError

_TYPE_BY_STATUS = {403: "permission_error", 429: "rate_limit_error"}
_CODE_BY_STATUS = {401: "invalid_api_key", 429: "rate_limit_exceeded"}
# A provider that rejects the request for the draft rejects the caller's own messages or options.
_REJECTIONS = {
    "too_long": ("context_length_exceeded", "the messages exceed the model's context window"),
    "refused": ("content_filter", "the content filter of the model's provider rejected the messages"),
    "rejected": ("invalid_request", "the model's provider rejected the request"),
}


class RequestError(InputError):
    """An invalid request. `param` is the path of the field, and `code` is OpenAI's error code."""

    def __init__(self, message: str, param: str | None, code: str = "invalid_value", status_code: int = 400) -> None:
        super().__init__(message)
        self.param, self.code, self.status_code = param, code, status_code


def convert_verification_error(error: VerificationError, parameter_names: set[str]) -> Exception:
    """Return the error to report for a failed run. The provider's `param` is kept if it is in `parameter_names`."""
    if error.result.draft:  # the message may quote the draft, or the verifier's reply about it
        message = f"the reply could not be verified: {redact_provider_message(str(error))}"
        return CoveError(message, kind=error.kind)
    if error.kind not in _REJECTIONS:
        return error
    code, message = _REJECTIONS[error.kind]
    params = (str(getattr(cause, "param", "")) for cause in get_causes(error))
    param = next((name for name in params if name in parameter_names), None)
    suffix = f" (parameter {param})" if param else ""
    return RequestError(f"{message}{suffix}: {redact_provider_message(str(error))}", param, code)


def build_openai_error(error: Exception) -> tuple[int, dict[str, Any]]:
    """Return the HTTP status and the body for `error`."""
    failure, param = build_error_body(error), None
    status = 400 if failure.status_code == 422 else failure.status_code
    code = failure.kind if status >= 500 else _CODE_BY_STATUS.get(status)
    if isinstance(error, RequestError):
        status, param, code = error.status_code, error.param, error.code
    error_type = "server_error" if status >= 500 else _TYPE_BY_STATUS.get(status, "invalid_request_error")
    return status, {"error": {"message": failure.message, "type": error_type, "param": param, "code": code}}


def build_openai_error_response(error: Exception) -> Response:
    status, body = build_openai_error(error)
    return build_json_response(body, status, error.headers if isinstance(error, HTTPException) else None)
