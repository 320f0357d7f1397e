"""Imports Claude Code's session transcripts. They name only the model that answered."""

from functools import lru_cache

from modeltap.importers.cells import parse_object, parse_objects
from modeltap.importers.formats._transcript import Transcript
from modeltap.importers.importer import Calls, Importer, ImportOptions, Record

MAX_OPEN_SESSIONS = 100  # a file interleaves a session with its subagents


class ClaudeCodeImporter(Importer):
    name = "Claude Code transcript"
    signatures = ("type sessionId", "type leafUuid", "type snapshot")
    excluded_columns = frozenset({"model", "output"})
    is_sequential = True

    def __init__(self, options: ImportOptions) -> None:
        super().__init__(options)
        self._get_transcript = lru_cache(MAX_OPEN_SESSIONS)(lambda *_: Transcript())

    def parse_calls(self, record: Record) -> Calls:
        message = parse_object(record.get("message"))
        transcript = self._get_transcript(*map(record.get, ("sessionId", "isSidechain", "agentId")))
        if record["type"] == "user":
            transcript.add_input(message)
        if record["type"] != "assistant":
            return
        # An upgrade can change the system prompt and the tools, which are not logged.
        row = {"upstream": "anthropic", "service": "claude-code", "sdk": record.get("version")}
        if message.get("model") != "<synthetic>":
            transcript.model = message["model"]
            parts = parse_objects(message["content"])
            row |= transcript.add_output(message["id"], record["timestamp"], parts)
            row |= {"id": message["id"], "finish_reason": message.get("stop_reason")}
        elif record.get("isApiErrorMessage") and transcript.model:
            row |= {"time": record["timestamp"], "span_id": record.get("uuid"), "error": True}
            row["status"] = record.get("apiErrorStatus")
        else:
            return
        yield self.convert_row(row | {"logged_model": transcript.model}, record)
