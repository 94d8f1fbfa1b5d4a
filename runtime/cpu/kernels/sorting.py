"""The positions that sort each row, or those of a range of ranks.

An element and its position make an integer key, so no two keys are equal and any method gives the stable order.
Blocks of keys are sorted in registers, and then merged. If few ranks are wanted, the keys that cannot have them are
first filtered out between bounds from a sample, as in Floyd and Rivest's selection. That takes linear time, and
stops when it gains little, so no input costs more than a sort.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from ...dtypes import DType, float32, int32, int64, uint8
from ...ir.symbolic import Size, known, least, same
from ...ops.movement import inverse_permutation
from ...plan.plan import Plan
from ...plan.views import View, chunks
from ..assembly import Index, Lanes, Pointer
from ..kernel import CpuKernel
from .networks import Keys, merged, precedes, sorted_keys

_WIDTH = 8  # keys in a vector
_LARGEST_BLOCK = 32
_MOST_UNITS = 64  # each has scratch memory for a row
_MOST_PACKED = (1 << 32) - 1  # the longest row whose positions fit in half a word
_LAST = (1 << 63) - 1  # each word of the key that follows all others

# Gives the vector of keys that lie from a position on, a stride apart. A lane that the mask switches off is `_LAST`.
_Reader = Callable[[Index, Lanes | None, Index], Keys]


def ordinal(x: Lanes) -> Lanes:
    """An int32 or int64 that has the order of `x`. The two zeros are equal, and so are all NaNs, which come last."""
    dtype = int64 if x.dtype.itemsize == 8 else int32
    if not x.dtype.is_floating_point:
        return x.to(dtype)
    top = 8 * dtype.itemsize - 1
    bits, greatest = (x + 0.0).bits_as(dtype), (1 << top) - 1
    return x.function.select(x.differs(x), greatest, bits ^ ((bits >> top) & greatest))


def argsort(plan: Plan, out: View, x: View, *, axis: int, descending: bool) -> None:
    argsort_part(plan, out, x, axis=axis, descending=descending, first=0, count=x.shape[axis])


def argsort_part(
    plan: Plan, out: View, x: View, *, axis: int, descending: bool, first: Size, count: Size
) -> None:
    if known(out.size == 0):
        return
    order = [*(other for other in range(len(x.shape)) if other != axis), axis]
    source, target = plan.dense(x.transposed(order)), out.transposed(order)
    positions = target if target.is_dense else plan.empty(target.shape, int64)
    rows, length = math.prod(source.shape[:-1]), source.shape[-1]
    words = 2 if x.dtype.itemsize == 8 or known(length > _MOST_PACKED) else 1
    block = next((size for size in (8, 16) if known(length <= size)), _LARGEST_BLOCK)
    selects = not (same(count, length) or known(length <= 2 * count + block))
    units, room = least(rows, _MOST_UNITS), (chunks(length, block) + 1) * block
    scratch = plan.empty((units, 2, words, room), int64)
    options = x.dtype, descending, words, block, selects
    sizes = [rows, units, length, first, count, room]
    plan.launch(
        _sort_rows, options, [source, positions, scratch], sizes, units, x.size * (2 if selects else 8)
    )
    if positions is not target:
        plan.copy(out, positions.transposed(inverse_permutation(tuple(order))))


class _KeyArray(NamedTuple):
    """Keys in memory, with a pointer for each word."""

    words: list[Pointer]

    def read(self, at: Index, mask: Lanes | None = None, stride: Index = 1) -> Keys:
        return _padded([(word + at).load(_WIDTH, mask, stride) for word in self.words], mask)

    def one(self, at: Index) -> Keys:
        return [(word + at).load() for word in self.words]

    def write(self, at: Index, keys: Keys) -> None:
        for word, value in zip(self.words, keys):
            (word + at).store(value)

    def read_block(self, at: Index, block: int) -> list[Keys]:
        return [self.read(at + offset) for offset in range(0, block, _WIDTH)]

    def write_block(self, at: Index, vectors: list[Keys]) -> None:
        for number, keys in enumerate(vectors):
            self.write(at + number * _WIDTH, keys)


def _padded(keys: Keys, mask: Lanes | None) -> Keys:
    return keys if mask is None else [mask.function.select(mask, word, _LAST) for word in keys]


def _sort_rows(k: CpuKernel, dtype: DType, descending: bool, words: int, block: int, selects: bool) -> None:
    source, target, scratch = k.buffers(dtype, int64, int64)
    rows, units, length, first, count, room = k.sizes
    has_work = (k.begin < k.end) & (k.index(count) > 0)
    if words == 1 and type(length) is not int:
        k.fault(is_too_long := k.index(length) > _MOST_PACKED)  # eager mode knows that, and takes two words
        has_work = has_work & ~is_too_long
    sorter = _Sorter(k, scratch + k.begin * room * (2 * words), room, words, block)
    with k.when(has_work), k.loop(k.begin * rows // units, k.end * rows // units) as row:

        def read(at: Index, mask: Lanes | None, stride: Index) -> Keys:
            value = ordinal((source + (row.index * length + at)).load(_WIDTH, mask, stride))
            value = (~value if descending else value).to(int64)
            position = k.lane_numbers(_WIDTH) * k.index(stride).spread(_WIDTH) + k.index(at).spread(_WIDTH)
            return _padded([(value << 32) | position] if words == 1 else [value, position], mask)

        if selects:
            side, size, skipped = sorter.select(read, k.index(length), k.index(first), k.index(count))
            side = sorter.sort(sorter.array(side).read, size, 1 - side)
        else:
            side, skipped = sorter.sort(read, length, k.index(0)), k.index(first)
        found, line = sorter.array(side).words[-1] + skipped, target + row.index * count

        def write(at: Index, _: list[Lanes]) -> list[Lanes]:
            positions = (found + at).load(_WIDTH)
            (line + at).store(positions & _MOST_PACKED if words == 1 else positions, k.mask)
            return []

        k.sweep(0, count, _WIDTH, count, write)


class _Sorter:
    """Works between two arrays of keys, sides 0 and 1. Each has `room` for a row and one more block."""

    def __init__(self, k: CpuKernel, scratch: Pointer, room: Index, words: int, block: int) -> None:
        self.k, self.scratch, self.room, self.words, self.block = k, scratch, room, words, block

    def array(self, side: Lanes) -> _KeyArray:
        return _KeyArray([self.scratch + (side * self.words + at) * self.room for at in range(self.words)])

    def sort(self, read: _Reader, size: Index, side: Lanes) -> Lanes:
        """Sorts `size` keys, starting on `side`. Gives the side that they end on."""
        k, block = self.k, self.block
        is_whole = type(size) is int and size % block == 0
        with k.loop(0, size, block) as part:
            places = [part.index + offset for offset in range(0, block, _WIDTH)]
            masks = [None if is_whole else k.first_lanes(k.index(size) - at, _WIDTH) for at in places]
            vectors = [read(at, mask, 1) for at, mask in zip(places, masks)]
            self.array(side).write_block(part.index, sorted_keys(vectors))
        if block < _LARGEST_BLOCK or (type(size) is int and size <= block):
            return side
        end = k.index(chunks(size, block) * block)
        with k.loop_while(lambda side, run: run < end, [side, k.index(block)]) as passes:
            side, run = passes.values
            with k.loop(0, end, 2 * run) as pair:
                middle, stop = (k.least(pair.index + runs * run, end) for runs in (1, 2))
                self._merge(self.array(side), self.array(1 - side), k.index(pair.index), middle, stop)
            passes.values = [1 - side, 2 * run]
        return passes.values[0]

    def _merge(self, source: _KeyArray, target: _KeyArray, start: Lanes, middle: Index, stop: Index) -> None:
        """Each turn takes in the block with the lesser first key, and puts out the lesser half of what is held."""
        k, block, words = self.k, self.block, self.words
        flat = lambda vectors: [word for keys in vectors for word in keys]
        grouped = lambda values: [values[at : at + words] for at in range(0, len(values), words)]
        carried = [start + block, k.index(middle), *flat(source.read_block(start, block))]
        with k.loop(start, stop - block, block, carried) as turn:
            left, right, *held = turn.values
            heads = [source.one(k.least(at, stop - block)) for at in (left, right)]
            goes_left = (left < middle) & ((right >= stop) | precedes(*heads))
            both = merged(grouped(held) + source.read_block(k.select(goes_left, left, right), block), block)
            target.write_block(turn.index, both[: len(both) // 2])
            step = k.select(goes_left, block, 0)
            turn.values = [left + step, right + (block - step), *flat(both[len(both) // 2 :])]
        target.write_block(stop - block, grouped(turn.values[2:]))

    def select(self, read: _Reader, size: Lanes, first: Lanes, count: Lanes) -> list[Lanes]:
        """Keeps few keys besides those of `count` ranks from `first`.

        Gives the side that they are on, their number, and the rank among them of the first that is wanted.
        """
        k, enough = self.k, 2 * count + self.block

        def pays(side: Lanes, size: Lanes, first: Lanes, before: Lanes) -> Lanes:
            return (size > enough) & (4 * size < 3 * before)

        kept = self._narrow(read, size, first, count, self.array(k.index(0)))
        with k.loop_while(pays, [k.index(0), *kept, size]) as rounds:
            side, size, first, _ = rounds.values
            kept = self._narrow(self.array(side).read, size, first, count, self.array(1 - side))
            rounds.values = [1 - side, *kept, size]
        return rounds.values[:3]

    def _narrow(
        self, read: _Reader, size: Lanes, first: Lanes, count: Lanes, target: _KeyArray
    ) -> list[Lanes]:
        """One round of `select`. Bounds that miss are widened, and by the fifth try they let every key pass."""
        k, sample, slots = self.k, self._sample(read, size), self.block + 1

        def bound(rank: Lanes, deviations: Lanes, rounding: str) -> Keys:
            expected = rank.to(float32) / size.to(float32) * slots
            deviation = k.intrinsic("sqrt", expected * (1 - expected / slots)) + 0.3
            slot = k.intrinsic(rounding, expected + deviations * deviation).to(int64)
            return [word.spread(_WIDTH) for word in sample.one(k.least(k.intrinsic("smax", slot, 0), slots))]

        def missed(kept: Lanes, below: Lanes, deviations: Lanes) -> Lanes:
            return (first < below) | (below + kept < first + count)

        with k.loop_while(missed, [k.index(0), k.index(0), k.constant(1.5, float32)]) as tries:
            deviations = tries.values[2]
            low, high = bound(first, -deviations, "floor"), bound(first + count, deviations, "ceil")

            def keep(at: Index, counts: list[Lanes]) -> list[Lanes]:
                keys = read(at, k.mask, 1)
                is_below = precedes(keys, low)
                passes = ~is_below & precedes(keys, high)
                return [self._append(target, counts[0], keys, passes), counts[1] + _count(is_below)]

            tries.values = [*k.sweep(0, size, _WIDTH, size, keep, [k.index(0)] * 2), deviations * 3]
        kept, below, _ = tries.values
        return [kept, first - below]

    def _sample(self, read: _Reader, size: Lanes) -> _KeyArray:
        """A block of keys from all over the row, sorted, between the least and the greatest key that there can be."""
        k, block, step = self.k, self.block, size // self.block
        sample = _KeyArray([k.stack(int64, block + 2) for _ in range(self.words)])
        starts = [step * at + step * at // block for at in range(0, block, _WIDTH)]
        sample.write(0, [k.index(-_LAST - 1)] * self.words)
        sample.write_block(1, sorted_keys([read(start, None, step) for start in starts]))
        sample.write(block + 1, [k.index(_LAST)] * self.words)
        return sample

    def _append(self, target: _KeyArray, at: Lanes, keys: Keys, passes: Lanes) -> Lanes:
        """Writes the keys that pass from `at` on, and gives where they end. A vector past that is spoiled."""
        k = self.k
        if k.target.has("avx512f"):
            name = f"llvm.x86.avx512.mask.compress.v{_WIDTH}i64"
            target.write(at, [k.call(name, [word, word, passes], int64, _WIDTH) for word in keys])
            return at + _count(passes)
        with k.when(passes.any(), [at]) as some:
            for lane in range(_WIDTH):
                target.write(at, [word.lane(lane) for word in keys])
                at = at + passes.lane(lane).to(int64)
            some.values = [at]
        return some.values[0]


def _count(lanes: Lanes) -> Lanes:
    """How many of `_WIDTH` lanes are true."""
    f = lanes.function
    return f.intrinsic("ctpop", f.value(f"bitcast {lanes} to i8", uint8).to(int64))
