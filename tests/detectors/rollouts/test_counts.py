import numpy as np
import pytest
from scipy.stats import hypergeom

from modeltap.detectors.rollouts.counts import (
    ALL_STRATA,
    ANSWER_SHIFT,
    MAX_ROWS,
    Counts,
    CountTable,
    pool_strata,
)
from modeltap.detectors.rollouts.enrichment import Effect, compare_counts, compute_fisher_scores
from modeltap.detectors.rollouts.sampling import Sample

MIN_EFFECT = Effect(odds_ratio=3, excess=0.01)


def build_counts(*strata):
    """Each stratum is its row count, followed by the count of each feature."""
    table = np.zeros((ALL_STRATA, len(strata[0])), np.float32)
    table[: len(strata)] = strata
    return Counts(table[:, 1:], table[:, :1])


def build_sample(*features, stratum=0):
    hashes = np.array(features, "<u2") << ANSWER_SHIFT
    return Sample(0, "", hashes.tobytes(), b"\0\0", b"\0", stratum)


@pytest.mark.parametrize(("hits", "control_hits"), [(12, 0), (20, 30), (100, 900), (60, 400)])
def test_fisher_score_is_a_close_lower_bound(hits, control_hits):
    expected = -hypergeom.logsf(hits - 1, 1100, hits + control_hits, 100)
    (score,) = compute_fisher_scores(np.array([hits]), 100, np.array([control_hits]), 1000)
    assert expected - 0.1 < score <= expected + 1e-9


@pytest.mark.parametrize("row_count", [1, 255, 256])
def test_table_restores_the_counts_of_each_stratum(row_count):
    samples = [build_sample(1, 1, 2)] * row_count + [build_sample(2, stratum=3)]
    table = CountTable.from_samples(samples)
    answers = table.decode_counts("answers")
    assert answers.values[:, 1:3].tolist() == [[row_count, row_count], [0, 0], [0, 0], [0, 1]]
    assert answers.row_counts.ravel().tolist() == [row_count, 0, 0, 1]
    assert table.decode_counts("requests").values[0, 0] == row_count + 1


def test_merged_tables_are_weighted_by_calls_beyond_the_row_limit():
    tables = [
        CountTable.from_samples([build_sample(feature)]).scale_rows(row_count)
        for feature, row_count in [(1, 30 * MAX_ROWS), (2, 10 * MAX_ROWS)]
    ]
    counts = CountTable.from_tables(tables).decode_counts("answers")
    assert counts.row_count == 40 * MAX_ROWS
    assert (counts.values[0, :3] / counts.row_count).tolist() == [0, 0.75, 0.25]


def test_significant_difference_below_the_minimum_effect_is_ignored():
    group, control = build_counts((8000, 600)), build_counts((8000, 300))
    assert compare_counts(group, control, Effect(odds_ratio=1.5, excess=0.01)).evidence > 40
    assert compare_counts(group, control, MIN_EFFECT) is None
    assert compare_counts(group, control, Effect(odds_ratio=1.5, excess=0.1)) is None


def test_absence_of_a_universal_feature_is_an_enrichment():
    group, control = build_counts((1000, 0, 900)), build_counts((1000, 0, 1000))
    enrichment = compare_counts(group, control, MIN_EFFECT)
    assert (enrichment.patterns[0].feature, enrichment.rate, enrichment.control_rate) == (
        ~1,
        0.1,
        0,
    )


def test_pattern_that_is_common_in_one_stratum_is_found_in_another():
    group = build_counts((200, 200), (200, 40))
    enrichment = compare_counts(group, build_counts((700, 700), (700, 0)), MIN_EFFECT)
    assert enrichment.patterns == [(1, 0)]
    assert enrichment.evidence > 50
    assert enrichment.share == pytest.approx(0.2, abs=0.01)


def test_shift_between_strata_is_no_enrichment():
    group, control = build_counts((900, 450), (100, 0)), build_counts((100, 50), (900, 0))
    assert compare_counts(group, control, Effect(odds_ratio=1, excess=0)) is None
    for side in pool_strata(group, control):
        assert (side.values[ALL_STRATA], side.row_counts[ALL_STRATA]) == pytest.approx((50, 200))


def test_stratum_without_control_calls_is_not_tested():
    group, control = build_counts((500, 0), (100, 100)), build_counts((500, 0))
    assert compare_counts(group, control, MIN_EFFECT) is None


def test_evidence_of_separate_strata_adds_up():
    control = build_counts((500, 0, 0), (500, 0, 0))
    one, both = (
        compare_counts(build_counts((100, 10, 0), (100, 0, hit_count)), control, MIN_EFFECT)
        for hit_count in (0, 10)
    )
    assert both.evidence > one.evidence + 5
