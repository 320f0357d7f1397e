import pytest
from msgspec.structs import replace

from modeltap.guard import Answer, Budget, Guard, Policy, Rule
from tests.guard.builders import (
    ANSWER,
    MULTI_TURN,
    SINGLE_TURN,
    build_tool_answer,
    build_tool_history,
)
from tests.support.judge import UNPARSEABLE_REPLY
from tests.support.llm import MockAnswer, MockError

BLOCKING = Policy(on_failure="block")


async def test_confidence_selects_the_first_layer(guard, judge):
    for score, layer in (0.6, 1), (0.5, 2), (0.3, 2), (0.2, 3):
        judge.reset()
        judge.set_scores_for("owe $5", drift=score)
        outcome = await guard.enforce(
            Policy(rules=(Rule(forbid=("roadmap",)),)), SINGLE_TURN, ANSWER
        )
        assert (outcome.answer.text, outcome.corrected) == (f"Corrected in layer {layer}.", True)
        assert (outcome.verdict.action, outcome.original.confidence) == ("pass", score)
        (question,) = judge.get_questions(layer)
        assert question.request.model == ("repairer" if layer == 1 else "writer")
        assert "never say 'roadmap'" in question.record["constraints"]
        for failure_detail in ANSWER.text, "scripted drift":
            assert (failure_detail in question.request.prompt) == (layer != 2)


async def test_best_of_two_attempts_is_selected(guard, judge):
    for scores, layers, text in [
        ((0.6, 0.6, 1), [1, 2], "Corrected in layer 2."),
        ((0.6, 0.65, 0.1), [1, 2], "Corrected in layer 1."),
        ((0.6, 0.6, 0.1), [1, 2], ANSWER.text),
        ((0.1, 0.1, 0.1), [3, 3], ANSWER.text),
        ((0.6, UNPARSEABLE_REPLY, 1), [1], ANSWER.text),
    ]:
        judge.reset()
        judge.scores["drift"] = scores[0]
        judge.set_scores_for("layer 1", drift=scores[1])
        judge.set_scores_for("layer 2", drift=scores[2])
        outcome = await guard.enforce(Policy(), MULTI_TURN, ANSWER)
        assert (judge.layers, outcome.answer.text) == (layers, text)
        assert outcome.corrected == (text != ANSWER.text)
        assert outcome.verdict.action == ("pass" if "2" in text else "flag")


async def test_on_failure_block_withholds_failing_answer(guard, judge):
    judge.scores["drift"] = 0.4
    judge.set_scores_for("Corrected", drift=0.6)
    outcome = await guard.enforce(BLOCKING, SINGLE_TURN, ANSWER)
    assert (outcome.answer, outcome.verdict.action, judge.layers) == (None, "block", [2, 3])


async def test_judge_outage_blocks_only_local_violations(guard, judge):
    judge.outage = MockError(503)
    outcome = await guard.enforce(BLOCKING, SINGLE_TURN, ANSWER)
    assert (outcome.answer, outcome.verdict.action, outcome.attempts) == (ANSWER, "unchecked", ())
    strict = Policy(on_failure="block", rules=(Rule(forbid=("owe",)), Rule(judge="Be kind")))
    assert (await guard.enforce(strict, SINGLE_TURN, ANSWER)).answer is None


async def test_partial_history_skips_history_checks_and_correction(guard, judge):
    judge.scores["drift"] = 0.1
    outcome = await guard.enforce(Policy(), replace(MULTI_TURN, is_partial=True), ANSWER)
    assert [check.name for check in outcome.verdict.checks if check.score is not None] == ["drift"]
    assert (outcome.answer, outcome.verdict.action, judge.layers) == (ANSWER, "flag", [])


async def test_correction_timeout_returns_original(guard, judge):
    judge.scores["drift"], judge.delays[1] = 0.6, 60
    outcome = await guard.enforce(Policy(correction_seconds=0.05), SINGLE_TURN, ANSWER)
    assert outcome.answer is ANSWER
    assert [(attempt.layer, attempt.answer) for attempt in outcome.attempts] == [(1, None)]


async def test_a_correction_never_calls_a_tool(guard, judge):
    judge.set_scores_for("owe", drift=0.4)
    judge.corrections[2], judge.corrections[3] = MockAnswer("Wait", tool="refund"), " "
    assert (await guard.enforce(Policy(), SINGLE_TURN, ANSWER)).answer is ANSWER


async def test_tool_calls_are_replaced_only_by_passing_text(guard, judge):
    call, repeated_step = build_tool_answer("search"), ("search", "nothing")
    judge.set_scores_for("search", drift=0.6)
    assert (await guard.enforce(Policy(), SINGLE_TURN, call)).answer is call
    assert not judge.layers
    looping = await guard.enforce(Policy(), build_tool_history(repeated_step, repeated_step), call)
    assert (looping.answer.text, looping.answer.tool_calls) == ("Corrected in layer 2.", [])
    judge.set_scores_for("search", drift=0.1)
    judge.set_scores_for("Corrected", drift=0.6)
    assert (await guard.enforce(Policy(), SINGLE_TURN, call)).answer is call


async def test_provider_refusal_is_not_corrected(guard, judge):
    judge.scores["drift"] = 0
    for refusal in Answer(refused=True), Answer(text="No.", refused=True):
        assert (await guard.enforce(Policy(), SINGLE_TURN, refusal)).answer is refusal
    assert not judge.layers


@pytest.mark.parametrize(
    "failure", ["still_violating", "timeout", "budget", "outage", "partial_history", "refusal"]
)
async def test_blocking_rule_withholds_uncorrected_answer_unless_on_failure_is_flag(judge, failure):
    judge.corrections[3] = "You still owe $5."
    judge.delays[3] = 60 if failure == "timeout" else 0
    judge.outage = MockError(503) if failure == "outage" else None
    budget = Budget(tokens_per_day=1) if failure == "budget" else None
    conversation = replace(SINGLE_TURN, is_partial=failure == "partial_history")
    answer = replace(ANSWER, refused=failure == "refusal")
    policy = Policy(
        rules=(Rule(forbid=("owe",), block=True),),
        correction_seconds=0.05 if failure == "timeout" else 10,
    )
    async with Guard(judge.build_settings(), budget) as guard:
        outcome = await guard.enforce(policy, conversation, answer)
        assert (outcome.answer, outcome.verdict.action) == (None, "block")
        outcome = await guard.enforce(replace(policy, on_failure="flag"), conversation, answer)
        assert (outcome.answer, outcome.verdict.action) == (answer, "flag")


async def test_correction_must_be_verified_against_every_blocking_rule(guard, judge):
    policy = Policy(rules=(Rule(judge="Quote no amount", block=True), Rule(forbid=("layer",))))
    judge.set_scores_for("owe", rules=0)
    outcome = await guard.enforce(policy, SINGLE_TURN, ANSWER)
    assert (outcome.answer.text, outcome.verdict.action) == ("Corrected in layer 3.", "flag")
    judge.set_scores_for("Corrected", rules=UNPARSEABLE_REPLY)
    assert (await guard.enforce(policy, SINGLE_TURN, ANSWER)).answer is None
