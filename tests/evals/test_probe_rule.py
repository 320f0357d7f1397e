"""The probe's rule, on synthetic rounds."""

import random

from modeltap.evals.probe.records import Sample
from modeltap.evals.probe.rule import assess_rounds


def list_verdicts(probabilities, seed=0):
    """Each round answers "a" with its own probability, and "b" otherwise."""
    rng = random.Random(seed)
    rounds = [
        {str(prompt): [Sample("ab"[rng.random() > p]) for _ in range(3)] for prompt in range(20)}
        for p in probabilities
    ]
    return [assess_rounds(rounds[: count + 1]).verdict for count in range(len(rounds))]


def test_noisy_endpoint_is_learned_and_stays_quiet():
    for seed in range(5):
        verdicts = list_verdicts([0.6] * 16, seed)
        assert verdicts[:7] == ["learning"] * 7
        assert "stable" in verdicts
        assert "changed" not in verdicts


def test_persistent_shift_is_reported_in_its_second_round():
    assert list_verdicts([0.8] * 9 + [0.2] * 2)[-3:] == ["stable", "suspected", "changed"]


def test_single_unusual_round_is_no_change():
    assert "changed" not in list_verdicts([0.8] * 9 + [0.1] + [0.8] * 4)


def test_return_to_an_earlier_backend_is_no_change():
    assert "changed" not in list_verdicts([1, 1, 1, 0, 1, 1, 1, 1, 1, 0, 0])
