"""The result of a replay."""

from collections import Counter
from dataclasses import dataclass, field

from modeltap.dialects.codes import METADATA_ONLY_CODES
from modeltap.pipeline.monitor import StreamStatus
from modeltap.records import Finding, StreamKey
from modeltap.replay.timeline import Source

EXIT_NO_DRIFT, EXIT_DRIFT, EXIT_INCONCLUSIVE = 0, 1, 3


@dataclass
class LocatedFinding:
    """A finding, and the row that opened it or last changed its cause."""

    finding: Finding
    file: str
    row: int
    ended: float | None = None  # the estimated end of a change that returned


@dataclass
class ReplayResult:
    sources: list[Source]
    end: float = 0
    findings: dict[str, LocatedFinding] = field(default_factory=dict)  # by ID, oldest first
    paged_ids: set[str] = field(default_factory=set)  # findings that paged at any time
    streams: list[StreamStatus] = field(default_factory=list)
    unmonitored_calls: int = 0  # failed before their stream's first answer, or exceeded max_streams

    @property
    def start(self) -> float:
        return min(source.earliest for source in self.sources)

    @property
    def judged_streams(self) -> set[StreamKey]:
        """Streams that had enough answers, including those relearning after a shape finding."""
        changed = {r.finding.stream for r in self.findings.values() if r.finding.kind == "shape"}
        return changed | {
            status.stream
            for status in self.streams
            if status.state == "watching" and count_answers(status)
        }

    @property
    def unread_counts(self) -> Counter[str]:
        """The calls of which only the metadata was judged, by the reason."""
        counts = sum((Counter(status.left_out) for status in self.streams), Counter[str]())
        return Counter({code: counts[code] for code in counts.keys() & METADATA_ONLY_CODES})

    @property
    def exit_code(self) -> int:
        if self.paged_ids:
            return EXIT_DRIFT
        # Without any answers, a finding in the metadata is the only result that a log can give.
        has_result = self.judged_streams or (
            self.findings and not any(map(count_answers, self.streams))
        )
        return EXIT_NO_DRIFT if has_result else EXIT_INCONCLUSIVE


def count_answers(status: StreamStatus) -> int:
    """Return the number of calls that the shape detector received."""
    return status.calls - sum(status.left_out.values())
