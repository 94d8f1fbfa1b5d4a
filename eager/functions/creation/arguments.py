"""The arguments that the creation functions share: shapes, dtypes, devices and where the result goes."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from oarlock.runtime.devices import CPU, Place
from oarlock.runtime.dtypes import DType, DTypeLike, as_dtype
from oarlock.runtime.ir.symbolic import Shape, Size, Sym, convert

from ...core import placement
from ...core.base import TensorBase
from ...core.mode import settings
from ...core.views import write
from ..structure.arguments import Function, integer, integers, tensor

if TYPE_CHECKING:
    from ...tensor import Tensor

PlaceLike = Place | str | None


def dtype_or_default(dtype: DTypeLike | None) -> DType:
    return settings.default_dtype if dtype is None else as_dtype(dtype)


def as_number(name: str, value: Any) -> Any:
    """A plain Python number, or a symbolic one, from a number, a NumPy scalar or a tensor of one element."""
    if type(value) in (int, float, bool, complex, Sym):
        return value
    if isinstance(value, TensorBase):
        return value._number(name)
    if isinstance(value, np.generic | np.ndarray) and value.size == 1:
        value = value.item()
    for kind in (bool, int, float, complex):
        if isinstance(value, kind):
            return convert(value, kind)
    raise TypeError(f"{name} takes a number or a tensor of one element, not {value!r}")


def as_size(name: str, value: Any) -> Size:
    return integer(value, name)


def as_shape(name: str, shape: Any) -> Shape:
    """Sizes from a sequence of integers and tensors, from a 1-d tensor or array, or from one integer."""
    return tuple(integers(shape, name))


def as_tensor_argument(name: str, x: Any) -> Tensor:
    return tensor(x, name)


def as_place(device: PlaceLike) -> Place:
    """The place that `device` names; for None, the default one. A GPU is made ready for work."""
    if device is None:
        return placement.default()
    if not isinstance(device, Place | str):
        raise TypeError(f"a device is a Place or a string such as 'cpu', not {device!r}")
    kind, colon, number = (device.name if isinstance(device, Place) else device.lower()).partition(":")
    if kind == "cpu":
        return CPU
    if kind not in ("gpu", "cuda") or (colon and not number.isdecimal()):
        raise ValueError(f"The device {device!r} is not supported: choose 'cpu', 'gpu' or 'gpu:N'")
    return placement.use(int(number) if colon else None)


def deliver(
    name: str,
    result: Tensor,
    out: Tensor | None = None,
    device: PlaceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Applies the keywords that say where a new tensor goes."""
    if device is not None or settings.device is not None:
        result = placement.placed(result, result.place if device is None else as_place(device))
    if pin_memory:
        raise ValueError(f"{name}: pin_memory=True is not supported")
    if out is not None:
        write(as_tensor_argument(name, out), result, name)
        result = out
    if requires_grad:
        result.stop_gradient = False
    return result


def loose_sizes(function: Function) -> Function:
    """Lets a function of `shape` also be called as `f(2, 3)` and as `f(size=[2, 3])`."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) > 1 and isinstance(args[1], int | np.integer):
            args = (args,)
        if "size" in kwargs:
            args = (kwargs.pop("size"), *args)
        return function(*args, **kwargs)

    return cast(Function, call)
