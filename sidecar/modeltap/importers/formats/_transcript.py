"""Rebuilds calls from a coding agent's transcript, which logs each message once."""

from modeltap.importers.cells import JsonObject

_PREVIOUS_ANSWER = {"role": "assistant", "content": "..."}


class Transcript:
    """Retains the first turn and the last two, which are all that link a conversation's calls.

    A response can span several lines. Importers yield the call after each of them, under one
    span ID, and deduplication keeps the last.
    """

    def __init__(self) -> None:
        self.model = ""
        self._turns: list[list[JsonObject]] = []
        self._inputs: list[JsonObject] = []  # since the last response began
        self._response_id, self._time = "", ""
        self._parts: list[JsonObject] = []

    def add_input(self, message: JsonObject) -> None:
        self._inputs.append(message)

    def add_output(self, response_id: str, time: str, parts: list[JsonObject]) -> JsonObject:
        """Return the row of the response so far."""
        if response_id != self._response_id:
            self._response_id, self._time, self._parts = response_id, time, []
            if self._inputs:
                self._turns = [*self._turns[:1], *self._turns[1:][-1:], self._inputs]
                self._inputs = []
        self._parts += parts
        messages = [message for turn in self._turns for message in (*turn, _PREVIOUS_ANSWER)]
        return {
            "time": self._time,
            "span_id": response_id,
            "prompt": messages[:-1] or None,
            "output": {"role": "assistant", "content": self._parts},
        }
