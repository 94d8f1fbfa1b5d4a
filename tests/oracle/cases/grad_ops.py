"""`_C_ops.<op>_grad`: the order and meaning of the arguments."""

import paddle
import paddle.nn.functional as F
from paddle import _C_ops

from oracle import Cases, booleans, normal, positive, uniform

cases = Cases(grad=0)


def grad_op(name):
    return getattr(_C_ops, f"{name}_grad")


def add_unary(names, x, kept, *attrs):
    """`kept` says which of the operand and the result the op takes."""
    for name in names.split():

        def call(x, grad, name=name):
            out = lambda: (getattr(F, name, None) or getattr(paddle, name))(x, *attrs)
            return grad_op(name)(*[x if part == "x" else out() for part in kept], grad, *attrs)

        cases.add(name, call, x, normal(2, 5))


WIDE = normal(2, 5).map(lambda a: a * 5)
add_unary(
    "abs square sin cos atan sinh cosh asinh erf swish softsign hardswish logsigmoid", normal(2, 5), ["x"]
)
add_unary("log log1p log2 log10 tan asin acos atanh lgamma", uniform(2, 5, low=0.1, high=0.9), ["x"])
add_unary("acosh", uniform(2, 5, low=1.2, high=3), ["x"])
add_unary("sqrt rsqrt reciprocal exp expm1 tanh sigmoid", positive(2, 5), ["out"])
add_unary("relu relu6", WIDE, ["out"])
add_unary("floor ceil round trunc", WIDE, [])
add_unary("softmax log_softmax", normal(2, 5), ["out"], -1)
add_unary("silu", WIDE, ["x", "out"])
add_unary("elu", normal(2, 5), ["x", "out"], 0.5)
add_unary("gelu", normal(2, 5), ["x"], True)
add_unary("leaky_relu pow", normal(2, 5), ["x"], 3.0)
add_unary("softplus", normal(2, 5), ["x"], 2.0, 1.0)
add_unary("hardtanh clip", normal(2, 5), ["x"], -0.5, 0.3)

for name in "maximum minimum fmax fmin remainder elementwise_pow atan2".split():
    cases.add(
        name, lambda *args, name=name: grad_op(name)(*args), positive(2, 3), positive(2, 3), normal(2, 3)
    )
for name in "max min amax amin prod logsumexp".split():
    cases.add(
        name,
        lambda x, g, name=name: grad_op(name)(x, getattr(x, name)([0, 2]), g, [0, 2], False, False),
        normal(2, 3, 2),
        normal(3),
    )
cases.table(
    {
        "add": (lambda *a: _C_ops.add_grad(*a, -1), normal(2, 1), normal(3), normal(2, 3)),
        "subtract_at_axis": (lambda *a: _C_ops.subtract_grad(*a, 0), normal(3, 3), normal(3), normal(3, 3)),
        "divide": (
            lambda x, y, g: _C_ops.divide_grad(x, y, x / y, g, -1),
            normal(2, 3),
            positive(3),
            normal(2, 3),
        ),
        "where": (lambda *a: _C_ops.where_grad(*a), booleans(4), normal(4), normal(4), normal(4)),
        "cast": (lambda *a: _C_ops.cast_grad(*a), normal(3), normal(3, dtype="float64")),
        "sum": (lambda *a: _C_ops.sum_grad(*a, [1], True, False), normal(2, 3), normal(2, 1)),
        "mean_of_all": (lambda *a: _C_ops.mean_grad(*a, [], False, True), normal(2, 3), normal()),
        "matmul": (
            lambda *a: _C_ops.matmul_grad(*a, True, False),
            normal(2, 3, 4),
            normal(3, 5),
            normal(2, 4, 5),
        ),
        "bmm": (lambda *a: _C_ops.bmm_grad(*a), normal(2, 3, 4), normal(2, 4, 1), normal(2, 3, 1)),
        "dot": (lambda *a: _C_ops.dot_grad(*a), normal(3), normal(3), normal()),
        "mv": (lambda *a: _C_ops.mv_grad(*a), normal(2, 3), normal(3), normal(2)),
        "transpose": (lambda g: _C_ops.transpose_grad(g, [2, 0, 1]), normal(2, 3, 4)),
        "reshape": (lambda *a: _C_ops.reshape_grad(*a), normal(2, 3), normal(6)),
        "tanh_in_place": (lambda *a: _C_ops.tanh_grad_(*a), uniform(3), normal(3)),
    }
)
