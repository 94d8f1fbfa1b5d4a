"""Places boxes in rows and routes the wires between them. It knows nothing of what they stand for.

Boxes keep their order from row to row, so a drawing reads downwards in the order of the program. A wire that passes
a row has a lane there, which it shares with the other wires from its box.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

Point = tuple[float, float]

MOST_ROWS_PASSED = 16  # by a wire; a longer one is left out
_MOST_LANES = 10  # in one row
_BOX_GAP, _LANE_GAP, _ROW_GAP, _PORT_GAP = 22, 11, 30, 14
_ORDERING_SWEEPS, _ALIGNING_SWEEPS = 6, 5
_LANE_WEIGHT = 0.02  # against a box's 1: a wire gives way


class Wire(NamedTuple):
    """Its points alternate: it runs straight down to each odd one, and bends between rows to each even one."""

    source: int
    points: list[Point]


class Arrangement(NamedTuple):
    width: float
    height: float
    corners: list[Point]
    wires: list[Wire]
    left_out: int


@dataclass(eq=False)
class _Spot:
    """A box or, without a width, a lane."""

    row: int
    width: float = 0
    centre: float = 0
    above: list[_Spot] = field(default_factory=list)
    below: list[_Spot] = field(default_factory=list)


def _in_rows(sizes: Sequence[Point], sources: Sequence[Sequence[int]], most_width: float) -> list[_Spot]:
    spots: list[_Spot] = []
    row, used = 0, 0.0
    for (width, _), own in zip(sizes, sources):
        if used and (used + width > most_width or any(spots[source].row == row for source in own)):
            row, used = row + 1, 0
        spots.append(_Spot(row, width))
        used += width + _BOX_GAP
    return spots


def _routes(
    boxes: list[_Spot], sources: Sequence[Sequence[int]], rows: list[list[_Spot]]
) -> dict[tuple[int, int], list[_Spot]]:
    """The spots that each wire goes through. The shortest wires get their lanes first."""
    lanes: list[dict[int, _Spot]] = [{} for _ in rows]
    pairs = [(source, target) for target, own in enumerate(sources) for source in own]
    routes = {}
    for source, target in sorted(pairs, key=lambda pair: boxes[pair[1]].row - boxes[pair[0]].row):
        passed = range(boxes[source].row + 1, boxes[target].row)
        if len(passed) > MOST_ROWS_PASSED or any(
            source not in lanes[row] and len(lanes[row]) == _MOST_LANES for row in passed
        ):
            continue
        for row in passed:
            if source not in lanes[row]:
                lanes[row][source] = _Spot(row)
                rows[row].append(lanes[row][source])
        route = routes[source, target] = [
            boxes[source],
            *(lanes[row][source] for row in passed),
            boxes[target],
        ]
        for upper, lower in zip(route, route[1:]):
            if lower not in upper.below:
                upper.below.append(lower)
                lower.above.append(upper)
    return routes


def _settle(row: list[_Spot], wishes: list[float], half_width: float) -> None:
    """Moves each spot as near to its wish as their order and the margins allow: pooling adjacent violators."""
    offsets = [0.0]
    for left, right in zip(row, row[1:]):
        gap = _BOX_GAP if left.width and right.width else _LANE_GAP
        offsets.append(offsets[-1] + (left.width + right.width) / 2 + gap)
    # The position, the weight and the count of each run that touches.
    pools: list[tuple[float, float, int]] = []
    for spot, wish, offset in zip(row, wishes, offsets):
        weight, count = 1.0 if spot.width else _LANE_WEIGHT, 1
        position = wish - offset
        while pools and pools[-1][0] > position:
            other, other_weight, other_count = pools.pop()
            position = (position * weight + other * other_weight) / (weight + other_weight)
            weight, count = weight + other_weight, count + other_count
        pools.append((position, weight, count))
    least, most = row[0].width / 2 - half_width, half_width - row[-1].width / 2 - offsets[-1]
    positions = [max(least, min(most, position)) for position, _, count in pools for _ in range(count)]
    for spot, position, offset in zip(row, positions, offsets):
        spot.centre = position + offset


def _wish(spot: _Spot, neighbours: list[_Spot]) -> float:
    return statistics.fmean(other.centre for other in neighbours) if neighbours else spot.centre


def _place(rows: list[list[_Spot]]) -> None:
    widest = max(sum(spot.width + (_BOX_GAP if spot.width else _LANE_GAP) for spot in row) for row in rows)
    for sweep in range(_ORDERING_SWEEPS):
        for row in reversed(rows) if sweep % 2 else rows:
            wishes = {spot: _wish(spot, spot.below if sweep % 2 else spot.above) for spot in row}
            row.sort(key=wishes.__getitem__)
            _settle(row, [wishes[spot] for spot in row], widest / 2)
    for row in rows:
        _settle(row, [0] * len(row), widest / 2)
    for sweep in range(_ALIGNING_SWEEPS):
        for row in reversed(rows) if sweep % 2 else rows:
            near = [[o for o in spot.above + spot.below if o.width or not spot.width] for spot in row]
            _settle(row, list(map(_wish, row, near)), widest / 2)


def _straighten(rows: list[list[_Spot]], chains: list[list[_Spot]]) -> None:
    """Gives the lanes of each wire one position for as many rows as the spots beside them allow."""
    beside = {spot: pair for row in rows for spot, *pair in zip(row, [None, *row], [*row[1:], None])}

    def finish(run: list[_Spot], least: float, most: float) -> None:
        middle = min(max(statistics.median(lane.centre for lane in run), least), most)
        for lane in run:
            lane.centre = middle

    for chain in sorted(chains, key=len, reverse=True) * 3:
        run, least, most = list[_Spot](), -math.inf, math.inf
        for lane in chain:
            left, right = beside[lane]
            low = left.centre + left.width / 2 + _LANE_GAP if left else -math.inf
            high = right.centre - right.width / 2 - _LANE_GAP if right else math.inf
            if run and max(least, low) > min(most, high) + 0.01:
                finish(run, least, most)
                run, least, most = [], low, high
            run, least, most = [*run, lane], max(least, low), min(most, high)
        finish(run, least, most)


def _ports(box: _Spot) -> dict[_Spot, float]:
    """Where the wires from the row above enter a box: in their order, apart, and as straight as can be."""
    above = sorted(box.above, key=lambda spot: spot.centre)
    reach = max(box.width / 2 - _PORT_GAP, 0)
    gap = min(_PORT_GAP, 2 * reach / max(len(above), 1))
    ports, least = {}, box.centre - reach
    for at, spot in enumerate(above):
        ports[spot] = min(max(spot.centre, least), box.centre + reach - gap * (len(above) - 1 - at))
        least = ports[spot] + gap
    return ports


def arrange(sizes: Sequence[Point], sources: Sequence[Sequence[int]], most_width: float) -> Arrangement:
    """`sources` has, for each box, the earlier boxes from which a wire leads to it."""
    if not sizes:
        return Arrangement(0, 0, [], [], 0)
    boxes = _in_rows(sizes, sources, most_width)
    rows: list[list[_Spot]] = [[] for _ in range(boxes[-1].row + 1)]
    heights = [0.0] * len(rows)
    for box, (_, height) in zip(boxes, sizes):
        rows[box.row].append(box)
        heights[box.row] = max(heights[box.row], height)
    routes = _routes(boxes, sources, rows)
    _place(rows)
    _straighten(
        rows, list({source: route[1:-1] for (source, _), route in routes.items() if route[2:]}.values())
    )
    left = min(row[0].centre - row[0].width / 2 for row in rows)
    for spot in (spot for row in rows for spot in row):
        spot.centre -= left
    tops = [0.0]
    for height in heights:
        tops.append(tops[-1] + height + _ROW_GAP)
    ports, wires = [_ports(box) for box in boxes], []
    for (source, target), (first, *lanes, last) in routes.items():
        points = [(first.centre, tops[first.row] + sizes[source][1])]
        points.append((first.centre, tops[first.row] + heights[first.row]))
        for lane in lanes:
            points += [(lane.centre, tops[lane.row]), (lane.centre, tops[lane.row] + heights[lane.row])]
        wires.append(Wire(source, [*points, (ports[target][[first, *lanes][-1]], tops[last.row])]))
    return Arrangement(
        max(row[-1].centre + row[-1].width / 2 for row in rows),
        tops[-1] - _ROW_GAP,
        [(box.centre - box.width / 2, tops[box.row]) for box in boxes],
        wires,
        sum(map(len, sources)) - len(wires),
    )
