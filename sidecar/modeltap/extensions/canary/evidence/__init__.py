"""Writes an investigation to a directory for the vendor: HTML, Markdown and raw runs."""

from modeltap.extensions.canary.evidence.directory import create_empty_directory, write_evidence
from modeltap.extensions.canary.evidence.incident import LiveIncident

__all__ = ["LiveIncident", "create_empty_directory", "write_evidence"]
