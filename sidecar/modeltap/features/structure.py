"""The structure of an answer's tool calls or JSON: tool names, keys and value types."""

from collections.abc import Iterator
from itertools import islice

import msgspec
from msgspec import UNSET

from modeltap.records import Answer
from modeltap.util.json_depth import check_json_depth

MAX_PATHS, MAX_DEPTH, MAX_ITEMS = 48, 4, 2
MAX_JSON_CHARS = 100_000

type Document = tuple[str, object]  # a tool's name or "", and the JSON value or UNSET


def decode_documents(answer: Answer, *, is_json: bool) -> list[Document]:
    """Return each tool call's arguments, and then the text if `is_json`."""
    texts = [(call.name, call.arguments) for call in answer.tool_calls[:MAX_PATHS]]
    if is_json:
        texts.append(("", answer.text))
    return [(name, decode_json(text)) for name, text in texts]


def decode_json(text: str) -> object:
    """Return UNSET if `text` is malformed or longer than MAX_JSON_CHARS."""
    try:
        return msgspec.json.decode(check_json_depth(text)) if len(text) <= MAX_JSON_CHARS else UNSET
    except ValueError, RecursionError:
        return UNSET


def extract_structure(documents: list[Document]) -> list[str]:
    """Return paths such as ["search", "search.query:str"]."""
    return list(islice(_iterate_document_paths(documents), MAX_PATHS))


def _iterate_document_paths(documents: list[Document]) -> Iterator[str]:
    for name, value in documents:
        yield name
        if value is not UNSET:
            yield from _iterate_value_paths(name, value, MAX_DEPTH)


def _iterate_value_paths(path: str, value: object, depth: int) -> Iterator[str]:
    yield f"{path}:{type(value).__name__}"
    if depth and isinstance(value, dict):
        for key, item in value.items():
            yield from _iterate_value_paths(f"{path}.{key}", item, depth - 1)
    elif depth and isinstance(value, list):
        for item in value[:MAX_ITEMS]:
            yield from _iterate_value_paths(f"{path}[]", item, depth - 1)
