"""The time range of a stream's page, from its query."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from modeltap.records.errors import InputError
from modeltap.reporting.plots.drawing import DAY, HOUR

PRESETS = {"1h": HOUR, "6h": 6 * HOUR, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY}
DEFAULT_PRESET = "30d"
MIN_MARGIN_SECONDS = HOUR


@dataclass(frozen=True)
class TimeRange:
    start: float
    end: float
    preset: str = ""


def build_preset_range(preset: str, now: float) -> TimeRange:
    return TimeRange(now - PRESETS[preset], now, preset)


def parse_time_range(query: Mapping[str, str], now: float) -> TimeRange:
    """Read `from` and `to`, or else `range`. Raise InputError if they are invalid."""
    if query.get("from"):
        start, end = (
            _parse_time(query, "from"),
            _parse_time(query, "to") if query.get("to") else now,
        )
        if start >= end:
            raise InputError("`from` must be earlier than `to`")
        return TimeRange(start, end)
    if (preset := query.get("range", DEFAULT_PRESET)) not in PRESETS:
        raise InputError(f"`range` must be one of {', '.join(PRESETS)}")
    return build_preset_range(preset, now)


def build_range_query(start: float, end: float | None, now: float) -> dict[str, str]:
    """Return the query for `start` to `end` with a margin. Without `end`, it follows the clock."""
    margin = max((end or now) - start, MIN_MARGIN_SECONDS)
    query = {"from": format_query_time(start - margin)}
    if end and end + margin < now:
        query["to"] = format_query_time(end + margin)
    return query


def format_query_time(time: float) -> str:
    return f"{datetime.fromtimestamp(max(time, 0), UTC):%Y-%m-%dT%H:%M}"


def _parse_time(query: Mapping[str, str], name: str) -> float:
    try:
        time = datetime.fromisoformat(query[name])
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC).timestamp()
    except ValueError, OverflowError:
        raise InputError(f"`{name}` must be an ISO 8601 time, such as 2027-01-31T09:30") from None
