"""Strided views of buffers. Sizes may be symbolic, so code tests them with `known` and `same`, and never branches."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self, TypeVar, final

from ..dtypes import DType
from ..ir.symbolic import Shape, Size, same, same_shape, select, substitute


class RunTimeInt(Protocol):
    """An integer that only a run can tell: a `Sym` in a plan, or a register in a kernel."""

    def __add__(self, other: Self | int, /) -> Self | int: ...

    def __radd__(self, other: int, /) -> Self | int: ...

    def __sub__(self, other: int, /) -> Self | int: ...

    def __mul__(self, other: Self | int, /) -> Self | int: ...

    def __rmul__(self, other: int, /) -> Self | int: ...

    def __floordiv__(self, other: Self | int, /) -> Self | int: ...

    def __rfloordiv__(self, other: int, /) -> Self | int: ...


N = TypeVar("N", bound=RunTimeInt)
_TYPICAL_SIZE = 50


def dot(coordinates: Sequence[N | int], strides: Sequence[N | int]) -> N | int:
    """The offset of a position, in plain, symbolic or register arithmetic."""
    terms = [
        (c, s) for c, s in zip(coordinates, strides) if not any(type(n) is int and n == 0 for n in (c, s))
    ]
    return sum(c * s for c, s in terms)


def chunks(size: N | int, chunk: N | int) -> N | int:
    """How many pieces of `chunk` cover `size`."""
    return (size + (chunk - 1)) // chunk


@final
@dataclass(eq=False)
class Buffer:
    """Memory for `size` elements. Whoever runs the plan decides where it lies."""

    size: Size
    dtype: DType


def typical(sizes: Shape) -> tuple[int, ...]:
    """Guesses at symbolic sizes, for choices that change nothing but the speed."""
    return substitute(tuple(sizes), defaultdict(lambda: _TYPICAL_SIZE))


def dense_strides(shape: Sequence[N | int]) -> tuple[N | int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@final
@dataclass(frozen=True, eq=False)
class View:
    """Elements of a buffer. `strides` and `offset` count elements."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: Size = 0

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def size(self) -> Size:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        pairs = zip(self.shape, self.strides, dense_strides(self.shape))
        return all(same(size, 1) or same(stride, dense) for size, stride, dense in pairs)

    @property
    def is_fixed(self) -> bool:
        """Whether nothing about it is symbolic."""
        return all(type(number) is int for number in (self.offset, *self.shape, *self.strides))

    @property
    def key(self) -> Hashable:
        """Equal for two fixed views of the same elements in the same order."""
        return self.buffer, self.shape, self.strides, self.offset

    @property
    def memory_order(self) -> tuple[int, ...]:
        """Its axes from the slowest to the fastest. Those of size 1 come first."""
        pitches = [
            math.inf if same(n, 1) else abs(step) for n, step in zip(self.shape, typical(self.strides))
        ]
        return tuple(sorted(range(len(pitches)), key=pitches.__getitem__, reverse=True))

    def without_ones(self) -> View:
        kept = [axis for axis, size in enumerate(self.shape) if not same(size, 1)]
        return self if len(kept) == len(self.shape) else self.transposed(kept)

    def transposed(self, perm: Sequence[int]) -> View:
        shape, strides = self.shape, self.strides
        return View(
            self.buffer, tuple([shape[a] for a in perm]), tuple([strides[a] for a in perm]), self.offset
        )

    def swapped_last(self) -> View:
        rank = len(self.shape)
        return self.transposed((*range(rank - 2), rank - 1, rank - 2))

    def expanded(self, shape: Shape) -> View:
        if same_shape(shape, self.shape):
            return self
        extra = len(shape) - len(self.shape)
        strides = map(_broadcast_stride, self.shape, self.strides, shape[extra:])
        return View(self.buffer, shape, (*[0] * extra, *strides), self.offset)

    def windowed(self, window: Sequence[Size | tuple[Size, Size, Size]]) -> View:
        """Each entry is an index, which drops its axis, or `(start, size, step)`."""
        starts = [entry[0] if isinstance(entry, tuple) else entry for entry in window]
        kept = [(e[1], e[2] * stride) for e, stride in zip(window, self.strides) if isinstance(e, tuple)]
        shape, strides = zip(*kept) if kept else ((), ())
        return View(self.buffer, shape, strides, self.offset + dot(starts, self.strides))

    def reshaped(self, shape: Shape) -> View | None:
        """The same elements in another shape, or None if that takes a copy."""
        if self.is_dense:
            return replace(self, shape=shape, strides=dense_strides(shape))
        runs, (run_strides,) = coalesce(self.shape, [self.strides])
        strides: list[Size] = []
        at = len(runs) - 1
        covered: Size = 1
        for size in reversed(shape):
            if at < 0 and not same(size, 1):
                return None
            strides.append(0 if at < 0 else run_strides[at] * covered)
            covered = covered * size
            if at >= 0 and same(covered, runs[at]):
                at, covered = at - 1, 1
        return replace(self, shape=shape, strides=tuple(reversed(strides))) if at < 0 else None


def dense_view(shape: Shape, dtype: DType) -> View:
    """All of a new buffer."""
    return View(Buffer(math.prod(shape), dtype), shape, dense_strides(shape))


def ordered_view(
    empty: Callable[[Shape, DType], View], shape: Shape, dtype: DType, order: Sequence[int]
) -> View:
    """New memory from `empty`, in which `order` lists the axes from the slowest to the fastest."""
    fresh = empty(tuple(shape[axis] for axis in order), dtype)
    return fresh.transposed([order.index(axis) for axis in range(len(shape))])


def _broadcast_stride(size: Size, stride: Size, wanted: Size) -> Size:
    """0 along an axis that is broadcast, which for a symbolic size only a run can tell."""
    return stride if same(size, wanted) else select(size == 1, 0, stride)


def coalesce(shape: Shape, strides: Sequence[Shape]) -> tuple[list[Size], list[list[Size]]]:
    """Drops axes of size 1, and merges neighbours that every operand walks through as one."""
    sizes: list[Size] = []
    merged: list[list[Size]] = [[] for _ in strides]
    for axis, size in enumerate(shape):
        if same(size, 1):
            continue
        if sizes and all(same(done[-1], given[axis] * size) for done, given in zip(merged, strides)):
            size = sizes.pop() * size
            for done in merged:
                done.pop()
        sizes.append(size)
        for done, given in zip(merged, strides):
            done.append(given[axis])
    return sizes, merged
