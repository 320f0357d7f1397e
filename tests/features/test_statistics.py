import pytest
from msgspec import structs

from modeltap.features.statistics import STATISTICS
from modeltap.records import Shape

BY_NAME = {statistic.name: statistic for statistic in STATISTICS}


def compute_statistic(name, *shapes):
    numerators, denominators = zip(*map(BY_NAME[name].ratio, shapes), strict=True)
    return sum(numerators) / sum(denominators) if sum(denominators) else None


def test_names_and_labels_are_distinct():
    assert len(BY_NAME) == len({statistic.label for statistic in STATISTICS}) == len(STATISTICS)
    assert all(name.isidentifier() and name.islower() for name in BY_NAME)


@pytest.mark.parametrize("field", Shape.__struct_fields__)
def test_every_shape_field_affects_a_statistic(field):
    before = Shape()
    after = structs.replace(before, **{field: 1})
    assert any(statistic.ratio(before) != statistic.ratio(after) for statistic in STATISTICS)


def test_hedges_are_pooled_over_sentences():
    assert compute_statistic("hedges", Shape(hedges=1, sentences=1), Shape(sentences=19)) == 5
    assert compute_statistic("hedges", Shape()) is None


def test_proportion_counts_each_answer_once():
    assert compute_statistic("apologies", Shape(chars=9, apologies=3), Shape(chars=9)) == 0.5


def test_json_validity_counts_only_expected_json():
    good, bad = Shape(json_expected=True, json_valid=True), Shape(json_expected=True)
    assert compute_statistic("valid_json", good, bad, Shape()) == 0.5


def test_length_includes_empty_answers_but_not_bare_tool_calls():
    assert compute_statistic("length", Shape(chars=100), Shape()) == 50
    assert compute_statistic("length", Shape(chars=100), Shape(tool_calls=1)) == 100


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("length", 1412.4, "1,412 characters"),
        ("length", 1, "1 character"),
        ("hedges", 3.14, "3.1"),
        ("headings", 0.04, "0.04"),
        ("figures", 0.42, "42%"),
        ("refusals", 0, "0%"),
        ("refusals", 0.004, "0.4%"),
        ("valid_json", 0.997, "99.7%"),
    ],
)
def test_formats(name, value, expected):
    assert BY_NAME[name].format(value) == expected
