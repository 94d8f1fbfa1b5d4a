"""Derivatives at the points that random samples miss: zeros, ties, singular matrices and saturation.

Each function is smooth at its point. Finite differences look only at the neighbours, which are ordinary points.
"""

from math import inf

import numpy as np
import pytest
from leaves import leaf

import oarlock
from oarlock import linalg, to_tensor
from oarlock.nn import functional as F
from oarlock.testing import check_gradient

ZEROS = [[0.0, 0.7, -1.3], [0.0, 0.0, 1.1]]
SPREAD = [0.0, -0.0, 1.0, -1.0]
FAR = [-800.0, -40.0, 40.0, 800.0]
TIED = [[0.5, 0.5, 0.5], [0.0, 0.0, -1.0]]
EYE = np.eye(3)
TURN = np.linalg.qr(np.cos(np.arange(16.0).reshape(4, 4) ** 2))[0]
LABELS = to_tensor(np.array([0.0, 1.0, 1.0, 0.0]))
MASK = to_tensor(np.array([[0, -inf, 0], [-inf, 0, 0]]))
CLASSES = to_tensor([0, 2])


def of_rank(rank):
    """Singular only up to rounding, so that LAPACK meets no pivot of 0."""
    return TURN[:, :rank] * np.arange(1, rank + 1) @ TURN[::-1, :rank].T


def symmetric(x):
    return (x + x.mT.conj()) / 2


def attention(x):
    x = x.reshape([1, 2, 1, 3])
    return F.scaled_dot_product_attention(x, x, x, is_causal=True)


def ctc(x):
    return F.ctc_loss(x.reshape([3, 1, 2]), to_tensor([[1, 1]]), to_tensor([3]), to_tensor([2]))


def each(names, module=oarlock):
    return lambda x: [getattr(module, name)(x) for name in names.split()]


# name: (function, the values of its inputs)
POINTS = {
    "elementary_at_0": (
        each("sin cos tan asin acos atan sinh cosh tanh asinh atanh erf expm1 log1p sinc"),
        [0.0],
    ),
    "elementary_far_out": (each("atan tanh asinh erf sigmoid sinc stanh"), FAR),
    "gamma": (lambda x: [x.lgamma(), x.digamma(), x.polygamma(2)], [1.0, 2.0, -0.5]),
    "bessel": (each("i0 i1"), [0.0, 1e-9, 8.0, -8.0]),
    "logit": (oarlock.logit, [0.5]),
    "whole_powers": (lambda x: [x**n for n in (0, 1, 2, 3, 4, 5, 6.0)], SPREAD),
    "whole_tensor_powers": (lambda x: x[:, None] ** oarlock.arange(6.0).astype(x.dtype), SPREAD),
    "complex_powers": (lambda z: [z**n for n in (0, 1, 2, 5)], [0j, 1j]),
    "exponents": (oarlock.pow, [1.0, 1.0, 0.5, 0.5, 0.5], [0.0, 2.0, 0.0, 1.0, 2.0]),
    "powers_of_0_and_1": (lambda y: [0.0**y, 1.0**y], [1.0, 2.0]),
    "on_the_axes": (lambda x, y: [x.atan2(y), x.hypot(y)], [0.0, 1.0, -1.0, 1.0], [1.0, 0.0, 0.0, 1.0]),
    "complex_on_the_axes": (each("abs angle sgn sqrt log"), [1 + 0j, 1j, -1j]),
    "logaddexp": (oarlock.logaddexp, [0.0, 800.0, -800.0], [0.0, 800.0, 0.0]),
    "lerp": (oarlock.lerp, [0.0, 1.0, 1.0], [0.0, 2.0, -1.0], [0.0, 0.5, 1.0]),
    "ldexp": (oarlock.ldexp, [0.0, 1.0], [1.0, 0.0]),
    "products": (lambda x: [x.prod(1), x.prod(), x.cumprod(1), (x + 0j).prod(1), (x + 0j).cumprod(1)], ZEROS),
    "scattered_products": (
        lambda x, v: x.put_along_axis(to_tensor([[1, 1, 0]] * 2), v, 1, "mul"),
        ZEROS,
        ZEROS,
    ),
    "ties": (lambda x: [x.logsumexp(1), x.logcumsumexp(1), F.softmax(x), F.log_softmax(x), x.var(1)], TIED),
    "masks": (
        lambda x: [F.softmax(x + MASK), (x + MASK).logsumexp(1), (x + MASK).logcumsumexp(1)[:, 1:]],
        TIED,
    ),
    "masked_losses": (
        lambda x: [
            F.cross_entropy(x + MASK, CLASSES),
            F.cross_entropy(x + MASK, MASK.exp() / 2, soft_label=True),
            oarlock.distribution.Categorical(x + MASK).entropy(),
        ],
        TIED,
    ),
    "attention": (attention, TIED),
    "ctc": (ctc, np.zeros(6)),
    "activations": (
        each("sigmoid softplus log_sigmoid silu mish gelu tanhshrink hardswish", F),
        SPREAD + FAR,
    ),
    "gelu_by_tanh": (lambda x: F.gelu(x, True), SPREAD + FAR),
    "exponential_units": (each("elu celu selu softsign", F), FAR),
    "logit_losses": (
        lambda x: [
            F.binary_cross_entropy_with_logits(x, LABELS.tile([2]), reduction="none"),
            F.soft_margin_loss(x, LABELS.tile([2]) * 2 - 1, "none"),
        ],
        SPREAD + FAR,
    ),
    "focal_loss": (
        lambda x: [
            F.sigmoid_focal_loss(x, LABELS, gamma=gamma, reduction="none") for gamma in (0, 0.5, 1.5, 2)
        ],
        [-800.0, 0.0, 40.0, 40.0],
    ),
    "no_error": (lambda x, y: [F.mse_loss(x, y), F.smooth_l1_loss(x, y)], ZEROS, ZEROS),
    "kl_div_of_impossible_labels": (lambda x: F.kl_div(x, LABELS) ** 3, SPREAD),
    "norms": (lambda x: [x.norm(p, 1) for p in (2, 4, 6)] + [x.norm("fro"), x.std(1)], ZEROS),
    "complex_norms": (lambda z: [z.norm(p) for p in (2, 4)], [0j, 1 + 2j, 1j]),
    "directions": (
        lambda x, y: [F.normalize(x), F.cosine_similarity(x, y), x.dist(2 * y), F.pairwise_distance(x, -y)],
        ZEROS,
        ZEROS,
    ),
    "constant_rows": (lambda x: [F.layer_norm(x, 3, epsilon=0.1), F.group_norm(x, 1, 0.1)], TIED),
    **{f"det_of_rank_{rank}": (linalg.det, of_rank(rank)) for rank in range(4)},
    "det_with_exact_zeros": (linalg.det, [np.diag([1.0, 0, 0]), np.ones((3, 3)), EYE]),
    "complex_det": (linalg.det, of_rank(2) * (1 + 2j)),
    "matrix_power": (lambda x: [linalg.matrix_power(x, n) for n in (1, 2, 5)], np.eye(3, k=1)),
    "identity": (
        lambda x: [
            *each("inv pinv det slogdet", linalg)(x),
            linalg.pinv(x, 1e-3),
            linalg.solve(x, x * x),
            linalg.triangular_solve(x, x * x),
            linalg.cholesky(symmetric(x)),
            *[factor * factor for factor in linalg.qr(x)],  # LAPACK's signs jump here
        ],
        EYE,
    ),
    "pinv_at_a_constant_rank": (lambda a, b: linalg.pinv(a @ b, 1e-9), TURN[:, :2], TURN[:2, :3]),
    "pinv_that_drops_values": (lambda x: [linalg.pinv(x, 0.6), linalg.pinv(x.T, 0.6)], of_rank(4)[:3]),
    "complex_pinv_that_drops_values": (lambda x: linalg.pinv(x, 0.6), of_rank(4)[:3] + 0.3j * TURN[1:]),
}


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("name", POINTS)
def test_derivatives_match_finite_differences(name, order):
    function, *values = POINTS[name]
    arrays = [np.array(value) for value in values]
    check_gradient(function, arrays, order)
    assert all(np.isfinite(part).all() for part in derivative(function, arrays, order)), "NaN agrees with NaN"


def derivative(function, arrays, order):
    """Weighted at each order by a fixed pattern without symmetry."""
    inputs = list(map(leaf, arrays))
    outputs = function(*inputs)
    for _ in range(order):
        outputs = [y for y in (outputs if isinstance(outputs, list) else [outputs]) if y is not None]
        weights = [oarlock.arange(1, y.size + 1).reshape(y.shape).astype(y.dtype) for y in outputs]
        outputs = oarlock.grad(outputs, inputs, weights, create_graph=True, allow_unused=True)
    return [y.numpy() for y in outputs if y is not None]


def test_a_4_norm_has_its_fourth_derivative_at_a_zero():
    """`(1 + x ** 4) ** (1 / 4)` starts as `1 + x ** 4 / 4`."""
    (found,) = derivative(lambda x: oarlock.concat([x, oarlock.ones_like(x)]).norm(4), [[0.0]], 4)
    assert found == pytest.approx(6)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-12)])
@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_sinc_keeps_its_digits_near_zero(order, dtype, tolerance):
    """It is the mean of `cos(pi * x * t)` for `t` from 0 to 1."""
    x, (t, weights) = np.geomspace(1e-4, 3, 60).astype(dtype), np.polynomial.legendre.leggauss(30)
    expected = (np.pi * t) ** order * np.cos(np.pi * (x[:, None].astype(float) * t + order / 2)) @ weights / 2
    y = oarlock.sinc(x := leaf(x))
    for _ in range(order):
        (y,) = oarlock.grad(y, x, create_graph=True)
    np.testing.assert_allclose(y.numpy(), expected, atol=tolerance * np.pi**order / 10, rtol=0)


def eigenvalues(x):
    return linalg.eigh(symmetric(x))[0]


def by_eigh(function):
    def applied(x):
        values, vectors = linalg.eigh(symmetric(x))
        return vectors * function(values) @ vectors.mT.conj()

    return applied


def by_svd(function, full=False):
    def applied(x):
        u, s, vh = linalg.svd(x, full)
        return u[:, : len(s)] * function(s) @ vh[: len(s)]

    return applied


def top_space(x):
    vectors = linalg.eigh(symmetric(x))[1][:, 1:]
    return vectors @ vectors.T


def top_eigenpair(x):
    values, vectors = linalg.eigh(symmetric(x))
    return values[-1] * vectors[:, -1].outer(vectors[:, -1])


def top_singular_triple(x):
    u, s, vh = linalg.svd(x, True)
    return s[0] * u[:, 0].outer(vh[0])


def polar_factor(x):
    u, _, vh = linalg.svd(x)
    return u @ vh


ONE_APART = np.diag([3.0, 1.0, 1.0])
# name: (function, a point with repeated values, up to which order the derivative is right rather than NaN)
REPEATED = {
    "squares": (lambda x: eigenvalues(x).square().sum(), EYE, 1),
    "squares_at_their_minimum": (lambda x: (eigenvalues(x) - 1).square().sum(), EYE, 1),
    "complex_squares": (lambda x: eigenvalues(x).square().sum(), EYE + 0j, 1),
    "tied_up_to_rounding": (lambda x: eigenvalues(x).exp().sum(), of_rank(1) @ of_rank(1).T, 1),
    "trace": (lambda x: eigenvalues(x).sum(), EYE, 2),
    "greatest_eigenvalue": (lambda x: eigenvalues(x)[-1] ** 3, ONE_APART, 2),
    "top_eigenpair": (top_eigenpair, ONE_APART, 1),
    "tied_space": (top_space, np.diag([1.0, 2.0, 2.0]), 1),
    "square_root": (by_eigh(oarlock.sqrt), EYE, 0),
    "entry_of_a_square_root": (lambda x: by_eigh(oarlock.sqrt)(x)[0, 1], EYE, 0),
    "logarithm": (by_eigh(oarlock.log), EYE, 0),
    "entry_of_a_logarithm": (lambda x: by_eigh(oarlock.log)(x)[1, 0], EYE, 0),
    "tied_entry_and_another": (lambda x: by_eigh(oarlock.log)(x)[[2, 0], [1, 0]].sum(), ONE_APART, 0),
    "entry_beyond_the_tie": (lambda x: by_eigh(oarlock.sqrt)(x)[0, 0], ONE_APART, 1),
    "flat_at_the_tie": (by_eigh(lambda values: F.relu(values - 2)), ONE_APART, 1),
    "root_tied_up_to_rounding": (by_eigh(oarlock.sqrt), TURN * [1, 1 + 1e-15, 2, 3] @ TURN.T, 0),
    "exponential_of_low_rank": (by_eigh(oarlock.exp), of_rank(2) @ of_rank(2).T, 1),
    "cube_of_low_rank": (by_eigh(lambda values: values**3), TURN * [0, 3e-15, 2, 3] @ TURN.T, 1),
    "space_tied_up_to_rounding": (top_space, TURN * [1, 2, 2, 2] @ TURN.T, 1),
    "singular_squares": (lambda x: linalg.svdvals(x).square().sum(), np.eye(3, 2), 1),
    "single_zero_of_a_tall_matrix": (lambda x: linalg.svdvals(x).square().sum(), np.eye(3, 2) * [2, 0], 1),
    "single_complex_zero": (lambda x: linalg.svdvals(x).square().sum(), np.diag([2j, 0]), 1),
    "single_zero_of_a_square_matrix": (by_svd(lambda s: s + s**3), np.diag([2.0, 0]), 3),
    "nuclear_norm": (lambda x: x.norm("nuc"), np.eye(3, 2), 2),
    "nuclear_norm_of_a_rotation": (lambda x: x.norm("nuc"), TURN, 1),
    "spectral_norm": (lambda x: linalg.matrix_norm(x, 2), ONE_APART, 2),
    "top_singular_triple": (top_singular_triple, np.eye(4, 3) * [3, 0, 0], 1),
    "polar_factor": (polar_factor, EYE, 1),
    "polar_factor_of_a_rotation": (polar_factor, TURN, 1),
    "entry_by_singular_values": (lambda x: by_svd(oarlock.log)(x)[1, 0], EYE, 0),
    "entry_at_a_zero": (lambda x: by_svd(lambda s: s)(x)[2, 1], np.eye(3, 2) * [2, 0], 0),
    "product_of_the_factors": (by_svd(lambda s: s), EYE, 0),
    "product_at_a_zero": (by_svd(lambda s: s, full=True), np.eye(2, 3) * [2, 0, 0], 0),
}


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("name", REPEATED)
def test_at_repeated_values_a_derivative_is_right_or_nan(name, order):
    function, at, right_up_to = REPEATED[name]
    (found,) = derivative(function, [at], order)
    if order <= right_up_to:
        assert np.isfinite(found).all()
        check_gradient(function, [at], order, eps=1e-4)
    else:
        assert np.isnan(found).all()


@pytest.mark.parametrize("name", ["squares", "logarithm", "top_eigenpair", "nuclear_norm"])
def test_a_graph_heeds_ties_as_eager_mode_does(name):
    function, at, _ = REPEATED[name]
    captured = oarlock.jit.to_static(function, full_graph=True)
    for order in (1, 2, 3):
        np.testing.assert_array_equal(derivative(captured, [at], order), derivative(function, [at], order))


@pytest.mark.parametrize("samples", [4, 12])
@pytest.mark.parametrize("factorize", [linalg.eigh, lambda x: linalg.svd(x)[1::-1]], ids=["eigh", "svd"])
@pytest.mark.parametrize("applied", [False, True], ids=["matrix", "whitened"])
def test_whitening_of_low_rank_has_a_gradient_in_float32(samples, factorize, applied):
    """The null space's values differ by rounding alone. The reference needs no factorisation."""
    rng, eps = np.random.default_rng(0), 0.01
    data, weights = rng.normal(size=(samples, 24)), rng.normal(size=(samples if applied else 24, 24))

    def slope(dtype, root_of):
        x = leaf(data.astype(dtype))
        root = root_of(x.T @ x / samples)
        return oarlock.grad(((x @ root if applied else root) * weights.astype(dtype)).sum(), x)[0].numpy()

    def by_factors(covariance):
        values, vectors = factorize(covariance)
        return vectors * (values + eps) ** -0.5 @ vectors.T

    def by_iteration(covariance):
        y, z = covariance + eps * np.eye(24), oarlock.eye(24, dtype="float64")
        for _ in range(15):
            y, z = (y + linalg.inv(z)) / 2, (z + linalg.inv(y)) / 2
        return z

    expected = slope("float64", by_iteration)
    for root_of in (by_factors, oarlock.jit.to_static(by_factors, full_graph=True)):
        np.testing.assert_allclose(slope("float32", root_of), expected, atol=1e-3 * abs(expected).max())


def test_the_gradient_of_the_matrix_logarithm_at_the_identity_is_right_or_nan():
    matrix = leaf(np.eye(3))
    values, vectors = linalg.eigh(matrix)
    ((vectors * values.log()) @ vectors.T)[1, 0].backward()
    slope = matrix.grad.sum().item()  # log(I + E) = E + ..., so along a matrix of ones it is 1
    assert np.isnan(slope) or slope == pytest.approx(1)


def test_a_tie_spoils_only_its_own_matrix():
    (found,) = derivative(lambda x: eigenvalues(x).square().sum(), [[np.eye(2), np.diag([1.0, 2.0])]], 2)
    assert np.isnan(found[0]).all()
    np.testing.assert_allclose(found[1], [[10, 13], [13, 16]])


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("value", [inf, np.nan])
def test_a_determinant_that_is_not_finite_spoils_only_its_own_matrix(value, order):
    matrices = np.ones((2, 3, 3))
    matrices[0, 0, 0] = value
    (found,) = derivative(linalg.det, [matrices], order)
    assert np.isnan(found[0]).all() and np.isfinite(found[1]).all()
