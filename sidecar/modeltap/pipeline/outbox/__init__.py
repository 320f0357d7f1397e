"""Derives incident events from findings, and stores them until they are delivered."""

from modeltap.pipeline.outbox.outbox import EventQueue, Outbox

__all__ = ["EventQueue", "Outbox"]
