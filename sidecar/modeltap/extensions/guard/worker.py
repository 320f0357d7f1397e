"""Judge calls on the guard's own event loop, never on the relay's."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from msgspec import structs

from modeltap.config.guard import GuardSettings, Policy, Rule, Weights
from modeltap.extensions.guard.chains import CHAINED_DIALECT, ResponseChains
from modeltap.extensions.guard.events import EvaluationEmitter
from modeltap.extensions.guard.metrics import GuardMetrics
from modeltap.extensions.guard.report import GuardReport
from modeltap.extensions.guard.reviews import ReviewLog
from modeltap.extensions.guard.store import GuardStore
from modeltap.extensions.guard.transcript import PartialAnswerError, Transcript
from modeltap.guard.correction import must_withhold
from modeltap.guard.guard import Guard
from modeltap.pipeline.hooks import ResponseOverride
from modeltap.records import Exchange
from modeltap.records.guard import Conversation, Outcome, Verdict

log = logging.getLogger(__name__)

CALLS_PER_VERDICT = 4  # the maximum number of concurrent judge calls
SPAN_TIMEOUT_SECONDS = 10  # how long a report waits for the analysis to create the call's span
SHUTDOWN_TIMEOUT_SECONDS = 5
RULES_ONLY = Weights(schema=0, hallucination=0, drift=0, coherence=0, tool_loop=0)


@dataclass
class GuardJob:
    route: str  # the key in `guard.routes`
    policy: Policy
    span: Future[str] = field(default_factory=Future)  # resolves to the span's `traceparent`
    # Set once the original must be withheld. It is sent if an internal error or timeout follows.
    fallback_body: bytes | None = None
    has_partial_violation: bool = False  # a partial answer violates a blocking rule

    @property
    def blocking_rules(self) -> list[Rule]:
        """The rules whose violation withholds an answer."""
        policy = self.policy
        can_withhold = policy.mode == "enforce" and policy.on_failure != "flag"
        return [
            rule for rule in policy.rules if rule.block and can_withhold and policy.weights.rules
        ]


class GuardWorker:
    def __init__(
        self,
        settings: GuardSettings,
        metrics: GuardMetrics,
        events: EvaluationEmitter,
        reviews: ReviewLog,
        store: GuardStore,
    ) -> None:
        self._guard, self._with_text = Guard(settings.judge, settings.budget), settings.store_text
        self._guard.spent.restore_state(store.load_spending(), store.record_spending)
        self.chains = ResponseChains()
        self._metrics, self._events, self._reviews = metrics, events, reviews
        # Excess observations queue here, before the judge's timeout starts.
        self._observation_semaphore = asyncio.Semaphore(
            max(1, settings.budget.at_once // CALLS_PER_VERDICT)
        )
        self._tasks: set[asyncio.Task[None]] = set()
        self._logged_causes: set[str] = set()

    async def open(self) -> None:
        await self._guard.__aenter__()

    async def close(self) -> None:
        """Wait up to SHUTDOWN_TIMEOUT_SECONDS for pending tasks, then cancel them."""
        with suppress(TimeoutError):
            async with asyncio.timeout(SHUTDOWN_TIMEOUT_SECONDS):
                while self._tasks:
                    await asyncio.wait(self._tasks)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._guard.__aexit__()

    async def observe_exchange(self, job: GuardJob, exchange: Exchange) -> None:
        await self._spawn_task(self._verify_exchange(job, exchange))

    async def enforce_policy(self, job: GuardJob, exchange: Exchange) -> ResponseOverride:
        start_time = time.monotonic()
        try:
            transcript = Transcript(exchange, is_enforcing=True)
        except PartialAnswerError as error:
            job.has_partial_violation = await self._violates_blocking_rule(job, error)
            raise
        answer = transcript.call.answer
        policy, conversation = job.policy, transcript.conversation
        verdict = await self._guard.verify(policy, conversation, answer)
        if must_withhold(policy, verdict):
            job.fallback_body = transcript.build_error_body(policy.blocked_message)
        outcome = await self._guard.apply_verdict(policy, conversation, answer, verdict)
        body = None
        if outcome.corrected or not outcome.answer:
            text = outcome.answer.text if outcome.answer else policy.blocked_message
            body = transcript.build_response_body(text, blocked=not outcome.answer)
            if transcript.call.dialect == CHAINED_DIALECT:
                self.chains.record_replacement(
                    answer.id, exchange.request_headers, transcript.request, text
                )
        report = self._record_verdict(job, transcript, start_time, verdict, outcome)
        return ResponseOverride(report.build_headers(), body)

    async def _violates_blocking_rule(self, job: GuardJob, partial: PartialAnswerError) -> bool:
        rules = tuple(
            rule
            for rule in job.blocking_rules
            # The rest of a paused answer may contain what a rule requires.
            if partial.is_complete or not (rule.require or rule.require_pattern)
        )
        policy = structs.replace(job.policy, rules=rules, weights=RULES_ONLY, on_failure="auto")
        return must_withhold(
            policy, await self._guard.verify(policy, Conversation(), partial.answer)
        )

    async def _verify_exchange(self, job: GuardJob, exchange: Exchange) -> None:
        async with self._observation_semaphore:
            start_time, transcript = time.monotonic(), Transcript(exchange)
            conversation, answer = transcript.conversation, transcript.call.answer
            verdict = await self._guard.verify(job.policy, conversation, answer)
            self._record_verdict(job, transcript, start_time, verdict)

    def _record_verdict(
        self,
        job: GuardJob,
        transcript: Transcript,
        start_time: float,
        verdict: Verdict,
        outcome: Outcome | None = None,
    ) -> GuardReport:
        report = GuardReport(
            time=transcript.call.time,
            route=job.route,
            mode=job.policy.mode,
            model=transcript.call.prompt.model,
            response_id=transcript.call.answer.id,
            verdict=verdict,
            outcome=outcome,
            seconds=time.monotonic() - start_time,
        )
        self._metrics.record_report(report)
        self._log_check_errors(verdict)
        self._spawn_task(self._publish_report(report, job, transcript))
        return report

    async def _publish_report(
        self, report: GuardReport, job: GuardJob, transcript: Transcript
    ) -> None:
        span = asyncio.wrap_future(job.span)
        await asyncio.wait([span], timeout=SPAN_TIMEOUT_SECONDS)
        report.traceparent = span.result() if span.done() else ""
        self._events.emit_report(report, with_reasons=self._with_text)
        if report.verdict.action in ("flag", "block"):
            conversation, answer = transcript.conversation, transcript.call.answer
            self._reviews.add_review(report, conversation, answer, with_text=self._with_text)

    def _log_check_errors(self, verdict: Verdict) -> None:
        """Log each cause once, without the judge's message after the colon, which may quote."""
        for check in verdict.checks:
            cause = check.reason.partition(":")[0]
            if check.status not in ("scored", "skipped") and cause not in self._logged_causes:
                self._logged_causes.add(cause)
                log.warning("guard check produced no score (%s: %s)", check.status, cause)

    def _spawn_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._tasks.discard)
        return task
