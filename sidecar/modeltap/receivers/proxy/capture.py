"""Size-limited copies of bodies, for analysis after the last byte."""

from collections.abc import Iterable, Iterator
from compression import zstd

from msgspec import msgpack

from modeltap.records import MAX_BODY_BYTES
from modeltap.records.exchange import SizedChunks

MAX_BYTES_IN_FLIGHT = 256 << 20  # uncompressed, over all open calls
CHUNK_OVERHEAD_BYTES = 80  # Python's memory overhead for one chunk and its timestamp
# Streams are long-lived and their events are repetitive, so chunks are compressed in blocks.
BLOCK_CHUNKS = 32
MAX_BLOCK_BYTES = 256 << 10  # larger blocks indicate a short-lived bulk transfer


class MemoryBudget:
    """The memory that the captures of all open calls share."""

    def __init__(self) -> None:
        self.available_bytes = MAX_BYTES_IN_FLIGHT


class Capture(SizedChunks):
    """The chunks of one body. Exceeding a limit discards them all and clears `is_complete`."""

    __slots__ = (
        "_budget",
        "_compressed_blocks",
        "_pending_chunks",
        "_reserved_bytes",
        "is_complete",
    )

    def __init__(self, budget: MemoryBudget) -> None:
        self.is_complete = True
        self._budget = budget
        self.size = self._reserved_bytes = 0
        self._compressed_blocks: list[bytes] = []
        self._pending_chunks: list[bytes] = []

    def check_content_length(self, content_length: str | None) -> None:
        """Skip the capture if `content_length` exceeds MAX_BODY_BYTES."""
        self.is_complete = int(content_length or 0) <= MAX_BODY_BYTES

    def add(self, chunk: bytes) -> bool:
        """Append `chunk`. Return False if a limit is exceeded."""
        if not self.is_complete:
            return False
        self.size += len(chunk)
        cost = len(chunk) + CHUNK_OVERHEAD_BYTES
        if self.size > MAX_BODY_BYTES or cost > self._budget.available_bytes:
            self.release_budget()
            self.is_complete, self._compressed_blocks, self._pending_chunks = False, [], []
            return False
        self._budget.available_bytes -= cost
        self._reserved_bytes += cost
        self._pending_chunks.append(chunk)
        if (
            len(self._pending_chunks) == BLOCK_CHUNKS
            and sum(map(len, self._pending_chunks)) <= MAX_BLOCK_BYTES
        ):
            self._compressed_blocks.append(
                zstd.compress(msgpack.encode(self._pending_chunks), level=1)
            )
            self._pending_chunks = []
        return True

    def get_chunks(self) -> Iterable[bytes] | None:
        """Return the chunks, decompressed lazily, or None if the capture is incomplete."""
        if not self.is_complete:
            return None
        return self if self._compressed_blocks else self._pending_chunks

    def __iter__(self) -> Iterator[bytes]:
        for block in self._compressed_blocks:
            yield from msgpack.decode(zstd.decompress(block))
        yield from self._pending_chunks

    def release_budget(self) -> None:
        self._budget.available_bytes += self._reserved_bytes
        self._reserved_bytes = 0
