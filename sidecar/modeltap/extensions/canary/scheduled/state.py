"""A canary's persistent scheduler state, stored as JSON."""

from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from modeltap.evals.records import Cost
from modeltap.evals.state_file import load_state
from modeltap.extensions.canary.scheduled.daily_budget import DailyBudget
from modeltap.extensions.canary.scheduled.drift_state import DriftState
from modeltap.util.schedule import Schedule

VERSION = 1


class SchedulerState(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    schedule: Schedule
    budget: DailyBudget = field(default=DailyBudget(), name="allowance")
    drift_state: DriftState = field(default=DriftState(), name="standing")
    last_finding_run_time: float = field(default=0, name="asked")
    # When the last finding that moved the baseline was accepted.
    last_accepted_time: float = field(default=0, name="accepted")
    problem: str = ""  # why the last run was incomplete


def load(path: Path, daily_limit: Cost, now: float) -> SchedulerState:
    initial = SchedulerState(schedule=Schedule(since=now), last_accepted_time=now)
    exhausted = DailyBudget().advance_to(now).add_cost(daily_limit)
    return load_state(path, VERSION, initial, replace(initial, budget=exhausted))
