"""Measure the error rates and power of `canary compare` on simulated suites."""

import argparse
from collections import Counter

import numpy as np

from modeltap.extensions.canary.migration.verdict import EXIT_CODES, CaseRates, judge_cases

MARGIN, TAG_COUNT = 0.05, 8
# The parameters of the beta distribution of a case's pass probability. Both have a mean of 0.8.
DIFFICULTIES = {"stable": (0.2, 0.05), "flaky": (4, 1)}
MEAN_PASS_RATE = 0.8


def simulate_verdict(
    rng: np.random.Generator, difficulty: str, case_count: int, samples: int, drop: float
) -> str:
    """The new model never passes a random subset of the cases, which lowers its rate by `drop`."""
    old = rng.beta(*DIFFICULTIES[difficulty], case_count)
    new = old * (rng.random(case_count) >= drop / MEAN_PASS_RATE)
    rates = (rng.binomial(samples, [old, new]) / samples).T.tolist()
    cases = [CaseRates(*pair, tags=[str(index % TAG_COUNT)]) for index, pair in enumerate(rates)]
    return judge_cases(cases, MARGIN).verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials, rng = parser.parse_args().trials, np.random.default_rng(0)
    print("cases", "count", "samples", "drop", *EXIT_CODES, sep="\t")
    for difficulty in DIFFICULTIES:
        for case_count, samples in (50, 1), (200, 1), (200, 5), (1000, 1):
            for drop in 0, MARGIN, 0.15:
                scenario = difficulty, case_count, samples, drop
                counts = Counter(simulate_verdict(rng, *scenario) for _ in range(trials))
                print(*scenario, *(f"{counts[name] / trials:.1%}" for name in EXIT_CODES), sep="\t")


if __name__ == "__main__":
    main()
