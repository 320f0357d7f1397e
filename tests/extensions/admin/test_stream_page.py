"""A stream's page."""

from contextlib import closing

import pytest

from modeltap.extensions.admin.page.formatting import format_stream_link
from modeltap.extensions.admin.page.time_range import format_query_time
from modeltap.pipeline.store import Store
from tests.extensions.admin.fleet import Fleet
from tests.extensions.admin.test_page import fetch_html, fetch_text

DAY_MINUTES = 24 * 60


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with closing(Store(tmp_path_factory.mktemp("state"))) as store:
        fleet, stream = Fleet(store), ("shop", "alias", "m-1")
        minutes = 20 * DAY_MINUTES, 10 * DAY_MINUTES
        fleet.send_calls(*stream, 100, minutes, fingerprint="fp_old", backend="host=east")
        yield fleet.send_calls(*stream, 100, (minutes[1], 0), system="Help, and be accurate.")


def get_path(fleet, **query):
    (status,) = fleet.monitor.get_stream_statuses(fleet.now)
    return "/" + format_stream_link(status.stream, query)


async def test_overview_links_to_the_history(fleet):
    assert f'href="{get_path(fleet)[1:]}"' in await fetch_html(fleet)
    text = await fetch_text(fleet, get_path(fleet))
    for expected in (
        "Model IDs m-1 100%",
        "Fingerprints fp_old 50%",
        "Hosts host=east 50%",
        "average length",
        "output tokens per call",
        "the time for a call",
        "the error rate 0%",
        "calls 200",
        "Deploy: a lasting change of the prompt template",
    ):
        assert expected in text


async def test_time_range_selects_the_calls(fleet):
    assert "fp_old" not in await fetch_text(fleet, get_path(fleet, range="7d"))
    start, end = (format_query_time(fleet.now - days * 86400) for days in (18, 12))
    assert "fp_old 100%" in await fetch_text(fleet, get_path(fleet, **{"from": start, "to": end}))


@pytest.mark.parametrize(
    ("start", "end"), [("0001-01-01", "0001-01-02"), ("9999-12-30", "9999-12-31")]
)
async def test_range_without_calls_says_so(fleet, start, end):
    text = await fetch_text(fleet, get_path(fleet, **{"from": start, "to": end}))
    assert "No call is recorded in this range" in text


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"range": "1y"}, "`range` must be one of"),
        ({"from": "yesterday"}, "`from` must be an ISO 8601 time"),
        ({"from": "2026-02-01", "to": "2026-01-01"}, "`from` must be earlier than `to`"),
    ],
)
async def test_invalid_range_is_a_bad_request(fleet, query, expected):
    assert expected in await fetch_text(fleet, get_path(fleet, **query), status=400)
