"""Parses messages from a copy of one direction of a WebSocket, with websockets' sans-I/O layer."""

import zlib
from collections.abc import Iterator
from typing import cast

from websockets.exceptions import ProtocolError
from websockets.extensions.permessage_deflate import PerMessageDeflate
from websockets.frames import Frame, Opcode
from websockets.protocol import Protocol, Side

from modeltap.receivers.proxy.capture import MemoryBudget
from modeltap.records import MAX_BODY_BYTES
from modeltap.util.listeners import SILENT_LOGGER

# `Protocol` decompresses every complete frame in its input at once. DEFLATE expands by up to 1032
# times, so this limits the output that follows the first frame of a slice to about 4 MB.
SLICE_BYTES = 4 << 10
MAX_TRAILER_BYTES = 5  # the empty block that follows a final one (RFC 7692, section 7.2.3.4)
DATA_OPCODES = frozenset({Opcode.TEXT, Opcode.BINARY, Opcode.CONT})


class FrameError(Exception):
    """A frame is invalid or exceeds a limit. Later frames depend on it, so parsing must stop."""


class MessageParser:
    """An incomplete message counts against `budget`. No message may exceed MAX_BODY_BYTES."""

    def __init__(self, budget: MemoryBudget, *, from_client: bool) -> None:
        self.closed = False
        self._budget, self._reserved_bytes = budget, 0
        self._fragments = bytearray()  # the decompressed prefix of a fragmented message
        # A debug log would quote payloads.
        receiver = Side.SERVER if from_client else Side.CLIENT
        self._protocol = Protocol(receiver, max_size=MAX_BODY_BYTES, logger=SILENT_LOGGER)
        self._protocol.extensions = [_Decompressor()]

    def parse_messages(self, chunk: bytes) -> Iterator[bytes]:
        """Yield the payload of each text or binary message that `chunk` completes."""
        for start in range(0, len(chunk), SLICE_BYTES):
            self._protocol.receive_data(data := chunk[start : start + SLICE_BYTES])
            self._protocol.data_to_send()  # discard its automatic pong and close frames
            frames = cast(list[Frame], self._protocol.events_received())
            for frame in frames:
                if frame.opcode not in DATA_OPCODES:
                    self.closed |= frame.opcode is Opcode.CLOSE
                elif not frame.fin:
                    self._fragments += frame.data
                else:
                    message = b"".join((self._fragments, frame.data))
                    self._fragments.clear()
                    yield message
            if self._protocol.parser_exc:
                raise FrameError
            # After a complete frame, the protocol buffers less than one slice, which is ignored.
            self._reserve_bytes(
                len(self._fragments) if frames else self._reserved_bytes + len(data)
            )

    def close(self) -> None:
        self._reserve_bytes(0)
        self._fragments.clear()
        self._protocol.receive_eof()  # frees its buffer

    def _reserve_bytes(self, total: int) -> None:
        if (increase := total - self._reserved_bytes) > self._budget.available_bytes:
            raise FrameError
        self._budget.available_bytes -= increase
        self._reserved_bytes = total


class _Decompressor(PerMessageDeflate):
    """Decodes under any negotiated parameters: it keeps the context and has the largest window."""

    def __init__(self) -> None:
        super().__init__(False, True, zlib.MAX_WBITS, zlib.MAX_WBITS)

    def decode(self, frame: Frame, *, max_size: int | None = None) -> Frame:
        """After a final DEFLATE block, zlib would accumulate all later input in `unused_data`."""
        if self.decoder.eof and frame.opcode in (Opcode.TEXT, Opcode.BINARY):
            self.decoder = zlib.decompressobj(-zlib.MAX_WBITS)
        decoded = super().decode(frame, max_size=max_size)
        if len(self.decoder.unused_data) > MAX_TRAILER_BYTES:
            raise ProtocolError("data after the final DEFLATE block")
        return decoded
