"""The fields of an answer, or of a tool call's arguments, that could be class labels."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice

import msgspec

from modeltap.features.structure import Document, decode_json
from modeltap.records import Call
from modeltap.records.observation import MAX_LABELS, Label
from modeltap.util.interning import intern_text

MAX_DOCUMENT_CHARS, MAX_LABEL_CHARS = 4000, 40
MAX_DEPTH, MAX_FIELDS = 3, 16
MAX_DECLARATION_BYTES = 256 << 10

_FIELD_LINE = re.compile(r"([^:]{1,40}+): (.{1,40})")
_STRING = re.compile(rb'"[^"]{1,80}"')
_PROPERTY = re.compile(rb'("[^"]{1,80}")\s{0,40}:\s{0,40}\{')
_ENUM = re.compile(rb'"enum"\s{0,40}:\s{0,40}\[([^][]{0,8000})')


class LabelExtractor:
    def __init__(self, compute_hash: Callable[..., int]) -> None:
        self._get_hash = lru_cache(maxsize=1024)(compute_hash)  # keys and labels recur

    def extract_labels(self, call: Call, documents: list[Document]) -> tuple[Label, ...]:
        """`documents` are those of `call.answer`. An agent's later turns classify nothing."""
        answer = call.answer
        text = answer.tool_calls[0].arguments if answer.tool_calls else answer.text
        if call.prompt.follows_tool or len(text) > MAX_DOCUMENT_CHARS:
            return ()
        document = documents[0][1] if documents else None
        if not (document := document if isinstance(document, dict | list) else _parse_text(text)):
            return ()
        declarations = intern_text(call.prompt.tools)
        fields = [
            (key, value, _format_declared_name(key, value, declarations))
            for key, value in islice(_iterate_fields(document), MAX_FIELDS)
        ]
        fields.sort(key=lambda field: (not field[2], type(field[1]) is int))  # likely labels first
        return tuple(
            Label(self._get_hash(key) >> 32, self._get_hash(key, str(value)) >> 32, name)
            for key, value, name in fields[:MAX_LABELS]
        )


def _parse_text(text: str) -> object:
    """Parse fenced JSON, or else a first and last line such as "Label: spam"."""
    text = text.strip().strip("`").removeprefix("json").strip()
    if text.startswith(("{", "[")) and (document := decode_json(text)) is not msgspec.UNSET:
        return document
    lines = text.partition("\n")[0], text.rpartition("\n")[2]
    return {match[1]: match[2] for match in map(_FIELD_LINE.fullmatch, lines) if match}


def _iterate_fields(
    value: object, key: str = "", depth: int = MAX_DEPTH
) -> Iterator[tuple[str, str | int]]:
    """Yield the short scalars with their own keys. A list stands for its first item."""
    if isinstance(value, str | int) and len(key) + len(str(value)) <= 2 * MAX_LABEL_CHARS:
        yield key, value
    elif depth and isinstance(value, dict):
        # Outer fields come first, so that a nested object cannot displace them.
        for name, item in sorted(value.items(), key=lambda pair: isinstance(pair[1], dict | list)):
            yield from _iterate_fields(item, name, depth - 1)
    elif depth and isinstance(value, list) and value:
        yield from _iterate_fields(value[0], key, depth - 1)


def _format_declared_name(key: str, value: str | int, declarations: bytes) -> str:
    """A key or value that the request does not declare is the model's text, which is never kept."""
    if not 0 < len(declarations) <= MAX_DECLARATION_BYTES:
        return ""
    properties, enum_values = _find_declared_names(declarations)
    try:
        name, literal = msgspec.json.encode(key), msgspec.json.encode(value)
    except UnicodeEncodeError:  # a logged answer can contain a lone surrogate
        return ""
    if name in properties and (isinstance(value, bool) or literal in enum_values):
        return f"{key} {literal.decode()}"
    return ""


@lru_cache(maxsize=16)
def _find_declared_names(declarations: bytes) -> tuple[set[bytes], set[bytes]]:
    """Return the property names and enum values of a request's schemas, as JSON strings."""
    values = {value for items in _ENUM.findall(declarations) for value in _STRING.findall(items)}
    return set(_PROPERTY.findall(declarations)), values
