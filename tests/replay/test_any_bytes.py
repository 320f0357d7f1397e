"""Parsing is independent of read sizes, and a corrupt log never raises an unexpected error."""

import io
import itertools
import json
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from modeltap.config.phrases import Phrases
from modeltap.features import FeatureExtractor
from modeltap.importers import ImporterRegistry, ImportOptions
from modeltap.importers.errors import BadRowError, RowErrors
from modeltap.receivers import files
from modeltap.records.errors import InputError
from tests.dialects.test_every_format import replace_nested_value, unusual_values
from tests.importers.test_otlp_spans import (
    OPENINFERENCE,
    OPENLLMETRY,
    REQUEST_ATTRIBUTES,
    STRUCTURED,
    encode_attributes,
)
from tests.importers.test_rows import CHAT, REQUEST, build_body_record
from tests.receivers.test_files import LOGS
from tests.replay.logs import START, build_row

quick_settings = settings(derandomize=True, database=None, deadline=None, max_examples=150)
EXTRACTOR = FeatureExtractor("a key for tests", phrases=Phrases())
IMPORTERS = ImporterRegistry(ImportOptions())
ENCODED_LOGS = [data.encode() if isinstance(data, str) else data for data, _ in LOGS.values()]
SPANS = [
    {"startTimeUnixNano": f"{START}000000000", "attributes": encode_attributes(attributes)}
    for attributes in (
        REQUEST_ATTRIBUTES | STRUCTURED,
        REQUEST_ATTRIBUTES | OPENLLMETRY,
        OPENINFERENCE,
    )
]


def build_export(span):
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


class Pipe(io.RawIOBase):
    def __init__(self, data, sizes):
        self._data, self._sizes = io.BytesIO(data), itertools.cycle(sizes)

    def readable(self):
        return True

    def readinto(self, buffer):
        return self._data.readinto(memoryview(buffer)[: next(self._sizes)])


def read_log(data, sizes=(1 << 16,)):
    """Return (line number, time, reply) for each readable call."""
    errors, calls = RowErrors(), []
    file = io.BufferedReader(Pipe(data, sizes))
    with suppress(InputError):
        for line, record in files.read_records(file, "utf-8-sig", IMPORTERS, errors):
            for call in IMPORTERS.parse_calls(record):
                if not isinstance(call, BadRowError):
                    observation = EXTRACTOR.extract_observation(call)
                    calls.append((line, observation.time, observation.reply))
    return calls


@quick_settings
@given(st.sampled_from(ENCODED_LOGS), st.lists(st.integers(1, 40), min_size=1, max_size=5))
def test_result_is_independent_of_read_sizes(data, sizes):
    calls = read_log(data, sizes)
    assert len(calls) == 2
    assert calls == read_log(data)


@quick_settings
@given(st.sampled_from(ENCODED_LOGS), st.integers(0, 250), st.binary(max_size=4))
def test_corrupt_bytes_raise_no_unexpected_error(data, offset, junk):
    assert len(read_log(data[:offset] + junk + data[offset + 1 :])) <= 2


@quick_settings
@given(
    st.sampled_from([build_row(), build_body_record(REQUEST, CHAT), *SPANS]),
    st.lists(st.integers(0, 9), min_size=1, max_size=8),
    unusual_values,
)
def test_invalid_value_does_not_affect_next_row(record, steps, other):
    wrap = build_export if record in SPANS else dict
    lines = wrap(replace_nested_value(record, steps, other)), wrap(record)
    assert read_log("\n".join(map(json.dumps, lines)).encode())[-1][0] == 2
