"""Distances, general matrices, ranks and special functions where Paddle is no guide: against SciPy and finite
differences, at extreme values, and with sizes that a graph leaves open."""

import itertools
import math
import tracemalloc

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from scipy.spatial import distance

import oarlock as paddle
from bits import assert_same_bits
from oarlock import linalg, signal
from oarlock.static import InputSpec
from oarlock.testing import check_gradient

nan, inf = math.nan, math.inf
BY_PRODUCT = "use_mm_for_euclid_dist"


def normal(*shape, dtype="float64"):
    rng = np.random.default_rng(shape)
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if "complex" in dtype else values).astype(dtype)


def leaf(values, dtype=None):
    return paddle.to_tensor(values, dtype, stop_gradient=False)


def eigenvalues_and_lengths(x):
    values, vectors = linalg.eig(x)
    return values.real() + values.imag() ** 2 + vectors.abs()[..., 0, :]


SMOOTH = {
    "cdist": (lambda x, y: paddle.cdist(x, y) + paddle.cdist(x, y, 3), (2, 3, 2), (2, 2)),
    "cdist_inf": (lambda x, y: paddle.cdist(x, y, inf), (3, 2), (2, 2)),
    "eig": (eigenvalues_and_lengths, (2, 3, 3)),
    "lu_wide": (lambda x: linalg.lu(x)[0], (2, 3)),
    "lu_solve": (lambda b, x: linalg.lu_solve(b, *linalg.lu(x), "T"), (3, 1), (3, 3)),
    "lstsq": (
        lambda x, y: paddle.concat([t.flatten() for t in linalg.lstsq(x, y, driver="gels")[:2]]),
        (3, 2),
        (3, 1),
    ),
    "householder_product": (linalg.householder_product, (3, 2), (2,)),
    "unfold": (lambda x: x.unfold(0, 2, 1) * x.as_strided([2, 2], [1, 1]), (3,)),
    "diagonal_scatter": (lambda x, y: paddle.diagonal_scatter(x, y, 1, 1, 0) ** 2, (3, 2), (2,)),
}


@pytest.mark.parametrize(("dtype", "count"), [(None, 3), ("float32", 3), ("float64", 4)])
def test_arange_counts_its_steps_in_its_dtype(dtype, count):
    assert paddle.arange(0, 2.1, 0.7, dtype).shape == [count]


@pytest.mark.parametrize("name", SMOOTH)
def test_gradients_match_finite_differences(name):
    function, *shapes = SMOOTH[name]
    check_gradient(function, [normal(*shape) for shape in shapes], order=2)


@pytest.mark.parametrize(("p", "mode"), [*itertools.product((0, 0.5, 1, 2, 3, inf), [None]), (2, BY_PRODUCT)])
def test_a_point_is_at_distance_zero_from_itself_with_no_gradient(p, mode):
    x = leaf(normal(3, 2, dtype="float32") + 100)
    distances = paddle.cdist(x, x, p, *[mode] * bool(mode))
    distances.trace().backward()
    assert not distances.diagonal().any() and not x.grad.any()


@pytest.mark.parametrize("p", [1, 2, inf])
def test_distances_of_odd_points(p):
    x = paddle.to_tensor([[nan, 0.0], [inf, 0.0], [3.0, 0.0]])
    assert_same_bits(paddle.cdist(x, paddle.zeros([1, 2]), p), np.float32([[nan], [inf], [3]]))
    assert paddle.cdist(paddle.ones([2, 0, 3]), paddle.ones([4, 3]), p).shape == [2, 0, 4]
    assert paddle.cdist(paddle.ones([1, 0]), paddle.ones([2, 0]), p).tolist() == [[0, 0]]
    assert paddle.cdist(paddle.full([1, 1], 300, "float16"), paddle.zeros([1, 1], "float16"), p).item() == 300


@pytest.mark.parametrize(("p", "metric"), [(1, "cityblock"), (2, "euclidean"), (inf, "chebyshev")])
def test_distances_do_not_store_the_differences(p, metric):
    points = normal(300, 256, dtype="float32")

    def step():
        distances = paddle.cdist(x := leaf(points), x, p)
        distances.sum().backward()
        return distances

    np.testing.assert_allclose(step().numpy(), distance.cdist(points, points, metric), 1e-5)
    points = points[1:]  # or the results would come from the pool of freed ones
    tracemalloc.start()
    step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * points.nbytes / 5


def test_incomplete_gamma_functions_over_their_range():
    a = np.logspace(-15, 9, 49)[:, None]
    x = np.abs(np.concatenate([a * np.logspace(-4, 2, 13), a + np.sqrt(a) * np.linspace(-3, 3, 7)], 1))
    for name in ("gammainc", "gammaincc"):
        found = getattr(paddle, name)(paddle.to_tensor(a), paddle.to_tensor(x)).numpy()
        wanted, is_summed = getattr(scipy.special, name)(a, x), a[:, 0] < 1e7
        np.testing.assert_allclose(found[is_summed], wanted[is_summed], 1e-10, 1e-300)
        np.testing.assert_allclose(found, wanted, atol=1e-9)


def test_the_slope_of_gammainc_at_its_ends():
    x = leaf([0.0, 0.0, inf])
    paddle.gammainc(paddle.to_tensor([1.0, 2.0, 2.0]), x).sum().backward()
    assert x.grad.tolist() == [1, 0, 0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_frexp_is_exact_at_the_ends_of_the_range(dtype):
    limits = np.finfo(dtype)
    values = np.array(
        [limits.max, -limits.smallest_subnormal, 8 - 4 * limits.eps, 0.7, -0.0, inf, nan], dtype
    )
    mantissas, exponents = np.frexp(values)
    assert_same_bits(paddle.frexp(paddle.to_tensor(values)), (mantissas, exponents.astype(dtype)))


def test_lcm_does_not_overflow_on_the_way():
    assert paddle.lcm(paddle.to_tensor([2**40]), paddle.to_tensor([-3 * 2**39])).item() == 3 * 2**40


def test_matrix_exp_of_a_batch_of_unlike_matrices():
    batch = np.stack([normal(3, 3) * scale for scale in (0, 1e-9, 1, 40, nan)])
    found = linalg.matrix_exp(paddle.to_tensor(batch)).numpy()
    np.testing.assert_allclose(found[:-1], scipy.linalg.expm(batch[:-1]), 1e-11, 1e-24)
    assert np.isnan(found[-1]).all()


@pytest.mark.parametrize("weight", [0, 1e-30, 1e30])
def test_the_gradient_of_matrix_exp_does_not_depend_on_its_scale(weight):
    x, direction = leaf(normal(3, 3)), normal(3, 3).T[::-1]
    (found,) = paddle.grad(linalg.matrix_exp(x), x, paddle.to_tensor(direction * weight))
    wanted = scipy.linalg.expm_frechet(x.numpy().T, direction)[1] * weight
    np.testing.assert_allclose(found.numpy(), wanted, 1e-11)


@pytest.mark.parametrize("shape", [(2, 40, 40), (30, 3), (3, 30), (0, 0), (3, 0), (0, 2, 2)])
def test_lu_multiplies_back(shape):
    x = paddle.to_tensor(normal(*shape))
    permutation, lower, upper = linalg.lu_unpack(*linalg.lu(x))
    np.testing.assert_allclose((permutation @ lower @ upper).numpy(), x.numpy(), atol=1e-12)


def test_reflections_give_lapacks_q():
    x = normal(4, 3, dtype="complex128")
    (stored, tau), q = np.linalg.qr(x, "raw"), np.linalg.qr(x)[0]
    found = linalg.ormqr(*map(paddle.to_tensor, (stored.T, tau, x)), transpose=True)
    np.testing.assert_allclose(found.numpy(), q.conj().T @ x, atol=1e-13)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_a_matrix_of_low_rank_is_recovered(dtype):
    x = normal(2, 30, 2, dtype=dtype) @ normal(2, 20, dtype=dtype)
    u, s, v = (part.numpy() for part in linalg.svd_lowrank(paddle.to_tensor(x), 3))
    np.testing.assert_allclose(u * s[:, None] @ v.conj().mT, x, atol=1e-11)


@pytest.mark.parametrize("points", [8, 7])
def test_istft_undoes_stft(points):
    x, options = (
        paddle.to_tensor(normal(2, 23)),
        {"hop_length": 2, "window": paddle.to_tensor(np.hamming(points))},
    )
    found = signal.istft(signal.stft(x, points, **options), points, length=23, **options)
    np.testing.assert_allclose(found.numpy(), x.numpy(), atol=1e-13)


def test_triangle_indices_for_every_offset():
    for rows, columns, offset in itertools.product((0, 2, 3), (0, 1, 3), range(-4, 5)):
        for name in ("tril_indices", "triu_indices"):
            wanted = np.stack(getattr(np, name)(rows, offset, columns))
            assert_same_bits(getattr(paddle, name)(rows, columns, offset), wanted)


@pytest.mark.parametrize(("size", "r"), [(0, 2), (5, 3), (40, 38), (200, 2)])
def test_combinations_cost_what_their_result_does(size, r):
    found = paddle.combinations(paddle.arange(size), r).tolist()
    assert found == list(map(list, itertools.combinations(range(size), r)))


def test_histograms_of_extreme_values():
    assert paddle.histogram(paddle.to_tensor([-3e38, 0.0, 3e38]), 3).tolist() == [1, 1, 1]
    assert paddle.histogram(paddle.to_tensor([1e30, 1e30]), 2).sum() == 2
    assert paddle.histogram(paddle.zeros([0]), 2).tolist() == [0, 0]
    assert paddle.histogram(paddle.to_tensor(nan), 2).tolist() == [0, 0]
    assert paddle.histogram(paddle.arange(4), 2, 0.5, 2.5).tolist() == [1, 1]
    assert paddle.histogram(paddle.ones([3000], "float16"), 1, weight=paddle.ones([3000], "float16")) == 3000


def test_quantiles_skip_nan_and_keep_infinities():
    x = leaf([[nan, inf, 1.0, 2.0], [nan, nan, nan, nan], [-inf, -inf, nan, 0.0]])
    found = paddle.nanmedian(x, -1)
    found[0].backward()
    assert_same_bits(found, np.float32([2, nan, -inf]))
    assert x.grad.tolist() == [[0, 0, 0, 1], [0] * 4, [0] * 4]


OPEN = {
    "distances": lambda x: (paddle.cdist(x, x * 2, 1), paddle.cdist(x, x[:1], inf), paddle.pdist(x)),
    "histograms": lambda x: (x.histogram(3, weight=x), x.histogramdd(2)[0]),
    "ranks": lambda x: (x.mode(0)[0], x.nanquantile(0.3, 0), x.isin(x[0])),
    "choices": lambda x: (
        x[:, 0].combinations(2),
        x[:, 0].vander(),
        paddle.block_diag([x, x]),
        x.unfold(0, 2, 2),
    ),
    "factors": lambda x: (linalg.lu_unpack(*x.lu())[1], (x @ x.T).lu()[0], x.lstsq(x * x)[0], x.cov(False)),
    "signal": lambda x: x.T.stft(2, 1).istft(2, 1),
}


@pytest.mark.parametrize("name", OPEN)
def test_one_graph_serves_any_number_of_rows(name):
    captured = paddle.jit.to_static(OPEN[name], input_spec=[InputSpec([None, 3])], full_graph=True)
    for rows in (2, 3, 30):
        x = paddle.to_tensor(normal(rows, 3, dtype="float32"))
        assert_same_bits(captured(x), OPEN[name](x))
    assert captured.stats.captures == 1


@pytest.mark.parametrize(
    ("function", "match"),
    [
        (lambda x, y: x.cov(aweights=y[0]), "one entry for each"),
        (lambda x, y: x.histogram(2, weight=y), "must have the shape"),
        (lambda x, y: x.select_scatter(y[0], 0, 0), "must have the shape"),
        (lambda x, y: linalg.lu_solve(y, *x.lu()), "do not match"),
        (lambda x, y: x.stft(2, 1, window=y[0]), "window must be"),
        (lambda x, y: y.clone().less_(x), "cannot replace"),
    ],
)
def test_open_sizes_that_do_not_fit_raise_as_in_eager_mode(function, match, tmp_path):
    paddle.jit.save(function, tmp_path / "model", [InputSpec([None, None])] * 2)
    for form in (function, paddle.jit.load(tmp_path / "model")):
        with pytest.raises(ValueError, match=match):
            form(paddle.eye(2), paddle.ones([1, 1]))


def test_a_complex_number_keeps_the_sign_of_a_zero_part():
    z, never = paddle.to_tensor([1j]), paddle.to_tensor([False])
    angles = [paddle.angle(paddle.where(never, z, complex(-1, zero))).item() for zero in (0.0, -0.0)]
    assert angles[0] == -angles[1] > 3


@pytest.mark.parametrize("dtype, start", [("float32", 1.3e7), ("float64", 1e16)])
def test_floor_division_with_a_quotient_of_few_fractional_bits(dtype, start):
    x = (start + 2 * np.arange(50)).astype(dtype)
    assert (paddle.to_tensor(x) // 3.0).tolist() == (x // 3).tolist()
    assert (
        paddle.jit.to_static(lambda x: x // 3.0, full_graph=True)(paddle.to_tensor(x)).tolist()
        == (x // 3).tolist()
    )


@pytest.mark.parametrize("function", [paddle.quantile, paddle.nanquantile])
@pytest.mark.parametrize("q", [0.25, [0.25, 0.5]])
def test_a_quantile_given_as_a_tensor_stays_in_the_graph(function, q):
    x, q = paddle.to_tensor([4.0, 1.0, 3.0, 2.0]), paddle.to_tensor(q)
    captured = paddle.jit.to_static(lambda x, q: function(x, q), full_graph=True)
    assert captured(x, q).tolist() == function(x, q).tolist()
    with pytest.raises(ValueError, match="between 0 and 1, not 1.25"):
        captured(x, q + 1)
