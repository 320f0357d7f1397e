import json

import pytest

from tests.importers.records import END_TIME, MESSAGES, REQUEST, RESPONSE, TIME, import_records
from tests.replay.logs import START

COMMON_FIELDS = {
    "call_type": "acompletion",
    "model": "gpt",
    "model_group": "m",
    "api_base": "https://h/v1?key=k",
}
PAYLOAD = COMMON_FIELDS | {
    "id": "r",
    "status": "success",
    "stream": True,
    "startTime": START + 0.0,
    "completionStartTime": START + 0.5,
    "endTime": START + 2.0,
    "messages": MESSAGES,
    "model_parameters": {"max_tokens": 64},
    "response": RESPONSE,
}
SPEND_LOG = COMMON_FIELDS | {
    "request_id": "r",
    "cache_hit": "None",
    "startTime": TIME,
    "completionStartTime": END_TIME,
    "endTime": END_TIME,
    "messages": "{}",
    "proxy_server_request": json.dumps(REQUEST),
    "response": json.dumps(RESPONSE),
}


@pytest.mark.parametrize(("record", "time_to_first_chunk"), [(PAYLOAD, 0.5), (SPEND_LOG, None)])
def test_call_is_imported(record, time_to_first_chunk):
    (call,) = import_records(record)
    assert (call.time, call.duration, call.time_to_first_chunk) == (START, 2, time_to_first_chunk)
    assert (call.prompt.model, call.deployment, call.answer.model) == ("m", "gpt@h", "m-20260301")
    assert (call.prompt.last_turn, call.prompt.parameters) == ("Hi?", {"max_tokens": 64})
    assert (call.answer.text, call.unread, call.error) == ("Hello.", "", "")


@pytest.mark.parametrize(
    ("record", "code"),
    [
        (SPEND_LOG | {"proxy_server_request": "{}", "response": "{}"}, "no_content"),
        (PAYLOAD | {"messages": [{"role": "user", "content": "redacted-by-litellm"}]}, "redacted"),
        (PAYLOAD | {"response": "He... (litellm_truncated skipped 9 chars) ...o."}, "truncated"),
    ],
)
def test_missing_content_sets_unread(record, code):
    (call,) = import_records(record)
    assert (call.unread, call.deployment) == (code, "gpt@h")


def test_failure_has_its_status():
    failure = {"status": "failure", "response": {}, "error_information": {"error_code": "429"}}
    (call,) = import_records(PAYLOAD | failure)
    assert (call.error, call.unread, call.prompt.model) == ("429", "", "m")


def test_fallback_stays_in_the_requested_stream():
    metadata = {"attempted_fallbacks": 1, "original_model_group": "primary"}
    (call,) = import_records(SPEND_LOG | {"metadata": json.dumps(metadata)})
    assert (call.prompt.model, call.fell_back) == ("primary", True)


def test_cache_hits_and_embeddings_are_skipped():
    assert (
        import_records(PAYLOAD | {"cache_hit": True}, PAYLOAD | {"call_type": "aembedding"}) == []
    )
