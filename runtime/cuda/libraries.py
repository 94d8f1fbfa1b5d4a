"""The ops that CuPy computes otherwise than by their own `kernel` as it stands."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import ModuleType

from ..devices import Array
from ..ir.types import TensorType
from ..ops import factorizations, fourier, searching, solvers
from ..ops.op import Op
from . import machine

_CUSOLVER = {
    *(solvers.solve, solvers.solve_transposed, solvers.triangular_solve),
    *(solvers.inverse, solvers.det, solvers.slogdet, solvers.cofactors),
    *(
        factorizations.cholesky,
        factorizations.eigh,
        factorizations.eigh_any_signs,
        factorizations.svd_any_signs,
        factorizations.eigvalsh,
        factorizations.svdvals,
        factorizations.qr,
        factorizations.svd,
        factorizations.pinv,
    ),
}
_LEAST_FOR_CUSOLVER = 1 << 14  # elements. With fewer, a visit to the host is over sooner.


def _argsort(op: Op, cupy: ModuleType, x: Array, **attrs: object) -> Array:
    """CuPy's radix sort goes by the bits, which puts a NaN with its sign set first."""
    if x.dtype.kind not in "biu":
        x = x if x.dtype.itemsize > 2 else x.astype(cupy.float32)
        x = cupy.where(x != x, x.dtype.type("nan"), x)
    return _kernel(op)(cupy, x, **attrs)


def _irfft(cupy: ModuleType, x: Array, *, axis: int, points: int) -> Array:
    """NumPy ignores the imaginary parts that a real signal cannot have, and cuFFT need not."""
    x = x.copy()
    for frequency in (0,) if points % 2 else (0, points // 2):
        part = x[(slice(None),) * axis + (frequency, ...)].imag
        part[...] = cupy.zeros(part.shape, part.dtype)
    return _kernel(fourier.irfft)(cupy, x, axis=axis, points=points)


_REPLACED: dict[Op, Callable[..., Array]] = {
    searching.argsort: partial(_argsort, searching.argsort),
    searching.argsort_part: partial(_argsort, searching.argsort_part),
    fourier.irfft: _irfft,
}


def _kernel(op: Op) -> Callable[..., Array]:
    assert op.kernel is not None
    return op.kernel


def takes(op: Op, types: Sequence[TensorType]) -> bool:
    """A size that only a run can tell counts as large. Such an op runs by itself, and then asks again."""
    if op in _CUSOLVER:
        return type(types[0].size) is not int or types[0].size >= _LEAST_FOR_CUSOLVER
    return op in _REPLACED


def run(op: Op, cupy: ModuleType, arrays: Sequence[Array], attrs: Mapping[str, object]) -> Array:
    if op not in _CUSOLVER:
        return (_REPLACED.get(op) or _kernel(op))(cupy, *arrays, **attrs)
    with machine.current().checking_matrices():
        return _kernel(op)(cupy, *map(cupy.ascontiguousarray, arrays), **attrs)
