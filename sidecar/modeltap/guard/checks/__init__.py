"""The six checks. Each is a coroutine that maps a `CheckContext` to a score and a reason."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from modeltap.guard.checks import judged, loops, rules, schema
from modeltap.guard.checks.context import CheckContext, Score, SkippedError
from modeltap.guard.judge import NoScoreError
from modeltap.records.guard import Check, CheckName

__all__ = ["CheckContext", "run"]

log = logging.getLogger(__name__)

CHECKS: dict[CheckName, Callable[[CheckContext], Awaitable[Score]]] = {
    "schema": schema.check_schema,
    "hallucination": judged.check_hallucination,
    "drift": judged.check_drift,
    "coherence": judged.check_coherence,
    "rules": rules.check_rules,
    "tool_loop": loops.check_tool_loop,
}
# Skipped for a partial history: a fact from a missing turn would look like a hallucination.
FULL_HISTORY_CHECKS = "hallucination", "coherence", "tool_loop"


async def run_checks(context: CheckContext) -> tuple[Check, ...]:
    return tuple(await asyncio.gather(*(_run_check(name, context) for name in CHECKS)))


async def _run_check(name: CheckName, context: CheckContext) -> Check:
    if not getattr(context.policy.weights, name):
        return Check(name=name, status="skipped", reason="its weight is 0")
    if context.answer.refused and not context.answer.text and not context.answer.tool_calls:
        return Check(name=name, status="skipped", reason="the provider refused")
    if context.conversation.is_partial and name in FULL_HISTORY_CHECKS:
        return Check(name=name, status="skipped", reason="the provider has the earlier turns")
    try:
        score, reason = await CHECKS[name](context)
    except SkippedError as skip:
        return Check(name=name, status="skipped", reason=str(skip))
    except NoScoreError as failure:
        return Check(name=name, status=failure.status, reason=failure.reason)
    except TimeoutError:
        return Check(name=name, status="timed_out", reason="a pattern or schema timed out")
    except Exception as error:  # log the type only: the message could quote the conversation
        log.warning("guard check %s raised %s", name, type(error).__name__)
        return Check(name=name, status="unparsed", reason=type(error).__name__)
    return Check(name=name, status="scored", score=score, reason=reason)
