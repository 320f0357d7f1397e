"""OpenDP's noise cannot be seeded. The bounds here fail with probability below 1e-6."""

import math
import statistics
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modeltap.evals.records import Case, Failure, Header, Result, Run
from modeltap.extensions.board.observer import privacy
from modeltap.records import Answer

OUTCOMES = st.sampled_from(
    ["", "Yes.", "# A\n- **b**\n" * 900, "I can't help with that.", None, Failure(cause="timeout")]
)


def build_run(outcomes):
    """Build a run with one case per outcome. None is a case that was not attempted."""
    run = Run(header=Header(id="r"))
    for name, outcome in enumerate(outcomes):
        run.cases[str(name)] = Case(id=str(name), prompt="?")
        if isinstance(outcome, str):
            run.results.append(Result(case=str(name), answer=Answer(text=outcome)))
        elif outcome:
            run.results.append(Result(case=str(name), failure=outcome))
    return run


@cache
def get_mechanism():
    return privacy.PrivacyMechanism(8, runs=120)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(OUTCOMES, max_size=4), OUTCOMES)
def test_one_case_moves_the_totals_by_at_most_the_sensitivity(others, outcome):
    base_totals, extended_totals = (
        privacy.compute_totals(build_run(others)),
        privacy.compute_totals(build_run([*others, outcome])),
    )
    assert (
        privacy.FIXED_POINT_SCALE <= math.dist(base_totals, extended_totals) <= privacy.SENSITIVITY
    )


def test_budget_covers_exactly_the_configured_runs():
    mechanism = get_mechanism()
    assert 120 * mechanism.cost <= mechanism.budget < 121 * mechanism.cost
    assert mechanism.cost == pytest.approx(
        (privacy.SENSITIVITY / privacy.FIXED_POINT_SCALE / mechanism.noise) ** 2 / 2
    )
    # Bun and Steinke's conversion is simpler than OpenDP's, and a little looser.
    assert 8 < mechanism.budget + 2 * math.sqrt(mechanism.budget * math.log(1 / privacy.DELTA)) < 9


@pytest.mark.parametrize("answered", [100, 1000])
def test_reported_noise_matches_empirical_noise_for_partial_run(answered, monkeypatch):
    totals = privacy.compute_totals(
        build_run(["Yes."] * answered + [Failure(cause="timeout")] * 200)
    )
    monkeypatch.setattr(
        privacy, "compute_totals", lambda _: totals
    )  # extract the features only once
    releases = [get_mechanism().release_run(None) for _ in range(150)]
    refusals = [s for release in releases for s in release.statistics if s.name == "refusals"]
    assert 0.7 < math.sqrt(statistics.fmean((s.value / s.noise) ** 2 for s in refusals)) < 1.35
    for counts, expected in (
        ([release.completed for release in releases], answered),
        ([release.failures["timeout"] for release in releases], 200),
    ):
        assert 0.7 < statistics.pstdev(counts, expected) / get_mechanism().noise < 1.35
    assert sum(len(release.failures) > 1 for release in releases) < 10
