"""`make e2e-fleet`: three sidecars, a hub, Prometheus and Alertmanager, with the shipped rules.

Naive alert rules run beside the shipped ones as a positive control. A step counts the shipped
rules' webhooks only after a naive rule has delivered one.
"""

import json
import math
import os
import re
import secrets
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Generator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from random import Random
from typing import Any

from e2e import dashboards
from e2e.components import (
    check_condition,
    create_output_directory,
    fetch_text,
    find_free_port,
    run_process,
    wait_until,
)
from e2e.observability import (
    PROMETHEUS_VERSION,
    Alertmanager,
    Prometheus,
    load_rules,
    run_alertmanager,
    run_prometheus,
)
from e2e.provider import FAILING_SEED, Alias, serve_provider
from tests.support import traffic

SERVICES = "checkout", "search", "support"
SWAPPED, REPOINTED, UNCHANGED = MODELS = "helpdesk-latest", "writer-latest", "triage-latest"
BASELINE_CALLS, CALLS_PER_ROUND, MAX_ROUNDS = 150, 30, 12
# The wait after a naive webhook: twice the delay of recording rules, alert and group.
GRACE_SECONDS = 6
NAIVE_RULES = [
    {"alert": "NaiveFinding", "expr": 'modeltap_finding_open{kind=~"shape|model_id"}'},
    {"alert": "NaiveDown", "expr": "up == 0"},
]


class Fleet:
    """The modeltap processes, and the applications that call through them."""

    def __init__(self, directory: Path, upstream: str) -> None:
        self._directory, self._upstream, self._random = directory, upstream, Random(1)
        self._ports = {name: find_free_port() for name in ("hub", *SERVICES)}
        self.admin_ports = {name: find_free_port() for name in self._ports}
        self.hub_admin = f"http://127.0.0.1:{self.admin_ports['hub']}"
        self._secrets = {"MODELTAP_KEY": "the key of the fleet"}  # fixed, for reproducible runs
        self._secrets["MODELTAP_HUB_TOKEN"] = secrets.token_hex(16)
        self._exit_stacks = {name: ExitStack() for name in self._ports}
        self.call_count = 0

    def start(self, name: str) -> None:
        argv = ["serve", "--upstream", self._upstream]
        argv += ["--hub", f"http://127.0.0.1:{self._ports['hub']}"]
        if name == "hub":
            argv = [
                "hub",
                "--grpc-port",
                find_free_port(),
                "--state-dir",
                self._directory / "state",
            ]
        argv += ["--port", self._ports[name], "--admin-port", self.admin_ports[name]]
        env = os.environ | self._secrets | {"OTEL_SERVICE_NAME": name}
        env |= {"OTEL_RESOURCE_ATTRIBUTES": "deployment.environment.name=production"}
        ready = f"http://127.0.0.1:{self.admin_ports[name]}/readyz"
        log = self._directory / f"{name}.log"
        process = run_process([sys.executable, "-m", "modeltap", *argv], log, ready, env)
        self._exit_stacks[name].enter_context(process)

    def stop(self, name: str) -> None:
        self._exit_stacks[name].close()

    def send_requests(
        self,
        count: int,
        models: Sequence[str] = MODELS,
        services: Sequence[str] = SERVICES,
        topics: Sequence[str] = traffic.DEFAULT_TOPICS,
    ) -> None:
        for _ in range(count):
            for service in services:
                for model in models:
                    self._send_request(
                        service, model, traffic.generate_question(self._random, topics)
                    )

    def send_failing_request(self, service: str, model: str) -> None:
        self._send_request(service, model, traffic.Question("billing", "Why?"), FAILING_SEED)

    def get_findings(self, **filters: object) -> list[dict[str, Any]]:
        """Wait until the hub has analysed every call. Return the findings that match `filters`."""

        def count_analysed_calls() -> int:
            return sum(s["calls"] for s in json.loads(fetch_text(f"{self.hub_admin}/api/streams")))

        wait_until(
            f"the hub to analyse {self.call_count} calls",
            lambda: count_analysed_calls() == self.call_count,
        )
        findings = json.loads(fetch_text(f"{self.hub_admin}/api/findings"))
        return [finding for finding in findings if filters.items() <= finding.items()]

    def send_until_shape_finding(
        self, model: str, services: Sequence[str], topics: Sequence[str] = traffic.DEFAULT_TOPICS
    ) -> list[dict[str, Any]]:
        for _ in range(MAX_ROUNDS):
            self.send_requests(CALLS_PER_ROUND, [model], services, topics)
            findings = self.get_findings(model=model, kind="shape")
            if {finding["service"] for finding in findings} >= set(services):
                return findings
        raise SystemExit(f"FAIL: some of {services} have no shape finding on {model}")

    def _send_request(
        self, service: str, model: str, question: traffic.Question, seed: str = ""
    ) -> None:
        body = {
            "model": model,
            "messages": [{"role": "user", "content": question.text}],
            "stream": service == SERVICES[0],
            "metadata": {"topic": question.topic, "seed": seed or str(self._random.random())},
        }
        url = f"http://127.0.0.1:{self._ports[service]}/v1/chat/completions"
        headers = {"content-type": "application/json"}
        request = urllib.request.Request(url, json.dumps(body).encode(), headers)
        with suppress(urllib.error.HTTPError):  # the provider fails 1% of requests
            fetch_text(request)
        self.call_count += 1


@contextmanager
def expect_webhooks(
    count: int, step: str, alerts: Alertmanager, naive: str
) -> Generator[list[Any]]:
    """Check that the block causes `count` webhooks. Yield a list that receives their alerts."""
    before, start_time, delivered = len(alerts.webhooks), time.monotonic(), []

    def filter_webhooks(prefix: str) -> list[dict[str, Any]]:
        new_webhooks = alerts.webhooks[before:]
        return [
            webhook
            for webhook in new_webhooks
            if webhook["alerts"][0]["labels"]["alertname"].startswith(prefix)
        ]

    yield delivered
    wait_until(f"{naive} to notify of {step}", lambda: filter_webhooks(naive))
    wait_until(f"a webhook for {step}", lambda: len(filter_webhooks("Modeltap")) >= count)
    time.sleep(GRACE_SECONDS)
    delivered += [alert for webhook in filter_webhooks("Modeltap") for alert in webhook["alerts"]]
    check_condition(
        len(filter_webhooks("Modeltap")) == len(delivered) == count,
        f"{step}: webhooks {len(filter_webhooks('Modeltap'))}, due {count}, "
        f"from naive rules {len(filter_webhooks('Naive'))} ({time.monotonic() - start_time:.0f} s)",
    )


def check_page(alert: dict[str, Any], name: str, *expected_texts: str) -> None:
    annotations = alert["annotations"]
    print(f"      {annotations['summary']}\n      {annotations['description']}")
    has_expected_text = all(word in annotations["description"] for word in expected_texts)
    check_condition(
        alert["labels"]["alertname"] == name and has_expected_text,
        "the alert names the model and the changed statistic",
    )


def check_model_changes(fleet: Fleet, aliases: dict[str, Alias], alerts: Alertmanager) -> None:
    with expect_webhooks(0, "a change of topic", alerts, "NaiveFinding"):
        findings = fleet.send_until_shape_finding(UNCHANGED, SERVICES, ["code"])
        causes = sorted({finding["cause"] for finding in findings})
        check_condition(
            "provider" not in causes, f"each service's answers moved with the topic: {causes}"
        )

    aliases[SWAPPED].weights = traffic.TERSE
    with expect_webhooks(1, "a silent swap", alerts, "NaiveFinding") as pages:
        fleet.send_until_shape_finding(SWAPPED, SERVICES[:2])
    check_page(pages[0], "ModeltapShapeShifted", SWAPPED, "length went from")
    with expect_webhooks(0, "one more service joining it", alerts, "NaiveFinding"):
        print(f"      {fleet.send_until_shape_finding(SWAPPED, SERVICES)[-1]['summary']}")

    aliases[REPOINTED] = Alias("writer-2", traffic.CHATTY)
    with expect_webhooks(1, "a repointed alias", alerts, "NaiveFinding") as pages:
        fleet.send_requests(3, [REPOINTED])
    check_page(pages[0], "ModeltapModelIdChanged", REPOINTED, "from writer-1 to writer-2")
    with expect_webhooks(0, "shape findings following it", alerts, "NaiveFinding"):
        fleet.send_until_shape_finding(REPOINTED, SERVICES)


def check_restarts(fleet: Fleet, metrics: Prometheus, alerts: Alertmanager) -> None:
    def wait_for_target_down(name: str) -> None:
        target = f'up{{instance="127.0.0.1:{fleet.admin_ports[name]}"}} == 0'
        wait_until(f"Prometheus to report {name} as down", lambda: metrics.query(target))

    before = {(finding["id"], finding["incident"]) for finding in fleet.get_findings(pages=True)}
    check_condition(len(before) == 9, "nine findings page")
    check_condition(len({incident for _, incident in before}) == 2, "they are two incidents")
    with expect_webhooks(0, "a rolling restart of the sidecars", alerts, "NaiveDown"):
        for service in SERVICES:
            fleet.stop(service)
            fleet.send_requests(5, services=[other for other in SERVICES if other != service])
            wait_for_target_down(service)
            fleet.start(service)
            fleet.send_requests(5)
        fleet.get_findings()
    with expect_webhooks(0, "a restart of the hub", alerts, "NaiveFinding"):
        fleet.stop("hub")
        wait_for_target_down("hub")
        fleet.send_requests(10)
        time.sleep(GRACE_SECONDS)  # long enough for an alert without a hold period to resolve
        fleet.start("hub")
        after = fleet.get_findings(pages=True, status="open")
    is_same = {(finding["id"], finding["incident"]) for finding in after} == before
    check_condition(
        is_same, f"the hub has the same incidents, and has analysed all {fleet.call_count} calls"
    )


def check_queries(metrics: Prometheus) -> None:
    queries = {
        query: location
        for path, dashboard in dashboards.load_dashboards().items()
        if path.stem not in ("canaries", "guard")  # e2e-canary and e2e-guard cover these
        for selected_values in (
            {},
            {"model": SWAPPED, "service": SERVICES[0], "statistic": "figures|bold"},
        )
        for location, query in dashboards.iterate_queries(dashboard, selected_values)
    }
    empty = {
        location
        for query, location in queries.items()
        if not any(math.isfinite(float(sample["value"][1])) for sample in metrics.query(query))
    }
    check_condition(
        not empty, f"each of {len(queries)} dashboard queries has data; empty: {sorted(empty)}"
    )
    # An `or` can mask a misspelt metric name, and the alert would then never fire.
    text = " ".join([*queries, *(rule["expr"] for rule in load_rules())])
    names = set(re.findall(r"(?<![\w:])modeltap_(?!canary_|guard_|notif|pin_retires)\w+", text))
    unknown = sorted(name for name in names if not metrics.query(f"last_over_time({name}[1h])"))
    check_condition(
        not unknown, f"dashboards and rules name {len(names)} metrics; unknown: {unknown}"
    )
    groups = json.loads(fetch_text(f"{metrics.url}/api/v1/rules"))["data"]["groups"]
    rules = [rule for group in groups for rule in group["rules"]]
    check_condition({rule["health"] for rule in rules} == {"ok"}, "every rule evaluates")


def check_acceptance(fleet: Fleet, metrics: Prometheus) -> None:
    for finding in fleet.get_findings(model=SWAPPED, pages=True):
        url = f"{fleet.hub_admin}/api/findings/{finding['id']}/accept"
        fetch_text(urllib.request.Request(url, method="POST"))

    def get_paging_models() -> list[str]:
        return [a["metric"]["request_model"] for a in metrics.query('ALERTS{severity="critical"}')]

    check_condition(
        wait_until("its end", lambda: get_paging_models() == [REPOINTED]),
        "accepting resolves only that alert",
    )


def main() -> None:
    directory = create_output_directory(f"e2e-fleet{PROMETHEUS_VERSION}")
    naive = directory / "naive.json"
    naive.write_text(json.dumps({"groups": [{"name": "naive", "rules": NAIVE_RULES}]}))
    aliases = {model: Alias(model.replace("latest", "1")) for model in MODELS}
    with ExitStack() as stack:
        fleet = Fleet(directory, stack.enter_context(serve_provider(aliases)))
        for name in "hub", *SERVICES:
            stack.callback(fleet.stop, name)
            fleet.start(name)
        alerts = stack.enter_context(run_alertmanager(directory))
        hub, *relays = fleet.admin_ports.values()
        metrics = stack.enter_context(
            run_prometheus(
                directory, relays, hubs=[hub], alertmanagers=[alerts.port], extra_rule_files=[naive]
            )
        )
        build = json.loads(fetch_text(f"{metrics.url}/api/v1/status/buildinfo"))["data"]
        print(f"Prometheus {build['version']}")
        fleet.send_requests(BASELINE_CALLS)
        fleet.send_failing_request(SERVICES[0], SWAPPED)  # for the filtered panel of failures
        check_condition(not fleet.get_findings(), f"no finding in {fleet.call_count} calls")
        watched = 'modeltap_stream_state{state="watching"}'
        wait_until("nine streams to reach state=watching", lambda: metrics.query_sum(watched) == 9)

        check_model_changes(fleet, aliases, alerts)
        check_restarts(fleet, metrics, alerts)
        check_queries(metrics)
        check_acceptance(fleet, metrics)
        receivers = [
            webhook["receiver"]
            for webhook in alerts.webhooks
            if "Modeltap" in str(webhook["alerts"])
        ]
        check_condition(
            receivers == ["pager", "pager"],
            "the whole run made two notifications, both to the pager",
        )


if __name__ == "__main__":
    main()
