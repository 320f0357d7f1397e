"""Tests whether two runs of the same cases came from the same model. Works offline."""

from modeltap.evals.diff.comparison import Comparison, compare_runs

__all__ = ["Comparison", "compare_runs"]
