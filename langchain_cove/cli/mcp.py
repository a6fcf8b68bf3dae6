"""Implementation of `cove mcp`."""

from typing import Any

import click

from langchain_cove.cli.builders import build_verifier
from langchain_cove.cli.terminal import ExitStatus
from langchain_cove.mcp import create_server, serve_stdio


def run_mcp_server(max_concurrency: int | None, **options: Any) -> ExitStatus:
    def build_server() -> Any:
        limits: dict[str, Any] = {"max_concurrency": max_concurrency} if max_concurrency else {}
        server = create_server(build_verifier(**options, **limits, cited_pages=False))
        click.echo("Serving MCP on standard input and output", err=True)
        return server

    serve_stdio(build_server)
    return ExitStatus.OK
