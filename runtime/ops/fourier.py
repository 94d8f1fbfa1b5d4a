"""Discrete Fourier transforms along one axis, without any scale. Each one's gradient is another of them."""

from __future__ import annotations

from types import ModuleType

from ..devices import Array
from ..dtypes import DType, complex_dtype, real_dtype
from ..ir.symbolic import Size, require
from ..ir.types import TensorType
from .arithmetic import bitwise_or, equal, scalar, where
from .elementwise import COMPLEX, common_dtype
from .matrices import WIDE_REALS
from .op import Batching, Op, Operand
from .samples import Sample, mixed
from .sources import iota


def _resized(name: str, x: TensorType, axis: int, points: Size, size: Size, dtype: DType) -> TensorType:
    require(
        points >= 1, lambda: ValueError(f"{name}: a transform of {x} needs at least one point, not {points}")
    )
    return TensorType((*x.shape[:axis], size, *x.shape[axis + 1 :]), dtype)


def _fft(xp: ModuleType, x: Array, *, axis: int, inverse: bool) -> Array:
    x = xp.ascontiguousarray(x)  # NumPy picks its code path by the strides
    return xp.fft.ifft(x, axis=axis, norm="forward") if inverse else xp.fft.fft(x, axis=axis)


fft: Op = Op(
    "fft",
    infer=lambda x, *, axis, inverse: _resized(
        "fft", x, axis, x.shape[axis], x.shape[axis], common_dtype("fft", COMPLEX, x)
    ),
    kernel=_fft,
    exact=False,
    portable=True,
    vjp=lambda grad, axis, inverse: fft(grad, axis=axis, inverse=not inverse),
    linear=True,
    batch=Batching.AXES,
    samples=[Sample(mixed(2, 5), axis=1, inverse=False), Sample(mixed(4, 3), axis=0, inverse=True)],
)


def _weighted(half: Operand, axis: int, points: Size, weight: float) -> Operand:
    """Scales the entries of half a spectrum that stand for their mirror images too."""
    number = iota.like(half, shape=(half._dims[axis], *[1] * (len(half._dims) - axis - 1)))
    single = bitwise_or(equal(number, scalar(number, 0)), equal(number * 2, scalar(number, points)))
    return where(single, half, half * weight)


def _infer_rfft(x: TensorType, *, axis: int) -> TensorType:
    dtype = complex_dtype(common_dtype("rfft", WIDE_REALS, x))
    return _resized("rfft", x, axis, x.shape[axis], x.shape[axis] // 2 + 1, dtype)


rfft: Op = Op(
    "rfft",  # the first half of the spectrum of a real signal
    infer=_infer_rfft,
    kernel=lambda xp, x, *, axis: xp.fft.rfft(xp.ascontiguousarray(x), axis=axis),
    exact=False,
    portable=True,
    vjp=lambda grad, x_shape, axis: irfft(
        _weighted(grad, axis, x_shape[axis], 0.5), axis=axis, points=x_shape[axis]
    ),
    linear=True,
    batch=Batching.AXES,
    samples=[Sample(mixed(2, 5), axis=1), Sample(mixed(4, 3), axis=0)],
)


def _infer_irfft(x: TensorType, *, axis: int, points: Size) -> TensorType:
    result = _resized("irfft", x, axis, points, points, real_dtype(common_dtype("irfft", COMPLEX, x)))
    require(
        x.shape[axis] == points // 2 + 1, lambda: ValueError(f"irfft: {x} is not half of {points} points")
    )
    return result


irfft: Op = Op(
    "irfft",
    infer=_infer_irfft,
    kernel=lambda xp, x, *, axis, points: xp.fft.irfft(xp.ascontiguousarray(x), points, axis, "forward"),
    exact=False,
    vjp=lambda grad, axis, points: _weighted(rfft(grad, axis=axis), axis, points, 2.0),
    linear=True,
    batch=Batching.AXES,
    samples=[Sample(mixed(2, 3), axis=1, points=5), Sample(mixed(3, 2), axis=0, points=4)],
)
