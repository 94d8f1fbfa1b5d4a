"""Conversion keeps the order of evaluation, and the scope of each variable."""

import numpy as np
import pytest

import oarlock as paddle
from wrappers import assert_same_as_eager, captured


def on_both_signs(function):
    def run(wrap):
        wrapped = wrap(function, backend="reference")
        return [[part.tolist() for part in wrapped(paddle.to_tensor([sign]))] for sign in (1.0, -1.0)]

    return run


def variable_after_a_star(x):
    total = x
    return [*((total := total + step) for step in range(3)), total]


def operator_after_a_star(x):
    y = x.clone()
    return (*(y.add_(x).clone() for _ in range(2)), y * 2)


def property_after_a_star(x):
    items = [x]

    class Queue:
        @property
        def last(self):
            return items.pop()

    queue = Queue()
    return [*items, queue.last]


def generator_as_a_default(x):
    made = [next(iter([]), (x * i for _ in range(2))) for i in range(3)]
    return [part for generator in made for part in generator]


def with_a_free_variable(k):
    def comprehension_hides_a_free_variable(x):
        scaled = [x * k for k in range(2)]
        if x.sum() > 0:
            return [*scaled, x * k]
        return [*scaled, x + k]

    return comprehension_hides_a_free_variable


@pytest.mark.parametrize(
    "function",
    [
        variable_after_a_star,
        operator_after_a_star,
        property_after_a_star,
        generator_as_a_default,
        with_a_free_variable(3),
    ],
    ids=lambda function: function.__name__,
)
def test_matches_eager(function):
    assert_same_as_eager(on_both_signs(function))


def test_a_skipped_assignment_expression_leaves_its_variable_unbound():
    def function(x):
        is_large = x.sum() > 0 and (y := x * 2).sum() > 1
        return is_large, y

    with pytest.raises(UnboundLocalError):
        captured(function, backend="reference")(-paddle.ones([2]))


def test_a_name_with_a_combining_mark_crosses_a_graph_break():
    def function(x):
        x̂ = x * 2
        middle = float(np.median(x.numpy()))
        return [x̂ + middle]

    assert_same_as_eager(on_both_signs(function), is_refused=True)


def test_an_augmented_assignment_in_a_class_body_is_not_run_by_capture():
    def run(wrap):
        class Registry:
            count = 0

        def function(x):
            class Entry:
                Registry.count += 1

            return x * 2

        wrapped = wrap(function, backend="reference")
        return [(wrapped(paddle.ones([1])).item(), Registry.count) for _ in range(3)]

    with pytest.warns(paddle.jit.CaptureWarning):
        assert_same_as_eager(run, is_refused=True)


def test_importing_a_missing_name_is_an_import_error():
    def function(x):
        try:
            from math import missing as factor
        except ImportError:
            from math import tau as factor
        return x * factor

    assert_same_as_eager(lambda wrap: wrap(function)(paddle.ones([])).item())
