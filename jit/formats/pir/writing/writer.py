"""The `Target` that writes Paddle's ops. A list is a tensor array, which Paddle changes in place."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.core.arrays import value_in
from oarlock.eager.core.dispatch import wrap
from oarlock.runtime.dtypes import DType, as_dtype, bool_, int16, int64
from oarlock.runtime.ir.graph import Node, Value
from oarlock.runtime.ir.symbolic import Bool, Size, Sym, fixed_shape, freeze, same
from oarlock.runtime.ir.types import SIZE, ListType, TensorType, Type
from oarlock.runtime.ops.arithmetic import scalar
from oarlock.runtime.ops.movement import concat, expand

from ...lowering.table import SHARED, for_arithmetic
from ...lowering.target import Operand, Sides, Step, Target, Unsupported, element_dtype, needed_steps
from .records import Block, IntArray, Kind, Operation, Place, Variable, Wide

CONVERSIONS = SHARED.new_child()
converts, table = CONVERSIONS.converts, CONVERSIONS.table

# Two of these are not one, even with the same operands.
_FRESH = frozenset("array_pop array_write_ assign assign_array create_array randint".split())
_REAL_ONLY = frozenset("cholesky index_add scatter solve".split())
# Paddle merges these whatever the order of their operands. If two results became one, it would lose a name.
_COMMUTATIVE = frozenset(
    """add multiply maximum minimum equal not_equal logical_and logical_or logical_xor bitwise_and bitwise_or
    bitwise_xor""".split()
)


def for_moving(dtype: DType) -> DType:
    """Paddle's CPU kernels that only move elements take bools, but not every narrow dtype."""
    return dtype if dtype is bool_ else for_arithmetic(dtype)


class Writer(Target):
    title = "Paddle"

    def __init__(self, taken: Iterable[str]) -> None:
        super().__init__(taken)
        self.stored: dict[str, np.ndarray] = {}  # the weights, and the constants that no attribute can hold
        self.kinds: dict[str, Any] = {}  # the `Kind` of each name
        self.last_uses: set[tuple[Node, Value]] = set()  # of the lists that a node may therefore change

    def convert(self, node: Node) -> None:
        if node.op not in CONVERSIONS:
            raise Unsupported(f"Paddle has nothing for the op `{node.op.name}`")
        self.bind(node.results, CONVERSIONS[node.op](self, node))

    def write(
        self,
        name: str,
        kinds: Sequence[Kind],
        operands: Sequence[str],
        attrs: dict[str, object],
        blocks: Sequence[Step[Block]] = (),
    ) -> list[str]:
        """Appends an op of Paddle's, unless an equal one is in scope. Gives the names of its results."""
        operands = sorted(operands) if name in _COMMUTATIVE else operands
        key = None if blocks or name in _FRESH or not kinds else (name, *operands, repr(attrs))
        names: Any = key and self.recall(key)
        if not names:
            names = [self._unused("value") for _ in kinds]
            self.kinds.update(zip(names, kinds))
            operation = Operation(
                name, operands, list(map(Variable, names, kinds)), attrs, [b.node for b in blocks]
            )
            uses = {*operands, *(used for block in blocks for used in block.uses)}
            stays = name in ("assert", "cf.yield", "data", "fetch") or any(block.stays for block in blocks)
            self._steps.append(Step(operation, names, uses, stays))
            self.scopes[-1].computed[key] = names
        return names

    def _operand_name(self, operand: Operand | list[Operand]) -> str:
        """A list stands for Paddle's vector of tensors."""
        if not isinstance(operand, list):
            return self.name(operand)
        names = list(map(self.name, operand))
        return self.write("builtin.combine", [tuple(self.kinds[name] for name in names)], names, {})[0]

    def node(
        self,
        name: str,
        kinds: Sequence[Type],
        /,
        *operands: Operand | list[Operand],
        blocks: Sequence[Step[Block]] = (),
        **attrs: object,
    ) -> list[Value]:
        if name in _REAL_ONLY and element_dtype(kinds[0]).is_complex:
            raise Unsupported(f"Paddle's op `{name}` takes no complex numbers")
        names = self.write(name, kinds, list(map(self._operand_name, operands)), attrs, blocks)
        return list(map(self.named, names, kinds))

    def op(
        self, name: str, like: TensorType | Tensor, /, *operands: Operand | list[Operand], **attrs: object
    ) -> Tensor:
        """An op whose one result is a tensor of this type, or of the type of this tensor."""
        kind = like if isinstance(like, TensorType) else value_in(like).tensor_type
        return wrap(self.node(name, [kind], *operands, blocks=(), **attrs)[0])

    def store(self, name: str, array: np.ndarray) -> None:
        self.stored[name] = self.arrays[name] = array
        self.kinds[name] = TensorType(array.shape, as_dtype(array.dtype))

    def constant(self, array: np.ndarray) -> Tensor:
        kind = TensorType(array.shape, as_dtype(array.dtype))
        # The attribute of `full` is a double.
        if array.size == 1 and not kind.dtype.is_complex and not 2**53 < abs(array.item()) < 2**64:
            made = self._full(kind, array.item())
            self.arrays[self.name(made)] = array
            return made
        name = self._constants.setdefault(freeze(array), self._unused("constant"))
        self.store(name, array)
        return wrap(self.named(name, kind))

    def _full(self, kind: TensorType, value: float) -> Tensor:
        shape = IntArray(fixed_shape(kind.shape))
        return self.op("full", kind, shape=shape, value=Wide(float(value)), dtype=kind.dtype, place=Place())

    def empty(self, kind: TensorType) -> Tensor:
        return self.op("full_with_tensor", kind, 0.0, self.vector(kind.shape), dtype=kind.dtype)

    def vector(self, sizes: Iterable[Size]) -> Tensor:
        sizes = list(sizes)
        kind = TensorType((len(sizes),), int64)
        if any(type(size) is Sym for size in sizes):
            return self.op("stack", kind, list(sizes), axis=0)
        return self.op("full_int_array", kind, value=Wide(fixed_shape(sizes)), dtype=int64, place=Place(True))

    def element(self, vector: Operand, position: int) -> Sym:
        bounds, axes = (self.vector([position]), self.vector([position + 1])), Wide([0])
        sliced = self.node(
            "slice", [SIZE], vector, *bounds, axes=axes, infer_flags=Wide([1]), decrease_axis=axes
        )
        return Sym.of(sliced[0])

    def size_of(self, x: Operand, axis: int) -> Sym:
        kind = self.kinds[self.name(x)]
        if kind.dtype is int16:  # for which Paddle lacks the next op
            x = self.op("cast", TensorType(kind.shape, int64), x, dtype=int64)
        return self.element(self.op("shape64", TensorType((kind.rank,), int64), x), axis)

    def is_nan(self, x: Tensor) -> Tensor:
        return self.op("isnan", TensorType(x._dims, bool_), x)

    def padded(self, x: Tensor, sides: Sides, fill: float = 0) -> Tensor:
        """Paddle's own op takes only fixed amounts."""
        for axis, (before, after) in enumerate(sides):
            margin = lambda size: expand(scalar(x, fill), shape=(*x._dims[:axis], size, *x._dims[axis + 1 :]))  # noqa: B023
            x = concat(margin(before), x, margin(after), axis=axis)
        return x

    def fail_if(self, wrong: Operand, message: str) -> None:
        """Paddle's assertion has no message."""
        holds = self.op("logical_not", TensorType((), bool_), wrong)
        self.node("assert", [], holds, [holds], summarize=Wide(1))

    def copy(self, value: Value) -> Value:
        """Paddle's branches and loops share and overwrite the memory of what passes through them."""
        name = "assign_array" if type(value.type) is ListType else "assign"
        return self.node(name, [value.type], value)[0]

    def block(self, kinds: Sequence[Type], fill: Callable[..., Sequence[Value]]) -> Step[Block]:
        """The block in which `fill` makes what it yields from params of these types."""
        params = [Variable(self._unused("carried"), kind) for kind in kinds]
        self.kinds.update(params)
        with self._nested():
            results = fill(*(self.named(name, kind) for (name, _), kind in zip(params, kinds)))
            self.node("cf.yield", [], *(x if type(x.type) is ListType else self.copy(x) for x in results))
            return self.finish(params)

    def finish(self, params: Sequence[Variable] = ()) -> Step[Block]:
        """The open block, without the ops that nothing needs."""
        steps, needed = needed_steps(self._steps, ())
        stays = any(step.stays and step.node.name != "cf.yield" for step in steps)
        return Step(Block(params, [step.node for step in steps]), (), needed, stays)

    def loop(
        self,
        test: Bool,
        initial: Sequence[Value],
        kinds: Sequence[Type],
        turn: Callable[..., Sequence[Value]],
    ) -> list[Value]:
        """It takes over the lists among `initial`."""
        first = [
            self.copy(self.number(test)),
            *(x if type(x.type) is ListType else self.copy(x) for x in initial),
        ]
        return self.node("while", kinds, *first, blocks=[self.block(kinds, turn)])

    def repeat_tensors(
        self, count: Size, initial: Sequence[Tensor], turn: Callable[..., Sequence[Tensor]]
    ) -> list[Tensor]:
        def body(counter: Value, *carried: Value) -> list[Value]:
            results, following = turn(Sym.of(counter), *map(wrap, carried)), Sym.of(counter) + 1
            return [self.number(following < count), self.number(following), *map(value_in, results)]

        if same(count, 0):
            return list(initial)
        first = [self.number(0), *map(value_in, initial)]
        return list(map(wrap, self.loop(count > 0, first, [value.type for value in first], body)[1:]))
