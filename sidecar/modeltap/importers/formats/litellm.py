"""Imports LiteLLM's `StandardLoggingPayload`, which its callbacks send, and its spend logs."""

from typing import Any

from modeltap.dialects.headers import parse_response_headers
from modeltap.importers.cells import JsonObject, get_field, parse_json_cell, parse_object
from modeltap.importers.importer import Calls, Importer, Record
from modeltap.records import Headers

# Each also has an asynchronous form, with the prefix "a". A failure's type can be empty.
_CALL_TYPES = (
    *("completion", "text_completion", "responses", "anthropic_messages"),
    *("generate_content", "generate_content_stream", ""),
)
# The proxy adds these to the request that it stores. They vary, and the model does not see them.
_PROXY_FIELDS = ("metadata", "litellm_", "proxy_server_request", "secret_fields")
_FALLBACKS_HEADER = "x-litellm-attempted-fallbacks"


class LiteLlmImporter(Importer):
    name = "LiteLLM"
    signatures = ("call_type startTime model",)

    def parse_calls(self, record: Record) -> Calls:
        """Skip cache hits, and calls that generate no text."""
        call_type = record["call_type"] or ""
        is_generation = call_type in _CALL_TYPES or call_type.removeprefix("a") in _CALL_TYPES
        if not is_generation or str(record.get("cache_hit")).lower() == "true":
            return
        metadata, hidden = map(parse_object, (record.get("metadata"), record.get("hidden_params")))
        error = parse_object(record.get("error_information") or metadata.get("error_information"))
        usage = parse_object(metadata.get("usage_object") or hidden.get("usage_object"))
        is_failed = get_field(record, "status") == "failure" or metadata.get("status") == "failure"
        first_chunk_time = get_field(record, "completionStartTime")
        is_streamed = record.get("stream", first_chunk_time != record.get("endTime")) is True
        row = {
            "time": record["startTime"],
            "end_time": get_field(record, "endTime"),
            "first_chunk_time": first_chunk_time if is_streamed else None,
            "operation": "text_completion" if "text_completion" in call_type else "chat",
            # One upstream for all deployments, so that a fallback stays in the stream.
            "upstream": "litellm",
            "service": get_field(metadata, "user_api_key_alias", "user_api_key_team_alias"),
            "model": metadata.get("original_model_group")
            or get_field(record, "model_group", "model"),
            "prompt": _get_prompt(record),
            "parameters": record.get("model_parameters"),
            "output": _parse_content(record.get("response")),
            "input_tokens": get_field(record, "prompt_tokens"),
            "output_tokens": get_field(record, "completion_tokens"),
            "reasoning_tokens": parse_object(usage.get("completion_tokens_details")).get(
                "reasoning_tokens"
            ),
            "status": error.get("error_code") if is_failed else None,
            "error": is_failed and (error.get("error_class") or True),
            # Retries share an ID.
            "span_id": f"{record['startTime']} {is_failed} {get_field(record, 'id', 'request_id')}",
            "sdk": get_field(record, "user_agent"),
        }
        row |= _get_header_columns(metadata)
        call = self.convert_row(row, record)
        parse_response_headers(call, _build_gateway_headers(record, metadata, hidden))
        yield call


def _build_gateway_headers(record: Record, metadata: JsonObject, hidden: JsonObject) -> Headers:
    """Return the headers from which the relay reads the deployment and whether it is a fallback."""
    headers = parse_object(hidden.get("additional_headers"))
    fallback_count = metadata.get("attempted_fallbacks") or headers.get(_FALLBACKS_HEADER)
    # Streamed calls name the model with its provider, and others may not.
    model = str(record["model"] or "").removeprefix(f"{record.get('custom_llm_provider')}/")
    return {
        "x-litellm-model-name": model,
        "x-litellm-model-api-base": str(record.get("api_base") or ""),
        _FALLBACKS_HEADER: str(fallback_count or 0),
    }


def _get_prompt(record: Record) -> Any:
    """A spend log stores the request body, and leaves `messages` empty."""
    request = parse_object(record.get("proxy_server_request"))
    request = parse_object(request.get("body")) or request
    fields = {
        name: value
        for name, value in request.items()
        if name != "model" and not name.startswith(_PROXY_FIELDS)
    }
    return fields or _parse_content(record.get("messages"))


def _parse_content(value: Any) -> Any:
    return parse_json_cell(value) or None


def _get_header_columns(metadata: JsonObject) -> JsonObject:
    headers = parse_object(metadata.get("requester_custom_headers"))
    return {name: headers.get(f"x-modeltap-{name}") for name in ("route", "segment")}
