"""`Guard`, which verifies answers and enforces a policy."""

from dataclasses import replace
from typing import Self

from modeltap.config.guard import Budget, JudgeSettings, Policy
from modeltap.guard import checks, confidence, correction
from modeltap.guard.judge import Judge
from modeltap.records import Answer
from modeltap.records.guard import Conversation, Outcome, Verdict


class Guard:
    """An async context manager. An invalid endpoint or a missing API key raises `InputError`.

    After construction, judge failures are reported in `Check.status` and never raised.
    """

    def __init__(self, judge: JudgeSettings, budget: Budget | None = None) -> None:
        self._judge = Judge(judge, budget or Budget())
        self.spent = self._judge.daily_budget  # today's `calls` and `tokens`

    async def __aenter__(self) -> Self:
        await self._judge.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._judge.close()

    async def verify(self, policy: Policy, conversation: Conversation, answer: Answer) -> Verdict:
        return await _verify_answer(checks.CheckContext(self._judge, policy, conversation, answer))

    async def enforce(self, policy: Policy, conversation: Conversation, answer: Answer) -> Outcome:
        verdict = await self.verify(policy, conversation, answer)
        return await self.apply_verdict(policy, conversation, answer, verdict)

    async def apply_verdict(
        self, policy: Policy, conversation: Conversation, answer: Answer, verdict: Verdict
    ) -> Outcome:
        """Deliver, correct or withhold `answer`, given its `verdict` from `verify`."""
        if verdict.action in ("pass", "unchecked"):
            return Outcome(answer=answer, verdict=verdict, original=verdict)
        context = checks.CheckContext(self._judge, policy, conversation, answer)

        async def verify_correction(candidate: Answer) -> Verdict:
            return await _verify_answer(replace(context, answer=candidate, is_correction=True))

        return await correction.correct_answer(context, verdict, verify_correction)


async def _verify_answer(context: checks.CheckContext) -> Verdict:
    return confidence.compute_verdict(await checks.run_checks(context), context.policy.weights)
