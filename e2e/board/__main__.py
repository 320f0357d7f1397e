"""The board scenarios. Logs and state are written to .cache/e2e-board."""

import json
import urllib.request
from contextlib import ExitStack
from random import Random

from e2e.board.forger import CLAIMED_SAMPLE_COUNT, KEY_COUNT, Forger
from e2e.board.harness import (
    IMMEDIATE_RETRY_HEADERS,
    MODEL,
    TIMEOUT_SECONDS,
    Board,
    Organisation,
    SubscribedHub,
    run_modeltap,
)
from e2e.components import check_condition, create_output_directory, fetch_text, wait_until
from modeltap.extensions.board import report
from modeltap.extensions.board.observer.state import ObserverState
from tests.extensions.board.simulation import simulate_steady_year
from tests.support import traffic
from tests.support.llm import MockError

NAMES = "alder", "birch", "cedar", "damson", "elder"
SETTLING_RUNS = 4  # one more than the length of a feed's comparison window


def check_admission(board: Board, organisations: list[Organisation]) -> None:
    first = organisations[0]
    output = run_modeltap(*first.observe_arguments, *first.public_arguments, "--dry-run")
    key, parsed_report = report.verify_envelope(output.encode())
    check_condition(
        key == first.key and parsed_report.completed == 50,
        "a dry run prints a signed report of 50 cases",
    )
    private_strings = (
        first.name,
        first.provider.url.removeprefix("http://"),
        "Most people",
        "bicycle",
    )
    check_condition(
        not any(word in output for word in private_strings),
        "the report has no text, host or deployment name",
    )
    first.start()
    first.wait_for_log("will be sent .* later: unknown_observer")
    check_condition(
        not board.get_status().models, "reports signed by an unknown key are rejected and queued"
    )

    for organisation in organisations:
        board.admit_observer(organisation.name, organisation.key)
    organisations[1].start()
    model = board.wait_for_model("two observers", lambda model: model.watching == 2)
    check_condition(model.status == "CANNOT_ALERT", model.summary)
    for organisation in organisations[2:]:
        organisation.start()
    model = board.wait_for_model(
        "five observers", lambda m: m.watching == 5 and m.status == "STABLE"
    )
    check_condition(len(model.feeds) == 5, model.summary)


def check_censored_runs(board: Board, organisation: Organisation) -> None:
    rate_limit_fault = MockError(429, headers=IMMEDIATE_RETRY_HEADERS)
    organisation.provider.inject_fault = lambda request: (
        rate_limit_fault if "bicycle" in request.prompt else None
    )
    feed = organisation.get_feed(organisation.wait_for_state("STEADY", "49 of 50"))
    window, censored_count = feed.window, feed.window.censored["rate_limited"]
    check_condition(
        window.samples_received == 50 * window.runs_received - censored_count,
        f"counted: {feed.reason}",
    )

    organisation.provider.inject_fault = lambda request: MockError(
        503, headers=IMMEDIATE_RETRY_HEADERS
    )
    feed = organisation.get_feed(organisation.wait_for_state("CENSORED", "0 of 50: 50 overloaded"))
    check_condition(feed.failing and not board.get_status().history, f"explained: {feed.reason}")
    organisation.provider.inject_fault = lambda request: None
    organisation.wait_for_state("STEADY")


def check_stale_observer(board: Board, organisation: Organisation) -> None:
    organisation.provider.unblocked.clear()
    wait_until("a run to start", organisation.provider.request_blocked.is_set, TIMEOUT_SECONDS)
    organisation.process.kill()
    organisation.provider.unblocked.set()
    feed = organisation.get_feed(organisation.wait_for_state("STALE"))
    check_condition(
        feed.window.censored["no_report"] > 0, f"a silent observer is STALE: {feed.reason}"
    )
    organisation.start()
    feed = organisation.get_feed(organisation.wait_for_state("STEADY"))
    check_condition(
        feed.window.censored["interrupted"] > 0, "after a restart it publishes the interrupted run"
    )


def check_board_outage(board: Board, organisation: Organisation) -> None:
    board.process.kill()
    organisation.wait_for_log("[2-9] reports will be sent .* later: it cannot be reached")
    state = ObserverState(organisation.directory)
    pending_reports = state.list_pending_reports(board.url)
    board.start()
    wait_until(
        "the outbox",
        lambda: pending_reports[-1] not in state.list_pending_reports(board.url),
        TIMEOUT_SECONDS,
    )
    log = organisation.log.read_text()
    run_count = organisation.count_logged_runs()
    received = organisation.get_feed(
        board.wait_for_model("the board's status", bool)
    ).window.runs_received
    pending_count = len(state.list_pending_reports(board.url))
    check_condition(
        received + pending_count + 1 >= run_count and "refused" not in log,  # 1 may be in flight
        f"{len(pending_reports)} reports were queued while the board was down, and all arrived",
    )


def check_private_suite(board: Board, organisation: Organisation) -> None:
    cases = [{"id": f"secret-{n}", "prompt": f"Secret question {n}"} for n in range(400)]
    suite = organisation.provider.write_suite(organisation.directory / "private", cases)
    run_modeltap(*organisation.observe_arguments, "--private-suite", suite, "--once")
    model = board.wait_for_model(
        "a private feed", lambda m: "private" in {f.source for f in m.feeds}
    )
    feed = organisation.get_feed(model, "private")
    count = feed.window.samples_received
    check_condition(
        feed.figures
        and all(f.noise for f in feed.figures)
        and ObserverState(organisation.directory).get_spent_budget() > 0,
        f"a private suite of 400 spends privacy budget, and its noisy count is {count}",
    )


def send_requests(subscriber: SubscribedHub, random: Random, calls: int) -> None:
    for _ in range(calls):
        messages = [{"role": "user", "content": traffic.generate_question(random).text}]
        body = json.dumps({"model": MODEL, "messages": messages}).encode()
        call = urllib.request.Request(subscriber.url, body, {"content-type": "application/json"})
        wait_until("the sidecar", lambda call=call: fetch_text(call), TIMEOUT_SECONDS)


def check_model_swap(
    board: Board, organisations: list[Organisation], subscriber: SubscribedHub
) -> None:
    alder, birch, cedar, damson, _ = organisations

    def swap_model(organisation: Organisation):
        organisation.provider.style = traffic.CHATTY
        organisation.wait_for_state("CHANGED")
        return organisation.wait_for_runs(SETTLING_RUNS)

    def is_changed_without_alert(model, changed: int) -> bool:
        return len(model.changed) == changed and not board.get_status().history

    forger = Forger(board)
    reasons = forger.collect_rejection_reasons()
    expected = ["unsigned", "replayed", "oversized", "future_dated", "too_frequent"]
    check_condition(reasons == expected, f"invalid reports are rejected: {reasons}")
    forger.send_forged_reports(changed=False)
    check_condition(
        is_changed_without_alert(swap_model(alder), 1),
        "one observer detects a swap, and no alert is raised",
    )

    forger.send_forged_reports(changed=True)
    model = alder.wait_for_runs(1)
    forged = [f for f in model.feeds if f.observer == forger.pseudonym and f.state == "CHANGED"]
    check_condition(
        len(forged) == 2 * KEY_COUNT,
        f"{len(forged)} forged feeds agree, claiming {CLAIMED_SAMPLE_COUNT:,}",
    )
    check_condition(is_changed_without_alert(model, 2), f"they count as one vote: {model.summary}")

    forger.send_forged_reports(changed=False)
    birch.wait_for_runs(SETTLING_RUNS)  # prevents backdating its vote to the forger's
    check_condition(
        is_changed_without_alert(swap_model(birch), 2),
        "two observers detect it, and no alert is raised",
    )

    random = Random(0)
    send_requests(subscriber, random, 400)
    subscriber.provider.style = traffic.CHATTY
    send_requests(subscriber, random, 200)
    finding = subscriber.wait_for_finding(
        lambda f: f["elsewhere"] and f["elsewhere"]["organisations"] == 2
    )
    check_condition(
        not finding["elsewhere"]["alert"],
        "a subscribed hub's finding reports two organisations and no alert",
    )

    forger.send_forged_reports(changed=False)
    model = swap_model(cedar)
    (alert,) = board.get_status().history
    denials = [f for f in model.feeds if f.observer == forger.pseudonym and f.state == "STEADY"]
    check_condition(model.status == "ALERT" and alert.organisations == 3, f"three: {model.summary}")
    check_condition(
        len(denials) == 2 * KEY_COUNT and forger.pseudonym not in alert.observers,
        f"though the forger's {len(denials)} feeds deny it",
    )

    expected_text = "Three other organisations see this too"
    finding = subscriber.wait_for_finding(lambda f: f["elsewhere"] and f["elsewhere"]["alert"])
    check_condition(expected_text in finding["summary"], f"the hub's API: {finding['summary']}")
    wait_until(
        "the hub's log", lambda: expected_text in subscriber.log.read_text(), TIMEOUT_SECONDS
    )
    check_condition(
        expected_text in fetch_text(subscriber.admin),
        "the hub's log and status page have the same text",
    )

    model = swap_model(damson)
    check_condition(
        [(entry.id, entry.organisations) for entry in board.get_status().history]
        == [(alert.id, 4)],
        "a fourth joins the same alert",
    )
    check_condition(
        expected_text in subscriber.wait_for_finding()["summary"],
        "the fourth owns the hub, so the count of others is still three",
    )


def check_simulated_year() -> None:
    steady = simulate_steady_year()
    check_condition(
        not steady.alerts and steady.partial and steady.empty,
        f"a simulated steady year raises no alert in {steady.reports:,} reports, "
        f"{steady.partial:,} of them partial and {steady.empty:,} empty",
    )
    check_condition(
        len(simulate_steady_year(days=10, swap_on_day=5).alerts) == 1,
        "a simulation with a swap raises one alert",
    )


def main() -> None:
    directory = create_output_directory("e2e-board")
    with ExitStack() as stack:
        board = Board(directory, stack)
        board.start()
        organisations = [Organisation(name, directory, board, stack) for name in NAMES]
        check_admission(board, organisations)
        check_censored_runs(board, organisations[4])
        check_stale_observer(board, organisations[4])
        check_board_outage(board, organisations[3])
        check_private_suite(board, organisations[4])
        check_model_swap(board, organisations, SubscribedHub(organisations[3], board, stack))
    check_simulated_year()


if __name__ == "__main__":
    main()
