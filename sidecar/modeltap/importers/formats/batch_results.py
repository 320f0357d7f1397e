"""Imports the result files of OpenAI's, Anthropic's, Gemini's and Bedrock's batch APIs."""

import math

from modeltap.importers.cells import get_field, parse_object
from modeltap.importers.importer import Calls, Importer, ImportOptions, Record


class BatchResultImporter(Importer):
    """Only Bedrock's results include the request. Only OpenAI's have a time: others' is NaN."""

    name = "batch results"
    signatures = ("custom_id response", "custom_id result", "key response", "recordId modelInput")
    excluded_columns = frozenset({"prompt", "model"})
    is_sequential = True

    def __init__(self, options: ImportOptions) -> None:
        super().__init__(options)
        # Of the previous result. A failure has neither, and a batch usually has one model.
        self._model, self._time = "", math.nan

    def parse_calls(self, record: Record) -> Calls:
        """Skip requests that expired or were cancelled before they ran."""
        result = parse_object(get_field(record, "response", "result", "modelOutput"))
        if result.get("type") in ("expired", "canceled") or not (result or "modelInput" in record):
            return
        body = parse_object(get_field(result, "body", "message")) or result
        error = record.get("error") or body.get("error")
        if error and not self._model:
            return
        time = get_field(body, "created", "created_at", "createTime")
        row = {
            "time": time or 0,
            "model": self._model if error else None,
            "prompt": record.get("modelInput"),
            "path": "/model/-/invoke" if "modelInput" in record else "",
            "output": body,
            "status": result.get("status_code"),
            "error": bool(error),
        }
        call = self.convert_row(row, record)
        if not time:
            call.time = self._time if error else math.nan
        self._model, self._time = call.prompt.model, call.time
        yield call
