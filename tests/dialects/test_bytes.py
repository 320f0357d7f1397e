"""Compression, framing, invalid JSON, and independence from chunk boundaries."""

import gzip
import itertools
import json
import zlib
from compression import zstd

import brotli
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modeltap.records import MAX_BODY_BYTES
from tests.dialects.bodies import (
    CHAT,
    COMPRESSORS,
    DONE,
    MESSAGES,
    RESPONSES,
    build_chunk,
    build_completion,
    build_documents,
    build_streams,
    encode_json,
    encode_sse,
    parse_call,
)

quick_settings = settings(derandomize=True, database=None, deadline=None, max_examples=100)
paths = st.sampled_from([CHAT, MESSAGES, RESPONSES])
codings = st.sampled_from([("identity", bytes), *COMPRESSORS])
parametrize_encodings = pytest.mark.parametrize(("encoding", "compress"), COMPRESSORS)
DELTAS = ["까요", "a\u2028b\x85c", "\r\n\ndata: 🙂"]


@parametrize_encodings
def test_both_bodies_are_decompressed(encoding, compress):
    headers, text = {"content-encoding": encoding.upper()}, "word " * 50_000
    parsed = parse_call(
        CHAT,
        compress(encode_json(build_completion(text))),
        request=compress(encode_json({"model": "alias"})),
        headers=headers,
        request_headers=headers,
    )
    assert (parsed.prompt.model, parsed.answer.text, parsed.unread) == ("alias", text, "")


@parametrize_encodings
def test_decompression_bomb_is_too_large(encoding, compress):
    bomb = compress(bytes(MAX_BODY_BYTES + 1))
    assert parse_call(CHAT, bomb, headers={"content-encoding": encoding}).unread == "too_large"


@pytest.mark.parametrize("encoding", ["gzip", "deflate", "br", "zstd", "lzma", "gzip, br"])
def test_corrupt_or_unknown_compression(encoding):
    assert (
        parse_call(CHAT, b"\xff" * 40, headers={"content-encoding": encoding}).unread
        == "undecodable"
    )


def test_compressed_error_body_is_parsed():
    body = gzip.compress(encode_json({"error": {"code": "content_filter"}}))
    parsed = parse_call(CHAT, body, status=400, headers={"content-encoding": "gzip"})
    assert (parsed.error, parsed.answer.refused) == ("400", True)


def build_flushing_compressors():
    gz, br, zs = zlib.compressobj(wbits=31), brotli.Compressor(), zstd.ZstdCompressor()
    return [
        ("gzip", lambda data: gz.compress(data) + gz.flush(zlib.Z_SYNC_FLUSH)),
        ("br", lambda data: br.process(data) + br.flush()),
        ("zstd", lambda data: zs.compress(data, zs.FLUSH_BLOCK)),
        ("gzip", gzip.compress),  # a member for each event
        ("zstd", zstd.compress),
    ]


@pytest.mark.parametrize(("encoding", "flush"), build_flushing_compressors())
def test_compressed_stream_flushed_per_event(encoding, flush):
    chunks = [flush(encode_sse(event)) for event in build_streams("a" * 100_000, "b")[CHAT]]
    parsed = parse_call(CHAT, chunks, headers={"content-encoding": encoding})
    assert (len(parsed.answer.text), parsed.time_to_first_chunk, parsed.error) == (100_001, 1, "")


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_sse_syntax_variants(newline):
    multiline = json.dumps(build_chunk("b"), indent=1).encode().replace(b"\n", b"\ndata:")
    body = b"\xef\xbb\xbf%b: note\n\n\nid: 1\nevent: x\n%bdata:[DONE]" % (
        encode_sse(build_chunk("a")),
        encode_sse(multiline),
    )
    parsed = parse_call(CHAT, body.replace(b"\n", newline))
    assert (parsed.answer.text, parsed.error, parsed.unread) == ("ab", "", "")


def test_two_megabyte_line_is_parsed():
    body = encode_sse(build_chunk("x" * 2_000_000)) + DONE
    chunks = [body[start : start + 1000] for start in range(0, len(body), 1000)]
    assert len(parse_call(CHAT, chunks).answer.text) == 2_000_000


@pytest.mark.parametrize("content_type", ["text/event-stream", "application/json", "text/plain"])
def test_body_prefix_overrides_content_type(content_type):
    for body in (
        b"\n \n" * 99 + encode_json(build_completion("a")),
        encode_sse(build_chunk("a", "stop")),
    ):
        assert parse_call(CHAT, body, headers={"content-type": content_type}).answer.text == "a"


@pytest.mark.parametrize(
    ("encoded", "text"),
    [
        (rb"a\ud83d", "a\ufffd"),
        (rb"\uDE42\ud83d\ud83d\ude42", "\ufffd\ufffd🙂"),
        (rb"\\ud83d\ude42 \" NaN\\", '\\ud83d\ufffd " NaN\\'),
        (b"caf\xe9", "caf\ufffd"),
    ],
)
def test_invalid_unicode_is_repaired(encoded, text):
    body = b'{"model":"%b","choices":[{"message":{"content":"%b"}}],"p":-Infinity}'
    request = b'{"messages":[{"role":"user","content":"%b"}],"tools":[ 1 ]}' % encoded
    parsed = parse_call(CHAT, body % (encoded, encoded), request=request)
    assert (parsed.answer.model, parsed.answer.text, parsed.prompt.last_turn) == (text, text, text)
    assert (parsed.prompt.tools, parsed.unread) == (b"[ 1 ]", "")


def test_only_mistyped_fields_are_dropped():
    usage = {"prompt_tokens": "many", "completion_tokens": 3.0}
    body = build_completion(tool_calls=7) | {"id": [], "usage": usage}
    body["choices"].append("surprise")
    parsed = parse_call(
        CHAT, body, request={"model": "alias", "temperature": "hot", "messages": {}}
    )
    assert (parsed.prompt.model, parsed.answer.model, parsed.answer.text) == (
        "alias",
        "m-1",
        "Hello",
    )
    assert (parsed.answer.usage.input, parsed.answer.usage.output, parsed.unread) == (None, 3, "")


def test_only_mistyped_content_parts_are_dropped():
    parts = [{"text": "a"}, 7, {"text": []}, {"text": "b"}]
    request = {"messages": [{"role": "user", "content": parts}]}
    parsed = parse_call(CHAT, build_completion(parts), request=request)
    assert (parsed.prompt.last_turn, parsed.answer.text) == ("a\nb", "ab")


def test_identifiers_and_numbers_are_bounded():
    long, usage = "x" * 999, {"prompt_tokens": -1, "completion_tokens": 10**30}
    body = build_completion(finish=long, function_call={"name": long}) | {"usage": usage}
    body |= dict.fromkeys(["id", "model", "system_fingerprint", "service_tier"], long)
    request = {"model": long, "reasoning_effort": long, "seed": 2**63, "top_p": 1e300}
    parsed = parse_call(CHAT, body, request=request)
    assert "x" * 201 not in repr(parsed)
    assert list(parsed.prompt.parameters) == ["reasoning.level"]
    assert (parsed.answer.usage.input, parsed.answer.usage.output) == (None, None)


@pytest.mark.parametrize("depth", [*range(800, 1000, 7), 200_000])
def test_deep_nesting_does_not_crash(depth):
    deep = b'{"a":' * depth + b"1" + b"}" * depth
    request = b'{"messages":[{"role":"user","content":%b}],"response_format":%b}' % (deep, deep)
    parsed = parse_call(CHAT, b'{"choices":[{"message":{"content":%b}}]}' % deep, request=request)
    assert parsed.unread in ("", "malformed")


@pytest.mark.parametrize("path", [CHAT, MESSAGES, RESPONSES])
def test_single_byte_chunks(path):
    body = encode_sse(*build_streams(*DELTAS)[path])
    assert parse_call(path, [bytes([byte]) for byte in body]).answer.text == "".join(DELTAS)


@quick_settings
@given(paths, codings, st.sampled_from([b"\n", b"\r\n", b"\r"]), st.booleans(), st.data())
def test_result_is_independent_of_chunk_boundaries(path, coding, newline, streamed, data):
    encoding, compress = coding
    plain = (
        encode_sse(*build_streams(*DELTAS)[path])
        if streamed
        else encode_json(build_documents("까요")[path])
    )
    body = compress(plain.replace(b"\n", newline))
    offsets = st.integers(0, len(body))
    body = body[: data.draw(st.none() | offsets)]
    boundaries = [0, *sorted(data.draw(st.lists(offsets))), len(body)]
    chunks = [body[start:end] for start, end in itertools.pairwise(boundaries)]
    fields = {"headers": {"content-encoding": encoding}, "arrivals": [0.5] * len(chunks)}
    assert parse_call(path, chunks, **fields) == parse_call(path, body, **fields)


def assert_serializable(parsed):
    msgspec.msgpack.encode(parsed)  # rejects lone surrogates, and integers beyond 64 bits


@quick_settings
@given(paths, codings, st.binary(max_size=8), st.integers(0, 400), st.booleans())
def test_corrupt_bytes_do_not_raise(path, coding, garbage, offset, before_compression):
    def corrupt_data(data):
        return data[:offset] + garbage + data[offset + 1 :]

    encoding, compress = coding
    headers = {"content-encoding": encoding}
    for plain in encode_sse(*build_streams(*DELTAS)[path]), encode_json(build_documents("a")[path]):
        body = (
            compress(corrupt_data(plain)) if before_compression else corrupt_data(compress(plain))
        )
        assert_serializable(
            parse_call(path, body, request=body, headers=headers, request_headers=headers)
        )


WORDS = """
    type role content text model messages input system instructions tools choices delta message
    index tool_calls function name arguments usage output_tokens error output item response user
    tool content_block tool_use tool_result function_call response.completed seed finish_reason
    \ud800
"""
words = st.sampled_from(WORDS.split())
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=4),
    max_leaves=12,
)


@quick_settings
@given(st.dictionaries(words, values, max_size=5))
def test_arbitrary_json_preserves_model(document):
    body = json.dumps(document | {"model": "m-1"}).encode()
    for path in CHAT, MESSAGES, RESPONSES:
        parsed = parse_call(path, body, request=body)
        assert (parsed.prompt.model, parsed.answer.model) == ("m-1", "m-1")
        assert_serializable(parsed)
        assert_serializable(parse_call(path, encode_sse(body, body)))
