"""The result of an evaluation, and its plain-text report."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel

from langchain_cove.evaluation.estimates import format_estimate
from langchain_cove.evaluation.scoring import Accuracy
from langchain_cove.evaluation.threshold import Threshold
from langchain_cove.runtime.usage import Usage
from langchain_cove.text_format import format_share, format_usage, truncate_line

MissKind = Literal["missed", "partly_missed", "false_alarm"]

_MAX_TEXTS_SHOWN = 3
_TITLES = {
    "missed": "Wrong answers that passed",
    "partly_missed": "Wrong spans that were not flagged, in answers that failed",
    "false_alarm": "Clean answers that failed",
}


class Miss(BaseModel):
    """A misclassified answer: its flags differ from its label."""

    id: Any
    kind: MissKind
    texts: list[str]  # the unflagged wrong spans, or the whole answer; for a false alarm, the flagged claims
    confidence: float | None  # the minimum over the answer's claims, if the judge reports confidences


class Evaluation(BaseModel):
    """The metrics of a chain on labelled answers. `str()` gives a report.

    Intervals are 95% bootstrap intervals over whole answers, with a fixed seed, or binomial bounds at 0 and 1. With 50
    wrong answers, a recall of 0.8 is known to within about 0.11.

    Attributes:
        rows: The number of labelled rows.
        errors: The id and error message of each incomplete row. Only `usage` includes those rows.
        answers: Answer-level metrics: `precision`, `recall`, `f1` and `clean_kept`, each with `value`, `low` and `high`
            or None, and the counts `caught`, `missed`, `false_alarms` and `kept`.
        sentences: Sentence-level metrics, or None unless every wrong answer's label has spans. A sentence is wrong, or
            flagged, if such a span overlaps it.
        threshold: The best confidence threshold. It needs confidences, five wrong answers and five clean ones. Its
            `value` gives the best F1 if an answer fails when its least confident claim is below it, and its `answers`
            are cross-validated metrics. Evaluate again with it, because the embedded judge's confidences depend
            slightly on its threshold.
        misses: The misjudged answers, grouped by kind, most severe first. Each has `id`, `kind` (`missed`,
            `partly_missed` or `false_alarm`), `texts` and `confidence`.
        usage: The total model calls and tokens.
    """

    rows: int
    errors: list[tuple[Any, str]]
    answers: Accuracy
    sentences: Accuracy | None
    threshold: Threshold | None
    misses: list[Miss]
    usage: Usage

    def report(self, misses: int = 5) -> str:
        """Format the report, with at most `misses` misjudged answers of each kind."""
        return "\n".join([*self._format_metrics(), *self._format_misses(misses)])

    def __str__(self) -> str:
        return self.report()

    def _format_metrics(self) -> Iterator[str]:
        if self.errors:
            id, cause = self.errors[0]
            yield f"INCOMPLETE: the figures leave out {len(self.errors):,} of {self.rows:,} rows. Row {id!r}: {cause}\n"
        table = [["", "wrong", "precision", "recall", "F1", "clean ones kept"]]
        for level, accuracy in (("answers", self.answers), ("sentences", self.sentences)):
            if accuracy:
                wrong_count, clean_count = accuracy.caught + accuracy.missed, accuracy.kept + accuracy.false_alarms
                metrics = map(format_estimate, (accuracy.precision, accuracy.recall, accuracy.f1, accuracy.clean_kept))
                table.append([level, f"{wrong_count:,} of {wrong_count + clean_count:,}", *metrics])
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
        yield "In brackets, 95% intervals."
        usage = self.usage
        calls, read, written = (total / self.rows for total in (usage.calls, usage.input_tokens, usage.output_tokens))
        yield f"\nCost: {format_usage(usage)}. For each answer, {calls:.2f} calls, {read:,.0f} in, {written:,.0f} out"
        if self.threshold:
            held_out, current_f1 = self.threshold.answers, self.answers.f1
            is_better = held_out.f1 and current_f1 and held_out.f1.value > current_f1.value
            suffix = "" if is_better else ", which is no better than the present one"
            yield f"\nThreshold: {self.threshold.value}{suffix}"
            precision, recall, f1 = map(format_estimate, (held_out.precision, held_out.recall, held_out.f1))
            yield f"Held out: precision {precision}, recall {recall}, F1 {f1}"

    def _format_misses(self, limit: int) -> Iterator[str]:
        for kind, title in _TITLES.items():
            misses = [miss for miss in self.misses if miss.kind == kind]
            if limit and misses:
                yield f"\n{title}: {len(misses):,}" + (f", of which the worst {limit}" if len(misses) > limit else "")
            for miss in misses[:limit]:
                suffix = "" if miss.confidence is None else f", confidence {format_share(miss.confidence)}"
                yield f"  row {miss.id!r}{suffix}"
                yield from (f"    {truncate_line(text, 200)}" for text in miss.texts[:_MAX_TEXTS_SHOWN])
                if len(miss.texts) > _MAX_TEXTS_SHOWN:
                    yield f"    and {len(miss.texts) - _MAX_TEXTS_SHOWN} more"
