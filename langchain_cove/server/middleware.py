"""The ASGI middleware that every request passes through."""

import asyncio
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from secrets import token_hex

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from langchain_cove.runtime.concurrency import gather
from langchain_cove.runtime.errors import log_id
from langchain_cove.server.access import check_access, get_route_path, is_openai_request
from langchain_cove.server.errors import build_error_response
from langchain_cove.server.limits import UPLOAD_PATH, ServerLimits
from langchain_cove.server.openai.errors import build_openai_error_response

_BODY_TIMEOUT_SECONDS = 60
_UPLOAD_TIMEOUT_SECONDS = 300
_CSP = b"default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
_SECURITY_HEADERS = [
    (b"content-security-policy", _CSP),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


def build_route_error_response(request: Request, error: Exception) -> Response:
    """Return `error` in the format of the API that `request` addresses."""
    return build_openai_error_response(error) if is_openai_request(request) else build_error_response(error)


@dataclass
class RequestMiddleware:
    """Checks access and body size, adds security headers, and cancels the handler if the client disconnects."""

    app: ASGIApp
    api_key: str | None
    limits: ServerLimits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        request_id = token_hex(6)
        request_id_header = (b"x-request-id", request_id.encode())

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message = {**message, "headers": [*message["headers"], *_SECURITY_HEADERS, request_id_header]}
            await send(message)

        async def raise_on_disconnect() -> None:
            await receive()  # the only message after the body is `http.disconnect`, which also follows the response
            raise ClientDisconnect

        request, log_id_token = Request(scope, receive), log_id.set(request_id)
        try:
            check_access(request, self.api_key)
            is_upload = request.method == "POST" and get_route_path(request) == UPLOAD_PATH
            with self.limits.reserve_upload() if is_upload else nullcontext():
                messages = asyncio.Queue[Message]()
                messages.put_nowait({"type": "http.request", "body": await self._read_body(request, is_upload)})
                await gather([self.app(scope, messages.get, send_with_headers), raise_on_disconnect()])
        except ClientDisconnect:
            pass
        except Exception as error:
            await build_route_error_response(request, error)(scope, receive, send_with_headers)
        finally:
            log_id.reset(log_id_token)

    async def _read_body(self, request: Request, is_upload: bool) -> bytes:
        max_bytes = self.limits.max_upload_bytes if is_upload else self.limits.max_body_bytes
        timeout = _UPLOAD_TIMEOUT_SECONDS if is_upload else _BODY_TIMEOUT_SECONDS
        size_error = HTTPException(413, f"the body exceeds the limit of {max_bytes:,} bytes")
        if int(request.headers.get("content-length", 0)) > max_bytes:
            raise size_error
        body = bytearray()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > max_bytes:
                        raise size_error
                return bytes(body)
        raise HTTPException(408, f"the body did not arrive within {timeout} s")
