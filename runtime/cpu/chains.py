"""Finds the launches that row tiling takes together, and the size of their tiles.

A tile is the same share of each launch's rows. It is safe because, in every buffer that the chain writes, each launch
keeps tile `i` to the same part `i`, unless no other launch of the chain touches that buffer. A few sizes are tried,
and the one that saves the most traffic is taken.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple, TypeGuard

from ..plan.loops import BLOCK
from ..plan.plan import Launch
from ..plan.splits import Split
from ..plan.views import Buffer, View, typical
from ..schedule.blocks import Step
from .target import this_machine

_LEAST_BYTES = 1 << 18  # of a result that may begin a chain
_LEAST_LOCAL_BYTES = 1 << 20
_MOST_WORK_PER_BYTE = 2.5  # of a member, on vectors of 64 bytes. With more, its arithmetic hides its traffic.
_TILE_BYTES = (1 << 17, 1 << 19)  # to try, for that result
_LEAST_TILE_BYTES = 1 << 12
_CACHE_BYTES = 1 << 19  # that one launch may touch in a tile, and the next still find close by
_LEAST_GAIN = 0.3  # from larger tiles, which only stay in the last cache
_MOST_PASSED = 32  # launches in a row that do not join
_LOOKAHEAD = 4  # launches whose rows suggest sizes


class Member(NamedTuple):
    launch: Launch
    units: int  # in one tile
    pitches: list[int]  # of its views


@dataclass
class Chain:
    """Stands for `length` steps. Those that move ahead or behind keep their order, and cross nothing they need.

    `private` has the buffers that may shrink to a tile, and how often they are used in all.
    """

    share: Fraction
    private: Mapping[Buffer, int]
    members: list[Member] = field(default_factory=list)
    ahead: list[Launch] = field(default_factory=list)
    behind: list[Launch] = field(default_factory=list)
    # For each buffer that it writes, a tile's elements, or 0.
    pitches: dict[Buffer, int] = field(default_factory=dict)
    _used: Counter[Buffer] = field(default_factory=Counter)
    _used_behind: set[Buffer] = field(default_factory=set)
    _written_behind: set[Buffer] = field(default_factory=set)

    @property
    def length(self) -> int:
        return len(self.members) + len(self.ahead) + len(self.behind)

    @property
    def local(self) -> set[Buffer]:
        return {
            buffer
            for buffer, pitch in self.pitches.items()
            if pitch and self._used[buffer] == self.private.get(buffer)
        }

    def grow(self, launches: Iterator[Launch]) -> None:
        kept = passed = 0, 0
        for launch in launches:
            touched, written = {view.buffer for view in launch.views}, _written(launch)
            must_wait = not (
                touched.isdisjoint(self._written_behind) and written.isdisjoint(self._used_behind)
            )
            if not must_wait and self._admit(launch, written):
                kept = len(self.ahead), len(self.behind)
            elif not self.members or sum(passed) - sum(kept) >= _MOST_PASSED:
                break
            elif (
                must_wait or any(b in self.pitches for b in touched) or any(b in self._used for b in written)
            ):
                self.behind.append(launch)
                self._used_behind |= touched
                self._written_behind |= written
            else:
                self.ahead.append(launch)
            passed = len(self.ahead), len(self.behind)
        del self.ahead[kept[0] :], self.behind[kept[1] :]

    def _admit(self, launch: Launch, written: set[Buffer]) -> bool:
        member = _member(launch, self.share)
        if member is None:
            return False
        new: dict[Buffer, int] = {}
        for view, pitch in zip(launch.views, member.pitches):
            if view.buffer in written and view.buffer not in self._used:
                new[view.buffer] = pitch if new.get(view.buffer, pitch) == pitch else 0
            elif view.buffer in written or view.buffer in self.pitches:
                if not 0 < pitch == self.pitches.get(view.buffer):
                    return False
        self.members.append(member)
        self.pitches |= new
        self._used.update(view.buffer for view in launch.views)
        return True

    def gain(self) -> float:
        """The bytes of traffic that it avoids, weighted by how well its tiles fit the cache; 0 if it is not worth it.

        All its other buffers are live at once, which costs more than it saves unless some do shrink.
        """
        local, seen, weighted = self.local, set[Buffer](), 0.0
        if sum(buffer.size * buffer.dtype.itemsize for buffer in local) < _LEAST_LOCAL_BYTES:
            return 0
        for launch, _, pitches in self.members:
            tiles = {view.buffer: pitch * view.dtype.itemsize for view, pitch in zip(launch.views, pitches)}
            # A buffer that is not local has to be fetched before it is written, and then written back.
            saved = (
                sum(size if b in seen else 2 * size * (b in local) for b, size in tiles.items()) / self.share
            )
            weighted += saved * max(min(_CACHE_BYTES / max(sum(tiles.values()), 1), 1), _LEAST_GAIN)
            seen.update(tiles)
        return weighted

    def overlays(self) -> Iterator[tuple[Buffer, Buffer]]:
        """The members' own, where the old buffer is read only tile by tile, and by no later member."""
        pitches: dict[Buffer, set[int]] = {}
        seen, local = Counter[Buffer](), self.local
        for launch, _, walked in self.members:
            fresh = {view.buffer for view in launch.views} - seen.keys() - local
            for view, pitch in zip(launch.views, walked):
                pitches.setdefault(view.buffer, set()).add(pitch)
                seen[view.buffer] += 1
            for new, old in launch.overlays:
                is_spent = old not in self.pitches and seen[old] == self._used[old]
                if (
                    new in fresh
                    and is_spent
                    and self.pitches.get(new)
                    and pitches[old] == {self.pitches[new]}
                ):
                    yield new, old


def _written(launch: Launch) -> set[Buffer]:
    return {launch.views[at].buffer for at in launch.outputs}


def _bytes(view: View) -> int:
    return typical((view.buffer.size,))[0] * view.dtype.itemsize


def _is_movable(step: Step) -> TypeGuard[Launch]:
    if type(step) is not Launch or not step.outputs:
        return False
    return all(
        type(number) is int for number in (step.units, *step.sizes, *(view.offset for view in step.views))
    )


def _member(launch: Launch, share: Fraction) -> Member | None:
    most_work = _MOST_WORK_PER_BYTE * 64 / this_machine().vector_bytes * sum(map(_bytes, launch.views))
    if launch.split is None or launch.work > most_work:
        return None
    positions, rest = divmod(launch.split.extent * share.numerator, share.denominator)
    if rest:
        return None
    if not launch.split.groups(positions) and launch.for_tiles_of:
        launch = launch.for_tiles_of(positions) or launch
    assert launch.split is not None
    groups = launch.split.groups(positions)
    return Member(launch, groups * int(launch.split.group), launch.split.pitches(groups)) if groups else None


def _shares(split: Split, size: int) -> Iterator[Fraction]:
    """Of the rows, for a result of `size` bytes. A tile of a `BLOCK` of rows suits the sums down them."""
    yield Fraction(BLOCK, split.extent)
    line, sizes = int(split.rows[-1]), [max(split.extent * tile // size, 1) for tile in _TILE_BYTES]
    yield from (Fraction(1 << rows.bit_length() - 1, split.extent) for rows in sizes)
    if len(split.rows) > 1 and line & line - 1:  # a tile must not cross from one matrix into the next
        parts = [rows for rows in range(min(sizes[-1], line), sizes[0] // 2, -1) if line % rows == 0]
        parts.sort(key=lambda rows: -math.gcd(rows, 8))  # which suit the tiles of a product
        wholes = [rows - rows % line for rows in sizes if rows > line]
        yield from (Fraction(rows, split.extent) for rows in (*parts[:2], *wholes))


def best_chain(
    steps: Sequence[Step], start: int, private: Mapping[Buffer, int], least_tiles: int
) -> Chain | None:
    """One that begins at `start`, if any is worth it."""
    first = steps[start]
    if not _is_movable(first) or first.split is None:
        return None
    size = max(map(_bytes, first.views))
    if size < _LEAST_BYTES:
        return None

    def launches() -> Iterator[Launch]:
        for at in range(start, len(steps)):
            if not _is_movable(step := steps[at]):
                return
            yield step

    splits = [launch.split for launch in itertools.islice(launches(), _LOOKAHEAD) if launch.split]
    best, most = None, 0.0
    for share in sorted({share for split in splits for share in _shares(split, size)}, reverse=True):
        if share * (least_tiles - 1) < 1 and share * size >= _LEAST_TILE_BYTES:
            chain = Chain(share, private)
            chain.grow(launches())
            if (gain := chain.gain()) > most:
                best, most = chain, gain
    return best
