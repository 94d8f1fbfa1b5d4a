"""Tables of conversions. Each widens the dtypes that a framework has no kernels for."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core.dispatch import apply, wrap
from oarlock.runtime.dtypes import DType, bfloat16, float32, float64, int32, int64
from oarlock.runtime.ir.graph import Node
from oarlock.runtime.ir.primitive import Primitive
from oarlock.runtime.ir.symbolic import Sym, same
from oarlock.runtime.ops.arithmetic import cast
from oarlock.runtime.ops.op import REGISTRY, Op, op_of

from .target import Operand, Target

# `conversion(target, result_type, *operands, **attrs)`
Conversion = Callable[..., Tensor]
Widening = Callable[[DType], DType]


def for_arithmetic(dtype: DType) -> DType:
    """As in eager mode, halves are computed in float32 and rounded after each op. Narrow integers wrap alike."""
    if dtype in (float32, float64, int32, int64) or dtype.is_complex:
        return dtype
    return float32 if dtype.is_half else int32


def for_copying(dtype: DType) -> DType:
    return float32 if dtype is bfloat16 else dtype


def unchanged(dtype: DType) -> DType:
    return dtype


def as_dtype(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else cast(x, dtype=dtype)


class Conversions(ChainMap[Primitive, Callable[[Any, Node], Sequence[Operand]]]):
    """For each op or instruction, `conversion(target, node)`, which gives a value or a tensor for each result."""

    def converts(
        self, *ops: Op, widen: Widening = for_arithmetic, data: Collection[int] | None = None
    ) -> Callable[[Conversion], Conversion]:
        """`data` are the places of the operands to widen, if not all; the others are masks or positions."""

        def register(conversion: Conversion) -> Conversion:
            def convert(g: Target, node: Node) -> Sequence[Operand]:
                out = node.result.tensor_type
                if any(same(size, 0) for size in out.shape):  # runtimes mistake or reject many empty results
                    return [g.empty(out)]
                operands = [wrap(value) for value in node.inputs]
                wide = [
                    as_dtype(x, widen(x.dtype)) if data is None or at in data else x
                    for at, x in enumerate(operands)
                ]
                if any(x is not given for x, given in zip(wide, operands)):
                    return [as_dtype(apply(op_of(node), *wide, **node.attrs), out.dtype)]
                result = conversion(g, out, *operands, **node.attrs)
                found = [at for at, n in enumerate(out.shape) if type(n) is Sym and n.atom in node.results]
                return [result, *(g.size_of(result, axis) for axis in found)]

            self.update(dict.fromkeys(ops, convert))
            return conversion

        return register

    def table(self, conversions: Mapping[str, Conversion], **options: Any) -> None:
        """Registers conversions by the names of their ops."""
        for name, conversion in conversions.items():
            self.converts(REGISTRY[name], **options)(conversion)


# A target's own table is a child of this one.
SHARED = Conversions()
converts, table = SHARED.converts, SHARED.table


def same_as(op_type: str) -> Conversion:
    """The target's op of this name, on the same operands."""
    return lambda g, out, *operands: g.op(op_type, out, *operands)
