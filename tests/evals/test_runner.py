import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from modeltap.evals import runner, suite
from modeltap.evals.archive import Archive
from modeltap.evals.records import Case, Cost, Header, Result, Run
from modeltap.evals.runner import Limits
from modeltap.records.errors import InputError
from tests.support.llm import MockAnswer, MockError, MockLlm
from tests.support.servers import reserve_closed_port

KEY = "not-a-real-key-0123456789"


@pytest.fixture
def llm():
    with MockLlm() as server:
        yield server


@pytest.fixture
def archive(tmp_path):
    with Archive(tmp_path / "archive.db") as opened:
        yield opened


@pytest.fixture
def build_suite(llm, tmp_path, monkeypatch):
    monkeypatch.setattr("modeltap.evals.runner.caller.INITIAL_BACKOFF_SECONDS", 0)

    def build_suite(count=1, case=(), limits=(), **overrides):
        cases = [{"id": f"c{n}", "prompt": f"Q{n}", **dict(case)} for n in range(count)]
        limits = {"concurrency": 1, **dict(limits)}
        return suite.load(llm.write_suite(tmp_path, cases, limits=limits, **overrides))

    return build_suite


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_run_sends_requests_and_archives_results(api, llm, build_suite, archive, tmp_path):
    (tmp_path / "lock").write_text("v1")
    llm.answer = MockAnswer(" é\0\r\n", tool="f", arguments={"a": 1})
    tool = {"name": "f", "parameters": {"type": "object"}}
    loaded = build_suite(
        case={"tools": [tool]}, api=api, system="S", parameters={"novel": 1}, fixtures=["lock"]
    )
    run = runner.run_suite(loaded, archive, model="other")

    body, (result,), header = llm.requests[0].body, run.results, run.header
    assert (body["model"], body["novel"], body["max_tokens"]) == ("other", 1, 2048)
    if api == "openai":
        assert body["tools"] == [{"type": "function", "function": tool}]
        assert body["messages"][0] == {"role": "system", "content": "S"}
        assert header.fingerprints == ("fp-1",)
    else:
        assert body["tools"] == [{"name": "f", "input_schema": {"type": "object"}}]
        assert body["system"] == "S"
    assert result.raw.encode() == llm.build_response(llm.requests[0])[2]
    assert (result.answer.text, result.answer.tool_calls[0].name) == (" é\0\r\n", "f")
    assert (result.request_id, result.spent) == ("req-1", Cost(1, 15))
    assert (header.resolved_models, list(header.sdk_versions)) == (("m-1",), [api])
    assert header.fixtures == {"lock": hashlib.sha256(b"v1").hexdigest()}
    assert archive.path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("fault", "cause", "retries"),
    [
        (MockError(400), "bad_request", 0),
        (MockError(404), "not_found", 0),
        (MockError(409), "conflict", 3),
        (MockError(400, headers={"x-should-retry": "true"}), "bad_request", 3),
        (MockError(500, headers={"x-should-retry": "false"}), "server_error", 0),
        (MockError(429), "rate_limited", 3),
        (MockError(429, "insufficient_quota"), "no_credit", 0),
        (MockError(429, headers={"retry-after": "86400"}), "rate_limited", 0),
        (MockError(529), "overloaded", 3),
        (MockError(0), "disconnected", 3),
        (MockError(200), "server_error", 3),
        (MockError(200, body=b"<html>"), "unreadable", 0),
        (MockError(307, headers={"location": "/elsewhere"}), "redirected", 0),
    ],
)
def test_failures_are_archived_and_retries_bounded(
    fault, cause, retries, llm, build_suite, archive
):
    llm.answer = fault
    (result,) = runner.run_suite(build_suite(), archive).results
    assert (result.failure.cause, result.failure.status) == (cause, fault.status)
    assert (result.retries, len(llm.requests)) == (retries, retries + 1)


def test_unreachable_endpoint_and_timeout_are_recorded(llm, build_suite, archive):
    with reserve_closed_port() as url:
        run = runner.run_suite(build_suite(8, endpoint=url), archive)
    assert runner.summarize_run(run).failed == {"unreachable": 5, "abandoned": 3}
    released = threading.Event()
    llm.answer = lambda _: released.wait() and "late"
    (result,) = runner.run_suite(
        build_suite(limits={"timeout": 0.05, "retries": 0}), archive
    ).results
    released.set()
    assert result.failure.cause == "timeout"
    assert result.spent.tokens > 2048  # it may have been billed


def test_rate_limit_and_retry_after_delay_calls(llm, build_suite, archive):
    first, second = runner.run_suite(build_suite(2, limits={"per_minute": 600}), archive).results
    assert second.time - first.time > 0.09
    llm.script = ["ok", MockError(429, headers={"retry-after": "0.1"})]
    first, second = runner.run_suite(build_suite(2), archive).results
    assert (second.retries, second.answer.text) == (1, "Hello.")
    assert second.time - first.time > 0.09


@pytest.mark.parametrize("cap", [{"calls": 4}, {"tokens": 4500}, {"money": 0.0045}])
def test_concurrent_calls_do_not_exceed_cap(cap, llm, build_suite, archive):
    llm.answer = MockAnswer("long", usage=(10, 990))
    overrides = {"parameters": {"max_tokens": 990}, "prices": {"input": 1, "output": 1}}
    summary = runner.summarize_run(
        runner.run_suite(build_suite(9, (), cap | {"concurrency": 8}, **overrides), archive)
    )
    assert (summary.scheduled, summary.attempted, len(llm.requests)) == (9, 4, 4)
    assert (summary.failed, summary.spent.tokens) == ({"spending_cap": 5}, 4000)


def test_money_limit_override_requires_prices(llm, build_suite, archive):
    with pytest.raises(InputError, match="needs the suite's `prices`"):
        runner.run_suite(build_suite(), archive, limits=Limits(money=1))
    assert not llm.requests


def test_every_choice_counts_against_the_cap(llm, build_suite, archive):
    runner.run_suite(build_suite(limits={"tokens": 3000}, parameters={"n": 2}), archive)
    assert not llm.requests


def test_bad_request_does_not_abort_run(llm, build_suite, archive):
    llm.script = [MockError(400)]
    assert runner.run_suite(build_suite(2, limits={"give_up_after": 1}), archive).results[1].answer


def test_unused_reservation_is_refunded(build_suite, archive):
    run = runner.run_suite(build_suite(9, limits={"tokens": 2500, "concurrency": 8}), archive)
    assert runner.summarize_run(run).completed == 9


def test_interrupted_run_resumes_with_missing_calls(llm, build_suite, archive):
    def raise_after_three_results(run):
        if len(run.results) == 3:
            raise OSError

    llm.script = [MockError(400)]
    with pytest.raises(OSError):  # noqa: PT011
        runner.run_suite(build_suite(3), archive, samples=2, progress=raise_after_three_results)
    interrupted = runner.summarize_run(archive.load("latest"))
    assert (interrupted.finished, interrupted.resolved_models) == (False, ("m-1",))
    assert interrupted.failed == {"interrupted": 3, "bad_request": 1}
    with pytest.raises(InputError, match="suite_hash changed"):
        runner.run_suite(build_suite(3, system="edited"), archive, resume="latest")
    resumed = runner.summarize_run(runner.run_suite(build_suite(3), archive, resume="latest"))
    assert (resumed.run, resumed.completed, resumed.spent.calls) == (interrupted.run, 6, 7)
    assert len(llm.requests) == 7


def test_only_selects_by_id_and_tag(build_suite, archive):
    loaded = build_suite(3, case={"tags": ["json"]})
    assert list(runner.run_suite(loaded, archive, only=["c1"], limits=Limits()).cases) == ["c1"]
    assert len(runner.run_suite(loaded, archive, only=["json"]).cases) == 3
    with pytest.raises(InputError, match="did you mean 'json'"):
        runner.run_suite(loaded, archive, only=["jsn"])


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_keys_are_sent_only_to_their_endpoint_and_redacted(
    api, llm, build_suite, archive, monkeypatch
):
    monkeypatch.setenv(f"{api.upper()}_API_KEY", KEY)
    monkeypatch.setenv(f"{api.upper()}_CUSTOM_HEADERS", f"x-gateway: {KEY}")
    monkeypatch.setenv("OPENAI_ORG_ID", KEY)
    runner.run_suite(build_suite(api=api), archive)
    assert KEY not in str(llm.requests)
    runner.run_suite(build_suite(api=api, key_env=f"{api.upper()}_API_KEY"), archive)
    assert llm.requests[-1].headers["x-gateway"] == KEY
    with pytest.raises(InputError, match="set CANARY_KEY"):
        runner.run_suite(build_suite(api=api, key_env="CANARY_KEY"), archive)

    monkeypatch.setenv("CANARY_KEY", KEY + "\n")
    llm.script = [MockError(401, f"bad key {KEY}", {"x-request-id": KEY}), f"echo {KEY}"]
    run = runner.run_suite(build_suite(2, api=api, key_env="CANARY_KEY"), archive)
    assert KEY in str(llm.requests[-1].headers)
    assert run.results[0].failure.message == "bad key [key]"
    archive.close()
    assert KEY.encode() not in archive.path.read_bytes()


def test_many_writers_share_a_new_archive(archive):
    def write(name):
        with Archive(archive.path) as writer:
            writer.create_run(Run(header=Header(id=name), cases={"a": Case(id="a")}))
            for sample in range(5):
                writer.add_results(name, Result(case="a", sample=sample))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, "abcdef"))
    assert [len(archive.load(run.id).results) for run in archive.list_runs()] == [5] * 6


def test_non_archive_file_is_not_modified(build_suite, tmp_path):
    build_suite()
    text = (tmp_path / "suite.yaml").read_text()
    with pytest.raises(InputError, match="not a database"):
        runner.run_suite(build_suite(), Archive(tmp_path / "suite.yaml"))
    assert (tmp_path / "suite.yaml").read_text() == text
