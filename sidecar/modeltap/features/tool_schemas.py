"""The tools that a request offers, and a bounded check of arguments against their schemas.

`jsonschema` is too slow for every call, and a schema's patterns and references can make it run
without bound. This checks structure only: a keyword that it does not know is satisfied.
"""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from modeltap.util.interning import intern_text
from modeltap.util.json_depth import check_json_depth

MAX_DEFINITION_BYTES = 256 << 10
MAX_CACHED_DEFINITIONS = 32
MAX_STEPS, MAX_DEPTH = 2000, 32  # of one validation

_SCHEMA_KEYS = ("parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema")
_WRAPPER_KEYS = (
    "function",
    "custom",
    "toolSpec",
    "tools",
    "functionDeclarations",
    "function_declarations",
)
_TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
}


class OfferedTools(NamedTuple):
    schemas: dict[str, Any]  # by tool name; None for a tool without a JSON Schema
    is_complete: bool  # False if a tool is unnamed, as built-in and remote ones are


class _LimitError(Exception):
    """A validation exceeded MAX_STEPS or MAX_DEPTH."""


def parse_offered_tools(definitions: bytes) -> OfferedTools:
    """Parse `Prompt.tools`, in any dialect."""
    is_too_large = len(definitions) > MAX_DEFINITION_BYTES
    return _parse_definitions(b"" if is_too_large else intern_text(definitions))


@lru_cache(maxsize=MAX_CACHED_DEFINITIONS)
def _parse_definitions(definitions: bytes) -> OfferedTools:
    try:  # an output schema may follow the first document
        document, _ = json.JSONDecoder().raw_decode(check_json_depth(definitions).decode().lstrip())
        tools = list(_iterate_tools(document))
    except ValueError, RecursionError:
        return OfferedTools({}, is_complete=False)
    named = [tool for tool in tools if isinstance(tool.get("name"), str)]
    schemas = {tool["name"]: _get_schema(tool) for tool in named}
    return OfferedTools(schemas, is_complete=0 < len(named) == len(tools))


def _iterate_tools(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, list):
        for item in node:
            yield from _iterate_tools(item)
    elif isinstance(node, dict):
        if wrapped := [node[key] for key in _WRAPPER_KEYS if node.get(key)]:
            yield from _iterate_tools(wrapped)
        else:
            yield node


def _get_schema(tool: dict[str, Any]) -> Any:
    if isinstance(bedrock_schema := tool.get("inputSchema"), dict):
        return bedrock_schema.get("json")
    return next((tool[key] for key in _SCHEMA_KEYS if key in tool), None)


def violates_schema(value: Any, schema: Any) -> bool:
    """Return False also if `schema` is malformed or the validation exceeds a limit."""
    try:
        return not _Validation(schema).is_valid(value, schema, 0)
    except _LimitError, AttributeError, LookupError, TypeError:
        return False


class _Validation:
    def __init__(self, root: Any) -> None:
        self._root, self._step_count = root, 0

    def is_valid(self, value: Any, schema: Any, depth: int) -> bool:
        self._count_steps(1, depth)
        if isinstance(schema, bool):
            return schema
        if value is None and schema.get("nullable"):
            return True
        # `oneOf` is relaxed to `anyOf`, since an ignored keyword may be what separates its options.
        options = schema.get("anyOf") or schema.get("oneOf")
        return (
            self._satisfies_constraints(value, schema)
            and all(self.is_valid(*pair, depth + 1) for pair in self._iterate_parts(value, schema))
            and (not options or any(self.is_valid(value, option, depth + 1) for option in options))
        )

    def _satisfies_constraints(self, value: Any, schema: Any) -> bool:
        types, required, enum = (schema.get(key) or () for key in ("type", "required", "enum"))
        types = [types] if isinstance(types, str) else types
        self._count_steps((len(types) + len(required) + len(enum)) // 16)
        value_type = int if isinstance(value, float) and value.is_integer() else type(value)
        return (
            (not types or any(value_type in _TYPES[name.lower()] for name in types))
            and (not enum or value in enum)
            and schema.get("const", value) == value
            and (value_type is not dict or all(key in value for key in required))
        )

    def _iterate_parts(self, value: Any, schema: Any) -> Iterator[tuple[Any, Any]]:
        """Yield the (value, schema) pairs that must all be valid."""
        if reference := schema.get("$ref"):
            self._count_steps(len(reference) // 16)
            target = self._root
            for key in reference.removeprefix("#").split("/")[reference.startswith("#") :]:
                target = target[key]
            yield value, target
        for part in schema.get("allOf", ()):
            yield value, part
        if isinstance(value, dict):
            default = "patternProperties" in schema or schema.get("additionalProperties", True)
            for key, member in value.items():
                yield member, schema.get("properties", {}).get(key, default)
        elif isinstance(value, list) and "items" in schema and "prefixItems" not in schema:
            for item in value:
                yield item, schema["items"]

    def _count_steps(self, count: int, depth: int = 0) -> None:
        self._step_count += count
        if self._step_count > MAX_STEPS or depth > MAX_DEPTH:
            raise _LimitError
