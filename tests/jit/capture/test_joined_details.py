"""What an object keeps when paths meet, and what a call that fails leaves behind."""

import collections
import contextlib

import numpy as np
import pytest
from trial import table

import oarlock as paddle
from wrappers import assert_same_as_eager

CASES, case = table()


@case
def joined_deque_and_defaultdict(wrap):
    @wrap
    def f(x):
        if x > 0:
            q = collections.deque(maxlen=1)
        else:
            q = collections.deque(maxlen=3)
        q.extend([1, 2, 3])
        return sum(q)

    @wrap
    def g(x):
        d = collections.defaultdict(int) if x > 0 else collections.defaultdict(lambda: 7)
        return d["a"]

    return [(f(paddle.to_tensor(v)), g(paddle.to_tensor(v))) for v in (1.0, -1.0)]


@case
def joined_cause(wrap):
    @wrap
    def f(x):
        if x > 1:
            raise ValueError("bad") from KeyError("a")
        if x > 0:
            raise ValueError("bad") from OSError("b")
        return x

    out = []
    for v in (2.0, 0.5):
        try:
            f(paddle.to_tensor(v))
        except ValueError as error:
            out.append(repr(error.__cause__))
    return out


@case
def joined_tensor_attribute(wrap):
    @wrap
    def f(x):
        if x > 0:
            y = x + 1
            y.tag = "a"
        else:
            y = x - 1
            y.tag = "b"
        return getattr(y, "tag", None)

    return [f(paddle.to_tensor(v)) for v in (1.0, -1.0)]


@case
def stacked_mixins(wrap):
    class Base:
        def run(self, x):
            return x + 1

    def mixin(base):
        class Mixed(base):
            def run(self, x):
                return super().run(x) * 2

        return Mixed

    A = mixin(Base)
    B = mixin(A)
    f, b = wrap(lambda method, obj, x: method(obj, x)), B()
    return [f(kind.run, b, paddle.to_tensor(1.0)).item() for kind in (A, B)]


@case
def error_object_is_kept(wrap):
    error = ValueError("stop")

    @wrap
    def f(x):
        if x > 0:
            raise error
        return x

    try:
        f(paddle.to_tensor(1.0))
    except ValueError as caught:
        return caught is error


@case
def failure_in_no_grad(wrap):
    @wrap
    def f(x, i):
        paddle.set_grad_enabled(False)
        return x[i]

    try:
        f(paddle.to_tensor([1.0]), paddle.to_tensor(4))
    except IndexError:
        return paddle.is_grad_enabled()
    finally:
        paddle.set_grad_enabled(True)


@case
def temporary_write_before_failure(wrap):
    @wrap
    def f(x):
        items.append(1)
        if x > 0:
            raise ValueError("no")
        items.pop()
        return x

    @wrap
    def g(x, i):
        stack.append(1)
        y = x[i]
        stack.pop()
        return y

    items, stack = [], []
    with contextlib.suppress(ValueError):
        f(paddle.to_tensor(1.0))
    with contextlib.suppress(IndexError):
        g(paddle.to_tensor([1.0]), paddle.to_tensor(3))
    return items, stack


@case
def chosen_parameter(wrap):
    a, b = (paddle.create_parameter([1], "float32") for _ in range(2))
    a.scale_by, b.scale_by = 2.0, 3.0
    f = wrap(lambda x: x * getattr(a if x > 0 else b, "scale_by", 1.0))
    g = wrap(lambda x: isinstance(a if x > 0 else b, type(a)))
    h = wrap(lambda x: (a if x > 0 else b).name)
    return [
        (f(paddle.to_tensor(v)).item(), g(paddle.to_tensor(v)), h(paddle.to_tensor(v)) in (a.name, b.name))
        for v in (1.0, -1.0)
    ]


@case
def tagged_tensors_in_list(wrap):
    @wrap
    def f(x):
        out = []
        while x > 0:
            x = x - 1
            y = x * 2
            y.tag = "a"
            out.append(y)
        return out

    return [getattr(y, "tag", None) for y in f(paddle.to_tensor(2.0))]


@case
def tag_read_before_loop_replaces(wrap):
    @wrap
    def f(x):
        if x > 0:
            x = x * 2
        return x * getattr(x, "weight", 1.0)

    x = paddle.to_tensor(-1.0)
    x.weight = 5.0
    return f(x).item()


@case
def assert_after_grad_switch(wrap):
    @wrap
    def f(x):
        paddle.set_grad_enabled(False)
        assert x > 0
        y = x * 2
        paddle.set_grad_enabled(True)
        return y

    try:
        f(paddle.to_tensor(-1.0))
    except AssertionError:
        return paddle.is_grad_enabled()
    finally:
        paddle.set_grad_enabled(True)


@case
def joined_arrays_of_two_names(wrap):
    @wrap
    def h(x):
        if x > 0:
            a = b = np.zeros(2)
        else:
            a, b = np.zeros(2), np.zeros(2)
        b[0] = 5
        return float(a[0])

    return [h(paddle.to_tensor(v)) for v in (1.0, -1.0)]


REFUSED = [
    joined_deque_and_defaultdict,
    joined_cause,
    joined_tensor_attribute,
    tagged_tensors_in_list,
    joined_arrays_of_two_names,
]


@pytest.mark.filterwarnings("ignore::oarlock.jit.CaptureWarning")
@pytest.mark.parametrize("run", CASES, ids=lambda run: run.__name__)
def test_it_does_what_it_does_eagerly(run):
    assert_same_as_eager(run, run in REFUSED)
