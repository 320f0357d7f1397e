"""The backend that a request asks for, the one that answers, and fallbacks."""

import pytest

from modeltap.importers.rows import RowParser
from tests.dialects.bodies import (
    CHAT,
    MESSAGES,
    RESPONSES,
    build_completion,
    build_documents,
    build_message,
    build_message_stream,
    encode_sse,
    parse_call,
)
from tests.dialects.samples import CONVERSE, build_converse_response

MESSAGE_LIST = [{"role": "user", "content": "Q"}]


@pytest.mark.parametrize(("kind", "expected"), [("fallback_message", True), ("message", False)])
def test_anthropic_iterations_signal_a_fallback(kind, expected):
    usage = {"iterations": [{"type": "message", "model": "m-1"}, {"type": kind, "model": "m-2"}]}
    for response in build_message(usage=usage), encode_sse(*build_message_stream(last_usage=usage)):
        call = parse_call(MESSAGES, response, request={"model": "m-1", "fallbacks": "default"})
        assert (call.fell_back, call.answer.model) == (expected, "m-2" if expected else "m-1")
        assert call.prompt.other_inputs == b""


@pytest.mark.parametrize("path", [CHAT, MESSAGES, RESPONSES])
@pytest.mark.parametrize("first_choice", [{"model": "v/a", "models": []}, {"models": ["v/a"]}])
@pytest.mark.parametrize(
    ("served", "expected"), [("v/a-0125", False), ("v/a-mini", True), ("v/unlisted", False)]
)
def test_only_a_listed_model_is_a_fallback(path, first_choice, served, expected):
    request = first_choice | {"models": [*first_choice["models"], "v/a-mini:nitro"]}
    response = build_documents("Hi")[path] | {"model": served, "provider": "Host"}
    call = parse_call(path, response, request=request)
    assert (call.prompt.model, call.fell_back, call.answer.host) == ("v/a", expected, "Host")
    row = {
        "time": 1.7e9,
        "route": "r",
        "prompt": request | {"messages": MESSAGE_LIST},
        "output": response | {"usage": {}},
    }
    assert RowParser().parse_call(row).fell_back == expected


@pytest.mark.parametrize(
    ("path", "fields", "expected"),
    [
        (CHAT, {"provider": {"order": ["a", "b"]}}, 'provider={"order":["a","b"]}'),
        (RESPONSES, {"service_tier": "flex"}, 'service_tier="flex"'),
        (RESPONSES, {"service_tier": "auto"}, ""),
        (MESSAGES, {"speed": "fast", "inference_geo": "us"}, 'inference_geo="us" speed="fast"'),
        (CONVERSE, {"serviceTier": {"type": "flex"}}, 'serviceTier={"type":"flex"}'),
    ],
)
def test_requested_backend(path, fields, expected):
    prompt = parse_call(path, request=fields).prompt
    assert (prompt.requested_backend, prompt.other_inputs) == (expected, b"")


@pytest.mark.parametrize(
    ("path", "response", "headers", "expected"),
    [
        (
            MESSAGES,
            build_message(usage={"service_tier": "batch", "speed": "fast", "inference_geo": "us"}),
            {},
            ("", "batch", "fast", "us"),
        ),
        (
            CHAT,
            build_completion(),
            {"x-ms-region": "East US", "azureai-processed-tier": "default"},
            ("", "default", "", "East US"),
        ),
        (CHAT, build_completion(), {"x-inference-provider": "h"}, ("h", "", "", "")),
        (
            CONVERSE,
            build_converse_response(performanceConfig={"latency": "optimized"}),
            {"x-amzn-bedrock-service-tier": "flex"},
            ("", "flex", "optimized", ""),
        ),
    ],
)
def test_serving_backend(path, response, headers, expected):
    answer = parse_call(path, response, headers=headers).answer
    assert (answer.host, answer.service_tier, answer.speed, answer.region) == expected


def parse_litellm_call(body_model="alias", deployment_id="d1", **headers):
    headers |= {
        "x-litellm-model-id": deployment_id,
        "x-litellm-model-name": "azure/m",
        "x-litellm-model-api-base": "https://user:SECRET@east.test/SECRET?key=SECRET",
    }
    return parse_call(CHAT, build_completion() | {"model": body_model}, headers=headers)


def test_litellm_key_rotation_changes_nothing():
    call = parse_litellm_call()
    assert (call.deployment, call.answer.model) == ("azure/m@east.test", "azure/m")
    assert call == parse_litellm_call(deployment_id="d2")


def test_litellm_model_name_does_not_hide_the_served_model():
    assert parse_litellm_call("m-2").answer.model == "m-2"
    assert parse_litellm_call(**{"llm_provider-x-ms-served-model": "m-2"}).answer.model == "m-2"
