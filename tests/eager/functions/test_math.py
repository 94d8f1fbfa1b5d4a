"""What recordings cannot show: Python's protocols, higher gradients, and the edges where Paddle is wrong."""

import inspect
import math
from math import inf, nan

import numpy as np
import pytest
from leaves import leaf

import oarlock
from bits import assert_same_bits
from oarlock import _C_ops, to_tensor
from oarlock.eager.functions import math as functions
from oarlock.testing import check_gradient

# name: (function, the values of its inputs)
MATRIX, ZEROS = [[0.3, -1.2, 0.8], [1.7, 0.5, -0.4]], [[2.0, 0.0, 3.0], [0.0, 0.5, 0.0]]
SMOOTH = {
    "prod_at_zeros": (lambda x: [x.prod(1), x.prod(0), x.prod()], ZEROS),
    "cumprod_at_zeros": (lambda x: [x.cumprod(1), x.cumprod()], ZEROS),
    "powers_at_zero": (lambda x: [x**2, x**3, x**4, x**5], ZEROS),
    "powers": (lambda x: [x**0.5, x**-0.5, x**-1, 2**x, x**x], [0.7, 1.9]),
    "statistics": (lambda x: [x.mean(0) ** 2, x.var(1), x.std(), x.logsumexp(1), x.logcumsumexp(0)], MATRIX),
    "extrema": (lambda x: [x.max(1) ** 3, x.cummin(1)[0] ** 3, x.clip(-1, 1) ** 3], MATRIX),
    "logaddexp_at_a_tie": (oarlock.logaddexp, [1.0, -3.0], [1.0, 2.0]),
    "hypot": (oarlock.hypot, [3.0, 0.0, 2.0], [-4.0, 1.0, 2.0]),
    "sinc_near_zero": (oarlock.sinc, [0.0, 1e-3, 0.4]),
    "lerp": (lambda x, y, w: x.lerp(y, w) ** 2, [1.0, 2.0], [-1.0, 0.5], [0.2, 0.9]),
    "clip_bounds": (lambda x, low, high: x.clip(low, high) ** 3, MATRIX, [-0.7], [1.0, 0.1, 0.9]),
    "scale_by_a_tensor": (lambda x, factor: x.scale(factor, 1.0) ** 2, MATRIX, [1.5]),
    "polar": (lambda r, t: oarlock.polar(r, t) ** 2, [0.5, 2.0], [1.0, -2.0]),
    "complex_parts": (
        lambda z: [z.angle(), z.abs(), z.sgn(), z.as_real() ** 3, z.sigmoid()],
        [1 + 2j, -0.5j],
    ),
    "in_place": (lambda x: (x * 1).multiply_(x).sin_(), MATRIX),
    "grad_op_by_rule": (lambda x, g: _C_ops.divide_grad(x, g, x / g, g * x, -1), [0.3, 2.0], [1.5, -1.0]),
    "grad_op_by_running": (
        lambda x, g: _C_ops.logsumexp_grad(x, None, g, [1], False, False),
        MATRIX,
        [1.0, 2.0],
    ),
}


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("name", SMOOTH)
def test_composites_differentiate_to_any_order(name, order):
    function, *values = SMOOTH[name]
    check_gradient(function, [np.array(value) for value in values], order)


# name: (function, its input, the answer)
EDGES = {
    "clip_keeps_infinity": (lambda x: x.clip(min=0), [inf, -inf, nan], [inf, 0, nan]),
    "clip_beyond_the_dtype": (lambda x: x.astype("uint8").clip(-5, 300), [0, 255], [0, 255]),
    "comparison_does_not_wrap": (lambda x: x.astype("uint8") < 300, [0, 255], [True, True]),
    "numpy_float_is_not_truncated": (lambda x: x * np.float32(0.5), [1, 3], [0.5, 1.5]),
    "fractional_power_of_integers": (lambda x: x.pow(0.5), [4, 9], [2, 3]),
    "whole_power_of_integers": (lambda x: x.pow(2.0) - 2**50, [2**25 + 1], [2**26 + 1]),
    "negative_power_of_integers": (lambda x: x**-1, [1, -1, 2], [1, -1, 0]),
    "variance_of_integers": (lambda x: x.var(), [1, 2], 0.5),
    "variance_without_freedom": (lambda x: x.var(correction=3), [1.0, 2.0], inf),
    "logsumexp_of_infinities": (
        lambda x: x.logsumexp(1),
        [[-inf, -inf], [inf, 1], [1e30, 0]],
        [-inf, inf, 1e30],
    ),
    "logaddexp_of_infinities": (lambda x: x.logaddexp(x), [-inf, inf], [-inf, inf]),
    "logcumsumexp_of_nothing": (lambda x: x.logcumsumexp(), [-inf, -inf, 1], [-inf, -inf, 1]),
    "hypot_does_not_overflow": (lambda x: x[0].hypot(x[1]), [[3e30, 0, inf], [4e30, 0, 1]], [5e30, 0, inf]),
    "nothing_is_close_to_infinity": (lambda x: x.isclose(x * 0 + inf), [1.0], [False]),
    "argmax_finds_nan": (lambda x: oarlock.stack([x.argmax(), x.argmin()]), [1, nan, 3, nan], [1, 1]),
    "half_mean_does_not_overflow": (lambda x: x.half().mean(), [6e4, 6e4], 6e4),
    "half_sum_rounds_once": (lambda x: x.half().sum([0, 2]), [[[2048.0, 1]], [[1, 0]]], [2050]),
    "largest_finite": (lambda x: x.half().nan_to_num(), [inf, nan], [65504, 0]),
    "where_with_an_integer": (lambda x: oarlock.where(x > 0, x, 0), [1.5, -1], [1.5, 0]),
    "where_gives_positions": (lambda x: oarlock.where(x > 0)[0], [1, 0, 2], [0, 2]),
    "angle_of_reals": (lambda x: x.angle(), [-2.0, 0, inf, nan], [math.pi, 0, 0, nan]),
    "isreal": (lambda x: x.isreal(), [1 + 0j, 1j], [True, False]),
    "ldexp": (lambda x: x.ldexp(x), [3, -1], [24, -0.5]),
    "trigamma": (lambda x: x.polygamma(1), [1.0], [math.pi**2 / 6]),
    "axis_as_a_tensor": (lambda x: x.sum(to_tensor([0])) + x.sum(to_tensor(1)), [[1, 2], [3, 4]], [7, 13]),
}


@pytest.mark.parametrize("name", EDGES)
def test_edge_values(name):
    function, values, expected = EDGES[name]
    result = function(to_tensor(values))
    assert result.shape == np.shape(expected)
    np.testing.assert_allclose(result.astype("float64").numpy(), expected, 1e-6)


@pytest.mark.parametrize(
    "function, values, expected",
    [
        (lambda x: x.hypot(x), [0.0], [0]),
        (lambda x: x.logsumexp(), [-inf, 0.0], [0, 1]),
        (lambda x: x.logcumsumexp()[1:], [-inf, 0.0], [0, 1]),
        (lambda x: x.nanmean(), [nan, 1.0, 2.0], [0, 0.5, 0.5]),
        (lambda x: oarlock.complex(x, x).angle(), [0.0], [0]),
    ],
)
def test_no_nan_leaks_into_gradients(function, values, expected):
    x = leaf(values)
    assert oarlock.grad(function(x), x)[0].tolist() == expected


def test_augmented_assignment_rebinds():
    first = second = to_tensor([1.0])
    second += 1
    assert (first.item(), second.item()) == (1, 2)


def test_tensors_hash_by_identity():
    a, b = to_tensor([1, 2]), to_tensor([1, 2])
    assert {a: "a", b: "b"}[b] == "b"


def test_an_unknown_operand_gets_its_turn():
    class Other:
        __radd__ = __rpow__ = __gt__ = lambda self, tensor: "other"

    x = to_tensor([1.0])
    assert [x + Other(), x ** Other(), x < Other(), x == None, x != "text"] == ["other"] * 3 + [False, True]  # noqa: E711


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.cast("float32"),
        lambda x: x**1,
        lambda x: x.scale(),
        lambda x: x.clip(),
        lambda x: x.conj(),
        lambda x: x.real(),
        lambda x: x.sum(),
        lambda x: x.max(),
        lambda x: x.cumsum(0),
        oarlock.add_n,
        lambda x: _C_ops.add_grad(x, x, x, -1)[0],
    ],
)
def test_a_result_that_equals_the_operand_is_still_a_copy(function):
    x = to_tensor(2.0)
    assert function(x).add_(1).item() == 3
    assert x.item() == 2


def test_astype_to_the_same_dtype_is_the_tensor_itself():
    x = to_tensor([1.0])
    assert x.astype("float32") is x.float() is x.type_as(x) is x


def test_scale_without_a_bias_keeps_negative_zero():
    assert_same_bits(to_tensor([-0.0]).scale(2.0), np.float32([-0.0]))


@pytest.mark.parametrize(
    "error, match, function",
    [
        (ZeroDivisionError, "floor_divide", lambda x: x.long() // 0),
        (TypeError, "add: .* float32 and int64", lambda x: x + x.long()),
        (TypeError, "sum: an axis must be an integer", lambda x: x.sum(0.5)),
        (ValueError, "axis or dim", lambda x: x.sum(0, dim=0)),
        (ValueError, r"argmax: .*\[0\]", lambda x: x[:0].argmax()),
        (ValueError, "unbiased or correction", lambda x: x.var(unbiased=True, correction=0)),
        (ValueError, "act", lambda x: x.scale(act="cube")),
        (ValueError, "one element", lambda x: x.scale(x)),
        (ValueError, "divide_: a result of float32", lambda x: x.long().divide_(2)),
        (ValueError, r"exp: .*float32\[1\]", lambda x: x.exp(out=x[:1])),
        (ValueError, "exp_grad: out_grad", lambda x: _C_ops.exp_grad(x, x[:1])),
        (ValueError, "add_grad: .* axis 2", lambda x: _C_ops.add_grad(x, x, x, 2)),
    ],
)
def test_bad_input_is_named(error, match, function):
    with pytest.raises(error, match=match):
        function(to_tensor([1.0, 2.0]))


def test_every_function_is_documented_and_a_method():
    not_methods = {"add_n", "complex", "erf_", "expm1_", "polar", "positive", "where_"}
    for name in functions.__all__:
        function = getattr(oarlock, name)
        assert inspect.getdoc(function), name
        assert name in not_methods or getattr(oarlock.Tensor, name) is function, name
