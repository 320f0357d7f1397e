"""Apply a detector set's verdicts to its findings."""

from modeltap.pipeline.monitor.checkpoints import JournalEntry
from modeltap.pipeline.monitor.detector_sets import PINNED_PREFIX, DetectorSet
from modeltap.pipeline.monitor.finding_repository import FindingRepository
from modeltap.records import Change


def apply_entry(
    entry: JournalEntry, detector_set: DetectorSet, repository: FindingRepository
) -> None:
    """Run the detectors on `entry`, and open, update or close their findings."""
    for detector, verdict in detector_set.update_detectors(entry.observation, entry.alarm_rate):
        if not isinstance(verdict, Change):
            finding_id = detector_set.open.pop(detector, "")
            if finding_id not in detector_set.open.values():
                repository.close_finding(finding_id, verdict, entry.observation.time)
        elif not _join_finding(detector_set, detector, verdict, repository):
            repository.record_change(detector_set, detector, verdict, entry.observation)
    for detector, finding_id in detector_set.open.items():
        pinned_to = detector_set.get_mitigation(detector)
        repository.set_mitigation(finding_id, pinned_to, entry.observation.time)


def _join_finding(
    detector_set: DetectorSet, detector: str, change: Change, repository: FindingRepository
) -> bool:
    """Detectors of one kind that see one change share a finding, which the first describes.

    Return whether `detector` is not the first. The finding closes with the last of them.
    """
    if change.cause != "provider" or not detector_set.get_detector(detector).spec.shares_finding:
        return False
    for other, finding_id in detector_set.open.items():
        if other == detector:
            return False
        finding = repository.findings.get(finding_id)
        is_shared = detector_set.get_detector(other).spec.shares_finding
        is_same_calls = other.startswith(PINNED_PREFIX) == detector.startswith(PINNED_PREFIX)
        if is_shared and is_same_calls and finding and finding.pages:
            if detector_set.open.setdefault(detector, finding_id) != finding_id:
                return False
            if not detector_set.get_detector(detector).spec.leads_shared_finding:
                return True
            detector_set.open = {detector: finding_id} | detector_set.open
            return False
    return False
