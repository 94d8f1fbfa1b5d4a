"""This process's link to the other ranks. Whatever goes wrong in one rank, none is left waiting.

Before each collective the ranks tell one another what they are about to do, and a rank that ends says so in
the same way. So a disagreement is an error on every rank, where MPI alone would hang or mix up the data.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import faulthandler
import functools
import os
import sys
import threading
import time
import zlib
from collections.abc import Iterator
from types import ModuleType
from typing import Protocol

from . import faults
from .placement import job_rank, job_size

_ENDING = "the end of its program"
_NOTICE_BYTES = 128
_SPIN_SECONDS, _LONGEST_NAP = 100e-6, 0.01
_SPIN_IN_TRANSFER, _NAP_IN_TRANSFER = 1e-3, 50e-6
CONNECT_SECONDS = 1800.0


class _PendingTransfer(Protocol):
    """A transfer that MPI has begun."""

    def Test(self) -> bool: ...


def _wait_for_all_ranks_to_connect() -> ModuleType:
    """Starts MPI. That holds the GIL and cannot tell if a rank has left, so a watchdog in C limits it."""
    faulthandler.dump_traceback_later(CONNECT_SECONDS, file=2, exit=True)
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # mpi4py is missing, or finds no MPI library
        raise ImportError(
            f"A job of {job_size()} ranks needs mpi4py and an MPI library: pip install 'oarlock[mpi]'"
        ) from error
    finally:
        faulthandler.cancel_dump_traceback_later()
    return MPI


def _wait(request: _PendingTransfer) -> None:
    """MPI's own wait spins. This one leaves the core to others, and oversleeps by a twentieth or so.

    It does not use `sched_yield`, which on a busy machine gives up a whole time slice for each poll.
    """
    start = time.monotonic()
    while not request.Test():
        if (waited := time.monotonic() - start) > _SPIN_SECONDS:
            time.sleep(min(waited / 20, _LONGEST_NAP))


def _notice(text: str) -> bytes:
    """A checksum leads, so that notices which differ only beyond the cut still differ."""
    return f"{zlib.crc32(text.encode()):08x}{text}".encode()[:_NOTICE_BYTES].ljust(_NOTICE_BYTES)


class Connection:
    def __init__(self) -> None:
        self.mpi = _wait_for_all_ranks_to_connect()
        self.rank, self.size = job_rank(), job_size()
        world = self.mpi.COMM_WORLD
        if (world.rank, world.size) != (self.rank, self.size):
            library = self.mpi.Get_library_version().splitlines()[0]
            raise RuntimeError(
                f"The launcher made this process rank {self.rank} of {self.size}, but for the MPI library "
                f"({' '.join(library.split())}) it is rank {world.rank} of {world.size}. "
                "Start the job with the launcher that belongs to that library."
            )
        self._process, self._lock = os.getpid(), threading.Lock()
        self._closed: str | None = None  # why no further collective is possible
        faults.watch()
        self.comm, request = world.Idup()  # the program may use mpi4py too
        _wait(request)
        atexit.register(self._on_exit)

    @functools.cached_property
    def is_cuda_aware(self) -> bool:
        """Whether the library takes GPU memory. Open MPI and MPICH answer through the same extension."""
        query = getattr(ctypes.CDLL(self.mpi.__file__), "MPIX_Query_cuda_support", None)
        return query is not None and query() == 1

    @contextlib.contextmanager
    def agreed(self, what: str) -> Iterator[None]:
        """Enters the block once every rank has come to the same `what`."""
        if os.getpid() != self._process:
            raise RuntimeError(f"{what}: only a rank itself can communicate, not a process that it started")
        with self._lock:
            if self._closed:
                raise RuntimeError(f"{what}: rank {self.rank} can no longer communicate, as {self._closed}")
            self._closed = "an earlier collective was interrupted"
            dissent = self._announce(what)
            if dissent is None:
                yield
            self._closed = None
        if dissent is not None:
            raise RuntimeError(
                f"Rank {self.rank} has come to {what}, but {dissent}. "
                "All ranks must make the same collective calls, in the same order."
            )

    def complete(self, request: _PendingTransfer) -> None:
        """Waits for a transfer that all ranks have begun. It advances only while they ask about it."""
        while True:
            end = time.monotonic() + _SPIN_IN_TRANSFER
            while time.monotonic() < end:
                if request.Test():
                    return
            time.sleep(_NAP_IN_TRANSFER)  # for a rank that shares this core

    def _announce(self, what: str) -> str | None:
        """Describes the first rank that is doing something else, if there is one."""
        own, notices = _notice(what), bytearray(_NOTICE_BYTES * self.size)
        self._pending = self.comm.Iallgather(own, notices), own, notices  # MPI has them even after a Ctrl-C
        _wait(self._pending[0])
        for rank in range(self.size):
            notice = notices[rank * _NOTICE_BYTES : (rank + 1) * _NOTICE_BYTES]
            if notice != own:
                return f"rank {rank} to {notice[8:].decode().rstrip()}"
        return None

    def _on_exit(self) -> None:
        if os.getpid() != self._process or self.mpi.Is_finalized():
            return
        if not faults.is_watching() and hasattr(sys, "last_type"):  # the program's own hook has reported it
            faults.end_job(f"it raised {sys.last_type.__name__}")  # type: ignore[union-attr]
        if self._closed:
            faults.end_job("it has ended in the middle of a collective")
        self._closed = "its program has ended"
        while self._announce(_ENDING) is not None:
            pass  # each collective that the others still try fails there


_connect = functools.cache(Connection)


def connection() -> Connection:
    """Connects on the first call, which waits for all other ranks to do the same."""
    return _connect()


def is_connected() -> bool:
    return _connect.cache_info().currsize > 0
