"""Each format's reader loads its sample, and rejects a newer version without modifying it."""

from contextlib import closing
from datetime import date

import msgspec
import pytest

from tests.formats import product
from tests.formats.sample_files import copy_sample, execute_sql, read_observation_sample
from tests.formats.traffic import START_TIME
from tests.support.observations import build_observation

BOARD_URL, REPORT_TIME = "http://127.0.0.1:1", 1_800_000_000


def test_state_loads(tmp_path, caplog):
    path = copy_sample("state", tmp_path)
    with product.open_monitor(tmp_path) as (monitor, _, events):
        findings = {finding.kind: finding for finding in monitor.get_findings()}
        assert {kind: finding.closed for kind, finding in findings.items()} == {
            "model_id": None,
            "shape": None,
        }
        assert findings["shape"].proof.verdict == "DRIFT"
        assert [stream.calls for stream in monitor.get_stream_statuses(START_TIME)] == [142]
        assert events == []
    with closing(product.Store(tmp_path)) as store:
        senders = product.senders.SenderTable(store, print)
        is_new = [senders.is_new("sidecar", sequence, START_TIME) for sequence in range(3)]
    assert is_new == [False, True, False]
    assert (execute_sql(path, "SELECT * FROM unreadable"), caplog.text) == ([], "")


def test_observation_loads():
    scope_name, content = read_observation_sample()
    assert scope_name == product.observations.SCOPE
    # The same call must produce the same sketches, unless the version is raised.
    expected = build_observation("m-1", sender="sidecar", sequence=7)
    actual = product.validation.decode_observation(content, START_TIME)
    assert select_stored_fields(msgspec.to_builtins(expected), content) == select_stored_fields(
        msgspec.to_builtins(actual), content
    )


def select_stored_fields(value, stored):
    """Drop the fields that were added after `stored` was written."""
    stored = msgspec.msgpack.decode(stored) if isinstance(stored, bytes) else stored
    return {
        key: select_stored_fields(value[key], item) if isinstance(item, dict) else value[key]
        for key, item in stored.items()
    }


def test_suite_archive_and_canary_pin_load(tmp_path):
    suite = product.suite.load(copy_sample("suite", tmp_path))
    pin = product.pin_file.load(copy_sample("canary-pin", tmp_path))
    with product.Archive(copy_sample("archive", tmp_path)) as archive:
        run = archive.load(archive.resolve_run_id("latest", suite="desk", model="alias"))
    assert list(run.cases.values()) == list(suite.cases)
    assert (pin.run, pin.describe_mismatch(["m-2"])) == (run.header.id, "expected m-1, got m-2")
    text_result, _, failed_result = run.results
    assert (text_result.answer.text, failed_result.failure.cause) == ("Héllo.", "bad_request")
    assert product.runner.summarize_run(run).spent == product.Cost(3, 30, pytest.approx(0.00021))
    # With a different hash, every archived run would appear to belong to another suite.
    header = product.runner.header.build_header(suite, suite.cases, "", {})
    assert header.suite_hash == run.header.suite_hash


def load_scheduler_state(path):
    return product.scheduler_state.load(path, product.Cost(), START_TIME)


def test_scheduler_state_loads(tmp_path):
    path = copy_sample("scheduler", tmp_path)
    state = load_scheduler_state(path)
    assert state == msgspec.json.decode(path.read_bytes(), type=type(state))
    assert state.schedule.get_due_time(3600) == START_TIME + 3660


def test_pins_load(tmp_path):
    assert product.live_pins.read_pins(copy_sample("pins", tmp_path)) == {
        "small": product.live_pins.Pin("small-1"),
        "large": product.live_pins.Pin("large-1", date(2099, 2, 3), "example.com"),
    }


def test_board_database_reproduces_its_status(tmp_path):
    content = copy_sample("weather", tmp_path).read_bytes()
    expected = msgspec.json.decode(content, type=product.status.BoardStatus)
    assert product.BoardSnapshot(content, ()).is_fresh(expected.time)
    with closing(product.BoardDatabase(copy_sample("board", tmp_path).parent)) as database:
        evaluator = product.ReportEvaluator(database, product.EvaluatorConfig())
        actual = product.status_builder.build_board_status(evaluator, expected.time)
        assert [len(database.list_runs(feed.id, 0)) for feed in database.list_feeds()] == [9, 9, 9]
        assert product.feed_state.FeedHistory() not in map(
            database.get_history, database.list_feeds()
        )
    assert (actual.history, actual.organisations) == (expected.history, 3)
    assert actual.models[0].changed == expected.models[0].changed


def test_observer_state_and_report_load(tmp_path):
    copy_sample("observer", tmp_path)
    state, body = product.ObserverState(tmp_path), copy_sample("report", tmp_path).read_bytes()
    public_key, report = product.report.verify_envelope(body)
    assert (report.model, report.failures, len(report.readings)) == ("large", {"timeout": 1}, 2)
    assert (product.report.format_public_key(state.get_key()), len(state.get_secret())) == (
        public_key,
        32,
    )
    assert state.list_pending_reports(BOARD_URL) == [(REPORT_TIME + 600, body)]
    assert state.list_pseudonyms(BOARD_URL) == ["0123456789"]
    assert (state.get_spent_budget(), state.charge_budget(0.8, budget=1)) == (0.25, False)
    assert (state.get_schedule("feed").succeeded, state.has_reported("a")) == (REPORT_TIME, True)


def test_guard_store_loads(tmp_path):
    with closing(
        product.GuardStore(copy_sample("guard", tmp_path).parent, with_text=True)
    ) as store:
        assert [text for _, text in store.load_reviews()] == ["Answer:\nHi"]
        assert store.load_spending() == (20_000, 3, 900)


@pytest.mark.parametrize(
    ("format_name", "open_file"),
    [
        *product.DATABASE_OPENERS.items(),
        ("suite", product.suite.load),
        ("canary-pin", product.pin_file.load),
        ("canary-pin", lambda path: product.pin_file.save(product.pin_file.Pin(model="m"), path)),
        ("pins", lambda path: product.live_pins.write_pin(path, "a", product.live_pins.Pin("b"))),
        ("scheduler", load_scheduler_state),
    ],
)
def test_newer_file_is_rejected_and_not_modified(format_name, open_file, tmp_path):
    path = copy_sample(format_name, tmp_path)
    if format_name in product.DATABASE_OPENERS:
        execute_sql(path, "PRAGMA user_version = 99")
    else:
        path.write_text('{"version": 99, "unknown_field": ["value"]}')
    original_content = path.read_bytes()
    with pytest.raises(product.InputError, match=r"from a newer modeltap \(format 99"):
        open_file(path)
    assert path.read_bytes() == original_content


def test_newer_message_is_rejected():
    with pytest.raises(product.report.RefusedError) as error_info:
        product.report.verify_envelope(b'{"version": 99}')
    assert error_info.value.reason == "too_new"
    with pytest.raises(product.BoardError, match="newer modeltap"):
        product.BoardSnapshot(b'{"version": 99}', ())
    with pytest.raises(product.validation.RejectedError, match="version"):
        product.validation.decode_observation(msgspec.msgpack.encode({"version": 99}), START_TIME)
