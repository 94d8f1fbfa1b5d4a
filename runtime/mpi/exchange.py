"""Collectives on arrays. MPI only moves bytes: the arithmetic is done here, over the ranks in ascending order.

So a result has the same bits on every rank, whatever the MPI library, the network or the size of the array.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..cpu.memory import allocator
from ..dtypes import FROM_NUMPY
from ..ir.types import TensorType
from .connection import Connection, connection
from .placement import job_size

_UFUNCS = {"sum": "add", "avg": "add", "max": "maximum", "min": "minimum", "prod": "multiply"}


class _Transfer:
    """One collective's arrays. They belong to `xp`: the operand's own module if MPI can take them, else NumPy."""

    def __init__(self, link: Connection, xp: Any) -> None:
        self.link, self._home = link, xp
        self.xp = xp if xp is np or link.is_cuda_aware else np

    def given(self, x: Any) -> Any:
        return self.xp.ascontiguousarray(x if self.xp is self._home else x.get()).reshape(x.shape)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        """From the pool, because fresh pages cost more than the transfer."""
        return allocator(shape, dtype)() if self.xp is np else self.xp.empty(shape, dtype)

    def result(self, x: Any) -> Any:
        return self._home.asarray(x)

    def raw(self, x: Any) -> Any:
        """The bytes of a dense array, ready for MPI, which knows nothing of a GPU's queue of work."""
        if self.xp is not np:
            self.xp.cuda.get_current_stream().synchronize()
        return x.reshape(-1).view(np.uint8)


@contextlib.contextmanager
def _transfer(xp: Any, what: str, shape: tuple[int, ...], dtype: Any) -> Iterator[_Transfer]:
    link = connection()
    with link.agreed(f"{what} of {TensorType(shape, FROM_NUMPY[dtype])}"):
        yield _Transfer(link, xp)


def _fold(xp: Any, rows: Any, how: str, out: Any) -> None:
    """Half precision is rounded once, at the end."""
    total = xp.empty(out.shape, np.float32) if FROM_NUMPY[out.dtype].is_half else out
    combine = getattr(xp, _UFUNCS[how])
    for at in range(1, len(rows)):
        combine(rows[0] if at == 1 else total, rows[at], out=total, dtype=total.dtype)
    if how == "avg":
        total /= len(rows)
    if total is not out:
        out[...] = total


def all_reduce(xp: Any, x: Any, how: str) -> Any:
    """Each rank combines one slice of the elements, and the slices are then passed round."""
    if job_size() == 1:
        return x.copy()
    with _transfer(xp, f"all_reduce ({how})", x.shape, x.dtype) as transfer:
        link, x, xp = transfer.link, transfer.given(x), transfer.xp
        cuts = [x.size * rank // link.size for rank in range(link.size + 1)]
        starts = [cut * x.itemsize for cut in cuts]
        slices = [end - start for start, end in zip(starts, starts[1:])], starts[:-1]
        low, high = cuts[link.rank : link.rank + 2]
        rows, out = transfer.empty((link.size, high - low), x.dtype), transfer.empty((x.size,), x.dtype)
        received = [transfer.raw(rows), slices[0][link.rank], link.mpi.BYTE]
        link.complete(link.comm.Ialltoallv([transfer.raw(x), slices, link.mpi.BYTE], received))
        _fold(xp, rows, how, out[low:high])
        link.complete(link.comm.Iallgatherv(link.mpi.IN_PLACE, [transfer.raw(out), slices, link.mpi.BYTE]))
        return transfer.result(out.reshape(x.shape))


def all_gather(xp: Any, x: Any) -> Any:
    if job_size() == 1:
        return x[None].copy()
    with _transfer(xp, "all_gather", x.shape, x.dtype) as transfer:
        link, out = transfer.link, transfer.xp.empty((transfer.link.size, *x.shape), x.dtype)
        link.complete(link.comm.Iallgather(transfer.raw(transfer.given(x)), transfer.raw(out)))
        return transfer.result(out)


def broadcast(xp: Any, x: Any, root: int) -> Any:
    if job_size() == 1:
        return x.copy()
    with _transfer(xp, f"broadcast from rank {root}", x.shape, x.dtype) as transfer:
        link = transfer.link
        out = transfer.given(x).copy() if link.rank == root else transfer.xp.empty(x.shape, x.dtype)
        link.complete(link.comm.Ibcast(transfer.raw(out), root))
        return transfer.result(out)


def scatter(xp: Any, rows: Any, root: int) -> Any:
    """Only the root's `rows` are read. Those of the other ranks give the type of a row."""
    if job_size() == 1:
        return rows[0, ...].copy()
    with _transfer(xp, f"scatter from rank {root}", rows.shape[1:], rows.dtype) as transfer:
        link, out = transfer.link, transfer.xp.empty(rows.shape[1:], rows.dtype)
        sent = transfer.raw(transfer.given(rows)) if link.rank == root else None
        link.complete(link.comm.Iscatter(sent, transfer.raw(out), root))
        return transfer.result(out)


def barrier() -> None:
    if job_size() > 1:
        with connection().agreed("barrier"):
            pass
