"""Fails if asyncio changes the private attribute that the adapter uses."""

import asyncio
import socket

from modeltap.receivers.proxy.intercept.asyncio_adapter import has_unread_data


async def test_unread_data_is_detected_in_kernel_and_in_reader():
    local_socket, remote_socket = socket.socketpair()
    reader, writer = await asyncio.open_connection(sock=local_socket)
    with remote_socket:
        assert not has_unread_data(reader, writer)
        remote_socket.send(b"ab")
        assert has_unread_data(reader, writer)  # the event loop has not read the socket yet
        assert await reader.read(1) == b"a"
        assert has_unread_data(reader, writer)
        assert await reader.read(1) == b"b"
        assert not has_unread_data(reader, writer)
        writer.close()
        assert not has_unread_data(reader, writer)
