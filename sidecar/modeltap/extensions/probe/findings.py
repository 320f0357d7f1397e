"""Relates a probe's result to the other findings on its model."""

from collections.abc import Iterable, Sequence

from modeltap.evals.probe.records import Round
from modeltap.records import Change, Finding, Outcome, StreamKey

TRIGGER_SECONDS = 86400  # a finding can close before its round starts
NOTICE_NOTE = "It pages if it lasts and is large enough, or if live traffic agrees."
PAGING_NOTE = "The probe's requests are always the same, so nothing on our side explains it."


class ModelFindings:
    def __init__(self, key: StreamKey, findings: Iterable[Finding]) -> None:
        self._all = [
            finding
            for finding in findings
            if (finding.stream.upstream, finding.stream.model) == (key.upstream, key.model)
            and not finding.of_snapshot
        ]
        open_findings = [finding for finding in self._all if finding.closed is None]
        self._own = next((f for f in open_findings if f.kind == "probe"), None)
        self._agreeing = [
            f
            for f in open_findings
            if f.kind != "probe" and (f.pages or (f.kind, f.change.cause) == ("shape", "unclear"))
        ]

    def list_trigger_ids(self, now: float) -> tuple[str, ...]:
        return tuple(
            f.id
            for f in self._all
            if f.kind != "probe"
            and f.change.cause in {"unclear", "app"}
            and now - f.raised < TRIGGER_SECONDS
        )

    def get_last_accepted_time(self) -> float:
        """Consider the findings whose acceptance means that the model's new behaviour is normal."""
        relevant = (f for f in self._all if f.kind == "probe" or f.pages)
        return max((f.closed or 0 for f in relevant if f.outcome == "accepted"), default=0)

    def get_mitigation(self, stream_pins: Sequence[str]) -> str:
        """Return the snapshot that shields all of the model's streams, or ""."""
        pins = [f.pinned_to for f in self._agreeing if f.pages] or stream_pins
        return min(pins, default="")

    def derive_verdict(self, result: Round | None, max_p_value: float) -> Change | Outcome:
        """An outcome closes the probe's finding, if one is open. A paging one keeps paging."""
        if not result or result.assessment.verdict == "learning":
            return "accepted"  # the baseline was reset
        if result.began is None:
            return "returned"
        is_paging = (
            result.assessment.p_value <= max_p_value
            or self._agreeing
            or (self._own and self._own.pages)
        )
        return Change(
            cause="provider" if is_paging else "unclear",
            began=result.began,
            responses=result.changed_answers,
            what=result.assessment.summary,
            note=PAGING_NOTE if is_paging else NOTICE_NOTE,
        )
