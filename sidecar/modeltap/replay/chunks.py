"""Splits log files into chunks of undecoded records, the unit of work of a worker process."""

import io
import os
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from modeltap.importers import ImporterRegistry
from modeltap.importers.errors import RowErrors
from modeltap.receivers import files
from modeltap.records.errors import InputError
from modeltap.replay.progress import track_progress

STANDARD_INPUT = "-"
MAX_CHUNK_RECORDS = 256
MAX_CHUNK_CHARS = 1 << 20  # exceeded by the chunk's last record


@dataclass
class Chunk:
    """Consecutive records of one file."""

    modified_time: float = 0  # of the file
    records: list[tuple[int, files.RawRecord]] = field(default_factory=list)
    char_count: int = 0
    # Only a file's last chunk has one of these. `failure` is raised when its turn comes, so that
    # the first error does not depend on how far reading is ahead.
    file_errors: RowErrors | None = None
    failure: InputError | OSError | None = None


def split_logs(
    names: Iterable[str], encoding: str, importers: ImporterRegistry
) -> Generator[Chunk]:
    """Yield at least one chunk for each file, and none after a failure."""
    for name in names:
        chunk, errors = Chunk(), RowErrors()
        try:
            with _open_log(name) as file:
                chunk.modified_time = os.fstat(file.fileno()).st_mtime
                for record in _read_records(file, get_title(name), encoding, importers, errors):
                    chunk.records.append(record)
                    chunk.char_count += _count_chars(record[1])
                    if (
                        len(chunk.records) == MAX_CHUNK_RECORDS
                        or chunk.char_count >= MAX_CHUNK_CHARS
                    ):
                        yield chunk
                        chunk = Chunk(chunk.modified_time)
        except (InputError, OSError) as error:
            chunk.failure = error
            yield chunk
            return
        chunk.file_errors = errors
        yield chunk


def get_title(name: str) -> str:
    return "standard input" if name == STANDARD_INPUT else name


def _read_records(
    file: io.BufferedReader,
    title: str,
    encoding: str,
    importers: ImporterRegistry,
    errors: RowErrors,
) -> Iterator[tuple[int, files.RawRecord]]:
    records = files.split_records(file, encoding, importers, errors)
    with track_progress(records, f"Reading {title}", *_get_progress_source(file)) as tracked:
        yield from tracked


def _count_chars(record: files.RawRecord) -> int:
    if isinstance(record, str):
        return len(record)
    return sum([len(value) for value in record.values() if type(value) is str])


def _open_log(name: str) -> io.BufferedReader:
    if name == STANDARD_INPUT:
        return open(sys.stdin.fileno(), "rb", closefd=False)
    return Path(name).open("rb")


def _get_progress_source(file: io.BufferedReader) -> tuple[int | None, Callable[[], int] | None]:
    """Return the file's size and a function for its read offset, or (None, None) for a pipe."""
    if file.closed or not file.seekable():  # a short file is already fully read and closed
        return None, None
    return os.fstat(file.fileno()).st_size, lambda: 0 if file.closed else file.tell()
