"""Calls to the guard's judge and correction models, within the daily budget."""

import asyncio
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, Literal

import msgspec

from modeltap.config.guard import Budget, JudgeSettings
from modeltap.evals import client, suite
from modeltap.evals.budget import (
    compute_billed_cost,
    estimate_max_cost,
    find_exceeded_limit,
    get_utc_day,
)
from modeltap.evals.records import Case, Cost
from modeltap.guard import prompts
from modeltap.records import Answer
from modeltap.util.json_depth import check_json_depth

SCORE_TOKENS = 2048  # includes reasoning tokens
MAX_REASON_CHARS = 300
STALLED_TIMEOUT_COUNT = 5  # consecutive timeouts
STALLED_SECONDS = 1.0

_WRAPPED = re.compile(r"(?:<think>.*?</think>)?\s*+(?:```(?:json)?)?(.*?)(?:```)?", re.DOTALL)


class NoScoreError(Exception):
    def __init__(
        self, status: Literal["timed_out", "unparsed", "judge_down", "over_budget"], reason: str
    ) -> None:
        self.status, self.reason = status, reason


class DailyBudget:
    """The guard's spending on the current UTC day."""

    def __init__(self, budget: Budget, clock: Callable[[], float] = time.time) -> None:
        self._limit, self._clock = Cost(budget.calls_per_day, budget.tokens_per_day), clock
        self._day, self._spent = 0, Cost()
        self._on_change: Callable[[int, int, int], None] = lambda day, calls, tokens: None

    @property
    def calls(self) -> int:
        return self._spent.calls

    @property
    def tokens(self) -> int:
        return self._spent.tokens

    def restore_state(
        self, spent: tuple[int, int, int], on_change: Callable[[int, int, int], None]
    ) -> None:
        """Resume from (day, calls, tokens). `on_change` receives each delta in the same form."""
        self._day, self._spent, self._on_change = spent[0], Cost(*spent[1:]), on_change

    def reserve_cost(self, max_cost: Cost) -> int:
        """Charge `max_cost`, and return the day that was charged."""
        if (today := get_utc_day(self._clock())) != self._day:
            self._day, self._spent = today, Cost()
        if cap := find_exceeded_limit(self._spent + max_cost, self._limit):
            raise NoScoreError("over_budget", f"another call could exceed the daily cap of {cap}")
        self.add_cost(today, max_cost)
        return today

    def add_cost(self, day: int, cost: Cost) -> None:
        """A negative `cost` is a refund. It is ignored if `day` has ended."""
        if day == self._day and cost != Cost():
            self._spent += cost
            self._on_change(day, cost.calls, cost.tokens)


class Judge:
    """Raises `NoScoreError` for every failed call."""

    def __init__(self, settings: JudgeSettings, budget: Budget) -> None:
        self.settings, self.daily_budget = settings, DailyBudget(budget)
        self._endpoint, self._key_env = suite.resolve_endpoint(
            settings.api, settings.endpoint, settings.key_env
        )
        client.read_api_key(self._key_env)  # fail at construction if the key is missing
        self._semaphore = asyncio.Semaphore(budget.at_once)
        self._format_index = 0  # the first response format that the endpoint has not rejected
        self._consecutive_timeouts = 0
        self._pending_start_times: list[float] = []  # of calls in flight, oldest first

    async def open(self) -> None:
        api, timeout = self.settings.api, self.settings.timeout
        # Importing an SDK blocks for about a second.
        self._client = await asyncio.to_thread(
            client.Client, api, self._endpoint, self._key_env, timeout=timeout
        )

    async def close(self) -> None:
        await self._client.__aexit__()

    async def request_scores(
        self, record: Mapping[str, Any], question: str, names: tuple[str, ...]
    ) -> tuple[list[float], str]:
        """Return a score from 0 to 1 for each of `names`, and the judge's reason."""
        prompt = prompts.build_message(
            record, f"{question}\n{prompts.build_format_instruction(names)}"
        )
        formats = _build_response_formats(self.settings.api, names)[self._format_index :]
        answer, format_index = await self._request_answer(
            self.settings.model, prompts.JUDGE_SYSTEM_PROMPT, prompt, SCORE_TOKENS, formats
        )
        self._format_index = max(self._format_index, _FORMAT_COUNT - len(formats) + format_index)
        return _parse_scores(answer.text, names)

    async def generate_answer(self, model: str, prompt: str, max_tokens: int) -> Answer:
        answer, _ = await self._request_answer(
            model, prompts.WRITER_SYSTEM_PROMPT, prompt, max_tokens, [{}]
        )
        return answer

    async def _request_answer(
        self, model: str, system: str, prompt: str, max_tokens: int, formats: list[dict[str, Any]]
    ) -> tuple[Answer, int]:
        """Try `formats` in order. Return the answer and the index of the accepted format."""
        now = time.monotonic()
        stalled = self._consecutive_timeouts >= STALLED_TIMEOUT_COUNT and self._pending_start_times
        if stalled and now - self._pending_start_times[0] > STALLED_SECONDS:
            # Fail fast. The calls in flight will detect the recovery.
            raise NoScoreError("judge_down", "the judge is not responding")
        parameters = self.settings.parameters
        if not parameters.keys() & suite.OUTPUT_LIMITS:
            parameters = parameters | {suite.get_output_limit_name(self._endpoint): max_tokens}
        self._pending_start_times.append(now)
        try:
            async with asyncio.timeout(self.settings.timeout), self._semaphore:
                for format_index, response_format in enumerate(formats):  # noqa: B007
                    case = Case(
                        id="", system=system, prompt=prompt, parameters=response_format | parameters
                    )
                    reply = await self._send_request(
                        client.build_request(self.settings.api, model, case)
                    )
                    if not reply.failure or reply.failure.cause != "bad_request":
                        break
            if reply.failure and reply.failure.cause == "timeout":
                raise TimeoutError
        except TimeoutError:
            self._consecutive_timeouts += 1
            seconds = self.settings.timeout
            raise NoScoreError("timed_out", f"no answer in {seconds:g} seconds") from None
        finally:
            self._pending_start_times.remove(now)
        self._consecutive_timeouts = 0
        if reply.failure:
            raise NoScoreError("judge_down", f"{reply.failure.cause}: {reply.failure.message}")
        return reply.call.answer, format_index

    async def _send_request(self, body: dict[str, Any]) -> client.Reply:
        max_cost = estimate_max_cost(body)
        day = self.daily_budget.reserve_cost(max_cost)
        try:
            reply = await self._client.send_request(body)
        except Exception as error:  # an SDK exception must not fail the application's call
            raise NoScoreError("judge_down", type(error).__name__) from error
        # An unbilled call is refunded in full, so that an outage does not exhaust the budget.
        cost = compute_billed_cost(reply.call, max_cost) or Cost()
        self.daily_budget.add_cost(day, cost - max_cost)
        return reply


_FORMAT_COUNT = 3


def _build_response_formats(api: str, names: tuple[str, ...]) -> list[dict[str, Any]]:
    """Return request parameters, preferred first. Some models reject a temperature or schema."""

    def build_structured_format(**limits: int) -> dict[str, Any]:
        scores = {name: {"type": "integer", "enum": list(range(11))} for name in names}
        schema = {
            "type": "object",
            "properties": {"reason": {"type": "string", **limits}, **scores},
            "required": ["reason", *names],
            "additionalProperties": False,
        }
        if api == "anthropic":
            return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}
        json_schema = {"name": "review", "strict": True, "schema": schema}
        return {"response_format": {"type": "json_schema", "json_schema": json_schema}}

    preferred = (
        build_structured_format(maxLength=MAX_REASON_CHARS)
        if api == "openai"
        else build_structured_format()
    )
    return [preferred | {"temperature": 0}, build_structured_format(), {}]


def _parse_scores(text: str, names: tuple[str, ...]) -> tuple[list[float], str]:
    """Require the entire reply to be JSON: embedded JSON may be quoted from the judged answer."""
    try:
        unwrapped = _WRAPPED.fullmatch(text.strip())
        reply = msgspec.json.decode(check_json_depth(unwrapped[1] if unwrapped else text))
        scores = [msgspec.convert(reply[name], float, strict=False) for name in names]
    except msgspec.MsgspecError, LookupError, TypeError, RecursionError, UnicodeError:
        raise NoScoreError("unparsed", "the judge did not reply with the scores") from None
    # A value between 0 and 1 is ambiguous: the judge may have used a scale of 0 to 1.
    if not all(score == 0 or 1 <= score <= 10 for score in scores):
        raise NoScoreError("unparsed", "the judge's score is not on the scale of 0 to 10")
    return [score / 10 for score in scores], str(reply.get("reason") or "")[:MAX_REASON_CHARS]
