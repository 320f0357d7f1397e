"""The base reader for APIs that can return several choices per request."""

from typing import ClassVar

from modeltap.dialects.dialect import FAILURE_REASONS, Reader
from modeltap.records import Answer


class ChoicesReader(Reader):
    """The answer has ended when every choice has a finish reason."""

    truncation_reasons: ClassVar[frozenset[str]]
    filter_reasons: ClassVar[frozenset[str]]

    def __init__(self) -> None:
        super().__init__()
        self.finish_reasons: dict[int, str] = {}  # by choice index; "" while unfinished
        self._unfinished_count = 0

    def record_finish_reason(self, index: int, reason: str | None) -> None:
        if index not in self.finish_reasons:
            self.finish_reasons[index] = ""
            self._unfinished_count += 1
        if reason:
            self._unfinished_count -= not self.finish_reasons[index]
            self.finish_reasons[index] = reason
            self.failed |= reason in FAILURE_REASONS
            if index == 0:
                self.answer.truncated = reason in self.truncation_reasons
                self.answer.refused |= reason in self.filter_reasons
        self.ended = not self._unfinished_count

    def build_answer(self, *, call_failed: bool = False) -> Answer:
        self.answer.finish_reasons = [
            self.finish_reasons[index] for index in sorted(self.finish_reasons)
        ]
        return super().build_answer(call_failed=call_failed)
