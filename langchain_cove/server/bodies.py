"""Parsing and validation that all JSON request bodies share."""

from typing import Any

from pydantic_core import from_json

from langchain_cove.runtime.errors import InputError


def parse_json_body(body: bytes) -> Any:
    try:
        return from_json(body.decode("utf-8-sig"), allow_inf_nan=False)
    except ValueError as error:
        raise InputError(f"the body is not JSON: {error}") from error


def reject_schema_patterns(node: Any) -> None:
    """Raise if the JSON Schema `node` has a regular expression, which could block all other requests (ReDoS)."""
    if isinstance(node, dict):
        if isinstance(node.get("pattern"), str):
            raise InputError("a schema sent over HTTP cannot contain pattern")
        if "patternProperties" in node:
            raise InputError("a schema sent over HTTP cannot contain patternProperties")
        node = [*node.values()]
    for child in node if isinstance(node, list) else ():
        reject_schema_patterns(child)
