"""Time commands on a usual input and on ten times that size: `python -m benchmarks.commands`.

Each command runs once in a new process, against loopback mocks. The table has its CPU time and
peak memory, start-up included. Arguments select scenarios, such as `canary` or `board`.
"""

import json
import re
import resource
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from random import Random
from typing import NamedTuple

import yaml
from msgspec.structs import replace

from e2e.components import (
    create_output_directory,
    fetch_text,
    find_free_port,
    run_process,
    wait_until,
)
from modeltap.evals.archive import Archive
from modeltap.evals.probe import rule
from modeltap.evals.probe.archive import ProbeArchive
from modeltap.extensions.board import status
from modeltap.extensions.board.report import HOUR
from tests.extensions.board.simulation import BASELINE_VOICE, BoardSimulation
from tests.support import traffic
from tests.support.judge import ScriptedJudge
from tests.support.llm import MockLlm

SCALES = 1, 10
HISTORY_RUNS, BOARD_HOURS = 30, 24
VERDICT_EXIT_CODES = {0, 1, 3}
CHECKS = {"pattern": r"(?s).{300}"}  # about half of the answers pass
# A child's ru_maxrss includes its parent's memory, so the child reports its own peak.
LAUNCHER = """
import atexit, pathlib, runpy, sys
status, output = pathlib.Path("/proc/self/status"), pathlib.Path(sys.argv.pop(1))
atexit.register(lambda: output.write_text(status.read_text()))
runpy.run_module("modeltap", run_name="__main__")
"""


class Usage(NamedTuple):
    cpu_seconds: float
    peak_megabytes: float


type Rows = Iterator[tuple[str, str, Usage]]  # the command, the size of its input, and its usage


class Meter:
    """Measures the modeltap processes that exit between two calls of `read_usage`."""

    def __init__(self, directory: Path) -> None:
        self.directory, self._status_path = directory, directory / "status"
        self.launcher = [sys.executable, "-c", LAUNCHER, self._status_path]
        self._cpu_seconds = self._get_child_cpu_seconds()

    def read_usage(self) -> Usage:
        previous, self._cpu_seconds = self._cpu_seconds, self._get_child_cpu_seconds()
        kilobytes = re.findall(r"VmHWM:\s*(\d+)", self._status_path.read_text())[0]
        return Usage(self._cpu_seconds - previous, int(kilobytes) / 1024)

    def run_command(self, *arguments: object) -> Usage:
        argv = list(map(str, [*self.launcher, *arguments]))
        result = subprocess.run(argv, cwd=self.directory, capture_output=True, text=True)
        if result.returncode not in VERDICT_EXIT_CODES or "Traceback" in result.stderr:
            raise SystemExit(f"{arguments} exited with {result.returncode}:\n{result.stderr}")
        return self.read_usage()

    def _get_child_cpu_seconds(self) -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime


def generate_questions(random: Random, count: int) -> list[traffic.Question]:
    return [traffic.generate_question(random) for _ in range(count)]


@contextmanager
def serve_suite(directory: Path, case_count: int) -> Generator[Callable[[str], str]]:
    """Write a suite for a mock model. Yield the function that answers a prompt."""
    random = Random(0)
    questions = {f"{n}. {q.text}": q for n, q in enumerate(generate_questions(random, case_count))}
    cases = [
        {"id": f"case-{index}", "tags": q.topic, "prompt": prompt, "checks": CHECKS}
        for index, (prompt, q) in enumerate(questions.items())
    ]

    def generate_answer(prompt: str) -> str:
        return traffic.PLAIN(random, questions[prompt])

    with MockLlm(lambda request: generate_answer(request.prompt)) as llm:
        llm.write_suite(directory / "canary", cases)
        yield generate_answer


def extend_archive(directory: Path, run_count: int, generate_answer: Callable[[str], str]) -> None:
    """Copy the only run, with new answers, until the archive has `run_count` runs."""
    with Archive(directory / "canary/archive.db") as archive:
        run = archive.load("latest")
        for index in range(1, run_count):
            run.header = replace(run.header, id=f"run-{index}")
            archive.create_run(run)
            texts = (generate_answer(run.cases[result.case].prompt) for result in run.results)
            results = (
                replace(result, answer=replace(result.answer, text=text))
                for result, text in zip(run.results, texts, strict=True)
            )
            archive.add_results(run.header.id, *results)


def measure_canary(meter: Meter, scale: int) -> Rows:
    size = f"{(case_count := 50 * scale)} cases"
    with serve_suite(meter.directory, case_count) as generate_answer:
        yield "canary run", size, meter.run_command("canary", "run")
        meter.run_command("canary", "pin")
        yield "canary check", size, meter.run_command("canary", "check")
        extend_archive(meter.directory, HISTORY_RUNS, generate_answer)
    yield "canary diff", size, meter.run_command("canary", "diff", "previous", "latest")
    runs = "--run=previous", "--run=latest"
    yield "canary compare --run", size, meter.run_command("canary", "compare", *runs)
    yield f"canary history, {HISTORY_RUNS} runs", size, meter.run_command("canary", "history")


def measure_history(meter: Meter, scale: int) -> Rows:
    run_count = HISTORY_RUNS * scale
    with serve_suite(meter.directory, 20) as generate_answer:
        meter.run_command("canary", "run")
        extend_archive(meter.directory, run_count, generate_answer)
    usage = meter.run_command("canary", "history", f"--last={run_count}")
    yield "canary history, 20 cases", f"{run_count} runs", usage


def measure_init(meter: Meter, scale: int) -> Rows:
    random, row_count = Random(0), 1000 * scale
    rows = (
        {
            "time": time.time() - index,
            "model": "m",
            "prompt": q.text,
            "output": traffic.PLAIN(random, q),
        }
        for index, q in enumerate(generate_questions(random, row_count))
    )
    (log := meter.directory / "calls.jsonl").write_text("\n".join(map(json.dumps, rows)))
    usage = meter.run_command("canary", "init", "--from-log", log)
    yield "canary init --from-log", f"{row_count:,} rows", usage


def measure_probe(meter: Meter, scale: int) -> Rows:
    random, round_count, path = Random(0), 24 * scale, meter.directory / "probes.db"
    with MockLlm(lambda _: random.choice(["Yes", "No"])) as llm:
        arguments = ["probe", "--api=openai", "--model=alias", "--endpoint", llm.get_endpoint()]
        arguments += ["--archive", path, "--per-minute=1000000"]
        meter.run_command(*arguments)
        with ProbeArchive(path, llm.get_endpoint(), "alias") as archive:
            (first_round,), state = archive.load_rounds([1]), archive.load_state()
            for number in range(2, round_count + 1):
                history = (*state.history, number)[-rule.MAX_BASELINE_ROUNDS :]
                state = replace(state, history=history)
                archive.add_round(replace(first_round, number=number), state)
        yield "probe", f"{round_count} rounds", meter.run_command(*arguments)


def measure_guard(meter: Meter, scale: int) -> Rows:
    if scale == 1:  # its input is fixed: benchmarks.guard varies the size of a conversation
        with ScriptedJudge() as judge:
            settings = {"api": "openai", "model": "judge", "endpoint": judge.get_endpoint()}
            config = meter.directory / "modeltap.yaml"
            config.write_text(yaml.safe_dump({"guard": {"judge": settings}}))
            usage = meter.run_command("guard", "score", "--config", config)
        yield "guard score", "48 conversations", usage


def measure_inject(meter: Meter, scale: int) -> Rows:
    def build_deployment(name: str) -> dict:
        env = [{"name": f"SETTING_{index}", "value": "1"} for index in range(10)]
        pod = {"containers": [{"name": "app", "image": f"{name}:1", "env": env}]}
        spec = {"template": {"metadata": {"labels": {"app": name}}, "spec": pod}}
        metadata = {"name": name}
        return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}

    deployments = [build_deployment(f"app-{index}") for index in range(20 * scale)]
    (manifest := meter.directory / "apps.yaml").write_text(yaml.safe_dump_all(deployments))
    usage = meter.run_command("inject", "--image=modeltap:1", manifest)
    yield "inject", f"{len(deployments)} Deployments", usage


def measure_board(meter: Meter, scale: int) -> Rows:
    observer_count, start_time = 5 * scale, time.time() - BOARD_HOURS * HOUR
    size, state = f"{observer_count} observers", f"--state-dir={meter.directory}"
    with closing(BoardSimulation(meter.directory, observer_count, now=start_time)) as simulation:
        simulation.run_hours(BOARD_HOURS, [BASELINE_VOICE] * observer_count)
    yield "board observers", size, meter.run_command("board", "observers", state)
    url = f"http://127.0.0.1:{(port := find_free_port())}"
    argv = [*meter.launcher, "board", state, f"--port={port}"]
    with run_process(argv, meter.directory / "board.log", f"{url}/healthz"):
        for path in status.PATH, "/", "/?provider=acme&model=large":
            fetch_text(url + path)
    yield "board, with its status and two pages", size, meter.read_usage()


def measure_pin(meter: Meter, scale: int) -> Rows:
    pins = {f"alias-{index}": f"snapshot-{index}" for index in range(10 * scale)}
    (path := meter.directory / "pins.yaml").write_text(yaml.safe_dump(pins))
    yield "pin", f"{len(pins)} pins", meter.run_command("pin", "a", "a-1", "--pins-file", path)


def measure_findings(meter: Meter, scale: int) -> Rows:
    finding_count, port, admin_port = 5 * scale, find_free_port(), find_free_port()
    admin = f"http://127.0.0.1:{admin_port}"
    with MockLlm() as llm:
        argv = [sys.executable, "-m", "modeltap", "serve", "--upstream", llm.url]
        argv += ["--port", port, "--admin-port", admin_port, "--state-dir", meter.directory]
        with run_process(argv, meter.directory / "serve.log", f"{admin}/readyz"):
            for index, model_id in enumerate(["m-1"] * 30 + ["m-2"] * 5):
                llm.model = model_id
                for name in map("alias-{}".format, range(finding_count)):
                    body = {"model": name, "messages": [{"role": "user", "content": f"{index}"}]}
                    headers = {"content-type": "application/json", "x-modeltap-route": name}
                    url = f"http://127.0.0.1:{port}/v1/chat/completions"
                    fetch_text(urllib.request.Request(url, json.dumps(body).encode(), headers))
            wait_until(
                f"{finding_count} findings",
                lambda: len(json.loads(fetch_text(f"{admin}/api/findings"))) >= finding_count,
            )
            usage = meter.run_command("findings", "--url", admin)
    yield "findings", f"{finding_count} findings", usage


SCENARIOS = {
    "canary": measure_canary,
    "history": measure_history,
    "init": measure_init,
    "probe": measure_probe,
    "guard": measure_guard,
    "inject": measure_inject,
    "board": measure_board,
    "pin": measure_pin,
    "findings": measure_findings,
}


def main() -> None:
    print("| Command | Usual input | CPU, s | MB | Ten times | CPU, s | MB |")
    print("|---|---|---|---|---|---|---|")
    for name in sys.argv[1:] or SCENARIOS:
        cells: dict[str, list[str]] = {}
        for scale in SCALES:
            meter = Meter(create_output_directory(f"benchmark-commands/{name}-{scale}"))
            for command, size, (seconds, megabytes) in SCENARIOS[name](meter, scale):
                cells.setdefault(command, []).append(f"{size} | {seconds:.2f} | {megabytes:.0f}")
        for command, row in cells.items():
            print(f"| {command} | {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
