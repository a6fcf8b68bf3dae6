"""Implementation of `cove batch` and `cove eval`."""

import asyncio
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import click

from langchain_cove.batch.columns import TEXT_FIELDS, ColumnOverrides, is_blank, match_columns, parse_column_options
from langchain_cove.batch.job import Job, JobProgress, open_job
from langchain_cove.batch.records import Record
from langchain_cove.batch.rows import Row, read_rows
from langchain_cove.cli.builders import build_verifier
from langchain_cove.cli.files import get_filename
from langchain_cove.cli.terminal import CLEAR_LINE, ExitStatus, sanitize_text
from langchain_cove.evidence.loaders.encodings import open_text
from langchain_cove.evidence.loaders.sheets import normalize_name
from langchain_cove.runtime.errors import CoveError, InputError
from langchain_cove.text_format import format_usage
from langchain_cove.verification.inputs import FIELD_ALIASES

_MAX_FAILURES_SHOWN = 10
_SETUP_OPTIONS = ("model", "context", "evidence", "web", "cited_pages", "method", "threshold", "edit")


def run_batch(file: IO[bytes], output: Path, column_options: list[str], as_json: bool, **options: Any) -> ExitStatus:
    overrides = parse_column_options(column_options)
    job = _run_job(_report_column_usage(_read_file(file, overrides), overrides), output, **options)
    click.echo(job.summary, err=True)
    if as_json:
        click.echo(job.summary.model_dump_json(indent=2))
    return ExitStatus.INCOMPLETE if job.progress.failed_count else ExitStatus.OK


def run_evaluation(
    file: IO[bytes], output: Path | None, misses: int, column_options: list[str], as_json: bool, **options: Any
) -> ExitStatus:
    from langchain_cove.evaluation.dataset import map_answer_columns, open_dataset

    overrides = parse_column_options(column_options)
    rows = map(map_answer_columns, _read_file(file, overrides))
    setup = ", ".join(f"{name}={options[name]}" for name in _SETUP_OPTIONS if options[name])
    if output is None:
        click.echo("The results are not kept. To be able to resume, pass --output.", err=True)
    with open_dataset(output, setup) as dataset:
        _run_job(dataset.prepare_rows(_report_column_usage(rows, overrides)), dataset.output.path, **options)
        result = dataset.score_results()
    click.echo(result.model_dump_json(indent=2, ensure_ascii=True) if as_json else sanitize_text(result.report(misses)))
    return ExitStatus.INCOMPLETE if result.errors else ExitStatus.OK


def _read_file(file: IO[bytes], overrides: ColumnOverrides) -> Iterator[Row]:
    with open_text(file) as text:
        yield from read_rows(text, get_filename(file), overrides)


def _report_column_usage(rows: Iterable[Row], overrides: ColumnOverrides) -> Iterator[Row]:
    """Yield `rows`, then validate `overrides` and print which column was mapped to each input field."""
    row_count, filled_counts, names = 0, Counter[tuple[str, str]](), dict[str, None]()
    for row in rows:
        row_count += 1
        names |= dict.fromkeys(row.columns)
        for field, matches in match_columns(tuple(row.columns), tuple(row.overrides.items())).items():
            filled_counts.update({(field, name): int(not is_blank(row.columns[name])) for name in matches})
        yield row
    for column in filter(None, overrides.values()):
        if row_count and normalize_name(column) not in map(normalize_name, names):
            raise InputError(f"the input has no column named {column}: it has {', '.join(names)}")

    mapped_fields, mapped_names = {field for field, _ in filled_counts}, {name for _, name in filled_counts}
    if mapped_names - set(TEXT_FIELDS):
        mappings = []
        for (field, name), count in filled_counts.items():
            mapping = name if name == field else f"{name} as {field}"
            mappings.append(f"{mapping} ({count:,} of {row_count:,} rows)" if count < row_count else mapping)
        click.echo(sanitize_text(f"Reading {', '.join(mappings)}"), err=True)
    for field in TEXT_FIELDS:
        unused = [name for name in names if normalize_name(name) in FIELD_ALIASES[field] and name not in mapped_names]
        if unused and field not in mapped_fields and field not in overrides:
            hint = f"To read it as the {field}, pass --column {field}={unused[0]}"
            click.echo(sanitize_text(f"{unused[0]} is only carried through. {hint}"), err=True)


def _run_job(rows: Iterable[Row], output: Path, max_concurrency: int | None, **options: Any) -> Job:
    if max_concurrency:
        options["max_concurrency"] = max_concurrency
    options["inputs_have_sources"] = False

    def detect_source_columns(row: Row) -> Row:
        matches = match_columns(tuple(row.columns), tuple(row.overrides.items()))
        options["inputs_have_sources"] |= bool(matches["context"] or matches["chat_history"])
        return row

    try:
        with open_job(map(detect_source_columns, rows), output) as job:
            printer = _ProgressPrinter(job.progress, sys.stderr.isatty())
            chain = build_verifier(**options) if job.progress.unfinished_count else None
            try:
                if chain:
                    printer.print_counts()
                asyncio.run(job.run(chain, printer.handle_record))
            finally:
                printer.print_counts(is_final=True)
                if job.progress.unfinished_count:
                    click.echo("Run the same command again to do the rest.", err=True)
    except OSError as error:
        error_class = InputError if isinstance(error, PermissionError) else CoveError
        raise error_class(f"cannot write {output}: {error.strerror}") from error
    return job


@dataclass
class _ProgressPrinter:
    """Redraws one status line every 0.1 s on a terminal, and otherwise appends a line every 10 s."""

    progress: JobProgress
    is_terminal: bool
    last_print_time: float = 0

    def handle_record(self, record: Record) -> None:
        if record.error and self.progress.failed_count <= _MAX_FAILURES_SHOWN:
            self._print_line(sanitize_text(f"Row {record.id!r} failed: {record.error}"), is_final=True)
        if time.monotonic() - self.last_print_time > (0.1 if self.is_terminal else 10):
            self.print_counts()

    def print_counts(self, is_final: bool = False) -> None:
        progress, self.last_print_time = self.progress, time.monotonic()
        resumed = f" ({progress.resumed_count:,} earlier)" if progress.resumed_count else ""
        done = f"{progress.resumed_count + progress.done_count:,} of {progress.row_count:,} rows done{resumed}"
        self._print_line(f"{done}, {progress.failed_count:,} failed; {format_usage(progress.usage)}", is_final)

    def _print_line(self, line: str, is_final: bool) -> None:
        click.echo(CLEAR_LINE + line if self.is_terminal else line, nl=is_final or not self.is_terminal, err=True)
