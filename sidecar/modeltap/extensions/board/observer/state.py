"""The observer's persistent state: signing key, privacy budget and unsent reports.

They share one file, so that the spent budget cannot be lost while the key remains usable.
"""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from modeltap.extensions.board.report import MAX_AGE_SECONDS
from modeltap.records.errors import InputError
from modeltap.util.schedule import Schedule
from modeltap.util.sqlite_file import FileFormat, open_database

VERSION = 1
MAX_PENDING_REPORTS = 500  # two weeks of eight models at the default cadence
# `key` is 64 random bytes in hexadecimal: the Ed25519 private key, then the HMAC key.
SCHEMA = f"""
    BEGIN;
    CREATE TABLE observer (key BLOB NOT NULL, secret BLOB NOT NULL, spent REAL NOT NULL);
    CREATE TABLE outbox (board TEXT NOT NULL, started REAL, due REAL, body BLOB NOT NULL);
    CREATE TABLE feeds (name TEXT PRIMARY KEY, schedule BLOB, reported TEXT);
    CREATE TABLE pseudonyms (board TEXT, pseudonym TEXT, PRIMARY KEY (board, pseudonym));
    INSERT INTO observer VALUES (substr(x'{{key}}', 1, 32), substr(x'{{key}}', 33), 0);
    PRAGMA user_version = {VERSION};
    COMMIT;
"""
# With synchronous = EXTRA, a budget charge survives a power failure.
FILE_FORMAT = FileFormat(VERSION, SCHEMA, pragmas="PRAGMA synchronous = EXTRA", is_concurrent=True)


class ObserverState:
    """Safe across processes. Each write is durable when its method returns."""

    def __init__(self, state_dir: Path) -> None:
        self.directory = state_dir / "observer"
        self.path = self.directory / "observer.db"

    def initialize_key(self) -> None:
        """Create the file and its signing key, unless they exist."""
        with self._translate_errors():
            self.directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.directory.mkdir(mode=0o700, exist_ok=True)
            open_database(self.path, secrets.token_hex(64), FILE_FORMAT).close()

    def get_key(self) -> Ed25519PrivateKey:
        private_bytes = self._select_column("SELECT key FROM observer")[0]
        return Ed25519PrivateKey.from_private_bytes(private_bytes)

    def get_secret(self) -> bytes:
        """Return the HMAC key for private names."""
        return bytes(self._select_column("SELECT secret FROM observer")[0])

    def get_spent_budget(self) -> float:
        return float(self._select_column("SELECT spent FROM observer")[0])

    def charge_budget(self, cost: float, budget: float) -> bool:
        """Spend `cost`. Return False, and spend nothing, if the total would exceed `budget`."""
        with self._open_transaction() as db:
            update = "UPDATE observer SET spent = spent + :cost WHERE spent + :cost <= :budget"
            return bool(db.execute(update, {"cost": cost, "budget": budget}).rowcount)

    def get_schedule(self, feed: str) -> Schedule | None:
        rows = self._select_column("SELECT schedule FROM feeds WHERE name = ?", feed)
        return msgspec.json.decode(rows[0], type=Schedule) if rows else None

    def put_schedule(self, feed: str, schedule: Schedule) -> None:
        upsert = "INSERT INTO feeds VALUES (:n, :s, '') ON CONFLICT DO UPDATE SET schedule = :s"
        with self._open_transaction() as db:
            db.execute(upsert, {"n": feed, "s": msgspec.json.encode(schedule)})

    def has_reported(self, run: str) -> bool:
        return bool(self._select_column("SELECT 1 FROM feeds WHERE reported = ?", run))

    def enqueue_report(
        self, body: bytes, *, board: str, feed: str, run: str, started: float, due: float
    ) -> None:
        """Add a report to the outbox, to be sent no earlier than `due`."""
        with self._open_transaction() as db:
            db.execute("INSERT INTO outbox VALUES (?, ?, ?, ?)", [board, started, due, body])
            db.execute("UPDATE feeds SET reported = ? WHERE name = ?", [run, feed])

    def trim_outbox(self, now: float) -> int:
        """Delete the reports over the age or count limit. Return the number deleted."""
        newest = "SELECT rowid FROM outbox ORDER BY started DESC LIMIT ?"
        with self._open_transaction() as db:
            delete = f"DELETE FROM outbox WHERE started < ? OR rowid NOT IN ({newest})"
            return db.execute(delete, [now - MAX_AGE_SECONDS, MAX_PENDING_REPORTS]).rowcount

    def list_pending_reports(self, board: str) -> list[tuple[float, bytes]]:
        """Return the (due time, body) of each pending report, oldest first."""
        with self._open_transaction() as db:
            select = "SELECT due, body FROM outbox WHERE board = ? ORDER BY started"
            return db.execute(select, [board]).fetchall()

    def remove_report(self, body: bytes) -> None:
        with self._open_transaction() as db:
            db.execute("DELETE FROM outbox WHERE body = ?", [body])

    def add_pseudonym(self, board: str, pseudonym: str) -> bool:
        """Store `pseudonym`. Return True if it is new."""
        with self._open_transaction() as db:
            insert = "INSERT OR IGNORE INTO pseudonyms VALUES (?, ?)"
            return bool(db.execute(insert, [board, pseudonym]).rowcount)

    def list_pseudonyms(self, board: str) -> list[str]:
        """Return the pseudonyms that `board` has assigned to this observer."""
        select = "SELECT pseudonym FROM pseudonyms WHERE board = ?"
        return self._select_column(select, board) if self.path.exists() else []

    def _select_column(self, select: str, *values: str) -> list[Any]:
        with self._open_transaction() as db:
            return [row[0] for row in db.execute(select, values)]

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        """A corrupt or empty file is never replaced, because that would reset the spent budget."""
        with self._translate_errors():
            if not self.path.exists():
                raise InputError(f"{self.directory} has no key: run `modeltap board join` first")
            with closing(open_database(self.path, None, FILE_FORMAT)) as db, db:
                db.execute("BEGIN IMMEDIATE")
                yield db

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"cannot use {self.path}: {error}") from None
