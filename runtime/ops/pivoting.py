"""The LU factorisation, and the two ways to write its order of rows.

An *order* lists the row that each row came from. *Pivots* are LAPACK's form: the row, counted from 1, that each row
in turn was exchanged with.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import ModuleType

import numpy as np

from ..devices import Array
from ..dtypes import int64
from ..ir.symbolic import least
from ..ir.types import TensorType
from .arithmetic import scalar
from .indexed import put
from .matrices import adjoint, block, matrices, regular
from .movement import Span, concat, embed, reshape, whole, zeros
from .op import MultiOp, Op, Operand
from .products import matmul
from .samples import Maker, Sample, fixed
from .solvers import triangular_solve
from .sources import iota
from .triangles import triangle


def _exchange(lines: Array, at: int, others: Array) -> None:
    """In each item of a batch, swaps entry `at` with the entry that `others` names."""
    items = np.arange(len(lines))
    lines[items, others], lines[:, at] = lines[:, at].copy(), lines[items, others]


def _in_order(count: int, size: int) -> Array:
    return np.tile(np.arange(size, dtype=np.int64), (count, 1))


def _lu(xp: ModuleType, x: Array) -> tuple[Array, Array]:
    """Column by column, since NumPy has no LU. The pivot of complex numbers is chosen as in LAPACK."""
    *lead, rows, columns = x.shape
    a, order = x.copy().reshape(math.prod(lead), rows, columns), _in_order(math.prod(lead), rows)
    for at in range(min(rows, columns)):
        chosen = at + (abs(a[:, at:, at].real) + abs(a[:, at:, at].imag)).argmax(1)
        _exchange(a, at, chosen)
        _exchange(order, at, chosen)
        pivot = a[:, at, at, None]
        a[:, at + 1 :, at] /= np.where(pivot == 0, 1, pivot)
        a[:, at + 1 :, at + 1 :] -= a[:, at + 1 :, at, None] * a[:, None, at, at + 1 :]
    return a.reshape(x.shape), order.reshape(*lead, rows)


def _over_lower(factors: Operand, right: Operand) -> Operand:
    """`inverse(adjoint(L)) @ right`."""
    return triangular_solve(adjoint(factors), right, upper=True, unit=True)


def _over_upper(left: Operand, factors: Operand) -> Operand:
    """`left @ inverse(adjoint(U))`."""
    return adjoint(triangular_solve(factors, adjoint(left), upper=True, unit=False))


def _lu_vjp(grads: Sequence[Operand], outs: Sequence[Operand]) -> Operand:
    """The leading square is factorised by itself. What lies beside or below it is solved for with its factors."""
    (factors, order), grad = outs, grads[0]
    *lead, rows, columns = shape = factors._dims
    size, axis = least(rows, columns), len(lead)
    first, right, down = Span(0, size), Span(size, columns - size), Span(size, rows - size)
    square, d_square = block(factors, first, first), block(grad, first, first)
    d_beside = _over_lower(square, block(grad, first, right))
    d_below = _over_upper(block(grad, down, first), square)
    d_lower = triangle(d_square - matmul(d_beside, adjoint(block(factors, first, right))), False, -1)
    d_upper = triangle(d_square - matmul(adjoint(block(factors, down, first)), d_below), True)
    by_lower = d_lower + matmul(adjoint(triangle(square, False, -1)), d_lower)
    middle = triangle(by_lower, False, -1) + triangle(matmul(d_upper, adjoint(triangle(square, True))), True)
    top = concat(_over_upper(_over_lower(square, middle), square), d_beside, axis=axis + 1)
    bottom = embed(d_below, shape=(*lead, rows - size, columns), window=tuple(whole(d_below._dims)))
    places = order + iota.like(order, shape=(*lead, 1)) * scalar(order, rows)
    table = zeros(grad, (math.prod(lead) * rows, columns))
    return reshape(put(table, places, concat(top, bottom, axis=axis), axis=0, add=True), shape=shape)


def _upside_down(*shape: int) -> Maker:
    return lambda rng, dtype: regular(*shape)(rng, dtype)[..., ::-1, :].copy()


lu = MultiOp(
    "lu",  # both factors in one matrix, without the ones of L, and the order
    results=2,
    infer=lambda x: (matrices("lu", x), TensorType(x.shape[:-1], int64)),
    kernel=_lu,
    exact=False,
    vjp=_lu_vjp,
    samples=[
        Sample(_upside_down(2, 3, 3)),
        Sample(_upside_down(3, 2)),
        Sample(_upside_down(2, 3), differentiable=False),
        Sample(_upside_down(11, 11), differentiable=False),
    ],
)


def _lines(name: str, x: TensorType) -> TensorType:
    if x.dtype is not int64 or not x.rank:
        raise TypeError(f"{name} takes int64 numbers of rows, not {x}")
    return x


def _pivots(xp: ModuleType, order: Array) -> Array:
    wanted = order.reshape(math.prod(order.shape[:-1]), order.shape[-1])
    so_far, pivots = _in_order(*wanted.shape), np.empty(wanted.shape, np.int64)
    places, items = so_far.copy(), np.arange(len(wanted))
    for at in range(wanted.shape[1]):
        pivots[:, at] = chosen = places[items, wanted[:, at]]
        places[items, so_far[:, at]] = chosen
        _exchange(so_far, at, chosen)
    return (pivots + 1).reshape(order.shape)


order_as_pivots = Op(
    "order_as_pivots",
    infer=lambda order: _lines("lu", order),
    kernel=_pivots,
    samples=[Sample(fixed([[2, 0, 1], [0, 1, 2]]))],
)


def _order(xp: ModuleType, pivots: Array) -> Array:
    chosen = pivots.reshape(math.prod(pivots.shape[:-1]), pivots.shape[-1]) - 1
    order = _in_order(*chosen.shape)
    for at in range(chosen.shape[1]):
        _exchange(order, at, chosen[:, at])
    return order.reshape(pivots.shape)


pivots_as_order = Op(
    "pivots_as_order",
    infer=lambda pivots: _lines("lu_unpack", pivots),
    kernel=_order,
    samples=[Sample(fixed([[3, 3, 3], [1, 2, 3]]))],
)
