"""Sidecars of two keys or versions side by side never look like a change of model."""

import time
from random import Random

import pytest
from msgspec import msgpack, structs

from modeltap.config.phrases import Phrases
from modeltap.features import FeatureExtractor
from modeltap.records import Answer, Call, Prompt
from modeltap.util.otlp import observations
from tests.support.application import SERVER
from tests.support.traffic import DEFAULT_TOPICS, PLAIN, generate_question


@pytest.mark.parametrize("differs", ["key", "version"])
async def test_rollout_raises_no_finding(hub, differs):
    random, start_time, bodies = Random(0), time.time() - 1000, []
    old, new = (FeatureExtractor(key, phrases=Phrases()) for key in ("old", "new"))
    for number in range(800):
        question = generate_question(random, DEFAULT_TOPICS)
        call = Call(
            server=SERVER,
            time=start_time + number,
            prompt=Prompt(model="alias", last_turn=question.text),
            answer=Answer(text=PLAIN(random, question), model="a"),
        )
        observation = old.extract_observation(call)
        if random.uniform(150, 450) < number:
            same_key = {"key_id": observation.key_id, "version": 99} if differs == "version" else {}
            observation = structs.replace(new.extract_observation(call), **same_key)
        bodies.append(msgpack.encode(observation))
    await hub.post_logs(observations.encode_export_request({}, bodies))
    await hub.wait_for_observations(800)
    (stream,) = await hub.get_streams()
    assert stream["state"] == "watching"
    assert 0 < stream["left_out"]["other_key"] < 400
    assert (await hub.request_admin("GET /api/findings")).json() == []
    assert await hub.get_metric_total("modeltap_unanalysed_total") == 0
