"""Reads the attributes of an op, each by its kind. What an op's own shape rule checks is left to it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from oarlock.eager.serialization.files import Malformed
from oarlock.runtime.dtypes import DType
from oarlock.runtime.ir.symbolic import Number, Shape, Size, Sym, kind_of
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops.movement import Span, Window
from oarlock.runtime.plan.patches import Geometry
from oarlock.runtime.plan.windows import Windows

from . import fields
from .vocabulary import MOST_AXES, MOST_BITS, MOST_ELEMENTS, MOST_STRIDE, signature

N = TypeVar("N", bound=Number)

_MOST_TERMS = 64
# The operands whose rank a shape rule takes for granted.
_RANKS = {"within": {1: 0, 2: 0}, "row_order": {0: 2}}


def bounded(number: N) -> N:
    """Numbers are folded as they are read, so a few nodes could otherwise make one fill the memory."""
    weights = number.terms.values() if isinstance(number, Sym) else [number]
    if any(type(weight) is int and weight.bit_length() > MOST_BITS for weight in weights):
        raise Malformed(f"an integer has more than {MOST_BITS} bits")
    return number


class Attributes:
    """`number_of(id)` gives the number that a value of the graph is."""

    def __init__(self, number_of: Callable[[object], Number], arrays: Mapping[str, np.ndarray]) -> None:
        self.number_of, self.arrays = number_of, arrays
        self.operands: Sequence[TensorType] = ()

    def of(self, name: str, operands: Sequence[TensorType], data: object) -> dict[str, object]:
        form = signature(name)
        if form is None:
            raise Malformed("this oarlock has no such op; a newer one may")
        count, kinds = form
        if len(operands) != (max(len(operands), 1) if count is None else count):
            raise Malformed(f"it has {len(operands)} operands")
        given = fields.of_kind(data, dict)
        if given.keys() != kinds.keys():
            raise fields.wrong(list(given), f"the attributes {list(kinds)}")
        for at, rank in _RANKS.get(name, {}).items():
            if operands[at].rank != rank:
                raise Malformed(f"operand {at} must have {rank} axes, but is {operands[at]}")
        self.operands = operands
        attrs = {key: getattr(self, kind)(given[key]) for key, kind in kinds.items()}
        if name == "full":
            _check_fill(attrs["value"], attrs["dtype"])
        return attrs

    def number(self, data: object) -> Number | complex:
        if type(data) is dict and "value" in data:
            return self.number_of(data["value"])
        if type(data) is dict and "complex" in data:
            return complex(
                *(fields.of_kind(fields.number(x), float) for x in fields.items(data["complex"], 2))
            )
        if type(data) is not dict or "sum" not in data:
            return fields.number(data)
        total: Size = 0
        for term in fields.items(data["sum"], most=_MOST_TERMS):
            weight, *ids = fields.items(term, most=_MOST_TERMS) or [None]
            factors = [self._whole(self.number_of(id)) for id in ids]
            total = total + math.prod(factors, start=self._whole(fields.number(weight)))
        return bounded(total)

    @staticmethod
    def _whole(number: object) -> Size:
        if not isinstance(number, int | Sym) or kind_of(number) is not int:
            raise Malformed(f"a {kind_of(number).__name__} stands where an integer is expected")
        return number

    def size(self, data: object) -> Size:
        size = self._whole(self.number(data))
        return size if type(size) is Sym else fields.integer(size, -MOST_ELEMENTS, MOST_ELEMENTS)

    def shape(self, data: object) -> Shape:
        return tuple(map(self.size, fields.items(data, most=MOST_AXES)))

    def flag(self, data: object) -> bool:
        return fields.of_kind(data, bool)

    def text(self, data: object) -> str:
        return fields.of_kind(data, str)

    def dtype(self, data: object) -> DType:
        return fields.dtype(data)

    def integer(self, data: object) -> int:
        return fields.integer(data)

    def integers(self, data: object) -> tuple[int, ...]:
        return tuple(map(fields.integer, fields.items(data, most=MOST_AXES)))

    def real(self, data: object) -> Number | complex:
        number = self.number(data)
        if kind_of(number) not in (int, float):
            raise fields.wrong(data, "a real number")
        return number

    def axis(self, data: object) -> int:
        return fields.integer(data, 0, self.operands[0].rank - 1)

    def axes(self, data: object) -> tuple[int, ...]:
        return self.integers(fields.items(data, 2))

    def array(self, data: object) -> np.ndarray:
        array = self.arrays[fields.one_of(data, self.arrays, "the name of a tensor in the file")]
        fields.dtype(array.dtype.name)
        return array

    def window(self, data: object) -> Window:
        entries = fields.items(data, most=MOST_AXES)
        return tuple(
            Span(*self.shape(fields.items(e, 3))) if type(e) is list else self.size(e) for e in entries
        )

    def geometry(self, data: object) -> Geometry:
        stride, padding, dilation, groups, channels_last = fields.items(data, 5)
        steps = lambda data: tuple(fields.integer(n, 1, MOST_STRIDE) for n in self._spatial(data))
        sides = [self.shape(fields.items(pair, 2)) for pair in self._spatial(padding)]
        pairs = tuple((before, after) for before, after in sides)
        return Geometry(
            steps(stride), pairs, steps(dilation), fields.integer(groups, 1), self.flag(channels_last)
        )

    def grid(self, data: object) -> tuple[Windows, ...]:
        return tuple(Windows(*self.shape(fields.items(along, 5))) for along in self._spatial(data))

    def _spatial(self, data: object) -> list[object]:
        """An entry for each spatial axis of the images."""
        if self.operands[0].rank < 3:
            raise Malformed(f"{self.operands[0]} is not a batch of images")
        return fields.items(data, self.operands[0].rank - 2)


def _check_fill(value: object, dtype: DType) -> None:
    is_whole = dtype.is_integer and type(value) is not Sym
    try:
        if (type(value) is complex and not dtype.is_complex) or (
            is_whole and isinstance(value, float) and not math.isfinite(value)
        ):
            raise ValueError
        if type(value) is int:
            with np.errstate(all="ignore"):
                np.asarray(value).astype(dtype.numpy)
    except (ValueError, TypeError, OverflowError):
        raise fields.wrong(value, f"a number that {dtype.label} can hold") from None
