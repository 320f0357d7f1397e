from random import Random

import pytest

from modeltap.detectors.fingerprint import EARLIER_CALLS, Fingerprints
from modeltap.records import MetricDelta
from tests.support.observations import build_observation, collect_verdicts


def run_detector(fingerprints, detector=None):
    calls = (build_observation(fingerprint=f, time=time) for time, f in enumerate(fingerprints))
    return collect_verdicts(detector or Fingerprints(), calls)


def generate_builds(random, calls, family="old"):
    """A few common builds and a long tail of rare ones."""
    return [f"{family} {int(random.paretovariate(0.7))}" for _ in range(calls)]


STATIONARY_GENERATORS = {
    "constant": lambda random, call: "fp_ollama",
    "absent": lambda random, call: "",
    "often absent": lambda random, call: random.choice(["", "", "fp"]),
    "unique": lambda random, call: f"fp {call}",
    "co-existing": lambda random, call: generate_builds(random, 1)[0],
    "rotating fast": lambda random, call: f"fp {call // 30 + random.randrange(3)}",
    "rotating slowly": lambda random, call: f"fp {call // 100 + random.randrange(3)}",
    "joined by another": lambda random, call: random.choice("ab" if call > 500 else "a"),
}


@pytest.mark.parametrize("provider", STATIONARY_GENERATORS)
def test_stationary_fingerprints_raise_nothing(provider):
    for random in map(Random, range(10)):
        assert (
            run_detector(STATIONARY_GENERATORS[provider](random, call) for call in range(1500))
            == []
        )


def test_a_replaced_set_is_detected_and_returns():
    for random in map(Random, range(30)):
        calls = random.randrange(100, 400)
        (index, change), (closed, outcome) = run_detector(
            generate_builds(random, calls)
            + generate_builds(random, 200, "new")
            + generate_builds(random, 100)
        )
        assert index - calls <= 60
        assert abs(change.began - calls) <= 25
        assert (outcome, closed - calls - 200 <= 50) == ("returned", True)


def test_the_finding_names_the_most_common():
    ((_, change),) = run_detector("aaaabbbccd" * 20 + "x" * 60)
    assert change.moved == (MetricDelta("fingerprints", "a, b, c and 1 more", "x"),)


def test_endless_replacement_is_reported_once():
    assert len(run_detector(f"fp {call // 150}" for call in range(3000))) == 1


def test_a_set_that_became_the_baseline_can_be_superseded():
    verdicts = run_detector("a" * 100 + "b" * 1000 + "c" * 100)
    assert [getattr(v, "cause", v) for _, v in verdicts] == ["provider", "superseded", "provider"]


def test_once_accepted_the_new_set_is_the_baseline():
    detector = Fingerprints()
    run_detector("a" * 1500 + "b" * 100, detector)
    assert len(detector.earlier) == EARLIER_CALLS
    detector.reset_baseline()
    ((_, change),) = run_detector("b" * 100 + "a" * 100, detector)
    assert change.moved == (MetricDelta("fingerprints", "b", "a"),)
