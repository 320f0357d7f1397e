"""Reads a run that another tool recorded, with one JSON line per case."""

import gzip
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct

from modeltap.evals.records import Case, Failure, Header, Result, Run
from modeltap.records import Answer
from modeltap.records.errors import InputError
from modeltap.util.json_depth import check_json_depth

IMPORTED = "imported"  # `Header.purpose` of these runs, whose requests have only a prompt
MAX_LINE_CHARS = 16 << 20
MAX_CHARS = 1 << 30
MAX_CASES = 200_000
FORMAT = 'a line of {"id", "prompt", "output", "model"} for each case'


class Row(Struct):
    id: str | int
    prompt: str
    output: str | None  # None if the call failed
    model: str | None = None


_decode = msgspec.json.Decoder(Row).decode


def read_run(path: Path) -> tuple[Run, dict[str, int]]:
    """Return the run and the line number of each case."""
    cases: dict[str, Case] = {}
    results: list[Result] = []
    lines: dict[str, int] = {}
    for line_number, row in _read_rows(path):
        name = str(row.id)
        if name in lines:
            raise InputError(
                f"{path}, line {line_number}: the ID {name[:80]!r} is already on line {lines[name]}"
            )
        if len(lines) == MAX_CASES:
            raise InputError(f"{path}, line {line_number}: more than {MAX_CASES:,} cases")
        lines[name], cases[name] = line_number, Case(id=name, prompt=row.prompt)
        if row.output is None:
            results.append(Result(case=name, failure=Failure(cause="no_output")))
        else:
            results.append(Result(case=name, answer=Answer(text=row.output, model=row.model or "")))
    if not cases:
        raise InputError(f"{path}, line 1: the file is empty (expected {FORMAT})")
    models = tuple(dict.fromkeys(r.answer.model for r in results if r.answer and r.answer.model))
    header = Header(id=str(path), purpose=IMPORTED, resolved_models=models)
    return Run(header=header, cases=cases, results=results), lines


def _read_rows(path: Path) -> Iterator[tuple[int, Row]]:
    line_number = size = 0
    opener = gzip.open if path.suffix == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            for line_number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARS), ""), 1):
                size += len(line)
                if len(line) == MAX_LINE_CHARS or size > MAX_CHARS:
                    limits = f"{MAX_LINE_CHARS >> 20} MiB a line and {MAX_CHARS >> 30} GiB a file"
                    raise InputError(f"{path}, line {line_number}: exceeds the limits of {limits}")
                if not line.isspace():
                    yield line_number, _decode(check_json_depth(line))
    except UnicodeError:
        raise InputError(f"{path}, line {line_number}: not UTF-8 text (save it as UTF-8)") from None
    except msgspec.ValidationError as error:
        raise InputError(f"{path}, line {line_number}: {error} (expected {FORMAT})") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(
            f"{path}, line {line_number}: truncated or invalid JSON ({error})"
        ) from None
    except EOFError, zlib.error, gzip.BadGzipFile:
        raise InputError(
            f"{path}, line {line_number + 1}: the gzip data is truncated or corrupt"
        ) from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
