"""The JSON nesting limit."""

import json
from contextlib import nullcontext

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modeltap.util import json_depth
from modeltap.util.json_depth import MAX_JSON_DEPTH, JsonDepthError, check_json_depth


@pytest.mark.parametrize("convert", [str, str.encode])
@pytest.mark.parametrize(("opener", "closer"), [("[", "]"), ('{"a":', "}"), ('["]}", ', "]")])
def test_limit_is_exact(convert, opener, closer):
    nested = opener * (MAX_JSON_DEPTH - 1) + "0" + closer * (MAX_JSON_DEPTH - 1)
    document = convert(f"[{nested}, {nested}]")
    assert check_json_depth(document) is document
    with pytest.raises(JsonDepthError, match="more than 1000 levels"):
        check_json_depth(convert(f"[[{nested}]]"))


@pytest.mark.parametrize("prefix", ["", '"', "\\", '\\"', "\ud83d"], ids=ascii)
def test_brackets_in_strings_are_ignored(prefix):
    document = json.dumps([prefix, prefix + "[{" * 200_000], ensure_ascii=False)
    assert check_json_depth(document) is document


def test_depth_accumulates_across_blocks():
    with pytest.raises(JsonDepthError):
        check_json_depth(('["' + "]" * 500 + '",') * (MAX_JSON_DEPTH + 1))


def measure_depth(value):
    if isinstance(value, str):
        return 0
    children = value.values() if isinstance(value, dict) else value
    return 1 + max(map(measure_depth, children), default=0)


strings = st.text('\\"[]{}a\n', max_size=8)
values = st.recursive(
    strings, lambda inner: st.lists(inner) | st.dictionaries(strings, inner), max_leaves=8
)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.lists(values, max_size=3), st.integers(1, 40))
def test_depth_matches_decoded_value_at_any_block_size(value, block_bytes):
    document, depth = json.dumps(value), measure_depth(value)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(json_depth, "_BLOCK_BYTES", block_bytes)
        monkeypatch.setattr(json_depth, "MAX_JSON_DEPTH", depth)
        check_json_depth(document)
        monkeypatch.setattr(json_depth, "MAX_JSON_DEPTH", depth - 1)
        with pytest.raises(JsonDepthError):
            check_json_depth(document)


@pytest.mark.parametrize("depth", [MAX_JSON_DEPTH, MAX_JSON_DEPTH + 1])
def test_limit_is_exact_when_the_last_block_completes_the_depth(depth):
    document = "[" * (depth - 1) + f'"{"a" * 200_000}", []' + "]" * (depth - 1)
    with pytest.raises(JsonDepthError) if depth > MAX_JSON_DEPTH else nullcontext():
        assert check_json_depth(document) is document
