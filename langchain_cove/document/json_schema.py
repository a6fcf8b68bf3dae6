"""Editing a JSON draft so that it stays valid against its schema when values fail verification.

A `$ref` is never fetched. A schema that arrives over HTTP may not contain regular expressions.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from typing import Any

from pydantic import BaseModel

from langchain_cove.document.keys import KeyRole, get_key_roles
from langchain_cove.document.values import (
    JsonEdits,
    JsonNode,
    JsonPath,
    Span,
    edit_values,
    get_value_paths,
    parse_json_draft,
    parse_nodes,
    resolve_edits,
)
from langchain_cove.runtime.errors import InputError, describe_error

_OMITTED: Any = object()
_UNCHANGED: Any = object()
_KeywordValidator = Callable[[Any, Any, Any, Mapping[str, Any]], Iterator[Any]]


class SchemaViolation(ValueError):
    """A value must be removed, but the schema allows neither null nor omitting it."""


def read_schema(schema: Any) -> dict[str, Any] | None:
    """Validate `schema`, a JSON Schema or a pydantic class, and return it as a JSON Schema."""
    if schema is None:
        return None
    from jsonschema.validators import validator_for

    if isinstance(schema, type) and issubclass(schema, BaseModel):
        return schema.model_json_schema()
    if not isinstance(schema, Mapping):
        raise InputError(f"schema must be a JSON Schema or a pydantic class, not {type(schema).__name__}")
    try:
        validator_for(schema).check_schema(schema)
    except Exception as error:  # a bad `$schema` raises other errors than SchemaError
        raise InputError(f"schema is not a JSON Schema: {describe_error(error)}") from error
    return dict(schema)


def serialize_draft(draft: Mapping[str, Any] | list[Any] | BaseModel) -> str:
    try:
        data = draft.model_dump(mode="json", by_alias=True) if isinstance(draft, BaseModel) else draft
        return json.dumps(data, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"draft is not JSON: {error}") from error


def validate_draft(schema: Mapping[str, Any], draft: str) -> None:
    """Raise `InputError` before the first model call if `draft` could not be edited under `schema` later."""
    if (data := parse_json_draft(draft)) is None:
        raise InputError("there is a schema, but the draft is not JSON")
    _build_error_counter(schema)(data)


def apply_edits_within_schema(schema: Mapping[str, Any], draft: str, edits: Mapping[Span, str]) -> str:
    """Return the JSON of `draft` with `edits` applied. Raise `SchemaViolation` if `schema` allows no such result.

    A correction that violates `schema` becomes a removal. A removed value is deleted from its array, or deleted with
    its key if `schema` does not declare that. A declared field is set to null, else omitted, else removed together
    with its nearest removable ancestor.
    """
    if not edits:
        return draft
    data, nodes = parse_json_draft(draft), parse_nodes(draft)
    roles = get_key_roles(nodes, schema)
    field_keys = {node.key_span for node, role in roles.items() if role == "field"}
    resolved = resolve_edits(nodes, {span: text for span, text in edits.items() if span not in field_keys})
    # `source_tree` mirrors `data` with the source text of each value, because parsing to float would round numbers.
    source_texts = {node.span: json.dumps(draft[slice(*node.span)]) for node in nodes if node.is_value}
    source_tree = parse_json_draft(edit_values(draft, source_texts))
    count_errors = _build_error_counter(schema)
    draft_errors = count_errors(data)  # violations already in the draft are tolerated
    last_nodes = {node.path: node for node in nodes}  # of duplicate keys, only the last is in `data`
    replaced: set[JsonPath] = set()
    # Apply edits in reverse order, so that a removal or a rename does not change the path of a pending edit.
    for node in reversed(nodes):
        is_edited = node in resolved.removed or node in resolved.keys or node in resolved.values
        if not (is_edited or node in resolved.emptied):
            continue
        if any(each.path in replaced or last_nodes[each.path] is not each for each in node.iter_ancestors()):
            continue
        for path, key, value in _iter_candidate_edits(node, resolved, roles):
            changed = _replace_path(data, path, key, json.loads(value) if isinstance(value, str) else value)
            if count_errors(changed) <= draft_errors:
                data, source_tree = changed, _replace_path(source_tree, path, key, value)
                replaced.add(path)
                break
        else:
            if is_edited:
                raise SchemaViolation(f"{'.'.join(map(str, node.path))} was not verified, and the schema requires it")
    edited = json.dumps(source_tree, ensure_ascii=False, indent=2 if "\n" in draft.strip() else None)
    texts = {span: json.loads(edited[slice(*span)]) for span in get_value_paths(edited)}
    return edit_values(edited, {span: text for span, text in texts.items() if isinstance(text, str)})


def _iter_candidate_edits(
    node: JsonNode, edits: JsonEdits, roles: Mapping[JsonNode, KeyRole]
) -> Iterator[tuple[JsonPath, str | None, Any]]:
    """Yield `(path, new key, value)`, smallest change first. A value is JSON text, None, `_OMITTED` or `_UNCHANGED`."""
    is_field, key = roles.get(node) == "field", edits.keys.get(node)
    if node in edits.emptied and not is_field and (node.key_span or "field" not in map(roles.get, node.children)):
        yield node.path, None, _OMITTED
    if not (key or node in edits.values or node in edits.removed):
        return
    if node not in edits.removed and not (key and is_field):
        yield node.path, json.loads(key) if key else None, edits.values.get(node, _UNCHANGED)
    for target in (each for each in node.iter_ancestors() if each.parent):
        role = roles.get(target)
        for value in (_OMITTED, None) if role is None else (None, _OMITTED) if role == "field" else (_OMITTED,):
            yield target.path, None, value


def _build_error_counter(schema: Mapping[str, Any]) -> Callable[[Any], Counter[Any]]:
    from jsonschema.validators import extend, validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    dialect = validator_for(schema)
    validator_class = extend(dialect, {"items": _cache_valid_items(dialect.VALIDATORS["items"])})
    # An empty registry prevents fetching remote $ref targets.
    validator = validator_class(_require_default_fields(schema), registry=Registry())

    def count_errors(data: Any) -> Counter[Any]:
        try:
            return Counter((*error.absolute_schema_path, error.message) for error in validator.iter_errors(data))
        except (Unresolvable, RecursionError) as error:
            raise InputError(f"schema has a $ref that cannot be followed: {describe_error(error)}") from error
        except Exception as error:  # such as a $ref to a value that is not a schema
            raise InputError(f"schema cannot be applied: {describe_error(error)}") from error

    return count_errors


def _cache_valid_items(validate_items: _KeywordValidator) -> _KeywordValidator:
    """Wrap the `items` validator to skip elements that already passed, so an edit does not revalidate the array."""
    passed: dict[tuple[int, int], Any] = {}  # references the element, so that its id is not reused

    def validate_new_items(validator: Any, item_schema: Any, array: Any, schema: Mapping[str, Any]) -> Iterator[Any]:
        if not isinstance(array, list) or not isinstance(item_schema, Mapping) or "prefixItems" in schema:
            yield from validate_items(validator, item_schema, array, schema)
            return
        for element in [item for item in array if (id(schema), id(item)) not in passed]:
            if not (errors := list(validate_items(validator, item_schema, [element], schema))):
                passed[id(schema), id(element)] = element
            yield from errors

    return validate_new_items


def _require_default_fields(schema: Any) -> Any:
    """Mark fields with a non-empty default as required: omitting one would restore an unverified default value."""
    if not isinstance(schema, Mapping):
        return [_require_default_fields(item) for item in schema] if isinstance(schema, list) else schema
    result = {key: _require_default_fields(value) for key, value in schema.items()}
    if isinstance(schema.get("properties"), Mapping) and isinstance(schema.get("required", []), list):
        for name, field in schema["properties"].items():
            if isinstance(field, Mapping) and field.get("default") not in (None, "", [], {}):
                result.setdefault("required", []).append(name)
    return result


def _replace_path(data: Any, path: JsonPath, new_key: str | None, value: Any) -> Any:
    """Return a copy of `data` with `value` at `path`, under `new_key` if set. Subtrees off `path` are shared."""
    if not path:
        return data if value is _UNCHANGED else value
    changed, key = copy(data), path[0]
    if (inner := _replace_path(data[key], path[1:], new_key, value)) is _OMITTED:
        del changed[key]
    else:
        changed[key] = inner
    if new_key is not None and len(path) == 1:
        return {new_key if name == key else name: member for name, member in changed.items()}
    return changed
