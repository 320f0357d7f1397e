"""`make e2e-rules`: promtool and amtool on collectors/, and a lint of it and of dashboards/."""

import json
import re
import subprocess
from collections import Counter
from itertools import product
from pathlib import Path

import yaml

from dashboards import generate
from e2e import dashboards
from e2e.components import ROOT, check_condition, create_output_directory
from e2e.observability import (
    ALERTMANAGER,
    PROMETHEUS,
    PROMETHEUS_VERSION,
    install_prometheus_program,
    load_rules,
)


def run_command(*argv: object) -> str:
    result = subprocess.run(list(map(str, argv)), capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"FAIL: {argv[0]} {argv[1]}\n{result.stdout}{result.stderr}")
    return result.stdout


def check_alerts(promtool: str, amtool: str) -> None:
    tests = sorted(PROMETHEUS.parent.glob("tests/*.yaml"))
    check_condition(
        run_command(promtool, "check", "config", "--lint-fatal", PROMETHEUS), "the rules are valid"
    )
    check_condition(run_command(promtool, "test", "rules", *tests), "their tests pass")
    check_condition(
        run_command(amtool, "check-config", ALERTMANAGER), "the Alertmanager example is valid"
    )

    tested = {
        (case["alertname"], bool(case["exp_alerts"]))
        for path in tests
        for test in yaml.safe_load(path.read_text())["tests"]
        for case in test.get("alert_rule_test", ())
    }
    runbooks = (ROOT / "docs/runbooks.md").read_text()
    paging_alerts = set()
    for rule in (rule for rule in load_rules() if "alert" in rule):
        name, link = rule["alert"], rule["annotations"]["runbook"]
        has_runbook = link.endswith(f"#{name.lower()}") and f"\n## {name}\n" in runbooks
        has_tests = {(name, True), (name, False)} <= tested
        check_condition(
            has_runbook and has_tests, f"{name} has a runbook, and firing and quiet tests"
        )
        labels = f"alertname={name}", f"severity={rule['labels']['severity']}"
        if "pager" in run_command(
            amtool, "config", "routes", "test", "--config.file", ALERTMANAGER, *labels
        ):
            paging_alerts.add(name)
    check_condition(
        paging_alerts
        == {
            "ModeltapModelIdChanged",
            "ModeltapShapeShifted",
            "ModeltapTokenUsageChanged",
            "ModeltapRelayDown",
        },
        "only incidents and a dead relay page",
    )


def check_dashboards(promtool: str, directory: Path) -> None:
    for path, text in generate.render_dashboards().items():
        check_condition(
            path.read_text() == text, f"{path.name} matches the output of dashboards/generate.py"
        )
    queries = []
    for path, dashboard in dashboards.load_dashboards().items():
        queries += [query for _, query in dashboards.iterate_queries(dashboard, {})]
        cells = Counter(
            cell
            for position in (panel["gridPos"] for panel in dashboard["panels"])
            for cell in product(
                range(position["x"], position["x"] + position["w"]),
                range(position["y"], position["y"] + position["h"]),
            )
        )
        height = max(y for _, y in cells) + 1
        is_tiled = cells == Counter(product(range(24), range(height)))
        check_condition(is_tiled, f"the panels of {path.name} leave no gap and do not overlap")
    rules = [{"record": f"query{n}", "expr": query} for n, query in enumerate(queries)]
    rule_file = directory / "dashboards.json"
    rule_file.write_text(json.dumps({"groups": [{"name": "dashboards", "rules": rules}]}))
    check_condition(
        run_command(promtool, "check", "rules", rule_file), f"all {len(queries)} queries are PromQL"
    )


def check_pipelines() -> None:
    """Check that each file defines exactly the components that it uses. No Collector runs."""
    for path in sorted(ROOT.glob("collectors/otel/*.yaml")):
        config = yaml.safe_load(path.read_text())
        service = config.pop("service")
        used = {
            (kind, name)
            for part in (service, *service.pop("pipelines").values())
            for kind, names in part.items()
            for name in names
        }
        defined = {(kind, name) for kind, names in config.items() for name in names}
        check_condition(used == defined, f"{path.name} uses exactly the components that it defines")


def main() -> None:
    promtool = install_prometheus_program("promtool", "prometheus")
    print(re.sub(r" \(.*", "", run_command(promtool, "--version"), flags=re.DOTALL))
    check_alerts(promtool, install_prometheus_program("amtool", "prometheus-alertmanager"))
    check_dashboards(promtool, create_output_directory(f"e2e-rules{PROMETHEUS_VERSION}"))
    check_pipelines()


if __name__ == "__main__":
    main()
