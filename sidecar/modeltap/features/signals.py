"""Signals: named ratios of sums over observations.

An entry of `SIGNALS` is exported to Prometheus, retained in each stream's history, and plotted for
any finding with a `MetricDelta` of its name. A signal is measured outside the monitor too, so it
must not read `conversation` or `turn_index`. The history drops sketches, so it must not read those.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from modeltap.features.defects import Defect
from modeltap.features.statistics import format_percent
from modeltap.records import Observation, Shape
from modeltap.records.token_counts import TextTokens

type Ratio = tuple[float, float]  # a numerator and a denominator

NOT_APPLICABLE: Ratio = (0, 0)


@dataclass(frozen=True, slots=True)
class Signal:
    name: str  # stored in histories, and distinct from the names of statistics
    label: str  # used in "<label> went from <a> to <b>"
    measure: Callable[[Observation], Ratio]  # receives failed calls too
    format: Callable[[float], str] = format_percent


def _build_defect_signal(defect: Defect) -> Signal:
    bit = defect.bit

    def measure_share(observation: Observation) -> Ratio:
        if (reply := observation.reply) and reply.checked_defects & bit:
            return (1, 1) if reply.defects & bit else (0, 1)
        return NOT_APPLICABLE

    return Signal(defect.signal_name, defect.label, measure_share)


type ToolUseMeasure = Callable[[bool, Shape], Ratio]  # of `follows_tool` and the answer's shape


def _build_tool_use_signal(
    name: str,
    label: str,
    measure: ToolUseMeasure,
    format_value: Callable[[float], str] = format_percent,
) -> tuple[Signal, ToolUseMeasure]:
    def measure_observation(observation: Observation) -> Ratio:
        request, reply = observation.request, observation.reply
        return measure(request.follows_tool, reply.shape) if request and reply else NOT_APPLICABLE

    return Signal(name, label, measure_observation, format_value), measure


# The shape detector measures these on its own rows too.
TOOL_USE_SIGNALS = dict(
    [
        # A run lasts from a first tool call to the final answer. Counting both avoids censoring.
        _build_tool_use_signal(
            "turns_per_run",
            "turns per run",
            lambda follows_tool, shape: (
                follows_tool or shape.tool_calls > 0,
                follows_tool and not shape.tool_calls,
            ),
            "{:.1f}".format,
        ),
        _build_tool_use_signal(
            "parallel_tool_calls",
            "tool-calling answers with parallel calls",
            lambda _, shape: (shape.tool_calls > 1, shape.tool_calls > 0),
        ),
        _build_tool_use_signal(
            "text_with_tool_calls",
            "tool-calling answers with text",
            lambda _, shape: (shape.tool_calls > 0 and shape.chars > 0, shape.tool_calls > 0),
        ),
    ]
)


def _measure_token_density(side: Literal["input", "output"], observation: Observation) -> Ratio:
    usage: TextTokens | None = getattr(observation.token_counts, side, None)
    return (100 * usage.tokens, usage.byte_count) if usage else NOT_APPLICABLE


def _measure_reasoning_tokens(observation: Observation) -> Ratio:
    counts = observation.token_counts
    return (counts.reasoning, 1) if counts and counts.reasoning is not None else NOT_APPLICABLE


TOKEN_SIGNALS = (
    Signal(
        "input_token_density",
        "input tokens per 100 bytes of text",
        partial(_measure_token_density, "input"),
        "{:.1f}".format,
    ),
    Signal(
        "output_token_density",
        "output tokens per 100 bytes of text",
        partial(_measure_token_density, "output"),
        "{:.1f}".format,
    ),
    Signal(
        "reasoning_tokens", "reasoning tokens per call", _measure_reasoning_tokens, "{:.0f}".format
    ),
)

SIGNALS: tuple[Signal, ...] = (
    *TOOL_USE_SIGNALS,
    *(
        _build_defect_signal(d)
        for d in Defect
        if d not in (Defect.REPEATED_TOOL_CALLS, Defect.SHORT_LOOPS)
    ),
    *TOKEN_SIGNALS,
)
SIGNALS_BY_NAME = {signal.name: signal for signal in SIGNALS}


def add_signal_ratios(
    totals: dict[str, Ratio], observation: Observation, signals: tuple[Signal, ...] = SIGNALS
) -> None:
    """Add `observation` to `totals`, by name. A signal that has never applied has no entry."""
    for signal in signals:
        if (ratio := signal.measure(observation)) != NOT_APPLICABLE:
            total = totals.get(signal.name, NOT_APPLICABLE)
            totals[signal.name] = total[0] + ratio[0], total[1] + ratio[1]
