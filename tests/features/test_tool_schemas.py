import json

import pytest

from modeltap.features.tool_schemas import parse_offered_tools, violates_schema

OBJECT = {"type": "object"}


@pytest.mark.parametrize(
    "definitions",
    [
        [{"type": "function", "function": {"name": "f", "parameters": OBJECT}}],
        [{"type": "function", "name": "f", "parameters": OBJECT}],
        [{"name": "f", "input_schema": OBJECT}],
        [{"functionDeclarations": [{"name": "f", "parameters": OBJECT}]}],
        {"tools": [{"toolSpec": {"name": "f", "inputSchema": {"json": OBJECT}}}]},
    ],
)
def test_each_dialect_is_parsed_and_an_output_schema_is_ignored(definitions):
    encoded = json.dumps(definitions).encode() + b'{"name": "output"}'
    assert parse_offered_tools(encoded) == ({"f": OBJECT}, True)


@pytest.mark.parametrize("definitions", [b"", b"[", b"\xff", b"7", b"[" * 2000, b'[{"name": 1}]'])
def test_unusable_definitions_offer_nothing(definitions):
    assert parse_offered_tools(definitions) == ({}, False)


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"type": "integer"}, 2.0, True),
        ({"type": "STRING", "nullable": True}, None, 1),
        ({"type": ["number", "null"]}, 1, "1"),
        ({"enum": ["a"]}, "a", "b"),
        ({"const": 1}, 1, 2),
        ({"required": ["a"]}, {"a": 1}, {}),
        ({"properties": {"a": {}}, "additionalProperties": False}, {"a": 1}, {"b": 1}),
        ({"items": {"$ref": "#/$defs/a"}, "$defs": {"a": OBJECT}}, [{}], [{}, 1]),
        ({"type": "array", "items": {"$ref": "#"}}, [[]], [[1]]),
        ({"anyOf": [OBJECT, {"type": "null"}]}, None, 1),
        ({"allOf": [{}, OBJECT]}, {}, 1),
    ],
)
def test_keyword_is_enforced(schema, valid, invalid):
    assert not violates_schema(valid, schema)
    assert violates_schema(invalid, schema)


@pytest.mark.parametrize(
    "schema",
    [
        {"anyOf": [{"$ref": "#"}, {"$ref": "#"}]},
        {"anyOf": [OBJECT] * 5000},
        {"$ref": "other.json"},
        {"pattern": "^(a+)+$"},
        {"type": "text"},
        {"allOf": 1},
        "object",
    ],
)
def test_unbounded_or_malformed_schema_is_no_violation(schema):
    assert not violates_schema("a" * 100 + "b", schema)
