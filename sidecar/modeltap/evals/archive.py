"""Stores all canary runs in one SQLite file, which several processes may use concurrently."""

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

import msgspec

from modeltap.evals.records import Case, Header, Result, Run
from modeltap.records.errors import InputError
from modeltap.util.sqlite_file import FileFormat, open_database

VERSION = 1
APPLICATION_ID = int.from_bytes(b"mtca")
SCHEMA = f"""
    BEGIN;
    CREATE TABLE runs (
        id TEXT PRIMARY KEY, suite TEXT NOT NULL, model TEXT NOT NULL, purpose TEXT NOT NULL,
        header TEXT NOT NULL, cases TEXT NOT NULL
    );
    CREATE TABLE results (run TEXT NOT NULL REFERENCES runs, result TEXT NOT NULL);
    CREATE INDEX results_by_run ON results (run);
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = {VERSION};
    COMMIT;
"""
FILE_FORMAT = FileFormat(
    VERSION,
    SCHEMA,
    pragmas="PRAGMA journal_mode = WAL",
    application_id=APPLICATION_ID,
    is_concurrent=True,
)
RELATIVE_RUN_OFFSETS = {"latest": 1, "previous": 2}
INVESTIGATION_PURPOSE, COMPARISON_PURPOSE = "investigation", "comparison"
# These runs use other models or cases, so "latest" and a case's history exclude them.
AUXILIARY_PURPOSES = INVESTIGATION_PURPOSE, COMPARISON_PURPOSE


class RunEntry(NamedTuple):
    id: str
    suite: str
    model: str
    purpose: str


class ArchiveFile:
    """A context manager. The first write creates the file."""

    file_format: ClassVar[FileFormat]

    def __init__(self, path: Path) -> None:
        self.path = path
        self._db: sqlite3.Connection | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self._db = self._db or self._open_database()
            with self._db:
                yield self._db
        except OSError as error:
            raise InputError(f"cannot use the archive {self.path}: {error.strerror}") from None
        except (sqlite3.Error, msgspec.DecodeError) as error:
            raise InputError(f"cannot use the archive {self.path}: {error}") from None

    def _open_database(self) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        return open_database(self.path, "", self.file_format)


class Archive(ArchiveFile):
    """Listing runs does not create the file."""

    file_format = FILE_FORMAT

    def list_runs(self) -> list[RunEntry]:
        """Return all runs, oldest first."""
        if not self.path.exists():
            return []
        with self._open_transaction() as db:
            rows = db.execute("SELECT id, suite, model, purpose FROM runs ORDER BY rowid")
            return [RunEntry(*row) for row in rows]

    def list_run_ids(self, *, suite: str | None = None, model: str | None = None) -> list[str]:
        """Return the IDs of the matching runs, oldest first, excluding auxiliary runs."""
        runs = [run for run in self.list_runs() if run.purpose not in AUXILIARY_PURPOSES]
        return [run.id for run in runs if suite in (None, run.suite) and model in (None, run.model)]

    def resolve_run_id(
        self, name: str, *, suite: str | None = None, model: str | None = None
    ) -> str:
        """Return the ID that starts or ends with `name`, or resolve "latest" or "previous"."""
        if name in RELATIVE_RUN_OFFSETS:
            if suite is None and (ids := self.list_run_ids(model=model)):
                suite = next(run.suite for run in self.list_runs() if run.id == ids[-1])
            ids = self.list_run_ids(suite=suite, model=model)
            if len(ids) < RELATIVE_RUN_OFFSETS[name]:
                description = f"{name} run of {model}" if model else f"{name} run"
                raise InputError(f"{self.path} has no {description}: make one with `canary run`")
            return ids[-RELATIVE_RUN_OFFSETS[name]]
        if not self.path.exists():
            raise InputError(f"there is no archive at {self.path}: make one with `canary run`")
        with self._open_transaction() as db:  # an index-only scan, faster than list_runs
            ids = [row[0] for row in db.execute("SELECT id FROM runs")]
        ids = [name] if name in ids else [i for i in ids if i.startswith(name) or i.endswith(name)]
        if len(ids) != 1 or not name:
            count_text = f"{len(ids)} runs" if ids else "no run"
            raise InputError(f"{self.path} has {count_text} named {name!r}: see `canary history`")
        return ids[0]

    def load_cases(self, run_id: str) -> dict[str, Case]:
        with self._open_transaction() as db:
            row = db.execute("SELECT cases FROM runs WHERE id = ?", [run_id]).fetchone()
            return {case.id: case for case in msgspec.json.decode(row[0], type=list[Case])}

    def load(self, name: str) -> Run:
        """Load a run. A call that was retried on resume has its later result."""
        run_id = self.resolve_run_id(name)
        cases = self.load_cases(run_id)
        with self._open_transaction() as db:
            row = db.execute("SELECT header FROM runs WHERE id = ?", [run_id]).fetchone()
            header = msgspec.json.decode(row[0], type=Header)
            results: dict[tuple[str, int], Result] = {}
            decode = msgspec.json.Decoder(Result).decode
            for row in db.execute(
                "SELECT result FROM results WHERE run = ? ORDER BY rowid", [run_id]
            ):
                result = decode(row[0])
                if not results.setdefault((result.case, result.sample), result).answer:
                    results[result.case, result.sample] = result
        order = {case: index for index, case in enumerate(cases)}
        ordered = sorted(results.values(), key=lambda result: (order[result.case], result.sample))
        return Run(header=header, cases=cases, results=ordered)

    def export(self, name: str) -> bytes:
        """Return the run as one JSON document."""
        document = {"version": VERSION, **msgspec.structs.asdict(self.load(name))}
        return msgspec.json.format(msgspec.json.encode(document)) + b"\n"

    def create_run(self, run: Run) -> None:
        with self._open_transaction() as db:
            header, cases = run.header, _encode_json(list(run.cases.values()))
            row = header.id, header.suite, header.model, header.purpose, _encode_json(header), cases
            db.execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?)", row)

    def add_results(self, run_id: str, *results: Result, header: Header | None = None) -> None:
        """Commit `results`, and `header` if it is not None."""
        with self._open_transaction() as db:
            db.executemany(
                "INSERT INTO results VALUES (?, ?)", ((run_id, _encode_json(r)) for r in results)
            )
            if header:
                db.execute(
                    "UPDATE runs SET header = ? WHERE id = ?", [_encode_json(header), run_id]
                )

    def delete_runs(self, run_ids: Collection[str]) -> None:
        """Delete the runs. The file does not shrink: later runs reuse its pages."""
        with self._open_transaction() as db:
            db.executemany("DELETE FROM results WHERE run = ?", zip(run_ids))
            db.executemany("DELETE FROM runs WHERE id = ?", zip(run_ids))


def _encode_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
