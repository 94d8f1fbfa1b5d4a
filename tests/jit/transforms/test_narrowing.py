"""A transform whose result is only sliced does just the lines that are kept."""

import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock.runtime.cpu.executable import CpuExecutable

CASES = {
    "a corner": (lambda z: z[1:5:2, :3], "complex64[2, 12]"),
    "reversed": (lambda z: z[:2:-1, ::-1], "complex64[3, 12]"),
    "no lines": (lambda z: z[:0], "complex64[0, 12]"),
    "two slices": (lambda z: z[:2] + z[2:4], "complex64[6, 12]"),
    "a slice and the whole": (lambda z: z[:1] + z, "complex64[6, 12]"),
    "an index": (lambda z: z[2], "complex64[6, 12]"),
}


@pytest.mark.parametrize(("use", "transformed"), CASES.values(), ids=CASES)
def test_what_is_transformed(use, transformed, monkeypatch):
    def low_pass(x):
        return use(paddle.fft.fft(x)) * 2

    graphs, compile_graph = [], CpuExecutable.__init__
    monkeypatch.setattr(CpuExecutable, "__init__", lambda self, g: graphs.append(g) or compile_graph(self, g))
    x = paddle.complex(paddle.randn([6, 12]), paddle.randn([6, 12]))
    assert_same_bits(paddle.jit.to_static(low_pass, full_graph=True)(x), low_pass(x))
    assert [repr(node.result.type) for node in graphs[0].nodes if node.op.name == "fft"] == [transformed]


def test_open_sizes_and_a_gradient():
    def low_pass(x):
        y = paddle.fft.rfft2(x)[1:, :3].abs()
        return y, paddle.grad(y.sum(), x)[0]

    function = paddle.jit.to_static(low_pass, [paddle.static.InputSpec([None, None])], full_graph=True)
    for shape in ([6, 12], [2, 3]):
        x = paddle.randn(shape).requires_grad_()
        assert_same_bits(function(x), low_pass(x))
