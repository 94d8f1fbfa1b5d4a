"""Which code may run unconverted during capture, because it depends on its arguments alone."""

from __future__ import annotations

import inspect
import operator
import types

import numpy as np

from oarlock.runtime.roles import UNCONVERTED_ROLES, is_library, role_of


def _packages(names: str) -> tuple[str, ...]:
    return tuple(f"{name}." for name in names.split())


_TRACED = _packages("numpy typing enum re abc inspect")  # of other libraries
_PURE_IN_C = _packages(
    """builtins math cmath _operator operator itertools _functools collections _collections _bisect _abc types
    ml_dtypes"""
)
# What is not pure in those packages.
_IMPURE_NAMES = frozenset(
    """open input exec eval locals globals breakpoint dir __import__ bytearray memoryview load save savez savetxt
    savez_compressed loadtxt genfromtxt fromfile tofile dump memmap seterr set_printoptions geterr
    get_printoptions printoptions currentframe setflags""".split()
)
_WRITE_TO_ARRAYS = frozenset(
    """fill sort partition put resize setfield byteswap at copyto place putmask put_along_axis fill_diagonal
    nan_to_num""".split()
)


def module_of(function: object) -> str:
    if type(function) is types.FunctionType:
        return function.__globals__.get("__name__") or ""
    owner = getattr(function, "__objclass__", function)
    return getattr(owner, "__module__", None) or type(function).__module__


def _is_pure_among(function: object, packages: tuple[str, ...]) -> bool:
    if is_library(name := module_of(function)):
        return role_of(name) in UNCONVERTED_ROLES
    module = f"{name}."
    if not module.startswith(packages):
        return False
    receiver = type(getattr(function, "__self__", None))
    draws = module.startswith("numpy.random.") or receiver.__module__.startswith("numpy.random")
    return (
        not draws and function is not inspect.stack and getattr(function, "__name__", "") not in _IMPURE_NAMES
    )


def is_traced(function: object) -> bool:
    """Whether this is a Python function or a class that is run as it is."""
    kind = type(function)
    return (kind is types.FunctionType or issubclass(kind, type)) and _is_pure_among(function, _TRACED)


def is_pure(function: object) -> bool:
    """Whether a callable that cannot be converted may be run as it is."""
    return _is_pure_among(function, _TRACED + _PURE_IN_C)


def reads_surroundings(function: object, args: tuple[object, ...], kwargs: dict[str, object]) -> bool:
    """Whether these arguments make a pure function of NumPy's depend on the clock, an iterator or a mode."""
    if function is np.errstate:  # it holds during capture, and not while the graph runs
        return any(value != "ignore" for value in kwargs.values())
    if function is np.fromiter:
        return len(args) > 2 or "count" in kwargs
    return function is np.datetime64 and any(type(arg) is str and arg in ("now", "today") for arg in args)


def writes_to_array(function: object, args: tuple[object, ...], kwargs: dict[str, object]) -> bool:
    """Whether this call of NumPy's may change an array that it is given."""
    if not module_of(function).startswith("numpy"):
        return False
    outputs = [kwargs.get("out"), *(args[function.nin :] if type(function) is np.ufunc else ())]
    if getattr(function, "__name__", "") in _WRITE_TO_ARRAYS:
        outputs += args[:2]
    return any(isinstance(output, np.ndarray | tuple) for output in outputs)


def only_returns(function: object) -> bool:
    """Whether a traced function has no effect but its result, so that it can be called when the graph runs."""
    if function is operator.setitem or function is operator.delitem:
        return False
    # The methods of classes written in C can carry no mark.
    return not getattr(function, "has_effects", False) and getattr(function, "__name__", "") != "__setitem__"
