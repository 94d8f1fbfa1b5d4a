"""Activation functions. A branch that is not taken gets a harmless input, so that it leaks no NaN."""

from __future__ import annotations

import math
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core.autocast import autocasts, cast_operands, register
from oarlock.eager.core.dispatch import apply
from oarlock.eager.core.fusing import fused
from oarlock.eager.core.mode import has_effects, in_training, state
from oarlock.eager.core.views import in_place
from oarlock.eager.functions.creation.arguments import as_tensor_argument, deliver
from oarlock.eager.functions.creation.random import draw_uniform
from oarlock.eager.functions.math import sigmoid, tanh, tanh_
from oarlock.eager.functions.structure.arguments import flexible
from oarlock.runtime.dtypes import DTypeLike
from oarlock.runtime.ir.symbolic import convert, least
from oarlock.runtime.ops import activations, elementary, movement
from oarlock.runtime.ops import softmax as softmax_ops
from oarlock.runtime.ops.arithmetic import where
from oarlock.runtime.ops.op import Op

from .layouts import in_dtype, widened

__all__ = [
    "celu", "elu", "elu_", "gelu", "glu", "gumbel_softmax", "hardshrink", "hardsigmoid", "hardswish",
    "hardtanh", "hardtanh_", "leaky_relu", "leaky_relu_", "log_sigmoid", "log_softmax", "logsigmoid",
    "maxout", "mish", "prelu", "relu", "relu6", "relu_", "rrelu", "selu", "sigmoid", "silu", "softmax",
    "softmax_", "softplus", "softshrink", "softsign", "swiglu", "swish", "tanh", "tanh_", "tanhshrink",
    "thresholded_relu", "thresholded_relu_",
]  # fmt: skip

register("relu")

_SOFTPLUS_IS_LINEAR = 40.0  # beyond this, even in float64; and `exp` is far from overflowing float32


def require_float(name: str, x: Any) -> Tensor:
    if not as_tensor_argument(name, x).dtype.is_floating_point:
        raise TypeError(f"{name} takes floating-point tensors, not {x.dtype.label}{x.shape}")
    return x


def checked_axis(name: str, x: Tensor, axis: int) -> int:
    """`axis` counted from the front. A 0-d tensor has the axis 0."""
    rank = len(x._dims) or 1
    if not -rank <= axis < rank:
        raise ValueError(f"{name}: a tensor of the shape {x.shape} has no axis {axis}")
    return axis + rank if axis < 0 else axis


def _unless(test: Tensor, value: Any, x: Tensor) -> Tensor:
    return where(test, x._scalar(value), x)


def _clamp(x: Tensor, low: Any, high: Any) -> Tensor:
    """The gradient is 0 at both ends."""
    return _unless(x <= low, low, _unless(x >= high, high, x))


def relu(x: Tensor, name: str | None = None) -> Tensor:
    """`max(x, 0)`."""
    if state.autocast is not None:
        (x,) = cast_operands("relu", x)
    return apply(elementary.relu, x if isinstance(x, Tensor) else as_tensor_argument("relu", x))


@has_effects
def relu_(x: Tensor, name: str | None = None) -> Tensor:
    """`relu` in place."""
    return in_place(relu, "relu_", as_tensor_argument("relu_", x))


def relu6(x: Tensor, name: str | None = None) -> Tensor:
    """`x`, kept between 0 and 6."""
    return _clamp(require_float("relu6", x), 0, 6)


@fused
def leaky_relu(x: Tensor, negative_slope: float = 0.01, name: str | None = None) -> Tensor:
    """`x`, times `negative_slope` where it is negative."""
    return where(require_float("leaky_relu", x) < 0, x * negative_slope, x)


@has_effects
def leaky_relu_(x: Tensor, negative_slope: float = 0.01, name: str | None = None) -> Tensor:
    """`leaky_relu` in place."""
    return in_place(leaky_relu, "leaky_relu_", as_tensor_argument("leaky_relu_", x), negative_slope)


@has_effects
def rrelu(
    x: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = True, name: str | None = None
) -> Tensor:
    """`leaky_relu` with a slope for each element that is drawn between the bounds, or in inference their mean."""
    if not 0 <= lower <= upper <= 1:
        raise ValueError(f"rrelu needs 0 <= lower <= upper <= 1, not {lower} and {upper}")
    require_float("rrelu", x)

    def leaked(training: bool) -> Tensor:
        slope = draw_uniform("rrelu", x._dims, x.dtype, lower, upper) if training else (lower + upper) / 2
        return where(x < 0, x * slope, x)

    return in_training(leaked) if training else leaked(False)


@autocasts("prelu")
@fused
def prelu(x: Tensor, weight: Tensor, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """`x`, times `weight` where it is not positive. There is one weight in all, or one for each channel."""
    if data_format not in ("NC", "NCL", "NCHW", "NCDHW", "NLC", "NHWC", "NDHWC"):
        raise ValueError(f"prelu: {data_format!r} is not a data_format such as 'NCHW' or 'NHWC'")
    rank, count = require_float("prelu", x).ndim, math.prod(weight._dims)
    axis = 1 if data_format[1] == "C" else rank - 1
    if weight.ndim > 1 or not (count == 1 or (rank > 1 and x._dims[axis] == count)):
        raise AssertionError(f"prelu: a weight of the shape {weight.shape} does not fit the input {x.shape}")
    slopes = movement.reshape(weight, shape=() if count == 1 else (count, *[1] * (rank - axis - 1)))
    return where(x > 0, x, x * slopes)


def thresholded_relu(
    x: Tensor, threshold: float = 1.0, value: float = 0.0, name: str | None = None
) -> Tensor:
    """`x` where it exceeds `threshold`, and `value` elsewhere."""
    return _unless(require_float("thresholded_relu", x) <= threshold, value, x)


@has_effects
def thresholded_relu_(
    x: Tensor, threshold: float = 1.0, value: float = 0.0, name: str | None = None
) -> Tensor:
    """`thresholded_relu` in place."""
    return in_place(
        thresholded_relu, "thresholded_relu_", as_tensor_argument("thresholded_relu_", x), threshold, value
    )


def _exponential(name: str, x: Tensor, alpha: float, width: float | None = None) -> Tensor:
    positive = require_float(name, x) > 0
    tail = _unless(positive, 0, x)
    return where(positive, x, elementary.expm1(tail if width is None else tail / width) * alpha)


@fused
def elu(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return _exponential("elu", x, alpha)


@has_effects
def elu_(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor:
    """`elu` in place."""
    return in_place(elu, "elu_", as_tensor_argument("elu_", x), alpha)


@fused
def celu(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    if alpha == 0:
        raise ZeroDivisionError("celu: alpha cannot be 0")
    return _exponential("celu", x, alpha, alpha)


@fused
def selu(
    x: Tensor, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772, name: str | None = None
) -> Tensor:
    """`scale * elu(x, alpha)`. The defaults keep a layer's outputs at mean 0 and variance 1."""
    if scale <= 1 or alpha < 0:
        raise ValueError(f"selu: scale must exceed 1 and alpha cannot be negative, not {scale} and {alpha}")
    return _exponential("selu", x, alpha) * scale


@autocasts("gelu")
def gelu(x: Tensor, approximate: bool | str = False, name: str | None = None) -> Tensor:
    """`x` times the normal distribution function of `x`; with True or "tanh", its approximation by tanh."""
    if isinstance(approximate, str):
        if approximate not in ("tanh", "none"):
            raise ValueError(f"gelu: approximate must be a bool, 'tanh' or 'none', not {approximate!r}")
        approximate = approximate == "tanh"
    return apply(activations.gelu_tanh if approximate else activations.gelu, as_tensor_argument("gelu", x))


@fused
def silu(x: Tensor, inplace: bool = False, name: str | None = None) -> Tensor:
    """`x * sigmoid(x)`."""
    require_float("silu", x)
    return in_place(silu, "silu", x) if inplace else x * apply(elementary.sigmoid, x)


def swish(x: Tensor, name: str | None = None) -> Tensor:
    """The same as `silu`."""
    return silu(x)


@fused
def log_sigmoid(x: Tensor, name: str | None = None) -> Tensor:
    """`log(sigmoid(x))`, without overflow. Either branch is exact, so all derivatives hold at 0 too."""
    negative = require_float("log_sigmoid", x) < 0
    return where(negative, x, x._scalar(0)) - elementary.log1p(elementary.exp(where(negative, x, -x)))


logsigmoid = log_sigmoid


@autocasts("softplus")
@fused
def softplus(x: Tensor, beta: float = 1, threshold: float = 20, name: str | None = None) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` exceeds `threshold`."""
    data = widened("softplus", x)
    unscaled = type(beta) in (int, float) and beta == 1
    scaled = data if unscaled else data * beta
    linear = scaled > least(convert(threshold, float), _SOFTPLUS_IS_LINEAR)
    curve = elementary.log1p(elementary.exp(_unless(linear, 0, scaled)))
    return in_dtype(where(linear, data, curve if unscaled else curve / beta), x.dtype)


@fused
def mish(x: Tensor, name: str | None = None) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return x * elementary.tanh(softplus(require_float("mish", x)))


@fused
def softsign(x: Tensor, name: str | None = None) -> Tensor:
    """`x / (1 + abs(x))`."""
    return x / (require_float("softsign", x).abs() + 1)


@autocasts("tanhshrink")
def tanhshrink(x: Tensor, name: str | None = None) -> Tensor:
    """`x - tanh(x)`."""
    return x - elementary.tanh(require_float("tanhshrink", x))


def hardtanh(x: Tensor, min: float = -1.0, max: float = 1.0, name: str | None = None) -> Tensor:
    """`x`, kept between `min` and `max`."""
    if min > max:
        raise ValueError(f"hardtanh: min ({min}) is greater than max ({max})")
    return _clamp(require_float("hardtanh", x), min, max)


@has_effects
def hardtanh_(x: Tensor, min: float = -1.0, max: float = 1.0, name: str | None = None) -> Tensor:
    """`hardtanh` in place."""
    return in_place(hardtanh, "hardtanh_", as_tensor_argument("hardtanh_", x), min, max)


@fused
def hardsigmoid(x: Tensor, slope: float = 0.1666667, offset: float = 0.5, name: str | None = None) -> Tensor:
    """`slope * x + offset`, kept between 0 and 1."""
    return _clamp(require_float("hardsigmoid", x) * slope + offset, 0, 1)


@fused
def hardswish(x: Tensor, name: str | None = None) -> Tensor:
    """`x * relu6(x + 3) / 6`."""
    data = widened("hardswish", x)
    return in_dtype(data * (_clamp(data + 3, 0, 6) * (1 / 6)), x.dtype)


def hardshrink(x: Tensor, threshold: float = 0.5, name: str | None = None) -> Tensor:
    """`x`, or 0 where it is nearer to 0 than `threshold`."""
    return _unless(require_float("hardshrink", x).abs() < threshold, 0, x)


def softshrink(x: Tensor, threshold: float = 0.5, name: str | None = None) -> Tensor:
    """`x`, moved towards 0 by `threshold` but not past it."""
    if threshold < 0:
        raise ValueError(f"softshrink: threshold cannot be negative, but is {threshold}")
    small = require_float("softshrink", x).abs() <= threshold
    return _unless(small, 0, where(x > 0, x - threshold, x + threshold))


def _halves(name: str, x: Tensor, axis: int) -> list[Tensor]:
    axis = checked_axis(name, require_float(name, x), axis)
    if not x.ndim or x._dims[axis] % 2:
        raise ValueError(f"{name}: axis {axis} of the shape {x.shape} does not split into halves")
    half, spans = x._dims[axis] // 2, movement.whole(x._dims)
    return [
        movement.window(x, window=(*spans[:axis], movement.Span(start, half), *spans[axis + 1 :]))
        for start in (0, half)
    ]


@flexible
@fused
def glu(x: Tensor, axis: int = -1, name: str | None = None) -> Tensor:
    """The first half of `x` along `axis`, times the sigmoid of the second."""
    values, gates = _halves("glu", x, axis)
    return values * elementary.sigmoid(gates)


@fused
def swiglu(x: Tensor, y: Tensor | None = None, name: str | None = None) -> Tensor:
    """`silu(x) * y`. Without `y`, the two are the halves of the last axis of `x`."""
    if y is None:
        x, y = _halves("swiglu", x, -1)
    if require_float("swiglu", x).shape != require_float("swiglu", y).shape:
        raise ValueError(f"swiglu: the shapes {x.shape} and {y.shape} differ")
    return silu(x) * y


def maxout(x: Tensor, groups: int, axis: int = 1, name: str | None = None) -> Tensor:
    """The greatest of every `groups` neighbouring channels of a batch of images."""
    if require_float("maxout", x).ndim != 4 or axis not in (1, -1, 3):
        raise ValueError(f"maxout takes four axes with the channels in 1 or 3, not {x.shape} and {axis}")
    dims, axis = x._dims, axis % 4
    if groups < 1 or dims[axis] % groups:
        raise ValueError(f"maxout: {dims[axis]} channels do not split into groups of {groups}")
    grouped = movement.reshape(x, shape=(*dims[:axis], dims[axis] // groups, groups, *dims[axis + 1 :]))
    return grouped.max(axis + 1)


def _along_axis(op: Op, x: Tensor, axis: int, dtype: DTypeLike | None) -> Tensor:
    x = as_tensor_argument(op.name, x) if dtype is None else x.astype(dtype)
    dims, axis = x._dims, checked_axis(op.name, x, axis)
    if not dims:
        return movement.reshape(apply(op, movement.reshape(x, shape=(1,)), axis=0), shape=())
    return apply(op, x, axis=axis)


@autocasts("softmax")
@flexible
@fused
def softmax(
    x: Tensor,
    axis: int = -1,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along `axis`. With `dtype`, `x` is cast first."""
    result = _along_axis(softmax_ops.softmax, x, axis, dtype)
    return result if out is None else deliver("softmax", result, out)


@has_effects
def softmax_(x: Tensor, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """`softmax` in place. With another `dtype` the result is a new tensor, as in Paddle."""
    x = as_tensor_argument("softmax_", x) if dtype is None else x.astype(dtype)
    return in_place(softmax, "softmax_", x, axis)


@autocasts("log_softmax")
@fused
def log_softmax(x: Tensor, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """The logarithm of `softmax`, without overflow or underflow."""
    return _along_axis(softmax_ops.log_softmax, x, axis, dtype)


@has_effects
@fused
def gumbel_softmax(
    x: Tensor, temperature: float = 1.0, hard: bool = False, axis: int = -1, name: str | None = None
) -> Tensor:
    """A relaxed sample of classes with the logits `x`. `hard` makes it one-hot, with the same gradient."""
    if temperature <= 0:
        raise ValueError(f"gumbel_softmax: temperature must be positive, not {temperature}")
    data = widened("gumbel_softmax", x)
    drawn = draw_uniform("gumbel_softmax", data._dims, data.dtype)
    soft = in_dtype(softmax((data - elementary.log(-elementary.log(drawn))) / temperature, axis), x.dtype)
    if not hard:
        return soft
    peaks = soft == soft.max(axis, keepdim=True)
    first = peaks & (peaks.astype("int64").cumsum(axis) == 1)
    return first.astype(x.dtype) + (soft - movement.detach(soft))
