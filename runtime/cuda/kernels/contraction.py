"""Matrix products over strided views, in the order of additions of `cpu.kernels.tiles`, with a loop fused after them.

A row, a term and a column may each span several axes, so the patches of a convolution are just a view. How the work is
cut up changes no bit, and is chosen by a rough model of the time.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ...dtypes import DType, computed, int32, int64
from ...ir.symbolic import Bool, Shape, Size, both, negate, same, select, substitute
from ...plan.loops import Fused, LoopBody, LoopStep
from ...plan.plan import Plan
from ...plan.views import View, chunks, coalesce, dot
from ..machine import THREADS
from ..source import CudaKernel, Index, KernelArray, Scalar, type_name
from .loops import ElementBody, describe

CHAIN = 256  # terms, after which a sum begins anew
_UNKNOWN = 1024  # stands for a size that only a run can tell
_TYPICAL = (2, 32, 512, 8192)
_MOST_UNTILED_TERMS, _MOST_SPARSE_TERMS = 8, 64
# The model of the time was fitted on an H100.
_MULTIPROCESSORS = 132
_NANOSECONDS_TO_FINISH, _NANOSECONDS_TO_LAUNCH, _BYTES_PER_NANOSECOND = 40, 1100, 4000


class BlockTile(NamedTuple):
    """`own_rows` by `own_columns` are one thread's. `depth` terms of float32 fit in shared memory at a time."""

    rows: int
    columns: int
    own_rows: int
    own_columns: int
    depth: int
    nanoseconds: int  # for one term


_TILES = (
    BlockTile(16, 16, 1, 1, 128, 7),
    BlockTile(32, 32, 2, 2, 64, 15),
    BlockTile(64, 64, 4, 4, 32, 36),
    BlockTile(32, 128, 4, 4, 16, 40),
    BlockTile(128, 32, 4, 4, 16, 40),
    BlockTile(128, 64, 8, 4, 16, 65),
    BlockTile(64, 128, 4, 8, 16, 65),
)
_MOST_RESULT_BYTES = 32 << 10  # of a tile


class Operands(NamedTuple):
    """`x` is `[*batch, *row, *term]` and `y` is `[*batch, *term, *column]`."""

    x: View
    y: View
    batch_rank: int
    term_rank: int

    def parts(self) -> list[tuple[Shape, Shape]]:
        """The sizes and strides of the batch, rows and terms of `x`, and of the batch, columns and terms of `y`."""
        batch, terms = self.batch_rank, self.term_rank
        x_runs = slice(batch), slice(batch, -terms), slice(-terms, None)
        y_runs = slice(batch), slice(batch + terms, None), slice(batch, batch + terms)
        pairs = (self.x, x_runs), (self.y, y_runs)
        return [(view.shape[run], view.strides[run]) for view, runs in pairs for run in runs]

    def sizes(self) -> tuple[Size, Size, Size, Size]:
        """The batch, the rows, the terms and the columns."""
        batch, rows, terms, _, columns, _ = (math.prod(shape) for shape, _ in self.parts())
        return batch, rows, terms, columns

    def walks(self) -> list[tuple[list[Size], list[Size]]]:
        """`parts`, each with as few axes as it can have, but one at least."""
        merged = [coalesce(shape, [strides]) for shape, strides in self.parts()]
        return [(shape or [1], strides or [0]) for shape, (strides,) in merged]

    def by_term(self) -> tuple[bool, bool]:
        """For each operand, whether neighbouring threads should fetch neighbouring terms rather than lines."""
        _, rows, x_terms, _, columns, y_terms = (_coalescing(*walk) for walk in self.walks())
        return x_terms > rows, y_terms > columns

    def transposed(self) -> Operands:
        """Those of the transposed product."""
        batch, terms = self.batch_rank, self.term_rank
        x_axes, y_axes = list(range(len(self.x.shape))), list(range(len(self.y.shape)))
        x = self.y.transposed(y_axes[:batch] + y_axes[batch + terms :] + y_axes[batch : batch + terms])
        y = self.x.transposed(x_axes[:batch] + x_axes[-terms:] + x_axes[batch:-terms])
        return self._replace(x=x, y=y)


class _ProductOptions(NamedTuple):
    dtype: DType
    ranks: tuple[int, ...]  # of the operands' `parts`
    epilogue: tuple[LoopBody, int]
    is_split: bool  # each chain of a sum is work of its own


def _guess(size: Size) -> int:
    return size if type(size) is int else _UNKNOWN


def _is_untiled(operands: Operands) -> bool:
    """Whether a thread had better do an entry by itself. Floats then have less than one chain of terms."""
    _, rows, terms, _ = map(_guess, operands.sizes())
    if not operands.x.dtype.is_floating_point or terms <= _MOST_UNTILED_TERMS:
        return True
    # As in a depthwise convolution.
    return rows == 1 and terms <= _MOST_SPARSE_TERMS and not operands.by_term()[1]


def _cut(dtype: DType, batch: int, rows: int, terms: int, columns: int) -> tuple[BlockTile, bool]:
    """The tile, and whether to split the sums."""
    chains = chunks(terms, CHAIN)

    def nanoseconds(tile: BlockTile, is_split: bool) -> float:
        parts = chains if is_split else 1
        blocks = batch * chunks(rows, tile.rows) * chunks(columns, tile.columns) * parts
        each = tile.nanoseconds * terms / parts + _NANOSECONDS_TO_FINISH * (
            1 + tile.own_rows * tile.own_columns
        )
        adding = (
            _NANOSECONDS_TO_LAUNCH
            + 2 * dtype.itemsize * batch * rows * columns * chains / _BYTES_PER_NANOSECOND
        )
        return chunks(blocks, _MULTIPROCESSORS) * each + (adding if is_split else 0)

    fitting = [tile for tile in _TILES if tile.rows * tile.columns * dtype.itemsize <= _MOST_RESULT_BYTES]
    return min(
        [(tile, is_split) for tile in fitting for is_split in (False, True)],
        key=lambda way: nanoseconds(*way),
    )


def _coalescing(shape: Sequence[Size], strides: Sequence[Size]) -> float:
    """How much of what is fetched is used, if neighbouring threads go along these axes."""
    share = min(_guess(shape[-1]), 8) / min(max(abs(_guess(strides[-1])), 1), 8)
    return share - 8 if same(strides[-1], 0) else share


def _is_narrow(view: View) -> bool:
    """Whether its positions and offsets have 31 bits."""
    return view.is_fixed and bool(
        max(view.size, dot(view.shape, [abs(s) for s in view.strides])) < (1 << 31) - CHAIN
    )


def storing(out: View, dtype: DType) -> Fused:
    """The loop that only stores a product of this dtype."""
    return Fused(out.shape, steps=[LoopStep("product", (), dtype)], stores=[(0, out)])


def _cuts(dtype: DType, sizes: Sequence[Size]) -> Iterator[tuple[BlockTile, bool, Bool]]:
    """Each way to cut the work, with the test for taking it. Open sizes get a way for each of `_TYPICAL`."""

    def sizes_at(typical: int) -> list[int]:
        return [max(substitute(size, defaultdict(lambda: typical)), 1) for size in sizes]

    ways = [_cut(dtype, *sizes_at(typical)) for typical in _TYPICAL]
    is_left: Bool = True
    for way, following, typical in zip(ways, ways[1:], _TYPICAL):
        if way != following:
            is_small = math.prod(sizes) <= math.prod(sizes_at(4 * typical))
            yield *way, both(is_left, is_small)
            is_left = both(is_left, negate(is_small))
    yield *ways[-1], is_left


def contract(plan: Plan, operands: Operands, epilogue: Fused, test: Bool = True) -> None:
    """If `test` holds, runs `epilogue` on the entries of the product, which it counts in row-major order."""
    dtype, (batch, rows, terms, columns) = computed(operands.x.dtype), operands.sizes()
    if same(columns, 1) and not same(rows, 1):  # a tile skips the rows that are not there
        return contract(plan, operands.transposed(), epilogue, test)
    if _is_untiled(operands):
        return _launch(plan, operands, epilogue, None, select(test, 1, 0))
    if type(terms) is not int:  # a tile reads one term at least
        _launch(plan, operands, epilogue, None, select(both(test, terms == 0), 1, 0))
        test = both(test, terms > 0)
    for tile, is_split, is_chosen in _cuts(dtype, operands.sizes()):
        runs = select(both(test, is_chosen), 1, 0)
        if not is_split:
            _launch(plan, operands, epilogue, tile, runs)
            continue
        chains, count = chunks(terms, CHAIN), batch * rows * columns * runs
        partials = plan.empty((chains, count), dtype)
        _launch(plan, operands, storing(partials, dtype), tile, chains * runs, is_split=True)
        options, sizes = describe(plan, epilogue)
        plan.launch(_add_chains, (dtype, options), [partials, *epilogue.views], [chains, *sizes], count, 0)


def _launch(
    plan: Plan,
    operands: Operands,
    epilogue: Fused,
    tile: BlockTile | None,
    repeats: Size,
    is_split: bool = False,
) -> None:
    """The grid covers the result `repeats` times: once, not at all, or for each chain of a split sum."""
    x, y, (batch, rows, terms, columns) = operands.x, operands.y, operands.sizes()
    parts, (loop, looped) = operands.walks(), describe(plan, epilogue)
    product = _ProductOptions(x.dtype, tuple(len(shape) for shape, _ in parts), loop, is_split)
    sizes = [
        batch,
        rows,
        terms,
        columns,
        *(n for part in parts for numbers in part for n in numbers),
        *looped,
    ]
    views = [x, y, *epilogue.views]
    if tile is None:
        return plan.launch(_multiply_entries, (product,), views, sizes, repeats * batch * rows * columns, 0)
    depth = tile.depth * 4 // computed(x.dtype).itemsize
    while plan.exact_sizes and depth > 16 and depth >= 2 * _guess(terms):
        depth //= 2
    is_one_chain = is_split or (type(terms) is int and terms <= CHAIN)
    how = tile._replace(depth=depth), operands.by_term(), is_one_chain, _is_narrow(x) and _is_narrow(y)
    tiles = repeats * batch * chunks(rows, tile.rows) * chunks(columns, tile.columns)
    plan.launch(_multiply_tiles, (product, *how), views, sizes, tiles * THREADS, 0)


class _ProductArguments:
    """What a kernel takes: the operands, the offsets of their parts, and the epilogue."""

    def __init__(self, k: CudaKernel, product: _ProductOptions) -> None:
        self.k = k
        self.x, self.y = k.buffers(product.dtype, product.dtype)
        self.batch, self.rows, self.terms, self.columns = k.take_sizes(4)
        offsets = [self._offset(k.take_sizes(rank), k.take_sizes(rank)) for rank in product.ranks]
        self.x_batch, self.x_row, self.x_term, self.y_batch, self.y_column, self.y_term = offsets
        self._body = ElementBody(k, *product.epilogue)

    def _offset(self, shape: list[Index], strides: list[Index]) -> Callable[[Index], Index]:
        return lambda flat: dot(self.k.unravel(self.k.index(flat), shape), strides)

    def finish(self, flat: Scalar, total: Scalar) -> None:
        self._body.evaluate(self.k.unravel(flat, self._body.shape), total)


def _multiply_entries(k: CudaKernel, product: _ProductOptions) -> None:
    p, dtype = _ProductArguments(k, product), computed(product.dtype)
    k.skip_surplus_threads()
    matrix, row, column = k.unravel(k.unit, [p.batch, p.rows, p.columns])
    x_start, y_start = p.x_batch(matrix) + p.x_row(row), p.y_batch(matrix) + p.y_column(column)
    k.unrolling = 8
    with k.loop(0, p.terms, 1, [k.constant(0, dtype)]) as term:
        left, right = p.x[x_start + p.x_term(term.index)], p.y[y_start + p.y_term(term.index)]
        term.values = [k.fma(left, right, term.values[0])]
    p.finish(k.unit, term.values[0])


def _multiply_tiles(
    k: CudaKernel,
    product: _ProductOptions,
    tile: BlockTile,
    by_term: tuple[bool, bool],
    is_one_chain: bool,
    is_narrow: bool,
) -> None:
    p, dtype, index = _ProductArguments(k, product), computed(product.dtype), int32 if is_narrow else int64
    grid = [p.batch, chunks(p.rows, tile.rows), chunks(p.columns, tile.columns)]
    chain, matrix, down, across = k.unravel(k.block, [chunks(p.terms, CHAIN), *grid])
    first, stop = (
        (chain * CHAIN, k.least(chain * CHAIN + CHAIN, p.terms)) if product.is_split else (0, p.terms)
    )

    def functions(memory: KernelArray, start: Index, *offsets: Callable[[Index], Index]) -> list[str]:
        moved = KernelArray(k, f"({memory.name} + {k.index(start)})", memory.dtype)
        return [k.function([int64], body) for body in (*offsets, moved.__getitem__)]

    def finish(row: Scalar, column: Scalar, total: Scalar) -> None:
        p.finish(((chain * p.batch + matrix) * p.rows + row) * p.columns + column, total)

    bounds = down * tile.rows, p.rows, across * tile.columns, p.columns, first, stop
    arguments = [k.index(number).to(index).name for number in bounds]
    arguments += functions(p.x, p.x_batch(matrix), p.x_row, p.x_term)
    arguments += functions(p.y, p.y_batch(matrix), p.y_column, p.y_term)
    arguments.append(k.function([int64, int64, dtype], finish))
    sides = zip((tile.rows, tile.columns), (tile.own_rows, tile.own_columns), by_term)
    options = [type_name(dtype), type_name(index)]
    options += [f"Side<{lines}, {own}, {tile.depth}, {int(along)}>" for lines, own, along in sides]
    k.least_resident = 2 if dtype.itemsize == 4 else 1
    k.do(f"multiply_tile<{', '.join(options)}, {tile.depth}, {int(is_one_chain)}>({', '.join(arguments)});")


def _add_chains(k: CudaKernel, dtype: DType, epilogue: tuple[LoopBody, int]) -> None:
    (partials,), (chains,) = k.buffers(dtype), k.take_sizes(1)
    body = ElementBody(k, *epilogue)
    k.skip_surplus_threads()
    k.unrolling = 32
    with k.loop(0, chains, 1, [k.constant(-0.0, dtype)]) as chain:
        chain.values = [chain.values[0] + partials[chain.index * k.units + k.unit]]
    body.evaluate(k.unravel(k.unit, body.shape), chain.values[0])
