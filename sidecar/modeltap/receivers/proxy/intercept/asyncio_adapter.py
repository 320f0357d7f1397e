"""The asyncio adapter: the only module that uses asyncio's private attributes.

`StreamReader` has no public view of its buffer. test_asyncio_adapter.py fails if it changes.
"""

import asyncio
import fcntl
import sys
import termios


def has_unread_data(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
    """Whether an open stream has received bytes, in the kernel or in `reader`, that are unread."""
    if writer.is_closing():
        return False
    count = fcntl.ioctl(writer.get_extra_info("socket").fileno(), termios.FIONREAD, bytes(4))
    return bool(int.from_bytes(count, sys.byteorder) or reader._buffer)  # type: ignore[attr-defined]
