"""`make e2e-ingest`: a hub catches a swap from spans and LiteLLM's payloads, with no proxy."""

import json
import os
import secrets
import subprocess
import sys
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import yaml

from e2e.components import (
    ROOT,
    check_condition,
    create_output_directory,
    fetch_text,
    find_free_port,
    install_locked_python,
    run_process,
    wait_until,
    wait_until_ready,
)
from e2e.provider import DEFAULT_TOPIC, Alias, serve_provider
from modeltap.pipeline.monitor.coverage import CONTENT_SETTINGS
from tests.support import traffic

CALLS_BEFORE, CALLS_AFTER = 160, 80
TOKEN, MARKER = "the-token-of-the-hub", "zqxmarkerjv"
API_KEY = f"sk-{MARKER}-{secrets.token_hex(32)}"  # of the mock, and of LiteLLM
PYTHON_APP = sys.executable, str(Path(__file__).with_name("app.py"))
NODE_APP = "node", str(ROOT / "e2e/node/traced_app.mjs")
CAPTURE_VARIABLE, _, SPAN_ONLY = CONTENT_SETTINGS["opentelemetry"].partition("=")
BASE_ENVIRONMENT = {"PATH": os.environ["PATH"], "HUB_AUTHORIZATION": f"Bearer {TOKEN}"}
# These replace the downloads that LiteLLM makes at startup. It sends no telemetry of its own.
LITELLM_OFFLINE_SWITCHES = (
    "ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS MODEL_COST_MAP POLICY_TEMPLATES"
)


@dataclass
class Scenario:
    model: str  # each scenario has its own
    command: tuple[str, ...]
    variables: dict[str, str]
    has_content: bool = True
    alias: Alias = field(default_factory=lambda: Alias("snapshot-1"))

    def send_calls(self, count: int, random: Random, log: Path) -> None:
        questions = (traffic.generate_question(random, [DEFAULT_TOPIC]) for _ in range(count))
        argv = [*self.command, self.model, *(f"{q.text} {MARKER}" for q in questions)]
        env = BASE_ENVIRONMENT | {"OPENAI_API_KEY": API_KEY} | self.variables
        with log.open("ab") as output:
            subprocess.run(argv, env=env, stdout=output, stderr=output, check=True)

    def swap_model(self) -> None:
        """With content, only the answers change. Without it, the model ID does too."""
        self.alias.weights = traffic.CHATTY
        if not self.has_content:
            self.alias.model_id = "snapshot-2"


def build_scenarios(provider: str, gateway: str, http_url: str, grpc_url: str) -> list[Scenario]:
    over_http = {
        "OPENAI_BASE_URL": provider,
        "OTEL_SERVICE_NAME": "shop",
        "OTEL_TRACES_EXPORTER": "otlp",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_EXPORTER_OTLP_ENDPOINT": http_url,
        "OTEL_EXPORTER_OTLP_HEADERS": f"authorization=Bearer%20{TOKEN}",
    }
    log_records_over_grpc = over_http | {
        "OTEL_SERVICE_NAME": "search",
        "OTEL_LOGS_EXPORTER": "otlp",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        "OTEL_EXPORTER_OTLP_ENDPOINT": grpc_url,
        CAPTURE_VARIABLE: "EVENT_ONLY",
    }
    return [
        Scenario("openai-spans", PYTHON_APP, over_http | {CAPTURE_VARIABLE: SPAN_ONLY}),
        Scenario("openai-log-records", PYTHON_APP, log_records_over_grpc),
        Scenario("openai-metadata", PYTHON_APP, over_http | {"OTEL_SERVICE_NAME": "mail"}, False),
        Scenario("ai-sdk", NODE_APP, over_http | {"OTEL_SERVICE_NAME": "web"}),
        Scenario("litellm", PYTHON_APP, {"OPENAI_BASE_URL": gateway}),
    ]


@contextmanager
def run_litellm(provider: str, hub_url: str, directory: Path) -> Generator[str]:
    executable, port = install_locked_python("litellm") / "bin/litellm", find_free_port()
    config = yaml.safe_load((ROOT / "collectors/litellm/callback.yaml").read_text())
    deployment = {"model": "openai/litellm", "api_base": provider, "api_key": API_KEY}
    config["model_list"] = [{"model_name": "litellm", "litellm_params": deployment}]
    config["router_settings"] = {"num_retries": 0, "disable_cooldowns": True}
    (path := directory / "litellm.yaml").write_text(yaml.safe_dump(config))
    env = BASE_ENVIRONMENT | {
        "HUB_LITELLM_URL": f"{hub_url}/v1/litellm",
        "LITELLM_MASTER_KEY": API_KEY,
    }
    env |= {f"LITELLM_LOCAL_{name}": "True" for name in LITELLM_OFFLINE_SWITCHES.split()}
    argv = [executable, "--config", path, "--host", "127.0.0.1", "--port", port]
    url, log = f"http://127.0.0.1:{port}", directory / "litellm.log"
    with run_process(argv, log, env=env) as process:
        wait_until_ready(process, log, lambda: fetch_text(f"{url}/health/liveliness"), 300)
        yield url


def run_phase(scenarios: list[Scenario], count: int, total: int, admin: str, log: Path) -> dict:
    """Send `count` calls in each scenario. Return the streams once each has `total` calls."""

    def get_complete_streams() -> dict | None:
        streams = {s["model"]: s for s in json.loads(fetch_text(f"{admin}/api/streams"))}
        counts = (streams.get(scenario.model, {}).get("calls", 0) for scenario in scenarios)
        return streams if min(counts) >= total else None

    for scenario in scenarios:
        scenario.send_calls(count, Random(total), log)
    streams = wait_until(f"{total} calls in each of {admin}/api/streams", get_complete_streams)
    counts = [stream["calls"] for stream in streams.values()]
    check_condition(counts == [total] * len(scenarios), f"each stream has {total} calls: {counts}")
    return streams


def fetch_findings(admin: str) -> list[dict]:
    """A mock's latency varies with the machine's load, so `service` findings are omitted."""
    return [f for f in json.loads(fetch_text(f"{admin}/api/findings")) if f["kind"] != "service"]


def check_swaps(scenarios: list[Scenario], admin: str, log: Path) -> None:
    streams = run_phase(scenarios, CALLS_BEFORE, CALLS_BEFORE, admin, log)
    check_condition(not fetch_findings(admin), "nothing is found before the swap")
    check_condition("Only metadata" in fetch_text(admin), "the page says what is not judged")
    for scenario in scenarios:
        stream = streams[scenario.model]
        check_condition(
            stream["state"] == "watching"
            and scenario.has_content != bool(stream["content_setting"]),
            f"{scenario.model} is watched, lacks {stream['missing_detectors']}, "
            f"and leaves out {stream['left_out']}",
        )
        scenario.swap_model()
    run_phase(scenarios, CALLS_AFTER, CALLS_BEFORE + CALLS_AFTER, admin, log)
    summaries = {(f["model"], f["kind"], f["cause"]): f["summary"] for f in fetch_findings(admin)}
    for scenario in scenarios:
        key = scenario.model, "shape" if scenario.has_content else "model_id", "provider"
        check_condition(key in summaries, f"{key}: {summaries.get(key, summaries)}")


def main() -> None:
    directory, aliases = create_output_directory("e2e-ingest"), {}
    ports = {name: find_free_port() for name in ("port", "grpc-port", "admin-port")}
    http_url, grpc_url, admin = (f"http://127.0.0.1:{port}" for port in ports.values())
    hub = [sys.executable, "-m", "modeltap", "hub", "--state-dir", directory / "state"]
    hub += [f"--{name}={port}" for name, port in ports.items()]
    env = BASE_ENVIRONMENT | {"MODELTAP_HUB_TOKEN": TOKEN}
    with ExitStack() as stack:
        stack.enter_context(run_process(hub, directory / "hub.log", f"{admin}/readyz", env))
        provider = stack.enter_context(serve_provider(aliases))
        gateway = stack.enter_context(run_litellm(provider, http_url, directory))
        scenarios = build_scenarios(provider, gateway, http_url, grpc_url)
        aliases |= {scenario.model: scenario.alias for scenario in scenarios}
        check_swaps(scenarios, admin, directory / "applications.log")
        paths = "/", "/metrics", "/api/findings", "/api/streams"
        outputs = [fetch_text(admin + path).encode() for path in paths]
    outputs += [f.read_bytes() for f in (directory / "hub.log", *(directory / "state").iterdir())]
    check_condition(
        not any(MARKER.encode() in output for output in outputs),
        "no prompt or key is in the hub's pages, metrics, log or state",
    )


if __name__ == "__main__":
    main()
