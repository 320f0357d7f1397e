import asyncio
import inspect
from dataclasses import dataclass

import pydantic
import pytest

from modeltap.guard import Policy, Rule, arguments, guarded
from tests.guard.builders import build_conversation

ENFORCE = Policy(mode="enforce", task="Billing")


def test_sync_and_async_functions_work_in_any_event_loop(judge):
    guard = guarded(judge.build_settings(), ENFORCE)
    judge.set_scores_for("roadmap", drift=0.2)

    @guard
    def answer_question(question: str, api_key: str = ""):
        return question

    @guard
    async def answer_messages(messages):
        messages.append({"role": "assistant", "content": "Our roadmap"})
        return "Our roadmap"

    async def call_both():
        return answer_question("Invoice", api_key="s3cret"), await answer_messages(
            [{"role": "user", "content": "?"}]
        )

    for _ in range(2):
        passed, corrected = asyncio.run(call_both())
        assert (passed.output, passed.confidence, passed.action) == ("Invoice", 1, "pass")
        assert (corrected.output, corrected.corrected) == ("Corrected in layer 3.", True)
    assert list(inspect.signature(answer_question).parameters) == ["question", "api_key"]
    assert "s3cret" not in str(judge.requests)
    assert judge.get_questions(3)[0].record["turns"] == [{"role": "user", "text": "?"}]


def test_observe_returns_original_and_block_returns_none(judge):
    judge.scores["drift"] = 0
    for policy, output in (Policy(), "Hi"), (Policy(mode="enforce", on_failure="block"), None):
        result = guarded(judge.build_settings(), policy, conversation=build_conversation)(
            lambda text: text
        )("Hi")
        assert (result.output, result.action) == (output, "block")


@dataclass
class Refund:
    amount: int


class Model(pydantic.BaseModel):
    amount: int


def test_a_correction_has_the_type_that_was_returned(judge):
    policy = Policy(mode="enforce", rules=(Rule(field="amount", max=100),))
    refund = guarded(judge.build_settings(), policy)(lambda output_type: output_type(amount=500))
    judge.corrections[1], judge.corrections[2] = '{"amount": "?"}', '{"amount": 100}'
    for output_type in Refund, Model, dict:
        assert refund(output_type).output == output_type(amount=100)
    judge.corrections[1] = '[{"amount": 100}]'
    list_result = refund(lambda amount: [Refund(amount)])
    assert (list_result.output, list_result.action, list_result.corrected) == (
        [Refund(500)],
        "flag",
        False,
    )


def test_openai_and_anthropic_messages_parse_identically():
    call = {"function": {"name": "find", "arguments": '{"id":1}'}}
    openai = [
        {"role": "system", "content": "Help"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "Found"},
    ]
    anthropic = [
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "name": "find", "input": {"id": 1}}],
        },
        {"role": "user", "content": [{"type": "tool_result", "content": [{"text": "Found"}]}]},
    ]
    conversation = arguments.extract_conversation({"messages": openai, "model": "m"})
    assert conversation == arguments.extract_conversation({"system": "Help", "history": anthropic})
    assert [turn.role for turn in conversation.turns] == ["assistant", "tool"]
    with pytest.raises(TypeError, match="which argument"):
        arguments.extract_conversation({"a": "Hi", "b": "s3cret"})


def test_blocking_rule_withholds_output_if_correction_is_not_convertible(judge):
    judge.corrections[3] = '[{"amount": 100}]'
    rules = (Rule(field="amount", max=100, block=True),)
    for options, expected in (
        ({}, (None, "block")),
        ({"on_failure": "flag"}, ([Refund(500)], "flag")),
    ):
        guard = guarded(judge.build_settings(), Policy(mode="enforce", rules=rules, **options))
        result = guard(lambda: [Refund(500)])()
        assert (result.output, result.action) == expected
    assert judge.layers == [3, 3]
