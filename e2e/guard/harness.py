"""A real `modeltap serve` between the official SDKs, a mock provider and a scripted judge."""

import json
import os
import re
import sys
import urllib.error
import urllib.request
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from e2e.components import fetch_text, find_free_port, run_process
from e2e.observability import Handler, serve_handler
from tests.extensions.guard.provider import Provider, SdkClient
from tests.support.judge import ScriptedJudge
from tests.support.servers import extract_spans

MARKER = "planted-5d1e8b"  # in prompts, answers, the judge's reasons and its key
JUDGE_KEY = f"key-{MARKER}"
EXTERNAL_VARIABLE_PATTERN = re.compile(
    r"^(MODELTAP|OTEL|ANTHROPIC|OPENAI|AZURE|GOOGLE|AWS)_|_proxy$", re.IGNORECASE
)


@dataclass
class Sidecar:
    url: str
    admin: str
    pid: int

    def __post_init__(self) -> None:
        self.send_request = SdkClient(self.url).send_request

    def get_metric_total(self, name: str, **labels: str) -> float:
        families = text_string_to_metric_families(fetch_text(f"{self.admin}/metrics"))
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"modeltap_{name}" and labels.items() <= sample.labels.items()
        )

    def get(self, path: str) -> Any:
        return json.loads(fetch_text(f"{self.admin}/api/{path}"))


class Harness(ExitStack):
    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.directory, self.spans, self.events, self.exported = directory, [], [], []

    def __enter__(self) -> Harness:
        harness = self

        class Collector(Handler):
            def do_POST(self) -> None:  # noqa: N802
                harness.exported.append(body := self.read())
                if self.path == "/v1/traces":
                    harness.spans += extract_spans(ExportTraceServiceRequest.FromString(body))
                else:
                    for group in ExportLogsServiceRequest.FromString(body).resource_logs:
                        harness.events += [
                            r for scope in group.scope_logs for r in scope.log_records
                        ]
                self.send_body(content_type="application/x-protobuf")

        self.judge = self.enter_context(ScriptedJudge())
        self.provider = self.enter_context(Provider())
        self._collector = self.enter_context(serve_handler(Collector))
        return self

    def reset(self, answer: object = f"You owe $5. {MARKER}") -> None:
        self.judge.reset()
        self.provider.answer = answer

    @contextmanager
    def run_sidecar(
        self,
        name: str,
        routes: dict[str, Any],
        *,
        judge: dict[str, Any] | None = None,
        guard: dict[str, Any] | None = None,
        command: tuple[object, ...] = (sys.executable, "-m", "modeltap"),
        **settings: object,
    ) -> Generator[Sidecar]:
        """Run a sidecar. Its files and its final admin responses are saved under `name`."""
        (home := self.directory / name).mkdir()
        models = {"model": "judge", "repair_model": "repairer", "answer_model": "writer"}
        judge = {"api": "openai", "key_env": "JUDGE_KEY", **models} | (judge or {})
        judge.setdefault("endpoint", self.judge.get_endpoint(judge["api"]))
        port, admin_port = find_free_port(), find_free_port()
        settings = {"upstream": self.provider.url, "state_dir": str(home / "state")} | settings
        settings |= {"port": port, "admin_port": admin_port}
        settings["guard"] = {"judge": judge, "routes": routes} | (guard or {})
        (home / "settings.yaml").write_text(yaml.safe_dump(settings))
        env = {
            name: value
            for name, value in os.environ.items()
            if not EXTERNAL_VARIABLE_PATTERN.search(name)
        }
        env |= {"JUDGE_KEY": JUDGE_KEY, "HOME": str(home), "TMPDIR": str(home)}
        env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": self._collector}
        env |= {"OTEL_BSP_SCHEDULE_DELAY": "50", "OTEL_BLRP_SCHEDULE_DELAY": "50"}
        admin = f"http://127.0.0.1:{admin_port}"
        argv = [*command, "serve", "--config", home / "settings.yaml"]
        with run_process(argv, home / "serve.log", f"{admin}/readyz", env) as process:
            yield Sidecar(f"http://127.0.0.1:{port}", admin, process.pid)
            for path in "", "metrics", "api/guard/reviews":
                (home / f"shown-{path.replace('/', '-')}").write_text(fetch_text(f"{admin}/{path}"))


def get_post_status(url: str) -> int:
    try:
        return urllib.request.urlopen(urllib.request.Request(url, b""), timeout=10).status
    except urllib.error.HTTPError as error:
        return error.code
