"""The tape and the backward pass: depth, memory, switches, hooks and complex numbers."""

import gc
import threading
import weakref

import numpy as np
import pytest
from leaves import leaf

import oarlock as paddle
from bits import assert_same_bits
from oarlock.testing import check_gradient


@pytest.fixture
def no_collector():
    """Whatever is freed in the test is freed by reference counts, so it was in no cycle."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("go_backward", [True, False])
def test_a_chain_of_100_000_ops_runs_and_is_dropped(go_backward, no_collector):
    x, flip = leaf([2.0]), paddle.to_tensor([-1.0], "float64")
    y = x * flip
    first = weakref.ref(y._edge)
    for _ in range(100_000):
        y = y * flip
    if go_backward:
        y.backward()
        assert x.grad.tolist() == [-1.0]
    del y
    assert first() is None


@pytest.mark.parametrize("retain", [False, True])
def test_backward_frees_what_the_tape_kept(retain, no_collector):
    hidden = leaf([1.0, 2.0]).exp()
    memory = weakref.ref(hidden._data)
    loss = (hidden * hidden).sum()
    del hidden
    assert memory() is not None
    loss.backward(retain_graph=retain)
    assert (memory() is not None) is retain
    del loss
    assert memory() is None


def test_the_tape_keeps_only_what_a_rule_reads(no_collector):
    hidden = leaf([1.0]) * 2
    memory = weakref.ref(hidden._data)
    result = (hidden + 1) * 3
    del hidden
    assert memory() is None and not result.stop_gradient


def test_a_leaf_with_a_gradient_of_second_order_is_in_no_cycle(no_collector):
    x = leaf([1.0])
    (slope,) = paddle.grad(x.tanh(), x, create_graph=True)
    slope.backward()
    alive = weakref.ref(x)
    del x, slope
    assert alive() is None


def test_grad_frees_only_what_it_went_through():
    x = leaf([3.0])
    middle = x * x
    out = middle * middle
    assert paddle.grad(out, middle)[0].item() == 18
    assert paddle.grad(middle, x)[0].item() == 6
    with pytest.raises(RuntimeError, match="multiply.*retain_graph"):
        paddle.grad(middle, x)


def test_gradients_add_up_from_the_last_use_to_the_first():
    x = leaf(1.0)
    paddle.autograd.backward([x * 1.0, x * 1e100, x * -1e100])
    assert x.grad.item() == 1.0  # in the other order, the 1 is lost


def test_gradients_share_no_memory():
    x, y, weight = leaf([1.0]), leaf([2.0]), paddle.to_tensor([5.0], "float64")
    (x + y).backward(weight)
    x.grad.zero_()
    assert y.grad.item() == weight.item() == 5
    dx, dy = paddle.grad(x + y, [x, y], weight)
    dx.zero_()
    assert dy.item() == weight.item() == 5


def test_clearing_a_gradient():
    x = leaf([1.0])
    x.clear_grad()
    assert x.grad is None
    (x * 2).backward()
    x.clear_grad()
    assert x.grad.tolist() == [0.0]
    (x * 3).backward()
    assert x.grad.tolist() == [3.0]
    x.clear_gradient(False)
    assert x.grad is None


def test_the_switch_is_per_thread():
    x, seen = leaf([1.0]), []

    def work():
        seen.append((x * 2).stop_gradient)
        paddle.set_grad_enabled(False)

    for outer in (paddle.no_grad, paddle.enable_grad):
        with outer():
            thread = threading.Thread(target=work)
            thread.start()
            thread.join()
            assert paddle.is_grad_enabled() is (outer is paddle.enable_grad)
    assert seen == [False, False]


@pytest.mark.parametrize(
    "make", [lambda: paddle.no_grad, paddle.no_grad, lambda: paddle.set_grad_enabled(False)]
)
def test_a_switch_decorates_and_survives_an_exception(make):
    @make()
    def fails():
        raise KeyError(paddle.is_grad_enabled())

    assert paddle.is_grad_enabled()
    with pytest.raises(KeyError, match="False"):
        fails()
    assert paddle.is_grad_enabled()


def test_no_grad_covers_the_body_of_a_generator_and_not_its_consumer():
    @paddle.no_grad()
    def modes():
        yield paddle.is_grad_enabled()
        yield paddle.is_grad_enabled()

    assert [(inside, paddle.is_grad_enabled()) for inside in modes()] == [(False, True)] * 2


def test_hooks_run_in_order_on_the_total_gradient():
    x = leaf([1.0])
    x.register_hook(lambda g: g + 1)
    handle = x.register_hook(lambda g: g * 10)
    (x * 2 + x).backward()
    assert x.grad.item() == 40
    assert handle.remove() and not handle.remove()
    assert paddle.grad(x * 2, x)[0].item() == 3


def test_a_hook_that_writes_changes_only_its_own_gradient():
    x, y = leaf([1.0]), leaf([1.0])
    y.register_hook(lambda g: g.zero_())
    (x + y).backward()
    assert (x.grad.item(), y.grad.item()) == (1, 0)


def test_a_hook_is_differentiated_under_create_graph():
    x = leaf(2.0)
    middle = x * 1
    handle = middle.register_hook(lambda g: g * g)
    (slope,) = paddle.grad(middle * middle, x, create_graph=True)
    handle.remove()
    assert (slope.item(), paddle.grad(slope, x)[0].item()) == (16, 16)


def test_bad_hooks():
    with pytest.raises(RuntimeError, match="stop_gradient"):
        paddle.ones([1]).register_hook(print)
    x = leaf([1.0, 2.0])
    x.register_hook(lambda g: g.sum())
    with pytest.raises(ValueError, match=r"float64\[2\]"):
        (x * 2).backward()
    assert paddle.is_grad_enabled() and x.grad is None


def test_retain_grads():
    x = leaf([3.0])
    kept, other = x * 2, x * 5
    kept.retain_grads()
    for total in (15, 30):
        (kept * other).backward(retain_graph=True)
        assert kept.grad.item() == total and other.grad is None


def test_retain_grads_stays_with_the_value_before_a_write():
    y = leaf([3.0]) * 1
    y.retain_grads()
    y.scale_(2)
    (y * 5).backward()
    assert y.grad.item() == 10


def test_stopping_a_result_cuts_later_uses_only():
    x = leaf([3.0])
    y = x * 2
    before = y * 5
    y.stop_gradient = True
    (before + y * x).backward()
    assert x.grad.item() == 10 + 6


def test_threads_go_backward_at_once(rng):
    data, results = rng.normal(size=(8, 8)), {}

    def work(key):
        x = y = leaf(data)
        for _ in range(50):
            y = (y @ x).tanh()
        results[key] = paddle.grad(y, x)

    work("alone")
    threads = [threading.Thread(target=work, args=(n,)) for n in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_same_bits([results[n] for n in range(3)], [results["alone"]] * 3)


COMPLEX = {
    "product": lambda z, w: z * w * z,
    "quotient": lambda z, w: z / w,
    "functions": lambda z, w: (z.exp() + w.sin()).tanh(),
    "magnitude": lambda z, w: (z * w.conj()).abs(),
    "parts": lambda z, w: paddle.complex(paddle.real(z) * paddle.imag(w), paddle.imag(z)) * w,
    "matmul": lambda z, w: z.reshape([2, 1]) @ (w * w).reshape([1, 2]),
    "real_operand": lambda z, w: z.abs().astype("complex128") * w.sum(),
}


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", COMPLEX)
def test_complex_gradients(rng, name, order):
    check_gradient(COMPLEX[name], (rng.uniform(0.3, 1, (2, 2, 2)) @ np.array([1, 1j])), order)


def test_a_gradient_taken_without_create_graph_says_so_when_differentiated():
    x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    (slope,) = paddle.grad(x**3, x)
    with pytest.raises(ValueError, match="create_graph=True"):
        paddle.grad(slope, x)
