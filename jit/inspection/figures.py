"""The shapes of a drawing, as SVG of a known size: cards of text, and frames around arranged figures."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from ..wording import printable
from .layout import Arrangement, Point, Wire
from .markup import Attribute, Markup, element, joined

CHARACTER, _LINE = 6.65, 15  # pixels, of the stylesheet's monospaced font for drawings
_PAD, _HEAD, _INSET = 9, 22, 14
_ARROW = 5

Span = tuple[str, str]  # a class of the stylesheet, and text


class Figure(NamedTuple):
    width: float
    height: float
    svg: Markup


class Row(NamedTuple):
    """A line of a card. `right` is set against the right edge."""

    spans: Sequence[Span]
    right: str = ""


def _columns(text: str) -> int:
    text = printable(text)
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _right_columns(row: Row) -> int:
    """With the gap before them."""
    return _columns(row.right) + 2 if row.right else 0


def _fitted(row: Row, most: int) -> Row:
    room, spans = max(most - _right_columns(row), most // 2), list[Span]()
    for kind, text in row.spans:
        text = printable(text)
        if _columns(text) > room:
            text = text[:room]
            while text and _columns(text) >= room:
                text = text[:-1]
            return Row([*spans, (kind, text + "…")], row.right)
        spans.append((kind, text))
        room -= _columns(text)
    return row


def _width(row: Row) -> float:
    return CHARACTER * (sum(_columns(text) for _, text in row.spans) + _right_columns(row))


def _text(row: Row, y: float, width: float) -> Markup:
    spans = [element(f"tspan.{kind}", text) if kind else text for kind, text in row.spans]
    right = element("text.right", row.right, x=width - _PAD, y=y) if row.right else None
    return joined([element("text", spans, x=_PAD, y=y), right])


def _moved(figure: Figure, x: float, y: float) -> Markup:
    return element("g", figure.svg, transform=f"translate({x:.1f} {y:.1f})")


def card(
    kind: str, head: Row | None, parts: Sequence[Sequence[Row]], most: int, **attributes: Attribute
) -> Figure:
    """A rule divides the `parts`. Rows are cut to `most` columns, and the tooltip has them whole."""
    everything = [row for rows in ([head] if head else [], *parts) for row in rows]
    width = max(_width(_fitted(row, most)) for row in everything) + 2 * _PAD
    content, y = [], 0.0
    if head is not None:
        content += [
            element("rect.head", width=width, height=_HEAD, rx=6),
            _text(_fitted(head, most), 15, width),
        ]
        y = _HEAD
    for at, rows in enumerate(filter(None, parts)):
        if at > 0:
            content.append(element("path.rule", d=f"M0 {y}h{width:.1f}"))
        content += [_text(_fitted(row, most), y + _LINE * (n + 1), width) for n, row in enumerate(rows)]
        y += _LINE * len(rows) + 8
    whole = [joined([*(text for _, text in row.spans), f"  {row.right}"]) for row in everything]
    is_cut = any(_fitted(row, most) is not row for row in everything)
    tooltip = element("title", joined(whole, "\n")) if is_cut else None
    body = element("rect.body", width=width, height=y, rx=6)
    return Figure(width, y, element(f"g.card.{kind}", tooltip, body, content, **attributes))


def _path(wire: Wire) -> str:
    *rest, (end_x, end_y) = wire.points
    points: list[Point] = [*rest, (end_x, end_y - _ARROW)]
    steps = [f"M{points[0][0]:.1f} {points[0][1]:.1f}"]
    for at, ((x0, y0), (x1, y1)) in enumerate(zip(points, points[1:])):
        middle = (y0 + y1) / 2
        is_straight = at % 2 == 0 or abs(x1 - x0) < 0.1
        steps.append(
            f"V{y1:.1f}" if is_straight else f"C{x0:.1f} {middle} {x1:.1f} {middle} {x1:.1f} {y1:.1f}"
        )
    return "".join(steps)


def wired(figures: Sequence[Figure], arrangement: Arrangement) -> Figure:
    """A figure is grouped with the wires that leave it, so that pointing at either marks them."""
    leaving: list[list[Wire]] = [[] for _ in figures]
    for wire in arrangement.wires:
        leaving[wire.source].append(wire)
    groups = []
    for figure, corner, wires in zip(figures, arrangement.corners, leaving):
        tips = "".join("M{:.1f} {:.1f}l-3.5 -6h7z".format(*wire.points[-1]) for wire in wires)
        lines = [element("path.wire", d="".join(map(_path, wires))), element("path.tip", d=tips)]
        groups.append(element("g.item", lines if wires else None, _moved(figure, *corner)))
    return Figure(arrangement.width, arrangement.height, joined(groups))


def frame(
    kind: str, head: Row, inside: Sequence[Figure], most_width: float, **attributes: Attribute
) -> Figure:
    """A titled box. What is inside stands side by side if that fits, or else one below the other."""
    side_by_side = sum(figure.width + _INSET for figure in inside) + _INSET
    is_row = side_by_side <= most_width
    needed = side_by_side if is_row else max(figure.width for figure in inside) + 2 * _INSET
    head = _fitted(head, int(max(needed, most_width * 0.7) / CHARACTER) - 3)
    width = max(needed, _width(head) + 2 * _PAD)
    x, top, bottom, content = (width - needed) / 2 + _INSET, _HEAD + _INSET * 0.75, float(_HEAD), []
    for figure in inside:
        content.append(_moved(figure, x if is_row else (width - figure.width) / 2, top))
        bottom = max(bottom, top + figure.height + _INSET)
        x, top = x + figure.width + _INSET, top if is_row else bottom
    shapes = [element("rect.body", width=width, height=bottom, rx=8), _text(head, 16, width)]
    return Figure(width, bottom, element(f"g.frame.{kind}", shapes, content, **attributes))
