"""Edits YAML or JSON by splicing the source text, which preserves every other byte.

A load and dump would not: even round-trip libraries change indentation and line wrapping.
"""

import json
import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

from modeltap.inject.tree import Node, parse_documents
from modeltap.records.errors import InputError

type NodePath = tuple[str | int, ...]
# Strings that need no quotes: no YAML version parses them as a number, a Boolean or null.
PLAIN_SCALAR = re.compile(
    r"(?!(y|n|yes|no|on|off|true|false|null)$)([a-z/]|--\w)[\w./:=@,$()%-]*(?<!:)", re.I | re.ASCII
)
UNINDENTED_LIST = re.compile(r"^( *)containers:.*\n(?:\s*#.*\n)*\1- ", re.MULTILINE)


class Edit(NamedTuple):
    """Sets a mapping's `key` to a string, or appends items to its list, creating it if absent."""

    path: NodePath
    key: str
    value: str | list[Any]


class Splice(NamedTuple):
    start: int
    end: int
    text: str


class ManifestText:
    def __init__(self, text: str) -> None:
        if re.search(r"\r(?!\n)", text):
            raise InputError("a line ends with a carriage return alone: use LF or CRLF")
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._padding = "" if text.endswith("\n") else self._newline
        self._text = text + self._padding
        self._list_indent = "" if UNINDENTED_LIST.search(text) else "  "
        self._documents = parse_documents(self._text)
        self.values = [document.value for document in self._documents]

    def apply_edits(self, edits: Sequence[Edit]) -> str:
        """Return the edited text. Each edit's path starts with a document index."""
        if not edits:
            return self._text.removesuffix(self._padding)
        # If two blocks end on the same line, the inner block's additions come first.
        inner_first = sorted(
            edits, key=lambda edit: (-len(edit.path), not self._get_existing_node(edit))
        )
        splices = [splice for edit in inner_first for splice in self._build_splices(edit)]
        chunks: list[str] = []
        offset = 0
        for start, end, text in sorted(splices, key=lambda splice: splice.start):
            chunks += self._text[offset:start], text.replace("\n", self._newline)
            offset = end
        text = "".join([*chunks, self._text[offset:]])
        with suppress(InputError):
            if [
                document.value for document in parse_documents(text)
            ] == self._compute_expected_values(edits):
                return text.removesuffix(self._padding)
        raise InputError(
            "the edit would affect other values, as when a YAML anchor shares "
            "a container or its env: expand the aliases"
        )

    def _compute_expected_values(self, edits: Sequence[Edit]) -> Any:
        values = json.loads(json.dumps(self.values))  # a deep copy that expands aliases
        for path, key, value in edits:
            mapping = reduce(lambda parent, step: parent[step], path, values)
            (new,) = parse_documents(_format_json(value))
            mapping[key] = value if isinstance(value, str) else (mapping.get(key) or []) + new.value
        return values

    def _get_collection(self, path: NodePath) -> Node:
        node: Node | None = self._documents[int(path[0])]
        for step in path[1:]:
            node = node and node.get_child(step)
        if not node or not node.children:
            location = ".".join(map(str, path[1:]))
            raise InputError(f"{location} is a shared YAML alias: expand it")
        return node

    def _get_existing_node(self, edit: Edit) -> Node | None:
        return self._get_collection(edit.path).get_child(edit.key)

    def _build_splices(self, edit: Edit) -> list[Splice]:
        mapping, old, new = (
            self._get_collection(edit.path),
            self._get_existing_node(edit),
            edit.value,
        )
        if not old:
            if isinstance(new, list) and mapping.value.get(edit.key):
                raise InputError(f"{edit.key} comes from a YAML merge (<<): expand it")
            return [self._extend_collection(mapping, {edit.key: new})]
        if isinstance(new, list) and old.value:
            return [self._extend_collection(self._get_collection((*edit.path, edit.key)), new)]
        end = old.start + len(self._text[old.start : old.end].rstrip())
        if isinstance(new, str) or mapping.is_flow:
            space = " " if old.start == end else ""
            return [Splice(old.start, end, space + _format_inline(new, old, mapping))]
        start = old.start - (self._text[old.start - 1] == " ")
        lines = self._format_block({edit.key: new}, self._get_column(mapping)).partition("\n")[2]
        return [Splice(start, end, ""), self._insert_after(old, lines)]

    def _extend_collection(self, collection: Node, additions: dict[str, Any] | list[Any]) -> Splice:
        if not collection.is_flow:
            return self._insert_after(
                collection, self._format_block(additions, self._get_column(collection))
            )
        last = collection.children[-2 if isinstance(additions, dict) else -1].event.start_mark
        if last.line == collection.event.start_mark.line:
            text = " " + _format_json(additions)[1:-1]
        else:
            lines = textwrap.dedent(_format_json(additions, indent=2)[1:-2])
            text = textwrap.indent(lines, " " * last.column)
        end = collection.children[-1].end
        return Splice(end, end, "," + text)

    def _get_column(self, block: Node) -> int:
        if isinstance(block.value, dict):
            return int(block.children[0].event.start_mark.column)
        dash = self._text.rindex("-", 0, block.event.end_mark.index + 1)
        return dash - self._text.rfind("\n", 0, dash) - 1

    def _format_block(self, value: Any, column: int) -> str:
        return "".join(
            f"{' ' * column}{line}\n" for line in _format_lines(value, self._list_indent)
        )

    def _insert_after(self, node: Node, lines: str) -> Splice:
        offset = self._text.index("\n", node.end - 1) + 1
        return Splice(offset, offset, lines)


def _format_lines(value: Any, list_indent: str) -> Iterator[str]:
    """Yield block-style lines. PyYAML indents lists only in its much slower pure-Python dumper."""
    if isinstance(value, list) and value:
        for item in value:
            for index, line in enumerate(_format_lines(item, list_indent)):
                yield ("  " if index else "- ") + line
    elif isinstance(value, dict) and value:
        for key, item in value.items():
            if item and isinstance(item, list | dict):
                indent = list_indent if isinstance(item, list) else "  "
                yield f"{key}:"
                yield from (indent + line for line in _format_lines(item, list_indent))
            else:
                yield f"{key}: {_format_scalar(item)}"
    else:
        yield _format_scalar(value)


def _format_scalar(value: Any) -> str:
    return (
        value if isinstance(value, str) and PLAIN_SCALAR.fullmatch(value) else _format_json(value)
    )


def _format_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


def _format_inline(value: Any, old: Node, mapping: Node) -> str:
    """Format `value` in the quoting style of `old`, if that style can represent it."""
    style = getattr(old.event, "style", None)
    if style == "'" and "'" not in value:
        return f"'{value}'"
    return _format_json(value) if style or mapping.is_flow else _format_scalar(value)
