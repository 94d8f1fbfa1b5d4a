"""What CuPy's own libraries compute, such as sorting and large factorisations, and how a stretch calls them."""

from functools import partial

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock.runtime.cuda import direct, libraries
from oarlock.runtime.dtypes import as_dtype
from oarlock.runtime.schedule import library_calls
from oarlock.static import InputSpec
from wrappers import captured


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_a_nan_of_either_sign_sorts_last_and_zeros_tie(dtype, either):
    values = np.tile(np.array([1, -np.nan, 0, np.nan, -0.0, -np.inf]), 2000).astype(as_dtype(dtype).numpy)
    on_cpu = paddle.to_tensor(values)
    for descending in (False, True):
        found, expected = (x.argsort(descending=descending) for x in (on_cpu.cuda(), on_cpu))
        assert_same_bits(found, expected)


def test_large_systems_stay_on_the_gpu(card, rng):
    a = paddle.to_tensor(rng.normal(size=(128, 128)) + 20 * np.eye(128)).cuda()
    card.counts.clear()
    inverse, solved = paddle.linalg.inv(a), paddle.linalg.solve(a, a)
    assert (card.counts["cupy.linalg.inv"], card.counts["cupy.linalg.solve"], card.counts["waits"]) == (
        1,
        1,
        0,
    )
    np.testing.assert_allclose([(inverse @ a).numpy(), solved.numpy()], [np.eye(128)] * 2, atol=1e-12)


_FACTORED = {
    "solve": lambda x: paddle.linalg.solve(x, x[..., :3] + 1),
    "inv": paddle.linalg.inv,
    "det": paddle.linalg.det,
    "slogdet": lambda x: paddle.linalg.slogdet(x.real() if x.is_complex() else x)[1],
    "cholesky": paddle.linalg.cholesky,
    "eigh": lambda x: paddle.matmul(
        (e := paddle.linalg.eigh(x))[1] * e[0].exp().unsqueeze(-2), e[1].mT.conj()
    ),
    "qr": lambda x: paddle.linalg.qr(x[..., :-2])[1].abs(),
    "svd": lambda x: paddle.matmul((f := paddle.linalg.svd(x))[0] * f[1].exp().unsqueeze(-2), f[2]),
    "pinv": lambda x: paddle.linalg.pinv(x[..., :-2]),
    "triangular_solve": lambda x: paddle.linalg.triangular_solve(x, x[..., :3] + 1),
    "eigvalsh": paddle.linalg.eigvalsh,
    "svdvals": paddle.linalg.svdvals,
}


@pytest.fixture
def side(either, monkeypatch):
    """Of a matrix that goes to cuSOLVER. On the double, all that have no generated code do."""
    if either:
        monkeypatch.setattr(libraries, "_LEAST_FOR_CUSOLVER", 1)
        monkeypatch.setattr(direct, "_on_host", partial(_only_mends_rates, direct._on_host))
    return 10 if either else 140


def _only_mends_rates(on_host, gpu, op, *rest):
    assert op.name == "mend_rates" or 0 in rest[0][0].shape + rest[0][-1].shape, f"{op.name} visits the host"
    return on_host(gpu, op, *rest)


@pytest.mark.parametrize("name", _FACTORED)
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_cusolver_agrees_with_lapack(name, dtype, side, rng):
    def results(place, function=_FACTORED[name]):
        x = paddle.to_tensor(values, place=place, stop_gradient=False)
        out = function(x)
        return out.numpy(), paddle.grad(out.abs().square().sum(), x)[0].numpy()

    shape = (side, side) if dtype == "float64" else (side**2 // 40, 9, 9)
    noise = rng.normal(size=shape) + (1j * rng.normal(size=shape) if dtype == "complex128" else 0)
    values = np.eye(shape[-1]) + (noise + noise.mT.conj()) * 0.08 / shape[-1] ** 0.5
    on_gpu = results("gpu")
    for found, expected in zip(on_gpu, results("cpu")):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-7)
    assert_same_bits(results("gpu", compiled := captured(_FACTORED[name])), on_gpu)
    assert compiled.stats.host_ops == 0


@pytest.mark.parametrize("name", ["eigh", "svd"])
def test_cusolver_takes_repeated_values(name, side):
    found = _FACTORED[name](paddle.eye(side, dtype="float64").cuda())
    np.testing.assert_allclose(found.numpy(), np.e * np.eye(side), atol=1e-12)


def test_the_determinant_of_a_large_singular_matrix_has_a_gradient(side):
    x = paddle.to_tensor(np.diag([0.0, 3, *[1] * (side - 2)]), place="gpu", stop_gradient=False)
    (found,) = paddle.grad(paddle.linalg.det(x), x)
    np.testing.assert_allclose(found.numpy(), np.diag([3.0, *[0] * (side - 1)]), atol=1e-12)


@pytest.mark.parametrize("name", ["solve", "inv", "cholesky"])
@pytest.mark.parametrize("is_batch", [False, True])
def test_cusolver_refuses_what_lapack_does(name, is_batch, side):
    x = paddle.zeros((side**2 // 50, 10, 10) if is_batch else (side, side), device="gpu")
    for function in (_FACTORED[name], captured(_FACTORED[name])):
        with pytest.raises(ValueError, match="singular|not positive definite"):
            function(x)


def _filtered(x):
    return paddle.fft.irfft(paddle.fft.rfft(x[:, 1:]) * paddle.exp(1j * x[:, :3]), 5)


_CALLED = {
    "sort": lambda x: x[::-1].sort(1),
    "topk": lambda x: x.T.topk(2, 0)[0].sum(0)[:, None] + x,
    "fft": lambda x: _filtered(x.astype("float32")).astype(x.dtype),
    "mask": lambda x: x + x[x > 0.2].sum(),
    "on the host": lambda x: x @ paddle.linalg.matrix_exp(x.T @ x / 20),
    "several results": lambda x: x @ paddle.linalg.svd(x.T @ x)[0].square(),
}


@pytest.mark.parametrize("name", _CALLED)
def test_a_loop_round_a_library_is_one_native_call_each_way(name, either, rng):
    def iterated(x, turns):
        for _ in range(turns):
            x = _CALLED[name](x).tanh() if x.sum() > -50 else x
        return x

    def results(function, values):
        x = paddle.to_tensor(values, stop_gradient=False)
        out = function(x, paddle.to_tensor(3))
        return out, paddle.grad(out.square().sum(), x)

    paddle.set_device("gpu")
    compiled = captured(iterated, input_spec=[InputSpec([None, 5], "float64"), InputSpec([], "int64")])
    for rows in (6, 9):
        values = rng.normal(size=(rows, 5))
        assert_same_bits(results(compiled, values), results(iterated, values))
    assert (compiled.stats.captures, compiled.stats.native_calls, compiled.stats.host_ops) == (1, 4, 0)


def test_sorting_and_fft_in_a_stretch_wait_for_nothing(card, rng):
    function, x = captured(lambda x: _filtered(x * 2).argsort(1) + 1), paddle.rand([3, 5]).cuda()
    function(x)
    card.counts.clear()
    function(x)
    assert card.counts["cupy.fft.rfft"] == card.counts["cupy.argsort"] == 1 and not card.counts["waits"]


def test_a_fault_before_a_size_is_found_keeps_no_result(either):
    paddle.set_device("gpu")
    function, x = captured(lambda x, at: (x[at] > 0).nonzero()), paddle.ones([3])
    with pytest.raises(IndexError, match="index 7 is out of range"):
        function(x, paddle.to_tensor([0, 7]))
    assert not library_calls._waiting
    assert function(x, paddle.to_tensor([0, 2])).tolist() == [[0], [1]]
