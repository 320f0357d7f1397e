"""Accessors for loosely typed values, which CSV and many exports store as JSON text."""

import re
import warnings
from collections.abc import Mapping
from typing import Any
lazy from ast import literal_eval

import msgspec

from modeltap.util.json_depth import check_json_depth

type JsonObject = dict[str, Any]

MAX_LITERAL_CHARS = 1 << 20  # Python's parser needs far more memory than a JSON decoder

_NULLS = frozenset({"", "null", "none", "nan", "na", "n/a", "\\n", "-"})  # null markers in exports
_PYTHON_LITERAL = re.compile(r"\[*\{'")
_decode_json = msgspec.json.Decoder().decode


def is_null(value: Any) -> bool:
    return value is None or (type(value) is str and value.strip().lower() in _NULLS)


def parse_json_cell(value: Any) -> Any:
    """Decode a string that holds an object or array, as JSON or as pandas writes it to CSV.

    Any other value is returned unchanged.

    >>> parse_json_cell('{"a": null}'), parse_json_cell("[{'a': None}]"), parse_json_cell("[1")
    ({'a': None}, [{'a': None}], '[1')
    """
    if type(value) is not str or not value.lstrip().startswith(("{", "[")):
        return value
    try:
        if _PYTHON_LITERAL.match(value) and len(value) <= MAX_LITERAL_CHARS:
            with warnings.catch_warnings(action="ignore"):  # a warning would quote the text
                return msgspec.to_builtins(literal_eval(value), str_keys=True)
        return _decode_json(check_json_depth(value))
    except ValueError, TypeError, SyntaxError, MemoryError, RecursionError:  # of `literal_eval`
        return value


def parse_object(value: Any) -> JsonObject:
    """Return `value` as an object, or {} if it is not one."""
    if type(value) is str:
        value = parse_json_cell(value)
    return value if isinstance(value, dict) else {}


def parse_objects(value: Any) -> list[JsonObject]:
    """Return the objects in `value`, or [] if it is not an array."""
    value = parse_json_cell(value)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def get_first_object(items: Any) -> JsonObject:
    """Return the first item of a list if it is an object, or else {}."""
    return items[0] if type(items) is list and items and type(items[0]) is dict else {}


def get_field(parent: Mapping[str, Any], *names: str) -> Any:
    """Return the value of the first of `names` that is not null, or None."""
    for name in names:
        if not is_null(value := parent.get(name)):
            return value
    return None
