"""Distances, histograms, covariances, general matrices and short-time transforms."""

import functools
import math

import numpy as np
import paddle

import oracle
from oracle import Cases, array, frozen, integers

cases = Cases(rtol=1e-8, atol=1e-9)
normal = functools.partial(oracle.normal, dtype="float64")
waves = functools.partial(oracle.normal, dtype="complex128")
positive = functools.partial(oracle.positive, dtype="float64")
linalg, signal = paddle.linalg, paddle.signal
SINGLE = {"rtol": 3e-5, "atol": 1e-5}


def regular(*shape):
    """With the large entries off the diagonal, so that rows are exchanged."""
    return normal(*shape).map(lambda a: np.roll(a + 4 * np.eye(*shape[-2:]), 1, -2))


def transformed(a):
    values, vectors = linalg.eig(a)
    return values, vectors.abs()


def unpacked(a):
    factors, pivots = linalg.lu(a)
    return factors, pivots, linalg.lu_unpack(factors, pivots)


cases.table(
    {
        "cdist": lambda x, y: [paddle.cdist(x, y, p) for p in (2, 1, 4, math.inf)],
        "cdist_by_product": lambda x, y: x.cdist(y, compute_mode="use_mm_for_euclid_dist"),
        "pdist": lambda x, y: paddle.pdist(y),
        "vecdot": lambda x, y: (paddle.vecdot(x, y[0]), linalg.vecdot(x, x, 1), paddle.ger(x[0, 0], y[0])),
        "renorm": lambda x, y: (paddle.renorm(x, 2, 1, 2.0), y.renorm(1, -1, 3.0)),
        "baddbmm": lambda x, y: paddle.baddbmm(x[:, :, :1] * 1, x, x.mT, 0.5, 2.0),
        "cov": lambda x, y: (linalg.cov(y), linalg.cov(y, False, False), y[0].cov()),
        "cov_weights": (
            lambda x, f, a: (linalg.cov(x, fweights=f), linalg.cov(x, fweights=f, aweights=a)),
            normal(2, 5),
            integers(5, low=1),
            positive(5),
        ),
        "corrcoef": lambda x, y: (linalg.corrcoef(y), y.corrcoef(False), linalg.corrcoef(y[0])),
        "cholesky_inverse": (
            lambda a: (linalg.cholesky_inverse(a.tril()), a.triu().cholesky_inverse(True)),
            normal(3, 3).map(lambda a: a + 4 * np.eye(3)),
        ),
        "cond": (
            lambda a: [linalg.cond(a, p) for p in (None, -2, "fro", "nuc", 1, -math.inf)],
            regular(2, 3, 3),
        ),
        "lu": (unpacked, regular(2, 3, 3)),
        "lu_tall": (unpacked, regular(4, 2)),
        "lu_wide": (unpacked, regular(2, 2, 4)),
        "eig": (transformed, waves(3, 3)),
        "eig_of_reals": (transformed, normal(3, 3)),
        "stft": (lambda x, w: signal.stft(x, 8, 3, 6, w), normal(2, 19), positive(6)),
        "stft_options": (
            lambda x: (
                x.stft(4, pad_mode="constant", normalized=True),
                x.stft(4, 2, center=False, onesided=False),
            ),
            normal(11),
        ),
        "stft_complex": (lambda x: signal.stft(x, 4, 2), waves(9)),
        "istft": (lambda x, w: signal.istft(x, 8, 3, 6, w), waves(2, 5, 4), positive(6)),
        "istft_options": (
            lambda x: (
                x.istft(4, 2, center=False, normalized=True, onesided=False, length=7),
                x.istft(4, 2, onesided=False, return_complex=True),
            ),
            waves(4, 4),
        ),
    },
    normal(2, 4, 3),
    normal(5, 3),
)
cases.add("cdist_many_features", paddle.cdist, oracle.normal(26, 40), oracle.normal(3, 40), **SINGLE)
cases.add("matrix_exp", linalg.matrix_exp, normal(2, 3, 3))

# Paddle has no gradient for these, or a wrong one. tests/eager/functions compares ours with finite differences.
cases.table(
    {
        "other_distances": lambda a, b: [paddle.cdist(a, a, p) for p in (0, 0.5)] + [paddle.pdist(a, 1)],
        "in_place": lambda a, b: (a.addmm_(a * 1, b[:3] @ b[:3].T, 2.0), b.renorm_(2, 0, 0.5)),
        "baddbmm_rows": (
            lambda c, x: (c.baddbmm(x, x), x.baddbmm_(x * 1, x * 2)),
            normal(2, 3),
            normal(2, 3, 3),
        ),
        "lstsq": lambda a, b: [linalg.lstsq(a, b, driver=name) for name in (None, "gels", "gelsd")],
        "lstsq_wide": lambda a, b: a.T.lstsq(b[:3], driver="gelss"),
        "lstsq_deficient": lambda a, b: linalg.lstsq(paddle.concat([a, a[:, :1]], 1), b, 1e-9, "gelsd"),
        "lstsq_batch": (lambda a, b: linalg.lstsq(a, b, driver="gelsd"), normal(2, 4, 2), normal(2, 4, 3)),
        "matrix_rank": lambda a, b: [
            linalg.matrix_rank(a @ a.T),
            linalg.matrix_rank(a @ a.T, hermitian=True),
            linalg.matrix_rank(a, 1.5),
            linalg.matrix_rank(a, b[:, 0].abs() * 2),
            linalg.matrix_rank(a, atol=0.1, rtol=0.6),
            linalg.matrix_rank(a[:0]),
        ],
        "cond_of_nothing": lambda a, b: linalg.cond(paddle.zeros([2, 0, 0])),
        "lu_infos": (
            lambda a: a.lu(get_infos=True),
            array([[[0.0, 1], [0, 1]], [[1, 2], [2, 4]], [[1, 2], [4, 4]]]),
        ),
        "lu_large": (linalg.lu, normal(20, 20)),
        "lu_complex": (unpacked, waves(3, 3)),
        "lu_solve": (
            lambda a, b: [linalg.lu_solve(b, *a.lu(), side) for side in "NT"],
            regular(2, 3, 3),
            normal(3, 2),
        ),
        "eigvals": (linalg.eigvals, normal(2, 4, 4)),
        "householder_product": (
            lambda a, tau: a.clone().householder_product(tau),
            normal(2, 4, 3),
            normal(2, 2),
        ),
        "householder_complex": (
            lambda a, tau: linalg.householder_product(a.clone(), tau),
            waves(3, 3),
            waves(3),
        ),
        "ormqr": lambda a, b: [
            linalg.ormqr(a.clone(), a[0].clone(), b[:3]),
            linalg.ormqr(a.clone(), a[0].clone(), b, transpose=True),
            a[:3].clone().ormqr(a[0].clone(), a[1:], left=False),
        ],
        "low_rank": lambda a, b: [
            part.abs()
            for part in (*linalg.svd_lowrank(a, M=b[:, :1]), *a.pca_lowrank(3), *linalg.svd_lowrank(a.T))
        ],
        "matrix_exp_large": (lambda a: (linalg.matrix_exp(a * 3), linalg.matrix_exp(a[0, 0])), normal(3, 3)),
    },
    normal(5, 3),
    normal(5, 2),
    grad=0,
)
cases.table(
    {
        "lu_unpack_parts": lambda a, b: [
            linalg.lu_unpack(*a[:3].lu(), *flags) for flags in ((True, False), (False, True))
        ],
        "histogram": lambda x, w: (paddle.histogram(x, 5), x.histogram(3, -1, 0.5), x.histogram(4, 2, 2)),
        "histogram_weights": lambda x, w: (x.histogram(4, weight=w), x.histogram(4, -1, 1, w, True)),
        "histogram_of_labels": (lambda x: paddle.histogram(x, 19, 0, 18), integers(4, 30, high=21)),
        "histogram_on_edges": (lambda x: x.histogram(10, 0, 1), array(np.arange(11) / 10, "float32")),
        "histogram_odd_values": (
            lambda x: (x[:3].histogram(4), x.histogram(4, 0, 2)),
            array([1.0, 1.0, math.nan, math.inf]),
        ),
        "histogram_bin_edges": lambda x, w: (
            x.histogram_bin_edges(3),
            paddle.histogram_bin_edges(x, 2, 1, 1),
        ),
        "histogramdd": lambda x, w: (
            paddle.histogramdd(x, 3),
            x.histogramdd([2, 3], [-1.0, 1.0, -2.0, 0.5], True, w[:, 0]),
            x.histogramdd((paddle.to_tensor([-1.0, 0.0, 2.0]), paddle.to_tensor([-3.0, 0.5]))),
        ),
    },
    oracle.normal(20, 2),
    oracle.positive(20, 2),
    grad=0,
    **SINGLE,
)

for name, call, match in [
    ("cdist_features", lambda x: paddle.cdist(x, x.T), "do not match"),
    ("cdist_p", lambda x: paddle.cdist(x, x, -1), "at least 0"),
    ("cdist_mode", lambda x: paddle.cdist(x, x, compute_mode="mm"), "compute_mode"),
    ("histogram_range", lambda x: x.histogram(4, 3, 2), "ascending"),
    ("histogram_infinite", lambda x: (x / 0).histogram(4), "finite"),
    ("cov_weights", lambda x: x.cov(fweights=x[0].abs()), "whole"),
    ("cond", lambda x: x.cond(1), "square"),
    ("eig", linalg.eig, "square"),
    ("matrix_exp", linalg.matrix_exp, "square"),
    ("matrix_rank", lambda x: linalg.matrix_rank(x, 0.1, atol=0.1), "either"),
    ("lu", lambda x: x.lu(False), "pivot"),
    ("lstsq", lambda x: x.lstsq(x.T), "do not match"),
    ("householder", lambda x: x.householder_product(x[0]), "wider"),
    ("low_rank", lambda x: x.svd_lowrank(3), "q=3"),
    ("stft", lambda x: x.stft(4), "longer"),
    ("istft", lambda x: paddle.complex(x, x).istft(2, 2, window=x[0, :2] * 0), "uncovered"),
]:
    cases.add(f"bad_{name}", call, frozen(normal(2, 3)), raises=ValueError, match=match)
