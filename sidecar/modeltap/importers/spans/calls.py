"""Converts spans to calls."""

from collections.abc import Iterable, Sequence

from msgspec import structs

from modeltap.dialects import Unread
from modeltap.importers.cells import JsonObject, parse_json_cell, parse_object
from modeltap.importers.columns import PARAMETERS, Row
from modeltap.importers.errors import STRUCTURE_ERRORS, BadRowError
from modeltap.importers.rows import RowParser
from modeltap.importers.spans.content import extract_content
from modeltap.importers.spans.span import Span, SpanEvent
from modeltap.records import Call

# Span or resource attributes for each column. The first that is set is used.
_COLUMN_ATTRIBUTES = {
    "model": "gen_ai.request.model ai.model.id llm.request.model_name",
    "response_model": "gen_ai.response.model ai.response.model llm.response.model_name",
    "logged_model": "llm.model_name",
    "id": "gen_ai.response.id ai.response.id",
    "operation": "gen_ai.operation.name",
    "fingerprint": "openai.response.system_fingerprint gen_ai.openai.response.system_fingerprint "
    "gen_ai.openai.system_fingerprint",
    "service_tier": "gen_ai.response.service_tier openai.response.service_tier "
    "gen_ai.openai.response.service_tier",
    "upstream": "gen_ai.provider.name gen_ai.system llm.provider llm.system ai.model.provider",
    "service": "service.name",
    "environment": "deployment.environment.name deployment.environment",
    "route": "modeltap.route",
    "segment": "modeltap.segment",
    "conversation": "gen_ai.conversation.id",
    "finish_reason": "gen_ai.response.finish_reasons gen_ai.response.finish_reason "
    "ai.response.finishReason llm.finish_reason llm.response.finish_reason",
    "input_tokens": "gen_ai.usage.input_tokens gen_ai.usage.prompt_tokens llm.token_count.prompt "
    "ai.usage.inputTokens ai.usage.promptTokens",
    "output_tokens": "gen_ai.usage.output_tokens gen_ai.usage.completion_tokens "
    "llm.token_count.completion ai.usage.outputTokens ai.usage.completionTokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens gen_ai.usage.reasoning_tokens "
    "llm.usage.reasoning_tokens llm.token_count.completion_details.reasoning "
    "ai.usage.outputTokenDetails.reasoningTokens ai.usage.reasoningTokens",
    "cache_read_tokens": "gen_ai.usage.cache_read.input_tokens "
    "gen_ai.usage.cache_read_input_tokens "
    "llm.token_count.prompt_details.cache_read ai.usage.cachedInputTokens",
    "cache_write_tokens": "gen_ai.usage.cache_write.input_tokens "
    "gen_ai.usage.cache_creation.input_tokens llm.token_count.prompt_details.cache_write",
    "time_to_first_chunk": "gen_ai.response.time_to_first_chunk "
    "gen_ai.client.operation.time_to_first_chunk",
    "time_to_first_chunk_ms": "ai.response.msToFirstChunk",
    "error": "error.type",
}
# The same for the fields of a Chat Completions request.
_PARAMETER_ATTRIBUTES = {
    name: f"gen_ai.request.{name}" for name in (*PARAMETERS, "seed", "stop_sequences", "stream")
} | {
    "n": "gen_ai.request.choice.count",
    "reasoning_effort": "gen_ai.request.reasoning.level gen_ai.request.reasoning_effort "
    "llm.request.reasoning_effort",
    "service_tier": "gen_ai.request.service_tier openai.request.service_tier",
    "tool_choice": "ai.prompt.toolChoice",
    "previous_response_id": "gen_ai.request.previous_response.id",
}
_OPERATIONS = ("chat", "text_completion", "generate_content")
_OPERATION_ALIASES = ("completion", "acompletion")  # OpenLLMetry's and LiteLLM's
_VERCEL_OPERATIONS = (".doGenerate", ".doStream")  # their parents repeat their content
_SCHEMA_ATTRIBUTE = "gen_ai.request.structured_output_schema"
# Usual values of an attribute length limit, which cuts text without leaving a marker.
_LENGTH_LIMITS = frozenset(
    {(1 << exponent) - offset for exponent in range(7, 18) for offset in (0, 1)}
    | {digit * 10**exponent for digit in (1, 2, 4, 5, 8) for exponent in (3, 4)}
)

_ROW_PARSER = RowParser()


def is_model_call(attributes: JsonObject) -> bool:
    """Return False for agent, tool, chain, embedding and non-GenAI spans."""
    if operation := attributes.get("ai.operationId"):
        return str(operation).endswith(_VERCEL_OPERATIONS)
    if kind := attributes.get("openinference.span.kind"):
        return bool(kind == "LLM")
    if operation := attributes.get("gen_ai.operation.name") or attributes.get("llm.request.type"):
        return operation in _OPERATIONS or operation in _OPERATION_ALIASES
    has_model = "gen_ai.request.model" in attributes or "llm.model_name" in attributes
    return has_model and "traceloop.span.kind" not in attributes


def parse_span(span: Span, log_records: Sequence[SpanEvent] = ()) -> Call | None:
    """Return the call, or None if `span` is no model call. Raise `BadRowError` if it is invalid.

    If the call's `unread` is `no_content`, log records that arrive later may supply the content.
    """
    if not is_model_call(span.attributes):
        return None
    if not span.start_time:
        raise BadRowError("span has no start time")
    try:
        call = _ROW_PARSER.parse_call(_build_row(span, [*span.events, *log_records]))
    except BadRowError:
        raise BadRowError("span has no model name, or an invalid start time") from None
    except STRUCTURE_ERRORS:
        raise BadRowError("span has an attribute with an invalid structure") from None
    text = call.answer.text
    if len(text) in _LENGTH_LIMITS and text[-1] not in ".!?。" and text in span.attributes.values():
        call.unread = Unread.TRUNCATED.value
    return call


def parse_spans(spans: Iterable[Span]) -> list[Call | BadRowError]:
    """Parse a batch. Calls are ordered by end time, as `CallDeduplicator` expects.

    An SDK's span without content gets that of its parent, if a framework recorded it there.
    """
    results: list[Call | BadRowError] = []
    calls: dict[tuple[str, str], Call] = {}
    for span in sorted(spans, key=lambda span: (span.end_time, -span.start_time)):
        try:
            if call := parse_span(span):
                results.append(call)
                calls[call.trace_id, call.span_id] = call
        except BadRowError as error:
            results.append(error)
    for call in calls.values():
        if call.unread and (parent := calls.get((call.trace_id, call.parent_span_id))):
            _copy_content(parent, call)
    return results


def _copy_content(parent: Call, call: Call) -> None:
    if not (parent.unread or parent.error) and parent.answer.usage.output in (
        None,
        call.answer.usage.output,
    ):
        call.prompt, call.unread = structs.replace(parent.prompt, model=call.prompt.model), ""
        call.answer.text, call.answer.tool_calls = parent.answer.text, parent.answer.tool_calls


def _build_row(span: Span, events: list[SpanEvent]) -> Row:
    attributes = span.resource | span.attributes
    row = _map_attributes(attributes, _COLUMNS) | extract_content(attributes, events)
    if parameters := _build_parameters(attributes):
        row["parameters"] = parameters
    row["time"], row["trace_id"] = span.start_time, span.trace_id
    row["span_id"], row["parent_span_id"] = span.span_id, span.parent_span_id
    if span.end_time:
        row["duration"] = span.end_time - span.start_time
    if row.get("operation") not in _OPERATIONS:
        row["operation"] = "chat"
    if type(reasons := parse_json_cell(row.get("finish_reason"))) is list:
        row["finish_reason"] = reasons[0] if reasons else None
    row["upstream"] = str(row.get("upstream", "")).lower()
    if "ai.operationId" in attributes:  # the provider is followed by its API, as in "openai.chat"
        row["upstream"] = row["upstream"].partition(".")[0]
    row["status"] = row.get("error")  # `error.type` may be an HTTP status
    if span.is_error:
        row.setdefault("error", True)
    if "openinference.span.kind" in attributes:  # it has no attributes for these
        body = parse_object(attributes.get("output.value"))
        if "usage" in body:
            row = {"id": body.get("id"), "fingerprint": body.get("system_fingerprint")} | row
    return row


def _build_parameters(attributes: JsonObject) -> JsonObject:
    parameters = _map_attributes(attributes, _PARAMETERS)
    is_json = attributes.get("gen_ai.output.type") == "json" or "ai.response.object" in attributes
    if (schema := attributes.get(_SCHEMA_ATTRIBUTE)) or is_json:
        parameters["response_format"] = {"type": "json_schema", "json_schema": schema}
    if not (invocation := parse_object(attributes.get("llm.invocation_parameters"))):
        return parameters
    if "gen_ai.request.model" in attributes:
        invocation = {name: value for name, value in invocation.items() if name != "model"}
    return parameters | invocation


def _map_attributes(attributes: JsonObject, names: list[tuple[str, str]]) -> JsonObject:
    return {
        name: value
        for key, name in names
        if key in attributes and (value := attributes[key]) is not None
    }


def _list_attribute_names(table: dict[str, str]) -> list[tuple[str, str]]:
    """Return (attribute, name) pairs, with the preferred attribute of each name last."""
    return [(key, name) for name, keys in table.items() for key in reversed(keys.split())]


_COLUMNS = _list_attribute_names(_COLUMN_ATTRIBUTES)
_PARAMETERS = _list_attribute_names(_PARAMETER_ATTRIBUTES)
