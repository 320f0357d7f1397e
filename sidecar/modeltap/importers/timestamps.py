"""Parses log timestamps to seconds since the epoch. The default time zone is UTC."""

import re
from datetime import UTC, datetime

lazy from dateutil.parser import parse

from modeltap.importers.errors import BadRowError
from modeltap.records.errors import InputError

MIN_EPOCH_SECONDS = 1e8  # 1973. A smaller number may be a date, such as 20260601.
MAX_EPOCH_SECONDS = 1e11  # the year 5138. As milliseconds it is 1973, so the unit is unambiguous.
MAX_CHARS = 100

_COMPACT = re.compile(r"(20\d{6})(\d{6})?")
_NUMBER = re.compile(r"\d++(?:[.,]\d+)?")
_ROUNDED = re.compile(r"\d[.,]\d{1,5}E\+\d+")
_YEAR_NOT_FIRST = re.compile(r"(?<![\d:./-])(\d\d?)([/.-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
# JavaScript's "GMT+0200 (Central European Summer Time)" is ahead of UTC, unlike POSIX's GMT+2.
_ZONE_ANNOTATION = re.compile(
    r"(?:GMT|UTC)(?=[+-]\d)|\(.*\)$|\[.*/.*\]$|(?<=[+-]\d{4}) [A-Z]{3,4}$"
)
_ZONE_HOURS = {"UTC": 0, "UT": 0, "GMT": 0, "Z": 0, "CET": 1, "CEST": 2} | {
    f"{zone}{season}T": hours + (season == "D")  # RFC 2822 zones
    for zone, hours in (("E", -5), ("C", -6), ("M", -7), ("P", -8))
    for season in "SD"
}


def parse_time(value: object, date_order: str | None = None) -> float:
    """Raise `InputError` for an ambiguous date if `date_order` ("dmy", "mdy" or "ymd") is None.

    >>> parse_time("2026-06-01T02:00+02:00"), parse_time(1780272000000), parse_time("1 June 2026")
    (1780272000.0, 1780272000.0, 1780272000.0)
    """
    if isinstance(value, float | int) and MIN_EPOCH_SECONDS <= value < MAX_EPOCH_SECONDS:
        return float(value)
    try:
        time = _parse_text(str(value).strip().strip('"'), date_order)
    except ValueError, ArithmeticError:
        time = -1
    if not 0 <= time < MAX_EPOCH_SECONDS:
        raise BadRowError("time cannot be parsed (expected a value like 2026-06-01T14:30:00Z)")
    return time


def _parse_text(text: str, date_order: str | None) -> float:
    if len(text) > MAX_CHARS:
        raise ValueError
    if _NUMBER.fullmatch(text):
        if not (compact := _COMPACT.fullmatch(text)):
            return _parse_epoch(text.replace(",", "."))
        text = f"{compact[1]}T{compact[2] or '00'}"
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        if _ROUNDED.fullmatch(text):
            raise InputError(f"a spreadsheet has rounded the time to {text}") from None
        if re.fullmatch(r"\d\.\d+[eE]\+?\d\d?", text):
            return _parse_epoch(text)
        parsed = _parse_free_form(text, date_order)
    return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()


def _parse_epoch(digits: str) -> float:
    number = int(digits) if digits.isdecimal() else float(digits)
    return next(
        (number / unit for unit in (1, 10**3, 10**6) if number < MAX_EPOCH_SECONDS * unit),
        number / 10**9,
    )


def _parse_free_form(text: str, date_order: str | None) -> datetime:
    text = _ZONE_ANNOTATION.sub("", text).strip()
    text = _YEAR_NOT_FIRST.sub(lambda date: _convert_to_iso_date(date, date_order), text)
    text = re.sub(r"(?<=/\d{4}):", " ", text)  # Common Log Format: 01/Jun/2026:14:30:00
    # A date without a year defaults to year 1, which `parse_time` rejects.
    return parse(text, default=datetime.min, tzinfos=_get_zone_offset)  # noqa: DTZ901


def _convert_to_iso_date(date: re.Match[str], order: str | None) -> str:
    first, second, third = int(date[1]), int(date[3]), int(date[4])
    if not order:
        if len(date[4]) < 4 or (first != second and max(first, second) <= 12):
            raise InputError(f"the date {date[0]} is ambiguous: add --date-order dmy, mdy or ymd")
        order = "dmy" if first > 12 else "mdy"
    parts = dict(zip(order, (first, second, third), strict=True))
    year = parts["y"] if parts["y"] >= 100 else 2000 + parts["y"]
    return datetime(year, parts["m"], parts["d"], tzinfo=UTC).date().isoformat()


def _get_zone_offset(name: str | None, offset: int | None) -> int | None:
    if offset is not None or name is None:
        return offset
    if name not in _ZONE_HOURS:
        raise ValueError
    return _ZONE_HOURS[name] * 3600
