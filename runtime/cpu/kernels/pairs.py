"""Complex numbers in memory, where the two parts of each lie side by side, and as a vector for each part."""

from __future__ import annotations

from ...plan.complex_formulas import Pair
from ...plan.views import dot
from ..assembly import Index, Lanes, Pointer


def _for_both_parts(mask: Lanes | None, lanes: range) -> Lanes | None:
    return mask and mask.shuffle([lane for lane in lanes for _ in range(2)])


def load_pair(reals: Pointer, width: int, mask: Lanes | None, stride: Index) -> Pair[Lanes]:
    """As `Pointer.load`. `stride` counts complex numbers."""
    if type(stride) is int and stride in (1, -1):
        lanes = range(width)[::stride]
        both = (reals + (0 if stride == 1 else 2 - 2 * width)).load(2 * width, _for_both_parts(mask, lanes))
        return Pair(*(both.shuffle([2 * lane + part for lane in lanes]) for part in (0, 1)))
    return Pair(*((reals + part).load(width, mask, dot([stride], [2])) for part in (0, 1)))


def store_pair(reals: Pointer, value: Pair[Lanes], mask: Lanes | None, stride: Index) -> None:
    width = value.real.width
    if type(stride) is int and stride == 1:
        both = value.real.shuffle([lane + part for lane in range(width) for part in (0, width)], value.imag)
        reals.store(both, _for_both_parts(mask, range(width)))
    else:
        reals.store(value.real, mask, stride * 2)
        (reals + 1).store(value.imag, mask, stride * 2)
