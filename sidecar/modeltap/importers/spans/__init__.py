"""GenAI spans, from their decoded fields to calls. No wire format is involved.

The conventions are OpenTelemetry's (with content in attributes, span events or log records),
OpenLLMetry's, OpenInference's and the Vercel AI SDK's.
"""

from modeltap.importers.spans.calls import is_model_call, parse_span, parse_spans
from modeltap.importers.spans.content import is_content_event, is_output_event
from modeltap.importers.spans.span import Span, SpanEvent

__all__ = [
    "Span",
    "SpanEvent",
    "is_content_event",
    "is_model_call",
    "is_output_event",
    "parse_span",
    "parse_spans",
]
