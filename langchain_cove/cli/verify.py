"""Implementation of `cove ask` and `cove check`."""

import json
from collections.abc import Iterator
from typing import IO, Any

import click

from langchain_cove.cli.builders import build_verifier
from langchain_cove.cli.files import get_filename, read_text
from langchain_cove.cli.formatting import format_line, format_outcome, format_references, format_report, format_verdict
from langchain_cove.cli.terminal import ExitStatus, sanitize_text
from langchain_cove.document.json_schema import read_schema
from langchain_cove.evidence.loaders.encodings import BOM
from langchain_cove.runtime.errors import InputError
from langchain_cove.runtime.runnable import concat_chunks
from langchain_cove.text_format import format_usage
from langchain_cove.verification.inputs import read_request
from langchain_cove.verification.result import VerificationError, VerificationResult


def run_ask(query: str, **options: Any) -> ExitStatus:
    return _run_verification({"query": query}, **options)


def run_check(file: IO[bytes], query: str, schema: IO[bytes] | None, **options: Any) -> ExitStatus:
    request: dict[str, Any] = {"query": query, "draft": read_text(file).removeprefix(BOM)}
    if schema:
        schema_text = read_text(schema).removeprefix(BOM)
        try:
            if not isinstance(parsed_schema := json.loads(schema_text), dict):
                raise InputError("a JSON Schema must be an object")
            request["schema"] = read_schema(parsed_schema)
        except (ValueError, RecursionError) as error:
            raise InputError(f"cannot read the schema {get_filename(schema)}: {error}") from error
    return _run_verification(request, **options)


def _run_verification(request: dict[str, Any], as_json: bool, answer_only: bool, **options: Any) -> ExitStatus:
    """Run the chain on `request` and print the result. Only a request with a `draft` can give `NOT_PASSED`."""
    is_edited = options["edit"] != "none"
    if answer_only and (as_json or not is_edited):
        raise InputError(f"--answer-only prints only verified text: leave out {'--json' if as_json else '--edit none'}")
    read_request(request)  # validates the request before any model is downloaded
    chain = build_verifier(**options, stream_answer=answer_only, inputs_have_sources=False)
    click.echo("Checking" if "draft" in request else "Drafting and checking", err=True)
    print_chunks = _print_answer if answer_only else _print_progress
    failure = None
    try:
        result = concat_chunks(list(print_chunks(chain.stream(request))))
    except VerificationError as error:
        result, failure = error.result, error

    if as_json:
        click.echo(result.model_dump_json(indent=2, ensure_ascii=True))
    elif answer_only:
        for line in format_references(result):
            click.echo(line, err=True)
    elif result.draft:
        click.echo(format_report(result, include_answer=bool(result.answer) and (is_edited or options["cite"])))
    if result.draft:
        click.echo(format_outcome(result), err=as_json or answer_only)
    if failure and not result.complete:
        raise failure
    if failure:  # every check ran, but removing the failed value would violate the schema
        click.echo(f"There is no valid answer: {format_line(str(failure))}", err=True)
    click.echo(format_usage(result.usage), err=True)
    if not result.complete:
        click.echo(f"Incomplete: {format_line(result.errors[0])}", err=True)
        return ExitStatus.INCOMPLETE
    return ExitStatus.NOT_PASSED if "draft" in request and not result.passed else ExitStatus.OK


def _print_progress(chunks: Iterator[VerificationResult]) -> Iterator[VerificationResult]:
    claim_count = 0
    for chunk in chunks:
        for claim in chunk.claims:
            claim_count += 1
            click.echo(f"{claim_count:4} {format_verdict(claim)} {format_line(claim.text, 100)}", err=True)
        yield chunk


def _print_answer(chunks: Iterator[VerificationResult]) -> Iterator[VerificationResult]:
    last_output = "\n"
    try:
        for chunk in chunks:
            if chunk.answer:
                click.echo(last_output := sanitize_text(chunk.answer), nl=False)
            yield chunk
    finally:
        if not last_output.endswith("\n"):
            click.echo()
