"""Runs a suite's cases against its endpoint within limits, and archives each result."""

from modeltap.evals.runner.execution import (
    ProgressCallback,
    probe_model,
    run_suite,
    run_suite_async,
)
from modeltap.evals.runner.summary import Summary, summarize_run
from modeltap.evals.suite import Limits

__all__ = [
    "Limits",
    "ProgressCallback",
    "Summary",
    "probe_model",
    "run_suite",
    "run_suite_async",
    "summarize_run",
]
