"""Where the operands of a `pack` lie in its result."""

from __future__ import annotations

import math
from collections.abc import Iterable

from ..dtypes import uint8
from ..memory import ALIGNMENT
from .symbolic import fixed_shape
from .types import TensorType


def bytes_of(kind: TensorType) -> int:
    return math.prod(fixed_shape(kind.shape)) * kind.dtype.itemsize


def pack_layout(kinds: Iterable[TensorType]) -> tuple[list[int], TensorType]:
    """The offset of each tensor in bytes, and the type of the whole. No vector straddles two cache lines."""
    offsets, end = [], 0
    for kind in kinds:
        size = bytes_of(kind)
        end += -end % (ALIGNMENT if size >= ALIGNMENT else 16)
        offsets.append(end)
        end += size
    return offsets, TensorType((end,), uint8)
