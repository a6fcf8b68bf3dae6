import httpx
import pytest

from langchain_cove.providers.errors import classify_error
from langchain_cove.runtime.errors import CallFailed, ErrorInfo
from tests.runtime.simulation import HTTPError


def set_attributes(error, **fields):
    for name, value in fields.items():
        setattr(error, name, value)
    return error


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (set_attributes(HTTPError(503), __cause__=httpx.ConnectTimeout("")), ErrorInfo("unreachable", 503)),
        (set_attributes(CallFailed("a nested call exhausted its retries"), __cause__=HTTPError(500)), None),
        (set_attributes(ValueError("Google's client keeps the status here"), code=429), ErrorInfo("throttled", 429)),
        (set_attributes(ValueError("a database's own code"), code=11000), None),
        (set_attributes(ValueError("a tool's own code"), code="bad_input"), None),
        (ValueError("a tool mentions its context window"), None),
    ],
)
def test_error_is_classified_by_its_cause_chain(error, expected):
    assert classify_error(error) == expected
