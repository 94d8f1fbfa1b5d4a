"""What CuPy's own libraries compute: sorting and large factorisations."""

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock.runtime.dtypes import as_dtype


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
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", _FACTORED)
@pytest.mark.parametrize(("shape", "dtype"), [((140, 140), "float64"), ((700, 6, 6), "complex128")])
def test_cusolver_agrees_with_lapack(name, shape, dtype, gpu, rng):
    def results(place):
        x = paddle.to_tensor(values, place=place, stop_gradient=False)
        out = _FACTORED[name](x)
        return out.numpy(), paddle.grad(out.abs().square().sum(), x)[0].numpy()

    noise = rng.normal(size=shape) + (1j * rng.normal(size=shape) if dtype == "complex128" else 0)
    values = np.eye(shape[-1]) + (noise + noise.mT.conj()) * 0.08 / shape[-1] ** 0.5
    for found, expected in zip(results(gpu), results("cpu")):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-7)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["eigh", "svd"])
def test_cusolver_takes_repeated_values(name, gpu):
    found = _FACTORED[name](paddle.eye(130, dtype="float64").cuda())
    np.testing.assert_allclose(found.numpy(), np.e * np.eye(130), atol=1e-12)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["solve", "inv", "cholesky"])
@pytest.mark.parametrize("shape", [(140, 140), (200, 10, 10)])
def test_cusolver_refuses_what_lapack_does(name, shape, gpu):
    with pytest.raises(ValueError, match="singular|not positive definite"):
        _FACTORED[name](paddle.zeros(shape, device=gpu))
