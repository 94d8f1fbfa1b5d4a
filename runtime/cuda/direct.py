"""Runs one op on the GPU at once, for eager mode. Kernels take their sizes at run time, so they serve every shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..dtypes import FROM_NUMPY
from ..fusion.plan import Plan
from ..fusion.views import Buffer, View
from ..ir.symbolic import freeze
from ..ir.types import TensorType
from ..once import once
from ..ops import sources
from ..ops.op import Op
from . import machine
from .backend import Graphics, Route, route
from .launches import Launches
from .machine import ALIGNMENT, Gpu

_MOST_SIGNATURES = 8192
Ready = Callable[[Sequence[Any], list[int]], Any]  # takes the operands and their addresses


def run(op: Op, arrays: Sequence[Any], attrs: dict[str, Any]) -> Any:
    """`op.run` for CuPy arrays. Raises `Fault` as that does."""
    gpu = machine.current()
    if op is sources.constant:
        return gpu.upload(attrs["value"])
    gpu.enter()
    addresses = [gpu.address(array) for array in arrays]
    layouts = [(a.shape, a.strides, a.dtype, at % ALIGNMENT == 0) for a, at in zip(arrays, addresses)]
    key = (op, *layouts, *[(name, freeze(item)) for name, item in attrs.items()])
    ready = gpu.eager.get(key)
    if ready is None:
        if len(gpu.eager) >= _MOST_SIGNATURES:
            gpu.eager.clear()
        ready = gpu.eager[key] = _prepare(gpu, op, layouts, attrs)
    return ready(arrays, addresses)


def _prepare(gpu: Gpu, op: Op, layouts: list[Any], attrs: dict[str, Any]) -> Ready:
    types = [TensorType(shape, FROM_NUMPY[dtype]) for shape, _, dtype, _ in layouts]
    result = op.infer(*types, **attrs)
    way, kernel = route(op, [*types, result]), op.kernel
    if way is Route.GENERATED and op.plan is not None:
        return _planned(gpu, op, types, layouts, result, attrs)
    # CuPy's libraries refuse some empty operands. With no elements to copy, the host costs nothing.
    if way is Route.HOST or (op.view is None and any(t.size == 0 for t in types)):
        return lambda arrays, _: gpu.upload(np.asarray(op.run(*map(gpu.download, arrays), **attrs)))

    def with_cupy(arrays: Sequence[Any], _: list[int]) -> Any:
        assert kernel is not None
        if op.effect:
            return once(op.name, lambda: kernel(gpu.cupy, *arrays, **attrs))
        return kernel(gpu.cupy, *arrays, **attrs)

    return with_cupy


def _planned(
    gpu: Gpu, op: Op, types: list[TensorType], layouts: list[Any], result: TensorType, attrs: dict[str, Any]
) -> Ready:
    # A buffer counts as aligned, so an operand that is not starts one element into a buffer that begins earlier.
    views = [
        View(
            Buffer(t.size, t.dtype), t.shape, tuple(s // t.dtype.itemsize for s in strides), int(not aligned)
        )
        for t, (_, strides, _, aligned) in zip(types, layouts)
    ]
    shifts = [view.offset * view.dtype.itemsize for view in views]
    plan = Plan(Graphics(), exact_sizes=False)
    out = plan.empty(result.shape, result.dtype)
    plan.backend.op(plan, op, out, views, attrs)
    launches = Launches(gpu, plan.steps, [view.buffer for view in (*views, out)])
    shape, dtype = result.shape, result.dtype.numpy

    def launch(_: Sequence[Any], addresses: list[int]) -> Any:
        array = gpu.empty(shape, dtype)
        launches.run([*[at - shift for at, shift in zip(addresses, shifts)], gpu.address(array)], {})
        return array

    return launch
