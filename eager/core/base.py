"""What a tensor holds, and the members that look at it directly. Everything else is a function over ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from oarlock.runtime.cuda import machine
from oarlock.runtime.devices import CPU, Place
from oarlock.runtime.dtypes import FROM_NUMPY, DType
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Shape, Sym, same_shape
from oarlock.runtime.ir.types import shape_text
from oarlock.runtime.ops.op import Op

from . import dispatch, placement
from .arrays import Array, device_of, escaped
from .mode import has_effects, settings, state
from .tape import Cleared, Edge, Finisher, Leaf, Storage, Time
from .unplaced import Recipe

if TYPE_CHECKING:
    from ..tensor import Tensor
    from .views import ViewInfo


class ShapeList(list[Any]):
    """A tensor's shape: a list that also equals, and can be joined with, a tuple of sizes."""

    def __getitem__(self, key: Any) -> Any:
        found = list.__getitem__(self, key)
        return ShapeList(found) if type(key) is slice else found

    def __add__(self, other: object) -> ShapeList:
        return ShapeList([*self, *other]) if isinstance(other, list | tuple) else NotImplemented

    def __radd__(self, other: object) -> ShapeList:
        """Only for tuples. Python would try this before the `+=` of a list, which must still extend that list."""
        return ShapeList([*other, *self]) if isinstance(other, tuple) else NotImplemented

    def copy(self) -> ShapeList:
        return ShapeList(self)

    def numel(self) -> int:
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

    _data: Array | Value  # a graph value in a tensor that a tracer made
    _edge: Edge | None = None  # None is `stop_gradient`
    _parked: Edge | None = None  # the edge to go back to when `stop_gradient` is switched off again
    _grad: Tensor | Cleared | None = None
    _finisher: Finisher | None = None  # runs after each `backward` that reaches this leaf
    _storage: Storage | None = None  # made when the memory is first shared or written
    _view: ViewInfo | None = None
    _rebased = 0  # the version of `_edge`: each write on the tape raises it, which makes views stale
    _gaps = 0  # where a view skips or reorders elements: see `gaps`
    _recipe: tuple[Recipe, Array] | None = None  # if it is unplaced: how this `_data` was made
    # The time of the last change of shape in place, and the tensor that this was before it.
    _former: tuple[int, Tensor] | None = None

    _apply: Callable[..., Tensor] = staticmethod(dispatch.apply)
    _apply_all: Callable[..., Sequence[Tensor]] = staticmethod(dispatch.apply_all)

    def _scalar(self, value: complex | Sym) -> Tensor:
        return dispatch.scalar(value, self.dtype)

    def _make(self, op: Op, attrs: dict[str, Any]) -> Tensor:
        """Applies an op without operands on this tensor's device."""
        return placement.make(op, attrs, self.place)

    @property
    def _dims(self) -> Shape:
        """The shape as a tuple."""
        if state.tracer is None:  # read so often that it does without `array_in`
            return self._data.shape  # type: ignore[union-attr]
        return state.tracer.dims(cast("Tensor", self))

    def _has_shape(self, shape: Shape) -> bool:
        if state.tracer is None:
            return self._data.shape == shape  # type: ignore[union-attr]
        return same_shape(self._dims, shape)

    def _lacks_shape(self, shape: Shape) -> bool:
        """Whether the shape is known to be another. In a graph, an open size is taken to fit."""
        dims = self._dims
        if same_shape(dims, shape):
            return False
        fixed = [(a, b) for a, b in zip(dims, shape) if type(a) is not Sym and type(b) is not Sym]
        return len(dims) != len(shape) or any(a != b for a, b in fixed)

    def _current_edge(self) -> Edge | None:
        if self._view is not None and self._view.stamp != self._view.root._rebased:
            self._view.refresh(self)
        return self._edge

    def _as_of(self, seq: Time) -> Tensor:
        """What this object was when the tape stood at `seq`, before any later change of shape in place."""
        tensor = cast("Tensor", self)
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

    def _memory(self, what: str) -> Array:
        """The tensor's own array, on its device. A graph has none, so a capture is refused."""
        if state.tracer is not None:
            return state.tracer.array(cast("Tensor", self), what)
        if isinstance(self._data, Value):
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
    @has_effects
    def stop_gradient(self) -> bool:
        """False if gradients flow to this tensor."""
        if state.tracer is not None:
            return cast(bool, state.tracer.memory.needs_grad(cast("Tensor", self)) ^ True)
        return self._current_edge() is None

    @stop_gradient.setter
    @has_effects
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
        return (edge := self._current_edge()) is None or edge.is_leaf
