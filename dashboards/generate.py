"""Generate the dashboards in this directory: `python -m dashboards.generate`."""

import json
from pathlib import Path

OUTPUT_DIRECTORY = Path(__file__).parent
SOURCE = {"type": "prometheus", "uid": "${datasource}"}
MODEL = 'upstream=~"$upstream", request_model=~"$model"'
STREAM = f'{MODEL}, environment=~"$environment", service=~"$service"'
PROCESS = 'job=~"$job", instance=~"$instance"'
STATISTICS = {
    "length": ("Characters per answer", "short"),
    "refusals": ("Refusals", "percentunit"),
    "hedges": ("Hedges per 100 sentences", "short"),
    "direct_openings": ("Direct openings", "percentunit"),
    "list_items": ("List items per answer", "short"),
    "truncation": ("Cut off at the token limit", "percentunit"),
}
TO_MODEL = {
    "title": "Open this model",
    "url": "/d/modeltap-model?${__url_time_range}&${datasource:queryparam}"
    "&var-upstream=${__data.fields.upstream:percentencode}"
    "&var-model=${__data.fields.request_model:percentencode}",
}


def build_rate_query(metric, by="", selector=STREAM):
    return f"sum by ({by}) (rate(modeltap_{metric}{{{selector}}}[$__rate_interval]))"


def build_error_ratio_query(by):
    """The query returns 0, not a gap, while all calls succeed."""
    calls = build_rate_query("requests_total", by)
    errors = build_rate_query("errors_total", by, f'{STREAM}, error_type!="client_disconnected"')
    return f"({errors} or 0 * {calls}) / ({calls} > 0)"


def build_quantile_query(quantile, metric, by):
    buckets = build_rate_query(f"{metric}_seconds_bucket", f"le, {by}")
    return f"histogram_quantile({quantile}, {buckets})"


def build_statistic_query(name, by="response_model", family="shape", label="statistic"):
    selector = f'{STREAM}, {label}=~"{name}"'
    numerator, denominator = (
        build_rate_query(f"{family}_{part}_total", by, selector)
        for part in ("numerator", "denominator")
    )
    return f"{numerator} / ({denominator} > 0)"


def build_panel(kind, title, description, queries, defaults, options, **target):
    targets = [
        {"refId": chr(65 + n), "datasource": SOURCE, "expr": expr, "legendFormat": legend, **target}
        for n, (legend, expr) in enumerate(queries.items())
    ]
    return {
        "type": kind,
        "title": title,
        "description": description,
        "datasource": SOURCE,
        "targets": targets,
        "fieldConfig": {"defaults": defaults, "overrides": []},
        "options": options,
    }


def build_graph(title, description, unit, queries, stacked=False):
    style = {"fillOpacity": 60 if stacked else 8, "showPoints": "auto", "axisSoftMin": 0}
    style["stacking"] = {"mode": "normal" if stacked else "none"}
    defaults = {"unit": unit, "color": {"mode": "palette-classic"}, "custom": style}
    legend = {"showLegend": True, "displayMode": "list", "placement": "bottom"}
    options = {"legend": legend, "tooltip": {"mode": "multi", "sort": "desc"}}
    return build_panel("timeseries", title, description, queries, defaults, options)


def build_stat(title, description, expr, alarm_color="", unit="short"):
    """Values of 1 or more are shown in `alarm_color`."""
    steps = [
        {"color": "text", "value": None},
        *([{"color": alarm_color, "value": 1}] if alarm_color else []),
    ]
    defaults = {"unit": unit, "thresholds": {"mode": "absolute", "steps": steps}}
    options = {"graphMode": "none", "colorMode": "value", "reduceOptions": {"calcs": ["last"]}}
    return build_panel("stat", title, description, {title: expr}, defaults, options, instant=True)


def build_table(title, description, columns, series, value_title=""):
    """Build a table with one row per series. The value is hidden unless `value_title` is set."""
    expr = f"max by ({', '.join(columns)}) ({series})"
    result = build_panel(
        "table", title, description, {"": expr}, {}, {}, instant=True, format="table"
    )
    order = {
        "excludeByName": {"Time": True, "Value": not value_title},
        "indexByName": {name: n for n, name in enumerate([*columns, "Value"])},
        "renameByName": {"Value": value_title},
    }
    settings = {name: ("custom.width", 140) for name in columns if name != "what"}
    settings |= {"request_model": ("links", [TO_MODEL]), "began": ("unit", "dateTimeAsIso")}
    result["fieldConfig"]["overrides"] = [
        {
            "matcher": {"id": "byName", "options": name},
            "properties": [{"id": key, "value": property_value}],
        }
        for name, (key, property_value) in settings.items()
        if name in (*columns, value_title)
    ]
    return result | {"transformations": [{"id": "organize", "options": order}]}


def build_variable(name, series, label="", include_all=True):
    """Variables are multi-valued, because Grafana then escapes them for regular expressions."""
    return {
        "type": "query",
        "name": name,
        "label": name.capitalize(),
        "datasource": SOURCE,
        "query": f"label_values({series}, {label or name})",
        "refresh": 2,
        "sort": 1,
        "multi": True,
        "includeAll": include_all,
        "allValue": ".*",
        "current": {"text": ["All"], "value": ["$__all"]} if include_all else {},
    }


def build_annotations(selector):
    start_metric = "modeltap_finding_began_timestamp_seconds"
    paging = f'{start_metric}{{{selector}kind!~"fingerprint|service", cause="provider"}}'
    others = f'{start_metric}{{{selector}kind!=""}} unless {paging}'
    return [
        {
            "name": name,
            "datasource": SOURCE,
            "enable": True,
            "iconColor": colour,
            "expr": f"1000 * min by (id, request_model, service, kind, cause, what) ({series})",
            "step": "60s",
            "useValueForTime": True,
            "titleFormat": "{{request_model}}",
            "textFormat": "{{what}}",
            "tagKeys": "kind,cause,service",
        }
        for name, colour, series in [("Paging findings", "red", paging), ("Others", "blue", others)]
    ]


def build_dashboard(name, title, variables, selector, rows):
    """Each item of `rows` is a heading, or a list of panels of equal width."""
    panels, y = [], 0
    for row in rows:
        if isinstance(row, str):
            row = [{"type": "row", "title": row, "collapsed": False, "panels": []}]
        width, height = 24 // len(row), {"row": 1, "stat": 4}.get(row[0]["type"], 8)
        for n, item in enumerate(row):
            position = {"x": n * width, "y": y, "w": width, "h": height}
            panels.append({"id": len(panels) + 1, "gridPos": position, **item})
        y += height
    source = {"type": "datasource", "name": "datasource", "label": "Source", "query": "prometheus"}
    return {
        "uid": f"modeltap-{name}",
        "title": f"modeltap / {title}",
        "tags": ["modeltap"],
        "schemaVersion": 39,
        "graphTooltip": 1,
        "time": {"from": "now-24h", "to": "now"},
        "refresh": "1m",
        "links": [{"type": "dashboards", "tags": ["modeltap"], "keepTime": True}],
        "templating": {"list": [source, *variables]},
        "annotations": {"list": build_annotations(selector)},
        "panels": panels,
    }


def build_model_variables(include_all):
    return [
        build_variable("upstream", "modeltap_requests_total"),
        build_variable(
            "model", 'modeltap_requests_total{upstream=~"$upstream"}', "request_model", include_all
        ),
        build_variable("environment", "modeltap_stream_state"),
        build_variable("service", f"modeltap_stream_state{{{MODEL}}}"),
    ]


def build_findings_table():
    return build_table(
        "Open findings",
        "`what` is as it was first told. The status page has the current figures.",
        ["request_model", "upstream", "service", "route", "kind", "cause", "what", "id"],
        f"1000 * modeltap_finding_began_timestamp_seconds{{{STREAM}}}"
        " and on (id) modeltap_finding_open",
        "began",
    )


def build_token_panels():
    columns = ["request_model", "upstream", "service", "type"]
    increase = f"increase(modeltap_tokens_total{{{STREAM}}}[$__range])"
    return [
        build_graph(
            "Tokens a second, by type",
            "Input includes cached tokens, and output includes reasoning tokens.",
            "short",
            {"{{type}}": build_rate_query("tokens_total", "type")},
        ),
        build_graph(
            "Tokens a second, by service",
            "Input and output.",
            "short",
            {
                "{{service}}": build_rate_query(
                    "tokens_total", "service", f'{STREAM}, type=~"input|output"'
                )
            },
            stacked=True,
        ),
        build_table(
            "Token usage",
            "In the selected time range.",
            columns,
            f"round(sum by ({', '.join(columns)}) ({increase}))",
            "tokens",
        ),
    ]


def build_fleet_dashboard():
    def count_streams(state):
        return f'count(modeltap_stream_state{{{STREAM}, state="{state}"}}) or vector(0)'

    by, legend = "upstream, request_model", "{{request_model}} at {{upstream}}"
    return build_dashboard(
        "fleet",
        "Fleet",
        build_model_variables(True),
        f"{STREAM}, ",
        [
            [
                build_stat(
                    "Models with an incident",
                    "The provider changed them.",
                    f"count(count by ({by}) (modeltap_incident_open{{{MODEL}}} == 1)) or vector(0)",
                    "red",
                ),
                build_stat(
                    "Open findings",
                    "Of every kind and cause.",
                    f"count(modeltap_finding_open{{{STREAM}}}) or vector(0)",
                    "orange",
                ),
                build_stat(
                    "Streams watched", "Their shape is being judged.", count_streams("watching")
                ),
                build_stat(
                    "Streams learning", "Too few answers so far.", count_streams("learning")
                ),
                build_stat(
                    "Streams stale",
                    "Silent for longer than is usual.",
                    count_streams("stale"),
                    "orange",
                ),
                build_stat(
                    "Calls",
                    "In these streams.",
                    build_rate_query("stream_calls_total", selector=STREAM),
                    unit="reqps",
                ),
            ],
            [build_findings_table()],
            "Models",
            [
                build_graph(
                    "Calls",
                    "Failed ones included.",
                    "reqps",
                    {legend: build_rate_query("requests_total", by)},
                ),
                build_graph(
                    "Errors",
                    "The share of calls that failed.",
                    "percentunit",
                    {legend: build_error_ratio_query(by)},
                ),
                build_graph(
                    "Latency, 95th percentile",
                    "To the last byte.",
                    "s",
                    {legend: build_quantile_query(0.95, "request_duration", by)},
                ),
            ],
            [
                build_graph(
                    "Characters per answer",
                    "A step here often comes with a finding.",
                    "short",
                    {legend: build_statistic_query("length", by)},
                ),
                build_graph(
                    "Output tokens a second",
                    "Reasoning included.",
                    "short",
                    {legend: build_rate_query("tokens_total", by, f'{STREAM}, type="output"')},
                ),
            ],
            "Tokens",
            build_token_panels(),
            "Streams",
            [
                build_table(
                    "Streams",
                    "Calls since each was first seen.",
                    ["request_model", "upstream", "environment", "service", "route", "state"],
                    f"modeltap_stream_state{{{STREAM}}}"
                    " * ignoring (state) group_left modeltap_stream_calls_total",
                    "calls",
                ),
            ],
        ],
    )


def build_model_dashboard():
    def build_latency_queries(metric):
        return {
            f"{name} of {{{{response_model}}}}": build_quantile_query(
                quantile, metric, "response_model"
            )
            for name, quantile in [("median", 0.5), ("p95", 0.95)]
        }

    by, legend = "response_model", "{{response_model}}"
    shapes = [
        build_graph(
            title, "By the model that answered.", unit, {legend: build_statistic_query(name)}
        )
        for name, (title, unit) in STATISTICS.items()
    ]
    statistic_variable = build_variable(
        "statistic", "modeltap_shape_denominator_total", include_all=False
    )
    statistic_variable["current"] = {"text": ["figures", "bold"], "value": ["figures", "bold"]}
    signal_variable = build_variable("signal", f"modeltap_signal_denominator_total{{{MODEL}}}")
    signal_graph = build_graph(
        "$signal",
        "By the model that answered. docs/reference/findings.md defines each signal.",
        "short",
        {legend: build_statistic_query("$signal", family="signal", label="signal")},
    )
    return build_dashboard(
        "model",
        "One model",
        [*build_model_variables(False), statistic_variable, signal_variable],
        f"{STREAM}, ",
        [
            "Who answers and how, beside how well",
            [
                build_graph(
                    "Model IDs that answer",
                    "What the requested name resolves to.",
                    "reqps",
                    {
                        legend: build_rate_query(
                            "requests_total", by, f'{STREAM}, response_model!=""'
                        )
                    },
                    True,
                ),
                shapes[0],
                build_graph(
                    "Latency", "To the last byte.", "s", build_latency_queries("request_duration")
                ),
            ],
            [
                build_graph(
                    "Fingerprints",
                    "They rotate: only a whole new set is a finding. Not every "
                    "provider sends them.",
                    "reqps",
                    {"{{fingerprint}}": build_rate_query("fingerprints_total", "fingerprint")},
                    True,
                ),
                shapes[1],
                build_graph(
                    "Errors",
                    "The share of calls that failed.",
                    "percentunit",
                    {"{{request_model}}": build_error_ratio_query("request_model")},
                ),
            ],
            [
                *shapes[2:4],
                build_graph(
                    "Time to the first chunk",
                    "Of streamed calls.",
                    "s",
                    build_latency_queries("time_to_first_chunk"),
                ),
            ],
            [
                *shapes[4:],
                build_graph(
                    "Failures by code",
                    "Empty while no call has failed.",
                    "reqps",
                    {"{{error_type}}": build_rate_query("errors_total", "error_type")},
                    True,
                ),
            ],
            "Tokens",
            build_token_panels(),
            "Signals",
            [signal_graph | {"repeat": "signal", "repeatDirection": "h", "maxPerRow": 4}],
            "Findings, and any other statistic",
            [build_findings_table()],
            [
                build_graph(
                    "Chosen statistics",
                    "Pick them at the top.",
                    "short",
                    {
                        "{{statistic}} of {{response_model}}": build_statistic_query(
                            "$statistic", f"statistic, {by}"
                        )
                    },
                ),
            ],
        ],
    )


def build_health_dashboard():
    def build_process_rate(metric, by=""):
        return build_rate_query(f"{metric}_total", by, PROCESS)

    def build_gauge_query(metric):
        return f"sum by (job, instance) (modeltap_{metric}{{{PROCESS}}})"

    marker_metrics = "modeltap_(open_calls|hub_queued)"
    process_filter = f'and on (job, instance) {{__name__=~"{marker_metrics}", {PROCESS}}}'
    recent_targets = " or ".join(
        f"last_over_time(modeltap_{metric}{{{PROCESS}}}[1d])"
        for metric in ("open_calls", "hub_queued")
    )
    variables = [
        build_variable("job", f'{{__name__=~"{marker_metrics}"}}'),
        build_variable("instance", f'{{__name__=~"{marker_metrics}", job=~"$job"}}'),
    ]
    sidecar_queue = build_gauge_query("observations_queued")
    process = "{{job}} {{instance}}"
    return build_dashboard(
        "health",
        "Health",
        variables,
        "",
        [
            [
                build_stat(
                    "Relays",
                    "Sidecars and proxies that are up.",
                    f"count(modeltap_open_calls{{{PROCESS}}}) or vector(0)",
                ),
                build_stat(
                    "Hubs",
                    "0 if the relays watch by themselves.",
                    f"count(modeltap_hub_queued{{{PROCESS}}}) or vector(0)",
                ),
                build_stat(
                    "Down",
                    "Targets that were modeltap's in the last day, and do not answer.",
                    f"count(up == 0 and on (job, instance) ({recent_targets})) or vector(0)",
                    "red",
                ),
                build_stat(
                    "Failed saves",
                    "In the time shown.",
                    f"round(sum(increase(modeltap_checkpoint_failures_total{{{PROCESS}}}"
                    "[$__range])))",
                    "red",
                ),
            ],
            "What detection does not see",
            [
                build_graph(
                    "Calls not analysed",
                    "They were relayed all the same.",
                    "reqps",
                    {"{{reason}}": build_process_rate("unanalysed", "reason")},
                ),
                build_graph(
                    "Calls left out of shape detection",
                    "Such as repeats and later turns.",
                    "reqps",
                    {"{{reason}}": build_process_rate("stream_left_out", "reason")},
                ),
            ],
            "From sidecars to hubs (empty without a hub)",
            [
                build_graph(
                    "Observations",
                    "The two lines should meet, unless the hub also receives spans.",
                    "ops",
                    {
                        "sent": build_process_rate("observations_sent"),
                        "received": build_process_rate("hub_observations"),
                    },
                ),
                build_graph(
                    "Lost or repeated",
                    "A repeat is harmless.",
                    "ops",
                    {
                        "dropped: {{reason}}": build_process_rate("observations_dropped", "reason"),
                        "refused: {{reason}}": build_process_rate("hub_refused", "reason"),
                        "missing": build_process_rate("hub_missing"),
                        "repeated": build_process_rate("hub_repeats"),
                        "spans skipped: {{reason}}": build_process_rate("hub_skipped", "reason"),
                    },
                ),
                build_graph(
                    "Queued",
                    "A sidecar's queue grows while its hub is away.",
                    "short",
                    {
                        "sidecar {{instance}}": f"topk(10, {sidecar_queue})",
                        "hub {{instance}}": build_gauge_query("hub_queued"),
                    },
                ),
            ],
            "Processes (the top 10)",
            [
                build_graph(
                    "CPU",
                    "Of one core.",
                    "percentunit",
                    {
                        process: "topk(10, rate(process_cpu_seconds_total"
                        f"{{{PROCESS}}}[$__rate_interval]) {process_filter})"
                    },
                ),
                build_graph(
                    "Memory",
                    "Resident.",
                    "bytes",
                    {
                        process: f"topk(10, process_resident_memory_bytes{{{PROCESS}}}"
                        f" {process_filter})"
                    },
                ),
                build_graph(
                    "Open calls",
                    "Being relayed now.",
                    "short",
                    {process: f"topk(10, {build_gauge_query('open_calls')})"},
                ),
            ],
        ],
    )


def build_canaries_dashboard():
    by = "canary, upstream, request_model"

    def build_canary_query(metric):
        return f"max by ({by}) (modeltap_canary_{metric}{{{MODEL}}})"

    runs = f"increase(modeltap_canary_runs_total{{{MODEL}}}[$__range])"
    last_run = build_canary_query("last_run_timestamp_seconds")
    pins = 'request_model=~"$model"'
    pin_counts = f"sum by (request_model, snapshot) (modeltap_pin{{{pins}}})"
    variables = [
        build_variable("upstream", "modeltap_stream_state"),
        build_variable("model", 'modeltap_stream_state{upstream=~"$upstream"}', "request_model"),
    ]
    return build_dashboard(
        "canaries",
        "Canaries and pins",
        variables,
        f"{MODEL}, ",
        [
            [
                build_stat(
                    "Canaries that drift",
                    "Their answers differ from the baseline's.",
                    f"sum({build_canary_query('drift')}) or vector(0)",
                    "red",
                ),
                build_stat(
                    "Stale canaries",
                    "They have missed a run.",
                    f"sum({build_canary_query('stale')}) or vector(0)",
                    "orange",
                ),
                build_stat(
                    "Incidents mitigated",
                    "A pin keeps users from them.",
                    f"sum(modeltap_incident_mitigated{{{MODEL}}}) or vector(0)",
                ),
                build_stat(
                    "Bad pins files",
                    "Relays that cannot use theirs.",
                    "sum(modeltap_pins_file_bad) or vector(0)",
                    "red",
                ),
            ],
            "Canaries (empty unless a suite is scheduled)",
            [
                build_graph(
                    "Drift",
                    "1 from the run that confirms it, until it ends or is accepted.",
                    "short",
                    {"{{canary}}": build_canary_query("drift")},
                ),
                build_graph(
                    "Since the last complete run",
                    "It should drop at each scheduled run.",
                    "s",
                    {"{{canary}}": f"time() - {last_run}"},
                ),
                build_graph(
                    "Today's budget",
                    "A run is charged the most that it may cost until it ends.",
                    "percentunit",
                    {"{{canary}}": build_canary_query("budget_used_ratio")},
                ),
            ],
            [
                build_table(
                    "Runs",
                    "In the time shown, against the baseline.",
                    ["canary", "request_model", "upstream", "result"],
                    f"round(sum by ({by}, result) ({runs})) > 0",
                    "runs",
                ),
            ],
            "Pins (empty while nothing is pinned)",
            [
                build_graph(
                    "Relays that have each pin",
                    "Every relay should have it within minutes.",
                    "short",
                    {"{{request_model}} to {{snapshot}}": pin_counts},
                ),
                build_graph(
                    "Until the snapshot retires",
                    "The pin ends then.",
                    "s",
                    {
                        "{{snapshot}}": "min by (snapshot) "
                        f"(modeltap_pin_retires_timestamp_seconds{{{pins}}}) - time()"
                    },
                ),
                build_graph(
                    "Calls that got past a pin",
                    "Signed, or over a WebSocket.",
                    "reqps",
                    {"{{job}}": build_rate_query("pin_escaped_total", "job", "")},
                ),
            ],
        ],
    )


def build_guard_dashboard():
    route = 'route=~"$route"'

    def build_guard_rate(metric, by, selector=""):
        return build_rate_query(f"guard_{metric}_total", by, f"{route}{selector}")

    def build_total_query(metric, selector):
        series = f"modeltap_guard_{metric}_total{{{route}, {selector}}}"
        return f"round(sum(increase({series}[$__range])))"

    def build_delay_query(quantile):
        buckets = build_rate_query("guard_duration_seconds_bucket", "le", 'mode="enforce"')
        return f"histogram_quantile({quantile}, {buckets})"

    scored = build_guard_rate("checks", "route, check", ', status="scored"')
    score_sum = build_guard_rate("check_score", "route, check")
    unscored = build_guard_rate("checks", "check, status", ', status!~"scored|skipped"')
    failing = build_guard_rate("verdicts", "route", ', action=~"flag|block"')
    judged = build_guard_rate("verdicts", "route", ', action!="unchecked"')
    unchecked = build_guard_rate("unchecked", "reason", ', reason!="not_sampled"')
    variables = [build_variable("route", "modeltap_guard_verdicts_total")]
    return build_dashboard(
        "guard",
        "Guard",
        variables,
        "",
        [
            [
                build_stat(
                    "Passed", "In the time shown.", build_total_query("verdicts", 'action="pass"')
                ),
                build_stat(
                    "Did not pass",
                    "Flags and blocks, before any correction.",
                    build_total_query("verdicts", 'action=~"flag|block"'),
                    "orange",
                ),
                build_stat(
                    "Corrected or withheld",
                    "On routes that enforce.",
                    build_total_query("answers", 'answer!="original"') + " or vector(0)",
                ),
                build_stat(
                    "No verdict",
                    "The judge failed, or no check applied.",
                    build_total_query("verdicts", 'action="unchecked"'),
                    "red",
                ),
            ],
            "The providers' answers",
            [
                build_graph(
                    "Verdicts",
                    "Before any correction.",
                    "reqps",
                    {"{{action}}": build_guard_rate("verdicts", "action")},
                    stacked=True,
                ),
                build_graph(
                    "Share that did not pass",
                    "Of the answers with a verdict.",
                    "percentunit",
                    {"{{route}}": f"{failing} / ({judged} > 0)"},
                ),
                build_graph(
                    "Mean score of each check",
                    "From 0 to 1.",
                    "short",
                    {"{{route}}: {{check}}": f"{score_sum} / ({scored} > 0)"},
                ),
            ],
            "Enforcing (empty while every route observes)",
            [
                build_graph(
                    "What clients got",
                    "After a verdict.",
                    "reqps",
                    {"{{answer}}": build_guard_rate("answers", "answer")},
                    stacked=True,
                ),
                build_graph(
                    "Attempts at a correction",
                    "By layer, and by their own verdict.",
                    "reqps",
                    {"layer {{layer}}: {{action}}": build_guard_rate("attempts", "layer, action")},
                ),
                build_graph(
                    "Time added",
                    "After the provider's last byte, over all routes.",
                    "s",
                    {"median": build_delay_query(0.5), "95th percentile": build_delay_query(0.95)},
                ),
            ],
            "What the guard missed",
            [
                build_graph(
                    "Checks without a score",
                    "None of these counts as a pass.",
                    "reqps",
                    {"{{check}}: {{status}}": unscored},
                ),
                build_graph(
                    "Calls not judged",
                    "Apart from those outside the sample.",
                    "reqps",
                    {"{{reason}}": f"{unchecked} > 0"},
                ),
            ],
        ],
    )


def render_dashboards():
    builders = {
        "fleet": build_fleet_dashboard,
        "model": build_model_dashboard,
        "canaries": build_canaries_dashboard,
        "guard": build_guard_dashboard,
        "health": build_health_dashboard,
    }
    return {
        OUTPUT_DIRECTORY / f"{name}.json": json.dumps(build(), indent=2) + "\n"
        for name, build in builders.items()
    }


if __name__ == "__main__":
    for path, text in render_dashboards().items():
        path.write_text(text)
