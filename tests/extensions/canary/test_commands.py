"""init, run, pin, check and history."""

import json
import os
import random
import signal
from pathlib import Path

import pytest

from modeltap.cli import modeltap
from modeltap.evals import suite
from modeltap.extensions.canary.history import steps
from modeltap.records.errors import InputError
from modeltap.stats.proportions import PassCount
from tests.support.llm import MockError, MockLlm

CASES = [{"id": f"c{n}", "prompt": f"Q{n}", "checks": {"contains": "hello"}} for n in range(2)]


@pytest.fixture
def llm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with MockLlm() as server:
        yield server


@pytest.fixture
def run_canary(llm, capsys):
    def run_canary(*arguments):
        code = modeltap.main(["canary", *arguments], standalone_mode=False)
        return code, capsys.readouterr().out

    return run_canary


def test_init_writes_a_suite_that_runs_and_never_overwrites(llm, run_canary):
    with pytest.raises(InputError, match="not a URL"):
        run_canary("init", "--endpoint", "nowhere")
    assert not Path("canary").exists()
    run_canary("init", "--endpoint", llm.get_endpoint(), "--model", "org/llama: 3")
    loaded = suite.load(Path("canary/suite.yaml"))
    assert (loaded.model, len(loaded.cases)) == ("org/llama: 3", 60)
    assert run_canary("run", "--only", "tools", "--per-minute", "1e9")[0] == 0
    with pytest.raises(InputError, match="nothing is pinned"):
        run_canary("check")
    with pytest.raises(InputError, match="has 6 of the suite's 60"):
        run_canary("pin")
    run_canary("pin", "latest")
    files = {file: file.read_bytes() for file in Path("canary").iterdir()}
    assert run_canary("init", "--model", "other")[1].count("Kept") == 4
    assert files == {file: file.read_bytes() for file in Path("canary").iterdir()}


def test_pin_and_check(llm, run_canary):
    llm.write_suite(Path("canary"), CASES)
    assert run_canary("run", "--max-calls", "1")[0] == 3
    with pytest.raises(InputError, match="answered 1 of 2"):
        run_canary("pin")
    assert "a higher cap" in run_canary("run", "--resume", "--max-calls", "1")[1]
    assert len(llm.requests) == 1
    assert run_canary("run", "--resume")[0] == 0
    llm.model = "m-2"
    run_canary("run", "--model", "candidate")
    assert "Pinned alias to m-1" in run_canary("pin")[1]
    assert run_canary("check") == (1, "alias: expected m-1, got m-2\n")
    assert run_canary("check", "--run", "latest")[0] == 0
    llm.model = "m-1"
    assert run_canary("check")[0] == 0
    llm.model = ""
    assert run_canary("check")[0] == 3
    llm.answer = MockError(401, "bad key")
    assert run_canary("check") == (3, "alias: inconclusive (unauthorized: bad key)\n")


def test_archive_defaults_to_suite_directory_and_separates_suites(llm, run_canary):
    for name in "billing", "search", "billing":
        path = llm.write_suite(Path("evals"), [{"id": name, "prompt": "Q"}], name=name)
        run_canary("run", "--suite", str(path))
    assert run_canary("diff", "previous", "latest", "--suite", str(path))[0] == 0
    assert [file.as_posix() for file in Path().rglob("*.db")] == ["evals/archive.db"]


def test_terminated_run_prints_summary(llm, run_canary):
    llm.write_suite(Path("canary"), CASES, limits={"concurrency": 1})
    llm.script = ["Hello", lambda _: os.kill(os.getpid(), signal.SIGTERM) or MockError(500)]
    code, out = run_canary("run", "--json")
    summary = json.loads(out)
    assert (code, summary["completed"], summary["failed"]) == (130, 1, {"interrupted": 1})
    assert summary["resolved_models"] == ["m-1"]


def test_history_dates_provider_changes_and_request_edits(llm, run_canary):
    llm.write_suite(Path("canary"), CASES, samples=3)
    ids = []
    for day in range(5):
        if day == 2:
            llm.answer, llm.model = (
                lambda request: "Bye" if request.prompt == "Q0" else "Hello.",
                "m-2",
            )
        if day == 4:
            llm.write_suite(Path("canary"), [CASES[0], CASES[1] | {"prompt": "Q0"}], samples=3)
        ids.append(json.loads(run_canary("run", "--json")[1])["run"])
    changes = json.loads(run_canary("history", "--json")[1])["changes"]
    assert [(change["run"], change["what"]) for change in changes] == [
        (ids[2], "The model ID went from m-1 to m-2."),
        (ids[2], "c0 passed 6 of 6, then 0 of 9."),
        (ids[4], "We changed the request of 1 case."),
    ]
    assert "++xxx" in run_canary("history", "c0")[1]
    exported = json.loads(run_canary("history", "--export", ids[2][-6:])[1])
    assert exported["results"][0]["answer"]["text"] == "Bye"


def test_flaky_cases_rarely_produce_change_points():
    rng = random.Random(1)

    def generate_flaky_counts():
        return [PassCount(int(rng.random() < 0.7), 1) for _ in range(12)]

    assert (
        sum(
            bool(steps.find_change_points({n: generate_flaky_counts() for n in "abcde"}))
            for _ in range(100)
        )
        <= 5
    )
