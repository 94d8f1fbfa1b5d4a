"""Conversions between float32 registers and the bits of float16 and bfloat16, which are held as int16.

They round to nearest even, and keep infinities, NaNs and subnormals. Where the processor has no instruction that does
all that, they are integer arithmetic: LLVM would call a library that the process may not have.
"""

from __future__ import annotations

from ..dtypes import float32, float64, int16, int32
from ..plan.registers import Arithmetic, R

_REBIAS = (127 - 15) << 23  # between the exponents of float32 and float16
_INFINITY = 0x7F800000


def from_bfloat16(bits: R) -> R:
    return (bits.to(int32) << 16).bits_as(float32)


def round_to_bfloat16(b: Arithmetic[R], x: R) -> R:
    """The nearest bfloat16, as a float32. x86's own instruction flushes subnormals to zero."""
    word = x.bits_as(int32)
    rounded = word + 0x7FFF + (word.shift_unsigned(16) & 1)
    return (b.select(x.differs(x), 0x7FC00000, rounded) & -0x10000).bits_as(float32)


def bfloat16_bits(rounded: R) -> R:
    return rounded.bits_as(int32).shift_unsigned(16).to(int16)


def from_float16(b: Arithmetic[R], bits: R) -> R:
    word = bits.to(int32)
    size = word & 0x7FFF
    subnormal = (size.to(float32) * 2.0**-24).bits_as(int32)
    normal = b.select(size < 0x7C00, (size << 13) + _REBIAS, (size << 13) | _INFINITY)
    return (b.select(size < 0x400, subnormal, normal) | (word & -0x80000000)).bits_as(float32)


def float16_bits(b: Arithmetic[R], x: R) -> R:
    size = b.intrinsic("fabs", x)
    word = size.bits_as(int32)
    subnormal = (size + 0.5).bits_as(int32) - 0x3F000000  # the last place of 0.5 is float16's least number
    normal = (word - _REBIAS + 0xFFF + (word.shift_unsigned(13) & 1)).shift_unsigned(13)
    bits = b.select(size < 2.0**-14, subnormal, b.select(size < 65520.0, normal, 0x7C00))
    return (b.select(x.differs(x), 0x7E00, bits) | (x.bits_as(int32).shift_unsigned(16) & 0x8000)).to(int16)


def round_to_odd(b: Arithmetic[R], x: R) -> R:
    """A float64 as a float32 whose last bit is set if it is inexact. Rounding that again is as good as rounding `x`."""
    nearest = x.to(float32)
    word, back = nearest.bits_as(int32), nearest.to(float64)
    truncated = b.select(b.intrinsic("fabs", x) < b.intrinsic("fabs", back), word - 1, word)
    return b.select(back.equals(x), word, truncated | 1).bits_as(float32)
