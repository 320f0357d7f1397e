"""Messages between the server and the subprocess that runs a round."""

from msgspec import Struct

from modeltap.evals.probe.records import Round
from modeltap.evals.suite import Suite


class JobRequest(Struct, frozen=True, kw_only=True):
    suite: Suite  # with limits reduced to the granted budget
    archive: str
    reset_baseline: bool


class JobReport(Struct, frozen=True, kw_only=True):
    result: Round | None = None  # without its samples
    problem: str = ""  # why there is no result
