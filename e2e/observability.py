"""Runners and clients for a real Prometheus, Alertmanager and OTLP collector."""

import gzip
import json
import os
import threading
import urllib.parse
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import yaml
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from e2e.components import (
    ROOT,
    fetch_text,
    find_free_port,
    install_debian_program,
    install_locked_python,
    is_listening,
    run_process,
    wait_until_ready,
)
from e2e.debian_unstable import install_unstable_program

PROMETHEUS = ROOT / "collectors/prometheus/prometheus.yaml"
ALERTMANAGER = ROOT / "collectors/alertmanager/alertmanager.yaml"
RULE_FILES = [PROMETHEUS.with_name(name) for name in ("recording.yaml", "alerts.yaml")]
PROMETHEUS_VERSION = os.environ.get("PROMETHEUS_VERSION", "")


def install_prometheus_program(program: str, package: str) -> str:
    """Return the system's `program`, or with PROMETHEUS_VERSION=3 that of Debian unstable."""
    if PROMETHEUS_VERSION not in ("", "3"):
        raise SystemExit(f"PROMETHEUS_VERSION must be 3 or unset, not {PROMETHEUS_VERSION!r}")
    # Alertmanager reads its templates from /usr/share, so the system's package is always needed.
    system_program = install_debian_program(program, package)
    return str(install_unstable_program(program, package)) if PROMETHEUS_VERSION else system_program


def load_rules() -> list[dict[str, Any]]:
    groups = (group for path in RULE_FILES for group in yaml.safe_load(path.read_text())["groups"])
    return [rule for group in groups for rule in group["rules"]]


@dataclass
class Prometheus:
    url: str

    def query(self, expression: str) -> list[dict[str, Any]]:
        response = fetch_text(
            f"{self.url}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        )
        return list(json.loads(response)["data"]["result"])

    def query_sum(self, expression: str) -> float:
        return sum(float(sample["value"][1]) for sample in self.query(expression))


@contextmanager
def run_prometheus(
    directory: Path,
    relays: Sequence[int],
    *,
    hubs: Sequence[int] = (),
    alertmanagers: Sequence[int] = (),
    extra_rule_files: Sequence[Path] = (),
) -> Generator[Prometheus]:
    """Run the shipped configuration and rules against these ports, at 1-second intervals."""
    config = yaml.safe_load(PROMETHEUS.read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = list(map(str, [*RULE_FILES, *extra_rule_files]))
    sections = *config["scrape_configs"], *config["alerting"]["alertmanagers"]
    for section, ports in zip(sections, (relays, hubs, alertmanagers), strict=True):
        section["static_configs"] = [{"targets": [f"127.0.0.1:{port}" for port in ports]}]
    (directory / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{find_free_port()}"
    argv = [
        install_prometheus_program("prometheus", "prometheus"),
        f"--web.listen-address={address}",
    ]
    argv += [f"--config.file={directory}/prometheus.yml", f"--storage.tsdb.path={directory}/tsdb"]
    with run_process(argv, directory / "prometheus.log", f"http://{address}/-/ready"):
        yield Prometheus(f"http://{address}")


class Handler(BaseHTTPRequestHandler):
    def read(self) -> bytes:
        return self.rfile.read(int(self.headers["content-length"]))

    def send_body(
        self, body: str = "", status: int = 200, content_type: str = "application/json"
    ) -> None:
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def serve_handler(handler: type[Handler]) -> Generator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket.listen(128)  # a canary opens all its connections at once
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@dataclass
class Alertmanager:
    port: int
    webhooks: list[dict[str, Any]] = field(default_factory=list)  # to any receiver


@contextmanager
def run_alertmanager(directory: Path) -> Generator[Alertmanager]:
    """Run the shipped routes with 1-second group waits, so that no flapping alert is hidden."""
    result = Alertmanager(find_free_port())

    class Receiver(Handler):
        def do_POST(self) -> None:
            result.webhooks.append(json.loads(self.read()))
            self.send_body()

    with serve_handler(Receiver) as url:
        config = yaml.safe_load(ALERTMANAGER.read_text())
        for route in config["route"], *config["route"]["routes"]:
            route.update(group_wait="1s", group_interval="1s")
        for receiver in config["receivers"]:
            receiver["webhook_configs"][0]["url"] = url
        (directory / "alertmanager.yml").write_text(json.dumps(config))
        address = f"127.0.0.1:{result.port}"
        argv = [install_prometheus_program("prometheus-alertmanager", "prometheus-alertmanager")]
        argv += [f"--web.listen-address={address}", "--cluster.listen-address="]
        argv += [
            f"--config.file={directory}/alertmanager.yml",
            f"--storage.path={directory}/alerts",
        ]
        with run_process(argv, directory / "alertmanager.log", f"http://{address}/-/ready"):
            yield result


@dataclass
class Collector:
    grpc_url: str
    http_url: str
    spans: list[dict[str, Any]] = field(default_factory=list)  # the attributes of each


def install_rotel() -> tuple[Path, dict[str, str]]:
    """Return rotel's executable and its environment. It links against Python 3.13's libpython."""
    prefix = install_locked_python("rotel")
    executable = prefix / "lib/python3.13/site-packages/rotel/rotel-agent"
    return executable, os.environ | {"LD_LIBRARY_PATH": str(prefix / "lib")}


@contextmanager
def run_collector(directory: Path) -> Generator[Collector]:
    """Run rotel, which exports the spans that it receives to a mock tracing backend."""
    executable, env = install_rotel()
    ports = find_free_port(), find_free_port()
    grpc, http = (f"127.0.0.1:{port}" for port in ports)
    result = Collector(f"http://{grpc}", f"http://{http}")

    class Backend(Handler):
        def do_POST(self) -> None:
            body = gzip.decompress(self.read())
            for group in ExportTraceServiceRequest.FromString(body).resource_spans:
                for span in (span for scope in group.scope_spans for span in scope.spans):
                    values = {a.key: a.value.ListFields()[0][1] for a in span.attributes}
                    result.spans.append(values)
            self.send_body(content_type="application/x-protobuf")

    with serve_handler(Backend) as backend:
        argv = [executable, "start"]
        argv += ["--otlp-grpc-endpoint", grpc, "--otlp-http-endpoint", http]
        argv += ["--otlp-exporter-endpoint", backend]
        argv += ["--otlp-exporter-protocol", "http", "--otlp-exporter-compression", "gzip"]
        with run_process(argv, log := directory / "rotel.log", env=env) as process:
            wait_until_ready(process, log, lambda: all(map(is_listening, ports)))
            yield result
