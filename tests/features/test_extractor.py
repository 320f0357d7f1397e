import json

import pytest
from msgspec import msgpack, structs

from modeltap.config.phrases import Phrases
from modeltap.features import FeatureExtractor
from modeltap.records import Answer, Call, Observation, Prompt, Server, StreamKey, ToolCall

extract_observation = FeatureExtractor("one key", phrases=Phrases()).extract_observation


def build_call(question="Where is it?", text="On its way.", *, prompt=None, answer=None, **fields):
    return Call(
        server=Server("provider", "provider.test", 443),
        time=1.0,
        prompt=Prompt(model="alias", last_turn=question, **prompt or {}),
        answer=Answer(model="m-1", text=text, **answer or {}),
        **fields,
    )


def test_observation_has_stream_key_and_sequence():
    extractor = FeatureExtractor("one key", phrases=Phrases(), environment="live", service="shop")
    first, second = (extractor.extract_observation(build_call(route="faq")) for _ in range(2))
    assert first.stream == StreamKey(
        environment="live", service="shop", upstream="provider", model="alias", route="faq"
    )
    assert first.response_model == "m-1"
    assert (second.sender, second.sequence) == (first.sender, first.sequence + 1)


def test_observation_contains_no_text():
    secret = "zanzibar"
    document = json.dumps({secret: secret})
    prompt = dict.fromkeys(["system", "first_turn", "conversation", "previous_response"], secret)
    prompt["tools"] = json.dumps([{"name": "search", "description": secret}] * 2).encode()
    undeclared = ToolCall(f"{secret}_tool", document)
    answer = {"id": secret, "tool_calls": [ToolCall("search", document), undeclared]}
    observation = extract_observation(build_call(secret, document, prompt=prompt, answer=answer))
    assert observation.reply.tools == ("search",)
    assert secret.encode() not in msgpack.encode(observation)


def test_hashes_and_sketches_depend_on_key():
    def extract_keyed_fields(key):
        observation = FeatureExtractor(key, phrases=Phrases()).extract_observation(
            build_call(answer={"id": "msg_1"})
        )
        request, reply = observation.request, observation.reply
        hashes = observation.key_id, request.whole, request.turn, reply.whole, reply.id
        return *hashes, request.setup, request.question, reply.sketch

    first, second = extract_keyed_fields("one key"), extract_keyed_fields("another key")
    assert first == extract_keyed_fields("one key")
    assert all(a != b for a, b in zip(first, second, strict=True))


def test_size_does_not_grow_with_the_call():
    def measure_size(words):
        text = " ".join(f"{n}{'.,;:!?'[n % 6]}" for n in range(words))
        return len(
            msgpack.encode(extract_observation(build_call(text, text, prompt={"system": text})))
        )

    assert measure_size(100_000) < 1.1 * measure_size(5_000) < 8192


@pytest.mark.parametrize("text", ["", " \n", "\ud83d", "\0", "🙂", "密码。", "مرحبا"], ids=ascii)
def test_observation_of_any_text_is_serializable(text):
    answer = {"tool_calls": [ToolCall("search", text)]}
    observation = extract_observation(
        build_call(text, text, prompt={"system": text, "wants_json": True}, answer=answer)
    )
    assert observation.request.chars == observation.reply.shape.chars == len(text)
    assert msgpack.decode(msgpack.encode(observation), type=Observation) == observation


@pytest.mark.parametrize("failure", [{"error": "500"}, {"unread": "malformed"}])
def test_failed_or_unread_call_has_no_shape(failure):
    observation = extract_observation(build_call(**failure))
    assert (observation.request, observation.reply) == (None, None)
    assert observation.error + observation.unread in failure.values()


def test_hashes_identify_retries_and_later_turns():
    first = extract_observation(build_call("Hello")).request
    assert first.follows is None
    assert extract_observation(build_call("Hello", "Another answer")).request.whole == first.whole
    later = extract_observation(
        build_call("And then?", prompt={"first_turn": "Hello", "turns": 3})
    ).request
    assert later.follows == first.turn
    assert later.whole != first.whole


def test_setup_depends_only_on_application_configuration():
    def extract_setup(question="Hello", system="Be brief. Today is 2026-03-01.", **prompt):
        return extract_observation(
            build_call(question, prompt={"system": system, **prompt})
        ).request.setup

    assert (
        extract_setup()
        == extract_setup("Something else")
        == extract_setup(system="Be brief. Today is 2026-03-02.")
    )
    assert extract_setup() != extract_setup(system="Be thorough. Today is 2026-03-01.")
    assert extract_setup() != extract_setup(parameters={"temperature": 0.2})
    assert extract_setup() != extract_setup(steering=b'"low"') != extract_setup(steering=b'"high"')
    assert extract_setup() != extract_setup(tools=b'[{"name": "search"}]')


def test_custom_phrases_are_counted():
    hedged = build_call(text="Kanske i morgon.")
    extended = FeatureExtractor("one key", phrases=Phrases(hedges=("kanske",)))
    assert extract_observation(hedged).reply.shape.hedges == 0
    assert extended.extract_observation(hedged).reply.shape.hedges == 1


def test_observation_is_independent_of_its_batch():
    calls = [build_call("Hello"), build_call(error="500"), build_call("A\nB", '{"a": 1}')]
    extractor = FeatureExtractor("one key", phrases=Phrases())
    batch = extractor.extract_observations(calls)
    assert [observation.sequence for observation in batch] == [0, 1, 2]
    for call, observation in zip(calls, batch, strict=True):
        single = extractor.extract_observation(call)
        assert structs.replace(single, sequence=observation.sequence) == observation


def test_failing_call_does_not_affect_its_batch():
    invalid_call = build_call()
    invalid_call.answer.text = None
    extractor = FeatureExtractor("one key", phrases=Phrases())
    errors = []
    pairs = extractor.extract_pairs([build_call(), invalid_call, build_call()], errors.append)
    assert [type(error) for error in errors] == [AttributeError]
    assert [observation.sequence for _, observation in pairs] == [0, 1]


def test_label_with_lone_surrogate_has_no_name():
    call = build_call("Classify", "Label: a\ud83d", prompt={"tools": b'[{"name": "search"}]'})
    assert [label.name for label in extract_observation(call).reply.labels] == [""]
