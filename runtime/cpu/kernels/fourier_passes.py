"""The butterflies of a short Fourier transform, on as many signals at once as a vector has lanes.

One function for each dtype serves every length, so a new length compiles nothing. It works by Stockham's method, from
one scratch area to another and back. Each point there is a vector of real parts and then one of imaginary parts.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from ...dtypes import DType, int64
from ...plan.complex_formulas import Pair
from ..assembly import Index, Lanes, Pointer
from ..kernel import CompiledCpuKernel, CpuKernel, compile_kernel
from . import fourier_tables

LARGEST_RADIX = 127
_RADIX_BITS = 8
_UNROLLED = 8, 4, 2, 3, 5, 7

Point = Pair[Lanes]


def has_factors_up_to(largest: int, length: int) -> bool:
    for factor in range(2, min(largest, length) + 1):
        while length % factor == 0:
            length //= factor
    return length == 1


def packed_radices(length: int) -> int:
    """The radix of each pass, from the lowest bits up."""
    radices: list[int] = []
    while length > 1:
        is_16 = length % 16 == 0 and length % 32 != 0  # 4 and 4 beat 8 and 2
        choices = (*_UNROLLED[is_16:], *range(11, LARGEST_RADIX + 1))
        radices.append(next(radix for radix in choices if length % radix == 0))
        length //= radices[-1]
    return sum(radix << _RADIX_BITS * at for at, radix in enumerate(radices))


def rotated(k: CpuKernel, x: Point, by: Point) -> Point:
    """The product, with fewer roundings than `*` has."""
    return Pair(k.fma(x.real, by.real, -(x.imag * by.imag)), k.fma(x.real, by.imag, x.imag * by.real))


class Points:
    """A scratch area. With `exchanged` at 1, the two parts of each point change places."""

    def __init__(self, start: Pointer, width: int, exchanged: Index = 0) -> None:
        self.start, self.width = start, width
        self._parts = start + exchanged * width, start + (1 - exchanged) * width

    def __getitem__(self, at: Index) -> Point:
        offset = at * (2 * self.width)
        return Pair(*((part + offset).load(self.width) for part in self._parts))

    def __setitem__(self, at: Index, value: Point) -> None:
        offset = at * (2 * self.width)
        for part, lanes in zip(self._parts, (value.real, value.imag)):
            (part + offset).store(lanes)


def root_at(roots: Pointer, at: Index, width: int) -> Point:
    place = roots + at * 2
    return Pair(place.load(width, None, 0), (place + 1).load(width, None, 0))


def run_passes(
    k: CpuKernel, data: Pointer, spare: Pointer, roots: Pointer, length: Index, radices: Index, inverse: Index
) -> list[Pointer]:
    """Transforms `data`, and gives the two areas, first the one that holds the result.

    `roots` are those of unity, of twice the length, clockwise.
    """
    name, args = f"fourier_passes_{data.dtype.label}", k.stack(int64, 6)
    k.imports[name] = _compiled(data.dtype, k.target.lanes(data.dtype)).address
    for at, word in enumerate(
        [*map(k.index, (length, radices, inverse)), *map(_address, (roots, data, spare))]
    ):
        (args + at).store(word)
    k.call(name, [args, k.index(0), k.index(1)], int64)
    return [_pointer(k, (args + at).load(), data.dtype) for at in (4, 5)]


def _address(pointer: Pointer) -> Lanes:
    return pointer.function.value(f"ptrtoint {pointer} to i64", int64)


def _pointer(k: CpuKernel, address: Lanes, dtype: DType) -> Pointer:
    return Pointer(k, k.name(f"inttoptr {address} to ptr"), dtype)


@functools.cache
def _compiled(dtype: DType, width: int) -> CompiledCpuKernel:
    return compile_kernel(_passes, (dtype, width), (None, None, None))


def _passes(k: CpuKernel, dtype: DType, width: int) -> None:
    """The inverse is the same with the parts exchanged. The last two arguments are left in their new order."""
    length, radices, inverse = map(k.index, k.sizes)
    roots, *areas = k.buffers(dtype, dtype, dtype)
    count = (64 + _RADIX_BITS - 1 - k.call("llvm.ctlz.i64", [radices, "i1 false"], int64)) // _RADIX_BITS
    with k.loop(0, count, 1, [k.index(1), length, *map(_address, areas)]) as turn:
        done, left, *addresses = turn.values
        radix = (radices >> turn.index * _RADIX_BITS) & (1 << _RADIX_BITS) - 1
        source, target = (Points(_pointer(k, address, dtype), width, inverse) for address in addresses)
        step = _Pass(k, source, target, roots, done, left // radix)
        for unrolled in _UNROLLED:
            with k.when(radix.equals(unrolled)):
                step.unrolled(unrolled)
        with k.when(radix > max(_UNROLLED)):
            step.of_any_odd(radix)
        turn.values = [done * radix, step.left, *reversed(addresses)]
    for at, address in enumerate(turn.values[2:], 4):
        (Pointer(k, "%args", int64) + at).store(address)


class _Pass:
    """Splits each of `done` transforms into as many as its radix, which are of length `left`."""

    def __init__(
        self, k: CpuKernel, source: Points, target: Points, roots: Pointer, done: Lanes, left: Lanes
    ) -> None:
        self.k, self.source, self.target, self.done, self.left = k, source, target, done, left
        self.root = functools.partial(root_at, roots, width=source.width)

    def _store(self, group: Index, at: Index, first: Index, results: Sequence[Point]) -> None:
        """Multiplies the results of one butterfly, from number `first` on, by their twiddle factors."""
        k, turn = self.k, self.done * at * 2
        with k.when(turn.differs(0), [part for x in results for part in (x.real, x.imag)]) as turned:
            products = [rotated(k, x, self.root(turn * (first + j))) for j, x in enumerate(results)]
            turned.values = [part for x in products for part in (x.real, x.imag)]
        span = self.done * self.left
        for j in range(len(results)):
            self.target[self.left * group + at + span * (first + j)] = Pair(*turned.values[2 * j : 2 * j + 2])

    def unrolled(self, radix: int) -> None:
        k, left = self.k, self.left
        with k.loop(0, left) as at, k.loop(0, self.done) as group:
            start = left * group.index * radix + at.index
            total, *others = _butterfly(k, [self.source[start + left * j] for j in range(radix)])
            self.target[left * group.index + at.index] = total
            self._store(group.index, at.index, 1, others)

    def of_any_odd(self, radix: Lanes) -> None:
        """As `_odd_butterfly`, in loops. The sums and differences take the places of their terms."""
        k, left, source, half = self.k, self.left, self.source, radix // 2 + 1
        spacing = self.done * left * 2  # of this radix's roots in the table
        with k.loop(0, left) as at, k.loop(0, self.done) as group:
            start = left * group.index * radix + at.index
            first, end = source[start], start + left * radix
            with k.loop(1, half, 1, [first.real, first.imag]) as j:
                low, high = start + left * j.index, end - left * j.index
                a, b = source[low], source[high]
                source[low], source[high] = (both := a + b), a - b
                j.values = [j.values[0] + both.real, j.values[1] + both.imag]
            self.target[left * group.index + at.index] = Pair(*j.values)
            zero, whole = first.real.like(0), spacing * radix
            with k.loop(1, half) as m:
                stride = spacing * m.index
                with k.loop(1, half, 1, [stride, first.real, first.imag, zero, zero]) as j:
                    place, *sums = j.values
                    root, offset = self.root(place), left * j.index
                    even = _scaled_and_added(k, source[start + offset], root.real, Pair(*sums[:2]))
                    odd = _scaled_and_added(k, source[end - offset], root.imag, Pair(*sums[2:]))
                    place = k.select(place + stride < whole, place + stride, place + stride - whole)
                    j.values = [place, even.real, even.imag, odd.real, odd.imag]
                results = _mirror_images(Pair(*j.values[1:3]), Pair(*j.values[3:]))
                for number, result in zip((m.index, radix - m.index), results):
                    self._store(group.index, at.index, number, [result])


def _scaled_and_added(k: CpuKernel, x: Point, factor: Lanes | float, total: Point) -> Point:
    return Pair(k.fma(x.real, factor, total.real), k.fma(x.imag, factor, total.imag))


def _mirror_images(even: Point, odd: Point) -> tuple[Point, Point]:
    """`even + 1j * odd` and `even - 1j * odd`."""
    return Pair(even.real - odd.imag, even.imag + odd.real), Pair(even.real + odd.imag, even.imag - odd.real)


def _butterfly(k: CpuKernel, points: list[Point]) -> list[Point]:
    """The transform of 1, 2, 4 or 8 points, or of an odd number."""
    count = len(points)
    if count % 2:
        return _odd_butterfly(k, points)
    pairs = []
    for j, (even, odd) in enumerate(zip(_butterfly(k, points[::2]), _butterfly(k, points[1::2]))):
        eighths = 8 * j // count
        if eighths >= 2:
            odd = Pair(odd.imag, -odd.real)
        if eighths % 2:
            odd = Pair(odd.real + odd.imag, odd.imag - odd.real)
            pairs.append([_scaled_and_added(k, odd, sign * math.sqrt(0.5), even) for sign in (1, -1)])
        else:
            pairs.append([even + odd, even - odd])
    return [pair[half] for half in (0, 1) for pair in pairs]


def _odd_butterfly(k: CpuKernel, points: list[Point]) -> list[Point]:
    """Results `m` and `-m` share their products: cosines with sums of opposite points, sines with differences."""
    count, first = len(points), points[0]
    terms = [(points[j] + points[-j], points[j] - points[-j]) for j in range(1, count // 2 + 1)]
    results = [functools.reduce(Pair.__add__, [both for both, _ in terms], first)] * count
    for m in range(1, count // 2 + 1):
        even, odd = first, None
        for j, (both, apart) in enumerate(terms, 1):
            root = complex(fourier_tables.root(np.array(j * m), count))
            even = _scaled_and_added(k, both, root.real, even)
            if odd is None:
                odd = Pair(apart.real * root.imag, apart.imag * root.imag)
            else:
                odd = _scaled_and_added(k, apart, root.imag, odd)
        assert odd is not None
        results[m], results[-m] = _mirror_images(even, odd)
    return results
