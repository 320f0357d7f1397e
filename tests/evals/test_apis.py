"""One case on every API. Gemini's and Bedrock's requests are compared with their SDKs'."""

import json
import re

import boto3
import pytest
from anthropic.types import MessageCreateParams
from google import genai
from google.genai import types
from openai.types.chat import CompletionCreateParams
from openai.types.responses import ResponseCreateParams
from pydantic import TypeAdapter

from modeltap.evals import runner, suite
from modeltap.evals.apis import APIS, build_request
from modeltap.evals.archive import Archive
from modeltap.evals.budget import estimate_max_cost
from modeltap.evals.endpoints import resolve_endpoint
from modeltap.evals.records import Case
from modeltap.evals.runner.header import build_header
from modeltap.evals.transports import BedrockSigner, build_url
from modeltap.records.errors import InputError
from tests.support import aws
from tests.support.llm import MockError, MockLlm

KEY = "not-a-real-key-0123456789"
ARN = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.model-v1:0"
SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,cG5n"}}
CASE = {
    "id": "track",
    "system": "Be brief.",
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": "Where?"}, IMAGE]},
        {
            "role": "assistant",
            "tool_calls": [
                {"id": name, "function": {"name": "track", "arguments": {"order_id": name}}}
                for name in "ab"
            ],
        },
        *({"role": "tool", "tool_call_id": name, "content": "Late"} for name in "ab"),
    ],
    "tools": [{"name": "track", "description": "Find it", "parameters": SCHEMA}],
    "parameters": {
        "max_tokens": 64,
        "top_p": 0.5,
        "tool_choice": {"type": "function", "function": {"name": "track"}},
        "response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}},
    },
}
RESPONSES = {
    "responses": {
        "model": "m-1",
        "status": "completed",
        "output": [{"type": "function_call", "call_id": "c", "name": "track", "arguments": "{}"}],
        "usage": {"input_tokens": 10, "output_tokens": 5},
    },
    "gemini": {
        "modelVersion": "m-1",
        "candidates": [
            {
                "content": {"parts": [{"functionCall": {"name": "track", "args": {}}}]},
                "finishReason": "STOP",
            }
        ],
        "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 5},
    },
    "bedrock": {
        "output": {
            "message": {
                "role": "assistant",
                "content": [{"toolUse": {"toolUseId": "c", "name": "track", "input": {}}}],
            }
        },
        "stopReason": "tool_use",
        "usage": {"inputTokens": 10, "outputTokens": 5},
    },
}


@pytest.fixture
def llm():
    with MockLlm() as server:
        yield server


@pytest.fixture
def run_case(llm, tmp_path, monkeypatch):
    monkeypatch.setenv("CANARY_KEY", KEY)

    def run_case(api, **overrides):
        if api in RESPONSES:
            llm.answer = MockError(200, body=json.dumps(RESPONSES[api]).encode())
        path = llm.write_suite(tmp_path, [CASE], api, **{"key_env": "CANARY_KEY"} | overrides)
        with Archive(tmp_path / "archive.db") as archive:
            (result,) = runner.run_suite(suite.load(path), archive).results
        return result

    return run_case


@pytest.fixture
def aws_environment(monkeypatch):
    for name, value in aws.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("AWS_BEARER_TOKEN_BEDROCK", raising=False)


@pytest.mark.parametrize("api", RESPONSES)
def test_reply_is_parsed_by_the_dialect(api, run_case):
    result = run_case(api)
    assert (result.answer.tool_calls[0].name, result.spent.tokens) == ("track", 15)
    assert result.answer.model == ("" if api == "bedrock" else "m-1")


def test_gemini_request_equals_the_sdk_request(llm, run_case):
    run_case("gemini", parameters={"stop": "END", "top_k": 3})
    calls = [
        types.Part(
            function_call=types.FunctionCall(name="track", args={"order_id": name}),
            thought_signature="skip_thought_signature_validator",
        )
        for name in "ab"
    ]
    result = types.Part.from_function_response(name="track", response={"output": "Late"})
    function = {"name": "track", "description": "Find it", "parameters_json_schema": SCHEMA}
    image = types.Part.from_bytes(data=b"png", mime_type="image/png")
    with genai.Client(api_key=KEY, vertexai=False, http_options={"base_url": llm.url}) as client:
        client.models.generate_content(
            model="alias",
            contents=[
                types.UserContent(["Where?", image]),
                types.ModelContent(calls),
                types.UserContent([result, result]),
            ],
            config={
                "system_instruction": "Be brief.",
                "max_output_tokens": 64,
                "top_p": 0.5,
                "top_k": 3,
                "stop_sequences": ["END"],
                "tools": [{"function_declarations": [function]}],
                "tool_config": {
                    "function_calling_config": {"mode": "ANY", "allowed_function_names": ["track"]}
                },
                "response_mime_type": "application/json",
                "response_json_schema": SCHEMA,
            },
        )
    actual, expected = llm.requests
    # The API accepts both spellings of a field, and the SDK mixes them.
    expected_json = re.sub(
        "parameters_json_schema|mime_type|allowed_function_names",
        lambda name: re.sub("_(.)", lambda match: match[1].upper(), name[0]),
        json.dumps(expected.body),
    )
    assert (actual.path, actual.body) == (expected.path, json.loads(expected_json))
    assert actual.headers["x-goog-api-key"] == expected.headers["x-goog-api-key"]


def test_bedrock_request_equals_the_sdk_request(llm, run_case, aws_environment):
    run_case("bedrock", model=ARN, parameters={"stop": "END", "top_k": 3})
    image = {"image": {"format": "png", "source": {"bytes": b"png"}}}
    calls = [{"toolUse": {"toolUseId": n, "name": "track", "input": {"order_id": n}}} for n in "ab"]
    results = [{"toolResult": {"toolUseId": n, "content": [{"text": "Late"}]}} for n in "ab"]
    tool = {"name": "track", "description": "Find it", "inputSchema": {"json": SCHEMA}}
    schema = {"name": "n", "schema": json.dumps(SCHEMA, separators=(",", ":"))}
    boto3.Session().client("bedrock-runtime", endpoint_url=llm.url).converse(
        modelId=ARN,
        system=[{"text": "Be brief."}],
        messages=[
            {"role": "user", "content": [{"text": "Where?"}, image]},
            {"role": "assistant", "content": calls},
            {"role": "user", "content": results},
        ],
        toolConfig={"tools": [{"toolSpec": tool}], "toolChoice": {"tool": {"name": "track"}}},
        outputConfig={"textFormat": {"type": "json_schema", "structure": {"jsonSchema": schema}}},
        inferenceConfig={"maxTokens": 64, "topP": 0.5, "stopSequences": ["END"]},
        additionalModelRequestFields={"top_k": 3},
    )
    actual, expected = llm.requests
    assert (actual.path, actual.body) == (expected.path, expected.body)
    assert actual.headers["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(
    ("api", "request_type", "result_marker"),
    [
        ("responses", ResponseCreateParams, '"function_call_output"'),
        ("anthropic", MessageCreateParams, '"tool_result"'),
        ("openai", CompletionCreateParams, '"tool_call_id"'),
    ],
)
def test_request_has_only_fields_of_the_sdk_type(api, request_type, result_marker, llm, run_case):
    run_case(api)
    body = llm.requests[0].body
    if api == "anthropic":
        del body["top_p"]  # the SDK's type omits sampling parameters
    adapter = TypeAdapter(request_type)
    # Validation drops unknown fields. Serialization validates the lazily checked iterables.
    assert json.loads(json.dumps(adapter.validate_python(body), default=list)) == body
    assert json.dumps(body).count(result_marker) == 2


def test_bedrock_signature_is_valid(aws_environment):
    url = build_url("bedrock", "https://bedrock-runtime.eu-west-1.amazonaws.com", ARN)
    headers = BedrockSigner("eu-west-1").build_headers(url, b"{}")
    host, slash, path = url.removeprefix("https://").partition("/")
    assert not aws.get_signature_error("POST", slash + path, headers | {"host": host}, b"{}")
    assert "/eu-west-1/bedrock/" in headers["Authorization"]


@pytest.mark.parametrize("api", RESPONSES)
def test_other_host_gets_no_credentials(api, llm, run_case, aws_environment, monkeypatch):
    for name in "OPENAI_API_KEY", "GEMINI_API_KEY", "AWS_BEARER_TOKEN_BEDROCK":
        monkeypatch.setenv(name, KEY)
    run_case(api, key_env="")
    assert not re.search(f"{KEY}|{aws.ACCESS_KEY}", str(llm.requests))


@pytest.mark.parametrize(
    ("api", "endpoint", "key_env"),
    [
        ("responses", "https://api.openai.com/v1", "OPENAI_API_KEY"),
        ("gemini", "https://generativelanguage.googleapis.com/v1", "GEMINI_API_KEY"),
        ("bedrock", "https://bedrock-runtime.us-east-1.amazonaws.com", "AWS_BEARER_TOKEN_BEDROCK"),
    ],
)
def test_default_endpoint_and_key(api, endpoint, key_env, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", KEY)
    assert resolve_endpoint(api, "", "", "us-east-1") == (endpoint, key_env)
    assert resolve_endpoint(api, endpoint, "") == (endpoint, key_env)


@pytest.mark.parametrize(
    ("api", "fault", "cause"),
    [
        ("bedrock", MockError(403, body=b'{"message": "it failed"}'), "unauthorized"),
        ("gemini", MockError(307, headers={"location": "/elsewhere"}), "redirected"),
    ],
)
def test_http_error_is_classified(api, fault, cause, llm, run_case):
    llm.script = [fault]
    failure = run_case(api).failure
    assert (failure.cause, failure.message, len(llm.requests)) == (cause, "it failed", 1)


@pytest.mark.parametrize(
    ("api", "parameters"),
    [
        *((api, {"max_tokens": 9000}) for api in APIS),
        ("responses", {"max_tokens": 1, "max_output_tokens": 9000}),
        ("gemini", {"max_tokens": 1, "n": 2, "generation_config": {"max_output_tokens": 4500}}),
        ("bedrock", {"max_tokens": 1, "inferenceConfig": {"maxTokens": 9000}}),
    ],
)
def test_spending_cap_reads_the_output_limit(api, parameters):
    body = build_request(api, "m", Case(id="a", prompt="Q", parameters=parameters))
    assert 9000 < estimate_max_cost(body).tokens < 9200


def test_suite_hash_is_that_of_the_release_on_every_api(llm, tmp_path):
    for api in APIS:
        loaded = suite.load(llm.write_suite(tmp_path, [CASE, {"id": "b", "prompt": "Q"}], api))
        assert build_header(loaded, loaded.cases, "manual", {}).suite_hash.startswith(
            "f5db5e75d1d184f9"
        )


def test_untranslatable_case_is_rejected_on_load(llm, tmp_path):
    case = {"id": "a", "messages": [{"role": "tool", "tool_call_id": "x", "content": "Late"}]}
    with pytest.raises(InputError, match=r"line \d+: case 'a': no earlier tool call has the ID"):
        suite.load(llm.write_suite(tmp_path, [case], "gemini"))
    with pytest.raises(InputError, match="needs a `region`"):
        resolve_endpoint("bedrock", "", "")
