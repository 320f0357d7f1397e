"""Canaries: fixed test suites that detect a model change and attribute its cause."""
