"""Describes the differences between a baseline and a run. Detection does not depend on it."""

import math
from collections.abc import Iterator

from modeltap.extensions.board.baseline import Baseline
from modeltap.extensions.board.report import Report
from modeltap.features.statistics import STATISTICS, Statistic
from modeltap.records import Shape

MIN_Z_SCORE = 3  # standard errors
MAX_REPORTED_DELTAS = 2


def describe_change(baseline: Baseline, report: Report) -> str:
    if not baseline.has_model_ids(report):
        old, new = sorted(baseline.resolved), sorted(set(report.resolved) - baseline.resolved)
        return f"The model's ID went from {', '.join(old)} to {', '.join(new)}."
    readings = baseline.samples[baseline.next_index - 1].readings
    pairs = [(readings[r.case].shape, r.shape) for r in report.readings if r.case in readings]
    deltas = sorted(
        (delta for statistic in STATISTICS for delta in _compute_delta(statistic, pairs)),
        reverse=True,
    )
    if not deltas:
        return "Its answers differ from its baseline."
    summary = " and ".join(description for _, description in deltas[:MAX_REPORTED_DELTAS])
    return f"In {len(pairs)} cases, {summary}."


def _compute_delta(
    statistic: Statistic, pairs: list[tuple[Shape, Shape]]
) -> Iterator[tuple[float, str]]:
    ratios = [(statistic.ratio(old), statistic.ratio(new)) for old, new in pairs]
    ratios = [(old, new) for old, new in ratios if old[1] and new[1]]
    differences = [new[0] / new[1] - old[0] / old[1] for old, new in ratios]
    if (z := abs(sum(differences)) / (math.hypot(*differences) or 1)) >= MIN_Z_SCORE:
        before, after = (
            statistic.format(sum(n for n, _ in side) / sum(d for _, d in side))
            for side in zip(*ratios, strict=True)
        )
        yield z, f"{statistic.label} went from {before} to {after}"
