"""Classifies a failing case by comparing its reruns with its history."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from modeltap.evals import checks
from modeltap.evals.diff.pairs import Output
from modeltap.evals.records import Case
from modeltap.features.phrases import fold_text
from modeltap.stats.proportions import PassCount, find_discoveries

ALPHA = 0.05  # just reached by 1 past pass against 20 failures today
STRICT_ALPHA = 0.01
NOISE_TOLERANCE = 0.15  # the largest drop in pass rate that counts as noise
MIN_RERUNS = 10  # required to classify a failure as noise
MIN_SENTENCE_WORDS, MAX_MISSING_WORD_FRACTION = 5, 0.4
NEGATIONS = frozenset(["no", "not", "never", "cannot", "t"])  # the last is from "can't"
NO_CALLS = PassCount()
_SENTENCE_END = re.compile(r"[.!?]\s+|\n+")
_WORD = re.compile(r"\w+")


@dataclass(frozen=True)
class Rerun:
    case: Case
    failure: Output  # from today's run
    history: PassCount  # up to the last good run
    today: PassCount
    edited: bool  # the request differs from the last good run's
    snapshot: PassCount = NO_CALLS  # set if the history alone does not show the failure to be noise

    @property
    def classification(self) -> Literal["change", "ambiguous", "noise"]:
        today = self.today
        if (
            today.compute_one_sided_p_value(self.history) <= ALPHA
            or today.compute_one_sided_p_value(self.snapshot) <= STRICT_ALPHA
        ):
            return "change"
        is_noise = today.calls >= MIN_RERUNS and (
            _is_within_tolerance(today, self.history)
            or (self.snapshot.calls >= MIN_RERUNS and _is_within_tolerance(today, self.snapshot))
        )
        return "noise" if is_noise else "ambiguous"

    @property
    def is_rewording_only(self) -> bool:
        """Whether the only failures are `contains` sentences that the answer rewords."""
        required_texts = tuple(
            s for s in self.case.checks.contains if not is_reworded(s, self.failure.text)
        )
        lenient = replace(self.case, checks=replace(self.case.checks, contains=required_texts))
        return not checks.run_checks(lenient, self.failure.answer, self.failure.shape)

    @property
    def cells(self) -> list[str]:
        kind = "stored prose, reworded" if self.is_rewording_only else "broken invariant"
        if self.classification != "change":
            kind = "stored prose" if self.is_rewording_only else "invariant"
        description = f"{kind}: {'; '.join(self.failure.failures)}"
        return [
            self.case.id,
            *map(str, (self.history, self.today, self.snapshot)),
            self.classification,
            description,
        ]


def find_changed_cases(reruns: Sequence[Rerun], runs_tried: int = 1) -> list[Rerun]:
    """Return the significant reruns, corrected for the cases (Benjamini-Hochberg) and runs tried.

    Without the correction, one of many flaky cases would be falsely attributed to the provider.
    """

    def compute_scaled_p_value(rerun: Rerun) -> float:
        """Return p / alpha. A drop from all passes to none is rarely noise, so it uses ALPHA."""
        history, today = rerun.history, rerun.today
        alpha = ALPHA if history.passed == history.calls and not today.passed else STRICT_ALPHA
        by_history = today.compute_one_sided_p_value(history) * runs_tried / alpha
        return min(by_history, today.compute_one_sided_p_value(rerun.snapshot) / STRICT_ALPHA)

    p_values = list(map(compute_scaled_p_value, reruns))
    return [reruns[index] for index in find_discoveries(p_values, 1)]


def _is_within_tolerance(today: PassCount, other: PassCount) -> bool:
    return bool(other.calls) and (
        other.passed / other.calls - today.passed / today.calls <= NOISE_TOLERANCE + 1e-9
    )


def is_reworded(expected_text: str, answer: str) -> bool:
    """Whether a passage of `answer` keeps the numbers, negation and most of `expected_text`."""
    expected_words = _WORD.findall(fold_text(expected_text))
    if len(expected_words) < MIN_SENTENCE_WORDS:
        return False
    span, sentences = (
        len(_SENTENCE_END.split(expected_text.strip())),
        _SENTENCE_END.split(fold_text(answer)),
    )
    for start in range(len(sentences)):
        words = set(_WORD.findall(" ".join(sentences[start : start + span])))
        missing = [word for word in expected_words if word not in words]
        same_polarity = NEGATIONS.isdisjoint(expected_words) == NEGATIONS.isdisjoint(words)
        if (
            same_polarity
            and all(map(str.isalpha, missing))
            and len(missing) <= MAX_MISSING_WORD_FRACTION * len(expected_words)
        ):
            return True
    return False
