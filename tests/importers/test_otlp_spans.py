import json

import pytest

from modeltap.importers import ImporterRegistry, ImportOptions
from modeltap.importers.spans import Span, parse_spans
from modeltap.records import ToolCall
from tests.replay.logs import START

INPUT_MESSAGES = [{"role": "user", "parts": [{"type": "text", "content": "Rain?"}]}]
PARTS = [
    {"type": "reasoning", "content": "Hm."},
    {"type": "text", "content": "Checking."},
    {"type": "tool_call", "name": "sky", "arguments": {"at": 1}},
]
REQUEST_ATTRIBUTES = {"gen_ai.request.model": "m", "gen_ai.request.temperature": 0.5}
STRUCTURED = {
    "gen_ai.system_instructions": [{"type": "text", "content": "Be brief."}],
    "gen_ai.input.messages": INPUT_MESSAGES,
    "gen_ai.output.messages": [{"role": "assistant", "parts": PARTS, "finish_reason": "tool_call"}],
}
OPENLLMETRY = {
    "gen_ai.prompt.0.role": "system",
    "gen_ai.prompt.0.content": "Be brief.",
    "gen_ai.prompt.1.role": "user",
    "gen_ai.prompt.1.content": "Rain?",
    "gen_ai.completion.0.content": "Checking.",
    "gen_ai.completion.0.tool_calls.0.name": "sky",
    "gen_ai.completion.0.tool_calls.0.arguments": '{"at":1}',
}
OPENINFERENCE = {
    "llm.model_name": "m-1",
    "llm.invocation_parameters": '{"model": "m", "temperature": 0.5}',
    "llm.input_messages.0.message.role": "system",
    "llm.input_messages.0.message.content": "Be brief.",
    "llm.input_messages.1.message.role": "user",
    "llm.input_messages.1.message.contents.0.message_content.text": "Rain?",
    "llm.output_messages.0.message.content": "Checking.",
    "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "sky",
    "llm.output_messages.0.message.tool_calls.0.tool_call.function.arguments": '{"at":1}',
}
VERCEL = {
    "ai.operationId": "ai.generateText.doGenerate",
    "ai.prompt.messages": json.dumps(
        [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": "Rain?"}]},
        ]
    ),
    "ai.response.text": "Checking.",
    "ai.response.toolCalls": '[{"toolCallId": "1", "toolName": "sky", "input": {"at": 1}}]',
}
EVENT_BODIES = {
    "gen_ai.user.message": {"content": "Rain?"},
    "gen_ai.choice": {"index": 0, "finish_reason": "stop", "message": {"content": "No."}},
}


def encode_attributes(attributes):
    return [{"key": key, "value": encode_value(value)} for key, value in attributes.items()]


def encode_value(value):
    if isinstance(value, list):
        return {"arrayValue": {"values": [*map(encode_value, value)]}}
    if isinstance(value, dict):
        return {"kvlistValue": {"values": encode_attributes(value)}}
    if isinstance(value, int):
        return {"intValue": str(value)}
    return {"doubleValue" if isinstance(value, float) else "stringValue": value}


def build_export(*attribute_sets, **fields):
    times = {"startTimeUnixNano": f"{START}000000000", "endTimeUnixNano": f"{START + 2}000000000"}
    spans = [
        {"traceId": "ab", "attributes": encode_attributes(a)} | times | fields
        for a in attribute_sets
    ]
    resource = {"attributes": encode_attributes({"service.name": "desk"})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": spans}]}]}


def import_spans(*attribute_sets, **fields):
    export = build_export(*attribute_sets, **fields)
    return list(ImporterRegistry(ImportOptions()).parse_calls(export))


@pytest.mark.parametrize(
    "attributes",
    [
        REQUEST_ATTRIBUTES | STRUCTURED,
        REQUEST_ATTRIBUTES | {key: json.dumps(value) for key, value in STRUCTURED.items()},
        REQUEST_ATTRIBUTES | OPENLLMETRY,
        REQUEST_ATTRIBUTES | VERCEL,
        OPENINFERENCE,
    ],
)
def test_each_content_convention_is_parsed(attributes):
    (call,) = import_spans(attributes)
    assert (call.time, call.duration, call.service, call.trace_id) == (START, 2, "desk", "ab")
    assert (call.prompt.model, call.prompt.parameters) == ("m", {"temperature": 0.5})
    assert (call.prompt.system, call.prompt.last_turn) == ("Be brief.", "Rain?")
    assert (call.answer.text, call.answer.tool_calls) == (
        "Checking.",
        [ToolCall("sky", '{"at":1}')],
    )


def test_a_failed_call_needs_no_content():
    (call,) = import_spans(REQUEST_ATTRIBUTES, status={"code": 2})
    assert call.error == "response_error"


@pytest.mark.parametrize(
    "attributes",
    [
        {"http.route": "/"},
        REQUEST_ATTRIBUTES | STRUCTURED | {"gen_ai.operation.name": "invoke_agent"},
        OPENINFERENCE | {"openinference.span.kind": "CHAIN"},
        VERCEL | {"ai.operationId": "ai.generateText"},
    ],
)
def test_other_spans_are_skipped(attributes):
    assert import_spans(attributes) == []


def test_invalid_span_does_not_affect_its_batch():
    error, call = import_spans({"gen_ai.operation.name": "chat"}, REQUEST_ATTRIBUTES | STRUCTURED)
    assert "no model name" in str(error)
    assert call.answer.text == "Checking."


@pytest.mark.parametrize(
    ("content", "code"),
    [
        ({}, "no_content"),
        ({"gen_ai.output.messages": STRUCTURED["gen_ai.output.messages"]}, "no_content"),
        (STRUCTURED | {"gen_ai.output.messages": '[{"role": "assistant", "par'}, "truncated"),
        (STRUCTURED | {"gen_ai.output.messages": '[{"parts": [{"content": "Ch'}, "truncated"),
        (STRUCTURED | {"gen_ai.input.messages": ""}, "no_content"),
        (OPENLLMETRY | {"gen_ai.completion.0.content": "a" * 1024}, "truncated"),
        (OPENLLMETRY | {"gen_ai.completion.0.content": "__REDACTED__"}, "redacted"),
    ],
)
def test_span_without_usable_content_keeps_its_metadata(content, code):
    metadata = {
        "gen_ai.response.model": "m-1",
        "openai.response.system_fingerprint": "fp",
        "gen_ai.usage.reasoning.output_tokens": 7,
        "gen_ai.response.finish_reasons": ["tool_call"],
    }
    (call,) = import_spans(REQUEST_ATTRIBUTES | metadata | content)
    answer = call.answer
    assert (call.unread, answer.model, answer.fingerprint) == (code, "m-1", "fp")
    assert (call.duration, answer.usage.reasoning, answer.finish_reasons) == (2, 7, ["tool_call"])


def test_tool_result_is_the_last_turn():
    result = {"role": "tool", "parts": [{"type": "tool_call_response", "response": "Dry"}]}
    messages = [*INPUT_MESSAGES, {"role": "assistant", "parts": PARTS}, result]
    (call,) = import_spans(REQUEST_ATTRIBUTES | STRUCTURED | {"gen_ai.input.messages": messages})
    assert (call.prompt.first_turn, call.prompt.last_turn, call.prompt.turns) == ("Rain?", "Dry", 3)


def test_content_is_read_from_span_events():
    events = [
        {"name": name, "attributes": encode_attributes({"gen_ai.event.content": json.dumps(body)})}
        for name, body in EVENT_BODIES.items()
    ]
    (call,) = import_spans(REQUEST_ATTRIBUTES, events=events)
    assert (call.prompt.last_turn, call.answer.text, call.unread) == ("Rain?", "No.", "")


@pytest.mark.parametrize("step", [1, -1])
def test_log_records_are_joined_in_either_order(step):
    records = [
        {"spanId": "01", "eventName": name, "body": encode_value(body)}
        for name, body in EVENT_BODIES.items()
    ]
    logs = {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}
    registry = ImporterRegistry(ImportOptions())
    exports = [logs, build_export(REQUEST_ATTRIBUTES, spanId="01")][::step]
    *_, call = [call for export in exports for call in registry.parse_calls(export)]
    assert (call.prompt.last_turn, call.answer.text, call.unread) == ("Rain?", "No.", "")


def test_sdk_span_gets_the_content_of_its_parent():
    attributes = REQUEST_ATTRIBUTES | {"gen_ai.response.model": "m-1"}
    parent = Span(attributes=REQUEST_ATTRIBUTES | STRUCTURED, start_time=1, end_time=4, span_id="a")
    child = Span(attributes=attributes, start_time=2, end_time=3, span_id="b", parent_span_id="a")
    call, _ = parse_spans([parent, child])
    assert (call.answer.model, call.answer.text, call.unread) == ("m-1", "Checking.", "")
