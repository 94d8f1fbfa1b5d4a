"""Dicts from outside whose keys hold a changing integer or `id()`."""

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock.jit import to_static
from wrappers import captured, eager

pytestmark = pytest.mark.filterwarnings("error::oarlock.jit.CaptureWarning")


def test_a_cache_keyed_by_the_id_of_an_array_misses_in_python_and_hits_in_one_graph():
    def train(wrap):
        cache, batches = {}, [np.full((4, 2), k, "float32") for k in range(12)]

        def boundary(points, end):
            key = id(points), end
            if key not in cache:
                cache[key] = paddle.to_tensor(np.sin(points[:end]))
            return cache[key]

        @wrap
        def step(points):
            inner = paddle.to_tensor(points).tanh()
            return inner.sum() + boundary(points, 2).sum() * boundary(points, 3).sum()

        results = [[step(points) for _ in range(3)] for points in batches]
        return step, batches, (results, list(cache.values()))

    step, batches, seen = train(to_static)
    assert_same_bits(seen, train(eager)[2])
    captures, calls, breaks = step.stats.captures, step.stats.native_calls, step.stats.graph_breaks
    for points in batches:
        step(points)
    assert captures <= 8
    assert (step.stats.captures, step.stats.native_calls, step.stats.graph_breaks) == (
        captures,
        calls + 12,
        breaks,
    )


def memoised(table, x, n):
    if id(x) not in table:
        table[id(x)] = x * n
    return table[id(x)] + 1


def history(table, x, n):
    table[n] = x * 2
    table["last", n] = n
    return table[n] + table.get(0, x)


def two_keys(table, x, n):
    table[n] = x * 2
    return table.get(7, x) + table.pop(n) + table.setdefault(n, x)


def counted(table, x, n):
    table[n] = x + 1
    return x * len(table), list(table)[-1] in table


def in_a_branch(table, x, n):
    table[n] = x
    if x.sum() > 8:
        table[n] = x * 2
        table["large"] = n
    return table[n]


def deleted(table, x, n):
    try:
        del table[n]
    except KeyError as error:
        table[n] = error.args[0]
    return x * 2


@pytest.mark.parametrize(
    ("function", "most_captures"),
    [(memoised, 6), (history, 7), (two_keys, 13), (counted, 13), (in_a_branch, 6), (deleted, 6)],
)
def test_keys_that_change_give_eager_modes_results_and_entries(function, most_captures):
    inputs = [paddle.full([2], float(k)) for k in range(10)]

    def observed(function):
        table = {}
        for at in (*range(1, 10), 3, 7, 0, 3):
            yield function(table, inputs[at], at), list(table.items())

    compiled = captured(function, backend="reference")
    assert_same_bits(list(observed(compiled)), list(observed(function)))
    assert compiled.stats.captures <= most_captures and compiled.stats.eager_calls == 0


def test_an_id_whose_value_is_needed_becomes_a_break():
    @to_static
    def step(x):
        y = x.sin()
        seen = {id(x): y}
        return y * len(seen)

    inputs = [paddle.full([2], float(k)) for k in range(20)]
    assert_same_bits([step(x) for x in inputs], [x.sin() for x in inputs])
    assert step.stats.captures <= 8 and step.stats.graph_breaks >= 15


def test_an_id_that_is_returned_is_that_of_the_call():
    function = captured(lambda x: (id(x), id(y := x * 2), y))
    for x in [paddle.ones([1]) for _ in range(5)]:
        given, made, y = function(x)
        assert (given, made) == (id(x), id(y))
    assert function.stats.captures == 2
