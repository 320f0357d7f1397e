"""A versioned JSON POST, with the headers and signature of the Standard Webhooks specification."""

import base64
import hmac
import re
import time
from dataclasses import dataclass
from typing import Any

from msgspec import json
from yarl import URL

from modeltap.notifiers import messages
from modeltap.notifiers.base import Notifier, NotifierOptions
from modeltap.notifiers.http_client import post_json
from modeltap.records.errors import InputError
from modeltap.records.incident_event import IncidentEvent
from modeltap.reporting import findings
from modeltap.util.text import format_timestamp

URL_PATTERN = re.compile(r"https?://", re.IGNORECASE)
URL_FORMAT = "https://HOST/PATH"
PAYLOAD_VERSION = 1
BASE64_SECRET_PREFIX = "whsec_"


def create_notifier(url: str, options: NotifierOptions) -> Notifier:
    if not URL(url).host:
        raise ValueError("url has no host")
    # A signed URL is valid only with its original percent-encoding.
    endpoint = URL(url, encoded=url.isascii())
    return WebhookNotifier(endpoint, _decode_secret(options.signing_secret or ""), options)


@dataclass(frozen=True, repr=False)
class WebhookNotifier:
    url: URL
    signing_key: bytes
    options: NotifierOptions

    async def send_event(self, event: IncidentEvent) -> None:
        body = json.encode(_build_payload(event, self.options.external_url))
        timestamp = str(int(time.time()))
        headers = {"webhook-id": event.id, "webhook-timestamp": timestamp}
        if self.signing_key:
            content = f"{event.id}.{timestamp}.".encode() + body
            signature = hmac.digest(self.signing_key, content, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
        await post_json(self.url, body, self.options.ssl_context, headers)


def _build_payload(event: IncidentEvent, external_url: URL) -> dict[str, Any]:
    return {
        "version": PAYLOAD_VERSION,
        "id": event.id,
        "event": event.type,
        "time": format_timestamp(event.time),
        "test": event.is_test,
        "pages": bool(event.incident),
        "incident": event.incident or None,
        "url": messages.build_link(event, external_url),
        "title": messages.format_title(event),
        "summary": messages.format_summary(event),
        "next_step": messages.format_next_step(event, external_url),
        "upstream": event.lead.stream.upstream,
        "model": event.lead.stream.model,
        "began": format_timestamp(event.began),
        "streams": event.streams,
        "stream_count": event.stream_count,
        "mitigated": event.is_mitigated,
        "changes": event.changes,
        "outcome": event.outcome,
        "findings": [findings.build_document(finding) for finding in event.findings],
    }


def _decode_secret(secret: str) -> bytes:
    if not secret.startswith(BASE64_SECRET_PREFIX):
        return secret.encode()
    try:
        return base64.b64decode(secret.removeprefix(BASE64_SECRET_PREFIX), validate=True)
    except ValueError:
        raise InputError(f"notify_secret must be base64 after {BASE64_SECRET_PREFIX}") from None
