"""Launches that call an op's NumPy kernel, so that an op without machine code does not end its stretch.

The call is the one that eager mode makes, on arrays that view the graph's buffers. A result whose size depends on
the data takes two launches: the first finds the sizes, and the second fills the memory that the driver has made.
"""

from __future__ import annotations

import ctypes
import struct
import sys
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ...dtypes import int32, int64
from ...ir.graph import Value
from ...ir.symbolic import Sym, atoms_in, substitute
from ...plan.plan import Plan
from ...plan.views import View
from ...signals import is_from_handler
from ..kernel import CpuKernel

# All memory as one buffer, from which an array at any address is made in a fraction of a microsecond.
_FIRST_ADDRESS = 1
_MEMORY = memoryview((ctypes.c_char * (sys.maxsize - 1)).from_address(_FIRST_ADDRESS))

Action = Callable[
    [list[np.ndarray], Mapping[str, object]], None
]  # takes the views' arrays, and the attributes
# Results between their two launches, by the address of their sizes, which no other running call has.
_waiting: dict[int, Sequence[np.ndarray]] = {}


class _Callback:
    """What a launch calls, with the address of its words. False means a fault."""

    def __init__(self, action: Action, views: Sequence[View], attrs: Mapping[str, object]) -> None:
        self._action, self._attrs = action, attrs
        self._dtypes = [view.dtype.numpy for view in views]
        self._layouts = tuple(
            (view.shape, tuple(stride * view.dtype.itemsize for stride in view.strides)) for view in views
        )
        self.numbers: list[Value] = list(dict.fromkeys(atoms_in((self._layouts, *attrs.values()))))
        self._kinds = kinds = [value.scalar_type.kind for value in self.numbers]
        self._words = struct.Struct(
            "".join("d" if kind is float else "q" for kind in kinds) + "q" * len(views)
        )

    def __call__(self, address: int) -> bool:
        words = self._words.unpack_from(_MEMORY, address - _FIRST_ADDRESS)
        layouts, attrs = self._layouts, self._attrs
        try:
            if self.numbers:
                known = {value: kind(word) for value, kind, word in zip(self.numbers, self._kinds, words)}
                layouts = substitute(layouts, known)
                attrs = {name: substitute(item, known) for name, item in attrs.items()}
            arrays = [
                np.ndarray(shape, dtype, _MEMORY, start - _FIRST_ADDRESS, strides)
                for (shape, strides), dtype, start in zip(layouts, self._dtypes, words[len(self.numbers) :])
            ]
            with np.errstate(all="ignore"):
                self._action(arrays, attrs)
        except Exception as error:
            if is_from_handler(error):
                raise
            return False  # eager mode runs the op again, and raises with the user's line
        return True


def numpy_call(k: CpuKernel, callback: _Callback) -> None:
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


def _launch(plan: Plan, action: Action, views: Sequence[View], attrs: Mapping[str, object]) -> None:
    callback = _Callback(action, views, attrs)
    plan.launch(
        numpy_call, (callback,), views, [Sym.of(value) for value in callback.numbers], units=1, work=0
    )


def _fill(outs: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> None:
    for out, result in zip(outs, results, strict=True):
        if out.shape != np.shape(result):
            raise ValueError("a kernel's result does not have the shape that its rule gives")
        out[...] = result


Kernel = Callable[..., Sequence[np.ndarray]]  # `(*operands, **attrs)`, giving each result


def call(
    plan: Plan, kernel: Kernel, outs: Sequence[View], operands: Sequence[View], attrs: Mapping[str, object]
) -> None:
    count = len(operands)
    action: Action = lambda arrays, attrs: _fill(arrays[count:], kernel(*arrays[:count], **attrs))
    _launch(plan, action, [*operands, *outs], attrs)


def call_for_sizes(
    plan: Plan,
    kernel: Kernel,
    sizes: View,
    axes: Sequence[tuple[int, int]],
    operands: Sequence[View],
    attrs: Mapping[str, object],
) -> None:
    """Writes the length of each of `axes`, given as a result's place and an axis. `collect` has to follow."""

    def action(arrays: list[np.ndarray], attrs: Mapping[str, object]) -> None:
        *given, found = arrays
        results = [np.require(result, requirements="O") for result in kernel(*given, **attrs)]
        found[...] = [results[at].shape[axis] for at, axis in axes]
        _waiting[found.ctypes.data] = results

    _launch(plan, action, [*operands, sizes], attrs)


def collect(plan: Plan, sizes: View, outs: Sequence[View]) -> None:
    _launch(
        plan, lambda arrays, _: _fill(arrays[1:], _waiting.pop(arrays[0].ctypes.data)), [sizes, *outs], {}
    )
