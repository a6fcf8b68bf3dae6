"""Mapping of a row's columns to the chain's input fields, and parsing of their cells.

Column names ignore case, and may have spaces for underscores. `schema` is used only beside a JSON draft. A truncated
list in a cell is an error for that row.
"""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from langchain_cove.document.json_schema import serialize_draft
from langchain_cove.document.values import parse_json_draft
from langchain_cove.evidence.loaders.sheets import normalize_name
from langchain_cove.runtime.errors import InputError
from langchain_cove.verification.inputs import FIELD_ALIASES, resolve_field_aliases

Columns = dict[str, Any]
ColumnOverrides = Mapping[str, str]  # field name -> the column that `--column` selects, or "" for no column

TEXT_FIELDS = ("query", "draft")
_LITERAL_PREFIX = re.compile(
    r"""\[\s*(?:[{(\[]?\s*['"]|[(\[]\s*\d+\s*,|\d+,\s*\d+\s*\]$|\w+\(\w+=|\]$)|\{\s*(?:['"]|\}$)"""
)
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_NUMPY_ARRAY = re.compile(rf"\[(?:\s*+(?:{_STRING}))++\s*+\]")  # has no commas, so `ast` would concatenate its strings


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def parse_column_options(options: Iterable[str]) -> ColumnOverrides:
    overrides = {}
    for option in options:
        field, separator, column = option.partition("=")
        if field not in FIELD_ALIASES or not separator:
            raise InputError(f"--column takes FIELD=NAME, not {option!r}: the fields are {', '.join(FIELD_ALIASES)}")
        overrides[field] = column
    return overrides


@lru_cache(maxsize=64)
def match_columns(names: tuple[str, ...], overrides: tuple[tuple[str, str], ...]) -> dict[str, list[str]]:
    """Return the column names that match each field."""
    selected = {field: normalize_name(column) for field, column in overrides}
    unassigned = [name for name in names if normalize_name(name) not in selected.values()]
    # Next to a `query` or `draft` column, an alias such as `answer` may hold a reference answer, so it is not matched.
    has_canonical_name = any(field in unassigned for field in TEXT_FIELDS)
    matches = {}
    for field, aliases in FIELD_ALIASES.items():
        if field in selected:
            matches[field] = [name for name in names if selected[field] and normalize_name(name) == selected[field]]
        else:
            accepted_names = (field,) if has_canonical_name and field in TEXT_FIELDS else aliases
            matches[field] = [name for name in unassigned if normalize_name(name) in accepted_names]
    return matches


def build_request(columns: Columns, overrides: ColumnOverrides) -> dict[str, Any]:
    """Build the chain's input, omitting blank cells. A blank `draft` requests one; a blank alias of it is an error."""
    matches = match_columns(tuple(columns), tuple(overrides.items()))
    if not (matches["query"] or matches["draft"]):
        raise InputError("the row has no field named query or draft, nor an alias of one, such as question")
    request = {field: _resolve_value(columns, field, names) for field, names in matches.items()}
    if request["draft"] is None and (names := matches["draft"]) and names != ["draft"]:
        raise InputError(f"{names[0]} is empty")
    for field in ("context", "chat_history"):
        if isinstance(cell := request[field], str) and cell.lstrip().startswith("["):  # a JSON object is one source
            request[field] = parse_cell(cell, matches[field][0])

    draft, schema = request["draft"], request["schema"]
    if schema is not None and isinstance(draft, str) and draft.lstrip().startswith(("{'", "[{'", "['")):
        draft = parse_cell(draft, "draft")
    if isinstance(draft, dict | list):
        draft = serialize_draft(draft)
    # `schema` applies only to a JSON draft. Otherwise the column is unrelated data, such as a database schema.
    has_schema = schema is not None and isinstance(draft, str) and parse_json_draft(draft) is not None
    request.update(draft=draft, schema=parse_cell(schema, "schema") if has_schema else None)
    return {field: value for field, value in request.items() if value is not None or field in TEXT_FIELDS}


def _resolve_value(columns: Columns, field: str, names: list[str]) -> Any:
    values = {name: columns[name] for name in names if not is_blank(columns[name])}
    if len(values) < 2:
        return next(iter(values.values()), None)
    try:
        return resolve_field_aliases({normalize_name(name): value for name, value in values.items()})[field]
    except InputError as error:
        raise InputError(f"{error}: choose one with --column {field}=NAME") from error


def parse_cell(cell: Any, column: str) -> Any:
    """Parse a list or object stored as JSON, or as the `repr` of Python, pandas or ragas. Other cells are unchanged."""
    if not isinstance(cell, str) or not _LITERAL_PREFIX.match(text := cell.strip()):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(text, strict=False, parse_constant=lambda _: None)
    try:
        with warnings.catch_warnings(action="ignore"):  # invalid escape sequences emit a warning
            if _NUMPY_ARRAY.fullmatch(text):
                return list(map(ast.literal_eval, re.findall(_STRING, text)))
            return _convert_node(ast.parse(text, mode="eval").body)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError) as error:
        raise InputError(f"{column} starts like a list or an object, but is not one: was it truncated?") from error


def _convert_node(node: ast.expr) -> Any:
    """Convert `node` to a value without executing it. A call such as `Document(page_content=...)` becomes a dict."""
    match node:
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return list(map(_convert_node, items))
        case ast.Dict(keys=keys, values=values):
            return {str(_convert_node(key)): _convert_node(item) for key, item in zip(keys, values, strict=True) if key}
        case ast.Call(func=ast.Name(id=name), args=[], keywords=keywords):
            type_field = {"type": name.removesuffix("Message").lower()} if name.endswith("Message") else {}
            return type_field | {str(keyword.arg): _convert_node(keyword.value) for keyword in keywords}
        case ast.Call() | ast.Name():  # such as a date or `nan` in a document's metadata
            return ast.unparse(node)
    return ast.literal_eval(node)
