"""The input of every check."""

import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from modeltap.config.guard import Policy
from modeltap.guard import excerpts
from modeltap.guard.judge import Judge, NoScoreError
from modeltap.records import Answer
from modeltap.records.guard import Conversation

type Score = tuple[float, str]  # score and reason

CPU_TIMEOUT_SECONDS = 1.0  # for one schema, or for all rule patterns together


class SkippedError(Exception):
    """The check does not apply, or a required input is missing."""


class CpuDeadline:
    """A deadline in thread CPU time, so that machine load cannot cause a timeout."""

    def __init__(self) -> None:
        self._deadline = time.thread_time() + CPU_TIMEOUT_SECONDS

    def get_remaining_seconds(self) -> float:
        if (seconds := self._deadline - time.thread_time()) <= 0:
            raise TimeoutError
        return seconds


@dataclass(frozen=True)
class CheckContext:
    judge: Judge
    policy: Policy
    conversation: Conversation
    answer: Answer
    is_correction: bool = False

    @property
    def task(self) -> str:
        return self.policy.task.strip() or self.conversation.system.strip()

    @cached_property
    def record(self) -> dict[str, Any]:
        return {
            "task": excerpts.truncate_middle(self.task, excerpts.MAX_TASK_CHARS),
            "turns": excerpts.select_turns(self.conversation),
            "answer": excerpts.build_excerpt(self.answer, excerpts.MAX_ANSWER_CHARS),
        }

    async def request_scores(
        self, question: str, *score_names: str, **extra_fields: Any
    ) -> tuple[list[float], str]:
        """Request the judge's scores and reason, with `extra_fields` added to the record."""
        if not (self.answer.text.strip() or self.answer.tool_calls):
            raise SkippedError("the answer is empty")
        scores, reason = await self.judge.request_scores(
            self.record | extra_fields, question, score_names
        )
        if min(scores) >= 0.5 and not excerpts.is_within_limits(self.answer):
            raise NoScoreError("over_budget", "the answer exceeds the judge's size limit")
        return scores, reason
