"""Slack, Microsoft Teams, Discord and e-mail, through Apprise."""

import asyncio
import logging
import re
from contextvars import ContextVar
from typing import Any

from yarl import URL
lazy import apprise
lazy import requests

from modeltap.notifiers import messages
from modeltap.notifiers.base import DeliveryError, Notifier, NotifierOptions
from modeltap.records.incident_event import IncidentEvent

URL_PATTERN = re.compile(
    r"""(slack|discord|workflows?|mailtos?)://
    | https://(hooks\.slack(-gov)?\.com | discord(app)?\.com
        | [\w.-]+\.(logic\.azure\.\w+ | (power|apps)platform(\.[\w-]+)+))(:\d+)?/""",
    re.IGNORECASE | re.VERBOSE,
)
URL_FORMAT = "a Slack, Teams or Discord webhook URL, or mailtos://USER:PASSWORD@HOST?to=ADDRESS"

# Apprise returns only success or failure. A response hook recovers the status and Retry-After.
_responses: ContextVar[list[requests.Response]] = ContextVar("responses")


def create_notifier(url: str, options: NotifierOptions) -> Notifier:
    apprise_logger = logging.getLogger("apprise")  # its records quote URLs and responses
    apprise_logger.propagate, apprise_logger.disabled = False, True
    requests.sessions.default_hooks = lambda: {"response": [_record_response]}
    asset = apprise.AppriseAsset(
        app_id="modeltap",
        app_desc="modeltap",
        app_url=str(options.external_url),
        image_url_mask="",
        image_url_logo="",
        async_mode=False,
        http_redirects=False,
    )
    client = apprise.Apprise(asset=asset)
    # `Apprise.add` would split `url` at commas.
    if (plugin := client.instantiate(url, asset=asset)) is None:
        raise ValueError("Apprise rejected url")
    client.add(plugin)
    return ChatNotifier(client, options.external_url, plugin.notify_format == "markdown")


class ChatNotifier:
    def __init__(self, client: apprise.Apprise, external_url: URL, requires_markdown: bool) -> None:
        self._client, self._external_url = client, external_url
        # Teams requires Markdown, and Apprise's conversion of plain text would break the link.
        self._requires_markdown = requires_markdown

    async def send_event(self, event: IncidentEvent) -> None:
        await asyncio.to_thread(self._send_message, event)

    def _send_message(self, event: IncidentEvent) -> None:
        link = messages.build_link(event, self._external_url)
        if self._requires_markdown:
            link = f"[Open in modeltap]({link})"
        responses: list[requests.Response] = []
        with _responses.set(responses):
            is_sent = self._client.notify(
                title=messages.format_title(event),
                body="\n\n".join([*messages.format_paragraphs(event, self._external_url), link]),
                body_format="markdown" if self._requires_markdown else "text",
                notify_type=_get_notify_type(event),
            )
        if is_sent:
            return
        if responses:
            raise DeliveryError.from_response(responses[-1].status_code, responses[-1].headers)
        raise DeliveryError("the connection failed, or the mail server rejected the message")


def _record_response(response: requests.Response, **_: Any) -> None:
    _responses.get([]).append(response)


def _get_notify_type(event: IncidentEvent) -> str:
    if event.type == "closed":
        return "success"
    return "failure" if event.incident and not event.is_mitigated else "warning"
