import logging

from modeltap.cli import logs


def test_only_opentelemetry_records_are_rate_limited(caplog, monkeypatch):
    def log_retries(name):
        for attempt in range(3):
            logging.getLogger(name).warning("retry %d", attempt)
        logging.getLogger(name).error("given up")

    caplog.handler.addFilter(rate_limit := logs.RateLimitFilter())
    log_retries("opentelemetry.exporter")
    log_retries("modeltap.pipeline.persistent_monitor")
    later = logs.time.monotonic() + logs.REPEAT_INTERVAL_SECONDS
    monkeypatch.setattr(logs.time, "monotonic", lambda: later)
    log_retries("opentelemetry.exporter")
    caplog.handler.removeFilter(rate_limit)
    once = ["retry 0", "given up"]
    assert caplog.messages == [*once, "retry 0", "retry 1", "retry 2", "given up", *once]
