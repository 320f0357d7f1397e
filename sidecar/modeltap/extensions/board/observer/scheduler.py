"""The observer's loop: run the suite, enqueue the report and deliver it."""

import asyncio
import fcntl
import logging
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from modeltap.evals import runner
from modeltap.evals.archive import Archive
from modeltap.evals.records import Run
from modeltap.evals.suite import Suite
from modeltap.extensions.board.client import BoardClient
from modeltap.extensions.board.observer.delivery import DeliveryOutcome, deliver_reports
from modeltap.extensions.board.observer.feed import ObserverFeed
from modeltap.extensions.board.observer.state import ObserverState
from modeltap.records.errors import InputError
from modeltap.util.schedule import Schedule
from modeltap.util.text import escape_unprintable

log = logging.getLogger(__name__)

RETRY_INTERVAL_SECONDS = 300


def configure_single_pass(suite: Suite) -> Suite:
    """Attempt each case once, regardless of failures: the failure rate is itself a measurement."""
    return replace(
        suite, samples=1, limits=replace(suite.limits, give_up_after=len(suite.cases) + 1)
    )


class Observer:
    """Setting `stop_event` ends a run early. The partial run is still published."""

    def __init__(self, feed: ObserverFeed, state: ObserverState, client: BoardClient) -> None:
        self._feed, self._state, self._client = feed, state, client
        # The archive holds one run until it is enqueued, so a killed process loses no response.
        self._archive_path = state.directory / f"{feed.id}.db"
        self._feed_id = feed.id
        self.stop_event = asyncio.Event()

    async def preview_reports(self) -> list[bytes]:
        """Run the suite and return the bodies that `run_once` would send."""
        self._feed.check_budget(self._state)
        with TemporaryDirectory(dir=self._state.directory) as directory:
            path = Path(directory, "run.db")
            await self._run_suite(path)
            new_bodies = [self._feed.build_envelope(run, self._state) for run in _load_runs(path)]
        return [body for _, body in self._state.list_pending_reports(self._feed.board)] + new_bodies

    async def run_once(self) -> Counter[DeliveryOutcome]:
        with self._lock_feed():
            self._enqueue_archived_runs()
            await self._run_cycle()
            await self._sleep_unless_stopped(until=max(self._list_release_times(), default=0))
            return await deliver_reports(self._state, self._client)

    async def run_until_stopped(self) -> None:
        with self._lock_feed():
            self._enqueue_archived_runs()
            while not self.stop_event.is_set():
                if self._get_schedule().get_due_time(self._feed.cadence) <= time.time():
                    await self._run_cycle()
                release_times = [due for due in self._list_release_times() if due > time.time()]
                await deliver_reports(self._state, self._client)
                next_run = self._get_schedule().get_due_time(self._feed.cadence)
                await self._sleep_unless_stopped(
                    until=min(next_run, time.time() + RETRY_INTERVAL_SECONDS, *release_times)
                )

    async def _run_cycle(self) -> None:
        try:
            self._feed.check_budget(self._state)
        except InputError:  # still deliver the reports that were already charged
            await deliver_reports(self._state, self._client)
            raise
        self._state.put_schedule(self._feed_id, self._get_schedule().record_attempt(time.time()))
        await self._run_suite(self._archive_path)
        self._enqueue_archived_runs()

    async def _run_suite(self, path: Path) -> None:
        with Archive(path) as archive:
            run_task = asyncio.create_task(
                runner.run_suite_async(
                    configure_single_pass(self._feed.suite), archive, purpose="schedule"
                )
            )
            stop_task = asyncio.create_task(self.stop_event.wait())
            stop_task.add_done_callback(lambda _: run_task.cancel())
            with suppress(asyncio.CancelledError):
                await run_task
            stop_task.cancel()

    def _enqueue_archived_runs(self) -> None:
        """Move the archived run, complete or partial, to the outbox."""
        for run in _load_runs(self._archive_path):
            run_id, started = run.header.id, run.header.started
            if not self._state.has_reported(run_id):
                log.info("%s: %s", self._feed.name, _format_outcome(run))
                body, due = (
                    self._feed.build_envelope(run, self._state),
                    self._feed.compute_release_time(started, time.time()),
                )
                self._state.enqueue_report(
                    body,
                    board=self._feed.board,
                    feed=self._feed_id,
                    run=run_id,
                    started=started,
                    due=due,
                )
            self._state.put_schedule(self._feed_id, self._get_schedule().record_success(started))
        for file in self._state.directory.glob(f"{self._archive_path.name}*"):
            file.unlink()

    def _get_schedule(self) -> Schedule:
        return self._state.get_schedule(self._feed_id) or Schedule(since=0)

    def _list_release_times(self) -> list[float]:
        return [due for due, _ in self._state.list_pending_reports(self._feed.board)]

    async def _sleep_unless_stopped(self, *, until: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.stop_event.wait(), until - time.time())

    @contextmanager
    def _lock_feed(self) -> Iterator[None]:
        with self._archive_path.with_suffix(".lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"another process is observing {self._feed.name}") from None
            yield


def _load_runs(path: Path) -> list[Run]:
    with Archive(path) as archive:
        return [archive.load(run.id) for run in archive.list_runs()]


def _format_outcome(run: Run) -> str:
    """Format a log line. It includes the provider's error messages, which are never published."""
    summary = runner.summarize_run(run)
    messages = {r.failure.cause: f" ({r.failure.message})" for r in run.results if r.failure}
    causes = (
        f", {count} {cause}{messages.get(cause, '')}" for cause, count in summary.failed.items()
    )
    return escape_unprintable(
        f"{summary.completed} of {summary.scheduled} answered{''.join(causes)}"
    )
