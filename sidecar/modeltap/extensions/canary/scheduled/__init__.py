"""Suites that `serve` and `hub` run: on a schedule, and when a finding opens."""

from modeltap.extensions.canary.scheduled.metrics import CanaryCollector
from modeltap.extensions.canary.scheduled.scheduler import CanaryScheduler
from modeltap.extensions.canary.scheduled.status import build_admin_section

__all__ = ["CanaryCollector", "CanaryScheduler", "build_admin_section"]
