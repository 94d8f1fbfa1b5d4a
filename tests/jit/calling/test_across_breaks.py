"""What passes from one side of a graph break to the other is what it would be in eager mode."""

import functools
import random
import sys
import traceback

import numpy as np
import pytest
from trial import snapshot, table, tensors

import oarlock as paddle
from bits import assert_same_bits
from oarlock import nn
from oarlock.jit import to_static

pytestmark = pytest.mark.filterwarnings("ignore::oarlock.jit.CaptureWarning")
PROGRAMS, program = table()
draw = random.random


@program
def the_id_and_hash_of_a_new_tensor(x):
    y = x * 2
    memo, code = {id(y): y + 1}, hash(y)
    draw()
    return memo[id(y)] * 2, code == hash(y)


@program
def a_read_only_array(x):
    array = np.zeros(4)
    array.setflags(write=False)
    y = x * 2
    draw()
    return y, array.flags.writeable


@program
def a_new_leaf(x):
    leaf = x.detach() * 2
    leaf.stop_gradient = False
    y = (leaf * x).sin()
    seen = leaf.is_leaf, draw()
    return y * 2, seen, leaf.is_leaf


@program
def a_write_to_a_new_leaf(x):
    leaf = x.detach() * 2
    leaf.stop_gradient = False
    return leaf.scale_(draw())


@program
def an_unbound_free_variable(x):
    def inner(x):
        y = x * 2
        draw()
        return y * late

    result = inner(x)
    late = 2
    return result


def reads_a_missing_global(x):
    return x * gain  # noqa: F821


@program
def a_missing_global_with_the_name_of_a_variable(x):
    gain = 3
    draw()
    return reads_a_missing_global(x) * gain


@program
def a_deleted_variable(x):
    y = x * 2
    draw()
    z = y + 1
    del y
    draw()
    return z * y  # noqa: F821


def describes_the_error(x):
    return x * 2, sys.exc_info()[1].args


def raises_again(x):
    if x.sum() > 0:
        raise
    return x * 2


def fails(x):
    if x.sum() > 0:
        raise KeyError("positive")
    return x * 2


def handling(callee):
    def function(x):
        try:
            raise ValueError(draw())
        except ValueError:
            return callee(x)

    function.__name__ = f"a_handler_that_{callee.__name__}"
    return program(function)


for callee in (describes_the_error, raises_again, fails):
    handling(callee)


@program
def an_error_from_none(x):
    draw()
    if x.sum() > 0:
        raise ValueError("positive") from None
    return x * 2


@program
def a_group_of_exceptions(x):
    y = x * 2
    try:
        y = y + 1
        raise ExceptionGroup("both", [ValueError(1), KeyError(2)])
    except* (ValueError, KeyError):
        y = y * 3
    return y * 2


class Rebinding(nn.Tanh):
    def forward(self, x):
        draw()
        y = super().forward(x)
        self = None  # noqa: F841
        return y


@program
def super_in_a_piece_that_assigns_to_self(x, layer=Rebinding()):  # noqa: B008
    return layer(x)


@program
def qualified_names(x):
    y = x * 2

    class Box:
        def get(self):
            return lambda: y

    draw()
    return Box().get()() * 2, Box.__qualname__, Box.get.__qualname__, Box().get().__qualname__


@program
def a_partial_with_an_attribute(x):
    add = functools.partial(paddle.add, x * 3)
    add.note, same = 1, add
    draw()
    return add(x), add.note, same is add


@program
def views_and_hooks(x):
    y = x * 2
    tail, head = y[1:], y[:2]
    gain = draw()
    tail.scale_(gain)
    handle = y.register_hook(lambda grad: grad * gain)
    if draw() > 0.5:
        handle.remove()
    gain = gain + 1
    return y.sin(), head


def outcomes(function):
    random.seed(0)
    for value in (-1.0, 0.5, 2.0):
        x = paddle.to_tensor([value, 0.25, -0.125], stop_gradient=False)
        try:
            result = function(x)
        except Exception as error:
            line = [
                frame.lineno
                for frame in traceback.extract_tb(error.__traceback__)
                if frame.filename == __file__
            ][-1]
            yield repr(error), line, repr(error.__context__), error.__suppress_context__
        else:
            (slope,) = paddle.grad(tensors(result)[0].square().sum(), x, create_graph=True)
            yield snapshot([result, slope, paddle.grad(slope.square().sum(), x)])


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_it_equals_eager_mode(function):
    assert_same_bits(list(outcomes(to_static(function))), list(outcomes(function)))


def changes_a_dict_that_has_two_names(x):
    if x.sum() > 0:
        one = other = {"x": x * 2}
    else:
        one, other = {"x": x}, {"x": x}
    one["x"] = x * 3
    return other["x"]


def changes_a_dict_that_a_loop_has_listed(x):
    record, kept = {"x": x}, []
    for _ in range(x.sum().astype("int64")):
        record = {"x": x * 2}
        kept.append(record)
    record["x"] = x * 3
    return kept[-1]["x"]


@pytest.mark.parametrize(
    "function", [changes_a_dict_that_has_two_names, changes_a_dict_that_a_loop_has_listed]
)
def test_a_container_that_a_tensor_has_given_two_names_stays_one(function):
    with pytest.warns(paddle.jit.CaptureWarning):
        assert paddle.jit.to_static(function)(paddle.ones([2])).tolist() == [3, 3]


def test_a_row_that_a_loop_has_listed_in_each_turn_stays_one():
    def function(x):
        row, rows = [x], []
        for _ in range(x.sum().astype("int64")):
            rows.append(row)
        row = None
        rows[0][0] = x * 3
        return rows[1][0]

    with pytest.warns(paddle.jit.CaptureWarning):
        assert paddle.jit.to_static(function)(paddle.ones([2])).tolist() == [3, 3]
