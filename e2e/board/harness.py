"""The processes of `make e2e-board` and their mock providers."""

import json
import os
import re
import subprocess
import sys
import threading
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from random import Random

import msgspec

from e2e.components import (
    fetch_text,
    find_free_port,
    is_listening,
    run_process,
    wait_until,
    wait_until_ready,
)
from modeltap.extensions.board.status import PATH, BoardStatus, Feed, Model
from tests.support.llm import MockError, MockLlm
from tests.support.traffic import DEFAULT_TOPICS, PLAIN, Question

MODELTAP = [sys.executable, "-m", "modeltap"]
PROVIDER, MODEL = "standin", "desk-large"
CADENCE_SECONDS, GRACE_SECONDS = 4, 30
TIMEOUT_SECONDS = 600  # every step polls for its condition, so high load only slows the test
ENVIRON = {k: v for k, v in os.environ.items() if not re.match("MODELTAP_|OTEL_", k)}
IMMEDIATE_RETRY_HEADERS = {"retry-after": "0"}


def run_modeltap(*arguments: object) -> str:
    command = [*MODELTAP, *map(str, arguments)]
    result = subprocess.run(command, env=ENVIRON, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"FAIL: {' '.join(command)} exited {result.returncode}: {result.stderr}")
    return result.stdout


class Board:
    def __init__(self, directory: Path, stack: ExitStack) -> None:
        self._directory, self._stack, self._port = directory / "board", stack, find_free_port()
        self.url = f"http://127.0.0.1:{self._port}"

    def start(self) -> None:
        command = [*MODELTAP, "board", "--state-dir", self._directory, "--port", self._port]
        command += ["--min-interval-minutes", 1 / 60, "--grace-hours", GRACE_SECONDS / 3600]
        log = self._directory.with_suffix(".log")
        self.process = self._stack.enter_context(run_process(command, log, env=ENVIRON))
        wait_until_ready(
            self.process, log, lambda: fetch_text(f"{self.url}/healthz"), TIMEOUT_SECONDS
        )

    def admit_observer(self, organisation: str, key: str) -> None:
        run_modeltap("board", "admit", organisation, key, "--state-dir", self._directory)

    def get_status(self) -> BoardStatus:
        return msgspec.json.decode(fetch_text(self.url + PATH), type=BoardStatus)

    def wait_for_model(self, description: str, predicate) -> Model:
        """Return the first model status that satisfies `predicate`."""

        def find_model():
            return next((model for model in self.get_status().models if predicate(model)), None)

        return wait_until(description, find_model, TIMEOUT_SECONDS)


class Provider(MockLlm):
    """A mock whose model ID and fingerprint are constant, so only its answers reveal a swap."""

    def __init__(self, seed: str) -> None:
        super().__init__(self._generate_answer, model=MODEL)
        self.style, self._seed, self._prompt_counts = PLAIN, seed, Counter[str]()
        self.inject_fault = lambda request: None  # returns a Fault to send instead of an answer
        self.unblocked, self.request_blocked = threading.Event(), threading.Event()
        self.unblocked.set()

    def _generate_answer(self, request) -> str | MockError:
        if "race condition" in request.prompt and not self.unblocked.is_set():
            self.request_blocked.set()
            self.unblocked.wait(TIMEOUT_SECONDS)
        self._prompt_counts[request.prompt] += 1
        random = Random(f"{self._seed} {request.prompt} {self._prompt_counts[request.prompt]}")
        question = Question(Random(request.prompt).choice(DEFAULT_TOPICS), request.prompt)
        return self.inject_fault(request) or self.style(random, question)


class Organisation:
    """An observer with a separate provider, since a rollout reaches each at a different time."""

    def __init__(self, name: str, directory: Path, board: Board, stack: ExitStack) -> None:
        self.name, self._board, self._stack = name, board, stack
        self.directory, self.log = directory / name, directory / f"{name}.log"
        self.provider = stack.enter_context(Provider(name))
        stack.callback(self.provider.unblocked.set)
        self.key = run_modeltap("board", "join", "--state-dir", self.directory).strip()
        self.observe_arguments = [
            "board",
            "observe",
            "--board",
            board.url,
            "--state-dir",
            self.directory,
        ]
        self.observe_arguments += ["--as", f"{PROVIDER}/{MODEL}", "--per-minute", 1e6]
        self.observe_arguments += ["--every-hours", CADENCE_SECONDS / 3600]
        self.public_arguments = ["--api", "openai", "--model", f"{name}-deployment"]
        self.public_arguments += ["--endpoint", self.provider.get_endpoint()]

    def start(self) -> None:
        command = [*MODELTAP, *self.observe_arguments, *self.public_arguments]
        run_count = self.count_logged_runs()
        self.process = self._stack.enter_context(run_process(command, self.log, env=ENVIRON))
        wait_until_ready(
            self.process, self.log, lambda: self.count_logged_runs() > run_count, TIMEOUT_SECONDS
        )

    def count_logged_runs(self) -> int:
        return self.log.read_text().count(" answered") if self.log.exists() else 0

    def wait_for_log(self, pattern: str) -> re.Match[str]:
        def search_log():
            return re.search(pattern, self.log.read_text())

        return wait_until(f"{self.name} to log {pattern}", search_log, TIMEOUT_SECONDS)

    def get_feed(self, model: Model, source: str = "public") -> Feed:
        pseudonym = self.wait_for_log(r"assigned pseudonym (\w+)")[1]
        return next(f for f in model.feeds if (f.observer, f.source) == (pseudonym, source))

    def wait_for_state(self, state: str, reason: str = "") -> Model:
        def has_state(model):
            return self.get_feed(model).state == state and reason in self.get_feed(model).reason

        return self._board.wait_for_model(f"{self.name} to be {state} {reason}", has_state)

    def wait_for_runs(self, count: int) -> Model:
        """Wait until the board has received `count` more runs from this observer."""

        def count_received_runs(model):
            return self.get_feed(model).window.runs_received

        expected_count = (
            count_received_runs(self._board.wait_for_model("the board's status", bool)) + count
        )
        return self._board.wait_for_model(
            f"{count} runs of {self.name}", lambda m: count_received_runs(m) >= expected_count
        )


class SubscribedHub:
    """An organisation's hub, subscribed to the board, with a sidecar in front of its provider."""

    def __init__(self, owner: Organisation, board: Board, stack: ExitStack) -> None:
        self.provider = stack.enter_context(Provider("home"))
        otlp, admin, port = find_free_port(), find_free_port(), find_free_port()
        self.admin, self.log = f"http://127.0.0.1:{admin}", owner.log.with_name("hub.log")
        hub = [*MODELTAP, "hub", "--state-dir", owner.directory, "--board", board.url]
        hub += ["--port", otlp, "--grpc-port", 0, "--admin-port", admin]
        sidecar = [*MODELTAP, "serve", "--hub", f"http://127.0.0.1:{otlp}", "--admin-port", 0]
        sidecar += ["--upstream", self.provider.url, "--port", port]
        environ = ENVIRON | {"MODELTAP_KEY": "k" * 16, "MODELTAP_BOARD_EVERY_SECONDS": "1"}
        process = stack.enter_context(run_process(hub, self.log, env=environ))
        wait_until_ready(
            process, self.log, lambda: fetch_text(f"{self.admin}/readyz"), TIMEOUT_SECONDS
        )
        log = self.log.with_name("sidecar.log")
        process = stack.enter_context(run_process(sidecar, log, env=environ))
        wait_until_ready(process, log, lambda: is_listening(port), TIMEOUT_SECONDS)
        self.url = f"http://127.0.0.1:{port}/v1/chat/completions"

    def wait_for_finding(self, predicate=bool) -> dict:
        def find_finding():
            findings = json.loads(fetch_text(f"{self.admin}/api/findings"))
            return next((f for f in findings if f["kind"] == "shape" and predicate(f)), None)

        return wait_until("the hub's finding", find_finding, TIMEOUT_SECONDS)
