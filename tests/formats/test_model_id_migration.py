"""The `model_id` detectors continue from state version 1."""

from random import Random

import pytest
from msgspec import convert, json

from modeltap.detectors.identity import RequestedModel, Rerouting, ResponseModel
from tests.formats.sample_files import SAMPLE_DIRECTORY
from tests.support.observations import build_observation, collect_verdicts

STATES = json.decode((SAMPLE_DIRECTORY / "model-ids-1.json").read_bytes())


def collect_transitions(detector_type, state_name, calls):
    detector = convert(detector_type.migrate_state(1, STATES[state_name]), detector_type)
    return [getattr(verdict, "cause", verdict) for _, verdict in collect_verdicts(detector, calls)]


@pytest.mark.parametrize("seed", range(5))
def test_migrated_router_raises_nothing(seed):
    calls = Random(seed).choices([*map(build_observation, "ab")], [9, 1], k=2000)
    assert collect_transitions(ResponseModel, "router", calls) == []


@pytest.mark.parametrize(("state_name", "model_id"), [("router", "c"), ("stray", "b")])
def test_migrated_detector_pages_in_five_calls(state_name, model_id):
    detector = convert(ResponseModel.migrate_state(1, STATES[state_name]), ResponseModel)
    verdicts = [
        verdict
        for _ in range(5)
        for verdict in detector.update_state(build_observation(model_id), 0)
    ]
    assert verdicts[-1].cause == "provider"


@pytest.mark.parametrize(
    ("detector_type", "state_name", "fields", "expected"),
    [
        (ResponseModel, "repointed", {"response_model": "b"}, ["provider"]),
        (ResponseModel, "repointed", {}, ["returned"]),
        (ResponseModel, "stray", {}, ["returned"]),
        (Rerouting, "fallback", {}, ["returned"]),
        (Rerouting, "fallback", {"response_model": "b", "fell_back": True}, ["gateway", "learned"]),
        (RequestedModel, "requested", {"model": "x"}, ["returned"]),
        (RequestedModel, "requested", {"model": "y"}, ["app", "learned"]),
    ],
)
def test_migrated_finding_closes(detector_type, state_name, fields, expected):
    calls = [build_observation(**fields)] * 300
    assert collect_transitions(detector_type, state_name, calls) == expected
