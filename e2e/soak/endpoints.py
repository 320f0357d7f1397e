"""A client and a provider in one process, so that received bytes can be compared with sent."""

import asyncio
from dataclasses import dataclass, field
from itertools import count

from e2e.soak.calls import Call, Fault
from e2e.soak.wire import CHUNKED, LAST_CHUNK, Message, Peer, Server, encode_chunk, encode_head

CALL_TIMEOUT_SECONDS, SLOW_CLIENT_DELAY_SECONDS = 60, 0.01


class RelayMismatchError(Exception):
    """modeltap altered, repeated or truncated a call."""


@dataclass
class Exchange:
    call: Call
    sent: Message
    arrived: list[Message] = field(default_factory=list)
    answered: Message = field(default_factory=Message)


class Provider(Server):
    def __init__(self) -> None:
        super().__init__(self._send_scripted_response)
        self.exchanges: dict[bytes, Exchange] = {}
        self.serials = count()
        self.unexpected_requests = 0  # requests that match no open exchange
        self.abandoned = 0  # open connections whose client has disconnected

    async def _send_scripted_response(self, peer: Peer, request: Message) -> None:
        if not (exchange := self.exchanges.get(request.get_header(b"x-call"))):
            self.unexpected_requests += 1
            return peer.reset()
        exchange.arrived.append(request)
        call, chunks = exchange.call, exchange.call.response
        if call.fault is Fault.RESET_BEFORE_RESPONSE:
            return peer.reset()
        body = b"".join(chunks)
        framing = CHUNKED if len(chunks) > 1 else b"content-length: %d" % len(body)
        head = [b"HTTP/1.1 %d As Told" % call.status, *call.response_headers, framing]
        exchange.answered = Message(head, body)
        if len(chunks) == 1:
            return peer.write(encode_head(head) + body)
        half = len(chunks) // 2
        peer.write(encode_head(head) + b"".join(map(encode_chunk, chunks[:half])))
        await asyncio.sleep(0.001)
        if call.fault is Fault.RESET_DURING_RESPONSE:
            return peer.reset()
        if call.fault is Fault.CLIENT_DISCONNECT:
            self.abandoned += 1
            await peer.wait_until(lambda: False)
            self.abandoned -= 1
        return peer.write(b"".join(map(encode_chunk, chunks[half:])) + LAST_CHUNK)


class Client:
    """Sends one call at a time over a keep-alive connection."""

    def __init__(self, provider: Provider, port: int) -> None:
        self._provider, self._port, self._peer = provider, port, None

    async def send_verified(self, call: Call) -> Message:
        """Raise `RelayMismatchError` unless both directions were relayed byte for byte."""
        exchange, response = await self.send_unverified(call)
        if mismatch := _find_mismatch(exchange, response):
            raise RelayMismatchError(
                f"{mismatch}: {call.fault.name}, {exchange.sent.head}, got {response.head}"
            )
        return response

    async def send_unverified(self, call: Call) -> tuple[Exchange, Message]:
        serial = next(self._provider.serials)
        call, name = call.with_serial(serial), b"%d" % serial
        head = [f"POST {call.target} HTTP/1.1".encode(), b"host: 127.0.0.1", b"x-call: " + name]
        head += [*call.request_headers, b"content-length: %d" % len(call.request)]
        exchange = self._provider.exchanges[name] = Exchange(call, Message(head, call.request))
        if not self._peer or self._peer.closed:
            self._peer = await Peer.connect(self._port)
        try:
            async with asyncio.timeout(CALL_TIMEOUT_SECONDS):
                response = await _send_and_receive(
                    self._peer, encode_head(head) + call.request, call.fault
                )
        finally:
            del self._provider.exchanges[name]
        if response.get_header(b"connection").lower() == b"close":
            self.close()
        return exchange, response

    def close(self) -> None:
        if self._peer:
            self._peer.transport.close()
        self._peer = None


async def _send_and_receive(peer: Peer, request: bytes, fault: Fault) -> Message:
    if fault is Fault.SLOW_CLIENT:
        peer.transport.pause_reading()
        step = len(request) // 5 + 1
        for start in range(0, len(request), step):
            peer.write(request[start : start + step])
            await asyncio.sleep(SLOW_CLIENT_DELAY_SECONDS)
        peer.transport.resume_reading()
    else:
        peer.write(request)
    if fault is Fault.CLIENT_DISCONNECT:
        await peer.wait_until(lambda: peer.message.body)
        peer.reset()
    return await peer.receive_message()


def _find_mismatch(exchange: Exchange, response: Message) -> str:
    fault, answered = exchange.call.fault, exchange.answered
    if len(exchange.arrived) != 1:
        return f"the provider received the request {len(exchange.arrived)} times"
    # modeltap strips its own headers.
    expected_head = [
        line for line in exchange.sent.end_to_end if not line.startswith(b"x-modeltap-")
    ]
    if (exchange.arrived[0].end_to_end, exchange.arrived[0].body) != (
        expected_head,
        exchange.sent.body,
    ):
        return f"the request was altered to {exchange.arrived[0].head}"
    refused = response.status == 502 and b"upstream_reset" in response.body
    if fault is Fault.RESET_BEFORE_RESPONSE:
        return "" if refused else "an upstream reset was not reported"
    if fault is Fault.RESET_DURING_RESPONSE and refused:  # a reset can overtake earlier data
        return ""
    if response.end_to_end != answered.end_to_end:
        return "the response's head was altered"
    if fault in {Fault.RESET_DURING_RESPONSE, Fault.CLIENT_DISCONNECT}:
        is_prefix = not response.is_complete and answered.body.startswith(response.body)
        return "" if is_prefix else "a partial response was altered or appeared complete"
    return (
        ""
        if response.is_complete and response.body == answered.body
        else "the response's body was altered"
    )
