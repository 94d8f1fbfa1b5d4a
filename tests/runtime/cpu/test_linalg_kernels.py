"""The machine code for factors, systems and determinants, at the sizes where its blocks and panels end."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import oarlock
from bits import assert_same_bits
from oarlock import linalg
from oarlock.runtime.cpu import executable
from oarlock.runtime.cpu.kernels.linalg import blocked
from oarlock.runtime.ops import factorizations, solvers
from oarlock.static import InputSpec

accuracy = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "matrix_accuracy.py"))
both_dtypes = pytest.mark.parametrize("dtype", ["float32", "float64"])


def everything(a, definite, b):
    return {
        "solve": linalg.solve(a, b),
        "transposed": solvers.solve_transposed(a, b),
        "inverse": linalg.inv(a),
        "lower": linalg.triangular_solve(definite, b, upper=False),
        "upper": linalg.triangular_solve(definite, b, upper=False, transpose=True),
        "unit": linalg.triangular_solve(a / 64, b, unitriangular=True),
        "cholesky": linalg.cholesky(definite),
        "det": linalg.det(a),
        "slogdet": linalg.slogdet(a),
    }


def operands(batch, size, sides, dtype):
    """An orthogonal matrix needs row exchanges, and has a determinant that fits at any size."""
    rng = np.random.default_rng(size)
    a = np.linalg.qr(rng.normal(size=(*batch, size, size)))[0] * np.exp(rng.uniform(-1, 1, size))
    return [x.astype(dtype) for x in (a, a @ a.mT + np.eye(size), rng.normal(size=(*batch, size, sides)))]


def tensors(arrays):
    return [oarlock.to_tensor(x) for x in arrays]


@both_dtypes
@pytest.mark.parametrize(
    ("batch", "size", "sides"),
    [
        *[((), size, 5) for size in (0, 1, 2, 8, 9, 16, 31, 32, 33, 65, 129, 263)],
        *[((), size, sides) for size in (3, 70) for sides in (0, 1, 17, 1030)],
        *[(batch, size, sides) for batch in ((0,), (3, 7)) for size in (3, 12) for sides in (2, 19)],
    ],
)
def test_values(batch, size, sides, dtype):
    arrays = operands(batch, size, sides, dtype)
    a, definite, b = (x.astype(float) for x in arrays)
    expected = {
        "solve": np.linalg.solve(a, b),
        "transposed": np.linalg.solve(a.mT, b),
        "inverse": np.linalg.inv(a),
        "lower": np.linalg.solve(np.tril(definite), b),
        "upper": np.linalg.solve(np.tril(definite).mT, b),
        "unit": np.linalg.solve(np.triu(a / 64, 1) + np.eye(size), b),
        "cholesky": np.linalg.cholesky(definite),
        "det": np.linalg.det(a),
        "slogdet": np.stack(np.linalg.slogdet(a)),
    }
    for name, found in everything(*tensors(arrays)).items():
        bound = 2 * (size + 4) * np.finfo(dtype).eps * np.abs(expected[name]).max(initial=1)
        np.testing.assert_allclose(found.numpy(), expected[name], 0, bound, err_msg=name)
        assert found.shape == list(expected[name].shape)


@both_dtypes
def test_open_sizes_change_no_bit(dtype):
    """They take the blocked code at any size, and eager mode takes the unrolled code for the small ones."""
    captured = oarlock.jit.to_static(everything, [InputSpec([None] * 3, dtype)] * 3, full_graph=True)
    for count, size, sides in [(3, 2, 2), (1, 3, 5), (19, 8, 2), (2, 9, 3), (2, 140, 70), (2, 0, 2)]:
        arrays = operands((count,), size, sides, dtype)
        tied = (
            np.where(arrays[0] < 0, -1, 1).astype(dtype) * np.tri(size, k=1, dtype=dtype)
            + np.eye(size, k=2) / 7
        )
        for a in (arrays[0], tied.astype(dtype))[: 2 if size == 8 else 1]:
            inputs = tensors([a, *arrays[1:]])
            assert_same_bits(captured(*inputs), everything(*inputs))
    assert captured.stats.host_ops == captured.stats.eager_calls == 0


@pytest.mark.parametrize("size", [3, 40])
def test_a_matrix_gives_the_same_bits_alone_and_in_a_batch(size):
    inputs = tensors(operands((11,), size, 3, "float64"))
    together = everything(*inputs)
    for at in (0, 10):
        parts = {name: x[:, at] if name == "slogdet" else x[at] for name, x in together.items()}
        assert_same_bits(everything(*[x[at] for x in inputs]), parts)


@pytest.mark.parametrize("size", [3, 40])
def test_the_other_triangle_is_not_read(size):
    _, definite, b = operands((), size, 2, "float64")

    def results(x, diagonal_is_free):
        x, right = tensors([x, b])
        unit = linalg.triangular_solve(x, right, upper=False, unitriangular=True)
        return [unit] if diagonal_is_free else [linalg.cholesky(x), linalg.cholesky_solve(right, x)]

    for free in (False, True):
        spoilt = np.where(np.tri(size, k=-free, dtype=bool), definite, np.nan)
        assert_same_bits(results(spoilt, free), results(definite, free))


@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("size", [3, 40])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: linalg.solve(x, x), "solve: a matrix is singular"),
        (lambda x: linalg.solve(x, x[..., :0]), "solve: a matrix is singular"),
        (lambda x: linalg.triangular_solve(x, x), "solve: a matrix is singular"),
        (linalg.inv, "inverse: a matrix is singular"),
        (linalg.cholesky, "cholesky: a matrix is not positive definite"),
    ],
)
def test_one_bad_matrix_in_a_batch_raises(function, message, size, captured):
    x = np.tile(np.eye(size), (19, 1, 1))
    x[17, -1, -1] = 0
    function = oarlock.jit.to_static(function, full_graph=True) if captured else function
    with pytest.raises(ValueError, match=rf"{message} \(the input has the shape \[19, {size}, {size}\]\)"):
        function(oarlock.to_tensor(x))


@both_dtypes
def test_singular_matrices_have_a_determinant_of_exactly_zero(dtype):
    repeated = operands((), 70, 1, dtype)[0]
    repeated[51] = repeated[5]
    for x in ([[3, 6], [1, 2]], np.arange(9).reshape(3, 3), np.zeros((9, 9)), repeated):
        x = oarlock.to_tensor(np.array(x, dtype))
        assert_same_bits(linalg.det(x), np.zeros((), dtype))
        assert linalg.slogdet(x).tolist() == [0, -np.inf]


@pytest.mark.parametrize("repeats", [1, 4])
def test_a_determinant_does_not_overflow_on_the_way(repeats):
    def diagonal(*exponents):
        return oarlock.to_tensor(np.diag(np.repeat(2.0 ** np.array(exponents), repeats)))

    assert linalg.det(diagonal(1000, 1023, 51, -1000, -1074)).item() == 1
    assert [linalg.det(diagonal(*[e] * 5)).item() for e in (900, -900)] == [np.inf, 0]
    assert linalg.slogdet(diagonal(*[-900] * 5))[1].item() == pytest.approx(
        -4500 * repeats * np.log(2), 1e-15
    )


@pytest.mark.parametrize("size", [3, 40])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_what_is_not_finite_stays_in_its_own_matrix(bad, size):
    arrays = operands((3,), size, 2, "float64")
    expected = everything(*tensors(arrays))
    arrays[0][1, 1:, 0] = arrays[1][1, 0, 0] = bad
    for name, found in everything(*tensors(arrays)).items():
        found, clean = (np.moveaxis(x.numpy(), int(name == "slogdet"), 0) for x in (found, expected[name]))
        assert_same_bits(found[::2], clean[::2], name)
        if name in ("solve", "inverse", "det", "cholesky"):
            assert not np.isfinite(found[1]).all(), name


def test_a_graph_factorises_a_matrix_once(monkeypatch):
    def step(a, b):
        return oarlock.grad(linalg.solve(a, b).square().sum() + linalg.slogdet(a)[1], [a, b])

    made, original = [], executable.CpuExecutable.__init__
    monkeypatch.setattr(
        executable.CpuExecutable, "__init__", lambda self, g: made.append(self) or original(self, g)
    )
    a, _, b = (x.requires_grad_() for x in tensors(operands((), 20, 2, "float64")))
    assert_same_bits(oarlock.jit.to_static(step, full_graph=True)(a, b), step(a, b))
    assert [launch.generator for graph in made for launch in graph.launches].count(blocked.factorise) == 1


def test_a_loop_that_does_not_run_raises_nothing_for_a_singular_matrix():
    def iterate(a, x, turns):
        for _ in range(turns):
            x = linalg.solve(a, x)
        return x

    captured, x = oarlock.jit.to_static(iterate, full_graph=True), oarlock.ones([12, 1])
    assert captured(oarlock.zeros([12, 12]), x, oarlock.to_tensor(0)).tolist() == x.tolist()
    assert captured(2 * oarlock.eye(12), x, oarlock.to_tensor(3)).tolist() == (x / 8).tolist()


def awkward_matrices(rows, columns, dtype):
    """Random ones, of low rank, with few distinct entries, graded, and at both ends of the dtype's range."""
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    x = rng.normal(size=(200, rows, columns))
    graded = (
        x * 10.0 ** rng.integers(-12, 1, (200, rows, 1)) * 10.0 ** rng.integers(-12, 1, (200, 1, columns))
    )
    parts = [
        x,
        x[..., :1] * x[:, :1],
        np.round(x / 2),
        np.sign(x),
        graded,
        x * (limits.max / 64),
        x * limits.tiny * 64,
    ]
    return np.concatenate(parts).astype(dtype)


@both_dtypes
@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (3, 3), (8, 8), (5, 2), (3, 4), (1, 3)], ids=str)
def test_eigenvalues_and_singular_values(shape, dtype):
    x = awkward_matrices(*shape, dtype)
    pairs = [(linalg.svdvals, np.linalg.svdvals), (linalg.eigvalsh, np.linalg.eigvalsh)]
    for function, reference in pairs[: 2 if shape[0] == shape[1] else 1]:
        found, expected = function(oarlock.to_tensor(x)).numpy(), reference(x.astype(float))
        assert (
            abs(found - expected) <= 32 * np.finfo(dtype).eps * abs(expected).max(-1, keepdims=True)
        ).all()
        assert_same_bits(function(oarlock.to_tensor(x[::-3])), found[::-3], "among other neighbours")
        assert_same_bits(function(oarlock.to_tensor(x[401])), found[401], "alone")


@pytest.mark.parametrize("size", [2, 9])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_the_spectrum_of_a_matrix_that_is_not_finite(bad, size):
    x = np.tile(np.eye(size), (3, 1, 1))
    x[0, 0, 0] = x[1, 0, 1] = bad  # the second is in the triangle that is not read
    assert_same_bits(linalg.eigvalsh(oarlock.to_tensor(x)), np.array([[np.nan], [1], [1]]).repeat(size, 1))
    with pytest.raises(ValueError, match="svd: .* holds NaN or an infinity"):
        linalg.svdvals(oarlock.to_tensor(x))


def test_values_alone_compute_no_vectors(monkeypatch):
    asked, svd = [], np.linalg.svd
    monkeypatch.setattr(
        np.linalg, "svd", lambda x, compute_uv: asked.append(compute_uv) or svd(x, False, compute_uv)
    )
    monkeypatch.delattr(np.linalg, "eigh")
    assert linalg.eigvalsh(oarlock.eye(9)).tolist() == linalg.svdvals(oarlock.eye(9)).tolist() == [1] * 9
    assert asked == [False]


@pytest.mark.parametrize("size", [1, 2, 5, 6])
def test_cofactors(size):
    a = operands((11,), size, 1, "float64")[0]
    expected = np.linalg.det(a)[:, None, None] * np.linalg.inv(a).mT
    np.testing.assert_allclose(solvers.cofactors(oarlock.to_tensor(a)).numpy(), expected, atol=1e-13)


def test_open_sizes_change_no_bit_where_numpy_takes_the_large_matrices():
    def results(x):
        return [linalg.eigvalsh(x), linalg.svdvals(x), solvers.cofactors(x), *linalg.qr(x)]

    captured = oarlock.jit.to_static(results, [InputSpec([None] * 3, "float64")], full_graph=True)
    for size in (3, 9):
        x = oarlock.to_tensor(operands((4,), size, 1, "float64")[0])
        assert_same_bits(captured(x), results(x))


@both_dtypes
@pytest.mark.parametrize(
    ("shape", "mode"),
    [
        ((1, 1), "reduced"),
        ((3, 3), "reduced"),
        ((8, 3), "reduced"),
        ((4, 2), "complete"),
        ((2, 5), "complete"),
    ],
)
def test_qr(shape, mode, dtype):
    x, bound = awkward_matrices(*shape, dtype), 16 * np.finfo(dtype).eps
    q, r = (factor.numpy().astype(float) for factor in linalg.qr(oarlock.to_tensor(x), mode))
    assert (
        abs(q @ r - x) <= bound * abs(x).max(-2, keepdims=True) + np.finfo(dtype).smallest_subnormal
    ).all()
    assert abs(q.mT @ q - np.eye(q.shape[-1])).max() <= bound and (r == np.triu(r)).all()
    regular = np.concatenate([x[:200], np.triu(x[:200])])  # the second half needs no reflection
    for found, expected in zip(linalg.qr(oarlock.to_tensor(regular), mode), np.linalg.qr(regular, mode)):
        np.testing.assert_allclose(found.numpy(), expected, atol=64 * bound, err_msg="LAPACK's signs")


@pytest.mark.parametrize(("dtype", "condition"), accuracy["CONDITIONS"])
@pytest.mark.parametrize("name", accuracy["METHODS"])
def test_the_error_is_near_lapacks_whatever_the_condition(name, dtype, condition):
    ours, lapacks = accuracy["worst"](name, dtype, condition, effort=40)
    assert ours <= 1 + 3 * lapacks and ours <= (12 if name in ("eigvalsh", "svdvals") else 3)


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (5, 5), (4, 2), (1, 3)], ids=str)
def test_the_vectors_that_the_gradients_of_values_use(shape):
    x = awkward_matrices(*shape, "float64")

    def check(op, matrices, arrange):
        factors = [factor.numpy() for factor in op.all(oarlock.to_tensor(matrices))]
        assert_same_bits(
            list(op.all(oarlock.to_tensor(matrices[::-3]))), [factor[::-3] for factor in factors]
        )
        u, s, vh = arrange(*factors)
        assert (abs(u * s[:, None] @ vh - matrices).max(1) <= 1e-14 * abs(s).max(1, keepdims=True)).all()
        assert abs(np.stack([u.mT @ u, vh @ vh.mT]) - np.eye(min(shape))).max() <= 1e-14

    check(factorizations.svd_any_signs, x, lambda u, s, vh: (u, s, vh))
    if shape[0] == shape[1]:
        check(factorizations.eigh_any_signs, x + x.mT, lambda values, vectors: (vectors, values, vectors.mT))


def test_the_gradient_of_eigenvalues_that_are_nan_is_nan():
    x = oarlock.to_tensor([[np.inf, 0], [0, 1]], stop_gradient=False)
    assert oarlock.grad(linalg.eigvalsh(x).sum(), x)[0].isnan().all()
