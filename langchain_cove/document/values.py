"""Parsing a JSON draft into nodes with spans, and editing its keys and values so that the JSON stays valid."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from langchain_cove.document.splices import Splice, apply_splices, find_runs

Span = tuple[int, int]
JsonPath = tuple[str | int, ...]

JSON_PREFIX = re.compile(
    r"(?>[\s\ufeff]*(?:```(?i:json)?[ \t]*\r?\n\s*)?)"
    r'(?=\{\s*(?:["}]|$)|\[[\d\s.,eE+-]*(?:["{\[]|(?:\]\s*`*\s*)?$|true|false|null))'
)
"""Matches the whitespace and code fence before a complete or partial JSON object or array."""
_STRING = r'"(?:[^"\\]|\\.)*+"'
_TOKEN = re.compile(
    rf"(?P<key>{_STRING}(?=\s*:))|{_STRING}|-?(?:\d[\d.eE+-]*|Infinity)|NaN|true|false|null|\[\s*\]|\{{\s*\}}|[][{{}}]"
)
_MEMBER = re.compile(rf"({_STRING})\s*:\s*(.+)", re.DOTALL)


@dataclass(eq=False)
class JsonNode:
    """A JSON value. `key_span` is set if it is a member of an object."""

    path: JsonPath
    span: Span
    key_span: Span | None
    parent: "JsonNode | None"
    is_null: bool
    children: list["JsonNode"] = field(default_factory=list)

    @property
    def start(self) -> int:
        return (self.key_span or self.span)[0]

    @property
    def is_value(self) -> bool:
        """Whether the node is an empty container, or a scalar other than null."""
        return not (self.children or self.is_null)

    def iter_ancestors(self) -> Iterator["JsonNode"]:
        """Yield this node, then its parent, and so on up to the root."""
        node: JsonNode | None = self
        while node:
            yield node
            node = node.parent


@dataclass
class JsonEdits:
    """Edits by node. `keys` and `values` hold JSON text."""

    keys: dict[JsonNode, str] = field(default_factory=dict)
    values: dict[JsonNode, str] = field(default_factory=dict)
    removed: set[JsonNode] = field(default_factory=set)
    emptied: set[JsonNode] = field(default_factory=set)
    """The containers that hold only nulls, or nothing, after the removals."""


def parse_json_draft(text: str) -> Any:
    """Parse `text` as one JSON object or array, optionally in a code fence. Return None if it is anything else."""
    if prefix := JSON_PREFIX.match(text):
        with suppress(ValueError, RecursionError):
            data, end = json.JSONDecoder().raw_decode(text, prefix.end())
            return None if text[end:].strip().strip("`") else data
    return None


def parse_nodes(text: str) -> list[JsonNode]:
    """Return the nodes of the valid JSON `text`, in document order."""
    nodes: list[JsonNode] = []
    parent: JsonNode | None = None
    key = None
    for token in _TOKEN.finditer(text):
        if token["key"]:
            key = token
        elif parent and token[0] in ("]", "}"):
            parent.span, parent = (parent.span[0], token.end()), parent.parent
        else:
            path = (*parent.path, json.loads(key[0]) if key else len(parent.children)) if parent else ()
            nodes.append(node := JsonNode(path, token.span(), key.span() if key else None, parent, token[0] == "null"))
            if parent:
                parent.children.append(node)
            parent, key = node if token[0] in ("[", "{") else parent, None
    return nodes


def get_value_paths(text: str) -> dict[Span, JsonPath]:
    """Map the span of each scalar or empty container in the JSON `text` to its path. Nulls are omitted."""
    return {node.span: node.path for node in parse_nodes(text) if node.is_value}


def coerce_json_value(text: str, original: str, label: str) -> str | None:
    """Return `text` as JSON of the same type as `original`, or None if it cannot be. "null" returns "", a removal.

    `text` may be a member, `"key": value`, which also renames the key at the dotted path `label`.
    """
    if member := _split_member(text):
        key, value = member
        if value == "null" and f".{label}".endswith(f".{json.loads(original)}"):  # `original` is the key of a null
            return key
        coerced = coerce_json_value(value, original, label)
        return f"{key}: {coerced}" if coerced and not f".{label}".endswith(f".{json.loads(key)}") else coerced
    if text == "null":
        return ""
    with suppress(ValueError, RecursionError):
        types = {type(json.loads(text)), type(json.loads(original))}
        if len(types) == 1 or types == {int, float}:
            return text
    return json.dumps(text, ensure_ascii=False) if original.startswith('"') else None


def _split_member(text: str) -> tuple[str, str] | None:
    """Return the JSON text of the key and of the value, if `text` is exactly one member of an object."""
    with suppress(ValueError, RecursionError):
        if member := _MEMBER.fullmatch(text):
            json.loads(member[1])
            json.loads(member[2])
            return member[1], member[2]
    return None


def resolve_edits(nodes: list[JsonNode], edits: Mapping[Span, str]) -> JsonEdits:
    """Assign `edits` to `nodes`. A rename that would duplicate a key, or name an array element, is a removal."""
    resolved = JsonEdits()
    used_paths = {node.path for node in nodes}
    for node in reversed(nodes):
        key, value = edits.get(node.key_span) if node.key_span else None, edits.get(node.span)
        if value and (member := _split_member(value)):
            key, value = member[0] if key is None else key, member[1]
        if key and (member := _split_member(key)):
            key = member[0]
        new_path = (*node.path[:-1], json.loads(key)) if key else node.path
        if "" in (key, value) or (new_path != node.path and (new_path in used_paths or not node.key_span)):
            resolved.removed.add(node)
            continue
        if key and new_path != node.path:
            resolved.keys[node] = key
            used_paths.add(new_path)
        if value:
            resolved.values[node] = value
        remaining = [
            child for child in node.children if child not in resolved.removed and child not in resolved.emptied
        ]
        if (
            node.parent
            and len(remaining) < len(node.children)
            and all(_is_unedited_null(child, resolved) for child in remaining)
        ):
            resolved.emptied.add(node)
    return resolved


def _is_unedited_null(node: JsonNode, edits: JsonEdits) -> bool:
    return node.is_null and node not in edits.keys


def edit_values(text: str, edits: Mapping[Span, str]) -> str:
    """Apply `edits` to the JSON `text`. An empty edit deletes its element or member, and any container it empties."""
    nodes = parse_nodes(text)
    resolved = resolve_edits(nodes, edits)
    deleted = resolved.removed | resolved.emptied
    splices = [(*node.span, value) for node, value in resolved.values.items()]
    splices += [(*node.key_span, key) for node, key in resolved.keys.items() if node.key_span]
    splices += [splice for node in nodes for splice in _iter_deletions(node, deleted)]
    return apply_splices(text, [(*nodes[0].span, "null")] if nodes[0] in deleted else splices)


def _iter_deletions(parent: JsonNode, deleted: set[JsonNode]) -> Iterator[Splice]:
    """Yield the splices that remove the children of `parent` that are in `deleted`, each with one comma."""
    children = parent.children
    for first, last in find_runs([child in deleted for child in children]):
        if last + 1 < len(children):
            yield children[first].start, children[last + 1].start, ""
        elif first:
            yield children[first - 1].span[1], children[last].span[1], ""
        else:
            yield parent.span[0] + 1, parent.span[1] - 1, ""
