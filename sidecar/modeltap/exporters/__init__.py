"""Exporters of spans, metrics and observations."""
