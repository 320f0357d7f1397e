"""An investigation's results and the cause attributed from them."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from modeltap.evals.diff import Comparison
from modeltap.evals.diff.pairs import group_answered_results
from modeltap.evals.records import Run
from modeltap.extensions.canary.investigation.headers import Field, FieldCategory
from modeltap.extensions.canary.investigation.reruns import ALPHA, Rerun, find_changed_cases
from modeltap.util.text import format_count

type Cause = Literal["none", "provider", "ours", "both", "unclear"]
type SnapshotState = Literal["served", "none", "retired", "substituted", "unreachable"]

HEADLINES: dict[Cause, str] = {
    "none": "No change was found",
    "provider": "The change is the provider's",
    "ours": "The change is ours",
    "both": "The provider changed, and so did we",
    "unclear": "The cause is unclear",
}
EXIT_CODES: dict[Cause, int] = {"none": 0, "provider": 1, "ours": 1, "both": 1, "unclear": 3}
SNAPSHOT_NOTES: dict[SnapshotState, str] = {
    "none": "There is no snapshot apart from the alias.",
    "retired": "The provider does not serve the snapshot: it is retired, or never existed.",
    "substituted": "Another model answered in the snapshot's name.",
    "unreachable": "The calls to the snapshot failed.",
}
MODE_COLUMNS = "broken", "stored prose", "flaky or unsure", "reworded", "identical", "never passed"
MAX_NAMED_CASES = 20


@dataclass(frozen=True)
class Snapshot:
    model: str
    state: SnapshotState
    run: Run | None = None
    since_good: Comparison | None = None  # this and `against_alias` are set only if "served"
    against_alias: Comparison | None = None
    rerun: Run | None = None


@dataclass(frozen=True)
class Investigation:
    today: Comparison  # the last good run vs. the alias today
    replayed: Comparison | None  # the last good run vs. a replay of its requests, if edited
    our_edits: Comparison | None  # the replayed requests vs. the edited ones, both today
    snapshot: Snapshot
    fields: list[Field]
    reruns: list[Rerun]
    rerun: Run | None
    never_passed: list[str]  # IDs of failing cases with no pass up to the last good run
    runs_tried: int  # candidates examined to find the last good run

    @property
    def like_for_like(self) -> Comparison:
        return self.replayed or self.today

    @property
    def runs(self) -> dict[str, Run]:
        runs = {
            "archive": self.today.before,
            "alias-today": self.today.after,
            "old-requests-today": self.replayed and self.replayed.after,
            "snapshot-today": self.snapshot.run,
            "reruns": self.rerun,
            "snapshot-reruns": self.snapshot.rerun,
        }
        return {name: run for name, run in runs.items() if run}

    @property
    def arms(self) -> dict[str, Comparison]:
        arms = {
            "archive against alias today": self.today,
            "archive against its requests sent again": self.replayed,
            "old requests against new, both today": self.our_edits,
            "archive against snapshot today": self.snapshot.since_good,
            "snapshot today against alias today": self.snapshot.against_alias,
        }
        return {name: arm for name, arm in arms.items() if arm}

    @property
    def cause(self) -> Cause:
        return self._conclusion[0]

    @property
    def headline(self) -> str:
        return HEADLINES[self.cause]

    @property
    def reason(self) -> str:
        failures = (result.failure for run in self.runs.values() for result in run.results)
        capped = next(
            (failure for failure in failures if failure and failure.cause == "spending_cap"), None
        )
        sentences = [self._conclusion[1]]
        if capped:
            sentences.append(f"It stopped early: {capped.message}.")
        if count := len(self.never_passed):
            names = ", ".join(self.never_passed[:MAX_NAMED_CASES])
            names += f" and {count - MAX_NAMED_CASES:,} more" * (count > MAX_NAMED_CASES)
            sentences.append(f"Skipped {format_count(count, 'case')} that never passed: {names}.")
        return " ".join(sentences)

    @property
    def pin(self) -> str | None:
        """The snapshot, if pinning the alias to it restores the previous answers."""
        is_effective = self.cause in ("provider", "both") and self._is_snapshot_stable
        return self.snapshot.model if is_effective else None

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.cause]

    @cached_property
    def modes(self) -> dict[str, Counter[str]]:
        """Case counts by tag and outcome, the most affected tag first."""
        reruns = {rerun.case.id: rerun for rerun in self.reruns}
        modes = defaultdict[str, Counter[str]](Counter)
        for change in self.today.cases:
            if not change.pair:
                continue
            if change.id in self.never_passed:
                category = "never passed"
            elif not (rerun := reruns.get(change.id)):
                category = "identical" if change.pair.identical else "reworded"
            elif rerun.classification != "change":
                category = "flaky or unsure"
            else:
                category = "stored prose" if rerun.is_rewording_only else "broken"
            for tag in change.pair.case.tags or ["untagged"]:
                modes[tag][category] += 1
        return dict(sorted(modes.items(), key=lambda mode: [-mode[1][c] for c in MODE_COLUMNS[:4]]))

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON summary, which contains no prompt or answer."""
        return {
            "cause": self.cause,
            "summary": f"{self.headline}. {self.reason}",
            "pin": self.pin,
            "changed_fields": [field.name for field in self.fields if field.changed],
            "snapshot": {"model": self.snapshot.model, "state": self.snapshot.state},
            "runs": {name: run.header.id for name, run in self.runs.items()},
            "arms": {name: arm.verdict for name, arm in self.arms.items()},
            "reruns": {
                rerun.case.id: {
                    "history": rerun.history._asdict(),
                    "today": rerun.today._asdict(),
                    "snapshot": rerun.snapshot._asdict(),
                    "reading": rerun.classification,
                    "only_prose": rerun.is_rewording_only,
                }
                for rerun in self.reruns
            },
            "never_passed": self.never_passed,
            "modes": self.modes,
        }

    def list_changed_fields(self, part: FieldCategory) -> list[str]:
        return [field.name for field in self.fields if field.category == part and field.changed]

    @property
    def _is_snapshot_stable(self) -> bool:
        """Whether the snapshot is STABLE and passes the cases that the alias now fails."""
        if not (arm := self.snapshot.since_good) or arm.verdict != "STABLE":
            return False
        broken = [
            rerun for rerun in find_changed_cases(self.reruns, self.runs_tried) if not rerun.edited
        ]
        return not any(
            rerun.snapshot.compute_one_sided_p_value(rerun.history) <= ALPHA for rerun in broken
        )

    @cached_property
    def _conclusion(self) -> tuple[Cause, str]:
        if not group_answered_results(self.today.after):
            causes = sorted({r.failure.cause for r in self.today.after.results if r.failure})
            return "unclear", f"No call was answered today ({', '.join(causes)})."
        broken = find_changed_cases(self.reruns, self.runs_tried)
        if self.like_for_like.verdict == "DRIFT" or any(not rerun.edited for rerun in broken):
            cause, reason = self._attribute_same_request_drift()
            if cause == "provider" and self.our_edits and self.our_edits.verdict == "DRIFT":
                return (
                    "both",
                    f"{reason} Our requests were edited too, with an effect of their own.",
                )
            return cause, reason
        if self.replayed and (self.today.verdict == "DRIFT" or broken):
            broken_in_replay = {pair.case.id for pair in self.replayed.pairs if pair.broken}
            explained = self.today.verdict == "DRIFT" or any(
                rerun.case.id not in broken_in_replay for rerun in broken
            )
            if self.replayed.verdict == "STABLE" and explained:
                return (
                    "ours",
                    "We edited our requests, and the old ones are still answered as before.",
                )
            return (
                "unclear",
                "We edited our requests, and sending the old ones again was inconclusive.",
            )
        for arm in self.like_for_like, self.today:
            # An inconclusive checks test is resolved if the reruns classify every failure as noise.
            if arm.verdict != "STABLE" and not (arm.judgement.checks_inconclusive and self.reruns):
                return "unclear", arm.judgement.summary
        if any(rerun.classification != "noise" for rerun in self.reruns):
            return (
                "unclear",
                "The reruns do not show whether the failing cases are noise or a change.",
            )
        if self.list_changed_fields("provider"):
            return "none", "The answers are as before, though the provider names them differently."
        return "none", "The answers differ from the last good run's no more than chance allows."

    def _attribute_same_request_drift(self) -> tuple[Cause, str]:
        """Attribute the cause when identical requests are answered differently."""
        snapshot = self.snapshot.since_good
        prefix = "The same requests are answered differently"
        if self._is_snapshot_stable:
            return "provider", f"{prefix} by the alias, while the snapshot answers as before."
        if (arm := self.snapshot.against_alias) and arm.verdict == "DRIFT":
            return "provider", f"{prefix} by the alias and by the snapshot, on the same day."
        if route := self.list_changed_fields("route"):
            return "ours", f"{prefix} since we changed the {' and '.join(route)}."
        old_header, new_header = self.like_for_like.before.header, self.like_for_like.after.header
        if set(new_header.resolved_models) - set(old_header.resolved_models):
            return "provider", f"{prefix}, and another model ID is on the answers."
        if environment_changes := ", ".join(self.list_changed_fields("surroundings")):
            if snapshot and snapshot.verdict == "DRIFT":
                return (
                    "ours",
                    f"{prefix} even by the snapshot, and we changed: {environment_changes}.",
                )
            return (
                "unclear",
                f"{prefix}, and no snapshot can clear what we changed: {environment_changes}.",
            )
        return "provider", f"{prefix}, and nothing that we record has changed on our side."
