"""Serves MCP on standard input and output."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TextIO

import anyio
from mcp.server import Server
from mcp.server.stdio import stdio_server

_STDOUT_DESCRIPTOR, _STDERR_DESCRIPTOR = 1, 2


def serve_stdio(build_server: Callable[[], Server[Any, Any]]) -> None:
    """Serve the result of `build_server` until standard input closes. Call it from the main thread.

    All other output goes to standard error, including that of native libraries while `build_server` loads models.
    """
    with ExitStack() as stack:
        protocol_output = stack.enter_context(open(os.dup(_STDOUT_DESCRIPTOR), "w", encoding="utf-8", newline="\n"))
        os.dup2(_STDERR_DESCRIPTOR, _STDOUT_DESCRIPTOR)
        stack.callback(os.dup2, protocol_output.fileno(), _STDOUT_DESCRIPTOR)
        stack.callback(sys.stdout.flush)
        server = build_server()
        # A `KeyboardInterrupt` would wait for the SDK's thread that reads standard input.
        stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_DFL))
        asyncio.run(_run_server(server, protocol_output))


async def _run_server(server: Server[Any, Any], protocol_output: TextIO) -> None:
    async with stdio_server(stdout=anyio.wrap_file(protocol_output)) as (read_stream, write_stream):
        await server.run(read_stream, write_stream, server.create_initialization_options())
