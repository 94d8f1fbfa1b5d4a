"""Messages between a loader and one worker. No read waits for long without checking on the other side."""

from __future__ import annotations

import contextlib
import pickle
import selectors
import socket
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from oarlock.runtime.memory import POOLED_BYTES, allocator

# A pickle, and then the memory of its large arrays, which is sent from where it lies and used where it arrives.
Message = Sequence[Any]

_POLL_SECONDS = 0.1
_SIZE = np.dtype(np.int64)  # a message starts with the number of its parts, and the bytes of each


def packed(value: object, unchanging: Iterable[np.ndarray] = ()) -> Message:
    """The message has a copy of the value, but only refers to the large ones among its `unchanging` arrays."""
    referred = {id(array) for array in unchanging if array.nbytes >= POOLED_BYTES}
    large: list[memoryview] = []

    def is_in_band(buffer: pickle.PickleBuffer) -> bool:
        if id(memoryview(buffer).obj) not in referred:
            return True
        large.append(buffer.raw())
        return False

    return [pickle.dumps(value, 5, buffer_callback=is_in_band), *large]


def unpacked(message: Message) -> Any:
    return pickle.loads(message[0], buffers=message[1:])


def send(connection: socket.socket, message: Message) -> None:
    """Sends a message. If the other side has gone, that is left for `receive` to report."""
    with contextlib.suppress(OSError):
        connection.sendall(np.array([len(message), *map(len, message)], _SIZE).tobytes() + message[0])
        for part in message[1:]:
            connection.sendall(part)


def receive(connection: socket.socket, check: Callable[[], None]) -> Message:
    """The next message, or EOFError. `check` is called whenever nothing arrives, and may raise."""

    def read(size: int) -> np.ndarray:
        data = allocator((size,), np.dtype(np.uint8))()
        rest = data.data
        while rest:
            try:
                count = connection.recv_into(rest, 0, socket.MSG_DONTWAIT)
            except BlockingIOError:
                _wait(connection, check)
                continue
            except ConnectionError:
                count = 0
            if not count:
                raise EOFError
            rest = rest[count:]
        return data

    parts = read(_SIZE.itemsize).view(_SIZE).item()
    return [read(size) for size in read(parts * _SIZE.itemsize).view(_SIZE).tolist()]


def _wait(connection: socket.socket, check: Callable[[], None]) -> None:
    with selectors.PollSelector() as selector:
        selector.register(connection, selectors.EVENT_READ)
        while not selector.select(_POLL_SECONDS):
            check()


def hang_up(connection: socket.socket) -> None:
    """Ends the exchange, which closing alone does not while a forked process has a copy of the socket."""
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
