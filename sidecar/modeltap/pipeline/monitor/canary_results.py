"""Apply a canary's result to a finding."""

from modeltap.pipeline.monitor.detector_sets import Stream
from modeltap.pipeline.monitor.finding_repository import FindingRepository
from modeltap.records import CanaryResult, Finding

SHAPE = "shape"  # the only detector whose findings a canary can attribute


def apply_canary_result(
    result: CanaryResult, finding: Finding, stream: Stream | None, repository: FindingRepository
) -> None:
    previous = finding.proof
    if (
        previous
        and previous.canary != result.canary
        and _rank_verdict(result) <= _rank_verdict(previous)
    ):
        return  # a suite that never detected the change cannot close it
    if not (stream and finding.kind == "shape" and not finding.of_snapshot):
        repository.attach_canary_result(finding.id, result)
        return
    current = repository.findings.get(stream.open.get(SHAPE, ""))
    # A busy stream can learn an unclear change before its canary has finished.
    is_unresolved = finding.change.cause == "unclear" and finding.outcome in {None, "learned"}
    if is_unresolved and _has_verdict(result, "STABLE"):
        if current is finding:
            stream.get_shape_detector().attribute_to_traffic()
        repository.set_cause(finding.id, "traffic", result)
    elif is_unresolved and _has_verdict(result, "DRIFT") and not (current and current.pages):
        if current and current is not finding:
            repository.close_finding(current.id, "superseded", result.time)
        stream.open[SHAPE] = finding.id
        stream.get_shape_detector().attribute_to_provider(finding.change)
        stream.history.open_episode(SHAPE, finding.change.began)
        repository.set_cause(finding.id, "provider", result)
    else:
        repository.attach_canary_result(finding.id, result)
        if (
            current is finding
            and stream.get_shape_detector().proven
            and _has_recovered(previous, result)
        ):
            stream.history.close_episode(SHAPE)
            repository.close_finding(
                stream.open.pop(SHAPE),
                stream.get_shape_detector().close_proven_change(),
                result.time,
            )


def _rank_verdict(result: CanaryResult) -> int:
    return ("INCONCLUSIVE", "STABLE", "DRIFT").index(result.verdict)


def _has_verdict(result: CanaryResult, verdict: str) -> bool:
    return result.same_suite and result.verdict == verdict


def _has_recovered(previous: CanaryResult | None, result: CanaryResult) -> bool:
    """One run can miss a change by chance, so two consecutive STABLE runs are required."""
    if not previous or previous.run == result.run:
        return False
    return _has_verdict(previous, "STABLE") and _has_verdict(result, "STABLE")
