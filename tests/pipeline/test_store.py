import sqlite3
from contextlib import closing

import pytest

from modeltap.pipeline.store import VERSION, Store
from modeltap.records.errors import InputError
from tests.support.disks import simulate_full_disk


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path)) as store:
        yield store


def create_store_file(directory, sql=""):
    """Create and close a store, run `sql` on it, and return its path."""
    Store(directory).close()
    with closing(sqlite3.connect(directory / "modeltap.db")) as db:
        db.executescript(sql)
    return directory / "modeltap.db"


def test_installation_key_is_persistent_and_private(tmp_path):
    keys = []
    for name in "one", "one", "two":
        with closing(Store(tmp_path / name)) as store:
            keys.append(store.key)
            assert not any(p.stat().st_mode & 0o077 for p in tmp_path.glob("**/*"))
    assert keys[0] == keys[1] != keys[2]


def test_findings_keep_their_order_when_rewritten(store):
    with store.transaction():
        for finding_id, blob in ("z", b"1"), ("a", b"2"), ("z", b"3"):
            store.put_finding(finding_id, blob)
    assert store.load_findings() == [b"3", b"2"]


def test_a_snapshot_replaces_its_own_journal(store):
    with store.transaction():
        for snapshot_key in "kept", "renewed", "removed":
            store.put_snapshot(snapshot_key, b"old")
            store.append_journal(snapshot_key, [b"1", b"2"])
        store.put_snapshot("renewed", b"new")
        store.put_snapshot("removed", None)
    assert [
        (store.load_snapshot(key), store.load_journal(key)) for key in store.list_snapshot_keys()
    ] == [(b"old", [b"1", b"2"]), (b"new", [])]


def test_a_full_disk_is_an_os_error_and_writes_nothing(store):
    def write_rows():
        with store.transaction():
            store.put_finding("small", b"1")
            store.put_snapshot("large", bytes(1 << 20))

    store._db.execute("PRAGMA max_page_count = 20")
    with pytest.raises(OSError, match="full"):
        write_rows()
    assert store.load_findings() == []


@pytest.mark.parametrize("saved", [[], [b"old"]], ids=["first start", "restart"])
def test_store_opens_on_full_disk_and_saves_after_recovery(tmp_path, saved):
    def write_rows(store, blob):
        with store.transaction():
            store.put_finding(blob.decode(), blob)

    for blob in saved:
        with closing(Store(tmp_path)) as store:
            write_rows(store, blob)
    with simulate_full_disk():
        store = Store(tmp_path)
        with pytest.raises(OSError, match="cannot write"):
            write_rows(store, b"lost")
    with closing(store):
        key = store.key
        assert store.load_findings() == saved
        write_rows(store, b"new")
    with closing(Store(tmp_path)) as store:
        assert (store.key, store.load_findings()) == (key, [*saved, b"new"])


def test_locked_directory_is_rejected(store, tmp_path):
    with pytest.raises(InputError, match=r"in use.*--state-dir"):
        Store(tmp_path)


def test_a_newer_format_is_refused_and_left_untouched(tmp_path):
    file = create_store_file(tmp_path, f"PRAGMA user_version = {VERSION + 1}")
    before = file.read_bytes(), file.stat().st_mtime_ns
    for _ in range(2):  # the lock is released
        with pytest.raises(InputError, match="newer modeltap"):
            Store(tmp_path)
    assert (file.read_bytes(), file.stat().st_mtime_ns) == before


def test_uncreatable_directory_is_rejected(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot write to state directory"):
        Store(tmp_path / "file" / "state")


@pytest.mark.parametrize("name", ["lock", "modeltap.db"])
def test_a_file_that_cannot_be_opened_is_refused(tmp_path, name):
    (tmp_path / name).mkdir()  # unlike a file's mode, this stops root too
    with pytest.raises(InputError, match="cannot write to state directory"):
        Store(tmp_path)


@pytest.mark.parametrize(
    ("sql", "damage"),
    [
        pytest.param("", lambda data: b"not a database" * 100, id="overwritten"),
        pytest.param("", lambda data: data[:6000], id="cut short"),
        pytest.param("", lambda data: data[:32768] + b"\xff" * 4096 + data[36864:], id="bad page"),
        pytest.param("DROP TABLE journal", bytes, id="no table"),
    ],
)
def test_corrupt_file_is_quarantined(tmp_path, caplog, sql, damage):
    file = create_store_file(tmp_path, sql)
    file.write_bytes(damaged := damage(file.read_bytes()))
    with closing(Store(tmp_path)) as store:
        assert store.key
        assert store.list_snapshot_keys() == []
    (backup,) = tmp_path.glob("damaged-*-modeltap.db")
    assert backup.read_bytes() == damaged
    assert "is damaged" in caplog.text
