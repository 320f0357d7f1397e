"""The request fields that no dialect declares. Any of them may affect the answer."""

from collections.abc import Iterator
from functools import cache
from typing import get_args

import msgspec
from msgspec import Raw

from modeltap.dialects.lenient import Decoder, Wire, get_first_byte
from modeltap.dialects.messages import Message, decode_optional
from modeltap.dialects.values import sanitize_identifier
from modeltap.records import Prompt

EMPTY_VALUES = frozenset({b"", b"null", b"[]"})
MAX_BACKEND_CHARS = 2000
MAX_FALLBACK_MODELS = 32

# The model never sees these.
_BOOKKEEPING_KEYS = frozenset(
    {"user", "user_id", "user_profile_id", "safety_identifier", "metadata", "requestMetadata"}
    | {"labels", "tags", "store", "background", "webhook_config", "keep_alive", "timeout"}
    | {"stream", "stream_options", "include", "usage", "logprobs", "top_logprobs", "diagnostics"}
    | {"additionalModelResponseFieldPaths", "anthropic_version", "schemaVersion", "api_key"}
    | {"cache", "cache_control", "cache_prompt", "cache_salt", "prompt_cache_key"}
    | {"prompt_cache_retention", "prompt_cache_options", "fallback_credit_token"}
    | {"session_id", "request_id", "trace", "trace_id", "litellm_metadata", "litellm_call_id"}
    | {"litellm_trace_id", "litellm_session_id", "num_retries", "fallbacks", "route"}
    | {"billing_policy", "workspace_id", "server_timeout_minutes", "background_options"}
    | {"continuation_id", "storage_routing"}
)
_BACKEND_KEYS = frozenset(
    {"provider", "service_tier", "serviceTier", "speed", "inference_geo", "performanceConfig"}
)

_MODELS = Decoder(list[str])
_MEMBERS = Decoder(dict[str, Raw])


def collect_other_inputs(
    prompt: Prompt, data: bytes | Raw, wire_type: type[Wire], prefix: str = ""
) -> Prompt:
    """Add the members of `data` that `wire_type` does not declare to `prompt`, and return it."""
    lines, backends = [], []
    for key, value in sorted(_iterate_undeclared(data, wire_type, prefix)):
        if key == "models":
            _set_fallback_models(prompt, value)
        elif key not in _BACKEND_KEYS:
            lines.append(format_input(key, value))
        elif value != b'"auto"':
            backends.append(format_input(key, value).decode(errors="replace").rstrip())
    prompt.other_inputs += b"".join(lines)
    if backends:
        prompt.requested_backend = " ".join(backends)[:MAX_BACKEND_CHARS]
    return prompt


def format_input(key: str, value: bytes | Raw) -> bytes:
    r"""Return a line of `Prompt.other_inputs`, which is independent of the client's whitespace.

    >>> format_input("a.b", b'{"c": [1, 2]}'), format_input("a", b"null")
    (b'a.b={"c":[1,2]}\n', b'')
    """
    if (value := bytes(value)) in EMPTY_VALUES:
        return b""
    return b"%b=%b\n" % (key.encode(), msgspec.json.format(value, indent=-1))


def _set_fallback_models(prompt: Prompt, value: bytes) -> None:
    """Without a `model`, OpenRouter's first choice is the first of `models`."""
    if models := decode_optional(_MODELS, Raw(value)):
        prompt.fallback_models = [*map(sanitize_identifier, models[:MAX_FALLBACK_MODELS])]
        prompt.model = prompt.model or prompt.fallback_models[0]


def _iterate_undeclared(
    data: bytes | Raw, wire_type: type[Wire], prefix: str
) -> Iterator[tuple[str, bytes]]:
    declared = _get_declared_keys(wire_type)
    for key, value in _MEMBERS.decode(data).items():
        if key in declared:
            if (nested_type := declared[key]) and get_first_byte(value) == b"{":
                yield from _iterate_undeclared(value, nested_type, f"{prefix}{key}.")
        elif key not in _BOOKKEEPING_KEYS and (encoded := bytes(value)) not in EMPTY_VALUES:
            yield prefix + key, encoded


@cache
def _get_declared_keys(wire_type: type[Wire]) -> dict[str, type[Wire] | None]:
    """Map each key to its type if that is a nested group of settings."""
    return {
        field.encode_name: next(filter(_is_settings_type, get_args(field.type)), None)
        for field in msgspec.structs.fields(wire_type)
    }


def _is_settings_type(option: object) -> bool:
    return isinstance(option, type) and issubclass(option, Wire) and not issubclass(option, Message)
