"""Arithmetic, logic, reductions and type promotion."""

import operator
from math import inf, nan

import numpy as np
import paddle

from oracle import Cases, array, booleans, frozen, integers, normal, positive, uniform

cases = Cases()


def add_functions(names, *inputs, tag="", **options):
    for name in names.split():
        cases.add(name + tag, lambda *args, name=name: getattr(paddle, name)(*args), *inputs, **options)


add_functions("abs square exp expm1 sin cos atan sinh cosh tanh asinh erf sigmoid neg sign", normal(2, 3))
add_functions("floor ceil round trunc frac stanh sinc deg2rad rad2deg", normal(7).map(lambda a: a * 3))
add_functions("sqrt rsqrt reciprocal log log1p log2 log10 lgamma digamma", positive(5))
add_functions("i0 i0e i1 i1e", uniform(24, low=-12, high=12))
add_functions("erfinv", uniform(12, low=-0.99, high=0.99))
cases.add("i1_at_zero", lambda x: (x.i0(), x.i1(), x.i1e()), array([0.0, 1.0], "float64"))
cases.add("i0_of_integers", lambda x: (x.i0(), x.i1e()), integers(4, high=5))
cases.add("i0_in_place", lambda x: x.erfinv_().i0_().polygamma_(1), uniform(4, low=-0.9, high=0.9), grad=0)
add_functions("tan asin acos atanh logit", uniform(5, low=0.1, high=0.9))
add_functions("acosh", uniform(5, low=1.2, high=3))
add_functions("sqrt rsqrt exp log tanh sigmoid reciprocal square floor sign", integers(4, low=1), tag="_int")
add_functions("isnan isinf isfinite isposinf isneginf signbit", array([nan, inf, -inf, -0.0, 1]), grad=0)
add_functions("real imag conj angle abs as_real sgn exp", normal(2, 2, dtype="complex64"), tag="_complex")
add_functions("as_complex", normal(3, 2))
add_functions("complex polar", positive(2, 3), normal(2, 3))

ARITHMETIC = "add subtract multiply divide pow maximum minimum fmax fmin remainder"
add_functions(f"{ARITHMETIC} hypot logaddexp heaviside", positive(2, 1, 3), normal(4, 1))
add_functions("atan2 copysign", normal(5), normal(5))
add_functions(f"{ARITHMETIC} floor_divide", integers(6, low=-9), integers(6, low=1, high=5), tag="_int")
COMPARISONS = "equal not_equal less_than less_equal greater_than greater_equal"
add_functions(f"{COMPARISONS} logical_and logical_or logical_xor", integers(9, high=3), integers(9, high=3))
add_functions(COMPARISONS, array([nan, 1, 2]), array([nan, 1, 1]), tag="_nan", grad=0)
BITWISE = "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"
add_functions(BITWISE, integers(6, low=-99, high=99), array([0, 1, 2, 3, 5, 70]))
add_functions("bitwise_not logical_not", integers(6, low=-2, high=2))

OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod]
OPERATORS += [operator.pow, operator.lt, operator.ge, operator.eq]
for dtype in ("int32", "int64", "float32", "float64"):
    cases.add(
        f"numbers_with_{dtype}",
        lambda x: [[op(x, n), op(n, x)] for op in OPERATORS for n in (2, 2.5, np.int64(3))],
        array([1, 2, 5], dtype),
        grad=0,
    )


def promoted(left, right, ranks):
    """The dtype of each sum of two tensors of these ranks."""
    one = lambda dtype, rank: paddle.ones([2] * rank).astype(dtype)
    return [str((one(a, ranks[0]) + one(b, ranks[1])).dtype) for a in left for b in right]


INEXACT = ["float32", "float64", "complex64", "complex128"]
EVERY = ["bool", "uint8", "int8", "int32", "int64", *INEXACT]
cases.table(
    {
        "promote_tensors": lambda: (
            promoted(INEXACT, [*INEXACT, "float16"], (1, 1)) + promoted(EVERY, INEXACT[2:], (1, 1))
        ),
        "promote_0d_right": lambda: promoted(EVERY, EVERY, (1, 0)),
        "promote_0d_left": lambda: promoted(EVERY, EVERY, (0, 1)),
        "promote_0d_both": lambda: promoted(EVERY, EVERY, (0, 0)),
        "bool_with_numbers": (lambda b: [b + 1, 1 - b, b * 2.5, b / 2, b + b, b * b, b + 1j], booleans(4)),
        "with_arrays": (lambda x: [x + np.ones(3), np.ones(3, "float32") * x, np.float32(2) - x], normal(3)),
        "wide_0d": (lambda x, y: [x * y, paddle.maximum(x, y), x % y], normal(3), array(0.5, "float64")),
        "bit_operators": (lambda a, b: [a & b, a | b, a ^ b, ~a, a << 2, a >> 1], integers(4), integers(4)),
        "signs": (lambda x: [-x, +x * 1, abs(x)], normal(3)),
        "casts": (
            lambda x: [x.astype("int32"), x.cast("float64"), x.bool(), x.long()],
            array([-1.7, 0, 2.5]),
        ),
        "small_powers": (lambda x: [x**n for n in (0, 1, 2, 3, 4, 5, 0.5, -0.5, -1, -2, 1.5)], positive(3)),
        "alpha": (lambda x, y: [paddle.add(x, y, alpha=2), x.subtract(y, alpha=0.5)], normal(3), normal(3)),
        "scale": (lambda x: [x.scale(2), x.scale(2, 1), paddle.scale(x, 0.5, 1, False, "tanh")], normal(3)),
        "scale_int": (lambda x: [x.scale(2.5, 1.7), x.scale(-3, 2, False)], integers(3)),
        "clip": (lambda x: [x.clip(0, 1), x.clip(min=0.7), x.clip(max=0)], array([-1, 0, 0.5, 1, 2])),
        "clip_int": (lambda x: [x.clip(2, 5), x.clip(1.5), x.clip(max=3)], integers(6)),
        "clip_tensors": (lambda x, low: x.clip(low, low + 1), normal(6), frozen(array([-0.5]))),
        "where": (lambda c, x, y: paddle.where(c, x, y), booleans(2, 3), normal(3), normal(2, 1)),
        "where_numbers": (
            lambda c, x: [paddle.where(c, 1, 0), paddle.where(c, 0.5, x)],
            booleans(4),
            normal(4),
        ),
        "masked_fill": (
            lambda x, m: [x.masked_fill(m, -2.5), x.masked_fill(m, 1)],
            normal(2, 3),
            booleans(3),
        ),
        "nan_to_num": (lambda x: x.nan_to_num(1, 2, -3), array([nan, inf, -inf, 4])),
        "lerp": (
            lambda x, y, w: [x.lerp(y, w), x.lerp(y, 0.3)],
            normal(2, 3),
            normal(3),
            frozen(uniform(2, 1)),
        ),
        "add_n": (lambda parts: [paddle.add_n(parts), paddle.add_n(parts[0])], [normal(2)] * 3),
        "round_places": (lambda x: [x.round(1), x.round(-1)], array([0.26, 14.44, -27.5])),
        "logit_eps": (lambda x: paddle.logit(x, 0.1), array([0, 0.5, 0.7, 1])),
        "ties": (lambda x, y: [x.maximum(y), x.minimum(y), x.fmax(y)], array([1.0, 2]), array([1.0, 3])),
        "tied_extrema": (lambda x: [x.min([0, 2]), x.amax(2), x.min()], array([[[1.0, 1]], [[1, 3]]])),
        "kinks": (lambda x: [x.abs(), x**0, x**2], array([0.0, -1])),
        "prod_zeros": (lambda x: x.cumprod(1), array([[2.0, 0, 3], [0, 4, 0]])),
    }
)
cases.table(
    {
        "halves_to_even": (lambda x: x.round(), array([0.5, 1.5, 2.5, -0.5])),
        "rounding_modes": (
            lambda x, y: [paddle.divide(x, y, rounding_mode=mode) for mode in ("trunc", "floor")],
            array([-7, 7, 6, -1]),
            array([2, -2, 3, 5]),
        ),
        "closeness": (
            lambda x, y: [
                x.isclose(y),
                x.isclose(y, 0.1, equal_nan=True),
                x.allclose(y),
                x[:1].allclose(y[:1]),
            ],
            array([1, 1.05, nan, 3]),
            array([1, 1.0, nan, 2]),
        ),
        "equal_all": (lambda x: [x.equal_all(x), x.equal_all(x + 1), x.equal_all(x[:2])], integers(3)),
        "in_place": (
            lambda x, y: [x.add_(y).multiply_(y).clip_(-1, 1).scale_(2, 1).exp_().subtract_(y) is x],
            normal(2, 3),
            normal(3),
        ),
        "in_place_on_a_view": (lambda x: x[1].square_().sum(), normal(2, 3)),
        "increment": (lambda i, x: [paddle.increment(i, 2.5), paddle.increment(x)], array([1]), array(0.5)),
        "where_in_place": (lambda c, x: paddle.where_(c, x, x * 2), booleans(4), normal(4)),
        "out": (lambda x, out: paddle.multiply(x, x, out=out), normal(3), normal(3)),
        "positions": (
            lambda x: [
                x.argmax(),
                x.argmin(0),
                x.argmax(-1, True, "int32"),
                x.argmin(keepdim=True),
                x[0, 0].argmax(0),
            ],
            integers(4, 6, high=3),
        ),
        "running_extrema": (
            lambda x: [x.cummax(0), x.cummin(1, "int32"), x.cummax()],
            integers(4, 5, high=4),
        ),
        "truth": (lambda b: [b.any(), b.all(), b.any(1), b.all([0, 2], True), b.sum(1)], booleans(2, 2, 3)),
        "count_nonzero": (lambda x: [x.count_nonzero(), x.count_nonzero(1, True)], integers(3, 4, high=2)),
        "integer_reductions": (
            lambda x: [
                x.sum(),
                x.mean(1),
                x.prod(0),
                x.max(1),
                x.cumsum(1),
                x.cumprod(0),
                x.sum(dtype="float32"),
            ],
            integers(3, 4, low=-9, dtype="int32"),
        ),
        "empty_reductions": (
            lambda x: [
                x.sum(0),
                x.mean(0),
                x.prod(0),
                x.max(1),
                x.logsumexp(0),
                x.any(),
                x.all(0),
                x.cumsum(0),
            ],
            normal(0, 3),
        ),
        "skipping_nan": (lambda x: [x.nansum(1), x.nanmean(0), x.nanmean()], array([[1, nan], [2, 4]])),
    },
    grad=0,
)

for name in "sum mean max min amax amin prod logsumexp var std".split():
    cases.add(
        name,
        lambda x, name=name: [
            getattr(x, name)(axis, keepdim=keep)
            for axis, keep in [
                (None, False),
                (None, True),
                (-1, False),
                ([0, 2], True),
                ([2, 0], False),
                ((1, 2), False),
            ]
        ],
        normal(2, 3, 4),
    )
cases.table(
    {
        "other_spellings": lambda x: [
            x.sum(dim=1),
            x.sum(0, True),
            x.sum([]),
            x.mean(dim=0),
            x.argmax(dim=1),
        ],
        "corrections": lambda x: [x.var(1, False), x.std(0, False), x.var(correction=2)],
        "cumulative": lambda x: [
            x.cumsum(),
            x.cumsum(0),
            x.cumsum(-1, "float64"),
            x.cumprod(1),
            x.logcumsumexp(1),
        ],
        "trapezoid": lambda x: [x.trapezoid(), x.trapezoid(dx=0.5, axis=0), x.cumulative_trapezoid(x[0])],
        "0d_reductions": (
            lambda x: [x.sum(0), x.mean(), x.max(-1, True), x.cumsum(), x.cumsum(0), x.prod()],
            normal(),
        ),
    },
    normal(3, 4),
)

cases.table(
    {
        "int_plus_float": (lambda x, i: x + i, normal(2), integers(2)),
        "int32_plus_int64": (lambda a, b: a < b, integers(2, dtype="int32"), integers(2)),
        "plus_list": lambda x: x + [1.0, 2.0],
    },
    normal(2),
    raises=TypeError,
)
cases.table(
    {
        "no_broadcast": lambda x: x + x[:, :2],
        "axis_out_of_range": lambda x: x.sum(2),
        "axis_twice": lambda x: x.sum([0, -2]),
        "max_of_nothing": lambda x: x[:0].max(0),
        "argmax_dtype": lambda x: x.argmax(dtype="float32"),
        "clip_crossed": lambda x: x.clip(2, 1),
        "where_condition": lambda x: paddle.where(x, x, x),
        "where_one_choice": lambda x: paddle.where(x > 0, x),
        "add_n_shapes": lambda x: paddle.add_n([x, x[0]]),
        "allclose_shapes": lambda x: paddle.allclose(x, x[0]),
        "increment_many": lambda x: paddle.increment(x * 1),
        "in_place_on_a_leaf": lambda x: x.add_(x),
        "in_place_grows": lambda x: (x[0] * 1).add_(x),
        "not_a_tensor": lambda x: paddle.exp([1.0]),
        "as_complex_axis": lambda x: paddle.as_complex(x),
        "rounding_mode": lambda x: paddle.divide(x, x, rounding_mode="up"),
    },
    normal(2, 3),
    raises=ValueError,
)
