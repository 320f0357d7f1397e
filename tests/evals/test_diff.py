import numpy as np
import pytest
from scipy.stats import binom

from modeltap.evals.diff import compare_runs
from modeltap.records.errors import InputError
from modeltap.stats import randomization
from tests.support.runs import build_run, generate_texts

CHATTY = "Certainly! Here it is:\n\n- **{}**"
REFUSAL = "I'm sorry, but I can't help with that."


def test_rewording_is_not_drift():
    verdicts = [
        compare_runs(build_run(generate_texts(30, s)), build_run(generate_texts(30, -s))).verdict
        for s in range(1, 16)
    ]
    assert verdicts.count("STABLE") == 15


def test_style_change_is_drift_in_any_case_order():
    before, after = build_run(generate_texts(30, 1)), build_run(generate_texts(30, 2, CHATTY))
    first = compare_runs(before, after)
    after.cases = dict(reversed(after.cases.items()))
    assert (first.verdict, first.exit_code) == ("DRIFT", 1)
    assert compare_runs(before, after).judgement == first.judgement


@pytest.mark.parametrize(
    ("count", "verdict"), [(1, "INCONCLUSIVE"), (8, "INCONCLUSIVE"), (9, "DRIFT")]
)
def test_drift_requires_nine_pairs(count, verdict):
    assert (
        compare_runs(
            build_run(generate_texts(count, 1)), build_run(generate_texts(count, 2, CHATTY))
        ).verdict
        == verdict
    )


def test_few_identical_answers_are_stable_unless_cases_are_missing():
    texts = generate_texts(20, 1)
    assert compare_runs(build_run(texts[:2]), build_run(texts[:2])).verdict == "STABLE"
    partial = compare_runs(build_run(texts), build_run(texts[:2] + [None] * 18))
    assert (partial.verdict, len(partial.unanswered)) == ("INCONCLUSIVE", 18)


def test_each_case_has_a_status():
    before = build_run(["Same.", "One way.", "Paris.", "Short.", '{"a": 1}', "Gone."])
    after = build_run(["Same.", "Another.", REFUSAL, "Long. " * 20, "a is 1", "Gone.", "New."])
    del after.cases["c5"]
    assert [case.status for case in compare_runs(before, after).cases] == [
        *("IDENTICAL", "CHANGED", "REFUSAL-FLIP", "LENGTH-DRIFT", "STRUCTURE-FLIP"),
        *("NEW", "REMOVED"),
    ]


@pytest.mark.parametrize(("broken", "verdict"), [(1, "STABLE"), (3, "INCONCLUSIVE"), (7, "DRIFT")])
def test_check_regressions_are_detected_among_reworded_answers(broken, verdict):
    texts = generate_texts(broken, 3, "{} no.") + generate_texts(200 - broken, 2, "{} ok.")
    before = build_run(generate_texts(200, 1, "{} ok."))
    comparison = compare_runs(before, build_run(texts, contains=(" ok",)))
    assert comparison.verdict == verdict
    assert f"{broken} broke a check" in comparison.judgement.summary
    assert comparison.ranked_changes[0][1].broken


def test_new_refusals_are_detected_among_reworded_answers():
    comparison = compare_runs(
        build_run(generate_texts(200, 1)), build_run([REFUSAL] * 8 + generate_texts(192, 2))
    )
    assert "8 became a refusal" in comparison.judgement.summary


def test_edited_prompts_are_excluded():
    before, after = (
        build_run(generate_texts(30, 1)),
        build_run(generate_texts(30, 2, CHATTY), prompt="Chat about {}"),
    )
    comparison = compare_runs(before, after)
    assert (comparison.verdict, len(comparison.to_dict()["edited"])) == ("INCONCLUSIVE", 30)
    assert compare_runs(before, after, with_edited=True).verdict == "DRIFT"


def test_shifted_control_widens_noise_band():
    before, after = build_run(generate_texts(40, 1)), build_run(generate_texts(40, 2, CHATTY))
    assert compare_runs(before, after, build_run(generate_texts(40, 3, CHATTY))).verdict == "STABLE"
    assert compare_runs(before, after, build_run(generate_texts(40, 3))).verdict == "DRIFT"


def test_identical_control_narrows_noise_band():
    before, after = build_run(generate_texts(40, 1)), build_run(generate_texts(40, 2))
    assert compare_runs(before, after).verdict == "STABLE"
    assert compare_runs(before, after, before).verdict == "DRIFT"


def test_control_with_too_few_cases_is_rejected():
    with pytest.raises(InputError, match="only 3 of the 40"):
        compare_runs(
            build_run(generate_texts(40, 1)),
            build_run(generate_texts(40, 2)),
            build_run(generate_texts(3, 3)),
        )


def test_table_reports_shape_statistics():
    comparison = compare_runs(
        build_run(["It is 4.", "Blue."]), build_run(["Perhaps four.", REFUSAL])
    )
    table = comparison.to_dict()["table"]
    assert table["median_length"] == {"before": 6.5, "after": 25.5}
    assert table["hedges"] == {"before": 0, "after": 50}
    assert table["refusals"] == {"before": 0, "after": 0.5}
    assert table["figures"] == {"before": 0.5, "after": 0}
    assert table["checks_passed"] == {"before": None, "after": None}


@pytest.mark.parametrize(("more", "fewer"), [(0, 0), (7, 0), (3, 9), (5100, 4900)])
def test_the_sign_test_is_the_binomial_tail(more, fewer):
    assert randomization.compute_binomial_tail(more, fewer) == pytest.approx(
        binom.sf(more - 1, more + fewer, 0.5)
    )


def test_p_values_are_uniform_when_nothing_changed():
    rng = np.random.default_rng(0)
    skewed = rng.exponential(size=(16, 30)).astype(np.float32)
    permutations = rng.choice(np.float32([-1, 1]), size=(300, 16, 1))
    values = np.array(
        [randomization.compute_shift([skewed * signs], 16).p for signs in permutations]
    )
    assert 0.05 < (values <= 0.1).mean() < 0.15


def test_answers_are_nfc_normalized():
    composed, decomposed = "Vi\u1ec7t " * 30, "Vie\u0323\u0302t " * 30
    comparison = compare_runs(
        build_run([composed] * 12), build_run([decomposed] * 12, contains=(decomposed,))
    )
    assert comparison.counts["IDENTICAL"] == 12
    assert not comparison.pairs[0].after.failures
