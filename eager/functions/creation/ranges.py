"""Evenly spaced values. Each element is computed from its position in float64, so errors do not build up."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from oarlock.runtime.dtypes import DTypeLike, float64, int64
from oarlock.runtime.ir.symbolic import convert, greatest, require
from oarlock.runtime.ops.arithmetic import add, cast, equal, multiply, where
from oarlock.runtime.ops.elementary import power
from oarlock.runtime.ops.sources import iota

from ...core.dispatch import apply, scalar
from .arguments import PlaceLike, as_number, as_size, deliver, dtype_or_default

if TYPE_CHECKING:
    from ...tensor import Tensor


def _progression(start: Any, step: Any, count: Any, whole: bool) -> Tensor:
    positions = apply(iota, shape=(count,))
    if not whole:
        positions = cast(positions, dtype=float64)
    return add(multiply(positions, scalar(step, positions.dtype)), scalar(start, positions.dtype))


def _as_float32(number: Any) -> Any:
    """Rounds to 24 bits by Veltkamp's splitting, which also works on a symbolic number."""
    spread = number * (2.0**29 + 1)
    return spread - (spread - number)


def arange(
    start: Any = 0,
    end: Any = None,
    step: Any = 1,
    dtype: DTypeLike | None = None,
    *,
    out: Tensor | None = None,
    device: PlaceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
    name: str | None = None,
) -> Tensor:
    """The values from `start` up to but not including `end`, `step` apart. `arange(n)` starts at 0."""
    bounds = [as_number("arange", n) for n in ((0, start, step) if end is None else (start, end, step))]
    whole = all(isinstance(n, int) for n in bounds)
    target = int64 if dtype is None and whole else dtype_or_default(dtype)
    whole = whole or target.is_integer
    start, end, step = (convert(n, int if whole else float) for n in bounds)
    require(
        step != 0, lambda: ValueError(f"arange: the step must not be 0 in {target.label}"), standalone=True
    )
    if whole:
        count = -((start - end) // step)
    else:
        rounded = _as_float32 if target.label == "float32" else lambda n: n  # Paddle counts in the dtype
        steps = rounded(rounded(rounded(end) - rounded(start)) / rounded(step))
        require(
            abs(steps) < math.inf, lambda: ValueError("arange: the bounds must be finite"), standalone=True
        )
        count = math.ceil(steps)
    result = _progression(start, step, greatest(count, 0), whole)
    result = result if result.dtype is target else cast(result, dtype=target)
    return deliver("arange", result, out, device, requires_grad, pin_memory)


def closed_range(
    start: float | Tensor = 0,
    end: float | Tensor | None = None,
    step: float | Tensor = 1,
    dtype: DTypeLike | None = None,
    *,
    out: Tensor | None = None,
    device: PlaceLike = None,
    requires_grad: bool = False,
    name: str | None = None,
) -> Tensor:
    """`arange` that includes `end` if a step meets it. By default the dtype is the default floating-point one."""
    target = dtype_or_default(dtype)
    bounds = [as_number("range", n) for n in ((0, start, step) if end is None else (start, end, step))]
    first, last, stride = (convert(n, int if target.is_integer else float) for n in bounds)
    error = lambda: ValueError(f"range: steps of {stride} do not lead from {first} to {last}")
    require(
        (stride != 0) & ((last - first) * stride >= 0) & (abs(last - first) < math.inf),
        error,
        standalone=True,
    )
    count = ((last - first) // stride if target.is_integer else math.floor((last - first) / stride)) + 1
    result = cast(_progression(first, stride, count, target.is_integer), dtype=target)
    return deliver("range", result, out, device, requires_grad)


def linspace(
    start: Any,
    stop: Any,
    num: Any,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    out: Tensor | None = None,
    device: PlaceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`, both included."""
    first, last = (convert(as_number("linspace", n), float) for n in (start, stop))
    count = as_size("linspace", num)
    require(count >= 0, lambda: ValueError("linspace: num must not be negative"), standalone=True)
    gaps = greatest(count - 1, 1)
    values = _progression(first, (last - first) / gaps, count, whole=False)
    values = where(equal(apply(iota, shape=(count,)), scalar(gaps, int64)), scalar(last, float64), values)
    return deliver("linspace", cast(values, dtype=dtype_or_default(dtype)), out, device, requires_grad)


def logspace(
    start: float | Tensor,
    stop: float | Tensor,
    num: int | Tensor,
    base: float | Tensor = 10.0,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """`base` to the powers `linspace(start, stop, num)`."""
    powers = power(scalar(as_number("logspace", base), float64), linspace(start, stop, num, float64))
    return deliver("logspace", cast(powers, dtype=dtype_or_default(dtype)))


def eye(
    num_rows: Any,
    num_columns: Any = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    out: Tensor | None = None,
    device: PlaceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A matrix with ones on its diagonal and zeros elsewhere."""
    rows = as_size("eye", num_rows)
    columns = rows if num_columns is None else as_size("eye", num_columns)
    error = lambda: ValueError("eye: the numbers of rows and columns must not be negative")
    require((rows >= 0) & (columns >= 0), error, standalone=True)
    diagonal = equal(apply(iota, shape=(rows, 1)), apply(iota, shape=(columns,)))
    return deliver(
        "eye", cast(diagonal, dtype=dtype_or_default(dtype)), out, device, requires_grad, pin_memory
    )
