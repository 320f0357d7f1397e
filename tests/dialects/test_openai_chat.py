"""Chat Completions, and the deviations of compatible servers."""

from unittest.mock import ANY

import pytest

from modeltap.records import Prompt, ToolCall, Usage
from tests.dialects.bodies import (
    CHAT,
    DONE,
    build_chunk,
    build_completion,
    encode_json,
    encode_sse,
    parse_call,
)


def parse_prompt(*turns, **fields):
    messages = [{"role": role, "content": content} for role, content in turns]
    return parse_call(CHAT, request={"messages": messages, **fields}).prompt


def parse_streamed_answer(*chunks):
    return parse_call(CHAT, encode_sse(*chunks) + DONE).answer


def build_tool_call(name=None, arguments=None, **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


def test_multi_turn_request():
    parts = [{"type": "text", "text": "a"}, {"type": "image_url"}, {"type": "text", "text": "b"}]
    parsed = parse_prompt(
        ("system", "Be brief."),
        ("developer", [{"type": "text", "text": "Be kind."}]),
        ("assistant", "Welcome"),
        ("user", "first"),
        ("assistant", None),
        ("user", parts),
        ("assistant", "Prefilled"),
        stream=True,
    )
    assert parsed == Prompt(
        system="Be brief.\nBe kind.",
        first_turn="first",
        previous_turn="first",
        prefill="Prefilled",
        history_digest=ANY,
        attachments=[ANY],
        last_turn="a\nb",
        turns=5,
        stream=True,
    )


def test_tool_results_are_the_last_turn():
    parsed = parse_prompt(
        ("user", "q"), ("tool", "old"), ("assistant", None), ("tool", "1"), ("tool", "2")
    )
    assert (parsed.first_turn, parsed.last_turn) == ("q", "1\n2")


def test_parameters():
    same = {"top_p": 0.5, "top_k": 4, "seed": 2**62 + 1, "frequency_penalty": -1.0}
    parsed = parse_prompt(
        temperature=0, n=2, max_completion_tokens=9, reasoning_effort="low", **same
    )
    renamed = {"choice.count": 2, "max_tokens": 9, "reasoning.level": "low"}
    assert parsed.parameters == {"temperature": 0.0, **same, **renamed}
    assert isinstance(parsed.parameters["temperature"], float)


def test_tools_and_schema_are_preserved_verbatim():
    tools, schema = [{"name": "f"}], {"type": "json_schema", "json_schema": {}}
    parsed = parse_prompt(tools=tools, response_format=schema)
    assert (parsed.tools, parsed.wants_json) == (encode_json(tools) + encode_json(schema), True)
    assert parse_prompt(functions=tools).tools == encode_json(tools)
    assert parse_prompt(tools=[], response_format={"type": "text"}) == Prompt()


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (" padded ", " padded "),
        (None, ""),
        ([{"type": "thinking", "thinking": [{"text": "hm"}]}, {"type": "text", "text": "a"}], "a"),
        ({"city": "Oslo"}, '{"city":"Oslo"}'),
        (0, "0"),
        ("\n<think>hm</think>\n\na", "a"),
        ("Write <think>hm</think>", "Write <think>hm</think>"),
    ],
)
def test_visible_text(content, text):
    assert parse_call(CHAT, build_completion(content)).answer.text == text
    assert parse_streamed_answer(build_chunk(content)).text == text


def test_think_tag_split_between_deltas():
    assert parse_streamed_answer(*map(build_chunk, ["<th", "ink>hm</", "think>a"])).text == "a"


@pytest.mark.parametrize(
    ("fields", "refused", "truncated"),
    [
        ({"refusal": "No."}, True, False),
        ({"refusal": ""}, False, False),
        ({"finish": "content_filter"}, True, False),
        ({"finish": "length"}, False, True),
    ],
)
def test_flags(fields, refused, truncated):
    for answer in (
        parse_call(CHAT, build_completion(None, **fields)).answer,
        parse_streamed_answer(build_chunk(**fields)),
    ):
        assert (answer.refused, answer.truncated, answer.text) == (refused, truncated, "")


def test_empty_identifiers_do_not_overwrite():
    blank = {"id": "", "model": "", "system_fingerprint": "", "service_tier": None, "choices": []}
    parsed = parse_streamed_answer(
        blank, build_chunk("a") | {"system_fingerprint": "fp", "service_tier": "flex"}, blank
    )
    assert (parsed.id, parsed.model, parsed.fingerprint, parsed.service_tier) == (
        "c1",
        "m-1",
        "fp",
        "flex",
    )


def test_interleaved_choices_are_parsed_by_index():
    chunks = [
        build_chunk("x", index=1),
        build_chunk("a"),
        build_chunk("y", "length", index=1),
        build_chunk("b", "stop"),
    ]
    parsed = parse_streamed_answer(*chunks)
    assert (parsed.text, parsed.finish_reasons, parsed.truncated) == (
        "ab",
        ["stop", "length"],
        False,
    )
    truncated_call = parse_call(CHAT, encode_sse(*chunks[:3]))
    assert (truncated_call.error, truncated_call.answer.finish_reasons) == (
        "incomplete_stream",
        ["error", "length"],
    )


def test_document_choices_are_parsed_by_index():
    second = {"index": 1, "message": {"content": "x"}, "finish_reason": "length"}
    parsed = parse_call(CHAT, {"choices": [second, *build_completion("a")["choices"]]}).answer
    assert (parsed.text, parsed.finish_reasons) == ("a", ["stop", "length"])


def test_finish_reason_or_done_marker_ends_stream():
    no_done = parse_call(
        CHAT, encode_sse(build_chunk("a", "stop"), build_chunk(finish="stop"), build_chunk())
    )
    assert (no_done.error, no_done.answer.finish_reasons) == ("", ["stop"])
    no_reason = parse_call(CHAT, encode_sse(build_chunk("a")) + DONE)
    assert (no_reason.error, no_reason.answer.finish_reasons) == ("", [])
    assert parse_call(CHAT, DONE).unread == "no_answer"


def test_error_as_a_finish_reason():
    assert parse_call(CHAT, encode_sse(build_chunk("a", "error")) + DONE).error == "stream_error"


def test_cumulative_message_is_ignored():
    assert (
        parse_streamed_answer(
            {"choices": [{"delta": {"content": "b"}, "message": {"content": "ab"}}]}
        ).text
        == "b"
    )


def test_usage_is_overwritten():
    last = {
        "prompt_tokens": 10,
        "completion_tokens": 7,
        "total_tokens": 17,
        "prompt_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 1},
        "completion_tokens_details": {"reasoning_tokens": 2},
    }
    usages = [{"prompt_tokens": 10, "completion_tokens": 1}, last, last, {}, None]
    parsed = parse_streamed_answer(*(build_chunk("a") | {"usage": usage} for usage in usages))
    assert parsed.usage == Usage(input=10, output=7, cache_read=4, cache_write=1, reasoning=2)


def test_groq_and_xai_usage():
    usage = {"prompt_tokens": 10, "completion_tokens": 7}
    assert parse_streamed_answer({"x_groq": {"usage": usage}}).usage == Usage(input=10, output=7)
    separate_reasoning = usage | {
        "total_tokens": 47,
        "completion_tokens_details": {"reasoning_tokens": 30},
    }
    assert (
        parse_streamed_answer(
            {"usage": separate_reasoning}, {"usage": separate_reasoning}
        ).usage.output
        == 37
    )


@pytest.mark.parametrize(
    "deltas",
    [
        [
            build_tool_call("f", "[", index=0),
            build_tool_call("g", "{}", index=1),
            build_tool_call(None, "]", index=0),
        ],
        [
            build_tool_call("f", "[", index=0, id="1"),
            build_tool_call("f", "]", index=0, id="1"),
            build_tool_call("g", {}, index=1),
        ],
        [build_tool_call("f", "["), build_tool_call(None, "]"), build_tool_call("g", "{}")],
        [build_tool_call("f", "[]", index=0, id="1"), build_tool_call("g", "{}", index=0, id="2")],
    ],
    ids=["interleaved", "name repeated", "no index", "one index"],
)
def test_streamed_tool_calls(deltas):
    parsed = parse_streamed_answer(*(build_chunk(tool_calls=[delta]) for delta in deltas))
    assert parsed.tool_calls == [ToolCall("f", "[]"), ToolCall("g", "{}")]


@pytest.mark.parametrize(
    ("fields", "calls"),
    [
        ({"tool_calls": [build_tool_call("f", "1", index=0)] * 2}, [ToolCall("f", "1")] * 2),
        ({"tool_calls": [{"custom": {"name": "f", "input": "x"}}]}, [ToolCall("f", "x")]),
        ({"function_call": {"name": "f", "arguments": "{}"}}, [ToolCall("f", "{}")]),
        ({"function_call": {"name": "", "arguments": ""}}, []),
    ],
)
def test_document_tool_calls(fields, calls):
    assert parse_call(CHAT, build_completion(None, **fields)).answer.tool_calls == calls


@pytest.mark.parametrize(
    "delta",
    [{"reasoning_content": "hm"}, {"refusal": "No"}, {"tool_calls": [build_tool_call("f")]}],
)
def test_non_text_output_sets_time_to_first_chunk(delta):
    placeholders = build_chunk("", refusal="", audio={"transcript": ""}, function_call={"name": ""})
    assert (
        parse_call(
            CHAT, [encode_sse(placeholders), encode_sse(build_chunk(**delta)), DONE]
        ).time_to_first_chunk
        == 1
    )
