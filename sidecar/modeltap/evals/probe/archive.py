"""Stores the rounds and the state of every probed model in one SQLite file."""

import sqlite3
from collections.abc import Iterable
from pathlib import Path

from msgspec import json

from modeltap.evals.archive import ArchiveFile
from modeltap.evals.probe.records import ProbeState, Round
from modeltap.records.errors import InputError
from modeltap.util.sqlite_file import FileFormat

FILE_NAME = "probes.db"  # in the state directory
VERSION = 1
APPLICATION_ID = int.from_bytes(b"mtpr")
RETAINED_ROUND_COUNT = 750  # for each model: a month of hourly rounds
SCHEMA = f"""
    BEGIN;
    CREATE TABLE probes (
        endpoint TEXT, model TEXT, state TEXT NOT NULL, PRIMARY KEY (endpoint, model)
    );
    CREATE TABLE rounds (
        endpoint TEXT, model TEXT, number INTEGER, round TEXT NOT NULL,
        PRIMARY KEY (endpoint, model, number)
    );
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = {VERSION};
    COMMIT;
"""
MATCHES_PROBE = "endpoint = ? AND model = ?"
IS_LISTED = "number IN (SELECT value FROM json_each(?))"


class ProbeArchive(ArchiveFile):
    """The part of the file that belongs to one endpoint and model."""

    file_format = FileFormat(
        VERSION,
        SCHEMA,
        pragmas="PRAGMA journal_mode = WAL",
        application_id=APPLICATION_ID,
        is_concurrent=True,
    )

    def __init__(self, path: Path, endpoint: str, model: str) -> None:
        super().__init__(path)
        self._key = endpoint, model

    def load_state(self) -> ProbeState | None:
        with self._open_transaction() as db:
            row = db.execute(
                f"SELECT state FROM probes WHERE {MATCHES_PROBE}", self._key
            ).fetchone()
            return json.decode(row[0], type=ProbeState) if row else None

    def delete_state(self) -> None:
        """The next round selects new prompts and starts a new baseline."""
        with self._open_transaction() as db:
            db.execute(f"DELETE FROM probes WHERE {MATCHES_PROBE}", self._key)

    def load_rounds(self, numbers: Iterable[int]) -> list[Round]:
        """Return those of the rounds that exist, oldest first."""
        with self._open_transaction() as db:
            rows = db.execute(
                f"SELECT round FROM rounds WHERE {MATCHES_PROBE} AND {IS_LISTED} ORDER BY number",
                [*self._key, str(list(numbers))],
            )
            return [json.decode(row[0], type=Round) for row in rows]

    def get_last_number(self) -> int:
        with self._open_transaction() as db:
            query = f"SELECT max(number) FROM rounds WHERE {MATCHES_PROBE}"
            return db.execute(query, self._key).fetchone()[0] or 0

    def add_round(self, probe_round: Round, state: ProbeState | None) -> None:
        """Commit both, and delete the old rounds that `state` does not need."""
        with self._open_transaction() as db:
            row = *self._key, probe_round.number, json.encode(probe_round).decode()
            try:
                db.execute("INSERT INTO rounds VALUES (?, ?, ?, ?)", row)
            except sqlite3.IntegrityError:
                raise InputError(f"another process is probing this model in {self.path}") from None
            if state:
                encoded_state = json.encode(state).decode()
                db.execute("REPLACE INTO probes VALUES (?, ?, ?)", [*self._key, encoded_state])
            history = list(state.history) if state else []
            db.execute(
                f"DELETE FROM rounds WHERE {MATCHES_PROBE} AND number <= ? AND NOT {IS_LISTED}",
                [*self._key, probe_round.number - RETAINED_ROUND_COUNT, str(history)],
            )
