"""A simulated application whose calls go through a `FeatureExtractor` to a `Monitor`."""

from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter
from random import Random

from msgspec import structs

from modeltap.config.phrases import Phrases
from modeltap.features import FeatureExtractor
from modeltap.pipeline.monitor import Monitor
from modeltap.records import Answer, Call, Prompt, Server
from tests.support.observations import START
from tests.support.traffic import DEFAULT_TOPICS, PLAIN, generate_question

SYSTEM = "You work at the help desk of a large shop. Be polite, and use at most 200 words."
EXTRACTOR = FeatureExtractor("a key for tests", phrases=Phrases())
SERVER = Server("provider", "127.0.0.1", 1)


def count_snapshot_bytes(store):
    return sum(len(store.load_snapshot(key)) for key in store.list_snapshot_keys())


class Application:
    """A call's trace ID is its number, from 0."""

    def __init__(self, *, gap=60, seed=0, store=None, **defaults):
        self.random, self.gap, self.defaults = Random(seed), gap, defaults
        self.calls, self.events, self._batch = 0, [], None
        self.start(store)

    def start(self, store):
        self.monitor = Monitor(notify=self.events.append, store=store)

    def run(self, calls, model=PLAIN, *, topics=DEFAULT_TOPICS, **fields):
        """`fields` are those of `submit_call`. A callable is evaluated for each call."""
        with self.batch_calls():
            for _ in range(calls):
                question = generate_question(self.random, topics)
                values = {"last_turn": question.text} | self.defaults | fields
                values = {
                    name: value(self) if callable(value) else value
                    for name, value in values.items()
                }
                self.submit_call(model(self.random, question), **values)
        return self

    @contextmanager
    def batch_calls(self):
        """Process the submitted calls on exit: features are three times as fast in batches."""
        self._batch = batch = []
        yield
        self._batch = None
        self._process_calls(batch)

    def submit_call(self, answer, *, extractor=EXTRACTOR, **fields):
        """`answer` may be only its text. `fields` are those of `Prompt` and of `Call`."""
        prompt_fields = {
            name: fields.pop(name) for name in Prompt.__struct_fields__ if name in fields
        }
        call = Call(
            server=SERVER,
            time=self.get_call_time(self.calls),
            prompt=Prompt(**{"model": "alias", "system": SYSTEM, "turns": 1} | prompt_fields),
            answer=Answer(text=answer) if isinstance(answer, str) else answer,
            **fields,
        )
        if self._batch is None:
            self._process_calls([(extractor, call, self.calls)])
        else:
            self._batch.append((extractor, call, self.calls))
        self.calls += 1

    def _process_calls(self, entries):
        for extractor, group in groupby(entries, itemgetter(0)):
            _, calls, numbers = zip(*group, strict=True)
            for observation, n in zip(extractor.extract_observations(calls), numbers, strict=True):
                self.monitor.process_observation(
                    structs.replace(observation, trace_id=str(n), sequence=n)
                )

    def get_call_time(self, call):
        return START + call * self.gap

    def get_call_index(self, time):
        return round((time - START) / self.gap)

    def accept_finding(self):
        self.monitor.accept_finding(self.finding.id, self.get_call_time(self.calls))
        return self

    @property
    def transitions(self):
        """The cause of each `shape` finding that opened, and the outcome of each that closed."""
        return [f.outcome or f.change.cause for f in self.events if f.kind == "shape"]

    @property
    def causes(self):
        return {f.change.cause for f in self.events if f.kind == "shape"}

    @property
    def finding(self):
        """The newest, as it stands now."""
        return next(f for f in self.monitor.get_findings() if f.kind == "shape")

    @property
    def status(self):
        (status,) = self.monitor.get_stream_statuses(self.get_call_time(self.calls))
        return status
