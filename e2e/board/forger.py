"""An admitted organisation that fabricates its reports without calling a model."""

import json
import time
import urllib.error
import urllib.request
from random import Random

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from e2e.board.harness import MODEL, PROVIDER, Board
from e2e.components import fetch_text
from modeltap.extensions.board import report
from modeltap.extensions.board.observer import public
from tests.extensions.board import simulation

KEY_COUNT = 3  # a quorum, if each key had a vote
CLAIMED_SAMPLE_COUNT = report.MAX_COUNT
RUN_COUNT = 4
REPORT_INTERVAL_SECONDS = 1.1  # just above this board's minimum interval


class Forger:
    def __init__(self, board: Board) -> None:
        self._board, self._random = board, Random(0)
        self.keys = [Ed25519PrivateKey.generate() for _ in range(KEY_COUNT)]
        for key in self.keys:
            board.admit_observer("Forger", report.format_public_key(key))

    def send_forged_reports(self, *, changed: bool) -> None:
        """Report twice the public suite's cases and a billion private samples with each key."""
        style = simulation.CAUTIOUS_VOICE if changed else simulation.BASELINE_VOICE
        refusals = report.Statistic(name="refusals", value=float(changed), noise=1e-9)
        counts = dict.fromkeys(["scheduled", "attempted", "completed"], CLAIMED_SAMPLE_COUNT)
        for _ in range(RUN_COUNT):
            time.sleep(REPORT_INTERVAL_SECONDS)
            for key in self.keys:
                readings = simulation.sample_readings(style, self._random, report.MAX_CASES)
                for forged_report in (
                    self.build_report(readings=readings),
                    self.build_report(source="private", statistics=(refusals,), **counts),
                ):
                    response = self.send(report.sign_report(forged_report, key))
                    if "observer" not in response:
                        raise SystemExit(f"FAIL: the board rejected the forged report: {response}")
                    self.pseudonym = response["observer"]

    def build_report(self, offset_seconds: float = 0, **fields) -> report.Report:
        names = {"board": self._board.url, "provider": PROVIDER, "model": MODEL}
        return simulation.build_report(
            time.time() + offset_seconds, suite_hash=public.HASH, **names, **fields
        )

    def send(self, body: bytes) -> dict:
        try:
            return json.loads(
                fetch_text(urllib.request.Request(self._board.url + report.PATH, body))
            )
        except urllib.error.HTTPError as error:
            return json.load(error)

    def collect_rejection_reasons(self) -> list[str]:
        """Send five invalid reports and return the rejection reasons."""
        failed_run, key = {"failures": {"rate_limited": 50}}, self.keys[0]
        accepted_report = self.build_report(**failed_run)
        self.send(report.sign_report(accepted_report, key))
        premature_report = replace(accepted_report, started=accepted_report.started - 0.5)
        bodies = [
            json.dumps({"version": report.VERSION, "report": {}}).encode(),
            report.sign_report(accepted_report, key),
            report.sign_report(accepted_report, key) + b" " * report.MAX_BYTES,
            report.sign_report(self.build_report(3600, **failed_run), key),
            report.sign_report(premature_report, key),
        ]
        return [self.send(body).get("reason") for body in bodies]
