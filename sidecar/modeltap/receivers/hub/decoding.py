"""Decodes request bodies, after checking that the result cannot exhaust memory."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from modeltap.receivers.hub.validation import RejectedError
from modeltap.util.json_depth import check_json_depth

# An empty message is 2 bytes of protobuf and about 140 in memory. It starts with the tag of a list
# and a small length, as do 2% of random bytes and less of text: no valid request is near the limit.
MAX_SMALL_MESSAGES = 1_900_000
_LIST_FIELDS, _SMALL_BYTES, _BLOCK_BYTES = (1, 2, 3, 4, 6, 9, 11, 13), 32, 1 << 20
_IS_LIST_TAG = np.isin(np.arange(256) & 0x7F, [field << 3 | 2 for field in _LIST_FIELDS])


def parse_protobuf[T: Message](message_type: type[T], body: bytes) -> T:
    if len(body) > 2 * MAX_SMALL_MESSAGES and _count_small_messages(body) > MAX_SMALL_MESSAGES:
        raise RejectedError("too_large")
    try:
        return message_type.FromString(body)
    except DecodeError:
        raise RejectedError("malformed") from None


def parse_json(body: bytes, max_values: int) -> Any:
    """Unlike msgspec, `json` accepts the NaN of Python and the lone surrogates of JavaScript."""
    if sum(map(body.count, b"{[,")) > max_values:
        raise RejectedError("too_large")
    try:
        return json.loads(check_json_depth(body).decode())
    except ValueError:
        raise RejectedError("malformed") from None


def decode_attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: (value := pair.value).string_value or decode_value(value) for pair in pairs}


def decode_value(value: AnyValue) -> Any:
    """The protobuf parser limits nesting to 100 levels."""
    match value.WhichOneof("value"):
        case "array_value":
            return list(map(decode_value, value.array_value.values))
        case "kvlist_value":
            return decode_attributes(value.kvlist_value.values)
        case None | "bytes_value":
            return None
        case kind:
            return getattr(value, kind)


def _count_small_messages(body: bytes) -> int:
    """The masks ignore a varint's continuation bit, so that padding hides nothing."""
    data, count = np.frombuffer(body, np.uint8), 0
    for start in range(0, len(data), _BLOCK_BYTES):
        block = data[start : start + _BLOCK_BYTES + 1]
        count += int(np.count_nonzero(_IS_LIST_TAG[block[:-1][block[1:] & 0x7F < _SMALL_BYTES]]))
    return count
