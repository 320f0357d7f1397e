"""The decorator's types as callers see them. mypy checks this file."""

from typing import assert_type

from modeltap.guard import Guarded, JudgeSettings, guarded

guard = guarded(JudgeSettings(api="openai", model="judge"))


@guard
def answer_question(question: str, *, tries: int = 1) -> str:
    return question


@guard
async def count_words(question: str) -> dict[str, int]:
    return {question: 1}


async def check_caller_types() -> None:
    assert_type(answer_question("Hi", tries=2), Guarded[str])
    assert_type((await count_words("Hi")).output, dict[str, int] | None)
    answer_question(1)  # type: ignore[arg-type]
    await count_words()  # type: ignore[call-arg]
