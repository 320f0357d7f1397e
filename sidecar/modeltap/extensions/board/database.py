"""The board's SQLite file. It holds all state, so CLI commands can modify a running board."""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import msgpack

from modeltap.extensions.board.aggregates import RunSummary
from modeltap.extensions.board.feed_state import FeedHistory, FeedState
from modeltap.extensions.board.status import Alert
from modeltap.records.errors import InputError
from modeltap.util.sqlite_file import FileFormat, open_database

VERSION = 1
SCHEMA = f"""
    BEGIN;
    CREATE TABLE installation (key TEXT NOT NULL);  -- it keys the pseudonyms
    CREATE TABLE observers (key TEXT PRIMARY KEY, organisation TEXT NOT NULL, named INT NOT NULL);
    CREATE TABLE feeds (
        id TEXT PRIMARY KEY, key TEXT NOT NULL REFERENCES observers ON DELETE CASCADE,
        provider TEXT NOT NULL, model TEXT NOT NULL, standing BLOB NOT NULL
    );
    CREATE INDEX feeds_by_model ON feeds (provider, model);
    CREATE TABLE memories (
        feed TEXT PRIMARY KEY REFERENCES feeds ON DELETE CASCADE, memory BLOB NOT NULL
    );
    CREATE TABLE runs (
        feed TEXT REFERENCES feeds ON DELETE CASCADE, started REAL, tally BLOB NOT NULL,
        PRIMARY KEY (feed, started)
    ) WITHOUT ROWID;
    CREATE TABLE alerts (
        id TEXT PRIMARY KEY, provider TEXT NOT NULL, model TEXT NOT NULL, raised REAL NOT NULL,
        ended REAL, alert BLOB NOT NULL
    );
    CREATE INDEX alerts_by_model ON alerts (provider, model);
    INSERT INTO installation VALUES ('{{key}}');
    PRAGMA user_version = {VERSION};
    COMMIT;
"""
TABLES = {"installation", "observers", "feeds", "memories", "runs", "alerts"}
FILE_NAME = "board.db"
MAX_ENDED_ALERTS = 1000
MODEL_FILTER = "WHERE provider = ? AND model = ?"


class BoardDatabase:
    """Not thread-safe. A corrupt file is rejected, not replaced: it holds the observer registry."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / FILE_NAME
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.connection = open_database(
                self.path, secrets.token_hex(32), FileFormat(VERSION, SCHEMA, TABLES)
            )
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"cannot use {self.path}: {error}") from None
        # An observer deletes a report once it is accepted, so the commit must be durable.
        self.connection.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL")
        self.secret: str = self.connection.execute("SELECT key FROM installation").fetchone()[0]

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Commit the block's writes atomically."""
        try:
            with self.connection:
                self.connection.execute("BEGIN IMMEDIATE")
                yield
        except sqlite3.Error as error:
            raise InputError(f"cannot write to {self.path}: {error}") from None

    def list_feeds(self, *model: str) -> list[FeedState]:
        """Return all feeds, or those of one (provider, model)."""
        query = f"SELECT standing FROM feeds {MODEL_FILTER if model else ''} ORDER BY rowid"
        return [
            msgpack.decode(row[0], type=FeedState) for row in self.connection.execute(query, model)
        ]

    def count_feeds(self, organisation: str) -> int:
        query = "SELECT count(*) FROM feeds JOIN observers USING (key) WHERE organisation = ?"
        return int(self.connection.execute(query, [organisation]).fetchone()[0])

    def put_feed(self, feed: FeedState) -> None:
        self.connection.execute(
            "INSERT INTO feeds VALUES (?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE "
            "SET standing = excluded.standing WHERE standing != excluded.standing",
            [feed.id, feed.key, feed.provider, feed.model, msgpack.encode(feed)],
        )

    def delete_feed(self, feed: FeedState) -> None:
        self.connection.execute("DELETE FROM feeds WHERE id = ?", [feed.id])

    def get_history(self, feed: FeedState) -> FeedHistory:
        row = self.connection.execute(
            "SELECT memory FROM memories WHERE feed = ?", [feed.id]
        ).fetchone()
        return msgpack.decode(row[0], type=FeedHistory) if row else FeedHistory()

    def put_history(self, feed: FeedState, history: FeedHistory) -> None:
        self.connection.execute(
            "INSERT INTO memories VALUES (?, ?) ON CONFLICT (feed) DO UPDATE "
            "SET memory = excluded.memory",
            [feed.id, msgpack.encode(history)],
        )

    def list_runs(self, feed: str, start: float, end: float = float("inf")) -> list[RunSummary]:
        query = "SELECT tally FROM runs WHERE feed = ? AND started BETWEEN ? AND ? ORDER BY started"
        decode = msgpack.Decoder(RunSummary).decode
        return [decode(row[0]) for row in self.connection.execute(query, [feed, start, end])]

    def put_run(self, feed: FeedState, run: RunSummary) -> None:
        row = [feed.id, run.started, msgpack.encode(run)]
        self.connection.execute("INSERT INTO runs VALUES (?, ?, ?)", row)

    def list_alerts(self, *model: str) -> list[Alert]:
        """Return all alerts, or those of one (provider, model), newest first."""
        query = f"SELECT alert FROM alerts {MODEL_FILTER if model else ''} ORDER BY raised DESC"
        return [msgpack.decode(row[0], type=Alert) for row in self.connection.execute(query, model)]

    def put_alert(self, alert: Alert) -> None:
        row = alert.id, alert.provider, alert.model, alert.raised, alert.ended
        self.connection.execute(
            "REPLACE INTO alerts VALUES (?, ?, ?, ?, ?, ?)", [*row, msgpack.encode(alert)]
        )

    def delete_expired(self, runs_before: float) -> None:
        self.connection.execute(
            "DELETE FROM runs WHERE feed IN (SELECT id FROM feeds) AND started < ?", [runs_before]
        )
        self.connection.execute(
            "DELETE FROM alerts WHERE id IN (SELECT id FROM alerts WHERE ended IS NOT NULL "
            "ORDER BY ended DESC LIMIT -1 OFFSET ?)",
            [MAX_ENDED_ALERTS],
        )

    def close(self) -> None:
        self.connection.close()
