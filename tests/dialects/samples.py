"""One exchange in every format, for the tests, the fuzzer and the benchmark."""

import base64
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass

from tests.dialects import bodies
from tests.dialects.bodies import CHAT, MESSAGES, RESPONSES, encode_json, encode_sse, parse_call

GEMINI = "/v1beta/models/alias:generateContent"
INTERACTIONS = "/v1beta/interactions"
CONVERSE, INVOKE = "/model/alias/converse", "/model/alias/invoke"


def encode_frame(payload, name="chunk", kind="event"):
    headers = b"".join(
        struct.pack(f">B{len(key)}sBH", len(key), key, 7, len(value)) + value.encode()
        for key, value in [(f":{kind}-type".encode(), name), (b":message-type", kind)]
    )
    data = struct.pack(">II", 16 + len(headers) + len(encode_json(payload)), len(headers))
    data += zlib.crc32(data).to_bytes(4) + headers + encode_json(payload)
    return data + zlib.crc32(data).to_bytes(4)


def encode_named_frames(*events):
    return b"".join(
        encode_frame(payload, name) for event in events for name, payload in event.items()
    )


def encode_base64_frames(*events):
    return b"".join(
        encode_frame({"bytes": base64.b64encode(encode_json(event)).decode()}) for event in events
    )


def encode_named_sse(*events):
    """Anthropic's SDK dispatches on event names."""
    return b"".join(b"event: %b\n%b" % (e["type"].encode(), encode_sse(e)) for e in events)


def encode_json_lines(*events):
    return b"".join(encode_json(event) + b"\n" for event in events)


def encode_json_array(*events):
    return b"[%b]" % b",\r\n".join(map(encode_json, events))


CONTENT_TYPES = {
    encode_sse: "text/event-stream",
    encode_json_lines: "application/x-ndjson",
    encode_json_array: "application/json",
    encode_named_frames: "application/vnd.amazon.eventstream",
    encode_base64_frames: "application/vnd.amazon.eventstream",
}


@dataclass
class Sample:
    path: str
    request: dict
    document: dict
    events: list
    framing: Callable = encode_sse
    stream_path: str = ""

    def build_response(self, streamed):
        """Return the path, content type and body."""
        if not streamed:
            return self.path, "application/json", encode_json(self.document)
        return (
            self.stream_path or self.path,
            CONTENT_TYPES[self.framing],
            self.framing(*self.events),
        )

    def parse_call(self, streamed, transform_body=lambda body: body, **fields):
        path, content_type, body = self.build_response(streamed)
        headers = {"content-type": content_type}
        return parse_call(
            path, transform_body(body), request=self.request, headers=headers, **fields
        )


def build_gemini_response(*parts, finish=None, **fields):
    candidate = {"content": {"role": "model", "parts": list(parts)}, "finishReason": finish}
    return {"candidates": [candidate], "modelVersion": "m-1", "responseId": "c1", **fields}


def build_interaction(*steps, status="completed", **fields):
    return {"id": "c1", "model": "m-1", "status": status, "steps": list(steps), **fields}


def build_text_step(kind, text):
    return {"type": kind, "content": [{"type": "text", "text": text}]}


def build_converse_response(*blocks, stop="end_turn", **fields):
    message = {"role": "assistant", "content": list(blocks)}
    return {"output": {"message": message}, "stopReason": stop, **fields}


def build_samples(deltas=("Hel", "lo"), turns=("Hi",)):
    """`alias` receives `turns` and returns `deltas`. Usage, if any, is 3 tokens in and 2 out."""
    text, question = "".join(deltas), turns[-1]
    role_turns = [(("user", "assistant")[index % 2], turn) for index, turn in enumerate(turns)]
    messages = [{"role": role, "content": turn} for role, turn in role_turns]
    chat, plain = {"model": "alias", "messages": messages}, {"model": "alias", "prompt": question}
    documents, streams = bodies.build_documents(text), bodies.build_streams(*deltas)
    counts = {"input_tokens": 3, "output_tokens": 2}

    def build_completion(text, finish=None, **fields):
        choice = {"index": 0, "text": text, "finish_reason": finish}
        return {"model": "m-1", "choices": [choice], **fields}

    def build_gemini_sample(framing, prefix=""):
        usage = {"usageMetadata": {"promptTokenCount": 3, "candidatesTokenCount": 2}}
        return Sample(
            prefix + GEMINI,
            {"contents": [{"role": role, "parts": [{"text": turn}]} for role, turn in role_turns]},
            build_gemini_response({"text": text}, finish="STOP", **usage),
            [
                *(build_gemini_response({"text": d}) for d in deltas),
                build_gemini_response(finish="STOP", **usage),
            ],
            framing,
            prefix + GEMINI.replace(":g", ":streamG"),
        )

    def build_invoke_sample(request, document, events):
        metrics = {"inputTokenCount": 3, "outputTokenCount": 2}
        events = [*events[:-1], events[-1] | {"amazon-bedrock-invocationMetrics": metrics}]
        path = INVOKE + "-with-response-stream"
        return Sample(INVOKE, request, document, events, encode_base64_frames, path)

    usage = {"usage": {"inputTokens": 3, "outputTokens": 2}}
    converse = (
        {
            "messages": [{"role": role, "content": [{"text": turn}]} for role, turn in role_turns],
            "inferenceConfig": {},
        },
        build_converse_response({"text": text}, **usage),
        [
            {"messageStart": {"role": "assistant"}},
            *(
                {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": d}}}
                for d in deltas
            ),
            {"messageStop": {"stopReason": "end_turn"}},
            {"metadata": usage},
        ],
    )
    done = {"model": "m-1", "created_at": "2025-01-01T00:00:00Z", "done": True}
    done |= {"done_reason": "stop", "prompt_eval_count": 3, "eval_count": 2}
    billed = {"billed_units": {"input_tokens": 1, "output_tokens": 1}, "tokens": counts}
    cohere_end = {"finish_reason": "COMPLETE", "usage": billed}
    cohere_1 = {"response_id": "c1", "text": text, "finish_reason": "COMPLETE", "meta": billed}
    llama = {"stop_reason": "stop", "prompt_token_count": 3, "generation_token_count": 2}
    titan = {"outputText": text, "tokenCount": 2, "completionReason": "FINISH"}
    totals = {"total_input_tokens": 3, "total_output_tokens": 1, "total_thought_tokens": 1}
    step_types = {"user": "user_input", "assistant": "model_output"}
    steps = [build_text_step(step_types[role], turn) for role, turn in role_turns]
    return {
        "openai-chat": Sample(CHAT, chat, documents[CHAT], streams[CHAT]),
        "openai-responses": Sample(
            RESPONSES,
            {"model": "alias", "input": messages},
            documents[RESPONSES],
            streams[RESPONSES],
        ),
        "anthropic": Sample(MESSAGES, chat, documents[MESSAGES], streams[MESSAGES]),
        "completions": Sample(
            "/v1/completions",
            plain,
            build_completion(text, "stop", usage=counts),
            [*map(build_completion, deltas), build_completion("", "stop", usage=counts), b"[DONE]"],
        ),
        "gemini": build_gemini_sample(encode_sse),
        "vertex-array": build_gemini_sample(
            encode_json_array, "/v1/projects/p/locations/l/publishers/google"
        ),
        "interactions": Sample(
            INTERACTIONS,
            {"model": "alias", "input": steps},
            build_interaction(build_text_step("model_output", text), usage=totals),
            [
                {
                    "event_type": "interaction.created",
                    "interaction": build_interaction(status="in_progress"),
                },
                {"event_type": "step.start", "index": 0, "step": {"type": "model_output"}},
                *(
                    {"event_type": "step.delta", "index": 0, "delta": {"type": "text", "text": d}}
                    for d in deltas
                ),
                {
                    "event_type": "interaction.completed",
                    "interaction": build_interaction(usage=totals),
                },
            ],
        ),
        "converse": Sample(CONVERSE, *converse, encode_named_frames, CONVERSE + "-stream"),
        "invoke-nova": build_invoke_sample(*converse),
        "invoke-claude": build_invoke_sample(
            {"anthropic_version": "bedrock-2023-05-31", "messages": messages},
            documents[MESSAGES] | {"type": "message", "usage": counts},
            streams[MESSAGES],
        ),
        "invoke-openai": build_invoke_sample(
            chat, documents[CHAT] | {"usage": counts}, streams[CHAT][:-1]
        ),
        "invoke-llama": build_invoke_sample(
            {"prompt": question},
            {"generation": text, **llama},
            [*({"generation": d} for d in deltas), llama],
        ),
        "invoke-titan": build_invoke_sample(
            {"inputText": question},
            {"inputTextTokenCount": 3, "results": [titan]},
            [*({"outputText": d} for d in deltas), {"completionReason": "FINISH"}],
        ),
        "ollama-chat": Sample(
            "/api/chat",
            chat,
            done | {"message": {"role": "assistant", "content": text}},
            [
                *({"model": "m-1", "message": {"role": "assistant", "content": d}} for d in deltas),
                done | {"message": {"role": "assistant", "content": ""}},
            ],
            encode_json_lines,
        ),
        "ollama-generate": Sample(
            "/api/generate",
            plain,
            done | {"response": text},
            [*({"model": "m-1", "response": d} for d in deltas), done | {"response": ""}],
            encode_json_lines,
        ),
        "cohere-2": Sample(
            "/v2/chat",
            chat,
            {"id": "c1", "message": {"content": [{"type": "text", "text": text}]}, **cohere_end},
            [
                {"type": "message-start", "id": "c1", "delta": {"message": {"content": []}}},
                *(
                    {"type": "content-delta", "delta": {"message": {"content": {"text": d}}}}
                    for d in deltas
                ),
                {"type": "message-end", "delta": cohere_end},
            ],
        ),
        "cohere-1": Sample(
            "/v1/chat",
            {"model": "alias", "message": question},
            cohere_1,
            [
                {"event_type": "stream-start", "generation_id": "c1"},
                *({"event_type": "text-generation", "text": d} for d in deltas),
                {"event_type": "stream-end", "finish_reason": "COMPLETE", "response": cohere_1},
            ],
            encode_json_lines,
        ),
    }


def build_embedding_responses(vectors=([0.5, -0.25],)):
    """Responses by path for the model `embed`. Usage, if any, is 3 tokens."""
    data = [{"object": "embedding", "index": i, "embedding": v} for i, v in enumerate(vectors)]
    values = [{"values": vector} for vector in vectors]
    return {
        "/v1/embeddings": {"data": data, "model": "e-1", "usage": {"prompt_tokens": 3}},
        "/api/embed": {"model": "e-1", "embeddings": vectors, "prompt_eval_count": 3},
        "/v2/embed": {
            "id": "c1",
            "embeddings": {"float": vectors},
            "meta": {"billed_units": {"input_tokens": 3}},
        },
        "/v1beta/models/embed:batchEmbedContents": {"embeddings": values},
        "/v1/publishers/google/models/embed:predict": {
            "predictions": [{"embeddings": value} for value in values]
        },
        "/model/embed/invoke": {"embedding": vectors[0]},
    }
