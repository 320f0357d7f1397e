"""Validates reports and updates feeds and alerts. The current time is always a parameter."""

import hmac
import logging
from collections.abc import Sequence
from dataclasses import dataclass

from modeltap.extensions.board import agreement, observer_registry
from modeltap.extensions.board.aggregates import summarize_report
from modeltap.extensions.board.database import BoardDatabase
from modeltap.extensions.board.feed_state import FeedHistory, FeedState
from modeltap.extensions.board.report import (
    DAY,
    HOUR,
    MAX_AGE_SECONDS,
    Receipt,
    RefusedError,
    Report,
    verify_envelope,
)
from modeltap.records.errors import InputError

log = logging.getLogger(__name__)

MAX_CLOCK_SKEW_SECONDS = 300
MAX_FEEDS = 32  # per organisation
# Of runs and idle feeds; it exceeds MAX_AGE_SECONDS, so every replay is detected.
RETENTION_SECONDS = 30 * DAY


@dataclass(frozen=True, kw_only=True)
class EvaluatorConfig:
    addresses: Sequence[str] = ()  # the board URLs that reports may be signed for
    min_interval: float = 600  # seconds between a feed's runs
    grace: float = 6 * HOUR  # seconds by which a run may be late


class ReportEvaluator:
    def __init__(self, db: BoardDatabase, config: EvaluatorConfig) -> None:
        self.db, self.config = db, config

    def receive_envelope(self, envelope: bytes, now: float) -> Receipt:
        return self.submit_report(*verify_envelope(envelope), now)

    def submit_report(self, key: str, report: Report, now: float) -> Receipt:
        """Apply `report`, whose signature by `key` the caller has verified."""
        with self.db.open_transaction():
            if not (organisation := observer_registry.get_organisation(self.db, key)):
                raise RefusedError("unknown_observer", "the key is not admitted to this board")
            feeds = self.db.list_feeds(report.provider, report.model)
            feed_id = self._compute_hmac(
                key, report.provider, report.model, report.source, report.suite_hash
            )
            self._validate_report(report, feed_id, now)
            if not (
                feed := next((candidate for candidate in feeds if candidate.id == feed_id), None)
            ):
                feeds.append(feed := self._create_feed(feed_id, key, organisation, report))
            history = self.db.get_history(feed)
            feed.apply_report(report, history)
            self._update_alerts(report.provider, report.model, feeds, now)
            self.db.put_history(feed, history)
            self.db.put_run(feed, summarize_report(report))
        return Receipt(self.get_pseudonym(feed))

    def accept_change(self, provider: str, model: str, now: float) -> int:
        """Reset the baseline of each feed that has an open change. Return the number of feeds."""
        with self.db.open_transaction():
            feeds = self.db.list_feeds(provider, model)
            if not (changed := [feed for feed in feeds if feed.get_open_episodes("change")]):
                raise InputError(f"no feed sees a change in {model!r} of {provider!r}")
            for feed in changed:
                history = self.db.get_history(feed)
                feed.end_episodes("change", now, "accepted")
                feed.learned, feed.baseline_since = 0, None
                self.db.put_history(feed, FeedHistory(failure_rates=history.failure_rates))
            self._update_alerts(provider, model, feeds, now)
        return len(changed)

    def expire_state(self, now: float) -> None:
        """Delete expired feeds, runs and alerts, and end unobserved alerts."""
        with self.db.open_transaction():
            for feed in self.db.list_feeds():
                if feed.last_run < now - RETENTION_SECONDS:
                    self.db.delete_feed(feed)
            for model in {(a.provider, a.model) for a in self.db.list_alerts() if a.ended is None}:
                self._update_alerts(*model, self.db.list_feeds(*model), now)
            self.db.delete_expired(now - RETENTION_SECONDS)

    def get_pseudonym(self, feed: FeedState) -> str:
        return self._compute_hmac(feed.organisation, feed.provider, feed.model)[:10]

    def _validate_report(self, report: Report, feed_id: str, now: float) -> None:
        min_interval = self.config.min_interval
        if report.board not in self.config.addresses:
            addresses = " or ".join(self.config.addresses)
            raise RefusedError("wrong_board", f"report.board must be {addresses}")
        if (skew_seconds := report.finished - now) > MAX_CLOCK_SKEW_SECONDS:
            raise RefusedError(
                "future_dated", f"report.finished is {skew_seconds:,.0f} s in the future"
            )
        if report.started < now - MAX_AGE_SECONDS:
            raise RefusedError(
                "too_old", f"report.started is over {MAX_AGE_SECONDS // DAY} days ago"
            )
        intervals = [
            abs(run.started - report.started)
            for run in self.db.list_runs(
                feed_id, report.started - min_interval, report.started + min_interval
            )
        ]
        if 0 in intervals:
            raise RefusedError("replayed", "a report for this run is already stored")
        if min([report.cadence, *intervals]) < min_interval:
            raise RefusedError("too_frequent", f"runs must be at least {min_interval:g} s apart")

    def _create_feed(self, feed_id: str, key: str, organisation: str, report: Report) -> FeedState:
        if self.db.count_feeds(organisation) >= MAX_FEEDS:
            raise RefusedError("too_many_feeds", f"an organisation has at most {MAX_FEEDS} feeds")
        return FeedState(
            id=feed_id,
            key=key,
            organisation=organisation,
            provider=report.provider,
            model=report.model,
            source=report.source,
            first_run=report.started,
        )

    def _update_alerts(self, provider: str, model: str, feeds: list[FeedState], now: float) -> None:
        alerts = self.db.list_alerts(provider, model)
        grace = self.config.grace
        for alert in agreement.update_alerts(
            feeds, alerts, now=now, grace=grace, get_pseudonym=self.get_pseudonym
        ):
            self.db.put_alert(alert)
            log.info(
                "%s alert %s on %s %s, by %d organisations: %s",
                *(alert.kind, alert.id, provider, model, alert.organisations),
                alert.outcome or "open",
            )
        for feed in feeds:
            self.db.put_feed(feed)

    def _compute_hmac(self, *parts: str) -> str:
        return hmac.new(self.db.secret.encode(), "\n".join(parts).encode(), "sha256").hexdigest()
