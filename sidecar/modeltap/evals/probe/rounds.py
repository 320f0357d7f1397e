"""Runs one round: samples the prompts, samples more on suspicion, and archives the verdict."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from modeltap.evals.client import Client
from modeltap.evals.probe import rule
from modeltap.evals.probe.archive import ProbeArchive
from modeltap.evals.probe.discovery import discover_prompts
from modeltap.evals.probe.negotiation import UnsupportedModelError, negotiate_parameters
from modeltap.evals.probe.records import Assessment, ProbeState, Round, Samples
from modeltap.evals.probe.sampler import IncompleteRoundError, Sampler
from modeltap.evals.suite import Suite

CONSTANT_SUMMARY = "every prompt gets the same first token, so only input token counts are compared"


async def run_round(target: Suite, archive: ProbeArchive, *, reset_baseline: bool = False) -> Round:
    """Failed calls give an incomplete round. Only invalid input raises."""
    # Importing an SDK would take longer than the rest of a round's processing.
    timeout = target.limits.timeout
    async with Client(
        target.api, target.endpoint, target.key_env, timeout=timeout, use_sdk=False
    ) as client:
        if reset_baseline:
            archive.delete_state()
        return await record_round(target, Sampler(target, client), archive)


async def record_round(target: Suite, sampler: Sampler, archive: ProbeArchive) -> Round:
    state, number, started = archive.load_state(), archive.get_last_number() + 1, time.time()
    samples: Samples = {}
    try:
        state = state or await discover_prompts(
            sampler, await negotiate_parameters(target, sampler)
        )
        history = archive.load_rounds(state.history)
        samples, assessment = await _sample_and_assess(sampler, state, history)
    except IncompleteRoundError as error:
        assessment = Assessment(verdict="incomplete", summary=f"calls failed ({error})")
    except UnsupportedModelError as error:
        summary = f"this model cannot be probed, because {error}"
        assessment = Assessment(verdict="unsupported", summary=summary)
    probe_round = Round(
        number=number,
        time=started,
        assessment=assessment,
        spent=sampler.spent,
        request_id=sampler.request_id,
        samples=samples,
    )
    if state and samples:
        state = _advance_state(state, [*history, probe_round])
        probe_round = replace(probe_round, began=state.began, changed_answers=state.changed_answers)
    archive.add_round(probe_round, state)
    return probe_round


async def _sample_and_assess(
    sampler: Sampler, state: ProbeState, history: Sequence[Round]
) -> tuple[Samples, Assessment]:
    samples: Samples = {prompt: [] for prompt in state.prompts}
    rounds = [*(previous.samples for previous in history), samples]
    batch = state.prompts * state.samples_per_prompt
    changed_count = state.changed_count and state.changed_count + 1

    await sampler.collect_samples(batch, state.parameters, samples)
    if sum(map(bool, samples.values())) < rule.MIN_COVERAGE * len(samples):
        raise sampler.build_error()
    assessment = rule.assess_rounds(rounds, changed_count)
    if assessment.score > 1 and not changed_count:
        await sampler.collect_samples(batch, state.parameters, samples)
        assessment = rule.assess_rounds(rounds)
    all_samples = [sample for each in rounds for values in each.values() for sample in values]
    is_constant = len({sample.token for sample in all_samples}) == 1
    if is_constant and not all_samples[-1].logprobs and assessment.verdict == "stable":
        return samples, Assessment(verdict="inconclusive", summary=CONSTANT_SUMMARY)
    return samples, assessment


def _advance_state(state: ProbeState, rounds: Sequence[Round]) -> ProbeState:
    """While a change is open, the baseline is frozen. Its rounds never enter the baseline."""
    numbers, assessment = tuple(each.number for each in rounds), rounds[-1].assessment
    if assessment.verdict != "changed":
        if state.changed_count:
            numbers = *state.history[: -state.changed_count], numbers[-1]
        history = numbers[-rule.MAX_BASELINE_ROUNDS - rule.MAX_WINDOW_ROUNDS :]
        return replace(state, history=history, changed_count=0, began=None, changed_answers=0)
    new_rounds = rounds[-1:] if state.changed_count else rounds[-assessment.window_size :]
    changed_count = state.changed_count + len(new_rounds)
    window = numbers[-min(changed_count, rule.MAX_WINDOW_ROUNDS) :]
    answer_count = sum(len(values) for each in new_rounds for values in each.samples.values())
    return replace(
        state,
        history=numbers[:-changed_count] + window,
        changed_count=len(window),
        began=state.began or new_rounds[0].time,
        changed_answers=state.changed_answers + answer_count,
    )
