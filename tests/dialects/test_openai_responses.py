"""OpenAI's Responses API."""

from unittest.mock import ANY

import pytest

from modeltap.records import Prompt, ToolCall, Usage
from tests.dialects.bodies import (
    RESPONSES,
    build_event,
    build_output_message,
    build_response,
    encode_json,
    encode_sse,
    parse_call,
)

FUNCTION = {"type": "function_call", "name": "f", "arguments": "[1]"}


def test_string_input_request():
    schema = {"type": "json_object"}
    request = {
        "instructions": "Be brief.",
        "input": 'say "hi"',
        "previous_response_id": "r0",
        "text": {"format": schema},
        "max_output_tokens": 9,
        "reasoning": {"effort": "low"},
    }
    assert parse_call(RESPONSES, request=request).prompt == Prompt(
        system="Be brief.",
        first_turn='say "hi"',
        last_turn='say "hi"',
        turns=1,
        previous_response="r0",
        tools=encode_json(schema),
        wants_json=True,
        parameters={"max_tokens": 9, "reasoning.level": "low"},
        steering=ANY,
    )


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("computer", "actions"),
        ("shell", "action"),
        ("local_shell", "action"),
        ("apply_patch", "operation"),
    ],
)
def test_built_in_tools_that_the_application_runs_are_tool_calls(name, field):
    hosted = {"type": "shell_call", "environment": {"type": "container_reference"}}
    item = {"type": f"{name}_call", field: [1]}
    events = (
        build_event("output_item.done", item=item),
        build_event("completed", response=build_response()),
    )
    for body in build_response(hosted, {"type": "web_search_call"}, item), encode_sse(*events):
        assert parse_call(RESPONSES, body).answer.tool_calls == [ToolCall(name, "[1]")]


@pytest.mark.parametrize(("requested", "model"), [(None, "pmpt_a@2"), ("alias", "alias")])
def test_stored_prompt_sets_template_and_default_model(requested, model):
    stored = {"id": "pmpt_a", "version": "2", "variables": {"city": "Oslo"}}
    prompt = parse_call(RESPONSES, request={"model": requested, "prompt": stored}).prompt
    assert (prompt.model, prompt.system) == (model, "pmpt_a@2")
    assert prompt.last_turn == '{"city":"Oslo"}'


@pytest.mark.parametrize("conversation", ["v1", {"id": "v1"}])
def test_request_with_tool_results(conversation):
    items = [
        {"role": "developer", "content": "Be kind."},
        {"role": "user", "content": [{"type": "input_text", "text": "q"}]},
        {"type": "reasoning"},
        FUNCTION,
        {"type": "function_call_output", "output": "1"},
    ]
    assert parse_call(
        RESPONSES, request={"input": items, "conversation": conversation}
    ).prompt == Prompt(
        system="Be kind.",
        first_turn="q",
        previous_turn="q",
        follows_tool=True,
        history_digest=ANY,
        last_turn="1",
        turns=3,
        conversation="v1",
    )


def test_items_and_usage():
    body = build_response(
        {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "hm"}]},
        build_output_message("a"),
        {"type": "mcp_call", "name": "remote", "arguments": "{}"},
        build_output_message("b"),
        FUNCTION,
        {"type": "custom_tool_call", "name": "g", "input": "free text"},
        usage={
            "input_tokens": 10,
            "output_tokens": 7,
            "input_tokens_details": {"cached_tokens": 4},
            "output_tokens_details": {"reasoning_tokens": 2},
        },
    )
    parsed = parse_call(RESPONSES, body).answer
    assert (parsed.text, parsed.finish_reasons) == ("ab", ["completed"])
    assert parsed.tool_calls == [ToolCall("f", "[1]"), ToolCall("g", "free text")]
    assert parsed.usage == Usage(input=10, output=7, cache_read=4, reasoning=2)
    assert (
        parse_call(RESPONSES, encode_sse(build_event("completed", response=body))).answer == parsed
    )


@pytest.mark.parametrize("repeated", [[], [build_output_message("a"), FUNCTION]])
def test_output_in_terminal_event_is_optional(repeated):
    events = [
        build_event("output_item.added", output_index=0, item={"type": "reasoning"}),
        build_event("reasoning_summary_text.delta", delta="hm"),
        build_event("output_text.delta", delta="a"),
        build_event("output_item.added", output_index=2, item=FUNCTION | {"arguments": ""}),
        build_event("function_call_arguments.delta", output_index=2, delta="[1]"),
        build_event("output_item.done", output_index=2, item=FUNCTION),
        build_event("completed", response=build_response(*repeated)),
    ]
    for count in 5, 7:
        parsed = parse_call(RESPONSES, [encode_sse(event) for event in events[:count]])
        assert (parsed.answer.text, parsed.answer.tool_calls) == ("a", [ToolCall("f", "[1]")])
        assert parsed.time_to_first_chunk == 1


def test_refusal_with_completed_status():
    refusal = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
    for body in build_response(refusal), encode_sse(build_event("refusal.delta", delta="No.")):
        parsed = parse_call(RESPONSES, body).answer
        assert (parsed.refused, parsed.text) == (True, "")


@pytest.mark.parametrize(
    ("reason", "refused", "truncated"),
    [("max_output_tokens", False, True), ("content_filter", True, False)],
)
def test_incomplete_response_is_not_an_error(reason, refused, truncated):
    body = build_response(status="incomplete", incomplete_details={"reason": reason})
    parsed = parse_call(RESPONSES, encode_sse(build_event("incomplete", response=body)))
    assert (parsed.answer.refused, parsed.answer.truncated) == (refused, truncated)
    assert (parsed.answer.finish_reasons, parsed.error) == ([reason], "")


def test_failed_response_is_an_error():
    body = build_response(status="failed", error={"code": "server_error"})
    assert parse_call(RESPONSES, body).error == "response_error"
    assert (
        parse_call(RESPONSES, encode_sse(build_event("failed", response=body))).error
        == "stream_error"
    )


def test_queued_response_has_model_and_no_answer():
    parsed = parse_call(RESPONSES, build_response(status="queued"))
    assert (parsed.unread, parsed.error, parsed.answer.model) == ("no_answer", "", "m-1")
