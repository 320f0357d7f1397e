"""`make e2e-canary`: a swap of real weights causes a finding, a canary run and a pin."""

import json
import math
import re
import subprocess
import sys
import urllib.request
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

import yaml
from openai import OpenAI

from e2e import dashboards, smollm
from e2e.components import (
    check_condition,
    create_output_directory,
    fetch_text,
    find_free_port,
    run_process,
    wait_until,
)
from e2e.observability import Handler, Prometheus, load_rules, run_prometheus, serve_handler
from e2e.questions import SYSTEM, generate_questions

ALIAS, OLD, NEW = "helpdesk", "helpdesk-2026-01-01", "helpdesk-2026-06-01"
CASE_COUNT, MAX_TOKENS = 60, 24
WEIGHT_TYPE = "Q4_0"  # the fastest on a CPU
BASELINE_CALLS = 30
CALLS_AFTER_SWAP = 5  # on a new stream, fewer could be a router's rare choice
TIMEOUT_SECONDS = 1800  # for one canary run under high load
EDITED_SYSTEM_PROMPT = (
    "You are a pirate. Begin every answer with Arr, and talk only of ships and treasure."
)


@contextmanager
def serve_router(routes: dict[str, int]) -> Generator[str]:
    """Serve several models at one URL, as a provider does. `routes` maps model name to port."""

    class RouterHandler(Handler):
        def do_POST(self) -> None:  # noqa: N802
            body = self.read()
            url = f"http://127.0.0.1:{routes[json.loads(body)['model']]}{self.path}"
            request = urllib.request.Request(url, body, {"content-type": "application/json"})
            try:
                response = urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS)
            except HTTPError as error:
                response = error
            with response:
                self.send_body(response.read().decode(), response.status)

    with serve_handler(RouterHandler) as url:
        yield url


class Installation:
    def __init__(self, directory: Path, upstream: str) -> None:
        self.directory, self.upstream, self.state = directory, upstream, directory / "state"
        self.port, self.admin_port = find_free_port(), find_free_port()
        self.url, self.admin = (f"http://127.0.0.1:{p}" for p in (self.port, self.admin_port))
        self.archive = f"--archive={self.state}/canaries/questions/archive.db"
        self.suite = self.write_suite("questions", upstream)

    def write_suite(self, name: str, url: str, system: str = SYSTEM) -> Path:
        prompts = generate_questions(seed=2)[:CASE_COUNT]
        suite = {
            "name": "questions",
            "api": "openai",
            "endpoint": f"{url}/v1",
            "model": ALIAS,
            "system": system,
            "parameters": {"max_tokens": MAX_TOKENS, "temperature": 0.5},
            "limits": {"concurrency": CASE_COUNT, "per_minute": 60_000, "timeout": TIMEOUT_SECONDS},
            "cases": [{"id": f"q{n}", "prompt": prompt} for n, prompt in enumerate(prompts)],
        }
        (path := self.directory / f"{name}.yaml").write_text(yaml.safe_dump(suite))
        return path

    def run_sidecar(self, every_hours: float) -> AbstractContextManager[subprocess.Popen[bytes]]:
        (config := self.directory / "config.yaml").write_text(f"canary_every_hours: {every_hours}")
        argv = [sys.executable, "-m", "modeltap", "serve", "--upstream", self.upstream]
        argv += ["--state-dir", self.state, "--config", config, "--canary", self.suite]
        argv += ["--port", self.port, "--admin-port", self.admin_port]
        return run_process(argv, self.directory / "modeltap.log", f"{self.admin}/readyz")

    def get(self, resource: str) -> list[dict[str, Any]]:
        return list(json.loads(fetch_text(f"{self.admin}/api/{resource}")))

    def get_paging_finding(self) -> dict[str, Any]:
        """Return the finding that pages, or an empty dict."""
        return next((finding for finding in self.get("findings") if finding["pages"]), {})

    def send_requests(self, calls: int) -> set[str]:
        """Send `calls` requests through the sidecar. Return the model IDs in the responses."""
        chat = OpenAI(base_url=f"{self.url}/v1", api_key="none", max_retries=0).chat.completions

        def request_model_id(prompt: str) -> str:
            turns: Any = [{"role": "user", "content": prompt}]
            return chat.create(model=ALIAS, messages=turns, max_tokens=2).model

        with ThreadPoolExecutor(calls) as pool:
            return set(pool.map(request_model_id, generate_questions(seed=3)[:calls]))

    def run_canary_command(self, *arguments: object) -> dict[str, Any]:
        result = run_modeltap("canary", *arguments, self.archive, "--json")
        if not result.stdout:
            raise SystemExit(f"FAIL: canary {arguments[0]}: {result.stderr}")
        document = dict(json.loads(result.stdout))
        if "summary" in document:
            print(f"      {document['summary']}", flush=True)
        return document


def run_modeltap(*arguments: object) -> subprocess.CompletedProcess[str]:
    argv = [sys.executable, "-m", "modeltap", *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, text=True)


def check_schedule(sidecar: Installation) -> dict[str, Any]:
    with sidecar.run_sidecar(every_hours=0.005) as process:
        result = wait_until(
            "two runs", lambda: sidecar.get("canaries")[0]["proof"], 2 * TIMEOUT_SECONDS
        )
        (status,) = sidecar.get("canaries")
        memory_maps = Path(f"/proc/{process.pid}/maps").read_text()
        process.kill()
    print(f"      {result['summary']}")
    check_condition(result["verdict"] == "STABLE", "two scheduled runs of one model are STABLE")
    identical = sidecar.run_canary_command("diff", result["against"], result["run"])["counts"][
        "IDENTICAL"
    ]
    check_condition(
        identical < CASE_COUNT / 2,
        f"and they are sampled: {identical} of {CASE_COUNT} are identical",
    )
    check_condition(
        "pydantic" not in memory_maps and "msgspec" in memory_maps, "the server has loaded no SDK"
    )
    return status


def check_swap(sidecar: Installation, baseline_run: str, metrics: Prometheus) -> str:
    check_condition(
        sidecar.send_requests(CALLS_AFTER_SWAP) == {NEW}, "after the swap, the new model answers"
    )
    result = wait_until(
        "a finding's run", lambda: sidecar.get_paging_finding().get("proof"), TIMEOUT_SECONDS
    )
    print(f"      {sidecar.get_paging_finding()['summary']}")
    check_condition(
        result["verdict"] == "DRIFT", "a live finding triggers a run, whose verdict is DRIFT"
    )
    check_condition(result["against"] == baseline_run, "against the last good run")
    calls = sidecar.get("streams")[0]["calls"]
    check_condition(
        calls == BASELINE_CALLS + CALLS_AFTER_SWAP,
        "the stream has the application's calls and no others",
    )
    wait_until("the critical alert", lambda: metrics.query('ALERTS{severity="critical"}'))

    wait_until("the canary to drift", lambda: sidecar.get("canaries")[0]["state"] == "drift")
    investigation = sidecar.run_canary_command(
        *sidecar.get("canaries")[0]["investigate"].split()[2:]
    )
    check_condition(
        investigation["cause"] == "provider",
        "the suggested `investigate` command reports cause=provider",
    )
    check_condition(
        investigation["arms"]["archive against snapshot today"] == "STABLE",
        "the snapshot is unchanged",
    )
    return str(result["run"])


def check_pin(sidecar: Installation, baseline_run: str, drifted_run: str) -> None:
    retires = datetime.now(UTC).date() + timedelta(days=10)
    run_modeltap("pin", ALIAS, OLD, f"--retires={retires}", f"--state-dir={sidecar.state}")
    wait_until("the pin", lambda: "\nmodeltap_pin{" in fetch_text(f"{sidecar.admin}/metrics"))
    wait_until("the old model", lambda: sidecar.send_requests(1) == {OLD})
    run = sidecar.run_canary_command(
        "run", f"--suite={sidecar.write_suite('through-the-tap', sidecar.url)}"
    )["run"]
    verdicts = [
        sidecar.run_canary_command("diff", other, run)["verdict"]
        for other in (baseline_run, drifted_run)
    ]
    check_condition(
        verdicts == ["STABLE", "DRIFT"], "a pin restores the old answers without a restart"
    )
    wait_until(
        "the finding to read as mitigated", lambda: sidecar.get_paging_finding()["pinned_to"] == OLD
    )
    check_condition(
        sidecar.get_paging_finding()["status"] == "open",
        "the finding stays open, mitigated by the pin",
    )


def check_queries(metrics: Prometheus) -> None:
    wait_until("the warning", lambda: metrics.query('ALERTS{alertname="ModeltapPinRetiring"}'))
    (dashboard,) = (
        dashboard
        for path, dashboard in dashboards.load_dashboards().items()
        if path.stem == "canaries"
    )
    empty = [
        location
        for location, query in dashboards.iterate_queries(dashboard, {})
        if not any(math.isfinite(float(sample["value"][1])) for sample in metrics.query(query))
    ]
    check_condition(not empty, f"each query of the canaries' dashboard has data; empty: {empty}")
    rules = " ".join(rule["expr"] for rule in load_rules())
    names = set(re.findall(r"modeltap_(?:canary|pin)\w+", rules))
    check_condition(
        all(map(metrics.query, names)), f"all {len(names)} metrics in the canary alerts have data"
    )


def main() -> None:
    directory = create_output_directory("e2e-canary")
    routes = {OLD: find_free_port(), NEW: find_free_port()}
    routes[ALIAS] = routes[OLD]
    with ExitStack() as stack:
        stack.enter_context(
            smollm.serve_model(smollm.SMALL, OLD, routes[OLD], weight_type=WEIGHT_TYPE)
        )
        sidecar = Installation(directory, stack.enter_context(serve_router(routes)))
        before = check_schedule(sidecar)
        baseline_run = before["proof"]["run"]

        stack.enter_context(
            smollm.serve_model(smollm.LARGE, NEW, routes[NEW], weight_type=WEIGHT_TYPE)
        )
        stack.enter_context(sidecar.run_sidecar(every_hours=6))
        metrics = stack.enter_context(run_prometheus(directory, [sidecar.admin_port]))
        wait_until(
            "the restored baseline",
            lambda: sidecar.get("canaries")[0]["baseline"] == before["baseline"],
        )
        spent = sidecar.get("canaries")[0]["budget_used"]
        check_condition(
            spent == before["budget_used"] > 0, "the baseline and budget usage survive SIGKILL"
        )

        edited = sidecar.write_suite("edited", sidecar.upstream, EDITED_SYSTEM_PROMPT)
        investigation = sidecar.run_canary_command(
            "investigate", f"--suite={edited}", f"--good={baseline_run}"
        )
        check_condition(
            investigation["cause"] == "ours",
            "for an edited prompt, `investigate` reports cause=ours",
        )

        check_condition(
            sidecar.send_requests(BASELINE_CALLS) == {OLD} and not sidecar.get_paging_finding(),
            "live traffic has no finding",
        )
        routes[ALIAS] = routes[NEW]
        check_pin(sidecar, baseline_run, check_swap(sidecar, baseline_run, metrics))
        check_queries(metrics)
        (directory / "status.html").write_text(fetch_text(sidecar.admin))


if __name__ == "__main__":
    main()
