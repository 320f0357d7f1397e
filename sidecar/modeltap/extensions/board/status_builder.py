"""Builds the board status document from the evaluator's stored state."""

from collections import defaultdict
from collections.abc import Sequence
from typing import get_args

from modeltap.extensions.board import aggregates, observer_registry
from modeltap.extensions.board.agreement import AGREEMENT_WINDOW_SECONDS
from modeltap.extensions.board.baseline import BASELINE_RUNS
from modeltap.extensions.board.evaluator import ReportEvaluator
from modeltap.extensions.board.feed_state import FeedState
from modeltap.extensions.board.status import (
    QUORUM,
    Alert,
    BoardStatus,
    Feed,
    FeedStatus,
    Model,
    ModelStatus,
)
from modeltap.reporting.plots.drawing import format_short_duration
from modeltap.util.text import format_count

MAX_HISTORY = 200


def build_board_status(evaluator: ReportEvaluator, now: float) -> BoardStatus:
    observers, alerts = observer_registry.list_observers(evaluator.db), evaluator.db.list_alerts()
    by_model = defaultdict[tuple[str, str], list[FeedState]](list)
    for feed in evaluator.db.list_feeds():
        by_model[feed.provider, feed.model].append(feed)
    open_alerts = [alert for alert in alerts if alert.ended is None]
    models = [
        _build_model(
            evaluator, feeds, [a for a in open_alerts if (a.provider, a.model) == name], now
        )
        for name, feeds in sorted(by_model.items())
    ]
    return BoardStatus(
        time=now,
        organisations=len({observer.organisation for observer in observers}),
        members=tuple(sorted({member.organisation for member in observers if member.named})),
        models=tuple(
            sorted(models, key=lambda m: (get_args(ModelStatus.__value__).index(m.status), -m.live))
        ),
        history=tuple(alerts[:MAX_HISTORY]),
    )


def _build_model(
    evaluator: ReportEvaluator, feed_states: Sequence[FeedState], alerts: list[Alert], now: float
) -> Model:
    feeds = [(feed_state, _build_feed(evaluator, feed_state, now)) for feed_state in feed_states]
    live = [(s, feed) for s, feed in feeds if feed.state != "STALE"]
    watching = {feed.observer for s, feed in live if s.judged and s.learned == BASELINE_RUNS}
    changed = {feed.observer for _, feed in live if feed.state == "CHANGED"}
    failing = {feed.observer for _, feed in live if feed.failing}
    status, summary = _classify_model(alerts, len(live), len(watching), len(changed), len(failing))
    # A private suite's counts are unbounded.
    public = [feed.window for _, feed in feeds if feed.source == "public"]
    return Model(
        provider=feed_states[0].provider,
        model=feed_states[0].model,
        status=status,
        summary=summary,
        live=len({feed.observer for _, feed in live}),
        watching=len(watching),
        changed=tuple(sorted(changed)),
        failing=tuple(sorted(failing)),
        alerts=tuple(alerts),
        window=aggregates.merge_windows(public, now - AGREEMENT_WINDOW_SECONDS, now),
        feeds=tuple(sorted((feed for _, feed in feeds), key=lambda feed: feed.observer)),
    )


def _classify_model(
    alerts: Sequence[Alert], live: int, watching: int, changed: int, failing: int
) -> tuple[ModelStatus, str]:
    failures = (
        f" Failures have risen for {format_count(failing, 'organisation')}." if failing else ""
    )
    change = (
        f" The answers have changed for {format_count(changed, 'organisation')}." if changed else ""
    )
    if agreed := [alert.organisations for alert in alerts if alert.kind == "change"]:
        return "ALERT", f"{agreed[0]} organisations agree that the answers have changed.{failures}"
    if alerts:
        return "ALERT", f"{alerts[0].organisations} organisations agree that calls fail.{change}"
    if not live:
        return "STALE", "The board cannot alert: no observer has reported on time."
    if watching < QUORUM:
        shortfall = f"it takes {QUORUM} organisations that are watching, and has {watching}"
        return "CANNOT_ALERT", f"The board cannot alert: {shortfall}.{change}{failures}"
    if changed or failing >= QUORUM:
        window = format_short_duration(AGREEMENT_WINDOW_SECONDS)
        requirement = f"No alert: that takes {QUORUM} that agree within {window}."
        return "UNCONFIRMED", f"{change}{failures} {requirement}".strip()
    return "STABLE", f"{watching} organisations are watching, and none sees a change.{failures}"


def _build_feed(evaluator: ReportEvaluator, feed_state: FeedState, now: float) -> Feed:
    runs = evaluator.db.list_runs(feed_state.id, now - AGREEMENT_WINDOW_SECONDS)
    stale_at, changes = (
        feed_state.compute_stale_time(evaluator.config.grace),
        feed_state.get_open_episodes("change"),
    )
    state, reason = _classify_feed(feed_state, now > stale_at, now)
    latest = runs[-1:] or evaluator.db.list_runs(feed_state.id, feed_state.last_run)
    if state != "STALE" and latest and (last := latest[0]).failures:
        causes = ", ".join(f"{count:,} {cause}" for cause, count in last.failures.items())
        reason += f" Its last run completed {last.completed:,} of {last.scheduled:,}: {causes}."
    return Feed(
        observer=evaluator.get_pseudonym(feed_state),
        source=feed_state.source,
        suite_version=feed_state.suite_version,
        state=state,
        reason=reason,
        failing=feed_state.failing and state != "STALE",
        changed_since=changes[-1].began if changes else None,
        baseline_since=feed_state.baseline_since,
        cadence=feed_state.cadence,
        last_run=feed_state.last_run,
        stale_at=stale_at,
        resolved=feed_state.resolved,
        window=aggregates.build_window(feed_state, runs, now - AGREEMENT_WINDOW_SECONDS, now),
        figures=aggregates.compute_figures(runs),
    )


def _classify_feed(feed: FeedState, stale: bool, now: float) -> tuple[FeedStatus, str]:
    if stale:
        idle_time, cadence = (
            format_short_duration(now - feed.last_run),
            format_short_duration(feed.cadence),
        )
        return "STALE", f"No run for {idle_time}, though one is due every {cadence}."
    if changes := feed.get_open_episodes("change"):
        return "CHANGED", changes[-1].description
    if not feed.judged:
        return "CENSORED", "Too few answers to judge."
    if feed.learned < BASELINE_RUNS:
        return (
            "LEARNING",
            f"It has {feed.learned} of the {BASELINE_RUNS} runs that make a baseline.",
        )
    return "STEADY", "No change from its baseline."
