"""Making, copying, moving and overwriting the memory of a tensor."""

from __future__ import annotations

import copy
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.runtime.devices import Place
from oarlock.runtime.dtypes import DTypeLike, as_dtype
from oarlock.runtime.memory import aligned_copy
from oarlock.runtime.mpi.placement import job_size
from oarlock.runtime.ops import movement

from ..autograd.switches import no_grad
from ..core.base import TensorBase
from ..core.dispatch import apply, wrap
from ..core.mode import has_effects, settings, state, static_tracer
from ..core.origin import user_location
from ..core.placement import placed
from ..core.tape import Storage, tick
from ..core.views import SET_VALUE, become, view, write
from ..functions.creation import discrete, dlpack, from_data, random, sampling, zeros
from ..functions.creation.arguments import PlaceLike, as_place, as_shape, as_tensor_argument, deliver
from ..functions.creation.filled import filled

if TYPE_CHECKING:
    from ..tensor import Tensor

_CORE_FIELDS = frozenset(TensorBase.__annotations__) | {"_rebased", "_gaps"}


def _rebuild(kind: type[TensorBase], array: np.ndarray, stop_gradient: bool, device: str = "cpu") -> Any:
    tensor = object.__new__(kind)
    as_dtype(array.dtype)  # in a new process, this may be the first bfloat16
    if device != "cpu" and job_size() > 1:
        device = "gpu"  # this rank's, since the pickle may come from another
    tensor._data = placed(wrap(array.copy()), as_place(device))._data
    tensor.stop_gradient = stop_gradient
    return tensor


def _new_filled(name: str, value: int) -> Any:
    def method(
        var: Tensor,
        size: Any,
        *more: Any,
        dtype: DTypeLike | None = None,
        device: PlaceLike = None,
        requires_grad: bool = False,
        pin_memory: bool = False,
    ) -> Tensor:
        result = filled(
            name, as_shape(name, (size, *more) if more else size), value, as_dtype(dtype or var.dtype)
        )
        return deliver(name, result, None, device or var.place, requires_grad, pin_memory)

    method.__name__ = name
    method.__doc__ = f"A tensor filled with {value}, by default of this one's dtype."
    return method


class OwnershipMethods(TensorBase):
    clone = from_data.clone
    bernoulli_ = discrete.bernoulli_
    cauchy_ = sampling.cauchy_
    exponential_ = sampling.exponential_
    geometric_ = sampling.geometric_
    log_normal_ = sampling.log_normal_
    multinomial = discrete.multinomial
    normal_ = random.normal_
    random_ = discrete.random_
    uniform_ = random.uniform_
    new_empty = _new_filled("new_empty", 0)
    new_ones = _new_filled("new_ones", 1)
    new_zeros = _new_filled("new_zeros", 0)

    def __init__(
        self, value: Any = (), *sizes: int, place: PlaceLike = None, stop_gradient: bool = True
    ) -> None:
        """A copy of an array or a tensor; of lists, in the default dtype; or zeros, given their sizes."""
        if state.tracer is not None:
            state.tracer.refuse("Tensor(...) cannot be called inside a graph; to_tensor(...) can")
        if sizes or isinstance(value, int):
            made = zeros([value, *sizes], device=place)
        else:
            dtype = settings.default_dtype if isinstance(value, list | tuple) else None
            made = from_data.to_tensor(
                value, dtype, place or (value.place if isinstance(value, TensorBase) else None)
            )
        self._data, self.stop_gradient = made._data, stop_gradient

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """A copy is a leaf with the same values and attributes. The tape, `.grad` and views stay behind."""
        attributes = {key: value for key, value in vars(self).items() if key not in _CORE_FIELDS}
        array = self._array("copying a tensor")
        return _rebuild, (type(self), array, self.stop_gradient, self.place.name), attributes

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        rebuild, arguments, attributes = self.__reduce_ex__(None)
        twin = memo[id(self)] = rebuild(*arguments)
        vars(twin).update(copy.deepcopy(attributes, memo))
        return twin

    def new_full(
        self,
        size: Any,
        fill_value: Any,
        *,
        dtype: DTypeLike | None = None,
        device: PlaceLike = None,
        requires_grad: bool = False,
        pin_memory: bool = False,
    ) -> Tensor:
        """A tensor filled with `fill_value`, by default of this one's dtype."""
        result = filled("new_full", as_shape("new_full", size), fill_value, as_dtype(dtype or self.dtype))
        return deliver("new_full", result, None, device or self.place, requires_grad, pin_memory)

    @property
    def device(self) -> str:
        """The name of the device that the tensor lives on."""
        return self.place.name.replace("gpu", "cuda")

    def cpu(self: Any) -> Tensor:
        """The tensor itself if it is on the CPU, and otherwise a copy there that gradients flow through."""
        return self.to("cpu")

    def cuda(self: Any, device_id: int | None = None, blocking: bool = True) -> Tensor:
        """The tensor itself if it is on the GPU, and otherwise a copy there that gradients flow through."""
        return self.to("gpu" if device_id is None else f"gpu:{device_id}")

    def to(self: Any, *args: Any, **kwargs: Any) -> Tensor:
        """The tensor on a device, in a dtype, or with those of another tensor.

        `copy=True` always copies. As in Paddle, so does a dtype given as a string.
        """
        unknown = kwargs.keys() - {"device", "dtype", "other", "blocking", "non_blocking", "copy"}
        if unknown or not (args or kwargs):
            raise TypeError(
                f"to() takes a device, a dtype or another tensor, not {sorted(unknown) or 'nothing'}"
            )
        device, dtype = kwargs.get("device"), kwargs.get("dtype")
        for item in (*args, kwargs.get("other")):
            if isinstance(item, TensorBase):
                device, dtype = item.place, item.dtype
            elif isinstance(item, Place) or (isinstance(item, str) and _names_a_device(item)):
                device = item
            elif item is not None and not isinstance(item, bool):  # later work always sees a transfer done
                dtype = item
        result = self if dtype is None else self.astype(dtype)
        if device is not None and as_place(device) is not result.place:
            return placed(result, as_place(device))
        flags = [item for item in args if isinstance(item, bool)]  # `blocking`, then `copy`
        must_copy = isinstance(dtype, str) or kwargs.get("copy") or any(flags[1:])
        return result.clone() if must_copy and result is self else result

    def is_contiguous(self: Any) -> bool:
        """False for a view that skips or reorders elements."""
        return not self._gaps if state.tracer is None else state.tracer.memory.is_contiguous(self, False)

    def contiguous(self: Any) -> Tensor:
        """The tensor itself if it is contiguous, and otherwise a copy."""
        if state.tracer is None:
            return self.clone() if self._gaps else self
        if state.tracer.memory.is_contiguous(self, True):
            return self
        state.tracer.memory.copied_for_gaps(dense := self.clone(), self, False)
        return dense

    @property
    def data(self: Any) -> Tensor:
        """The same memory, off the tape.

        Assigning to it gives this tensor a copy of new values, of any shape, dtype and device. Tensors that shared
        its memory, such as an earlier `.data`, keep the old ones.
        """
        return view(movement.detach, self)

    @data.setter
    @has_effects
    def data(self: Any, value: Tensor) -> None:
        if state.tracer is not None and static_tracer() is None:
            state.tracer.refuse(
                "assigning to .data gives a tensor other memory, which a graph cannot do; set_value(...) overwrites it"
            )
        if (
            as_tensor_argument("data", value).dtype is self.dtype
            and value._has_shape(self._dims)
            and value.place is self.place
        ):
            if state.tracer is None:
                _unshare(self)
            self.set_value(value)
            return
        array = value._memory("changing a tensor's shape or dtype through .data")
        if not self.is_leaf:
            raise ValueError("data: only a leaf tensor can take values of another shape or dtype")
        keeps_grad = value._has_shape(self._dims) and value.dtype.differentiable
        grad = self.grad if keeps_grad else None
        self._data, self._view, self._gaps = array.copy(), None, 0
        self._grad = None if grad is None else grad.detach().to(self)
        storage = self._storage = Storage()
        storage.written, storage.writer, storage.location = tick(), "data", user_location()

    @has_effects
    def set_value(self: Any, value: Tensor | np.ndarray) -> None:
        """Overwrites the values with ones of the same shape and dtype, off the tape.

        The gradient of an earlier result is still computed from the old values.
        """
        if not isinstance(value, TensorBase | np.ndarray | np.generic):
            raise TypeError(f"set_value takes a Tensor or a NumPy array, not a {type(value).__name__}")
        with no_grad():
            write(
                self,
                value if isinstance(value, TensorBase) else from_data.to_tensor(value, place=self.place),
                SET_VALUE,
            )

    @has_effects
    def copy_(self: Any, other: Tensor, blocking: bool = True) -> Tensor:
        """Overwrites the values with those of `other`, which has this dtype and broadcasts to this shape."""
        source = apply(movement.expand, as_tensor_argument("copy_", other), shape=self._dims)
        from_data.overwrite("copy_", self, source)
        return self

    @has_effects
    def fill_(self: Any, value: Any) -> Tensor:
        """Overwrites every element with `value`."""
        return from_data.replace("fill_", self, filled("fill_", self._dims, value, self.dtype))

    @has_effects
    def zero_(self: Any) -> Tensor:
        """Overwrites every element with 0."""
        return from_data.replace("zero_", self, movement.zeros(self, self._dims))


def _unshare(x: Tensor) -> None:
    """Moves `x` to memory of its own, if another tensor or library uses the one that it has."""
    if x._storage is None:
        return
    if sys.getrefcount(x._storage) <= 2 and x._storage not in dlpack.exchanged:  # `x`, and the argument
        return
    edge = x._current_edge()  # brings a stale view up to date
    # From now on, a write to `x` must not change the edge of an older view, nor the reverse. A leaf is left out:
    # it takes no write on the tape, and would keep all of its former values alive.
    if x._view is None and edge is not None and not edge.is_leaf:
        become(x, lambda former: former)
    memory = x._memory("data")
    x._data = aligned_copy(memory) if type(memory) is np.ndarray else memory.copy()
    storage = copy.copy(x._storage)  # the tape still has to see the earlier writes
    storage.readers = storage.copies = None
    x._storage, x._view, x._gaps = storage, None, 0


def _names_a_device(text: str) -> bool:
    return ":" in text or text.lower().endswith("pu") or text.lower() == "cuda"
