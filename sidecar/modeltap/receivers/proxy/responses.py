"""OpenAI's Responses API over a WebSocket: each response becomes an equivalent HTTP exchange.

The event loop only queues the bytes that it reads. They are parsed on the analysis thread.
"""

import time
from collections import deque
from collections.abc import Iterator
from functools import partial

import msgspec
from msgspec import Raw, Struct, structs

from modeltap.dialects.codes import UnreadableError
from modeltap.dialects.lenient import Decoder, Wire
from modeltap.dialects.limits import check_value_count
from modeltap.receivers.proxy.capture import Capture, MemoryBudget
from modeltap.receivers.proxy.frames import FrameError, MessageParser
from modeltap.records.exchange import CLIENT_DISCONNECTED, DeferredExchanges, Exchange, ExchangeSink

READ_OVERHEAD_BYTES = 400  # Python's memory overhead for one queued read
MAX_STREAMS = 256
MAX_PENDING_CALLS = 256  # per stream
TERMINAL_EVENTS = {"response.completed", "response.incomplete", "response.failed", "response.done"}


class WebSocketCapture:
    """Runs on the event loop. Only the analysis thread may use `budget`."""

    def __init__(self, handshake: Exchange, budget: MemoryBudget, sink: ExchangeSink) -> None:
        self._parser, self._sink = _SessionParser(handshake, budget), sink
        self._server, self._is_complete = handshake.server, True

    def add(self, from_client: bool, chunk: bytes) -> None:
        if self._is_complete and self._parser.readable:
            parse = partial(self._parser.parse_chunk, from_client, chunk, time.time())
            deferred = DeferredExchanges(self._server, parse, len(chunk) + READ_OVERHEAD_BYTES)
            self._is_complete = self._sink(deferred) is not False

    def finish_session(self, tunnel: Exchange, *, client_left: bool) -> None:
        finish = partial(self._parser.finish_session, tunnel, client_left, self._is_complete)
        self._sink(DeferredExchanges(self._server, finish))


class _Response(Wire):
    id: str | None = None


class _Event(Wire):
    type: str | None = None
    stream_id: str | None = None
    status: int | None = None  # HTTP status of an error event
    generate: bool | None = None
    response: _Response | None = None


_EVENT_DECODER = Decoder(_Event)
_FIELDS_DECODER = Decoder(dict[str, Raw])


class _Call(Struct):
    time: float
    sent: Capture
    received: Capture
    arrivals: list[float] = []
    is_warm_up: bool = False  # the request has generate=false
    has_started: bool = False


class _Stream(Struct):
    """Responses with the same `stream_id` arrive in request order. Streams may interleave."""

    settings: Capture  # the latest request without its input
    calls: deque[_Call]
    latest_id: str | None = None


class _SessionParser:
    def __init__(self, handshake: Exchange, budget: MemoryBudget) -> None:
        self.readable = True
        self._handshake, self._budget = handshake, budget
        self._client = MessageParser(budget, from_client=True)
        self._upstream = MessageParser(budget, from_client=False)
        self._streams: dict[str | None, _Stream] = {}
        self._steering_input = Capture(budget)
        self._client_closed_first = False

    def parse_chunk(self, from_client: bool, chunk: bytes, now: float) -> Iterator[Exchange]:
        if not self.readable:
            return
        try:
            for data in (self._client if from_client else self._upstream).parse_messages(chunk):
                event = _EVENT_DECODER.decode(data)
                if from_client:
                    self._handle_client_event(event, data, now)
                elif completed := self._handle_server_event(event, data, now):
                    yield completed
            self._client_closed_first |= self._client.closed and not self._upstream.closed
        except FrameError, UnreadableError:
            self.readable = False
            for exchange in self._release_all(now):
                yield structs.replace(exchange, response_body=None)

    def finish_session(
        self, tunnel: Exchange, client_left: bool, is_complete: bool
    ) -> Iterator[Exchange]:
        if not self.readable:
            yield tunnel  # counted as unanalysed, like any other WebSocket
            return
        unfinished = self._release_all(tunnel.time + tunnel.duration)
        client_disconnected = self._client_closed_first or (
            client_left and not self._upstream.closed
        )
        failure = tunnel.failure or (
            CLIENT_DISCONNECTED if client_disconnected else "upstream_reset"
        )
        if is_complete:  # otherwise the calls may have completed in reads that the queue dropped
            yield from (structs.replace(exchange, failure=failure) for exchange in unfinished)

    def _handle_client_event(self, event: _Event, data: bytes, now: float) -> None:
        check_value_count(data, marker=b":")
        if event.type == "response.steer":
            self._steering_input.release_budget()
            self._steering_input = self._capture_json(_FIELDS_DECODER.decode(data).get("input"))
        elif event.type == "response.create":
            request = _FIELDS_DECODER.decode(data) | {"stream": Raw(b"true")}
            new_stream = _Stream(Capture(self._budget), deque())
            stream = self._streams.setdefault(event.stream_id, new_stream)
            call = _Call(now, self._capture_json(request), Capture(self._budget))
            call.is_warm_up = event.generate is False
            stream.calls.append(call)
            stream.settings.release_budget()
            stream.settings = self._capture_json(request | {"input": None})
            if len(self._streams) > MAX_STREAMS or len(stream.calls) > MAX_PENDING_CALLS:
                raise FrameError

    def _handle_server_event(self, event: _Event, data: bytes, now: float) -> Exchange | None:
        if not (stream := self._streams.get(event.stream_id)):
            return None
        if event.type == "response.created" and not stream.calls:
            stream.calls.append(self._build_steered_call(stream, now))
        if not stream.calls:
            return None
        call, failed = stream.calls[0], event.type == "error"
        # An error event may be followed by more events of the failed response.
        if event.response and not (event.response.id and event.response.id == stream.latest_id):
            call.has_started, stream.latest_id = True, event.response.id
        if not (call.has_started or failed):
            return None
        if call.received.add(b"data: %b\n\n" % data.translate(None, b"\r\n")):
            call.arrivals.append(now - call.time)
        if failed or event.type in TERMINAL_EVENTS:
            status = event.status if event.status and 400 <= event.status < 600 else 200
            return self._build_exchange(stream.calls.popleft(), now, status)
        return None

    def _build_steered_call(self, stream: _Stream, now: float) -> _Call:
        """After `response.steer` the server starts a response with the previous settings."""
        request = _FIELDS_DECODER.decode(b"".join(stream.settings.get_chunks() or [b"{}"]))
        request["input"] = Raw(b"".join(self._steering_input.get_chunks() or [b"null"]))
        return _Call(now, self._capture_json(request), Capture(self._budget))

    def _capture_json(self, value: object) -> Capture:
        capture = Capture(self._budget)
        capture.add(msgspec.json.encode(value))
        return capture

    def _build_exchange(self, call: _Call, now: float, status: int) -> Exchange:
        call.sent.release_budget()
        call.received.release_budget()
        return structs.replace(
            self._handshake,
            method="POST",
            request_body=call.sent.get_chunks(),
            status=status,
            response_headers={} if call.is_warm_up else {"content-type": "text/event-stream"},
            response_body=() if call.is_warm_up else call.received.get_chunks(),
            arrivals=call.arrivals,
            time=call.time,
            duration=max(now - call.time, 0),
        )

    def _release_all(self, now: float) -> list[Exchange]:
        """Release the memory budget and return the pending calls."""
        streams, self._streams = self._streams.values(), {}
        self._client.close()
        self._upstream.close()
        self._steering_input.release_budget()
        for stream in streams:
            stream.settings.release_budget()
        calls = [call for stream in streams for call in stream.calls]
        return [self._build_exchange(call, now, 200 if call.has_started else 0) for call in calls]
