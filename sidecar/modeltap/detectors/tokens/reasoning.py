"""Reasoning tokens per call, which show a change of effort that leaves the answers' style alone."""

import math
import struct
from statistics import fmean

import numpy as np

from modeltap.detectors.base import DetectorSpec, get_example_trace_ids
from modeltap.detectors.tokens.balance import has_column_shift
from modeltap.detectors.tokens.cusum import ResidualCusum, Row, match_rows, stack_features
from modeltap.records import Change, MetricDelta, Observation
from modeltap.records.token_counts import TokenCounts

MIN_COMPARABLE_ROWS = 5
TOKEN_OFFSET = 32  # added before taking the logarithm, so that a few tokens are no shift
MIN_NEW_EFFORT_SHARE = 0.25  # of a run's calls, for the cause `app`


class ReasoningTokens(ResidualCusum):
    """A score is the log ratio to the calls with the same backend, role and requested effort."""

    spec = DetectorSpec(
        name="reasoning_tokens",
        kind="tokens",
        pinned_calls="separate",
        mitigated_by_pin=True,
        reads_embeddings=False,
        checked_against_requests=True,
        subject_limits={"reasoning_tokens": math.inf},
        alarm_share=0.02,
    )
    min_effect = math.log(1.5)

    def build_row(self, counts: TokenCounts, observation: Observation) -> Row | None:
        if counts.reasoning is None:
            return None
        request = observation.request
        role = 2 if request and request.follows_tool else min(observation.turn_index, 1)
        input_size = struct.pack("f", math.log1p(counts.total_input or 0))
        return Row(counts.backend ^ role, counts.reasoning, input_size, counts.effort)

    def score_rows(self, rows: list[Row]) -> None:
        is_same_stratum = match_rows(rows, self.reference, "stratum")
        is_comparable = is_same_stratum & match_rows(rows, self.reference, "effort")
        if not self.shift:
            # A new effort is compared with the previous ones, so that its effect is reported.
            is_new = is_comparable.sum(axis=1, keepdims=True) < MIN_COMPARABLE_ROWS
            is_comparable |= is_same_stratum & is_new
        totals = is_comparable @ np.log([row.tokens + TOKEN_OFFSET for row in self.reference])
        supports = is_comparable.sum(axis=1)
        for row, total, support in zip(rows, totals.tolist(), supports.tolist(), strict=True):
            if support >= MIN_COMPARABLE_ROWS:
                row.score = math.log(row.tokens + TOKEN_OFFSET) - total / support
                row.support = support

    def is_explained(self, run: list[Row], spread: float, observation: Observation) -> bool:
        """Without text, the input size is the only evidence of other requests."""
        return observation.request is None and has_column_shift(
            stack_features(self.reference), stack_features(run)
        )

    def build_change(self, run: list[Row], effect: float, observation: Observation) -> Change:
        is_comparable = match_rows(run, self.reference, "stratum")
        is_comparable &= match_rows(run, self.reference, "effort")
        is_new = is_comparable.sum(axis=1) < MIN_COMPARABLE_ROWS
        is_requested = is_new.mean() >= MIN_NEW_EFFORT_SHARE
        before, after = (fmean(row.tokens for row in rows) for rows in (self.reference, run))
        what = f"reasoning tokens per call went from {before:.0f} to {after:.0f}"
        return Change(
            cause="app" if is_requested else "provider",
            began=run[0].time,
            responses=len(run),
            what=f"{what} after the requested effort changed" if is_requested else what,
            moved=(MetricDelta("reasoning_tokens", before, after),),
            examples=get_example_trace_ids(observation),
        )
