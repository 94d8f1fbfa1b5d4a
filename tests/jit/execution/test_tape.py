"""A captured call on the tape: what can be done with its results is what can be done with eager ones."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits


def leaf(seed, *shape, stop=False):
    values = np.random.default_rng(seed).uniform(-1, 1, shape or 3).astype("float32")
    return paddle.to_tensor(values, stop_gradient=stop)


def straight(x, w):
    hidden = paddle.tanh(x * w)
    return hidden, (hidden * hidden * x + w).sum()


def looping(x, w):
    hidden = x
    while hidden.abs().sum() > 0.3:
        hidden = paddle.sin(hidden * w)
    return hidden, (hidden * hidden * x + w).sum()


def a_hook_on_an_output(f):
    x, w, seen = leaf(0), leaf(1), []
    hidden, y = f(x, w)
    hidden.register_hook(lambda grad: seen.append(grad) or grad * 3)
    (y + (hidden * w).sum()).backward()
    return seen, x.grad, w.grad


def a_retained_output(f):
    hidden, y = f(leaf(0), leaf(1))
    hidden.retain_grads()
    y.backward()
    return hidden.grad


def a_blocked_output(f):
    x = leaf(0)
    hidden, y = f(x, leaf(1))
    return paddle.grad(y, x, no_grad_vars=[hidden])


def a_weight_also_used_before_and_after(f):
    x, w = leaf(0), leaf(1)
    before = paddle.exp(w) * x
    hidden, y = f(before, w)
    (y * (w * hidden).sum() + f(hidden, w)[1] + (before * w).sum()).backward()
    return x.grad, w.grad


def one_tensor_as_both_arguments(f):
    x = leaf(2)
    (first,) = paddle.grad(f(x, x)[1], x, create_graph=True)
    return first, paddle.grad(first * x, x)


def an_output_watched_after_a_higher_order(f):
    x, w = leaf(0), leaf(1)
    hidden, y = f(x, w)
    (first,) = paddle.grad(y, x, create_graph=True)
    return paddle.grad((first * first).sum() + y, [hidden, w])


def backward_twice_on_a_retained_graph(f):
    x, w = leaf(0), leaf(1)
    y = f(x, w)[1]
    return paddle.grad(y, w, retain_graph=True), paddle.grad(y, x, retain_graph=True), paddle.grad(y, [x, w])


USES = [
    a_hook_on_an_output,
    a_retained_output,
    a_blocked_output,
    a_weight_also_used_before_and_after,
    one_tensor_as_both_arguments,
    an_output_watched_after_a_higher_order,
    backward_twice_on_a_retained_graph,
]
functions = pytest.mark.parametrize("function", [straight, looping])


@functions
@pytest.mark.parametrize("use", USES)
def test_results_behave_as_eager_ones(use, function):
    captured = paddle.jit.to_static(function, full_graph=True)
    assert_same_bits(use(captured), use(function))
    assert captured.stats.host_ops == 0


@functions
def test_a_second_pass_through_a_freed_call_raises(function):
    y = paddle.jit.to_static(function, full_graph=True)(leaf(0), leaf(1))[1]
    y.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.backward()


@functions
def test_overwriting_an_input_that_backward_needs_raises(function):
    w = leaf(1, stop=True)
    y = paddle.jit.to_static(function, full_graph=True)(leaf(0), w)[1]
    w.scale_(2)
    with pytest.raises(RuntimeError, match="overwritten in place by scale_"):
        y.backward()


def passes_through(x, flag):
    y = x * x if flag > 0 else x
    return y * 0.3 + x * 0.7 + y * 1.1 + x * 1.3 + y * 1.7


def test_two_names_for_one_tensor_share_one_running_sum():
    def gradient(f):
        x = leaf(0, 200)
        return paddle.grad(f(x, paddle.zeros([])), x, leaf(1, 200, stop=True))

    captured = paddle.jit.to_static(passes_through, full_graph=True)
    assert_same_bits(gradient(captured), gradient(passes_through))
    assert (captured.stats.native_calls, captured.stats.host_ops) == (2, 0)


def step_through_a_loop(x, w):
    return paddle.grad(looping(x, w)[1], [x, w])


def inner_descent(x, w):
    for _ in range((x.abs().sum() * 3).astype("int64")):
        (slope,) = paddle.grad((paddle.tanh(w * x.detach()) ** 2).sum(), w, create_graph=True)
        w = w - 0.1 * slope
    return w


def training_step(x, w):
    straight(x, w)[1].backward()
    with paddle.no_grad():
        w.subtract_(0.1 * w.grad)
    w.clear_grad()
    return x.grad


@pytest.mark.parametrize("function", [step_through_a_loop, inner_descent, training_step])
def test_gradients_taken_inside_are_part_of_the_one_native_call(function):
    def observe(f):
        x, w = leaf(0), leaf(1)
        return f(x, w), w

    captured = paddle.jit.to_static(function, full_graph=True)
    assert_same_bits(observe(captured), observe(function))
    assert (captured.stats.native_calls, captured.stats.host_ops) == (1, 0)


def test_a_gradient_inside_follows_the_tape_between_two_arguments():
    def slope(u, x):
        return paddle.grad(u * x, x, create_graph=True)

    def observe(f):
        x = leaf(0)
        return f(paddle.sin(x), x), f(leaf(1), x)

    assert_same_bits(observe(paddle.jit.to_static(slope, full_graph=True)), observe(slope))


def test_a_leaf_made_inside_gathers_its_gradient_outside():
    def make(x):
        made = x.detach() * 2
        made.stop_gradient = False
        x.stop_gradient = False
        return made, (made * made * x).sum()

    def observe(f):
        x = leaf(0, stop=True)
        made, y = f(x)
        y.backward()
        return made.grad, x.grad, x.stop_gradient

    assert_same_bits(observe(paddle.jit.to_static(make, full_graph=True)), observe(make))


def test_results_own_their_memory_and_views_stay_views():
    def results(x):
        doubled = x * 2
        return x.clone(), doubled, x * 2, doubled[1:], x[:1]

    def observe(f):
        x = leaf(0, stop=True)
        outputs = f(x)
        f(x + 1)
        for at, out in enumerate(outputs):
            out.add_(paddle.full_like(out, at + 1))
        return x, outputs

    assert_same_bits(observe(paddle.jit.to_static(results, full_graph=True)), observe(results))


def written_after_a_branch(x, flag):
    other = x * 1
    chosen = other if flag > 0 else x * 2
    chosen.add_(x)
    return other, chosen


def base_written_after_a_branch(x, flag):
    other = x * 1
    chosen = other if flag > 0 else x * 2
    other.add_(x)
    return chosen * 1


def returned_as_it_is(x, flag):
    return x if flag > 0 else x * 2


@pytest.mark.parametrize("function", [written_after_a_branch, base_written_after_a_branch, returned_as_it_is])
def test_which_tensor_a_branch_chose_is_kept(function):
    captured = paddle.jit.to_static(function, full_graph=True)
    for flag in map(paddle.to_tensor, (1, -1)):
        x = leaf(0, stop=True)
        assert_same_bits(captured(x, flag), function(x, flag))
        assert (captured(x, flag) is x) == (function(x, flag) is x)
    assert captured.stats.captures == 1


def test_a_number_that_leaves_int64_is_still_right():
    def power(n):
        total = 1
        for _ in range(n):
            total *= 1000
        return total

    assert paddle.jit.to_static(power, full_graph=True)(paddle.to_tensor(9)) == 1000**9


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x, k: x[k + 2], IndexError),
        (lambda x, k: x[paddle.stack([k, k * 3])], IndexError),
        (lambda x, k: x * (5 // (k - 1)).astype("float32"), ZeroDivisionError),
        (lambda x, k: paddle.ones([int(k) * 2**58]).cumsum(0), MemoryError),
    ],
)
def test_a_fault_raises_what_eager_mode_raises_and_the_function_works_afterwards(function, error):
    captured, x = paddle.jit.to_static(function, full_graph=True), leaf(0)
    for f in (function, captured):
        with pytest.raises(error):
            f(x, paddle.to_tensor(1))
    assert_same_bits(captured(x, paddle.to_tensor(0)), function(x, paddle.to_tensor(0)))


def test_sizes_that_do_not_fit_raise_even_if_the_result_is_unused():
    def unused(x):
        x.expand([2, 3])
        return x + 1

    with pytest.raises(ValueError, match="expand"):
        paddle.jit.to_static(unused, [paddle.static.InputSpec([None, None])], full_graph=True)(leaf(0, 2, 6))


def test_a_write_is_refused_where_aliasing_depends_on_a_symbolic_size():
    def write(x):
        y = x * 1
        y.T.reshape([-1])[0] = 7  # a view if x has one row, else a copy
        return y

    with pytest.raises(paddle.jit.CaptureError, match="share its memory"):
        paddle.jit.to_static(write, [paddle.static.InputSpec([None, 3])], full_graph=True)(leaf(0, 1, 3))


def test_writes_in_a_loop_leave_every_earlier_state_alone():
    def fill(x, n):
        table = x * 1
        first, history = table.clone(), []
        for at in range(n):
            before = table.clone()
            table[at] = paddle.sin(table[at - 1].clone()) * x[at]
            table[paddle.stack([n - 1])] = table[0] + before[at]
            if at == 1:
                history.append(table.clone())
        return first, table, history[0]

    def observe(f):
        x = leaf(0, 5, 3)
        outputs = f(x, paddle.to_tensor(4))
        return outputs, paddle.grad(outputs, x)

    assert_same_bits(observe(paddle.jit.to_static(fill, full_graph=True)), observe(fill))


def test_a_gradient_taken_in_a_branch_depends_on_what_came_before_the_branch():
    def curvature(a):
        x = a * 1
        z = x * 1
        y = z * z * z
        slope = paddle.grad(y, z, create_graph=True)[0] if x > 0 else x
        return paddle.grad(slope, x, create_graph=True, allow_unused=True)[0]

    result = paddle.jit.to_static(curvature, full_graph=True)(paddle.to_tensor(2.0, stop_gradient=False))
    assert result is not None and result.item() == 12


@pytest.mark.parametrize("function", [lambda x: x + 1, paddle.tanh, lambda x: paddle.concat([x, x])])
def test_the_tape_keeps_no_input_that_the_gradient_does_not_read(function):
    captured, x = paddle.jit.to_static(function, full_graph=True), leaf(0)
    captured(x * 2)  # a capture's own garbage may hold its arguments
    hidden = x * 2
    memory, loss = weakref.ref(hidden._data), captured(hidden).sum()
    del hidden
    assert memory() is None
    assert_same_bits(paddle.grad(loss, x), paddle.grad(function(x * 2).sum(), x))


def test_threads_may_take_gradients_through_one_call_at_once():
    def summed(x, w, turns):
        total = x
        for _ in range(turns):
            total = total + paddle.tanh(total * w) if total.sum() > 0 else total * w
        return total.sum()

    x, w, turns = leaf(0, 4096, stop=True).abs(), leaf(1, 4096), paddle.to_tensor(200)
    expected = paddle.grad(summed(x, w, turns), w)
    loss = paddle.jit.to_static(summed, full_graph=True)(x, w, turns)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: paddle.grad(loss, w, retain_graph=True), range(100)):
            assert_same_bits(found, expected)
