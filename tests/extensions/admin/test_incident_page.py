"""The permanent pages of incidents and findings."""

import html
import re
import shlex
from contextlib import closing

from msgspec import structs

from modeltap.extensions.admin.page import PageView
from modeltap.extensions.admin.page.figures import Figure, FindingEvidence
from modeltap.pipeline.monitor import finding_repository, incident_log
from modeltap.pipeline.store import Store
from modeltap.records import MetricDelta
from tests.extensions.admin.fleet import Fleet
from tests.extensions.admin.test_page import fetch_html, fetch_text
from tests.support.traffic import CHATTY


async def fetch_figures(fleet, path):
    return re.findall(r"<figure>.*?</figure>", await fetch_html(fleet, path), re.S)


async def test_evidence_outlasts_closing_a_restart_and_memory(tmp_path, monkeypatch):
    with closing(Store(tmp_path)) as store:
        fleet = Fleet(store).repoint_alias()
        (finding,) = fleet.monitor.get_findings()
        paths = f"/?incident={finding.id}", f"/?finding={finding.id}"
        expected = [await fetch_figures(fleet, path) for path in paths]
        fleet.accept_findings(actor="primary").send_calls("shop", "alias", "m-2", 40, (0, 0))
    monkeypatch.setattr(finding_repository, "MAX_CLOSED_FINDINGS", 1)
    monkeypatch.setattr(incident_log, "MAX_CLOSED_INCIDENTS", 1)
    with closing(Store(tmp_path)) as store:
        fleet = Fleet(store).repoint_alias("mail", "other").accept_findings()
        fleet.repoint_alias("mail", "third")
        assert finding.id not in {other.id for other in fleet.monitor.get_findings()}
        assert len(expected[0]) == 5
        assert [await fetch_figures(fleet, path) for path in paths] == expected
        text = await fetch_text(fleet, paths[0])
        assert "Closed: alias changed, and the change was accepted" in text
        assert "before by m-1 Answered since by m-2" in text
        assert f"Accepted finding {finding.id} by primary" in text
        assert "Undo accept" in text
        assert "third" not in text
        assert "Closed: alias" in await fetch_text(fleet, f"/?show=incidents&q={finding.id}")


async def test_finding_of_an_evicted_stream_keeps_its_evidence():
    fleet = Fleet(max_streams=1).send_calls("shop", "alias", "m-1", 32, (60_000, 59_000))
    fleet.send_calls("shop", "alias", "m-2", 12, (59_000, 58_000))
    fleet.send_calls("mail", "other", "o-1", 1, (1, 0))
    (finding,) = fleet.monitor.get_findings()
    assert finding.outcome == "expired"
    assert "before by m-1 Answered since by m-2" in await fetch_text(
        fleet, f"/?finding={finding.id}"
    )


async def test_unknown_incident_is_not_found():
    text = await fetch_text(Fleet().repoint_alias(), "/?incident=unknown", status=404)
    assert "There is no incident with this ID" in text


async def test_captions_have_the_numbers_of_the_sentence():
    fleet = Fleet().send_calls("shop", "alias", "m-1", 150, (90, 30))
    fleet.send_calls("shop", "alias", "m-1", 80, (30, 0), CHATTY)
    (finding,) = fleet.monitor.get_findings()
    text = await fetch_text(fleet, f"/?incident={finding.id}")
    clauses = re.findall(r"(\w[\w ]+?) went from (.+?) to (.+?)(?:, | and |$)", finding.change.what)
    assert len(clauses) == 3
    for label, before, after in clauses:
        assert f"{label} {before} → {after}" in text


def test_delta_without_a_series_has_only_before_and_after():
    fleet = Fleet().repoint_alias()
    (finding,) = fleet.monitor.get_findings()
    change = structs.replace(finding.change, moved=(MetricDelta("label_share", 0.1, 0.6),))
    view = PageView(fleet.now, fleet.monitor, {}, "")
    evidence = FindingEvidence(view, structs.replace(finding, change=change))
    assert [*evidence.build_change_figures()] == [Figure("label share", "10%", "60%")]


async def test_pin_command_quotes_names_and_passes_them_as_operands():
    alias = "--remove $(date)'"
    page = await fetch_html(Fleet().repoint_alias(model=alias))
    command = html.unescape(
        re.sub("</?span>", "", re.search('"command whole">(.*?)</code>', page)[1])
    )
    assert shlex.split(command)[-3:] == ["--", alias, "m-1"]
