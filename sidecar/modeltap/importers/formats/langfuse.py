"""Imports Langfuse's observations, from its UI, its API and its blob storage exports."""

from contextlib import suppress
from typing import Any

import msgspec

from modeltap.importers.cells import get_field, parse_json_cell, parse_object
from modeltap.importers.errors import BadRowError
from modeltap.importers.importer import Calls, Importer, Record

_OTHER_TYPES = frozenset(
    {"SPAN", "EVENT", "AGENT", "TOOL", "CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL"}
)


class LangfuseImporter(Importer):
    name = "Langfuse"
    signatures = ("type startTime traceId", "type start_time trace_id")

    def parse_calls(self, record: Record) -> Calls:
        observation_type = str(record["type"]).strip().upper()
        model = get_field(record, "model", "provided_model_name", "providedModelName")
        # Older versions have no type for embeddings.
        if observation_type in _OTHER_TYPES or "embed" in str(model):
            return
        if observation_type != "GENERATION":
            raise BadRowError("type is not a known type of Langfuse observation")
        metadata = parse_object(_decode_cell(record.get("metadata")))
        attributes = parse_object(metadata.get("attributes"))  # of an ingested span
        parameters = parse_object(
            _decode_cell(get_field(record, "modelParameters", "model_parameters"))
        )
        is_failed = record.get("level") == "ERROR"
        row = {
            "time": get_field(record, "startTime", "start_time"),
            "end_time": get_field(record, "endTime", "end_time"),  # `latency` is in s or in ms
            "first_chunk_time": get_field(record, "completionStartTime", "completion_start_time"),
            "model": attributes.get("gen_ai.request.model"),
            "response_model": attributes.get("gen_ai.response.model"),
            "logged_model": model,  # integrations overwrite it with the response's
            "service": parse_object(metadata.get("resourceAttributes")).get("service.name"),
            "environment": get_field(record, "environment"),
            "prompt": _decode_cell(record.get("input")),
            "output": _decode_cell(record.get("output")),
            "service_tier": parameters.get("service_tier"),  # also the response's
            "parameters": parameters
            | {
                "service_tier": None,
                "prompt_name": get_field(record, "promptName", "prompt_name"),
                "prompt_version": get_field(record, "promptVersion", "prompt_version"),
            },
            "error": is_failed and (get_field(record, "statusMessage", "status_message") or True),
            "trace_id": get_field(record, "traceId", "trace_id"),
            "span_id": record.get("id"),
            "parent_span_id": get_field(record, "parentObservationId", "parent_observation_id"),
        }
        yield self.convert_row(row | _get_token_counts(record), record)


def _decode_cell(value: Any) -> Any:
    """Depending on the version, a cell is JSON-encoded up to twice."""
    if type(value) is str and value.startswith('"'):
        with suppress(ValueError):
            value = msgspec.json.decode(value, type=str)
    return None if value in ("", "null") else parse_json_cell(value)


def _get_token_counts(record: Record) -> dict[str, Any]:
    """`usageDetails` lists reasoning tokens separately from the rest of the output."""
    usage = parse_object(get_field(record, "usageDetails", "usage_details"))
    counts = {name: float(count) for name, count in usage.items() if name.startswith("output")}
    return {
        "output_tokens": sum(counts.values())
        or get_field(record, "outputUsage", "completionTokens")
        or None,
        "reasoning_tokens": get_field(counts, "output_reasoning_tokens", "output_reasoning"),
    }
