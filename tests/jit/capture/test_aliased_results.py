"""Two tensors that the caller can see share memory exactly when eager mode's do."""

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock import nn
from oarlock.static import InputSpec
from oarlock.testing import assert_parity
from wrappers import captured, eager

X = np.random.default_rng(0).uniform(0.5, 1, (3, 3)).astype("float32")


def leaf():
    return paddle.to_tensor([1.0, 2.0], stop_gradient=False)


def test_clipping_after_a_captured_backward_scales_each_gradient_once():
    def clipped(wrap):
        paddle.seed(0)
        weight, delta = (paddle.create_parameter([4, 3], "float32") for _ in range(2))

        @wrap
        def step(x):
            (x @ (weight + delta)).square().sum().backward()

        step(paddle.randn([5, 4]))
        nn.utils.clip_grad_norm_([weight, delta], 1.0)
        return weight.grad.tolist(), delta.grad.tolist()

    assert clipped(captured) == clipped(eager)


def test_zeroing_one_gradient_leaves_an_equal_one():
    a, b = leaf(), leaf()
    captured(lambda: (a + b).square().sum().backward())()
    a.grad.zero_()
    assert b.grad.tolist() == [4, 8]


def test_the_results_of_grad_are_separate():
    a, b = leaf(), leaf()
    by_a, by_b = captured(lambda: paddle.grad((a + b).square().sum(), [a, b]))()
    by_a.zero_()
    assert by_b.tolist() == [4, 8]


def test_a_gradient_is_not_the_seed_that_the_caller_gave():
    a, seed = leaf(), paddle.ones([2])
    captured(lambda: (a + 0).backward(seed))()
    a.grad.zero_()
    assert seed.tolist() == [1, 1]


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_the_gradients_that_a_loaded_model_gives_are_separate(backend, tmp_path):
    def slopes(a, b, seed):
        return paddle.grad(a + b, [a, b], seed)

    specs = [InputSpec([2], stop_gradient=False), InputSpec([2], stop_gradient=False), InputSpec([2])]
    paddle.jit.save(captured(slopes), str(tmp_path / "model"), specs)
    seed = paddle.ones([2])
    by_a, by_b = paddle.jit.load(str(tmp_path / "model"), backend=backend)(leaf(), leaf(), seed)
    by_a.zero_()
    assert by_b.tolist() == seed.tolist() == [1, 1]


def test_a_write_through_a_view_that_a_branch_chose_reaches_its_base():
    first, second = paddle.zeros([3, 2]), paddle.zeros([3, 2])

    @captured
    def row(x):
        return first[0] if x.sum() > 0 else second[0]

    row(paddle.ones([2]))[:] = 1
    row(-paddle.ones([2]))[:] = 2
    assert (first[0].tolist(), second[0].tolist()) == ([1, 1], [2, 2])
    assert (row.stats.native_calls, row.stats.host_ops) == (2, 0)


def one_tensor_on_some_paths(x, n):
    hidden = x * 2
    return hidden, hidden if n > 0 else hidden * 3


def a_view_or_a_new_tensor(x, n):
    return x.T if n > 0 else x * 2


def the_best_row(x, n):
    best = x[0]
    for at in range(n):
        if x[at].sum() > best.sum():
            best = x[at]
    return best


def a_view_of_a_view_in_each_turn(x, n):
    rest = x.reshape([-1])
    for _ in range(n):
        rest = rest[1:]
    return rest, rest[::2]


def one_tensor_from_an_earlier_turn(x, n):
    state = best = x * 1
    for at in range(n):
        state = state * 0.5
        if at != 1:
            best = state
    return state, best


def views_of_a_tensor_that_stays_in_its_branch(x, n):
    if n > 0:
        hidden = x * 2
        return hidden[0], hidden[:, 0]
    return x[0] * 2, x[1]


def overlapping_windows_of_a_tensor_that_stays_in_its_branch(x, n):
    if n > 0:
        hidden = x * 2
        return hidden.unfold(1, 2, 1)[:, 0], hidden[0]
    return x[:, 1:] * 2, x[1]


def a_list_of_states(x, n):
    states = [x]
    for _ in range(n):
        states.append(states[-1].T if n > 2 else states[-1] * 2)
    return states, states[-1]


def a_reshape_that_copies_on_some_paths(x, n):
    return (x.T if n > 0 else x).reshape([9])


def asked_whether_they_are_one(x, n):
    a, b = (x if n > 0 else x * 2), (x if n > 2 else x * 3)
    return a is b, a is x


def a_view_written_in_its_branch(x, n):
    base = x * 1.1
    if n > 0:
        view = base.T
        view[0] = 0.5
    else:
        view = base[::-1]
    return base - base.sum(0), view - view.sum(0), base * 0.3


def a_write_through_a_chosen_view(x, n):
    a, b = x * 2, x * 3
    row = a[0] if n > 0 else b[1]
    row.scale_(2)
    return a, b, row


CHOSEN = [
    one_tensor_on_some_paths,
    a_view_or_a_new_tensor,
    the_best_row,
    a_view_of_a_view_in_each_turn,
    one_tensor_from_an_earlier_turn,
    views_of_a_tensor_that_stays_in_its_branch,
    overlapping_windows_of_a_tensor_that_stays_in_its_branch,
    a_list_of_states,
    a_reshape_that_copies_on_some_paths,
    asked_whether_they_are_one,
    a_view_written_in_its_branch,
    a_write_through_a_chosen_view,
]


@pytest.mark.parametrize("function", CHOSEN)
def test_results_that_control_flow_selects(function):
    for n in (0, 2, 3):
        assert_parity(function, X, np.array(n))


@pytest.mark.parametrize("function", [a_view_or_a_new_tensor, views_of_a_tensor_that_stays_in_its_branch])
def test_a_later_write_through_a_selected_view_is_on_the_tape(function):
    def observe(f):
        x = paddle.to_tensor(X, stop_gradient=False)
        given = x * 1
        results = list(f(given, paddle.to_tensor(1)))
        results[0].scale_(3)
        return results, given, paddle.grad(sum(y.square().sum() for y in [given, *results]), x)

    assert_same_bits(observe(captured(function)), observe(function))


def test_grad_refuses_outputs_that_are_one_tensor_on_the_path_taken():
    def slope(x, n):
        y = x * 2
        return paddle.grad([y, y if n > 0 else x * 3], x)[0]

    function = captured(slope)
    assert function(leaf(), paddle.to_tensor(0)).tolist() == [5, 5]
    with pytest.raises(RuntimeError, match="outputs holds duplicate"):
        function(leaf(), paddle.to_tensor(1))


def test_a_row_that_is_given_and_written_has_the_gradient_bits_of_eager_mode():
    def shift(row, bias):
        row.add_(bias)
        return row - row.sum(), row[::-1] * 0.3

    def observe(f):
        x = paddle.to_tensor(np.tile(X, (2, 5)), stop_gradient=False)
        base, bias = x * 1.1, x.sum(0)
        results = []
        for at in range(6):
            row = base[at]
            results += *f(row, bias), row * 0.7, base * 0.9
        return base, paddle.grad(sum((y * y).sum() for y in results), x)

    function = captured(shift)
    assert_same_bits(observe(function), observe(shift))
    assert function.stats.captures == 1


def test_a_view_that_a_loop_makes_and_writes_is_refused_if_it_is_used_afterwards():
    def last_row(x, n):
        table, row = x * 1, x[0]
        for at in range(n):
            row = table[at]
            row.scale_(2)
        return table.sum(0) * row

    with pytest.raises(paddle.jit.CaptureError, match="share its memory"):
        captured(last_row)(paddle.to_tensor(X, stop_gradient=False), paddle.to_tensor(2))


@pytest.mark.parametrize("length", [10, 100_000])
def test_results_of_a_size_that_a_loop_decides_own_their_memory(length):
    def grow(x, times):
        x = x + 1
        while times > 0:
            x, times = paddle.concat([x, x * 2]), times - 1
        return x, x.clone()

    def observe(function):
        kept = [function(paddle.full([length], float(at)), paddle.to_tensor(2)) for at in range(3)]
        kept[0][0].zero_()
        kept[1][1].zero_()
        return kept

    assert_same_bits(observe(captured(grow)), observe(grow))


def test_a_written_argument_among_unlike_items_is_that_argument():
    def function(x, count):
        x.add_(x)
        items = [0]
        for _ in range(count):
            items.append(x)
        return items

    x, count = paddle.ones([2]), paddle.to_tensor(2)
    with pytest.raises(paddle.jit.CaptureError, match="among items of different kinds"):
        paddle.jit.to_static(function, full_graph=True)(x, count)
    with pytest.warns(paddle.jit.CaptureWarning):
        assert paddle.jit.to_static(function)(x, count)[1] is x


def test_a_variable_that_a_loop_may_rebind_sees_a_write_to_what_it_still_names():
    def function(x, y, count, flag):
        alias, kept = x, [y * 0.8]
        for _ in range(count):
            y = kept[-1]
        for _ in range(count):
            x[1].add_(alias[0] * 0.4 + alias[1])
            if flag:
                alias = kept[-1]
        return x

    run = lambda f: f(paddle.ones([2, 2]), paddle.ones([2, 2]), paddle.to_tensor(3), paddle.to_tensor(False))
    assert run(captured(function)).tolist() == run(function).tolist()
