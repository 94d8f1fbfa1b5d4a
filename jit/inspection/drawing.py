"""Draws a program as it runs: a card for each kernel and host-level step, a frame for each stretch, branch and loop.

Every operand is named on its card, so a wire that is left out loses nothing.
"""

from __future__ import annotations

import functools
import itertools
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Location, Node, Region, Value
from oarlock.runtime.ir.types import ACCUMULATOR, ListType, TensorType

from ..wording import counted, cut, place, places, source_line
from .figures import Figure, Row, Span, card, frame, wired
from .kernels import Kernel, is_backward, lines_of, title
from .layout import arrange
from .listing import ValueNames, is_constant, region_titles
from .markup import Markup, element
from .outline import Hosted, Native, OutlineStep

MOST_CARDS, MOST_DEPTH = 1000, 6
_WIDTH, _MARGIN, _NESTING = 1080, 12, 32  # pixels; each frame takes `_NESTING` from the width inside it
_COLUMNS, _MOST_ROWS, _MOST_LINES, _MOST_INPUTS, _MOST_LISTED, _LONGEST_NAME = 66, 10, 3, 8, 6, 22


class _Item(NamedTuple):
    """A figure that is made only if there is room for it."""

    draw: Callable[[], Figure]
    defines: Sequence[Value] = ()
    uses: Sequence[Value] = ()


class Drawing(NamedTuple):
    svg: Markup
    kernels: set[Kernel]  # those that have a card
    skipped_steps: int
    closed_frames: int
    skipped_wires: int


def _defined(nodes: Iterable[Node]) -> list[Value]:
    return [value for node in nodes for value in node.results]


def _used(nodes: Iterable[Node]) -> list[Value]:
    return [value for node in nodes for value in (node.uses() if node.regions else node.inputs)]


def _shortened(name: str) -> str:
    """`self.layers[3].attention.query.weight` becomes `…[3]…query.weight`."""
    name = name.removeprefix("self.")
    start, *ends = name.rsplit(".", 2)
    if len(name) <= _LONGEST_NAME or len(ends) < 2:
        return name
    indices = "".join(re.findall(r"\[\d+\]", start))
    prefix = f"…{indices}…" if indices else "…"
    return prefix + ".".join(ends)


def _is_accumulator(value: Value) -> bool:
    return (value.type.item if type(value.type) is ListType else value.type) is ACCUMULATOR


def _is_drawn(node: Node) -> bool:
    """Constants are written where they are used. Placeholders, and the accumulators for gradient sums, are left out."""
    if is_constant(node) or node.op in (ins.UNDEFINED, ins.LIST_NEW, ins.ACCUMULATOR_ADDRESS):
        return False
    return bool(node.regions) or not any(map(_is_accumulator, node.results))


def _groups(region: Region, kernels: Mapping[Node, Kernel]) -> list[tuple[Kernel | None, list[Node]]]:
    """The nodes of each card. One that needs no kernel, such as a view, joins the first kernel that uses it."""
    nodes = [node for node in region.nodes if _is_drawn(node) or node in kernels]
    order = {node: at for at, node in enumerate(nodes)}
    homes: dict[Node, Node] = {}  # the last node of each one's card
    first_user: dict[Value, Node] = {}
    for node in reversed(nodes):
        users = [first_user[value] for value in node.results if value in first_user]
        user = min(users, key=order.__getitem__, default=node)
        if node.regions:
            home = node
        else:
            home = kernels[node].nodes[-1] if node in kernels else user if user in kernels else node
        homes[node] = home = home if home in order and (home is node or not home.regions) else node
        for value in node.uses():
            first_user[value] = min(first_user.get(value, home), home, key=order.__getitem__)
    members: dict[Node, list[Node]] = {node: [] for node in nodes if homes[node] is node}
    for node in nodes:
        members[homes[node]].append(node)
    groups: list[tuple[Kernel | None, list[Node]]] = []
    for last, group in members.items():
        is_plain = lambda node: node not in kernels and not node.regions
        if groups and is_plain(last) and is_plain(groups[-1][1][-1]):
            groups[-1][1].extend(group)
        else:
            groups.append((kernels.get(last), group))
    return groups


class _Artist:
    def __init__(self, names: ValueNames) -> None:
        self.names = names
        self.kernels: set[Kernel] = set()
        self._last_lines: list[Location] = []
        self.cards = self.skipped_steps = self.closed_frames = self.skipped_wires = 0

    # Rows

    def _operands(self, values: Sequence[Value]) -> list[Span]:
        spans: list[Span] = []
        for value in values[:_MOST_LISTED]:
            name, is_given = self.names.operand(value), self.names.original(value) in self.names.given
            spans += [("", ", "), ("given" if is_given else "", _shortened(name))]
        if len(values) > _MOST_LISTED:
            spans.append(("faint", f" and {len(values) - _MOST_LISTED} more"))
        return spans[1:]

    def _row(self, node: Node, is_faint: bool = False) -> Row:
        name, _, attrs = self.names.call(node)
        rest = [f"{key}={item}" for key, item in attrs.items() if key not in ("shape", "dtype")]
        spans = [*self._operands(node.results), ("", " = ")] if node.results else []
        spans += [("faint" if is_faint else "op", name), ("", "("), *self._operands(node.inputs)]
        if rest:
            comma = ", " if node.inputs else ""
            spans.append(("faint", comma + ", ".join(rest)))
        return Row([*spans, ("", ")")], self.names.type(node.result) if node.results else "")

    def _rows(self, nodes: Sequence[Node], working: Iterable[Node]) -> list[Row]:
        own = set(working)
        if len(nodes) <= _MOST_ROWS:
            return [self._row(node, node not in own) for node in nodes]
        gap = Row([("faint", f"… {len(nodes) - _MOST_ROWS + 1} more")])
        return [*self._rows(nodes[: _MOST_ROWS - 3], own), gap, *self._rows(nodes[-2:], own)]

    @staticmethod
    def _line(location: Location | None) -> list[Span]:
        return [("place", f"{place(location)} "), ("source", source_line(location))] if location else []

    def _lines(self, nodes: Sequence[Node]) -> list[Row]:
        """Their text is given once for a run of cards that have the same ones."""
        lines, last = lines_of(nodes), self._last_lines
        self._last_lines = lines[:_MOST_LINES]
        if set(lines) <= set(last):
            return []
        rows = [Row(self._line(line)) for line in lines[:_MOST_LINES]]
        if len(lines) > _MOST_LINES:
            rows.append(Row([("faint", f"… {counted(len(lines) - _MOST_LINES, 'more line')}")]))
        return rows

    # Cards

    def _kernel(self, kernel: Kernel, nodes: Sequence[Node]) -> Figure:
        self.kernels.add(kernel)
        is_gradient = all(map(is_backward, kernel.nodes))
        head = Row([("label", f"{kernel.label} "), ("op", title(kernel.nodes))])
        parts = self._rows(nodes, kernel.nodes), self._lines(kernel.nodes)
        head = head if parts[1] else head._replace(right=cut(places(lines_of(kernel.nodes)), _LONGEST_NAME))
        return card("gradient" if is_gradient else "kernel", head, parts, _COLUMNS, id=kernel.label)

    def _plain(self, nodes: Sequence[Node]) -> Figure:
        return card("plain", None, [self._rows(nodes, ())], _COLUMNS)

    def _hosted(self, nodes: Sequence[Node], reason: str) -> Figure:
        head = Row([("label", "host "), ("op", "+".join(self.names.call(node)[0] for node in nodes))])
        why = [Row([("reason", line)]) for line in textwrap.wrap(reason, _COLUMNS - 6)]
        return card("host", head, [self._rows(nodes, nodes), why, self._lines(nodes)], _COLUMNS)

    def _port(self, word: str, values: Sequence[Value]) -> Figure:
        values = [value for value in values if not _is_accumulator(value)]
        kind = self.names.type(values[0]) if len(values) == 1 else ""
        return card("port", None, [[Row([("faint", f"{word} "), *self._operands(values)], kind)]], _COLUMNS)

    def _end(self, word: str, values: Sequence[Value]) -> list[_Item]:
        values = [value for value in dict.fromkeys(values) if not _is_accumulator(value)]
        wired_to = values if len(values) <= _MOST_LISTED else values[:1]
        return [_Item(lambda: self._port(word, values), (), wired_to)] if values else []

    # Frames

    def _control(
        self,
        node: Node,
        kind: str,
        inside: Callable[[int], list[_Item]],
        depth: int,
        copies: Kernel | None = None,
    ) -> Figure:
        is_loop = node.op is ins.LOOP
        word = [("op", "loop while " if is_loop else "if ")]
        if kind == "host":
            word.insert(0, ("label", "host "))
        head = Row([*word, *self._operands(node.inputs[:1]), ("", "  "), *self._line(node.location)])
        self._last_lines, anchor = [], copies.label if copies else None
        if copies is not None:
            self.kernels.add(copies)
            head = head._replace(right=f"{copies.label} copies operands")
        if depth >= MOST_DEPTH:
            self.closed_frames += 1
            count = sum(1 for region in node.regions for _ in region.walk())
            return card(
                "plain",
                head,
                [[Row([("faint", f"{counted(count, 'node')}, not drawn")])]],
                _COLUMNS,
                id=anchor,
            )
        sides = []
        for at, (region, name) in enumerate(zip(node.regions, region_titles(node))):
            items = []
            if region.params:
                items.append(_Item(functools.partial(self._port, "each turn:", region.params), region.params))
            items += inside(at)
            items += self._end("next test and turn:" if is_loop else "gives", region.results)
            if is_loop:
                sides.append(self.arranged(items, depth + 1))
            elif items:
                sides.append(frame("side", Row([("faint", name)]), [self.arranged(items, depth + 1)], _WIDTH))
        return frame(f"control.{kind}", head, sides, _WIDTH - _NESTING * depth, id=anchor)

    def region(self, region: Region, kernels: Mapping[Node, Kernel], depth: int) -> list[_Item]:
        def item(kernel: Kernel | None, nodes: list[Node]) -> _Item:
            if regions := nodes[-1].regions:
                inside = lambda at: self.region(regions[at], kernels, depth + 1)
                draw = functools.partial(self._control, nodes[-1], "native", inside, depth, kernel)
            else:
                draw = (
                    functools.partial(self._kernel, kernel, nodes)
                    if kernel
                    else functools.partial(self._plain, nodes)
                )
            return _Item(draw, _defined(nodes), _used(nodes))

        return list(itertools.starmap(item, _groups(region, kernels)))

    def inside_of(self, native: Native, depth: int) -> list[_Item]:
        kernels = {node: kernel for kernel in native.kernels for node in kernel.nodes}
        return self.region(native.graph, kernels, depth)

    def _native(self, native: Native, depth: int) -> Figure:
        head = Row(
            [("op", native.title), ("faint", f"  one native call, {counted(len(native.kernels), 'kernel')}")]
        )
        return frame("stretch", head, [self.arranged(self.inside_of(native, depth + 1), depth + 1)], _WIDTH)

    def steps(self, steps: Sequence[OutlineStep], depth: int) -> list[_Item]:
        def alike(step: OutlineStep) -> object:
            return step if isinstance(step, Native) or step.regions else (step.reason, step.node.location)

        def item(first: OutlineStep, *rest: Hosted) -> _Item:
            if isinstance(first, Native):
                return _Item(
                    lambda: self._native(first, depth), _defined(first.graph.nodes), first.graph.params
                )
            nodes = [step.node for step in (first, *rest)]
            inside = lambda at: self.steps(first.regions[at], depth + 1)
            control = lambda: self._control(first.node, "host", inside, depth)
            draw = control if first.regions else lambda: self._hosted(nodes, first.reason)
            return _Item(draw, _defined(nodes), _used(nodes))

        shown = [step for step in steps if isinstance(step, Native) or not is_constant(step.node)]
        return [item(*group) for _, group in itertools.groupby(shown, alike)]  # type: ignore[arg-type]

    def with_ends(self, items: list[_Item], results: Sequence[Value]) -> list[_Item]:
        """Gives a card to each of the first few tensors that come in by a name of their own, ahead of its first use."""
        names, seen, whole = self.names, set[Value](), []
        for item in items:
            for value in map(names.original, item.uses):
                is_input = type(value.type) is TensorType and value.producer is None
                if is_input and value not in seen and len(seen) < _MOST_INPUTS and names.is_short(value):
                    seen.add(value)
                    whole.append(_Item(functools.partial(self._port, "input", [value]), [value]))
            whole.append(item)
        return whole + self._end("results:", results)

    def arranged(self, items: Sequence[_Item], depth: int) -> Figure:
        figures, sources, makers = [], list[list[int]](), dict[Value, int]()
        for at, item in enumerate(items):
            if self.cards >= MOST_CARDS:
                self.skipped_steps += len(items) - at
                row = Row([("faint", f"… {counted(len(items) - at, 'more step')}, not drawn")])
                figures.append(card("plain", None, [[row]], _COLUMNS))
                sources.append([at - 1] if at > 0 else [])
                break
            self.cards += 1
            figures.append(item.draw())
            used = map(self.names.original, item.uses)
            sources.append(list(dict.fromkeys(makers[value] for value in used if value in makers)))
            makers.update((self.names.original(value), at) for value in item.defines)
        arrangement = arrange([figure[:2] for figure in figures], sources, _WIDTH - _NESTING * depth)
        self.skipped_wires += arrangement.left_out
        return wired(figures, arrangement)


def draw(passes: Sequence[tuple[Sequence[OutlineStep], Sequence[Value]]], names: ValueNames) -> list[Drawing]:
    """A drawing of each list of steps, with its results. A stretch that is alone needs no frame."""
    drawings = []
    for steps, results in passes:
        artist = _Artist(names)
        alone = steps[0] if len(steps) == 1 and isinstance(steps[0], Native) else None
        items = artist.inside_of(alone, 0) if alone else artist.steps(steps, 0)
        figure = artist.arranged(artist.with_ends(items, results), 0)
        width, height = round(figure.width + 2 * _MARGIN), round(figure.height + 2 * _MARGIN)
        box = f"{-_MARGIN} {-_MARGIN} {width} {height}"
        svg = element("svg", figure.svg, width=width, height=height, viewBox=box, aria_label="The graph")
        drawings.append(
            Drawing(svg, artist.kernels, artist.skipped_steps, artist.closed_frames, artist.skipped_wires)
        )
    return drawings
