"""Measure the guard's overhead per call: `python -m benchmarks.guard [NAME=SOURCE_DIRECTORY]...`.

Each sidecar receives the same calls, with a judge that responds immediately. A SOURCE_DIRECTORY is
another version's `sidecar`, run without a guard. CPU includes the analysis and excludes the judge.
"""

import http.client
import json
import os
import random
import re
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import yaml

from e2e.components import create_output_directory, find_free_port, run_process
from tests.support.judge import ScriptedJudge
from tests.support.llm import MockLlm

CALLS = {2_000: 1500, 400_000: 100}  # by request size in bytes
WORDS = [f"word{number}" for number in range(500)]
ROUTES = {
    "off": None,
    "another route": {"other": {}},
    "observe": {"default": {}},
    "enforce": {"default": {"mode": "enforce"}},
}


class Sidecar:
    def __init__(self, stack: ExitStack, directory: Path, settings: dict, source: str = "") -> None:
        directory.mkdir()
        port, admin_port = find_free_port(), find_free_port()
        settings |= {"port": port, "admin_port": admin_port, "state_dir": str(directory)}
        (config := directory / "settings.yaml").write_text(yaml.safe_dump(settings))
        argv = [sys.executable, "-m", "modeltap", "serve", "--config", config]
        ready, env = f"http://127.0.0.1:{admin_port}/readyz", os.environ | {"PYTHONPATH": source}
        process = stack.enter_context(run_process(argv, directory / "log", ready, env))
        self._proc = Path(f"/proc/{process.pid}")
        self._connection = http.client.HTTPConnection("127.0.0.1", port)

    def time_request(self, body: bytes) -> float:
        start_time = time.perf_counter()
        self._connection.request("POST", "/v1/messages", body)
        response = self._connection.getresponse()
        response.read()
        assert (response.status, response.getheader("x-modeltap-guard", "pass")) == (200, "pass")
        return time.perf_counter() - start_time

    def get_cpu_seconds(self) -> float:
        ticks = (self._proc / "stat").read_text().split()[13:15]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    def get_rss_mb(self) -> float:
        return int(re.findall(r"VmRSS:\s*(\d+)", (self._proc / "status").read_text())[0]) / 1024


def build_request(size: int) -> bytes:
    roles = ["user", "assistant"] * (size // 4000) + ["user"]
    texts = (" ".join(random.choices(WORDS, k=250)) for _ in roles)
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
    return json.dumps({"model": "m", "system": "Help with billing.", "messages": messages}).encode()


def run_measurement(sidecars: dict[str, Sidecar], size: int, calls: int) -> None:
    before = {name: sidecar.get_cpu_seconds() for name, sidecar in sidecars.items()}
    latencies: dict[str, list[float]] = {name: [] for name in sidecars}
    for _ in range(calls):
        body = build_request(size)
        for name in random.sample(list(sidecars), len(sidecars)):
            latencies[name].append(sidecars[name].time_request(body))
    time.sleep(2)
    print(f"{calls} calls of {size // 1000} KB, at a load of {os.getloadavg()[0]:.1f}")
    for name, sidecar in sidecars.items():
        cpu, latency = (sidecar.get_cpu_seconds() - before[name]) / calls, median(latencies[name])
        print(f"  {name:14} CPU {cpu * 1e3:5.2f} ms, median {latency * 1e3:5.2f} ms", end=", ")
        print(f"{sidecar.get_rss_mb():.1f} MB")


def main() -> None:
    directory = create_output_directory("benchmark-guard")
    with MockLlm("You owe $5. " * 40) as provider, ScriptedJudge() as judge, ExitStack() as stack:
        model = {"api": "openai", "model": "judge", "endpoint": judge.get_endpoint()}
        sidecars = {}
        for name, routes in ROUTES.items():
            guard = {"guard": {"judge": model, "routes": routes}} if routes else {}
            sidecars[name] = Sidecar(stack, directory / name, {"upstream": provider.url} | guard)
        for name, source in (argument.split("=") for argument in sys.argv[1:]):
            sidecars[name] = Sidecar(stack, directory / name, {"upstream": provider.url}, source)
        for size, calls in CALLS.items():
            run_measurement(sidecars, size, calls)


if __name__ == "__main__":
    main()
