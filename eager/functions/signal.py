"""The short-time Fourier transform and its inverse."""

from __future__ import annotations

from typing import TYPE_CHECKING

from oarlock.runtime.dtypes import DType, real_dtype
from oarlock.runtime.ir.symbolic import Size, require
from oarlock.runtime.ops import indexed, movement, strides
from oarlock.runtime.ops.movement import Span
from oarlock.runtime.ops.sources import full, iota
from oarlock.runtime.roles import Role

from ..core.dispatch import apply
from . import fft
from .operands import ensure, ensure_shape
from .structure.arguments import dims_of, integer, type_of
from .structure.shapes import expanded, matrix_transpose
from .structure.strides import unfold
from .structure.windows import window_along

__role__ = Role.PUBLIC_FUNCTIONS

if TYPE_CHECKING:
    from ..tensor import Tensor

_LEAST_COVER = 1e-11  # of the summed squares of the windows, by which the inverse divides


def _padded(x: Tensor, before: Size, length: Size) -> Tensor:
    """`x` amid zeros along its last axis."""
    shape = (*x._dims[:-1], length)
    return apply(
        movement.embed, x, shape=shape, window=window_along(shape, x.ndim - 1, Span(before, x._dims[-1]))
    )


def _framing(
    n_fft: int, hop_length: int | None, win_length: int | None, window: Tensor | None, dtype: DType, name: str
) -> tuple[Size, Size, Tensor]:
    """The length of a frame, the step between frames, and the window, centred in a frame."""
    points = integer(n_fft, name)
    hop = points // 4 if hop_length is None else integer(hop_length, name)
    width = points if win_length is None else integer(win_length, name)
    error = lambda: ValueError(
        f"{name}: hop_length, {hop}, must be positive, and win_length, {width}, between 1 and n_fft, {points}"
    )
    require((hop > 0) & (width > 0) & (width <= points), error, standalone=True)
    given = apply(full, shape=(width,), value=1, dtype=real_dtype(dtype)) if window is None else window
    misfit = lambda: ValueError(
        f"{name}: the window must be a vector of win_length, {width}, not {type_of(given)}"
    )
    ensure_shape(dims_of(given, name), (width,), misfit)
    return points, hop, _padded(given, (points - width) // 2, points)


def _centred(x: Tensor, margin: Size, mode: str) -> Tensor:
    length = x._dims[-1]
    if mode == "constant":
        return _padded(x, margin, length + 2 * margin)
    if mode != "reflect":
        raise ValueError(f"stft: pad_mode must be 'reflect' or 'constant', not {mode!r}")
    from_end = (length - 1) - abs(apply(iota, shape=(length + 2 * margin,)) - margin)
    return apply(indexed.take, x, (length - 1) - abs(from_end), axis=x.ndim - 1)


def stft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """The spectra of frames of `n_fft` samples, `hop_length` apart, as `[frequencies, frames]` for each signal.

    With `center`, the signal is padded so that frame `t` is centred on sample `t * hop_length`. For real frames, only
    half of each spectrum is given by default.
    """
    if len(dims_of(x, "stft")) not in (1, 2):
        raise ValueError(f"stft takes a signal or a batch of them, not {type_of(x)}")
    if not x.dtype.differentiable:
        raise TypeError(f"stft takes floating-point or complex tensors, not {type_of(x)}")
    points, hop, weights = _framing(n_fft, hop_length, win_length, window, x.dtype, "stft")
    error = lambda: ValueError(f"stft: n_fft, {points}, is longer than the signal {type_of(x)}")
    require(points <= x._dims[-1], error, standalone=True)
    frames = unfold(_centred(x, points // 2, pad_mode) if center else x, -1, points, hop) * weights  # type: ignore[arg-type]
    if onesided and frames.dtype.is_complex:
        raise ValueError("stft: onesided must be False for a complex signal or window")
    transform = fft.fft if frames.dtype.is_complex or not (onesided is None or onesided) else fft.rfft
    return apply(
        movement.copy, matrix_transpose(transform(frames, norm="ortho" if normalized else "backward"))
    )


def _overlapped(frames: Tensor, hop: Size) -> Tensor:
    """The sum of the frames, each at its place."""
    *lead, count, points = frames._dims
    silence = movement.zeros(frames, (*lead, (count - 1) * hop + points))
    return apply(
        indexed.put,
        silence,
        strides.positions(frames, (count, points), (hop, 1)),
        frames,
        axis=len(lead),
        add=True,
    )


def istft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool = True,
    length: int | None = None,
    return_complex: bool = False,
    name: str | None = None,
) -> Tensor:
    """The signal whose `stft` with these arguments is nearest to `x`, cut to at most `length` samples."""
    if len(dims_of(x, "istft")) not in (2, 3):
        raise ValueError(f"istft takes a spectrogram or a batch of them, not {type_of(x)}")
    if not x.dtype.is_complex:
        raise TypeError(f"istft takes complex tensors, not {type_of(x)}")
    points, hop, weights = _framing(n_fft, hop_length, win_length, window, x.dtype, "istft")
    if (return_complex and onesided) or (not return_complex and weights.dtype.is_complex):
        raise ValueError("istft: a complex window needs return_complex=True, and that needs onesided=False")
    wanted, (bins, count) = points // 2 + 1 if onesided else points, x._dims[-2:]
    error = lambda: ValueError(f"istft: {type_of(x)} must have {wanted} frequencies, and at least one frame")
    require((bins == wanted) & (count > 0), error, standalone=True)
    transform = fft.ifft if return_complex else fft.irfft
    frames = transform(matrix_transpose(x), points, norm="ortho" if normalized else "backward")
    margin = points // 2 if center else 0
    stop = (count - 1) * hop + points - margin if length is None else margin + integer(length, "istft")
    cover = _overlapped(expanded(weights * weights, (count, points)), hop)[margin:stop]
    ensure(
        ~(abs(cover) < _LEAST_COVER),
        "istft: the windows leave some samples uncovered; use a smaller hop_length",
    )
    return _overlapped(frames * weights, hop)[..., margin:stop] / cover
