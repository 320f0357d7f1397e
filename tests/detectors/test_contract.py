"""What every detector must accept."""

import pytest

from modeltap.detectors.registry import DETECTORS
from modeltap.records import Answer, Call, Prompt, Usage
from tests.support.application import EXTRACTOR, SERVER
from tests.support.observations import ALARM_RATE, START


@pytest.mark.parametrize("detector_type", DETECTORS, ids=lambda cls: cls.spec.name)
def test_trace_id_of_a_log_need_not_be_hexadecimal(detector_type):
    call = Call(
        server=SERVER,
        time=START,
        trace_id="run-0199-eb-fdb3f9cddb52",
        prompt=Prompt(model="alias", last_turn="Is it plugged in?", turns=1),
        answer=Answer(text="Yes, it is.", usage=Usage(input=12, output=105, reasoning=100)),
    )
    observation, detector = EXTRACTOR.extract_observation(call), detector_type()
    assert detector.get_exclusion_reason(observation) == ""
    assert [*detector.update_state(observation, ALARM_RATE)] == []
