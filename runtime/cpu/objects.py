"""Checks, or fills, many Python objects in one call of a builtin. The code is in `objects.ll`.

Both builtins do only the plain cases. They stop at any other, which the caller does in Python before it goes on.
"""

from __future__ import annotations

import array
import enum
import functools
import string
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib import resources

import numpy as np

from . import compiler
from .support import builtin

_HEAD = object.__basicsize__ // 8  # words
# The places of fields, in words. NumPy's C API fixes those of an array.
_FIELDS = {"class": _HEAD - 1, "items": _HEAD + 1, "data": _HEAD, "rank": _HEAD + 1, "sizes": _HEAD + 2}
_FIELDS |= {"dtype": _HEAD + 5, "flags": _HEAD + 6}
_BYTES_OFFSET = bytes.__basicsize__ - 1
_DENSE_AND_WRITABLE = 0x401


class Step(enum.IntEnum):
    """What `advance` does with a subject, given an operand and a detail."""

    STOP = 0
    BIND = enum.auto()  # stores it in the variable at the place `detail`
    BIND_ITEM = enum.auto()  # the same for `subject[operand]`
    IS = enum.auto()  # the operand, or the object at the address `detail`
    IS_NOT = enum.auto()
    HAS_CLASS = enum.auto()
    HAS_LENGTH = enum.auto()  # `detail`
    LACKS = enum.auto()  # `operand not in subject`
    HAS_FORM = enum.auto()  # `detail` is from `Words.form`
    HAS_KEYS = enum.auto()  # `detail` is from `Words.keys`
    DISTINCT = enum.auto()  # `detail` is from `Words.group`. It has no use for the subject.


@functools.cache
def _library() -> compiler.Library:
    source = string.Template(resources.files(__package__).joinpath("objects.ll").read_text()).substitute(
        _FIELDS | {step.name: step.value for step in Step},
        bytes_offset=_BYTES_OFFSET,
        dense_and_writable=_DENSE_AND_WRITABLE,
    )
    compiler.immortal(library := compiler.load(source, ["advance", "scatter"], {}, level=1))
    return library


@functools.cache
def load(name: str) -> Callable[..., int]:
    """The builtin `advance` or `scatter`."""
    return builtin(name, _library()[name])


def packed(words: Iterable[int]) -> bytes:
    return array.array("q", words).tobytes()


class Words:
    """Gives the words of a builtin's table, and keeps alive the objects that they point to."""

    def __init__(self) -> None:
        self._kept: dict[int, object] = {}
        self._blocks: dict[tuple[int, ...], bytes] = {}

    @staticmethod
    def variable(place: int) -> int:
        return 2 * place + 1

    def constant(self, obj: object) -> int:
        self._kept[id(obj)] = obj
        return id(obj)

    def name(self, attribute: str | None) -> int:
        return 0 if attribute is None else self.constant(sys.intern(attribute))

    def _block(self, *words: int) -> int:
        if words not in self._blocks:
            self._blocks[words] = packed(words)
        return id(self._blocks[words]) + _BYTES_OFFSET

    def form(self, shape: Sequence[int] | None, dtype: np.dtype | None) -> int:
        """Of a plain array, with this very dtype. None stands for any."""
        sizes = (-1,) if shape is None else (len(shape), *shape)
        return self._block(id(np.ndarray), 0 if dtype is None else self.constant(dtype), *sizes)

    def keys(self, keys: Iterable[object]) -> int:
        """Of a plain dict with these very keys, in this order."""
        return self._block(id(dict), *map(self.constant, keys), 0)

    def group(self, operands: Sequence[int], attribute: str | None = None) -> int:
        """These objects, or those of their attributes that are not None."""
        return self._block(self.name(attribute), id(None) if attribute else 0, len(operands), *operands)
