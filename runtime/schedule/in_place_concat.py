"""Finds the values that are only put together from others, so that each part can be written where it belongs.

Such a whole is a concatenation, a reshape that takes a copy, or an `embed` and the `add_to_window`s after it if
their windows do not overlap, which is what the gradients of slices add up to. What those add meets zeros alone, so it
only needs `+ 0.0`, which turns -0.0 into 0.0 as the sum would.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ..ir.graph import Node, Region, Value
from ..ir.symbolic import Size
from ..ops import movement
from ..ops.gradients import add_to_window
from ..plan.views import View, dense_strides, dense_view, ordered_view

_MOST_WINDOWS = 64  # of a sum, which are compared in pairs. Any more are added in place, one by one.


@dataclass(eq=False)
class Whole:
    """`has_gaps` holds until the elements that belong to no part have been zeroed.

    A concatenation has the `windows` of its parts for as long as it may still choose its layout.
    """

    view: View
    has_gaps: bool = False
    parts: list[ConcatPart] = field(default_factory=list)
    windows: Sequence[movement.Window] = ()

    def follow(self, order: Sequence[int]) -> None:
        """Lays it out with its axes in this order, as its first part comes."""
        view = self.view
        fresh = ordered_view(dense_view, view.shape, view.dtype, order)
        self.view = replace(fresh, buffer=view.buffer)
        for part, window in zip(self.parts, self.windows):
            part.view = self.view.windowed(window)
        self.windows = ()


@dataclass(eq=False)
class ConcatPart:
    """One part of a whole: `view` is where `value` is to go, in its own shape."""

    value: Value
    view: View
    whole: Whole
    adds_zero: bool
    is_filled: bool = False


class InPlaceConcat:
    """`wholes` by their last node, and `parts_of` each value. The nodes in `absorbed` need no work of their own."""

    def __init__(self, region: Region, uses: Counter[Value], empty: Callable[..., View]) -> None:
        self.wholes: dict[Node, Whole] = {}
        self.absorbed: set[Node] = set()
        self.parts_of: dict[Value, list[ConcatPart]] = {}
        self._uses, self._fixed = uses, {node for node in region.nodes if not node.sizes}
        self._results = set(region.results)
        # For each sum, the `embed` and the `add_to_window`s that make it.
        self._sums: dict[Value, list[Node]] = {}
        for node in region.nodes:
            self._find_sum(node)
        for node in reversed(region.nodes):
            if node in self._fixed and node not in self.absorbed and self._is_whole(node):
                self._assemble(
                    node, Whole(empty(node.result.tensor_type.shape, node.result.tensor_type.dtype))
                )

    def _is_private(self, value: Value) -> bool:
        return self._uses[value] == 1 and value.producer in self._fixed

    def _find_sum(self, node: Node) -> None:
        if node.op is movement.embed and node in self._fixed:
            self._sums[node.result] = [node]
        elif node.op is add_to_window and node in self._fixed and self._is_private(base := node.inputs[0]):
            terms = self._sums.get(base, [])
            if 0 < len(terms) < _MOST_WINDOWS and all(_are_apart(term, node) for term in terms):
                self._sums[node.result] = [*terms, node]

    def _is_whole(self, node: Node) -> bool:
        if node.op is movement.reshape and self._is_private(source := node.inputs[0]):
            inner = source.producer
            if inner is not None and inner.op is movement.transpose:
                view = dense_view(inner.inputs[0].tensor_type.shape, source.tensor_type.dtype).transposed(
                    inner.attrs["perm"]
                )
                return view.reshaped(node.result.tensor_type.shape) is None
        return node.op is movement.concat or (bool(node.results) and node.result in self._sums)

    def _assemble(self, node: Node, whole: Whole) -> None:
        self.wholes[node], view, adds_zero = whole, whole.view, False
        if node.op is movement.reshape:
            shape = node.inputs[0].tensor_type.shape
            places = [(node.inputs[0], View(view.buffer, shape, dense_strides(shape)))]
        elif node.op is movement.concat:
            shapes, axis = [value.tensor_type.shape for value in node.inputs], node.attrs["axis"]
            windows = movement.part_windows(shapes, axis)
            places = [(value, view.windowed(window)) for value, window in zip(node.inputs, windows)]
        else:
            terms = self._sums[node.result]
            places = [(term.inputs[-1], view.windowed(term.attrs["window"])) for term in terms]
            whole.has_gaps = bool(sum(place.size for _, place in places) < view.size)
            adds_zero = view.dtype.differentiable
            self.absorbed.update(terms)
        self.absorbed.add(node)
        for at, (value, place) in enumerate(places):
            part = ConcatPart(*self._behind_views(value, place), whole, adds_zero and at > 0)
            whole.parts.append(part)
            self.parts_of.setdefault(part.value, []).append(part)
        is_plain = node.op is movement.concat and all(a.value is b for a, b in zip(whole.parts, node.inputs))
        if is_plain and node.result not in self._results:
            whole.windows = windows

    def _behind_views(self, value: Value, place: View) -> tuple[Value, View]:
        """What `value` is a rearrangement of, and the same place as that sees it."""
        while self._is_private(value) and (node := value.producer) is not None:
            if node.op is movement.transpose:
                place = place.transposed(movement.inverse_permutation(node.attrs["perm"]))
            elif node.op is movement.reshape and (
                inverse := place.reshaped(node.inputs[0].tensor_type.shape)
            ):
                place = inverse
            else:
                break
            self.absorbed.add(node)
            value = node.inputs[0]
        return value, place


def _are_apart(a: Node, b: Node) -> bool:
    return any(map(_never_meet, a.attrs["window"], b.attrs["window"]))


def _never_meet(first: movement.Span | Size, second: movement.Span | Size) -> bool:
    """For two entries of windows: they lie one after the other, or interleave as `[0::2]` and `[1::2]` do."""
    a, b = (entry if type(entry) is movement.Span else movement.Span(entry, 1) for entry in (first, second))
    (a_low, a_high), (b_low, b_high) = (sorted((s.start, s.start + (s.size - 1) * s.step)) for s in (a, b))
    return bool(a_high < b_low or b_high < a_low or (a.start - b.start) % math.gcd(a.step, b.step) != 0)
