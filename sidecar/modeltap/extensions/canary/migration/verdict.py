"""The non-inferiority test on pass rates, overall and by tag. The unit of analysis is the case."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from modeltap.stats.paired_difference import compute_lower_bound, compute_upper_bound

type Verdict = Literal["BETTER", "EQUIVALENT", "WORSE", "INCONCLUSIVE"]

ALPHA = 0.025  # one-sided: once for the whole suite, and once shared by all tags (Bonferroni)
EXIT_CODES: dict[Verdict, int] = {"BETTER": 0, "EQUIVALENT": 0, "WORSE": 1, "INCONCLUSIVE": 3}


@dataclass(frozen=True)
class CaseRates:
    """The fraction of a case's answers that passed, or None if the model gave no answer."""

    old: float | None
    new: float | None
    tags: Sequence[str] = ()

    def compute_difference(self, imputed_new: float) -> float:
        """A missing rate is `imputed_new` for the new model, and the opposite for the old one."""
        old = 1 - imputed_new if self.old is None else self.old
        return (imputed_new if self.new is None else self.new) - old


@dataclass(frozen=True)
class Estimate:
    verdict: Verdict
    cases: int
    unanswered: int  # cases that either model did not answer
    old: float | None  # pass rates on the other cases
    new: float | None
    lower: float  # confidence bounds on new - old
    upper: float


@dataclass(frozen=True)
class Judgement:
    margin: float  # the largest acceptable drop in pass rate
    overall: Estimate
    tags: dict[str, Estimate]

    @property
    def worse_tags(self) -> list[str]:
        return [tag for tag, estimate in self.tags.items() if estimate.verdict == "WORSE"]

    @property
    def verdict(self) -> Verdict:
        """Gains elsewhere do not excuse a tag that is WORSE."""
        return "WORSE" if self.worse_tags else self.overall.verdict


def judge_cases(cases: Sequence[CaseRates], margin: float) -> Judgement:
    by_tag = defaultdict[str, list[CaseRates]](list)
    for case in cases:
        for tag in set(case.tags):
            by_tag[tag].append(case)
    tags = {
        tag: _estimate_difference(by_tag[tag], margin, ALPHA / len(by_tag))
        for tag in sorted(by_tag)
    }
    return Judgement(margin, _estimate_difference(cases, margin, ALPHA), tags)


def _estimate_difference(cases: Sequence[CaseRates], margin: float, alpha: float) -> Estimate:
    # Each bound imputes the worst case, so a model cannot pass by rejecting the hard requests.
    lower = compute_lower_bound([case.compute_difference(0) for case in cases], alpha)
    upper = compute_upper_bound([case.compute_difference(1) for case in cases], alpha)
    verdict: Verdict
    if lower > -margin:
        verdict = "BETTER" if lower > 0 else "EQUIVALENT"
    else:
        verdict = "WORSE" if upper < 0 else "INCONCLUSIVE"
    pairs = [(case.old, case.new) for case in cases if None not in (case.old, case.new)]
    old, new = map(fmean, zip(*pairs, strict=True)) if pairs else (None, None)
    return Estimate(verdict, len(cases), len(cases) - len(pairs), old, new, lower, upper)
