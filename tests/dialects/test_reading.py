"""Behaviour common to all dialects: paths, headers, failures and unparsable bodies."""

import pytest

from modeltap.dialects.limits import MAX_MISTYPED_ITEMS, MAX_VALUES
from modeltap.records import CLIENT_DISCONNECTED
from tests.dialects.bodies import (
    CHAT,
    MESSAGES,
    RESPONSES,
    build_chunk,
    build_completion,
    build_documents,
    build_streams,
    encode_json,
    encode_sse,
    parse_call,
)
from tests.support.calls import parse_documents

parametrize_dialects = pytest.mark.parametrize("path", [CHAT, MESSAGES, RESPONSES])
VERTEX = "/v1/projects/p/locations/l/publishers/anthropic/models/"


@pytest.mark.parametrize(
    ("path", "dialect", "model"),
    [
        ("/chat/completions/", "openai-chat", ""),
        ("/openai/deployments/my%20bot/chat/completions", "openai-chat", "my bot"),
        ("/openai/v1/responses", "openai-responses", ""),
        ("/gateway/v1/messages", "anthropic-messages", ""),
        (VERTEX + "claude%401:rawPredict", "anthropic-messages", "claude@1"),
        (VERTEX + "claude@1%3AstreamRawPredict", "anthropic-messages", "claude@1"),
        (VERTEX + "count-tokens:rawPredict", "", ""),
        ("/v1/publishers/other/models/m:rawPredict", "", ""),
        ("/v1/messages/count_tokens", "", ""),
        ("/v1/messages/batches", "", ""),
        ("/v1/threads/t1/messages", "", ""),
        ("/v1/responses/r1/cancel", "", ""),
    ],
)
def test_path_suffix_selects_dialect(path, dialect, model):
    parsed = parse_call(path, request={})
    assert (parsed.dialect, parsed.prompt.model) == (dialect, model)
    assert (parsed.unread == "unknown_api") == (not dialect)


def test_body_model_overrides_azure_deployment():
    assert parse_call("/openai/deployments/bot/chat/completions").prompt.model == "alias"


def test_unknown_api_preserves_trace_and_error():
    parsed = parse_call(method="GET", status=404, request_headers={"traceparent": "00-a-b-01"})
    assert (parsed.unread, parsed.error, parsed.traceparent) == ("unknown_api", "404", "00-a-b-01")


@pytest.mark.parametrize(
    ("host", "path", "provider"),
    [
        ("localhost", CHAT, "openai"),
        ("localhost", MESSAGES, "anthropic"),
        ("API.groq.com", CHAT, "groq"),
        ("api.anthropic.com", CHAT, "anthropic"),
        ("acme.openai.azure.com", RESPONSES, "azure.ai.openai"),
        ("us-east5-aiplatform.googleapis.com", MESSAGES, "gcp.vertex_ai"),
        ("bedrock-runtime.eu-west-1.amazonaws.com", CHAT, "aws.bedrock"),
        ("api.minimax.ai", CHAT, "openai"),
    ],
)
def test_host_determines_provider(host, path, provider):
    assert parse_call(path, host=host).provider == provider


def test_headers():
    sent = {
        "traceparent": "00-a-b-01",
        "tracestate": "k=v",
        "x-modeltap-route": "faq\udcff",
        "x-modeltap-segment": "s" * 999,
        "user-agent": "sdk/1",
    }
    received = {"x-request-id": "r1", "x-litellm-call-id": "r2", "x-ms-served-model": "m-dated"}
    parsed = parse_call(CHAT, build_completion(), request_headers=sent, headers=received)
    assert (parsed.traceparent, parsed.tracestate, parsed.sdk) == ("00-a-b-01", "k=v", "sdk/1")
    assert (parsed.route, parsed.segment) == ("faq?", "s" * 200)
    assert (parsed.request_id, parsed.answer.model) == ("r1", "m-dated")


@pytest.mark.parametrize(("count", "fell_back"), [("0", False), ("10", True), ("None", False)])
def test_gateway_deployment_is_recorded_without_url(count, fell_back):
    headers = {
        "x-litellm-model-id": "d1",
        "x-litellm-model-api-base": "https://llm.test/?key=SECRET",
        "x-litellm-attempted-fallbacks": count,
    }
    parsed = parse_call(headers=headers)
    assert (parsed.deployment, parsed.fell_back) == ("d1", fell_back)
    assert "SECRET" not in repr(parsed)


@parametrize_dialects
@pytest.mark.parametrize("streamed", [False, True])
def test_request_and_response_models_are_separate(path, streamed):
    parsed = parse_call(
        path,
        encode_sse(*build_streams("Hel", "lo")[path])
        if streamed
        else build_documents("Hello")[path],
    )
    assert (parsed.prompt.model, parsed.answer.model, parsed.answer.id) == ("alias", "m-1", "c1")
    assert (parsed.answer.text, parsed.operation, parsed.error, parsed.unread) == (
        "Hello",
        "chat",
        "",
        "",
    )
    assert (parsed.time, parsed.duration, parsed.status) == (1000.0, 9.0, 200)


@parametrize_dialects
def test_time_to_first_chunk_is_arrival_of_first_output(path):
    opening, first, *rest = (encode_sse(event) for event in build_streams("a", "b")[path])
    chunks = [b": wait\n\n", opening, first[:-1], first[-1:], *rest]
    assert parse_call(path, chunks).time_to_first_chunk == 3
    assert parse_call(path, chunks, arrivals=()).time_to_first_chunk is None
    assert parse_call(path, chunks[:2]).time_to_first_chunk is None
    assert parse_call(path, build_documents("a")[path]).time_to_first_chunk is None


@parametrize_dialects
@pytest.mark.parametrize("failure", ["", "upstream_reset", CLIENT_DISCONNECTED])
def test_truncated_stream_preserves_partial_answer(path, failure):
    parsed = parse_call(path, encode_sse(*build_streams("a", "b")[path][:3])[:-9], failure=failure)
    assert (parsed.error, parsed.unread) == (failure or "incomplete_stream", "")
    assert (parsed.prompt.model, parsed.answer.model, parsed.answer.text) == ("alias", "m-1", "a")
    assert parsed.answer.finish_reasons == ["error"]


@parametrize_dialects
def test_client_disconnect_after_last_event_is_not_an_error(path):
    body = encode_sse(*build_streams("a")[path])
    assert parse_call(path, body, failure=CLIENT_DISCONNECTED).error == ""
    assert parse_call(path, body, failure="upstream_reset").error == "upstream_reset"


@parametrize_dialects
@pytest.mark.parametrize("failure", ["", CLIENT_DISCONNECTED])
def test_error_event_records_code_without_message(path, failure):
    error = {"type": "error", "error": {"type": "overloaded", "message": "SECRET"}}
    parsed = parse_call(path, encode_sse(*build_streams("a")[path][:2], error), failure=failure)
    assert (parsed.error, parsed.answer.finish_reasons) == ("stream_error", ["error"])
    assert "SECRET" not in repr(parsed)


@parametrize_dialects
@pytest.mark.parametrize(
    ("body", "fields", "error", "unread"),
    [
        ({"error": {"message": "slow down"}}, {"status": 429}, "429", ""),
        (b"<html>", {"status": 502}, "502", ""),
        ([], {"status": 0, "failure": "upstream_unreachable"}, "upstream_unreachable", ""),
        ({"error": "no"}, {}, "response_error", ""),
        ([], {"headers": {"content-type": "text/event-stream"}}, "incomplete_stream", ""),
        (b"Moved", {"status": 307}, "", "no_answer"),
        ([], {"status": 204}, "", "no_answer"),
        ({"hello": 1}, {}, "", "no_answer"),
        (b"<html>", {"headers": {"content-type": "text/html"}}, "", "unknown_content_type"),
        (b"[1]", {"headers": {"content-type": "application/json"}}, "", "malformed"),
        (b'{"model": ', {}, "", "malformed"),
        (b"", {"response_body": None}, "", "too_large"),
    ],
)
def test_responses_without_an_answer(path, body, fields, error, unread):
    parsed = parse_call(path, body, **fields)
    assert (parsed.error, parsed.unread, parsed.prompt.model) == (error, unread, "alias")


@parametrize_dialects
@pytest.mark.parametrize(
    ("chunks", "unread"),
    [(None, "too_large"), ([b"{"], "malformed"), ([b"[]"], "malformed"), ([], "malformed")],
)
def test_response_is_parsed_despite_malformed_request(path, chunks, unread):
    parsed = parse_call(path, build_documents("Hello")[path], request_body=chunks)
    assert (parsed.unread, parsed.error, parsed.answer.text) == (unread, "", "Hello")


@parametrize_dialects
def test_malformed_event_is_reported_and_keep_alive_is_not(path):
    first, *rest = build_streams("a")[path]
    assert parse_call(path, encode_sse(first, b"ping", b"", *rest)).unread == ""
    parsed = parse_call(path, encode_sse(first, b"{oops", *rest))
    assert (parsed.unread, parsed.error, parsed.answer.text) == ("malformed", "", "a")


@pytest.mark.parametrize("value", [b"{},", b"0,"])
def test_value_limit_is_enforced(value):
    assert parse_call(CHAT, b'{"choices":[%b0]}' % (value * (MAX_VALUES + 1))).unread == "too_large"


@pytest.mark.parametrize(("more", "unread", "text"), [(0, "", "ab"), (1, "too_large", "")])
def test_mistyped_item_limit_aborts_parsing(more, unread, text):
    first, last = build_chunk("a"), build_chunk("b", finish="stop")
    first["choices"] += [0] * (MAX_MISTYPED_ITEMS + more)
    parsed = parse_call(CHAT, encode_sse(first, last))
    assert (parsed.unread, parsed.error, parsed.answer.text) == (unread, "", text)


@parametrize_dialects
def test_logged_documents_match_live_exchange(path):
    turns = [{"role": "user", "content": "Hi"}]
    request = {"model": "alias", "input" if path == RESPONSES else "messages": turns}
    live = parse_call(path, build_documents("Hello")[path], request=request)
    assert parse_documents(encode_json(request), encode_json(build_documents("Hello")[path])) == (
        live.prompt,
        live.answer,
    )


@pytest.mark.parametrize("body", [b"", b"[]", b"{}", b'{"error": {}}', b'{"choices": [{}]}'])
def test_documents_matching_no_dialect_raise(body):
    with pytest.raises(ValueError, match=r"no_answer|malformed"):
        parse_documents(b"{}", body)
