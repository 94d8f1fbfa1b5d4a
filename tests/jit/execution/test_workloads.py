"""The benchmark's steps give eager mode's bits, and a captured one is a single native call."""

from pathlib import Path

import numpy as np
import pytest

import oarlock
from bits import assert_same_bits
from oarlock.runtime.cpu import executable
from oarlock.runtime.cpu.support import support

FIELD = (
    "forces fourier gaussian kalman sampler penalty laplacian private "
    "waves transport neighbours mobile serving unet language halves"
).split()


@pytest.fixture
def made(monkeypatch):
    """Makes the benchmarks importable, and gives the functions that they capture."""
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    made, to_static = [], oarlock.jit.to_static
    monkeypatch.setattr(oarlock.jit, "to_static", lambda *a, **k: made.append(to_static(*a, **k)) or made[-1])
    return made


@pytest.mark.parametrize("name", FIELD)
def test_a_step_from_the_field_is_one_native_call_with_the_bits_of_eager_mode(name, made):
    from field import WORKLOADS
    from frameworks import make_step

    assert list(WORKLOADS) == FIELD
    work = WORKLOADS[name](np.random.default_rng(0), 1)
    eager, step = (make_step(f"oarlock-{mode}", work) for mode in ("eager", "step"))
    for which in (0, 1):
        assert_same_bits(step(which), eager(which))
    assert [(f.stats.captures, f.stats.native_calls, f.stats.host_ops) for f in made] == [(1, 2, 0)]


@pytest.mark.parametrize("name", ["mlp", "pinn", "lstm", "solver", "fusion"])
def test_a_step_is_one_native_call_with_the_bits_of_eager_mode(name, made):
    from frameworks import make_step
    from workloads import WORKLOADS

    work = WORKLOADS[name](np.random.default_rng(0), 1)
    eager, forward, step = (make_step(f"oarlock-{mode}", work) for mode in ("eager", "forward", "step"))
    for which in (0, 1):
        expected = eager(which)
        assert_same_bits(forward(which), expected)
        assert_same_bits(step(which), expected)
    assert [(f.stats.captures, f.stats.native_calls, f.stats.host_ops) for f in made] == [
        (1, 4, 0),
        (1, 2, 0),
    ]


@pytest.mark.parametrize("rows", [4096, 4001])
def test_a_row_wise_chain_needs_memory_for_a_tile_alone(rows, monkeypatch, rng):
    def chain(x, w, kernel):
        hidden = oarlock.tanh(oarlock.tanh(x @ w) @ w)
        pixels = oarlock.nn.functional.conv2d(x.reshape([1, rows, 1, 96]), kernel, data_format="NHWC")
        return oarlock.nn.functional.softmax(hidden).sum(0), hidden.T @ x, (pixels * 2).sum(-1)

    sizes, lay_out = [], executable.lay_out
    monkeypatch.setattr(support(), "threads", 1)
    monkeypatch.setattr(executable, "lay_out", lambda *args: sizes.append(lay_out(*args)) or sizes[-1])
    args = [oarlock.to_tensor(rng.normal(size=s), "float32") for s in ((rows, 96), (96, 96), (8, 96, 1, 1))]
    assert_same_bits(oarlock.jit.to_static(chain, full_graph=True)(*args), chain(*args))
    assert sizes[0].size < args[0].size * 4
