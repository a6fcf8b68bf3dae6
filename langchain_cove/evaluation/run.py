"""The `evaluate` entry points, which verify labelled answers as a resumable batch and score the results."""

import os
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from langchain_cove.batch.job import open_job
from langchain_cove.batch.rows import Row, read_rows
from langchain_cove.evaluation.dataset import map_answer_columns, open_dataset
from langchain_cove.evaluation.result import Evaluation
from langchain_cove.evidence.loaders.encodings import open_text
from langchain_cove.runtime.concurrency import iterate_blocking
from langchain_cove.runtime.errors import InputError
from langchain_cove.verification.chain import ChainOfVerification

FilePath = str | os.PathLike[str]
Examples = FilePath | Iterable[Mapping[str, Any]]


def evaluate(
    chain: ChainOfVerification, examples: Examples, *, output: FilePath | None = None, setup: str = ""
) -> Evaluation:
    """Measure how well `chain` separates wrong answers from clean ones.

    Args:
        chain: The chain to evaluate.
        examples: A JSON Lines or CSV file, or dicts. Each has an answer, optionally a question and sources, and
            `label` or `wrong_spans`.
        output: A file that stores each row's result. Repeating the call verifies only the unfinished rows. A chain
            cannot tell how it differs from an earlier one, so give each chain its own `output` or `setup`.
        setup: A name for the chain and its options. An `output` written under another name is rejected. `cove eval`
            builds it from the model, source, `--method`, `--threshold` and `--edit` flags, so it does not notice a
            change in the source files or behind `--base-url`.
    """

    async def yield_evaluation() -> AsyncGenerator[Evaluation, None]:
        yield await aevaluate(chain, examples, output=output, setup=setup)

    (evaluation,) = iterate_blocking(yield_evaluation())
    return evaluation


async def aevaluate(
    chain: ChainOfVerification, examples: Examples, *, output: FilePath | None = None, setup: str = ""
) -> Evaluation:
    """Run `evaluate` on the caller's event loop."""
    if not isinstance(chain, ChainOfVerification):
        raise InputError(f"evaluate takes a ChainOfVerification, not {type(chain).__name__}")
    rows = map(map_answer_columns, _read_examples(examples))
    with open_dataset(output, setup) as dataset, open_job(dataset.prepare_rows(rows), dataset.output.path) as job:
        await job.run(chain, lambda record: None)
        return dataset.score_results()


def _read_examples(examples: Examples) -> Iterator[Row]:
    if isinstance(examples, str | os.PathLike):
        try:
            with open(examples, "rb") as stream, open_text(stream) as file:
                yield from read_rows(file, os.fspath(examples))
        except OSError as error:
            raise InputError(f"cannot read {examples}: {error.strerror}") from error
        return
    for number, example in enumerate(examples, 1):
        if not isinstance(example, Mapping):
            raise InputError(f"example {number} must be a dict, not {type(example).__name__}")
        yield Row.from_columns(number, to_jsonable_python(dict(example), inf_nan_mode="null", fallback=_to_json_value))


def _to_json_value(value: Any) -> Any:
    """Convert a pydantic class to its JSON Schema, and a NumPy value from a data frame to Python types."""
    if isinstance(value, type) and issubclass(value, BaseModel):
        return value.model_json_schema()
    return value.tolist() if hasattr(value, "tolist") else str(value)
