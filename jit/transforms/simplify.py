"""Expands composites, shares equal nodes, folds what is known, and drops what only the tape cares about.

It merges values that are distinct on the tape, so it runs only after all differentiation.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import numpy as np

from oarlock.eager.core.arrays import value_in
from oarlock.eager.core.dispatch import wrap
from oarlock.eager.core.op_tracing import OpTracer, modes
from oarlock.runtime.dtypes import float32, float64, real_dtype
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.primitive import Effect, TensorOp
from oarlock.runtime.ir.symbolic import Shape, Sym, freeze, known, same, same_shape
from oarlock.runtime.ops import arithmetic, movement, reductions, sources
from oarlock.runtime.ops.complex_parts import imag, join
from oarlock.runtime.ops.op import Op, op_of
from oarlock.runtime.ops.products import matmul
from oarlock.runtime.schedule import groups

from .cloning import Cloner
from .dead_code import remove_dead_code
from .functional.mapping import expand_maps, has_maps
from .invariants import hoist_invariants
from .narrowing import narrow_transforms
from .partial_writes import spare_copies

Rewrite = Callable[..., Value | None]
_REWRITES: dict[Op, Rewrite] = {}


def rewrites(*ops: Op) -> Callable[[Rewrite], Rewrite]:
    """Registers `rewrite(builder, *inputs, **attrs)`, which gives a value to use instead, or None."""

    def register(rewrite: Rewrite) -> Rewrite:
        _REWRITES.update(dict.fromkeys(ops, rewrite))
        return rewrite

    return register


def _made_by(value: Value, op: Op) -> Node | None:
    return value.producer if value.producer is not None and value.producer.op is op else None


def _fill(value: Value) -> np.ndarray | None:
    """The known number that fills a tensor, in its dtype, or None."""
    node = _made_by(value, sources.full)
    if node is None or type(node.attrs["value"]) is Sym:
        return None
    with np.errstate(all="ignore"):
        return np.asarray(node.attrs["value"]).astype(value.dtype)


@rewrites(movement.copy, movement.detach, movement.connect)
def drop_tape_marker(builder: Builder, x: Value, *_: Value) -> Value:
    """These change no number."""
    return x


@rewrites(movement.transpose)
def merge_transposes(builder: Builder, x: Value, *, perm: tuple[int, ...]) -> Value | None:
    """Two transposes become one, or none. Exact, because neither does arithmetic."""
    if inner := _made_by(x, movement.transpose):
        return builder.apply(
            movement.transpose, inner.inputs, {"perm": tuple(inner.attrs["perm"][a] for a in perm)}
        )
    return x if perm == tuple(range(len(perm))) else None


@rewrites(matmul)
def multiply_column_by_row(builder: Builder, x: Value, y: Value) -> Value | None:
    """A sum of one term fuses like any product. Its zero is +0 if a factor is zero, but not if it underflows."""
    kind = x.tensor_type
    if not (same(kind.shape[-1], 1) and kind.dtype in (float32, float64)) or kind.device.is_gpu_place():
        return None
    if not known(kind.size * y.tensor_type.shape[-1] >= groups.LARGE):
        return None  # not worth two more loops, over the factors
    total = arithmetic.multiply(wrap(x), wrap(y))
    plus, minus = (arithmetic.scalar(total, zero) for zero in (0.0, -0.0))
    for factor in map(wrap, (x, y)):
        total = arithmetic.add(total, arithmetic.where(arithmetic.equal(factor, plus), plus, minus))
    return value_in(total)


@rewrites(movement.reshape)
def reshape_before_bias(builder: Builder, x: Value, *, shape: Shape) -> Value | None:
    """A product's kernel can do the loop after it only in one shape, so a layer's bias is added in its final one."""
    total = _made_by(x, arithmetic.add)
    if total and _made_by(total.inputs[0], matmul) and len(shape) > x.tensor_type.rank:
        product, bias = total.inputs
        if same_shape(bias.tensor_type.shape, shape[-1:]) and same(product.tensor_type.shape[-1], shape[-1]):
            reshaped = builder.apply(movement.reshape, [product], {"shape": shape})
            return builder.apply(arithmetic.add, [reshaped, bias], total.attrs)
    return drop_needless_reshape(builder, x, shape=shape)


@rewrites(movement.expand)
def drop_needless_reshape(builder: Builder, x: Value, *, shape: Shape) -> Value | None:
    """A tensor that has the shape already stays as it is."""
    return x if same_shape(x.tensor_type.shape, shape) else None


@rewrites(arithmetic.multiply)
def drop_factor_of_one(builder: Builder, x: Value, y: Value) -> Value | None:
    """`x * 1` is `x`, zeros of either sign and infinities too. In a complex product each part meets the 0."""
    if x.dtype.kind == "c":
        return None
    for kept, other in ((x, y), (y, x)):
        shape = arithmetic.multiply.infer(x.type, y.type).shape
        if _fill(other) == 1 and same_shape(kept.tensor_type.shape, shape):
            return kept
    return None


@rewrites(reductions.sum)
def drop_sum_of_one(builder: Builder, x: Value, *, axes: reductions.Axes, keep: bool) -> Value | None:
    """Such a sum undoes a broadcast that has turned out to be none. It changes no number."""
    shape = x.tensor_type.shape
    if not same(math.prod(shape[slice(*axes)]), 1):
        return sum_each_part(builder, x, axes=axes, keep=keep)
    source = inner.inputs[0] if (inner := _made_by(x, movement.reshape)) else x
    return builder.apply(movement.reshape, [source], {"shape": reductions.reduced_shape(shape, axes, keep)})


def sum_each_part(builder: Builder, x: Value, **attrs: object) -> Value | None:
    """A complex sum is two real ones, as in its own plan. Those can join the loop that makes their operand."""
    dtype = x.tensor_type.dtype
    if not dtype.is_complex:
        return None
    parts = builder.apply(arithmetic.cast, [x], {"dtype": real_dtype(dtype)}), builder.apply(imag, [x], {})
    return builder.apply(join, [builder.apply(reductions.sum, [part], attrs) for part in parts], {})


def _key(op: Op, inputs: Sequence[Value], attrs: dict[str, Any]) -> Hashable:
    return op, *inputs, *[(name, freeze(item)) for name, item in attrs.items()]


class _SharingBuilder(Builder):
    def apply(
        self, op: TensorOp, inputs: Sequence[Value], attrs: dict[str, Any], recorded: bool = False
    ) -> Value:
        assert isinstance(op, Op)
        if op.expand is not None:
            return value_in(op.expand(*map(wrap, inputs), **attrs))
        if op in _REWRITES and (simpler := _REWRITES[op](self, *inputs, **attrs)) is not None:
            return simpler
        if op.view and inputs and (fill := _made_by(inputs[0], sources.full)):
            shape = op.infer(inputs[0].type, **attrs).shape
            op, inputs, attrs = sources.full, [], {**fill.attrs, "shape": shape}
        if Effect.EXTERNAL in op.effects:
            return super().apply(op, inputs, attrs)
        key = _key(op, inputs, attrs)
        value = self.recall(key)
        if value is None:
            value = self.scopes[-1].computed[key] = super().apply(op, inputs, attrs)
        return value


class _Simplifier(Cloner):
    def __init__(self, builder: Builder, kept_whole: Collection[Op]) -> None:
        super().__init__(builder)
        self.kept_whole = kept_whole

    def node(self, node: Node) -> None:
        op = node.op
        if op in self.kept_whole:
            self.copy(node)
        elif isinstance(op, Op) and len(node.results) > 1:
            # No rewrite is for an op with several results, or with sizes that depend on the data.
            self._share(node)
        elif isinstance(op, Op):
            self._op(node)
        elif op is ins.FENCE:
            self.builder.append(movement.copy, self.values(node.inputs), self.fresh(node.results))
        elif op in (ins.LEAF, ins.GATE, ins.UPPER_BOUND):
            self.value_map[node.result] = self.value_map[node.inputs[0]]
        elif op is ins.OVERWRITE:
            self.value_map[node.result] = self.value_map[node.inputs[1]]
        elif op is ins.COND:
            if not self.inline_if_known(node):
                self.copy(node)
        elif op is ins.CHECK:
            if self.builder.fact(self.value_map[node.inputs[0]]) is not True:
                self.builder.learn(self.copy(node).inputs[0], True)
        elif op not in (ins.SPOIL, ins.CHECKPOINT):
            super().node(node)

    def _share(self, node: Node) -> None:
        """So `x[mask]` and `y[mask]` turn out to have one size, and neither can be broadcast."""
        key = _key(op_of(node), self.values(node.inputs), self.attrs(node))
        earlier = None if Effect.EXTERNAL in node.effects else self.builder.recall(key)
        if earlier is None or earlier.producer is None:
            self.builder.scopes[-1].computed[key] = self.copy(node).result
        else:
            for old, new in zip(node.results, earlier.producer.results):
                self.bind(old, new)

    def _op(self, node: Node) -> None:
        try:
            self.value_map[node.result] = self.builder.apply(
                op_of(node), self.values(node.inputs), self.attrs(node)
            )
        except (ValueError, IndexError):
            # Sizes that became known cannot fit: a run that gets here must fault.
            self.builder.append(ins.CHECK, [self.builder.number(False)], [], {"error": None})
            self.value_map[node.result] = self.builder.emit(ins.UNDEFINED, [], self.type(node.result.type))


def simplify(graph: Region, kept_whole: Collection[Op] = ()) -> Region:
    """For graphs that are native throughout. The ops in `kept_whole` are neither expanded nor rewritten."""
    builder = _SharingBuilder()
    if has_maps(graph):
        graph = expand_maps(remove_dead_code(Cloner(Builder()).graph(graph)))
    with modes(OpTracer(builder), False):
        simpler = narrow_transforms(remove_dead_code(_Simplifier(builder, kept_whole).graph(graph)))
        return hoist_invariants(spare_copies(simpler))
