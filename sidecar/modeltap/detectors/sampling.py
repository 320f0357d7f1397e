"""Tests whether a change of tail sampling can explain a change in a stream of spans.

A sampler that favours failed or slow calls raises their share by discarding other calls. It cannot
raise their number per second, which bounds its effect (Lee, 2009).
"""

import math

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from modeltap.records import Observation

MAX_CALLS, MIN_CALLS = 2000, 10  # retained in all, and needed on each side of a change
MAX_SAMPLING_RATIO = 0.6  # a smaller change of the call rate is not taken for sampling
SLOW_QUANTILE = 0.9
MIN_ENRICHMENT = 1.5  # the factor by which sampling raises the favoured calls' share, at least
RATE_TOLERANCE = 1.5  # the factor by which the estimate of their number per second may be wrong

type _Calls = NDArray[np.float64]  # a row of times, and a row of durations


class SamplingCheck(Struct):
    times: list[float] = []  # at the end of each call
    durations: list[float] = []  # infinite for a failed call

    def add_call(self, observation: Observation) -> None:
        duration = observation.duration or 0
        self.times.append(observation.time + duration)
        self.durations.append(math.inf if observation.error else duration)
        if len(self.times) >= MAX_CALLS:
            del self.times[: MAX_CALLS // 2], self.durations[: MAX_CALLS // 2]

    def explains_change(self, began: float, *, in_errors: bool) -> bool:
        """Test for a sampler of failed calls if `in_errors`, and otherwise of slow calls."""
        calls = np.array([self.times, self.durations])
        if not in_errors:
            calls = calls[:, np.isfinite(calls[1])]
        before, after = calls[:, calls[0] < began], calls[:, calls[0] >= began]
        if min(before.shape[1], after.shape[1]) < MIN_CALLS:
            return False
        latest = after[:, -_count_calls_at_new_rate(before, after) :]  # `began` may be too early
        return any(_is_biased_sample(before, side, in_errors) for side in (after, latest))


def _count_calls_at_new_rate(before: _Calls, after: _Calls) -> int:
    """Return the likeliest number of newest calls whose intervals have another mean."""
    intervals = np.diff(np.sort(after[0]))[::-1] + 1e-9
    counts = np.arange(1, len(intervals) + 1)
    ratios = intervals.cumsum() / counts / (_compute_median_interval(before) / math.log(2))
    log_likelihood_ratios = counts * (ratios - 1 - np.log(ratios))  # of exponential intervals
    return max(int(log_likelihood_ratios.argmax()) + 1, MIN_CALLS)


def _is_biased_sample(before: _Calls, after: _Calls, in_errors: bool) -> bool:
    """Return whether the side with the lower call rate can be a biased sample of the other."""
    full, sampled = sorted((before, after), key=_compute_median_interval)
    ratio = _compute_median_interval(full) / _compute_median_interval(sampled)
    threshold = math.inf if in_errors else np.quantile(full[1], SLOW_QUANTILE)
    count, share = np.sum(full[1] >= threshold), np.mean(sampled[1] >= threshold)
    min_share = MIN_ENRICHMENT * count / full.shape[1]
    max_share = RATE_TOLERANCE * (count + 2 * math.sqrt(count) + 2) / full.shape[1] / ratio
    max_share *= 1 + 2 / math.sqrt(sampled.shape[1])  # for the standard error of `ratio`
    if not in_errors:
        # A slowdown lowers a sequential client's rate too, but not its concurrency (Little's law).
        ratio *= float(np.median(sampled[1]) / (np.median(full[1]) + 1e-9))
    return bool(ratio <= MAX_SAMPLING_RATIO and min_share < share <= max_share)


def _compute_median_interval(calls: _Calls) -> float:
    """The median ignores pauses in traffic. The constant keeps it positive."""
    return float(np.median(np.diff(np.sort(calls[0])))) + 1e-9
