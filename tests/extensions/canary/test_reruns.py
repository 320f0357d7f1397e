import pytest

from modeltap.extensions.canary.investigation.reruns import Rerun, find_changed_cases, is_reworded
from modeltap.stats.proportions import PassCount


def build_rerun(history, today, snapshot=(0, 0)):
    return Rerun(None, None, PassCount(*history), PassCount(*today), False, PassCount(*snapshot))


@pytest.mark.parametrize(
    ("history", "today", "reading"),
    [
        ((30, 30), (4, 20), "change"),
        ((1, 1), (0, 20), "change"),
        ((27, 30), (17, 20), "noise"),
        ((2, 2), (12, 20), "ambiguous"),
        ((0, 0), (0, 20), "ambiguous"),
    ],
)
def test_pass_count_is_classified_against_history(history, today, reading):
    assert build_rerun(history, today).classification == reading


def test_borderline_change_among_flaky_cases_is_not_significant():
    borderline, clear = build_rerun((1, 1), (0, 20)), build_rerun((9, 9), (0, 20))
    flaky = [build_rerun((1, 1), (9, 20))] * 5
    assert find_changed_cases([borderline]) == [borderline]
    assert find_changed_cases([borderline, clear, *flaky]) == [clear]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("No problem. You can return it within 30 days!", True),
        ("You may return it within 14 days.", False),
        ("You can’t return it within 30 days.", False),
        ("You may ask. It ships within 30 days.", False),
    ],
)
def test_rewording_preserves_numbers_and_negation(answer, expected):
    assert is_reworded("You may return it within 30 days.", answer) == expected


def test_snapshot_counts_resolve_short_history():
    assert build_rerun((1, 1), (8, 20)).classification == "ambiguous"
    assert build_rerun((1, 1), (8, 20), (9, 20)).classification == "noise"
    assert find_changed_cases([build_rerun((1, 1), (0, 20))], runs_tried=3) == []
    assert len(find_changed_cases([build_rerun((1, 1), (0, 20), (20, 20))], runs_tried=3)) == 1
