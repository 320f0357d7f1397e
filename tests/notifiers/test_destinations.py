"""The request that each service receives."""

import asyncio
import base64
import email.policy
import hmac
import logging

import pytest
from msgspec import structs
from yarl import URL

from modeltap.config.settings import Settings
from modeltap.notifiers import http_client, messages
from modeltap.notifiers.delivery import attempt_delivery
from modeltap.notifiers.registry import create_destinations
from modeltap.pipeline.outbox.events import derive_transitions
from modeltap.records import Change, Finding, MetricDelta, StreamKey
from modeltap.records.errors import InputError
from tests.support.servers import reserve_closed_port
from tests.support.wire import build_response

EXTERNAL_URL = URL("https://status.test/modeltap")
LINK = "https://status.test/modeltap/?incident=abc123"
SECRET = "s3cr3t" * 4
SLACK = f"https://hooks.slack.com/services/T0001/B0001/{SECRET}"
DISCORD = f"https://discord.com/api/webhooks/1234567890/{SECRET}"
TEAMS_PATH = "/powerautomate/automations/direct/workflows/0a1b/triggers/manual/paths/invoke"
TEAMS = f"https://a.b.environment.api.powerplatform.com:443{TEAMS_PATH}?api-version=1&sig={SECRET}"
PAGERDUTY = f"pagerduty://{SECRET}"
MARKUP_SAMPLES = [
    *["<!channel>", "<@U1>", "@everyone", "<at>a</at>", "*b*", "_i_", "__u__", "~s~", "`c`"],
    *["[a](b)", "||s||", "https://a.test", "www.a.test", ":fire:", "&lt;", "{{DATE}}", "\n# h"],
]


def build_event(model="gpt-4o", service="shop", cause="provider", **fields):
    delta = MetricDelta("response_model", f"{model}-1", f"{model}-2")
    summary = f"the model that answers went from {delta.before} to {delta.after}"
    finding = Finding(
        id="abc123",
        kind="model_id",
        stream=StreamKey(service=service, environment="eu", upstream="openai", model=model),
        change=Change(cause=cause, began=1.75e9, responses=3, what=summary, moved=(delta,)),
        raised=1.75e9 + 60,
        updated=1.75e9 + 60,
        incident="abc123" if cause == "provider" else "",
    )
    ((_, _, event),) = derive_transitions([finding], {}, 1.75e9 + 60)
    return structs.replace(event, **fields)


async def send_event(url, event, **settings):
    (destination,) = create_destinations(Settings(notify=(url,), **settings), EXTERNAL_URL).values()
    return await attempt_delivery(destination, event)


def get_slack_text(payload):
    (attachment,) = payload["attachments"]
    assert payload["mrkdwn"] is False
    return f"{attachment['title']}\n{attachment['text']}"


def get_teams_text(payload):
    card = payload["attachments"][0]["content"]
    assert (card["type"], card["msteams"].get("entities")) == ("AdaptiveCard", None)
    return "\n".join(block["text"] for block in card["body"])


CHAT_SERVICES = pytest.mark.parametrize(
    ("url", "get_text"),
    [(SLACK, get_slack_text), (DISCORD, lambda p: p["content"]), (TEAMS, get_teams_text)],
    ids=["slack", "discord", "teams"],
)


@CHAT_SERVICES
async def test_pasted_chat_url_receives_the_message(receiver, url, get_text):
    assert await send_event(url, build_event()) is None
    (request,) = receiver.requests
    assert request.line.startswith(f"POST /{URL(url).host}{URL(url).path}")
    assert SECRET in request.line
    text = get_text(request.json())
    for expected in [
        "Incident: gpt-4o at openai has changed",
        "Since 2025-06-15 15:06 UTC",
        "went from gpt-4o-1 to gpt-4o-2",
        "Affects: shop (eu)",
        f"modeltap pin gpt-4o gpt-4o-1 --url {EXTERNAL_URL}",
        f"modeltap accept --incident abc123 --url {EXTERNAL_URL}",
        LINK,
    ]:
        assert expected in text


@CHAT_SERVICES
async def test_names_stay_text(receiver, url, get_text):
    names = " ".join(["m", *MARKUP_SAMPLES])
    assert await send_event(url, build_event(names, service=names)) is None
    text = get_text(receiver.requests[0].json())
    assert [sample for sample in MARKUP_SAMPLES if sample in text] == []
    assert "everyone" in text
    assert "modeltap pin" not in text


@pytest.mark.parametrize("model", ["ft:gpt-4.1:org", "a_b/c-3@20241022", "us.vendor.m-v1:0"])
def test_ordinary_names_are_unchanged(model):
    body = " ".join(messages.format_paragraphs(build_event(model), EXTERNAL_URL))
    assert f"on {model}," in body
    assert f"modeltap pin {model} {model}-1" in body


async def test_long_names_fit_discord_and_keep_the_link(receiver):
    await send_event(DISCORD, build_event("m" * 5000, service="s" * 5000))
    content = receiver.requests[0].json()["content"]
    assert len(content) < 2000
    assert content.endswith(LINK)


async def test_email():
    commands, bodies = [], []

    async def handle_smtp(reader, writer):
        writer.write(b"220 ready\r\n")
        while line := await reader.readline():
            commands.append(line.decode().strip().lower())
            if commands[-1] == "data":
                writer.write(b"354 continue\r\n")
                bodies.append(await reader.readuntil(b"\r\n.\r\n"))
            writer.write(b"250 ok\r\n")
        writer.close()

    async with await asyncio.start_server(handle_smtp, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        url = f"mailto://127.0.0.1:{port}?from=tap@example.com&to=a@example.com,b@example.com"
        assert await send_event(url, build_event("<b>m\r\nBcc: c")) is None
    recipients = {command for command in commands if command.startswith("rcpt")}
    assert recipients == {"rcpt to:<a@example.com>", "rcpt to:<b@example.com>"}
    message = email.message_from_bytes(bodies[0][:-3], policy=email.policy.default)
    assert (message.get_content_type(), message["bcc"]) == ("text/plain", None)
    assert message["subject"].startswith("Incident: ＜b＞m")
    assert LINK in message.get_content()


@pytest.mark.parametrize(
    ("url", "host"),
    [
        (PAGERDUTY, "events.pagerduty.com"),
        (f"{PAGERDUTY}?region=eu", "events.eu.pagerduty.com"),
        (f"https://events.pagerduty.com/integration/{SECRET}/enqueue", "events.pagerduty.com"),
    ],
)
async def test_pagerduty_gets_one_alert_that_resolves_and_no_notice(receiver, url, host):
    for event in [
        build_event(cause="unclear"),
        build_event(),
        build_event(type="updated", changes=("shape",)),
        build_event(type="closed", outcome="accepted"),
    ]:
        assert await send_event(url, event) is None
    assert {request.line for request in receiver.requests} == {f"POST /{host}/v2/enqueue HTTP/1.1"}
    trigger, resolve = (request.json() for request in receiver.requests)
    keys = {"routing_key": SECRET, "dedup_key": "modeltap-abc123"}
    assert resolve == keys | {"event_action": "resolve"}
    assert (keys | {"event_action": "trigger", "client_url": LINK}).items() <= trigger.items()
    expected = {"summary": "Incident: gpt-4o at openai has changed", "severity": "critical"}
    assert (expected | {"source": "modeltap"}).items() <= trigger["payload"].items()
    assert "Affects: shop (eu)" in trigger["payload"]["custom_details"]["description"]


@pytest.mark.parametrize("secret", [SECRET, f"whsec_{base64.b64encode(SECRET.encode()).decode()}"])
async def test_webhook_payload_and_signature(receiver, secret):
    event = build_event("<m>")
    assert await send_event(f"{receiver.url}/in?sig=a%2Fb", event, notify_secret=secret) is None
    (request,) = receiver.requests
    assert request.line == "POST /in?sig=a%2Fb HTTP/1.1"
    expected = {"version": 1, "id": event.id, "event": "opened", "pages": True, "url": LINK}
    expected |= {"incident": "abc123", "model": "<m>", "began": "2025-06-15T15:06:40Z"}
    assert expected.items() <= request.json().items()
    assert request.json()["streams"][0]["service"] == "shop"
    headers = request.headers
    content = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + request.body
    signature = base64.b64encode(hmac.digest(SECRET.encode(), content, "sha256")).decode()
    assert (headers["webhook-id"], headers["webhook-signature"]) == (event.id, f"v1,{signature}")


async def test_notice_links_to_its_finding(receiver):
    await send_event(receiver.url, build_event(cause="unclear"), external_url="http://page.test")
    (request,) = receiver.requests
    expected = {"pages": False, "incident": None, "url": "http://page.test/?finding=abc123"}
    assert expected.items() <= request.json().items()
    assert "webhook-signature" not in request.headers


@pytest.mark.parametrize("url", [SLACK, DISCORD, TEAMS, PAGERDUTY, None])
async def test_failure_has_retry_after_and_logs_no_url(receiver, url, caplog):
    caplog.set_level(logging.INFO)
    receiver.answer = build_response("503 Unavailable", "Retry-After: 42", body=SECRET.encode())
    error = await send_event(url or f"{receiver.url}/{SECRET}", build_event())
    assert (str(error), error.retry_after_seconds) == ("HTTP status 503", 42)
    assert SECRET not in caplog.text


async def test_redirect_timeout_and_refused_connection_are_failures(receiver, monkeypatch):
    receiver.answer = build_response("307 Redirect", f"Location: {receiver.url}/other")
    assert str(await send_event(receiver.url, build_event())) == "HTTP status 307"
    with reserve_closed_port() as url:
        error = await send_event(url, build_event())
    assert str(error) == "connection failed (ClientConnectorError)"
    receiver.answer = None
    monkeypatch.setattr(http_client, "TIMEOUT_SECONDS", 0.05)
    assert str(await send_event(receiver.url, build_event())) == "no response within 0.05 seconds"


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        (SECRET, "unsupported scheme"),
        (f"opsgenie://{SECRET}", "unsupported scheme"),
        (f"https:///{SECRET}", "malformed"),
        (f"http://127.0.0.1:{SECRET}", "malformed"),
        (f"http://127.0.0.1/{SECRET}\n", "control character"),
        (f"https://hooks.slack.com/{SECRET}", "malformed"),
        (f"{PAGERDUTY}?region=mars", "malformed"),
    ],
)
def test_invalid_url_is_reported_by_position(url, expected, caplog):
    with pytest.raises(InputError, match=f"notify URL 2 .*{expected}") as error:
        create_destinations(Settings(notify=("http://127.0.0.1", url)), EXTERNAL_URL)
    assert SECRET not in f"{error.value}{caplog.text}"
