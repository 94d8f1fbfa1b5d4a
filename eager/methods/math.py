"""Arithmetic, comparisons and reductions as methods and operators. `a += b` rebinds `a`, as in Paddle."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from oarlock.runtime import dtypes
from oarlock.runtime.dtypes import FROM_NUMPY, DType, DTypeLike, as_dtype
from oarlock.runtime.ops import arithmetic, piecewise
from oarlock.runtime.ops.op import Op

from ..core.autocast import autocasts, cast_operands, register
from ..core.base import TensorBase
from ..core.dispatch import apply, scalar
from ..core.mode import state
from ..functions import math
from ..functions.math import in_place
from ..functions.math.binary import power
from ..functions.operands import OPERAND_TYPES, checked, converted, tensor_or_number, unify

if TYPE_CHECKING:
    from ..tensor import Tensor

    Operator = Callable[[Any, object], Tensor]


def _operators(op: Op, **rules: bool) -> tuple[Operator, Operator]:
    """The operator for `op` and its reflection. Floats that need no promotion go straight to the op."""

    register(op.name)

    def forward(x: Any, y: object) -> Tensor:
        if state.autocast is not None:
            x, y = cast_operands(op.name, x, y)
        if state.tracer is None and (held := x._data.dtype).kind == "f":
            if type(y) is float or type(y) is int:
                return apply(op, x, scalar(y, FROM_NUMPY[held]))
            if isinstance(y, TensorBase) and y._data.dtype is held:
                return apply(op, x, y)
        return apply(op, *unify(op.name, x, y, **rules)) if isinstance(y, OPERAND_TYPES) else NotImplemented

    def reflected(y: Any, x: object) -> Tensor:
        if state.autocast is not None:
            x, y = cast_operands(op.name, x, y)
        if (
            state.tracer is None
            and (held := y._data.dtype).kind == "f"
            and (type(x) is float or type(x) is int)
        ):
            return apply(op, scalar(x, FROM_NUMPY[held]), y)
        return apply(op, *unify(op.name, x, y, **rules)) if isinstance(x, OPERAND_TYPES) else NotImplemented

    return forward, reflected


def _operator(function: Callable[..., Tensor]) -> Operator:
    def method(x: Any, y: object) -> Any:
        return function(x, y) if isinstance(y, OPERAND_TYPES) else NotImplemented

    return method


def _converter(dtype: DType) -> Callable[[Any], Tensor]:
    def method(self: Any) -> Tensor:
        return converted(self, dtype)

    method.__doc__ = f'`astype("{dtype.label}")`.'
    return method


class MathMethods:
    __add__, __radd__ = _operators(arithmetic.add)
    __sub__, __rsub__ = _operators(arithmetic.subtract)
    __mul__, __rmul__ = _operators(arithmetic.multiply)
    __truediv__, __rtruediv__ = _operators(arithmetic.divide, to_inexact=True)
    __floordiv__, __rfloordiv__ = _operators(arithmetic.floor_divide, axes_win=False)
    __mod__, __rmod__ = _operators(arithmetic.remainder)
    __and__, __rand__ = _operators(arithmetic.bitwise_and)
    __or__, __ror__ = _operators(arithmetic.bitwise_or)
    __xor__, __rxor__ = _operators(arithmetic.bitwise_xor)
    __lshift__, __rlshift__ = _operators(piecewise.shift_left)
    __rshift__, __rrshift__ = _operators(piecewise.shift_right)
    __pow__ = autocasts("pow")(_operator(lambda x, y: power(x, tensor_or_number("pow", y))))
    __rpow__ = autocasts("pow")(_operator(lambda y, x: power(x, y)))
    __lt__ = _operator(math.less_than)
    __le__ = _operator(math.less_equal)
    __gt__ = _operator(math.greater_than)
    __ge__ = _operator(math.greater_equal)
    __eq__ = _operator(math.equal)  # type: ignore[assignment]
    __ne__ = _operator(math.not_equal)  # type: ignore[assignment]
    __hash__ = object.__hash__
    __pos__ = math.positive

    def __neg__(self: Any) -> Tensor:
        return apply(arithmetic.negative, self)

    def __abs__(self: Any) -> Tensor:
        return apply(arithmetic.absolute, self)

    def __invert__(self: Any) -> Tensor:
        return apply(arithmetic.bitwise_not, self)

    def astype(self: Any, dtype: DTypeLike) -> Tensor:
        """The elements converted to `dtype`; this very tensor if it has that dtype already."""
        return converted(self, as_dtype(dtype))

    def type_as(self: Any, other: Tensor) -> Tensor:
        """`astype(other.dtype)`."""
        return converted(self, checked("type_as", other).dtype)

    bool = _converter(dtypes.bool_)
    byte = _converter(dtypes.uint8)
    char = _converter(dtypes.int8)
    short = _converter(dtypes.int16)
    int = _converter(dtypes.int32)
    long = _converter(dtypes.int64)
    half = _converter(dtypes.float16)
    bfloat16 = _converter(dtypes.bfloat16)
    float = _converter(dtypes.float32)
    double = _converter(dtypes.float64)
    cfloat = _converter(dtypes.complex64)
    cdouble = _converter(dtypes.complex128)
    uint8, int8, int16, int32, int64 = byte, char, short, int, long
    float16, float32, float64, complex64, complex128 = half, float, double, cfloat, cdouble

    # The functions, as methods.
    abs = math.abs
    abs_ = math.abs_
    acos = math.acos
    acos_ = math.acos_
    acosh = math.acosh
    acosh_ = math.acosh_
    add = math.add
    add_ = in_place.add_
    add_n = math.add_n
    all = math.all
    allclose = math.allclose
    amax = math.amax
    amin = math.amin
    angle = math.angle
    any = math.any
    argmax = math.argmax
    argmin = math.argmin
    as_complex = math.as_complex
    as_real = math.as_real
    asin = math.asin
    asin_ = math.asin_
    asinh = math.asinh
    asinh_ = math.asinh_
    atan = math.atan
    atan2 = math.atan2
    atan_ = math.atan_
    atanh = math.atanh
    atanh_ = math.atanh_
    bitwise_and = math.bitwise_and
    bitwise_and_ = math.bitwise_and_
    bitwise_invert = math.bitwise_invert
    bitwise_invert_ = math.bitwise_invert_
    bitwise_left_shift = math.bitwise_left_shift
    bitwise_left_shift_ = math.bitwise_left_shift_
    bitwise_not = math.bitwise_not
    bitwise_not_ = math.bitwise_not_
    bitwise_or = math.bitwise_or
    bitwise_or_ = math.bitwise_or_
    bitwise_right_shift = math.bitwise_right_shift
    bitwise_right_shift_ = math.bitwise_right_shift_
    bitwise_xor = math.bitwise_xor
    bitwise_xor_ = math.bitwise_xor_
    cast = math.cast
    cast_ = math.cast_
    ceil = math.ceil
    ceil_ = in_place.ceil_
    clamp = math.clamp
    clamp_ = in_place.clamp_
    clip = math.clip
    clip_ = in_place.clip_
    conj = math.conj
    copysign = math.copysign
    copysign_ = math.copysign_
    cos = math.cos
    cos_ = math.cos_
    cosh = math.cosh
    cosh_ = math.cosh_
    count_nonzero = math.count_nonzero
    cummax = math.cummax
    cummin = math.cummin
    cumprod = math.cumprod
    cumprod_ = math.cumprod_
    cumsum = math.cumsum
    cumsum_ = math.cumsum_
    cumulative_trapezoid = math.cumulative_trapezoid
    deg2rad = math.deg2rad
    digamma = math.digamma
    digamma_ = math.digamma_
    div = math.div
    div_ = math.div_
    divide = math.divide
    divide_ = math.divide_
    eq = math.eq
    equal = math.equal
    equal_ = math.equal_
    equal_all = math.equal_all
    erf = math.erf
    erfinv = math.erfinv
    erfinv_ = in_place.erfinv_
    exp = math.exp
    exp_ = in_place.exp_
    expm1 = math.expm1
    floor = math.floor
    floor_ = in_place.floor_
    floor_divide = math.floor_divide
    floor_divide_ = math.floor_divide_
    floor_mod = math.floor_mod
    floor_mod_ = math.floor_mod_
    fmax = math.fmax
    fmin = math.fmin
    frac = math.frac
    frac_ = math.frac_
    frexp = math.frexp
    gammainc = math.gammainc
    gammainc_ = math.gammainc_
    gammaincc = math.gammaincc
    gammaincc_ = math.gammaincc_
    gammaln = math.gammaln
    gammaln_ = math.gammaln_
    gcd = math.gcd
    gcd_ = math.gcd_
    ge = math.ge
    greater = math.greater
    greater_equal = math.greater_equal
    greater_equal_ = math.greater_equal_
    greater_than = math.greater_than
    greater_than_ = math.greater_than_
    gt = math.gt
    heaviside = math.heaviside
    hypot = math.hypot
    hypot_ = math.hypot_
    i0 = math.i0
    i0_ = math.i0_
    i0e = math.i0e
    i1 = math.i1
    i1e = math.i1e
    imag = math.imag
    increment = math.increment
    isclose = math.isclose
    isfinite = math.isfinite
    isinf = math.isinf
    isnan = math.isnan
    isneginf = math.isneginf
    isposinf = math.isposinf
    isreal = math.isreal
    lcm = math.lcm
    lcm_ = math.lcm_
    ldexp = math.ldexp
    ldexp_ = math.ldexp_
    le = math.le
    lerp = math.lerp
    lerp_ = in_place.lerp_
    less = math.less
    less_ = math.less_
    less_equal = math.less_equal
    less_equal_ = math.less_equal_
    less_than = math.less_than
    less_than_ = math.less_than_
    lgamma = math.lgamma
    lgamma_ = math.lgamma_
    log = math.log
    log10 = math.log10
    log10_ = math.log10_
    log1p = math.log1p
    log1p_ = math.log1p_
    log2 = math.log2
    log2_ = math.log2_
    log_ = math.log_
    logaddexp = math.logaddexp
    logcumsumexp = math.logcumsumexp
    logical_and = math.logical_and
    logical_and_ = math.logical_and_
    logical_not = math.logical_not
    logical_not_ = math.logical_not_
    logical_or = math.logical_or
    logical_or_ = math.logical_or_
    logical_xor = math.logical_xor
    logical_xor_ = math.logical_xor_
    logit = math.logit
    logit_ = math.logit_
    logsumexp = math.logsumexp
    lt = math.lt
    masked_fill = math.masked_fill
    masked_fill_ = math.masked_fill_
    max = math.max
    maximum = math.maximum
    mean = math.mean
    min = math.min
    minimum = math.minimum
    mod = math.mod
    mod_ = math.mod_
    mul = math.mul
    mul_ = in_place.mul_
    multigammaln = math.multigammaln
    multigammaln_ = math.multigammaln_
    multiply = math.multiply
    multiply_ = math.multiply_
    nan_to_num = math.nan_to_num
    nan_to_num_ = math.nan_to_num_
    nanmean = math.nanmean
    nansum = math.nansum
    ne = math.ne
    neg = math.neg
    neg_ = math.neg_
    negative = math.negative
    nextafter = math.nextafter
    not_equal = math.not_equal
    not_equal_ = math.not_equal_
    polar = math.polar
    polygamma = math.polygamma
    polygamma_ = math.polygamma_
    pow = math.pow
    pow_ = math.pow_
    prod = math.prod
    rad2deg = math.rad2deg
    real = math.real
    reciprocal = math.reciprocal
    reciprocal_ = in_place.reciprocal_
    reduce_as = math.reduce_as
    remainder = math.remainder
    remainder_ = math.remainder_
    round = math.round
    round_ = in_place.round_
    rsqrt = math.rsqrt
    rsqrt_ = in_place.rsqrt_
    scale = math.scale
    scale_ = in_place.scale_
    sgn = math.sgn
    sigmoid = math.sigmoid
    sigmoid_ = in_place.sigmoid_
    sign = math.sign
    signbit = math.signbit
    sin = math.sin
    sin_ = math.sin_
    sinc = math.sinc
    sinc_ = math.sinc_
    sinh = math.sinh
    sinh_ = math.sinh_
    softmax = math.softmax
    sqrt = math.sqrt
    sqrt_ = in_place.sqrt_
    square = math.square
    square_ = math.square_
    stanh = math.stanh
    std = math.std
    sub = math.sub
    sub_ = math.sub_
    subtract = math.subtract
    subtract_ = math.subtract_
    sum = math.sum
    tan = math.tan
    tan_ = math.tan_
    tanh = math.tanh
    tanh_ = math.tanh_
    trapezoid = math.trapezoid
    true_divide = math.true_divide
    trunc = math.trunc
    trunc_ = math.trunc_
    var = math.var
    view_as_complex = math.view_as_complex
    view_as_real = math.view_as_real
    where = math.where
    where_ = math.where_
