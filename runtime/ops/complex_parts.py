"""Taking complex numbers apart and putting them together. The real part is a cast."""

from __future__ import annotations

from types import ModuleType

from ..devices import Array
from ..dtypes import complex_dtype, float32, float64, real_dtype
from ..plan.complex_formulas import Pair
from .arithmetic import cast, scalar
from .elementwise import COMPLEX, binary, unary
from .op import Op


def _join(xp: ModuleType, x: Array, y: Array) -> Array:
    out = xp.empty(xp.broadcast_shapes(x.shape, y.shape), xp.result_type(x.dtype, xp.complex64))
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
    ("float32 or float64", lambda dtype: dtype in (float32, float64)),
    result=complex_dtype,
    kernel=_join,
    emit_complex=lambda b, x, y: Pair(x, y),
    portable=True,
    vjp=(lambda grad: cast(grad, dtype=real_dtype(grad.dtype)), lambda grad: imag(grad)),
    holomorphic=False,
)
