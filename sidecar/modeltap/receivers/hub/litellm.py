"""LiteLLM's `generic_api` callback, which posts one logging payload or an array of them."""

from typing import Any

from google.protobuf.empty_pb2 import Empty

from modeltap.importers import ImportOptions
from modeltap.importers.errors import STRUCTURE_ERRORS, BadRowError
from modeltap.importers.formats.litellm import LiteLlmImporter
from modeltap.importers.importer import Calls
from modeltap.receivers.hub import decoding
from modeltap.receivers.hub.traces import MAX_JSON_VALUES, CallEndpoint

_IMPORTER = LiteLlmImporter(ImportOptions())


class LiteLlmEndpoint(CallEndpoint):
    http_path = "/v1/litellm"
    busy_status = 503  # LiteLLM does not retry 429

    def process_request(self, body: bytes, *, is_json: bool = False) -> Empty:
        self._ingester.check_capacity()
        document = decoding.parse_json(body, MAX_JSON_VALUES)
        payloads = document if isinstance(document, list) else [document]
        results = list(map(list, map(_parse_payload, payloads)))
        self._ingester.submit_calls([call for calls in results for call in calls], "litellm")
        self._ingester.count_skipped("other", results.count([]))
        return Empty()


def _parse_payload(payload: Any) -> Calls:
    try:
        yield from _IMPORTER.parse_calls(payload)
    except STRUCTURE_ERRORS:
        yield BadRowError("payload is not a StandardLoggingPayload")
