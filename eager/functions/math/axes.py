"""Turns Paddle's `axis` arguments into the runs of neighbouring axes that the reduction ops take."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from oarlock.runtime.ir.symbolic import Size
from oarlock.runtime.ir.types import shape_text
from oarlock.runtime.ops import movement, reductions
from oarlock.runtime.ops.op import Op

from ...core.base import TensorBase
from ...core.dispatch import apply
from ..operands import checked

if TYPE_CHECKING:
    from ...tensor import Tensor

Axis: TypeAlias = "int | Sequence[int] | Tensor | None"


def one_axis(name: str, x: Tensor, axis: Any) -> int:
    """`axis` as a non-negative number. A 0-d tensor counts as having one axis."""
    rank = x.ndim or 1
    if type(axis) is not int:
        try:
            axis = operator.index(axis._number(name) if isinstance(axis, TensorBase) else axis)
        except TypeError:
            raise TypeError(f"{name}: an axis must be an integer, not {axis!r}") from None
    if not -rank <= axis < rank:
        raise ValueError(f"{name}: axis {axis} is out of range for the shape {shape_text(x._dims)}")
    return axis % rank


def either(name: str, axis: Any, dim: Any) -> Any:
    """The axis argument, which Paddle also takes under the name `dim`."""
    if dim is None:
        return axis
    if axis is not None:
        raise ValueError(f"{name}: give either axis or dim, not both")
    return dim


def chosen_axes(name: str, x: Tensor, axis: Axis) -> Sequence[int]:
    """The axes to reduce, ascending. None and an empty list mean all of them."""
    rank = checked(name, x).ndim
    if axis is None:
        return range(rank)
    if type(axis) is int and -rank <= axis < rank:
        return (axis % rank,)
    given: Any = axis.tolist() if getattr(axis, "ndim", 0) else axis  # type: ignore[union-attr]
    given = given if isinstance(given, list | tuple | range) else [given]
    axes = sorted(one_axis(name, x, entry) for entry in given)
    if len(set(axes)) < len(axes):
        raise ValueError(f"{name}: the axes {list(given)} name one axis twice")
    return axes if axes and rank else range(rank)


def _is_one_run(axes: Sequence[int]) -> bool:
    return not axes or axes[-1] - axes[0] < len(axes)


def reduce_runs(op: Op, x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    """Reduces each run of neighbouring axes in turn, the last run first."""
    if _is_one_run(axes):
        return apply(op, x, axes=(axes[0], axes[-1] + 1) if axes else (0, 0), keep=bool(keep))
    split = max(at for at in range(1, len(axes)) if axes[at] != axes[at - 1] + 1)
    return reduce_runs(op, reduce_runs(op, x, axes[split:], keep), axes[:split], keep)


def reduce_together(op: Op, x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    """Reduces all the axes in one op, for a gradient that depends on every element of the slice."""
    if _is_one_run(axes):
        return reduce_runs(op, x, axes, keep)
    others = [axis for axis in range(x.ndim) if axis not in axes]
    moved = apply(movement.transpose, x, perm=(*others, *axes))
    result = apply(op, moved, axes=(len(others), x.ndim), keep=False)
    if keep:
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x._dims))
        return apply(movement.copy, apply(movement.reshape, result, shape=shape))
    return result


def total(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    return reduce_runs(reductions.sum, x, axes, keep)


def count(x: Tensor, axes: Sequence[int]) -> Size:
    """How many elements go into each result."""
    dims = x._dims
    product: Size = 1
    for axis in axes:
        product = product * dims[axis]
    return product
