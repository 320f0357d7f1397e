"""Typed JSON decoding that is fast on well-formed input and tolerates the rest.

Compatible servers often violate the schema. If strict decoding fails, the text is repaired if
necessary and decoded field by field, and only the mistyped values are dropped.
"""

import re
from collections.abc import Callable
from functools import cache
from types import UnionType
from typing import Any, TypeAliasType, get_args, get_origin

import msgspec
from msgspec import Raw, Struct
lazy import numpy as np

from modeltap.dialects.codes import Unread, UnreadableError
from modeltap.dialects.framing import BYTE_ORDER_MARK, OPEN_BRACE
from modeltap.dialects.limits import MAX_MISTYPED_ITEMS, check_value_count
from modeltap.util.json_depth import JsonDepthError, check_json_depth

type _Decode = Callable[[bytes | Raw], Any]

_decode_items = msgspec.json.Decoder(list[Raw]).decode
_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode
_LONE_SURROGATE = re.compile(
    rb"\\ud(?:[89ab]\w\w(?!\\ud[c-f])|(?<!\\ud[89ab]\w\w\\ud)[c-f]\w\w)", re.IGNORECASE
)
_NOT_FINITE = re.compile(rb"NaN|-?Infinity")


class Wire(Struct, gc=False):
    """A wire-format object. It declares only the fields that are used, each with a default."""


class Decoder[T]:
    r"""Decodes JSON as one type, or raises `UnreadableError`.

    >>> class Reply(Wire):
    ...     model: str = ""
    ...     tokens: int = 0
    >>> Decoder(Reply).decode(rb'{"tokens": [NaN], "model": "m\ud800"}')
    Reply(model='m�', tokens=0)
    """

    def __init__(self, target_type: type[T]) -> None:
        self._target_type: Any = target_type
        self._decode_strict = msgspec.json.Decoder(target_type).decode

    def decode(self, data: bytes | Raw) -> T:
        try:
            # A `Raw` is part of a document that was already checked.
            return self._decode_strict(data if isinstance(data, Raw) else check_json_depth(data))
        except JsonDepthError:
            raise UnreadableError(Unread.MALFORMED) from None
        except (ValueError, RecursionError) as error:
            mistyped = isinstance(error, msgspec.ValidationError)
        data = check_value_count(bytes(data), marker=b",")
        value: T | None = (
            _try_decode(_build_partial_decoder(self._target_type), data) if mistyped else None
        )
        if value is None:
            value = _try_decode(_build_lenient_decoder(self._target_type), repair_json(data))
        if value is None:
            raise UnreadableError(Unread.MALFORMED)
        return value


def get_first_byte(data: bytes | Raw) -> bytes:
    return bytes(memoryview(data)[:1])


def get_offset(raw: Raw, data: bytes) -> int:
    """Return the position of `raw`, which is a view of its source buffer, relative to `data`."""
    raw_address, data_address = (
        np.frombuffer(buffer, np.uint8).__array_interface__["data"][0] for buffer in (raw, data)
    )
    return int(raw_address - data_address)


def repair_json(data: bytes) -> bytes:
    """Replace what other JSON libraries allow: bad UTF-8, lone surrogates, NaN and infinities."""
    data = data.removeprefix(BYTE_ORDER_MARK).decode(errors="replace").encode().strip()
    # With these two escapes replaced by bytes that UTF-8 never uses, every remaining backslash
    # starts an escape and every remaining quote starts or ends a string.
    data = data.replace(rb"\\", b"\xff").replace(rb"\"", b"\xfe")
    data = _LONE_SURROGATE.sub(rb"\\ufffd", data)
    if b"NaN" in data or b"Infinity" in data:
        segments = check_value_count(data, marker=b'"').split(b'"')
        segments[::2] = [_NOT_FINITE.sub(b"null", unquoted) for unquoted in segments[::2]]
        data = b'"'.join(segments)
    return data.replace(b"\xfe", rb"\"").replace(b"\xff", rb"\\")


def _try_decode(decode: _Decode, data: bytes) -> Any:
    try:
        return decode(data)
    except UnreadableError:
        raise
    except ValueError, RecursionError:
        return None


@cache
def _build_lenient_decoder(target_type: Any) -> _Decode:
    """Build a decoder that returns the parts of a value that match `target_type`, or None.

    A server that mistypes a field does so in every event, so decoders are cached per type.
    """
    decode_strict, decode_partial = (
        msgspec.json.Decoder(target_type).decode,
        _build_partial_decoder(target_type),
    )

    def decode(data: bytes | Raw) -> Any:
        try:
            return decode_strict(data)
        except msgspec.ValidationError:
            return decode_partial(data)

    return decode


@cache
def _build_partial_decoder(target_type: Any) -> _Decode:
    """Like `_build_lenient_decoder`, for a value that already failed strict decoding."""
    if isinstance(target_type, TypeAliasType):
        target_type = target_type.__value__
    by_first_byte: dict[int, _Decode] = {}
    for option in get_args(target_type) if isinstance(target_type, UnionType) else [target_type]:
        if get_origin(option) is list:
            by_first_byte[ord("[")] = _build_list_decoder(*get_args(option))
        elif isinstance(option, msgspec.StructMeta):
            by_first_byte[OPEN_BRACE] = _build_struct_decoder(option)
    return lambda data: decode(data) if (decode := by_first_byte.get(memoryview(data)[0])) else None


def _build_list_decoder(item_type: Any) -> _Decode:
    """Every list in a wire format contains objects, so other items are dropped."""
    decode_item = _build_lenient_decoder(item_type)

    def decode(data: bytes | Raw) -> Any:
        items = _decode_items(data)
        objects = [item for item in items if memoryview(item)[0] == OPEN_BRACE]
        if len(items) - len(objects) > MAX_MISTYPED_ITEMS:
            raise UnreadableError(Unread.TOO_LARGE)
        return [*map(decode_item, objects)]

    return decode


def _build_struct_decoder(target_type: Any) -> _Decode:
    fields = {
        f.encode_name: (f.name, _build_lenient_decoder(f.type))
        for f in msgspec.structs.fields(target_type)
    }

    def decode(data: bytes | Raw) -> Any:
        values = {}
        for key, member in _decode_members(data).items():
            if (field := fields.get(key)) and (value := field[1](member)) is not None:
                values[field[0]] = value
        return target_type(**values)

    return decode
