"""Version 1 of modeltap.db contained the key of its own hashes."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.formats.product import Store, open_monitor
from tests.formats.sample_files import copy_sample, execute_sql
from tests.formats.traffic import SAMPLE_END_TIME, generate_calls
from tests.support.disks import simulate_full_disk, simulate_read_only_disk

FINDING_COUNT = 4


@pytest.fixture
def database_path(tmp_path):
    return copy_sample("state", tmp_path / "state", "1-full")


@pytest.fixture
def key(database_path):
    return execute_sql(database_path, "SELECT key FROM installation")[0]["key"]


@pytest.fixture(params=["closed", "killed"])
def directory(request, database_path, key):
    """A version 1 state directory. After a kill, its WAL has the key and one more finding."""
    (database_path.parent / "lock").touch()
    with closing(sqlite3.connect(database_path)) as db:
        db.executescript("""
            UPDATE installation SET rowid = 2;
            INSERT INTO findings VALUES ('last', x'01');
        """)
        if request.param == "killed":
            return shutil.copytree(database_path.parent, database_path.parent.with_name("killed"))
    return database_path.parent


def list_files_containing(directory, key):
    return [path.name for path in directory.iterdir() if key.encode() in path.read_bytes()]


def test_key_moves_to_a_private_file_and_leaves_no_trace(directory, key):
    for _ in range(2):
        with closing(Store(directory)) as store:
            assert (store.key, len(store.load_findings())) == (key, FINDING_COUNT + 1)
            assert list_files_containing(directory, key) == ["key"]
    assert (directory / "key").stat().st_mode & 0o777 == 0o600


def test_new_database_never_contains_the_key(tmp_path):
    with closing(Store(tmp_path)) as store:
        assert list_files_containing(tmp_path, store.key) == ["key"]


@pytest.mark.parametrize("content", ["", "a" * 64], ids=["truncated", "another installation's"])
def test_database_key_replaces_the_key_file(database_path, key, content):
    database_path.with_name("key").write_text(content)
    Store(database_path.parent).close()
    assert list_files_containing(database_path.parent, key) == ["key"]


@pytest.mark.parametrize(
    "simulate_fault",
    [
        pytest.param(lambda _: simulate_full_disk(), id="full"),
        pytest.param(lambda _: simulate_full_disk(100), id="full after the key file"),
        pytest.param(simulate_read_only_disk, id="read-only"),
    ],
)
def test_unwritable_disk_postpones_the_migration(directory, key, simulate_fault):
    def write_finding():
        with store.transaction():
            store.put_finding("new", b"new")

    with simulate_fault(directory):
        store = Store(directory)
        with pytest.raises(OSError, match=r"cannot write|too large|denied"):
            write_finding()
        assert (store.key, len(store.load_findings())) == (key, FINDING_COUNT + 1)
    with closing(store):
        write_finding()
        assert len(store.load_findings()) == FINDING_COUNT + 2
        assert list_files_containing(directory, key) == ["key"]


def test_damaged_copies_do_not_contain_the_key(database_path, key):
    database_path.write_bytes(bytes(100) + database_path.read_bytes()[100:])
    shutil.copy(database_path, database_path.with_name("damaged-1-modeltap.db"))
    Store(database_path.parent).close()
    assert len(list(database_path.parent.glob("damaged-*-modeltap.db"))) == 2
    assert list_files_containing(database_path.parent, key) == []


def test_database_without_its_key_file_relearns_and_opens_no_finding(database_path):
    Store(database_path.parent).close()
    database_path.with_name("key").unlink()
    with open_monitor(database_path.parent) as (monitor, submit_calls, events):
        assert len(monitor.get_findings()) == FINDING_COUNT
        submit_calls(generate_calls("stable", 400, start_time=SAMPLE_END_TIME))
        assert events == []
        submit_calls(generate_calls("stable", 60, start_time=SAMPLE_END_TIME + 86400, swapped=True))
        assert [(finding.kind, finding.change.cause) for finding in events] == [
            ("shape", "provider")
        ]
