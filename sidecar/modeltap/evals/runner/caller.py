"""Executes cases with rate limiting, retries and a spending cap."""

import asyncio
import random
import time
from contextlib import suppress

from modeltap.evals.apis import build_request
from modeltap.evals.budget import RunBudget, compute_billed_cost, estimate_max_cost, get_run_limit
from modeltap.evals.client import Client, Reply
from modeltap.evals.records import Case, Cost, Failure, Result
from modeltap.evals.suite import Suite
from modeltap.records.errors import InputError

INITIAL_BACKOFF_SECONDS = 1.0  # doubled on each retry
MAX_WAIT_SECONDS = 120  # a longer Retry-After stops the run, which can be resumed
RETRYABLE_CAUSES = {
    "rate_limited",
    "overloaded",
    "conflict",
    "server_error",
    "timeout",
    "unreachable",
    "disconnected",
}


class CaseExecutor:
    def __init__(self, suite: Suite, client: Client, spent: Cost) -> None:
        if suite.limits.money and not suite.prices:
            raise InputError("the `money` limit (--max-money) needs the suite's `prices`")
        self._suite, self._client, self._limits = suite, client, suite.limits
        self._budget = RunBudget(get_run_limit(suite.limits), spent)
        self._start_lock = asyncio.Lock()
        self._next_start = 0.0
        self._consecutive_failures = 0
        self._stopping = asyncio.Event()
        self.stop_reason: Failure | None = None  # set once no more calls may start

    async def execute_case(self, case: Case, sample: int) -> Result | None:
        """Return the result, or None if the run stopped before the first attempt."""
        body = build_request(self._suite.api, self._suite.model, case)
        max_cost, spent, reply = estimate_max_cost(body, self._suite.prices), Cost(), None
        while await self._acquire_slot(max_cost):
            reply = await self._client.send_request(body)
            # An unbilled attempt still counts towards the call limit.
            cost = compute_billed_cost(reply.call, max_cost, self._suite.prices) or Cost(calls=1)
            self._budget.release_reservation(max_cost, cost)
            spent += cost
            if not await self._wait_to_retry(reply, spent.calls):
                break
        if not reply:
            return None
        self._record_outcome(reply.failure)
        return Result(
            case=case.id,
            sample=sample,
            time=reply.call.time,
            answer=None if reply.failure else reply.call.answer,
            failure=reply.failure,
            retries=spent.calls - 1,
            spent=spent,
            request_id=reply.call.request_id,
            duration=reply.call.duration,
            raw=reply.raw,
        )

    async def _acquire_slot(self, max_cost: Cost) -> bool:
        async with self._start_lock:
            if cap := await self._budget.reserve_cost(max_cost):
                self._stop("spending_cap", f"another call could exceed the cap of {cap}")
                return False
            while not self.stop_reason and (wait := self._next_start - time.monotonic()) > 0:
                await self._sleep_unless_stopped(wait)
            if self.stop_reason:
                self._budget.release_reservation(max_cost, Cost())
                return False
            self._next_start = time.monotonic() + 60 / self._limits.per_minute
            return True

    async def _wait_to_retry(self, reply: Reply, attempts: int) -> bool:
        if not reply.failure or reply.should_retry is False:
            return False
        if not reply.should_retry and reply.failure.cause not in RETRYABLE_CAUSES:
            return False
        should_retry = attempts <= self._limits.retries
        if reply.retry_after is None:
            if should_retry:
                backoff = INITIAL_BACKOFF_SECONDS * 2 ** (attempts - 1) * random.uniform(0.75, 1)
                await self._sleep_unless_stopped(min(backoff, MAX_WAIT_SECONDS))
        elif reply.retry_after > MAX_WAIT_SECONDS:
            self._stop("abandoned", f"the provider asked to wait {reply.retry_after:,.0f} seconds")
        else:  # Retry-After applies to the API key, so it delays every call
            self._next_start = max(self._next_start, time.monotonic() + reply.retry_after)
        return should_retry

    def _record_outcome(self, failure: Failure | None) -> None:
        if not failure:
            self._consecutive_failures = 0
        elif failure.cause != "bad_request":  # specific to one case, and not billed
            self._consecutive_failures += 1
        if self._consecutive_failures >= self._limits.give_up_after:
            self._stop("abandoned", f"{self._consecutive_failures} consecutive calls failed")

    def _stop(self, cause: str, message: str) -> None:
        self.stop_reason = self.stop_reason or Failure(cause=cause, message=message)
        self._stopping.set()

    async def _sleep_unless_stopped(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), seconds)
