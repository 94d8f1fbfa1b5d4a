"""Writes a closed group as a fused loop, which walks memory in the order in which most of its operands lie."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from typing import TYPE_CHECKING

from ..ir.graph import Node, Value
from ..ir.symbolic import Shape, freeze, same
from ..ops import arithmetic, sources
from ..ops.movement import inverse_permutation
from ..ops.op import op_of
from ..ops.reductions import REDUCERS
from ..plan.loops import Fused
from ..plan.views import View, typical
from .in_place_concat import ConcatPart

if TYPE_CHECKING:
    from .groups import Fuser, FusionGroup

_LEAST_RUN = 8  # elements side by side, for a layout to be worth following


def squeezed(shape: Shape) -> Shape:
    return tuple([size for size in shape if not same(size, 1)])


def is_across(view: View) -> bool:
    """Whether a view without axes of size 1 is a transposition, which a loop would read element by element."""
    shape, strides = typical(view.shape), typical(view.strides)
    if len(shape) < 2 or strides[-1] in (0, 1) or 0 in strides:
        return False
    return any(same(stride, 1) and size >= _LEAST_RUN for size, stride in zip(shape, view.strides))


def store_in(fused: Fused, register: int, part: ConcatPart, place: View) -> None:
    if part.adds_zero:
        register = fused.apply(arithmetic.add, [register, fused.constant(0, place.dtype)], place.dtype)
    fused.stores.append((register, place))


class LoopWriter:
    def __init__(self, fuser: Fuser, group: FusionGroup) -> None:
        self.fuser, self.group, self.scheduler = fuser, group, fuser.scheduler
        self.order = self._memory_order()
        low, high = group.axes or (0, 0)
        start = self.order.index(low) if low < high else low
        self.fused = Fused(tuple(group.shape[axis] for axis in self.order), axes=(start, start + high - low))
        self.registers: dict[Value, int] = {}
        self._operands: dict[Hashable, int] = {}
        self._product: View | None = None  # where the product would go if it ran alone

    def _memory_order(self) -> tuple[int, ...]:
        group = self.group
        logical = tuple(range(len(group.shape)))
        is_empty = any(same(size, 0) for size in group.shape)
        if is_empty or any(node.op is sources.iota for node in group.nodes):
            return logical
        order = (group.order or logical) if group.product else self._commonest_order(logical)
        low, high = group.axes or (0, 0)
        keeps_run = group.axes is None or (
            low < high and order[order.index(low) :][: high - low] == logical[low:high]
        )
        return order if keeps_run else logical

    def _commonest_order(self, logical: tuple[int, ...]) -> tuple[int, ...]:
        group, views, fuser = self.group, self.scheduler.views, self.fuser
        votes = Counter(
            {logical: sum(node.result in fuser.results for node in group.nodes if op_of(node).emit)}
        )
        for load in group.loads:
            for value in fuser.put_off[load].streams if load in fuser.put_off else [load]:
                view = views[value].without_ones()
                if typical(view.shape) == typical(group.shape) and 0 not in typical(view.strides):
                    votes[view.memory_order if is_across(view) else logical] += 1
        return votes.most_common(1)[0][0]

    def _arranged(self, view: View) -> View:
        return view.without_ones().transposed(self.order)

    def _memory(self, value: Value, axes: list[int]) -> View:
        """New memory for a value that has these of the loop's axes, as the loop sees it."""
        shape, dtype = value.tensor_type.shape, value.tensor_type.dtype
        if axes == sorted(axes):
            self.scheduler.views[value] = self.scheduler.empty(shape, dtype)
            return self.scheduler.views[value].without_ones()
        view = self.scheduler.empty(tuple(self.group.shape[axis] for axis in axes), dtype)
        logical = view.transposed(inverse_permutation(tuple(map(sorted(axes).index, axes)))).reshaped(shape)
        assert logical is not None
        self.scheduler.views[value] = logical
        return view

    def _register(self, value: Value, shape: Shape) -> int:
        """`value`, as an operand that is broadcast to `shape`."""
        scheduler = self.scheduler
        if value not in self.registers and value in self.fuser.put_off:
            assert value.producer is not None
            self._compute(value.producer)
        if value in self.registers:
            return self.registers[value]
        key = value, freeze(shape)
        if key not in self._operands and value in scheduler.fills:
            self._operands[key] = self.fused.constant(scheduler.fills[value], value.tensor_type.dtype)
        elif key not in self._operands:
            view = self._arranged(scheduler.views[value].expanded(shape))
            is_slow = is_across(view) and typical(view.shape)[-1] >= _LEAST_RUN
            self._operands[key] = self.fused.load(scheduler.copied(view) if is_slow else view)
        return self._operands[key]

    def _compute(self, node: Node) -> None:
        op, result = op_of(node), node.result
        if node is self.group.product:
            whole = self.scheduler.empty(self.fused.shape, result.tensor_type.dtype)
            self._product = whole.transposed(inverse_permutation(self.order)).reshaped(
                result.tensor_type.shape
            )
            assert self._product is not None
            self.registers[result] = self.fused.load(whole)
        elif op is sources.iota:
            self.registers[result] = self.fused.position()
        elif op.view:
            self.registers[result] = self._register(node.inputs[0], node.inputs[0].tensor_type.shape)
        else:
            args = [self._register(value, result.tensor_type.shape) for value in node.inputs]
            self.registers[result] = self.fused.apply(op.in_loop(node.attrs), args, result.tensor_type.dtype)

    def _store(self, value: Value) -> None:
        self.fused.stores.append((self.registers[value], self._memory(value, list(self.order))))

    def _store_parts(self, value: Value) -> None:
        for part in self.fuser.in_place.parts_of.get(value, ()):
            if part.whole.windows and self.order != tuple(sorted(self.order)):
                shape = value.tensor_type.shape
                axes = [axis for axis, size in enumerate(shape) if not same(size, 1)]
                part.whole.follow(
                    [*(a for a in range(len(shape)) if a not in axes), *(axes[a] for a in self.order)]
                )
            place = part.view.reshaped(self.group.shape)
            if place is not None and (not place.shape or (place := self._arranged(place)).strides[-1] == 1):
                self.scheduler.begin_part(part)
                store_in(self.fused, self.registers[value], part, place)
                self.fuser.uses[value] -= 1
                if not part.adds_zero:
                    self.scheduler.views[value] = part.view

    def write(self) -> None:
        scheduler, fuser, fused = self.scheduler, self.fuser, self.fused
        reductions = [node for node in self.group.nodes if node.op in REDUCERS]
        for node in self.group.nodes:
            if node.op in REDUCERS:
                operand = self._register(node.inputs[0], node.inputs[0].tensor_type.shape)
                kept = [*self.order[: fused.axes[0]], *self.order[fused.axes[1] :]]
                fused.reductions.append((operand, REDUCERS[node.op], self._memory(node.result, kept)))
                continue
            self._compute(node)
            self._store_parts(node.result)
            if not fuser.puts_off(node) and fuser.uses[node.result] and node.result not in scheduler.views:
                self._store(node.result)
        if not (fused.stores or reductions):  # eager mode raises even where a result goes unused
            for node in self.group.nodes:
                if op_of(node).fault:
                    self._store(node.result)
        if not reductions or fused.can_reduce(fused.axes):
            return self._launch()
        fused.reductions = []
        for source in dict.fromkeys(node.inputs[0] for node in reductions):
            if source not in scheduler.views and source in self.registers:
                self._store(source)
        self._launch()
        for node in reductions:
            scheduler.run_op(node)

    def _launch(self) -> None:
        scheduler, fused, product = self.scheduler, self.fused, self.group.product
        if product is not None and (out := self._product) is not None:
            backend = scheduler.backend
            operands = [scheduler.views[value] for value in product.inputs]
            op = op_of(product)
            if not fused.reductions and backend.op_and_loop(
                scheduler, op, out, operands, fused, product.attrs
            ):
                return
            for at, (register, place) in enumerate(fused.stores):
                if register == self.registers[product.result] and place.is_dense:
                    # The product goes there itself.
                    fused.loads[fused.steps[register].args[0]] = fused.stores.pop(at)[1]
                    out = replace(out, buffer=place.buffer, offset=place.offset)
                    break
            with scheduler.working_for([product]):
                backend.op(scheduler, op, out, operands, product.attrs)
        if fused.stores or fused.reductions:
            # A loop that only copies the product works for that.
            own = [node for node in scheduler.origin if node is not product] or scheduler.origin
            with scheduler.working_for(own):
                scheduler.loop(fused)
