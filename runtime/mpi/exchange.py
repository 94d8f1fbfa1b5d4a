"""Collectives on arrays. MPI only moves bytes: the arithmetic is done here, over the ranks in ascending order.

So a result has the same bits on every rank, whatever the MPI library, the network or the size of the array.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

from ..devices import Array
from ..dtypes import FROM_NUMPY
from ..ir.types import TensorType
from ..memory import allocator
from .connection import Connection, connection
from .placement import job_size

_UFUNCS = {"sum": "add", "avg": "add", "max": "maximum", "min": "minimum", "prod": "multiply"}
PIECE_BYTES = 1 << 30  # the most in one call. Before MPI 4, counts and offsets have 31 bits.


class _Transfer:
    """One collective's arrays. They belong to `xp`: the operand's own module if MPI can take them, else NumPy."""

    def __init__(self, link: Connection, xp: ModuleType) -> None:
        self.link, self._home = link, xp
        self.xp = xp if xp is np or link.is_cuda_aware else np

    def given(self, x: Any) -> Array:
        return self.xp.ascontiguousarray(x if self.xp is self._home else x.get()).reshape(x.shape)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        """From the pool, because fresh pages cost more than the transfer."""
        return allocator(shape, dtype)() if self.xp is np else self.xp.empty(shape, dtype)

    def result(self, x: Array) -> Array:
        return self._home.asarray(x)

    def raw(self, x: Array) -> Array:
        """The bytes of a dense array, ready for MPI, which knows nothing of a GPU's queue of work."""
        if self.xp is not np:
            self.xp.cuda.get_current_stream().synchronize()
        return x.reshape(-1).view(np.uint8)


@contextlib.contextmanager
def _transfer(xp: ModuleType, what: str, shape: tuple[int, ...], dtype: np.dtype) -> Iterator[_Transfer]:
    link = connection()
    with link.agreed(f"{what} of {TensorType(shape, FROM_NUMPY[dtype])}"):
        yield _Transfer(link, xp)


def _pieces(x: Array, rows: int = 1) -> list[slice]:
    """Cuts the last axis of `x`, so that one call can take that many rows of a piece."""
    step = max(1, PIECE_BYTES // (rows * x.itemsize))
    return [slice(start, start + step) for start in range(0, x.shape[-1], step)]


def _fold(xp: ModuleType, rows: Array, how: str, out: Array) -> None:
    """Half precision is rounded once, at the end."""
    total = xp.empty(out.shape, np.float32) if FROM_NUMPY[out.dtype].is_half else out
    combine = getattr(xp, _UFUNCS[how])
    for at in range(1, len(rows)):
        combine(rows[0] if at == 1 else total, rows[at], out=total, dtype=total.dtype)
    if how == "avg":
        total /= len(rows)
    if total is not out:
        out[...] = total


def _reduce_piece(transfer: _Transfer, x: Array, how: str, out: Array) -> None:
    """Each rank combines one slice of the elements, and the slices are then passed round."""
    link = transfer.link
    cuts = [x.size * rank // link.size for rank in range(link.size + 1)]
    starts = [cut * x.itemsize for cut in cuts]
    slices = [end - start for start, end in zip(starts, starts[1:])], starts[:-1]
    low, high = cuts[link.rank : link.rank + 2]
    rows = transfer.empty((link.size, high - low), x.dtype)
    received = [transfer.raw(rows), slices[0][link.rank], link.mpi.BYTE]
    link.complete(link.comm.Ialltoallv([transfer.raw(x), slices, link.mpi.BYTE], received))
    _fold(transfer.xp, rows, how, out[low:high])
    link.complete(link.comm.Iallgatherv(link.mpi.IN_PLACE, [transfer.raw(out), slices, link.mpi.BYTE]))


def all_reduce(xp: ModuleType, x: Array, how: str) -> Array:
    if job_size() == 1:
        return x.copy()
    with _transfer(xp, f"all_reduce ({how})", x.shape, x.dtype) as transfer:
        own = transfer.given(x).reshape(-1)
        out = transfer.empty(own.shape, x.dtype)
        for piece in _pieces(own):
            _reduce_piece(transfer, own[piece], how, out[piece])
        return transfer.result(out.reshape(x.shape))


def all_gather(xp: ModuleType, x: Array) -> Array:
    if job_size() == 1:
        return x[None].copy()
    with _transfer(xp, "all_gather", x.shape, x.dtype) as transfer:
        link, own = transfer.link, transfer.given(x).reshape(-1)
        out = transfer.xp.empty((link.size, own.size), x.dtype)
        pieces = _pieces(own, link.size)
        for piece in pieces:
            rows = out if len(pieces) == 1 else transfer.empty(out[:, piece].shape, x.dtype)
            link.complete(link.comm.Iallgather(transfer.raw(own[piece]), transfer.raw(rows)))
            if rows is not out:
                out[:, piece] = rows
        return transfer.result(out.reshape((link.size, *x.shape)))


def broadcast(xp: ModuleType, x: Array, root: int) -> Array:
    if job_size() == 1:
        return x.copy()
    with _transfer(xp, f"broadcast from rank {root}", x.shape, x.dtype) as transfer:
        link = transfer.link
        out = transfer.given(x).copy() if link.rank == root else transfer.xp.empty(x.shape, x.dtype)
        raw = transfer.raw(out)
        for piece in _pieces(raw):
            link.complete(link.comm.Ibcast(raw[piece], root))
        return transfer.result(out)


def scatter(xp: ModuleType, rows: Array, root: int) -> Array:
    """Only the root's `rows` are read. Those of the other ranks give the type of a row."""
    if job_size() == 1:
        return rows[0, ...].copy()
    with _transfer(xp, f"scatter from rank {root}", rows.shape[1:], rows.dtype) as transfer:
        link, out = transfer.link, transfer.xp.empty(rows.shape[1:], rows.dtype)
        own = out.reshape(-1)
        table = transfer.given(rows).reshape((link.size, own.size)) if link.rank == root else None
        for piece in _pieces(own, link.size):
            sent = None if table is None else transfer.raw(transfer.xp.ascontiguousarray(table[:, piece]))
            link.complete(link.comm.Iscatter(sent, transfer.raw(own[piece]), root))
        return transfer.result(out)


def barrier() -> None:
    if job_size() > 1:
        with connection().agreed("barrier"):
            pass
