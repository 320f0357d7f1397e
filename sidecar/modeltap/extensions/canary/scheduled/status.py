"""The canaries on the status page and in the API."""

import asyncio
import shlex
import time
from collections.abc import Sequence
from importlib.resources import files
from typing import Literal

from aiohttp import web
from msgspec import Struct, structs
from yarl import URL

from modeltap.extensions.canary.scheduled.scheduler import Canary
from modeltap.pipeline.admin_section import AdminSection
from modeltap.records import CanaryResult
from modeltap.util.text import format_timestamp


class CanaryStatus(Struct, kw_only=True):
    name: str
    model: str  # `model` and `upstream` are empty until the suite loads
    upstream: str
    state: Literal["drift", "stale", "waiting", "inconclusive", "stable"]
    stale: bool
    running: bool
    problem: str
    baseline: str
    proof: CanaryResult | None  # the last complete run against the baseline
    last_run: float | None
    next_run: float
    budget_used: float  # the fraction of the daily budget
    investigate: str  # the `canary investigate` command line

    @classmethod
    def from_canary(cls, canary: Canary, now: float) -> CanaryStatus:
        state, suite = canary.scheduler_state, canary.suite
        drift_state, stale = (
            state.drift_state,
            state.schedule.is_stale(canary.interval_seconds, now),
        )
        # Without a finding the drift may be gradual, so only the baseline is known to be good.
        good = drift_state.good[-1 if canary.has_findings else 0].run if drift_state.good else ""
        flags = (
            f"--suite={canary.path}",
            f"--archive={canary.archive}",
            f"--pins-file={canary.pins_path}",
            f"--good={good}",
        )
        status = cls(
            name=canary.name,
            model=suite.model if suite else "",
            upstream=(suite and URL(suite.endpoint).host_port_subcomponent) or "",
            state="stable",
            stale=stale,
            running=canary.running,
            problem=canary.blocking_error or state.problem,
            baseline=drift_state.baseline.run if drift_state.baseline else "",
            proof=drift_state.proof,
            last_run=state.schedule.succeeded,
            next_run=state.schedule.get_due_time(canary.interval_seconds),
            budget_used=state.budget.advance_to(now).compute_used_ratio(canary.daily_limit),
            investigate=shlex.join(["modeltap", "canary", "investigate", *flags]) if good else "",
        )
        if drift_state.drifting or stale:
            status.state = "drift" if drift_state.drifting else "stale"
        elif not (drift_state.proof and drift_state.baseline):
            status.state = "waiting"
        elif drift_state.proof.verdict != "STABLE":
            status.state = "inconclusive"
        return status

    def to_dict(self) -> dict[str, object]:
        proof = self.proof
        return structs.asdict(self) | {
            "proof": proof and structs.asdict(proof) | {"time": format_timestamp(proof.time)},
            "last_run": self.last_run and format_timestamp(self.last_run),
            "next_run": format_timestamp(self.next_run),
        }


def build_admin_section(canaries: Sequence[Canary]) -> AdminSection:
    def get_statuses(now: float) -> list[CanaryStatus]:
        return [CanaryStatus.from_canary(canary, now) for canary in canaries]

    def list_warnings(now: float) -> list[str]:
        statuses = get_statuses(now)
        drifted = [s.model or s.name for s in statuses if s.state == "drift"]
        return [
            *(f"{model} answers its canary differently" for model in drifted),
            *(f"The canary {s.name} has missed a run" for s in statuses if s.stale),
        ]

    async def handle_list(request: web.Request) -> web.Response:
        return web.json_response([status.to_dict() for status in get_statuses(time.time())])

    async def handle_accept(request: web.Request) -> web.Response:
        canary = next((c for c in canaries if c.name == request.match_info["name"]), None)
        if not canary:
            return web.json_response({"error": "there is no canary of this name"}, status=404)
        try:
            if not await asyncio.to_thread(canary.accept_latest_run):
                return web.json_response(
                    {"error": "the canary has no complete run yet"}, status=409
                )
        except OSError as error:
            return web.json_response({"error": f"cannot save the state: {error}"}, status=507)
        return web.json_response(CanaryStatus.from_canary(canary, time.time()).to_dict())

    routes = (
        web.get("/api/canaries", handle_list),
        web.post("/api/canaries/{name}/accept", handle_accept),
    )
    return AdminSection(
        files(__package__) / "canaries.html",
        lambda view: {"canaries": get_statuses(view.now)},
        routes,
        list_warnings,
    )
