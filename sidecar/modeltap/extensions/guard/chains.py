"""Rewrite Responses API requests whose `previous_response_id` refers to a replaced answer.

The provider stores its original answer. It would continue from that, and reject the request if a
tool call was removed. So the request is linked to the preceding response, and replays the turn.
"""

import hashlib
from typing import Any, NamedTuple

import msgspec

from modeltap.dialects.conversations.api import JsonObject
from modeltap.records import Headers
from modeltap.util.json_depth import check_json_depth

MAX_TURNS, MAX_BYTES = 10_000, 64 << 20
CHAINED_DIALECT = "openai-responses"
PREVIOUS_ID_FIELD = "previous_response_id"


class _ReplacedTurn(NamedTuple):
    previous_id: str | None
    items: bytes  # JSON: the request's input and the delivered answer


class ResponseChains:
    """In memory only, because it holds content. The worker thread writes; the relay's reads."""

    def __init__(self) -> None:
        self._turns: dict[bytes, _ReplacedTurn] = {}
        self._size_bytes = 0

    def __bool__(self) -> bool:
        return bool(self._turns)

    def record_replacement(
        self, response_id: str, headers: Headers, request: JsonObject, text: str
    ) -> None:
        if request.get("store") is False or request.get("conversation"):
            return  # the response is not stored, or its conversation cannot be rewound
        items = msgspec.json.encode(
            [*_get_input_items(request), {"role": "assistant", "content": text}]
        )
        self._evict_turn(key := _compute_key(response_id, headers))
        self._turns[key] = _ReplacedTurn(request.get(PREVIOUS_ID_FIELD), items)
        self._size_bytes += len(items)
        while self._size_bytes > MAX_BYTES or len(self._turns) > MAX_TURNS:
            self._evict_turn(next(iter(self._turns)))

    def rewrite_request(self, headers: Headers, body: bytes) -> bytes | None:
        """Return the rewritten `body` if it continues from a replaced answer, else None."""
        if PREVIOUS_ID_FIELD.encode() not in body:
            return None
        try:
            request = msgspec.json.decode(check_json_depth(body), type=dict[str, Any])
            previous_id, items, visited_ids = (
                request.get(PREVIOUS_ID_FIELD),
                _get_input_items(request),
                set(),
            )
            while previous_id not in visited_ids and (
                turn := self._turns.get(_compute_key(previous_id, headers))
            ):
                visited_ids.add(previous_id)
                previous_id, items = turn.previous_id, msgspec.json.decode(turn.items) + items
        except ValueError, TypeError, RecursionError:  # malformed: the provider will reject it
            return None
        if not visited_ids:
            return None
        del request[PREVIOUS_ID_FIELD]
        link = {PREVIOUS_ID_FIELD: previous_id} if previous_id else {}
        return msgspec.json.encode(request | link | {"input": items})

    def _evict_turn(self, key: bytes) -> None:
        if turn := self._turns.pop(key, None):
            self._size_bytes -= len(turn.items)


def _get_input_items(request: JsonObject) -> list[JsonObject]:
    items = request.get("input") or []
    return [{"role": "user", "content": items}] if isinstance(items, str) else items


def _compute_key(response_id: str | None, headers: Headers) -> bytes:
    """Include the credentials, so that a response ID cannot expose another API key's prompt."""
    names = "authorization", "api-key", "openai-organization", "openai-project"
    return hashlib.sha256(ascii([response_id, *map(headers.get, names)]).encode()).digest()
