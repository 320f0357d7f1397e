import json

import pytest

from modeltap.importers.errors import BadRowError
from modeltap.importers.rows import RowParser
from modeltap.records import ToolCall
from tests.replay.logs import START, build_row, parse_record
from tests.support.calls import parse_documents

MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi?"}]
REQUEST = {"model": "m", "messages": MESSAGES}
CHAT = {"choices": [{"message": {"role": "assistant", "content": "Hello."}}]}
BLOCKS = [{"type": "text", "text": "Hello."}]
LANGCHAIN = [{"type": "system", "content": "Be brief."}, {"type": "human", "content": "Hi?"}]
ANTHROPIC = {"model": "m", "system": "Be brief.", "messages": MESSAGES[1:]}


def build_body_record(request, response):
    return {"time": START, "request": request, "response": response}


def parse_as_proxy(request, response):
    return parse_documents(json.dumps(request).encode(), json.dumps(response).encode())


@pytest.mark.parametrize(
    "record",
    [
        build_row(system="Be brief."),
        build_row(system="Be brief.", output="<think>A greeting.</think>\nHello."),
        build_row(prompt=MESSAGES),
        build_row(prompt=json.dumps(MESSAGES), output=json.dumps(CHAT)),
        build_row(prompt=MESSAGES[1:], system="Be brief.", output=BLOCKS),
        build_row(prompt=MESSAGES, output=CHAT["choices"][0]["message"]),
        build_row(prompt=str(MESSAGES), output=str(CHAT)),
        build_row(prompt={"messages": LANGCHAIN}, output={"type": "ai", "content": "Hello."}),
        build_row(prompt=MESSAGES, output=[{"type": "text", "content": "Hello."}]),
        build_body_record(REQUEST, CHAT),
        build_body_record(json.dumps(REQUEST), json.dumps(CHAT)),
        build_body_record({"body": REQUEST}, {"status_code": 200, "body": json.dumps(CHAT)}),
        build_body_record(ANTHROPIC, {"role": "assistant", "content": BLOCKS}),
        build_body_record(ANTHROPIC, {"content": BLOCKS}),
        build_body_record(ANTHROPIC, "Hello."),
        build_body_record(
            {"model": "m", "instructions": "Be brief.", "input": "Hi?"},
            {
                "output": [
                    {"type": "message", "content": [{"type": "output_text", "text": "Hello."}]}
                ]
            },
        ),
    ],
)
def test_each_row_layout_parses_like_the_proxy(record):
    call = parse_record(record)
    assert (call.prompt, call.answer) == parse_as_proxy(REQUEST, CHAT)
    assert call.time == START


def test_parameter_and_tool_call_cells_parse_like_the_proxy():
    function = {"name": "find", "arguments": '{"q":1}'}
    cells = build_row(
        system="Be brief.",
        output="",
        temperature="0,5",
        max_tokens="64",
        tool_calls=json.dumps([{"name": "find", "args": {"q": 1}}]),
        finish_reason="MAX_TOKENS",
    )
    choice = {"message": {"tool_calls": [{"function": function}]}, "finish_reason": "length"}
    call = parse_record(cells)
    request = REQUEST | {"temperature": 0.5, "max_tokens": 64}
    assert (call.prompt, call.answer) == parse_as_proxy(request, {"choices": [choice]})
    assert (call.answer.tool_calls, call.answer.truncated) == ([ToolCall(**function)], True)


@pytest.mark.parametrize(
    "text",
    [
        '{"choices": ["a", "b"]}',
        '{"model": "Fiesta", "content": [1]}',
        '{"model": "Fiesta", "body": {"doors": 5}}',
        '{"error": "no such city"}',
        '[{"role":"user","name":"Ada"}]',
    ],
)
def test_json_answer_is_kept_as_text(text):
    for prompt in "Hi?", REQUEST:
        assert parse_record(build_row(prompt=prompt, output=text)).answer.text == text


def test_optional_columns_are_parsed():
    call = parse_record(
        build_row(route="help", Segment=" gold ", provider="azure", id="r1", latency_ms="1,250")
        | {"systemFingerprint": "fp", "Response Model": "m-1", "ttft": "0,25", "error": "NULL"}
        | {"usage": '{"completion_tokens": "1.200"}'}
    )
    assert (call.route, call.segment, call.server.name, call.error) == ("help", "gold", "azure", "")
    assert (call.duration, call.time_to_first_chunk, call.answer.usage.output) == (1.25, 0.25, 1200)
    assert (call.answer.id, call.answer.model, call.answer.fingerprint) == ("r1", "m-1", "fp")


def test_mapped_columns_override_synonyms():
    record = build_row(ticket={"llm.name": "x", "turns": [{"Text": "Why?"}]}, latency="slow")
    call = parse_record(record, "prompt=ticket.turns.0.text", "model=ticket.llm.name", "duration=")
    assert (call.prompt.last_turn, call.prompt.model, call.duration) == ("Why?", "x", None)


@pytest.mark.parametrize(
    ("record", "error"),
    [
        (build_row(status=429, output=None), "429"),
        (build_row(finish_reason="MALFORMED_FUNCTION_CALL"), "response_error"),
        (build_row(status="Failed"), "response_error"),
        (build_row(error="Cannot answer 'a secret'"), "response_error"),
        (build_body_record(REQUEST, {"error": {"message": "overloaded"}}), "response_error"),
        (build_body_record(REQUEST, '{"error": {"message": "overloaded"}}'), "response_error"),
        (build_row(status="200", error="False"), ""),
    ],
)
def test_failed_call_gets_error_code(record, error):
    assert parse_record(record).error == error


@pytest.mark.parametrize("column", ["time", "model", "prompt", "output"])
def test_missing_column_raises_bad_row_error(column):
    with pytest.raises(BadRowError, match=f"{column} is missing"):
        parse_record(build_row(**{column: None}))


def test_invalid_optional_cell_loses_only_its_value():
    parser = RowParser()
    call = parser.parse_call(build_row(duration="slow", output_tokens=3))
    assert (call.answer.text, call.duration, call.answer.usage.output) == ("Hello.", None, 3)
    assert parser.invalid_cell_counts == {"duration": 1}


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"output": {"object": "list", "model": "m", "data": []}}, "unrecognised"),
        ({"output": {"reply": {"value": "Hello."}}}, "unrecognised"),
        ({"output": '{"reply": "Hello.", "finishReason": "stop"}'}, "unrecognised"),
        ({"output": {"role": "assistant", "parts": [{"type": "new", "x": "Hi"}]}}, "unrecognised"),
        ({"output": "ChatCompletion(id='a', choices=[])"}, "unrecognised"),
        ({"output": json.dumps(CHAT)[:-8]}, "truncated"),
        ({"output": 'data: {"choices": [{"delta": {"content": "He"}}]}\n\n'}, "truncated"),
        ({"output": "Hel... [truncated]"}, "truncated"),
        ({"prompt": json.dumps(MESSAGES)[:-8]}, "truncated"),
        ({"output": "[REDACTED]"}, "redacted"),
        ({"prompt": "__REDACTED__"}, "redacted"),
        ({"output": {}}, "no_content"),
        ({"output": {"role": "assistant"}}, "no_content"),
        ({"output": "", "output_tokens": 80}, "no_content"),
        ({"prompt": [{"role": "user"}]}, "no_content"),
        ({"prompt": ""}, "no_content"),
        ({"output": ""}, ""),
        ({"output": "The file was truncated by the [REDACTED] job."}, ""),
        ({"output": {"label": "spam"}, "response_format": {"type": "json_object"}}, ""),
    ],
)
def test_unusable_content_sets_unread_and_keeps_metadata(fields, code):
    call = parse_record(build_row(response_model="m-1", **fields))
    assert (call.unread, call.error, call.answer.model) == (code, "", "m-1")


@pytest.mark.parametrize("is_array", [False, True])
def test_logged_stream_is_parsed(is_array):
    events = [
        {"model": "m-1", "choices": [{"delta": {"content": "Hel"}}]},
        {"model": "m-1", "choices": [{"delta": {"content": "lo."}, "finish_reason": "stop"}]},
    ]
    stream = events if is_array else "".join(f"data: {json.dumps(e)}\n\n" for e in events)
    call = parse_record(build_body_record(REQUEST, stream))
    assert (call.prompt.last_turn, call.answer.text, call.answer.model) == ("Hi?", "Hello.", "m-1")
    assert (call.unread, call.error) == ("", "")
