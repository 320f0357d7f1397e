"""Build OTLP requests with GenAI spans and their log records, and LiteLLM payloads."""

import base64
import itertools
import json
import time
from dataclasses import dataclass, field

from google.protobuf import json_format
from opentelemetry.exporter.otlp.proto.common._internal import _encode_attributes, _encode_value
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span

_ID_NUMBERS = itertools.count(0xABC1)


def _encode_messages(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


@dataclass(kw_only=True)
class ReportedCall:
    prompt: str = "Is it plugged in?"
    answer: str = "Yes, it is."
    response_model: str = "m-1"
    start_time: float = field(default_factory=lambda: time.time() - 1)
    duration: float = 0.5
    attributes: dict = field(default_factory=dict)
    number: int = field(default_factory=_ID_NUMBERS.__next__)  # the trace, span and response ID

    @property
    def ids(self):
        return {"trace_id": self.number.to_bytes(16), "span_id": self.number.to_bytes(8)}

    def build_span(self, has_content=True):
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "alias",
            "gen_ai.response.model": self.response_model,
            "gen_ai.response.id": f"response-{self.number}",
            "gen_ai.response.finish_reasons": ["stop"],
            "gen_ai.usage.input_tokens": 8 + len(self.prompt) // 4,
            "gen_ai.usage.output_tokens": 1 + len(self.answer) // 4,
        }
        if has_content:
            attributes["gen_ai.input.messages"] = _encode_messages("user", self.prompt)
            attributes["gen_ai.output.messages"] = _encode_messages("assistant", self.answer)
        return Span(
            **self.ids,
            start_time_unix_nano=int(self.start_time * 1e9),
            end_time_unix_nano=int((self.start_time + self.duration) * 1e9),
            attributes=_encode_attributes(attributes | self.attributes),
        )

    def build_log_records(self):
        bodies = {
            "gen_ai.user.message": {"content": self.prompt},
            "gen_ai.choice": {"finish_reason": "stop", "message": {"content": self.answer}},
        }
        return [
            LogRecord(**self.ids, time_unix_nano=index, event_name=name, body=_encode_value(body))
            for index, (name, body) in enumerate(bodies.items(), 1)
        ]

    def build_litellm_payload(self):
        choice = {"finish_reason": "stop", "message": {"role": "assistant", "content": self.answer}}
        return {
            "id": f"response-{self.number}",
            "call_type": "acompletion",
            "model": "alias",
            "startTime": self.start_time,
            "endTime": self.start_time + self.duration,
            "messages": [{"role": "user", "content": self.prompt}],
            "response": {"model": self.response_model, "choices": [choice]},
        }


def build_traces_request(spans, scope="instrumentation", **resource):
    resource = {"attributes": _encode_attributes({"service.name": "shop"} | resource)}
    scoped = {"scope": {"name": scope}, "spans": list(spans)}
    return ExportTraceServiceRequest(
        resource_spans=[{"resource": resource, "scope_spans": [scoped]}]
    )


def build_logs_request(records):
    return ExportLogsServiceRequest(resource_logs=[{"scope_logs": [{"log_records": records}]}])


def encode_otlp_json(request):
    """Unlike protobuf's own JSON, it has hexadecimal IDs."""

    def convert_ids(fields):
        for name in fields.keys() & {"traceId", "spanId", "parentSpanId"}:
            fields[name] = base64.b64decode(fields[name]).hex()
        return fields

    return json.dumps(json.loads(json_format.MessageToJson(request), object_hook=convert_ids))
