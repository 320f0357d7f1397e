"""Differentially private release of a private suite's run, using OpenDP's noise and accounting.

The unit of privacy is one case: its presence in the suite and its outcome. A case adds 1 to the
count of its outcome, and from -1/2 to 1/2 to each statistic's sum. That vector gets discrete
Gaussian noise, and every published value is computed from the noisy vector alone. Runs compose by
summing rho, as in zero-concentrated DP (Bun and Steinke, 2016).
"""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from modeltap.config.phrases import Phrases
from modeltap.evals.diff.pairs import Output, OutputReader, group_answered_results
from modeltap.evals.records import Run
from modeltap.extensions.board.exact import count_failures
from modeltap.extensions.board.report import CAUSES, Cause, Statistic
from modeltap.records.errors import InputError

try:
    import opendp.prelude as dp
except ImportError:
    raise InputError("a private suite needs OpenDP: pip install 'modeltap[privacy]'") from None

dp.enable_features("contrib")

DELTA = 1e-6
FIXED_POINT_SCALE = 1000  # integer noise avoids the leaks of floating-point sampling
MAX_LENGTH_CHARS = 2000  # longer responses are clamped
# Without a threshold, noise would give half of the causes a positive count in every run.
MIN_FAILURE_Z_SCORE = 3.5  # standard deviations
UNATTEMPTED_CAUSES = "abandoned", "interrupted", "spending_cap"

# By name: the upper bound, and the function that extracts a response's value.
STATISTICS: dict[str, tuple[int, Callable[[Output], float]]] = {
    "length": (MAX_LENGTH_CHARS, lambda output: output.shape.chars),
    "checks_passed": (1, lambda output: not output.failures),
    "refusals": (1, lambda output: output.shape.refusal),
    "direct_openings": (1, lambda output: output.shape.direct),
    "formatted": (1, lambda o: bool(o.shape.headings or o.shape.list_items or o.shape.bold)),
}
SENSITIVITY = FIXED_POINT_SCALE * math.sqrt(1 + len(STATISTICS) / 4)


class Release(Struct, frozen=True, kw_only=True):
    """The fields of `Report` that are derived from the noisy totals."""

    scheduled: int
    attempted: int
    completed: int
    failures: dict[Cause, int]
    statistics: tuple[Statistic, ...]


class PrivacyMechanism:
    """Divides a budget of (`epsilon`, DELTA) evenly among `runs` releases."""

    def __init__(self, epsilon: float, runs: int) -> None:
        def build_single_release(scale: float) -> Any:
            return dp.c.make_fix_delta(dp.c.make_zCDP_to_approxDP(_build_gaussian(scale)), DELTA)

        # Without explicit bounds, the search takes a minute and overflows.
        min_scale = SENSITIVITY / math.sqrt(2 * epsilon)
        scale = dp.binary_search_param(
            build_single_release, SENSITIVITY, (epsilon, DELTA), bounds=(min_scale, 100 * min_scale)
        )
        self.budget: float = _build_gaussian(scale).map(SENSITIVITY)  # this and `cost` are rho
        # The margin keeps the last run within budget after rounding.
        scale *= math.sqrt(runs) * (1 + 1e-9)
        self._measurement = _build_gaussian(scale)
        self.cost: float = self._measurement.map(SENSITIVITY)
        self.noise: float = scale / FIXED_POINT_SCALE  # the standard deviation of a count

    def release_run(self, run: Run) -> Release:
        """Return the run's noisy totals. Each call spends `cost`."""
        answers, *rest = (
            value / FIXED_POINT_SCALE for value in self._measurement(compute_totals(run))
        )
        counts, sums = rest[: len(CAUSES)], rest[len(CAUSES) :]
        completed = max(round(answers), 0)
        failed = {
            cause: round(count)
            for cause, count in zip(CAUSES, counts, strict=True)
            if count > max(MIN_FAILURE_Z_SCORE * self.noise, 0.5)
        }
        scheduled = completed + sum(failed.values())
        # The count's noise adds to a mean's, by the most when the mean is at a bound.
        noise = math.hypot(self.noise, self.noise / 2)
        return Release(
            scheduled=scheduled,
            attempted=scheduled
            - sum(n for cause, n in failed.items() if cause in UNATTEMPTED_CAUSES),
            completed=completed,
            failures=failed,
            statistics=tuple(
                Statistic(
                    name=name,
                    value=high * (total / completed + 0.5),
                    noise=high * noise / completed,
                    high=high,
                )
                for (name, (high, _)), total in zip(STATISTICS.items(), sums, strict=True)
                if completed
            ),
        )


def compute_totals(run: Run) -> list[int]:
    """Return the response count, failure counts and statistic sums. `run` has one sample."""
    reader, failed = OutputReader(Phrases()), Counter(count_failures(run))
    outputs = [
        reader.read_outputs(run.cases[name], r)[0]
        for name, r in group_answered_results(run).items()
    ]
    return [
        FIXED_POINT_SCALE * len(outputs),
        *(FIXED_POINT_SCALE * failed[cause] for cause in CAUSES),
        *(
            sum(
                round(FIXED_POINT_SCALE * min(value(output) / high, 1)) - FIXED_POINT_SCALE // 2
                for output in outputs
            )
            for high, value in STATISTICS.values()
        ),
    ]


def _build_gaussian(scale: float) -> Any:
    vectors = dp.vector_domain(dp.atom_domain(T="i64"))
    return dp.m.make_gaussian(vectors, dp.l2_distance(T=float), scale=scale)
