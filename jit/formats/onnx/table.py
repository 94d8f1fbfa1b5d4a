"""Registers the conversions of tensor ops, and widens the dtypes that ONNX runtimes have no kernels for."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.core.dispatch import apply, wrap
from oarlock.runtime.dtypes import DType, bfloat16, float32, float64, int32, int64
from oarlock.runtime.ir.graph import Node
from oarlock.runtime.ir.symbolic import Sym, same
from oarlock.runtime.ir.types import SIZE, TensorType
from oarlock.runtime.ops.arithmetic import cast
from oarlock.runtime.ops.op import REGISTRY, Op, op_of

from .writer import CONVERSIONS, Operand, Writer

# `conversion(writer, result_type, *operands, **attrs)`
Conversion = Callable[..., Tensor]
Widening = Callable[[DType], DType]


def for_arithmetic(dtype: DType) -> DType:
    """As in eager mode, halves are computed in float32 and rounded after each op. Narrow integers wrap alike."""
    if dtype in (float32, float64, int32, int64):
        return dtype
    return float32 if dtype.is_half else int32


def for_copying(dtype: DType) -> DType:
    return float32 if dtype is bfloat16 else dtype


def unchanged(dtype: DType) -> DType:
    return dtype


def as_dtype(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else cast(x, dtype=dtype)


def converts(
    *ops: Op, widen: Widening = for_arithmetic, data: Collection[int] | None = None
) -> Callable[[Conversion], Conversion]:
    """`data` are the places of the operands to widen, if not all; the others are masks or positions."""

    def register(conversion: Conversion) -> Conversion:
        def convert(g: Writer, node: Node) -> Sequence[Operand]:
            out = node.result.tensor_type
            if any(same(size, 0) for size in out.shape):  # runtimes mistake or reject many empty results
                nothing = g.constant(np.zeros(0, out.dtype.numpy))
                return [g.op("Reshape", out, nothing, g.vector(out.shape), allowzero=1)]
            operands = [wrap(value) for value in node.inputs]
            wide = [
                as_dtype(x, widen(x.dtype)) if data is None or at in data else x
                for at, x in enumerate(operands)
            ]
            if any(x is not given for x, given in zip(wide, operands)):
                return [as_dtype(apply(op_of(node), *wide, **node.attrs), out.dtype)]
            result = conversion(g, out, *operands, **node.attrs)
            found = [at for at, n in enumerate(out.shape) if type(n) is Sym and n.atom in node.results]
            return [result, *(size_of(g, result, axis) for axis in found)]

        CONVERSIONS.update(dict.fromkeys(ops, convert))
        return conversion

    return register


def table(conversions: Mapping[str, Conversion], **options: Any) -> None:
    """Registers conversions by the names of their ops."""
    for name, conversion in conversions.items():
        converts(REGISTRY[name], **options)(conversion)


def same_as(op_type: str) -> Conversion:
    return lambda g, out, *operands: g.op(op_type, out, *operands)


def size_of(g: Writer, x: Operand, axis: int) -> Sym:
    shape = g.op("Shape", TensorType((None,), int64), x)
    return Sym.of(g.node("Gather", [SIZE], shape, axis)[0])
