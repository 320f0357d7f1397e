"""Determines whether the answers changed since the last good run, and attributes the cause."""

from modeltap.extensions.canary.investigation.findings import Investigation
from modeltap.extensions.canary.investigation.investigator import run_investigation

__all__ = ["Investigation", "run_investigation"]
