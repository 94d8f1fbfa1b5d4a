"""Linear systems, inverses and determinants."""

from __future__ import annotations

from types import ModuleType

import numpy as np

from ..devices import Array
from ..ir.symbolic import require
from ..ir.types import TensorType
from .arithmetic import conj
from .batching import moved
from .elementwise import common_dtype, operand_list, require_shape
from .matrices import WIDE, WIDE_REALS, adjoint, as_matrices, failure, lapack, regular, squares
from .movement import concat, reshape, update, whole, window
from .op import Batching, Op, Operand
from .products import matmul, swap_last
from .samples import Sample, mixed
from .triangles import triangle

_MOST_CANCELLATION = 1e4  # the factor by which a shortcut may magnify float64's rounding
_SINGULAR = "a matrix is singular"


def _infer_solve(a: TensorType, b: TensorType) -> TensorType:
    error = lambda: ValueError(f"solve: the shapes of {operand_list((a, b))} do not match")
    require_shape(squares("solve", a).shape[:-1], b.shape[:-1], error)
    return TensorType(b.shape, common_dtype("solve", WIDE, a, b))


def _singular_system(a: Array, b: Array, **_: object) -> ValueError:
    return failure("solve", _SINGULAR, a)


_SYSTEMS = [
    Sample(regular(2, 3, 3), mixed(2, 3, 2)),
    Sample(regular(0, 0), mixed(0, 2)),
    Sample(regular(11, 11), mixed(11, 3), differentiable=False),
]
solve: Op = Op(
    "solve",  # with the same batch axes on both sides
    infer=_infer_solve,
    kernel=lapack("solve", _SINGULAR, lambda xp, a, b: xp.linalg.solve(a, b)),
    exact=False,
    fault=_singular_system,
    vjp=(
        lambda grad, a, out: -matmul(solve_transposed(conj(a), grad), adjoint(out)),
        lambda grad, a: solve_transposed(conj(a), grad),
    ),
    batch=Batching.LEADING,
    samples=_SYSTEMS,
)
solve_transposed: Op = Op(
    "solve_transposed",  # with the transpose of `a`, but by the factors of `a`, which a graph then shares with `solve`
    infer=_infer_solve,
    kernel=lapack("solve", _SINGULAR, lambda xp, a, b: xp.linalg.solve(a.swapaxes(-1, -2), b)),
    exact=False,
    fault=_singular_system,
    vjp=(
        lambda grad, a, out: -matmul(conj(out), swap_last(solve(conj(a), grad))),
        lambda grad, a: solve(conj(a), grad),
    ),
    batch=Batching.LEADING,
    samples=_SYSTEMS,
)


def _triangular_solve(xp: ModuleType, a: Array, b: Array, *, upper: bool, unit: bool) -> Array:
    """As a general system, since NumPy has no triangular solver."""
    index, number = xp.arange(a.shape[-1]), a.dtype.type
    a = xp.where(index[:, None] <= index if upper else index <= index[:, None], a, number(0))
    return xp.linalg.solve(xp.where(index[:, None] == index, number(1), a) if unit else a, b)


def _triangle_vjp(grad: Operand, a: Operand, out: Operand, upper: bool, unit: bool) -> Operand:
    pulled = triangular_solve(adjoint(a), grad, upper=not upper, unit=unit)
    return triangle(-matmul(pulled, adjoint(out)), upper, int(unit) if upper else -int(unit))


triangular_solve: Op = Op(
    "triangular_solve",  # reads one triangle of `a`; with `unit`, the diagonal counts as ones
    infer=lambda a, b, *, upper, unit: _infer_solve(a, b),
    kernel=lapack("solve", _SINGULAR, _triangular_solve),
    exact=False,
    fault=_singular_system,
    vjp=(
        _triangle_vjp,
        lambda grad, a, upper, unit: triangular_solve(adjoint(a), grad, upper=not upper, unit=unit),
    ),
    batch=Batching.LEADING,
    samples=[
        Sample(regular(2, 3, 3), mixed(2, 3, 2), upper=False, unit=False),
        Sample(regular(3, 3), mixed(3, 2), upper=True, unit=True),
        Sample(regular(0, 0), mixed(0, 2), upper=True, unit=False),
        Sample(regular(11, 11), mixed(11, 3), upper=True, unit=False, differentiable=False),
    ],
)
inverse = Op(
    "inverse",
    infer=lambda x: squares("inverse", x),
    kernel=lapack("inverse", _SINGULAR, lambda xp, x: xp.linalg.inv(x)),
    exact=False,
    fault=lambda x: failure("inverse", _SINGULAR, x),
    vjp=lambda grad, out: -matmul(matmul(adjoint(out), grad), adjoint(out)),
    batch=Batching.LEADING,
    samples=[Sample(regular(2, 3, 3)), Sample(regular(0, 2, 2))],
)


def _all_but_one(xp: ModuleType, values: Array) -> Array:
    """For each value along the last axis, the product of the others."""
    before, after = xp.ones_like(values), xp.ones_like(values)
    before[..., 1:], after[..., :-1] = values[..., :-1].cumprod(-1), values[..., :0:-1].cumprod(-1)[..., ::-1]
    return before * after


def _diagonalised(xp: ModuleType, x: Array) -> tuple[Array, Array, Array, Array]:
    """The SVD, and the determinant of its bases: NaN for a matrix that is not finite, which could hang LAPACK."""
    finite = xp.isfinite(x).all((-2, -1), keepdims=True)
    u, s, vh = xp.linalg.svd(xp.where(finite, x, 0))
    return u, s, vh, xp.where(finite, xp.linalg.det(u @ vh)[..., None, None], xp.nan)


def _cofactors(xp: ModuleType, x: Array) -> Array:
    try:
        return xp.linalg.det(x)[..., None, None] * xp.linalg.inv(x).mT
    except np.linalg.LinAlgError:  # a singular matrix has cofactors all the same
        singular = (xp.linalg.slogdet(x)[0] == 0)[..., None, None]
    u, s, vh, phase = _diagonalised(xp, x)
    by_svd = phase * ((u * _all_but_one(xp, s)[..., None, :]) @ vh).conj()
    if not singular.any():  # `inv` has met a pivot of 0 that `slogdet` has not
        return by_svd
    others = _cofactors(xp, xp.where(singular, xp.eye(x.shape[-1], dtype=x.dtype), x))
    return xp.where(singular, by_svd, others)  # the others keep the bits that they have alone


def _by_svd(xp: ModuleType, x: Array, direction: Array) -> Array:
    """In the bases that make `x` diagonal, each entry has the product of all but two singular values."""
    u, s, vh, phase = _diagonalised(xp, x)
    diagonal = xp.eye(s.shape[-1], dtype=bool)
    others = xp.where(diagonal, 0, _all_but_one(xp, xp.where(diagonal, 1, s[..., None, :])))
    turned = u.conj().mT @ direction @ vh.conj().mT
    slopes = xp.where(diagonal, others @ turned.diagonal(0, -2, -1)[..., None], -others * turned.mT)
    return phase * (u.conj() @ slopes @ vh.conj())


def _by_rows(xp: ModuleType, x: Array, directions: Array) -> Array:
    """A determinant is linear in each row, so a direction takes the place of each row in turn."""
    if len(directions) == 1:
        return _by_svd(xp, x, directions[0])
    sizes = [xp.abs(t).max((-2, -1), initial=0, keepdims=True) for t in (x, directions[0])]
    scale = xp.divide(*[xp.where(size == 0, 1, size) for size in sizes])  # or the SVD would lose small rows
    total = xp.zeros_like(x)
    for row in xp.eye(x.shape[-1], dtype=bool)[..., None]:
        part = _by_rows(xp, xp.where(row, directions[0] * scale, x), xp.where(row, 0, directions[1:]))
        total += xp.where(row, 0, part)
    return total / scale


def _by_inverse(xp: ModuleType, det: Array, inverted: Array, directions: list[Array]) -> Array:
    """The transposed derivative, by differentiating `x @ adjugate == det * eye`."""
    if not directions:
        return det * inverted
    terms = [
        direction @ _by_inverse(xp, det, inverted, directions[:at] + directions[at + 1 :])
        for at, direction in enumerate(directions)
    ]
    return xp.linalg.trace(terms[0])[..., None, None] * inverted - inverted @ sum(terms)


def _cofactors_along(xp: ModuleType, x: Array, directions: Array, *, order: int) -> Array:
    """The inverse is far cheaper, but its terms cancel to noise near a singular matrix, where `det` is smooth."""
    dtype, size = x.dtype, x.shape[-1]
    x, directions = (t.astype(xp.result_type(dtype, xp.float64), order="C") for t in (x, directions))
    with xp.errstate(all="ignore"):
        det = xp.linalg.det(x)[..., None, None]
        inverted = xp.linalg.inv(xp.where(det == 0, xp.eye(size), x))
        out = _by_inverse(xp, det, inverted, list(directions)).mT
        condition = xp.linalg.norm(x, axis=(-2, -1)) * xp.linalg.norm(inverted, axis=(-2, -1)) / size
        risky = (det[..., 0, 0] == 0) | ~(condition**order < _MOST_CANCELLATION)
        if risky.any():
            out[risky] = _by_rows(xp, x[risky], directions[:, risky])
        return out.astype(dtype, order="C")


def _infer_cofactors_along(x: TensorType, directions: TensorType, *, order: int) -> TensorType:
    error = lambda: ValueError(f"det: {directions} is not {order} directions for {x}")
    require(order > 0, error)
    require_shape(directions.shape, (order, *squares("det", x).shape), error)
    return TensorType(x.shape, common_dtype("det", WIDE, x, directions))


def _singular(rng: np.random.Generator, dtype: np.dtype) -> np.ndarray:
    """A matrix with two equal rows, beside a regular one."""
    values = regular(2, 3, 3)(rng, dtype)
    values[0, 1] = values[0, 2]
    return values


def _stacked(*parts: Operand) -> Operand:
    return concat(*[reshape(part, shape=(1, *part._dims)) for part in parts], axis=0)


def _directions_vjp(grad: Operand, x: Operand, directions: Operand, order: int) -> Operand:
    """A derivative is symmetric in its directions, and `grad` is one more of them."""
    swapped = (update(directions, grad, window=(at, *whole(x._dims))) for at in range(order))
    return _stacked(*[cofactors_along(x, others, order=order) for others in swapped])


cofactors_along: Op = Op(
    "cofactors_along",  # the derivative of `cofactors` along each of `order` directions in turn
    infer=_infer_cofactors_along,
    kernel=lapack("det", "the SVD did not converge", _cofactors_along),
    vjp=(
        lambda grad, x, directions, order: cofactors_along(
            x, concat(directions, _stacked(grad), axis=0), order=order + 1
        ),
        _directions_vjp,
    ),
    holomorphic=True,
    samples=[
        Sample(mixed(2, 4, 4), mixed(1, 2, 4, 4), order=1),
        Sample(mixed(3, 3), mixed(2, 3, 3), order=2),
        Sample(_singular, mixed(2, 2, 3, 3), order=2),
        Sample(mixed(0, 0), mixed(2, 0, 0), order=2),
    ],
)
cofactors = Op(
    "cofactors",  # the derivative of the determinant
    infer=lambda x: squares("det", x),
    kernel=lapack("det", "the SVD did not converge", _cofactors),
    exact=False,
    vjp=lambda grad, x: cofactors_along(x, _stacked(grad), order=1),
    holomorphic=True,
    batch=Batching.LEADING,
    samples=[Sample(regular(2, 3, 3))],
)
det = Op(
    "det",
    infer=lambda x: TensorType(squares("det", x).shape[:-2], x.dtype),
    kernel=lambda xp, x: xp.linalg.det(x),
    exact=False,
    vjp=lambda grad, x: as_matrices(grad) * cofactors(x),
    holomorphic=True,
    batch=Batching.LEADING,
    samples=[Sample(regular(2, 3, 3)), Sample(regular(1, 1))],
)
slogdet: Op = Op(
    "slogdet",  # the signs, then the logarithms
    infer=lambda x: TensorType((2, *squares("slogdet", x, WIDE_REALS).shape[:-2]), x.dtype),
    kernel=lambda xp, x: xp.stack(xp.linalg.slogdet(x)),
    exact=False,
    vjp=lambda grad, x: as_matrices(window(grad, window=(1, *whole(x._dims[:-2])))) * swap_last(inverse(x)),
    batch=lambda x: moved(slogdet(x.stacked), 1, 0),
    samples=[Sample(regular(2, 3, 3)), Sample(regular(2, 2))],
)
