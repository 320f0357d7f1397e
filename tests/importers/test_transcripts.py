"""Each agent's transcript of one session: a question, a tool call, its result and an answer."""

import pytest

from modeltap.records import ToolCall
from tests.importers.records import END_TIME, TIME, import_records


def build_claude_line(role, *content, **fields):
    message = {"role": role, "model": "m-20260301", "content": list(content)} | fields
    return {"type": role, "sessionId": "s", "timestamp": TIME, "message": message}


def build_codex_line(line_type, time=TIME, **payload):
    return {"timestamp": time, "type": line_type, "payload": payload}


def build_gemini_message(message_id, role, content, **fields):
    return {"id": message_id, "timestamp": TIME, "type": role, "content": content} | fields


CLAUDE_CODE = [
    {"type": "summary", "leafUuid": "u"},
    build_claude_line("user", {"type": "text", "text": "Rain?"}),
    build_claude_line("assistant", {"type": "text", "text": "Checking."}, id="a"),
    build_claude_line("assistant", {"type": "tool_use", "name": "sky", "input": {}}, id="a"),
    build_claude_line("user", {"type": "tool_result", "content": "Dry"}),
    build_claude_line("user", {"type": "text", "text": "Other"}) | {"isSidechain": True},
    build_claude_line("assistant", {"type": "thinking", "thinking": "Hm."}, id="b"),
    build_claude_line("assistant", {"type": "text", "text": "No."}, id="b"),
]
CODEX = [
    build_codex_line("session_meta", id="s"),
    build_codex_line("response_item", role="user", content=[{"text": "Rain?"}]),
    build_codex_line("turn_context", model="m"),
    build_codex_line("response_item", role="assistant", content=[{"text": "Checking."}]),
    build_codex_line("event_msg", type="token_count"),
    build_codex_line("response_item", type="function_call", name="sky", arguments="{}"),
    build_codex_line("response_item", type="function_call_output", output="Dry"),
    build_codex_line("response_item", END_TIME, type="reasoning", summary=[]),
    build_codex_line("response_item", END_TIME, role="assistant", content=[{"text": "No."}]),
]
GEMINI_HEADER = {"sessionId": "s", "projectHash": "p"}
GEMINI_CALL = {"name": "sky", "args": {}, "result": [{"functionResponse": {"response": "Dry"}}]}
GEMINI_MESSAGES = [
    build_gemini_message("q", "user", [{"text": "Rain?"}]),
    build_gemini_message("a", "gemini", "Checking.", model="m", toolCalls=[GEMINI_CALL]),
    build_gemini_message("b", "gemini", "No.", model="m"),
]


@pytest.mark.parametrize(
    "lines",
    [
        CLAUDE_CODE,
        CODEX,
        [GEMINI_HEADER | {"messages": GEMINI_MESSAGES}],
        [GEMINI_HEADER, *GEMINI_MESSAGES, {"$set": {}}],
    ],
)
def test_transcript_gives_linked_calls(lines):
    first, second = {call.span_id: call for call in import_records(*lines)}.values()
    assert (first.prompt.model, first.prompt.last_turn) == ("m", "Rain?")
    assert (first.answer.text, first.answer.tool_calls) == ("Checking.", [ToolCall("sky", "{}")])
    assert (second.prompt.previous_turn, second.prompt.follows_tool) == ("Rain?", True)
    assert (second.prompt.last_turn, second.answer.text, second.unread) == ("Dry", "No.", "")


def test_claude_code_error_banner_is_a_failed_call():
    banner = build_claude_line("assistant", {"type": "text", "text": "API"}, model="<synthetic>")
    error = banner | {"isApiErrorMessage": True, "apiErrorStatus": 529}
    call = import_records(*CLAUDE_CODE, error, banner)[-1]
    assert (call.error, call.prompt.model) == ("529", "m")
