"""Eager mode runs a composite that it keeps calling as a graph, and nothing can tell."""

import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest

import oarlock as paddle
import oarlock.nn.functional as F
from bits import assert_same_bits
from oarlock.eager.core import fusing
from oarlock.jit.calling import composites


def leaf(*shape):
    x = paddle.randn(shape)
    x.stop_gradient = False
    return x


def both_ways(monkeypatch, met, program):
    paddle.seed(0)
    found = program()
    assert sum(composite.stats.native_calls for composite in met.values())
    monkeypatch.setattr(fusing.compiler, "take", None)
    paddle.seed(0)
    assert_same_bits(found, program())


def in_mixed_precision(x):
    with paddle.amp.auto_cast(dtype="bfloat16"):
        return F.softmax(x @ x.T).astype("float32")


CALLS = {
    "layer_norm": lambda x: F.layer_norm(x, x.shape[1:], x[0], x[1]),
    "cross_entropy": lambda x: F.cross_entropy(x, x.argmax(1)),
    "dropout": lambda x: F.dropout(x.T, 0.3) + paddle.rand([1]),
    "statistics": lambda x: x.var(1) * x.max(1) + paddle.logsumexp(x, 1) + paddle.linalg.norm(x),
    "selection": lambda x: paddle.topk(x, 2)[0] * paddle.sort(x)[:, :2],
    "attention": lambda x: F.scaled_dot_product_attention(*[x[None, :, None]] * 3, is_causal=True),
    "autocast": in_mixed_precision,
    "distances": lambda x: paddle.cdist(x, x.sin()),
    "a long sequence": lambda x: paddle.nn.GRU(1, 4)(x.tile([1, 5])[..., None])[0][:, ::7],
}


@pytest.mark.parametrize("name", CALLS)
def test_values_and_two_orders_of_gradient_keep_their_bits(name, fused_composites, monkeypatch):
    def program():
        x = leaf(3, 4)
        y = CALLS[name](x) * x.sum()
        first = paddle.grad(y.square().sum(), x, retain_graph=True)
        (slope,) = paddle.grad(y.square().sum(), x, create_graph=True)
        return [y, first, paddle.grad(slope.square().sum(), x)]

    both_ways(monkeypatch, fused_composites, program)


@pytest.mark.parametrize("function", [F.softmax, F.log_softmax, F.gumbel_softmax])
def test_an_axis_may_keep_changing(function, fused_composites, monkeypatch):
    def program(call=function):
        x = leaf(2, 3, 4)
        return [call(x, axis=axis) for axis in [0, 1, 2, -1, -2] * 6]

    both_ways(monkeypatch, fused_composites, program)
    paddle.seed(0)
    expected = program()
    paddle.seed(0)
    assert_same_bits(program(paddle.jit.to_static(lambda x, axis: function(x, axis=axis))), expected)


@pytest.mark.parametrize("layers", [1, 5], ids=["in one graph", "a parameter at a time"])
def test_training_keeps_its_bits_while_the_optimiser_is_changed(layers, fused_composites, monkeypatch):
    def program():
        net = paddle.nn.Sequential(*[paddle.nn.Linear(3, 3) for _ in range(layers)], paddle.nn.BatchNorm1D(3))
        clip = paddle.nn.ClipGradByGlobalNorm(0.1)
        optimizer = paddle.optimizer.AdamW(0.1, parameters=net.parameters(), grad_clip=clip)
        for step in range(4):
            net(paddle.randn([4, 3])).pow(3).sum().backward()
            optimizer.step()
            optimizer.clear_grad()
            optimizer.set_lr(0.1 / (step + 2))
            net[0].bias.stop_gradient = step == 1
        return [*net.state_dict().values(), *optimizer.state_dict().values()]

    both_ways(monkeypatch, fused_composites, program)


@pytest.mark.parametrize("kind", [paddle.nn.LSTM, paddle.nn.GRU])
def test_a_recurrent_net_keeps_its_bits(kind, fused_composites, monkeypatch):
    def program():
        net, x = kind(3, 4), leaf(2, 5, 3)
        y = net(x)[0]
        return [y, paddle.grad(y.square().sum(), [x, *net.parameters()])]

    both_ways(monkeypatch, fused_composites, program)


def test_a_write_to_a_result_or_to_its_operand_does_what_it_would(fused_composites, monkeypatch):
    def program():
        x = leaf(3, 4)
        operand = x * 2
        y, same = F.group_norm(operand.sin()[None], 1), F.dropout(operand, 0.5, training=False)
        y[0, 1] *= 3
        padded = F.pad(operand[None], [1, 1], mode="reflect", data_format="NCL")
        return [y, same is operand, paddle.grad(y.square().sum() + padded.sum(), x)]

    both_ways(monkeypatch, fused_composites, program)


def test_errors_name_the_function_and_the_line_of_this_call(fused_composites):
    x = leaf(2, 3)
    F.cross_entropy(x, paddle.to_tensor([0, 1]))
    with pytest.raises(ValueError, match="one is 7") as caught:
        F.cross_entropy(x, paddle.to_tensor([0, 7]))
    assert [str(entry.statement).strip() for entry in caught.traceback if str(entry.path) == __file__] == [
        "F.cross_entropy(x, paddle.to_tensor([0, 7]))"
    ]
    y = F.softmax(x).square().sum()
    y.backward(retain_graph=True)
    paddle.optimizer.SGD(0.1, [x]).step()
    product = (x * x).sum()
    paddle.optimizer.SGD(0.1, [x]).step()
    with pytest.raises(RuntimeError, match=r"overwritten in place by optimizer.step \(.*test_composites.py"):
        product.backward()
    y = F.softmax(x)
    y.backward()
    with pytest.raises(RuntimeError, match="values that softmax kept"):
        y.backward()


def test_changing_shapes_take_a_few_graphs_and_a_spent_budget_none(monkeypatch):
    def calls():
        composite = composites.Composite(lambda x: x.sin() * x.sum(), "test")
        for size in range(2, 200):
            x = paddle.rand([size])
            assert_same_bits(composite.run((x,), {}), x.sin() * x.sum())
        return composite.stats

    monkeypatch.setattr(composites, "ALLOWANCE", np.inf)
    stats = calls()
    assert stats.captures == 3 and stats.native_calls > 190
    monkeypatch.setattr(composites, "ALLOWANCE", -np.inf)
    assert calls().captures == 0


def test_a_call_that_keeps_failing_is_captured_ever_more_rarely(monkeypatch):
    runs = []

    def failing(x):
        return x.no_such_member

    def counted(*args):
        runs.append(None)
        return capture_call(*args)

    capture_call, composite = composites.capture_call, composites.Composite(failing, "test")
    monkeypatch.setattr(composites, "capture_call", counted)
    monkeypatch.setattr(composites, "ALLOWANCE", np.inf)
    for _ in range(30):
        with pytest.raises(AttributeError):
            composite.run((paddle.ones([2]),), {})
    assert 0 < len(runs) <= 5


def test_a_graph_keeps_no_model_alive_through_a_class(fused_composites):
    def train():
        net = paddle.nn.Linear(2, 2)

        class Reporting(paddle.optimizer.SGD):
            def report(self):
                return net.weight.norm()

        net(paddle.ones([1, 2])).sum().backward()
        Reporting(0.1, net.parameters()).step()
        return weakref.ref(net)

    net = train()
    gc.collect()
    assert fused_composites and net() is None


def test_a_patched_operator_gets_real_values_in_a_backward_pass(fused_composites, monkeypatch):
    multiply, seen = paddle.Tensor.__mul__, []

    def checked(x, y):
        product = multiply(x, y)
        seen.append(product.sum().item())
        return product

    def program():
        x = paddle.to_tensor([0.5, 2.0], stop_gradient=False)
        (x.tanh().sum() + F.softsign(x).sum()).backward()
        return x.grad

    monkeypatch.setattr(paddle.Tensor, "__mul__", checked)
    found = program()
    count = len(seen)
    assert count and np.isfinite(seen).all()
    monkeypatch.undo()
    assert_same_bits(found, program())
    assert len(seen) == count


def test_a_finaliser_may_call_a_composite_while_python_shuts_down():
    script = """
import oarlock
class Closing:
    def __del__(self, silu=oarlock.nn.functional.silu, x=oarlock.ones([3])):
        print(silu(x).ndim)
last = Closing()
last.__del__(), last.__del__()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["1"] * 3


def test_a_brief_worker_of_a_loader_makes_no_graph(fused_composites, monkeypatch):
    def collate(_):
        F.silu(paddle.ones([2]))
        return [(len(fused_composites), sum(one.stats.captures for one in fused_composites.values()))]

    monkeypatch.setattr("oarlock.io.worker._SECONDS_OP_BY_OP", np.inf)
    assert list(paddle.io.DataLoader([0], collate_fn=collate, num_workers=1)) == [[[1, 0]]]


def test_the_first_calls_do_not_even_load_the_compiler():
    script = """
import sys, oarlock
x = oarlock.rand([2, 3])
net = [oarlock.nn.Linear(2, 2) for _ in range(10)]
loaded = []
for _ in range(3):
    oarlock.nn.functional.layer_norm(x, [3])
    loaded.append("oarlock.jit" in sys.modules)
print(loaded)
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[False, False, True]"
    )
