"""Which detectors a stream lacks when its calls arrive without content, and what enables them."""

from modeltap.detectors.registry import DETECTORS
from modeltap.records.observation import Source

MAX_CALLS_WITHOUT_CONTENT = 20  # consecutive ones, after which a stream that had content lacks it

_METADATA_KINDS, _METADATA_DETECTORS = ("model_id", "fingerprint", "service"), ("reasoning_tokens",)
CONTENT_DETECTORS = tuple(
    cls.spec.name
    for cls in DETECTORS
    if cls.spec.kind not in _METADATA_KINDS and cls.spec.name not in _METADATA_DETECTORS
)
CONTENT_SETTINGS: dict[Source, str] = {
    "opentelemetry": "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY",
    "openllmetry": "TRACELOOP_TRACE_CONTENT=true",
    "openinference": "OPENINFERENCE_HIDE_INPUTS=false OPENINFERENCE_HIDE_OUTPUTS=false",
    "ai_sdk": "telemetry: { recordInputs: true, recordOutputs: true }",
    "litellm": "turn_off_message_logging: false",
}
