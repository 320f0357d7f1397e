"""The guard's persistent state: daily spending and reviews."""

import logging
import sqlite3
from pathlib import Path
from typing import Any

from modeltap.util.sqlite_file import FileFormat, open_database

log = logging.getLogger(__name__)

FILE_NAME = "guard.db"
VERSION = 1
SCHEMA = f"""
    BEGIN;
    CREATE TABLE installation (key TEXT NOT NULL);
    CREATE TABLE spending (day INT PRIMARY KEY, calls INT NOT NULL, tokens INT NOT NULL);
    CREATE TABLE reviews (number INTEGER PRIMARY KEY, review BLOB NOT NULL, text TEXT NOT NULL);
    INSERT INTO installation VALUES ('{{key}}');
    PRAGMA user_version = {VERSION};
    COMMIT;
"""
LAYOUT = FileFormat(VERSION, SCHEMA, {"installation", "spending", "reviews"})


class GuardStore:
    """A write-through copy of in-memory state. Disk errors are logged and never fail a call."""

    def __init__(self, directory: Path, *, with_text: bool) -> None:
        self._path, self._has_logged_error = directory / FILE_NAME, False
        self._db: sqlite3.Connection | None = None
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._db = open_database(self._path, "", LAYOUT)
        except (OSError, sqlite3.Error) as error:
            self._log_error_once(error)
        self._execute_statement("PRAGMA secure_delete = ON")
        if not with_text:
            self._execute_statement("UPDATE reviews SET text = '' WHERE text != ''")
            self._execute_statement("PRAGMA wal_checkpoint(TRUNCATE)")

    def load_spending(self) -> tuple[int, int, int]:
        """Return the latest (day, calls, tokens)."""
        rows = self._execute_statement("SELECT * FROM spending ORDER BY day DESC LIMIT 1")
        return rows[0] if rows else (0, 0, 0)

    def record_spending(self, day: int, calls: int, tokens: int) -> None:
        self._execute_statement(
            "INSERT INTO spending VALUES (?, ?, ?) ON CONFLICT DO UPDATE "
            "SET calls = calls + excluded.calls, tokens = tokens + excluded.tokens",
            *(day, calls, tokens),
        )

    def load_reviews(self) -> list[tuple[bytes, str]]:
        """Return (encoded review, text) pairs, newest first."""
        return self._execute_statement("SELECT review, text FROM reviews ORDER BY number DESC")

    def add_review(self, review: bytes, text: str, *, max_count: int) -> None:
        self._execute_statement("INSERT INTO reviews VALUES (NULL, ?, ?)", review, text)
        self._execute_statement(
            "DELETE FROM reviews WHERE number <= (SELECT max(number) FROM reviews) - ?", max_count
        )

    def close(self) -> None:
        if self._db:
            self._db.close()

    def _execute_statement(self, statement: str, *values: object) -> list[Any]:
        try:
            if self._db:
                with self._db:
                    return self._db.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            self._log_error_once(error)
        return []

    def _log_error_once(self, error: Exception) -> None:
        if not self._has_logged_error:
            consequence = "a restart will lose the guard's reviews and daily spending"
            log.warning("cannot use %s (%s), so %s", self._path, error, consequence)
        self._has_logged_error = True
