"""The verdict on a set of pairs, with a one-sentence summary.

Separate tests keep a few regressions from being masked by many reworded answers. The sign tests
are discrete and conservative, so the combined false positive rate is about 1%.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

from modeltap.evals.diff import style
from modeltap.evals.diff.pairs import Output, Pair
from modeltap.evals.diff.table import MIN_RELATIVE_CHANGE
from modeltap.stats import randomization
from modeltap.util.text import format_count

type Verdict = Literal["STABLE", "DRIFT", "INCONCLUSIVE"]
EXIT_CODES: dict[Verdict, int] = {"STABLE": 0, "DRIFT": 1, "INCONCLUSIVE": 3}

ALPHA = 0.005
CHECKS_ALPHA = 0.008  # reached by 7 regressions and no fixes
CHECKS_INCONCLUSIVE_ALPHA = 0.13  # reached by 3 regressions and no fixes
MIN_PAIR_COUNT = 9  # the smallest sample that can reach ALPHA
NOISE_BAND = 2  # a multiple of the control's effect size


@dataclass(frozen=True)
class HypothesisTest:
    name: str
    p: float
    alpha: float
    description: str  # reported if the test is significant

    @property
    def significant(self) -> bool:
        return self.p <= self.alpha


@dataclass(frozen=True)
class Control:
    """A second run of the first run's model, limited to the cases in all three runs."""

    noise: Sequence[Pair]  # first run vs. control
    against: Sequence[Pair]  # control vs. second run


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    summary: str
    tests: Sequence[HypothesisTest] = ()
    checks_inconclusive: bool = False  # the checks test is the only reason for INCONCLUSIVE


def judge_pairs(
    pairs: Sequence[Pair], control: Control | None, *, excluded_count: int
) -> Judgement:
    differing_count = sum(not pair.identical for pair in pairs)
    compared = format_count(len(pairs), "pair") + " of answers"
    if excluded_count:
        compared += f" (with {format_count(excluded_count, 'case')}  excluded)"
    if not pairs:
        return Judgement("INCONCLUSIVE", "No case has the same request and an answer in both runs.")
    if not differing_count and (len(pairs) >= MIN_PAIR_COUNT or not excluded_count):
        return Judgement("STABLE", f"Nothing differs in {compared}.")

    shift = style.compute_shift(pairs)
    checks_test = _test_regressions(
        "checks", "broke a check", _has_failures, CHECKS_ALPHA, pairs, control
    )
    style_test = HypothesisTest(
        "style",
        shift.p,
        ALPHA,
        f"the answers are written differently{_format_length_change(pairs)}",
    )
    tests = [
        checks_test,
        _test_regressions(
            "refusals", "became a refusal", lambda o: o.shape.refusal, ALPHA, pairs, control
        ),
        _test_regressions(
            "json", "stopped being JSON", lambda o: not o.shape.json_valid, ALPHA, pairs, control
        ),
        style_test,
    ]
    in_band = False
    if control:
        noise = style.compute_shift(control.noise)
        in_band = (
            style_test.significant and noise.p <= ALPHA and shift.size <= NOISE_BAND * noise.size
        )
        tests.append(_test_repeatability(pairs, control))
    if significant_tests := [
        test for test in tests if test.significant and not (in_band and test is style_test)
    ]:
        reasons = " and ".join(
            f"{test.description} ({format_p_value(test.p)})" for test in significant_tests
        )
        return Judgement("DRIFT", f"In {compared}, {reasons}.", tests)
    if len(pairs) < MIN_PAIR_COUNT:
        too_few_summary = (
            f"With {compared} a change cannot be told from chance: it takes {MIN_PAIR_COUNT}."
        )
        return Judgement("INCONCLUSIVE", too_few_summary, tests)
    if checks_test.p <= CHECKS_INCONCLUSIVE_ALPHA:
        checks_summary = (
            f"In {compared}, {checks_test.description}, "
            f"which could still be chance ({format_p_value(checks_test.p)})."
        )
        return Judgement("INCONCLUSIVE", checks_summary, tests, checks_inconclusive=True)
    band = "the control's noise band" if in_band else f"chance ({format_p_value(shift.p)})"
    broken = sum(pair.broken for pair in pairs)
    suffix = f", though {broken:,} broke a check" if broken else ""
    summary = f"The wording differs in {differing_count:,} of {compared}, within {band}{suffix}."
    return Judgement("STABLE", summary, tests)


def format_p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}" if p < 0.1 else f"p = {p:.2f}"


def _format_length_change(pairs: Sequence[Pair]) -> str:
    old = median(pair.before.shape.chars for pair in pairs)
    new = median(pair.after.shape.chars for pair in pairs)
    if abs(new - old) <= MIN_RELATIVE_CHANGE * max(old, new):
        return ""
    return f", with a median of {new:,.0f} characters where it was {old:,.0f}"


def _has_failures(output: Output) -> bool:
    return bool(output.failures)


def _test_regressions(
    name: str,
    predicate_text: str,
    is_bad: Callable[[Output], bool],
    alpha: float,
    pairs: Sequence[Pair],
    control: Control | None,
) -> HypothesisTest:
    """Sign test of regressions against fixes. With a control, both must be significant."""

    def count_flips(subset: Sequence[Pair]) -> tuple[int, int]:
        deltas = [is_bad(pair.after) - is_bad(pair.before) for pair in subset]
        return deltas.count(1), deltas.count(-1)

    worse, better = count_flips(pairs)
    p = randomization.compute_binomial_tail(worse, better)
    if control:
        p = max(p, randomization.compute_binomial_tail(*count_flips(control.against)))
    return HypothesisTest(name, p, alpha, f"{worse:,} {predicate_text}")


def _test_repeatability(pairs: Sequence[Pair], control: Control) -> HypothesisTest:
    """If the control repeats answers verbatim, rewording counts as a change."""
    repeated = {(p.case.id, p.before.result.sample): p.identical for p in control.noise}
    deltas = [
        repeated.get((p.case.id, p.before.result.sample), p.identical) - p.identical for p in pairs
    ]
    lost, gained = deltas.count(1), deltas.count(-1)
    description = f"{lost:,} changed that the control repeated word for word"
    return HypothesisTest(
        "repetition", randomization.compute_binomial_tail(lost, gained), ALPHA, description
    )
