"""`oarlock.func` on the GPU: the bits of the CPU, in one native call."""

import numpy as np
import pytest
from test_device_programs import on_each_device, tensors

import oarlock as paddle
from bits import assert_same_bits
from oarlock import func
from wrappers import captured


def shrunk(x, w):
    while x.square().sum() > 0.5:
        x = (x @ w).tanh() * 0.7 if x[0] > 0 else x * 0.5
    return x.sum()


def energy(x, w):
    return paddle.linalg.slogdet(w + x.sin() * paddle.eye(3))[1] + x.sort()[0]


def each(transform, function=shrunk):
    return lambda xs, w: func.vmap(transform(lambda x: function(x, w)))(xs)


def recomputed(xs, w):
    block = func.checkpoint(lambda x, w: (x @ w).tanh())
    return func.grad(lambda w: block(block(xs, w), w).square().sum())(w)


PROGRAMS = {
    "vmap": each(lambda f: f),
    "per-example gradients": each(func.grad),
    "jvp": lambda xs, w: func.jvp(shrunk, (xs[0], w), (xs[1], w)),
    "laplacian": each(func.laplacian, energy),
    "hessian": lambda xs, w: func.hessian(energy)(xs[0], w),
    "checkpoint": recomputed,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_transform_has_the_bits_of_the_cpu(name, either):
    operands = lambda: tensors(np.random.default_rng(0), (5, 3), (3, 3))
    on_cpu, on_gpu = on_each_device(lambda: PROGRAMS[name](*operands()))
    compiled = captured(PROGRAMS[name])
    assert_same_bits([on_gpu, compiled(*operands())], [on_cpu, on_cpu])
    assert (compiled.stats.native_calls, compiled.stats.host_ops) == (1, 0)


def test_an_example_with_a_singular_matrix_raises_only_if_it_gets_there(either):
    paddle.set_device("gpu")
    inverted, xs = lambda x: paddle.linalg.inv(x * paddle.eye(9)).sum(), paddle.to_tensor([0.0, 2.0, 1.0])
    assert func.vmap(lambda x: inverted(x) if x > 0 else x)(xs).tolist() == [0, 4.5, 9]
    with pytest.raises(ValueError, match="singular"):
        func.vmap(lambda x: inverted(x) if x < 2 else x)(xs)
