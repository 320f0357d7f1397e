"""Obtains a run of the suite for each model, under one spending cap."""

from collections.abc import Sequence

from msgspec.structs import replace

from modeltap.evals import runner
from modeltap.evals.archive import COMPARISON_PURPOSE, INVESTIGATION_PURPOSE, Archive
from modeltap.evals.diff.pairs import NO_CHECKS
from modeltap.evals.records import Cost, Run
from modeltap.evals.runner.header import build_header
from modeltap.evals.suite import Prices, Suite
from modeltap.records.errors import InputError

REUSE_FIELDS = "api", "endpoint", "region", "suite_hash", "fixtures", "samples"


def run_models(
    suite: Suite,
    archive: Archive,
    models: Sequence[str],
    *,
    prices: dict[str, Prices],
    reuse: bool,
    progress: runner.ProgressCallback,
) -> list[Run]:
    # The cap uses the suite's prices for a model that has none of its own.
    suites = [replace(suite, model=name, prices=prices.get(name, suite.prices)) for name in models]
    if all(case.checks == NO_CHECKS for case in suite.cases):
        raise InputError("no case has `checks`, so neither model can be better: use `canary diff`")
    if suite.limits.money and not all(model_suite.prices for model_suite in suites):
        raise InputError("--max-money needs the suite's `prices`, or --prices for both models")
    archived = [_find_reusable_run(item, archive) if reuse else None for item in suites]
    if (call_count := archived.count(None) * len(suite.cases) * suite.samples) > suite.limits.calls:
        raise InputError(
            f"the comparison needs {call_count:,} calls, but the cap is {suite.limits.calls:,}: "
            "raise --max-calls"
        )
    runs, spent = [], Cost()
    for model_suite, run in zip(suites, archived, strict=True):
        if not run:
            run = runner.run_suite(
                model_suite, archive, purpose=COMPARISON_PURPOSE, spent=spent, progress=progress
            )
            spent += runner.summarize_run(run).spent
        runs.append(run)
    return runs


def _find_reusable_run(suite: Suite, archive: Archive) -> Run | None:
    """Return the newest run of the whole suite in which every call was answered."""
    expected = build_header(suite, suite.cases, COMPARISON_PURPOSE, {})
    for entry in reversed(archive.list_runs()):
        if entry.model == suite.model and entry.purpose != INVESTIGATION_PURPOSE:
            run = archive.load(entry.id)
            if (
                all(getattr(run.header, name) == getattr(expected, name) for name in REUSE_FIELDS)
                and runner.summarize_run(run).completed == len(suite.cases) * suite.samples
            ):
                return run
    return None
