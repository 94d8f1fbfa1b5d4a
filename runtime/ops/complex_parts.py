"""Taking complex numbers apart and putting them together. The real part is a cast.

The `_view` ops are for users, who may write through them. Graphs compute with what those expand to.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np

from ..devices import Array
from ..dtypes import complex_dtype, real_dtype
from ..ir.symbolic import require
from ..ir.types import TensorType, shape_text
from ..plan.complex_formulas import Pair
from .arithmetic import cast, scalar
from .elementwise import COMPLEX, binary, common_dtype, unary
from .matrices import WIDE_REALS
from .movement import concat, reshape, whole, window
from .op import Batching, Op, OperandT
from .samples import Sample, mixed


def _join(xp: ModuleType, x: Array, y: Array) -> Array:
    shape = x.shape if x.shape == y.shape else xp.broadcast_shapes(x.shape, y.shape)
    out = xp.empty(shape, xp.result_type(x.dtype, xp.complex64))
    out.real, out.imag = x, y  # `x + 1j * y` would turn an infinite part into NaN
    return out


imag = unary(
    "imag",
    COMPLEX,
    result=real_dtype,
    kernel=lambda xp, x: x.imag.copy(),
    emit_complex=lambda b, x: x.imag,
    portable=True,
    vjp=lambda grad: join(scalar(grad, 0), grad),
    holomorphic=False,
)
join: Op = binary(
    "complex",
    WIDE_REALS,
    result=complex_dtype,
    kernel=_join,
    emit_complex=lambda b, x, y: Pair(x, y),
    portable=True,
    vjp=(lambda grad: _real(grad), lambda grad: imag(grad)),
    holomorphic=False,
)


def _real(x: OperandT) -> OperandT:
    return cast(x, dtype=real_dtype(x.dtype))


def _pairs(x: OperandT) -> OperandT:
    return concat(*(reshape(part, shape=(*x._dims, 1)) for part in (_real(x), imag(x))), axis=len(x._dims))


def from_pairs(x: OperandT) -> OperandT:
    """Complex numbers from a last axis of two."""
    return join(*(window(x, window=(*whole(x._dims[:-1]), at)) for at in (0, 1)))


def _view(name: str, last_axes: tuple[int, ...], **record: Any) -> Op:
    return Op(
        name,
        infer=lambda x: TensorType((*x.shape, *last_axes), real_dtype(common_dtype(name, COMPLEX, x))),
        shares=True,
        portable=True,
        linear=True,
        batch=Batching.EXPANDED,
        samples=[Sample(mixed(2, 3)), Sample(mixed()), Sample(mixed(0, 4))],
        **record,
    )


real_view = _view(
    "real_view",
    (),
    kernel=lambda xp, x: x.real,
    expand=_real,
    vjp=lambda grad, x_dtype: cast(grad, dtype=x_dtype),
)
imag_view = _view(
    "imag_view", (), kernel=lambda xp, x: x.imag, expand=imag, vjp=lambda grad: join(scalar(grad, 0), grad)
)
pairs_view = _view(
    "pairs_view",
    (2,),
    kernel=lambda xp, x: x[..., None].view(x.real.dtype),
    expand=_pairs,
    vjp=lambda grad: from_pairs(grad),
)


def _infer_complex_view(x: TensorType) -> TensorType:
    error = lambda: ValueError(f"as_complex needs a last axis of size 2, not the shape {shape_text(x.shape)}")
    require(x.rank > 0 and x.shape[-1] == 2, error)
    return TensorType(x.shape[:-1], complex_dtype(common_dtype("as_complex", WIDE_REALS, x)))


def _complex_view(xp: ModuleType, x: Array) -> Array:
    pairs: Any = (x if x.flags.c_contiguous else x.copy()).reshape((x.size,))
    if xp is not np and pairs.data.ptr % (2 * x.dtype.itemsize):
        raise ValueError("as_complex: on a GPU, a view must start at an even element of its base; clone() it")
    return pairs.view(xp.result_type(x.dtype, xp.complex64)).reshape(x.shape[:-1])


complex_view = Op(
    "complex_view",
    infer=_infer_complex_view,
    kernel=_complex_view,
    expand=from_pairs,
    vjp=lambda grad: pairs_view(grad),
    shares=True,
    portable=True,
    linear=True,
    batch=Batching.EXPANDED,
    samples=[Sample(mixed(3, 2)), Sample(mixed(2)), Sample(mixed(0, 2))],
)
VIEWS = (real_view, imag_view, pairs_view, complex_view)
