"""Derives a model's alerts from its feeds' episodes. Votes are counted per organisation."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, get_args

from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from modeltap.extensions.board.feed_state import Episode, FeedState
from modeltap.extensions.board.report import DAY
from modeltap.extensions.board.status import QUORUM, Alert, AlertKind, Outcome

AGREEMENT_WINDOW_SECONDS = 2 * DAY  # allows for a gradual rollout and a late daily run
# The count that keeps an alert open, so that no single organisation can prolong or end it.
MIN_SUSTAINING_ORGANISATIONS = QUORUM - 1


class Vote(NamedTuple):
    feed: FeedState
    episode: Episode

    @property
    def expires(self) -> float:
        return min(self.episode.ended or math.inf, self.episode.began + AGREEMENT_WINDOW_SECONDS)


def update_alerts(
    feeds: Sequence[FeedState],
    alerts: Sequence[Alert],
    *,
    now: float,
    grace: float,
    get_pseudonym: Callable[[FeedState], str],
) -> list[Alert]:
    """Return the new and changed alerts, and set `alert` on each episode that counts for one."""
    votes = [Vote(feed, episode) for feed in feeds for episode in feed.episodes]
    all_alerts, extended_ids = list(alerts), set()
    for kind in get_args(AlertKind.__value__):
        unassigned = [
            vote for vote in votes if vote.episode.kind == kind and not vote.episode.alert
        ]
        while True:
            for vote in unassigned:
                if alert := next(
                    (candidate for candidate in all_alerts if _matches_alert(vote, candidate)), None
                ):
                    vote.episode.alert = alert.id
                    extended_ids.add(alert.id)
            unassigned = [vote for vote in unassigned if not vote.episode.alert]
            if not (agreeing := _find_quorum(unassigned)):
                break
            all_alerts.append(new_alert := _build_alert(kind, agreeing))
            extended_ids.add(new_alert.id)
            for vote in agreeing:
                vote.episode.alert = new_alert.id
            unassigned = [vote for vote in unassigned if not vote.episode.alert]

    changed = []
    for alert in all_alerts:
        if alert.id in extended_ids or alert.outcome in (None, "unobserved"):
            alert_votes = [vote for vote in votes if vote.episode.alert == alert.id]
            observers = tuple(
                sorted({*alert.observers, *(get_pseudonym(vote.feed) for vote in alert_votes)})
            )
            ended, outcome = _compute_alert_end(alert_votes, now, grace) or (
                alert.ended or now,
                "unobserved",
            )
            updated = replace(
                alert,
                observers=observers,
                organisations=len(observers),
                ended=None if ended == math.inf else max(ended, alert.raised),
                outcome=outcome,
            )
            changed += [updated] if updated != alert else []
    return changed


def _matches_alert(vote: Vote, alert: Alert) -> bool:
    return (
        vote.episode.kind == alert.kind
        and alert.began <= vote.expires
        and vote.episode.after <= alert.raised + AGREEMENT_WINDOW_SECONDS
        and vote.episode.began <= (alert.ended or math.inf)
    )


def _find_quorum(votes: Sequence[Vote]) -> list[Vote]:
    """Return the earliest set of simultaneously active votes from QUORUM organisations."""
    edges = [(vote.episode.after, False, index) for index, vote in enumerate(votes)]
    edges += [(max(v.expires, v.episode.after), True, index) for index, v in enumerate(votes)]
    active_votes: dict[int, Vote] = {}
    for _, is_expiry, index in sorted(edges):
        if is_expiry:
            del active_votes[index]
            continue
        active_votes[index] = votes[index]
        if len({vote.feed.organisation for vote in active_votes.values()}) >= QUORUM:
            return list(active_votes.values())
    return []


def _build_alert(kind: AlertKind, votes: Sequence[Vote]) -> Alert:
    feed = votes[0].feed
    first_episodes: dict[str, Episode] = {}
    for vote in sorted(votes, key=lambda vote: vote.episode.raised):
        first_episodes.setdefault(vote.feed.organisation, vote.episode)
    raised = max(episode.raised for episode in first_episodes.values())
    identity = (
        f"{feed.provider} {feed.model} {kind} {[(v.feed.id, v.episode.raised) for v in votes]}"
    )
    return Alert(
        id=xxh3_64_hexdigest(identity.encode()),
        kind=kind,
        provider=feed.provider,
        model=feed.model,
        # The second earliest, so that no single organisation controls the start time.
        began=sorted(episode.began for episode in first_episodes.values())[1],
        raised=raised,
        organisations=len(first_episodes),
    )


def _compute_alert_end(
    votes: Sequence[Vote], now: float, grace: float
) -> tuple[float, Outcome | None] | None:
    """Return the time at which too few votes remained (infinity while open), and the outcome."""
    last_ends: dict[str, tuple[float, Outcome | None]] = {}
    for feed, episode in votes:
        unobserved_at = feed.compute_stale_time(grace) + AGREEMENT_WINDOW_SECONDS
        end: tuple[float, Outcome | None] = (math.inf, None)
        if episode.ended is not None:
            end = episode.ended, episode.outcome
        elif unobserved_at < now:
            end = unobserved_at, "unobserved"
        last_ends[feed.organisation] = max(
            end, last_ends.get(feed.organisation, end), key=lambda e: e[0]
        )
    ends = sorted(last_ends.values(), key=lambda end: end[0])
    return (
        ends[-MIN_SUSTAINING_ORGANISATIONS] if len(ends) >= MIN_SUSTAINING_ORGANISATIONS else None
    )
