"""When the full test runs, and with what threshold."""

import math
from random import Random

import numpy as np
import pytest

from modeltap.detectors.shape import ShapeDetector
from modeltap.detectors.shape.blocks import sum_by_row
from modeltap.detectors.shape.evidence import compute_e_process
from modeltap.detectors.shape.row import FIRST_MESSAGE, TOOL_RESULT, Row
from modeltap.detectors.shape.screening import Screen

YEAR_SECONDS = 365 * 86400


def build_rows(count, *, extra_hashes=(), gap=400, role=FIRST_MESSAGE, seed=0):
    random = Random(seed)
    return [
        Row(
            time=-index * gap,
            trace_id="",
            answer=np.array([*random.sample(range(200), 40), *extra_hashes], "<u2").tobytes(),
            counts=bytes(8),
            tools=(),
            question=b"",
            question_chars=0,
            setup=b"",
            language="",
            segment="",
            role=role,
        )
        for index in range(count)
    ]


def test_screen_triggers_on_new_hashes_only():
    old = build_rows(300)
    assert not Screen().is_change_suspected(old, 0, 1)
    assert Screen().is_change_suspected(build_rows(12, extra_hashes=[900], seed=1) + old, 0, 1)


def test_screen_adapts_to_repeated_false_triggers_and_recovers():
    screen, rows = Screen(), build_rows(12, extra_hashes=[900], seed=1) + build_rows(300)
    for _ in range(10_000):
        screen.record_false_trigger()
    assert not screen.is_change_suspected(rows, 0, 1)
    assert any(screen.is_change_suspected(rows, tick, 1) for tick in range(1000))


@pytest.mark.parametrize(
    ("role", "row_count", "gap", "alarms_per_year", "expected_discount"),
    [
        (TOOL_RESULT, 100, 400, 0.01, 3),
        (TOOL_RESULT, 200, 400, 0.01, 0),  # it is no longer new
        (FIRST_MESSAGE, 100, 400, 0.01, 0),
        (TOOL_RESULT, 100, 400, 5, 0),  # the threshold is already below the floor
        (TOOL_RESULT, 100, 20_000, 0.001, 0),  # a test already spends over a week's budget
    ],
)
def test_startup_discount_is_limited(role, row_count, gap, alarms_per_year, expected_discount):
    detector = ShapeDetector(recent=build_rows(row_count, gap=gap, role=role), counted=row_count)
    alarm_rate = alarms_per_year / YEAR_SECONDS
    expected = -math.log(alarm_rate * gap * 60) - expected_discount
    assert detector._compute_threshold(alarm_rate) == pytest.approx(expected, abs=0.02)


def test_sum_by_row_matches_a_dense_product():
    random = np.random.default_rng(0)
    owners = np.sort(random.integers(90, size=300))  # some rows have no turn
    turns = random.normal(size=(300, 5)).astype(np.float32)
    members = np.arange(100)[:, None] == owners
    expected = members / np.sqrt(np.maximum(members.sum(axis=1, keepdims=True), 1)) @ turns
    actual = sum_by_row({"block": turns}, owners, 100)["block"]
    assert actual == pytest.approx(expected - expected.mean(axis=0), abs=1e-5)


def test_rounding_errors_among_identical_rows_are_no_evidence():
    block = np.zeros((300, 20), np.float32)
    block[:15] = 1
    block[15:60] += 1e-6
    evidence = compute_e_process({"block": block - block.mean(axis=0)}, 150)
    assert evidence.rows == pytest.approx(15, abs=2)
