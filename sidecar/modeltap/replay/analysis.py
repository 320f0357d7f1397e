"""Runs a monitor over a timeline."""

from collections.abc import Callable
from dataclasses import replace

from modeltap.config.settings import Settings
from modeltap.pipeline.monitor import Monitor
from modeltap.records import Finding, Observation
from modeltap.replay.progress import track_progress
from modeltap.replay.result import LocatedFinding, ReplayResult
from modeltap.replay.timeline import Source, Timeline
lazy from modeltap.reporting.plots.trends import estimate_end

MIN_STREAMS = 100_000  # a log can cover a whole fleet, whereas a sidecar serves one service


class Analysis:
    """It outputs nothing before `complete_timeline`, so it can be discarded until then."""

    def __init__(self, timeline: Timeline, settings: Settings) -> None:
        self.call_count = 0
        self._timeline, self._result = timeline, ReplayResult(timeline.sources)
        self._pending_events: list[Finding] = []
        self._unreported: list[LocatedFinding] = []
        self._monitor = Monitor(
            notify=self._pending_events.append,
            max_streams=max(settings.max_streams, MIN_STREAMS),
            false_alarms_per_year=settings.false_alarms_per_year,
        )

    def process_observation(self, source: Source, line: int, observation: Observation) -> None:
        result = self._result
        self.call_count += 1
        result.end = observation.time
        result.unmonitored_calls += not self._monitor.process_observation(observation)
        for finding in self._pending_events:
            if finding.outcome:
                entry = result.findings[finding.id]
                evidence = self._monitor.archive.load_evidence(finding.id)
                entry.finding, entry.ended = finding, estimate_end(finding, evidence)
                continue
            result.findings[finding.id] = entry = LocatedFinding(finding, source.name, line)
            if finding.pages:
                result.paged_ids.add(finding.id)
            self._unreported.append(replace(entry))  # a copy, since closing changes the entry
        self._pending_events.clear()

    def complete_timeline(self, on_finding: Callable[[LocatedFinding], None]) -> ReplayResult:
        """Process the remaining calls. Call `on_finding` for each opening and change of cause."""
        result, monitor = self._result, self._monitor
        self._report_findings(on_finding)
        remaining = self._timeline.read_observations(self.call_count)
        with track_progress(remaining, "Judging", len(self._timeline) - self.call_count) as calls:
            for call in calls:
                self.process_observation(*call)
                self._report_findings(on_finding)

        for finding in monitor.get_findings():  # open findings gain evidence without an event
            result.findings[finding.id].finding = finding
        # With now=0 no stream is stale: the end of a log does not mean that its streams stopped.
        statuses = monitor.get_stream_statuses(now=0)
        result.streams = sorted(statuses, key=lambda status: status.stream)
        return result

    def _report_findings(self, on_finding: Callable[[LocatedFinding], None]) -> None:
        for entry in self._unreported:
            on_finding(entry)
        self._unreported.clear()
