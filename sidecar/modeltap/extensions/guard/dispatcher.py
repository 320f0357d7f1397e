"""Select calls on the relay's event loop, and submit them to the guard's worker."""

import asyncio
import random
import threading
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace
from opentelemetry.sdk.resources import Resource
from prometheus_client import CollectorRegistry
from yarl import URL

from modeltap.config.guard import GuardSettings
from modeltap.config.settings import Settings
from modeltap.dialects.conversations import APIS
from modeltap.dialects.conversations.api import UncheckedError
from modeltap.dialects.reading import resolve_dialect
from modeltap.extensions.guard.chains import CHAINED_DIALECT
from modeltap.extensions.guard.events import EvaluationEmitter
from modeltap.extensions.guard.metrics import GuardMetrics
from modeltap.extensions.guard.reviews import ReviewLog
from modeltap.extensions.guard.store import GuardStore
from modeltap.extensions.guard.worker import GuardJob, GuardWorker
from modeltap.pipeline.admin_section import AdminSection
from modeltap.pipeline.analysis import estimate_exchange_size
from modeltap.pipeline.hooks import RequestRewriter, ResponseOverride
from modeltap.records import CLIENT_DISCONNECTED, Exchange, Headers
from modeltap.records.errors import InputError
from modeltap.util.addresses import is_same_listener, parse_base_url
from modeltap.util.error_reporter import ErrorReporter, format_error_location

DEFAULT_ROUTE = "default"  # the settings key for calls without a route header
WILDCARD_ROUTE = "*"
MAX_QUEUED_CALLS, MAX_QUEUED_BYTES = 256, 64 << 20
# Added to the judge and correction timeouts. Exceeding the sum indicates an internal fault.
GRACE_SECONDS = 5.0
# Such a response contains an answer that blocking rules cannot be evaluated on.
UNVERIFIABLE_REASONS = {"several_choices", "too_large", "unreadable", "internal_error"}


@asynccontextmanager
async def run_guard(
    settings: Settings,
    registry: CollectorRegistry,
    error_reporter: ErrorReporter,
    resource: Resource,
    relay_url: URL,
) -> AsyncIterator[GuardDispatcher]:
    """Start the worker and yield its dispatcher. `relay_url` is rejected as a judge endpoint."""
    assert settings.guard
    if not settings.guard.routes:
        raise InputError(f"guard.routes is empty: use `{DEFAULT_ROUTE}` for calls without a route")
    if endpoint := settings.guard.judge.endpoint:
        judge_url = parse_base_url(endpoint, "guard.judge.endpoint")
        if is_same_listener(judge_url, relay_url):
            raise InputError("guard.judge.endpoint is this modeltap's address: use the provider's")
    async with AsyncExitStack() as stack:
        events = EvaluationEmitter(resource)
        stack.push_async_callback(asyncio.to_thread, events.close)
        store = GuardStore(settings.state_dir, with_text=settings.guard.store_text)
        stack.callback(store.close)
        loop = await stack.enter_async_context(_run_worker_loop())
        dispatcher = GuardDispatcher(
            settings.guard,
            registry,
            error_reporter,
            events,
            store,
            loop,
            has_spans=settings.analysis,
        )
        await dispatcher.submit_to_worker(dispatcher.worker.open())
        stack.push_async_callback(lambda: dispatcher.submit_to_worker(dispatcher.worker.close()))
        yield dispatcher


@asynccontextmanager
async def _run_worker_loop() -> AsyncIterator[asyncio.AbstractEventLoop]:
    """Run a separate event loop: SDK calls take milliseconds of CPU and would delay the relay."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="guard", daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
        await asyncio.to_thread(thread.join)
        loop.close()


class GuardDispatcher:
    def __init__(
        self,
        settings: GuardSettings,
        registry: CollectorRegistry,
        error_reporter: ErrorReporter,
        events: EvaluationEmitter,
        store: GuardStore,
        loop: asyncio.AbstractEventLoop,
        *,
        has_spans: bool,
    ) -> None:
        modes = {route: policy.mode for route, policy in settings.routes.items()}
        self._settings, self._error_reporter, self._loop = settings, error_reporter, loop
        self._has_spans = has_spans
        self._metrics, self.reviews = GuardMetrics(registry, modes), ReviewLog(modes, store)
        self.worker = GuardWorker(settings, self._metrics, events, self.reviews, store)
        self._queued_calls = self._queued_bytes = 0

    def build_admin_section(self) -> AdminSection:
        return self.reviews.build_admin_section(self._metrics.collect_counts)

    def create_hook(self, method: str, path: str, headers: Headers) -> GuardHook | None:
        routes, route = self._settings.routes, headers.get("x-modeltap-route") or DEFAULT_ROUTE
        if not (policy := routes.get(route) or routes.get(route := WILDCARD_ROUTE)):
            return None
        dialect_match = resolve_dialect(path)
        if not (dialect_match and dialect_match[0].name in APIS and method == "POST"):
            if "upgrade" in headers:
                self.record_unchecked(route, "websocket")
            elif method == "POST":  # other methods do not request an answer
                self.record_unchecked(route, "other_api")
            return None
        buffers_response = policy.mode == "enforce"
        if not buffers_response and random.random() >= policy.sample_rate:
            self.record_unchecked(route, "not_sampled")
            return None
        job = GuardJob(route, policy)
        if not self._has_spans:
            job.span.set_result("")
        chains = dialect_match[0].name == CHAINED_DIALECT and self.worker.chains
        return GuardHook(
            self,
            job,
            buffers_response,
            partial(chains.rewrite_request, headers) if chains else None,
        )

    def record_unchecked(self, route: str, reason: str | Exception) -> Mapping[str, str]:
        """Count a call that gets no verdict. Return the headers that report `reason`."""
        if isinstance(reason, UncheckedError):
            reason = reason.reason
        elif isinstance(reason, Exception):
            self._error_reporter.log_once(
                f"internal error in the guard: {format_error_location(reason)}"
            )
            reason = "internal_error"
        self._metrics.record_unchecked(route, reason)
        return {"x-modeltap-guard": "unchecked", "x-modeltap-guard-reason": reason}

    def skip_job(self, job: GuardJob, reason: str | Exception) -> ResponseOverride:
        """Count a call that gets no verdict, and withhold its answer if a blocking rule demands."""
        headers = dict(self.record_unchecked(job.route, reason))
        if job.fallback_body:
            headers |= {"x-modeltap-guard": "block", "x-modeltap-guard-answer": "blocked"}
            return ResponseOverride(headers, job.fallback_body)
        if job.has_partial_violation:
            return ResponseOverride({}, rejection=job.policy.blocked_message)
        code = headers["x-modeltap-guard-reason"]
        if code in UNVERIFIABLE_REASONS and job.blocking_rules:
            message = f"modeltap cannot check this answer against its blocking rules ({code})"
            return ResponseOverride({}, rejection=message)
        return ResponseOverride(headers)

    def submit_to_worker[T](self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """Run `coroutine` on the worker's loop. Cancelling the returned future cancels it."""
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, self._loop))

    async def enforce_policy(self, job: GuardJob, exchange: Exchange) -> ResponseOverride:
        timeout_seconds = (
            self._settings.judge.timeout + job.policy.correction_seconds + GRACE_SECONDS
        )
        try:
            async with asyncio.timeout(timeout_seconds):
                return await self.submit_to_worker(self.worker.enforce_policy(job, exchange))
        except Exception as error:
            return self.skip_job(job, error)

    def enqueue_observation(self, job: GuardJob, exchange: Exchange) -> None:
        size = estimate_exchange_size(exchange)
        if self._queued_calls >= MAX_QUEUED_CALLS or self._queued_bytes + size > MAX_QUEUED_BYTES:
            self.record_unchecked(job.route, "queue_full")
            return
        self._queued_calls += 1
        self._queued_bytes += size
        future = self.submit_to_worker(self.worker.observe_exchange(job, exchange))
        future.add_done_callback(partial(self._finish_observation, job.route, size))

    def _finish_observation(self, route: str, size: int, future: asyncio.Future[None]) -> None:
        self._queued_calls -= 1
        self._queued_bytes -= size
        if not future.cancelled() and isinstance(error := future.exception(), Exception):
            self.record_unchecked(route, error)


@dataclass
class GuardHook:
    """The `RequestHook` of one call. Ensures that it is either judged or counted as unchecked."""

    dispatcher: GuardDispatcher
    job: GuardJob
    buffers_response: bool
    rewrite_request: RequestRewriter | None
    is_recorded: bool = False

    async def inspect_response(self, exchange: Exchange) -> ResponseOverride:
        override = await self.dispatcher.enforce_policy(self.job, exchange)
        self.is_recorded = True
        return override

    def skip_inspection(self, reason: str) -> ResponseOverride:
        self.is_recorded = True
        return self.dispatcher.skip_job(self.job, reason)

    def finalize_exchange(self, exchange: Exchange) -> Exchange:
        if not self.buffers_response:
            self.dispatcher.enqueue_observation(self.job, exchange)
        elif not self.is_recorded:
            self.skip_inspection(
                "client_left" if exchange.failure == CLIENT_DISCONNECTED else "provider_error"
            )
        return replace(exchange, on_span=self.job.span.set_result)
