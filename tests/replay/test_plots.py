from xml.etree import ElementTree

import pytest

from modeltap.records import Change, Finding, StreamKey
from modeltap.reporting.plots import drawing as plots


def test_merging_bins_preserves_values():
    series = plots.Series()
    for time in range(16_384):
        series.add_sample(time, time >= 8192, 1)
    assert series.calls_per_bin == 512
    assert [value for _, value in series.get_points()] == [0] * 16 + [1] * 16


def test_a_plot_is_to_scale_and_escapes_its_label():
    change = Change(cause="provider", began=50, responses=2, what="")
    finding = Finding(
        id="f", kind="shape", stream=StreamKey(model="m"), change=change, raised=60, updated=60
    )
    svg = ElementTree.fromstring(
        plots.render_finding_plot([(0, 0), (100, 4)], finding, label='<"&', format_value=str)
    )
    assert svg.get("aria-label") == '<"& over time'
    assert [float(dot.get("cy")) for dot in svg.iter("circle")] == [plots.BOTTOM, plots.TOP]
    marks = {text.text: float(text.get("x")) for text in svg.iter("text")}
    assert marks["raised"] - marks["began"] == pytest.approx((plots.RIGHT - plots.LEFT - 12) / 10)
