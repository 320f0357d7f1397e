"""PagerDuty's Events API v2: one alert per incident, resolved when the incident closes."""

import re
from dataclasses import dataclass
from typing import Any

from msgspec import json
from yarl import URL

from modeltap.notifiers import messages
from modeltap.notifiers.base import Notifier, NotifierOptions
from modeltap.notifiers.http_client import post_json
from modeltap.records.incident_event import IncidentEvent
from modeltap.util.text import format_timestamp

URL_PATTERN = re.compile(r"pagerduty://|https?://events\.(eu\.)?pagerduty\.com", re.IGNORECASE)
URL_FORMAT = "pagerduty://INTEGRATION_KEY, with ?region=eu for the EU"
KEY_PATTERNS = [
    re.compile(r"pagerduty://(?P<key>\w+)/?(\?region=(?P<region>us|eu))?", re.ASCII),
    re.compile(
        r"https://events\.((?P<region>eu)\.)?pagerduty\.com/integration/(?P<key>\w+)/enqueue",
        re.ASCII,
    ),
]
ENDPOINTS = {
    "us": URL("https://events.pagerduty.com/v2/enqueue"),
    "eu": URL("https://events.eu.pagerduty.com/v2/enqueue"),
}


def create_notifier(url: str, options: NotifierOptions) -> Notifier:
    for pattern in KEY_PATTERNS:
        if match := pattern.fullmatch(url):
            return PagerDutyNotifier(ENDPOINTS[match["region"] or "us"], match["key"], options)
    raise ValueError("url has no integration key")


@dataclass(frozen=True, repr=False)
class PagerDutyNotifier:
    endpoint: URL
    routing_key: str
    options: NotifierOptions

    async def send_event(self, event: IncidentEvent) -> None:
        # A second trigger would page again if a responder had resolved the alert.
        if not event.incident or event.type == "updated":
            return
        fields = {"event_action": "resolve"} if event.outcome else self._build_trigger(event)
        payload = {"routing_key": self.routing_key, "dedup_key": f"modeltap-{event.incident}"}
        await post_json(self.endpoint, json.encode(payload | fields), self.options.ssl_context)

    def _build_trigger(self, event: IncidentEvent) -> dict[str, Any]:
        link = messages.build_link(event, self.options.external_url)
        paragraphs = messages.format_paragraphs(event, self.options.external_url)
        return {
            "event_action": "trigger",
            "client": "modeltap",
            "client_url": link,
            "links": [{"href": link, "text": "Incident in modeltap"}],
            "payload": {
                "summary": messages.format_title(event),
                "source": "modeltap",
                "severity": "info" if event.is_test else "critical",
                "timestamp": format_timestamp(event.time),
                "class": event.lead.kind,
                "custom_details": {"description": "\n".join(paragraphs)},
            },
        }
