import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from modeltap.records.errors import InputError
from modeltap.util.sqlite_file import FileFormat, open_database

SCHEMA = """
    BEGIN;
    CREATE TABLE installation (key TEXT NOT NULL);
    INSERT INTO installation VALUES ('{key}');
    PRAGMA user_version = 1;
    COMMIT;
"""
VERSION_1 = FileFormat(1, SCHEMA, {"installation"})
MIGRATIONS = {
    1: lambda db: db.executescript("CREATE TABLE copies (key TEXT);"),
    2: lambda db: db.execute("INSERT INTO copies SELECT key FROM installation"),
}
VERSION_3 = FileFormat(3, "", {"installation", "copies"}, migrations=MIGRATIONS)


@pytest.fixture
def path(tmp_path):
    open_database(tmp_path / "a.db", "original", VERSION_1).close()
    return tmp_path / "a.db"


def fetch_rows(path, file_format, query, key="unused"):
    with closing(open_database(path, key, file_format)) as db:
        return db.execute(query).fetchall()


def test_migrations_run_in_order_and_only_once(path):
    for _ in range(2):
        assert fetch_rows(path, VERSION_3, "SELECT key FROM copies") == [("original",)]
    assert fetch_rows(path, VERSION_3, "PRAGMA user_version") == [(3,)]


def test_failed_migration_rolls_back_all_steps(path):
    migrations = MIGRATIONS | {2: lambda db: db.execute("DROP TABLE absent")}
    with pytest.raises(sqlite3.OperationalError, match="absent"):
        open_database(path, "", replace(VERSION_3, migrations=migrations))
    assert fetch_rows(path, VERSION_1, "SELECT name FROM sqlite_master") == [("installation",)]


def test_format_requires_a_migration_from_each_older_version():
    with pytest.raises(ValueError, match="migrations"):
        FileFormat(2, SCHEMA)


def test_connection_rolls_back_a_failed_block(path):
    with closing(open_database(path, "", VERSION_1)) as db:
        with pytest.raises(sqlite3.IntegrityError), db:
            db.executemany("INSERT INTO installation VALUES (?)", [["second"], [None]])
        assert db.execute("SELECT key FROM installation").fetchall() == [("original",)]


def test_concurrent_openers_create_one_schema(tmp_path):
    file_format = replace(VERSION_1, is_concurrent=True)

    def fetch_keys(key):
        return fetch_rows(tmp_path / "a.db", file_format, "SELECT key FROM installation", key)

    with ThreadPoolExecutor(8) as executor:
        first, *others = executor.map(fetch_keys, "abcdefgh")
    assert len(first) == 1
    assert others == [first] * 7


def test_empty_file_is_not_initialised_without_a_key(tmp_path):
    (tmp_path / "a.db").touch()
    with pytest.raises(sqlite3.DatabaseError, match="no schema"):
        open_database(tmp_path / "a.db", None, VERSION_1)


def test_file_of_another_application_is_rejected_unmodified(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "other.db")) as db:
        db.execute("CREATE TABLE notes (text)")
    content = path.read_bytes()
    with pytest.raises(InputError, match="another kind"):
        open_database(path, "", replace(VERSION_1, application_id=7))
    assert path.read_bytes() == content
