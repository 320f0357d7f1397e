"""Prometheus metrics of calls, streams and findings."""
