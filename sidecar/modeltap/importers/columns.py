"""Maps a record's field names to the canonical column names."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from modeltap.importers.cells import is_null, parse_json_cell
from modeltap.records.errors import InputError

type Row = dict[str, Any]  # keyed by canonical column name

REQUIRED = ("time", "model", "prompt", "output")
PARAMETERS = (
    "temperature",
    "top_p",
    "top_k",
    "max_tokens",
    "frequency_penalty",
    "presence_penalty",
)
# Alternative names of each column. The first with a value is used.
SYNONYMS = {
    "time": "timestamp ts start_time started_at created_at created datetime request_time date "
    "processed_time response.created response.created_at",
    "model": "request_model requested_model model_name model_id",
    "prompt": "messages input question query user_message user_input user_prompt input_text "
    "prompt_text request_body request",
    "output": "completion answer response_text output_text assistant_message reply "
    "response_body response",
    "system": "system_prompt system_message instructions",
    "response_model": "served_model model_version",
    "fingerprint": "system_fingerprint",
    "route": "",
    "segment": "",
    "service": "service_name",
    "environment": "env",
    "upstream": "provider",
    "deployment": "",
    "sdk": "",
    "id": "response_id completion_id",
    "trace_id": "",
    "conversation": "conversation_id",
    "input_tokens": "prompt_tokens",
    "reasoning_tokens": "",
    "output_tokens": "completion_tokens usage.output_tokens usage.completion_tokens usage.output",
    "duration": "duration_s duration_seconds latency latency_s latency_seconds",
    "duration_ms": "latency_ms response_time_ms",
    "time_to_first_chunk": "time_to_first_token ttft",
    "time_to_first_chunk_ms": "time_to_first_token_ms ttft_ms",
    "error": "error_type error_message",
    "status": "status_code http_status",
    "finish_reason": "stop_reason",
    "tool_calls": "",
    "tools": "",
    "response_format": "",
    "parameters": "model_parameters",
} | dict.fromkeys(PARAMETERS, "")

_TEXT_COLUMNS = frozenset({"prompt", "output", "system"})


class ColumnMapper:
    """Matches names ignoring case, spaces and punctuation.

    >>> mapper = ColumnMapper(["prompt=body.q"])
    >>> mapper.extract_row({"Model Name": "m", "body": {"q": "Hi"}, "user": 7})
    {'model': 'm', 'prompt': 'Hi'}
    """

    def __init__(self, mappings: Iterable[str] = ()) -> None:
        overrides = dict(map(_parse_mapping, mappings))
        mapped_paths = set(map(_normalize_name, overrides.values()))
        self._paths = {
            name: [
                path
                for path in (name, *synonyms.split())
                if _normalize_name(path) not in mapped_paths
            ]
            for name, synonyms in SYNONYMS.items()
        } | {name: [path] if path else [] for name, path in overrides.items()}
        self.unmatched = {name: path for name, path in overrides.items() if path}  # likely typos
        self._mapped_names = overrides.keys()
        self._get_plan = lru_cache(maxsize=256)(self._build_plan)

    def extract_row(self, record: Mapping[str, Any]) -> Row:
        row: Row = {}
        for name, key, rest in self._get_plan(tuple(record)):
            if row.get(name):
                continue
            if (value := _get_nested(record[key], rest) if rest else record[key]) is None:
                continue
            if name in _TEXT_COLUMNS or not is_null(value):
                row[name] = value
            if self.unmatched:
                self.unmatched.pop(name, None)
        return row

    def apply_mappings(self, row: Row, record: Mapping[str, Any]) -> Row:
        """Return `row`, which a tool's importer built from `record`, with `--column` applied."""
        if not self._mapped_names:
            return row
        mapped = self.extract_row(record)
        return row | {name: mapped.get(name) for name in self._mapped_names}

    def match_header(self, header: Iterable[str]) -> set[str]:
        return {name for name, _, _ in self._get_plan(tuple(header))}

    def _build_plan(self, keys: tuple[str, ...]) -> list[tuple[str, str, str]]:
        return [
            (name, key, rest)
            for name, paths in self._paths.items()
            for path in paths
            for key, rest in _match_prefixes(keys, path)
        ]


def _parse_mapping(text: str) -> tuple[str, str]:
    name, equals, path = text.partition("=")
    name = name.strip().lower().replace("-", "_")
    name = {"request": "prompt", "response": "output"}.get(name, name)
    if not equals or name not in SYNONYMS:
        raise InputError(
            f"--column {text}: expected NAME=YOURS, where NAME is one of {', '.join(SYNONYMS)}"
        )
    return name, path.strip()


def _match_prefixes(keys: Iterable[str], path: str) -> Iterator[tuple[str, str]]:
    """Yield each key that is a prefix of `path`, with the remainder. Keys may contain dots."""
    parts = path.split(".")
    for length in range(len(parts), 0, -1):
        prefix = _normalize_name("".join(parts[:length]))
        yield from (
            (key, ".".join(parts[length:])) for key in keys if _normalize_name(key) == prefix
        )


def _get_nested(value: Any, path: str) -> Any:
    if not path:
        return value
    value = parse_json_cell(value)
    if isinstance(value, list):
        value = {str(index): item for index, item in enumerate(value)}
    if isinstance(value, dict):
        if path in value:
            return value[path]
        for key, rest in _match_prefixes(value, path):
            if (nested := _get_nested(value[key], rest)) is not None:
                return nested
    return None


@lru_cache(maxsize=4096)
def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
