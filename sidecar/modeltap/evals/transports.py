"""Posts one request body, through the provider's SDK if modeltap depends on it.

A transport never retries, and follows no redirect, which could send the key to another host.
It raises `httpx2.HTTPError` if there is no response.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from importlib import import_module
from importlib.util import find_spec
from operator import attrgetter
from typing import Any
from urllib.parse import quote

import msgspec
lazy import httpx2
lazy from botocore.auth import SigV4Auth
lazy from botocore.awsrequest import AWSRequest
lazy from botocore.session import Session

from modeltap.evals.apis import APIS
from modeltap.evals.endpoints import BEDROCK_KEY_VARIABLE, get_bedrock_region
from modeltap.evals.records import Api
from modeltap.records.errors import InputError
from modeltap.records.exchange import MAX_BODY_BYTES

PLACEHOLDER_KEY = "none"  # the SDKs require a non-empty key
ANTHROPIC_VERSION = "2023-06-01"
KEY_HEADERS = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}  # others use a bearer token
# The client class, the resource, and the arguments that its `create` method requires.
SDK_RESOURCES = {
    "anthropic": ("AsyncAnthropic", "messages", ("model", "messages", "max_tokens")),
    "openai": ("AsyncOpenAI", "chat.completions", ("model", "messages")),
    "responses": ("AsyncOpenAI", "responses", ("model", "input")),
}

type Response = tuple[int, dict[str, str], bytes]  # status, headers and decompressed body


def create_transport(
    api: Api, endpoint: str, key_env: str, key: str, timeout: float
) -> SdkTransport | HttpTransport:
    if api in SDK_RESOURCES:
        return SdkTransport(api, endpoint, key_env, key, timeout)
    return HttpTransport(api, endpoint, key, timeout)


def build_url(api: Api, endpoint: str, model: str) -> str:
    model = model.removeprefix("models/") if api == "gemini" else model
    return endpoint.rstrip("/") + APIS[api].path.format(model=quote(model, safe=""))


class SdkTransport:
    def __init__(self, api: Api, endpoint: str, key_env: str, key: str, timeout: float) -> None:
        package = APIS[api].provider
        self._sdk = import_module(package)
        self.sdk_versions: dict[str, str] = {package: str(self._sdk.__version__)}
        class_name, resource, self._required = SDK_RESOURCES[api]
        # SDKs build headers from environment variables. Allow that only with the provider key.
        prefix = f"{package.upper()}_"
        with nullcontext() if key_env == f"{prefix}API_KEY" else _unset_variables(prefix):
            self._client = getattr(self._sdk, class_name)(
                api_key=key or PLACEHOLDER_KEY,
                base_url=endpoint,
                max_retries=0,
                timeout=timeout,
                http_client=self._sdk.DefaultAsyncHttpxClient(follow_redirects=False),
            )
        self._create = attrgetter(resource)(self._client).with_streaming_response.create

    async def post_body(self, body: Mapping[str, Any]) -> Response:
        # `extra_body` also passes parameters that this SDK version does not know.
        extra = dict(body)
        required = {name: extra.pop(name, self._sdk.omit) for name in self._required}
        try:
            async with self._create(**required, extra_body=extra) as response:
                content = await read_body(response.iter_bytes())
                return response.status_code, dict(response.headers), content
        except self._sdk.APIStatusError as error:
            return error.status_code, dict(error.response.headers), error.response.content
        except self._sdk.APIConnectionError as error:
            cause = error.__cause__
            if isinstance(cause, httpx2.HTTPError):
                raise cause from None
            raise httpx2.TransportError(str(cause or error)) from None

    async def close(self) -> None:
        await self._client.close()


class HttpTransport:
    """For Gemini and Bedrock, whose SDKs are too large to require, and for probes."""

    def __init__(self, api: Api, endpoint: str, key: str, timeout: float) -> None:
        self._api, self._endpoint = api, endpoint
        self.sdk_versions: dict[str, str] = {}
        headers = {"content-type": "application/json"}
        if api == "anthropic":
            headers["anthropic-version"] = ANTHROPIC_VERSION
        if key and api in KEY_HEADERS:
            headers[KEY_HEADERS[api]] = key
        elif key:
            headers["authorization"] = f"Bearer {key}"
        region = get_bedrock_region(endpoint) if api == "bedrock" and not key else ""
        self._signer = BedrockSigner(region) if region else None
        self._client = httpx2.AsyncClient(headers=headers, timeout=timeout, follow_redirects=False)

    async def post_body(self, body: Mapping[str, Any]) -> Response:
        fields = dict(body)
        url = build_url(self._api, self._endpoint, body["model"])
        if "{model}" in APIS[self._api].path:
            del fields["model"]
        content, headers = msgspec.json.encode(fields), {}
        if self._signer:  # refreshing the credentials can block
            headers = await asyncio.to_thread(self._signer.build_headers, url, content)
        async with self._client.stream("POST", url, content=content, headers=headers) as response:
            content = await read_body(response.aiter_bytes())
            return response.status_code, dict(response.headers), content

    async def close(self) -> None:
        await self._client.aclose()


class BedrockSigner:
    """Signs requests with SigV4, using botocore's default credential chain."""

    def __init__(self, region: str) -> None:
        if not find_spec("botocore"):
            raise InputError(f"set {BEDROCK_KEY_VARIABLE}, or pip install 'modeltap[aws]' to sign")
        with _report_credential_errors():
            self._credentials, self._region = Session().get_credentials(), region
        if not self._credentials:
            raise InputError(
                f"found no AWS credentials: configure them, or set {BEDROCK_KEY_VARIABLE}"
            )

    def build_headers(self, url: str, content: bytes) -> dict[str, str]:
        with _report_credential_errors():
            credentials = self._credentials.get_frozen_credentials()
        request = AWSRequest("POST", url, data=content)
        SigV4Auth(credentials, "bedrock", self._region).add_auth(request)
        return dict(request.headers)


@contextmanager
def _report_credential_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # providers raise different types, and may quote a secret
        raise InputError(f"cannot load the AWS credentials ({type(error).__name__})") from None


async def read_body(chunks: AsyncIterator[bytes]) -> bytes:
    """Stop after the first chunk that exceeds MAX_BODY_BYTES."""
    content = bytearray()
    async for chunk in chunks:
        content += chunk
        if len(content) > MAX_BODY_BYTES:
            break
    return bytes(content)


@contextmanager
def _unset_variables(prefix: str) -> Iterator[None]:
    saved = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith(prefix)}
    try:
        yield
    finally:
        os.environ.update(saved)
