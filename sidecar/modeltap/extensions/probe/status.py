"""The probes' section of the status page, and `/api/probes`."""

import time
from importlib.resources import files

from aiohttp import web
from msgspec import Struct, to_builtins

from modeltap.extensions.probe.scheduler import ProbeScheduler
from modeltap.pipeline.admin_section import AdminSection, PageRequest
from modeltap.records import StreamKey


class ProbeStatus(Struct, frozen=True, kw_only=True):
    upstream: str
    model: str
    verdict: str  # of the last complete round
    summary: str
    score: float
    round: int
    calls: int
    tokens: int
    last_round_time: float | None
    stale: bool
    problem: str
    budget_used: float  # the fraction of the upstream's daily budget


def list_statuses(scheduler: ProbeScheduler, now: float) -> list[ProbeStatus]:
    statuses, intervals = [], scheduler.intervals
    for upstream, models in scheduler.state.models.items():
        for name, model in models.items():
            if not (interval := intervals.get(StreamKey(upstream=upstream, model=name))):
                continue
            limit = scheduler.endpoints[upstream].daily_limit
            spent, result = scheduler.get_spending(upstream, now).spent, model.result
            verdict = result.assessment.verdict if result else "learning"
            statuses.append(
                ProbeStatus(
                    upstream=upstream,
                    model=name,
                    verdict="unsupported" if model.is_unsupported else verdict,
                    summary=result.assessment.summary if result else "",
                    score=result.assessment.score if result else 0,
                    round=result.number if result else 0,
                    calls=result.spent.calls if result else 0,
                    tokens=result.spent.tokens if result else 0,
                    last_round_time=model.schedule.succeeded,
                    stale=not model.is_unsupported and model.schedule.is_stale(interval, now),
                    problem=model.problem,
                    budget_used=max(spent.calls / limit.calls, spent.tokens / limit.tokens),
                )
            )
    return statuses


def build_admin_section(scheduler: ProbeScheduler) -> AdminSection:
    def get_variables(request: PageRequest) -> dict[str, list[ProbeStatus]]:
        statuses, search = list_statuses(scheduler, request.now), request.search.lower()
        return {"probes": [s for s in statuses if search in f"{s.model} {s.upstream}".lower()]}

    def list_warnings(now: float) -> list[str]:
        statuses = list_statuses(scheduler, now)
        return [
            *(
                f"{s.model} answers its probe differently"
                for s in statuses
                if s.verdict == "changed"
            ),
            *(f"The probe of {s.model} has missed a round" for s in statuses if s.stale),
        ]

    async def handle_list(request: web.Request) -> web.Response:
        return web.json_response(to_builtins(list_statuses(scheduler, time.time())))

    routes = [web.get("/api/probes", handle_list)]
    return AdminSection(files(__package__) / "probes.html", get_variables, routes, list_warnings)
