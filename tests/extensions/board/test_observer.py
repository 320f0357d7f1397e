import asyncio
import json
import logging
import sqlite3
import time

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from click.testing import CliRunner
from msgspec.structs import replace

from modeltap.cli import modeltap
from modeltap.evals import suite as suites
from modeltap.evals.suite import Limits
from modeltap.extensions.board import report
from modeltap.extensions.board.client import BoardClient
from modeltap.extensions.board.observer import names, public, state
from modeltap.extensions.board.observer.delivery import deliver_reports
from modeltap.extensions.board.observer.feed import ObserverFeed
from modeltap.extensions.board.observer.privacy import PrivacyMechanism
from modeltap.extensions.board.observer.scheduler import Observer
from modeltap.extensions.board.observer.state import ObserverState
from modeltap.records.errors import InputError
from tests.support.llm import MockError, MockLlm

# Add an entry for each new version. Never edit one: boards store runs of it.
HASHES = {"1": "95f3356646a4e226a823d86d105f86dd39b55a847d1caaece7c38b3fcfb1122e"}
NAME = names.PublicName("openai", "gpt-4o")
UNTHROTTLED_LIMITS = Limits(per_minute=1e9, retries=0)


class FakeBoard:
    """Records request bodies and returns `response`."""

    def __init__(self):
        self.bodies, self.response = [], (202, {"observer": "us"})

    async def handle_report(self, request):
        self.bodies.append(await request.read())
        return web.json_response(self.response[1], status=self.response[0])

    @property
    def last_report(self):
        return report.verify_envelope(self.bodies[-1])[1]


@pytest.fixture
async def board():
    board, app = FakeBoard(), web.Application()
    app.router.add_post(report.PATH, board.handle_report)
    async with TestServer(app) as server:
        board.url = str(server.make_url(""))
        yield board


@pytest.fixture
def llm():
    with MockLlm("A confidential answer.", model="acme-secret-deployment") as llm:
        yield llm


@pytest.fixture
def observer_state(tmp_path):
    ObserverState(tmp_path).initialize_key()
    return ObserverState(tmp_path)


@pytest.fixture(scope="module")
def mechanism():
    return PrivacyMechanism(100, runs=2)


@pytest.fixture
def observer(board, llm, observer_state):
    def build_observer(cases=8, api="openai", cadence=3600, samples=1, **feed):
        suite = public.build_suite(api, "acme-alias", llm.get_endpoint(api))
        suite = replace(
            suite, limits=UNTHROTTLED_LIMITS, cases=suite.cases[:cases], samples=samples
        )
        feed = ObserverFeed(board=board.url, name=NAME, suite=suite, cadence=cadence, **feed)
        return Observer(
            feed, ObserverState(observer_state.directory.parent), BoardClient(board.url)
        )

    return build_observer


def test_public_suite_cannot_change_without_its_version():
    assert HASHES[public.VERSION] == public.HASH


def test_public_suite_is_valid_suite_of_fifty_cases(llm, tmp_path):
    cases = public.build_suite("openai", "m", llm.get_endpoint()).cases
    suite_path = llm.write_suite(tmp_path, json.loads(msgspec.json.encode(cases)))
    assert len(cases) == 50
    assert suites.load(suite_path).cases == cases


@pytest.mark.parametrize("api", ["openai", "anthropic"])
async def test_partial_run_is_published_without_text_or_private_names(observer, board, llm, api):
    llm.script = [MockError(429)]
    assert (await observer(50, api).run_once())["accepted"] == 1
    sent = board.last_report
    assert (sent.scheduled, sent.attempted, sent.completed) == (50, 50, 49)
    assert sent.failures == {"rate_limited": 1}
    assert (sent.provider, sent.model, sent.suite_hash[:32]) == (*NAME, public.HASH[:32])
    for private in "acme", "onfidential", llm.url.removeprefix("http://"):
        assert private.encode() not in board.bodies[0]


async def test_endpoint_change_changes_suite_hash(observer, board):
    hashes = []
    for api in "openai", "openai", "anthropic":
        await observer(1, api).run_once()
        hashes.append(board.last_report.suite_hash)
    assert hashes[0] == hashes[1] != hashes[2]


async def test_every_case_is_attempted_when_all_calls_fail(observer, board, llm, caplog):
    caplog.set_level(logging.INFO)
    llm.answer = MockError(503, "acme is over its quota")
    await observer().run_once()
    assert (board.last_report.attempted, board.last_report.failures) == (8, {"overloaded": 8})
    assert "0 of 8 answered, 8 overloaded (acme is over its quota)" in caplog.text
    assert b"acme" not in board.bodies[0]


async def test_run_that_is_stopped_is_published(observer, board, llm):
    stopped, loop = observer(50), asyncio.get_running_loop()
    llm.script = ["An answer."] * 8 + [
        lambda _: loop.call_soon_threadsafe(stopped.stop_event.set) and ""
    ]
    await stopped.run_until_stopped()
    assert board.last_report.completed > 0 < board.last_report.failures["interrupted"]


async def test_crashed_run_is_published_after_restart(observer, board, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ObserverState, "enqueue_report", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            await observer().run_once()
    assert (await observer().run_once())["accepted"] == 2
    assert len(set(board.bodies)) == 2


async def test_schedule_persists_across_restart(observer, board, llm, observer_state):
    board.response = 502, {}
    await observer().run_once()
    restarted, request_count = observer(), len(llm.requests)
    board.response = 202, {"observer": "us"}
    task = asyncio.create_task(restarted.run_until_stopped())
    while observer_state.list_pending_reports(board.url):  # noqa: ASYNC110
        await asyncio.sleep(0.005)
    with pytest.raises(InputError, match="another process"):
        await observer().run_once()
    restarted.stop_event.set()
    await task
    assert len(llm.requests) == request_count
    assert observer_state.list_pseudonyms(board.url) == ["us"]


@pytest.mark.parametrize(
    ("answer", "outcome", "logged"),
    [
        ((409, {"reason": "replayed", "message": ""}), "accepted", ""),
        ((429, {"reason": "too_frequent", "message": "a\nb"}), "refused", r"too_frequent: a\nb"),
        ((403, {"reason": "unknown_observer", "message": "ask"}), "pending", "unknown_observer"),
        ((503, {"reason": "busy", "message": ""}), "pending", "busy"),
        ((200, "a login page"), "pending", "HTTP 200"),
        ((202, {"observer": "a\nb"}), "pending", "not a receipt"),
        ((202, {"observer": "a" * 20_000}), "pending", "larger than"),
    ],
)
async def test_board_response_determines_delivery_outcome(
    board, observer_state, caplog, answer, outcome, logged
):
    board.response = answer
    observer_state.enqueue_report(
        b"a", board=board.url, feed="", run="", started=time.time(), due=0
    )
    assert +await deliver_reports(observer_state, BoardClient(board.url)) == {outcome: 1}
    assert len(observer_state.list_pending_reports(board.url)) == (outcome == "pending")
    assert logged in caplog.text


def test_outbox_limits_drop_oldest_reports(observer_state, monkeypatch):
    monkeypatch.setattr(state, "MAX_PENDING_REPORTS", 2)
    for started in 1, 2, 3:
        observer_state.enqueue_report(
            b"%d" % started, board="b", feed="", run="", started=started, due=0
        )
    assert observer_state.trim_outbox(now=4) == 1
    assert observer_state.trim_outbox(now=2.5 + report.MAX_AGE_SECONDS) == 1
    assert observer_state.list_pending_reports("b") == [(0, b"3")]


async def test_retry_reuses_noise_and_budget_is_enforced(
    observer, board, observer_state, mechanism
):
    private = {"mechanism": mechanism, "cadence": 0.01}
    board.response = 502, {}
    await observer(**private).run_once()
    assert observer_state.get_spent_budget() == mechanism.cost
    board.response = 202, {"observer": "us"}
    await observer(**private).run_once()
    first, retried, _ = board.bodies
    assert first == retried
    sent = board.last_report
    assert (sent.source, sent.readings, sent.resolved) == ("private", (), ())
    assert sent.finished == sent.started
    assert sent.statistics
    with pytest.raises(InputError, match="budget is spent"):
        await observer(**private).run_once()
    assert not observer_state.charge_budget(mechanism.cost, mechanism.budget)
    assert observer_state.get_spent_budget() == 2 * mechanism.cost


async def test_private_suite_samples_each_case_once(observer, llm, mechanism):
    await observer(cases=2, samples=3, mechanism=mechanism, cadence=0.01).run_once()
    assert len(llm.requests) == 2


async def test_private_report_is_delayed_to_release_interval(
    observer, board, observer_state, mechanism
):
    instance = observer(mechanism=mechanism)
    task = asyncio.create_task(instance.run_once())
    while not observer_state.list_pending_reports(board.url):  # noqa: ASYNC110
        await asyncio.sleep(0.005)
    instance.stop_event.set()
    assert (await task)["pending"] == 1
    ((due, body),) = observer_state.list_pending_reports(board.url)
    assert due == pytest.approx(report.verify_envelope(body)[1].started + 600, abs=1e-3)
    assert not board.bodies


async def test_dry_run_sends_nothing_and_is_charged(observer, board, observer_state, mechanism):
    (body,) = await observer(mechanism=mechanism).preview_reports()
    assert report.verify_envelope(body)[0] == report.format_public_key(observer_state.get_key())
    assert not board.bodies + observer_state.list_pending_reports(board.url)
    assert observer_state.get_spent_budget() == mechanism.cost


def test_corrupt_file_does_not_reset_budget(observer_state):
    with sqlite3.connect(observer_state.path) as db:
        db.execute("DROP TABLE observer")
    observer_state.initialize_key()
    with pytest.raises(InputError, match="cannot use"):
        observer_state.charge_budget(0.1, 1)


@pytest.mark.parametrize(
    ("model", "endpoint", "explicit_name", "expected"),
    [
        ("gpt-4o", "", None, "openai/gpt-4o"),
        ("prod", "http://127.0.0.1:1", "Azure/gpt-4o", "azure/gpt-4o"),
        ("prod", "http://127.0.0.1:1", None, "may be private"),
        ("prod", "http://127.0.0.1:1", "gpt-4o", "not a name like"),
        ("ft:gpt-4o:acme::x1", "", None, "fine-tune"),
        ("davinci:ft-acme-2023", "", "openai/davinci", "fine-tune"),
    ],
)
def test_only_public_names_are_published(model, endpoint, explicit_name, expected):
    try:
        outcome = str(
            names.resolve_public_name(public.build_suite("openai", model, endpoint), explicit_name)
        )
    except InputError as error:
        outcome = str(error)
    assert expected in outcome


def test_cli_dry_run_signs_with_key_from_join(llm, tmp_path):
    def run_command(*command_line):
        return CliRunner().invoke(modeltap, ["board", *command_line, "--state-dir", str(tmp_path)])

    observe = [
        "observe",
        "--api=openai",
        "--model=m",
        "--as=a/b",
        f"--endpoint={llm.get_endpoint()}",
    ]
    observe += ["--per-minute=1e9", "--dry-run"]
    assert "there is no default" in run_command(*observe).stderr
    observe += ["--board", llm.url]
    assert "board join" in str(run_command(*observe).exception)
    key = run_command("join").stdout.strip()
    assert run_command("join").stdout.strip() == key
    assert ObserverState(tmp_path).path.stat().st_mode & 0o077 == 0
    signer, sent = report.verify_envelope(run_command(*observe).stdout_bytes)
    assert (signer, sent.completed, len(llm.requests)) == (key, 50, 50)
