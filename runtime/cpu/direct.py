"""Runs one op's plan at once, for eager mode. Kernels take their sizes at run time, so they serve every shape."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..dtypes import FROM_NUMPY
from ..ir.types import TensorType
from ..plan.plan import Plan
from ..plan.views import Buffer, View
from .backend import Processor
from .kernel import Compiled, compile_kernel
from .memory import allocator
from .support import header, support
from .target import host

_MOST_SIGNATURES = 1024
_kernels: set[Compiled] = set()  # few, and needed again and again


class Fault(Exception):
    """A kernel met data that it cannot work on."""


def runner(op: Any, fallback: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """The eager function of `op`. `fallback` takes the dtypes that have no generated code."""
    prepared: dict[Any, Callable[..., np.ndarray]] = {}

    def run(*arrays: np.ndarray, **attrs: Any) -> np.ndarray:
        key = (*[(array.shape, array.strides, array.dtype) for array in arrays], *attrs.items())
        ready = prepared.get(key)
        if ready is None:
            if len(prepared) >= _MOST_SIGNATURES:
                prepared.clear()
            ready = prepared[key] = _prepare(op, arrays, attrs, fallback)
        return ready(*arrays)

    return run


def _prepare(
    op: Any, arrays: tuple[np.ndarray, ...], attrs: dict[str, Any], fallback: Callable[..., np.ndarray]
) -> Callable[..., np.ndarray]:
    types = [TensorType(array.shape, FROM_NUMPY[array.dtype]) for array in arrays]
    result = op.infer(*types, **attrs)
    if not op.is_native([*types, result]):
        return lambda *arrays: fallback(*arrays, **attrs)
    views = [
        View(Buffer(t.size, t.dtype), t.shape, tuple(stride // t.dtype.itemsize for stride in array.strides))
        for t, array in zip(types, arrays)
    ]
    launch = support().launch
    plan = Plan(Processor(host()), exact_sizes=False)
    out = plan.empty(result.shape, result.dtype)
    op.plan(plan, out, *views, **attrs)

    slots = {view.buffer: slot for slot, view in enumerate([*views, out])}
    makers = [allocator(result.shape, result.dtype.numpy)]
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

    def run_all(*arrays: np.ndarray) -> np.ndarray:
        buffers = [*arrays, *[make() for make in makers]]
        for words, used in calls:
            if launch(words, *[buffers[slot] for slot in used]):
                raise Fault
        return buffers[len(arrays)]

    if len(calls) == 1 and calls[0][1] == list(range(len(arrays) + 1)):
        only_header = calls[0][0]
        return run_one
    return run_all
