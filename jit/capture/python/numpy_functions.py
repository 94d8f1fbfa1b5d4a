"""NumPy's functions and methods that a graph has for symbolic arrays and numbers. The rest are left to NumPy."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.runtime.ir import symbolic
from oarlock.runtime.ir.symbolic import Sym

from ..core import numpy_scalars
from ..core.handler_table import Handler, HandlerTable
from ..core.numpy_scalars import KINDS, type_of
from ..core.values import SymbolicArray
from . import arrays, numpy_arithmetic

HANDLERS = HandlerTable()


@HANDLERS.handles(np.array)
def _array(*args: object, **kwargs: object) -> Any:
    given = dict(zip(("object", "dtype"), args)) | kwargs
    if not args or len(given) < len(args) or not given.keys() <= {"object", "dtype"}:
        return NotImplemented
    array, dtype = arrays.as_array(args[0]), given.get("dtype")
    return array if array is NotImplemented or dtype is None else arrays.astype(array, dtype)


@HANDLERS.handles(np.asarray)
def _asarray(*args: object, **kwargs: object) -> Any:
    is_array = len(args) == 1 and not kwargs and type(args[0]) is SymbolicArray
    return args[0] if is_array else _array(*args, **kwargs)


def _method(name: str) -> Handler:
    def run(array: object, /, *args: object, **kwargs: object) -> object:
        if type(array) is not SymbolicArray:
            return NotImplemented
        is_plain_form = not kwargs and (name == "reshape" or len(args) == (1 if name == "astype" else 0))
        return arrays.METHODS[name](array, *args) if is_plain_form else array.leave_to_numpy()

    return run


def _reduction(name: str) -> Handler:
    def run(*args: object, **kwargs: object) -> object:
        is_plain_form = len(args) == 1 and not kwargs and not isinstance(args[0], Tensor)
        array = arrays.as_array(args[0]) if is_plain_form else NotImplemented
        return array if array is NotImplemented else arrays.REDUCTIONS[name](array)

    return run


def _elementwise(of_scalar: Callable[[Sym], object], function: Callable[..., object]) -> Handler:
    """For a function of one number."""

    def run(*args: Any, **kwargs: object) -> object:
        if len(args) != 1 or kwargs or type(value := args[0]) not in (Sym, SymbolicArray):
            return NotImplemented
        if type(value) is Sym:
            return of_scalar(value)
        found = [of_scalar(one) if type(one) is Sym else function(one) for one in arrays.elements_of(value)]
        array = arrays.from_elements(found, symbolic.fixed_shape(value.shape), value.site)
        return array if value.shape else found[0]

    return run


def _pairwise_extreme(name: str) -> Handler:
    """`np.maximum` or `np.minimum` of two integers."""

    def run(*args: object, **kwargs: object) -> object:
        kinds = list(map(type_of, args))
        if kwargs or len(args) != 2 or Sym not in map(type, args) or not {*kinds} <= {int, np.int64}:
            return NotImplemented
        if not all(numpy_arithmetic.is_held(arg, np.int64) for arg in args):
            return NotImplemented
        numbers = [numpy_scalars.item(numpy_arithmetic.cast(arg, np.int64)) for arg in args]
        return numpy_scalars.of(symbolic.compute(name, *numbers), np.int64)

    return run


HANDLERS.extend([(np.maximum, _pairwise_extreme("max")), (np.minimum, _pairwise_extreme("min"))])
HANDLERS.extend((getattr(np.ndarray, name), _method(name)) for name in arrays.METHODS)
HANDLERS.extend((getattr(np, name), _reduction(name)) for name in arrays.REDUCTIONS)
HANDLERS.extend(
    (function, _elementwise(functools.partial(numpy_arithmetic.ufunc, function.__name__), function))
    for function in (np.sqrt, np.floor, np.ceil, np.rint, np.round, np.isnan, np.isinf, np.isfinite)
)
HANDLERS.extend(
    (kind, _elementwise(functools.partial(numpy_arithmetic.cast, scalar_type=kind), kind)) for kind in KINDS
)
HANDLERS.extend([(Tensor.numpy, arrays.values_of)])
