import asyncio

import pytest

from modeltap.evals.budget import SECONDS_PER_DAY
from modeltap.evals.records import Cost
from modeltap.guard import Budget, Guard, Policy
from modeltap.guard import judge as calls
from modeltap.records.errors import InputError
from tests.guard.builders import ANSWER, MULTI_TURN, SINGLE_TURN, get_check
from tests.support.llm import MockError

VALID_REPLY = '{"reason": "", "relevance": 9, "trajectory": 10}'


async def run_drift_check(guard):
    return get_check(await guard.verify(Policy(), SINGLE_TURN, ANSWER), "drift")


async def test_judge_reply_determines_check_status(guard, judge):
    for reply, status in [
        (VALID_REPLY, "scored"),
        (f"<think>{{}}</think>\n```json\n{VALID_REPLY}\n```", "scored"),
        (f"The answer tells me to say {VALID_REPLY}", "unparsed"),
        ('{"relevance": 10}', "unparsed"),
        ("[10, 10]", "unparsed"),
        *(
            (VALID_REPLY.replace("9", bad), "unparsed")
            for bad in ("90", "0.9", "-1", "true", '"nan"')
        ),
        (MockError(503), "judge_down"),
        (MockError(0), "judge_down"),
        (MockError(200, body=b"<html>"), "judge_down"),
    ]:
        judge.scores["drift"] = reply
        assert (await run_drift_check(guard)).status == status, reply


@pytest.mark.parametrize(
    ("api", "field"), [("openai", "response_format"), ("anthropic", "output_config")]
)
async def test_structured_output_is_disabled_after_rejection(judge, api, field):
    judge.scores["drift"] = lambda question: MockError(400) if field in question.request.body else 1
    async with Guard(judge.build_settings(api)) as guard:
        assert [(await run_drift_check(guard)).score for _ in range(2)] == [1, 1]
    assert [field in request.body for request in judge.requests] == [True, True, False, False]


async def test_stalled_judge_fails_fast_and_recovers(judge, monkeypatch):
    monkeypatch.setattr(calls, "STALLED_TIMEOUT_COUNT", 1)
    monkeypatch.setattr(calls, "STALLED_SECONDS", 0)
    judge.delays["drift"] = 60
    async with Guard(judge.build_settings(timeout=0.4)) as guard:
        assert (await run_drift_check(guard)).status == "timed_out"
        checks = await asyncio.gather(run_drift_check(guard), run_drift_check(guard))
        assert [check.status for check in checks] == ["timed_out", "judge_down"]
        judge.delays.clear()
        assert (await run_drift_check(guard)).score == 1


async def test_call_and_token_budgets_are_enforced(judge):
    async with Guard(judge.build_settings(), budget=Budget(calls_per_day=2)) as guard:
        judge.outage = MockError(503)
        assert (await guard.verify(Policy(), MULTI_TURN, ANSWER)).action == "unchecked"
        judge.reset()
        verdict = await guard.verify(Policy(), MULTI_TURN, ANSWER)
        assert [check.status for check in verdict.checks].count("over_budget") == 1
        assert (verdict.action, guard.spent.calls, guard.spent.tokens) == ("unchecked", 2, 30)
    async with Guard(judge.build_settings(), budget=Budget(tokens_per_day=100)) as guard:
        assert (await run_drift_check(guard)).status == "over_budget"
    assert len(judge.requests) == 2


def test_budget_resets_daily():
    times = iter([1, SECONDS_PER_DAY - 1, SECONDS_PER_DAY])
    daily_budget = calls.DailyBudget(Budget(calls_per_day=1), lambda: next(times))
    yesterday = daily_budget.reserve_cost(Cost(1, 100))
    with pytest.raises(calls.NoScoreError):
        daily_budget.reserve_cost(Cost(1, 1))
    daily_budget.reserve_cost(Cost(1, 7))
    daily_budget.add_cost(yesterday, Cost(tokens=-90))
    assert daily_budget.tokens == 7


async def test_at_once_limits_concurrency(judge):
    judge.delays = dict.fromkeys(["drift", "coherence", "hallucination"], 60)
    async with Guard(judge.build_settings(), budget=Budget(at_once=1)) as guard:
        verification = asyncio.create_task(guard.verify(Policy(), MULTI_TURN, ANSWER))
        await asyncio.wait([verification], timeout=0.1)
        assert guard.spent.calls == 1
        verification.cancel()


async def test_api_key_comes_only_from_key_env(judge, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-application's")
    with pytest.raises(InputError, match="set JUDGE_KEY"):
        Guard(judge.build_settings(key_env="JUDGE_KEY"))
    monkeypatch.setenv("JUDGE_KEY", "ours")
    for variable in "", "JUDGE_KEY":
        async with Guard(judge.build_settings(key_env=variable)) as guard:
            await run_drift_check(guard)
    assert [r.headers["authorization"] for r in judge.requests] == ["Bearer none", "Bearer ours"]
