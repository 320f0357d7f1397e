"""A mock provider for four APIs, streamed or not, and a client that uses the official SDKs."""

import gzip
import json
from dataclasses import dataclass, field

import anthropic
import openai

from tests.support.llm import MockAnswer, MockError, MockLlm

API_VARIANTS = [
    (api, stream) for api in ("anthropic", "chat", "responses") for stream in (False, True)
]
REASONING = "Let me think about the roadmap."


class Provider(MockLlm):
    """Adds reasoning to every scripted answer, and records it in `response_bodies`."""

    def __init__(self, answer="Hello.", *, tls=None):
        super().__init__(answer)
        self.compress, self.response_bodies, self._tls = False, [], tls

    def __enter__(self):
        super().__enter__()
        if self._tls:  # the same descriptor, which the server is already polling
            self._server.socket = self._tls.wrap_socket(self._server.socket, server_side=True)
        return self

    def build_response(self, request):
        self.requests.append(request)
        reply = self.script.pop(0) if self.script else self.answer
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, MockError):
            error = json.dumps({"error": {"message": reply.message}}).encode()
            return reply.status, reply.headers, reply.body or error
        spec = MockAnswer(reply) if isinstance(reply, str) else reply
        builders = {
            "messages": _build_messages_response,
            "completions": _build_chat_response,
            "responses": _build_responses_response,
        }
        document, events = builders.get(request.path.rpartition("/")[2], _build_gemini_response)(
            spec, request.body
        )
        headers, body = {"x-request-id": "req-1"}, json.dumps(document, indent=1).encode()
        if request.body.get("stream") or "alt=sse" in request.path:
            headers["content-type"], body = (
                "text/event-stream",
                "".join(map(_format_sse, events)).encode(),
            )
        self.response_bodies.append(body)
        if self.compress:
            return 200, headers | {"content-encoding": "gzip"}, gzip.compress(body)
        return 200, headers, body


def _format_sse(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def _split_in_half(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _build_messages_response(spec, request):
    blocks = [{"type": "thinking", "thinking": REASONING, "signature": "sig"}]
    blocks += [{"type": "text", "text": spec.text}] * bool(spec.text)
    call = {"type": "tool_use", "id": "call_1", "name": spec.tool, "input": spec.arguments}
    blocks += [call] * bool(spec.tool)
    end = {"stop_reason": "tool_use" if spec.tool else "end_turn", "stop_sequence": None}
    message = {"id": "id_1", "type": "message", "role": "assistant", "model": "m-1", "content": []}
    usage = {"input_tokens": 10, "output_tokens": 1}
    events = [{"type": "message_start", "message": message | {"usage": usage}}, {"type": "ping"}]
    for index, block in enumerate(blocks):
        names = [name for name in ("text", "thinking", "signature") if name in block]
        deltas = [{"type": f"{name}_delta", name: block[name]} for name in names] or [
            {"type": "input_json_delta", "partial_json": half}
            for half in _split_in_half(json.dumps(spec.arguments))
        ]
        empty = block | (dict.fromkeys(names, "") or {"input": {}})
        events.append({"type": "content_block_start", "index": index, "content_block": empty})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": end, "usage": {"output_tokens": 5}})
    document = message | end | {"content": blocks, "usage": usage | {"output_tokens": 5}}
    return document, [*events, {"type": "message_stop"}]


def _build_chat_response(spec, request):
    envelope = {"id": "id_1", "created": 1, "model": "m-1"}
    usage = {"usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}}
    message = {"role": "assistant", "content": spec.text or None, "reasoning_content": REASONING}
    deltas = [message | {"content": ""}, *({"content": half} for half in _split_in_half(spec.text))]
    if spec.tool:
        function = {"name": spec.tool, "arguments": json.dumps(spec.arguments)}
        call = {"id": "call_1", "type": "function", "function": function}
        message["tool_calls"] = [call]
        steps = [call | {"function": {"name": spec.tool, "arguments": ""}}]
        steps += [
            {"function": {"arguments": half}} for half in _split_in_half(function["arguments"])
        ]
        deltas += [{"tool_calls": [{"index": 0, **step}]} for step in steps]
    end = {"finish_reason": "tool_calls" if spec.tool else "stop"}
    choices = [{"index": n, "message": message, **end} for n in range(request.get("n", 1))]
    chunk = envelope | {"object": "chat.completion.chunk"}
    events = [chunk | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events.append(chunk | {"choices": [{"index": 0, "delta": {}, **end}]})
    events += [chunk | usage | {"choices": []}] * ("stream_options" in request)
    return envelope | usage | {"object": "chat.completion", "choices": choices}, [*events, "[DONE]"]


def _build_responses_response(spec, request):
    summary = [{"type": "summary_text", "text": REASONING}]
    items = [{"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "sig"}]
    part = {"type": "output_text", "text": spec.text, "annotations": []}
    message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
    items += [message | {"content": [part]}] * bool(spec.text)
    call = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": spec.tool}
    items += [call | {"arguments": json.dumps(spec.arguments)}] * bool(spec.tool)
    response = {"id": "id_1", "object": "response", "created_at": 1, "model": "m-1", "tools": []}
    response |= {"parallel_tool_calls": True, "tool_choice": "auto", "output": []}
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    document = response | {"status": "completed", "output": items, "usage": usage}
    events = [{"type": "response.created", "response": response | {"status": "in_progress"}}]
    for index, item in enumerate(items):
        position = {"output_index": index}
        initial_item = item | {"content": []} if "content" in item else item
        events.append({"type": "response.output_item.added", "item": initial_item, **position})
        if "content" in item:
            position |= {"content_index": 0, "item_id": "msg_1", "logprobs": []}
            added = {"type": "response.content_part.added", "part": part | {"text": ""}}
            delta = {"type": "response.output_text.delta", "delta": spec.text}
            events += [added | position, delta | position]
        events.append({"type": "response.output_item.done", "item": item, **position})
    events.append({"type": "response.completed", "response": document})
    return document, [event | {"sequence_number": n} for n, event in enumerate(events)]


def _build_gemini_response(spec, request):
    parts = [{"text": REASONING, "thought": True}, {"text": spec.text}]
    call = {"functionCall": {"name": spec.tool, "args": spec.arguments}, "thoughtSignature": "c2ln"}
    parts += [call] * bool(spec.tool)
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 5}

    def build_chunk(chunk_parts, **end):
        candidates = [{"content": {"role": "model", "parts": chunk_parts}, **end}]
        return {"responseId": "id_1", "usageMetadata": usage, "candidates": candidates}

    last = build_chunk(parts[1:], finishReason="STOP")
    return build_chunk(parts, finishReason="STOP"), [build_chunk(parts[:1]), last]


@dataclass
class SdkResult:
    """A response as parsed by an SDK."""

    text: str
    calls: list  # (ID, name, arguments) tuples
    finish_reason: str
    id: str
    output_tokens: int
    headers: dict
    dump: str = field(repr=False)

    def get_guard_header(self, name=""):
        return self.headers.get(f"x-modeltap-guard-{name}".rstrip("-"))


class SdkClient:
    """Reads streams with the SDKs' accumulators, and asserts that the deltas equal the text."""

    def __init__(self, url):
        client_options = {"api_key": "the-apps-own-key", "max_retries": 0}
        self.anthropic = anthropic.Anthropic(base_url=str(url), **client_options)
        self.openai = openai.OpenAI(base_url=f"{url}/v1", **client_options)

    def send_request(self, variant, messages, *, system="", route=None, headers=None, **options):
        api, stream = variant
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        headers = (headers or {}) | ({"x-modeltap-route": route} if route else {})
        options = {"model": "alias", "extra_headers": headers} | options
        return getattr(self, f"_call_{api}")(stream, system, messages, options)

    def _call_anthropic(self, stream, system, messages, options):
        options |= {"messages": messages, "max_tokens": 99} | ({"system": system} if system else {})
        if stream:
            with self.anthropic.messages.stream(**options) as events:
                deltas = "".join(events.text_stream)
                message, raw = events.get_final_message(), events.response
        else:
            raw = self.anthropic.messages.with_raw_response.create(**options)
            message = raw.parse()
        text = "".join(block.text for block in message.content if block.type == "text")
        assert not stream or deltas == text
        calls = [(b.id, b.name, b.input) for b in message.content if b.type == "tool_use"]
        return _build_result(
            text, calls, message.stop_reason, message, message.usage.output_tokens, raw
        )

    def _call_chat(self, stream, system, messages, options):
        options["messages"] = [{"role": "system", "content": system}] * bool(system) + messages
        completions = self.openai.chat.completions
        if stream:
            with completions.stream(**options, stream_options={"include_usage": True}) as events:
                events.until_done()
                completion, raw = events.current_completion_snapshot, events._response
        else:
            raw = completions.with_raw_response.create(**options)
            completion = raw.parse()
        choice, tokens = completion.choices[0], completion.usage.completion_tokens
        calls = [
            (call.id, call.function.name, json.loads(call.function.arguments))
            for call in choice.message.tool_calls or ()
        ]
        text = choice.message.content or ""
        return _build_result(text, calls, choice.finish_reason, completion, tokens, raw)

    def _call_responses(self, stream, system, messages, options):
        options |= {"input": messages} | ({"instructions": system} if system else {})
        if stream:
            with self.openai.responses.stream(**options) as events:
                deltas = "".join(e.delta for e in events if e.type == "response.output_text.delta")
                response, raw = events.get_final_response(), events._response
            assert deltas == response.output_text
        else:
            raw = self.openai.responses.with_raw_response.create(**options)
            response = raw.parse()
        calls = [
            (item.call_id, item.name, json.loads(item.arguments))
            for item in response.output
            if item.type == "function_call"
        ]
        tokens = response.usage.output_tokens
        return _build_result(response.output_text, calls, response.status, response, tokens, raw)


def _build_result(text, calls, finish_reason, document, tokens, raw):
    dump = document.model_dump_json(warnings=False)
    return SdkResult(text, calls, finish_reason, document.id, tokens, dict(raw.headers), dump)
