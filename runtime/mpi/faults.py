"""A rank that fails ends the whole job. Left alone, the launcher would let the others wait for it."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
from types import TracebackType

from .placement import placement

_DRAIN_SECONDS = 0.2


def end_job(reason: str, status: int = 1) -> None:
    """Does not return."""
    rank, size, *_ = placement()
    with contextlib.suppress(OSError, ValueError):  # a stream may be closed
        print(f"Rank {rank} of {size} ends the job: {reason}.", file=sys.stderr, flush=True)
        sys.stdout.flush()
    time.sleep(_DRAIN_SECONDS)  # a launcher drops the output that it has not passed on yet
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized():
        mpi.COMM_WORLD.Abort(status)
    # Before MPI has started, only a signal makes a launcher end the rest.
    os.kill(os.getpid(), signal.SIGKILL)


class _Hook:
    def __init__(self) -> None:
        self._report, self._process = sys.excepthook, os.getpid()

    def __call__(self, kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        try:
            self._report(kind, error, trace)
        finally:
            if os.getpid() == self._process:  # a forked process is no rank
                end_job(f"it raised {kind.__name__}")


def is_watching() -> bool:
    return isinstance(sys.excepthook, _Hook)


def watch() -> None:
    """In a job of several ranks, makes an exception that nothing catches end all of them."""
    if placement().size > 1 and not is_watching():
        sys.excepthook = _Hook()
