"""Fake upstreams and collectors for tests. All listen on loopback."""

import asyncio
import socket
from contextlib import contextmanager, suppress

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.wire import TIMEOUT_SECONDS, Peer, build_response, wait_until


class ScriptedServer:
    """A test either drives a connection from `accept`, or sets `answer` for automatic responses."""

    def __init__(self, tls=None):
        self.answer = None  # response bytes, or a function from a request to response bytes
        self.requests = []  # requests that received an automatic response
        self.peers = []
        self._tls = tls
        self._unaccepted = asyncio.Queue()

    async def __aenter__(self):
        self._server = await asyncio.start_server(
            self._handle_connection, "127.0.0.1", 0, ssl=self._tls, backlog=1024, limit=1 << 18
        )
        self.port = self._server.sockets[0].getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"{'https' if self._tls else 'http'}://{self.address}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for peer in self.peers:
            peer.writer.transport.abort()

    async def accept(self):
        return await asyncio.wait_for(self._unaccepted.get(), TIMEOUT_SECONDS)

    async def _handle_connection(self, reader, writer):
        self.peers.append(peer := Peer(reader, writer))
        if self.answer is None:
            self._unaccepted.put_nowait(peer)
            return
        with suppress(asyncio.IncompleteReadError, OSError, asyncio.CancelledError):
            while request := await peer.read_message():
                self.requests.append(request)
                peer.send(self.answer(request) if callable(self.answer) else self.answer)
        peer.close()


class Collector(ScriptedServer):
    """An OTLP/HTTP receiver of spans."""

    def __init__(self):
        super().__init__()
        self.spans = []
        self.answer = self._handle_export

    async def wait_for(self, count):
        await wait_until(lambda: len(self.spans) >= count)
        assert len(self.spans) == count
        return self.spans

    async def get_only_span(self):
        return (await self.wait_for(1))[0]

    def _handle_export(self, request):
        self.spans += extract_spans(ExportTraceServiceRequest.FromString(request.body))
        return build_response()


class Span(dict):
    """A span's attributes, with the rest of it as `proto` and `resource`."""

    def __init__(self, proto, resource):
        super().__init__(_decode_attributes(proto))
        self.proto, self.resource = proto, _decode_attributes(resource)


def extract_spans(export):
    return [
        Span(span, group.resource)
        for group in export.resource_spans
        for scope in group.scope_spans
        for span in scope.spans
    ]


@contextmanager
def reserve_closed_port():
    """Yield a URL whose port is bound but not listening, so that connections are refused."""
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{sock.getsockname()[1]}"


def _decode_attributes(proto):
    return {pair.key: _decode_value(pair.value) for pair in proto.attributes}


def _decode_value(value):
    if value.HasField("array_value"):
        return [_decode_value(item) for item in value.array_value.values]
    return getattr(value, value.WhichOneof("value"))
