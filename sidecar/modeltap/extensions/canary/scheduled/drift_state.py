"""A canary's good runs and drift status. No I/O.

STABLE runs do not move the baseline, so gradual drift accumulates until it is detected.
"""

from typing import Self

from msgspec import Struct, field
from msgspec.structs import replace

from modeltap.extensions.canary.scheduled.job_messages import RunComparison
from modeltap.records import CanaryResult

MAX_GOOD_RUNS = 200  # excluding the baseline


class RunRecord(Struct, frozen=True):
    run: str
    started: float
    finished: float


class DriftState(Struct, frozen=True, kw_only=True):
    good: tuple[RunRecord, ...] = ()  # the baseline, then the runs that were STABLE against it
    baseline_accepted: bool = field(default=False, name="chosen")
    latest: RunRecord | None = None  # the last complete run
    proof: CanaryResult | None = None  # `latest` compared with the baseline
    drifting: bool = False
    # The last run contradicted `drifting`, which changes only after two consecutive such runs.
    needs_confirmation: bool = field(default=False, name="doubted")

    @property
    def baseline(self) -> RunRecord | None:
        return self.good[0] if self.good else None

    def find_good_run_before(self, time: float) -> RunRecord | None:
        return next((record for record in reversed(self.good) if record.finished <= time), None)

    def apply_run(
        self, run: RunRecord, comparison: RunComparison | None, *, has_open_findings: bool
    ) -> Self:
        """`comparison` is against the baseline. No run is good while findings are open."""
        reset_state = type(self)(good=(run,), latest=run)
        if not comparison or not comparison.comparable:
            if not (has_open_findings or self.drifting):
                return reset_state
            return replace(
                self, latest=run, proof=comparison and comparison.proof, needs_confirmation=False
            )
        verdict = comparison.proof.verdict
        disagrees = verdict == ("STABLE" if self.drifting else "DRIFT")
        flips = disagrees and (
            self.needs_confirmation or (has_open_findings and verdict == "DRIFT")
        )
        drifting = self.drifting != flips
        is_good = verdict == "STABLE" and not (has_open_findings or drifting)
        if (
            is_good and not comparison.proof.same_suite
        ):  # rebase, so that edited cases are monitored
            return reset_state
        return replace(
            self,
            good=(self.good[0], *(*self.good[1:], run)[-MAX_GOOD_RUNS:]) if is_good else self.good,
            latest=run,
            proof=comparison.proof,
            drifting=drifting,
            needs_confirmation=disagrees and not flips,
        )

    def discard_runs_after(self, since: float) -> Self:
        """Drop good runs that finished after `since`: a change is detected after it begins."""
        retained = tuple(record for record in self.good if record.finished <= since)
        return replace(self, good=retained or self.good[: self.baseline_accepted])

    def accept_latest(self, since: float) -> Self:
        """Make the latest run the baseline if it started after `since`; otherwise the next run."""
        if self.latest and self.latest.started >= since:
            return type(self)(good=(self.latest,), latest=self.latest, baseline_accepted=True)
        return type(self)()
