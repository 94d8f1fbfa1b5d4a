"""Ops that make a tensor out of nothing, and the hash behind random numbers."""

from __future__ import annotations

from types import ModuleType

import numpy as np

from ..devices import Array
from ..dtypes import FROM_NUMPY, DType, float32, int64
from ..ir.symbolic import Number, Shape, require
from ..ir.types import TensorType, shape_text
from ..memory import aligned_copy
from ..plan.loops import Fused
from ..plan.plan import Plan
from ..plan.registers import Emitter, R
from ..plan.views import View
from .elementwise import binary
from .op import Op
from .samples import Sample


def checked_shape(name: str, shape: Shape) -> Shape:
    for size in shape:
        require(size >= 0, lambda: ValueError(f"{name}: the shape {shape_text(shape)} has a negative size"))
    return shape


def _full(xp: ModuleType, *, shape: Shape, value: Number, dtype: DType) -> Array:
    out = xp.empty(shape, dtype.numpy)
    out[...] = xp.asarray(value).astype(dtype.numpy)
    return out


full = Op(
    "full",  # `value` is a Python number, plain or symbolic, and whole if the dtype is
    infer=lambda *, shape, value, dtype: TensorType(checked_shape("full", shape), dtype),
    kernel=_full,
    plan=lambda plan, out, *, shape, value, dtype: plan.fill(out, value),
    portable=True,
    checked=True,
    samples=[Sample(shape=(2, 3), value=0.1, dtype=float32), Sample(shape=(), value=-7, dtype=int64)],
)


def _plan_iota(plan: Plan, out: View, **_: object) -> None:
    fused = Fused(out.shape)
    fused.stores.append((fused.position(), out))
    plan.loop(fused)


iota = Op(
    "iota",  # numbers the elements in row-major order
    infer=lambda *, shape: TensorType(checked_shape("iota", shape), int64),
    kernel=lambda xp, *, shape: xp.arange(np.prod(shape, dtype=object), dtype=xp.int64).reshape(shape),
    plan=_plan_iota,
    portable=True,
    samples=[Sample(shape=(19,)), Sample(shape=(2, 3)), Sample(shape=(0,))],
)

constant = Op(
    "constant",
    infer=lambda *, value: TensorType(value.shape, FROM_NUMPY[value.dtype]),
    kernel=lambda xp, *, value: aligned_copy(value) if xp is np else xp.array(value),
    view=lambda **_: None,  # native code reads the array where it lies
    checked=True,
    samples=[Sample(value=np.arange(6.0).reshape(2, 3))],
)


def _random_bits(b: Emitter[R], key: R, counter: R) -> R:
    """Output number `counter` of the SplitMix64 stream that starts at `key`."""
    z = key + (counter + 1) * 0x9E3779B97F4A7C15
    z = (z ^ z.shift_unsigned(30)) * 0xBF58476D1CE4E5B9
    z = (z ^ z.shift_unsigned(27)) * 0x94D049BB133111EB
    return z ^ z.shift_unsigned(31)


random_bits = binary("random_bits", ("int64", lambda dtype: dtype is int64), emit=_random_bits, cost=16)
