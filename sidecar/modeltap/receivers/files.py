"""Splits a log file into records. The format is detected from content: a pipe has no name."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import msgspec
lazy import pyarrow as pa
lazy from pyarrow.parquet import ParquetFile

from modeltap.dialects.framing import JSON_STRING
from modeltap.dialects.lenient import Decoder
from modeltap.importers import ImporterRegistry
from modeltap.importers.columns import REQUIRED
from modeltap.importers.errors import BadRowError, RowErrors
from modeltap.records.errors import InputError

MAX_RECORD_CHARS = 64 << 20  # fits the largest request and response that `serve` parses
HEAD_LINES = 20  # titles and comments may precede a CSV header
DELIMITERS = ",;\t|"
PARQUET_BATCH_ROWS = 256

type RawRecord = str | dict[str, Any]  # JSON text, or the cells of a table's row
# Each record follows the number of its first line.
type RawRecords = Iterator[tuple[int, RawRecord]]
type Records = Iterator[tuple[int, dict[str, Any]]]

_OBJECT = Decoder(dict[str, Any])
_DOCUMENT_START = re.compile(r"\s*(\[\s*(\{|\]|$)|\{(.*[\[{])?\s*$)")
_BETWEEN_OBJECTS = re.compile(r"[\s,\[\]]*")
_NEXT_BRACE = re.compile(r'(?:[^"{}]++|%s)*+([{}])' % JSON_STRING.decode())  # noqa: UP031
_TOO_LONG = f"record is longer than {MAX_RECORD_CHARS >> 20} MiB"
_NOT_AN_OBJECT = "record is not a JSON object, or is nested too deeply"
_UNDECODABLE = "record cannot be decoded (set the encoding, as in --encoding cp1252)"


def read_records(
    file: io.BufferedReader, encoding: str, importers: ImporterRegistry, errors: RowErrors
) -> Records:
    return decode_records(split_records(file, encoding, importers, errors), errors)


def decode_records(records: Iterable[tuple[int, RawRecord]], errors: RowErrors) -> Records:
    for line_number, record in records:
        try:
            if isinstance(record, str):
                record = _OBJECT.decode(record.encode().rstrip(b", \r\n"))
        except UnicodeError:
            errors.add(line_number, BadRowError(_UNDECODABLE))
        except ValueError:
            errors.add(line_number, BadRowError(_NOT_AN_OBJECT))
        else:
            yield line_number, record


def split_records(
    file: io.BufferedReader, encoding: str, importers: ImporterRegistry, errors: RowErrors
) -> RawRecords:
    """Do only the work that must be sequential. `decode_records` does the rest."""
    if file.peek(4).startswith(b"PAR1"):
        return _read_parquet(file)
    lines = _read_lines(file, encoding, errors)
    head = list(islice(lines, HEAD_LINES))
    first_line = next((line for line in head if line.strip()), "")
    if "\0" in first_line:
        raise InputError("file is not JSONL or CSV text (if it is UTF-16, add --encoding utf-16)")
    if _DOCUMENT_START.match(first_line):
        return _read_json_document(chain(head, lines), errors)
    if first_line.lstrip().startswith("{") or not first_line:
        return _read_json_lines(chain(head, lines))
    match_count, start, delimiter = _find_header(head, importers)
    if match_count > 1:
        return _read_csv(chain(head[start:], lines), start, delimiter, errors)
    if any(line.startswith("{") for line in head):
        return _read_json_lines(chain(head, lines))
    raise InputError(
        f"file is neither JSONL nor CSV with a header that names {', '.join(REQUIRED)} "
        "(map other names with --column prompt=YOURS)"
    )


def _read_lines(file: io.BufferedReader, encoding: str, errors: RowErrors) -> Iterator[str]:
    """Yield decoded lines. An oversized line is yielded blank, to preserve line numbers."""
    line_number = 0
    data = gzip.GzipFile(fileobj=file) if file.peek(1).startswith(b"\x1f") else file
    try:
        with io.TextIOWrapper(data, encoding, errors="surrogateescape", newline="") as text:
            while line := text.readline(MAX_RECORD_CHARS):
                line_number += 1
                if len(line) == MAX_RECORD_CHARS:
                    errors.add(line_number, BadRowError(_TOO_LONG))
                    while line and not line.endswith(("\n", "\r")):
                        line = text.readline(1 << 20)
                    line = "\n"
                yield line
    except EOFError, zlib.error, gzip.BadGzipFile:
        errors.add(line_number + 1, BadRowError("gzip data is truncated or corrupt from this line"))
    except UnicodeError:
        raise InputError(f"file is not encoded in {encoding}") from None


def _read_json_lines(lines: Iterator[str]) -> RawRecords:
    return (record for record in enumerate(lines, 1) if not record[1].isspace())


def _read_json_document(lines: Iterator[str], errors: RowErrors) -> RawRecords:
    """Read a JSON array or indented objects, one object at a time to bound memory."""
    text, offset, line_number = "", 0, 1
    while True:
        start = gap.end() if (gap := _BETWEEN_OBJECTS.match(text, offset)) else offset
        line_number += text.count("\n", offset, start)
        if not (offset := _find_object_end(text, start)):
            text = text[start:]
            # Doubling the buffer keeps parsing linear in the object's size.
            if len(text) < MAX_RECORD_CHARS and (
                chunk := _read_chunk(lines, len(text) + (1 << 16))
            ):
                text += chunk
                continue
            if text:
                reason = _TOO_LONG if len(text) >= MAX_RECORD_CHARS else "invalid JSON"
                errors.add(
                    line_number, BadRowError(f"{reason}, so the rest of the file is unreadable")
                )
            return
        yield line_number, text[start:offset]
        line_number += text.count("\n", start, offset)


def _find_object_end(text: str, offset: int) -> int:
    """Return the end of the object at `offset`, or 0 if it is incomplete. It is not validated."""
    depth = 0
    while brace := _NEXT_BRACE.match(text, offset):
        depth, offset = depth + (1 if brace[1] == "{" else -1), brace.end()
        if depth <= 0:
            return offset
    return 0


def _read_chunk(lines: Iterator[str], min_chars: int) -> str:
    buffer = io.StringIO()
    for line in lines:
        buffer.write(line)
        if buffer.tell() >= min_chars:
            break
    return buffer.getvalue()


def _find_header(head: list[str], importers: ImporterRegistry) -> tuple[int, int, str]:
    """Return (required column count, line index, delimiter) of the best header candidate."""
    csv.field_size_limit(MAX_RECORD_CHARS)

    def count_required_columns(line: str, delimiter: str) -> int:
        cells = next(csv.reader([line[: 1 << 16]], delimiter=delimiter, skipinitialspace=True))
        if importers.matches_header(tuple(cells)):
            return len(REQUIRED)
        return len(importers.options.columns.match_header(cells).intersection(REQUIRED))

    candidates = [
        (count_required_columns(line, d), index, d)
        for index, line in enumerate(head)
        for d in DELIMITERS
    ]
    return max(candidates, key=lambda candidate: candidate[0])


def _read_csv(
    lines: Iterator[str], skipped_lines: int, delimiter: str, errors: RowErrors
) -> Records:
    first_line = next(lines)
    # Leading spaces in a cell are content, unless the header has them too.
    padded = f"{delimiter} " in first_line
    header = next(csv.reader([first_line], delimiter=delimiter, skipinitialspace=padded))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=padded, strict=True)
    while True:
        line_number = skipped_lines + reader.line_num + 2
        try:
            cells = next(reader)
            joined = "".join(cells)
            joined.encode()
        except StopIteration:
            return
        except csv.Error:
            errors.add(line_number, BadRowError(f"quotes are unbalanced, or {_TOO_LONG}"))
        except UnicodeError:
            errors.add(line_number, BadRowError(_UNDECODABLE))
        else:
            if any(cells[len(header) :]):
                errors.add(line_number, BadRowError("row has more cells than the header"))
            elif joined.strip() and cells != header:  # concatenated files repeat the header
                yield line_number, dict(zip(header, cells, strict=False))


def _read_parquet(file: io.BufferedReader) -> Records:
    """A record's line number is its row number."""
    if not file.seekable():
        raise InputError("Parquet cannot be read from a pipe: pass the file's name")
    try:
        batches = ParquetFile(file).iter_batches(PARQUET_BATCH_ROWS)
        yield from enumerate(chain.from_iterable(map(_convert_batch, batches)), 1)
    except ImportError:
        raise InputError("Parquet requires pyarrow: install modeltap's extra, parquet") from None
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(
            f"Parquet file is corrupt or unsupported ({type(error).__name__})"
        ) from None


def _convert_batch(batch: Any) -> Any:
    """Return the rows with only JSON's types. A `datetime` cannot hold nanoseconds."""
    fields = [
        field.with_type(pa.timestamp("us")) if pa.types.is_timestamp(field.type) else field
        for field in batch.schema
    ]
    rows = batch.cast(pa.schema(fields), safe=False).to_pylist(maps_as_pydicts="lossy")
    return msgspec.to_builtins(rows, str_keys=True)
