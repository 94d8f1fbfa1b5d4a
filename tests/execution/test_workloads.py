"""The benchmark's steps give eager mode's bits, and a captured one is a single native call."""

from pathlib import Path

import numpy as np
import pytest

import oarlock
from bits import assert_same_bits


@pytest.mark.parametrize("name", ["mlp", "pinn", "lstm", "solver", "fusion"])
def test_a_step_is_one_native_call_with_the_bits_of_eager_mode(name, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from frameworks import make_step
    from workloads import WORKLOADS

    made, to_static = [], oarlock.jit.to_static
    monkeypatch.setattr(oarlock.jit, "to_static", lambda *a, **k: made.append(to_static(*a, **k)) or made[-1])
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
