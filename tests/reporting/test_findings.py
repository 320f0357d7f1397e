import json
from typing import get_args

import pytest
from msgspec.structs import replace

from modeltap.records import Cause, Change, Finding, MetricDelta, Outcome, StreamKey
from modeltap.reporting import findings as report

BEGAN = 1_750_000_000
CHANGE = Change(
    cause="provider",
    began=BEGAN,
    responses=1200,
    what="length went from 410 characters to 220 characters",
    moved=(MetricDelta("length", 410, 220),),
    examples=("trace",),
    affected=("segment enterprise",),
)
FINDING = Finding(
    id="f1",
    kind="shape",
    stream=StreamKey(upstream="provider", model="alias", route="support"),
    change=CHANGE,
    raised=BEGAN + 60,
    updated=BEGAN + 3 * 3600,
)
SUMMARY = (
    "Since 2025-06-15 15:06 UTC (1,200 answers in 3 hours) on alias (route support), "
    "length went from 410 characters to 220 characters, mostly for segment enterprise. "
    "Nothing on our side explains it."
)


def test_the_document_is_plain_json():
    assert json.loads(json.dumps(report.build_document(FINDING))) == {
        "what": "length went from 410 characters to 220 characters",
        "stream_calls": None,
        "request_ids": [],
        "id": "f1",
        "kind": "shape",
        "cause": "provider",
        "status": "open",
        "pages": True,
        "incident": "",
        "pinned_to": None,
        "proof": None,
        "elsewhere": None,
        "environment": "",
        "service": "",
        "upstream": "provider",
        "model": "alias",
        "route": "support",
        "summary": SUMMARY,
        "began": "2025-06-15T15:06:40Z",
        "raised": "2025-06-15T15:07:40Z",
        "updated": "2025-06-15T18:06:40Z",
        "closed": None,
        "responses": 1200,
        "moved": [{"name": "length", "before": 410, "after": 220}],
        "affected": ["segment enterprise"],
        "trace_ids": ["trace"],
    }


@pytest.mark.parametrize(
    ("responses", "seconds", "expected"),
    [
        (1, 0, "(1 answer)"),
        (2, -5, "(2 answers in a moment)"),
        (2, 119, "in 119 seconds"),
        (2, 120, "in 2 minutes"),
        (2, 3 * 86400, "in 3 days"),
    ],
)
def test_summary_states_answer_count_and_duration(responses, seconds, expected):
    finding = replace(FINDING, change=replace(CHANGE, responses=responses), updated=BEGAN + seconds)
    assert expected in report.format_summary(finding)


def test_each_cause_has_a_distinct_summary():
    causes = get_args(Cause.__value__)
    findings = (replace(FINDING, change=replace(CHANGE, cause=cause)) for cause in causes)
    assert len(set(map(report.format_summary, findings))) == len(causes)


@pytest.mark.parametrize("kind", ["fingerprint", "service"])
def test_supporting_finding_does_not_claim_a_model_change(kind):
    assert report.format_summary(replace(FINDING, kind=kind)).endswith("no sign of another model.")


@pytest.mark.parametrize("outcome", get_args(Outcome.__value__))
def test_closed_finding_reports_its_outcome(outcome):
    closed = replace(FINDING, closed=0, outcome=outcome)
    assert report.format_log_line(closed).startswith(
        "shape finding f1 closed: alias (route support) "
    )
    document = report.build_document(closed)
    assert (document["status"], document["closed"]) == (outcome, "1970-01-01T00:00:00Z")


def test_log_line_escapes_control_characters():
    line = report.format_log_line(
        replace(FINDING, stream=StreamKey(model="é\nERROR\x1b[2J\u2028\ud800"))
    )
    assert line.isprintable()
    assert r"é\nERROR\x1b[2J\u2028\ud800" in line
