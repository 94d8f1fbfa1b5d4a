"""Initialisers."""

import numpy as np
import paddle
from paddle.nn import initializer as init

from oracle import Cases

cases = Cases(grad=0, eager_only="it creates a parameter")


def filled(make, shape):
    return paddle.create_parameter(shape, "float32", default_initializer=make()).detach()


def sizes(values):
    """The second and fourth moments tell a uniform distribution from a normal one of the same width."""
    return [(values.abs() ** order).mean() ** (1 / order) for order in (1, 2, 4)]


def moments(make, shape):
    paddle.seed(0)
    return sizes(filled(make, shape))


for name, row in {
    "constant": (lambda: init.Constant(1.5), [2, 3]),
    "assign": (lambda: init.Assign(np.arange(6.0).reshape(2, 3)), [2, 3]),
    "assign_list": (lambda: init.Assign([1, 2]), [2]),
    "dirac": (lambda: init.Dirac(), [3, 2, 3]),
    "dirac_groups": (lambda: init.Dirac(2), [4, 3, 2, 3]),
}.items():
    cases.add(name, filled, *row)

for name, make in {
    "default": lambda: None,
    "uniform": lambda: init.Uniform(0.5, 2.0),
    "normal": lambda: init.Normal(1.0, 0.5),
    "truncated": lambda: init.TruncatedNormal(),
    "truncated_off_centre": lambda: init.TruncatedNormal(1.0, 0.5, 0.2, 1.2),
    "xavier_normal": lambda: init.XavierNormal(gain=2.0),
    "xavier_uniform": lambda: init.XavierUniform(fan_in=10),
    "kaiming_normal": lambda: init.KaimingNormal(),
    "kaiming_fan_out": lambda: init.KaimingNormal(mode="fan_out"),
    "kaiming_uniform": lambda: init.KaimingUniform(negative_slope=1.5, nonlinearity="leaky_relu"),
    "kaiming_fan_given": lambda: init.KaimingUniform(7),
}.items():
    for kind, shape in {"matrix": [100, 400], "kernel": [20, 200, 3, 3]}.items():
        cases.add(f"{name}_{kind}", moments, make, shape, rtol=0.03)


@cases.case(atol=1e-5)
def orthogonal():
    wide, tall = filled(lambda: init.Orthogonal(2.0), [3, 2, 4]).flatten(1), filled(init.Orthogonal, [5, 3])
    return wide @ wide.T, tall.T @ tall


@cases.case(eager_only=None)
def gains():
    plain = [
        float(init.calculate_gain(name)) for name in "linear conv2d sigmoid tanh relu leaky_relu selu".split()
    ]
    return plain, init.calculate_gain("leaky_relu", 0.5)


cases.add(
    "unknown_gain", lambda: init.calculate_gain("gelu"), raises=ValueError, match="gelu", eager_only=None
)


def overwritten(name, shape, *args):
    paddle.seed(0)
    parameter = paddle.create_parameter(shape, "float32")
    getattr(paddle.nn.init, name)(parameter, *args)
    return parameter.detach()


for name, *row in [
    ("constant_", [2], 1.5),
    ("ones_", [2]),
    ("zeros_", [2]),
    ("eye_", [2, 3]),
    ("dirac_", [4, 2, 3], 2),
]:
    cases.add(f"init_{name}", overwritten, name, *row)
for name, args in {
    "uniform_": (0.5, 2.0),
    "normal_": (1.0, 0.5),
    "trunc_normal_": (1.0, 0.5, 0.2, 1.2),
    "xavier_uniform_": (2.0, 10),
    "xavier_normal_": (2.0, None, 10),
    "kaiming_uniform_": (1.5, "fan_out"),
    "kaiming_normal_": (0, "fan_in", "tanh"),
    "orthogonal_": (2.0,),
}.items():
    cases.add(f"init_{name}", lambda *row: sizes(overwritten(*row)), name, [100, 400], *args, rtol=0.03)
