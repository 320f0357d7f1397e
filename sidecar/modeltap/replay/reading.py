"""Reads log files into a timeline, and reports what is wrong with them."""

import codecs
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from modeltap.importers.errors import RowErrors, print_warning
from modeltap.importers.timestamps import MIN_EPOCH_SECONDS
from modeltap.records.errors import InputError
from modeltap.replay.chunks import STANDARD_INPUT, Chunk, get_title, split_logs
from modeltap.replay.extraction import ChunkExtractor, WorkerResult
from modeltap.replay.timeline import Entry, Source, Timeline
from modeltap.replay.workers import map_in_workers
from modeltap.util.text import format_count

# Logs below both limits take a fraction of a second, and are read without workers.
MIN_PARALLEL_RECORDS, MIN_PARALLEL_CHARS = 4000, 8 << 20

_NO_CALLS = "it contains no model call"


@dataclass
class LogReader:
    extractor: ChunkExtractor
    timeline: Timeline
    encoding: str
    worker_count: int
    # Receives the timeline's new entries while workers are running.
    on_worker_entries: Callable[[Source, list[Entry]], None]

    def read_logs(self, names: Sequence[str]) -> None:
        """Raise `InputError` if a log has no usable row."""
        names = list(dict.fromkeys(names))  # two globs may match the same file
        for name in names:
            if name != STANDARD_INPUT:
                Path(name).stat()  # fail on a missing file before reading any
        importers = self.extractor.importers
        with (
            closing(split_logs(names, self.encoding, importers)) as chunks,
            closing(self._dispatch_chunks(chunks)) as results,
        ):
            for name in names:
                self._read_log(self.timeline.add_source(name), results)
        if not len(self.timeline):  # a file of a known format may have none, as with log records
            raise InputError(f"{get_title(names[0])} has no usable row: {_NO_CALLS}")
        self.timeline.remove_duplicates()
        for column, count in importers.options.row_parser.invalid_cell_counts.items():
            print_warning(f"{column} is invalid in {format_count(count, 'row')}; value ignored")
        for column, path in importers.options.columns.unmatched.items():
            print_warning(f"--column {column}={path}: no row has {path}")

    def _dispatch_chunks(
        self, chunks: Iterator[Chunk]
    ) -> Generator[tuple[Chunk, WorkerResult | None]]:
        """Yield each chunk, with a worker's result if there are workers."""
        head, record_count, char_count = [], 0, 0
        for chunk in chunks if self.worker_count > 1 else ():
            head.append(chunk)
            record_count += len(chunk.records)
            char_count += chunk.char_count
            if record_count >= MIN_PARALLEL_RECORDS or char_count >= MIN_PARALLEL_CHARS:
                extract = self.extractor.extract_in_worker
                yield from map_in_workers(extract, chain(head, chunks), self.worker_count)
                return
        yield from ((chunk, None) for chunk in chain(head, chunks))

    def _read_log(
        self, source: Source, results: Iterator[tuple[Chunk, WorkerResult | None]]
    ) -> None:
        """Consume `results` up to the last chunk of `source`."""
        title, errors = get_title(source.name), RowErrors()
        format_names = self.extractor.importers.format_names
        format_names.clear()
        for chunk, result in results:
            try:
                entries = self.extractor.get_entries(chunk, result, errors)
                if chunk.failure:
                    raise chunk.failure
            except InputError as error:
                raise InputError(f"{title}: {error}") from None
            self.timeline.add_entries(source, entries)
            if result:
                self.on_worker_entries(source, entries)
            if chunk.file_errors:
                errors.merge_errors(chunk.file_errors)
                break
        source.format_names, source.bad_row_count = sorted(format_names), errors.count
        if not source.call_count and (errors.count or not source.format_names):
            reason = errors.messages[0] if errors.count else _NO_CALLS
            raise InputError(f"{title} has no usable row: {reason}")
        errors.print_warnings(title)
        _print_time_warnings(source, title)


def resolve_encoding(name: str) -> str:
    """Return the codec for `name`. The UTF-8 codec strips a byte-order mark."""
    try:
        "".encode(name)
        return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name
    except LookupError, UnicodeError:
        raise InputError(f"--encoding {name}: unknown encoding") from None


def _print_time_warnings(source: Source, title: str) -> None:
    if source.is_newest_first:
        print_warning(f"{title} is newest first, so it is analysed in reverse")
    elif source.descending_count:
        print_warning(
            f"{title} goes back in time at {source.descending_count:,} of its rows, so it is sorted"
        )
    if source.earliest < MIN_EPOCH_SECONDS:  # perhaps a spreadsheet's serial date
        print_warning(f"{title} has times before 1973: numbers are taken as seconds since 1970")
