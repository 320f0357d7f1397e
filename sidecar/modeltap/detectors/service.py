"""`service`: speed, the error rate or the finish reasons have changed.

ADWIN (Bifet and Gavaldà, 2007) detects a shift in a mean. Shifts under `min_effect` are ignored.
"""

import math
from functools import cached_property
from statistics import fmean
from typing import ClassVar

import numpy as np
from msgspec import Struct, field

from modeltap.detectors.base import Detector, DetectorSpec, Verdicts, get_example_trace_ids
from modeltap.detectors.requested_backends import RequestedBackends
from modeltap.records import CLIENT_DISCONNECTED, Cause, Change, MetricDelta, Observation
from modeltap.util.lazy_imports import defer_nested_imports

with defer_nested_imports():  # or river loads scipy.stats, which takes 1 s and 60 MB
    import river.drift

    ADWIN = river.drift.ADWIN

MAX_VALUES = 2000  # with fewer, errors that go from 1% to 10% are often missed
MIN_VALUES = 15  # on each side of a change
CHECK_INTERVAL = 16
CHECKS_PER_DRIFT = 8  # ADWIN signals once, often before the size of a shift can be estimated


class Excursion(Struct):
    """A period in which the mean differs from `baseline`."""

    baseline: float = field(name="usual")
    began: float
    count: int  # of the values since `began`
    total: float
    max_shift: float = field(default=0, name="move")  # of their mean from `baseline`, signed
    is_requested: bool = False  # `requested_backend` changed with it


class Level(Detector, dict=True):
    """One signal. ADWIN's state cannot be stored, so it is rebuilt from `values`."""

    name: ClassVar[str]
    label: ClassVar[str]
    min_effect: ClassVar[float]  # the smallest shift that is reported
    recovery_count: ClassVar[int]  # values that are averaged to detect a return
    default_cause: ClassVar[Cause] = "provider"

    values: list[float] = []  # since the last shift
    times: list[float] = []
    count: int = 0
    remaining_checks: int = field(default=0, name="suspicion")
    excursion: Excursion | None = None
    requested_backends: RequestedBackends = field(default_factory=RequestedBackends)

    def get_value(self, observation: Observation) -> float | None:
        raise NotImplementedError

    def convert_to_units(self, level: float) -> float:
        return level

    def format_value(self, amount: float) -> str:
        raise NotImplementedError

    def update_state(self, observation: Observation, alarm_rate: float) -> Verdicts:
        if (value := self.get_value(observation)) is None:
            return
        self._adwin.update(value)
        self._append(value, observation)
        if self.excursion:
            self.excursion.count += 1
            self.excursion.total += value
        elif self._adwin.drift_detected:
            self.remaining_checks = CHECKS_PER_DRIFT
        if self.count % CHECK_INTERVAL == 0:
            if self.remaining_checks and len(self.values) >= 2 * MIN_VALUES:
                self._test_for_shift()
            if self.excursion:
                yield from self._track_excursion(self.excursion, observation)
            if len(self.values) >= MAX_VALUES:
                self._keep_last(MAX_VALUES // 2)

    def reset_baseline(self) -> None:
        self.excursion = None
        self._keep_last(self.recovery_count)

    def _test_for_shift(self) -> None:
        self.remaining_checks -= 1
        split = _find_change_point(self.values)
        baseline, recent = fmean(self.values[:split]), self.values[split:]
        shift = abs(fmean(recent) - baseline)
        if shift >= self.min_effect + self._compute_explained_shift(split):
            self.excursion = Excursion(baseline, self.times[split], len(recent), math.fsum(recent))
            self.excursion.is_requested = self.requested_backends.has_changed(len(recent))
            self.remaining_checks = 0
        if shift >= self.min_effect and not self.remaining_checks:  # reported or explained
            self._keep_last(len(recent))

    def _track_excursion(self, excursion: Excursion, observation: Observation) -> Verdicts:
        shift = excursion.total / excursion.count - excursion.baseline
        if abs(shift) > abs(excursion.max_shift):
            excursion.max_shift = shift
            before, after = (
                self.convert_to_units(excursion.baseline),
                self.convert_to_units(excursion.baseline + shift),
            )
            levels = " to ".join(map(self.format_value, (before, after)))
            yield Change(
                cause=_get_cause(excursion, observation) or self.default_cause,
                began=excursion.began,
                responses=excursion.count,
                what=f"{self.label} went from {levels}",
                moved=(MetricDelta(self.name, before, after),),
                examples=get_example_trace_ids(observation),
            )
        elif excursion.count >= self.recovery_count:
            recent_shift = fmean(self.values[-self.recovery_count :]) - excursion.baseline
            if recent_shift * math.copysign(1, excursion.max_shift) < self.min_effect / 4:
                self.excursion = None
                self._keep_last(self.recovery_count // 2)
                yield "returned"
        if self.excursion and excursion.is_requested and excursion.count >= self.recovery_count:
            self.reset_baseline()
            yield "learned"

    def _compute_explained_shift(self, split: int) -> float:
        """Return the largest shift at index `split` that a change in the calls can explain."""
        return 0

    def _append(self, value: float, observation: Observation) -> None:
        self.values.append(value)
        self.times.append(observation.time)
        self.requested_backends.add_call(observation)
        self.count += 1

    def _keep_last(self, count: int) -> None:
        del self.values[:-count], self.times[:-count]
        vars(self).pop("_adwin", None)

    @cached_property
    def _adwin(self) -> river.drift.ADWIN:
        adwin = ADWIN(delta=1e-4, clock=CHECK_INTERVAL)
        for value in self.values:
            adwin.update(value)
        return adwin


class ErrorRate(Level):
    spec = DetectorSpec(name="errors", kind="service", pinned_calls="include", reads_errors=True)

    name, label = "error_rate", "the error rate"
    min_effect, recovery_count = 0.05, 200

    def get_value(self, observation: Observation) -> float | None:
        return None if observation.error == CLIENT_DISCONNECTED else float(bool(observation.error))

    def format_value(self, amount: float) -> str:
        return f"{amount:.0%}"


class EarlyStopRate(ErrorRate):
    """For calls without content. The requests are unknown, so they may be the cause."""

    spec = DetectorSpec(name="finish_reasons", kind="service")

    name, label = "early_stop_rate", "the share of answers that were cut off or filtered"
    default_cause = "unclear"

    def get_value(self, observation: Observation) -> float | None:
        return None if observation.stopped_early is None else float(observation.stopped_early)


class Latency(Level):
    """Levels are logarithms. `floor` is added first, so shifts of milliseconds are negligible."""

    min_effect, recovery_count = math.log(1.5), 100
    floor: ClassVar[float] = 0.2

    def compute_level(self, seconds: float) -> float | None:
        return math.log(seconds + self.floor) if 0 <= seconds < math.inf else None

    def convert_to_units(self, level: float) -> float:
        return max(math.exp(level) - self.floor, 0)

    def format_value(self, amount: float) -> str:
        return f"{amount:.2f} s" if amount >= 0.1 else f"{amount * 1000:.0f} ms"


class FirstChunk(Latency):
    spec = DetectorSpec(name="first_chunk", kind="service")

    name, label = "time_to_first_chunk", "the time to the first chunk"

    def get_value(self, observation: Observation) -> float | None:
        if observation.error or observation.time_to_first_chunk is None:
            return None
        return self.compute_level(observation.time_to_first_chunk)


class Pace(Latency):
    """Duration normalised to 100 output tokens, assuming a fixed overhead of 100 tokens."""

    spec = DetectorSpec(name="pace", kind="service")

    name, label = "pace", "the time for a 100-token answer"

    lengths: list[float] = []  # the logarithm of each value's token count

    def get_value(self, observation: Observation) -> float | None:
        if not (observation.reply or observation.output_tokens) or observation.duration is None:
            return None
        return self.compute_level(
            observation.duration * 200 / (100 + _count_output_tokens(observation))
        )

    def _compute_explained_shift(self, split: int) -> float:
        """For any true overhead, the shift in `lengths` bounds its effect on the level."""
        return abs(fmean(self.lengths[split:]) - fmean(self.lengths[:split]))

    def _append(self, value: float, observation: Observation) -> None:
        super()._append(value, observation)
        self.lengths.append(math.log1p(_count_output_tokens(observation)))

    def _keep_last(self, count: int) -> None:
        super()._keep_last(count)
        del self.lengths[:-count]


def _get_cause(excursion: Excursion, observation: Observation) -> Cause | None:
    if excursion.is_requested:
        return "app"
    return "gateway" if observation.fell_back else None


def _count_output_tokens(observation: Observation) -> float:
    return max(
        observation.output_tokens
        or (observation.reply.shape.chars / 4 if observation.reply else 0),
        0,
    )


def _find_change_point(values: list[float]) -> int:
    """Return the index at which a single step explains the most variance."""
    total = len(values)
    splits = np.arange(MIN_VALUES, total - MIN_VALUES + 1)
    sums = np.cumsum(np.subtract(values, np.mean(values)))[splits - 1]
    return int(splits[np.argmax(sums**2 / (splits * (total - splits)))])
