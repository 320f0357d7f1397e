"""Invariants of every format under chunking, truncation and corruption."""

import itertools
import json
import struct

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modeltap.dialects.limits import MAX_LINES, MAX_MALFORMED_EVENTS, MAX_VALUES
from modeltap.importers.rows import RowParser
from tests.dialects.bodies import encode_json, parse_call
from tests.dialects.samples import (
    CONVERSE,
    GEMINI,
    INVOKE,
    build_embedding_responses,
    build_samples,
    encode_base64_frames,
    encode_frame,
)

DELTAS = ["까요", 'a\u2028"}\\', "\r\n}\n{data: 🙂"]
SAMPLES = build_samples(DELTAS, ["First", "Yes?", "Last"])
FORMATS_WITHOUT_USAGE = "openai-chat", "openai-responses", "anthropic"

quick_settings = settings(derandomize=True, database=None, deadline=None, max_examples=200)
parametrize_formats = pytest.mark.parametrize("name", SAMPLES)
parametrize_streamed = pytest.mark.parametrize("streamed", [False, True])
any_sample = st.sampled_from(sorted(SAMPLES)).map(SAMPLES.get)


@parametrize_formats
@parametrize_streamed
def test_text_answer_is_parsed(name, streamed):
    parsed = SAMPLES[name].parse_call(streamed)
    assert (parsed.error, parsed.unread, parsed.prompt.model) == ("", "", "alias")
    assert (parsed.prompt.last_turn, parsed.answer.text) == ("Last", "".join(DELTAS))
    assert len(parsed.answer.finish_reasons) == 1
    assert parsed.time_to_first_chunk == (0 if streamed else None)
    if name not in FORMATS_WITHOUT_USAGE:
        assert (parsed.answer.usage.input, parsed.answer.usage.output) == (3, 2)
    if SAMPLES[name].stream_path:
        assert parsed.prompt.stream == streamed


@parametrize_formats
def test_truncated_stream_is_never_a_successful_shorter_answer(name):
    sample = SAMPLES[name]
    for length in range(1, len(sample.build_response(True)[2]), 7):
        parsed = sample.parse_call(True, lambda body, length=length: body[:length])
        assert parsed.error or parsed.unread or parsed.answer.text == "".join(DELTAS)


@pytest.mark.parametrize("name", [name for name in SAMPLES if "invoke" not in name])
def test_logged_bodies_match_live_exchange(name):
    sample = SAMPLES[name]
    row = {"time": 0, "model": "m", "prompt": sample.request, "output": sample.document}
    call = RowParser().parse_call(row)
    assert (call.prompt.last_turn, call.answer) == ("Last", sample.parse_call(False).answer)


@quick_settings
@given(any_sample, st.booleans(), st.data())
def test_result_is_independent_of_chunk_boundaries(sample, streamed, data):
    body = sample.build_response(streamed)[2]
    offsets = st.integers(0, len(body))
    body = body[: data.draw(st.none() | offsets)]
    boundaries = [0, *sorted(data.draw(st.lists(offsets))), len(body)]
    chunks = [body[start:end] for start, end in itertools.pairwise(boundaries)]
    split = sample.parse_call(streamed, lambda _: chunks, arrivals=[0] * len(chunks))
    assert split == sample.parse_call(streamed, lambda _: body)


def assert_serializable(parsed):
    msgspec.msgpack.encode(parsed)  # rejects lone surrogates, and integers beyond 64 bits


@quick_settings
@given(any_sample, st.booleans(), st.binary(max_size=8), st.integers(0, 600))
def test_corrupt_bytes_do_not_raise(sample, streamed, garbage, offset):
    def corrupt_data(data):
        return data[:offset] + garbage + data[offset + 1 :]

    assert_serializable(
        sample.parse_call(
            streamed, corrupt_data, request_body=[corrupt_data(encode_json(sample.request))]
        )
    )


def replace_nested_value(value, steps, replacement):
    if not (steps and value and isinstance(value, dict | list)):
        return replacement
    copy = value.copy()
    key = list(copy if isinstance(copy, dict) else range(len(copy)))[steps[0] % len(copy)]
    copy[key] = replace_nested_value(copy[key], steps[1:], replacement)
    return copy


unusual_values = st.sampled_from(
    [None, True, -1, 1e308, 10**30, float("nan"), "\ud800", [], {}, [[]], [{}]]
)


@quick_settings
@given(any_sample, st.lists(st.integers(0, 9), min_size=1, max_size=6), unusual_values)
def test_mistyped_value_at_any_path_does_not_raise(sample, steps, replacement):
    def corrupt_data(value):
        return json.dumps(replace_nested_value(value, steps, replacement)).encode()

    assert_serializable(
        parse_call(sample.path, corrupt_data(sample.document), request=corrupt_data(sample.request))
    )
    framing = encode_base64_frames if sample.stream_path.startswith(CONVERSE) else sample.framing
    assert_serializable(
        sample.parse_call(True, lambda _: framing(*map(corrupt_data, sample.events)))
    )


@pytest.mark.parametrize(
    "path", sorted({s.path for s in SAMPLES.values()} | {*build_embedding_responses()})
)
def test_deep_nesting_is_malformed(path):
    deep = b'{"a":' * 50_000 + b"1" + b"}" * 50_000
    assert parse_call(path, deep, request=deep).unread == "malformed"


@parametrize_formats
@pytest.mark.parametrize(("depth", "unread"), [(1000, ""), (1001, "malformed")])
def test_nesting_limit_applies_to_requests_and_responses(name, depth, unread):
    def add_nested_field(body):
        return b'{"extra":%b,%b' % (b"[" * (depth - 1) + b"]" * (depth - 1), body[1:])

    sample = SAMPLES[name]
    request_body = [add_nested_field(encode_json(sample.request))]
    assert sample.parse_call(False, request_body=request_body).unread == unread
    assert sample.parse_call(False, add_nested_field).unread == unread


@pytest.mark.parametrize(
    ("path", "content_type", "line"),
    [
        (GEMINI, "event-stream", b"\n"),
        (GEMINI, "event-stream", b"\r"),
        ("/api/chat", "ndjson", b"\n"),
    ],
)
def test_line_limit_is_enforced(path, content_type, line):
    assert (
        parse_call(path, line * (MAX_LINES + 1), headers={"content-type": content_type}).unread
        == "too_large"
    )


def test_malformed_event_limit_aborts_parsing():
    body = b'{"a"}\n' * (MAX_MALFORMED_EVENTS + 1) + b'{"response":"late","done":true}'
    parsed = parse_call("/api/generate", body)
    assert (parsed.unread, parsed.answer.text) == ("malformed", "")


def test_base64_payloads_count_toward_value_limit():
    half = b'{"a":[%b0]}' % (b"{}," * (MAX_VALUES // 2))
    assert parse_call(INVOKE, encode_base64_frames(half, half)).unread == "too_large"


@pytest.mark.parametrize(
    "damaged",
    [
        struct.pack(">III", 0xFFFFFFFF, 0, 0),
        struct.pack(">III", 0, 0, 0),
        struct.pack(">IIII", 16, 0xFFFFFFFF, 0, 0),
        encode_frame({"delta": {"text": "b"}}).replace(b'"b"', b'"c"'),
    ],
)
def test_corrupt_frame_aborts_parsing_without_call_error(damaged):
    parsed = parse_call(
        CONVERSE,
        encode_frame({"delta": {"text": "a"}}) + damaged + encode_frame({"stopReason": "x"}),
    )
    assert (parsed.answer.text, parsed.error, parsed.unread) == ("a", "", "malformed")
