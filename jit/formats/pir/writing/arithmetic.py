"""Elementwise ops, reductions, scans, sorting, products and transforms."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from oarlock.eager import Tensor
from oarlock.eager.core.arrays import value_in
from oarlock.eager.core.dispatch import apply_all, wrap
from oarlock.runtime.dtypes import DType, bool_, float32, int64, real_dtype
from oarlock.runtime.ir.graph import Node, Value
from oarlock.runtime.ir.symbolic import Size, Sym
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import arithmetic, factorizations, fourier, searching
from oarlock.runtime.ops.movement import Span, concat, expand, reshape
from oarlock.runtime.ops.products import swap_last
from oarlock.runtime.ops.reductions import Axes

from ...lowering.elementwise import choose
from ...lowering.movement import axis_window
from ...lowering.table import Conversion, as_dtype, same_as, unchanged
from ...lowering.target import Unsupported
from .records import Wide
from .writer import CONVERSIONS, Writer, converts, for_moving, table

_SAME_NAMES = """abs acos acosh asin asinh atan atanh ceil cos cosh erf erfinv exp expm1 floor imag lgamma log log10
log1p log2 sigmoid sin sinh sqrt tan tanh add subtract multiply divide floor_divide remainder maximum minimum equal
not_equal less_equal complex inverse det slogdet solve"""
_OTHER_NAMES = {"conjugate": "conj", "less": "less_than", "power": "elementwise_pow"}


def _with(name: str, **fixed: object) -> Conversion:
    """Paddle's op with the same operands and attributes, and these besides."""
    return lambda g, out, *operands, **attrs: g.op(name, out, *operands, **attrs, **fixed)


def _broadcasting(name: str, **attrs: object) -> Conversion:
    """For an op whose operands Paddle does not broadcast."""
    return lambda g, out, *operands: g.op(name, out, *(expand(x, shape=out.shape) for x in operands), **attrs)


def _bitwise(name: str) -> Conversion:
    return lambda g, out, *given: g.op(
        f"{'logical' if out.dtype is bool_ else 'bitwise'}_{name}", out, *given
    )


def _shift_right_unsigned(g: Writer, out: TensorType, x: Tensor, count: Tensor) -> Tensor:
    """The arithmetic shift, without the copies of the sign."""
    width, ones = 8 * out.dtype.itemsize, arithmetic.scalar(x, -1)
    kept = (x >> count) & ~(ones << (width - count))
    return choose((count < 0) | (count >= width), 0, choose(count == 0, x, kept))


table(
    {name: same_as(name) for name in _SAME_NAMES.split()} | {k: same_as(v) for k, v in _OTHER_NAMES.items()}
)
table(
    {
        "negative": lambda g, out, x: x * -1,
        "relu": lambda g, out, x: (
            g.op("relu", out, x) if out.dtype.is_floating_point else choose(x < 0, 0, x)
        ),
        "rint": _with("round", decimals=0),
        "gelu": _with("gelu", approximate=False),
        "gelu_tanh": _with("gelu", approximate=True),
        "atan2": _broadcasting("atan2"),
        "polygamma": lambda g, out, x, *, order: (
            g.op("polygamma", out, x, n=order) if order else g.op("digamma", out, x)
        ),
        "softmax": _with("softmax"),
        "log_softmax": _with("log_softmax"),
        "matmul": _with("matmul", transpose_x=False, transpose_y=False),
        "cholesky": _with("cholesky", upper=False),
        "solve_transposed": lambda g, out, a, b: g.op("solve", out, swap_last(a), b),
        "triangular_solve": lambda g, out, a, b, *, upper, unit: g.op(
            "triangular_solve", out, a, b, upper=upper, transpose=False, unitriangular=unit
        ),
    }
)
table({"where": _broadcasting("where")}, data=(1, 2))
# These two only matter to gradients.
table(
    {"tell": lambda g, out, x, _: x, "listen": lambda g, out, x, _: expand(x, shape=out.shape)},
    widen=unchanged,
)
table(
    {
        **{f"bitwise_{name}": _bitwise(name) for name in ("and", "or", "xor", "not")},
        "shift_left": _broadcasting("bitwise_left_shift", is_arithmetic=True),
        "shift_right": _broadcasting("bitwise_right_shift", is_arithmetic=True),
        "shift_right_unsigned": _shift_right_unsigned,
    },
    widen=unchanged,
)


def _bessel(suffix: str) -> Conversion:
    def convert(g: Writer, out: TensorType, x: Tensor, *, order: int) -> Tensor:
        if order > 1:
            raise Unsupported(f"Paddle has no Bessel function of order {order}")
        return g.op(f"i{order}{suffix}", out, x)

    return convert


table({"bessel_i": _bessel(""), "bessel_ie": _bessel("e")})


@converts(arithmetic.cast, widen=unchanged)
def _cast(g: Writer, out: TensorType, x: Tensor, *, dtype: DType) -> Tensor:
    if x.dtype.is_complex and not dtype.is_complex:
        real = g.op("real", TensorType(x._dims, real_dtype(x.dtype)), x)
        return x != 0 if dtype is bool_ else as_dtype(real, dtype)
    if x.dtype.is_half and dtype is not float32:
        return as_dtype(as_dtype(x, float32), dtype)
    return x if x.dtype is dtype else g.op("cast", out, x, dtype=dtype)


def _reduction(name: str, **attrs: object) -> Conversion:
    def convert(g: Writer, out: TensorType, x: Tensor, *, axes: Axes, keep: bool) -> Tensor:
        if axes[0] == axes[1]:
            return x
        widened = {"dtype": out.dtype} if name == "sum" else {}  # else Paddle sums int32 in int64
        return g.op(name, out, x, g.vector(range(*axes)), keepdim=keep, **attrs, **widened)

    return convert


table(
    {name: _reduction(name) for name in ("sum", "max", "min")}
    | {"prod": _reduction("prod", reduce_all=False)}
)


def _scan(forwards: Callable[[Writer, Tensor, int], Tensor]) -> Conversion:
    def convert(g: Writer, out: TensorType, x: Tensor, *, axis: int, reverse: bool) -> Tensor:
        turned = lambda x: (
            axis_window(x, axis, Span(out.shape[axis] - 1, out.shape[axis], -1)) if reverse else x
        )
        return turned(forwards(g, turned(x), axis))

    return convert


def _running(name: str) -> Callable[[Writer, Tensor, int], Tensor]:
    kinds = lambda x: [value_in(x).type, TensorType(x._dims, int64)]
    return lambda g, x, axis: wrap(g.node(name, kinds(x), x, axis=axis, dtype=int64)[0])


_PLAIN = {"exclusive": False, "reverse": False}
table(
    {
        "cumsum": _scan(lambda g, x, axis: g.op("cumsum", x, x, axis, flatten=False, **_PLAIN)),
        "cumprod": _scan(lambda g, x, axis: g.op("cumprod", x, x, dim=axis, **_PLAIN)),
        "logcumsumexp": _scan(
            lambda g, x, axis: g.op("logcumsumexp", x, x, axis=axis, flatten=False, **_PLAIN)
        ),
        "cummax": _scan(_running("cummax")),
        "cummin": _scan(_running("cummin")),
    }
)


@converts(searching.argsort)
def _argsort(g: Writer, out: TensorType, x: Tensor, *, axis: int, descending: bool) -> Tensor:
    return wrap(
        g.node("argsort", [value_in(x).type, out], x, axis=axis, descending=descending, stable=True)[1]
    )


@converts(searching.nonzero, widen=for_moving)
def _nonzero(g: Writer, out: TensorType, mask: Tensor) -> Tensor:
    flat = reshape(mask, shape=(value_in(mask).tensor_type.size,))
    return g.op(
        "flatten", out, g.op("nonzero", TensorType((None, 1), int64), flat), start_axis=0, stop_axis=1
    )


@converts(searching.searchsorted)
def _searchsorted(g: Writer, out: TensorType, rows: Tensor, values: Tensor, *, right: bool) -> Tensor:
    return g.op("searchsorted", out, rows, values, out_int32=False, right=right)


def _irfft(g: Writer, out: TensorType, x: Tensor, *, axis: int, points: Size) -> Tensor:
    """Paddle takes a fixed length, or else an even one. So an open one goes through the whole spectrum."""
    if type(points) is not Sym:
        length = Wide(points)
        return g.op(
            "fft_c2r", out, x, axes=Wide([axis]), normalization="forward", forward=False, last_dim_size=length
        )
    count = points - x._dims[axis]
    mirrored = arithmetic.conjugate(axis_window(x, axis, Span(count, count, -1)))
    return as_dtype(fourier.fft(concat(x, mirrored, axis=axis), axis=axis, inverse=True), out.dtype)


table(
    {  # none of ours is scaled
        "fft": lambda g, out, x, *, axis, inverse: g.op(
            "fft_c2c",
            out,
            x,
            axes=Wide([axis]),
            normalization="forward" if inverse else "backward",
            forward=not inverse,
        ),
        "rfft": lambda g, out, x, *, axis: g.op(
            "fft_r2c", out, x, axes=Wide([axis]), normalization="backward", forward=True, onesided=True
        ),
        "irfft": _irfft,
    }
)


def _factors(
    name: str, attrs: Callable[[bool], dict[str, object]]
) -> Callable[[Writer, Node], Sequence[Value]]:
    """`attrs` are Paddle's, from whether the factors are to be complete."""
    kinds = lambda node: [value.type for value in node.results]
    return lambda g, node: g.node(
        name, kinds(node), *node.inputs, blocks=(), **attrs(node.attrs.get("complete", False))
    )


_eigh = _factors("eigh", lambda _: {"UPLO": "L"})
_svd = _factors("svd", lambda complete: {"full_matrices": complete})
CONVERSIONS.update(
    {
        factorizations.eigh: _eigh,
        factorizations.eigh_any_signs: _eigh,
        factorizations.svd: _svd,
        factorizations.svd_any_signs: _svd,
        factorizations.qr: _factors("qr", lambda complete: {"mode": "complete" if complete else "reduced"}),
    }
)
table(
    {
        "eigvalsh": lambda g, out, x: apply_all(factorizations.eigh_any_signs, x)[0],
        "svdvals": lambda g, out, x: apply_all(factorizations.svd_any_signs, x)[1],
    }
)
