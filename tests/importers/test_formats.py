"""Each tool's export of one call gives the same `Call`."""

import base64
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modeltap.records import Call
from tests.dialects.test_every_format import replace_nested_value, unusual_values
from tests.importers.records import (
    END_TIME,
    MESSAGE,
    MESSAGES,
    REQUEST,
    RESPONSE,
    TIME,
    import_records,
)
from tests.importers.test_litellm import PAYLOAD, SPEND_LOG
from tests.importers.test_otlp_spans import build_export
from tests.replay.logs import START, build_row

MODEL = RESPONSE["model"]
CHUNKS = [
    {"model": MODEL, "choices": [{"delta": {"content": "Hel"}}]},
    {"model": MODEL, "choices": [{"delta": {"content": "lo."}, "finish_reason": "stop"}]},
]
EVENT_STREAM = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in CHUNKS)
LANGFUSE = {
    "id": "a",
    "traceId": "t",
    "type": "GENERATION",
    "startTime": TIME,
    "endTime": END_TIME,
    "model": MODEL,
    "modelParameters": {"maxTokens": "64"},
    "input": MESSAGES,
    "output": MESSAGE,
}
LANGFUSE_BLOB = {
    "trace_id": "t",
    "type": "GENERATION",
    "start_time": "2026-06-01 00:00:00.000000",
    "end_time": json.dumps(END_TIME),
    "provided_model_name": MODEL,
    "model_parameters": '{"max_tokens": 64}',
    "input": json.dumps(json.dumps(MESSAGES)),
    "output": '"Hello."',
}


def build_langchain_message(class_name, content):
    return {"lc": 1, "id": ["langchain", class_name], "kwargs": {"content": content}}


LANGSMITH = {
    "run_type": "llm",
    "start_time": TIME,
    "end_time": END_TIME,
    "extra": {"invocation_params": {"model": "m", "max_tokens": 64}},
    "inputs": {
        "messages": [
            [
                build_langchain_message("SystemMessage", "Be brief."),
                build_langchain_message("HumanMessage", "Hi?"),
            ]
        ]
    },
    "outputs": {
        "generations": [[{"message": build_langchain_message("AIMessageChunk", "Hello.")}]],
        "llm_output": {"model_name": MODEL},
    },
}
HELICONE = {
    "request_created_at": TIME,
    "response_status": 200,
    "delay_ms": 2000,
    "request_model": "m",
    "request_body": REQUEST,
    "response_body": RESPONSE,
}
ANTHROPIC_REQUEST = {"system": "Be brief.", "messages": MESSAGES[1:], "max_tokens": 64}
ANTHROPIC_MESSAGE = {
    "id": "r",
    "type": "message",
    "model": MODEL,
    "content": [{"type": "text", "text": "Hello."}],
    "stop_reason": "end_turn",
}
BEDROCK_EVENTS = [
    {"type": "message_start", "message": {"model": MODEL}},
    {"type": "content_block_delta", "delta": {"text": "Hello."}},
    {"type": "message_stop", "amazon-bedrock-invocationMetrics": {"invocationLatency": 2000}},
]
BEDROCK = {
    "schemaType": "ModelInvocationLog",
    "timestamp": TIME,
    "operation": "InvokeModelWithResponseStream",
    "modelId": "m",
    "input": {"inputBodyJson": ANTHROPIC_REQUEST},
    "output": {"outputBodyJson": BEDROCK_EVENTS},
}
ATTRIBUTES = {
    "gen_ai.request.model": "m",
    "gen_ai.request.max_tokens": 64,
    "gen_ai.response.model": MODEL,
    "gen_ai.input.messages": json.dumps(MESSAGES),
    "gen_ai.output.messages": json.dumps([MESSAGE]),
}
JAEGER_SPAN = {
    "traceID": "t",
    "spanID": "a",
    "startTime": START * 10**6,
    "duration": 2 * 10**6,
    "tags": [{"key": key, "value": value} for key, value in ATTRIBUTES.items()],
}
PHOENIX_TIMES = {"span_kind": "LLM", "start_time": TIME, "end_time": END_TIME}
PHOENIX_ATTRIBUTES = {
    "model_name": MODEL,
    "invocation_parameters": {"model": "m", "max_tokens": 64},
    "input_messages": [{"message": message} for message in MESSAGES],
    "output_messages": [{"message.role": "assistant", "message.content": "Hello."}],
}
PHOENIX = PHOENIX_TIMES | {"context": {"trace_id": "t"}, "attributes": {"llm": PHOENIX_ATTRIBUTES}}
PHOENIX_CSV = (
    PHOENIX_TIMES
    | {"context.trace_id": "t", "attributes.output.value": ""}
    | {f"attributes.llm.{name}": str(value) for name, value in PHOENIX_ATTRIBUTES.items()}
)


def build_har(content, status=200, path="/v1/chat/completions"):
    request = {"method": "POST", "url": f"https://h{path}?key=k"}
    entry = {
        "startedDateTime": TIME,
        "time": 2000,
        "request": request | {"postData": {"text": json.dumps(REQUEST)}},
        "response": {"status": status, "content": content},
    }
    return {"log": {"entries": [entry]}}


RECORDS = {
    "langfuse": LANGFUSE,
    "langfuse page": {"data": [LANGFUSE | {"type": "SPAN"}, LANGFUSE], "meta": {}},
    "langfuse trace": {"timestamp": TIME, "input": 1, "output": 2, "observations": [LANGFUSE]},
    "langfuse blob": LANGFUSE_BLOB,
    "langsmith": LANGSMITH,
    "langsmith tree": {"run_type": "chain", "start_time": TIME, "child_runs": [LANGSMITH]},
    "langsmith wrapper": LANGSMITH | {"inputs": json.dumps(REQUEST), "outputs": RESPONSE},
    "litellm payload": PAYLOAD,
    "litellm spend logs": {"data": [SPEND_LOG]},
    "helicone": {"data": [HELICONE], "error": None},
    "helicone stream": HELICONE | {"response_body": {"streamed_data": [*CHUNKS, {}]}},
    "bedrock stream": BEDROCK,
    "cloudwatch": {"events": [{"timestamp": 1, "message": json.dumps(BEDROCK)}]},
    "har": build_har({"text": json.dumps(RESPONSE)}),
    "har stream": build_har(
        {"text": base64.b64encode(EVENT_STREAM.encode()).decode(), "encoding": "base64"}
    ),
    "jaeger": {"data": [{"traceID": "t", "spans": [JAEGER_SPAN]}]},
    "tempo": {"batches": build_export(ATTRIBUTES)["resourceSpans"]},
    "tempo v2": {"trace": build_export(ATTRIBUTES)},
    "phoenix": PHOENIX,
    "phoenix csv": PHOENIX_CSV,
}


@pytest.mark.parametrize("name", RECORDS)
def test_each_export_gives_the_same_call(name):
    (call,) = import_records(RECORDS[name])
    prompt, answer = call.prompt, call.answer
    assert (call.time, call.duration, call.error, call.unread) == (START, 2, "", "")
    assert (prompt.model, prompt.system, prompt.last_turn) == ("m", "Be brief.", "Hi?")
    assert (prompt.parameters, answer.model, answer.text) == ({"max_tokens": 64}, MODEL, "Hello.")


@pytest.mark.parametrize(
    ("record", "error"),
    [
        (LANGFUSE | {"level": "ERROR", "statusMessage": "a secret"}, "response_error"),
        (LANGSMITH | {"error": "RateLimitError('a secret')", "outputs": None}, "response_error"),
        (LANGSMITH | {"error": "CancelledError()"}, "client_disconnected"),
        (HELICONE | {"response_status": 503}, "503"),
        (HELICONE | {"response_status": -3}, "client_disconnected"),
        (BEDROCK | {"errorCode": "ThrottlingException", "output": None}, "response_error"),
        (build_har({}, status=429), "429"),
        (PHOENIX | {"status_code": "ERROR"}, "response_error"),
    ],
)
def test_failed_call_has_an_error_code(record, error):
    (call,) = import_records(record)
    assert (call.error, call.unread, call.prompt.model) == (error, "", "m")


@pytest.mark.parametrize(
    ("record", "code"),
    [
        (LANGFUSE | {"output": '{"result": {"value": "Hello."}}'}, "unrecognised"),
        (LANGFUSE | {"input": "<truncated due to size exceeding limit>"}, "truncated"),
        (LANGFUSE | {"input": "null", "output": "null"}, "no_content"),
        (LANGSMITH | {"inputs": {}, "outputs": {}}, "no_content"),
        (HELICONE | {"request_body": {"heliconeMessage": "Too large"}}, "no_content"),
        (BEDROCK | {"input": {"inputBodyS3Path": "s3://b/k"}}, "no_content"),
        (build_har({"size": 900}), "no_content"),
        (build_har({"text": json.dumps(RESPONSE)[:-9]}), "truncated"),
    ],
)
def test_unusable_content_is_not_an_answer(record, code):
    (call,) = import_records(record)
    assert (call.unread, call.error, call.prompt.model) == (code, "", "m")


@pytest.mark.parametrize(
    "record",
    [
        build_har({}, path="/index.html"),
        BEDROCK | {"operation": "InvokeModel", "modelId": "amazon.titan-embed-text-v2:0"},
        PHOENIX | {"span_kind": "CHAIN"},
        {"custom_id": "1", "response": None, "error": {"code": "batch_expired"}},
        {"data": []},
    ],
)
def test_record_without_a_model_call_is_skipped(record):
    assert import_records(record) == []


@pytest.mark.parametrize(
    ("record", "code"),
    [
        ({"custom_id": "1", "response": {"status_code": 200, "body": RESPONSE}}, "no_content"),
        ({"custom_id": "1", "result": {"message": ANTHROPIC_MESSAGE}}, "no_content"),
        ({"recordId": "1", "modelInput": ANTHROPIC_REQUEST, "modelOutput": ANTHROPIC_MESSAGE}, ""),
    ],
)
def test_batch_result_and_the_next_failure_share_a_stream(record, code):
    failure = {"custom_id": "2", "response": {"status_code": 500, "body": {"error": {"a": 1}}}}
    call, failed_call = import_records(record, failure)
    assert (call.prompt.model, call.answer.model, call.unread) == ("m", MODEL, code)
    assert (failed_call.prompt.model, failed_call.error) == ("m", "500")


def test_unknown_observation_type_is_reported():
    (error,) = import_records(LANGFUSE | {"type": "GENERATED"})
    assert "type is not a known type" in str(error)


def test_column_option_applies_to_an_export():
    (call,) = import_records(LANGFUSE | {"name": "triage"}, mappings=["route=name", "duration="])
    assert (call.route, call.duration, call.answer.text) == ("triage", None, "Hello.")


def test_flat_row_with_a_tool_s_fields_stays_flat():
    (call,) = import_records(build_row(type="chat", traceId="t", startTime=TIME, data=[{}]))
    assert call.answer.text == "Hello."


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.sampled_from(list(RECORDS.values())),
    st.lists(st.integers(0, 12), min_size=1, max_size=8),
    unusual_values,
)
def test_invalid_value_does_not_affect_the_next_record(record, steps, value):
    *_, call = import_records(replace_nested_value(record, steps, value), record)
    assert isinstance(call, Call)
    assert call.answer.text == "Hello."
