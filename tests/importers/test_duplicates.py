import pytest

from modeltap.importers.duplicates import CallDeduplicator, build_identity
from modeltap.records import Answer, Call, Server, Usage


def build_call(span_id, parent_span_id="", *, time=0, response_id="", output_tokens=None):
    return Call(
        server=Server("", "", 0),
        time=time,
        duration=2,
        trace_id="t",
        span_id=span_id,
        parent_span_id=parent_span_id,
        answer=Answer(id=response_id, usage=Usage(output=output_tokens)),
    )


def find_duplicates(calls, **options):
    deduplicator = CallDeduplicator(**options)
    return [deduplicator.is_duplicate(build_identity(call)) for call in calls]


@pytest.mark.parametrize(
    ("first", "second", "is_duplicate"),
    [
        (build_call("a"), build_call("a"), True),
        (build_call("b", "a"), build_call("a"), True),
        (build_call("a"), build_call("b", "a"), True),
        (build_call("a", response_id="r"), build_call("b", time=1, response_id="r"), True),
        (build_call("", response_id="r"), build_call("", response_id="r"), True),
        (build_call("b", "a"), build_call("c", "a"), False),
        (build_call("b", "a", output_tokens=5), build_call("a", output_tokens=9), False),
        (build_call("a", response_id="r"), build_call("b", time=9, response_id="r"), False),
        (build_call("", response_id="r"), build_call("", time=1, response_id="r"), False),
    ],
)
def test_second_report_of_a_call_is_a_duplicate(first, second, is_duplicate):
    assert find_duplicates([first, second]) == [False, is_duplicate]


def test_nested_wrappers_are_duplicates_and_retries_are_not():
    calls = [build_call("c", "b"), build_call("b", "a"), build_call("a"), build_call("d", "b")]
    assert find_duplicates(calls) == [False, True, True, False]


def test_oldest_keys_are_evicted():
    assert find_duplicates(map(build_call, "abcca"), max_keys=2) == [False] * 3 + [True, False]
