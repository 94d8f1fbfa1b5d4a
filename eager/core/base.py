"""What a tensor holds, and the members that look at it directly. Everything else is a function over ops."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from oarlock.runtime.cuda import machine
from oarlock.runtime.devices import CPU, Place
from oarlock.runtime.dtypes import FROM_NUMPY, DType
from oarlock.runtime.ir.symbolic import Shape, same_shape
from oarlock.runtime.ir.types import shape_text

from . import dispatch, placement
from .arrays import device_of, escaped
from .mode import settings, state
from .tape import Edge, Leaf, Storage
from .unplaced import Recipe

if TYPE_CHECKING:
    from ..tensor import Tensor
    from .views import View


class ShapeList(list[Any]):
    """A tensor's shape: a list that also equals, and can be joined with, a tuple of sizes."""

    def __getitem__(self, key: Any) -> Any:
        found = list.__getitem__(self, key)
        return ShapeList(found) if type(key) is slice else found

    def __add__(self, other: Any) -> Any:
        return ShapeList([*self, *other]) if isinstance(other, list | tuple) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        """A list keeps its own `+=`, which this method would come before."""
        return ShapeList([*other, *self]) if isinstance(other, tuple) else NotImplemented

    def copy(self) -> ShapeList:
        return ShapeList(self)

    def numel(self) -> Any:
        """The product of the sizes."""
        return math.prod(self)

    def __eq__(self, other: object) -> bool:
        return list.__eq__(self, list(other) if isinstance(other, tuple) else other)

    def __ne__(self, other: object) -> bool:
        return list.__ne__(self, list(other) if isinstance(other, tuple) else other)

    __hash__ = None


class TensorBase:
    """The state of a `Tensor`. While a graph is being built, the tracer answers in its place.

    Every instance is a `Tensor`. What is declared as a bool or an int here may be symbolic in a graph.
    """

    _data: Any  # a NumPy or a CuPy array; a graph value in a tensor made by a tracer
    _edge: Edge | None = None  # None is `stop_gradient`
    _parked: Edge | None = None  # the edge to go back to when `stop_gradient` is switched off again
    _grad: Any = None
    _finisher: Any = None  # runs after each `backward` that reaches this leaf
    _storage: Storage | None = None  # made when the memory is first shared or written
    _view: View | None = None
    _rebased = 0  # counts the writes that gave this tensor a new edge, which its views must follow
    _strided = False
    _recipe: tuple[Recipe, Any] | None = None  # if it is unplaced: how this `_data` was made
    _former: tuple[int, Any] | None = None  # when this object last changed shape in place, and what it was

    _apply: Callable[..., Any] = staticmethod(dispatch.apply)

    def _scalar(self, value: Any) -> Any:
        return dispatch.scalar(value, self.dtype)

    def _make(self, op: Any, attrs: dict[str, Any]) -> Any:
        """Applies an op without operands on this tensor's device."""
        return placement.make(op, attrs, self.place)

    @property
    def _dims(self) -> Shape:
        """The shape as a tuple."""
        return self._data.shape if state.tracer is None else state.tracer.dims(cast("Tensor", self))

    def _has_shape(self, shape: Shape) -> bool:
        return self._data.shape == shape if state.tracer is None else same_shape(self._dims, shape)

    def _current_edge(self) -> Edge | None:
        if self._view is not None and self._view.stamp != self._view.root._rebased:
            self._view.refresh(self)
        return self._edge

    def _as_of(self, seq: Any) -> Any:
        """What this object was when the tape stood at `seq`, before any later change of shape in place."""
        tensor = self
        while tensor._former is not None and tensor._former[0] > seq:
            tensor = tensor._former[1]
        return tensor

    def _array(self, what: str) -> np.ndarray:
        """The values on the host, for `what` to read: the tensor's own memory only if it is on the CPU."""
        data = self._memory(what)
        if type(data) is not np.ndarray:
            data = machine.current().download(data)
            data.flags.writeable = False  # a write would be lost
        return data

    def _memory(self, what: str) -> Any:
        """The tensor's own array, on its device. A graph has none, so a capture is refused."""
        if state.tracer is not None:
            return state.tracer.array(cast("Tensor", self), what)
        if type(self._data) is not np.ndarray and not machine.holds(self._data):
            raise escaped()
        return self._data

    def _number(self, what: str) -> Any:
        """The single element as a Python number, which is symbolic while a graph is being built."""
        dims = self._dims
        if any(size != 1 for size in dims):
            raise ValueError(f"{what} takes a tensor of one element, not one of the shape {shape_text(dims)}")
        return self._array(what).item() if state.tracer is None else state.tracer.number(cast("Tensor", self))

    @property
    def shape(self) -> list[int]:
        return ShapeList(self._dims)

    @property
    def ndim(self) -> int:
        return len(self._dims)

    @property
    def dtype(self) -> DType:
        if state.tracer is not None:
            state.tracer.dims(cast("Tensor", self))  # makes the graph depend on this tensor's type
        return FROM_NUMPY[self._data.dtype]

    @property
    def place(self) -> Place:
        if settings.device is None:
            return CPU
        if state.tracer is not None:
            state.tracer.dims(cast("Tensor", self))
        return CPU if type(self._data) is np.ndarray else device_of(self._data)

    @property
    def stop_gradient(self) -> bool:
        """False if gradients flow to this tensor."""
        if state.tracer is not None:
            return cast(bool, state.tracer.memory.needs_grad(cast("Tensor", self)) ^ True)
        return self._current_edge() is None

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        if state.tracer is not None:
            state.tracer.memory.set_needs_grad(cast("Tensor", self), not stop)
        elif bool(stop) != (self._current_edge() is None):
            self._view = None
            self._edge, self._parked = (None, self._edge) if stop else (self._parked or Leaf(self), None)  # type: ignore[arg-type]

    @property
    def is_leaf(self) -> bool:
        """True unless the tensor is a result that gradients flow through."""
        if state.tracer is not None:
            return cast(bool, state.tracer.memory.is_leaf(cast("Tensor", self)))
        return self._current_edge() is None or type(self._edge) is Leaf
