"""NumPy arrays whose values only a run has: `x.numpy()`, and `np.array(x.shape)` with open sizes.

A graph can index one, compare it, iterate over it and take numbers out of it, and a small one has arithmetic too.
Any other use starts the capture again, with the line that made the array left to NumPy.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.core.op_tracing import modes
from oarlock.eager.functions.creation import to_tensor
from oarlock.eager.functions.math import clip
from oarlock.runtime.dtypes import as_dtype
from oarlock.runtime.ir import symbolic
from oarlock.runtime.ir.symbolic import Bool, Sym
from oarlock.runtime.ops import movement

from ..control.context import current
from ..core import numpy_scalars
from ..core.numpy_scalars import KINDS, type_of
from ..core.values import NUMBERS, SymbolicArray
from ..tensors.dynamic_list import dynamic_in
from . import calls, containers, iteration, numpy_arithmetic, operators, tracing

_MOST_ELEMENTS = 64  # of an array that is taken apart into numbers
_SIZE_PARAMETERS = ("shape", "size", "repeat_times", "num_or_sections", "output_size")


def _is_number(value: object) -> bool:
    return type_of(value) in (*NUMBERS, *KINDS)


def _from_tensor(x: Tensor, site: str) -> SymbolicArray:
    return SymbolicArray(x._dims, x.dtype.numpy.type, x, site)


def from_elements(elements: Sequence[object], shape: tuple[int, ...], site: str) -> SymbolicArray:
    kinds = set(map(type_of, elements))
    array = SymbolicArray(shape, next(iter(kinds), np.float64), tuple(elements), site)
    return array if len(kinds) == 1 and kinds <= KINDS.keys() else array.leave_to_numpy()


def elements_of(array: SymbolicArray) -> Sequence[Any]:
    """Its scalars, row by row."""
    if type(array.content) is tuple:
        return array.content
    if any(type(size) is Sym for size in array.shape) or math.prod(array.shape) > _MOST_ELEMENTS:
        array.leave_to_numpy()
    return [item(array, index) for index in np.ndindex(*symbolic.fixed_shape(array.shape))]


def _places(array: SymbolicArray) -> np.ndarray:
    """The position of each element among `elements_of`."""
    shape = symbolic.fixed_shape(array.shape)
    return np.arange(math.prod(shape)).reshape(shape)


def as_tensor(array: SymbolicArray) -> Tensor:
    if isinstance(array.content, Tensor):
        return array.content
    numbers = list(map(numpy_scalars.item, array.content))
    return tracing.traced(Tensor.reshape, tracing.traced(to_tensor, numbers, array.scalar_type), array.shape)


# Making one


def values_of(x: object, /) -> object:
    """`x.numpy()`, or `NotImplemented` if that is for NumPy."""
    capture = current()
    if (
        not isinstance(x, Tensor)
        or x.dtype.numpy.type not in KINDS
        or (site := capture.try_in_graph()) is None
    ):
        return NotImplemented
    with modes(capture.tensors, False):
        values = capture.tensors.held(movement.detach(x))
    return _from_tensor(capture.tensors.new(values), site)  # no view of `x`, which may be written later


def as_array(value: object) -> Any:
    if type(value) is SymbolicArray:
        return SymbolicArray(value.shape, value.scalar_type, value.content, value.site)
    if isinstance(value, Tensor):
        return values_of(value)
    if not isinstance(value, list | tuple):
        return NotImplemented
    numbers = containers.contents(value) if isinstance(value, list) else value
    if dynamic_in(numbers) or Sym not in map(type, numbers) or not all(map(_is_number, numbers)):
        return NotImplemented
    common = np.result_type(*map(type_of, numbers)).type
    is_held = all(numpy_arithmetic.is_held(number, common) for number in numbers)
    if not is_held or (site := current().try_in_graph()) is None:
        return NotImplemented
    return from_elements([numpy_arithmetic.cast(number, common) for number in numbers], (len(numbers),), site)


# Using one


def item(array: SymbolicArray, key: object) -> Any:
    """`array[key]`, for integers and slices, or for a list of positions."""
    if type(key) is list and len(array.shape) == 1:
        found = [item(array, _position(array, at)) for at in containers.contents(key)]
        return _flat(found, array)
    parts = [_position(array, part) for part in (key if type(key) is tuple else (key,))]
    if len(parts) > len(array.shape):
        array.leave_to_numpy()
    for axis, (at, size) in enumerate(zip(parts, array.shape)):
        if type(at) is not slice:
            with current().noting_symbols():
                message = f"index {at} is out of bounds for axis {axis} with size {size}"
                symbolic.require(
                    (at < size) & (at >= -size), functools.partial(IndexError, message), standalone=True
                )
    is_scalar = len(parts) == len(array.shape) and slice not in map(type, parts)
    bounds = [(part.start, part.stop, part.step) if type(part) is slice else part for part in parts]
    if type(array.content) is tuple and not any(symbolic.atoms_in(bounds)):
        places = _places(array)[tuple(parts)]
        found = [array.content[at] for at in np.ravel(places)]
        return found[0] if is_scalar else from_elements(found, places.shape, array.site)
    part = tracing.traced(operator.getitem, as_tensor(array), tuple(parts))
    return (
        numpy_scalars.of(current().tensors.number(part), array.scalar_type)
        if is_scalar
        else _from_tensor(part, array.site)
    )


def _position(array: SymbolicArray, part: Any) -> Any:
    if type(part) is slice:
        bounds = part.start, part.stop, part.step
        return slice(*(None if bound is None else _position(array, bound) for bound in bounds))
    if isinstance(part, Tensor) and part.dtype.is_integer and not part.ndim:
        return iteration.number_in(part)
    is_integer = type_of(part) is int or numpy_scalars.is_integer(part)
    return numpy_scalars.item(part) if is_integer else array.leave_to_numpy()


def scalar_in(array: SymbolicArray) -> Any:
    """For `int`, `float` and an index, which take only an array without axes."""
    return array.leave_to_numpy() if array.shape else item(array, ())


def _only_element(array: SymbolicArray) -> Any:
    is_single = math.prod(array.shape) == 1
    numpy_arithmetic.require(is_single if is_single is not False else array.leave_to_numpy())
    return item(array, (0,) * len(array.shape))


def truth(array: SymbolicArray) -> Bool:
    return operators.truth(_only_element(array))


def binary(name: str, a: Any, b: Any) -> object:
    array = a if type(a) is SymbolicArray else b
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        return operators.binary(name, *(as_tensor(side) if side is array else side for side in (a, b)))
    left, right = (_operand(side, array) for side in (a, b))
    arrays = [side for side in (left, right) if type(side) is SymbolicArray]
    if not arrays:
        return operators.binary(name, left, right)
    if name in numpy_arithmetic.COMPARISONS and len(arrays) == 1 and isinstance(arrays[0].content, Tensor):
        return _compared(name, left, right, arrays[0])
    if name in ("matmul", "divmod", "pow"):  # the power of an array is not always that of its elements
        array.leave_to_numpy()
    numbers = [elements_of(side) if type(side) is SymbolicArray else [side] for side in (left, right)]
    places = np.broadcast(*(_places(side) if type(side) is SymbolicArray else 0 for side in (left, right)))
    found = [operators.binary(name, numbers[0][first], numbers[1][second]) for first, second in places]
    return from_elements(found, places.shape, array.site)


def _operand(value: Any, array: SymbolicArray) -> Any:
    """A scalar, or an array with axes."""
    if type(value) is np.ndarray and value.size <= _MOST_ELEMENTS:
        current().outside.guard_content(value)
        value = from_elements(list(value.flat), value.shape, array.site)
    if type(value) is SymbolicArray:
        return value if value.shape else scalar_in(value)
    return value if _is_number(value) else array.leave_to_numpy()


def _compared(name: str, left: Any, right: Any, array: SymbolicArray) -> SymbolicArray:
    """An array of any size with a scalar."""
    number = right if left is array else left
    common = numpy_arithmetic.common_type(array.scalar_type, type_of(number))
    common = np.int64 if KINDS.get(common) in (int, bool) else common
    if not numpy_arithmetic.is_held(number, common):
        array.leave_to_numpy()
    limit = tracing.traced(to_tensor, numpy_scalars.item(numpy_arithmetic.cast(number, common)), common)
    values = tracing.traced(Tensor.astype, array.content, as_dtype(common))
    sides = (values, limit) if left is array else (limit, values)
    return _from_tensor(tracing.traced(getattr(operator, name), *sides), array.site)


def unary(name: str, array: SymbolicArray) -> object:
    found = [operators.unary(name, element) for element in elements_of(array)]
    return from_elements(found, symbolic.fixed_shape(array.shape), array.site) if array.shape else found[0]


def plain_arguments(
    function: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]
) -> tuple[tuple[object, ...], dict[str, object]]:
    """The arguments of a tensor function, with Python's numbers where it takes NumPy's only as sizes or a number."""
    given = [part for arg in (*args, *kwargs.values()) for part in (arg if _is_own_sequence(arg) else [arg])]
    if not any(type(part) is SymbolicArray or numpy_scalars.is_symbolic(part) for part in given):
        return args, kwargs

    def plain(name: str, value: Any) -> object:
        if name in _SIZE_PARAMETERS:
            return _as_sizes(value)
        if name == "fill_value" and type(value) is SymbolicArray:
            value = scalar_in(value)
        is_number = name == "fill_value" or (function is clip and name in ("min", "max"))
        return (
            numpy_scalars.item(value) if is_number and type_of(value) in (np.float32, np.float64) else value
        )

    names = itertools.chain(inspect.signature(function).parameters, itertools.repeat(""))
    return tuple(map(plain, names, args)), {name: plain(name, value) for name, value in kwargs.items()}


def _is_own_sequence(value: object) -> TypeGuard[Sequence[object]]:
    return type(value) in (list, tuple) and id(value) not in current().outside.objects


def _as_sizes(value: object) -> object:
    if _is_own_sequence(value) and SymbolicArray in map(type, value):
        return type(value)(map(_as_sizes, value))  # type: ignore[call-arg]
    is_sizes = type(value) is SymbolicArray and len(value.shape) < 2 and KINDS[value.scalar_type] is int
    return _tolist(value) if is_sizes else value  # type: ignore[arg-type]


# Attributes and methods


def attribute(array: SymbolicArray, name: str) -> object:
    if name in METHODS:
        return types.MethodType(getattr(np.ndarray, name), array)
    layout = {
        "shape": tuple(array.shape),
        "ndim": len(array.shape),
        "size": math.prod(array.shape),
        "dtype": np.dtype(array.scalar_type),
    }
    return layout[name] if name in layout else array.leave_to_numpy()


def _item(array: SymbolicArray) -> object:
    return numpy_scalars.item(_only_element(array))


def _tolist(array: SymbolicArray) -> object:
    if isinstance(array.content, Tensor):
        return calls.call_method(array.content, "tolist")
    if not array.shape:
        return _item(array)
    convert = _tolist if len(array.shape) > 1 else numpy_scalars.item
    return [convert(item(array, at)) for at in range(len(_places(array)))]


def astype(array: SymbolicArray, dtype: Any) -> SymbolicArray:
    is_plain = type(dtype) is str or isinstance(dtype, type | np.dtype)
    if not is_plain or (scalar_type := np.dtype(dtype).type) not in KINDS:
        array.leave_to_numpy()
    if scalar_type is array.scalar_type:
        return as_array(array)
    elements = [numpy_arithmetic.cast(element, scalar_type) for element in elements_of(array)]
    return from_elements(elements, symbolic.fixed_shape(array.shape), array.site)


def _reshaped(array: SymbolicArray, *shape: Any) -> SymbolicArray:
    sizes: Any = shape[0] if len(shape) == 1 and _is_own_sequence(shape[0]) else shape
    if not shape or not all(type(size) is int for size in sizes):
        array.leave_to_numpy()
    if isinstance(array.content, Tensor) and tuple(sizes) == (-1,):
        flat = tracing.traced(Tensor.reshape, array.content, [math.prod(array.shape)])
        return _from_tensor(flat, array.site)
    return from_elements(elements_of(array), _places(array).reshape(sizes).shape, array.site)


def _whether(name: str, array: SymbolicArray) -> object:
    """`any` or `all`."""
    found = tracing.traced(getattr(Tensor, name), tracing.traced(Tensor.astype, as_tensor(array), "bool"))
    return numpy_scalars.of(current().tensors.number(found), np.bool_)


def _running(name: str, array: SymbolicArray) -> list[object]:
    """The sums or products so far. Those of floats depend on NumPy's order, and of unsigned integers are unsigned."""
    if KINDS[array.scalar_type] is float or array.scalar_type is np.uint8:
        array.leave_to_numpy()
    wide = [numpy_arithmetic.cast(element, np.int64) for element in elements_of(array)]
    return (
        list(itertools.accumulate(wide, functools.partial(operators.binary, name))) or array.leave_to_numpy()
    )


def _extreme(name: str, array: SymbolicArray) -> object:
    if KINDS[array.scalar_type] is not int or not (elements := elements_of(array)):
        array.leave_to_numpy()
    found = functools.reduce(functools.partial(symbolic.compute, name), map(numpy_scalars.item, elements))
    return numpy_scalars.of(found, array.scalar_type)


def _flat(elements: Sequence[object], array: SymbolicArray) -> SymbolicArray:
    return from_elements(elements, (len(elements),), array.site)


REDUCTIONS: dict[str, Callable[[SymbolicArray], object]] = {
    **{name: functools.partial(_whether, name) for name in ("any", "all")},
    **{name: functools.partial(_extreme, name) for name in ("min", "max")},
    "sum": lambda array: _running("add", array)[-1],
    "prod": lambda array: _running("mul", array)[-1],
    "cumsum": lambda array: _flat(_running("add", array), array),
    "cumprod": lambda array: _flat(_running("mul", array), array),
}
METHODS: dict[str, Callable[..., object]] = REDUCTIONS | {
    **dict.fromkeys(("flatten", "ravel"), lambda array: _reshaped(array, -1)),
    "reshape": _reshaped,
    "copy": as_array,
    "item": _item,
    "tolist": _tolist,
    "astype": astype,
}
