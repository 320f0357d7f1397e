"""Spending caps, for runs, scheduled canaries and the guard.

A call starts only if its maximum cost fits within the limit. That cost is reserved first, and
replaced with the billed cost when the call ends.
"""

import asyncio
from collections.abc import Mapping
from typing import Any, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from modeltap.evals.records import Cost
from modeltap.evals.suite import DEFAULT_OUTPUT_LIMIT, OUTPUT_LIMITS, Limits, Prices
from modeltap.records import Call

SECONDS_PER_DAY = 86_400
DEFAULT_MONEY_LIMIT = 5.0
TOOL_PREAMBLE_TOKENS = 1000  # providers add their own instructions to a request with tools
CONFIG_SECTIONS = "generationConfig", "inferenceConfig"  # where Gemini and Bedrock nest the limit
OUTPUT_LIMIT_FIELDS = *OUTPUT_LIMITS, "max_output_tokens", "maxOutputTokens", "maxTokens"


def estimate_max_cost(body: Mapping[str, Any], prices: Prices | None = None) -> Cost:
    """Return an upper bound on the cost of the request `body`. A token is at least one byte."""
    # The guard's `parameters` are not validated, so these values can have any type.
    sections = [body, *(body[name] for name in CONFIG_SECTIONS if isinstance(body.get(name), dict))]
    counts = {
        name: value
        for section in sections
        for name, value in section.items()
        if isinstance(value, int) and value > 0
    }
    has_tools = "tools" in body or "toolConfig" in body
    input_tokens = len(msgspec.json.encode(body)) + TOOL_PREAMBLE_TOKENS * has_tools
    output_limit = max(counts.get(name, 0) for name in OUTPUT_LIMIT_FIELDS) or DEFAULT_OUTPUT_LIMIT
    choice_count = counts.get("n") or counts.get("candidateCount", 1)
    return _compute_cost(input_tokens, output_limit * choice_count, prices)


def compute_billed_cost(call: Call, max_cost: Cost, prices: Prices | None = None) -> Cost | None:
    """Return None if `call` was rejected or never sent, and `max_cost` if its usage is unknown."""
    usage = call.answer.usage
    if usage.input and usage.output is not None:
        return _compute_cost(usage.input, usage.output, prices)
    return None if call.status >= 300 or call.error == "unreachable" else max_cost


def find_exceeded_limit(total: Cost, limit: Cost) -> str:
    """Describe the first component of `limit` that `total` exceeds, or return ""."""
    if total.calls > limit.calls:
        return f"{limit.calls:,} calls"
    if total.tokens > limit.tokens:
        return f"{limit.tokens:,} tokens"
    return f"cost {limit.money:g}" if total.money > limit.money else ""


def get_run_limit(limits: Limits) -> Cost:
    return Cost(limits.calls, limits.tokens, limits.money or DEFAULT_MONEY_LIMIT)


def get_utc_day(timestamp: float) -> int:
    return int(timestamp // SECONDS_PER_DAY)


class DailySpending(Struct, frozen=True, kw_only=True):
    """The total cost on one UTC day. Part of the canary scheduler's stored state."""

    day: int = 0
    spent: Cost = Cost()

    def advance_to(self, now: float) -> Self:
        """Reset on a later day only, so that a clock rollback does not renew the budget."""
        day = get_utc_day(now)
        return replace(self, day=day, spent=Cost()) if day > self.day else self

    def add_cost(self, cost: Cost) -> Self:
        """A negative `cost` is a refund."""
        return replace(self, spent=self.spent + cost)


class RunBudget:
    """Enforces `limit` across the concurrent calls of one run."""

    def __init__(self, limit: Cost, spent: Cost) -> None:
        self._limit, self._spent = limit, spent
        self._reservations: list[Cost] = []
        self._released = asyncio.Event()

    async def reserve_cost(self, max_cost: Cost) -> str:
        """Reserve `max_cost` and return "", or describe the limit that it would exceed."""
        while exceeded := find_exceeded_limit(
            sum(self._reservations, self._spent + max_cost), self._limit
        ):
            if not self._reservations:
                return exceeded
            self._released.clear()
            await self._released.wait()  # calls in flight usually cost far less than reserved
        self._reservations.append(max_cost)
        return ""

    def release_reservation(self, max_cost: Cost, actual_cost: Cost) -> None:
        self._reservations.remove(max_cost)
        self._spent += actual_cost
        self._released.set()


def _compute_cost(input_tokens: int, output_tokens: int, prices: Prices | None) -> Cost:
    money = prices.compute_money(input_tokens, output_tokens) if prices else 0.0
    return Cost(1, input_tokens + output_tokens, money)
