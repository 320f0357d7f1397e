"""A confidence interval for the difference of two paired proportions.

Tango (1998), "Equivalence test and confidence interval for the difference in proportions for the
paired-sample design", Statistics in Medicine 17:891-908. Unlike Wald's interval, this score
interval has a positive width when no pair differs.
"""

from collections.abc import Sequence
from math import sqrt
from statistics import NormalDist

BISECTION_STEPS = 30


def compute_lower_bound(differences: Sequence[float], alpha: float) -> float:
    """Return the one-sided 1 - `alpha` lower confidence bound on the mean of `differences`.

    Each difference is in [-1, 1]. A fraction makes the bound conservative, since its square is
    less than its absolute value.

    >>> round(compute_lower_bound([-1] * 86 + [1] * 150 + [0] * 1364, 0.025), 4)
    0.0214
    >>> round(compute_lower_bound([0] * 50, 0.025), 4)  # -z^2 / (50 + z^2)
    -0.0713
    """
    count, critical_value = len(differences), NormalDist().inv_cdf(1 - alpha)
    gains = sum(difference for difference in differences if difference > 0)
    losses = -sum(difference for difference in differences if difference < 0)

    def is_rejected(mean: float) -> bool:
        # The maximum-likelihood probability of a loss, given `mean`, is the root of a quadratic.
        linear = -gains - losses + (2 * count - gains + losses) * mean
        discriminant = linear**2 + 8 * count * losses * mean * (1 - mean)
        loss_probability = (sqrt(max(discriminant, 0)) - linear) / (4 * count)
        variance = count * (2 * loss_probability + mean * (1 - mean))
        return gains - losses - count * mean > critical_value * sqrt(max(variance, 0))

    low, high = -1.0, (gains - losses) / count
    for _ in range(BISECTION_STEPS):
        middle = (low + high) / 2
        low, high = (middle, high) if is_rejected(middle) else (low, middle)
    return low


def compute_upper_bound(differences: Sequence[float], alpha: float) -> float:
    return -compute_lower_bound([-difference for difference in differences], alpha)
