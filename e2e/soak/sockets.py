"""A scripted WebSocket client and server, which verify the frames that they receive."""

import asyncio
from collections.abc import Iterable, Sequence

from websockets.frames import Frame, Opcode

from e2e.components import find_free_port
from e2e.soak.calls import RESPONSES
from e2e.soak.endpoints import CALL_TIMEOUT_SECONDS, RelayMismatchError
from e2e.soak.wire import encode_head

UPGRADE = [b"connection: Upgrade", b"upgrade: websocket"]

type Script = list[tuple[bool, bytes]]  # (from_client, frame)


def build_frame(payload: bytes, *, from_client: bool, deflated: bool = False) -> tuple[bool, bytes]:
    frame = Frame(Opcode.TEXT, payload).serialize(mask=from_client)
    return from_client, bytes([frame[0] | 0x40 * deflated]) + frame[1:]


class WebSocketEndpoints:
    def __init__(self) -> None:
        self._port = find_free_port()
        self.upstream = f"sockets=http://127.0.0.1:{self._port}"

    async def run_script(
        self, port: int, script: Script, query: str = "", headers: Sequence[bytes] = ()
    ) -> None:
        """Raise `RelayMismatchError` unless both directions were relayed byte for byte."""
        accepted = asyncio.Queue()
        listening = asyncio.start_server(
            lambda *streams: accepted.put_nowait(streams), "127.0.0.1", self._port
        )
        handshake = [f"GET /sockets{RESPONSES}?{query} HTTP/1.1".encode(), b"host: 127.0.0.1"]
        async with asyncio.timeout(CALL_TIMEOUT_SECONDS), await listening:
            client = await asyncio.open_connection("127.0.0.1", port)
            client[1].write(encode_head([*handshake, *UPGRADE, *headers]))
            provider = await accepted.get()
            try:
                provider[1].write(encode_head([b"HTTP/1.1 101 Switching Protocols", *UPGRADE]))
                for reader, _ in client, provider:
                    await reader.readuntil(b"\r\n\r\n")
                await _exchange_frames(script, client, provider)
            finally:
                for _, writer in client, provider:
                    writer.close()


async def _exchange_frames(
    script: Iterable[tuple[bool, bytes]], client: tuple, provider: tuple
) -> None:
    for from_client, data in script:
        (_, writer), (reader, _) = (client, provider) if from_client else (provider, client)
        writer.write(data)
        if await reader.readexactly(len(data)) != data:
            raise RelayMismatchError("a WebSocket's frames were altered")
