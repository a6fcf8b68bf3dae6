"""One run over a file: verifies the pending rows, appends each record when it completes, and counts the outcomes."""

import asyncio
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, computed_field

from langchain_cove.batch.output import OutputFile
from langchain_cove.batch.pending import PendingRows
from langchain_cove.batch.records import Record, verify_row
from langchain_cove.batch.rows import Row
from langchain_cove.runtime.concurrency import gather
from langchain_cove.runtime.errors import InputError
from langchain_cove.runtime.usage import Usage
from langchain_cove.text_format import format_count, format_share, format_usage
from langchain_cove.verification.chain import ChainOfVerification


class Summary(BaseModel):
    """Row counts by outcome, and the total usage of the records in the output file.

    `mean_score` covers the complete rows that have a claim. `usage` excludes earlier attempts at rows that failed.
    """

    rows: int
    passed: int = 0
    without_claims: int = 0  # the subset of `passed` that had no claim to check
    claims_only: int = 0  # the subset of `passed` that had claims, but no answer-level check
    not_passed: int = 0
    issues: dict[str, int] = {}  # row count per issue kind
    errors: int = 0  # incomplete rows, which are excluded from `passed` and `mean_score`
    usage: Usage = Usage()
    _score_sum: float = 0
    _scored_count: int = 0
    _judged_whole_count: int = 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def share_passed(self) -> float:
        return self.passed / self.rows

    @computed_field  # type: ignore[prop-decorator]
    @property
    def mean_score(self) -> float | None:
        return self._score_sum / self._scored_count if self._scored_count else None

    def add_record(self, record: Record) -> None:
        if result := record.result:
            self.usage += result.usage
        if result and result.complete:
            self.passed += result.passed
            self.not_passed += not result.passed
            self.without_claims += result.passed and result.score is None
            self.claims_only += result.passed and result.score is not None and result.issues is None
            self._judged_whole_count += result.issues is not None
            self._scored_count += result.score is not None
            for kind in {issue.kind for issue in result.issues or []}:
                self.issues[kind] = self.issues.get(kind, 0) + 1
            self._score_sum += result.score or 0
        else:
            self.errors += 1

    def __str__(self) -> str:
        counts = {
            "of them with no claim to check": self.without_claims,
            "did not pass": self.not_passed,
            "not checked in full": self.errors,
        }
        details = "".join(f", {count:,} {label}" for label, count in counts.items() if count)
        issues = [f"{count:,} {kind}" for kind, count in sorted(self.issues.items())]
        issues += [f"none in {format_count(self._judged_whole_count, 'row')} judged whole"] * (
            self._judged_whole_count > 0 and not self.issues
        )
        issues += [f"only claims were checked in {self.claims_only:,} that passed"] * bool(self.claims_only)
        return (
            f"Passed:     {self.passed:,} of {self.rows:,} rows ({format_share(self.share_passed)}){details}\n"
            f"Issues:     {', '.join(issues) or 'not checked'}\n"
            f"Mean score: {'none' if self.mean_score is None else format_share(self.mean_score)}\n"
            f"Usage:      {format_usage(self.usage)}"
        )


@dataclass
class JobProgress:
    """The row counts and usage of the current run."""

    row_count: int
    resumed_count: int
    done_count: int = 0
    failed_count: int = 0
    usage: Usage = field(default_factory=Usage)

    @property
    def unfinished_count(self) -> int:
        return self.row_count - self.resumed_count - self.done_count


@dataclass
class Job:
    """One run over the pending rows. `summary` also includes the rows of earlier runs."""

    progress: JobProgress
    summary: Summary
    _pending_rows: PendingRows
    _output: OutputFile

    async def run(self, chain: ChainOfVerification | None, on_record: Callable[[Record], None]) -> None:
        """Verify the pending rows. If there are none, `chain` may be None, and the output is only compacted."""
        rows = iter(self._pending_rows)

        async def process_rows(chain: ChainOfVerification) -> None:
            for row in rows:
                record = await verify_row(chain, row)
                file.write(record.to_line().encode())
                file.flush()
                self.summary.add_record(record)
                self.progress.done_count += record.error is None
                self.progress.failed_count += record.error is not None
                self.progress.usage += record.result.usage if record.result else Usage()
                on_record(record)
                await asyncio.sleep(0)  # an invalid row never awaits, which would delay cancellation by Ctrl-C

        with self._output.open_for_append() as file:
            if chain:
                await gather(process_rows(chain) for _ in range(chain.bounds.max_concurrency))
            os.fsync(file.fileno())


@contextmanager
def open_job(rows: Iterable[Row], path: Path) -> Iterator[Job]:
    """Read all `rows` and any existing output at `path` first, so that an error in either costs no model call."""
    output = OutputFile(path)
    with closing(PendingRows()) as pending_rows:
        pending_rows.add_rows(rows)
        _require_valid_row(pending_rows)
        summary = Summary(rows=len(pending_rows))
        with output.hold_lock():
            for line_number, record, _ in output.read_records():
                if record.error is not None:
                    continue
                if not pending_rows.remove_matching_row(record):
                    raise InputError(
                        f"line {line_number} of {path} is the result of a row (id {record.id!r}) that the input does "
                        "not have, or that has changed: delete that line, or choose another output"
                    )
                summary.add_record(record)
            yield Job(JobProgress(summary.rows, summary.rows - len(pending_rows)), summary, pending_rows, output)


def _require_valid_row(rows: Iterable[Row]) -> None:
    first_error = None
    for row in rows:
        try:
            row.to_request()
            return
        except InputError as error:
            first_error = first_error or error
    raise InputError(f"no row of the input can be read: {first_error}" if first_error else "the input has no rows")
