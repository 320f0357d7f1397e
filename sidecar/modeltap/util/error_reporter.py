"""Internal errors never fail a call: each is counted, and logged once."""

import logging
import traceback

from prometheus_client import CollectorRegistry, Counter

log = logging.getLogger(__name__)

UNANALYSED_REASONS = ("queue_full", "internal_error", "too_many_streams")


class ErrorReporter:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._unanalysed_counter = create_reason_counter(
            "modeltap_unanalysed", "Calls relayed and not analysed", UNANALYSED_REASONS, registry
        )
        self._logged_messages: set[str] = set()

    def count_unanalysed(self, reason: str) -> None:
        self._unanalysed_counter.labels(reason).inc()

    def report_analysis_error(self, error: Exception) -> None:
        self.count_unanalysed("internal_error")
        self.log_once(f"analysis failed (the call was relayed): {format_error_location(error)}")

    def log_once(self, message: str) -> None:
        if message not in self._logged_messages:
            self._logged_messages.add(message)
            log.error(message)


def create_reason_counter(
    name: str, documentation: str, reasons: tuple[str, ...], registry: CollectorRegistry
) -> Counter:
    counter = Counter(name, documentation, ["reason"], registry=registry)
    for reason in reasons:
        counter.labels(reason)  # increase() misses a series that starts at 1
    return counter


def format_error_location(error: Exception) -> str:
    """Format the type and location of `error`. Its message is omitted: it may quote a prompt."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {frame.filename}:{frame.lineno}"
