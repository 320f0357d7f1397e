"""Opens modeltap's SQLite files: owner-only permissions, version checks and migrations."""

import fcntl
import os
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import closing, contextmanager
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from modeltap.records.errors import InputError, check_format_version

CORRUPTION_CODES = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB}
DISK_FULL_CODES = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR}
BUSY_TIMEOUT_SECONDS = 5
CONCURRENT_BUSY_TIMEOUT_SECONDS = 30
# The page size halves the cost of writing a snapshot.
DEFAULT_PRAGMAS = "PRAGMA page_size = 16384; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL"

type Migration = Callable[[sqlite3.Connection], object]


@dataclass(frozen=True)
class FileFormat:
    """The schema and connection settings of one kind of file."""

    version: int
    schema: str  # one transaction that creates `version` and sets user_version; may contain {key}
    tables: Set[str] = frozenset()  # a file that lacks one is corrupt
    _: KW_ONLY
    # `migrations[n]` upgrades version n to n + 1. The opener commits and sets user_version.
    migrations: Mapping[int, Migration] = field(default_factory=dict)
    pragmas: str = DEFAULT_PRAGMAS
    application_id: int = 0  # if set, a non-empty file with another ID is rejected unmodified
    # Many processes open the file, and often: skip the integrity scan and never lock others out.
    is_concurrent: bool = False

    def __post_init__(self) -> None:
        if self.migrations.keys() != set(range(1, self.version)):
            raise ValueError(f"migrations must have one entry per version below {self.version}")


class CreationError(sqlite3.OperationalError):
    """The file has no schema yet, and the disk is too full to create it."""


def open_database(path: Path, key: str | None, file_format: FileFormat) -> sqlite3.Connection:
    """Open `path` and migrate it to `file_format.version`.

    `key` replaces `{key}` in the schema of a new file. If it is None, a file without a schema is
    an error.
    """
    if not path.exists():
        path.touch(0o600)  # files hold keys or prompts
    if file_format.is_concurrent:
        # SQLite ignores the busy timeout when it enables WAL, so openers are serialised.
        with _lock_directory(path.parent):
            return _connect(path, key, file_format)
    try:
        return _connect(path, key, file_format)
    except sqlite3.OperationalError as error:
        if _get_error_code(error) not in DISK_FULL_CODES:
            raise
        # Exclusive locking needs no on-disk WAL index, so it works on a full disk.
        return _connect(path, key, file_format, locking_mode="EXCLUSIVE")


def connect_read_only(path: Path) -> sqlite3.Connection:
    """Connect without locks, so the caller must exclude writers. A missing file reads as empty."""
    # SQLite would create a missing WAL, unless the file is declared immutable.
    options = "vfs=unix-none" if Path(f"{path}-wal").exists() else "immutable=1"
    uri = f"{path.absolute().as_uri()}?mode=ro&{options}" if path.exists() else ":memory:"
    db = sqlite3.connect(uri, uri=True, check_same_thread=False)
    db.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE)
    db.execute("PRAGMA locking_mode = EXCLUSIVE")  # keeps the WAL index in memory
    return db


def open_read_only_database(path: Path, file_format: FileFormat) -> sqlite3.Connection:
    """Open `path` unmigrated. A table that it lacks reads as empty, as does a corrupt file."""
    empty_db, db = _connect(":memory:", "", file_format), connect_read_only(path)
    try:
        check_format_version(path, _read_pragma(db, "user_version"), file_format.version)
        _check_integrity(db)
    except BaseException as error:
        db.close()
        if isinstance(error, sqlite3.DatabaseError) and is_corruption_error(error):
            return empty_db
        empty_db.close()
        raise
    with closing(empty_db):
        db.execute("ATTACH ':memory:' AS fallback")  # searched for tables after the file
        db.deserialize(empty_db.serialize(), name="fallback")
    return db


def is_corruption_error(error: sqlite3.DatabaseError) -> bool:
    return not isinstance(error, CreationError) and _get_error_code(error) in CORRUPTION_CODES


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _connect(
    path: Path | str, key: str | None, file_format: FileFormat, locking_mode: str = "NORMAL"
) -> sqlite3.Connection:
    timeout = CONCURRENT_BUSY_TIMEOUT_SECONDS if file_format.is_concurrent else BUSY_TIMEOUT_SECONDS
    # With autocommit, `executescript` in a migration cannot commit the enclosing transaction.
    db = sqlite3.connect(path, timeout=timeout, check_same_thread=False, autocommit=True)
    version = None
    try:
        db.execute(f"PRAGMA locking_mode = {locking_mode}")
        version = _read_pragma(db, "user_version")
        _check_application_id(db, path, file_format.application_id)
        check_format_version(path, version, file_format.version)
        if not file_format.is_concurrent:
            _check_integrity(db)
        db.executescript(file_format.pragmas)
        if version in file_format.migrations:
            _apply_migrations(db, file_format.migrations)
        elif not version:
            if key is None:
                raise sqlite3.DatabaseError("the file has no schema")
            db.executescript(file_format.schema.format(key=key))
        _check_tables(db, file_format.tables)
    except BaseException as error:
        db.close()  # rolls back a failed migration
        if version == 0 and _get_error_code(error) in DISK_FULL_CODES:
            raise CreationError(error) from None
        raise
    db.autocommit = sqlite3.LEGACY_TRANSACTION_CONTROL  # callers commit through `with db`
    return db


def _apply_migrations(db: sqlite3.Connection, migrations: Mapping[int, Migration]) -> None:
    """Run all steps in one transaction, so that a failure leaves the original version."""
    db.execute("BEGIN IMMEDIATE")
    # Read the version under the write lock: another process may have migrated the file.
    while (version := _read_pragma(db, "user_version")) in migrations:
        migrations[version](db)
        db.execute(f"PRAGMA user_version = {version + 1}")
    db.execute("COMMIT")


def _check_application_id(db: sqlite3.Connection, path: Path | str, expected: int) -> None:
    if expected and _read_pragma(db, "application_id") != expected and _list_schema_names(db):
        raise InputError(f"{path} is another kind of SQLite database")


def _check_integrity(db: sqlite3.Connection) -> None:
    if _read_pragma(db, "quick_check(1)") != "ok":
        raise sqlite3.DatabaseError("PRAGMA quick_check failed")


def _check_tables(db: sqlite3.Connection, tables: Set[str]) -> None:
    if missing := tables - _list_schema_names(db):
        raise sqlite3.DatabaseError(f"table {min(missing)} is missing")
    if "installation" in tables and not db.execute("SELECT key FROM installation").fetchone():
        raise sqlite3.DatabaseError("the installation key is missing")


def _list_schema_names(db: sqlite3.Connection) -> set[str]:
    return {name for (name,) in db.execute("SELECT name FROM sqlite_master")}


def _read_pragma(db: sqlite3.Connection, name: str) -> Any:
    return db.execute(f"PRAGMA {name}").fetchone()[0]


def _get_error_code(error: BaseException) -> int:
    """Return SQLite's primary result code. Errors raised by this module count as corruption."""
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
