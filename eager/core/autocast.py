"""Casts the operands of tensor functions by the thread's policy for mixed precision.

The casts are ops like any other, so the tape and graphs hold them, and a gradient has the dtype of its tensor.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any, cast

from oarlock.runtime.dtypes import DType, float32
from oarlock.runtime.ops import arithmetic
from oarlock.runtime.roles import Role, role_of

from .base import TensorBase
from .dispatch import apply
from .mode import Function, state

_names: set[str] = set()


def register(name: str) -> None:
    """Notes that a function of this name follows the policy, so that it can be in a custom list."""
    _names.add(name)


def follows_policy(name: str) -> bool:
    return name in _names


def _is_eligible(x: object) -> bool:
    return isinstance(x, TensorBase) and (x.dtype is float32 or x.dtype.is_half)


def _in_dtype(x: Any, dtype: DType | None) -> Any:
    return apply(arithmetic.cast, x, dtype=dtype) if dtype and _is_eligible(x) and x.dtype is not dtype else x


def _dtype_for(name: str, operands: Sequence[Any]) -> DType | None:
    """The policy's choice for a tensor function, which has called this through one other function of this module.

    Only calls from the user's code and from layers follow it. The calls inside a tensor function or a gradient rule
    are its own business: `pinv` must not lose its precision to the products that it is written with.
    """
    caller = sys._getframe(3).f_globals.get("__name__")
    if state.autocast is None or role_of(caller) not in (Role.CONVERTED, Role.CAPTURE):
        return None
    return state.autocast.dtype_for(name, [x.dtype for x in operands if _is_eligible(x)])


def cast_operands(name: str, *operands: Any) -> list[Any]:
    """For a function that is too quick to afford `autocasts`. It calls this itself if `state.autocast` is set."""
    dtype = _dtype_for(name, operands)
    return [_in_dtype(x, dtype) for x in operands]


def autocasts(
    name: str, keeps: Sequence[str] = (), adds: Sequence[str] = (), only_result: bool = False
) -> Callable[[Function], Function]:
    """Makes a tensor function follow the policy, as `name`. It has to be the outermost decorator.

    The parameters that it `keeps` are not cast, and have no say in the dtype. A call with `out` is left alone.
    Those that it `adds` to its result are cast as operands of "add" would be.
    `only_result` is for a function that picks from a large operand, of which the rest need not be cast.
    """
    register(name)

    def decorate(function: Function) -> Function:
        @functools.cache
        def keys(*names: str) -> set[int | str]:
            """These parameters, by keyword and by position."""
            return {*names, *map(list(inspect.signature(function).parameters).index, names)}

        def cast_arguments(
            args: tuple[object, ...], kwargs: dict[str, object]
        ) -> tuple[list[object], dict[str, object]]:
            given: list[tuple[int | str, object]] = [*enumerate(args), *kwargs.items()]
            dtype = _dtype_for(name, [x for key, x in given if key not in keys(*keeps, *adds)])
            special = dict.fromkeys(keys(*keeps)) | dict.fromkeys(keys(*adds), _dtype_for("add", ()))
            values = [_in_dtype(x, special.get(key, dtype)) for key, x in given]
            return values[: len(args)], dict(zip(kwargs, values[len(args) :]))

        def cast_result(result: object) -> object:
            return _in_dtype(result, _dtype_for(name, [result]))

        @functools.wraps(function)
        def call(*args: object, **kwargs: object) -> object:
            if state.autocast is None or kwargs.get("out") is not None:
                return function(*args, **kwargs)
            if only_result:
                return cast_result(function(*args, **kwargs))
            positional, named = cast_arguments(args, kwargs)
            return function(*positional, **named)

        return cast(Function, call)

    return decorate
