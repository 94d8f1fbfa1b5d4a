"""The gradients of slices join a running sum in place, with a graph's bits."""

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock.runtime.cpu.direct import RUNNERS
from oarlock.runtime.ops.gradients import add_to_window
from oarlock.runtime.ops.movement import embed

PIECES = {
    "unbind": lambda x: x.unbind(),
    "split": lambda x: x.split(len(x)),
    "overlapping": lambda x: [x[at : at + 2] for at in range(len(x))],
    "with_the_whole": lambda x: [x[0], x[1], x[2], x, x[3], x[4], x[5]],
    "sum_shared_with_another": lambda x: [(y := x * 2)[0], y[1], y[2], x[0], x[1], x[2], x + y],
}


@pytest.mark.parametrize("pieces", PIECES.values(), ids=PIECES)
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_graph_gives_the_same_bits(pieces, create_graph):
    def gradients(x):
        (slope,) = paddle.grad(
            sum((-piece * piece * piece).sum() for piece in pieces(x)), x, create_graph=create_graph
        )
        return [slope, *paddle.grad(slope.sum(), x)] if create_graph else [slope]

    x = paddle.to_tensor(np.arange(70 * 64.0).reshape(70, 64) % 3 - 1, stop_gradient=False)
    assert_same_bits(paddle.jit.to_static(gradients, full_graph=True)(x), gradients(x))


@pytest.mark.parametrize("name", ["unbind", "split"])
@pytest.mark.parametrize("create_graph", [False, True])
def test_only_the_first_two_pieces_cost_the_whole_tensor(monkeypatch, name, create_graph):
    calls = []
    for op in (embed, add_to_window):
        run = RUNNERS[op]
        monkeypatch.setitem(
            RUNNERS, op, lambda *arrays, run=run, **attrs: calls.append(run) or run(*arrays, **attrs)
        )
    x = paddle.randn([20, 3]).requires_grad_()
    (slope,) = paddle.grad(
        sum((piece * piece).sum() for piece in PIECES[name](x)), x, create_graph=create_graph
    )
    assert slope.tolist() == (2 * x).tolist() and len(calls) == 2
