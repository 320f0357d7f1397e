from random import Random

import pytest
from msgspec import msgpack, structs

from modeltap.pipeline.monitor.deploys import DeployTracker
from modeltap.records import Answer, Call, Prompt
from tests.extensions.admin.fleet import EXTRACTOR, SERVER

OLD, NEW = "Answer the customer's question.", "Answer the customer's question in plain words."
GAP_SECONDS = 20


def track_deploys(get_system, get_temperature=lambda index: 1, get_key=lambda index: "key"):
    tracker, random = DeployTracker(), Random(0)
    for index in range(400):
        parameters = {"temperature": get_temperature(index)}
        prompt = Prompt(system=get_system(index, random), last_turn="Why?", parameters=parameters)
        call = Call(server=SERVER, time=index * GAP_SECONDS, prompt=prompt, answer=Answer(text="A"))
        tracker.add_call(
            structs.replace(EXTRACTOR.extract_observation(call), key_id=get_key(index))
        )
        tracker = msgpack.decode(msgpack.encode(tracker), type=DeployTracker)
    return [(deploy.time / GAP_SECONDS, deploy.parts) for deploy in tracker.deploys]


def add_variable(system, random):
    return f"{system} The customer is {''.join(random.choices('abcdefgh', k=6))}."


def test_edit_is_dated_despite_a_variable():
    deploys = track_deploys(lambda i, random: add_variable(NEW if i >= 205 else OLD, random))
    assert deploys == [(205, ("prompt template",))]


def test_parameter_change_and_its_rollback_are_named():
    deploys = track_deploys(lambda *_: OLD, lambda index: 0 if 100 <= index < 300 else 1)
    assert deploys == [(100, ("sampling parameters",)), (300, ("sampling parameters",))]


def test_gradual_rollout_is_one_deploy():
    ((index, _),) = track_deploys(lambda i, random: NEW if i > random.uniform(100, 300) else OLD)
    assert 200 < index <= 300


def test_alternating_templates_are_recorded_twice_at_most():
    assert len(track_deploys(lambda index, _: (OLD, NEW)[index // 50 % 2])) == 2


@pytest.mark.parametrize(
    "get_system",
    [
        lambda _, random: add_variable(OLD, random),
        lambda _, random: NEW if random.random() < 0.2 else OLD,
        lambda index, _: NEW if 200 <= index < 210 else OLD,
    ],
    ids=["variable", "mix", "burst"],
)
def test_setup_that_does_not_last_is_no_deploy(get_system):
    assert not track_deploys(get_system)


def test_another_key_is_no_deploy():
    assert not track_deploys(lambda i, _: NEW if i >= 200 else OLD, get_key=lambda i: str(i >= 200))
