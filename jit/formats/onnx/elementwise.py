"""Elementwise arithmetic, comparisons, bit operations and casts."""

from __future__ import annotations

from collections.abc import Callable

from onnx import TensorProto

from oarlock.eager import Tensor
from oarlock.eager.core.arrays import value_in
from oarlock.runtime.dtypes import DType, bool_, float32, int64
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import arithmetic

from ..lowering.elementwise import choose, fail_if_any
from ..lowering.table import Conversion, as_dtype, same_as, unchanged
from .writer import Writer, converts, element_type, table


def _bitwise(logical: str) -> Conversion:
    def convert(g: Writer, out: TensorType, *operands: Tensor) -> Tensor:
        if out.dtype is bool_:
            return g.op(logical, out, *operands)
        g.require_opset(18)
        return g.op(f"Bitwise{logical}", out, *operands)

    return convert


table(
    {
        "add": same_as("Add"),
        "subtract": same_as("Sub"),
        "multiply": same_as("Mul"),
        "divide": same_as("Div"),
        "negative": same_as("Neg"),
        "sqrt": same_as("Sqrt"),
        "abs": same_as("Abs"),
        "floor": same_as("Floor"),
        "ceil": same_as("Ceil"),
        "rint": same_as("Round"),
        "maximum": same_as("Max"),
        "minimum": same_as("Min"),
        "equal": same_as("Equal"),
        "less": same_as("Less"),
        "less_equal": same_as("LessOrEqual"),
    }
)
table({f"bitwise_{name.lower()}": _bitwise(name) for name in ("And", "Or", "Xor", "Not")}, widen=unchanged)
table({"where": same_as("Where")}, data=(1, 2))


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
    floored = choose(y == 0, x / y, quotient - as_dtype(overshoots, out.dtype))
    return floored, choose(overshoots, rest + y, rest)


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
