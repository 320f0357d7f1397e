"""Google's Interactions API. `test_every_format.py` covers its text answers."""

import pytest

from modeltap.records import ToolCall
from tests.dialects.bodies import encode_sse, parse_call
from tests.dialects.samples import INTERACTIONS, build_interaction, build_text_step

TEXT, IMAGE = {"type": "text", "text": "Q"}, {"type": "image", "uri": "u", "mime_type": "image/png"}
CALL = {"type": "function_call", "name": "f", "arguments": {"a": 1}}


@pytest.mark.parametrize("value", ["Q", TEXT, [TEXT], [build_text_step("user_input", "Q")]])
def test_every_form_of_input_is_read(value):
    assert parse_call(INTERACTIONS, request={"input": value}).prompt.last_turn == "Q"


def test_request_with_tool_result():
    request = {
        "agent": "research",
        "system_instruction": "Be brief.",
        "input": [{"type": "function_result", "result": [TEXT, IMAGE]}],
        "previous_interaction_id": "c0",
        "generation_config": {"max_output_tokens": 9, "thinking_level": "low"},
        "response_format": {"type": "text", "mime_type": "application/json"},
    }
    prompt = parse_call(INTERACTIONS, request=request).prompt
    assert (prompt.model, prompt.system, prompt.last_turn) == ("research", "Be brief.", "Q")
    assert (prompt.follows_tool, prompt.wants_json, prompt.previous_response) == (True, True, "c0")
    assert [attachment.media_type for attachment in prompt.attachments] == ["image/png"]
    assert prompt.parameters == {"max_tokens": 9, "reasoning.level": "low"}


def test_tool_call_is_the_same_streamed_or_not():
    stream = encode_sse(
        {"event_type": "interaction.created", "interaction": {"id": "c1", "model": "m-1"}},
        {"event_type": "step.start", "index": 0, "step": CALL | {"arguments": {}}},
        {"event_type": "step.delta", "index": 0, "delta": {"arguments": '{"a": 1}'}},
        {"event_type": "interaction.completed", "interaction": {"status": "requires_action"}},
    )
    answer = parse_call(INTERACTIONS, stream).answer
    assert answer.tool_calls == [ToolCall("f", '{"a": 1}')]
    document = build_interaction(CALL, status="requires_action")
    assert answer == parse_call(INTERACTIONS, document).answer


def test_input_steps_are_not_part_of_the_answer():
    steps = [("model_output", "Earlier"), ("user_input", "Q"), ("model_output", "A")]
    document = build_interaction(*(build_text_step(*step) for step in steps))
    assert parse_call(INTERACTIONS, document).answer.text == "A"


def test_stream_without_its_start_is_no_answer():
    stream = encode_sse(
        {"event_type": "step.delta", "index": 0, "delta": TEXT},
        {"event_type": "interaction.completed", "interaction": build_interaction()},
    )
    assert parse_call(INTERACTIONS, stream).unread == "no_answer"
