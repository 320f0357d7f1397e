"""Messages between the server and the job subprocess. Reports contain no answer text."""

from msgspec import Struct

from modeltap.config.phrases import Phrases
from modeltap.evals.records import Cost
from modeltap.evals.suite import Suite
from modeltap.records import CanaryResult


class JobRequest(Struct, frozen=True, kw_only=True):
    canary: str
    suite: Suite  # with limits reduced to the granted budget
    archive: str
    purpose: str
    reference_ids: list[str]  # the runs to compare with
    retained_ids: list[str]  # runs that must not be pruned, including `reference_ids`
    phrases: Phrases


class RunComparison(Struct, frozen=True, kw_only=True):
    proof: CanaryResult
    comparable: bool  # False if the suite's model, endpoint or most of its cases changed


class JobReport(Struct, frozen=True, kw_only=True):
    run: str = ""
    spent: Cost | None = None  # None if unknown
    problem: str = ""  # why the run is not complete
    comparisons: dict[str, RunComparison] = {}  # by reference run ID
