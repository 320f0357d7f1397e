"""Turns the calls that other programs report into observations: each once, and in order."""

import math
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec import structs

from modeltap.dialects import Unread
from modeltap.features import FeatureExtractor
from modeltap.importers.duplicates import CallDeduplicator, CallIdentity, build_identity
from modeltap.importers.errors import BadRowError
from modeltap.importers.spans import Span, parse_span, parse_spans
from modeltap.pipeline.context import Context
from modeltap.receivers.hub import validation
from modeltap.receivers.hub.content_join import ContentRecord, ContentRecords, ExpiringTable
from modeltap.receivers.hub.sidecar_coverage import SidecarCoverage
from modeltap.receivers.hub.validation import RejectedError
from modeltap.receivers.hub.watermark_buffer import WatermarkBuffer
from modeltap.records import Call, Observation, Prompt
from modeltap.records.observation import Source
from modeltap.util.error_reporter import create_reason_counter
from modeltap.util.otlp.resource import normalize_service_name

# Exporters send a batch every 5 s. Within this time, spans are sorted and joined to log records.
HOLD_SECONDS = 15
MAX_HELD, MAX_QUEUED = 20_000, 25_000  # above these, calls leave early, and requests are rejected
RELEASE_SECONDS = 0.2
SKIP_REASONS = "other", "duplicate", "sidecar"


@dataclass(slots=True)
class Report:
    """A call without its text."""

    call: Call
    observation: Observation
    identity: CallIdentity | None


class CallIngester:
    """Thread-safe. Features are extracted on the caller's thread, which slows a fast sender."""

    def __init__(self, extractor: FeatureExtractor, context: Context) -> None:
        assert context.reorder_buffer is not None
        assert context.monitor
        self._extractor, self._reorder_buffer = extractor, context.reorder_buffer
        self._errors, self._call_exporters = context.errors, context.call_exporters
        self._skip_counter = create_reason_counter(
            "modeltap_hub_skipped",
            "Spans skipped: other (no model call), duplicate or sidecar",
            SKIP_REASONS,
            context.registry,
        )
        self.sidecar_coverage = SidecarCoverage()
        self._deduplicator = CallDeduplicator()
        # The deduplicator does not survive a restart. These times replace it for resent batches.
        statuses = context.monitor.get_stream_statuses(time.time())
        self._restored_times = {status.stream: status.last_seen for status in statuses}
        self._buffer = WatermarkBuffer[Report](HOLD_SECONDS, MAX_HELD)
        self._content_records = ContentRecords()
        self._unjoined_spans = ExpiringTable[tuple[Span, Report]](HOLD_SECONDS)
        self._lock, self._stopping = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="ingester", daemon=True)
        self._thread.start()

    def check_capacity(self) -> None:
        if len(self._buffer) >= MAX_QUEUED or self._stopping.is_set():
            raise RejectedError("busy")

    def count_skipped(self, reason: str, count: int = 1) -> None:
        self._skip_counter.labels(reason).inc(count)

    def submit_calls(self, calls: Iterable[Call | BadRowError], source: Source) -> None:
        with self._lock:
            self.check_capacity()
            for call, observation in self._extract_features(calls):
                self._queue_call(call, observation, source)

    def submit_spans(self, spans: Sequence[tuple[Span, Source]]) -> int:
        """Return the number of invalid spans."""
        spans_by_key = {(span.trace_id, span.span_id): (span, source) for span, source in spans}
        with self._lock:
            self.check_capacity()
            calls = [*parse_spans(self._join_content(span) for span, _ in spans)]
            invalid_count = len(calls)
            for call, observation in self._extract_features(calls):
                key = call.trace_id, call.span_id
                span, source = spans_by_key.get(key, spans[0])
                if not (report := self._queue_call(call, observation, source)):
                    continue
                invalid_count -= 1
                if report.call.unread == Unread.NO_CONTENT:
                    entry, size = (span, report), len(repr(span))
                    self._unjoined_spans.set_default(key, entry, size, time.monotonic())
                else:
                    self._content_records.remove_entry(key)
            return invalid_count

    def submit_content_records(self, records: Sequence[ContentRecord]) -> None:
        with self._lock:
            self._content_records.add_records(records, time.monotonic())
            for key in {record.key for record in records}:
                entry = self._unjoined_spans.get_value(key)
                if entry and self._content_records.get_events(key):
                    span, report = entry
                    with suppress(BadRowError):  # the call still has its metadata
                        call = parse_span(self._join_content(span))
                        if call and call.unread != Unread.NO_CONTENT:
                            self._replace_report(report, call)
                            self._unjoined_spans.remove_entry(key)
                            self._content_records.remove_entry(key)

    def close(self) -> None:
        """Release what is held, and stop."""
        self._stopping.set()
        self._thread.join()
        self._release_reports(math.inf)

    def _join_content(self, span: Span) -> Span:
        events = self._content_records.get_events((span.trace_id, span.span_id))
        return structs.replace(span, events=span.events + events) if events else span

    def _extract_features(
        self, calls: Iterable[Call | BadRowError]
    ) -> Iterable[tuple[Call, Observation]]:
        """Count and omit the calls that are malformed or fail."""
        parsed_calls = []
        for call in calls:
            if isinstance(call, BadRowError):
                self._errors.count_unanalysed(Unread.MALFORMED.value)
            else:
                call.service = normalize_service_name(call.service)
                parsed_calls.append(call)
        return self._extractor.extract_pairs(parsed_calls, self._errors.report_analysis_error)

    def _queue_call(self, call: Call, observation: Observation, source: Source) -> Report | None:
        if report := self._reduce_call(call, observation, source):
            observation = report.observation
            # A route's detector compares its models, so they are sorted together.
            route = structs.replace(observation.stream, model="")
            end_time = min(observation.time + (observation.duration or 0), time.time())
            self._buffer.add_item(report, route, end_time, time.monotonic())
        return report

    def _replace_report(self, report: Report, call: Call) -> None:
        for _, observation in self._extract_features([call]):
            if joined := self._reduce_call(call, observation, report.observation.source):
                report.call, report.observation = joined.call, joined.observation

    def _reduce_call(self, call: Call, observation: Observation, source: Source) -> Report | None:
        """Validate `observation`, and remove the text of `call`."""
        try:
            observation = structs.replace(observation, source=source)
            observation = validation.validate_metadata(observation, time.time())
        except RejectedError as rejection:
            self._errors.count_unanalysed(str(rejection))
            return None
        except Exception as error:
            self._errors.report_analysis_error(error)
            return None
        identity = build_identity(call)
        call.prompt = Prompt(model=call.prompt.model)
        call.answer.text, call.answer.tool_calls = "", []
        return Report(call, observation, identity)

    def _run(self) -> None:
        while not self._stopping.wait(RELEASE_SECONDS):
            self._release_reports(time.monotonic())

    def _release_reports(self, now: float) -> None:
        with self._lock:
            self._content_records.remove_expired(now)
            self._unjoined_spans.remove_expired(now)
            if self._reorder_buffer.has_spare_capacity or self._stopping.is_set():
                due = self._buffer.pop_due_items(now)
                self._reorder_buffer.add_observations(
                    [
                        report.observation
                        for report, is_late in due
                        if self._admit_report(report, is_late)
                    ]
                )

    def _admit_report(self, report: Report, is_late: bool) -> bool:
        """Count the call in the metrics unless it is skipped. Return whether to judge it."""
        observation, identity = report.observation, report.identity
        if self.sidecar_coverage.covers_call(observation):
            self.count_skipped("sidecar")
            return False
        if (identity and self._deduplicator.is_duplicate(identity)) or (
            observation.time <= self._restored_times.get(observation.stream, 0)
        ):
            self.count_skipped("duplicate")
            return False
        try:
            for export_call in self._call_exporters:
                export_call(report.call, observation)
        except Exception as error:
            self._errors.report_analysis_error(error)
        if is_late:  # after a change, an earlier call would look like its reversal
            self._errors.count_unanalysed("late")
        return not is_late
