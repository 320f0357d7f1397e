"""Log format, and rate limiting of repeated exporter errors."""

import logging
import time

REPEAT_INTERVAL_SECONDS = 300


class RateLimitFilter(logging.Filter):
    """Limits OpenTelemetry's records per call site: it logs every retry during an outage."""

    def __init__(self) -> None:
        super().__init__()
        self._suppressed_until: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.name.startswith("opentelemetry."):
            return True
        call_site, now = (record.pathname, record.lineno), time.monotonic()
        if now < self._suppressed_until.get(call_site, 0):
            return False
        self._suppressed_until[call_site] = now + REPEAT_INTERVAL_SECONDS
        return True


def configure_logging() -> None:
    handler = logging.StreamHandler()
    handler.addFilter(RateLimitFilter())
    logging.Formatter.converter = time.gmtime
    logging.basicConfig(
        format="%(asctime)s modeltap %(levelname)s %(message)s",
        datefmt="%Y-%m-%dT%H:%M:%SZ",
        handlers=[handler],
    )
    logging.getLogger("modeltap").setLevel(logging.INFO)
