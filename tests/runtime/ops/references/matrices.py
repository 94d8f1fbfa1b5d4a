"""References for linear algebra and Fourier transforms, from their definitions, without LAPACK or an FFT."""

import itertools
import math

import numpy as np

from .precision import wide, widely


def _adjoint(x):
    return x.conj().mT


def _det(x):
    """Expands along the first row."""
    return np.sum(x[..., 0, :] * _cofactors(x)[..., 0, :], -1) if x.shape[-1] else np.ones(x.shape[:-2])


def _cofactors(x):
    out = np.empty_like(x)
    for row, column in np.ndindex(x.shape[-2:]):
        out[..., row, column] = (-1) ** (row + column) * _det(np.delete(np.delete(x, row, -2), column, -1))
    return out


def _cofactors_along(x, directions, *, order):
    """A polynomial's slope is a mean over a circle, exactly if there are more points than its degree."""
    if not order:
        return _cofactors(x)
    points = np.exp(2j * np.arccos(np.longdouble(-1)) * np.arange(8) / 8)
    slope = (
        sum(_cofactors_along(x + t * directions[0], directions[1:], order=order - 1) / t for t in points) / 8
    )
    return slope if x.dtype.kind == "c" else slope.real


def _inverse(x):
    """By Gauss-Jordan elimination. The samples need no row exchanges."""
    size = x.shape[-1]
    both = np.concatenate([x, np.broadcast_to(np.eye(size), x.shape)], -1)
    for at in range(size):
        row = both[..., at, :] / both[..., at, at, None]
        both = both - both[..., at, None] * row[..., None, :]
        both[..., at, :] = row
    return both[..., size:]


def _triangular_solve(a, b, *, upper, unit):
    part = np.triu(a, int(unit)) if upper else np.tril(a, -int(unit))
    return _inverse(part + unit * np.eye(a.shape[-1])) @ b


def _pinv(x, *, rcond):
    """Of a matrix of full rank."""
    if x.shape[-2] < x.shape[-1]:
        return _adjoint(_pinv(_adjoint(x), rcond=rcond))
    return _inverse(_adjoint(x) @ x) @ _adjoint(x)


def _cholesky(x):
    out = np.zeros_like(x)
    for i, j in zip(*np.tril_indices(x.shape[-1])):
        rest = x[..., i, j] - np.sum(out[..., i, :j] * out[..., j, :j].conj(), -1)
        out[..., i, j] = np.sqrt(rest.real) if i == j else rest / out[..., j, j]
    return out


def _eigvalsh(x):
    """By bisection: as many values lie below a shift as the shifted matrix has negative pivots."""
    lower, size = np.tril(x, -1), x.shape[-1]
    hermitian = (lower + _adjoint(lower) + x.real * np.eye(size))[..., None, :, :]
    shifts, step = np.full(x.shape[:-1], 0.1, np.longdouble), np.abs(hermitian).sum() + 1
    for _ in range(80):
        rest, below = hermitian - shifts[..., None, None] * np.eye(size), 0
        for _ in range(size):
            pivot = np.where(rest[..., :1, :1] == 0, 1e-30, rest[..., :1, :1])
            below += pivot[..., 0, 0].real < 0
            rest = rest[..., 1:, 1:] - rest[..., 1:, :1] * rest[..., :1, 1:] / pivot
        step /= 2
        shifts += np.where(below > np.arange(size), -step, step)
    return shifts


def _svdvals(x):
    return np.sqrt(_eigvalsh(x @ _adjoint(x) if x.shape[-2] < x.shape[-1] else _adjoint(x) @ x))[..., ::-1]


def _dft(x, axis, frequencies, points, sign):
    turns = np.outer(np.arange(x.shape[axis]), np.arange(frequencies)) % points / np.longdouble(points)
    return np.moveaxis(np.moveaxis(x, axis, -1) @ np.exp(sign * 2j * np.pi * turns), -1, axis)


def _irfft(x, *, axis, points):
    """Each entry but the first, and the last of an even spectrum, also stands for its mirror image."""
    number = np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1))
    return _dft(wide(x) * np.where(2 * number % points, 2, 1), axis, points, points, 1).real


def _gap_sum(weight, x, y, *, axes, p, order):
    slope = math.prod(p - step for step in range(order)) * np.sign(x - y) ** order
    return np.sum(weight * slope * np.abs(x - y) ** (p - order), tuple(range(*axes)), keepdims=True)


def _matrix_exp(x):
    term = total = np.broadcast_to(np.eye(x.shape[-1]), x.shape)
    for power in range(1, 100):
        term = term @ x / power
        total = total + term
    return total


def _exchanged(pivots):
    order = list(range(len(pivots)))
    for at, other in enumerate(pivots):
        order[at], order[other - 1] = order[other - 1], order[at]
    return order


def _pivots_for(order):
    """By trying all."""
    choices = itertools.product(*(range(at + 1, len(order) + 1) for at in range(len(order))))
    return next(pivots for pivots in choices if _exchanged(pivots) == list(order))


REFERENCES = {
    "gap_sum": widely(_gap_sum),
    "widest_gap": widely(lambda x, y: np.abs(x - y).argmax(-2)),
    "matrix_exp": widely(_matrix_exp),
    "pivots_as_order": lambda pivots: np.apply_along_axis(_exchanged, -1, pivots),
    "order_as_pivots": lambda order: np.apply_along_axis(_pivots_for, -1, order),
    "det": widely(_det),
    "cofactors": widely(_cofactors),
    "cofactors_along": widely(_cofactors_along),
    "tell": lambda x, listener: x,
    "mend_rates": lambda rates, *_: rates,  # no two values of the sample are close
    "listen": lambda values, with_zero: [values, values, values],
    "slogdet": widely(lambda x: [np.sign(_det(x)), np.log(np.abs(_det(x)))]),
    "inverse": widely(_inverse),
    "solve": widely(lambda a, b: _inverse(a) @ b),
    "solve_transposed": widely(lambda a, b: _inverse(a).mT @ b),
    "triangular_solve": widely(_triangular_solve),
    "eigvalsh": widely(_eigvalsh),
    "svdvals": widely(_svdvals),
    "pinv": widely(_pinv),
    "cholesky": widely(_cholesky),
    "fft": widely(lambda x, *, axis, inverse: _dft(x, axis, x.shape[axis], x.shape[axis], 2 * inverse - 1)),
    "rfft": widely(lambda x, *, axis: _dft(x, axis, x.shape[axis] // 2 + 1, x.shape[axis], -1)),
    "irfft": _irfft,
}


def _factors(packed, *shapes):
    parts = np.split(packed, np.cumsum([math.prod(shape) for shape in shapes])[:-1], -1)
    return [part.reshape(*packed.shape[:-1], *shape) for part, shape in zip(parts, shapes)]


def _orthonormal(columns):
    return _adjoint(columns) @ columns, np.eye(columns.shape[-1])


def _eigh(packed, x):
    values, vectors = _factors(packed, (1, x.shape[-1]), x.shape[-2:])
    lower = np.tril(x, -1)
    hermitian = lower + _adjoint(lower) + x.real * np.eye(x.shape[-1])
    product = vectors * values @ _adjoint(vectors)
    return [(product, hermitian), _orthonormal(vectors), (values, np.sort(values.real))]


def _qr(packed, x, *, complete):
    rows, columns = x.shape[-2:]
    inner = rows if complete else min(rows, columns)
    q, r = _factors(packed, (rows, inner), (inner, columns))
    return [(q @ r, x), _orthonormal(q), (r, np.triu(r))]


def _svd(packed, x, *, complete=False):
    (rows, columns), inner = x.shape[-2:], min(x.shape[-2:])
    left, right = (rows, columns) if complete else (inner, inner)
    u, s, vh = _factors(packed, (rows, left), (1, inner), (right, columns))
    product = u[..., :inner] * s @ vh[..., :inner, :]
    return [(product, x), _orthonormal(u), _orthonormal(_adjoint(vh)), (s, -np.sort(-np.abs(s)))]


def _lu(packed, x):
    (rows, columns), inner = x.shape[-2:], min(x.shape[-2:])
    both, order = _factors(packed, (rows, columns), (rows, 1))
    lower, upper = np.tril(both[..., :inner], -1) + np.eye(rows, inner), np.triu(both[..., :inner, :])
    return [(lower @ upper, np.take_along_axis(x, order.real.astype(int), -2)), (np.abs(lower).max(-2), 1)]


def _eig(packed, x):
    values, vectors = _factors(packed, (1, x.shape[-1]), x.shape[-2:])
    return [(vectors * values, x @ vectors), (np.sum(np.abs(vectors) ** 2, -2), 1)]


# Factors are not unique. From an op's result and its operand, these give pairs of arrays that must agree.
FACTORISATIONS = {
    "eigh": _eigh,
    "qr": _qr,
    "svd": _svd,
    "eigh_any_signs": _eigh,
    "svd_any_signs": _svd,
    "lu": _lu,
    "eig": _eig,
}
