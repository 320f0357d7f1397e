"""Verdicts as OpenTelemetry's `gen_ai.evaluation.result` events, which travel as log records."""

import time
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from modeltap.extensions.guard.report import GuardReport
from modeltap.util.otlp.sdk import create_log_exporter, shut_down_provider

EVENT_NAME = "gen_ai.evaluation.result"
SUMMARY_EVALUATION = "confidence"  # the name of the evaluation that sums up the checks


class EvaluationEmitter:
    def __init__(self, resource: Resource) -> None:
        self._provider = LoggerProvider(resource, shutdown_on_exit=False)
        self._logger = self._provider.get_logger("modeltap.guard")
        if exporter := create_log_exporter():
            self._provider.add_log_record_processor(BatchLogRecordProcessor(exporter))
        self._has_exporter = exporter is not None

    def emit_report(self, report: GuardReport, *, with_reasons: bool) -> None:
        """Emit one event for the verdict, and one for each check that was not skipped."""
        if not self._has_exporter:
            return
        carrier = {"traceparent": report.traceparent}
        span = TraceContextTextMapPropagator().extract(carrier, Context())

        def emit_event(name: str, score: float | None, extra_attributes: dict[str, Any]) -> None:
            values = extra_attributes | {
                "gen_ai.evaluation.name": name,
                "gen_ai.evaluation.score.value": None if score is None else float(score),
                "gen_ai.response.id": report.response_id,
                "modeltap.guard.route": report.route,
                "modeltap.guard.mode": report.mode,
            }
            attributes = {name: value for name, value in values.items() if value not in (None, "")}
            now = time.time_ns()
            self._logger.emit(
                timestamp=now, context=span, event_name=EVENT_NAME, attributes=attributes
            )

        summary = {
            "gen_ai.evaluation.score.label": report.verdict.action,
            "modeltap.guard.answer": report.delivered,
            "modeltap.guard.layer": report.layer,
        }
        emit_event(SUMMARY_EVALUATION, report.verdict.confidence, summary)
        for check in report.verdict.checks:
            if check.status != "skipped":
                details = {
                    "error.type": None if check.status == "scored" else check.status,
                    "gen_ai.evaluation.explanation": check.reason if with_reasons else None,
                }
                emit_event(check.name, check.score, details)

    def close(self) -> None:
        shut_down_provider(self._provider)
