"""Dates and times in a prompt. The current date is constant for hours, so it looks like an edit."""

import re
from functools import lru_cache
from itertools import chain

_DATES = re.compile(
    r"(?=[\dADFJMNOSTW])\b(\d+[-/:][-/:.T\d]+|\d\d?\.\d\d?\.\d+|[AP]M\b"
    r"|(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:s?day|nesday|rsday|urday)?\b"
    r"|(?:\d\d?\w{0,2} )?(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
    r"(?:uary|ruary|ch|il|e|y|ust|tember|ober|ember)?\b(?:,? \d+\w{0,2}){0,2})"
)
# _DATES also matches ranges and ratios: "200-300", "1/3", "16:9".
_NUMBER_PAIR = re.compile(r"(?!(?:19|20)\d\d[-/][01]?\d$|\d\d?:\d\d$)\d+[-/:]\d+(?:\.\d+)?")


@lru_cache(maxsize=32)
def split_template(template: str) -> tuple[str, tuple[str, ...]]:
    """Return `template` with "0" for each date, range and ratio, and those ranges and ratios."""
    lines, number_pairs = zip(*map(_split_line, template.split("\n")), strict=True)
    return "\n".join(lines), tuple(chain.from_iterable(number_pairs))


def erase_dates(text: str) -> str:
    """Replace each date and time with "0". Ranges and ratios remain."""
    return _DATES.sub(_replace_date, text)


@lru_cache(maxsize=512)  # _DATES is slow, and a variable changes only its own line
def _split_line(line: str) -> tuple[str, tuple[str, ...]]:
    pieces = _DATES.split(line)
    matches = [match.rstrip(".:") for match in pieces[1::2]]
    return "0".join(pieces[::2]), tuple(filter(_NUMBER_PAIR.fullmatch, matches))


def _replace_date(match: re.Match[str]) -> str:
    return match[0] if _NUMBER_PAIR.fullmatch(match[0].rstrip(".:")) else "0"
