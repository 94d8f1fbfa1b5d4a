"""Plans Fourier transforms along one axis. The method follows from the length alone, and so do the bits.

A short line is one kernel. A long one is laid out as a matrix, whose columns and then rows are transformed. One with
a prime factor too long for that becomes a convolution, by Bluestein's method.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ...dtypes import complex_dtype
from ...ir.symbolic import Shape, Size, known
from ...ops.arithmetic import cast, conjugate, multiply
from ...ops.movement import whole
from ...plan.complex_formulas import Pair
from ...plan.loops import CustomStep, Fused, Fusible
from ...plan.plan import Plan
from ...plan.views import View
from . import fourier_tables as tables
from .fourier_lines import LONGEST, Kind, Lines, transform_lines, untangled
from .fourier_passes import has_factors_up_to


def fft(plan: Plan, out: View, x: View, *, axis: int, inverse: bool) -> None:
    length = int(x.shape[axis])
    if known(out.size == 0):
        return
    if _splits_into_lines(length):
        _transform(plan, Lines.along(out, axis), Lines.along(x, axis), x.shape, axis, inverse)
    else:
        _convolve_with_chirp(plan, out, x, axis, inverse)


def rfft(plan: Plan, out: View, x: View, *, axis: int) -> None:
    length, lines = int(x.shape[axis]), partial(Lines.along, axis=axis)
    half, part = length // 2, partial(_part, axis=axis)
    if known(out.size == 0):
        return
    if length % 2 or not _splits_into_lines(half):
        signal, spectrum = (plan.empty(x.shape, out.dtype) for _ in range(2))
        _apply(plan, cast, signal, x)
        fft(plan, spectrum, signal, axis=axis, inverse=False)
        plan.copy(out, part(spectrum, 0, half + 1))
        _apply(plan, _REAL_PART, _ends(out, axis, length), _ends(spectrum, axis, length))
    elif half <= LONGEST:
        transform_lines(plan, lines(out), lines(x), _without(x.shape, axis), half, False, Kind.FROM_REAL)
    else:
        packed = plan.empty(_resized(x.shape, axis, half), out.dtype)
        _transform(plan, lines(packed), lines(x), packed.shape, axis, False)
        _untangle(plan, out, packed, axis, half, Kind.FROM_REAL)
        _apply(plan, _FIRST_OF_SPECTRUM, part(out, 0, 1), part(packed, 0, 1))
        _apply(plan, _LAST_OF_SPECTRUM, part(out, half, 1), part(packed, 0, 1))


def irfft(plan: Plan, out: View, x: View, *, axis: int, points: Size) -> None:
    length, lines = int(points), partial(Lines.along, axis=axis)
    half, part = length // 2, partial(_part, axis=axis)
    if known(out.size == 0):
        return
    if length % 2 or not _splits_into_lines(half):
        spectrum, signal = (plan.empty(out.shape, x.dtype) for _ in range(2))
        mirrored = (length - 1) // 2
        plan.copy(part(spectrum, 0, half + 1), x)
        _apply(plan, conjugate, part(spectrum, half + 1, mirrored), part(x, mirrored, mirrored, step=-1))
        _apply(plan, _REAL_PART, _ends(spectrum, axis, length), _ends(x, axis, length))
        fft(plan, signal, spectrum, axis=axis, inverse=True)
        _apply(plan, cast, out, signal)
    elif half <= LONGEST:
        transform_lines(plan, lines(out), lines(x), _without(x.shape, axis), half, True, Kind.TO_REAL)
    else:
        packed = plan.empty(_resized(x.shape, axis, half), x.dtype)
        _untangle(plan, packed, x, axis, half, Kind.TO_REAL)
        _apply(plan, _FIRST_OF_PACKED, part(packed, 0, 1), part(x, 0, 1), part(x, half, 1))
        _transform(plan, lines(out), lines(packed), packed.shape, axis, True)


def _splits_into_lines(length: int) -> bool:
    return has_factors_up_to(LONGEST, length)


def _transform(plan: Plan, out: Lines, x: Lines, shape: Shape, axis: int, inverse: bool) -> None:
    """The lines run along `axis` of `shape`, and their batch strides are those of its other axes."""
    length = int(shape[axis])
    if length <= LONGEST:
        return transform_lines(plan, out, x, _without(shape, axis), length, inverse)
    rows = _rows_for(length)
    columns, dtype = length // rows, complex_dtype(out.origin.dtype)
    matrix = plan.empty((*shape[:axis], rows, columns, *shape[axis + 1 :]), dtype)
    table = plan.constant(tables.twiddles(dtype, inverse, rows, columns))

    def with_axis(lines: Lines, across: int, along: int) -> Lines:
        batch = (*lines.batch[:axis], across * lines.point, *lines.batch[axis:])
        return lines._replace(batch=batch, point=along * lines.point)

    factors = with_axis(Lines(table, (0,) * len(x.batch), 2), 1, columns)
    batch = _without(matrix.shape, axis)
    transform_lines(
        plan, Lines.along(matrix, axis), with_axis(x, 1, columns), batch, rows, inverse, factors=factors
    )
    _transform(plan, with_axis(out, 1, rows), Lines.along(matrix, axis + 1), matrix.shape, axis + 1, inverse)


def _rows_for(length: int) -> int:
    """A factor that leaves the fewest steps, of about equal lengths."""
    steps = next(count for count in itertools.count(2) if LONGEST**count >= length)
    factors = [rows for rows in range(2, LONGEST + 1) if length % rows == 0]
    return min(factors, key=lambda rows: max(rows**steps, length) / min(rows**steps, length))


def _convolve_with_chirp(plan: Plan, out: View, x: View, axis: int, inverse: bool) -> None:
    """`j * k` is `(j**2 + k**2 - (k - j)**2) / 2`, and a convolution can be padded to a convenient length."""
    length = int(x.shape[axis])
    padded = tables.padded_length(length)
    chirp = _along(plan, tables.chirp(x.dtype, inverse, length), x, axis)
    weights = _along(plan, tables.chirp_spectrum(x.dtype, inverse, length), x, axis)
    signal, spectrum = (plan.empty(_resized(x.shape, axis, padded), x.dtype) for _ in range(2))
    _apply(plan, multiply, _part(signal, 0, length, axis), x, chirp)
    plan.fill(_part(signal, length, padded - length, axis), 0)
    fft(plan, spectrum, signal, axis=axis, inverse=False)
    _apply(plan, multiply, signal, spectrum, weights)
    fft(plan, spectrum, signal, axis=axis, inverse=True)
    _apply(plan, multiply, out, _part(spectrum, 0, length, axis), chirp)


def _untangle(plan: Plan, out: View, x: View, axis: int, half: int, kind: Kind) -> None:
    """All but the ends."""
    roots = _along(plan, tables.roots(x.dtype, False, 2 * half, half), x, axis)
    inner, mirrors = partial(_part, start=1, size=half - 1, axis=axis), _part(x, half - 1, half - 1, axis, -1)
    _apply(plan, _UNTANGLED[kind], inner(out), inner(x), mirrors, inner(roots))


def _untangling(kind: Kind) -> CustomStep:
    return CustomStep(lambda k, x, mirror, root: untangled(k, x, mirror, root, kind)[0], 16)


_UNTANGLED = {kind: _untangling(kind) for kind in (Kind.FROM_REAL, Kind.TO_REAL)}
_REAL_PART = CustomStep(lambda k, z: z.real)
_FIRST_OF_SPECTRUM = CustomStep(lambda k, z: z.real + z.imag)
_LAST_OF_SPECTRUM = CustomStep(lambda k, z: z.real - z.imag)
_FIRST_OF_PACKED = CustomStep(lambda k, first, last: Pair(first.real + last.real, first.real - last.real))


def _apply(plan: Plan, step: Fusible, out: View, *operands: View) -> None:
    fused = Fused(out.shape)
    fused.stores.append((fused.apply(step, [fused.load(view) for view in operands], out.dtype), out))
    plan.loop(fused)


def _along(plan: Plan, table: np.ndarray, model: View, axis: int) -> View:
    """A constant that broadcasts along this axis of `model`."""
    rank = len(model.shape)
    return replace(plan.constant(table), shape=_resized((1,) * rank, axis, len(table)), strides=(1,) * rank)


def _part(view: View, start: int, size: int, axis: int, step: int = 1) -> View:
    return view.windowed([*whole(view.shape[:axis]), (start, size, step), *whole(view.shape[axis + 1 :])])


def _ends(spectrum: View, axis: int, length: int) -> View:
    """The points that are their own mirror images, and so are real in the spectrum of a real signal."""
    return _part(spectrum, 0, 2 - length % 2, axis, length // 2)


def _resized(shape: Sequence[Size], axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _without(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], *shape[axis + 1 :])
