"""The attributes of a call's span, following OpenTelemetry's GenAI conventions.

Their names are literals, because the Python packages that define them lag the conventions.
"""

from typing import Any

import msgspec

from modeltap.records import Call, Shape

OPENAI_API_TYPES = {"openai-chat": "chat_completions", "openai-responses": "responses"}
SHAPE_NAMES = [f"modeltap.shape.{name}" for name in Shape.__struct_fields__]
ALWAYS_SET = {"modeltap.shape.chars", "modeltap.shape.tool_calls"}  # others are omitted if falsy


def build_attributes(call: Call, shape: Shape | None) -> dict[str, Any]:
    """Every value is hashable, so that its encoding can be cached."""
    prompt, answer, usage = call.prompt, call.answer, call.answer.usage
    values: dict[str, Any] = {
        "gen_ai.operation.name": call.operation,
        "gen_ai.provider.name": call.provider,
        "gen_ai.request.model": prompt.model,
        "gen_ai.request.stream": prompt.stream,
        "gen_ai.request.previous_response.id": prompt.previous_response,
        "gen_ai.conversation.id": prompt.conversation,
        "gen_ai.output.type": prompt.wants_json and "json",
        "gen_ai.response.id": answer.id,
        "gen_ai.response.model": answer.model,
        "gen_ai.response.service_tier": answer.service_tier,
        "gen_ai.response.finish_reasons": tuple(answer.finish_reasons),
        "gen_ai.response.time_to_first_chunk": call.time_to_first_chunk,
        "gen_ai.usage.input_tokens": usage.input,
        "gen_ai.usage.output_tokens": usage.output,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning,
        "openai.api.type": OPENAI_API_TYPES.get(call.dialect),
        "openai.response.system_fingerprint": answer.fingerprint,
        "openai.response.service_tier": answer.service_tier,
        "server.address": call.server.host,
        "server.port": call.server.port,
        "http.response.status_code": call.status,
        "error.type": call.error,
        "modeltap.route": call.route,
        "modeltap.segment": call.segment,
        "modeltap.request_id": call.request_id,
        "modeltap.backend.host": answer.host,
        "modeltap.backend.speed": answer.speed,
        "modeltap.backend.region": answer.region,
        "modeltap.gateway.deployment": call.deployment,
        "modeltap.gateway.fell_back": call.fell_back,
        "modeltap.pinned_to": call.pinned_to,
        "modeltap.unread": call.unread,
    }
    if shape:
        values.update(zip(SHAPE_NAMES, msgspec.structs.astuple(shape), strict=True))
    attributes = {name: value for name, value in values.items() if value or name in ALWAYS_SET}
    for name, value in prompt.parameters.items():
        attributes[f"gen_ai.request.{name}"] = value
    return attributes
