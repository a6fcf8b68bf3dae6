"""One line of the output: an input row and its verification result."""

import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ValidationError

from langchain_cove.batch.rows import Row
from langchain_cove.runtime.errors import InputError, SetupError, describe_error
from langchain_cove.verification.result import VerificationError, VerificationResult

if TYPE_CHECKING:
    from langchain_cove.verification.chain import ChainOfVerification

FORMAT_VERSION = 1
LINE_PREFIX = b'{"format": "cove-batch", '


class Record(BaseModel):
    """A stored row result. Every release must read all earlier versions; `tests/batch/samples` has one of each."""

    format: Literal["cove-batch"]
    format_version: int
    id: Any
    error: str | None  # None only if every check ran; a row with an error is retried
    result: VerificationResult | None
    input: dict[str, Any]

    @classmethod
    def from_line(cls, line: str | bytes) -> "Record":
        try:
            fields = json.loads(line)
            if fields["format"] == "cove-batch" and fields["format_version"] > FORMAT_VERSION:
                raise InputError("it is from a newer langchain-cove: upgrade to read it")
            record = cls.model_validate(fields)
            if record.result and "answer_status" not in fields["result"]:
                record.result.model_fields_set.discard("answer_status")  # it was inferred, not stored
            return record
        except json.JSONDecodeError as error:
            raise InputError(f"it is not output of cove batch (invalid JSON at column {error.colno})") from error
        except ValidationError as error:
            location = ".".join(map(str, error.errors()[0]["loc"]))
            raise InputError(f"it is not output of cove batch ({location} is missing or invalid)") from error
        except (UnicodeDecodeError, KeyError, TypeError) as error:
            raise InputError("it is not output of cove batch") from error
        except RecursionError as error:
            raise InputError("it is nested too deeply to be read") from error

    def to_line(self) -> str:
        return json.dumps(dict(self), default=BaseModel.model_dump) + "\n"


def is_truncated_line(line: bytes) -> bool:
    """Return whether `line` is an incomplete record, as left by a process that was killed during a write."""
    try:
        with suppress(RecursionError):  # a deeply nested line may be complete
            json.loads(line)
    except ValueError:
        return not line.endswith(b"\n") and LINE_PREFIX.startswith(line[: len(LINE_PREFIX)])
    return False


async def verify_row(chain: "ChainOfVerification", row: Row) -> Record:
    """Verify `row`, and store any exception other than `SetupError` in the record's `error`."""
    result: VerificationResult | None
    try:
        result = await chain.ainvoke(row.to_request())
        cause = None if result.complete else f"incomplete: {result.errors[0]}"
    except SetupError:
        raise  # every other row would fail with the same error
    except Exception as error:
        result, cause = error.result if isinstance(error, VerificationError) else None, describe_error(error)
    return Record(
        format="cove-batch", format_version=FORMAT_VERSION, id=row.id, error=cause, result=result, input=row.columns
    )
