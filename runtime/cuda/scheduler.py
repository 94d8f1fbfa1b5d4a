"""The GPU's scheduler, which leaves the ops without generated code to CuPy or to the host, as eager mode does."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..devices import Array
from ..ir.graph import Node
from ..ops.op import Op, op_of
from ..schedule.library_calls import ArrayLayout, CallingScheduler, Library
from . import direct, machine
from .backend import CudaBackend, is_native


def cupy_call(*_: object) -> None:
    """In the place of a launch's generator, marks one that the driver hands to its `Callback`."""
    raise AssertionError("a call of CuPy needs no generated code")


class _Cupy(Library):
    generator = staticmethod(cupy_call)

    def runner(self, op: Op) -> Callable[..., Array]:
        return lambda *arrays, **attrs: direct.run(op, arrays, attrs)

    def arrays(
        self, layouts: Sequence[ArrayLayout], dtypes: Sequence[np.dtype], addresses: Sequence[int]
    ) -> list[Array]:
        array_at = machine.current().array_at
        return [array_at(at, *layout, dtype) for layout, dtype, at in zip(layouts, dtypes, addresses)]

    def assign(self, target: Array, source: Array) -> None:
        gpu = machine.current()
        gpu.assign(target, source if machine.holds(source) else gpu.upload(source))


class CudaScheduler(CallingScheduler):
    library = _Cupy()

    def __init__(self) -> None:
        super().__init__(CudaBackend())

    def has_code(self, node: Node) -> bool:
        types = [value.tensor_type for value in (*node.inputs, *node.tensors)]
        return len(node.results) == len(node.tensors) and is_native(op_of(node), types)
