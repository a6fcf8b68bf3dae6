"""Implementation of `cove report`."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import click

from langchain_cove.batch.records import LINE_PREFIX
from langchain_cove.cli.terminal import ExitStatus, sanitize_text
from langchain_cove.report.page import render_report
from langchain_cove.report.results_file import ResultsFile
from langchain_cove.runtime.errors import InputError
from langchain_cove.text_format import format_count


def run_report(results: Path, other: Path | None, group_by: str | None, example_count: int, output: Path) -> ExitStatus:
    paths = [results, other] if other else [results]
    _validate_output(output, paths)
    # The page is shared, so it names a directory only where the file names are equal.
    names = [path.name if len({path.name for path in paths}) == len(paths) else str(path) for path in paths]
    with ExitStack() as stack:
        files = [
            ResultsFile(stack.enter_context(path.open("rb")), name, group_by, needs_pairing=other is not None)
            for path, name in zip(paths, names, strict=True)
        ]
        files[-1].require_group_column()
        page = render_report(files[-1], files[0] if other else None, group_by, example_count)
    try:
        output.write_text(sanitize_text(page), encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}") from error
    for file in files:
        truncation = ", without its truncated last line" if file.has_truncated_line else ""
        click.echo(sanitize_text(f"Read {format_count(len(file.rows), 'row')} of {file.name}{truncation}"), err=True)
    click.echo(sanitize_text(f"Wrote {output}"), err=True)
    return ExitStatus.OK


def _validate_output(output: Path, input_paths: Sequence[Path]) -> None:
    if not output.parent.is_dir():
        raise InputError(f"the directory of {output} does not exist")
    if output.is_file():
        with output.open("rb") as file:
            has_results = file.read(len(LINE_PREFIX)) == LINE_PREFIX
        if has_results or any(map(output.samefile, input_paths)):
            raise InputError(f"--output {output} would overwrite the results of a batch: choose another file")
