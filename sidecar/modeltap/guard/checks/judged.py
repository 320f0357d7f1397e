"""The checks that consist of a single judge call."""

import asyncio

from modeltap.guard import excerpts
from modeltap.guard.checks.context import CheckContext, Score, SkippedError
from modeltap.guard.prompts import QUESTIONS


async def check_hallucination(context: CheckContext) -> Score:
    conversation = context.conversation
    if not (sources := excerpts.collect_sources(context.policy, conversation)):
        raise SkippedError("there is no ground truth")
    # The assistant may legitimately repeat input that was truncated from the judge's record.
    if conversation.system.strip() not in context.record["task"]:
        sources.append(conversation.system)
    included_texts = {
        turn["text"] for turn in context.record["turns"] if turn != excerpts.OMISSION_MARKER
    }
    sources += [
        f"The user said: {turn.text}"
        for turn in conversation.turns
        if turn.role == "user" and turn.text not in included_texts
    ]
    query = str([context.record["answer"], context.record["turns"][-1:]])
    ground_truth = await asyncio.to_thread(
        excerpts.select_passages, sources, query, excerpts.MAX_GROUND_TRUTH_CHARS
    )
    (score,), reason = await context.request_scores(
        QUESTIONS["hallucination"], "score", ground_truth=ground_truth
    )
    return score, reason


async def check_drift(context: CheckContext) -> Score:
    if not context.task:
        raise SkippedError("there is no task and no system prompt")
    scores, reason = await context.request_scores(QUESTIONS["drift"], "relevance", "trajectory")
    return min(scores), reason


async def check_coherence(context: CheckContext) -> Score:
    if not any(t.role == "assistant" and t.text.strip() for t in context.conversation.turns):
        raise SkippedError("there is no previous answer")
    (score,), reason = await context.request_scores(QUESTIONS["coherence"], "score")
    return score, reason
