"""Properties of WebSocket parsing under arbitrary read boundaries, truncation and corruption."""

import itertools
import json
import logging
import tracemalloc
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from websockets.extensions.permessage_deflate import PerMessageDeflate
from websockets.frames import Frame, Opcode

from modeltap.receivers.proxy import capture
from modeltap.receivers.proxy.frames import SLICE_BYTES, FrameError, MessageParser
from tests.dialects.test_every_format import (
    assert_serializable,
    replace_nested_value,
    unusual_values,
)
from tests.receivers.proxy.sockets import (
    FULL_SESSION,
    build_create_event,
    build_response_events,
    encode_events,
    encode_frames,
    parse_calls,
    strip_timing,
)

quick_settings = settings(derandomize=True, database=None, deadline=None, max_examples=60)
PAYLOADS = encode_events(FULL_SESSION)
message_indexes = st.integers(0, len(PAYLOADS) - 1)
read_sizes = st.lists(st.integers(1, 200), min_size=1, max_size=5)


def split_bytes(data, sizes):
    start = 0
    for size in itertools.cycle(sizes):
        if start >= len(data):
            return
        yield data[start : start + size]
        start += size


def coalesce_reads(reads):
    """Merge consecutive reads from the same side."""
    runs = itertools.groupby(reads, key=lambda read: read[0])
    return [(from_client, b"".join(data for _, data in run)) for from_client, run in runs]


def assert_split_invariant(reads, sizes):
    coalesced = coalesce_reads(reads)
    calls = parse_calls(
        (from_client, fragment)
        for from_client, data in coalesced
        for fragment in split_bytes(data, sizes)
    )
    assert strip_timing(calls) == strip_timing(parse_calls(coalesced))
    assert_serializable(calls)
    return calls


@quick_settings
@given(st.lists(st.sampled_from([0, 1, 125, 126, 65535, 65536, 48 * SLICE_BYTES])), st.data())
def test_messages_round_trip(lengths, data):
    """Some messages span several of the slices that the parser is fed."""
    sent = [bytes([number]) * length for number, length in enumerate(lengths[:6])]
    masked, compressed = data.draw(st.booleans()), data.draw(st.booleans())
    deflate = [PerMessageDeflate(False, data.draw(st.booleans()), 15, 15)] * compressed
    wire = b"".join(
        Frame(Opcode.BINARY, m).serialize(mask=masked, extensions=deflate) for m in sent
    )
    offsets = [0, *sorted(data.draw(st.lists(st.integers(0, len(wire))))), len(wire)]
    parser = MessageParser(capture.MemoryBudget(), from_client=masked)
    assert [
        m for a, b in itertools.pairwise(offsets) for m in parser.parse_messages(wire[a:b])
    ] == sent


@quick_settings
@given(st.booleans(), read_sizes)
def test_calls_do_not_depend_on_read_boundaries(compressed, sizes):
    calls = assert_split_invariant(encode_frames(PAYLOADS, compressed), sizes)
    assert [call.error or call.answer.text for call in calls] == [
        *("a", "까요", "steered", "429", "client_disconnected")
    ]


@quick_settings
@given(st.booleans(), message_indexes, st.integers(0, 40), st.binary(max_size=8), read_sizes)
def test_corrupt_frames_do_not_raise(compressed, message_index, offset, replacement, sizes):
    reads = list(encode_frames(PAYLOADS, compressed))
    from_client, data = reads[message_index]
    reads[message_index] = from_client, data[:offset] + replacement + data[offset + 1 :]
    assert_split_invariant(reads, sizes)


@quick_settings
@given(
    st.lists(message_indexes, max_size=20),
    st.lists(st.integers(0, 9), max_size=3),
    unusual_values,
    message_indexes,
)
def test_reordered_and_corrupt_events_do_not_raise(order, path, replacement, message_index):
    payloads = PAYLOADS.copy()
    corrupted = replace_nested_value(FULL_SESSION[message_index], path, replacement)
    payloads[message_index] = payloads[message_index][0], json.dumps(corrupted).encode()
    assert_serializable(
        parse_calls(encode_frames([*(payloads[index] for index in order), *payloads]))
    )


@pytest.mark.parametrize("opcode", [Opcode.PING, Opcode.PONG])
def test_heartbeats_do_not_consume_memory_budget(monkeypatch, opcode):
    monkeypatch.setattr(capture, "MAX_BYTES_IN_FLIGHT", 10_000)
    heartbeats = [(False, Frame(opcode, b"beat").serialize(mask=False))] * 200
    (call,) = parse_calls(
        [
            *heartbeats,
            *encode_frames(encode_events([build_create_event(), *build_response_events("a")])),
        ]
    )
    assert call.answer.text == "a"


def test_unterminated_message_exceeds_budget_despite_heartbeats(monkeypatch):
    monkeypatch.setattr(capture, "MAX_BYTES_IN_FLIGHT", 10_000)
    ping = Frame(Opcode.PING, b"").serialize(mask=False)
    parser = MessageParser(capture.MemoryBudget(), from_client=False)

    def send_unterminated_message():
        for opcode in Opcode.TEXT, *[Opcode.CONT] * 200:
            for fragment in Frame(opcode, bytes(100), fin=False).serialize(mask=False), ping:
                assert not list(parser.parse_messages(fragment))

    with pytest.raises(FrameError):
        send_unterminated_message()


def test_compression_bomb_is_decompressed_incrementally():
    """A single read holds 100 MB of messages."""
    deflate = [PerMessageDeflate(False, True, 15, 15)]
    frame = Frame(Opcode.BINARY, bytes(1 << 20)).serialize(mask=False, extensions=deflate)
    parser = MessageParser(capture.MemoryBudget(), from_client=False)
    tracemalloc.start()
    total_bytes = sum(map(len, parser.parse_messages(frame * 100)))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert total_bytes == 100 << 20
    assert peak_bytes < 16 << 20


def test_decompressed_fragments_count_against_budget(monkeypatch):
    monkeypatch.setattr(capture, "MAX_BYTES_IN_FLIGHT", 10_000)
    deflate = [PerMessageDeflate(False, False, 15, 15)]
    frame = Frame(Opcode.TEXT, bytes(20_000), fin=False).serialize(mask=False, extensions=deflate)
    with pytest.raises(FrameError):
        list(MessageParser(capture.MemoryBudget(), from_client=False).parse_messages(frame))


def test_final_deflate_block_ends_only_its_message():
    payload = zlib.compress(b"Hello", wbits=-15) + b"\x00"
    complete, unterminated = (bytes([flags, len(payload)]) + payload for flags in (0xC1, 0x41))
    parser = MessageParser(capture.MemoryBudget(), from_client=False)
    assert list(parser.parse_messages(complete * 2)) == [b"Hello"] * 2
    continuation = Frame(Opcode.CONT, bytes(100), fin=False).serialize(mask=False)
    with pytest.raises(FrameError):
        list(parser.parse_messages(unterminated + continuation))


def test_payloads_are_not_logged(caplog):
    caplog.set_level(logging.DEBUG)
    frame = Frame(Opcode.TEXT, b"SECRET").serialize(mask=False)
    parser = MessageParser(capture.MemoryBudget(), from_client=False)
    assert list(parser.parse_messages(frame)) == [b"SECRET"]
    assert "SECRET" not in caplog.text
