"""Replace a request's model, leaving every other byte unchanged."""

from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import quote, unquote

from msgspec import DecodeError, Raw, Struct, json

from modeltap.dialects.apis import match_dialect
from modeltap.dialects.lenient import get_offset
from modeltap.util.json_depth import check_json_depth


class RewrittenRequest(NamedTuple):
    model: str
    path: str
    body: bytes


class _ModelField(Struct):
    model: Raw = Raw()


_decode_model_field = json.Decoder(_ModelField).decode


def replace_model(
    path: str, body: bytes, get_replacement: Callable[[str], str | None]
) -> RewrittenRequest | None:
    """Return None if the model has no replacement, or if `body` is malformed.

    >>> replace_model("/v1/messages", b'{"n": 1.0,  "model": "a"}', {"a": "a-1"}.get).body
    b'{"n": 1.0,  "model": "a-1"}'
    >>> replace_model("/v1beta/models/a:generateContent", b"{}", {"a": "a-1"}.get).path
    '/v1beta/models/a-1:generateContent'
    """
    try:
        raw = _decode_model_field(check_json_depth(body)).model
        body_model = json.decode(raw, type=str | None) if len(raw) else None
    except DecodeError, UnicodeDecodeError, RecursionError:
        return None
    start, end = _find_model_span(path)
    path_model = unquote(path[start:end])
    prefix = (
        "models/" if body_model == f"models/{path_model}" else ""
    )  # Gemini's spelling in a body
    alias = (body_model or path_model).removeprefix(prefix)
    if not (model := get_replacement(alias)):
        return None
    if path_model == alias:
        path = path[:start] + quote(model, safe="@") + path[end:]
    if body_model:
        offset = get_offset(raw, body)
        body = b"".join([body[:offset], json.encode(prefix + model), body[offset + len(raw) :]])
    return RewrittenRequest(model, path, body)


def _find_model_span(path: str) -> tuple[int, int]:
    match = match_dialect(path)
    return match[1].span("model") if match and match[1].groupdict().get("model") else (0, 0)
