"""Build test observations and submit them to a monitor."""

import itertools
from functools import cache

from msgspec import structs

from modeltap.config.phrases import Phrases
from modeltap.features import FeatureExtractor
from modeltap.pipeline.monitor import Monitor
from modeltap.records import Answer, Call, Change, Prompt, Server, StreamKey

START = 1_750_000_000.0
DAY = 86400
ALARM_RATE = 1 / (365 * DAY)

_EXTRACTOR = FeatureExtractor("a key for tests", phrases=Phrases())
_SERVER = Server("provider", "127.0.0.1", 1)


@cache
def _extract_template(error, unread):
    prompt, answer = Prompt(last_turn="Is it plugged in?"), Answer(text="Yes, it is.")
    return _EXTRACTOR.extract_observation(
        Call(server=_SERVER, time=START, prompt=prompt, answer=answer, error=error, unread=unread)
    )


def build_observation(
    response_model="a", *, model="alias", route="", error="", unread="", **fields
):
    """The text is constant and extracted once. `fields` override those of `Observation`."""
    return structs.replace(
        _extract_template(error, unread),
        stream=StreamKey(upstream=_SERVER.name, model=model, route=route),
        response_model="" if error else response_model,
        **fields,
    )


def collect_verdicts(detector, observations):
    """Return (call index, verdict) for each opening `Change` and each outcome."""
    transitions, is_open = [], False
    for index, observation in enumerate(observations):
        for verdict in detector.update_state(observation, ALARM_RATE):
            if not (is_open and isinstance(verdict, Change)):
                transitions.append((index, verdict))
            is_open = isinstance(verdict, Change)
    return transitions


class MonitorHarness:
    """A monitor whose clock advances one second per call, with its recorded events."""

    def __init__(self, **options):
        self.events, self.now, self._sequence = [], START, itertools.count()
        self.start(**options)

    def start(self, **options):
        self.monitor = Monitor(notify=self.events.append, **options)

    def submit_call(self, response_model="a", **fields):
        self.now += 1
        observation = build_observation(
            response_model, time=self.now, sequence=next(self._sequence), **fields
        )
        return self.monitor.process_observation(observation)

    def submit_responses(self, response_models, **fields):
        """Submit one call per model ID. In a string, each character is an ID."""
        for response_model in response_models:
            self.submit_call(response_model, **fields)
        return self

    def submit_requests(self, models, **fields):
        for model in models:
            self.submit_call(f"{model}-1", model=model, **fields)
        return self

    def accept_latest_finding(self):
        return self.monitor.accept_finding(self.events[-1].id, self.now)

    @property
    def model_id_transitions(self):
        """The cause of each `model_id` finding that opened, and the outcome of each that closed."""
        return [f.outcome or f.change.cause for f in self.events if f.kind == "model_id"]

    @property
    def models(self):
        return {status.stream.model for status in self.monitor.get_stream_statuses(self.now)}
