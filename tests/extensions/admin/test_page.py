"""The status page's HTML. `make e2e-page` tests it in a browser."""

import html
import re
import subprocess
import sys
import time

import pytest
from aiohttp import web
from prometheus_client import Counter

from modeltap.extensions.admin.page.formatting import format_stream_link
from modeltap.extensions.admin.page.page import TEMPLATES
from modeltap.pipeline.admin_section import AdminSection
from modeltap.records.incident import TimelineEntry
from tests.extensions.admin.fleet import Fleet
from tests.support.observations import build_observation


async def fetch_html(fleet, path="/", status=200, **options):
    async with fleet.open_client(**options) as client, client.get(path) as response:
        assert response.status == status
        return await response.text()


async def fetch_text(fleet, path="/", **options):
    main = re.search(r"<main.*</main>", await fetch_html(fleet, path, **options), re.S)[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", main)).split())


@pytest.mark.parametrize(
    ("calls", "minutes", "headline", "detail"),
    [
        (0, (1, 0), "Nothing is being watched", "No call has been answered"),
        (20, (9, 0), "Too early to tell", "20 of 60 answers"),
        (80, (9, 0), "No change found", "judged on 1 of 1 stream"),
        (80, (99, 90), "Nothing is being watched", "1 stale stream"),
    ],
)
async def test_no_change_headline_requires_a_judged_stream(calls, minutes, headline, detail):
    text = await fetch_text(Fleet().send_calls("shop", "alias", "m-1", calls, minutes))
    assert text.startswith(headline)
    assert detail in text


async def test_incident_is_rendered_once_with_services_ids_traces_and_plots():
    fleet = Fleet().repoint_alias("shop").repoint_alias("mail")
    text = await fetch_text(fleet)
    assert text.startswith("alias has changed on the provider’s side")
    for part in (
        "1 open incident ",
        "2 services mail (prod) shop (prod)",
        "Accept all 2",
        "before by m-1 Answered since by m-2",
        "answers from m-2 m-1 → m-2",
        "modeltap pin alias m-1 --url http://127.0.0.1:",
        "modeltap canary investigate --snapshot=m-1",
        "Runbook",
    ):
        assert part in text
    assert any(finding.change.examples[0] in text for finding in fleet.monitor.get_findings())


async def test_non_paging_finding_has_separate_section_and_plots():
    fleet = Fleet().send_calls("shop", "alias", "m-1", 150, (60, 30))
    fleet.send_calls("shop", "alias", "m-1", 100, (30, 0), errors=0.6)
    text = await fetch_text(fleet)
    assert text.startswith("Speed or errors have changed")
    assert "Findings that page no one" in text
    assert "Open incidents" not in text
    (finding,) = fleet.monitor.get_findings()
    assert re.search(
        r"error rate \d% → [567]\d%", await fetch_text(fleet, f"/?finding={finding.id}")
    )


async def test_an_accepted_finding_is_listed_as_closed():
    fleet = Fleet().repoint_alias()
    (finding,) = fleet.monitor.get_findings()
    fleet.monitor.accept_finding(finding.id, finding.updated)
    assert re.search("Closed findings .* accepted", await fetch_text(fleet))
    assert "which was accepted" in await fetch_text(fleet, f"/?finding={finding.id}")
    assert "There is no finding with this ID" in await fetch_text(
        fleet, "/?finding=unknown", status=404
    )


async def test_unanalysed_calls_are_reported():
    fleet = Fleet()
    lost = Counter("modeltap_unanalysed", "", ["reason"], registry=fleet.registry)
    lost.labels("unknown_api").inc(7)
    Counter("modeltap_hub_missing", "", registry=fleet.registry).inc(2)
    refused = Counter("modeltap_hub_refused", "", ["reason"], registry=fleet.registry)
    for reason in "busy", "unauthorised":
        refused.labels(reason).inc(3)
    text = await fetch_text(fleet)
    assert re.search("refused what was sent to it 3 times since .* 3 unauthorised", text)
    assert "9 calls not analysed since" in text
    assert "7 to an API that modeltap does not read, 2 that never reached the hub." in text


async def test_long_lists_are_truncated_filterable_and_expandable():
    fleet = Fleet()
    for number in range(40):
        fleet.send_calls(f"service-{number:02}", "alias", "m-1", 1, (1, 0))
    for path, count in ("/", 30), ("/?show=streams", 40), ("/?q=SERVICE-3+alias", 10):
        assert len(set(re.findall(r"service-\d\d", await fetch_text(fleet, path)))) == count


@pytest.mark.parametrize("tag", ["provider", "changed", "model_id"])
async def test_filter_matches_tags(tag):
    fleet = Fleet().repoint_alias("shop").send_calls("mail", "other", "o-1", 5, (1, 0))
    text = await fetch_text(fleet, f"/?q={tag}")
    assert "Open incidents" in text
    streams = text.partition("Calls left out")[2]
    assert "shop" in streams
    assert "mail" not in streams


async def test_untrusted_names_are_escaped():
    name = "\"'><img/src=x>{{7*7}}"
    fleet = (
        Fleet()
        .send_calls(name, name, name, 32, (9, 5))
        .send_calls(name, name, name + "2", 12, (5, 0))
    )
    finding = fleet.monitor.get_findings()[0]
    note = TimelineEntry(time=fleet.now, action="noted", actor=name, text=name, link=name)
    fleet.monitor.incidents.add_entry(finding.incident, note)
    for path in (
        "/",
        f"/?finding={finding.id}",
        f"/?incident={finding.incident}",
        "/" + format_stream_link(finding.stream),
        "/?q=\"'><img/src=x>",
    ):
        page = await fetch_html(fleet, path)
        assert "<img" not in page
        assert name in html.unescape(page)


async def test_extra_section_is_rendered_and_its_routes_require_token():
    async def handle_post(request):
        return web.Response()

    rendered_views = []
    section = AdminSection(
        TEMPLATES / "closed.html",
        lambda view: rendered_views.append(view) or {},
        [web.post("/new", handle_post)],
    )
    async with Fleet().open_client(token="right", sections=[section]) as client:
        assert (await client.get("/")).status == 200
        assert (await client.post("/new")).status == 403
        assert (await client.post("/new", headers={"Authorization": "Bearer right"})).status == 200
    assert len(rendered_views) == 1


def test_admin_server_without_monitor_imports_no_detector():
    program = (
        "import sys; from modeltap.extensions.admin import AdminServer\n"
        "AdminServer(None, None, is_ready=bool, token=None, loopback=True).build_application()\n"
        "assert not {'modeltap.pipeline.monitor', 'river', 'jinja2'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("calls_with_content", [0, 80])
async def test_stream_without_content_names_its_missing_detectors(calls_with_content):
    fleet = Fleet()
    for unread in [""] * calls_with_content + ["no_content"] * 30:
        fleet.monitor.process_observation(
            build_observation(unread=unread, source="openllmetry", time=time.time())
        )
    text = await fetch_text(fleet)
    assert text.startswith("Only metadata is being judged on 1 stream")
    assert "TRACELOOP_TRACE_CONTENT=true" in text
    async with fleet.open_client() as client, client.get("/api/streams") as response:
        (stream,) = await response.json()
    assert {"shape", "defects"} <= set(stream["missing_detectors"])
    assert stream["content_setting"] == "TRACELOOP_TRACE_CONTENT=true"
