"""The state directory: an SQLite file of findings and baselines, and the key of its hashes."""

import fcntl
import logging
import os
import secrets
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from modeltap.pipeline import key_file
from modeltap.records.errors import InputError
from modeltap.util.sqlite_file import (
    FileFormat,
    connect_read_only,
    is_corruption_error,
    open_database,
    open_read_only_database,
)

log = logging.getLogger(__name__)

VERSION = 2
# Name -> columns. Both a new file and a migrated one get these tables.
VERSION_2_TABLES = {
    "incidents": "id TEXT PRIMARY KEY, record BLOB NOT NULL",
    "undo_snapshots": "finding TEXT PRIMARY KEY, deadline REAL NOT NULL, snapshot BLOB NOT NULL",
    "summaries": "watcher TEXT PRIMARY KEY, summary BLOB NOT NULL",  # of unloaded streams
    "evidence": "finding TEXT PRIMARY KEY, episode BLOB NOT NULL",
    "history": "stream TEXT, is_compacted INTEGER, first REAL, last REAL, bins BLOB NOT NULL",
    "outbox": "destination TEXT, type TEXT, key TEXT, record BLOB NOT NULL, "
    "PRIMARY KEY (destination, type, key)",
}
VERSION_2_SCHEMA = (
    "".join(f"CREATE TABLE {name} ({columns});" for name, columns in VERSION_2_TABLES.items())
    + "CREATE INDEX history_by_stream ON history (stream, is_compacted);"
)
SCHEMA = f"""
    BEGIN;
    CREATE TABLE findings (id TEXT PRIMARY KEY, finding BLOB NOT NULL);
    -- A watcher is its snapshot, followed by the observations in its journal.
    CREATE TABLE snapshots (watcher TEXT PRIMARY KEY, snapshot BLOB NOT NULL);
    CREATE TABLE journal (watcher TEXT NOT NULL, entry BLOB NOT NULL);
    CREATE INDEX journal_by_watcher ON journal (watcher);
    CREATE TABLE senders (name TEXT PRIMARY KEY, sender BLOB NOT NULL);  -- of a hub
    CREATE TABLE unreadable (blob BLOB NOT NULL);
    {VERSION_2_SCHEMA}
    PRAGMA user_version = {VERSION};
    COMMIT;
"""
# Version 1 stored the key. `secure_delete` zeroes its page, which would otherwise be only freed.
VERSION_1_MIGRATION = f"""
    PRAGMA secure_delete = ON;
    DROP TABLE IF EXISTS installation;
    PRAGMA secure_delete = OFF;
    {VERSION_2_SCHEMA}
"""
TABLES = {"findings", "snapshots", "journal", "senders", "unreadable", *VERSION_2_TABLES}
STATE_LAYOUT = FileFormat(
    VERSION, SCHEMA, TABLES, migrations={1: lambda db: db.executescript(VERSION_1_MIGRATION)}
)


class Store:
    """Stores opaque blobs, for one process and one thread at a time."""

    def __init__(self, directory: Path) -> None:
        self.path, self._key_path = directory / "modeltap.db", directory / "key"
        self._is_writable = True
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock_path = directory / "lock"
            # An exclusive lock on NFS needs write access, which a read-only disk does not give.
            access_mode = os.O_RDWR if os.access(directory, os.W_OK) else os.O_RDONLY
            self._lock = os.open(lock_path, os.O_CREAT | access_mode, 0o600)
        except OSError as error:
            raise InputError(
                f"cannot write to state directory {directory}: {error.strerror}"
            ) from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self.key = (
                self._read_version_1_key()
                or key_file.read_key(self._key_path)
                or secrets.token_hex(key_file.KEY_BYTES)
            )
            self._db = self._open_with_read_only_fallback()
        except BaseException as error:
            os.close(self._lock)
            if isinstance(error, BlockingIOError):
                message = f"state directory {directory} is in use by another modeltap"
                raise InputError(f"{message}: give this one its own --state-dir") from None
            if isinstance(error, OSError | sqlite3.Error):
                raise InputError(f"cannot write to state directory {directory}: {error}") from None
            raise

    def load_findings(self) -> list[bytes]:
        return [row[0] for row in self._db.execute("SELECT finding FROM findings ORDER BY rowid")]

    def list_snapshot_keys(self) -> list[str]:
        return [row[0] for row in self._db.execute("SELECT watcher FROM snapshots ORDER BY 1")]

    def load_snapshot(self, snapshot_key: str) -> bytes | None:
        return self._load_blob("SELECT snapshot FROM snapshots WHERE watcher = ?", snapshot_key)

    def load_summary(self, snapshot_key: str) -> bytes | None:
        return self._load_blob("SELECT summary FROM summaries WHERE watcher = ?", snapshot_key)

    def load_journal(self, snapshot_key: str) -> list[bytes]:
        query = "SELECT entry FROM journal WHERE watcher = ? ORDER BY rowid"
        return [row[0] for row in self._db.execute(query, [snapshot_key])]

    def load_senders(self) -> list[tuple[str, bytes]]:
        """Return the senders in write order."""
        return self._db.execute("SELECT name, sender FROM senders ORDER BY rowid").fetchall()

    def load_outbox_rows(self) -> list[tuple[str, str, str, bytes]]:
        """Return (destination, type, key, record) in write order."""
        return self._db.execute("SELECT * FROM outbox ORDER BY rowid").fetchall()

    def load_finding(self, finding_id: str) -> bytes | None:
        return self._load_blob("SELECT finding FROM findings WHERE id = ?", finding_id)

    def load_incidents(self) -> list[bytes]:
        return [row[0] for row in self._db.execute("SELECT record FROM incidents")]

    def load_incident(self, incident_id: str) -> bytes | None:
        return self._load_blob("SELECT record FROM incidents WHERE id = ?", incident_id)

    def load_undo_index(self) -> list[tuple[str, float, int]]:
        """Return (finding ID, deadline, size in bytes), the earliest deadline first."""
        query = "SELECT finding, deadline, length(snapshot) FROM undo_snapshots ORDER BY deadline"
        return self._db.execute(query).fetchall()

    def load_undo_snapshot(self, finding_id: str) -> bytes | None:
        return self._load_blob("SELECT snapshot FROM undo_snapshots WHERE finding = ?", finding_id)

    def load_evidence(self, finding_id: str) -> bytes | None:
        return self._load_blob("SELECT episode FROM evidence WHERE finding = ?", finding_id)

    def load_history(self, stream_id: str, start: float, end: float) -> list[bytes]:
        query = "SELECT bins FROM history WHERE stream = ? AND last >= ? AND first <= ?"
        return [row[0] for row in self._db.execute(query, [stream_id, start, end])]

    def count_history_periods(self, stream_id: str) -> int:
        query = "SELECT count(*) FROM history WHERE stream = ? AND is_compacted = 0"
        return int(self._db.execute(query, [stream_id]).fetchone()[0])

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit all of the block's writes, or roll back and raise OSError."""
        try:
            if not self._is_writable:
                self._open_for_writing().close()  # raises while the disk is unwritable
                self._db.close()  # first, since it releases the process's POSIX locks on the file
                self._db, self._is_writable = self._open_for_writing(), True
            with self._db:
                yield
        except (OSError, sqlite3.Error) as error:
            raise OSError(f"cannot write to {self.path}: {error}") from None

    def put_finding(self, finding_id: str, finding: bytes) -> None:
        upsert = "INSERT INTO findings VALUES (:id, :f) ON CONFLICT (id) DO UPDATE SET finding = :f"
        self._db.execute(upsert, {"id": finding_id, "f": finding})

    def put_snapshot(self, snapshot_key: str, snapshot: bytes | None) -> None:
        """Replace the snapshot and clear its journal and summary. None deletes all three."""
        self.put_summary(snapshot_key, None)
        self._db.execute("DELETE FROM journal WHERE watcher = ?", [snapshot_key])
        self._db.execute("DELETE FROM snapshots WHERE watcher = ?", [snapshot_key])
        if snapshot:
            self._db.execute("INSERT INTO snapshots VALUES (?, ?)", [snapshot_key, snapshot])

    def put_summary(self, snapshot_key: str, summary: bytes | None) -> None:
        """Replace the summary. None deletes it."""
        self._db.execute("DELETE FROM summaries WHERE watcher = ?", [snapshot_key])
        if summary:
            self._db.execute("INSERT INTO summaries VALUES (?, ?)", [snapshot_key, summary])

    def append_journal(self, snapshot_key: str, entries: Iterable[bytes]) -> None:
        self._db.executemany(
            "INSERT INTO journal VALUES (?, ?)", ((snapshot_key, e) for e in entries)
        )

    def put_sender(self, name: str, sender: bytes | None) -> None:
        """Replace the sender's row. None deletes it."""
        self._db.execute("DELETE FROM senders WHERE name = ?", [name])
        if sender:
            self._db.execute("INSERT INTO senders VALUES (?, ?)", [name, sender])

    def put_outbox_row(self, row_key: tuple[str, str, str], record: bytes | None) -> None:
        """Replace the row of (destination, type, key). None deletes it."""
        self._db.execute("DELETE FROM outbox WHERE (destination, type, key) = (?, ?, ?)", row_key)
        if record:
            self._db.execute("INSERT INTO outbox VALUES (?, ?, ?, ?)", [*row_key, record])

    def put_incident(self, incident_id: str, record: bytes) -> None:
        self._db.execute("REPLACE INTO incidents VALUES (?, ?)", [incident_id, record])

    def put_undo_snapshot(self, finding_id: str, deadline: float, snapshot: bytes) -> None:
        row = finding_id, deadline, snapshot
        self._db.execute("REPLACE INTO undo_snapshots VALUES (?, ?, ?)", row)

    def delete_undo_snapshot(self, finding_id: str) -> None:
        self._db.execute("DELETE FROM undo_snapshots WHERE finding = ?", [finding_id])

    def put_evidence(self, finding_id: str, episode: bytes) -> None:
        self._db.execute("REPLACE INTO evidence VALUES (?, ?)", [finding_id, episode])

    def append_history(
        self, stream_id: str, first: float, last: float, bins: bytes, *, is_compacted: bool
    ) -> None:
        row = stream_id, is_compacted, first, last, bins
        self._db.execute("INSERT INTO history VALUES (?, ?, ?, ?, ?)", row)

    def pop_history_periods(self, stream_id: str, count: int) -> list[bytes]:
        """Delete and return the first `count` rows that are not compacted."""
        query = """DELETE FROM history WHERE rowid IN (
            SELECT rowid FROM history WHERE stream = ? AND is_compacted = 0 ORDER BY rowid LIMIT ?
        ) RETURNING bins"""
        return [row[0] for row in self._db.execute(query, [stream_id, count])]

    def prune_history(self, stream_id: str, min_time: float, max_rows: int) -> None:
        """Keep the last `max_rows` compacted rows, of those that end at `min_time` or later."""
        query = """DELETE FROM history WHERE stream = :id AND is_compacted = 1 AND rowid NOT IN (
            SELECT rowid FROM history WHERE stream = :id AND is_compacted = 1 AND last >= :time
            ORDER BY rowid DESC LIMIT :rows
        )"""
        self._db.execute(query, {"id": stream_id, "time": min_time, "rows": max_rows})

    def delete_history(self, stream_id: str) -> None:
        self._db.execute("DELETE FROM history WHERE stream = ?", [stream_id])

    def quarantine_blob(self, blob: bytes) -> None:
        """Move `blob` to the table `unreadable`, deleting the finding or snapshot that held it."""
        self._db.execute("INSERT INTO unreadable VALUES (?)", [blob])
        self._db.execute("DELETE FROM findings WHERE finding = ?", [blob])
        select_keys = "SELECT watcher FROM snapshots WHERE snapshot = ?"
        for (snapshot_key,) in self._db.execute(select_keys, [blob]).fetchall():
            self.put_snapshot(snapshot_key, None)

    def close(self) -> None:
        self._db.close()
        os.close(self._lock)

    def _load_blob(self, query: str, key: str) -> bytes | None:
        row = self._db.execute(query, [key]).fetchone()
        return row[0] if row else None

    def _read_version_1_key(self) -> str | None:
        with closing(connect_read_only(self.path)) as db, suppress(sqlite3.DatabaseError):
            for (key,) in db.execute("SELECT key FROM installation"):
                return str(key)
        return None

    def _open_with_read_only_fallback(self) -> sqlite3.Connection:
        """Refusing to start would stop the application's traffic. Each transaction retries."""
        try:
            return self._open_for_writing()
        except OSError, sqlite3.OperationalError:
            self._is_writable = False
            return open_read_only_database(self.path, STATE_LAYOUT)

    def _open_for_writing(self) -> sqlite3.Connection:
        """The key file is durable before the migration deletes the database's copy of the key."""
        if key_file.read_key(self._key_path) != self.key:
            for path in self.path.parent.glob(f"damaged-*-{self.path.name}*"):
                with suppress(PermissionError):  # another user's copy must not block all writes
                    key_file.erase_keys(path)
            key_file.write_key(self._key_path, self.key)
        db = self._open_or_recreate()
        try:
            # Until a checkpoint, the file and the WAL retain the pages from before the migration.
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        except sqlite3.Error:
            db.close()
            raise
        return db

    def _open_or_recreate(self) -> sqlite3.Connection:
        try:
            return open_database(self.path, "", STATE_LAYOUT)
        except sqlite3.DatabaseError as error:
            if not is_corruption_error(error):
                raise
            prefix = f"damaged-{time.time_ns()}-"
            for file in self.path.parent.glob(f"{self.path.name}*"):
                key_file.erase_keys(file)
                file.rename(file.with_name(prefix + file.name))
            log.error("%s is damaged (%s): moved to %s*, baselines reset", self.path, error, prefix)
            return open_database(self.path, "", STATE_LAYOUT)
