"""Decides whether the latest rounds differ from the earlier ones."""

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from modeltap.evals.probe.records import Assessment, Sample, Samples, Signal, Verdict
from modeltap.stats.round_shift import (
    RoundVectors,
    Shift,
    Vector,
    compute_distances,
    compute_mean_vector,
    estimate_shift,
)
from modeltap.util.text import format_count

MAX_WINDOW_ROUNDS = 4
MAX_BASELINE_ROUNDS = 30
LEARNING_ROUNDS = 7  # to estimate the variation from round to round
REPRODUCIBLE_LEARNING_ROUNDS = 2  # enough if they differ by less than the minimum distance
THRESHOLD_STANDARD_ERRORS = 3
PAGING_WINDOW_ROUNDS = 3
PAGING_DISTANCE_FACTOR = 2
RETURN_SCORE = 0.5  # an open change closes below this score
MIN_LOGPROB = -20.0  # some APIs report -9999 for an improbable token
MIN_COVERAGE = 0.8  # the fraction of prompts that a round must have a signal for


class SignalSpec(NamedTuple):
    description: str
    min_distance: float  # a smaller shift is no change, however reproducible the endpoint is
    encode_sample: Callable[[Sample], Vector]  # returns {} if the sample lacks the signal


def _encode_logprobs(sample: Sample) -> Vector:
    """Subtract the lowest value, so that a token enters or leaves the list at 0."""
    lowest = max(min(sample.logprobs.values(), default=0), MIN_LOGPROB)
    return {token: max(value - lowest, 0) for token, value in sample.logprobs.items()}


SIGNALS: dict[Signal, SignalSpec] = {
    "logprobs": SignalSpec("log probabilities", 0.002, _encode_logprobs),
    "first_token": SignalSpec("first tokens", 0.02, lambda sample: {sample.token: 1}),
    "input_tokens": SignalSpec(
        "input token counts",
        0.25,  # a new tokenizer, template or hidden instruction affects most prompts
        lambda sample: {str(sample.input_tokens): 1} if sample.input_tokens else {},
    ),
}


class Comparison(NamedTuple):
    score: float
    signal: Signal
    window_size: int
    p_value: float


def assess_rounds(rounds: Sequence[Samples], changed_count: int = 0) -> Assessment:
    """Assess the last of `rounds`. If a change is open, it began `changed_count` rounds ago."""
    comparisons = _compare_windows(rounds, changed_count)
    # A window differs while two of its rounds do, so a long one lags behind a return to baseline.
    differing_sizes = {c.window_size for c in comparisons if c.score > RETURN_SCORE}
    is_current = 2 in differing_sizes
    if not (is_current or (changed_count and 3 in differing_sizes)):  # closing takes two rounds
        comparisons, changed_count = [c for c in comparisons if c.window_size <= 2], 0
    if not comparisons:
        summary = f"the baseline has {format_count(len(rounds), 'round')}, and needs more"
        return Assessment(verdict="learning", summary=summary)
    persistent = [c for c in comparisons if c.window_size > 1 and (changed_count or c.score > 1)]
    strongest = max(persistent or comparisons)
    verdict: Verdict = "changed" if persistent else "suspected" if strongest.score > 1 else "stable"
    description = SIGNALS[strongest.signal].description
    summaries = {
        "changed": f"the {description} of fixed prompts have shifted",
        "suspected": f"the {description} of fixed prompts differ, and the next round will decide",
        "stable": "fixed prompts are answered as in earlier rounds",
    }
    return Assessment(
        verdict=verdict,
        summary=f"{summaries[verdict]} ({max(strongest.score, 0):.1f} times the threshold)",
        signal=strongest.signal,
        score=max(strongest.score, 0),
        p_value=min(c.p_value for c in comparisons) if persistent and is_current else 1,
        window_size=strongest.window_size,
    )


def _compare_windows(rounds: Sequence[Samples], changed_count: int) -> list[Comparison]:
    """Return [] until the answers can be compared, unless the input token counts differ."""
    # Rounding can flip a nearly tied token, so tokens are compared only without log probabilities.
    has_logprobs = all(_encode_round(r, SIGNALS["logprobs"]) for r in (rounds[0], *rounds[-2:]))
    answers = [
        *_compare_signal("logprobs" if has_logprobs else "first_token", rounds, changed_count)
    ]
    counts = _compare_signal("input_tokens", rounds, changed_count)
    return answers + [c for c in counts if answers or c.score > RETURN_SCORE]


def _compare_signal(
    signal: Signal, rounds: Sequence[Samples], changed_count: int
) -> Iterator[Comparison]:
    spec = SIGNALS[signal]
    encoded = [_encode_round(samples, spec) for samples in rounds]
    parts = _split_round(rounds[-1], spec)
    distances, count = compute_distances([*encoded, *parts]), len(rounds)
    for window_size in range(1, min(changed_count or count, MAX_WINDOW_ROUNDS) + 1):
        baseline = [i for i in range(count - (changed_count or window_size)) if encoded[i]]
        if not all(encoded[-window_size:]) or len(baseline) < REPRODUCIBLE_LEARNING_ROUNDS:
            return
        window = (
            range(count - window_size, count)
            if window_size > 1
            else range(count, count + len(parts))
        )
        shift = estimate_shift(distances, baseline, window)
        is_learned = len(baseline) >= LEARNING_ROUNDS
        if is_learned or shift.baseline_distance < spec.min_distance:
            can_page = is_learned and min(window_size, changed_count) >= PAGING_WINDOW_ROUNDS
            p_value = shift.compute_p_value(PAGING_DISTANCE_FACTOR * spec.min_distance)
            score = _compute_score(shift, spec)
            yield Comparison(score, signal, window_size, p_value if can_page else 1)


def _compute_score(shift: Shift, spec: SignalSpec) -> float:
    return shift.distance / (spec.min_distance + THRESHOLD_STANDARD_ERRORS * shift.standard_error)


def _encode_round(samples: Samples, spec: SignalSpec) -> RoundVectors:
    """Return {} if too few prompts have the signal."""
    means = {
        prompt: compute_mean_vector(vectors)
        for prompt, prompt_samples in samples.items()
        if (vectors := [*filter(None, map(spec.encode_sample, prompt_samples))])
    }
    return means if len(means) >= MIN_COVERAGE * len(samples) else {}


def _split_round(samples: Samples, spec: SignalSpec) -> list[RoundVectors]:
    """Treat the nth sample of every prompt as a round, which removes the sampling bias."""
    return [
        {
            prompt: vector
            for prompt, sample in zip(samples, nth_samples, strict=True)
            if sample and (vector := spec.encode_sample(sample))
        }
        for nth_samples in zip_longest(*samples.values())
    ]
