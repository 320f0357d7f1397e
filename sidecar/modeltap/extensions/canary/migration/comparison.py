"""Compares two runs of the same cases: pass rates, regressed cases and resource usage."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from modeltap.config.phrases import Phrases
from modeltap.evals.diff.pairs import NO_CHECKS, Output, OutputReader, group_answered_results
from modeltap.evals.records import Case, Result, Run
from modeltap.evals.suite import Prices
from modeltap.extensions.canary.migration.verdict import CaseRates, Judgement, judge_cases
from modeltap.records.errors import InputError


@dataclass(frozen=True)
class Usage:
    """Statistics per answer, on the cases that both models answered. None means unknown."""

    input_tokens: float | None
    output_tokens: float | None
    cost: float | None
    median_seconds: float | None
    p95_seconds: float | None


@dataclass(frozen=True)
class Regression:
    case: Case
    rates: CaseRates
    old: Output  # an answer that passed
    new: Output  # an answer that failed


@dataclass(frozen=True)
class ModelComparison:
    runs: tuple[Run, Run]  # old, new
    usage: tuple[Usage, Usage]
    judgement: Judgement
    regressions: list[Regression]  # the largest drop first
    improved_ids: list[str]
    excluded_count: int  # cases with no check, in one run only, or with another prompt in each


def compare_models(
    old: Run, new: Run, *, margin: float, prices: dict[str, Prices], phrases: Phrases
) -> ModelComparison:
    """Both runs are judged by the checks of `new`. `prices` is keyed by the requested model."""
    shared = [case for case in new.cases.values() if _has_same_input(case, old.cases.get(case.id))]
    if not (checked := [case for case in shared if case.checks != NO_CHECKS]):
        raise InputError(
            f"the runs {old.header.id} and {new.header.id} share no case with `checks`"
        )
    reader, results = OutputReader(phrases), [group_answered_results(run) for run in (old, new)]
    all_rates, regressions, improved_ids = [], [], []
    for case in checked:
        before, after = (reader.read_outputs(case, by_id.get(case.id, [])) for by_id in results)
        rates = CaseRates(_compute_pass_rate(before), _compute_pass_rate(after), case.tags)
        all_rates.append(rates)
        if rates.compute_difference(imputed_new=1) < 0:
            passed = next(output for output in before if not output.failures)
            failed = next(output for output in after if output.failures)
            regressions.append(Regression(case, rates, passed, failed))
        elif rates.compute_difference(imputed_new=0) > 0:
            improved_ids.append(case.id)
    answered_ids = [case.id for case in shared if all(case.id in by_id for by_id in results)]
    old_usage, new_usage = (
        _measure_usage(
            [r for name in answered_ids for r in by_id[name]], prices.get(run.header.model)
        )
        for run, by_id in zip((old, new), results, strict=True)
    )
    return ModelComparison(
        runs=(old, new),
        usage=(old_usage, new_usage),
        judgement=judge_cases(all_rates, margin),
        regressions=sorted(regressions, key=lambda item: item.rates.compute_difference(1)),
        improved_ids=improved_ids,
        excluded_count=len(old.cases | new.cases) - len(checked),
    )


def _has_same_input(case: Case, other: Case | None) -> bool:
    """A migration may adapt the system prompt, tools and parameters to the new model."""
    return other is not None and (case.prompt, case.messages) == (other.prompt, other.messages)


def _compute_pass_rate(outputs: Sequence[Output]) -> float | None:
    return fmean(not output.failures for output in outputs) if outputs else None


def _measure_usage(results: Sequence[Result], prices: Prices | None) -> Usage:
    token_counts = [
        (usage.input, usage.output)
        for result in results
        if result.answer and None not in ((usage := result.answer.usage).input, usage.output)
    ]
    input_tokens = output_tokens = cost = None
    if token_counts:
        input_tokens, output_tokens = map(fmean, zip(*token_counts, strict=True))
        cost = prices.compute_money(input_tokens, output_tokens) if prices else None
    durations = [result.duration for result in results if result.duration is not None]
    median, p95 = np.percentile(durations, [50, 95]).tolist() if durations else (None, None)
    return Usage(input_tokens, output_tokens, cost, median, p95)
