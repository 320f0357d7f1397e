"""`tokens`: the reported usage has changed, although the text may not have."""

from modeltap.detectors.tokens.accounting import InputTokens, OutputTokens
from modeltap.detectors.tokens.reasoning import ReasoningTokens

__all__ = ["InputTokens", "OutputTokens", "ReasoningTokens"]
