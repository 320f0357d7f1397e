"""Sends single requests, and parses responses as the relay does."""

import asyncio
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

import msgspec
from msgspec import Struct
from yarl import URL
lazy import httpx2

from modeltap import dialects
from modeltap.evals.apis import build_request as build_request
from modeltap.evals.records import Api, Failure
from modeltap.evals.transports import HttpTransport, build_url, create_transport
from modeltap.records import Call, Exchange, Server
from modeltap.records.errors import InputError
from modeltap.records.exchange import MAX_BODY_BYTES
from modeltap.util.json_depth import check_json_depth
from modeltap.util.retry_after import parse_retry_after

MIN_REDACTED_KEY_CHARS = 16  # a shorter key, such as "ollama", can be an ordinary word
MAX_MESSAGE_CHARS = 500
CAUSES_BY_STATUS = {
    401: "unauthorized",
    402: "no_credit",
    403: "unauthorized",
    404: "not_found",
    408: "timeout",
    409: "conflict",
    410: "not_found",
    429: "rate_limited",
    503: "overloaded",
    529: "overloaded",
}


class Reply(Struct, frozen=True):
    call: Call
    failure: Failure | None  # None on success
    raw: str  # the response body
    retry_after: float | None  # seconds, from the Retry-After headers
    should_retry: bool | None = None  # from the x-should-retry header


def read_api_key(variable: str) -> str:
    """Return the value of the environment variable `variable`, or "" if `variable` is empty."""
    key = os.environ.get(variable, "").strip()
    if variable and not key:
        raise InputError(f"set {variable} to the endpoint's key")
    if not re.fullmatch("[ -~]*", key):
        raise InputError(f"{variable} must contain only printable ASCII characters")
    return key


class Client:
    """An async context manager. It never retries, and redacts the key from every reply."""

    def __init__(
        self, api: Api, endpoint: str, key_env: str, *, timeout: float, use_sdk: bool = True
    ) -> None:
        self._api, self._endpoint, self._timeout = api, endpoint, timeout
        self._key = read_api_key(key_env)
        self._transport = (
            create_transport(api, endpoint, key_env, self._key, timeout)
            if use_sdk
            else HttpTransport(api, endpoint, self._key, timeout)
        )
        self.sdk_versions = self._transport.sdk_versions

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._transport.close()

    async def send_request(self, body: Mapping[str, Any]) -> Reply:
        started, monotonic_start = time.time(), time.monotonic()
        status, headers, content, failure = 0, dict[str, str](), b"", None
        try:
            async with asyncio.timeout(self._timeout):
                status, headers, content = await self._transport.post_body(body)
        except TimeoutError, httpx2.TimeoutException:
            failure = Failure(cause="timeout", message=f"no answer in {self._timeout:g} seconds")
        except httpx2.HTTPError as error:
            cause = "unreachable" if isinstance(error, httpx2.ConnectError) else "disconnected"
            failure = Failure(
                cause=cause, message=self._redact_key(str(error) or "connection error")
            )
        if len(self._key) >= MIN_REDACTED_KEY_CHARS:
            content = content.replace(self._key.encode(), b"[key]")
            headers = {name: value.replace(self._key, "[key]") for name, value in headers.items()}
        headers.pop("content-encoding", None)  # the body is already decompressed
        url = URL(build_url(self._api, self._endpoint, body["model"]))
        exchange = Exchange(
            server=Server(self._api, url.host or "", url.port or 0),
            method="POST",
            path=url.raw_path,
            request_headers={},
            request_body=[msgspec.json.encode(body)],
            status=status,
            response_headers=headers,
            response_body=[content] if len(content) <= MAX_BODY_BYTES else None,
            time=started,
            duration=time.monotonic() - monotonic_start,
            failure=failure.cause if failure else "",
        )
        call, raw = dialects.parse_exchange(exchange), content.decode(errors="backslashreplace")
        if not failure and (call.error or call.unread):
            raw = self._redact_key(raw)
            failure = Failure(
                cause=_classify_failure(call, raw), status=status, message=_parse_error_message(raw)
            )
        should_retry = {"true": True, "false": False}.get(headers.get("x-should-retry", ""))
        return Reply(call, failure, raw, parse_retry_after(headers), should_retry)

    def _redact_key(self, text: str) -> str:
        return re.sub(rf"(?<!\w){re.escape(self._key)}(?!\w)", "[key]", text) if self._key else text


def _classify_failure(call: Call, raw: str) -> str:
    if call.status == 429 and "insufficient_quota" in raw:
        return "no_credit"
    if call.status == 400 and "API_KEY_INVALID" in raw:  # Gemini
        return "unauthorized"
    by_class = {3: "redirected", 4: "bad_request", 5: "server_error"}
    default_cause = "server_error" if call.error else "unreadable"
    return CAUSES_BY_STATUS.get(call.status) or by_class.get(call.status // 100, default_cause)


def _parse_error_message(raw: str) -> str:
    with suppress(msgspec.DecodeError, LookupError, TypeError, RecursionError):
        document = msgspec.json.decode(check_json_depth(raw))
        raw = str((document["error"] if "error" in document else document)["message"])
    return " ".join(raw[:MAX_MESSAGE_CHARS].split())
