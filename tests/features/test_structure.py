import json

import pytest

from modeltap.features.structure import MAX_PATHS, decode_documents, extract_structure
from modeltap.records import Answer, ToolCall


def extract_json_paths(value):
    return extract_structure(decode_documents(Answer(text=json.dumps(value)), is_json=True))


def extract_tool_call_paths(*arguments):
    calls = [ToolCall("search", text) for text in arguments]
    return extract_structure(decode_documents(Answer(tool_calls=calls), is_json=False))


def test_tool_call_paths_have_name_keys_and_types():
    paths = extract_tool_call_paths('{"query": "shoes", "sizes": [41]}')
    assert {"search", "search.query:str", "search.sizes[]:int"} <= set(paths)


def test_paths_depend_on_keys_and_types_only():
    assert extract_json_paths({"total": 1, "by": "post"}) == extract_json_paths(
        {"total": 99, "by": "air"}
    )
    assert extract_json_paths({"total": 1}) != extract_json_paths({"total": "1"})
    assert extract_json_paths({"total": 1}) != extract_json_paths({"sum": 1})


def test_prose_has_no_structure():
    assert decode_documents(Answer(text="42"), is_json=False) == []


@pytest.mark.parametrize(
    "arguments",
    ["", '{"query": "sho', "free text", '"\ud83d"', "[" * 1001 + "]" * 1001],
    ids=range(5),
)
def test_malformed_arguments_yield_only_tool_name(arguments):
    assert extract_tool_call_paths(arguments) == ["search"]


def test_paths_are_bounded_in_width_depth_and_calls():
    assert len(extract_json_paths(dict.fromkeys(map(str, range(2000))))) == MAX_PATHS
    assert len(extract_tool_call_paths(*["{}"] * 2000)) == MAX_PATHS
    assert extract_tool_call_paths("[" * 50 + "]" * 50) == extract_tool_call_paths(
        "[" * 100 + "]" * 100
    )
    assert extract_json_paths([1] * 50) == extract_json_paths([1] * 100)
