import sqlite3
from contextlib import closing

import pytest

from modeltap.detectors.shape import ShapeDetector
from modeltap.pipeline.store import Store
from tests.support.observations import MonitorHarness


class PersistentHarness(MonitorHarness):
    def __init__(self, directory, **options):
        self._directory, self._options, self.store = directory, options, Store(directory)
        super().__init__(store=self.store, **options)

    def restart(self, *, cleanly=False, offline_sql=""):
        """Unless `cleanly` is set, simulate a crash just after a periodic checkpoint."""
        self.monitor.write_checkpoint(final=cleanly)
        self.store.close()
        self.execute_sql(offline_sql)
        self.store = Store(self._directory)
        self.start(store=self.store, **self._options)
        return self

    def execute_sql(self, statement):
        with closing(sqlite3.connect(self.store.path)) as db, db:
            return db.execute(statement).fetchall()

    def set_writable(self, is_writable):
        self.store._db.execute(f"PRAGMA query_only = {not is_writable}")


@pytest.fixture
def create_harness(tmp_path):
    harnesses = []

    def build_harness(**options):
        harnesses.append(PersistentHarness(tmp_path / str(len(harnesses)), **options))
        return harnesses[-1]

    yield build_harness
    for harness in harnesses:
        harness.store.close()


@pytest.fixture(autouse=True)
def idle_shape_detector(monkeypatch):
    """Stub the shape detector, which then excludes only failed and unparsed calls."""
    monkeypatch.setattr(
        ShapeDetector,
        "get_exclusion_reason",
        lambda self, observation: "error" if observation.error else observation.unread,
    )
    monkeypatch.setattr(ShapeDetector, "update_state", lambda self, observation, alarm_rate: ())
