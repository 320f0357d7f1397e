"""The generated pages are current, and the hand-written ones match the code."""

import re

import pytest
import yaml

from modeltap.features.statistics import STATISTICS
from tests.docs.manual import PAGES, ROOT, find_table_keys
from tools.generate_reference import GENERATORS, OUTPUT_DIRECTORY, render_page


@pytest.mark.parametrize("name", GENERATORS)
def test_generated_page_is_current(name):
    assert (OUTPUT_DIRECTORY / name).read_text() == render_page(name), "run `make docs`"


def test_documented_metrics_exist():
    pattern = re.compile(r"\bmodeltap_\w*[a-z]\b")
    generated = re.findall(r"^- `(\w+)", (OUTPUT_DIRECTORY / "metrics.md").read_text(), re.M)
    documented = {name for page in PAGES for name in pattern.findall(page.read_text())}
    assert documented == set(generated)


def test_statistics_are_documented():
    names = {statistic.name for statistic in STATISTICS}
    assert names <= find_table_keys(OUTPUT_DIRECTORY / "findings.md")


def test_each_alert_has_a_runbook_that_states_its_severity_and_delay():
    groups = yaml.safe_load((ROOT / "collectors/prometheus/alerts.yaml").read_text())["groups"]
    rules = {rule["alert"]: rule for group in groups for rule in group["rules"]}
    text = (ROOT / "docs/runbooks.md").read_text()
    openings = dict(re.findall(r"^## (Modeltap\w+)\n\n(\w+(?:, after \d+)?)", text, re.M))
    assert openings == {
        name: rule["labels"]["severity"].title()
        + (f", after {rule['for'].removesuffix('m')}" if "for" in rule else "")
        for name, rule in rules.items()
    }


def test_layers_are_documented():
    package = ROOT / "sidecar/modeltap"
    actual = {path.stem for path in package.glob("[a-z]*") if path.suffix in ("", ".py")}
    assert actual - find_table_keys(ROOT / "CONTRIBUTING.md") == set()
