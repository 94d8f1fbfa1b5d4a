"""Elementwise ops, reductions and scans."""

from __future__ import annotations

from collections.abc import Callable

import oarlock as paddle
from oarlock.eager import Tensor
from oarlock.nn import functional as F
from oarlock.runtime.dtypes import DType
from oarlock.runtime.ir.symbolic import Sym, convert

from .operands import Entry, Integers, axes_or_all, by_name, number, same_names


def _scale(
    x: Tensor, scale: Tensor | float = 1.0, *, bias: float = 0.0, bias_after_scale: bool = True
) -> Tensor:
    factor = number(scale)
    if isinstance(scale, Tensor) and scale.dtype is x.dtype and type(factor) is Sym:
        factor = scale  # it stays a tensor, and so gets a gradient
    return paddle.scale(x, factor, bias, bias_after_scale)


def _clip(x: Tensor, min: Tensor | float, max: Tensor | float) -> Tensor:
    """For a bound that was left out, Paddle gives the largest number of a dtype, which may be a wider one."""
    low, high = number(min), number(max)
    if x.dtype.is_integer:
        limits = paddle.iinfo(x.dtype)
        low = None if type(low) is not Sym and low <= limits.min else convert(low, int)
        high = None if type(high) is not Sym and high >= limits.max else convert(high, int)
    return paddle.clip(x, low, high)


def _reduction(function: Callable[..., Tensor]) -> Entry:
    def entry(
        x: Tensor,
        axis: Integers = (),
        *,
        keepdim: bool = False,
        reduce_all: bool = False,
        **options: DType | None,
    ) -> Tensor:
        return function(x, None if reduce_all else axes_or_all(axis), keepdim=keepdim, **options)

    return entry


def _extreme_place(function: Callable[..., Tensor]) -> Entry:
    def entry(x: Tensor, axis: Tensor, *, keepdims: bool, flatten: bool, dtype: DType | None) -> Tensor:
        return function(x, None if flatten else int(number(axis)), keepdims, dtype or "int64")

    return entry


def _scan(function: Callable[[Tensor, int], Tensor], identity: float) -> Entry:
    def entry(
        x: Tensor,
        axis: Tensor | int = -1,
        *,
        dim: int | None = None,
        flatten: bool = False,
        exclusive: bool = False,
        reverse: bool = False,
    ) -> Tensor:
        x, along = (x.flatten(), 0) if flatten else (x, int(number(axis)) if dim is None else dim)
        x = x.flip(along) if reverse else x
        if exclusive:
            start = paddle.full_like(paddle.slice(x, [along], [0], [1]), identity)
            x = paddle.slice(paddle.concat([start, x], along), [along], [0], [x.shape[along]])
        out = function(x, along).astype(x.dtype)
        return out.flip(along) if reverse else out

    return entry


def _spread(function: Callable[[Tensor], Tensor]) -> Entry:
    def entry(
        x: Tensor, *, axis: list[int], keepdim: bool, unbiased: bool = False, correction: float = 0
    ) -> Tensor:
        return function(paddle.var(x, axis or None, keepdim=keepdim, correction=correction))

    return entry


def _closeness(function: Callable[..., Tensor]) -> Entry:
    return lambda x, y, rtol, atol, *, equal_nan: function(x, y, number(rtol), number(atol), equal_nan)


def _mish(x: Tensor, **threshold: float) -> Tensor:
    """Its attribute is called `lambda`."""
    (limit,) = threshold.values()
    return F.mish(x) if limit == 20 else x * paddle.tanh(F.softplus(x, threshold=limit))


def _swiglu(x: Tensor, y: Tensor | None) -> Tensor:
    gate, values = x.chunk(2, -1) if y is None else (x, y)
    return F.silu(gate) * values


def _hardtanh(x: Tensor, *, t_min: float, t_max: float) -> Tensor:
    return F.hardtanh(x, t_min, t_max)


TABLE: dict[str, Entry] = {
    **same_names(
        paddle,
        """abs acos acosh angle as_complex as_real asin asinh atan atanh bitwise_not cast ceil conj cos cosh digamma
        erf erfinv exp expm1 floor gammaln i0 i0e i1 i1e imag isfinite isinf isnan lgamma log log10 log1p log2
        logical_not polygamma pow real reciprocal round rsqrt sigmoid sign sin sinh sqrt square stanh tan tanh trunc
        add add_n atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor complex copysign
        equal equal_all floor_divide fmax fmin greater_equal greater_than heaviside lerp less_equal less_than
        logical_and logical_or logical_xor masked_fill maximum minimum multiply not_equal remainder subtract where
        cummax cummin gammaincc nextafter reduce_as renorm""",
    ),
    **same_names(
        F,
        """celu elu gelu hardshrink hardsigmoid hardswish leaky_relu log_softmax maxout relu relu6 selu silu softmax
        softplus softshrink softsign swish thresholded_relu""",
    ),
    **{
        name: _reduction(getattr(paddle, name))
        for name in "all amax amin any logsumexp max mean min nansum prod sum".split()
    },
    **by_name(_clip, _hardtanh, _mish, _scale, _swiglu),
    "allclose": _closeness(paddle.allclose),
    "argmax": _extreme_place(paddle.argmax),
    "argmin": _extreme_place(paddle.argmin),
    "cumprod": _scan(paddle.cumprod, 1),
    "cumsum": _scan(paddle.cumsum, 0),
    "divide": lambda x, y: paddle.divide(x, y, rounding_mode="trunc" if x.dtype.is_integer else None),
    "elementwise_pow": paddle.pow,
    "increment": lambda x, *, value: paddle.scale(x, 1, value),
    "isclose": _closeness(paddle.isclose),
    "logcumsumexp": _scan(paddle.logcumsumexp, float("-inf")),
    "logit": lambda x, *, eps: paddle.logit(x, eps or None),
    "logsigmoid": F.log_sigmoid,
    "mean_all": paddle.mean,
    "rint": paddle.round,
    "rrelu": lambda x, *, lower, upper, is_test: F.rrelu(x, lower, upper, not is_test),
    "std": _spread(paddle.sqrt),
    "tanh_shrink": F.tanhshrink,
    "trunc_divide": lambda x, y: paddle.divide(x, y, rounding_mode="trunc"),
    "var": _spread(paddle.assign),
}
