"""Reads the calls of `canary init --from-log`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

lazy from modeltap.importers import ImporterRegistry, ImportOptions
lazy from modeltap.importers.columns import ColumnMapper
lazy from modeltap.importers.errors import BadRowError, RowErrors
lazy from modeltap.importers.rows import RowParser
lazy from modeltap.receivers import files
lazy from modeltap.records import Call
lazy from modeltap.records.errors import InputError


def read_calls(paths: Iterable[Path], columns: Iterable[str]) -> Iterator[Call]:
    importers = ImporterRegistry(ImportOptions(ColumnMapper(columns), RowParser()))
    for path in paths:
        errors = RowErrors()
        try:
            with path.open("rb") as file:
                for line, record in files.read_records(file, "utf-8-sig", importers, errors):
                    for call in importers.parse_calls(record):
                        if isinstance(call, BadRowError):
                            errors.add(line, call)
                        else:
                            yield call
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        errors.print_warnings(str(path))
