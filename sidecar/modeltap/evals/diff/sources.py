"""Loads the runs named on the command line, from JSONL files or the archive."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from modeltap.evals import jsonl
from modeltap.evals.archive import Archive
from modeltap.evals.diff.pairs import find_edited_fields
from modeltap.evals.records import Run
from modeltap.records.errors import InputError

FILE_SUFFIXES = ".jsonl", ".ndjson", ".json", ".gz"


@dataclass(frozen=True)
class Source:
    run: Run
    lines: dict[str, int] = field(default_factory=dict)  # line number by case ID, for a file

    def format_location(self, case: str) -> str:
        name = self.run.header.id
        return f"{name}, line {self.lines[case]}" if self.lines else f"the run {name}"


def load_runs(names: Sequence[str], archive: Archive, *, skip_edited: bool) -> list[Run]:
    """Load the runs, and verify that each shares cases with the first."""
    first, *others = (_load_source(name, archive) for name in names)
    for other in others:
        _validate_same_cases(first, other, skip_edited)
    return [source.run for source in (first, *others)]


def _load_source(name: str, archive: Archive) -> Source:
    path = Path(name)
    if path.exists() or path.name != name or path.suffix in FILE_SUFFIXES:
        return Source(*jsonl.read_run(path))
    return Source(archive.load(name))


def _validate_same_cases(first: Source, other: Source, skip_edited: bool) -> None:
    shared = [name for name in other.run.cases if name in first.run.cases]
    if not shared and (name := next(iter(other.run.cases), None)) is not None:
        raise InputError(
            f"{other.format_location(name)}: neither the ID {name[:80]!r} nor any other is in "
            f"{first.run.header.id}, so these are not runs of the same cases"
        )
    # IDs in files are often row numbers, so a different prompt suggests the wrong file.
    if (first.lines or other.lines) and not skip_edited:
        for name in shared:
            if find_edited_fields(name, first.run, other.run):
                raise InputError(
                    f"{other.format_location(name)}: the ID {name[:80]!r} has another prompt in "
                    f"{first.format_location(name)} (--skip-edited excludes such cases)"
                )
