"""The tool loop check: detects repeated tool calls that return the same results."""

import asyncio
from collections.abc import Sequence

import msgspec

from modeltap.guard.checks.context import CheckContext, Score, SkippedError
from modeltap.records import ToolCall
from modeltap.records.guard import Turn
from modeltap.util.json_depth import check_json_depth

MAX_CYCLE_LENGTH = 8
MAX_TURNS = 1000


async def check_tool_loop(context: CheckContext) -> Score:
    if not (calls := context.answer.tool_calls):
        raise SkippedError("the answer calls no tool")
    repeat_count, length = await asyncio.to_thread(
        _find_cycle, context.conversation.turns[-MAX_TURNS:], calls
    )
    if (excess := repeat_count - context.policy.max_repeats) <= 0:
        return 1, ""
    description = "the same call" if length == 1 else f"the same cycle of {length} calls"
    return max(
        0, 3 - excess
    ) / 5, f"{description} to {calls[0].name}, {repeat_count} times with nothing new"


def _find_cycle(turns: Sequence[Turn], calls: Sequence[ToolCall]) -> tuple[int, int]:
    """Return the repeat count and the length of the cycle that ends in `calls`."""
    call_history: list[object] = []
    results: list[list[str]] = []
    for previous, turn in zip((None, *turns), turns, strict=False):
        # A user turn resets the history, unless it follows tool results: agent harnesses add those.
        if turn.role == "user" and not (previous and previous.role == "tool"):
            call_history, results = [], []
        elif turn.tool_calls:
            call_history.append(_canonicalize_calls(turn.tool_calls))
            results.append([])
        elif turn.role == "tool" and results:
            results[-1].append(turn.text)
    call_history.append(_canonicalize_calls(calls))

    def count_repeats(length: int) -> int:
        index = last_index = len(call_history) - 1
        while (
            index >= length
            and call_history[index] == call_history[index - length]
            and (index == last_index or sorted(results[index]) == sorted(results[index - length]))
        ):
            index -= 1
        return (last_index - index) // length + 1

    length = max(range(1, MAX_CYCLE_LENGTH + 1), key=count_repeats)
    return count_repeats(length), length


def _canonicalize_calls(calls: Sequence[ToolCall]) -> list[tuple[str, str]]:
    return sorted((call.name, _canonicalize_arguments(call)) for call in calls)


def _canonicalize_arguments(call: ToolCall) -> str:
    """Normalise the whitespace, key order and escapes of JSON arguments."""
    try:
        return msgspec.json.encode(
            msgspec.json.decode(check_json_depth(call.arguments)), order="sorted"
        ).decode()
    except msgspec.DecodeError, RecursionError, UnicodeError:
        return call.arguments
