import gzip
import time

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from modeltap.config.settings import Settings
from modeltap.extensions.board import status, subscription
from modeltap.extensions.board.observer.state import ObserverState
from modeltap.extensions.board.subscription import BoardSnapshot, Subscription
from modeltap.pipeline.store import Store
from modeltap.records import Change, Finding, MetricDelta, StreamKey
from modeltap.reporting import findings
from modeltap.service import run_hub
from tests.support.observations import START, MonitorHarness

WINDOW = status.Window(start=0, end=1)
FINDING = Finding(
    id="f",
    kind="shape",
    stream=StreamKey(upstream="api.openai.com", model="alias"),
    change=Change(cause="provider", began=START, responses=1, what="it moved"),
    raised=START,
    updated=START,
)


def encode_status(changed="abc", steady="d", *, age=0, since=START, **fields):
    """Encode a status document in which each letter is an organisation with two feeds."""
    feeds = [
        status.Feed(
            observer=name,
            source=source,
            suite_version="1",
            state="CHANGED" if name in changed else "STEADY",
            reason="",
            changed_since=since if name in changed else None,
            cadence=1,
            last_run=0,
            stale_at=0,
            window=WINDOW,
        )
        for name in changed + steady
        for source in ("public", "private")
    ]
    name = {"provider": "openai", "model": "alias"}
    alert = status.Alert(id="1", kind="change", began=0, raised=0, organisations=3, **name)
    model = status.Model(
        **name,
        status="ALERT",
        summary="",
        changed=tuple(changed),
        alerts=(alert,) * (len(changed) >= 3),
        window=WINDOW,
        feeds=tuple(feeds),
    )
    document = status.BoardStatus(time=time.time() - age, models=(replace(model, **fields),))
    return msgspec.json.encode(document)


@pytest.mark.parametrize(
    ("changed", "ours", "words"),
    [
        ("abc", "d", "Three other organisations see this too, of 3 on the board's openai/alias, "),
        ("abc", "a", "Two other organisations see this too, of 3 "),
        ("abc", "", "Three organisations see this too, of 4 "),
        ("abc", "", "which has an alert. That may include us."),
        ("a", "d", "One other organisation sees this too, of 1 "),
        ("a", "d", "which has no alert."),
        ("a", "a", "So far no other organisation sees this, of 1 "),
    ],
)
def test_local_pseudonyms_are_excluded_from_counts(changed, ours, words):
    elsewhere = BoardSnapshot(encode_status(changed), ours).get_corroboration(FINDING)
    assert words in findings.format_summary(replace(FINDING, elsewhere=elsewhere))


@pytest.mark.parametrize(
    ("upstream", "model", "matches"),
    [
        ("gateway:4000", "alias", True),
        ("gateway:4000", "openai/alias", True),
        ("api.anthropic.com", "alias", False),
        ("api.openai.com", "another", False),
    ],
)
def test_corroboration_requires_same_model(upstream, model, matches):
    finding = replace(FINDING, stream=StreamKey(upstream=upstream, model=model))
    assert bool(BoardSnapshot(encode_status(), "d").get_corroboration(finding)) == matches


def test_corroboration_requires_same_kind_and_onset():
    def count_agreeing(content, kind="shape", **change):
        finding = replace(FINDING, kind=kind, change=replace(FINDING.change, **change))
        elsewhere = BoardSnapshot(content, "z").get_corroboration(finding)
        return elsewhere and elsewhere.organisations

    rose, fell = (MetricDelta("error_rate", 0, 0.5),), (MetricDelta("error_rate", 0.5, 0),)
    assert count_agreeing(encode_status(since=START - 30 * 86400)) == 0
    assert count_agreeing(encode_status(), cause="app") is None
    assert count_agreeing(encode_status(), "service", moved=rose) == 0
    assert count_agreeing(encode_status(failing=("a", "d", "d")), "service", moved=rose) == 2
    assert count_agreeing(encode_status(failing=("a", "d")), "service", moved=fell) is None


class SubscriberHarness(MonitorHarness):
    """A monitor with an open finding, and a fake board that returns `response`."""

    def __init__(self, **options):
        super().__init__(**options)
        for model in "a" * 25 + "b" * 10:
            self.submit_call(model)
        self.events.clear()
        self.response, self.requests = {"body": encode_status()}, []

    async def handle_request(self, request):
        self.requests.append(request)
        return web.Response(**self.response)

    async def poll_board(self):
        await self.subscription.fetch_status()
        self.subscription.corroborate_findings(time.time())
        return self.monitor.get_findings()[0].elsewhere


@pytest.fixture
async def harness(tmp_path):
    harness, app = SubscriberHarness(), web.Application()
    app.router.add_get(status.PATH, harness.handle_request)
    async with TestServer(app) as harness.server:
        harness.settings = Settings(board=str(harness.server.make_url("")), state_dir=tmp_path)
        harness.registry = CollectorRegistry()
        harness.subscription = Subscription(harness.settings, harness.monitor, harness.registry)
        yield harness


async def test_update_is_emitted_once_and_polls_contain_no_finding_data(harness, tmp_path):
    (observer := ObserverState(tmp_path)).initialize_key()
    observer.add_pseudonym(harness.settings.board, "a")
    await harness.poll_board()
    assert (await harness.poll_board()).organisations == 2
    (event,) = harness.events
    assert "Two other organisations see this too" in findings.format_log_line(event)
    assert findings.build_document(event)["elsewhere"]["organisations"] == 2
    for request in harness.requests:
        assert (request.path_qs, request.body_exists) == (status.PATH, False)
        assert "alias" not in str(request.headers)


@pytest.mark.parametrize(
    "answer",
    [
        lambda: {"status": 500},
        lambda: {"status": 302, "headers": {"location": status.PATH}},
        lambda: {"body": b"<html>"},
        lambda: {"body": b'{"x":' + b"[" * 100_000},
        lambda: {"body": encode_status() + b" " * subscription.MAX_BYTES},
        lambda: {"body": gzip.compress(encode_status()), "headers": {"content-encoding": "gzip"}},
        lambda: {"body": encode_status(age=2 * 3600)},
        lambda: {"body": encode_status(age=-2 * 3600)},
        lambda: {"body": encode_status(provider="x\nERROR <script>")},
        lambda: {"body": encode_status().replace(b'"version":1', b'"version":2')},
    ],
)
async def test_invalid_response_does_not_modify_findings(harness, answer, caplog):
    harness.response, before = answer(), harness.monitor.get_findings()
    await harness.poll_board()
    await harness.poll_board()
    assert harness.monitor.get_findings() == before
    assert len(harness.requests) == 2
    assert caplog.text.count("board poll failed") == 1
    assert harness.registry.get_sample_value("modeltap_subscription_up") == 0


async def test_corroboration_expires_an_hour_after_last_successful_poll(harness):
    await harness.poll_board()
    assert harness.registry.get_sample_value("modeltap_subscription_up") == 1
    await harness.server.close()
    assert await harness.poll_board()
    harness.subscription.corroborate_findings(time.time() + 3601)
    assert harness.monitor.get_findings()[0].elsewhere is None


async def test_corroboration_persists_across_restart_until_unsubscribed(tmp_path):
    store = Store(tmp_path)
    harness = SubscriberHarness(store=store)
    harness.monitor.update_corroborations(BoardSnapshot(encode_status(), "d").get_corroboration)
    harness.monitor.write_checkpoint()
    harness.start(store=store)
    assert harness.monitor.get_findings()[0].elsewhere.organisations == 3
    store.close()
    async with run_hub(Settings(state_dir=tmp_path, port=0, grpc_port=0, admin_port=0)) as context:
        assert context.monitor.get_findings()[0].elsewhere is None
