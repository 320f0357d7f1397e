"""The probe scheduler's persistent state, stored as JSON."""

from msgspec import Struct

from modeltap.evals.budget import DailySpending
from modeltap.evals.probe.records import Round
from modeltap.util.schedule import Schedule

VERSION = 1


class ModelState(Struct, frozen=True, kw_only=True):
    schedule: Schedule
    result: Round | None = None  # the last complete round since the baseline was started
    problem: str = ""  # why the last attempt gave no complete round
    is_unsupported: bool = False
    trigger_ids: tuple[str, ...] = ()  # the findings that have already started a round
    last_accepted_time: float = 0  # when the last finding that reset the baseline was accepted
    needs_reset: bool = False  # the next round starts a new baseline


class SchedulerState(Struct, kw_only=True):
    version: int = VERSION
    budgets: dict[str, DailySpending] = {}  # by upstream
    models: dict[str, dict[str, ModelState]] = {}  # by upstream, then by model
