"""The interface of a notifier."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from yarl import URL

from modeltap.records.incident_event import IncidentEvent
from modeltap.util.retry_after import parse_retry_after

PAYLOAD_ERROR_STATUSES = {400, 413, 422}


class Notifier(Protocol):
    async def send_event(self, event: IncidentEvent) -> None:
        """Return once `event` is delivered or does not apply. Otherwise raise DeliveryError."""


@dataclass(frozen=True)
class NotifierOptions:
    external_url: URL
    signing_secret: str | None
    ssl_context: ssl.SSLContext


class DeliveryError(Exception):
    """Its message is logged and shown, so it never quotes the URL or the response."""

    def __init__(
        self, reason: str, status: int = 0, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(reason)
        self.is_payload_error = status in PAYLOAD_ERROR_STATUSES
        self.retry_after_seconds = parse_retry_after(headers or {}) or 0

    @classmethod
    def from_response(cls, status: int, headers: Mapping[str, str]) -> DeliveryError:
        return cls(f"HTTP status {status}", status, headers)
