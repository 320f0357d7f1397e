"""Scheduled probes, with a manual clock and rounds that run in this process."""

from contextlib import closing

import aiohttp
import pytest
from msgspec.structs import replace
from yarl import URL

from modeltap.config.probes import ProbeSettings
from modeltap.config.settings import Settings, load_settings
from modeltap.extensions.probe.job import execute_job
from modeltap.extensions.probe.scheduler import ProbeScheduler
from modeltap.extensions.probe.status import list_statuses
from modeltap.pipeline.monitor import Monitor
from modeltap.pipeline.store import Store
from modeltap.records import Change, StreamKey
from modeltap.records.errors import InputError
from modeltap.service import run_sidecar
from tests.support.llm import MockLlm
from tests.support.observations import DAY, START, build_observation
from tests.support.probes import build_logprob_model
from tests.support.wire import build_head, wait_until

HOUR = 3600


class Harness:
    """It is also the scheduler's job launcher."""

    relay_url = URL("http://127.0.0.1:1")
    run = staticmethod(execute_job)

    def __init__(self, llm, store, directory):
        self.llm, self.now, self._store, self._directory = llm, START, store, directory
        self.monitor = Monitor(notify=lambda finding: None, store=store)
        self.submit_calls(1)
        self.restart_service()

    def restart_service(self, **overrides):
        self.monitor.write_checkpoint(final=True)
        self.monitor = Monitor(notify=lambda finding: None, store=self._store)
        entry = ProbeSettings(
            api="openai",
            endpoint=self.llm.get_endpoint(),
            upstream="provider",
            daily_calls=5000,
            per_minute=1e9,
        )
        settings = Settings(state_dir=self._directory, probes=(replace(entry, **overrides),))
        self.scheduler = ProbeScheduler(settings, self.monitor, self, lambda: self.now)

    def submit_calls(self, count, response_model="a", **fields):
        for _ in range(count):
            self.now += 1
            observation = build_observation(response_model, time=self.now, **fields)
            self.monitor.process_observation(observation)

    def run_rounds(self, count, offset=0, seconds=HOUR):
        self.llm.answer = build_logprob_model(offset)
        for _ in range(count):
            self.now += seconds
            self.scheduler.poll_schedule()
            self.scheduler.poll_schedule()  # applies the result

    def list_findings(self):
        return [finding for finding in self.monitor.get_findings() if finding.kind == "probe"]

    def get_status(self):
        statuses = list_statuses(self.scheduler, self.now)
        return next(status for status in statuses if status.model == "alias")


@pytest.fixture
def harness(tmp_path):
    with MockLlm() as llm, closing(Store(tmp_path)) as store:
        yield Harness(llm, store, tmp_path)


def test_notice_becomes_a_page_survives_a_restart_and_is_accepted(harness):
    harness.run_rounds(9)
    harness.run_rounds(2, offset=0.3)
    (notice,) = harness.list_findings()
    assert (notice.change.cause, notice.incident) == ("unclear", "")
    harness.restart_service()
    harness.run_rounds(1, offset=0.3)
    (finding,) = harness.list_findings()
    assert (finding.id, finding.incident, finding.closed) == (notice.id, notice.id, None)
    assert harness.monitor.accept_finding(finding.id, harness.now).outcome == "accepted"
    harness.run_rounds(3, offset=0.3)
    assert [finding.outcome for finding in harness.list_findings()] == ["accepted"]
    assert harness.get_status().verdict == "stable"


def test_finding_joins_the_incident_of_live_traffic_and_closes_on_return(harness):
    harness.submit_calls(100)
    harness.run_rounds(3)
    harness.submit_calls(20, "b")
    harness.run_rounds(2, offset=0.3)
    paging = [finding for finding in harness.monitor.get_findings() if finding.pages]
    assert {finding.kind for finding in paging} == {"model_id", "probe"}
    assert len({finding.incident for finding in paging}) == 1
    harness.run_rounds(2)
    assert [finding.outcome for finding in harness.list_findings()] == ["returned"]


def test_unclear_finding_starts_one_early_round(harness):
    harness.submit_calls(300)
    harness.run_rounds(1)
    harness.run_rounds(1, seconds=700)
    assert harness.get_status().round == 1
    harness.submit_calls(1, "stray")
    harness.submit_calls(1)
    assert [finding.change.cause for finding in harness.monitor.get_findings()] == ["unclear"]
    harness.run_rounds(2, seconds=700)
    assert harness.get_status().round == 2


def test_daily_budget_survives_a_restart(harness):
    harness.submit_calls(1, model="other")
    for _ in range(2):
        harness.restart_service(daily_calls=1400)
        harness.run_rounds(1, seconds=60)
    assert {request.model for request in harness.llm.requests} == {"alias"}
    harness.run_rounds(1, seconds=DAY)
    assert {request.model for request in harness.llm.requests} == {"alias", "other"}


def test_models_of_other_upstreams_are_not_probed(harness):
    harness.restart_service(upstream="")
    harness.run_rounds(1)
    assert harness.llm.requests == []


def test_malformed_setting_is_rejected():
    with pytest.raises(InputError, match="bad setting 'probes'"):
        load_settings({}, {"MODELTAP_PROBES": "[{"})


async def test_sidecar_probes_with_its_own_key_and_shows_the_result(start_sidecar, monkeypatch):
    monkeypatch.setenv("PROBE_KEY", "probe-key")
    with MockLlm(build_logprob_model()) as llm:
        entry = ProbeSettings(
            api="openai",
            endpoint=llm.get_endpoint(),
            key_env="PROBE_KEY",
            daily_calls=5000,
            per_minute=1e9,
        )
        sidecar = await start_sidecar(llm.url, probes=(entry,))
        body = b'{"model": "alias", "messages": [{"role": "user", "content": "Hi"}]}'
        headers = "Host: 127.0.0.1", "Authorization: Bearer app-key", f"Content-Length: {len(body)}"
        await sidecar.send_request(
            build_head("POST /v1/chat/completions HTTP/1.1", *headers) + body
        )

        async def get_round_number():
            return sum(s["round"] for s in (await sidecar.request_admin("GET /api/probes")).json())

        await wait_until(get_round_number)
    assert await sidecar.get_metric_total("modeltap_probe_rounds_total", verdict="learning") == 1
    assert b"round 1: 81 calls" in (await sidecar.request_admin("GET /")).body
    assert {r.headers["authorization"] for r in llm.requests[1:]} == {"Bearer probe-key"}


async def test_probe_incident_is_shown_and_expires_without_the_setting(upstream, tmp_path):
    settings = Settings(upstream=(str(upstream.url),), port=0, admin_port=0, state_dir=tmp_path)
    change = Change(cause="provider", began=START, responses=60, what="the first tokens shifted")
    async with run_sidecar(settings, settings.get_upstream_urls()) as service:
        service.monitor.report_probe_verdict(StreamKey(upstream="up", model="m"), change, START)
        (finding,) = service.monitor.get_findings()
        for query in {}, {"finding": finding.id}:
            async with aiohttp.request("GET", service.admin_url, params=query) as response:
                assert "the first tokens shifted" in await response.text()
    async with run_sidecar(settings, settings.get_upstream_urls()) as service:
        assert [finding.outcome for finding in service.monitor.get_findings()] == ["expired"]
