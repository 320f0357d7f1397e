"""Imports Amazon Bedrock's model invocation logs, from S3 or CloudWatch Logs."""

from urllib.parse import quote

from modeltap.importers.cells import get_field, parse_object, parse_objects
from modeltap.importers.importer import Calls, Importer, Record
from modeltap.importers.streams import is_generation_path

# A streamed Converse call is logged as a whole response, and a streamed InvokeModel as an array.
_ACTIONS = {
    "Converse": "converse",
    "ConverseStream": "converse",
    "InvokeModel": "invoke",
    "InvokeModelWithResponseStream": "invoke",
}


class BedrockImporter(Importer):
    name = "Bedrock invocation logs"
    signatures = ("schemaType modelId operation",)

    def parse_calls(self, record: Record) -> Calls:
        """A body above 100 kB is in another object, so its call has no content."""
        path = f"/model/{quote(record['modelId'], safe='')}/{_ACTIONS.get(record['operation'])}"
        if not is_generation_path(path):
            return
        request, response = parse_object(record.get("input")), parse_object(record.get("output"))
        body = response.get("outputBodyJson")
        last_event = (parse_objects(body) or [parse_object(body)])[-1]
        metrics = parse_object(get_field(last_event, "metrics", "amazon-bedrock-invocationMetrics"))
        row = {
            "time": record.get("timestamp"),
            "upstream": "aws.bedrock",
            "model": record["modelId"],
            "path": path,
            "prompt": request.get("inputBodyJson"),
            "output": body,
            "input_tokens": request.get("inputTokenCount"),
            "output_tokens": response.get("outputTokenCount"),
            "duration_ms": get_field(metrics, "latencyMs", "invocationLatency"),
            "error": get_field(record, "errorCode", "error"),
            "span_id": record.get("requestId"),
        }
        yield self.convert_row(row, record)
