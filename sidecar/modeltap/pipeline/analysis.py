"""Everything that happens to a call after its last byte, on a thread of its own."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

from modeltap import dialects
from modeltap.features import FeatureExtractor
from modeltap.records import Call, Exchange, Observation
from modeltap.records.exchange import DeferredExchanges, SizedChunks
from modeltap.util.error_reporter import ErrorReporter

# A batch shares NumPy calls and warm CPU caches: larger batches cost less for each call.
BATCH_SECONDS = 0.1
MAX_BATCH_INTERVALS = 8  # of BATCH_SECONDS. With the export's delay, within a hub's HOLD_SECONDS
FULL_BATCH_BYTES = 1 << 20
MAX_QUEUED_BYTES = 128 << 20
EXCHANGE_OVERHEAD = 8 << 10  # bytes of headers and objects, so that empty calls fill the queue too
GROUP_CALLS = 32
GROUP_TEXT = 256 << 10  # a call with more text ends its group, so only one is in memory at a time

type _QueueItem = Exchange | DeferredExchanges | Call
# Returns the observation, to which it may add: the span exporter sets `trace_id`.
type CallExporter = Callable[[Call, Observation], Observation]


class ObservationExporter(Protocol):
    """The destination of observations: the monitor in this process, or a hub."""

    def export_observation(self, observation: Observation) -> None: ...

    def flush_batch(self) -> None:
        """Called after each batch, even an empty one."""


class Analyzer:
    def __init__(
        self,
        extractor: FeatureExtractor,
        call_exporters: Sequence[CallExporter],
        observation_exporter: ObservationExporter,
        errors: ErrorReporter,
    ) -> None:
        self._extractor, self._errors = extractor, errors
        self._call_exporters, self._observation_exporter = call_exporters, observation_exporter
        self._queue: deque[tuple[_QueueItem, int]] = deque()
        self._bytes_in = self._bytes_out = 0  # each has one writer, so they need no lock
        self._background_jobs = dialects.BackgroundJobs()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="analysis", daemon=True)
        self._thread.start()

    def submit(self, item: _QueueItem) -> bool:
        """Call from the event loop. If the queue is full, count the item and return False."""
        size = _estimate_size(item)
        if size and self._bytes_in - self._bytes_out + size > MAX_QUEUED_BYTES:
            self._errors.count_unanalysed("queue_full")
            return False
        self._bytes_in += size
        self._queue.append((item, size))
        return True

    def close(self) -> None:
        """Process what is queued, and stop."""
        self._stopping.set()
        self._thread.join()
        self._drain_queue()

    def _run(self) -> None:
        while not self._stopping.is_set():
            self._wait_for_batch()
            self._drain_queue()

    def _wait_for_batch(self) -> None:
        """Wait until the queue has a full batch, or has not grown for BATCH_SECONDS."""
        for _ in range(MAX_BATCH_INTERVALS):
            previous_count = len(self._queue)
            if (
                self._stopping.wait(BATCH_SECONDS)
                or not previous_count < len(self._queue) < GROUP_CALLS
                or self._bytes_in - self._bytes_out >= FULL_BATCH_BYTES
            ):
                return

    def _drain_queue(self) -> None:
        group: list[Call] = []
        for call in filter(None, self._map_isolated(self._parse_item, self._pop_items())):
            group.append(call)
            if len(group) == GROUP_CALLS or _get_text_size(call) > GROUP_TEXT:
                self._process_group(group)
                group = []
            del call  # or a large call stays in memory while the next is parsed
        self._process_group(group)
        self._observation_exporter.flush_batch()

    def _pop_items(self) -> Iterator[Exchange | Call]:
        for _ in range(len(self._queue)):
            item, size = self._queue.popleft()
            try:
                yield from item.read() if isinstance(item, DeferredExchanges) else [item]
            except Exception as error:
                self._errors.report_analysis_error(error)
            self._bytes_out += size

    def _parse_item(self, item: Exchange | Call) -> Call | None:
        if isinstance(item, Call):
            return item
        return self._background_jobs.resolve_call(item, dialects.parse_exchange(item))

    def _process_group(self, calls: list[Call]) -> None:
        """Run one stage at a time over all `calls`, while its code is in the CPU's caches."""
        pairs = self._extractor.extract_pairs(calls, self._errors.report_analysis_error)
        for export in *self._call_exporters, self._export_observation:
            pairs = list(self._map_isolated(lambda pair: (pair[0], export(*pair)), pairs))  # noqa: B023

    def _map_isolated[T, U](self, stage: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
        """An item for which `stage` raises is counted and dropped."""
        for item in items:
            try:
                yield stage(item)
            except Exception as error:
                self._errors.report_analysis_error(error)

    def _export_observation(self, call: Call, observation: Observation) -> Observation:
        self._observation_exporter.export_observation(observation)
        if call.unread:
            self._errors.count_unanalysed(call.unread)
        return observation


def estimate_exchange_size(exchange: Exchange) -> int:
    bodies = exchange.request_body, exchange.response_body
    return EXCHANGE_OVERHEAD + sum(
        body.size if isinstance(body, SizedChunks) else sum(map(len, body or ())) for body in bodies
    )


def _estimate_size(item: _QueueItem) -> int:
    if isinstance(item, Exchange):
        return estimate_exchange_size(item)
    return EXCHANGE_OVERHEAD + _get_text_size(item) if isinstance(item, Call) else item.size


def _get_text_size(call: Call) -> int:
    prompt, answer = call.prompt, call.answer
    parts = prompt.system, prompt.first_turn, prompt.last_turn, prompt.tools, prompt.steering
    other_size = len(prompt.previous_turn) + len(prompt.prefill) + len(prompt.other_inputs)
    tool_size = sum(len(tool.name) + len(tool.arguments) for tool in answer.tool_calls)
    return sum(map(len, parts)) + len(answer.text) + tool_size + other_size
