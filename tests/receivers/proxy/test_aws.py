"""With `sign_aws`, only Bedrock requests are re-signed with the sidecar's credentials."""

import asyncio
import json
import os
import struct
import sys
import threading
import zlib

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError
from botocore.session import Session

from modeltap.receivers.proxy.aws import is_signable_host
from modeltap.records.errors import InputError
from tests.support import aws
from tests.support.calls import JSON
from tests.support.wire import (
    LAST_CHUNK,
    TIMEOUT_SECONDS,
    build_chunked_head,
    build_head,
    build_response,
    encode_chunks,
)

ARN = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.amazon.nova-pro-v1:0"
MESSAGES = [{"role": "user", "content": [{"text": "Hi"}]}]
ANSWER = {"output": {"message": {"role": "assistant", "content": [{"text": "Hello"}]}}}


def build_authorization(service):
    scope = f"APP/20250101/eu-west-1/{service}/aws4_request"
    return f"Authorization: AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0"


SIGNED = build_authorization("bedrock")


def build_post(*headers, host="localhost", length=2, body=b"{}"):
    length_headers = [f"Content-Length: {length}"] if length else []
    return (
        build_head(
            "POST /model/m/converse?b=1&a=%20 HTTP/1.1", f"Host: {host}", *length_headers, *headers
        )
        + body
    )


def encode_event(kind, value):
    pairs = {b":message-type": b"event", b":event-type": kind}.items()
    headers = b"".join(struct.pack(f">B{len(n)}sBH", len(n), n, 7, len(v)) + v for n, v in pairs)
    payload = json.dumps(value).encode()
    frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


def handle_bedrock_request(request_message):
    method, target, _ = request_message.line.split()
    if error := aws.get_signature_error(
        method, target, request_message.headers, request_message.body
    ):
        return build_response("403 Forbidden", JSON, body=json.dumps({"message": error}).encode())
    if target.endswith("-stream"):
        delta = encode_event(
            b"contentBlockDelta", {"delta": {"text": "Hello"}, "contentBlockIndex": 0}
        )
        return build_chunked_head() + encode_chunks(delta) + LAST_CHUNK
    return build_response("200 OK", JSON, body=json.dumps(ANSWER).encode())


@pytest.fixture(autouse=True)
def environment(monkeypatch, upstream):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in aws.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    upstream.answer = handle_bedrock_request


@pytest.fixture
async def sidecar(start_sidecar, upstream):
    return await start_sidecar(f"bedrock={upstream.url}/base", upstream.url, sign_aws=True)


async def call_converse(url, model="m", *, stream=False, messages=MESSAGES):
    def call_blocking():
        session = boto3.Session("AKIDAPP", "the-application's", "the-application's-token")
        no_retries = Config(retries={"total_max_attempts": 1})
        client = session.client("bedrock-runtime", endpoint_url=str(url), config=no_retries)
        if stream:
            (stream_event,) = client.converse_stream(modelId=model, messages=messages)["stream"]
            return stream_event["contentBlockDelta"]["delta"]["text"]
        answer = client.converse(modelId=model, messages=messages)
        return answer["output"]["message"]["content"][0]["text"]

    return await asyncio.to_thread(call_blocking)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("model", ["amazon.nova-pro-v1:0", ARN])
async def test_boto3_requests_are_re_signed(sidecar, upstream, model, stream):
    assert await call_converse(sidecar.url / "bedrock", model, stream=stream) == "Hello"
    (request_message,) = upstream.requests
    assert (
        f"/base/model/{model.replace(':', '%3A').replace('/', '%2F')}/converse"
        in request_message.line
    )
    assert b"application's" not in request_message.head


async def test_large_body_is_signed_with_session_token(sidecar, upstream, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "the-sidecar's")
    messages = [{"role": "user", "content": [{"text": "long " * 1_000_000}]}]
    assert await call_converse(sidecar.url, messages=messages) == "Hello"
    assert upstream.requests[0].headers["x-amz-security-token"] == "the-sidecar's"


async def test_client_signature_is_forwarded_without_sign_aws(start_sidecar, upstream):
    with pytest.raises(ClientError, match="unknown access key"):
        await call_converse((await start_sidecar(upstream.url)).url)


async def test_chunked_upload_with_expect_continue_is_signed(sidecar, upstream):
    expect_headers = "Transfer-Encoding: chunked", "Expect: 100-continue"
    client = await sidecar.connect(build_post(SIGNED, *expect_headers, length=None, body=b""))
    assert (await client.read_head()).status == 100
    client.send(encode_chunks(b"{", b"}") + LAST_CHUNK)
    assert (await client.read_message()).status == 200
    assert "/eu-west-1/bedrock/" in upstream.requests[0].headers["authorization"]


@pytest.mark.parametrize(
    "key", ["Authorization: Bearer KEY", build_authorization("sts"), "X-Key: none"]
)
async def test_non_bedrock_requests_are_unmodified(sidecar, upstream, key):
    await sidecar.send_request(build_post(key))
    assert upstream.requests[0].head + b"{}" == build_post(key, host=upstream.address)


@pytest.mark.parametrize(
    ("raw_request", "status"),
    [
        (build_post(SIGNED, "Origin: http://localhost:3000"), 403),
        (build_post(SIGNED, "Sec-Fetch-Site: cross-site"), 403),
        (build_post(SIGNED, host="host.docker.internal:8787"), 403),
        (build_post(SIGNED, length=33 << 20), 413),
    ],
)
async def test_browser_and_oversized_requests_are_rejected(sidecar, upstream, raw_request, status):
    assert (await sidecar.send_request(raw_request)).status == status
    assert not upstream.peers


async def test_missing_credentials_are_reported(sidecar, upstream, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(ClientError, match="modeltap found no AWS credentials"):
        await call_converse(sidecar.url)
    assert await sidecar.wait_for_metric("modeltap_errors_total", error_type="aws_credentials") == 1
    assert not upstream.peers


async def test_credential_lookup_does_not_block_other_calls(sidecar, monkeypatch):
    lookup_started, lookup_released, get_credentials = (
        threading.Event(),
        threading.Event(),
        Session.get_credentials,
    )

    def get_credentials_blocking(session):
        lookup_started.set()
        assert lookup_released.wait(TIMEOUT_SECONDS)
        return get_credentials(session)

    monkeypatch.setattr(Session, "get_credentials", get_credentials_blocking)
    blocked_client = await sidecar.connect(build_post(SIGNED))
    await asyncio.to_thread(lookup_started.wait, TIMEOUT_SECONDS)
    assert (await sidecar.send_request(build_post())).json() == {
        "message": "no SigV4 authorization"
    }
    lookup_released.set()
    assert (await blocked_client.read_message()).status == 200


async def test_missing_botocore_error_names_extra(start_sidecar, upstream, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    with pytest.raises(InputError, match=r"modeltap\[aws\]"):
        await start_sidecar(upstream.url, sign_aws=True)


def test_only_bedrock_hosts_are_signable():
    assert is_signable_host("bedrock-runtime.us-east-1.amazonaws.com")
    assert is_signable_host("vpce-1.bedrock-runtime.eu-west-1.vpce.amazonaws.com")
    assert is_signable_host("bedrock-mantle.us-east-1.api.aws")
    assert not is_signable_host("sts.amazonaws.com")
    assert not is_signable_host("bedrock.amazonaws.com.example")
