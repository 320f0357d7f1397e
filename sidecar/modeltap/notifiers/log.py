"""Writes each finding to the log."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from modeltap.config.settings import Settings
from modeltap.pipeline.context import Context
from modeltap.records import Finding
from modeltap.reporting.findings import format_log_line

log = logging.getLogger(__name__)


@asynccontextmanager
async def create(settings: Settings, context: Context) -> AsyncIterator[None]:
    assert context.monitor
    for finding in context.monitor.get_findings():
        if finding.closed is None and finding.pages:
            log.warning("still open: %s", format_log_line(finding))
    context.add_finding_listener(log_finding)
    yield


def log_finding(finding: Finding) -> None:
    is_urgent = finding.pages and finding.closed is None and not finding.pinned_to
    log.log(logging.WARNING if is_urgent else logging.INFO, "%s", format_log_line(finding))
