"""Runs one op at once, for eager mode: by its NumPy `kernel` if that is exact, or else by its machine code.

That code takes its sizes at run time, so it serves every shape.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..dtypes import FROM_NUMPY, DType
from ..ir.symbolic import fixed_shape
from ..ir.types import TensorType
from ..memory import allocator
from ..once import once
from ..ops import arithmetic, indexed, movement
from ..ops.op import Op
from ..plan.plan import Fault, Plan
from ..plan.views import Buffer, View
from .kernel import CompiledCpuKernel, compile_kernel
from .support import header, support
from .target import this_machine

_MOST_SIGNATURES, _MOST_TABLE_BYTES = 1024, 1 << 27  # of the plans that are kept for one op
# The dtypes, by NumPy's letters, for which an exact op runs its machine code all the same. NumPy takes halves one at a
# time. On complex numbers it rounds some ops in its own way, or takes several passes.
_HALVES, _COMPLEX = "eE", "FD"
_NATIVE_FOR = {
    **dict.fromkeys(
        [arithmetic.multiply, arithmetic.square, arithmetic.divide, arithmetic.absolute], _HALVES + _COMPLEX
    ),
    **dict.fromkeys(
        [
            arithmetic.add,
            arithmetic.subtract,
            arithmetic.negative,
            arithmetic.sqrt,
            arithmetic.equal,
            arithmetic.not_equal,
        ],
        _HALVES,
    ),
}
# From so many elements, those ops and `concat` run theirs for any dtype, as NumPy has one thread.
_LEAST_SHARED = 1 << 17
_LEAST_TILED = 4096  # elements
_kernels: set[CompiledCpuKernel] = set()  # few, and needed again and again


Runner = Callable[..., np.ndarray]  # takes the operands as arrays, and the attributes


class _Runners(dict[Op, Runner]):
    def __missing__(self, op: Op) -> Runner:
        return self.setdefault(op, runner_of(op))


# The function that runs each op. It raises `Fault` where a kernel does.
RUNNERS = _Runners()


def runner_of(op: Op) -> Runner:
    if op.effect:
        return lambda *arrays, **attrs: once(op.name, lambda: _infer_then_run(op, *arrays, **attrs))
    if op is arithmetic.cast:
        return _cast_runner()
    if op is movement.copy:
        return _copy
    if op.kernel is None or not op.exact:
        return _native_runner(op)
    run = partial(op.kernel, np) if op.checked else _checking_runner(op)
    if op is movement.concat:
        native = _native_runner(op)
        return lambda *parts, axis: (native if parts[0].size >= _LEAST_SHARED else run)(*parts, axis=axis)
    return _native_for(_NATIVE_FOR[op], op, run) if op in _NATIVE_FOR else run


def _native_for(letters: str, op: Op, run: Runner) -> Runner:
    native = _native_runner(op)
    if len(op.operands) == 1:
        return lambda x: native(x) if x.size >= _LEAST_SHARED or x.dtype.char in letters else run(x)

    def either(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        if x.dtype.char in letters or (x.size * y.size >= _LEAST_SHARED and _is_large(x, y)):
            return native(x, y)
        return run(x, y)

    return either


def _is_large(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether they broadcast to enough elements for threads. If they do not fit, either way raises."""
    if x.shape == y.shape:
        return x.size >= _LEAST_SHARED
    pairs = itertools.zip_longest(x.shape[::-1], y.shape[::-1], fillvalue=1)
    return math.prod(map(max, pairs)) >= _LEAST_SHARED


def _types(arrays: Sequence[np.ndarray]) -> list[TensorType]:
    return [TensorType(array.shape, FROM_NUMPY[array.dtype]) for array in arrays]


def _infer_then_run(op: Op, /, *arrays: np.ndarray, **attrs: object) -> np.ndarray:
    op.infer_all(*_types(arrays), **attrs)
    assert op.kernel is not None
    return op.kernel(np, *arrays, **attrs)


def _checking_runner(op: Op) -> Runner:
    """For a kernel that does not check its operands. The shape rule sees each set of types and attributes once."""
    accepted: set[Hashable] = set()
    kernel = op.kernel
    assert kernel is not None

    def run(*arrays: np.ndarray, **attrs: object) -> np.ndarray:
        key = *[(x.shape, x.dtype) for x in arrays], *attrs.items()
        if key not in accepted:
            op.infer_all(*_types(arrays), **attrs)
            if len(accepted) >= _MOST_SIGNATURES:
                accepted.clear()
            accepted.add(key)
        return kernel(np, *arrays, **attrs)

    return run


def _copy(x: np.ndarray) -> np.ndarray:
    """NumPy transposes one element at a time, and machine code by tiles."""
    is_transposed = x.size >= _LEAST_TILED and x.itemsize in x.strides[:-1] and x.shape[-1] > 1
    return RUNNERS[movement.expand](x, shape=x.shape) if is_transposed else x.copy()


def _cast_runner() -> Runner:
    """NumPy is quicker, except for halves and where floats have to saturate at the ends of the integers."""
    native, kernel = _native_runner(arithmetic.cast), arithmetic.cast.kernel
    assert kernel is not None

    def run(x: np.ndarray, *, dtype: DType) -> np.ndarray:
        source = FROM_NUMPY[x.dtype]
        if dtype.is_integer and (source.is_floating_point or source.is_complex):
            return native(x.real, dtype=dtype)
        if source.is_complex or dtype.is_complex:
            return kernel(np, x, dtype=dtype)
        return native(x, dtype=dtype) if source.is_half or dtype.is_half else x.astype(dtype.numpy)

    return run


def _run_without_code(op: Op, arrays: Sequence[np.ndarray], attrs: Mapping[str, object]) -> np.ndarray:
    """For operands that the op has no machine code for. Halves run as float32, and are rounded once."""
    types, run = _types(arrays), RUNNERS[op]
    if any(t.dtype.is_half for t in types) and not any(t.dtype.is_complex for t in types):
        wide = [array.astype(np.float32) if t.dtype.is_half else array for array, t in zip(arrays, types)]
        return np.asarray(run(*wide, **attrs)).astype(op.infer(*types, **attrs).dtype.numpy)
    if op.kernel is None:
        raise TypeError(f"{op.name} is not defined for {', '.join(map(repr, types))}")
    return op.kernel(np, *arrays, **attrs)


def _native_runner(op: Op, in_place: bool = False) -> Runner:
    """Plans `op` once for each layout of its operands. `in_place`, the first one takes the place of the result."""
    prepared: dict[Hashable, Runner] = {}
    table_bytes = 0

    def run(*arrays: np.ndarray, **attrs: object) -> np.ndarray:
        nonlocal table_bytes
        key: Hashable
        if len(arrays) == 1:  # written out, since a comprehension takes as long as a small kernel
            (x,) = arrays
            key = x.shape, x.strides, x.dtype
        elif len(arrays) == 2:
            x, y = arrays
            key = x.shape, x.strides, x.dtype, y.shape, y.strides, y.dtype
        else:
            key = tuple([(x.shape, x.strides, x.dtype) for x in arrays])
        if attrs:
            key = key, *attrs.items()
        ready = prepared.get(key)
        if ready is None:
            if len(prepared) >= _MOST_SIGNATURES or table_bytes > _MOST_TABLE_BYTES:
                prepared.clear()
                table_bytes = 0
            ready, more_bytes = _prepare(op, arrays, attrs, in_place)
            prepared[key], table_bytes = ready, table_bytes + more_bytes
        return ready(*arrays)

    return run


def _prepare(
    op: Op, arrays: Sequence[np.ndarray], attrs: Mapping[str, object], in_place: bool
) -> tuple[Runner, int]:
    """The function that runs the plan, and the bytes of the tables that it holds."""
    from .backend import CpuBackend, is_native  # its kernels would be a third of `import oarlock`

    types = _types(arrays)
    result, *others = op.infer_all(*types, **attrs)
    if not is_native(op, [*types, result, *others], attrs):
        return lambda *arrays: _run_without_code(op, arrays, attrs), 0
    views = [
        View(Buffer(t.size, t.dtype), t.shape, tuple(stride // t.dtype.itemsize for stride in array.strides))
        for t, array in zip(types, arrays)
    ]
    launch = support().launch
    plan = Plan(CpuBackend(this_machine()), exact_sizes=False)
    out = plan.empty((0,) if in_place else result.shape, result.dtype)
    more = [plan.empty(t.shape, t.dtype) for t in others]
    plan.backend.op(plan, op, views[0] if in_place else out, [*more, *views], attrs)

    slots = {view.buffer: slot for slot, view in enumerate([*views, out, *more])}
    makers = [allocator(fixed_shape(view.shape), view.dtype.numpy) for view in (out, *more)]
    for buffer, table in plan.constants.items():
        slots[buffer] = len(slots)
        makers.append(itertools.repeat(table).__next__)
    calls = []
    for step in plan.steps:
        for view in step.views:
            if view.buffer not in slots:
                slots[view.buffer] = len(slots)
                makers.append(allocator((view.buffer.size,), view.dtype.numpy))
        fixed = tuple(size if size in (0, 1) else None for size in step.sizes)
        _kernels.add(kernel := compile_kernel(step.generator, step.options, fixed))
        sizes = [size for size, known in zip(step.sizes, fixed) if known is None]
        offsets = [view.offset * view.dtype.itemsize for view in step.views]
        calls.append(
            (
                header(kernel.address, step.units, step.work, sizes, offsets),
                [slots[v.buffer] for v in step.views],
            )
        )
    make = makers[0]

    def run_one(*arrays: np.ndarray) -> np.ndarray:
        out = make()
        if launch(only_header, *arrays, out):
            raise Fault
        return out

    def run_all(*arrays: np.ndarray) -> Any:  # a tuple, for several results
        buffers = [*arrays, *[make() for make in makers]]
        for words, used in calls:
            if launch(words, *[buffers[slot] for slot in used]):
                raise Fault
        return tuple(buffers[len(arrays) :][: op.result_count]) if others else buffers[len(arrays)]

    if not others and len(calls) == 1 and calls[0][1] == list(range(len(arrays) + 1)):
        only_header = calls[0][0]
        return run_one, 0
    return run_all, sum(table.nbytes for table in plan.constants.values())


_put_in_place = _native_runner(indexed.put, in_place=True)


def put_in_place(table: np.ndarray, index: np.ndarray, rows: np.ndarray, **attrs: object) -> None:
    """`put`, into `table` itself. The indices must be in range, and the other operands in other memory."""
    if table.flags.carray and table.dtype.kind != "c":
        _put_in_place(table, index, rows, **attrs)
    else:
        table[...] = RUNNERS[indexed.put](table, index, rows, **attrs)
