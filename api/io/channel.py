"""Messages between a loader and one worker. No read waits for long without checking on the other side."""

from __future__ import annotations

import contextlib
import selectors
import socket
from collections.abc import Callable

_HEADER = 8
_POLL_SECONDS = 0.1


def send(connection: socket.socket, message: bytes) -> None:
    """Sends a message. If the other side has gone, that is left for `receive` to report."""
    with contextlib.suppress(OSError):
        connection.sendall(len(message).to_bytes(_HEADER))
        connection.sendall(message)


def receive(connection: socket.socket, check: Callable[[], None]) -> bytearray:
    """The next message, or EOFError. `check` is called whenever nothing arrives, and may raise."""
    with selectors.PollSelector() as selector:
        selector.register(connection, selectors.EVENT_READ)

        def read(size: int) -> bytearray:
            data = bytearray(size)
            rest = memoryview(data)
            while rest:
                while not selector.select(_POLL_SECONDS):
                    check()
                try:
                    count = connection.recv_into(rest)
                except ConnectionError:
                    count = 0
                if not count:
                    raise EOFError
                rest = rest[count:]
            return data

        return read(int.from_bytes(read(_HEADER)))


def hang_up(connection: socket.socket) -> None:
    """Ends the exchange, which closing alone does not while a forked process has a copy of the socket."""
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
