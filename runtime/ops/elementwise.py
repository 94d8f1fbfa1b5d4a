"""Declares ops that work element by element. Operands share one dtype, and broadcast as in NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..dtypes import DType, bool_
from ..ir.symbolic import Shape, Size, require, same, same_shape, select
from ..ir.types import TensorType
from ..plan.registers import Emitter, Register
from .op import Op
from .samples import Maker, Sample, extremes, mixed

# Which dtypes an op takes: a description for error messages, and the test.
Accepts = tuple[str, Callable[[DType], bool]]
ANY: Accepts = "any", lambda dtype: True
NUMBERS: Accepts = "numeric", lambda dtype: not dtype.is_bool
ORDERED: Accepts = "real", lambda dtype: not dtype.is_complex
REALS: Accepts = "real numeric", lambda dtype: dtype.is_integer or dtype.is_floating_point
INEXACT: Accepts = "floating-point or complex", lambda dtype: dtype.differentiable
FLOATS: Accepts = "floating-point", lambda dtype: dtype.is_floating_point
COMPLEX: Accepts = "complex", lambda dtype: dtype.is_complex
INTEGERS: Accepts = "integer", lambda dtype: dtype.is_integer
BITS: Accepts = "integer or bool", lambda dtype: dtype.is_integer or dtype.is_bool


def operand_list(types: tuple[TensorType, ...]) -> str:
    return " and ".join(map(repr, types))


def common_dtype(name: str, accepts: Accepts, *types: TensorType) -> DType:
    dtype = types[0].dtype
    if any(t.dtype is not dtype for t in types):
        raise TypeError(f"{name}: the operands' dtypes differ: {operand_list(types)}")
    if not accepts[1](dtype):
        raise TypeError(f"{name} takes {accepts[0]} tensors, not {operand_list(types)}")
    return dtype


def require_shape(given: Shape, wanted: Shape, error: Callable[[], Exception]) -> None:
    require(len(given) == len(wanted), error)
    for size, expected in zip(given, wanted):
        require(size == expected, error)


def broadcast_shapes(shapes: list[Shape], error: Callable[[], Exception]) -> Shape:
    if len(shapes) == 2 and (not shapes[1] or same_shape(*shapes)):
        return shapes[0]
    rank = max(map(len, shapes))
    result: list[Size] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            seen = result[axis]
            if same(seen, 1):
                result[axis] = size
            elif not (same(size, 1) or same(size, seen)):
                require((size == seen) | (size == 1) | (seen == 1), error)
                if type(seen) is not int:  # a fixed size other than 1 is the result, whichever has it
                    result[axis] = size if type(size) is int else select(seen == 1, size, seen)
    return tuple(result)


def broadcast(name: str, *types: TensorType) -> Shape:
    error = lambda: ValueError(f"{name}: the shapes of {operand_list(types)} do not broadcast")
    return broadcast_shapes([t.shape for t in types], error)


def unary(
    name: str,
    accepts: Accepts,
    *,
    domain: Callable[..., Maker] = mixed,
    result: Callable[[DType], DType] = lambda dtype: dtype,
    emit: Callable[[Emitter[Register], Register], Register] | None = None,
    holomorphic: bool = True,
    **record: Any,
) -> Op:
    """An op of `x`. `domain(*shape)` gives inputs at which it is smooth."""
    return Op(
        name,
        infer=lambda x: TensorType(x.shape, result(common_dtype(name, accepts, x))),
        samples=[
            *(Sample(domain(*shape)) for shape in ((2, 3), (), (0, 4), (37,))),
            Sample(extremes(), differentiable=False),
        ],
        emit=emit,
        holomorphic=holomorphic,
        **record,
    )


def binary(
    name: str,
    accepts: Accepts,
    *,
    domain: Callable[..., Maker] = mixed,
    result: Callable[[DType], DType] = lambda dtype: dtype,
    emit: Callable[[Emitter[Register], Register, Register], Register] | None = None,
    holomorphic: bool = True,
    **record: Any,
) -> Op:
    """An op of `x` and `y`."""
    shapes = [((2, 3), (2, 3)), ((2, 1, 3), (4, 1)), ((), (19,)), ((0, 3), (3,))]
    return Op(
        name,
        infer=lambda x, y: TensorType(broadcast(name, x, y), result(common_dtype(name, accepts, x, y))),
        samples=[
            *(Sample(domain(*left), domain(*right)) for left, right in shapes),
            Sample(extremes(9, 1), extremes(), differentiable=False),
        ],
        emit=emit,
        holomorphic=holomorphic,
        **record,
    )


def to_bool(_: DType) -> DType:
    return bool_


def of_some_order(name: str, most: int) -> Callable[..., TensorType]:
    """The shape rule of a family of functions of `x`, whose members are numbered by the attribute `order`."""

    def infer(x: TensorType, *, order: int) -> TensorType:
        if not 0 <= order <= most:
            raise ValueError(f"{name}: the order must be between 0 and {most}, not {order}")
        return TensorType(x.shape, common_dtype(name, FLOATS, x))

    return infer
