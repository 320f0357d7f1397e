"""The monitor as `serve` and `hub` run it: with checkpoints, listeners and the outbox."""

import time
from collections import deque
from collections.abc import Callable, Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge

from modeltap.config.settings import Settings
from modeltap.pipeline.monitor import Monitor
from modeltap.pipeline.monitor.checkpoints import CheckpointParticipant
from modeltap.pipeline.store import Store
from modeltap.records import Finding, Observation
from modeltap.util.error_reporter import ErrorReporter, format_error_location
lazy from modeltap.pipeline.outbox import Outbox

CHECKPOINT_SECONDS = 2
BACKLOGS_PER_RUN, BACKLOG_RUN_SECONDS = 2, 0.2  # this bounds the CPU and disk spent on loading


class PersistentMonitor:
    """Its methods are for one thread at a time."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        registry: CollectorRegistry,
        errors: ErrorReporter,
        listeners: Sequence[Callable[[Finding], None]] = (),
        participant: CheckpointParticipant | None = None,
    ) -> None:
        self._store, self._errors, self._listeners = store, errors, listeners
        self._participants = [] if participant is None else [participant]
        self._outbox: Outbox | None = None
        self._failed_checkpoints = Counter(
            "modeltap_checkpoint_failures", "Times that state was not saved", registry=registry
        )
        self._next_checkpoint_time = self._next_backlog_time = 0.0
        self._pending_events: deque[Finding] = deque()  # the admin port's threads append too
        self.monitor = Monitor(
            notify=self._pending_events.append,
            store=store,
            max_streams=settings.max_streams,
            false_alarms_per_year=settings.false_alarms_per_year,
            loaded_budget_bytes=settings.loaded_streams_mb << 20,
            report_error=errors.report_analysis_error,
            stage_notifications=self._stage_notifications,
        )
        documentation = "Streams beyond `loaded_streams_mb` whose calls wait to be judged"
        backlogs = Gauge("modeltap_backlog_streams", documentation, registry=registry)
        backlogs.set_function(lambda: self.monitor.backlog_count)

    def open_outbox(self, urls: Sequence[str]) -> Outbox:
        """Queue events for `urls`, starting with the open incidents that they have not received."""
        self._outbox = Outbox(self._store, urls)
        self._participants.append(self._outbox)
        self._write_checkpoint(sync_outbox=True)
        return self._outbox

    def export_observation(self, observation: Observation) -> None:
        with self.monitor.lock:  # a finding must not be readable until it is stored
            is_tracked = self.monitor.process_observation(observation)
            if not (is_tracked or observation.error or observation.unread):
                self._errors.count_unanalysed("too_many_streams")
            if self.monitor.is_checkpoint_due:
                self._write_checkpoint()

    def flush_batch(self) -> None:
        with self.monitor.lock:
            if time.monotonic() >= self._next_backlog_time:
                self._next_backlog_time = time.monotonic() + BACKLOG_RUN_SECONDS
                try:
                    self.monitor.process_backlogs(BACKLOGS_PER_RUN)
                except Exception as error:
                    self._errors.report_analysis_error(error)
            if self.monitor.is_checkpoint_due or time.monotonic() >= self._next_checkpoint_time:
                self._write_checkpoint()

    def close(self) -> None:
        self._write_checkpoint()  # a large hub's final checkpoint takes seconds, and may be killed
        self._write_checkpoint(final=True)

    def _stage_notifications(self) -> None:
        if self._outbox:
            self._outbox.stage_events(self.monitor.get_findings(), time.time())

    def _write_checkpoint(self, *, final: bool = False, sync_outbox: bool = False) -> None:
        """Listeners and notifiers run after the write, so a crash cannot undo what they report.

        They also run if the write fails: a full disk must not hide an incident.
        """
        with self.monitor.lock:  # the outbox and the checkpoint must see the same findings
            events = [self._pending_events.popleft() for _ in range(len(self._pending_events))]
            try:
                if events or sync_outbox:
                    self._stage_notifications()
                self.monitor.write_checkpoint(final=final, participants=self._participants)
            except Exception as error:
                self._failed_checkpoints.inc()
                reason = error if isinstance(error, OSError) else format_error_location(error)
                self._errors.log_once(f"state is not being saved, and traffic goes on: {reason}")
        if self._outbox:
            self._outbox.release_events()
        for finding in events:
            for listener in self._listeners:
                listener(finding)
        self._next_checkpoint_time = time.monotonic() + CHECKPOINT_SECONDS
