"""Lists of unequal length, held end to end in one tensor beside the ascending number of each item's group.

So a batch needs no loop over its images or classes, and its size may stay open in a graph.
"""

from __future__ import annotations

from oarlock.eager import Tensor
from oarlock.eager.core.dispatch import apply, scalar
from oarlock.eager.functions.structure.arguments import dims_of, type_of
from oarlock.nn.functional.layouts import in_dtype
from oarlock.runtime.dtypes import int32, int64
from oarlock.runtime.ir.symbolic import Size, greatest, require
from oarlock.runtime.ops import indexed, movement, searching
from oarlock.runtime.ops.sources import iota
from oarlock.runtime.roles import Role

__role__ = Role.TENSOR_FUNCTIONS


def require_sizes(name: str, role: str, x: Tensor, *shape: Size | None) -> None:
    """None stands for any size."""
    dims = dims_of(x, name)
    wanted = ", ".join("any" if size is None else str(size) for size in shape)
    error = lambda: ValueError(f"{name}: {role} must have the shape [{wanted}], but is {type_of(x)}")
    require(len(dims) == len(shape), error)
    for size, other in zip(dims, shape):
        require(other is None or size == other, error, standalone=True)


def counting(*shape: Size) -> Tensor:
    return apply(iota, shape=shape)


def rows(x: Tensor, index: Tensor) -> Tensor:
    return indexed.take(x, index, axis=0)


def where_true(mask: Tensor) -> Tensor:
    return searching.nonzero(mask)


def largest(counts: Tensor, least: int) -> Size:
    """The greatest of these integers and `least`, as a size."""
    padded = movement.concat(counts.flatten(), scalar(least, int64).reshape([1]), axis=0)
    return greatest(padded.max()._number("max"), least)


def groups_of(counts: Tensor, total: Size) -> Tensor:
    """The group of each item, from the number of items in each group."""
    return searching.searchsorted(counts.cumsum(0), counting(total), right=True)


def images_of(name: str, role: str, counts: Tensor, total: Size) -> Tensor:
    """`groups_of` for the user's number of boxes in each image."""
    require_sizes(name, role, counts, None)
    if not counts.dtype.is_integer:
        raise TypeError(f"{name}: {role} must hold integers, but is {type_of(counts)}")
    counts = in_dtype(counts, int64)
    is_right = ((counts.sum() == total) & (counts >= 0).all())._number(name)
    error = lambda: ValueError(f"{name}: {role} must be counts that add up to the number of boxes")
    require(is_right, error, standalone=True)
    return groups_of(counts, total)


def counts_of(groups: Tensor, count: Size) -> Tensor:
    """The number of items in each of `count` groups, as int32."""
    starts, ends = (searching.searchsorted(groups, counting(count), right=right) for right in (False, True))
    return in_dtype(ends - starts, int32)


def ranks_in(groups: Tensor) -> Tensor:
    """Each item's place in its group."""
    return counting(*groups._dims) - searching.searchsorted(groups, groups, right=False)


def best_first(groups: Tensor, scores: Tensor, most: int) -> Tensor:
    """The order by group and then by falling score, cut to `most` items in each group unless that is negative.

    These `groups` may be in any order. Equal scores keep theirs.
    """
    order = searching.argsort(scores, axis=0, descending=True)
    order = rows(order, searching.argsort(rows(groups, order), axis=0, descending=False))
    return order if most < 0 else rows(order, where_true(ranks_in(rows(groups, order)) < most))
