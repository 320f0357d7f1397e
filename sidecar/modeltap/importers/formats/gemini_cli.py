"""Imports the Gemini CLI's sessions, as one document or as a header and a line per message."""

from modeltap.importers.cells import parse_object, parse_objects
from modeltap.importers.formats._transcript import Transcript
from modeltap.importers.importer import Calls, Importer, ImportOptions, Record


class GeminiCliImporter(Importer):
    name = "Gemini CLI transcript"
    signatures = (
        "sessionId projectHash",
        "id timestamp type content",
        "$set",
        "$patch",
        "$rewindTo",
    )
    excluded_columns = frozenset({"output"})
    is_sequential = True

    def __init__(self, options: ImportOptions) -> None:
        super().__init__(options)
        self._transcript = Transcript()

    def parse_calls(self, record: Record) -> Calls:
        if "projectHash" in record:
            self._transcript = Transcript()
        for message in parse_objects(record.get("messages")) or [dict(record)]:
            if message.get("type") == "user":
                self._transcript.add_input({"role": "user", "content": message["content"]})
            elif message.get("type") == "gemini":
                yield self.try_convert_row(self._build_row(message), message)

    def _build_row(self, message: Record) -> dict[str, object]:
        """A message is whole, and is written again when its tool calls have results."""
        calls, tokens = parse_objects(message.get("toolCalls")), parse_object(message.get("tokens"))
        row = self._transcript.add_output(message["id"], message["timestamp"], [])
        for call in calls:
            if call.get("result"):
                self._transcript.add_input({"role": "tool", "content": call["result"]})
        return row | {
            "service": "gemini-cli",
            "logged_model": message.get("model"),
            "output": {"role": "assistant", "content": message["content"], "tool_calls": calls},
            "reasoning_tokens": tokens.get("thoughts"),
        }
