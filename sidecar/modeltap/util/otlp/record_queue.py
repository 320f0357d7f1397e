"""A bounded queue of encoded records, in which full batches are compressed."""

from collections import deque
from compression import zstd

from msgspec import msgpack


class RecordQueue:
    """Beyond either limit the oldest batch is dropped, since the newest records matter most."""

    def __init__(self, batch_size: int, max_count: int, max_bytes: int) -> None:
        self._batch_size, self._max_count, self._max_bytes = batch_size, max_count, max_bytes
        self._compressed_batches: deque[bytes] = deque()
        self._compressed_bytes = 0
        self._partial_batch: list[bytes] = []

    def __len__(self) -> int:
        return len(self._compressed_batches) * self._batch_size + len(self._partial_batch)

    def add_record(self, record: bytes) -> int:
        """Return the number of records that were dropped."""
        self._partial_batch.append(record)
        if len(self._partial_batch) == self._batch_size:
            self._compressed_batches.append(zstd.compress(msgpack.encode(self._partial_batch), 1))
            self._compressed_bytes += len(self._compressed_batches[-1])
            self._partial_batch = []
        dropped_count = 0
        # One full batch always stays: the export thread may not have woken to pop it yet.
        while len(self._compressed_batches) > 1 and (
            len(self) > self._max_count or self._compressed_bytes > self._max_bytes
        ):
            self._pop_compressed_batch()
            dropped_count += self._batch_size
        return dropped_count

    def pop_batch(self) -> list[bytes]:
        """Remove the oldest batch. It is partial or empty if no full one is queued."""
        if self._compressed_batches:
            return msgpack.decode(zstd.decompress(self._pop_compressed_batch()), type=list[bytes])
        batch, self._partial_batch = self._partial_batch, []
        return batch

    def _pop_compressed_batch(self) -> bytes:
        self._compressed_bytes -= len(self._compressed_batches[0])
        return self._compressed_batches.popleft()
