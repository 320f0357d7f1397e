"""Correct a failing answer, escalating through three layers."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Literal

from msgspec.structs import replace

from modeltap.config.guard import Policy
from modeltap.guard import confidence, excerpts, prompts
from modeltap.guard.checks import CheckContext
from modeltap.guard.checks.rules import BLOCKING_SCORE, describe_rule
from modeltap.guard.judge import NoScoreError
from modeltap.records import Answer
from modeltap.records.guard import Attempt, Outcome, Verdict

MAX_ATTEMPTS = 2
REPAIR_THRESHOLD, REGENERATE_THRESHOLD = 0.5, 0.3
MAX_ANSWER_TOKENS = 4096

type Layer = Literal[1, 2, 3]
type Verifier = Callable[[Answer], Awaitable[Verdict]]


async def correct_answer(context: CheckContext, original: Verdict, verify: Verifier) -> Outcome:
    attempts: list[Attempt] = []
    layer = _select_first_layer(context.answer, original)
    if layer and not context.conversation.is_partial:  # correction needs the full history
        with suppress(TimeoutError):
            async with asyncio.timeout(context.policy.correction_seconds):
                await _run_attempts(context, original, layer, verify, attempts)
    return _select_outcome(context, original, tuple(attempts))


def must_withhold(policy: Policy, verdict: Verdict) -> bool:
    """Return whether `policy` forbids delivering an answer that has this `verdict`."""
    if policy.on_failure == "auto":
        return any(c.name == "rules" and c.score == BLOCKING_SCORE for c in verdict.checks)
    return policy.on_failure == "block" and _is_failing(verdict)


def _select_first_layer(answer: Answer, verdict: Verdict) -> Layer | None:
    if answer.refused:  # a correction would bypass the provider's refusal
        return None
    score = verdict.confidence or 0
    if score <= REPAIR_THRESHOLD:
        layer: Layer = 2 if score >= REGENERATE_THRESHOLD else 3
    else:
        layer = 1 if excerpts.is_within_limits(answer) and not answer.tool_calls else 2
    # A correction removes the tool calls, which a `flag` verdict justifies only for a loop.
    has_tool_loop = any(
        check.name == "tool_loop" and check.score not in (None, 1) for check in verdict.checks
    )
    return None if answer.tool_calls and verdict.action == "flag" and not has_tool_loop else layer


async def _run_attempts(
    context: CheckContext, verdict: Verdict, layer: Layer, verify: Verifier, attempts: list[Attempt]
) -> None:
    """Update `attempts` in place after each step, since the timeout may cancel any of them."""
    failed_answer = context.answer
    for _ in range(MAX_ATTEMPTS):
        attempts.append(Attempt(layer=layer, answer=None, verdict=None))
        if answer := await _generate_correction(context, layer, failed_answer, verdict):
            attempts[-1] = Attempt(layer=layer, answer=answer, verdict=None)
            failed_answer, verdict = answer, await verify(answer)
            attempts[-1] = Attempt(layer=layer, answer=answer, verdict=verdict)
            if verdict.action in ("pass", "unchecked"):  # no problem left to correct
                return
        layer = 2 if layer == 1 else 3


async def _generate_correction(
    context: CheckContext, layer: Layer, failed_answer: Answer, verdict: Verdict
) -> Answer | None:
    settings = context.judge.settings
    model = (settings.repair_model if layer == 1 else settings.answer_model) or settings.model
    record = await asyncio.to_thread(_build_writer_record, context)
    if layer != 2:
        record["answer"] = excerpts.build_excerpt(failed_answer, excerpts.MAX_ANSWER_CHARS)
        record["problems"] = [
            f"{check.name}: {check.reason}"
            for check in verdict.checks
            if check.score is not None and check.score < confidence.PASS_THRESHOLD
        ]
    prompt = prompts.build_message(record, prompts.LAYER_INSTRUCTIONS[layer])
    try:
        answer = await context.judge.generate_answer(model, prompt, MAX_ANSWER_TOKENS)
    except NoScoreError:
        return None
    if answer.truncated or answer.refused or answer.tool_calls or not answer.text.strip():
        return None
    return answer


def _build_writer_record(context: CheckContext) -> dict[str, Any]:
    """Build the correction model's input, excluding the failed answer."""
    policy, conversation, scale = context.policy, context.conversation, excerpts.WRITER_SCALE
    constraints: list[Any] = [describe_rule(rule) for rule in policy.rules]
    schema = conversation.schema if policy.schema is None else policy.schema
    if schema is not None or conversation.wants_json:
        constraints.append({"be JSON alone, with no code fence, under this schema": schema or {}})
    turns = excerpts.select_turns(conversation, scale)
    sources = excerpts.collect_sources(policy, conversation)
    return {
        "task": excerpts.truncate_middle(policy.task, excerpts.MAX_TASK_CHARS * scale),
        "instructions": excerpts.truncate_middle(
            conversation.system, excerpts.MAX_TASK_CHARS * scale
        ),
        "constraints": constraints,
        "ground_truth": excerpts.select_passages(
            sources, str(turns[-3:]), excerpts.MAX_GROUND_TRUTH_CHARS * scale
        ),
        "turns": turns,
    }


def _select_outcome(
    context: CheckContext, original: Verdict, attempts: tuple[Attempt, ...]
) -> Outcome:
    original_errors = confidence.get_errored_checks(original.checks)
    answer, verdict = context.answer, original
    for attempt in attempts:
        if not (attempt.answer and attempt.verdict):
            continue
        # A confidence that rose because a check errored is not an improvement.
        is_comparable = confidence.get_errored_checks(attempt.verdict.checks) <= original_errors
        is_improvement = (attempt.verdict.confidence or 0) > (verdict.confidence or 0)
        is_acceptable = not (context.answer.tool_calls and _is_failing(attempt.verdict))
        if is_comparable and is_improvement and is_acceptable:
            answer, verdict = attempt.answer, attempt.verdict
    if must_withhold(context.policy, verdict):
        blocked = replace(original, action="block")
        return Outcome(answer=None, verdict=blocked, original=original, attempts=attempts)
    return Outcome(
        answer=answer,
        verdict=replace(verdict, action="flag") if _is_failing(verdict) else verdict,
        original=original,
        corrected=answer is not context.answer,
        attempts=attempts,
    )


def _is_failing(verdict: Verdict) -> bool:
    return verdict.action in ("flag", "block")
