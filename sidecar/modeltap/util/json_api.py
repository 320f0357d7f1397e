"""Request parsing and responses for the JSON routes of the admin port."""

from typing import Any

import msgspec
from aiohttp import web

from modeltap.util.json_depth import check_json_depth

MAX_BODY_BYTES = 32 << 10


async def read_json_body[T](request: web.Request, body_type: type[T]) -> T:
    """Decode the body, or raise a 400 or 413 response. An empty body is an empty object."""
    try:
        body = await request.clone(client_max_size=MAX_BODY_BYTES).read()
        return msgspec.json.decode(check_json_depth(body or b"{}"), type=body_type)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise build_error(web.HTTPBadRequest, f"bad request body: {error}") from None
    except web.HTTPRequestEntityTooLarge as error:
        error.text = _encode_error(f"the request body exceeds {MAX_BODY_BYTES:,} bytes")
        error.content_type = "application/json"
        raise


def build_response(value: Any) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")


def build_error(error_type: type[web.HTTPError], message: str) -> web.HTTPError:
    return error_type(text=_encode_error(message), content_type="application/json")


def _encode_error(message: str) -> str:
    return msgspec.json.encode({"error": message}).decode()
