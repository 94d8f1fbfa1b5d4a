"""`einsum` and `tensordot`: sums of products over labelled axes, as transposes and matrix products.

The order of the products depends on the labels alone, never on sizes, so a graph takes the same one.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from oarlock.runtime.ir.symbolic import Size, require
from oarlock.runtime.ops import movement, products, reductions
from oarlock.runtime.ops.elementwise import broadcast_shapes

from ...core.autocast import autocasts
from ...core.base import TensorBase
from ...core.dispatch import apply
from ...core.fusing import fused
from ..structure.arguments import dims_of, distinct_axes, flexible, integer, integers, type_of
from ..structure.diagonals import diagonal_of
from ..structure.shapes import expanded, permuted, reshaped
from .products import mismatch, same_dtype

if TYPE_CHECKING:
    from ...tensor import Tensor

# A letter; or a number, for an axis that the equation does not name.
Label = str | int


class _Term(NamedTuple):
    tensor: Tensor
    labels: Sequence[Label]

    def ordered(self, labels: Sequence[Label]) -> Tensor:
        return permuted(self.tensor, [self.labels.index(label) for label in labels])

    def sizes(self, labels: Sequence[Label]) -> tuple[Size, ...]:
        return tuple(self.tensor._dims[self.labels.index(label)] for label in labels)


def _without_repeats(term: _Term, error: Callable[[], Exception]) -> _Term:
    """Takes the diagonal wherever a term has a label twice."""
    x, labels = term
    for second, label in enumerate(labels):
        first = labels.index(label)
        if first < second:
            require(x._dims[first] == x._dims[second], error, standalone=True)
            rest = [other for at, other in enumerate(labels) if at not in (first, second)]
            return _without_repeats(_Term(diagonal_of(x, 0, first, second, "einsum"), [*rest, label]), error)
    return term


def _summed(term: _Term, needed: Collection[Label]) -> _Term:
    kept = [label for label in term.labels if label in needed]
    if len(kept) == len(term.labels):
        return term
    x = term.ordered([*kept, *(label for label in term.labels if label not in needed)])
    return _Term(apply(reductions.sum, x, axes=(len(kept), x.ndim), keep=False), kept)


def _multiplied(a: _Term, b: _Term, needed: Collection[Label], error: Callable[[], Exception]) -> _Term:
    """The product of two terms, summed over the labels that they share and that are not `needed`."""
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    lead, depth = (broadcast_shapes([a.sizes(shared), b.sizes(shared)], error) for shared in (batch, inner))
    height, width = a.sizes(rows), b.sizes(columns)
    left, right = a.ordered([*batch, *rows, *inner]), b.ordered([*batch, *inner, *columns])
    if inner:
        left = reshaped(expanded(left, lead + height + depth), (*lead, math.prod(height), math.prod(depth)))
        right = reshaped(expanded(right, lead + depth + width), (*lead, math.prod(depth), math.prod(width)))
        result = apply(movement.reshape, apply(products.matmul, left, right), shape=lead + height + width)
    else:
        left = reshaped(left, left._dims + (1,) * len(columns))
        result = left * reshaped(right, b.sizes(batch) + (1,) * len(rows) + width)
    return _Term(result, [*batch, *rows, *columns])


def _contracted(terms: list[_Term], output: Sequence[Label], error: Callable[[], Exception]) -> Tensor:
    def needed(others: Sequence[_Term]) -> set[Label]:
        return {*output, *(label for term in others for label in term.labels)}

    terms = [_without_repeats(term, error) for term in terms]
    result, *rest = [_summed(term, needed(terms[:at] + terms[at + 1 :])) for at, term in enumerate(terms)]
    while rest:
        # A term that shares no label would make an outer product, so it waits.
        linked = (at for at, term in enumerate(rest) if set(term.labels) & set(result.labels))
        result = _multiplied(result, rest.pop(next(linked, 0)), needed(rest), error)
    in_order = result.ordered(output)
    return in_order if len(terms) > 1 and in_order is result.tensor else apply(movement.copy, in_order)


_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def _labels(text: str, rank: int | None, unnamed: int, equation: str) -> list[Label]:
    """The labels of one side of a comma. The axes under `...` are numbered from the back, to broadcast."""
    parts = _TERM.fullmatch(text)
    if parts is None:
        raise ValueError(f"einsum: {text!r} in {equation!r} is not letters with at most one '...'")
    before, dots, after = parts.groups()
    count = unnamed if rank is None else rank - len(before + after)
    if count < 0 or (count and not dots):
        raise ValueError(
            f"einsum: {text!r} in {equation!r} does not label {len(before + after) + count} axes"
        )
    return [*before, *range(-count, 0), *after]


@autocasts("einsum")
@fused
def einsum(equation: str, *operands: Tensor) -> Tensor:
    """Sums products of the operands as an equation such as `"bij,bjk->bik"` says.

    Without `->`, the result has the axes under `...`, then the labels that occur once, in alphabetical order.
    """
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = tuple(operands[0])
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    texts = inputs.split(",")
    if len(texts) != len(operands):
        raise ValueError(f"einsum: {equation!r} names {len(texts)} operands, but {len(operands)} were given")
    terms = [
        _Term(x, _labels(text, len(dims_of(x, "einsum")), 0, equation)) for x, text in zip(operands, texts)
    ]
    for x in operands:
        same_dtype("einsum", operands[0], x)
    counts = Counter(label for term in terms for label in term.labels)
    if not arrow:
        result = "..." + "".join(
            sorted(k for k, count in counts.items() if isinstance(k, str) and count == 1)
        )
    output = _labels(result, None, sum(isinstance(label, int) for label in counts), equation)
    if len(set(output)) < len(output) or not counts.keys() >= set(output):
        raise ValueError(
            f"einsum: the result in {equation!r} must have distinct labels that the operands have"
        )
    error = lambda: ValueError(
        f"einsum: {equation!r} does not fit {', '.join(str(type_of(x)) for x in operands)}"
    )
    return _contracted(terms, output, error)


def _paired_axes(axes: Any, x_rank: int, y_rank: int) -> tuple[list[int], list[int]]:
    if isinstance(axes, TensorBase) and axes.ndim:
        axes = list(axes)  # type: ignore[call-overload]
    if not isinstance(axes, list | tuple):
        count = integer(axes, "tensordot")
        if not 0 <= count <= min(x_rank, y_rank):
            raise ValueError(f"tensordot: operands of {x_rank} and {y_rank} axes cannot contract {count}")
        return list(range(x_rank - count, x_rank)), list(range(count))
    nested = bool(axes) and (isinstance(axes[0], list | tuple) or getattr(axes[0], "ndim", 0) > 0)
    if nested and len(axes) > 2:
        raise ValueError(f"tensordot takes at most two lists of axes, not {axes}")
    left, right = (integers(side, "tensordot") for side in ((axes[0], axes[-1]) if nested else (axes, axes)))
    left, right = left + right[len(left) :], right + left[len(right) :]
    return distinct_axes(left, x_rank, "tensordot"), distinct_axes(right, y_rank, "tensordot")


@autocasts("matmul")
@flexible
def tensordot(x: Tensor, y: Tensor, axes: Any = 2, name: str | None = None) -> Tensor:
    """Sums products over the last `axes` axes of `x` and the first of `y`, or over listed axes.

    One list names the same axes of both. Of two lists, the shorter is filled up from the longer.
    """
    x_rank, y_rank = len(dims_of(x, "tensordot")), len(dims_of(y, "tensordot"))
    same_dtype("tensordot", x, y)
    left, right = _paired_axes(axes, x_rank, y_rank)
    y_labels = [left[right.index(at)] if at in right else x_rank + at for at in range(y_rank)]
    output = [label for label in (*range(x_rank), *y_labels) if label not in left]
    return _contracted(
        [_Term(x, range(x_rank)), _Term(y, y_labels)], output, lambda: mismatch("tensordot", x, y)
    )
