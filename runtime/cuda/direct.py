"""Runs one op on the GPU at once, for eager mode. Kernels take their sizes at run time, so they serve every shape."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..cpu.direct import RUNNERS
from ..devices import Array
from ..dtypes import FROM_NUMPY
from ..ir.symbolic import fixed_shape, freeze
from ..ir.types import TensorType
from ..once import once
from ..ops import sources
from ..ops.op import Op
from ..plan.plan import Fault, Plan
from ..plan.views import Buffer, View
from . import libraries, machine
from .backend import CudaBackend, Route, route
from .cublas import ALIGNMENT
from .launches import Launches, compile_kernels, enqueue
from .machine import Gpu

_MOST_SIGNATURES = 8192
# The shape, the strides, the dtype, and whether it is aligned.
_OperandLayout = tuple[tuple[int, ...], tuple[int, ...], np.dtype, bool]
Ready = Callable[[Sequence[Array], list[int]], Array]  # takes the operands and their addresses


def run(op: Op, arrays: Sequence[Array], attrs: Mapping[str, Any]) -> Array:
    """Runs `op` on CuPy arrays. Raises `Fault` as the CPU does."""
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


def _prepare(gpu: Gpu, op: Op, layouts: list[_OperandLayout], attrs: Mapping[str, object]) -> Ready:
    types = [TensorType(shape, FROM_NUMPY[dtype]) for shape, _, dtype, _ in layouts]
    results = op.infer_all(*types, **attrs)
    way = route(op, [*types, *results])
    if way is Route.GENERATED and CudaBackend.has_plan(op):
        return _planned(gpu, op, types, layouts, results, attrs)
    # CuPy's libraries refuse some empty operands. With no elements to copy, the host costs nothing.
    if way is Route.HOST or (op.view is None and any(t.size == 0 for t in types)):
        return lambda arrays, _: _on_host(gpu, op, arrays, attrs)

    def with_cupy(arrays: Sequence[Array], _: list[int]) -> Array:
        if op.effect:
            return once(op.name, lambda: libraries.run(op, gpu.cupy, arrays, attrs))
        return libraries.run(op, gpu.cupy, arrays, attrs)

    return with_cupy


def _on_host(gpu: Gpu, op: Op, arrays: Sequence[Array], attrs: Mapping[str, object]) -> Any:
    found = RUNNERS[op](*map(gpu.download, arrays), **attrs)
    return gpu.upload(np.asarray(found)) if op.result_count == 1 else tuple(map(gpu.upload, found))


def _planned(
    gpu: Gpu,
    op: Op,
    types: list[TensorType],
    layouts: list[_OperandLayout],
    results: Sequence[TensorType],
    attrs: Mapping[str, object],
) -> Ready:
    # A buffer counts as aligned, so an operand that is not starts one element into a buffer that begins earlier.
    views = [
        View(
            Buffer(t.size, t.dtype), t.shape, tuple(s // t.dtype.itemsize for s in strides), int(not aligned)
        )
        for t, (_, strides, _, aligned) in zip(types, layouts)
    ]
    shifts = [view.offset * view.dtype.itemsize for view in views]
    plan = Plan(CudaBackend(), exact_sizes=False)
    out, *more = (plan.empty(result.shape, result.dtype) for result in results)
    plan.backend.op(plan, op, out, [*more, *views], attrs)
    given = {view.buffer: slot for slot, view in enumerate([*views, out, *more], 1)}
    kernels = compile_kernels(gpu, plan.steps, exact=False)
    launches = Launches(plan.steps, kernels, given)
    binding = launches.bind({})
    forms = [(fixed_shape(result.shape), result.dtype.numpy) for result in results]

    def launch(_: Sequence[Array], addresses: list[int]) -> Any:  # a tuple, for several results
        made, stream = [gpu.empty(*form) for form in forms], gpu.stream()
        workspace = gpu.allocate(binding.size) if binding.size else None
        mailbox = gpu.take_mailbox() if launches.may_fault else None
        bases = [
            0 if workspace is None else workspace.ptr,
            *map(operator.sub, addresses, shifts),
            *map(gpu.address, made),
        ]
        for call in binding.calls:
            enqueue(gpu, call, bases, 0, mailbox.address if mailbox else 0, stream)
        if mailbox:
            stream.synchronize()
            has_faulted = mailbox.fault.value
            gpu.idle_mailboxes.append(mailbox)
            if has_faulted:
                raise Fault
        return tuple(made) if more else made[0]

    return launch
