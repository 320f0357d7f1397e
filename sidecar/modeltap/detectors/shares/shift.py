"""A departure from the baseline shares, and the test for its end."""

from math import log

from msgspec import Struct

from modeltap.stats.shares import MAX_VALUES, Proportion, compute_tolerated_share

# The return test is a CUSUM of the baseline share against the shifted one. These limits keep both
# away from 0 and 1, so that a full rollback takes 25 calls and a partial one is no return.
MIN_PROBABILITY, MAX_SHARE_DIFFERENCE = 0.001, 0.25
RETURN_THRESHOLD = 7
STRAY_IDLE_CALLS, STRAY_MAX_CALLS = 250, 1000  # until an unconfirmed shift returns, or is learned


class Shift(Struct, kw_only=True):
    values: list[str]  # that are new, or whose share rose
    baseline: dict[str, int]  # the count of each value before `began`
    began: float
    is_confirmed: bool = False  # by the share test; until then, `values` are strays
    is_requested: bool = False  # `requested_backend` changed with it
    conversation: int = 0  # of its first call
    splits_conversation: bool = False  # a conversation changed value, so they are not sticky
    hit_count: int = 0  # calls with one of `values`
    call_count: int = 0
    idle_call_count: int = 0  # since the last hit
    min_idle_call_count: int = 0  # for a return
    share: float = 1  # of `values`, when `return_score` was last 0
    return_score: float = 0
    return_attempt_count: int = 0

    @property
    def baseline_share(self) -> float:
        hits = sum(self.baseline.get(value, 0) for value in self.values)
        return hits / max(sum(self.baseline.values()), 1)

    @property
    def proportion(self) -> Proportion:
        return Proportion(self.hit_count, self.call_count)

    @property
    def has_returned(self) -> bool:
        if not self.is_confirmed:
            return self.idle_call_count >= STRAY_IDLE_CALLS
        # Attempt n has 1/n² of the first one's level, so a long rollout does not return by chance.
        threshold = RETURN_THRESHOLD + 2 * log(max(self.return_attempt_count, 1))
        return self.return_score >= threshold and self.idle_call_count >= self.min_idle_call_count

    def add_value(self, value: str) -> None:
        if value not in self.values and len(self.values) < MAX_VALUES:
            self.values.append(value)

    def add_call(self, value: str, *, is_sample: bool) -> None:
        is_hit = value in self.values
        if self.is_confirmed and (is_sample or self.splits_conversation):
            self._update_return_score(is_hit=is_hit or value not in self.baseline)
        self.call_count += 1
        self.hit_count += is_hit
        self.idle_call_count = 0 if is_hit else self.idle_call_count + 1

    def _update_return_score(self, *, is_hit: bool) -> None:
        if not self.return_score:
            self.share = self.proportion.share
            self.return_attempt_count += not is_hit
        low = min(max(self.baseline_share, MIN_PROBABILITY), 1 - 2 * MIN_PROBABILITY)
        high = max(self.share, compute_tolerated_share(low))
        high = min(high, low + MAX_SHARE_DIFFERENCE, 1 - MIN_PROBABILITY)
        ratio = low / high if is_hit else (1 - low) / (1 - high)
        self.return_score = max(self.return_score + log(ratio), 0)
