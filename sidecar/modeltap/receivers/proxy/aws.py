"""Re-signs Bedrock requests: SigV4 covers the host and path, which the relay rewrites."""

import asyncio
import re
import threading
from collections.abc import Sequence
from importlib.util import find_spec

from aiohttp import web
lazy from botocore.auth import SigV4Auth
lazy from botocore.awsrequest import AWSRequest
lazy from botocore.session import Session

from modeltap.receivers.proxy.errors import RequestRejectedError
from modeltap.receivers.proxy.headers import RawHeaders
from modeltap.records.errors import InputError
from modeltap.util.addresses import is_loopback

_BEDROCK_SCOPE = re.compile(
    r"AWS4-HMAC-SHA256 Credential=[^/]*/\d{8}/(?P<region>[a-z0-9-]+)/"
    r"(?P<service>bedrock|bedrock-mantle)/aws4_request"
)
_BEDROCK_HOST = re.compile(r"(^|\.)bedrock[\w.-]*\.(amazonaws\.com(\.cn)?|api\.aws)$")
_SIGNATURE_HEADERS = {b"authorization", b"x-amz-date", b"x-amz-security-token"}


def is_signable_host(host: str) -> bool:
    """Only Bedrock and loopback hosts (tunnels, emulators) may receive the session token."""
    return bool(_BEDROCK_HOST.search(host)) or is_loopback(host)


class Signer:
    def __init__(self) -> None:
        if not find_spec("botocore"):
            raise InputError("--sign-aws needs botocore: pip install 'modeltap[aws]'")
        self._session, self._session_lock = Session(), threading.Lock()

    def get_scope(self, request: web.BaseRequest) -> tuple[str, str] | None:
        """Return the service and region if `request` has a Bedrock SigV4 signature."""
        if not (match := _BEDROCK_SCOPE.match(request.headers.get("authorization", ""))):
            return None
        if _is_possible_browser_request(request):
            reason = "modeltap signs only for programs that call it as localhost, not for web pages"
            raise RequestRejectedError(403, "aws_forbidden", reason)
        return match["service"], match["region"]

    async def sign_request(
        self,
        method: str,
        url: str,
        headers: RawHeaders,
        body: Sequence[bytes],
        scope: tuple[str, str],
    ) -> RawHeaders:
        """Return `headers` with the application's signature replaced by the sidecar's."""
        retained_headers = [(name, value) for name, value in headers if _is_retained_header(name)]
        # Loading or refreshing credentials can block on a subprocess or a network request.
        return await asyncio.to_thread(
            self._sign_blocking, method, url, retained_headers, body, scope
        )

    def _sign_blocking(
        self,
        method: str,
        url: str,
        retained_headers: RawHeaders,
        body: Sequence[bytes],
        scope: tuple[str, str],
    ) -> RawHeaders:
        signer = SigV4Auth(self._load_credentials(), *scope)
        request = AWSRequest(method, url, data=b"".join(body))
        for name, value in retained_headers:
            if name.lower().startswith((b"x-amz", b"content-type")):
                request.headers[name.decode()] = value.decode(errors="replace")  # this appends
        signer.add_auth(request)
        signed = [(name.encode(), value.encode()) for name, value in request.headers.items()]
        return [
            *retained_headers,
            *((name, value) for name, value in signed if not _is_retained_header(name)),
        ]

    def _load_credentials(self) -> object:
        try:
            with self._session_lock:
                credentials = self._session.get_credentials()
            if credentials:
                return credentials.get_frozen_credentials()
            reason = "modeltap found no AWS credentials to sign with"
        except Exception as error:  # providers raise different types, and may quote a secret
            reason = f"modeltap could not get its AWS credentials ({type(error).__name__})"
        raise RequestRejectedError(502, "aws_credentials", reason)


def _is_retained_header(name: bytes) -> bool:
    return name.lower() not in _SIGNATURE_HEADERS


def _is_possible_browser_request(request: web.BaseRequest) -> bool:
    """A web page cannot omit these headers, nor hide a Host that it has rebound to loopback."""
    if "origin" in request.headers or "sec-fetch-site" in request.headers:
        return True
    try:
        return not is_loopback(request.url.host)
    except ValueError:
        return True
