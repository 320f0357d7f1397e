"""A suite's runs over time, and the changes between them."""

from modeltap.extensions.canary.history.timeline import History, build_history

__all__ = ["History", "build_history"]
