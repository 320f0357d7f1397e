"""The pipeline's records, in order: Exchange, Call, Observation, Finding.

`Call` is the last record that contains text. The later ones are safe to store, log and send.
"""

from modeltap.records.call import Answer, Attachment, Call, Parameter, Prompt, ToolCall, Usage
from modeltap.records.exchange import CLIENT_DISCONNECTED, MAX_BODY_BYTES, Exchange, Headers, Server
from modeltap.records.finding import (
    BoardCorroboration,
    CanaryResult,
    Cause,
    Change,
    Finding,
    Kind,
    MetricDelta,
    Outcome,
)
from modeltap.records.observation import Observation, Reply, Request, Shape, StreamKey

__all__ = [
    "CLIENT_DISCONNECTED",
    "MAX_BODY_BYTES",
    "Answer",
    "Attachment",
    "BoardCorroboration",
    "Call",
    "CanaryResult",
    "Cause",
    "Change",
    "Exchange",
    "Finding",
    "Headers",
    "Kind",
    "MetricDelta",
    "Observation",
    "Outcome",
    "Parameter",
    "Prompt",
    "Reply",
    "Request",
    "Server",
    "Shape",
    "StreamKey",
    "ToolCall",
    "Usage",
]
