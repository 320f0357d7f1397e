"""Behaviour specific to Gemini, Bedrock, Ollama, Cohere and legacy completions."""

import pytest

from modeltap.importers.rows import RowParser
from modeltap.records import ToolCall
from tests.dialects.bodies import (
    CHAT,
    MESSAGES,
    RESPONSES,
    build_chunk,
    build_message,
    build_response,
    encode_sse,
    parse_call,
)
from tests.dialects.samples import (
    CONVERSE,
    GEMINI,
    INTERACTIONS,
    INVOKE,
    build_converse_response,
    build_gemini_response,
    build_interaction,
    encode_base64_frames,
    encode_frame,
    encode_json_array,
    encode_json_lines,
)

USE = {"name": "f", "input": {"a": 1}}
FUNCTION = {"name": "f", "arguments": {"a": 1}}


def build_cohere_tool_delta(**function):
    return {"delta": {"message": {"tool_calls": {"function": function}}}}


@pytest.mark.parametrize(
    ("path", "provider", "model"),
    [
        ("/v1beta/tunedModels/t%3AgenerateContent", "gcp.gemini", "t"),
        ("/v1/projects/p/locations/l/endpoints/7:streamGenerateContent", "gcp.vertex_ai", "7"),
        ("/model/arn%3Aaws%3Ab%2Fp/converse-stream", "aws.bedrock", "arn:aws:b/p"),
        ("/openai/deployments/d/completions", "openai", "d"),
        ("/v1beta/models/m:countTokens", "", ""),
        ("/v1/publishers/google/models/imagen:predict", "", ""),
    ],
)
def test_paths(path, provider, model):
    parsed = parse_call(path, request={})
    assert (parsed.provider, parsed.prompt.model) == (provider, model)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (
            GEMINI,
            build_gemini_response({"functionCall": {"name": "f", "args": {"a": 1}}}, finish="STOP"),
        ),
        (
            CONVERSE,
            build_converse_response(
                {"toolUse": USE | {"type": "server_tool_use"}}, {"toolUse": USE}
            ),
        ),
        (
            CONVERSE,
            encode_frame({"contentBlockIndex": 1, "start": {"toolUse": {"name": "f"}}})
            + encode_frame({"contentBlockIndex": 1, "delta": {"toolUse": {"input": '{"a": 1}'}}})
            + encode_frame({"stopReason": "tool_use"}),
        ),
        ("/api/chat", {"message": {"tool_calls": [{"function": FUNCTION}]}, "done": True}),
        ("/v1/chat", {"tool_calls": [{"name": "f", "parameters": {"a": 1}}], "finish_reason": "C"}),
        (
            "/v2/chat",
            encode_sse(
                {"delta": {"message": {"tool_plan": "I will"}}},
                build_cohere_tool_delta(name="f", arguments='{"a"'),
                build_cohere_tool_delta(arguments=": 1}"),
                {"delta": {"finish_reason": "TOOL_CALL"}},
            ),
        ),
    ],
)
def test_tool_calls(path, body):
    parsed = parse_call(path, body)
    assert (parsed.answer.tool_calls, parsed.answer.text) == ([ToolCall("f", '{"a": 1}')], "")
    assert (parsed.error, parsed.unread) == ("", "")


@pytest.mark.parametrize(
    ("path", "body", "flag"),
    [
        (GEMINI, {"promptFeedback": {"blockReason": "SAFETY"}}, "refused"),
        (GEMINI, encode_json_array(build_gemini_response(finish=3)), "refused"),
        (GEMINI, build_gemini_response(finish="ESCALATION"), "refused"),
        (GEMINI, build_gemini_response(finish=2), "truncated"),
        (GEMINI, build_gemini_response(finish="CONTINUATION"), "truncated"),
        (CONVERSE, build_converse_response(stop="guardrail_intervened"), "refused"),
        (CONVERSE, build_converse_response(stop="max_tokens"), "truncated"),
        (
            INVOKE,
            encode_base64_frames(
                {"outputText": "No", "amazon-bedrock-guardrailAction": "INTERVENED"}
            ),
            "refused",
        ),
        (INVOKE, {"outputs": [{"text": "a", "stop_reason": "length"}]}, "truncated"),
        ("/api/generate", {"response": "a", "done": True, "done_reason": "length"}, "truncated"),
        ("/v1/chat", {"finish_reason": "ERROR_TOXIC"}, "refused"),
    ],
)
def test_refusals_and_truncation_are_answers(path, body, flag):
    parsed = parse_call(path, body)
    assert (getattr(parsed.answer, flag), parsed.error, parsed.unread) == (True, "", "")


THROTTLED = encode_frame({"message": "SECRET"}, "throttlingException", "exception")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (
            GEMINI,
            encode_json_array(
                build_gemini_response({"text": "a"}), {"error": {"message": "SECRET"}}
            ),
        ),
        (CONVERSE, encode_frame({"role": "assistant"}) + THROTTLED),
        (GEMINI, encode_json_array(build_gemini_response(finish="PUP_LIMITED_DISABLED"))),
        (CHAT, encode_sse(build_chunk("a", finish="insufficient_system_resource"))),
        (INVOKE, THROTTLED),
        (INVOKE, encode_base64_frames({"type": "message_start", "message": {}}) + THROTTLED),
        ("/api/generate", encode_json_lines({"response": "a"}, {"error": "SECRET"})),
        ("/v2/chat", encode_sse({"delta": {"finish_reason": "ERROR", "error": "SECRET"}})),
    ],
)
def test_error_event_is_stream_error(path, body):
    parsed = parse_call(path, body)
    assert parsed.error == "stream_error"
    assert "SECRET" not in repr(parsed)


@pytest.mark.parametrize(
    ("path", "field_path"),
    [
        (CHAT, "verbosity"),
        (CHAT, "stop"),
        (CHAT, "tool_choice"),
        (CHAT, "reasoning.max_tokens"),
        (CHAT, "chat_template_kwargs.enable_thinking"),
        (RESPONSES, "text.verbosity"),
        (MESSAGES, "thinking.budget_tokens"),
        (MESSAGES, "stop_sequences"),
        (GEMINI, "safetySettings"),
        (GEMINI, "tool_config"),
        (GEMINI, "generationConfig.stopSequences"),
        (CONVERSE, "guardrailConfig.guardrailVersion"),
        (CONVERSE, "additionalModelRequestFields.reasoningConfig"),
        ("/api/chat", "options.repeat_penalty"),
        ("/v2/chat", "safety_mode"),
    ],
)
def test_output_setting_changes_steering(path, field_path):
    def parse_steering(value):
        for name in reversed(field_path.split(".")):
            value = {name: value}
        return parse_call(path, request=value).prompt.steering

    assert b"" != parse_steering(1) != parse_steering(2)


def test_per_call_and_null_fields_are_not_steering():
    request = {"user": "u1", "metadata": {"id": 1}, "stop": [], "tool_choice": None}
    assert parse_call(CHAT, request=request).prompt.steering == b""


def test_bedrock_router_sets_response_model():
    routed = build_converse_response(trace={"promptRouter": {"invokedModelId": "chosen"}})
    assert parse_call(CONVERSE, routed).answer.model == "chosen"


def test_gemini_thoughts_count_as_usage_but_not_text():
    usage = {"promptTokenCount": 3, "candidatesTokenCount": 2, "thoughtsTokenCount": 5}
    first = build_gemini_response(
        {"text": "Hm", "thought": True}, {"text": "a"}, usageMetadata=usage
    )
    last = build_gemini_response(finish="STOP", usageMetadata={"trafficType": "ON_DEMAND"})
    answer = parse_call(GEMINI, encode_sse(first, last)).answer
    assert (answer.text, answer.usage.output, answer.usage.reasoning) == ("a", 7, 5)


@pytest.mark.parametrize(
    ("instruction", "config", "max_tokens_key"),
    [
        ("systemInstruction", "generationConfig", "maxOutputTokens"),
        ("system_instruction", "generation_config", "max_output_tokens"),
    ],
)
def test_gemini_accepts_camel_and_snake_case(instruction, config, max_tokens_key):
    thinking = {"thinkingBudget": 0}
    request = {
        "contents": {"parts": {"text": "Hi"}},
        instruction: {"parts": [{"text": "Be brief"}]},
        config: {
            max_tokens_key: 9,
            "responseMimeType": "application/json",
            "thinkingConfig": thinking,
        },
    }
    prompt = parse_call(GEMINI, request=request).prompt
    assert (prompt.system, prompt.last_turn, prompt.wants_json) == ("Be brief", "Hi", True)
    assert prompt.parameters == {"max_tokens": 9, "reasoning.level": "0"}


@pytest.mark.parametrize(
    ("path", "sent"),
    [
        (GEMINI, {"contents": [{"parts": [{"functionResponse": {"response": {"a": 1}}}]}]}),
        (
            CONVERSE,
            {
                "messages": [
                    {"role": "user", "content": [{"toolResult": {"content": [{"json": {"a": 1}}]}}]}
                ]
            },
        ),
        ("/v1/chat", {"message": "", "tool_results": [{"a": 1}]}),
    ],
)
def test_tool_results_are_the_last_turn(path, sent):
    prompt = parse_call(path, request=sent).prompt
    assert prompt.last_turn.strip("[]") == '{"a": 1}'


def test_bedrock_counts_in_headers_and_cached_tokens():
    headers = {"x-amzn-bedrock-input-token-count": "3", "x-amzn-bedrock-output-token-count": "2"}
    usage = parse_call(INVOKE, {"completion": "a"}, headers=headers).answer.usage
    assert (usage.input, usage.output) == (3, 2)
    cached = build_converse_response(usage={"inputTokens": 3, "cacheReadInputTokens": 10})
    assert parse_call(CONVERSE, cached).answer.usage.input == 13


def test_loading_an_ollama_model_is_no_answer():
    assert parse_call("/api/generate", {"done": True, "done_reason": "load"}).unread == "no_answer"


@pytest.mark.parametrize(("prompt", "turn"), [(["a", "b"], "a"), ([1, 2], "[1, 2]")])
def test_batched_and_tokenized_prompts(prompt, turn):
    assert parse_call("/v1/completions", request={"prompt": prompt}).prompt.last_turn == turn


@pytest.mark.parametrize(
    ("path", "response"),
    [
        (MESSAGES, build_message(stop="server_timeout")),
        (MESSAGES, build_message(stop="schema_enforcement_failed")),
        (
            RESPONSES,
            build_response(
                status="incomplete", incomplete_details={"reason": "reasoning_deadline_exceeded"}
            ),
        ),
        (GEMINI, build_gemini_response(finish="MALFORMED_FUNCTION_CALL")),
        (INTERACTIONS, build_interaction(status="failed")),
        (CONVERSE, build_converse_response(stop="malformed_tool_use")),
    ],
)
def test_failure_reason_is_an_error(path, response):
    assert parse_call(path, response).error == "response_error"
    logged = RowParser().parse_call(
        {"time": 1.7e9, "model": "m", "prompt": "Q", "output": response | {"usageMetadata": {}}}
    )
    assert logged.error == "response_error"


def test_unexpected_tool_call_is_an_answer():
    response = build_gemini_response({"functionCall": {"name": "f"}}, finish="UNEXPECTED_TOOL_CALL")
    call = parse_call(GEMINI, response)
    assert (call.error, call.answer.tool_calls[0].name) == ("", "f")
