"""The guard's Python API: verify an answer against its conversation, and optionally correct it."""

from modeltap.config.guard import Budget, JudgeSettings, Policy, Rule, Weights
from modeltap.guard.decorator import Guarded, guarded
from modeltap.guard.guard import Guard
from modeltap.records import Answer, ToolCall
from modeltap.records.guard import Check, Conversation, Outcome, Turn, Verdict

__all__ = [
    "Answer",
    "Budget",
    "Check",
    "Conversation",
    "Guard",
    "Guarded",
    "JudgeSettings",
    "Outcome",
    "Policy",
    "Rule",
    "ToolCall",
    "Turn",
    "Verdict",
    "Weights",
    "guarded",
]
