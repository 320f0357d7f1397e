"""Scripted requests and responses in three dialects."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

SERIAL = b"@SERIAL@"  # replaced by the call's serial number, so that no call is a duplicate
JSON, EVENTS = b"content-type: application/json", b"content-type: text/event-stream"
CHAT, MESSAGES, RESPONSES = DIALECTS = ("/v1/chat/completions", "/v1/messages", "/v1/responses")


class Fault(Enum):
    NONE = auto()
    SLOW_CLIENT = auto()
    CLIENT_DISCONNECT = auto()
    RESET_BEFORE_RESPONSE = auto()
    RESET_DURING_RESPONSE = auto()


@dataclass(frozen=True)
class Call:
    target: str = CHAT
    request: bytes = b""
    response: Sequence[bytes] = (b"",)  # more than one item selects chunked encoding
    status: int = 200
    request_headers: Sequence[bytes] = (JSON,)
    response_headers: Sequence[bytes] = (JSON,)
    fault: Fault = Fault.NONE

    def with_serial(self, serial: int) -> Call:
        digits = b"%08d" % serial
        response = [chunk.replace(SERIAL, digits) for chunk in self.response]
        return replace(self, request=self.request.replace(SERIAL, digits), response=response)


def build_call(
    prompt: str = "What is new?",
    answer: str = "Nothing much.",
    *,
    model: str = "helpdesk",
    model_id: str = "helpdesk-1",
    dialect: str = CHAT,
    stream: bool = False,
) -> Call:
    serial = SERIAL.decode()
    turns = [{"role": "user", "content": f"Ticket {serial}: {prompt}"}]
    request = {"model": model, "stream": stream}
    request["input" if dialect == RESPONSES else "messages"] = turns
    build_response = {
        CHAT: _build_chat_response,
        MESSAGES: _build_messages_response,
        RESPONSES: _build_responses_response,
    }[dialect]
    step = len(answer) // 8 + 1
    chunks = [answer[start : start + step] for start in range(0, len(answer), step)]
    document, events = build_response({"id": f"id-{serial}", "model": model_id}, answer, chunks)
    if not stream:
        return Call(dialect, encode(request), [encode(document)])
    lines = [b"data: %b\n\n" % encode(event) for event in events]
    lines += [b"data: [DONE]\n\n"] if dialect == CHAT else []
    return Call(dialect, encode(request), lines, response_headers=[EVENTS])


def build_repointed_calls(model: str) -> list[Call]:
    """Return 30 calls with one model ID and 5 with another, which raises a model_id finding."""
    headers = [JSON, f"x-modeltap-route: {model}".encode()]  # avoids a finding on a shared route
    ids = ["helpdesk-1"] * 30 + ["helpdesk-2"] * 5
    return [
        replace(build_call(model=model, model_id=model_id), request_headers=headers)
        for model_id in ids
    ]


def build_error_call(base: Call, status: int, message: str = "Try again later.") -> Call:
    error = encode({"error": {"type": "api_error", "message": message}})
    return replace(base, status=status, response=[error], response_headers=[JSON])


def encode(document: object) -> bytes:
    return json.dumps(document, ensure_ascii=False).encode()


def _build_chat_response(
    identifiers: dict, answer: str, chunks: list[str]
) -> tuple[dict, list[dict]]:
    def build_completion(**choice: object) -> dict:
        return {**identifiers, "choices": [{"index": 0, **choice}]}

    document = build_completion(
        message={"role": "assistant", "content": answer}, finish_reason="stop"
    )
    return document, [
        *(build_completion(delta={"content": p}) for p in chunks),
        build_completion(delta={}, finish_reason="stop"),
    ]


def _build_messages_response(
    identifiers: dict, answer: str, chunks: list[str]
) -> tuple[dict, list[dict]]:
    message = {**identifiers, "type": "message", "role": "assistant", "content": []}
    document = {**message, "content": [{"type": "text", "text": answer}], "stop_reason": "end_turn"}
    return document, [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *(
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": p}}
            for p in chunks
        ),
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
        {"type": "message_stop"},
    ]


def _build_responses_response(
    identifiers: dict, answer: str, chunks: list[str]
) -> tuple[dict, list[dict]]:
    message = {"type": "message", "content": [{"type": "output_text", "text": answer}]}
    document = {**identifiers, "object": "response", "status": "completed", "output": [message]}
    return document, [
        {
            "type": "response.created",
            "response": {**document, "status": "in_progress", "output": []},
        },
        *({"type": "response.output_text.delta", "output_index": 0, "delta": p} for p in chunks),
        {"type": "response.completed", "response": document},
    ]
