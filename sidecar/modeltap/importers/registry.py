"""Dispatches each record to the importer of its format."""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from modeltap.importers.cells import parse_json_cell, parse_objects
from modeltap.importers.errors import STRUCTURE_ERRORS, BadRowError
from modeltap.importers.formats import discover_importers
from modeltap.importers.importer import Calls, Importer, ImportOptions, Record
from modeltap.records.errors import InputError

MAX_CONTAINER_DEPTH = 3
# Fields in which API pages, downloads and log services nest a record or an array of records.
_CONTAINER_FIELDS = (
    *("data", "observations", "runs", "trace", "result", "results", "records", "rows"),
    *("log", "entries", "events", "logEvents", "message", "@message"),
)


@dataclass
class ImportState:
    """What a registry has accumulated besides the calls, for another process's registry."""

    is_sequential: bool
    format_names: set[str]
    invalid_cell_counts: Counter[str]
    unmatched_columns: set[str]
    importer_states: list[Any]


class ImporterRegistry:
    def __init__(self, options: ImportOptions) -> None:
        self.options = options
        self.format_names: set[str] = set()  # of the records that were imported
        self.is_sequential = False  # one of them had an importer that is sequential
        self._importers = [importer_class(options) for importer_class in discover_importers()]
        self._get_route = lru_cache(maxsize=256)(self._find_route)

    def matches_header(self, field_names: tuple[str, ...]) -> bool:
        """Return whether `field_names` are those of a tool's export."""
        return not self._get_route(field_names)[0].is_fallback or "@message" in field_names

    def parse_calls(self, record: Record, depth: int = 0) -> Calls:
        """Yield a `BadRowError` in place of each invalid call. Only `InputError` is raised."""
        importer, containers = self._get_route(tuple(record))
        for name in containers if depth < MAX_CONTAINER_DEPTH else ():
            value = parse_json_cell(record[name])
            children = parse_objects([value] if type(value) is dict else value)
            if children or value == []:
                for child in children:
                    yield from self.parse_calls(child, depth + 1)
                return
        try:
            yield from importer.parse_calls(record)
        except BadRowError as error:
            yield error
        except InputError:
            raise
        except STRUCTURE_ERRORS:
            yield BadRowError(f"record has an invalid structure for the format: {importer.name}")
        else:
            self.format_names.add(importer.name)
        self.is_sequential |= importer.is_sequential

    def pop_state(self) -> ImportState:
        """Remove and return the state of the records since the previous call."""
        counts = self.options.row_parser.invalid_cell_counts
        state = ImportState(
            self.is_sequential,
            self.format_names.copy(),
            counts.copy(),
            set(self.options.columns.unmatched),
            [importer.pop_state() for importer in self._importers],
        )
        self.format_names.clear()
        counts.clear()
        return state

    def merge_state(self, state: ImportState) -> None:
        """Continue as if this registry had parsed those records. Neither may be sequential."""
        self.format_names |= state.format_names
        self.options.row_parser.invalid_cell_counts.update(state.invalid_cell_counts)
        unmatched = self.options.columns.unmatched
        for column in unmatched.keys() - state.unmatched_columns:
            del unmatched[column]
        for importer, importer_state in zip(self._importers, state.importer_states, strict=True):
            importer.merge_state(importer_state)

    def _find_route(self, field_names: tuple[str, ...]) -> tuple[Importer, list[str]]:
        """Return the first importer that matches, and the fields that may contain the records."""
        names, columns = set(field_names), self.options.columns.match_header(field_names)
        if "prompt" in names and "output" in columns:  # no tool uses that name
            return self._importers[-1], []
        importer = next(item for item in self._importers if item.matches_fields(names, columns))
        is_row = columns >= {"prompt", "output"} or columns >= {"time", "model"}
        if not importer.is_fallback or (is_row and "observations" not in names):
            return importer, []
        return importer, [name for name in _CONTAINER_FIELDS if name in names]
