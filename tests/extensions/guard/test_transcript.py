import json

import pytest

from modeltap.dialects.conversations.api import UncheckedError
from modeltap.extensions.guard.transcript import Transcript
from modeltap.records import Exchange, Server, ToolCall
from modeltap.records.guard import Conversation, Turn
from tests.extensions.guard.provider import Provider
from tests.support.llm import RecordedRequest

SCHEMA = {"type": "object"}
ARGUMENTS = {"id": 7}
ARGUMENTS_JSON = json.dumps(ARGUMENTS, separators=(",", ":"))
RESULT = '{"due":12}'
FORMAT = {"type": "json_schema", "schema": SCHEMA}
GEMINI = "/v1beta/models/m:generateContent"
USER_MESSAGE = {"role": "user", "content": "What is due?"}
REQUESTS = {
    "/v1/messages": {
        "system": [{"type": "text", "text": "Billing only."}],
        "output_config": {"format": FORMAT},
        "messages": [
            USER_MESSAGE,
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Hm.", "signature": "s"},
                    {"type": "text", "text": "Looking."},
                    {"type": "tool_use", "id": "1", "name": "find", "input": ARGUMENTS},
                ],
            },
            {"role": "user", "content": [{"type": "tool_result", "content": RESULT}]},
        ],
    },
    "/v1/chat/completions": {
        "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
        "messages": [
            {"role": "developer", "content": "Billing only."},
            USER_MESSAGE,
            {
                "role": "assistant",
                "content": "Looking.",
                "tool_calls": [
                    {"id": "1", "function": {"name": "find", "arguments": ARGUMENTS_JSON}}
                ],
            },
            {"role": "tool", "content": [{"type": "text", "text": RESULT}]},
        ],
    },
    "/v1/responses": {
        "instructions": "Billing only.",
        "text": {"format": FORMAT},
        "input": [
            USER_MESSAGE,
            {"type": "reasoning", "id": "rs_1", "summary": []},
            {"role": "assistant", "content": [{"type": "output_text", "text": "Looking."}]},
            {"type": "function_call", "name": "find", "arguments": ARGUMENTS_JSON},
            {"type": "function_call_output", "output": RESULT},
        ],
    },
    GEMINI: {
        "system_instruction": {"parts": {"text": "Billing only."}},
        "generationConfig": {"responseMimeType": "application/json", "responseJsonSchema": SCHEMA},
        "contents": [
            {"parts": [{"text": "What is due?"}]},
            {
                "role": "model",
                "parts": [
                    {"text": "Looking."},
                    {"functionCall": {"name": "find", "args": ARGUMENTS}},
                ],
            },
            {"role": "user", "parts": [{"functionResponse": {"response": {"due": 12}}}]},
        ],
    },
}


def build_transcript(path, request, response=None):
    _, headers, body = Provider().build_response(RecordedRequest(path, {}, request))
    exchange = Exchange(
        server=Server("u", "localhost", 1),
        method="POST",
        path=path,
        request_headers={},
        request_body=[json.dumps(request, separators=(",", ":")).encode()],
        status=200,
        response_headers=headers,
        response_body=[json.dumps(response).encode() if response else body],
        time=0,
        duration=1,
    )
    return Transcript(exchange)


@pytest.mark.parametrize("path", REQUESTS)
def test_each_api_gives_the_same_conversation(path):
    turns = (
        Turn(role="user", text="What is due?"),
        Turn(role="assistant", text="Looking.", tool_calls=(ToolCall("find", ARGUMENTS_JSON),)),
        Turn(role="tool", text=RESULT),
    )
    transcript = build_transcript(path, REQUESTS[path])
    assert transcript.conversation == Conversation(
        system="Billing only.", turns=turns, schema=SCHEMA, wants_json=True
    )


def test_documents_are_extracted_and_attachments_become_placeholders():
    content = [
        {"type": "document", "title": "Terms", "source": {"type": "text", "data": "Net 30."}},
        {"type": "search_result", "content": [{"type": "text", "text": "Fee: $5."}]},
        {"type": "image", "source": {"type": "base64", "data": "AAAA"}},
        {"type": "text", "text": "Half an emoji: \ud83d"},
    ]
    transcript = build_transcript(
        "/v1/messages", {"messages": [{"role": "user", "content": content}]}
    )
    assert transcript.conversation.documents == ("Terms\nNet 30.", "Fee: $5.")
    assert transcript.conversation.turns[0].text == "[image, not shown]\nHalf an emoji: \ufffd"


@pytest.mark.parametrize(
    "options",
    [
        {"previous_response_id": "r"},
        {"conversation": "c"},
        {"input": [{"id": "msg_1"}, USER_MESSAGE]},
    ],
)
def test_provider_held_history_sets_is_partial(options):
    assert build_transcript("/v1/responses", {"input": "Hi"} | options).conversation.is_partial


@pytest.mark.parametrize(
    ("messages", "response", "reason"),
    [
        ([USER_MESSAGE, {"role": "assistant", "content": "{"}], None, "partial_answer"),
        ([USER_MESSAGE], {"content": [], "stop_reason": "pause_turn"}, "partial_answer"),
        ([USER_MESSAGE], {"content": [], "stop_reason": "refusal"}, "refused"),
        ([USER_MESSAGE], {"content": [], "stop_reason": "end_turn"}, "no_text"),
        ([USER_MESSAGE], {"hello": 1}, "unreadable"),
        ([{"role": "user", "content": [3]}], None, "unreadable"),
    ],
)
def test_unsupported_exchange_raises_with_reason(messages, response, reason):
    with pytest.raises(UncheckedError, match=reason):
        build_transcript("/v1/messages", {"messages": messages}, response)


def test_usage_chunk_is_omitted_without_include_usage():
    body = build_transcript(
        "/chat/completions", {"messages": [USER_MESSAGE], "stream": True}
    ).build_response_body("New.")
    assert b'"choices":[]' not in body
    assert body.endswith(b"data: [DONE]\n\n")


def test_replacement_preserves_message_and_reasoning_ids():
    reasoning, message = json.loads(
        build_transcript("/responses", {"input": "Hi"}).build_response_body("New.")
    )["output"]
    assert reasoning == {
        "type": "reasoning",
        "id": "rs_1",
        "summary": [],
        "encrypted_content": "sig",
    }
    assert (message["id"], message["content"][0]["text"]) == ("msg_1", "New.")


def test_gemini_array_framing_is_preserved():
    chunk = {"candidates": [{"content": {"parts": [{"text": "Old."}]}, "finishReason": "STOP"}]}
    (replacement,) = json.loads(
        build_transcript(GEMINI, REQUESTS[GEMINI], [chunk]).build_response_body("New.")
    )
    assert replacement["candidates"][0]["content"]["parts"] == [{"text": "New."}]


def test_built_in_tool_calls_are_parsed_as_turns():
    items = [
        {"type": "shell_call", "action": {"commands": ["ls"]}},
        {"type": "shell_call_output", "output": [{"stdout": "a.txt"}]},
    ]
    _, call_turn, result = build_transcript(
        "/v1/responses", {"input": [USER_MESSAGE, *items]}
    ).conversation.turns
    assert call_turn.tool_calls == (ToolCall("shell", '{"commands":["ls"]}'),)
    assert "a.txt" in result.text


def test_stored_prompt_id_is_not_the_system_prompt():
    request = {"prompt": {"id": "pmpt_1"}, "input": "Hi"}
    for options, system in ({}, ""), ({"instructions": "Billing only."}, "Billing only."):
        conversation = build_transcript("/v1/responses", request | options).conversation
        assert (conversation.system, conversation.is_partial) == (system, True)


def test_gemini_request_fields_are_parsed_in_snake_case():
    contents = [
        {"role": "model", "parts": {"function_call": {"name": "find"}}},
        {"parts": [{"function_response": {"response": {"due": 12}}}, {"inline_data": {}}]},
    ]
    config = {"response_mime_type": "application/json", "response_json_schema": SCHEMA}
    request = {"contents": contents, "generation_config": config, "cached_content": "c"}
    turns = (
        Turn(role="assistant", tool_calls=(ToolCall("find", "{}"),)),
        Turn(role="tool", text=RESULT),
        Turn(role="user", text="[attachment, not shown]"),
    )
    assert build_transcript(GEMINI, request).conversation == Conversation(
        turns=turns, schema=SCHEMA, wants_json=True, is_partial=True
    )


def test_mistyped_field_does_not_exempt_the_call():
    message = {"role": "user", "content": [{"type": "text", "text": "Hi", "title": 7}]}
    conversation = build_transcript("/v1/messages", {"messages": [message]}).conversation
    assert conversation.turns == (Turn(role="user", text="Hi"),)
