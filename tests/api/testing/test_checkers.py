"""`oarlock.testing` passes what is right, and fails on what is wrong at just one order, saying where."""

import dataclasses

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn, static, testing
from oarlock.eager.core.mode import state
from oarlock.runtime.ops import elementwise
from oarlock.runtime.ops.op import REGISTRY
from oarlock.testing import Mismatch, assert_parity, check_gradient
from wrappers import traced_as_is

X = np.array([0.4, 0.9, 1.3])


def sine_wrong_at(order):
    """Sine. Its derivative of this order is 10% too great in the last element, and the lower ones are right."""

    def derivative(n):
        class Derivative(paddle.autograd.PyLayer):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return paddle.to_tensor(np.sin(x.numpy() + n * np.pi / 2) * [1, 1, 1.1 if n == order else 1])

            @staticmethod
            def backward(ctx, grad):
                return grad * derivative(n + 1)(*ctx.saved_tensor())

        return Derivative.apply

    return derivative(0)


def variable():
    x = static.data("x", [3], "float64")
    x.stop_gradient = False
    return x


NUMERICAL = {
    1: lambda x, y: testing.grad_check(x, y, feeds={"x": X}),
    2: lambda x, y: testing.double_grad_check(x, y, X),
    3: lambda x, y: testing.triple_grad_check(x, y, X),
}


@pytest.mark.parametrize("order", [1, 2, 3])
def test_numerical_checks_fail_at_the_wrong_order_and_not_below(executor, order):
    x, function = variable(), sine_wrong_at(order)
    y = function(x)
    for lower in range(1, order):
        assert NUMERICAL[lower](x, y) is True
        check_gradient(function, [X], lower)
    number = r"-?\d\.\d+"
    with pytest.raises(Mismatch, match=rf"input 0 \('x'\) at \[2\].*analytical {number}, numerical {number}"):
        NUMERICAL[order](x, y)
    with pytest.raises(
        Mismatch, match=rf"order {order} for input 0 at \[2\]: analytical {number}, numerical"
    ):
        check_gradient(function, [X], order)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_checks_against_eager_mode_name_the_wrong_order(executor, order):
    x, function = variable(), lambda xs: sine_wrong_at(order)(xs[0])
    y = paddle.sin(x)
    assert testing.double_grad_check_for_dygraph(function, x, y, X, raise_exception=False) is (order == 3)
    with pytest.raises(Mismatch, match=rf"order {order} of input 0 \('x'\) at \[2\]: static .*, eager"):
        testing.triple_grad_check_for_dygraph(function, x, y, X)


def test_a_model_with_dropout_is_checked_without_touching_the_scope(executor):
    x = static.data("x", [None, 3], "float64")
    y = nn.functional.dropout(static.nn.fc(x, 2, activation="tanh"))
    weight, _ = static.default_main_program().all_parameters()
    assert testing.grad_check([x, weight], y, feeds={"x": X[None]}) is True
    assert static.global_scope().local_var_names() == []


class GroupNorm(testing.OpTest):
    op_type, attrs = "group_norm", {"groups": 2, "data_layout": "NHWC", "use_mkldnn": False}

    def setUp(self):
        x, scale = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("f"), np.float32([1, 2, 3, 4])
        grouped = x.reshape(2, 3, 2, 2)
        mean, variance = grouped.mean((1, 3), keepdims=True), grouped.var((1, 3), keepdims=True)
        y = ((grouped - mean) / np.sqrt(variance + 1e-5)).reshape(x.shape) * scale
        self.inputs = {"X": x, "Scale": scale}
        self.outputs = {"Y": y, "Mean": mean.squeeze(), "Variance": variance.squeeze()}

    def test_output_and_gradient(self):
        self.check_output(check_pir=True)
        self.check_grad(["X"], "Y", no_grad_set={"Scale"})


class Sum(testing.OpTest):
    op_type, inputs, outputs = "sum", {"X": [("a", X), ("b", 2 * X)]}, {"Out": 3 * X}

    def test_given_gradients_are_those_of_the_mean(self):
        self.check_grad(["a"], "Out", user_defined_grads=[np.full(3, 1 / 3)])
        with pytest.raises(Mismatch, match=r"'b' in eager mode on Place\(cpu\) at \[1\]: analytical 0.33"):
            self.check_grad(["b"], "Out", user_defined_grads=[np.array([1, 2, 1]) / 3])

    def test_a_checker_sees_every_mode(self):
        seen = []
        self.check_output_customized(seen.append)
        np.testing.assert_allclose(seen, [[3 * X]] * 3 * len(self._get_places()))

    def test_bad_use(self):
        with pytest.raises(ValueError, match="no_grad_set"):
            self.check_grad(["a"], "Out", no_grad_set={"a"})
        with pytest.raises(TypeError, match="tolerance"):
            self.check_output(tolerance=1)
        self.op_type = "no_such_op"
        with pytest.raises(ValueError, match="'no_such_op'"):
            self.check_output()


class WrongSine(testing.OpTest):
    inputs, outputs, modes = {"X": X}, {"Out": np.sin(X)}, ("static", "eager")

    def test_gradient(self):
        self.python_api = sine_wrong_at(1)
        self.check_output()
        self.check_grad(["X"], "Out", max_relative_error=0.2)
        with pytest.raises(AssertionError, match=r"'X' in static mode .* at \[2\]"):
            self.check_grad(["X"], "Out")

    def test_step(self):
        self.python_api = paddle.sin
        with pytest.raises(AssertionError, match="mismatch"):
            self.check_grad(["X"], "Out", numeric_grad_delta=1.0)

    def test_output(self):
        self.python_api = sine_wrong_at(0)
        with pytest.raises(AssertionError, match=r"'Out' at \[2\] in static mode.*: 1.05\d+, expected 0.96"):
            self.check_output()
        self.check_output(atol=0.2)


def test_parity_of_a_layer_leaves_it_as_it_was():
    net = nn.Sequential(nn.BatchNorm1D(3), nn.Dropout())
    assert_parity(net, np.stack([X, X * X]).astype("float32"))
    assert net[0]._mean.tolist() == [0, 0, 0] and net[0].weight.grad is None


def test_parity_names_the_op_where_python_ran_only_at_capture():
    factors = iter(range(2, 100))
    factor = traced_as_is(lambda: next(factors))

    def function(x):
        y = x.exp()
        y = y * factor()
        return y.sin()

    with pytest.raises(Mismatch, match=r"(?s)output differs at \[0\].*`multiply`.*y = y \* factor\(\)"):
        assert_parity(function, X)


def test_parity_names_an_op_that_is_miscompiled(monkeypatch):
    monkeypatch.setattr("oarlock.runtime.ops.op.REGISTRY", dict(REGISTRY))
    declare = lambda name, **record: elementwise.unary(
        name, elementwise.FLOATS, kernel=lambda xp, x: -x, **record
    )
    faulty = declare("faulty", emit=lambda b, x: x)
    faulty_gradient = declare("faulty_gradient", emit=lambda b, x: -x, vjp=lambda grad: faulty(grad))
    apply = traced_as_is(lambda op, x: op(x))

    def function(op, x):
        return apply(op, x * 2) + 1

    with pytest.raises(Mismatch, match=r"(?s)`faulty`, once it is compiled.*op\(x\)"):
        assert_parity(lambda x: function(faulty, x), X)
    assert_parity(lambda x: function(faulty_gradient, x), X, order=0)
    with pytest.raises(Mismatch, match="(?s)gradient of order 1 of input 0 differs.*`faulty_gradient`"):
        assert_parity(lambda x: function(faulty_gradient, x), X)


def only_eagerly(action):
    """A function that does `action` in eager mode alone, so that the two modes differ by it."""
    return traced_as_is(lambda *args: None if state.tracer else action(*args))


def test_parity_compares_which_tensors_share_memory():
    view = only_eagerly(lambda x: x[:])
    with pytest.raises(Mismatch, match="memory of the output and input 0 .* eager 'shared'"):
        assert_parity(lambda x: x.clone() if (y := view(x)) is None else y, X)


def test_parity_compares_the_hooks_that_run():
    watch = only_eagerly(lambda y: y.register_hook(paddle.clone))
    with pytest.raises(Mismatch, match="run 0 of a hook, to `clone`"):
        assert_parity(lambda x: [y := x * x, watch(y)][0].exp(), X)


def test_parity_compares_outside_state_and_puts_it_back():
    log, counts = [], {"calls": 0}
    note = only_eagerly(lambda: log.append("eager"))

    def counting(x):
        counts["calls"] += 1
        return x * counts["calls"]

    assert_parity(counting, X)
    with pytest.raises(Mismatch, match=r"log\[0\] after the call differs"):
        assert_parity(lambda x: (x * len([log]), note())[0], X)
    assert (log, counts) == ([], {"calls": 0})


def test_parity_compares_errors():
    fail = only_eagerly(lambda: 1 / 0)
    with pytest.raises(Mismatch, match="the error differs.*captured None, eager 'ZeroDivisionError'"):
        assert_parity(lambda x: (x, fail()), X)
    with pytest.raises(IndexError):
        assert_parity(lambda x: x[5], X)


def test_parity_does_not_pass_a_fallback():
    with pytest.raises(paddle.jit.CaptureError):
        assert_parity(lambda x: x * x.numpy().sum(), X)


@dataclasses.dataclass(frozen=True)
class Batch:
    x: object


def test_check_gradient_refuses_what_it_cannot_check():
    with pytest.raises(ValueError, match="result is not finite"):
        check_gradient(paddle.sqrt, [X - 0.5])
    with pytest.raises(ValueError, match="no floating-point"):
        check_gradient(paddle.argmax, [X])


def test_check_gradient_looks_into_results_and_turns_gradients_on():
    with paddle.no_grad():
        check_gradient(lambda x: {"a": Batch(x.sin()), "b": None}, [X])
    with pytest.raises(Mismatch):
        check_gradient(lambda x: (x, {"a": Batch(sine_wrong_at(1)(x))}), [X])


def test_assert_parity_looks_into_arguments_and_results():
    factors = iter(range(1, 100))
    factor = traced_as_is(lambda: next(factors))

    def only_the_gradient_differs(batches):
        x = batches["train"].x
        return Batch((x - x.detach()) * factor())

    batches = {"train": Batch(paddle.to_tensor(X))}
    assert_parity(lambda batches: Batch(batches["train"].x.sin()), batches)
    with pytest.raises(Mismatch, match="gradient of order 1 of input 0"):
        assert_parity(only_the_gradient_differs, batches)
    with pytest.raises(TypeError, match="cannot compare the output, a ReLU"):
        assert_parity(lambda x: nn.ReLU(), X)
