"""Small exchanges for the dialect tests."""

import gzip
import json
import zlib
from compression import zstd

import brotli

from modeltap.dialects import parse_exchange
from modeltap.records import Exchange, Server

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
DONE = b"data: [DONE]\n\n"

COMPRESSORS = [
    ("gzip", gzip.compress),
    ("deflate", zlib.compress),
    ("deflate", lambda data: zlib.compress(data, wbits=-15)),
    ("br", lambda data: brotli.compress(data, quality=1)),
    ("zstd", zstd.compress),
]


def encode_json(value):
    return value if isinstance(value, bytes) else json.dumps(value, ensure_ascii=False).encode()


def encode_sse(*events):
    return b"".join(b"data: %b\n\n" % encode_json(event) for event in events)


def parse_call(*arguments, **fields):
    return parse_exchange(build_exchange(*arguments, **fields))


def build_exchange(
    path=CHAT, response=b"", *, request=None, headers=None, host="llm.test", **fields
):
    """A list is a response in several chunks, which arrive at 0, 1, 2..."""
    chunks = response if isinstance(response, list) else [encode_json(response)]
    exchange = {
        "server": Server("upstream", host, 443),
        "method": "POST",
        "path": path,
        "request_headers": {},
        "request_body": [encode_json({"model": "alias"} if request is None else request)],
        "status": 200,
        "response_headers": headers or {},
        "response_body": chunks,
        "arrivals": range(len(chunks)),
        "time": 1000.0,
        "duration": 9.0,
    }
    return Exchange(**exchange | fields)


def build_completion(content="Hello", finish="stop", **message):
    choice = {"index": 0, "message": {"content": content, **message}, "finish_reason": finish}
    return {"id": "c1", "model": "m-1", "choices": [choice]}


def build_chunk(content=None, finish=None, index=0, **delta):
    choice = {"index": index, "delta": {"content": content, **delta}, "finish_reason": finish}
    return {"id": "c1", "model": "m-1", "choices": [choice]}


def build_message(*blocks, stop="end_turn", **fields):
    return {"id": "c1", "model": "m-1", "content": list(blocks), "stop_reason": stop, **fields}


def build_block_start(index, **block):
    return {"type": "content_block_start", "index": index, "content_block": block}


def build_block_delta(index, **delta):
    return {"type": "content_block_delta", "index": index, "delta": delta}


def build_message_stream(*events, stop="end_turn", first_usage=None, last_usage=None):
    return [
        {"type": "message_start", "message": build_message(stop=None, usage=first_usage)},
        *events,
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": last_usage},
        {"type": "message_stop"},
    ]


def build_response(*items, status="completed", **fields):
    return {"id": "c1", "model": "m-1", "status": status, "output": list(items), **fields}


def build_output_message(text):
    return {"type": "message", "content": [{"type": "output_text", "text": text}]}


def build_event(name, **fields):
    return {"type": f"response.{name}", **fields}


def build_documents(text):
    """The same answer as a document in each dialect."""
    return {
        CHAT: build_completion(text),
        MESSAGES: build_message({"type": "text", "text": text}),
        RESPONSES: build_response(build_output_message(text)),
    }


def build_streams(*deltas):
    """The same answer as events in each dialect. The first event has no output."""
    return {
        CHAT: [
            build_chunk("", role="assistant"),
            *map(build_chunk, deltas),
            build_chunk(finish="stop"),
            b"[DONE]",
        ],
        MESSAGES: build_message_stream(*(build_block_delta(0, text=delta) for delta in deltas)),
        RESPONSES: [
            build_event("created", response=build_response(status="in_progress")),
            *(build_event("output_text.delta", delta=delta) for delta in deltas),
            build_event(
                "completed", response=build_response(build_output_message("".join(deltas)))
            ),
        ],
    }
