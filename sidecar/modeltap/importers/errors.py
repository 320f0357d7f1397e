"""Row errors. Messages name the cause, and never quote a prompt or an answer."""

import sys
from operator import itemgetter

from modeltap.util.text import escape_unprintable

MAX_REPORTS = 10  # row errors printed per file
# Raised by traversing JSON that has an unexpected structure.
STRUCTURE_ERRORS = (AttributeError, LookupError, TypeError, ValueError, ArithmeticError)


class BadRowError(ValueError):
    """One row is invalid. Other rows of the file may still be usable."""


class RowErrors:
    """Counts the bad rows of one file, and stores the MAX_REPORTS with the lowest line numbers."""

    def __init__(self) -> None:
        self.count = 0
        self._reports: list[tuple[int, str]] = []

    @property
    def messages(self) -> list[str]:
        return [f"line {line}: {reason}" for line, reason in self._reports]

    def add(self, line: int, error: BadRowError) -> None:
        self._add_reports(1, [(line, str(error))])

    def merge_errors(self, other: RowErrors) -> None:
        self._add_reports(other.count, other._reports)

    def print_warnings(self, title: str) -> None:
        for message in self.messages:
            print_warning(f"{title}, {message}; skipped")
        if self.count > MAX_REPORTS:
            print_warning(f"{title}: {self.count - MAX_REPORTS:,} more bad rows skipped")

    def _add_reports(self, count: int, reports: list[tuple[int, str]]) -> None:
        self.count += count
        self._reports = sorted(self._reports + reports, key=itemgetter(0))[:MAX_REPORTS]


def print_warning(message: str) -> None:
    print(f"modeltap: {escape_unprintable(message)}", file=sys.stderr)
