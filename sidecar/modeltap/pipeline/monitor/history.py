"""A stream's history as binned sums, from which the status page plots before and after.

Those bins are sized by call count, not time, so low-volume streams are equally precise. The same
calls are also summed by period, for `history_archive`. No bin or container is mutated in place: a
shallow copy of a `History` can be read on another thread, and so can its tracker's `deploys`.
"""

import operator
import struct
from collections import Counter
from collections.abc import Iterable, Sequence
from compression import zstd
from itertools import groupby, pairwise

from msgspec import Struct, field, msgpack, structs
from xxhash import xxh32_intdigest

from modeltap.detectors.service import ErrorRate, FirstChunk, Latency, Pace
from modeltap.features.signals import NOT_APPLICABLE, SIGNALS, Ratio, Signal, add_signal_ratios
from modeltap.features.statistics import STATISTICS
from modeltap.pipeline.monitor.deploys import DeployTracker
from modeltap.records import Observation

BIN_CALLS, RECENT_BINS = 8, 48  # enough to include the start of most changes
OLDER_CALLS, OLDER_SECONDS, OLDER_BINS = 32, 120, 32  # merged up to OLDER_SECONDS a bin
SIDE_BINS = 24  # on each side of an open finding's change point
MAX_NAMES = 12  # most common names kept per kind and bin
PERIOD_SECONDS = 300
MAX_LATE_SECONDS = 86400  # a call that is later than this starts a period: the clock was reset
# The kinds of name that a bin counts, other than `tool`, and the field of `Observation` for each.
NAME_FIELDS = {
    "response_model": "response_model",
    "fingerprints": "fingerprint",
    "backend": "backend",
    "pinned_to": "pinned_to",
    "error": "error",
}


class Duration(Latency):
    """Plotted only: it depends on response length, so no detector monitors it."""

    name, label = "duration", "the time for a call"

    def get_value(self, observation: Observation) -> float | None:
        return (
            None
            if observation.error or observation.duration is None
            else self.compute_level(observation.duration)
        )


def _measure_count(count: int | None) -> Ratio:
    return NOT_APPLICABLE if count is None else (count, 1)


# Plotted only: Prometheus has counters of usage.
USAGE_SIGNALS = (
    Signal(
        "input_tokens",
        "input tokens per call",
        lambda call: _measure_count(call.token_counts.total_input if call.token_counts else None),
        "{:,.0f}".format,
    ),
    Signal(
        "output_tokens",
        "output tokens per call",
        lambda call: _measure_count(call.output_tokens),
        "{:,.0f}".format,
    ),
)
LEVELS = Duration(), Pace(), FirstChunk(), ErrorRate()
_COLUMNS = [*(statistic.name for statistic in STATISTICS), *(level.name for level in LEVELS)]
LAYOUT = xxh32_intdigest(" ".join(_COLUMNS).encode())
_SUMS = struct.Struct(f"{2 * len(_COLUMNS)}d")
_RATIOS = [statistic.ratio for statistic in STATISTICS]
_BIN_SIGNALS = SIGNALS + USAGE_SIGNALS
_get_names = operator.attrgetter(*NAME_FIELDS.values())

type Names = dict[str, dict[str, int]]  # calls by `tool` and each of NAME_FIELDS


class Bin(Struct, frozen=True, array_like=True, gc=False):
    """Aggregates of consecutive calls."""

    first: float
    last: float
    calls: int
    answers: int
    sums: bytes  # a numerator and a denominator for each column
    names: Names
    signals: dict[str, Ratio] = {}  # by name, so that signals can be added

    @staticmethod
    def from_observations(calls: Sequence[Observation]) -> Bin:
        replies = [call.reply for call in calls if call.reply]
        rows = [[x for ratio in _RATIOS for x in ratio(reply.shape)] for reply in replies]
        sums = [*_sum_columns(rows or [[0.0] * 2 * len(_RATIOS)])]
        for level in LEVELS:
            values = [value for call in calls if (value := level.get_value(call)) is not None]
            sums += sum(values), len(values)
        names: Names = {}
        for row, count in Counter(map(_get_names, calls)).items():
            for kind, name in zip(NAME_FIELDS, row, strict=True):
                if name:
                    _add_name(names, kind, name, count)
        for reply in replies:
            for tool in filter(None, dict.fromkeys(reply.tools)):
                _add_name(names, "tool", tool, 1)
        signals: dict[str, Ratio] = {}
        for call in calls:
            add_signal_ratios(signals, call, _BIN_SIGNALS)
        times = [call.time for call in calls]
        counts = len(calls), len(replies)
        return Bin(min(times), max(times), *counts, _SUMS.pack(*sums), _trim_names(names), signals)

    @staticmethod
    def from_bins(bins: Sequence[Bin]) -> Bin:
        if len(bins) == 1:
            return bins[0]
        names: Names = {}
        signals: dict[str, Ratio] = {}
        for part in bins:
            for kind, counts in part.names.items():
                for name, count in counts.items():
                    _add_name(names, kind, name, count)
            for name, ratio in part.signals.items():
                total = signals.get(name)
                signals[name] = (total[0] + ratio[0], total[1] + ratio[1]) if total else ratio
        firsts, lasts, calls, answers, sums, *_ = zip(*map(structs.astuple, bins), strict=True)
        packed = _SUMS.pack(*_sum_columns([*map(_SUMS.unpack, sums)]))
        return Bin(
            min(firsts), max(lasts), sum(calls), sum(answers), packed, _trim_names(names), signals
        )

    def __add__(self, other: Bin) -> Bin:
        return Bin.from_bins((self, other))

    def get_ratio(self, column: str) -> tuple[float, float]:
        sums, index = memoryview(self.sums).cast("d"), 2 * _COLUMNS.index(column)
        return sums[index], sums[index + 1]

    def get_signal_ratio(self, name: str) -> Ratio:
        return self.signals.get(name, NOT_APPLICABLE)


class Episode(Struct, frozen=True):
    """The bins around a change. `before` is fixed, and the bins of `after` grow."""

    began: float
    before: tuple[Bin, ...]
    after: tuple[Bin, ...]
    bin_calls: int = BIN_CALLS

    def with_bin(self, new: Bin) -> Episode:
        after, size = self.after, self.bin_calls
        if after and after[-1].calls < size:
            after = (*after[:-1], after[-1] + new)
        elif len(after) < SIDE_BINS:
            after = (*after, new)
        else:
            after, size = _merge_bins((*after, new), 2 * size), 2 * size
        return Episode(self.began, self.before, after, size)


class History(Struct):
    layout: int = LAYOUT
    older: tuple[Bin, ...] = ()  # `older` and `recent` are oldest first
    recent: tuple[Bin, ...] = ()
    pending: tuple[Observation, ...] = ()  # too few for a bin
    episodes: dict[str, Episode] = {}  # of each detector's open finding
    closed_episodes: dict[str, Episode] = {}  # this and `completed` are for the archive to collect
    completed: tuple[Bin, ...] = ()
    period: Bin | None = None  # the calls of the current period, without `pending`
    deploy_tracker: DeployTracker = field(default_factory=DeployTracker)

    def __post_init__(self) -> None:
        if self.layout != LAYOUT:  # stored with a different set of statistics
            self.layout, self.older, self.recent, self.episodes = LAYOUT, (), (), {}
            self.closed_episodes, self.completed, self.period = {}, (), None

    @staticmethod
    def decode_compressed(blob: bytes) -> History:
        return msgpack.decode(zstd.decompress(blob), type=History)

    def encode_compressed(self) -> bytes:
        return zstd.compress(msgpack.encode(self), level=1)

    def add(self, observation: Observation) -> None:
        self.deploy_tracker.add_call(observation)
        reply = observation.reply and structs.replace(observation.reply, sketch=b"")
        request = observation.request and structs.replace(
            observation.request,
            setup=b"",
            question=b"",
            undated_question=b"",
            inputs=b"",
            templates=b"",
        )
        self.pending += (structs.replace(observation, request=request, reply=reply),)
        if len(self.pending) >= BIN_CALLS:
            self._flush_pending()

    def open_episode(self, detector: str, began: float) -> None:
        """Retain the bins before `began` while the finding of `detector` is open."""
        if detector not in self.episodes or self.episodes[detector].began != began:
            self._flush_pending()
            self.episodes = self.episodes | {detector: self._split_at(began)}

    def close_episode(self, detector: str) -> None:
        if episode := self.episodes.get(detector):
            self.closed_episodes = self.closed_episodes | {detector: episode}
            self.episodes = {name: e for name, e in self.episodes.items() if name != detector}

    def get_episode(self, began: float) -> Episode:
        """Return the episode at `began`, including pending calls."""
        stored = (*self.episodes.values(), *self.closed_episodes.values())
        episode = next((e for e in stored if e.began == began), None) or self._split_at(began)
        pending = [observation for observation in self.pending if observation.time >= began]
        return episode.with_bin(Bin.from_observations(pending)) if pending else episode

    def get_recent_bins(self) -> tuple[Bin, ...]:
        """Return the bins of about the last 100 calls."""
        return self.recent[-(96 // BIN_CALLS) :] + (
            (Bin.from_observations(self.pending),) if self.pending else ()
        )

    def get_call_bins(self) -> list[Bin]:
        """Return the bins that are sized by call count, and one for each pending call."""
        return [*self.older, *self.recent, *(Bin.from_observations([c]) for c in self.pending)]

    def get_open_periods(self) -> list[Bin]:
        """Return the calls that the archive does not have yet, by period."""
        return [*self.completed, *filter(None, [self.period]), *self._split_pending()]

    def _split_pending(self) -> list[Bin]:
        groups = groupby(self.pending, lambda call: call.time // PERIOD_SECONDS)
        return [Bin.from_observations([*calls]) for _, calls in groups]

    def _add_to_period(self, new: Bin) -> None:
        """A late call is counted in the current period."""
        if not (period := self.period):
            self.period = new
        elif (
            new.last // PERIOD_SECONDS > period.last // PERIOD_SECONDS
            or new.last < period.last - MAX_LATE_SECONDS
        ):
            self.completed, self.period = (*self.completed, period), new
        else:
            self.period = period + new

    def _flush_pending(self) -> None:
        if not self.pending:
            return
        parts, self.pending = self._split_pending(), ()
        for part in parts:
            self._add_to_period(part)
        new = Bin.from_bins(parts)
        self.episodes = {name: episode.with_bin(new) for name, episode in self.episodes.items()}
        self.recent += (new,)
        if len(self.recent) > RECENT_BINS:
            self._move_to_older(self.recent[0])
            self.recent = self.recent[1:]

    def _move_to_older(self, old: Bin) -> None:
        """Short bins are merged only to make room, so that a young stream keeps its resolution."""
        older = [*self.older, old]
        if self.older and self.older[-1].calls < OLDER_CALLS:
            older[-2:] = [self.older[-1] + old]
        elif len(older) > OLDER_BINS:
            spans = [right.last - left.first for left, right in pairwise(older)]
            if (min_span := min(spans)) < OLDER_SECONDS:
                index = spans.index(min_span)
                older[index : index + 2] = [older[index] + older[index + 1]]
        self.older = tuple(older[-OLDER_BINS:])

    def _split_at(self, began: float) -> Episode:
        """A bin that spans `began` is excluded from both sides."""
        bins = self.older + self.recent
        before, after = [b for b in bins if b.last < began], [b for b in bins if b.first >= began]
        size = _compute_bin_size(after)
        return Episode(
            began, _merge_bins(before, _compute_bin_size(before)), _merge_bins(after, size), size
        )


def group_bins(bins: Iterable[Bin], seconds: float) -> dict[int, Bin]:
    """Merge the bins that end in one interval of `seconds`. Keys count intervals from the epoch."""
    groups: dict[int, Bin] = {}
    for source_bin in bins:
        index = int(source_bin.last // seconds)
        groups[index] = groups[index] + source_bin if index in groups else source_bin
    return groups


def _compute_bin_size(bins: Iterable[Bin]) -> int:
    return max(BIN_CALLS, -(-sum(source_bin.calls for source_bin in bins) // SIDE_BINS))


def _merge_bins(bins: Iterable[Bin], calls: int) -> tuple[Bin, ...]:
    """Merge adjacent bins until each but the last has at least `calls` calls."""
    groups: list[Bin] = []
    for source_bin in bins:
        groups.append(
            groups.pop() + source_bin if groups and groups[-1].calls < calls else source_bin
        )
    return tuple(groups)


def _sum_columns(rows: Sequence[Sequence[float]]) -> Iterable[float]:
    if len(rows) == 2:  # the usual merge, at a third of the cost
        return map(operator.add, *rows, strict=True)
    return rows[0] if len(rows) == 1 else map(sum, zip(*rows, strict=True))


def _add_name(names: Names, kind: str, name: str, count: int) -> None:
    counts = names.setdefault(kind, {})
    counts[name] = counts.get(name, 0) + count


def _trim_names(names: Names) -> Names:
    for kind, counts in names.items():
        if len(counts) > MAX_NAMES:
            names[kind] = dict(Counter(counts).most_common(MAX_NAMES))
    return names
