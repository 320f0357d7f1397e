"""Chat requests and responses as raw HTTP bytes."""

import json

from modeltap.dialects import parse_response_document
from tests.dialects.bodies import CHAT, build_completion
from tests.support.wire import (
    LAST_CHUNK,
    build_chunked_head,
    build_request,
    build_response,
    encode_chunks,
)

JSON, EVENTS = "Content-Type: application/json", "Content-Type: text/event-stream"


def build_chat_request(*headers, path=CHAT, model="alias", question="Hi", **fields):
    body = {"model": model, "messages": [{"role": "user", "content": question}], **fields}
    return build_request(f"POST {path}", JSON, *headers, body=json.dumps(body).encode())


def build_chat_response(text="Hello", **fields):
    return build_response("200 OK", JSON, body=json.dumps(build_completion(text) | fields).encode())


def build_stream_response(*payloads, headers=()):
    return build_chunked_head(EVENTS, *headers) + encode_chunks(*payloads) + LAST_CHUNK


async def begin_stream(sidecar, upstream):
    """Return both peers of a call whose response has a head and no body yet."""
    client = await sidecar.connect(build_chat_request(stream=True))
    server = await upstream.accept()
    await server.read_message()
    server.send(build_chunked_head(EVENTS))
    await client.read_head()
    return client, server


async def establish_baseline(sidecar, upstream):
    upstream.answer = build_chat_response(model="m-1")
    await sidecar.repeat_request(build_chat_request(), 25)


async def swap_model(sidecar, upstream):
    """Change the response model and return the resulting finding."""
    upstream.answer = build_chat_response(model="m-2")
    await sidecar.repeat_request(build_chat_request(), 10)
    return await sidecar.wait_for_finding("model_id")


def parse_documents(request, response):
    """Return the prompt and the answer of a request's and a response's JSON bodies."""
    dialect, answer = parse_response_document(response)
    return dialect.parse_prompt(request), answer
