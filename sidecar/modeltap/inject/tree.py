"""Parses YAML into a tree that records each value's source offsets."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from modeltap.records.errors import InputError

MAX_DEPTH = 200  # the schemas in large CustomResourceDefinitions reach about 60
MAX_ALIASED_VALUES = 1_000_000  # per file; nested aliases expand exponentially
SURROGATE = re.compile(r"\\u[dD][89a-fA-F][0-9a-fA-F]{2}")  # valid in JSON, rejected by YAML


@dataclass(slots=True)
class Node:
    event: Any  # the first parser event of this value
    end: int
    value: Any  # a dict, list, None or str: scalar types are not resolved
    children: list[Node] = field(default_factory=list)  # of a mapping: key, value, key...
    size: int = 1
    height: int = 1

    @property
    def start(self) -> int:
        return int(self.event.start_mark.index)

    @property
    def is_flow(self) -> bool:
        return bool(getattr(self.event, "flow_style", False))

    def get_child(self, step: str | int) -> Node | None:
        """Return a direct child. Aliases and merges are not followed."""
        if isinstance(step, int):
            return self.children[step] if self.children else None
        pairs = zip(self.children[::2], self.children[1::2], strict=True)
        return next((value for key, value in reversed([*pairs]) if key.value == step), None)


def parse_documents(text: str) -> list[Node]:
    text = SURROGATE.sub(r"\\ufffd", text)  # the same length, which preserves offsets
    try:
        return _TreeBuilder(
            yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        ).parse_documents()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise InputError(f"line {line}: {error.problem}") from None
    except yaml.YAMLError:
        raise InputError("the file contains characters that YAML does not allow") from None


class _TreeBuilder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, Node] = {}
        self._aliased_value_count = 0

    def parse_documents(self) -> list[Node]:
        return [self._parse_node(e, 1) for e in self._events if isinstance(e, yaml.NodeEvent)]

    def _parse_node(self, event: Any, depth: int) -> Node:
        node = Node(event, event.end_mark.index, None)
        if isinstance(event, yaml.AliasEvent):
            if not (target := self._anchors.get(event.anchor or "")):
                raise _build_yaml_error(event, f"undefined anchor &{event.anchor}")
            node.value, node.size, node.height = target.value, target.size, target.height
            self._aliased_value_count += target.size
            if self._aliased_value_count > MAX_ALIASED_VALUES:
                raise _build_yaml_error(
                    event, f"aliases expand to more than {MAX_ALIASED_VALUES:,} values"
                )
        if depth + node.height > MAX_DEPTH:
            raise _build_yaml_error(event, f"values are nested more than {MAX_DEPTH} levels deep")
        if isinstance(event, yaml.ScalarEvent):
            is_null = not event.style and event.value in {"", "~", "null", "Null", "NULL"}
            node.value = None if is_null else event.value
        elif isinstance(event, yaml.CollectionStartEvent):
            self._parse_children(node, depth)
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._anchors[event.anchor] = node
        return node

    def _parse_children(self, node: Node, depth: int) -> None:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            node.children.append(child := self._parse_node(event, depth + 1))
            node.size += child.size
            node.height = max(node.height, child.height + 1)
        # The parser's end mark of a block includes the next node's leading comments.
        node.end = event.end_mark.index if node.is_flow else node.children[-1].end  # type: ignore[union-attr]
        if isinstance(node.event, yaml.SequenceStartEvent):
            node.value = [child.value for child in node.children]
        else:
            node.value = _build_mapping(node.children)


def _build_mapping(children: list[Node]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    explicit = {}
    for key, node in zip(children[::2], children[1::2], strict=True):
        if key.value != "<<":
            explicit[str(key.value)] = node.value
            continue
        for other in node.value if isinstance(node.value, list) else [node.value]:
            if not isinstance(other, dict):
                raise _build_yaml_error(key.event, "<< can only merge mappings")
            merged = other | merged
    return merged | explicit


def _build_yaml_error(event: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
