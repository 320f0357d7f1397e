"""Parse an exchange for the guard, and build a response body with a replacement answer."""

from functools import cached_property

import msgspec

from modeltap import dialects
from modeltap.dialects.compression import Body
from modeltap.dialects.conversations import APIS
from modeltap.dialects.conversations.api import (
    JsonObject,
    PrefillError,
    Replacement,
    UncheckedError,
    encode_event,
)
from modeltap.dialects.framing import split_json_array_or_sse
from modeltap.dialects.lenient import repair_json
from modeltap.dialects.limits import check_value_count
from modeltap.records import CLIENT_DISCONNECTED, Answer, Exchange
from modeltap.records.guard import Conversation


class PartialAnswerError(UncheckedError):
    """The answer cannot be corrected, but blocking rules can be evaluated on it."""

    def __init__(self, answer: Answer, *, is_complete: bool) -> None:
        super().__init__("partial_answer")
        self.answer, self.is_complete = answer, is_complete


class Transcript:
    """Raises `UncheckedError` unless the exchange holds a conversation and its answer."""

    def __init__(self, exchange: Exchange, *, is_enforcing: bool = False) -> None:
        self._exchange = exchange
        self.call = call = dialects.parse_exchange(exchange)
        if call.error == CLIENT_DISCONNECTED:
            raise UncheckedError("client_left")
        if call.error:
            raise UncheckedError("provider_error")
        if call.unread:
            raise UncheckedError("too_large" if call.unread == "too_large" else "unreadable")
        if is_enforcing and len(call.answer.finish_reasons) > 1:  # only the first is parsed
            raise UncheckedError("several_choices")
        if call.answer.refused:  # a correction would bypass the provider's filter
            raise UncheckedError("refused")
        if "pause_turn" in call.answer.finish_reasons:
            raise PartialAnswerError(call.answer, is_complete=False)
        if not (call.answer.text or call.answer.tool_calls):
            raise UncheckedError("no_text")
        self._api = APIS[call.dialect]
        try:
            body = Body(exchange.request_body, exchange.request_headers).content
            self._request_body = _sanitize_json(body)
            self.conversation = self._api.parse_conversation(self._request_body, call.prompt)
        except PrefillError as error:
            answer = msgspec.structs.replace(call.answer, text=error.prefill + call.answer.text)
            raise PartialAnswerError(answer, is_complete=True) from None
        except ValueError, RecursionError:
            raise UncheckedError("unreadable") from None
        if self.conversation == Conversation():
            raise UncheckedError("unreadable")

    @cached_property
    def request(self) -> JsonObject:
        return msgspec.json.decode(self._request_body, type=dict)

    def build_response_body(self, text: str, *, blocked: bool = False) -> bytes:
        """Build the response in its original framing, with `text` as the answer and no tool calls.

        The ID, model and usage are preserved, because the provider stores and bills by them.
        """
        replacement = Replacement(text, blocked, self.conversation.wants_json)
        api, headers = self._api, self._exchange.response_headers
        content = Body(self._exchange.response_body, headers).content
        events = split_json_array_or_sse(headers.get("content-type", "").lower(), content)
        if events is None:
            return msgspec.json.encode(api.replace_answer(_decode_object(content), replacement))
        payloads = [_decode_object(data) for data, _ in events if data[:1] == b"{"]
        response = api.replace_answer(api.merge_events(payloads), replacement)
        if content.lstrip().startswith(b"["):
            return msgspec.json.encode([response])
        return b"".join(api.encode_stream(response, self.request))

    def build_error_body(self, message: str) -> bytes:
        """Build an API error. Unlike `build_response_body`, this does not parse the response."""
        error = {"type": "modeltap_guard_blocked", "message": message}
        if "event-stream" in self._exchange.response_headers.get("content-type", "").lower():
            return encode_event("error", error=error)
        return msgspec.json.encode({"type": "error", "error": error})


def _sanitize_json(data: bytes) -> bytes:
    return repair_json(check_value_count(data, marker=b","))


def _decode_object(data: bytes) -> JsonObject:
    return msgspec.json.decode(_sanitize_json(data), type=dict)
