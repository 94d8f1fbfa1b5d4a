"""The CPU's side of `schedule.library_calls`: machine code calls an op's NumPy kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..dtypes import int32, int64
from ..ops.op import Op
from ..schedule.library_calls import FIRST_ADDRESS, MEMORY, ArrayLayout, Callback, Library
from .direct import RUNNERS
from .kernel import CpuKernel


def numpy_call(k: CpuKernel, callback: Callback) -> None:
    """Reports a fault if `callback` does, or if it raises, which leaves the exception set."""
    k.imports["callback"] = id(callback)  # a symbol, so that the text names no address and can be cached
    k.declarations["callback"] = "@callback = external global i8"
    state = k.invoke("PyGILState_Ensure", [], "i32")
    address = k.call("PyLong_FromVoidPtr", ["ptr %args"], int64)
    with k.when(address.differs(0), [k.index(0)]) as called:
        called.values = [k.call("PyObject_CallOneArg", ["ptr @callback", address], int64)]
    result = called.values[0]
    with k.when(result.differs(0), [k.constant(0, int32)]) as answered:
        answered.values = [k.call("PyObject_IsTrue", [result], int32)]
    for reference in (address, result):
        k.invoke("Py_DecRef", [reference])
    k.invoke("PyGILState_Release", [f"i32 {state}"])
    k.fault(answered.values[0].differs(1))


class Numpy(Library):
    generator = staticmethod(numpy_call)

    def runner(self, op: Op) -> Callable[..., np.ndarray]:
        return RUNNERS[op]

    def arrays(
        self, layouts: Sequence[ArrayLayout], dtypes: Sequence[np.dtype], addresses: Sequence[int]
    ) -> list[np.ndarray]:
        return [
            np.ndarray(shape, dtype, MEMORY, start - FIRST_ADDRESS, strides)
            for (shape, strides), dtype, start in zip(layouts, dtypes, addresses)
        ]

    def assign(self, target: np.ndarray, source: np.ndarray) -> None:
        target[...] = source
