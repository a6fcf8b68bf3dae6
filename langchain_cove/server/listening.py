"""Opens the listening socket and configures uvicorn."""

import asyncio
import socket
from contextlib import suppress
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from langchain_cove.runtime.errors import InputError, SetupError
from langchain_cove.server.access import is_loopback, validate_api_key

_SHUTDOWN_TIMEOUT_SECONDS = 5
_STALL_CHECK_SECONDS = 15
_BACKLOG = 4096


def open_port(host: str, port: int, api_key: str | None) -> socket.socket:
    validate_api_key(api_key)
    if api_key is None and not is_loopback(host):
        raise InputError(f"host {host!r} is not a loopback address, so it needs an API key: set COVE_API_KEY")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise SetupError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
    # Connections inherit this. asyncio sets it only if `proto` is IPPROTO_TCP, and without it a response's body waits
    # 40 ms for the client's delayed acknowledgement of the headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_listener_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def create_server(app: ASGIApp) -> uvicorn.Server:
    options: dict[str, Any] = {"timeout_graceful_shutdown": _SHUTDOWN_TIMEOUT_SECONDS, "backlog": _BACKLOG}
    return uvicorn.Server(uvicorn.Config(app, http=_StallTimeoutProtocol, ws="none", log_level="warning", **options))


def raise_open_file_limit() -> None:
    """Raise `RLIMIT_NOFILE`, usually 1,024, because a run needs one socket for its client and one per model call."""
    with suppress(ImportError, ValueError):  # Windows has no such limit, and macOS may reject its own hard limit
        import resource

        _, limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (65_536 if limit == resource.RLIM_INFINITY else limit, limit))


class _StallTimeoutProtocol(H11Protocol):
    """Adds the timeouts that uvicorn lacks: for incomplete request headers, and for a client that stops reading."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._abort_if_stalled(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _abort_if_stalled(self, previous_state: object) -> None:
        """Abort the connection if it is waiting for the client and its state still equals `previous_state`."""
        buffered_bytes = self.transport.get_write_buffer_size()
        is_waiting_for_client = buffered_bytes or self.cycle is None or self.cycle.response_complete
        state = (self.cycle, buffered_bytes) if is_waiting_for_client else None
        if state and state == previous_state:
            self.transport.abort()
        else:
            self._timer: asyncio.Handle = self.loop.call_later(_STALL_CHECK_SECONDS, self._abort_if_stalled, state)
