"""Selects the findings that match a suite's model and upstream."""

from collections.abc import Iterable

from yarl import URL

from modeltap.evals.suite import Suite
from modeltap.records import CanaryResult, Finding

LEARNED_SECONDS = 86400  # a learned "unclear" finding triggers a run for this long


class FindingSelector:
    def __init__(self, findings: Iterable[Finding], suite: Suite, now: float) -> None:
        model_and_host = suite.model, URL(suite.endpoint).host_port_subcomponent
        matching = [
            f
            for f in findings
            if (f.stream.model, f.stream.upstream.partition("/")[0]) == model_and_host
            and not f.of_snapshot
        ]
        self.paging = [f for f in matching if f.pages and f.closed is None]
        self.accepted = [f for f in matching if f.pages and f.outcome == "accepted"]
        self.all = self.paging + [f for f in matching if _is_unclear(f, now)]
        self.has_open_findings = any(f.closed is None or not f.proof for f in self.all)

    def find_shared_result(self, finding: Finding) -> CanaryResult | None:
        """Return a result for the same change from another service's finding."""
        for other in self.paging:
            result = other.proof
            if result and (other.incident == finding.incident or result.verdict == "DRIFT"):
                return result
        return None


def _is_unclear(finding: Finding, now: float) -> bool:
    if (finding.kind, finding.change.cause) != ("shape", "unclear"):
        return False
    if finding.closed is None:
        return True
    unproven = not finding.proof or finding.proof.verdict == "INCONCLUSIVE"
    return finding.outcome == "learned" and unproven and now - finding.closed < LEARNED_SECONDS
