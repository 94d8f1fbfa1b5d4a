"""Elementwise arithmetic, comparisons, bit operations and casts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto

from oarlock.eager import Tensor
from oarlock.eager.core.arrays import value_in
from oarlock.runtime.dtypes import DType, bool_, float32, int64
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import arithmetic, losses, moments, piecewise, reductions, searching, sources
from oarlock.runtime.ops.arithmetic import scalar

from .table import Conversion, as_dtype, converts, same_as, table, unchanged
from .writer import Writer, element_type


def choose(test: Tensor, x: Any, y: Any) -> Tensor:
    """`where`, of which one side may be a number."""
    x = x if isinstance(x, Tensor) else scalar(y, x)
    return arithmetic.where(test, x, y if isinstance(y, Tensor) else scalar(x, y))


def is_nan(g: Writer, x: Tensor) -> Tensor:
    return g.op("IsNaN", TensorType(x._dims, bool_), x)


def fail_if_any(g: Writer, wrong: Tensor, message: str) -> None:
    count = reductions.sum(as_dtype(wrong, float32), axes=(0, wrong.ndim), keep=False)
    g.fail_if(count > 0, message)


def _bitwise(logical: str) -> Conversion:
    def convert(g: Writer, out: TensorType, *operands: Tensor) -> Tensor:
        if out.dtype is bool_:
            return g.op(logical, out, *operands)
        g.require_opset(18)
        return g.op(f"Bitwise{logical}", out, *operands)

    return convert


def _sign_bit(g: Writer, out: TensorType, x: Tensor) -> Tensor:
    """That of a NaN cannot be read, and counts as clear."""
    return (x < 0) | (1 / x < 0)


table(
    {
        "add": same_as("Add"),
        "subtract": same_as("Sub"),
        "multiply": same_as("Mul"),
        "divide": same_as("Div"),
        "negative": same_as("Neg"),
        "sqrt": same_as("Sqrt"),
        "square": lambda g, out, x: x * x,
        "abs": same_as("Abs"),
        "sign": lambda g, out, x: choose(x > 0, scalar(x, 1), choose(x < 0, -1, x)),
        "floor": same_as("Floor"),
        "ceil": same_as("Ceil"),
        "rint": same_as("Round"),
        "trunc": lambda g, out, x: choose(x < 0, arithmetic.ceil(x), arithmetic.floor(x)),
        "maximum": same_as("Max"),
        "minimum": same_as("Min"),
        "equal": same_as("Equal"),
        "not_equal": lambda g, out, x, y: ~(x == y),
        "less": same_as("Less"),
        "less_equal": same_as("LessOrEqual"),
        "clip": lambda g, out, x, low, high: arithmetic.minimum(arithmetic.maximum(x, low), high),
        "signbit": _sign_bit,
        "copysign": lambda g, out, x, y: choose(piecewise.signbit(y), -1, scalar(x, 1)) * abs(x),
    }
)
table({f"bitwise_{name.lower()}": _bitwise(name) for name in ("And", "Or", "Xor", "Not")}, widen=unchanged)
table({"where": same_as("Where")}, data=(1, 2))


@converts(moments.standardize)
def _standardize(
    g: Writer, out: TensorType, x: Tensor, centre: Tensor, scale: Tensor, shift: Tensor
) -> Tensor:
    """Runtimes fold an addition into the convolution before it, but not a subtraction."""
    scaled, fixed = (x + -centre) * scale, g.known(shift)
    return scaled if fixed is not None and fixed.ndim == 0 and fixed == 0 else scaled + shift


@converts(arithmetic.cast, widen=unchanged)
def _cast(g: Writer, out: TensorType, x: Tensor, *, dtype: DType) -> Tensor:
    if x.dtype is dtype:
        return x
    if x.dtype.is_half and dtype is not float32:
        return as_dtype(as_dtype(x, float32), dtype)
    if not (x.dtype.is_floating_point and dtype.is_integer):
        return g.op("Cast", out, x, to=element_type(dtype))
    # ONNX leaves numbers out of range undefined. Here they saturate at int64, NaN gives 0, and then they wrap.
    inside = choose(abs(x) < 2.0**63, x, 0)
    whole = g.op("Cast", TensorType(out.shape, int64), inside, to=element_type(int64))
    return as_dtype(choose(x >= 2.0**63, 2**63 - 1, choose(x <= -(2.0**63), -(2**63), whole)), dtype)


def _float_divmod(g: Writer, out: TensorType, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    rest = g.op("Mod", out, x, y, fmod=1)
    quotient, overshoots = arithmetic.rint((x - rest) / y), (rest != 0) & ((rest < 0) ^ (y < 0))
    return choose(y == 0, x / y, quotient - as_dtype(overshoots, out.dtype)), choose(
        overshoots, rest + y, rest
    )


def _divmod(g: Writer, out: TensorType, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Python's. No `Mul` may follow the `Div`: onnxruntime makes `1 / a * b` into `b / a`, for integers too."""
    if out.dtype.is_floating_point:
        return _float_divmod(g, out, x, y)
    if (fixed := g.known(y)) is not None and (fixed > 0).all():
        rest = g.op("Mod", out, x, y)
        return g.op("Div", out, x, y) - as_dtype((rest != 0) & (x < 0), out.dtype), rest
    fail_if_any(g, y == 0, "integer division by zero")
    safe = choose((y == 0) | (y == -1), 1, y)  # the least integer divided by -1 would trap
    rest = g.op("Mod", out, x, safe)
    quotient = g.op("Div", out, x, safe) - as_dtype((rest != 0) & ((x < 0) ^ (y < 0)), out.dtype)
    return choose(y == -1, -x, quotient), rest


table({"floor_divide": lambda *given: _divmod(*given)[0], "remainder": lambda *given: _divmod(*given)[1]})


def _shifted(g: Writer, x: Tensor, count: Tensor, direction: str) -> Tensor:
    """A logical shift of int64. ONNX shifts only unsigned integers, which exist just for this one node."""
    like = arithmetic.add.infer(value_in(x).tensor_type, value_in(count).tensor_type)
    operands = [g.op("Cast", each, each, to=TensorProto.UINT64) for each in (x, count)]
    return g.op("Cast", like, g.op("BitShift", like, *operands, direction=direction), to=TensorProto.INT64)


def _shift(formula: Callable[[Callable[[Tensor, str], Tensor], Tensor, int], Tensor]) -> Conversion:
    """`formula(shift, x, width)` works in int64. `shift` gives 0 for a count outside the dtype's width."""

    def convert(g: Writer, out: TensorType, x: Tensor, y: Tensor) -> Tensor:
        width, count = 8 * out.dtype.itemsize, as_dtype(y, int64)
        fits = (count >= 0) & (count < width)
        shift = lambda bits, direction: choose(fits, _shifted(g, bits, choose(fits, count, 0), direction), 0)
        return as_dtype(formula(shift, as_dtype(x, int64), width), out.dtype)

    return convert


table(
    {
        "shift_left": _shift(lambda shift, x, width: shift(x, "LEFT")),
        "shift_right": _shift(
            lambda shift, x, width: choose(x < 0, -1 - shift(-1 - x, "RIGHT"), shift(x, "RIGHT"))
        ),
        "shift_right_unsigned": _shift(
            lambda shift, x, width: shift(x % 2**width if width < 64 else x, "RIGHT")
        ),
    },
    widen=unchanged,
)


@converts(sources.random_bits)
def _random_bits(g: Writer, out: TensorType, key: Tensor, counter: Tensor) -> Tensor:
    """SplitMix64, so a draw with a fixed seed gives eager mode's numbers."""
    signed = lambda number: g.constant(np.array(number, np.uint64).view(np.int64))
    mixed = lambda z, count: z ^ _shifted(g, z, scalar(z, count), "RIGHT")
    z = key + (counter + 1) * signed(0x9E3779B97F4A7C15)
    z = mixed(z, 30) * signed(0xBF58476D1CE4E5B9)
    return mixed(mixed(z, 27) * signed(0x94D049BB133111EB), 31)


@converts(losses.within)
def _within(g: Writer, out: TensorType, x: Tensor, low: Tensor, high: Tensor, *, what: str) -> Tensor:
    fail_if_any(g, (x < low) | (x > high), f"{what} are out of range")
    return x


@converts(searching.wrap_index)
def _wrap_index(g: Writer, out: TensorType, index: Tensor, size: Tensor) -> Tensor:
    fail_if_any(g, (index < -size) | (index >= size), "an index is out of range")
    return choose(index < 0, index + size, index)
