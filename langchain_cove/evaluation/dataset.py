"""Labelled answers: prepares their rows for a batch, and scores the batch's output against the labels."""

import os
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, get_args

from langchain_cove.batch.columns import TEXT_FIELDS
from langchain_cove.batch.output import OutputFile
from langchain_cove.batch.pending import compute_row_key
from langchain_cove.batch.rows import Row
from langchain_cove.evaluation.labels import Label, read_label
from langchain_cove.evaluation.result import Evaluation, Miss, MissKind
from langchain_cove.evaluation.scoring import compute_accuracy, get_flagged_spans, has_overlap, mark_sentences
from langchain_cove.evaluation.threshold import get_min_confidence, select_threshold
from langchain_cove.evidence.loaders.sheets import normalize_name
from langchain_cove.runtime.errors import InputError
from langchain_cove.runtime.usage import Usage
from langchain_cove.verification.inputs import FIELD_ALIASES, read_request
from langchain_cove.verification.result import Span


@dataclass
class _Example:
    id: Any
    draft: str
    label: Label
    flagged: list[Span] | None = None  # None until the example has a complete result
    confidence: float = 1
    has_confidence: bool = False

    def find_miss(self) -> Miss | None:
        flagged = self.flagged or []
        kind: MissKind = "partly_missed" if flagged else "missed"
        if not self.label.is_wrong:
            kind, spans = "false_alarm", flagged
        else:
            spans = [span for span in self.label.spans or [(0, len(self.draft))] if not has_overlap(span, flagged)]
        texts = [self.draft[start:end] for start, end in spans]
        confidence = self.confidence if self.has_confidence else None
        return Miss(id=self.id, kind=kind, texts=texts, confidence=confidence) if spans else None


class Dataset:
    """Keeps the labels in memory while a batch verifies the rows.

    The output stores no labels, so a label can be corrected and the metrics recomputed without a model call.
    It does store `setup`, so that the results of one configuration are never reported for another.
    """

    def __init__(self, output: OutputFile, setup: str) -> None:
        self.output, self._setup = output, setup
        self._examples: list[_Example] = []
        self._examples_by_key = defaultdict[bytes, deque[_Example]](deque)

    def prepare_rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield `rows` without labels. Raise at the end if any is invalid, since partial metrics would be biased."""
        finished = next((record for _, record, _ in self.output.read_records() if record.error is None), None)
        if finished and (stored_setup := finished.input.get("setup")) != self._setup:
            origin = "cove batch" if stored_setup is None else f"another setup ({stored_setup or 'unnamed'})"
            raise InputError(f"{self.output.path} holds the results of {origin}: choose another output")
        errors = []
        for row in rows:
            try:
                if (request := row.to_request())["draft"] is None:
                    raise InputError("it needs an answer to check, under one of draft, answer or response")
                read_request(request)
                example = _Example(row.id, request["draft"], read_label(row.columns, request["draft"]))
            except InputError as error:
                errors.append(str(error) if row.error else f"row {row.id!r}: {error}")
                continue
            columns = request | {"setup": self._setup}
            self._examples.append(example)
            self._examples_by_key[compute_row_key(row.id, columns)].append(example)
            yield Row(row.id, columns)
        if errors:
            raise InputError(f"{errors[0]} ({len(errors):,} rows are invalid)" if len(errors) > 1 else errors[0])

    def score_results(self) -> Evaluation:
        """Compute the metrics. Every row must already have its record in the output."""
        usage, errors = Usage(), []
        for _, record, _ in self.output.read_records():
            example, result = self._examples_by_key[compute_row_key(record.id, record.input)].popleft(), record.result
            usage += result.usage if result else Usage()
            if result and result.complete:
                example.flagged, example.confidence = sorted(set(get_flagged_spans(result))), get_min_confidence(result)
                example.has_confidence = any(claim.span and claim.confidence is not None for claim in result.claims)
            else:
                errors.append((record.id, record.error or ""))
        checked = [example for example in self._examples if example.flagged is not None]
        sentences = (mark_sentences(item.draft, item.label.spans or [], item.flagged or []) for item in checked)
        labels, confidences = [item.label.is_wrong for item in checked], [item.confidence for item in checked]
        return Evaluation(
            rows=len(self._examples),
            errors=errors,
            answers=compute_accuracy([(item.label.is_wrong, bool(item.flagged))] for item in checked),
            sentences=compute_accuracy(sentences) if all(item.label.spans is not None for item in checked) else None,
            threshold=select_threshold(labels, confidences) if any(item.has_confidence for item in checked) else None,
            misses=sorted(filter(None, map(_Example.find_miss, checked)), key=_get_severity_key),
            usage=usage,
        )


@contextmanager
def open_dataset(output: str | os.PathLike[str] | None, setup: str) -> Iterator[Dataset]:
    """Create a dataset whose results are stored in `output`, or in a temporary file if it is None."""
    with TemporaryDirectory() as directory:
        yield Dataset(OutputFile(Path(directory, "results.jsonl") if output is None else Path(output)), setup)


def map_answer_columns(row: Row) -> Row:
    """Map aliases such as `answer` to their fields even next to `query`, because a label refers to that answer."""
    overrides = dict(row.overrides)
    for field in TEXT_FIELDS:
        unassigned = (name for name in row.columns if name not in overrides.values())
        if len(matches := [name for name in unassigned if normalize_name(name) in FIELD_ALIASES[field]]) == 1:
            overrides.setdefault(field, matches[0])
    return replace(row, overrides=overrides)


def _get_severity_key(miss: Miss) -> tuple[int, float, int]:
    """Order misses by kind, then by the judge's confidence and the length of the misjudged text, highest first."""
    uncertainty = 0.0
    if miss.confidence is not None:
        uncertainty = miss.confidence if miss.kind == "false_alarm" else 1 - miss.confidence
    return get_args(MissKind).index(miss.kind), uncertainty, -sum(map(len, miss.texts))
