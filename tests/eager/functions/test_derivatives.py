"""Derivatives of orders 1 to 3 against finite differences, where Paddle has none or wrong ones."""

import numpy as np
import pytest
from leaves import leaf

import oarlock
from oarlock import fft, linalg
from oarlock.testing import check_gradient


def adjoint(x):
    return x.mT.conj()


def definite(x):
    return x @ adjoint(x) + oarlock.eye(x.shape[-1]).astype(x.dtype)


def projectors(basis):
    """One for each column, so that its arbitrary phase drops out."""
    return basis.unsqueeze(-2) * basis.conj().unsqueeze(-3)


def eigh(x):
    values, vectors = linalg.eigh(definite(x), "U")
    return values, projectors(vectors)


def svd(x, full=False):
    u, s, vh = linalg.svd(x, full)
    count = s.shape[-1]
    outputs = [s, u[..., None, :count] * vh.mT[..., None, :, :count]]
    return outputs + [rest @ adjoint(rest) for rest in (u[..., count:], adjoint(vh)[..., count:]) if full]


def complete_qr(x):
    q, r = linalg.qr(x, "complete")
    return q[:, :2], q[:, 2:] @ adjoint(q[:, 2:]), r


# These hold for real and for complex matrices.
MATRICES = {
    "solve": (linalg.solve, (3, 3), (2, 3, 2)),
    "triangular_solve": (lambda a, b: linalg.triangular_solve(a, b, False, True), (3, 3), (2, 3, 2)),
    "inverse": (linalg.inv, (2, 3, 3)),
    "pinv": (lambda x: (linalg.pinv(x), linalg.pinv(x.T)), (3, 2)),
    "det": (linalg.det, (2, 3, 3)),
    "cholesky": (lambda x: (linalg.cholesky(definite(x)), linalg.cholesky(definite(x), True)), (2, 3, 3)),
    "eigh": (eigh, (2, 3, 3)),
    "qr_tall": (linalg.qr, (2, 3, 2)),
    "qr_wide": (linalg.qr, (2, 3)),
    "qr_complete": (complete_qr, (4, 2)),
    "svd_square": (svd, (3, 3)),
    "svd_tall": (svd, (2, 3, 2)),
    "svd_wide": (svd, (2, 3)),
    "svd_full": (lambda x: svd(x, True) + svd(x.T, True), (4, 2)),
    "einsum": (lambda x, y: oarlock.einsum("iij,jk,k->i", x, y, y[0]), (2, 2, 3), (3, 2)),
    "norms": (lambda x: [x.norm(p, [0, 1]) for p in ("fro", "nuc", 2)] + [x.norm(1.5), x.norm(3, 0)], (3, 2)),
    "fft": (lambda x: (fft.fft2(x * x), fft.ifft(x, 4), fft.irfft2(x), fft.hfft(x, 5, 0)), (2, 3)),
}
INDEX = np.array([[1, 1, 0], [2, 0, 2]])
REALS = {
    "slogdet": (lambda x: linalg.slogdet(x)[1], (2, 3, 3)),
    "rfft": (lambda x: (fft.rfft2(x * x), fft.ihfft(x, axis=0)), (3, 4)),
    "order": (lambda x: (x.sort(0) ** 3, x.topk(2)[0] ** 3, x.median(1) ** 3, x.quantile(0.3) ** 3), (3, 4)),
    "diag_embed": (lambda x: oarlock.diag_embed(x, -1, 0, 2) ** 3, (2, 2)),
    "masked_scatter": (lambda x, v: x.masked_scatter(oarlock.to_tensor(INDEX > 0), v) ** 3, (2, 3), (5,)),
    "put_along_axis": (
        lambda x, v: [
            x.put_along_axis(oarlock.to_tensor(INDEX), v, 1, reduce) ** 3
            for reduce in ("assign", "add", "mul", "mean", "amax")
        ],
        (2, 3),
        (2, 3),
    ),
}


def _draw(rng, shape, imaginary):
    """Matrices get a heavy, uneven diagonal, which keeps their spectrum apart and away from 0."""
    values = rng.uniform(-1, 1, shape) + (1j * rng.uniform(-1, 1, shape) if imaginary else 0)
    return values + np.eye(*shape[-2:]) * np.arange(2, 2 + shape[-1]) if len(shape) > 1 else values


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("name", [*MATRICES, *REALS])
def test_real(name, order, rng):
    function, *shapes = (MATRICES | REALS)[name]
    check_gradient(function, [_draw(rng, shape, False) for shape in shapes], order)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", MATRICES)
def test_complex(name, order, rng):
    function, *shapes = MATRICES[name]
    check_gradient(function, [_draw(rng, shape, True) for shape in shapes], order)


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (linalg.det, [[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
        (linalg.eigvalsh, np.eye(2), np.eye(2)),
        (linalg.svdvals, np.eye(3, 2), np.eye(3, 2)),
        (lambda x: linalg.svdvals(x) ** 2, [[1, 0], [0, 0]], [[2, 0], [0, 0]]),
        (lambda x: x.norm(1.5), [0, 2], [0, 1]),
    ],
)
def test_degenerate_points(function, at, expected):
    x = leaf(np.array(at, float))
    function(x).sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), expected, atol=1e-12)
