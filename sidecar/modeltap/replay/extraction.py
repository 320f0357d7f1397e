"""Converts a chunk of records to timeline entries, in the main process or in a worker."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched

from msgspec import msgpack

from modeltap.features import FeatureExtractor
from modeltap.importers import ImporterRegistry
from modeltap.importers.duplicates import CallIdentity, build_identity
from modeltap.importers.errors import BadRowError, RowErrors
from modeltap.importers.registry import ImportState
from modeltap.receivers import files
from modeltap.records import Call
from modeltap.records.errors import InputError
from modeltap.replay.chunks import Chunk
from modeltap.replay.timeline import Entry

MAX_BATCH_CALLS = 256  # one record can hold any number

_encode, _decode_entries = msgpack.Encoder().encode, msgpack.Decoder(list[Entry]).decode


@dataclass
class WorkerResult:
    encoded_entries: bytes
    errors: RowErrors
    state: ImportState


@dataclass
class ChunkExtractor:
    extractor: FeatureExtractor
    importers: ImporterRegistry

    def extract_in_worker(self, chunk: Chunk) -> WorkerResult | None:
        """Return None if the main process has to extract `chunk`, or to raise its error."""
        if self.importers.is_sequential:
            return None
        try:
            entries = self._extract_entries(chunk, errors := RowErrors())
        except InputError:
            return None
        state = self.importers.pop_state()
        return None if state.is_sequential else WorkerResult(_encode(entries), errors, state)

    def get_entries(
        self, chunk: Chunk, result: WorkerResult | None, errors: RowErrors
    ) -> list[Entry]:
        """Call for each chunk in order. Use `result` if it is valid, or else extract `chunk`."""
        if result is None or self.importers.is_sequential:
            return self._extract_entries(chunk, errors)
        errors.merge_errors(result.errors)
        self.importers.merge_state(result.state)
        return _decode_entries(result.encoded_entries)

    def _extract_entries(self, chunk: Chunk, errors: RowErrors) -> list[Entry]:
        entries = []
        for batch in batched(self._parse_calls(chunk, errors), MAX_BATCH_CALLS, strict=False):
            observations = self.extractor.extract_observations([call for _, call, _ in batch])
            entries += [
                Entry(line, call.time, bool(call.unread), identity, _encode(observation))
                for (line, call, identity), observation in zip(batch, observations, strict=True)
            ]
        return entries

    def _parse_calls(
        self, chunk: Chunk, errors: RowErrors
    ) -> Iterator[tuple[int, Call, CallIdentity | None]]:
        for line, record in files.decode_records(chunk.records, errors):
            try:
                for call in self.importers.parse_calls(record):
                    if isinstance(call, BadRowError):
                        errors.add(line, call)
                    elif math.isnan(call.time):  # batch results may have no time
                        call.time = chunk.modified_time
                        yield line, call, None
                    else:
                        yield line, call, build_identity(call)
            except InputError as error:
                raise InputError(f"line {line}: {error}") from None
