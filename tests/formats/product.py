"""Every import of modeltap's internals that the format tests need."""
# ruff: noqa: F401

from contextlib import closing, contextmanager

from msgspec import json, msgpack

from modeltap.config.phrases import Phrases
from modeltap.evals import runner, suite
from modeltap.evals.archive import Archive
from modeltap.evals.records import Case, Cost, Header, Result
from modeltap.extensions.board import aggregates, feed_state, report, status, status_builder
from modeltap.extensions.board.client import BoardError
from modeltap.extensions.board.database import BoardDatabase
from modeltap.extensions.board.evaluator import EvaluatorConfig, ReportEvaluator
from modeltap.extensions.board.observer.state import ObserverState
from modeltap.extensions.board.subscription import BoardSnapshot
from modeltap.extensions.canary import pin_file
from modeltap.extensions.canary.scheduled import state as scheduler_state
from modeltap.extensions.guard.reviews import Review
from modeltap.extensions.guard.store import GuardStore
from modeltap.extensions.pins import file as live_pins
from modeltap.features import FeatureExtractor
from modeltap.pipeline import senders
from modeltap.pipeline.monitor import Monitor
from modeltap.pipeline.monitor.checkpoints import JournalEntry
from modeltap.pipeline.monitor.detector_sets import StoredRoute, StoredStream
from modeltap.pipeline.store import Store
from modeltap.receivers.hub import validation
from modeltap.records import Answer, Call, Finding, Observation, Prompt, Server
from modeltap.records.errors import InputError
from modeltap.util.otlp import observations
from modeltap.util.schedule import Schedule

# The path of each serialised value -> its codec and its current type.
STORED_TYPES = {
    "state.findings.*.finding": (json, Finding),
    "state.snapshots.*.snapshot": (msgpack, StoredStream | StoredRoute),
    "state.journal.*.entry": (msgpack, JournalEntry),
    "state.senders.*.sender": (msgpack, senders.Sender),
    "guard.reviews.*.review": (json, Review),
    "archive.runs.*.header": (json, Header),
    "archive.runs.*.cases": (json, list[Case]),
    "archive.results.*.result": (json, Result),
    "board.feeds.*.standing": (msgpack, feed_state.FeedState),
    "board.memories.*.memory": (msgpack, feed_state.FeedHistory),
    "board.runs.*.tally": (msgpack, aggregates.RunSummary),
    "board.alerts.*.alert": (msgpack, status.Alert),
    "observer.feeds.*.schedule": (json, Schedule),
    "observation": (msgpack, Observation),
    "scheduler": (json, scheduler_state.SchedulerState),
    "weather": (json, status.BoardStatus),
    "report": (json, report.Envelope),
    "report.report": (json, report.Report),
    "suite": (None, suite.Suite),  # YAML files have their own loaders
    "canary-pin": (None, pin_file.Pin),
    "pins.*": (None, live_pins.Pin),
}


def open_archive(path):
    with Archive(path) as archive:
        archive.list_runs()


# Each function opens and closes the database at `path`, and creates the tables if it is empty.
DATABASE_OPENERS = {
    "state": lambda path: Store(path.parent).close(),
    "guard": lambda path: GuardStore(path.parent, with_text=True).close(),
    "archive": open_archive,
    "board": lambda path: BoardDatabase(path.parent).close(),
    "observer": lambda path: ObserverState(path.parent.parent).initialize_key(),
}


@contextmanager
def open_monitor(state_directory):
    """Yield the monitor, a function that submits `traffic.generate_calls`, and the events."""
    with closing(Store(state_directory)) as store:
        events = []
        monitor = Monitor(notify=events.append, store=store)
        extractor = FeatureExtractor(store.key, phrases=Phrases())

        def submit_calls(calls):
            for fields in calls:
                monitor.process_observation(extractor.extract_observation(build_call(**fields)))

        yield monitor, submit_calls, events
        monitor.write_checkpoint(final=True)


def build_call(*, question, text, model_id, fingerprint, history_digest=0, **fields):
    return Call(
        server=Server("provider", "127.0.0.1", 1),
        prompt=Prompt(
            model="alias",
            system="Be brief.",
            last_turn=question,
            turns=1,
            history_digest=history_digest,
        ),
        answer=Answer(text=text, model=model_id, fingerprint=fingerprint),
        **fields,
    )
