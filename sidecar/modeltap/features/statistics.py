"""The named statistics that describe a change of shape.

Each is a ratio of sums, so any set of answers aggregates to two numbers. It is undefined if the
denominators sum to 0.
"""

from collections.abc import Callable
from dataclasses import dataclass

from modeltap.records import Shape


@dataclass(frozen=True, slots=True)
class Statistic:
    name: str
    label: str  # used in "<label> went from <a> to <b>"
    ratio: Callable[[Shape], tuple[float, float]]  # one answer's numerator and denominator
    format: Callable[[float], str]


def _format_characters(value: float) -> str:
    return f"{value:,.0f} character{'' if round(value) == 1 else 's'}"


def _format_number(value: float) -> str:
    return f"{value:.2f}" if 0 < value < 1 else f"{value:.1f}"


def format_percent(value: float) -> str:
    """Use one decimal near 0% and 100%, where rounding would hide rare cases."""
    return f"{value:.1%}" if 0 < value < 0.02 or 0.98 < value < 1 else f"{value:.0%}"


def _build_mean(
    name: str, label: str, field: str, format_value: Callable[[float], str] = _format_number
) -> Statistic:
    """A tool call without text is not counted, so that such calls do not lower the text means."""
    return Statistic(
        name,
        label,
        lambda s: (getattr(s, field), 1 if s.chars or not s.tool_calls else 0),
        format_value,
    )


def _build_proportion(name: str, label: str, field: str) -> Statistic:
    """Return the share of text answers, as in `_build_mean`, in which `field` is not 0."""
    return Statistic(
        name,
        label,
        lambda s: (1 if getattr(s, field) else 0, 1 if s.chars or not s.tool_calls else 0),
        format_percent,
    )


STATISTICS: tuple[Statistic, ...] = (
    _build_mean("length", "average length", "chars", _format_characters),
    Statistic(
        "hedges",
        "hedges per 100 sentences",
        lambda s: (100 * s.hedges, s.sentences),
        _format_number,
    ),
    Statistic("refusals", "refusals", lambda s: (int(s.refusal), 1), format_percent),
    _build_proportion("figures", "answers that hold a figure", "figure"),
    _build_proportion("direct_openings", "answers that open directly", "direct"),
    _build_proportion("disclaimers", "answers with a disclaimer", "disclaimers"),
    _build_proportion("apologies", "answers with an apology", "apologies"),
    _build_mean("headings", "headings per answer", "headings"),
    _build_mean("list_items", "list items per answer", "list_items"),
    _build_mean("bold", "bold phrases per answer", "bold"),
    _build_proportion("code_blocks", "answers with a code block", "code_blocks"),
    _build_proportion("tables", "answers with a table", "tables"),
    Statistic(
        "valid_json",
        "valid JSON where JSON is expected",
        lambda s: (int(s.json_valid), int(s.json_expected)),
        format_percent,
    ),
    Statistic("tool_calls", "tool calls per answer", lambda s: (s.tool_calls, 1), _format_number),
    Statistic(
        "truncation",
        "answers cut off at the token limit",
        lambda s: (int(s.truncated), 1),
        format_percent,
    ),
)
