"""Complex numbers, which ONNX runtimes lack, as real tensors with a last axis of 2; and Fourier transforms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.core.dispatch import apply, wrap
from oarlock.runtime.dtypes import DType, bool_, float64, real_dtype
from oarlock.runtime.ir.graph import Node, Value
from oarlock.runtime.ir.symbolic import Size, same
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import complex_parts, fourier  # noqa: F401  # they are looked up by name
from oarlock.runtime.ops.arithmetic import maximum, minimum, not_equal, scalar
from oarlock.runtime.ops.elementary import cos, exp, sin
from oarlock.runtime.ops.indexed import take
from oarlock.runtime.ops.movement import Span, concat, expand, inverse_permutation, reshape, transpose
from oarlock.runtime.ops.op import REGISTRY, op_of
from oarlock.runtime.ops.products import matmul
from oarlock.runtime.ops.sources import full, iota

from ..lowering.elementwise import choose
from ..lowering.movement import axis_window
from ..lowering.table import as_dtype
from ..lowering.target import Operand
from .writer import COMPLEX_CONVERSIONS, Writer

Parts = tuple[Tensor, Tensor]  # the real and the imaginary one

# These do to each part what they do to the whole.
_LINEAR = """add add_to_window concat connect copy cumsum detach embed expand negative put reshape subtract sum take
    transfer transpose update where window"""


def as_pairs(array: np.ndarray) -> np.ndarray:
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def _parts(g: Writer, value: Value) -> Any:
    """A real operand stays as it is."""
    kind = value.tensor_type
    if not kind.dtype.is_complex:
        return wrap(value)
    pairs = wrap(g.named(g.name(value), TensorType((*kind.shape, 2), real_dtype(kind.dtype))))
    return tuple(axis_window(pairs, kind.rank, at) for at in (0, 1))


def _paired(parts: Parts, shape: Sequence[Size]) -> Tensor:
    columns = [reshape(expand(part, shape=tuple(shape)), shape=(*shape, 1)) for part in parts]
    return concat(*columns, axis=len(shape))


def _product(multiply: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Parts]:
    def convert(g: Writer, x: Parts, y: Parts) -> Parts:
        return multiply(x[0], y[0]) - multiply(x[1], y[1]), multiply(x[0], y[1]) + multiply(x[1], y[0])

    return convert


_multiply = _product(lambda x, y: x * y)


def _scaled(x: Parts) -> tuple[Tensor, Parts]:
    """A factor, and `x` over it, whose squares neither overflow nor vanish."""
    most = maximum(abs(x[0]), abs(x[1]))
    factor = choose((most > 0) & (most < math.inf), most, 1)
    return factor, (x[0] / factor, x[1] / factor)


def _abs(g: Writer, x: Parts) -> Tensor:
    factor, (real, imag) = _scaled(x)
    return (real * real + imag * imag).sqrt() * factor


def _divide(g: Writer, x: Parts, y: Parts) -> Parts:
    factor, (real, imag) = _scaled(y)
    top, bottom = _multiply(g, x, (real, -imag)), (real * real + imag * imag) * factor
    return top[0] / bottom, top[1] / bottom


def _cast(g: Writer, x: Any, *, dtype: DType) -> Parts | Tensor:
    real, imag = x if type(x) is tuple else (x, scalar(x, 0))
    if dtype is bool_:
        return as_dtype(real, bool_) | as_dtype(imag, bool_)
    if not dtype.is_complex:
        return as_dtype(real, dtype)
    return as_dtype(real, real_dtype(dtype)), as_dtype(imag, real_dtype(dtype))


def _full(g: Writer, *, shape: Sequence[Size], value: Any, dtype: DType) -> Parts:
    numbers = (value.real, value.imag) if isinstance(value, complex) else (value, 0)
    real, imag = (apply(full, shape=(), value=number, dtype=real_dtype(dtype)) for number in numbers)
    return real, imag


def _fft(g: Writer, x: Parts, *, axis: int, inverse: bool = False) -> Parts:
    """Unscaled either way: with its parts swapped before and after, the transform is the inverse one.

    It is taken in float64, as onnxruntime loses digits where the length is no power of two.
    """
    g.require_opset(17)
    perm = (*(at for at in range(x[0].ndim) if at != axis), axis)
    real, imag = (as_dtype(transpose(part, perm=perm), float64) for part in (x[::-1] if inverse else x))
    dims = real._dims
    lines = reshape(_paired((real, imag), dims), shape=(math.prod(dims[:-1]), dims[-1], 2))
    pairs = as_dtype(reshape(g.op("DFT", lines, lines), shape=(*dims, 2)), x[0].dtype)
    real, imag = (
        transpose(axis_window(pairs, len(dims), at), perm=inverse_permutation(perm)) for at in (0, 1)
    )
    return (imag, real) if inverse else (real, imag)


def _rfft(g: Writer, x: Tensor, *, axis: int) -> Parts:
    half = Span(0, x._dims[axis] // 2 + 1)
    real, imag = _fft(g, (x, expand(scalar(x, 0), shape=x._dims)), axis=axis)
    return axis_window(real, axis, half), axis_window(imag, axis, half)


def _irfft(g: Writer, x: Parts, *, axis: int, points: Size) -> Tensor:
    """The missing half of the spectrum is the conjugate of the given one, mirrored."""
    places = iota.like(x[0], shape=(points,))
    mirrored = minimum(places, g.tensor(points) - places)
    real, imag = (take(part, mirrored, axis=axis) for part in x)
    is_mirrored = reshape(not_equal(mirrored, places), shape=(points, *[1] * (real.ndim - axis - 1)))
    return _fft(g, (real, choose(is_mirrored, -imag, imag)), axis=axis, inverse=True)[0]


_FORMULAS: dict[str, Callable[..., Parts | Tensor]] = {
    "abs": _abs,
    "cast": _cast,
    "complex": lambda g, real, imag: (real, imag),
    "conjugate": lambda g, x: (x[0], -x[1]),
    "constant": lambda g, *, value: (g.constant(value.real.copy()), g.constant(value.imag.copy())),
    "divide": _divide,
    "equal": lambda g, x, y: (x[0] == y[0]) & (x[1] == y[1]),
    "exp": lambda g, x: (exp(x[0]) * cos(x[1]), exp(x[0]) * sin(x[1])),
    "fft": _fft,
    "full": _full,
    "imag": lambda g, x: x[1],
    "irfft": _irfft,
    "matmul": _product(matmul),
    "multiply": _multiply,
    "not_equal": lambda g, x, y: (x[0] != y[0]) | (x[1] != y[1]),
    "rfft": _rfft,
    "square": lambda g, x: _multiply(g, x, x),
}


def _convert(g: Writer, node: Node) -> Sequence[Operand]:
    out, operands = node.result.tensor_type, [_parts(g, value) for value in node.inputs]
    if any(same(size, 0) for size in out.shape) and out.dtype.is_complex:
        return [apply(full, shape=(*out.shape, 2), value=0, dtype=real_dtype(out.dtype))]
    if node.op.name in _FORMULAS:
        result = _FORMULAS[node.op.name](g, *operands, **node.attrs)
    else:
        real, imag = (
            apply(op_of(node), *[x[at] if type(x) is tuple else x for x in operands], **node.attrs)
            for at in (0, 1)
        )
        result = real, imag
    return [_paired(result, out.shape) if isinstance(result, tuple) else result]


COMPLEX_CONVERSIONS.update({REGISTRY[name]: _convert for name in (*_FORMULAS, *_LINEAR.split())})
