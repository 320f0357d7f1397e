"""Suites, runs, the archive and the comparison of runs."""
