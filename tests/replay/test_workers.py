"""The output of a replay is independent of the worker count, and workers never outlive it."""

import json
import multiprocessing
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from modeltap.config.settings import Settings
from modeltap.records.errors import InputError
from modeltap.replay import chunks, reading, speculation, workers
from modeltap.replay.analysis import Analysis
from modeltap.replay.command import run_replay
from tests.replay.logs import START, build_model_id_change, build_row, format_csv, format_jsonl
from tests.support.spans import (
    ReportedCall,
    build_logs_request,
    build_traces_request,
    encode_otlp_json,
)

# Earlier tests of the same pytest process leave threads behind.
pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")

ROWS = build_model_id_change(40, count=90)
CALLS = [
    ReportedCall(start_time=row["time"], prompt=row["prompt"], response_model=row["response_model"])
    for row in ROWS
]
CONTENT_FREE_SPANS = "".join(
    encode_otlp_json(build_traces_request([call.build_span(has_content=False)])) + "\n"
    for call in CALLS
)
LOG_RECORDS = "".join(
    encode_otlp_json(build_logs_request(call.build_log_records())) + "\n" for call in CALLS
)
TRANSCRIPT = [
    {"type": role, "sessionId": "s", "timestamp": row["time"], "message": message}
    for index, row in enumerate(ROWS)
    for role, message in [
        ("user", {"role": "user", "content": row["prompt"]}),
        ("assistant", {"id": str(index), "model": "m", "content": [{"text": row["output"]}]}),
    ]
]
BAD_LINES = ["{", json.dumps(build_row(time="soon")), json.dumps(build_row(latency="slow"))]
# Each has the logs, and text that the output must contain.
CASES = {
    "sorted": ([ROWS], "Raised at 0, line 4"),
    "CSV, JSON and JSONL": ([format_csv(ROWS[:30]), json.dumps(ROWS[30:60]), ROWS[60:]], "at 1"),
    "shuffled": ([random.Random(0).sample(ROWS, len(ROWS))], "goes back in time"),
    "late first row": ([ROWS[1:] + ROWS[:1]], "goes back in time at 1 "),
    "newest first with ties": ([[row | {"time": START} for row in ROWS] + ROWS[1::-1]], "92 calls"),
    "late duplicates": ([[row | {"id": "a"} for row in ROWS + ROWS[:45]]], "45 records repeated"),
    "bad rows": (
        [
            "".join(
                f"{json.dumps(row)}\n{random.Random(row['time']).choice(BAD_LINES)}\n"
                for row in ROWS
            )
        ],
        "more bad rows skipped",
    ),
    "two fatal errors": ([[*ROWS, build_row(time="1/2/2026")], "\0"], "0: line 91: the date"),
    "unreadable last file": ([ROWS[::-1], "\0"], "0 is newest first"),
    "spans before their log records": ([CONTENT_FREE_SPANS, LOG_RECORDS], "90 records repeated"),
    "spans after their log records": ([LOG_RECORDS, CONTENT_FREE_SPANS], "90 calls"),
    "transcript": ([ROWS, TRANSCRIPT], "Claude Code transcript"),
}


@pytest.fixture
def replay_logs(tmp_path, monkeypatch, capsys):
    """Return everything that a replay outputs. The limits are lowered to fit short logs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(chunks, "MAX_CHUNK_RECORDS", 7)
    monkeypatch.setattr(reading, "MIN_PARALLEL_RECORDS", 20)
    monkeypatch.setattr(speculation, "MIN_HELD_CALLS", 5)

    def replay_logs(logs, **options):
        names = list(map(str, range(len(logs))))
        for name, log in zip(names, logs, strict=True):
            Path(name).write_text(log if isinstance(log, str) else format_jsonl(log))
        try:
            outcome = run_replay(names, Settings(), **options)
        except InputError as error:
            outcome = error
        assert not multiprocessing.active_children()
        return "\n".join([str(outcome), *capsys.readouterr()])

    return replay_logs


@pytest.mark.parametrize("name", CASES)
def test_output_is_independent_of_worker_count(replay_logs, name):
    logs, expected_text = CASES[name]
    expected = replay_logs(logs, jobs=1)
    assert expected_text in expected
    assert replay_logs(logs, jobs=3) == expected


def test_json_findings_and_column_warnings_are_independent_of_worker_count(replay_logs):
    rows = build_model_id_change(40, count=200)
    rows[70:] = [row | {"response_model": "m-1", "team": "a"} for row in rows[70:]]
    options = {"as_json": True, "column": ["segment=team", "route=absent"]}
    expected = replay_logs([rows], jobs=1, **options)
    assert '"kind": "model_id"' in expected
    assert "no row has absent" in expected
    assert replay_logs([rows], jobs=2, **options) == expected


def test_nearly_sorted_log_is_analysed_while_it_is_read(replay_logs, monkeypatch):
    call_counts, complete_timeline = [], Analysis.complete_timeline

    def record_call_count(self, on_finding):
        call_counts.append(self.call_count)
        return complete_timeline(self, on_finding)

    monkeypatch.setattr(Analysis, "complete_timeline", record_call_count)
    replay_logs([[ROWS[index ^ 1] for index in range(len(ROWS))]], jobs=2)
    assert call_counts == [len(ROWS) - speculation.HOLD_SECONDS // 60 - 2]


def test_small_log_starts_no_worker(replay_logs, monkeypatch):
    monkeypatch.delattr(os, "fork")
    assert "19 calls" in replay_logs([ROWS[:19]], jobs=2)


@pytest.mark.parametrize(("limit", "expected"), [("150000 100000", 2), ("max 100000", 4)])
def test_default_worker_count_respects_cgroup_limit(tmp_path, monkeypatch, limit, expected):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 4)
    monkeypatch.setattr(workers, "CGROUP_CPU_LIMIT", tmp_path / "cpu.max")
    workers.CGROUP_CPU_LIMIT.write_text(limit)
    assert workers.get_default_worker_count() == expected


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("target", "signal_number", "exit_code", "message"),
    [
        ("group", signal.SIGINT, 130, ""),
        ("parent", signal.SIGKILL, -signal.SIGKILL, ""),
        ("worker", signal.SIGKILL, 2, "modeltap: a worker process ended unexpectedly"),
    ],
)
def test_signal_ends_every_process(tmp_path, target, signal_number, exit_code, message):
    with subprocess.Popen(
        [sys.executable, "-m", "modeltap", "replay", "--jobs", "2", "-"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={"TMPDIR": str(tmp_path)},
        process_group=0,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell may ignore it
    ) as process:
        # The second write exceeds the pipe's buffer, so it returns after the workers have started.
        process.stdin.write('{"batches": []}\n' * (reading.MIN_PARALLEL_RECORDS + 500))
        process.stdin.write(" " * (1 << 20))
        process.stdin.flush()
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        pids = {"group": -process.pid, "parent": process.pid, "worker": int(children[1])}
        os.kill(pids[target], signal_number)
        # This returns only when every process has closed standard error.
        _, output = process.communicate('\n{"batches": []}' * 1000, timeout=60)
    assert (process.returncode, output.strip().partition(";")[0]) == (exit_code, message)
    assert not list(tmp_path.iterdir())
