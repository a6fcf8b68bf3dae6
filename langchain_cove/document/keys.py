"""Deciding from a schema which keys of a JSON draft are data, and which of those need their own segment."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

from langchain_cove.document.values import JsonNode

KeyRole = Literal["field", "map_key", "undeclared"]
"""`field`: the schema names the key. `map_key`: it constrains only the value, as for `dict[str, int]`."""
_Schema = Mapping[str, Any]

_IN_PLACE_KEYWORDS = ("allOf", "anyOf", "oneOf", "then", "else")
_ITEM_KEYWORDS = ("items", "additionalItems", "unevaluatedItems")


def get_key_roles(nodes: Sequence[JsonNode], schema: _Schema | None) -> dict[JsonNode, KeyRole]:
    """Return the role of the key of each member in `nodes`. Every branch of a union in `schema` is considered."""
    if not schema:
        return {node: "undeclared" for node in nodes if node.key_span}
    expander = _SchemaExpander(schema)
    schemas = {nodes[0]: expander.expand_schemas([schema])}
    roles: dict[JsonNode, KeyRole] = {}
    for node in nodes:
        for child in node.children:
            if isinstance(name := child.path[-1], str):
                roles[child], candidates = _look_up_key(name, schemas[node], expander)
            else:
                candidates = [each for parent in schemas[node] for each in _get_item_schemas(parent, name)]
            schemas[child] = expander.expand_schemas(candidates)
    return roles


def needs_key_segment(node: JsonNode, role: KeyRole) -> bool:
    """Return whether the key of `node` needs a segment: it is a map key, or undeclared with no direct values."""
    is_flat_array = not any(child.children or child.key_span for child in node.children)
    has_values = node.is_value or (is_flat_array and any(child.is_value for child in node.children))
    return role == "map_key" or (role == "undeclared" and not has_values)


def _look_up_key(key: str, parents: Sequence[_Schema], expander: "_SchemaExpander") -> tuple[KeyRole, list[Any]]:
    """Return the role of `key` in an object that `parents` describe, and the schemas of its value."""
    if fields := [parent["properties"][key] for parent in parents if key in parent.get("properties", ())]:
        return "field", fields
    value_schemas = [
        each
        for parent in parents
        for each in (
            parent.get("additionalProperties"),
            parent.get("unevaluatedProperties"),
            *parent.get("patternProperties", {}).values(),
        )
        if each and isinstance(each, Mapping)
    ]
    name_schemas = expander.expand_schemas([parent.get("propertyNames") for parent in parents])
    is_named = any(key in each.get("enum", [each.get("const")]) for each in name_schemas)
    is_required = any(isinstance(names := parent.get("required"), list) and key in names for parent in parents)
    return "field" if is_named or is_required else "map_key" if value_schemas else "undeclared", value_schemas


def _get_item_schemas(parent: _Schema, index: int) -> list[Any]:
    prefix = parent.get("prefixItems", parent.get("items"))  # before draft 2020-12, `items` could be this list
    if isinstance(prefix, list) and index < len(prefix):
        return [prefix[index]]
    return [parent.get(keyword) for keyword in _ITEM_KEYWORDS]


class _SchemaExpander:
    """Lists the subschemas that apply to the same value as a given schema, following local references."""

    def __init__(self, root: _Schema) -> None:
        from referencing import Registry
        from referencing.jsonschema import DRAFT202012

        self._resolver = Registry().resolver_with_root(DRAFT202012.create_resource(root))

    def expand_schemas(self, schemas: Sequence[Any]) -> list[_Schema]:
        expanded: dict[int, _Schema] = {}
        pending = list(schemas)
        while pending:
            if isinstance(schema := pending.pop(), Mapping) and id(schema) not in expanded:
                expanded[id(schema)] = schema
                pending += self._iter_subschemas(schema)
        return list(expanded.values())

    def _iter_subschemas(self, schema: _Schema) -> Iterator[Any]:
        from referencing.exceptions import Unresolvable

        for value in map(schema.get, _IN_PLACE_KEYWORDS):
            yield from value if isinstance(value, list) else [value]
        if isinstance(reference := schema.get("$ref"), str):
            with suppress(Unresolvable):  # the keys under it stay undeclared, and so are verified
                yield self._resolver.lookup(reference).contents
