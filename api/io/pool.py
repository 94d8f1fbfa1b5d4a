"""A loader's worker processes. They never outlive the pool, and a pool that has failed stays failed."""

from __future__ import annotations

import multiprocessing
import os
import signal
import socket
import sys
import time
import weakref
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any

import numpy as np

import oarlock

from . import channel
from .reader import Reader
from .worker import GRACE_SECONDS, WorkerInfo, serve


def _process_class() -> Callable[..., BaseProcess]:
    """Paddle's scripts count on `fork`: it pickles no dataset. From Python 3.14 on, that is not Linux's default."""
    if sys.platform == "linux" and multiprocessing.get_start_method(allow_none=True) is None:
        return multiprocessing.get_context("fork").Process
    return multiprocessing.Process


class WorkerPool:
    """Each worker has a socket of its own, so replies come in order and a death blocks no other."""

    def __init__(
        self, reader: Reader, size: int, initialise: Callable[[int], Any] | None, timeout: float
    ) -> None:
        self.size, self.epoch = size, 0
        self._timeout = timeout
        self._processes: list[BaseProcess] = []
        self._connections: list[socket.socket] = []
        self._owed = [0] * size  # replies still to come
        self._stale = [0] * size  # those of them that belong to an abandoned epoch
        self.close = weakref.finalize(self, _dismiss, os.getpid(), self._processes, self._connections)
        seed = int(np.random.randint(0, 2**63 - 1))
        try:
            for worker in range(size):
                self._start(reader, WorkerInfo(worker, size, reader.dataset, seed), initialise)
        except BaseException:
            self.close()
            raise

    def _start(self, reader: Reader, info: WorkerInfo, initialise: Callable[[int], Any] | None) -> None:
        ours, theirs = socket.socketpair()
        self._connections.append(ours)
        with theirs:
            for end in (ours, theirs):
                end.settimeout(None)  # whatever `socket.setdefaulttimeout` says
            arguments = (theirs, reader, info, initialise, oarlock.get_default_dtype())
            process = _process_class()(target=serve, args=arguments, daemon=True)
            process.start()
        self._processes.append(process)

    @property
    def is_open(self) -> bool:
        return self.close.alive

    def start_epoch(self) -> int:
        self.epoch += 1
        self._stale = list(self._owed)
        return self.epoch

    def request(self, worker: int, indices: Any) -> None:
        channel.send(self._connections[worker], channel.packed((self.epoch, indices)))
        self._owed[worker] += 1

    def reply(self, worker: int) -> tuple[Any, Exception | None]:
        """The worker's oldest reply of this epoch: a batch, or the exception that reading it raised."""
        try:
            while self._stale[worker]:
                self._receive(worker)
                self._stale[worker] -= 1
            return channel.unpacked(self._receive(worker))
        except BaseException:  # a message may be half read
            self.close()
            raise

    def _receive(self, worker: int) -> channel.Message:
        start = time.monotonic()

        def check() -> None:
            for at, process in enumerate(self._processes):
                if process.exitcode is not None:
                    raise self._death(at)
            if self._timeout and time.monotonic() - start > self._timeout:
                raise RuntimeError(f"DataLoader worker {worker} timed out after {self._timeout} seconds")

        try:
            message = channel.receive(self._connections[worker], check)
        except EOFError:
            raise self._death(worker) from None
        self._owed[worker] -= 1
        return message

    def _death(self, worker: int) -> RuntimeError:
        process = self._processes[worker]
        process.join(GRACE_SECONDS)
        code = process.exitcode
        if code is None:
            how = "closed its connection"
        elif code < 0:
            how = f"was killed by signal {-code} ({signal.strsignal(-code)})"
        else:
            how = f"exited with status {code}"
        return RuntimeError(f"DataLoader worker {worker} (pid {process.pid}) {how}")


def _dismiss(owner: int, processes: list[BaseProcess], connections: list[socket.socket]) -> None:
    if os.getpid() != owner:  # a forked process is dropping its copy of the pool
        return
    for connection in connections:
        channel.hang_up(connection)
    deadline = time.monotonic() + GRACE_SECONDS
    for process in processes:
        process.join(max(0, deadline - time.monotonic()))
        process.kill()
        process.join()
