"""Transport-independent handling of requests: the token, concurrency and rejections."""

import asyncio
import hmac
from collections.abc import Awaitable, Callable
from typing import ClassVar

from google.protobuf.message import Message
from prometheus_client import CollectorRegistry

from modeltap.receivers.hub.validation import RejectedError
from modeltap.util.error_reporter import create_reason_counter

READ_SECONDS = 30  # to read and process a request
REJECTION_MESSAGES = {
    "unauthorised": "the hub token is required, as `Authorization: Bearer TOKEN`",
    "busy": "the hub is busy: retry the request",
    "too_large": "the request or record exceeds the hub's size limits",
    "malformed": "the request or record is malformed",
    "foreign": "the log record is neither a modeltap observation nor a GenAI span's content",
    "version": "unsupported observation version: upgrade the older of the hub and the sidecar",
    "clock": "the observation's time is too far from the hub's clock",
}


class Endpoint:
    """Each has its own limits, so that a flood of spans does not delay sidecars' observations."""

    http_path: ClassVar[str]
    grpc_service: ClassVar[str] = ""
    max_request_bytes: ClassVar[int]  # decompressed
    max_concurrent_requests: ClassVar[int]  # in memory
    busy_status: ClassVar[int] = 429

    def __init__(self) -> None:
        self.semaphore = asyncio.Semaphore(self.max_concurrent_requests)

    def process_request(self, body: bytes, *, is_json: bool = False) -> Message:
        """Runs on a worker thread. Raise RejectedError to reject the entire request."""
        raise NotImplementedError


class RequestHandler:
    def __init__(self, token: str | None, registry: CollectorRegistry) -> None:
        self._token = token
        documentation = "Rejected records, and entirely rejected requests"
        self.rejection_counter = create_reason_counter(
            "modeltap_hub_refused", documentation, (*REJECTION_MESSAGES,), registry
        )

    async def handle_request(
        self,
        endpoint: Endpoint,
        authorization: str,
        read_body: Callable[[], Awaitable[bytes]],
        *,
        is_json: bool = False,
        from_web_page: bool = False,
    ) -> Message:
        """Raise RejectedError to reject the entire request. Unauthorised bodies are not read."""
        try:
            if from_web_page or not self._is_authorised(authorization):
                raise RejectedError("unauthorised")
            try:
                async with asyncio.timeout(READ_SECONDS), endpoint.semaphore:
                    if len(body := await read_body()) > endpoint.max_request_bytes:
                        raise RejectedError("too_large")
                    return await asyncio.to_thread(endpoint.process_request, body, is_json=is_json)
            except TimeoutError:
                raise RejectedError("busy") from None
        except RejectedError as rejection:
            self.rejection_counter.labels(str(rejection)).inc()
            raise

    def _is_authorised(self, authorization: str) -> bool:
        expected = f"Bearer {self._token}".encode()
        return not self._token or hmac.compare_digest(
            authorization.encode(errors="replace"), expected
        )
