"""Arithmetic, comparisons and reductions as methods and operators."""

from __future__ import annotations

from typing import Any

from oarlock.runtime.ops import arithmetic

from ..functions.operands import binary


class MathMethods:
    def __add__(self: Any, other: Any) -> Any:
        return binary(arithmetic.add, self, other)

    def __sub__(self: Any, other: Any) -> Any:
        return binary(arithmetic.subtract, self, other)

    def __rsub__(self: Any, other: Any) -> Any:
        return binary(arithmetic.subtract, other, self)

    def __mul__(self: Any, other: Any) -> Any:
        return binary(arithmetic.multiply, self, other)

    def __rmul__(self: Any, other: Any) -> Any:
        return binary(arithmetic.multiply, other, self)

    def __truediv__(self: Any, other: Any) -> Any:
        return binary(arithmetic.divide, self, other)

    def __neg__(self: Any) -> Any:
        return arithmetic.negative(self)
