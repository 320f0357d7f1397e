from msgspec import structs

from modeltap.exporters.prometheus.finding_metrics import (
    LINGER_SECONDS,
    MAX_SUMMARY_LENGTH,
    FindingMetrics,
)
from modeltap.records import Change, Finding, MetricDelta, StreamKey


def build_finding(name, kind="shape", *, what="it moved", cause="provider", moved=(), **fields):
    change = Change(cause=cause, began=5, responses=1, what=what, moved=moved)
    stream = StreamKey(service=name, upstream="up", model="alias")
    fields = {"raised": 10, "updated": 10, "incident": "first"} | fields
    return Finding(id=name, kind=kind, stream=stream, change=change, **fields)


def collect_samples(name, findings, now=20, metrics=None):
    families = {f.name: f for f in (metrics or FindingMetrics()).collect(findings, now)}
    return [(sample.labels, sample.value) for sample in families[f"modeltap_{name}"].samples]


def test_incident_series_is_stable_when_findings_join_or_update():
    metrics, first = FindingMetrics(), build_finding("first", "model_id", what="a became b")
    labels = {"upstream": "up", "request_model": "alias", "incident": "first"}
    series = [(labels | {"kind": "model_id", "what": "a became b"}, 1)]
    assert collect_samples("incident_open", [first], metrics=metrics) == series
    later = [
        build_finding("second", raised=11),
        build_finding("first", "model_id", what="a became b, c"),
    ]
    assert (
        collect_samples(
            "incident_open", [*later, build_finding("slow", "service")], metrics=metrics
        )
        == series
    )


def test_new_cause_updates_summary():
    metrics = FindingMetrics()
    collect_samples("incident_open", [build_finding("first", cause="unclear")], metrics=metrics)
    [(labels, _)] = collect_samples(
        "incident_open", [build_finding("first", what="anew")], metrics=metrics
    )
    assert labels["what"] == "anew"


def test_closed_incident_is_exported_as_zero_for_an_hour():
    closed = [structs.replace(build_finding("first"), closed=15, outcome="accepted")]
    assert not collect_samples("finding_open", closed)
    assert [value for _, value in collect_samples("incident_open", closed)] == [0]
    assert [value for _, value in collect_samples("finding_began_timestamp_seconds", closed)] == [5]
    for name in "incident_open", "finding_began_timestamp_seconds":
        assert not collect_samples(name, closed, 15 + LINGER_SECONDS)


def test_only_paging_findings_create_incidents():
    assert not collect_samples(
        "incident_open", [build_finding("a", cause="app"), build_finding("b", "fingerprint")]
    )


def test_summary_is_one_bounded_line():
    [(labels, _)] = collect_samples(
        "incident_open", [build_finding("a", what='{{ x }}"\n\x1b' + "y" * 9999)]
    )
    assert labels["what"] == '{{ x }}"  '.ljust(MAX_SUMMARY_LENGTH, "y")


def test_worse_label_is_empty_when_latency_decreases():
    findings = [
        build_finding("a", "service", moved=(MetricDelta("pace", 2, after),)) for after in (4, 1)
    ]
    findings.append(
        build_finding("b", "model_id", moved=(MetricDelta("response_model", "a", "b"),))
    )
    assert [labels["worse"] for labels, _ in collect_samples("finding_open", findings)] == [
        "pace",
        "",
        "",
    ]
