"""A stream of synthetic calls that feeds one detector."""

from random import Random

from msgspec import msgpack, structs

from modeltap.config.phrases import Phrases
from modeltap.features import FeatureExtractor
from modeltap.records import Answer, Call, Change, Prompt
from tests.support.application import EXTRACTOR, SERVER, SYSTEM
from tests.support.observations import ALARM_RATE, START
from tests.support.traffic import DEFAULT_TOPICS, PLAIN, generate_question

OTHER_EXTRACTOR = FeatureExtractor("another key", phrases=Phrases())
GAP_SECONDS = 60


def generate_new_style(random, question):
    return f"## Summary\n\n{PLAIN(random, question)}\n\n**Good luck!**"


class Simulation:
    """A call's trace ID is its index. `verdicts` has each opening `Change` and each outcome."""

    def __init__(self, detector, **defaults):
        self.detector, self.defaults, self.random = detector, defaults, Random(0)
        self.call_count, self.verdicts, self.variant_ids = 0, [], set()

    def run_calls(self, count, share=0, variant=None, **options):
        """A `share` of the calls is built with the options in `variant`."""
        for _ in range(count):
            is_variant = self.random.random() < share
            if is_variant:
                self.variant_ids.add(str(self.call_count))
            call_options = self.defaults | options | (variant if is_variant else {})
            self.submit_call(self.build_call(**call_options))
        return self

    def build_call(
        self,
        *,
        model=PLAIN,
        topics=DEFAULT_TOPICS,
        system=SYSTEM,
        suffix="",
        extractor=EXTRACTOR,
        **fields,
    ):
        """`suffix` is appended to the question. `fields` override those of `Observation`."""
        question = generate_question(self.random, topics)
        prompt = Prompt(system=system, last_turn=question.text + suffix, turns=1)
        answer = Answer(text=model(self.random, question))
        call = Call(server=SERVER, time=0, prompt=prompt, answer=answer)
        return structs.replace(extractor.extract_observation(call), **fields)

    def submit_call(self, observation):
        observation = structs.replace(
            observation, time=START + self.call_count * GAP_SECONDS, trace_id=str(self.call_count)
        )
        self.call_count += 1
        alarm_rate = ALARM_RATE * self.detector.spec.alarm_share
        for verdict in self.detector.update_state(observation, alarm_rate):
            is_open = self.verdicts and isinstance(self.verdicts[-1], Change)
            if not (is_open and isinstance(verdict, Change)):
                self.verdicts.append(verdict)

    def accept_finding(self):
        self.detector.reset_baseline()
        self.verdicts.append("accepted")
        return self

    def reload_state(self):
        self.detector = msgpack.decode(msgpack.encode(self.detector), type=type(self.detector))
        return self

    @property
    def transitions(self):
        return [getattr(verdict, "cause", verdict) for verdict in self.verdicts]
