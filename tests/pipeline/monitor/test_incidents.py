from contextlib import closing
from itertools import count

from msgspec import structs

from modeltap.pipeline.monitor.detector_sets import StoredStream
from modeltap.pipeline.monitor.finding_repository import FindingRepository
from modeltap.pipeline.monitor.incidents import get_lead_findings
from modeltap.pipeline.store import Store
from modeltap.records import BoardCorroboration, CanaryResult, Change, StreamKey
from tests.support.observations import MonitorHarness, build_observation


class RepositoryHarness:
    """Records changes directly in a repository, one second apart."""

    def __init__(self):
        self.repository, self._detector_sets, self._clock = FindingRepository(()), {}, count(100)

    def report_change(self, detector, service="a", *, cause="provider", began=None, **key):
        key = StreamKey(service=service, **{"upstream": "up", "model": "alias"} | key)
        detector_set, now = (
            self._detector_sets.setdefault(key, StoredStream(key)),
            next(self._clock),
        )
        change = Change(cause=cause, began=began or now, responses=1, what="it moved")
        observation = structs.replace(build_observation(time=now), stream=key)
        self.repository.record_change(detector_set, detector, change, observation)
        return detector_set.open[detector]

    def close(self, finding_id):
        self.repository.close_finding(finding_id, "returned", next(self._clock))

    def get_lead_ids(self):
        return {
            name: lead.id
            for name, lead in get_lead_findings(self.repository.findings.values()).items()
        }

    def get_incidents(self, *ids):
        return [self.repository.findings[finding_id].incident for finding_id in ids]


def test_services_and_kinds_share_an_incident_and_models_and_upstreams_do_not():
    harness = RepositoryHarness()
    first = harness.report_change("answering")
    joined = (
        harness.report_change("shape"),
        harness.report_change("shape", "b", route="faq", environment="test"),
    )
    apart = [
        harness.report_change("shape", model="other"),
        harness.report_change("shape", upstream="other"),
    ]
    assert harness.get_incidents(first, *joined, *apart) == [first, first, first, *apart]
    assert [finding.incident for finding in harness.repository.pending_events][:3] == [first] * 3


def test_incident_stays_open_while_any_paging_finding_is_open():
    harness = RepositoryHarness()
    first, second = harness.report_change("shape"), harness.report_change("shape", "b")
    evidence = harness.report_change("pace")
    harness.close(first)
    third = harness.report_change("shape", "c")
    assert harness.get_lead_ids() == {first: second}
    harness.close(second)
    harness.close(third)
    assert harness.get_lead_ids() == {first: third}
    later = harness.report_change("shape", "d")
    assert harness.get_incidents(third, later, evidence) == [first, later, later]


def test_evidence_attaches_from_before_and_after_and_makes_no_incident_alone():
    harness = RepositoryHarness()
    harness.close(closed_earlier := harness.report_change("errors"))
    harness.close(closed_recently := harness.report_change("first_chunk"))
    before = harness.report_change("fingerprints")
    assert harness.get_incidents(before) == [""]
    harness.repository.unsaved.clear()
    first = harness.report_change(
        "shape", began=harness.repository.findings[closed_recently].raised
    )
    after = harness.report_change("pace", "b")
    assert harness.get_incidents(closed_earlier, closed_recently, before, after) == [
        "",
        first,
        first,
        first,
    ]
    assert {closed_recently, before} <= harness.repository.unsaved.keys()


def test_finding_joins_incident_when_cause_becomes_provider():
    harness = RepositoryHarness()
    first, unclear = (
        harness.report_change("shape"),
        harness.report_change("shape", "b", cause="unclear"),
    )
    assert harness.get_incidents(unclear) == [""]
    harness.report_change("shape", "b")
    harness.report_change("shape", "b")
    assert harness.get_incidents(unclear) == [first]


def test_incident_survives_restart(tmp_path):
    with closing(Store(tmp_path)) as store:
        harness = (
            MonitorHarness(store=store)
            .submit_responses("a" * 25 + "bbbbb")
            .submit_responses("a" * 25, route="slow")
        )
        harness.monitor.write_checkpoint()
    with closing(Store(tmp_path)) as store:
        harness.start(store=store)
        harness.submit_responses("bbbbb", route="slow")
    later, first = harness.monitor.get_findings()
    assert later.incident == first.incident == first.id


def test_superseding_finding_continues_the_incident():
    harness = MonitorHarness().submit_responses("a" * 25 + "b" * 300 + "c" * 5)
    assert harness.model_id_transitions == ["provider", "superseded", "provider"]
    assert {finding.incident for finding in harness.events} == {harness.events[0].id}


def test_corroboration_emits_event_only_when_count_increases():
    harness = RepositoryHarness()
    finding_id, repository = harness.report_change("shape"), harness.repository
    for agreeing, watching in (0, 5), (2, 5), (2, 6), (1, 6):
        observation = BoardCorroboration(
            model="m", organisations=agreeing, watching=watching, alert=False, without_us=True
        )
        repository.set_corroboration(repository.findings[finding_id], observation)
    assert [f.elsewhere and f.elsewhere.organisations for f in repository.pending_events] == [
        None,
        2,
    ]


def test_reopened_finding_is_not_evicted(monkeypatch):
    monkeypatch.setattr("modeltap.pipeline.monitor.finding_repository.MAX_CLOSED_FINDINGS", 1)
    harness = RepositoryHarness()
    harness.close(reopened := harness.report_change("shape", cause="unclear"))
    harness.repository.set_cause(
        reopened, "provider", CanaryResult(canary="c", verdict="DRIFT", summary="", time=1)
    )
    harness.close(harness.report_change("shape", "b"))
    assert harness.repository.findings[reopened].closed is None
