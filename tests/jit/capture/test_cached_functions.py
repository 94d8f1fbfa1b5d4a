"""A function under `functools.cache` runs when, and only when, it would in eager mode, as far as anything can tell."""

import functools

import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock.jit import CaptureError, to_static

may_run_eagerly = pytest.mark.filterwarnings("ignore::oarlock.jit.CaptureWarning")


@may_run_eagerly
def test_a_miss_of_an_lru_cache_runs_under_the_callers_no_grad():
    weight = paddle.to_tensor([1.0], stop_gradient=False)

    @functools.lru_cache
    def target():
        return weight * 2

    @paddle.jit.to_static
    def loss():
        with paddle.no_grad():
            fixed = target()
        return (fixed * weight).sum()

    for _ in range(3):
        loss().backward()
        assert weight.grad.item() == 2
        weight.clear_grad()
        target.cache_clear()


def after_a_write(state):
    scale = functools.cache(lambda: state["scale"])

    def function(x):
        state["scale"] += 1
        return x * scale()

    return function, scale


def after_a_write_to_a_tensor(state):
    total = paddle.zeros([1])
    doubled = functools.cache(lambda: total * 2)
    return lambda x: total.add_(x) * doubled(), doubled


def after_a_draw(state):
    noise = functools.cache(lambda: paddle.rand([1]))
    return lambda x: x * paddle.rand([1]) + noise(), noise


def in_a_branch_that_is_taken_later(state):
    scale = functools.cache(lambda: state["scale"])
    return lambda x: x * scale() if x > 1 else x, scale


def with_an_effect(state):
    @functools.cache
    def load():
        state["scale"] *= 3
        return 2

    return lambda x: x * state["scale"] * load(), load


def made_inside(state):
    def function(x):
        return x * functools.cache(lambda: state["scale"])()

    return function, functools.cache(len)


@may_run_eagerly
@pytest.mark.parametrize(
    "make",
    [
        after_a_write,
        after_a_write_to_a_tensor,
        after_a_draw,
        in_a_branch_that_is_taken_later,
        with_an_effect,
        made_inside,
    ],
)
def test_a_miss_runs_in_its_place(make):
    def observe(wrap):
        paddle.seed(0)
        function, cached = make(state := {"scale": 1.0})
        function, seen = wrap(function), []
        for step in range(6):
            seen += [function(paddle.full([1], step + 0.5)), cached.cache_info().misses, state["scale"]]
            state["scale"] += 10
            if step == 3:
                cached.cache_clear()
        return seen

    assert_same_bits(observe(to_static), observe(lambda function: function))


@pytest.mark.parametrize("cache", [functools.cache, functools.lru_cache(2), functools.lru_cache(typed=True)])
@pytest.mark.parametrize(
    "args, kwargs", [((), {}), ((2,), {}), ((2.0,), {}), (("a", 1), {}), ((1,), {"k": 2})]
)
def test_a_hit_is_captured_whatever_a_miss_would_do(cache, args, kwargs):
    noise = cache(lambda *args, **kwargs: paddle.rand([2]))
    function, x = to_static(lambda x: x + noise(*args, **kwargs), full_graph=True), paddle.zeros([2])
    with pytest.raises(CaptureError, match="no cached result"):
        function(x)
    expected = noise(*args, **kwargs)
    assert_same_bits(to_static(function, full_graph=True)(x), expected)


def test_only_the_call_with_the_miss_runs_eagerly():
    function, _ = after_a_draw({})
    function = to_static(function)
    with pytest.warns(paddle.jit.CaptureWarning, match="no cached result"):
        for _ in range(3):
            function(paddle.ones([1]))
    assert (function.stats.eager_calls, function.stats.captures) == (1, 1)


def test_a_table_that_depends_on_its_arguments_alone_is_made_ahead():
    table = functools.cache(lambda size: paddle.arange(size, dtype="float32").sin())

    @to_static(full_graph=True)
    def function(x):
        noise = paddle.rand([3])
        return table(3) if x.sum() > 0 else noise

    for _ in range(2):
        table.cache_clear()
        assert_same_bits(function(paddle.ones([3])), table(3))
    assert function.stats.captures == 1
