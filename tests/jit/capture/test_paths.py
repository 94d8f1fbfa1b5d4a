"""Values that change their kind, and gradients that are taken, along paths that depend on a tensor."""

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def rank_grows(x, n):
    for _ in range(n):
        x = paddle.stack([x, x * 2])
    return x.sum()


@program
def dtype_changes(x, n):
    for _ in range(n):
        x = x.astype("float64") * 1.1
    return x * 2


@program
def number_becomes_tensor(x, n):
    t = 0
    for i in range(n):
        t = t + x * i
    return t


@program
def list_of_unlike_items(x, n):
    h = [0.0]
    for i in range(n):
        h.append(x.sum() * i)
    return h[-1]


@program
def list_with_gaps(x, n):
    h = []
    for i in range(n):
        h.append(x * i if x[i] > 0 else None)
    return len(h)


@program
def nested_lists(x, n):
    rows = []
    for i in range(n):
        row = []
        for j in range(i + 1):
            row.append(x * j)
        rows.append(paddle.stack(row).sum(0))
    return paddle.stack(rows) if rows else x


@program
def list_of_growing_lists(x, n):
    rows = []
    for i in range(n):
        rows.append([x * j for j in range(i + 1)])
    return rows[-1][-1] if rows else x


@program
def return_list(x, n):
    return [x * i for i in range(n)]


@program
def two_orders_inside_through_a_branch(x, n):
    y = paddle.sin(x) if n > 1 else x * x * x
    (g,) = paddle.grad(y.sum(), x, create_graph=True)
    (h,) = paddle.grad(g.sum(), x, create_graph=True)
    return g * h


@program
def leaf_in_loop(x, n):
    z = x.detach()
    for _ in range(n):
        z = z.detach()
        z.stop_gradient = False
        (g,) = paddle.grad((z * z * x).sum(), z)
        z = z - 0.1 * g
    return z.detach() * x


@program
def backward_in_loop(x, n):
    w = x.detach().clone()
    w.stop_gradient = False
    for _ in range(n):
        (w * w).sum().backward()
        with paddle.no_grad():
            w.subtract_(0.1 * w.grad)
        w.clear_grad()
    return w.detach() * x


@program
def backward_new_leaf_in_loop(x, n):
    z = x.detach()
    for _ in range(n):
        z = z.detach()
        z.stop_gradient = False
        (z * z).sum().backward()
        z = z - 0.1 * z.grad
    return z.detach() * x


def descend(x, d):
    return x if d <= 0 else descend(paddle.sin(x), d - 1)


def recursion(x, n):
    return descend(x, n)


@program
def half_loop(x, n):
    h = x.astype("float16")
    for _ in range(n):
        h = h * h + 1
    return h.astype("float32")


@program
def sort_loop(x, n):
    for _ in range(n):
        x = paddle.sort(paddle.sin(x * 3))
    return x


@program
def view_in_loop(x, n):
    buf = paddle.zeros([4, 3])
    row = buf[1]
    for i in range(n):
        buf[i] = x * i
        x = x + row
    return x, row


@program
def write_through_a_row(x, n):
    buf = paddle.ones([4, 3]) * x
    for i in range(n):
        row = buf[i]
        row.add_(x)
    return buf


@program
def hook_in_loop(x, n):
    for _ in range(n):
        x = x * 2
        x.register_hook(lambda g: g * 0.3)
    return x


@program
def dict_replaced_in_loop(x, n):
    s = {"a": x}
    for i in range(n):
        s = {"a": s["a"] * 2, "b": i}
    return s["a"], len(s)


@program
def string_grows(x, n):
    s = ""
    while n > 0:
        s += "x"
        n = n - 1
    return x * len(s), s


@program
def generator_left_early(x, n):
    def steps(v):
        for _ in range(6):
            v = v * 0.7
            yield v

    for v in steps(x):
        if v.abs().sum() < 0.5:
            break
    return v


@program
def rows_built_before_appending(x, n):
    rows = []
    for i in range(n):
        row = []
        row.append(x * i)
        row.append(x)
        rows.append(row)
    return rows


def row_changed_after_appending(x, n):
    rows = []
    for i in range(n):
        row = [x]
        rows.append(row)
        row.append(x * i)
    return rows


def row_changed_in_the_list(x, n):
    rows = [{"v": x}]
    for i in range(n):
        rows.append({"v": x * i})
        rows[-1]["v"] = x * 5
    return rows


@program
def tuple_grows(x, n):
    steps = ()
    for i in range(n + 1):
        steps += (x * i,)
    return paddle.stack(steps), len(steps)


@program
def keys_in_either_order(x, n):
    made = {"a": x, "b": x * 2} if n > 1 else {"b": x * 3, "a": x}
    return paddle.concat(list(made.values())), made


def keys_added_in_either_order(x, n):
    table = {}
    if n > 1:
        table["a"], table["b"] = x, x * 2
    else:
        table["b"], table["a"] = x, x * 2
    return table


def observe(function, seed):
    x = paddle.to_tensor(np.random.default_rng(seed).uniform(-1, 1, 3).astype("float32"), stop_gradient=False)
    result = function(x, paddle.to_tensor(seed))
    parts = result if isinstance(result, list | tuple) else [result]
    outputs = [part.sum() for part in parts if isinstance(part, paddle.Tensor) and not part.stop_gradient]
    (first,) = paddle.grad([*outputs, x.sum()], x, create_graph=True)
    return result, first, paddle.grad((first * x).sum(), x)


@pytest.mark.parametrize("function", PROGRAMS)
def test_one_capture_gives_the_bits_of_eager_mode_to_second_order(function):
    captured = paddle.jit.to_static(function, full_graph=True)
    for seed in (2, 0, 3, 1):
        assert_same_bits(observe(captured, seed), observe(function, seed))
    assert (captured.stats.captures, captured.stats.eager_calls) == (1, 0)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (recursion, "recursion"),
        (keys_added_in_either_order, "order"),
        (row_changed_after_appending, "list is changed while"),
        (row_changed_in_the_list, "dict is changed while"),
    ],
)
def test_what_a_graph_cannot_follow_is_refused(function, cause):
    with pytest.raises(paddle.jit.CaptureError, match=cause):
        observe(paddle.jit.to_static(function, full_graph=True), 2)
