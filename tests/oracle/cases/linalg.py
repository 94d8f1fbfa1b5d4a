"""Products, norms, solvers, factorisations and Fourier transforms."""

import functools
import math

import numpy as np
import paddle

import oracle
from oracle import Cases

cases = Cases(rtol=1e-8, atol=1e-9)
normal = functools.partial(oracle.normal, dtype="float64")


def regular(*shape):
    return normal(*shape).map(lambda a: a + 4 * np.eye(shape[-1]))


def definite(*shape):
    return normal(*shape).map(lambda a: a @ a.swapaxes(-1, -2) + np.eye(shape[-1]))


for left, right in [
    ((3,), (3,)),
    ((2, 3), (3,)),
    ((3,), (2, 3, 4)),
    ((2, 2, 3), (3,)),
    ((2, 4, 3), (3, 2)),
    ((4, 3), (2, 3, 2)),
    ((2, 1, 4, 3), (1, 3, 3, 2)),
]:
    cases.add(f"matmul_{left}_{right}", lambda x, y: x @ y, normal(*left), normal(*right))

for equation, *shapes in [
    ("bij,bjk->bik", (2, 3, 4), (2, 4, 2)),
    ("ij,jk,kl", (2, 3), (3, 4), (4, 2)),
    ("ij,kl,jk->li", (2, 3), (4, 2), (3, 4)),
    ("bhqd,bkhd->bhqk", (2, 2, 3, 4), (2, 3, 2, 4)),
    ("...ij, ...j -> ...i", (2, 3, 4), (2, 4)),
    ("i,j", (2,), (3,)),
    ("ij,ij->ij", (2, 3), (2, 3)),
    ("ijk,jl->i", (2, 3, 4), (3, 2)),
    ("ii->i", (3, 3)),
    ("iji", (3, 2, 3)),
    ("bA", (2, 3)),
]:
    cases.add(f"einsum_{equation}", paddle.einsum, equation, *[normal(*shape) for shape in shapes])

linalg = paddle.linalg
cases.table(
    {
        "matmul_flags": (lambda x, y: paddle.matmul(x, y, True, True), normal(2, 3, 4), normal(2, 3)),
        "mm_bmm_mv": lambda x: (x[0].mm(x[1].T), paddle.bmm(x, x.mT), paddle.mv(x[0], x[1, 0])),
        "dot": lambda x: (x[0].dot(x[1]), paddle.dot(x[0, 0], x[0, 1])),
        "inner_outer": lambda x: (paddle.inner(x, x[0]), paddle.outer(x[0], x[1, 0])),
        "cross": lambda x: (paddle.cross(x, x * x), paddle.cross(x[..., 1:], x[..., :3], axis=-1)),
        "kron": (paddle.kron, normal(2), normal(2, 3)),
        "addmm": (lambda c, x, y: paddle.addmm(c, x, y, 0.5, 2.0), normal(1, 4), normal(2, 3), normal(3, 4)),
        "multi_dot": (lambda *x: linalg.multi_dot(list(x)), normal(2, 3), normal(3, 4), normal(4)),
        "tensordot": lambda x: [paddle.tensordot(x, x, axes) for axes in (3, [0, 2], [[1, 0], [1]])],
        "tensordot_count": (lambda x, y: paddle.tensordot(x, y, 1), normal(2, 3), normal(3, 2, 2)),
        "norm": lambda x: (
            x.norm(),
            paddle.norm(x, "fro"),
            x.norm(axis=1),
            linalg.norm(x, axis=[0, 2], keepdim=True),
        ),
        "vector_norms": lambda x: [x.norm(p, -1, True) for p in (1, 2, 4, math.inf, -math.inf)],
        "matrix_norms": lambda x: [linalg.norm(x, p, [2, 1]) for p in ("fro", 1, -1, math.inf, -math.inf)],
        "norm_at_zero": lambda x: [(x * 0).norm(p) for p in (1, 2, 3)],
        "dist": lambda x: paddle.dist(x, x[0] * 2, 4),
        "inverse": (paddle.inverse, regular(2, 3, 3)),
        "solve": (linalg.solve, regular(2, 3, 3), normal(3, 2)),
        "solve_vectors": (linalg.solve, regular(2, 3, 3), normal(2, 3)),
        "solve_right": (lambda a, b: linalg.solve(a, b, left=False), regular(3, 3), normal(2, 3)),
        "triangular_solve": (
            lambda a, b: (linalg.triangular_solve(a, b), linalg.triangular_solve(a, b, False, True)),
            regular(3, 3),
            normal(3, 2),
        ),
        "matrix_power": (lambda a: [linalg.matrix_power(a, n) for n in (0, 1, 5, -2)], regular(2, 2)),
        "det": (linalg.det, regular(2, 3, 3)),
        "slogdet": (lambda a: linalg.slogdet(a)[1], normal(2, 3, 3)),
        "cholesky": (lambda a: (linalg.cholesky(a), linalg.cholesky(a, upper=True)), definite(2, 3, 3)),
        "cholesky_solve": (linalg.cholesky_solve, normal(3, 2), regular(3, 3).map(np.tril)),
        "eigenvalues": (lambda a: (linalg.eigh(a)[0], linalg.eigvalsh(a, "U")), definite(3, 3)),
        "qr_tall": (linalg.qr, normal(2, 4, 3)),
        "qr_wide": (linalg.qr, normal(2, 3)),
        # Singular vectors have no fixed sign.
        "svd": lambda x: [factor * factor for factor in linalg.svd(x)],
        "pinv": (linalg.pinv, normal(3, 2)),
    },
    normal(2, 3, 4),
)
cases.table(
    {
        "matmul_casts": (lambda x, y: x @ y, normal(2, 3), oracle.normal(3, 2)),
        "matmul_integers": (paddle.matmul, oracle.integers(2, 3), oracle.integers(3)),
        "other_norms": lambda x: [x.norm(0), x.norm(0.5, 0), x.norm(-2, 1), x[0].norm("nuc")],
        "spectral_norms": lambda x: [x.norm(p, [0, 2], True) for p in (2, -2, "nuc")],
        "unitriangular": (lambda a: linalg.triangular_solve(a, a, unitriangular=True), normal(3, 3)),
        "slogdet_sign": (linalg.slogdet, normal(4, 2, 2)),
        "eigenvectors": (lambda a: [linalg.eigh(a, side)[1].abs() for side in "LU"], normal(3, 3)),
        "qr_modes": (lambda x: (linalg.qr(x, "complete"), linalg.qr(x, "r")), normal(3, 2)),
        "svd_full": (lambda x: [factor.abs() for factor in linalg.svd(x, True)], normal(3, 2)),
        "frequencies": lambda x: (paddle.fft.fftfreq(4, 0.5, "float64"), paddle.fft.rfftfreq(8)),
        "shifts": lambda x: (paddle.fft.fftshift(x), paddle.fft.ifftshift(x, axes=[1, 2])),
    },
    normal(2, 3, 4),
    grad=0,
)


def _transforms(kind, x):
    one, two, many = (getattr(paddle.fft, kind + suffix) for suffix in ("", "2", "n"))
    return one(x), one(x, 5, 0, "ortho"), two(x, norm="forward"), two(x, [2, 6]), many(x)


for kind in ("fft", "ifft", "irfft", "hfft"):
    cases.add(kind, _transforms, kind, normal(2, 3, 4, dtype="complex128"))
for kind in ("rfft", "ihfft"):
    cases.add(kind, _transforms, kind, normal(2, 3, 4))
cases.add("fft_of_reals", paddle.fft.fft, oracle.normal(6), rtol=1e-5, atol=1e-5)

for name, call, match in [
    ("matmul", lambda x: x @ x, r"float64\[2, 3\] and float64\[2, 3\]"),
    ("matmul_folded", lambda x: x[None] @ x, r"float64\[1, 2, 3\] and float64\[2, 3\]"),
    ("matmul_scalar", lambda x: paddle.matmul(x.sum(), x), "matmul"),
    ("bmm", lambda x: paddle.bmm(x, x.T), "3 and 3 axes"),
    ("einsum_rank", lambda x: paddle.einsum("ijk->i", x), "ijk"),
    ("einsum_sizes", lambda x: paddle.einsum("ij,jk", x, x), "does not fit"),
    ("einsum_label", lambda x: paddle.einsum("ij->k", x), "labels"),
    ("norm", lambda x: x.norm(3, [0, 1]), "p=3"),
    ("not_square", paddle.inverse, "square"),
    ("singular", lambda x: paddle.inverse(x[:, :2] * 0), "singular"),
    ("indefinite", lambda x: linalg.cholesky(-x @ x.T), "positive definite"),
    ("fft_norm", lambda x: paddle.fft.fft(x, norm="unit"), "norm"),
    ("fft_points", lambda x: paddle.fft.rfft(x, 0), "point"),
]:
    cases.add(f"bad_{name}", call, normal(2, 3), raises=ValueError, match=match)
