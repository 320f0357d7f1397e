"""Grants each scheduled run a share of the daily budget, which is charged before the run starts."""

from msgspec import field
from msgspec.structs import astuple, replace

from modeltap.evals.budget import DailySpending, estimate_max_cost, get_run_limit
from modeltap.evals.client import build_request
from modeltap.evals.records import Cost
from modeltap.evals.suite import Limits, Suite

RETRY_FRACTION = 0.25  # of a run's calls
EPSILON = 1e-9  # absorbs floating-point error in `money`


class DailyBudget(DailySpending, frozen=True, kw_only=True):
    last_run_cost: Cost = field(default=Cost(), name="usual")  # of the last complete run

    def compute_grant(
        self, suite: Suite, daily_limit: Cost, *, reserve_finding_run: bool
    ) -> Cost | None:
        """Return a run's spending limit, or None if the remainder cannot cover a complete run.

        With `reserve_finding_run`, two runs must fit, so that the schedule cannot starve a finding.
        """
        call_count = len(suite.cases) * suite.samples
        remaining = daily_limit - self.spent
        required = Cost(call_count)  # the day's first run is attempted whatever the last one cost
        if self.spent.calls:
            run_count = 2 if reserve_finding_run else 1
            required = replace(self.last_run_cost, calls=call_count) * run_count
        pairs = zip(astuple(remaining), astuple(required), strict=True)
        if any(available < max(needed, EPSILON) for available, needed in pairs):
            return None
        bounds = _estimate_max_run_cost(suite), remaining, get_run_limit(suite.limits)
        return Cost(*map(min, *map(astuple, bounds), strict=True))

    def compute_used_ratio(self, daily_limit: Cost) -> float:
        """Return the highest used fraction among calls, tokens and money."""
        pairs = zip(astuple(self.spent), astuple(daily_limit), strict=True)
        return float(max(used / limit for used, limit in pairs))


def build_run_limits(granted: Cost, suite: Suite) -> Limits:
    money = granted.money if suite.prices else None
    return replace(suite.limits, calls=granted.calls, tokens=granted.tokens, money=money)


def _estimate_max_run_cost(suite: Suite) -> Cost:
    bodies = (build_request(suite.api, suite.model, case) for case in suite.cases)
    costs = [estimate_max_cost(body, suite.prices) for body in bodies]
    max_call_cost = Cost(*map(max, zip(*map(astuple, costs), strict=True)))
    retry_count = int(len(costs) * suite.samples * RETRY_FRACTION) + suite.limits.retries
    return sum(costs, Cost()) * suite.samples + max_call_cost * retry_count + Cost(money=EPSILON)
