"""Discrete Fourier transforms. Those over several axes are one transform after another."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from oarlock.runtime.dtypes import DTypeLike, as_dtype, complex_dtype, float32
from oarlock.runtime.ir.symbolic import Size, convert, require, same
from oarlock.runtime.ops import arithmetic, fourier, movement
from oarlock.runtime.ops.movement import Span
from oarlock.runtime.ops.sources import iota
from oarlock.runtime.roles import Role

from ..core.dispatch import apply, scalar
from ..core.fusing import fused
from ..core.mode import settings, state
from .creation.arguments import PlaceLike, deliver
from .math.results import named
from .operands import converted
from .structure.arguments import Integers, dims_of, distinct_axes, flexible, integer, integers, type_of
from .structure.patterns import roll
from .structure.shapes import replaced
from .structure.windows import along, window_along

__role__ = Role.PUBLIC_FUNCTIONS

if TYPE_CHECKING:
    from ..tensor import Tensor

# For each kind of transform: whether it is an inverse, which of its sides is real, and what it gives.
_KINDS = {
    "fft": (False, None, "The discrete Fourier transform"),
    "ifft": (True, None, "The inverse discrete Fourier transform"),
    "rfft": (False, "input", "Half the spectrum of a real signal"),
    "irfft": (True, "output", "The real signal with this half spectrum"),
    "hfft": (False, "output", "The real spectrum of a Hermitian signal, given half of it,"),
    "ihfft": (True, "input", "Half the Hermitian signal with this real spectrum"),
}


def _padded(x: Tensor, axis: int, size: Size) -> Tensor:
    """An axis is padded only when its turn comes, so no line of zeros is transformed."""
    if same(x._dims[axis], size):
        return x
    shape = replaced(x._dims, axis, size)
    return apply(movement.embed, x, shape=shape, window=window_along(shape, axis, Span(0, x._dims[axis])))


@fused
def _transform(
    kind: str, x: Tensor, sizes: Integers | None, axes: Integers | None, norm: str, name: str
) -> Tensor:
    inverse, real_side, _ = _KINDS[kind]
    if norm not in ("backward", "forward", "ortho"):
        raise ValueError(f"{name}: norm must be 'backward', 'forward' or 'ortho', not {norm!r}")
    dims = dims_of(x, name)
    points = None if sizes is None else integers(sizes, name)
    axes = distinct_axes(
        range(-len(dims if points is None else points), 0) if axes is None else axes, len(dims), name
    )
    if not axes or (points is not None and len(points) != len(axes)):
        raise ValueError(f"{name}: the sizes {sizes} and the axes {axes} do not fit {type_of(x)}")
    *others, last = axes
    if points is None:
        points = [
            *(dims[axis] for axis in others),
            2 * (dims[last] - 1) if real_side == "output" else dims[last],
        ]
    error = lambda: ValueError(f"{name}: each axis of {type_of(x)} needs at least one point, not {points}")
    wanted = dict(zip(axes, points))
    if real_side == "output":
        wanted[last] = points[-1] // 2 + 1
    for axis, count in zip(axes, points):
        require(count >= 1, error, standalone=True)
        x = x if same(dims[axis], wanted[axis]) else along(x, axis, slice(wanted[axis]))
    if x.dtype.is_half and state.autocast is not None:
        x = converted(x, float32)
    if x.dtype.is_half or (x.dtype.is_complex and real_side == "input"):
        raise TypeError(f"{name} is not defined for {type_of(x)}")
    if not x.dtype.differentiable:
        x = converted(x, settings.default_dtype)

    # The real ops each go in one direction. The other direction is the same on the conjugate.
    if real_side == "input":
        x = apply(fourier.rfft, _padded(x, last, wanted[last]), axis=last)
        x = arithmetic.conj(x) if inverse else x
    elif not x.dtype.is_complex:
        x = converted(x, complex_dtype(x.dtype))
    for axis in reversed(others if real_side else axes):
        x = apply(fourier.fft, _padded(x, axis, wanted[axis]), axis=axis, inverse=inverse)
    if real_side == "output":
        x = _padded(x if inverse else arithmetic.conj(x), last, wanted[last])
        x = apply(fourier.irfft, x, axis=last, points=points[-1])

    total = convert(math.prod(points), float)
    if norm == "ortho":
        return x * total**-0.5
    return x * (1 / total) if inverse == (norm == "backward") else x


def _family(kind: str) -> list[Callable[..., Tensor]]:
    def one(
        x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward", name: str | None = None
    ) -> Tensor:
        return _transform(kind, x, None if n is None else [n], [axis], norm, kind)

    def two(
        x: Tensor,
        s: Integers | None = None,
        axes: Sequence[int] = (-2, -1),
        norm: str = "backward",
        name: str | None = None,
    ) -> Tensor:
        if len(axes) != 2:
            raise ValueError(f"{kind}2 takes two axes, not {axes}")
        return _transform(kind, x, s, axes, norm, f"{kind}2")

    def many(
        x: Tensor,
        s: Integers | None = None,
        axes: Integers | None = None,
        norm: str = "backward",
        name: str | None = None,
    ) -> Tensor:
        return _transform(kind, x, s, axes, norm, f"{kind}n")

    forms: list[tuple[Callable[..., Tensor], str, str]] = [
        (one, "", "along `axis`, over `n` points"),
        (two, "2", "over two `axes`, with `s` points on each"),
        (many, "n", "over `axes`, by default all, with `s` points on each"),
    ]
    return [flexible(named(f, kind + suffix, f"{_KINDS[kind][2]} {where}.")) for f, suffix, where in forms]


fft, fft2, fftn = _family("fft")
ifft, ifft2, ifftn = _family("ifft")
rfft, rfft2, rfftn = _family("rfft")
irfft, irfft2, irfftn = _family("irfft")
hfft, hfft2, hfftn = _family("hfft")
ihfft, ihfft2, ihfftn = _family("ihfft")


def _frequencies(n: Any, d: float, dtype: DTypeLike | None, half: bool, name: str) -> Tensor:
    points, kind = integer(n, name), settings.default_dtype if dtype is None else as_dtype(dtype)
    error = lambda: ValueError(f"{name}: n must be positive and d must not be 0; they are {n} and {d}")
    require((points >= 1) & (d != 0), error, standalone=True)
    if not kind.is_floating_point:
        raise TypeError(f"{name}: dtype must be a floating-point one, not {kind.label}")
    numbers = apply(iota, shape=(points // 2 + 1 if half else points,))
    if not half:
        numbers = apply(arithmetic.where, numbers * 2 < points, numbers, numbers - points)
    return converted(numbers, kind) / scalar(points * d, kind)


@flexible
def fftfreq(
    n: int,
    d: float = 1.0,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """The frequency of each entry of `fft`, for `n` samples that lie `d` apart."""
    return deliver("fftfreq", _frequencies(n, d, dtype, False, "fftfreq"), None, device, requires_grad)


@flexible
def rfftfreq(
    n: int,
    d: float = 1.0,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """The frequency of each entry of `rfft`, for `n` samples that lie `d` apart."""
    return deliver("rfftfreq", _frequencies(n, d, dtype, True, "rfftfreq"), None, device, requires_grad)


def _shifted(x: Tensor, axes: Integers | None, sign: int, name: str) -> Tensor:
    dims = dims_of(x, name)
    axes = distinct_axes(range(len(dims)) if axes is None else axes, len(dims), name)
    return roll(x, [sign * (dims[axis] // 2) for axis in axes], axes) if axes else apply(movement.copy, x)


@flexible
def fftshift(x: Tensor, axes: Integers | None = None, name: str | None = None) -> Tensor:
    """Moves the zero frequency to the middle of `axes`, by default of all."""
    return _shifted(x, axes, 1, "fftshift")


@flexible
def ifftshift(x: Tensor, axes: Integers | None = None, name: str | None = None) -> Tensor:
    """Undoes `fftshift`."""
    return _shifted(x, axes, -1, "ifftshift")
