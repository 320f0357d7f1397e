"""The middle of a long prompt, which the other sketches skip, in sections of sentences.

Sections are counted from the start of the prompt, so a variable masks only its own.
"""

from functools import lru_cache
from typing import NamedTuple

from modeltap.features.dates import erase_dates
from modeltap.features.tokens import MAX_CHARS
from modeltap.util.interning import intern_text

SECTION_COUNT, SECTION_SENTENCES = 32, 16  # the last section takes all remaining sentences


class Middle(NamedTuple):
    """It is equal for prompts that differ only near their ends, and so is a good cache key."""

    skipped_sentences: int
    text: str  # one sentence on each line

    def split_sentences(self) -> list[str]:
        """Return the sentences without dates, with "" for each skipped one."""
        # `erase_dates` is slow, so it only scans sentences that may hold a year.
        sentences = [erase_dates(s) if "20" in s else s for s in self.text.split("\n")]
        return [""] * self.skipped_sentences + sentences


def cut_middle(prompt: str, tail_chars: int) -> Middle:
    """Return the sentences that end after MAX_CHARS / 2 and before the last `tail_chars`."""
    text = prompt[:-tail_chars].replace(". ", ".\n")
    start = text.rfind("\n", 0, MAX_CHARS // 2) + 1
    return Middle(text.count("\n", 0, start), text[start : max(text.rfind("\n"), start)])


def get_system_middle(system: str) -> Middle | None:
    return _cut_system_middle(intern_text(system)) if len(system) > MAX_CHARS else None


@lru_cache(maxsize=8)
def _cut_system_middle(system: str) -> Middle:
    middle = cut_middle(system, MAX_CHARS // 8)
    return middle._replace(text=intern_text(middle.text))
