"""An op with several results is one node of a graph and of the tape, whichever of them get a gradient."""

import itertools

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock.runtime.ops.factorizations import qr, svd
from oarlock.testing import assert_parity, check_gradient

MATRIX = np.cos(np.arange(12.0).reshape(4, 3) ** 2)
SUBSETS = [used for used in itertools.product([False, True], repeat=3) if any(used)]


def leaf():
    return paddle.to_tensor(MATRIX, stop_gradient=False)


def quartic(factor):
    return (factor**4 * paddle.arange(1, factor.shape[-1] + 1, dtype="float64")).sum()


@pytest.mark.parametrize("used", SUBSETS, ids=str)
def test_the_gradient_from_any_of_the_results(used):
    def loss(x):
        return sum(quartic(factor) for factor, is_used in zip(paddle.linalg.svd(x), used) if is_used)

    check_gradient(loss, [MATRIX], order=2)
    assert_parity(loss, leaf(), order=3)


@pytest.mark.parametrize("flags", [*itertools.product([0.0, 1.0], repeat=2)], ids=str)
@pytest.mark.parametrize("inside", [False, True], ids=["outside", "inside"])
def test_a_branch_decides_which_results_get_a_gradient(flags, inside):
    def loss(x, flags):
        total = x.sum()
        for turn in range(2):
            q, r = paddle.linalg.qr(x + turn)
            if flags[0] > 0:
                total = total + quartic(q)
            if flags[1] > 0:
                total = total + quartic(r)
        return paddle.grad(total, x)[0] if inside else total

    assert_parity(loss, leaf(), paddle.to_tensor(flags), order=2)


def test_the_graph_has_one_node_with_a_result_for_each_factor():
    captured = paddle.jit.to_static(lambda x: paddle.linalg.svd(x), full_graph=True)
    captured(leaf())
    (node,) = [node for node in captured.concrete_program.main_program.nodes if node.op is svd]
    assert [value.type.shape for value in node.results] == [(4, 3), (3,), (3, 3)]


def test_each_result_has_its_own_hooks_and_gradient():
    q, r = qr.all(leaf(), complete=False)
    seen = []
    q.register_hook(lambda grad: seen.append("q"))
    r.register_hook(lambda grad: seen.append("r"))
    (grad,) = paddle.grad((r * r).sum(), r, retain_graph=True)
    assert_same_bits(grad, r + r)
    assert seen == ["r"]
    (q.sum() + r.sum()).backward()
    assert seen == ["r", "r", "q"]
    with pytest.raises(RuntimeError, match="values that qr kept"):
        q.sum().backward()


def test_a_blocked_result_passes_no_gradient_on():
    x = leaf()
    q, r = qr.all(x, complete=False)
    (alone,) = paddle.grad(quartic(r), x, retain_graph=True)
    assert_same_bits(paddle.grad(quartic(q) + quartic(r), x, no_grad_vars=[q])[0], alone)


def test_a_write_to_any_result_is_noticed():
    q, r = qr.all(leaf(), complete=False)
    with paddle.no_grad():
        q.scale_(2)
    with pytest.raises(RuntimeError, match="overwritten in place by scale_"):
        r.sum().backward()


def test_a_static_program_and_a_saved_model_give_the_same_bits(tmp_path):
    def loss(x):
        u, s, _ = paddle.linalg.svd(x)
        return quartic(u) + quartic(s)

    x = leaf()
    expected = paddle.grad(loss(x), x)[0]
    paddle.jit.save(paddle.jit.to_static(loss), tmp_path / "loss", [x])
    assert_same_bits(paddle.grad(paddle.jit.load(tmp_path / "loss")(x), x)[0], expected)
    paddle.enable_static()
    try:
        with paddle.static.program_guard(program := paddle.static.Program()):
            data = paddle.static.data("x", [4, 3], "float64")
            data.stop_gradient = False
            (found,) = paddle.static.Executor().run(
                program, {"x": MATRIX}, paddle.static.gradients(loss(data), data)
            )
    finally:
        paddle.disable_static()
    assert_same_bits(found, expected.numpy())
