"""The rows that a shape detector retains, within a fixed budget of bytes and turns."""

from compression import zstd

from msgspec import structs
from xxhash import xxh3_64_intdigest

from modeltap.detectors.base import Detector
from modeltap.detectors.shape.row import Row, count_bytes
from modeltap.records import Change, Observation

WINDOW, BASELINE = 300, 500  # rows. A difference that these cannot show is too small to matter.
MAX_TURNS, MAX_BYTES = 1600, 1_400_000  # large rows reduce both row counts to fit these
BASELINE_SECONDS = 7 * 86400  # how far back it reaches, so that a slow rollout is not absorbed
SEGMENT_CALLS = 100  # a longer conversation continues in a new row, or it would be a single sample
RESIZE_INTERVAL, SINGLE_TURN_RESIZE_INTERVAL = 24, 240  # calls
SETUP_SAMPLE_STRIDE = 32  # rows
MAX_GAP_SECONDS = 86400.0
INITIAL_GAP_SECONDS, INITIAL_CALLS = 0.5, 2000  # a first burst does not stand for a year's rate


class RowHistory(Detector):
    """Every list of rows has the newest first."""

    recent: list[Row] = []
    baseline: list[Row] = []  # a sample of the rows that have left `recent`
    sample: list[Row] = []  # the first rows of a provider's change; meanwhile `baseline` is frozen
    change: Change | None = None
    counted: int = 0  # calls
    later_calls: int = 0  # those of `counted` that extended a row
    calls_per_row: float = 1
    capacity: float = 1  # the share of WINDOW and BASELINE that fits the budget

    @property
    def rows(self) -> list[Row]:
        return self.recent + self.baseline

    @property
    def window(self) -> int:
        return round(WINDOW * self.capacity)

    @property
    def max_baseline(self) -> int:
        return round(BASELINE * self.capacity)

    def find_open_row(self, observation: Observation) -> int | None:
        """Return the index in `recent` of the row that this call extends."""
        if observation.turn_index:
            for index, row in enumerate(self.recent):
                if row.conversation == observation.conversation:
                    return index if row.call_count < SEGMENT_CALLS else None
        return None

    def add_call(self, observation: Observation) -> None:
        self.counted += 1
        if (index := self.find_open_row(observation)) is not None:
            self.recent[index] = self.recent[index].with_turn(observation)
            self.later_calls += 1
        else:
            row = Row.from_observation(observation)
            if self.recent and row.setup == self.recent[0].setup:
                row = structs.replace(row, setup=self.recent[0].setup)  # shares one copy
            self.recent.insert(0, row)
        interval = RESIZE_INTERVAL if self.later_calls else SINGLE_TURN_RESIZE_INTERVAL
        if self.counted % interval == 0:
            self._update_capacity()
        if self.sample:
            del self.recent[max(self.window - len(self.sample), self.window // 2) :]
        while len(self.recent) > self.window:
            self._sample_into_baseline(self.recent.pop())

    def discard_older_rows(self, retained: int) -> None:
        self.baseline = self.baseline[: max(retained - len(self.recent), 0)]
        del self.recent[retained:]

    def estimate_row_gap(self) -> float:
        """Return the mean number of seconds between rows."""
        gap = (self.recent[0].time - self.recent[-1].time) / len(self.recent)
        floor = INITIAL_GAP_SECONDS * min(INITIAL_CALLS / self.counted, 1)
        return min(max(gap, floor), MAX_GAP_SECONDS)

    def _update_capacity(self) -> None:
        rows = self.rows + self.sample
        later = [turn for row in rows for turn in row.later]
        self.calls_per_row = sum(row.call_count for row in self.recent) / len(self.recent)
        size = count_bytes([*rows, *later]) + sum(len(row.final_setup or b"") for row in rows)
        size += _estimate_setup_bytes(rows)
        load = max((len(rows) + len(later)) / MAX_TURNS, size / MAX_BYTES)
        self.capacity = min(len(rows) / load / (WINDOW + BASELINE), 1)
        while len(self.baseline) > self.max_baseline:
            del self.baseline[self._draw_number(len(self.baseline)) % len(self.baseline)]

    def _sample_into_baseline(self, row: Row) -> None:
        """Reservoir sampling, with a floor on the probability so that the baseline keeps up."""
        if len(self.baseline) >= (size := self.max_baseline):
            draw, index = divmod(self._draw_number(), size)
            row_count = self.counted - self.later_calls
            probability = size * max(1 / row_count, self.estimate_row_gap() / BASELINE_SECONDS)
            if not self.change and draw % 10**6 > probability * 10**6:
                return
            del self.baseline[index]
        self.baseline.insert(0, row)

    def _draw_number(self, seed: int = 0) -> int:
        """It is a function of the state, so that replaying a journal gives the same sample."""
        return xxh3_64_intdigest(str(self.counted).encode(), seed)


def _estimate_setup_bytes(rows: list[Row]) -> int:
    """Snapshots are compressed, so these sketches take space only to the extent that they vary."""
    sample = rows[::SETUP_SAMPLE_STRIDE]
    sketches = b"".join([row.setup + row.inputs + row.templates for row in sample])
    return len(zstd.compress(sketches, level=1)) * len(rows) // len(sample)
