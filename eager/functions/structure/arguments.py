"""Reads the arguments that structural functions share: axes, sizes, and other spellings of a call."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import numpy as np

from oarlock.runtime.ir.symbolic import Int, Size, Sym, convert
from oarlock.runtime.ir.types import TensorType

from ...core import views
from ...core.base import TensorBase

if TYPE_CHECKING:
    from ...tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])
# An integer, a tensor of integers, or a sequence of either.
Integers: TypeAlias = "Int | Tensor | Sequence[Int | Tensor]"

# For each keyword that Paddle also takes, the parameters that it may stand for.
_ALIASES = {
    "dim": ("axis", "axes"),
    "dimension": ("axis",),
    "dims": ("axis", "axes", "repeat_times"),
    "start_dim": ("start_axis",),
    "end_dim": ("stop_axis",),
    "dim1": ("axis1",),
    "dim2": ("axis2",),
    "input": ("x", "arr"),
    "A": ("x",),
    "B": ("y",),
    "tensors": ("x",),
    "other": ("y",),
    "mat2": ("y",),
    "vec2": ("y",),
    "tensor": ("y",),
    "size": ("shape", "shape_or_dtype"),
    "ord": ("p",),
    "eps": ("epsilon",),
    "source": ("value",),
}


def _flexible(function: Function, spread: bool) -> Function:
    code, name = inspect.unwrap(function).__code__, function.__name__
    own = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    renamed = {alias: p for alias, meant in _ALIASES.items() for p in meant if p in own and alias not in own}

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if spread and len(args) > 2 and args[2] is not None and type(args[2]) is not str:
            args = args[0], args[1:]
        if not kwargs:
            return function(*args)
        out = None if "out" in own else kwargs.pop("out", None)
        for alias in renamed.keys() & kwargs.keys():
            if renamed[alias] in kwargs:
                raise ValueError(f"{name}: `{alias}` and `{renamed[alias]}` are one argument; give it once")
            kwargs[renamed[alias]] = kwargs.pop(alias)
        return into(out, function(*args, **kwargs), name)

    return cast(Function, call)


def flexible(function: Function) -> Function:
    """Lets `function` take keyword aliases such as `dim=`, and `out=`, a tensor or tensors to write into."""
    return _flexible(function, False)


def spreading(function: Function) -> Function:
    """As `flexible`; the second argument may also be given entry by entry, as in `x.reshape(2, 3)`."""
    return _flexible(function, True)


def into(out: Any, result: Any, name: str) -> Any:
    """`result`, written into `out` if there is one."""
    if out is None:
        return result
    pairs: Any = [(out, result)] if isinstance(result, TensorBase) else zip(out, result, strict=True)
    for target, new in pairs:
        views.write(target, new, name)
    return out


def tensor(x: Any, name: str) -> Tensor:
    if not isinstance(x, TensorBase):
        raise TypeError(f"{name} takes tensors, not a {type(x).__name__}")
    return x  # type: ignore[return-value]


def dims_of(x: Any, name: str) -> tuple[Size, ...]:
    return x._dims if isinstance(x, TensorBase) else tensor(x, name)._dims


def type_of(x: Tensor) -> TensorType:
    """For messages: prints as `float32[2, 3]`."""
    return TensorType(x._dims, x.dtype)


def integer(value: Any, name: str) -> Size:
    """A size, a position or a count. It stays symbolic in a graph."""
    if type(value) is int:
        return value
    if isinstance(value, TensorBase):
        if value.dtype.is_integer:
            return value._number(name)
    elif isinstance(value, int):
        return convert(value, int)
    elif type(value) is not Sym and hasattr(value, "__index__"):
        return operator.index(value)
    raise TypeError(f"{name}: expected an integer, not {value!r}")


def integers(values: object, name: str) -> list[Size]:
    """One integer or several, as a list."""
    if not isinstance(values, list | tuple):
        if isinstance(values, TensorBase) and values.ndim == 1:
            values = list(cast(Iterable[Any], values))
        elif isinstance(values, range) or (isinstance(values, np.ndarray) and values.ndim == 1):
            values = list(values)
        else:
            values = (values,)
    return [value if type(value) is int else integer(value, name) for value in values]


def axis_of(axis: Any, rank: int, name: str) -> int:
    """The axis counted from the front. A symbolic one makes the capture ask for its value."""
    if type(axis) is not int:
        axis = operator.index(integer(axis, name))
    if not -rank <= axis < rank:
        raise ValueError(f"{name}: axis {axis} is out of range for {rank} dimensions")
    return axis + rank if axis < 0 else axis


def distinct_axes(axes: Integers, rank: int, name: str) -> list[int]:
    found = [axis_of(axis, rank, name) for axis in integers(axes, name)]
    if len(set(found)) < len(found):
        raise ValueError(f"{name}: the axes {axes} name one axis twice")
    return found
