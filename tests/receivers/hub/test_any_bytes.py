"""Any input is either rejected or safe for the detectors."""

from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack, to_builtins

from modeltap.pipeline.monitor import Monitor
from modeltap.receivers.hub import validation
from modeltap.receivers.hub.validation import RejectedError
from tests.dialects.test_every_format import replace_nested_value
from tests.support.observations import START, build_observation

quick = settings(derandomize=True, database=None, deadline=None, max_examples=200)
EDGE_VALUES = [
    None,
    True,
    -1,
    0,
    2**40,
    2**64 - 1,
    1e308,
    float("nan"),
    "",
    "x",
    b"",
    b"ab",
    [],
    {},
]


def process_body(body):
    with suppress(RejectedError):
        observation, monitor = (
            validation.decode_observation(body, START),
            Monitor(notify=lambda finding: None),
        )
        assert monitor.process_observation(observation) or observation.error or observation.unread


@quick
@given(st.integers(0, len(msgpack.encode(build_observation()))), st.binary(max_size=4))
def test_corrupted_bytes_do_not_raise(offset, junk):
    body = msgpack.encode(build_observation())
    process_body(body[:offset] + junk + body[offset + 1 :])


@quick
@given(st.lists(st.integers(0, 40), min_size=1, max_size=3), st.sampled_from(EDGE_VALUES))
def test_edge_value_in_any_field_does_not_raise(steps, other):
    document = to_builtins(build_observation(), builtin_types=[bytes])
    process_body(msgpack.encode(replace_nested_value(document, steps, other)))
