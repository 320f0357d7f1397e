import random
from contextlib import closing

import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from modeltap.extensions.board import observer_registry, page
from modeltap.extensions.board.baseline import Baseline
from modeltap.extensions.board.evaluator import MAX_FEEDS
from modeltap.extensions.board.report import (
    DAY,
    HOUR,
    MAX_AGE_SECONDS,
    MAX_BYTES,
    Reading,
    RefusedError,
    Statistic,
    format_public_key,
    sign_report,
)
from modeltap.records import Shape
from modeltap.records.errors import InputError
from tests.extensions.board.simulation import (
    BASELINE_VOICE,
    CAUTIOUS_VOICE,
    START,
    VERBOSE_VOICE,
    BoardSimulation,
    build_report,
    sample_readings,
    simulate_steady_year,
)


@pytest.fixture
def simulation(tmp_path):
    with closing(BoardSimulation(tmp_path, 4)) as instance:
        yield instance


@pytest.fixture
def stable_simulation(simulation):
    assert simulation.run_hours(3, [BASELINE_VOICE] * 4).status == "STABLE"
    return simulation


def find_feed(simulation, receipt):
    return next(feed for feed in simulation.get_model().feeds if feed.observer == receipt.observer)


def test_alert_opens_at_quorum_and_ends_on_recovery(stable_simulation):
    model = stable_simulation.run_hours(
        3, [VERBOSE_VOICE, VERBOSE_VOICE, BASELINE_VOICE, BASELINE_VOICE]
    )
    assert (model.status, len(model.changed), model.alerts) == ("UNCONFIRMED", 2, ())
    assert any("average length went from" in feed.reason for feed in model.feeds)
    (alert,) = stable_simulation.run_hours(2, [VERBOSE_VOICE] * 3 + [BASELINE_VOICE]).alerts
    assert (alert.organisations, alert.began) == (3, START + 4 * HOUR)
    assert alert.raised == stable_simulation.now
    assert [
        a.organisations for a in stable_simulation.run_hours(5, [VERBOSE_VOICE] * 4).alerts
    ] == [4]
    assert stable_simulation.run_hours(5, [BASELINE_VOICE] * 4).status == "STABLE"
    assert [(a.id, a.outcome) for a in stable_simulation.get_board_status().history] == [
        (alert.id, "returned")
    ]


def test_change_stays_open_until_accepted_and_second_change_is_detected(stable_simulation):
    stable_simulation.run_hours(6, [VERBOSE_VOICE] * 3)
    stable_simulation.now += 20 * DAY
    assert len(stable_simulation.run_hours(1, [VERBOSE_VOICE] * 3).alerts) == 1
    assert len(stable_simulation.run_hours(2, [CAUTIOUS_VOICE] * 3).alerts) == 2
    assert stable_simulation.evaluator.accept_change("acme", "large", stable_simulation.now) == 3
    assert stable_simulation.get_model().status == "CANNOT_ALERT"
    assert stable_simulation.run_hours(5, [CAUTIOUS_VOICE] * 3).status == "STABLE"
    assert [alert.outcome for alert in stable_simulation.get_board_status().history] == [
        "accepted"
    ] * 2
    with pytest.raises(InputError, match="no feed sees a change"):
        stable_simulation.evaluator.accept_change("acme", "large", stable_simulation.now)


def test_new_model_id_is_detected_in_one_run(stable_simulation):
    model = stable_simulation.run_hours(1, [BASELINE_VOICE] * 4, resolved=("large-2",))
    assert model.status == "ALERT"
    assert model.feeds[0].reason == "The model's ID went from large-1 to large-2."


def test_changes_outside_agreement_window_raise_no_alert(stable_simulation):
    stable_simulation.run_hours(2, [VERBOSE_VOICE, VERBOSE_VOICE, BASELINE_VOICE])
    stable_simulation.now += 3 * DAY
    stable_simulation.run_hours(1, [VERBOSE_VOICE, VERBOSE_VOICE, BASELINE_VOICE])
    model = stable_simulation.run_hours(3, [VERBOSE_VOICE] * 3)
    assert (model.status, len(model.changed)) == ("UNCONFIRMED", 3)


def test_change_during_learning_resets_baseline(simulation):
    simulation.run_hours(1, [BASELINE_VOICE])
    (feed,) = simulation.run_hours(6, [VERBOSE_VOICE]).feeds
    assert (feed.state, feed.baseline_since) == ("STEADY", START + 2 * HOUR)


def test_keys_of_one_organisation_share_one_vote(simulation):
    simulation.admit_observer("organisation-0")
    simulation.admit_observer("ORGANISATION 0")
    simulation.run_hours(
        3, [BASELINE_VOICE, BASELINE_VOICE, None, None, BASELINE_VOICE, BASELINE_VOICE]
    )
    model = simulation.run_hours(
        2, [VERBOSE_VOICE, VERBOSE_VOICE, None, None, VERBOSE_VOICE, VERBOSE_VOICE]
    )
    assert (model.status, model.live, len(model.changed)) == ("CANNOT_ALERT", 2, 2)
    assert [feed.state for feed in model.feeds] == ["CHANGED"] * 4


def test_one_organisation_can_neither_end_an_alert_nor_prolong_it(stable_simulation):
    stable_simulation.run_hours(2, [VERBOSE_VOICE] * 3)
    assert (
        stable_simulation.run_hours(5, [VERBOSE_VOICE, VERBOSE_VOICE, BASELINE_VOICE]).status
        == "ALERT"
    )
    assert stable_simulation.run_hours(2, [VERBOSE_VOICE] * 3).status == "ALERT"
    assert (
        stable_simulation.run_hours(5, [BASELINE_VOICE, BASELINE_VOICE, VERBOSE_VOICE]).status
        == "UNCONFIRMED"
    )
    assert len(stable_simulation.get_board_status().history) == 1


def test_multiple_keys_cannot_backdate_or_sustain_alert(simulation):
    simulation.admit_observer("Organisation 0")
    simulation.run_hours(3, [BASELINE_VOICE] * 3 + [None, BASELINE_VOICE])
    renamed = {"resolved": ("large-2",)}
    simulation.run_hours(1, [BASELINE_VOICE, None, None, None, BASELINE_VOICE], **renamed)
    (alert,) = simulation.run_hours(1, [None, BASELINE_VOICE, BASELINE_VOICE], **renamed).alerts
    assert alert.began == simulation.now
    assert not simulation.run_hours(5, [None, BASELINE_VOICE, BASELINE_VOICE]).alerts


def test_unobserved_alert_ends(stable_simulation):
    stable_simulation.run_hours(1, [BASELINE_VOICE] * 3, resolved=("large-2",))
    stable_simulation.now += 3 * DAY
    assert [alert.outcome for alert in stable_simulation.get_board_status().history] == [
        "unobserved"
    ]


def test_inflated_call_count_does_not_increase_significance(simulation):
    counts = {"scheduled": 10**6, "attempted": 10**6, "completed": 940_000}
    private_report = build_report(
        simulation.now, failures={"overloaded": 60_000}, source="private", **counts
    )
    assert not find_feed(simulation, simulation.send_report(0, private_report)).failing


def test_replay_is_detected_up_to_max_report_age(simulation):
    simulation.send_report(0, accepted_report := simulation.sample_report())
    simulation.now += MAX_AGE_SECONDS
    simulation.get_board_status()
    with pytest.raises(RefusedError, match="already stored"):
        simulation.send_report(0, accepted_report)


def test_pseudonym_differs_per_model(simulation):
    assert simulation.send_report(0, simulation.sample_report()) != simulation.send_report(
        0, simulation.sample_report(model="small")
    )


def test_signature_covers_the_documented_bytes(simulation):
    key, body = simulation.keys[0], msgspec.json.encode(simulation.sample_report())
    envelope = {"version": 1, "key": format_public_key(key), "report": msgspec.Raw(body)}

    def submit_signature(payload):
        sent = msgspec.json.encode(envelope | {"signature": key.sign(payload).hex()})
        return simulation.evaluator.receive_envelope(sent, simulation.now)

    with pytest.raises(RefusedError, match="signature does not match"):
        submit_signature(body)
    assert submit_signature(b"modeltap board report 1\n" + body).observer


def test_removed_observer_loses_its_vote(stable_simulation):
    stable_simulation.run_hours(2, [VERBOSE_VOICE, BASELINE_VOICE, BASELINE_VOICE, BASELINE_VOICE])
    observer_registry.remove_observers(stable_simulation.db, "organisation 0")
    assert (
        stable_simulation.run_hours(2, [None, VERBOSE_VOICE, VERBOSE_VOICE, BASELINE_VOICE]).status
        == "UNCONFIRMED"
    )


def test_too_few_observers_are_never_stable(simulation):
    assert simulation.run_hours(2, [BASELINE_VOICE] * 3).status == "CANNOT_ALERT"
    assert simulation.run_hours(1, [BASELINE_VOICE] * 3).status == "STABLE"
    assert simulation.run_hours(6, [BASELINE_VOICE] * 2).status == "STABLE"  # five hours late
    model = simulation.run_hours(2, [BASELINE_VOICE] * 2)
    assert (model.status, model.live) == ("CANNOT_ALERT", 2)
    (stale,) = (feed.window for feed in model.feeds if feed.state == "STALE")
    assert (stale.runs_received, stale.runs_expected) == (3, 11)
    assert stale.censored == {"no_report": 8 * simulation.cases}
    simulation.now += 56 * HOUR
    model = simulation.get_model()
    assert (model.status, model.window.samples_received) == ("STALE", 0)
    assert not any(feed.figures for feed in model.feeds)
    simulation.now += 30 * DAY
    assert not simulation.get_board_status().models
    assert not simulation.db.connection.execute("SELECT * FROM runs, memories").fetchall()


def test_delayed_reports_count_at_run_start_time(stable_simulation):
    pending = {observer_index: [] for observer_index in range(3)}
    for voice in [VERBOSE_VOICE] * 3 + [BASELINE_VOICE] * 5:
        stable_simulation.now += HOUR
        for reports in pending.values():
            reports.append(stable_simulation.sample_report(voice))
    stable_simulation.now += 5 * DAY
    for observer_index, reports in pending.items():
        for report in reports:
            stable_simulation.send_report(observer_index, report)
    (alert,) = stable_simulation.get_board_status().history
    assert (alert.raised, alert.outcome) == (START + 5 * HOUR, "returned")
    assert stable_simulation.get_model().status == "STALE"


def test_out_of_order_report_is_counted_and_preserves_last_run(stable_simulation):
    late = replace(stable_simulation.sample_report(), started=stable_simulation.now - 1800)
    feed = find_feed(stable_simulation, stable_simulation.send_report(0, late))
    assert (feed.window.runs_received, feed.last_run) == (4, stable_simulation.now)


def test_partial_run_is_counted_and_empty_run_is_censored(stable_simulation):
    stable_simulation.now += HOUR
    partial = find_feed(
        stable_simulation,
        stable_simulation.send_report(0, stable_simulation.sample_report(failures={"timeout": 1})),
    )
    assert (partial.state, partial.failing) == ("STEADY", False)
    assert (partial.window.samples_received, partial.window.samples_expected) == (80, 81)
    assert {figure.name: figure.count for figure in partial.figures}["length"] == 80
    empty = find_feed(
        stable_simulation,
        stable_simulation.send_report(
            1, build_report(stable_simulation.now, failures={"no_credit": 50})
        ),
    )
    assert (empty.state, empty.failing) == ("CENSORED", True)
    assert "0 of 50: 50 no_credit" in empty.reason
    assert stable_simulation.get_model().watching == 3


@pytest.mark.parametrize(
    ("cause", "status", "kinds"),
    [("overloaded", "ALERT", ["failures"]), ("rate_limited", "UNCONFIRMED", [])],
)
def test_elevated_failure_rate_is_reported_separately_from_changes(
    stable_simulation, cause, status, kinds
):
    model = stable_simulation.run_hours(1, [BASELINE_VOICE] * 3, failures={cause: 20})
    assert (model.status, len(model.failing), model.changed) == (status, 3, ())
    assert [alert.kind for alert in model.alerts] == kinds
    assert stable_simulation.run_hours(1, [BASELINE_VOICE] * 3).status == "STABLE"


@pytest.mark.parametrize("cause", ["timeout", "rate_limited"])
def test_length_biased_failures_are_not_detected_as_change(cause):
    rng, baseline, p_values = random.Random(0), Baseline(), []
    for hour in range(15):
        readings = sample_readings(BASELINE_VOICE, rng)
        if hour < 3:
            retained = readings
        elif cause == "timeout":  # the longest responses of this run
            retained = sorted(readings, key=lambda reading: reading.shape.chars)[:41]
        else:  # the cases whose responses are always long
            retained = [reading for case, reading in enumerate(readings) if case % 7 < 3]
        assert baseline.add_report(
            build_report(hour, retained, {cause: 50 - len(retained)}), allow_backfill=True
        )
        p_values.append(baseline.p_value)
    assert min(p_values) > 0.001


def test_run_with_many_timeouts_is_censored(stable_simulation):
    model = stable_simulation.run_hours(3, [CAUTIOUS_VOICE], failures={"timeout": 10})
    assert not model.changed
    assert "CENSORED" in {feed.state for feed in model.feeds}


@pytest.mark.parametrize(
    ("later", "noise", "lost", "state", "status"),
    [
        (0.5, 0.01, 0, "CHANGED", "ALERT"),
        (0.5, 0.1, 0, "STEADY", "STABLE"),
        (0.7, 0.25, 0, "CENSORED", "CANNOT_ALERT"),  # the default noise for 50 cases
        (0.7, 0.01, 2, "STEADY", "UNCONFIRMED"),  # the lost cases could explain it
    ],
)
def test_mean_comparison_accounts_for_noise(simulation, later, noise, lost, state, status):
    for value, failed in [(0.2, 0)] * 3 + [(later, lost * 500)] * 3:
        simulation.now += HOUR
        counts = {"scheduled": 500 + failed, "attempted": 500 + failed, "completed": 500}
        private_report = build_report(
            simulation.now, failures={"rate_limited": failed}, source="private", **counts
        )
        for observer_index in range(3):
            statistic = Statistic(name="refusals", value=value, noise=noise)
            simulation.send_report(observer_index, replace(private_report, statistics=(statistic,)))
    model = simulation.get_model()
    assert (model.status, model.feeds[0].state) == (status, state)
    assert model.feeds[0].figures[0].noise == pytest.approx(noise / 6**0.5)


def edit_envelope(envelope, **fields):
    return msgspec.json.encode(msgspec.json.decode(envelope) | fields)


def test_invalid_reports_are_rejected_without_state_change(simulation):
    accepted_report, key = simulation.sample_report(), simulation.keys[0]
    simulation.send_report(0, accepted_report)
    simulation.now += HOUR
    valid_report = simulation.sample_report()
    unknown_key = Ed25519PrivateKey.generate()
    sample = valid_report.readings[0]
    negative = replace(sample, shape=replace(sample.shape, chars=-5))
    no_range = Statistic(name="length", value=0, noise=1, high=0)

    def sign_variant(**fields):
        return sign_report(replace(valid_report, **fields), key)

    before = simulation.get_board_status()
    for reason, envelope in [
        ("malformed", b"\xff"),
        ("malformed", b'{"version":1,"report":' + b"[" * 100_000),
        ("too_new", edit_envelope(sign_variant(), version=2)),
        ("malformed", sign_variant(model="<script>")),
        ("malformed", sign_variant(failures={"a secret": 0})),
        ("unsigned", edit_envelope(sign_variant(), signature="")),
        ("bad_signature", sign_variant().replace(b'"large"', b'"small"')),
        (
            "bad_signature",
            edit_envelope(sign_report(valid_report, unknown_key), key=format_public_key(key)),
        ),
        ("unknown_observer", sign_report(valid_report, unknown_key)),
        ("wrong_board", sign_variant(board="https://another.example")),
        ("replayed", sign_report(accepted_report, key)),
        ("oversized", sign_variant() + b" " * MAX_BYTES),
        (
            "future_dated",
            sign_variant(started=simulation.now + HOUR, finished=simulation.now + HOUR),
        ),
        ("future_dated", sign_variant(finished=simulation.now + HOUR)),
        ("too_old", sign_variant(started=simulation.now - 15 * DAY)),
        ("too_frequent", sign_variant(started=accepted_report.started + 60)),
        ("too_frequent", sign_variant(started=accepted_report.started - 60)),
        ("too_frequent", sign_variant(cadence=1)),
        ("inconsistent", sign_variant(attempted=1)),
        ("inconsistent", sign_variant(failures={"timeout": 1})),
        ("inconsistent", sign_variant(scheduled=10**6, attempted=10**6, completed=10**6)),
        ("inconsistent", sign_variant(readings=(sample,) * simulation.cases)),
        ("inconsistent", sign_variant(readings=(negative, *valid_report.readings[1:]))),
        ("inconsistent", sign_variant(source="private")),
        ("inconsistent", sign_variant(finished=valid_report.started - 1)),
        ("inconsistent", sign_variant(source="private", readings=(), statistics=(no_range,))),
    ]:
        with pytest.raises(RefusedError) as refused:
            simulation.evaluator.receive_envelope(envelope, simulation.now)
        assert refused.value.reason == reason
    assert simulation.get_board_status() == before
    simulation.evaluator.receive_envelope(sign_variant(), simulation.now)


def test_extreme_values_from_one_observer_do_not_affect_alerts_or_plots(stable_simulation):
    rng, extremes = random.Random(0), [0, 1, 10**9]

    def build_extreme_reading(case):
        counts = {name: rng.choice(extremes) for name in ("chars", "sentences", "tool_calls")}
        sketch = rng.randbytes(rng.choice([0, 2, 2048]))
        return Reading(case=case, digest="0" * 8, passed=True, shape=Shape(**counts), sketch=sketch)

    for hour in range(8):
        stable_simulation.run_hours(1, [VERBOSE_VOICE] * 3 if hour > 5 else [])
        readings = [
            build_extreme_reading(f"case-{case}") for case in range(rng.choice([1, 9, 100]))
        ]
        stable_simulation.send_report(
            3, build_report(stable_simulation.now, readings, resolved=(), cadence=7 * DAY)
        )
        count, value = 10**9 if hour % 4 else 0, rng.choice([-1e12, 0, 1e12])
        counts = {"scheduled": count, "attempted": count, "completed": count}
        statistics = (Statistic(name="length", value=value, noise=5e-324, high=5e-324),)
        stable_simulation.send_report(
            3,
            build_report(stable_simulation.now, source="private", statistics=statistics, **counts),
        )
    model = stable_simulation.get_model()
    assert (model.status, model.live, len(model.alerts)) == ("ALERT", 4, 1)
    assert model.window.samples_received < 2000
    html = page.render_model_page(
        stable_simulation.get_board_status(), model, stable_simulation.evaluator
    )
    assert b",000,000</text>" not in html  # outliers do not set the y-axis scale


def test_feed_count_per_organisation_is_limited(simulation):
    for index in range(MAX_FEEDS):
        simulation.send_report(
            0, build_report(simulation.now, failures={"other": 1}, model=f"model-{index}")
        )
    with pytest.raises(RefusedError, match="at most 32 feeds"):
        simulation.send_report(
            simulation.admit_observer("Organisation 0"), simulation.sample_report()
        )


def test_state_persists_across_restart(stable_simulation, tmp_path):
    stable_simulation.run_hours(1, [VERBOSE_VOICE] * 3)
    with closing(BoardSimulation(tmp_path, 0, now=stable_simulation.now, seed=1)) as restarted:
        restarted.keys = stable_simulation.keys
        assert restarted.get_board_status() == stable_simulation.get_board_status()
        assert restarted.run_hours(1, [VERBOSE_VOICE] * 3).status == "ALERT"


def test_simulation_alerts_only_after_model_swap():
    (alert,) = simulate_steady_year(days=3, observers=3, swap_on_day=2).alerts
    assert alert.began > START + 2 * DAY
