"""The dashboards' queries, with variables interpolated as in Grafana."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from string import Template
from typing import Any

from e2e.components import ROOT

INTERVALS = {"__rate_interval": "10m", "__range": "1h"}


def load_dashboards() -> dict[Path, dict[str, Any]]:
    return {path: json.loads(path.read_text()) for path in sorted(ROOT.glob("dashboards/*.json"))}


def iterate_queries(
    dashboard: dict[str, Any], selected_values: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    """Yield (location, PromQL). A variable missing from `selected_values` matches everything."""
    variables = [item for item in dashboard["templating"]["list"] if item["type"] == "query"]
    values = INTERVALS | {
        item["name"]: selected_values.get(item["name"], ".*") for item in variables
    }
    templates = [(item["name"], item["expr"]) for item in dashboard["annotations"]["list"]]
    for panel in dashboard["panels"]:
        templates += [(panel["title"], target["expr"]) for target in panel.get("targets", ())]
    for item in variables:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", item["query"]).groups()
        templates.append(
            (item["name"], f"count by ({label}) ({series} unless on ({label}) vector(1))")
        )
    for location, query in templates:
        yield f"{dashboard['title']}: {location}", Template(query).substitute(values)
