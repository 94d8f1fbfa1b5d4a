"""Spares the copy of a large input that a write to a part of it makes, where nothing needs the whole result.

A window of an updated input becomes a window of the input itself, updated where the two overlap. A `put` whose result
is unused becomes a check of its indices. It works outside branches and loops, and only on differentiated graphs.
"""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.runtime.devices import CPU
from oarlock.runtime.dtypes import int64
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.symbolic import Shape, Size, greatest, known, least, same, substitute
from oarlock.runtime.ops import arithmetic, indexed, movement, searching, sources
from oarlock.runtime.ops.movement import Span, Window
from oarlock.runtime.ops.op import Op

from .cloning import Cloner
from .dead_code import remove_dead_code

LEAST_ELEMENTS = 1 << 14  # fewer are copied in a few microseconds
_MOST_DEPTH, _MOST_READS = 64, 4096  # bounds on the updates in a row, and on the work of rewriting


def is_large(value: Value) -> bool:
    kind = value.tensor_type
    is_open = any(type(size) is not int for size in kind.shape)
    return kind.device is CPU and (is_open or known(kind.size >= LEAST_ELEMENTS))


def spare_copies(graph: Region) -> Region:
    """For a graph without dead code."""
    if not any(node.op in (movement.update, indexed.put) and is_large(node.result) for node in graph.nodes):
        return graph
    rewriter = _Rewriter(graph, _updated_inputs(graph))
    try:
        return remove_dead_code(rewriter.graph(graph)) if rewriter.has_work else graph
    except _TooMuch:
        return graph


class _TooMuch(Exception):
    """The rewritten graph would be much longer."""


def _updated_inputs(graph: Region) -> set[Value]:
    """The results of the windows and updates without gaps that start from a large input."""
    depths = dict.fromkeys(graph.params, 0)
    for node in graph.nodes:
        if node.op in (movement.window, movement.update) and is_large(source := node.inputs[0]):
            has_gaps = any(type(entry) is Span and not same(entry.step, 1) for entry in node.attrs["window"])
            depth = max(depths.get(value, 0) for value in node.inputs)
            if source in depths and depth < _MOST_DEPTH and not has_gaps:
                depths[node.result] = depth + (node.op is movement.update)
    return set(depths).difference(graph.params)


def _spans(window: Window) -> list[Span]:
    return [entry if type(entry) is Span else Span(entry, 1) for entry in window]


class _Rewriter(Cloner):
    """`partial` are the values of which only windows are needed, and `unused` the `put`s of which nothing is."""

    def __init__(self, graph: Region, updated: set[Value]) -> None:
        super().__init__(Builder())
        self.partial: set[Value] = set()
        self.unused: set[Node] = set()
        self.reads = 0
        whole = set(graph.results)
        for node in reversed(graph.nodes):
            needs_whole = not whole.isdisjoint(node.results)
            is_read = not self.partial.isdisjoint(node.results)
            if not updated.isdisjoint(node.results) and (node.op is movement.window or not needs_whole):
                if needs_whole or is_read:
                    self.partial.update(node.inputs)
            elif needs_whole or is_read or not isinstance(node.op, Op):
                whole.update(node.uses())
            elif node.op is indexed.put:
                self.unused.add(node)
                whole.add(node.inputs[1])
            elif not (node.op.view or node.op is movement.update):
                whole.update(node.uses())
        self.whole = whole
        self.partial = (self.partial & updated) - whole
        updates = [value for value in self.partial if value.producer and value.producer.op is movement.update]
        self.has_work = bool(updates or self.unused)

    def node(self, node: Node) -> None:
        if node in self.unused:
            self._check_indices(node)
        elif node.op is movement.window and node.result in self.whole and node.inputs[0] in self.partial:
            spans = _spans(self.attrs(node)["window"])
            self.value_map[node.result] = self._reshaped(
                self._read(node.inputs[0], spans), self._shape(node.result)
            )
        else:
            super().node(node)

    def _check_indices(self, node: Node) -> None:
        """The result stands for the base, so that what follows, which is dead too, has an operand."""
        base, index, _ = self.values(node.inputs)
        size = {"shape": (), "value": base.tensor_type.shape[node.attrs["axis"]], "dtype": int64}
        operands = [
            self.builder.apply(arithmetic.cast, [index], {"dtype": int64}),
            self.builder.apply(sources.full, [], size),
        ]
        self.builder.apply(searching.wrap_index, operands, {})
        self.value_map[node.result] = base

    def _shape(self, old: Value) -> Shape:
        return substitute(old.tensor_type.shape, self.value_map)

    def _reshaped(self, value: Value, shape: Sequence[Size]) -> Value:
        if len(shape) == value.tensor_type.rank:
            return value
        return self.builder.apply(movement.reshape, [value], {"shape": tuple(shape)})

    def _window(self, value: Value, spans: Sequence[Span]) -> Value:
        return self.builder.apply(movement.window, [value], {"window": tuple(spans)})

    def _read(self, old: Value, spans: Sequence[Span]) -> Value:
        """A window of what `old` has become, with a span for each axis."""
        self.reads += 1
        if self.reads > _MOST_READS:
            raise _TooMuch
        node = old.producer
        if node is None or old not in self.partial:
            return self._window(self.value_map[old], spans)
        window = self.attrs(node)["window"]
        if node.op is movement.update:
            return self._read_updated(node, window, spans)
        inner = iter(spans)
        own = [next(inner) if type(entry) is Span else Span(0, 1) for entry in window]
        outer = [Span(a.start + b.start, b.size) for a, b in zip(_spans(window), own)]
        return self._reshaped(self._read(node.inputs[0], outer), [span.size for span in spans])

    def _read_updated(self, node: Node, window: Window, spans: Sequence[Span]) -> Value:
        (base, new), written = node.inputs, _spans(window)
        common = list(map(_overlap, spans, written))
        if any(same(span.size, 0) for span in common):
            return self._read(base, spans)
        within = [Span(span.start - outer.start, span.size) for span, outer in zip(common, written)]
        piece = self._read(new, [span for span, entry in zip(within, window) if type(entry) is Span])
        if piece.tensor_type.rank < len(window):  # the read may miss a position, which leaves nothing
            sizes = [span.size if type(entry) is Span else 1 for span, entry in zip(common, window)]
            piece = self._window(self._reshaped(piece, sizes), [Span(0, span.size) for span in common])
        if all(same(span.size, read.size) for span, read in zip(common, spans)):
            return piece
        place = tuple(Span(span.start - read.start, span.size) for span, read in zip(common, spans))
        return self.builder.apply(movement.update, [self._read(base, spans), piece], {"window": place})


def _overlap(a: Span, b: Span) -> Span:
    """The start of an empty one may be anywhere."""
    start = greatest(a.start, b.start)
    return Span(start, greatest(least(a.start + a.size, b.start + b.size) - start, 0))
