"""Builds Responses API WebSocket sessions, and parses calls from their bytes."""

import json

from websockets.extensions.permessage_deflate import PerMessageDeflate
from websockets.frames import Frame, Opcode

from modeltap import dialects
from modeltap.receivers.proxy import capture
from modeltap.receivers.proxy.responses import WebSocketCapture
from modeltap.records import Exchange, Server


def build_create_event(prompt="Hi", **fields):
    return {"type": "response.create", "model": "alias", "input": prompt, **fields}


def build_response_events(text, **stream_fields):
    response = {"id": f"resp_{text}", "model": "m-1"}
    output = [{"type": "message", "content": [{"type": "output_text", "text": text}]}]
    usage = {"input_tokens": 3, "output_tokens": 5}
    completed = response | {"status": "completed", "output": output, "usage": usage}
    return [
        {"type": "response.created", "response": response, **stream_fields},
        {"type": "response.output_text.delta", "delta": text, **stream_fields},
        {"type": "response.completed", "response": completed, **stream_fields},
    ]


FULL_SESSION = [
    build_create_event("a?", stream_id="a"),
    build_create_event("b?"),
    {"type": "response.steer", "input": "Shorter"},
    *build_response_events("a", stream_id="a"),
    *build_response_events("까요"),
    *build_response_events("steered"),
    build_create_event(generate=False),
    {"type": "error", "status": 429, "error": {"message": "no"}},
    build_create_event("left open"),
]


def encode_events(script):
    """Return (from_client, payload) for each event."""
    client_event_types = {"response.create", "response.steer"}
    return [
        (event["type"] in client_event_types, json.dumps(event, indent=1).encode())
        for event in script
    ]


def encode_frames(payloads, compressed=True):
    """Encode each payload as two fragments with a ping between them."""
    deflate = [[PerMessageDeflate(False, False, 15, 15)] * compressed for _ in range(2)]
    for from_client, payload in payloads:
        parts = [
            Frame(Opcode.TEXT, payload[:9], fin=False),
            Frame(Opcode.PING, b""),
            Frame(Opcode.CONT, payload[9:]),
        ]
        yield (
            from_client,
            b"".join(
                part.serialize(mask=from_client, extensions=deflate[from_client]) for part in parts
            ),
        )


def parse_calls(reads, client_left=True):
    """Also asserts that the memory budget is fully released."""
    calls, budget = [], capture.MemoryBudget()
    tunnel = Exchange(
        server=Server("s", "s", 1),
        method="GET",
        path="/v1/responses",
        request_headers={},
        request_body=(),
        status=101,
        time=0,
        duration=0,
    )

    def process_deferred(deferred):
        calls.extend(map(dialects.parse_exchange, deferred.read()))
        return True

    websocket_capture = WebSocketCapture(tunnel, budget, process_deferred)
    for from_client, fragment in reads:
        websocket_capture.add(from_client, fragment)
    websocket_capture.finish_session(tunnel, client_left=client_left)
    assert budget.available_bytes == capture.MAX_BYTES_IN_FLIGHT
    return calls


def strip_timing(calls):
    return [(call.prompt, call.answer, call.error, call.unread) for call in calls]
