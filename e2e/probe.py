"""`make e2e-probe`: scheduled probes see a real model being quantised under one alias."""

import json
import os
import sys
import urllib.request
from collections.abc import Generator
from contextlib import contextmanager

from e2e import smollm
from e2e.components import (
    check_condition,
    create_output_directory,
    fetch_text,
    find_free_port,
    run_process,
    wait_until,
)
from modeltap.evals.probe.archive import FILE_NAME, ProbeArchive

ALIAS = "helpdesk"
QUIET_ROUNDS, LEARNING_ROUNDS, MAX_DELAY_ROUNDS = 30, 2, 2
TIMEOUT_SECONDS = 1800
# Inference is slow, so omit the default system prompt and cache each prompt in its own slot.
SERVER_FLAGS = "--chat-template", "chatml", "--slot-prompt-similarity", "0.99"


class Deployment:
    def __init__(self) -> None:
        self._directory = create_output_directory("e2e-probe")
        self._model_port, self._port, self._admin_port = (find_free_port() for _ in range(3))
        self._endpoint = f"http://127.0.0.1:{self._model_port}/v1"
        self._first_number = 1

    @contextmanager
    def serve_weights(self, weight_type: str) -> Generator[None]:
        """Start the model's server and the sidecar, whose state persists between the calls."""
        argv = [sys.executable, "-m", "modeltap", "serve", "--state-dir", self._directory]
        argv += ["--upstream", self._endpoint.removesuffix("/v1")]
        argv += ["--port", self._port, "--admin-port", self._admin_port]
        probe = {"api": "openai", "endpoint": self._endpoint, "per_minute": 10**6}
        probe |= {"every_hours": 10**-4, "daily_calls": 10**8, "daily_tokens": 10**9}
        environ = os.environ | {"MODELTAP_PROBES": json.dumps([probe])}
        ready_url = f"http://127.0.0.1:{self._admin_port}/readyz"
        self._first_number += len(self.list_verdicts())
        with (
            smollm.serve_model(
                smollm.LARGE, ALIAS, self._model_port, *SERVER_FLAGS, weight_type=weight_type
            ),
            run_process(argv, self._directory / "modeltap.log", ready_url, environ),
        ):
            yield

    def send_call(self) -> None:
        body = {"model": ALIAS, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}
        url = f"http://127.0.0.1:{self._port}/v1/chat/completions"
        headers = {"content-type": "application/json"}
        urllib.request.urlopen(
            urllib.request.Request(url, json.dumps(body).encode(), headers)
        ).close()

    def list_verdicts(self) -> list[str]:
        """Return the verdicts of the rounds since the last start."""
        with ProbeArchive(self._directory / FILE_NAME, self._endpoint, ALIAS) as archive:
            rounds = archive.load_rounds(range(self._first_number, archive.get_last_number() + 1))
        return [probe_round.assessment.verdict for probe_round in rounds]

    def wait_for_rounds(self, count: int) -> list[str]:
        wait_until(f"{count} rounds", lambda: len(self.list_verdicts()) >= count, TIMEOUT_SECONDS)
        return self.list_verdicts()[:count]

    def fetch_findings(self) -> list[dict]:
        return json.loads(fetch_text(f"http://127.0.0.1:{self._admin_port}/api/findings"))

    def list_open_incidents(self) -> list[str]:
        lines = fetch_text(f"http://127.0.0.1:{self._admin_port}/metrics").splitlines()
        return [x for x in lines if x.startswith("modeltap_incident_open{") and x.endswith(" 1.0")]


def check_quantization(deployment: Deployment, weight_type: str) -> None:
    with deployment.serve_weights(weight_type):
        verdicts = deployment.wait_for_rounds(MAX_DELAY_ROUNDS)
        check_condition(verdicts[-1] == "changed", f"{weight_type} gives {', '.join(verdicts)}")
        incidents = wait_until("an incident", deployment.list_open_incidents, TIMEOUT_SECONDS)
        round_count = len(deployment.list_verdicts())
        check_condition(len(incidents) == 1, f"one incident is open after {round_count} rounds")
        print(f"      {deployment.fetch_findings()[0]['summary']}")


def main() -> None:
    deployment = Deployment()
    with deployment.serve_weights("F16"):
        deployment.send_call()
        verdicts = deployment.wait_for_rounds(LEARNING_ROUNDS + QUIET_ROUNDS // 2)[LEARNING_ROUNDS:]
    with deployment.serve_weights("F16"):
        verdicts += deployment.wait_for_rounds(QUIET_ROUNDS // 2)
        check_condition(
            set(verdicts) == {"stable"} and not deployment.fetch_findings(),
            f"{verdicts.count('stable')} of {QUIET_ROUNDS} rounds are stable, across a restart",
        )
    check_quantization(deployment, "Q8_0")
    with deployment.serve_weights("F16"):
        wait_until("the rollback", lambda: not deployment.list_open_incidents(), TIMEOUT_SECONDS)
        outcomes = [finding["status"] for finding in deployment.fetch_findings()]
        check_condition(outcomes == ["returned"], "a rollback to F16 closes the only finding")
    check_quantization(deployment, "Q4_0")


if __name__ == "__main__":
    main()
