"""Synthetic models and observers that drive the real `ReportEvaluator`.

Responses are sampled text, processed by the real feature extractor.
"""

import math
import random
import tempfile
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from modeltap.config.phrases import Phrases
from modeltap.evals.diff.pairs import OutputReader
from modeltap.evals.records import Case, Checks, Result
from modeltap.extensions.board import observer_registry, status_builder
from modeltap.extensions.board.database import BoardDatabase
from modeltap.extensions.board.evaluator import EvaluatorConfig, ReportEvaluator
from modeltap.extensions.board.exact import build_reading
from modeltap.extensions.board.report import DAY, HOUR, Report, format_public_key, sign_report
from modeltap.records import Answer

URL = "http://127.0.0.1:1"
START = 1_800_000_000.0
CASES = 50
COMMON_WORDS = "the a of and to in is that it for with as on be by this are or you can".split()  # noqa: SIM905


@dataclass(frozen=True)
class Voice:
    """A synthetic model's style parameters. Its repr seeds the generated text."""

    length: float = 1
    lists: float = 0.25
    hedges: float = 0.1
    opening: str = "Sure."


BASELINE_VOICE = Voice()
VERBOSE_VOICE = Voice(length=1.6, lists=0.7, opening="Great question!")
CAUTIOUS_VOICE = Voice(length=0.6, hedges=0.7, opening="I am sorry, but note this.")


def generate_text(voice, case, rng):
    topic = [f"{stem}{case}" for stem in ("part", "kind", "step", "rate", "form", "unit")]

    def generate_sentence():
        words = " ".join(rng.choices(COMMON_WORDS + topic * 2, k=rng.randint(4, 14)))
        return f"Perhaps {words}." if rng.random() < voice.hedges else f"{words.capitalize()}."

    count = math.ceil(voice.length * (1 + case % 7) * rng.lognormvariate(0, 0.35))
    separator = "\n- " if rng.random() < voice.lists else " "
    opening = [voice.opening] if rng.random() < 0.4 else []
    return separator.join(opening + [generate_sentence() for _ in range(count)])


@cache
def _get_reader():
    return OutputReader(Phrases())


def extract_reading(name, text, checks=None):
    case = Case(id=name, checks=checks or Checks())
    return build_reading(
        name, _get_reader().read_outputs(case, [Result(case=name, answer=Answer(text=text))])[0]
    )


@cache
def _generate_reading(voice, case, variant):
    text = generate_text(voice, case, random.Random(f"{voice} {case} {variant}"))
    return extract_reading(f"case-{case}", text, Checks(contains=(f"part{case}",)))


def sample_readings(voice, rng, cases=CASES, variants=8):
    """Sample each case's reading from `variants` cached alternatives."""
    return [_generate_reading(voice, case, rng.randrange(variants)) for case in range(cases)]


def build_report(time, readings=(), failures=None, **fields):
    scheduled = len(readings) + sum((failures or {}).values())
    defaults = {
        "board": URL,
        "started": time,
        "finished": time,
        "cadence": HOUR,
        "provider": "acme",
        "model": "large",
        "resolved": ("large-1",) if readings else (),
        "suite_version": "1",
        "suite_hash": "0" * 64,
        "scheduled": scheduled,
        "attempted": scheduled,
        "completed": len(readings),
        "failures": failures or {},
        "readings": tuple(readings),
    }
    return Report(**defaults | fields)


class BoardSimulation:
    """An in-process board, its observers and a simulated clock."""

    def __init__(self, directory, organisations=5, *, seed=0, cases=20, now=START):
        self.db, self.rng = BoardDatabase(directory), random.Random(seed)
        self.db.connection.execute("PRAGMA synchronous = OFF")
        self.evaluator, self.now, self.cases = (
            ReportEvaluator(self.db, EvaluatorConfig(addresses=[URL])),
            now,
            cases,
        )
        self.keys = []
        for index in range(organisations):
            self.admit_observer(f"Organisation {index}")

    def admit_observer(self, organisation, **options):
        self.keys.append(Ed25519PrivateKey.from_private_bytes(self.rng.randbytes(32)))
        observer_registry.admit_observer(
            self.db, organisation, format_public_key(self.keys[-1]), **options
        )
        return len(self.keys) - 1

    def send_report(self, observer_index, report):
        return self.evaluator.receive_envelope(
            sign_report(report, self.keys[observer_index]), self.now
        )

    def sample_report(self, voice=BASELINE_VOICE, **fields):
        return build_report(self.now, sample_readings(voice, self.rng, self.cases), **fields)

    def run_hours(self, count, voices, **fields):
        """Submit an hourly report from observer i, using `voices[i]`. None skips the observer."""
        for _ in range(count):
            self.now += HOUR
            for observer_index, voice in enumerate(voices):
                if voice:
                    self.send_report(observer_index, self.sample_report(voice, **fields))
        return self.get_model()

    def get_board_status(self):
        self.evaluator.expire_state(self.now)
        return status_builder.build_board_status(self.evaluator, self.now)

    def get_model(self):
        return self.get_board_status().models[0]

    def close(self):
        self.db.close()


@dataclass
class SimulationResult:
    alerts: list = field(default_factory=list)
    reports: int = 0
    partial: int = 0  # reports with some failed samples
    empty: int = 0  # reports with no completed sample
    lone_changes: int = 0  # false change episodes of single feeds
    days: Counter = field(default_factory=Counter)  # by end-of-day status


def simulate_steady_year(days=365, observers=5, cadence=6 * HOUR, seed=0, swap_on_day=None):
    """Simulate a model that never changes, unless `swap_on_day` is set as a positive control.

    Runs are delayed by hours or skipped. Rate limits affect one observer or all at once, and
    timeouts are biased towards long responses.
    """
    result, false_episodes = SimulationResult(), set()
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(BoardSimulation(Path(directory), observers, seed=seed)) as simulation,
    ):
        rng = simulation.rng
        for day in range(days):
            voice = (
                VERBOSE_VOICE if swap_on_day is not None and day >= swap_on_day else BASELINE_VOICE
            )
            is_congested, start = rng.random() < 0.05, START + day * DAY
            runs = [
                (start + due + min(rng.expovariate(1 / HOUR), 0.8 * cadence), observer_index)
                for due in range(0, DAY, cadence)
                for observer_index in range(observers)
                if rng.random() > 0.02
            ]
            for simulation.now, observer_index in sorted(runs):
                retained, lost = _inject_failures(
                    sample_readings(voice, rng, variants=200), rng, is_congested
                )
                simulation.send_report(
                    observer_index, build_report(simulation.now, retained, lost, cadence=cadence)
                )
                result.reports += 1
                result.partial += bool(retained and lost)
                result.empty += not retained
            simulation.now = start + DAY
            result.days[simulation.get_model().status] += 1
            false_episodes |= {
                (feed.id, episode.raised)
                for feed in simulation.db.list_feeds()
                for episode in feed.episodes
                if episode.kind == "change" and not episode.alert
            }
        result.alerts, result.lone_changes = simulation.db.list_alerts(), len(false_episodes)
    return result


def _inject_failures(readings, rng, is_congested):
    rate_limit_probability = (
        rng.choice([0.1, 0.3, 0.6, 1]) if is_congested or rng.random() < 0.08 else 0.005
    )
    retained, lost = [], Counter()
    for reading in readings:
        if rng.random() < rate_limit_probability:
            lost["rate_limited"] += 1
        elif rng.random() < reading.shape.chars / 20_000:
            lost["timeout"] += 1
        else:
            retained.append(reading)
    return retained, dict(lost)
