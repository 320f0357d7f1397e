"""Anthropic's Messages API."""

from unittest.mock import ANY

import pytest

from modeltap.records import Prompt, ToolCall, Usage
from tests.dialects.bodies import (
    MESSAGES,
    build_block_delta,
    build_block_start,
    build_message,
    build_message_stream,
    encode_json,
    encode_sse,
    parse_call,
)


def build_text_block(text):
    return {"type": "text", "text": text}


def test_request_with_tool_results():
    results = [
        {"type": "tool_result", "content": "1"},
        {"type": "tool_result", "content": [build_text_block("2"), {"type": "image"}]},
        build_text_block("go on"),
    ]
    schema = {"type": "json_schema", "schema": {}}
    request = {
        "system": [build_text_block("Be brief."), build_text_block("Be kind.")],
        "messages": [
            {"role": "user", "content": "q"},
            {"role": "assistant", "content": [{"type": "tool_use"}]},
            {"role": "user", "content": results},
        ],
        "max_tokens": 9,
        "output_config": {"effort": "high", "format": schema},
    }
    assert parse_call(MESSAGES, request=request).prompt == Prompt(
        system="Be brief.\nBe kind.",
        first_turn="q",
        previous_turn="q",
        follows_tool=True,
        history_digest=ANY,
        attachments=[ANY],
        last_turn="1\n2\ngo on",
        turns=3,
        tools=encode_json(schema),
        wants_json=True,
        parameters={"max_tokens": 9, "reasoning.level": "high"},
    )


def test_thinking_type_sets_reasoning_level():
    parsed = parse_call(MESSAGES, request={"thinking": {"type": "adaptive"}})
    assert parsed.prompt.parameters == {"reasoning.level": "adaptive"}


def test_streamed_blocks_match_document_blocks():
    document = build_message(
        {"type": "thinking", "thinking": "hm"},
        build_text_block("a"),
        {"type": "server_tool_use", "name": "web_search", "input": {"q": 1}},
        build_text_block("b"),
        {"type": "tool_use", "name": "f", "input": {"x": 1}},
        {"type": "tool_use", "name": "g", "input": {}},
    )
    events = build_message_stream(
        {"type": "ping"},
        build_block_start(0, type="thinking", thinking=""),
        build_block_delta(0, thinking="hm"),
        build_block_delta(1, text="a"),
        build_block_start(2, type="server_tool_use", name="web_search", input={}),
        build_block_delta(2, partial_json='{"q": 1}'),
        build_block_start(3, **build_text_block("b")),
        build_block_start(4, type="tool_use", name="f", input={}),
        build_block_delta(4, partial_json='{"x"'),
        build_block_delta(4, partial_json=": 1}"),
        build_block_start(5, type="tool_use", name="g", input={}),
        build_block_delta(5, partial_json=""),
    )
    parsed = parse_call(MESSAGES, [encode_sse(encode_json(event) + b"   ") for event in events])
    assert parsed.answer == parse_call(MESSAGES, document).answer
    assert parsed.answer.tool_calls == [ToolCall("f", '{"x": 1}'), ToolCall("g", "{}")]
    assert (parsed.answer.text, parsed.time_to_first_chunk) == ("ab", 3)


def test_usage_is_overwritten_and_includes_the_cache():
    cache = {"cache_read_input_tokens": 100, "cache_creation_input_tokens": 20}
    events = build_message_stream(
        first_usage={"input_tokens": 3, "output_tokens": 1, "service_tier": "standard", **cache},
        last_usage={
            "input_tokens": 5,
            "output_tokens": 9,
            "cache_read_input_tokens": None,
            "output_tokens_details": {"thinking_tokens": 4},
        },
    )
    parsed = parse_call(MESSAGES, encode_sse(*events)).answer
    assert parsed.usage == Usage(input=125, output=9, cache_read=100, cache_write=20, reasoning=4)
    assert parsed.service_tier == "standard"


def test_fallback_block_sets_response_model():
    events = build_message_stream(build_block_start(0, type="fallback", to={"model": "m-2"}))
    assert parse_call(MESSAGES, encode_sse(*events)).answer.model == "m-2"


@pytest.mark.parametrize(
    ("stop", "refused", "truncated"),
    [("refusal", True, False), ("max_tokens", False, True), ("never_seen", False, False)],
)
def test_stop_reasons(stop, refused, truncated):
    for body in build_message(stop=stop), encode_sse(*build_message_stream(stop=stop)):
        parsed = parse_call(MESSAGES, body)
        assert (parsed.answer.refused, parsed.answer.truncated) == (refused, truncated)
        assert (parsed.answer.finish_reasons, parsed.error, parsed.unread) == ([stop], "", "")
