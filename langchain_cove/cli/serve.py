"""Implementation of `cove serve`."""

import gc
from typing import Any

import click

from langchain_cove.cli.builders import build_verifier
from langchain_cove.cli.terminal import ExitStatus
from langchain_cove.server.app import create_app, get_default_concurrency
from langchain_cove.server.limits import MAX_RUNS
from langchain_cove.server.listening import create_server, get_listener_url, open_port, raise_open_file_limit


def run_server(
    host: str, port: int, api_key: str | None, max_runs: int | None, check_tools: tuple[str, ...], **options: Any
) -> ExitStatus:
    max_runs = max_runs or MAX_RUNS
    options["max_concurrency"] = options["max_concurrency"] or get_default_concurrency(options["model"], max_runs)
    with open_port(host, port, api_key) as listener:  # bind first, so that a failure precedes any model download
        checked_tools = "*" in check_tools or check_tools
        app = create_app(cove=build_verifier(**options), api_key=api_key, max_runs=max_runs, check_tools=checked_tools)
        raise_open_file_limit()
        gc.freeze()  # otherwise every full garbage collection traverses all imported objects
        gc.set_threshold(20_000)
        click.echo(f"Serving on {get_listener_url(listener)}", err=True)
        create_server(app).run([listener])
    return ExitStatus.OK
