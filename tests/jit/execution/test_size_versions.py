"""The quicker versions of a graph with dynamic sizes."""

import numpy as np
import pytest

import oarlock as paddle
import oarlock.nn.functional as F
from bits import assert_same_bits
from oarlock.jit.execution import size_versions
from oarlock.jit.transforms.size_patterns import doubts
from oarlock.static import InputSpec

OPEN = [InputSpec([None, None], stop_gradient=False)] * 2
SHAPES = [
    ((70, 65), (70, 65)),
    ((9, 9), (9, 9)),
    ((9, 12), (9, 12)),
    ((9, 12), (1, 12)),
    ((9, 12), (9, 1)),
    ((3, 2), (3, 2)),
    ((0, 9), (1, 9)),
    ((66, 80), (66, 80)),
]


@pytest.fixture
def versions(monkeypatch):
    """The graphs of the versions, each of which is compiled at its pattern's first call."""
    graphs, compile_graph = [], size_versions.CpuExecutable
    monkeypatch.setattr(size_versions, "SECONDS_A_NODE", 0)
    monkeypatch.setattr(size_versions, "CpuExecutable", lambda g: graphs.append(g) or compile_graph(g))
    return graphs


def mixing(u, w):
    return (u * w + w).tanh() * u


def diffusion(u, w):
    v = u * w
    for _ in range(2):
        change = v[2:, 1:-1] + v[:-2, 1:-1] + v[1:-1, 2:] + v[1:-1, :-2] - 4 * v[1:-1, 1:-1]
        v = v + 0.1 * F.pad(change[None, None], [1, 1, 1, 1])[0, 0]
    return v


def coarse_fluxes(u, w):
    v = (u + w)[::2]
    flux = (v[1:] - v[:-1]) * v[1:]
    return (flux[1:] - flux[:-1]) * v[1:-1]


def first_rows_in_a_branch(u, w):
    v = (u - w)[:3]
    if v.sum() > 0:
        v = (v * v).sin()
    return v * u[:3]


def spectral(u, w):
    return paddle.fft.irfft(paddle.fft.rfft(u * w) * 0.5, u.shape[1])


def spectral_in_a_branch(u, w):
    return spectral(u, w) if u.sum() > 0 else u * w


def outcome(function, shapes, is_inside):
    rng = np.random.default_rng(shapes[0])
    inputs = [paddle.to_tensor(rng.normal(size=shape), "float32", stop_gradient=False) for shape in shapes]
    try:
        return function(*inputs) if is_inside else with_gradients(function)(*inputs)
    except ValueError as error:
        return str(error)


def with_gradients(function):
    def run(u, w):
        y = function(u, w)
        return y, paddle.grad((y * y).sum(), [u, w])

    return run


@pytest.mark.parametrize("is_inside", [False, True])
@pytest.mark.parametrize(
    "function", [mixing, diffusion, coarse_fluxes, first_rows_in_a_branch, spectral_in_a_branch]
)
def test_each_version_gives_the_bits_of_eager_mode(versions, function, is_inside):
    function = with_gradients(function) if is_inside else function
    captured = paddle.jit.to_static(function, OPEN, full_graph=True)
    for shapes in SHAPES:
        assert_same_bits(outcome(captured, shapes, is_inside), outcome(function, shapes, is_inside))
    assert versions and captured.stats.captures == 1


@pytest.mark.parametrize("function", [mixing, diffusion, coarse_fluxes, spectral])
def test_large_equal_sizes_leave_no_doubt_and_share_a_version(versions, function):
    captured = paddle.jit.to_static(with_gradients(function), OPEN, full_graph=True)
    for rows in (70, 71, 200):
        outcome(captured, [(rows, 65)] * 2, is_inside=True)
    assert [doubts(graph) for graph in versions] == [0]


def test_a_pattern_waits_until_it_has_taken_its_time(versions, monkeypatch):
    monkeypatch.setattr(size_versions, "SECONDS_A_NODE", 1000)
    captured = paddle.jit.to_static(with_gradients(mixing), OPEN, full_graph=True)
    for _ in range(20):
        outcome(captured, SHAPES[0], is_inside=True)
    assert not versions


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
def test_a_sum_of_one_number_is_that_number(dtype):
    x = paddle.to_tensor([[-0.0], [0.0], [np.inf], [-np.inf], [1e-40], [1.5]]).astype(dtype)
    total = lambda x: (x.sum(1), x.sum(1, keepdim=True))
    assert_same_bits(paddle.jit.to_static(total, full_graph=True)(x), total(x))


def masked_twice(u, w):
    return (u[w > 0] - w[w > 0]) * u[w > 0]


def differences_of_picked_rows(u, w):
    v = u[w[:, 0] > 0]
    return v[1:] - v[:-1] + w[0]


@pytest.mark.parametrize("function", [masked_twice, differences_of_picked_rows])
def test_sizes_that_the_data_decide_in_the_same_way_need_no_sum(function):
    step, shapes = with_gradients(function), [(9, 12)] * 2
    captured = paddle.jit.to_static(step, full_graph=True)
    with paddle.jit.profile() as profile:
        assert_same_bits(outcome(captured, shapes, True), outcome(step, shapes, True))
    assert not [k for k in profile.kernels if "sum" in k.name and "?" in k.shape]
