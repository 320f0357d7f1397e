"""Findings as text, JSON and plots."""
