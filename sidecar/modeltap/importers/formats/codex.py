"""Imports the Codex CLI's session files. They name only the model that was requested."""

from modeltap.importers.cells import JsonObject, get_field, parse_object, parse_objects
from modeltap.importers.formats._transcript import Transcript
from modeltap.importers.importer import Calls, Importer, ImportOptions, Record
from modeltap.importers.messages import get_role


class CodexImporter(Importer):
    name = "Codex transcript"
    signatures = ("timestamp type payload",)
    excluded_columns = frozenset({"model", "output"})
    is_sequential = True

    def __init__(self, options: ImportOptions) -> None:
        super().__init__(options)
        self._transcript = Transcript()
        self._columns: JsonObject = {}
        self._response_id = ""  # a response is the model's items between two inputs

    def parse_calls(self, record: Record) -> Calls:
        payload = parse_object(record["payload"])
        role = get_role(payload) if record["type"] == "response_item" else ""
        if record["type"] == "session_meta":
            instructions = parse_object(payload.get("base_instructions")).get("text")
            self._transcript, self._response_id = Transcript(), ""
            self._columns = {
                "service": "codex",
                "upstream": payload.get("model_provider"),
                "trace_id": payload.get("id"),
                "sdk": payload.get("cli_version"),
                "system": instructions or get_field(payload, "instructions"),
            }
        elif record["type"] == "turn_context":
            self._columns["model"] = payload.get("model")
            self._columns["parameters"] = {"reasoning_effort": payload.get("effort")}
        elif role == "assistant":
            self._response_id = self._response_id or record["timestamp"]
            parts = parse_objects(payload["content"]) if "role" in payload else [payload]
            row = self._transcript.add_output(self._response_id, record["timestamp"], parts)
            yield self.convert_row(row | self._columns, record)
        elif role:
            self._transcript.add_input(payload)
            self._response_id = ""
