"""The probe archive and the probe scheduler's state, as version 1 wrote them."""

from msgspec import json

from modeltap.evals.probe.archive import ProbeArchive
from modeltap.extensions.probe.state import SchedulerState
from tests.formats.field_paths import find_lost_paths
from tests.formats.sample_files import SAMPLE_DIRECTORY, copy_sample, execute_sql


def test_probe_archive_opens_whole(tmp_path):
    path = copy_sample("probes", tmp_path)
    (probe,) = execute_sql(path, "SELECT * FROM probes")
    rows = execute_sql(path, "SELECT * FROM rounds ORDER BY number")
    expected = [json.decode(probe["state"]), *(json.decode(row["round"]) for row in rows)]
    with ProbeArchive(path, probe["endpoint"], probe["model"]) as archive:
        actual = [archive.load_state(), *archive.load_rounds(range(1, 6))]
    assert actual[-1].assessment.verdict == "changed"
    assert not list(find_lost_paths(expected, json.decode(json.encode(actual)), "probes"))


def test_probe_scheduler_state_opens_whole():
    content = (SAMPLE_DIRECTORY / "probe-scheduler-1.json").read_bytes()
    actual = json.decode(json.encode(json.decode(content, type=SchedulerState)))
    assert not list(find_lost_paths(json.decode(content), actual, "probe-scheduler"))
