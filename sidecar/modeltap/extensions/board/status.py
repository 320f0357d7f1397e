"""The document at `/v1/weather`. Times are seconds since 1970.

An organisation's name appears only with its consent, and only in `members`.
"""

from typing import Literal

from msgspec import Struct

VERSION = 1
PATH = "/v1/weather"
QUORUM = 3  # organisations

# STABLE requires a quorum of watching organisations, none of which detects a change.
type ModelStatus = Literal["ALERT", "UNCONFIRMED", "STABLE", "CANNOT_ALERT", "STALE"]
# CENSORED is a feed that reports on time, with too few responses to evaluate.
type FeedStatus = Literal["CHANGED", "STEADY", "LEARNING", "CENSORED", "STALE"]
type AlertKind = Literal["change", "failures"]
type Outcome = Literal["returned", "accepted", "unobserved"]


class Window(Struct, frozen=True, kw_only=True):
    """Totals of the runs that started between `start` and `end`."""

    start: float
    end: float
    runs_expected: int = 0  # according to each feed's cadence
    runs_received: int = 0
    samples_expected: int = 0
    samples_attempted: int = 0
    samples_received: int = 0
    censored: dict[str, int] = {}  # missing samples by cause; "no_report" for missing runs


class Figure(Struct, frozen=True, kw_only=True):
    """A mean over the feed's window."""

    name: str
    value: float
    count: int  # number of responses
    noise: float = 0  # the standard deviation added for privacy


class Feed(Struct, frozen=True, kw_only=True):
    observer: str  # a pseudonym, unique per (organisation, model)
    source: str  # "public" or "private"
    suite_version: str
    state: FeedStatus
    reason: str
    failing: bool = False  # its failure rate is elevated
    changed_since: float | None = None
    baseline_since: float | None = None
    cadence: float
    last_run: float
    stale_at: float
    resolved: tuple[str, ...] = ()
    window: Window
    figures: tuple[Figure, ...] = ()


class Alert(Struct, frozen=True, kw_only=True):
    id: str
    kind: AlertKind
    provider: str
    model: str
    began: float  # start of the run by which two organisations had detected it
    raised: float  # start of the run that completed the quorum
    ended: float | None = None
    outcome: Outcome | None = None
    organisations: int  # peak number in agreement
    observers: tuple[str, ...] = ()  # their pseudonyms


class Model(Struct, frozen=True, kw_only=True):
    provider: str
    model: str
    status: ModelStatus
    summary: str
    # Organisations, each counted once.
    live: int = 0
    watching: int = 0  # live, with a baseline and enough responses
    changed: tuple[str, ...] = ()  # pseudonyms of those that detect a change
    failing: tuple[str, ...] = ()  # pseudonyms of those with an elevated failure rate
    alerts: tuple[Alert, ...] = ()  # open alerts only
    window: Window
    feeds: tuple[Feed, ...] = ()


class BoardStatus(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    time: float
    quorum: int = QUORUM
    organisations: int = 0  # admitted
    members: tuple[str, ...] = ()
    models: tuple[Model, ...] = ()
    history: tuple[Alert, ...] = ()  # open or ended, the newest first
