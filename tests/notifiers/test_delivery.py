"""Notifications of a running sidecar, and `modeltap notify`."""

import sys
import time

import pytest

from modeltap.config.settings import load_settings
from modeltap.notifiers import component, delivery
from tests.support.calls import establish_baseline, swap_model
from tests.support.hubs import build_export_request, run_hub_in_process
from tests.support.sidecars import EPHEMERAL_PORT_FLAGS
from tests.support.wire import build_response, wait_until

UNAVAILABLE = build_response("503 Unavailable")


@pytest.fixture(autouse=True)
def shorten_delays(monkeypatch):
    monkeypatch.setattr(delivery, "RETRY_DELAYS_SECONDS", (0.02,))
    monkeypatch.setattr(component, "DRAIN_SECONDS", 0.05)


@pytest.fixture
def open_incident(start_sidecar, upstream):
    async def start_and_swap(*urls):
        sidecar = await start_sidecar(upstream.url, notify=urls)
        await establish_baseline(sidecar, upstream)
        return sidecar, await swap_model(sidecar, upstream)

    return start_and_swap


def get_event_types(receiver):
    return [request.json()["event"] for request in receiver.requests]


async def test_failing_destination_is_reported_and_blocks_no_other(receiver, open_incident, caplog):
    receiver.answer = lambda request: UNAVAILABLE if "s3cr3t" in request.line else build_response()
    sidecar, finding = await open_incident(f"{receiver.url}/s3cr3t", f"{receiver.url}/up")
    await sidecar.request_admin(f"POST /api/findings/{finding['id']}/accept")

    def get_payloads(path):
        return [request.json() for request in receiver.requests if path in request.line]

    await wait_until(lambda: len(get_payloads("/up")) == 2)
    await sidecar.wait_for_metric("modeltap_notification_failures_total", 2)
    await wait_until(lambda: is_pending_count(sidecar, "webhook-2", 0))
    assert await is_pending_count(sidecar, "webhook-1", 2)
    assert await sidecar.get_metric_total("modeltap_notification_delay_seconds") > 0
    page = (await sidecar.request_admin("GET /")).body.decode()
    assert "Notifications to webhook-1 are failing" in page
    assert "HTTP status 503" in page
    assert "s3cr3t" not in page + caplog.text

    receiver.answer = build_response()
    await wait_until(lambda: is_pending_count(sidecar, "webhook-1", 0))
    *attempts, closed = get_payloads("/s3cr3t")
    assert attempts == [attempts[0]] * len(attempts)
    assert (attempts[0]["event"], closed["outcome"]) == ("opened", "accepted")
    assert closed["url"] == f"{sidecar.admin_url}/?incident={finding['incident']}"
    assert "are failing" not in (await sidecar.request_admin("GET /")).body.decode()


async def is_pending_count(sidecar, destination, expected):
    name = "modeltap_notifications_pending"
    return await sidecar.get_metric_total(name, destination=destination) == expected


async def test_hub_notifies_and_resumes_after_a_restart(receiver, tmp_path):
    settings = {
        "state_dir": tmp_path,
        "notify": (receiver.url,),
        "external_url": "http://page.test",
    }
    receiver.answer = UNAVAILABLE
    async with run_hub_in_process(**settings) as hub:
        await hub.post_logs(build_export_request(range(30)))
        await hub.post_logs(build_export_request(range(30, 40), "b"))
        await hub.wait_for_metric("modeltap_notification_failures_total")
    receiver.answer, failed_attempt = build_response(), receiver.requests[0]
    receiver.requests.clear()
    async with run_hub_in_process(**settings) as hub:
        await wait_until(lambda: is_pending_count(hub, "webhook-1", 0))
    assert {request.body for request in receiver.requests} == {failed_attempt.body}


async def test_retry_waits_for_retry_after(receiver, open_incident):
    times = []

    def limit_rate(request):
        times.append(time.monotonic())
        return build_response("200 OK" if times[1:] else "429 Slow Down", "Retry-After: 0.5")

    receiver.answer = limit_rate
    await open_incident(receiver.url)
    await wait_until(lambda: len(times) == 2)
    assert times[1] - times[0] >= 0.49


async def test_rejected_payload_does_not_block_later_events(receiver, open_incident):
    receiver.answer = lambda request: build_response(
        "400 Bad Request" if request.json()["event"] == "opened" else "200 OK"
    )
    sidecar, finding = await open_incident(receiver.url)
    await sidecar.request_admin(f"POST /api/findings/{finding['id']}/accept")
    await wait_until(lambda: "closed" in get_event_types(receiver))
    assert get_event_types(receiver) == ["opened"] * delivery.MAX_PAYLOAD_ERRORS + ["closed"]
    assert await sidecar.get_metric_total("modeltap_notifications_dropped_total") == 1


async def test_notify_command_reports_each_destination(receiver, modeltap, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    receiver.answer = lambda request: UNAVAILABLE if "/down" in request.line else build_response()
    flags = "--notify", f"{receiver.url}/down", "--notify", f"{receiver.url}/up"
    command = await modeltap("notify", "--test", *flags)
    assert await command.wait_for_exit_code() == 3
    assert command.output == "webhook-1: failed: HTTP status 503\nwebhook-2: delivered\n"
    payloads = [request.json() for request in receiver.requests if "/up" in request.line]
    assert [(p["event"], p["test"]) for p in payloads] == [("opened", True), ("closed", True)]
    assert "apprise" not in command.log


async def test_notifiers_are_not_imported_without_the_setting(modeltap, upstream, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    flags = *EPHEMERAL_PORT_FLAGS, "--upstream", upstream.url
    command = await modeltap("run", *flags, "--", sys.executable, "-c", "")
    assert await command.wait_for_exit_code() == 0
    assert "modeltap.pipeline.store" in command.log
    names = "apprise", "modeltap.notifiers.base", "modeltap.pipeline.outbox"
    assert [name for name in names if name in command.log] == []


def test_variable_is_split_between_urls_only():
    urls = "mailto://a?to=b@c.test,d@c.test", "https://a.test", "https://b.test", "pagerduty://k"
    variables = {"MODELTAP_NOTIFY": "{},{}, {}\n{}\n".format(*urls)}
    assert load_settings({}, variables).notify == urls
