"""What a Python variable can hold during capture, besides ordinary objects, tensors and `Sym`s."""

from __future__ import annotations

import collections
import enum
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from oarlock.eager.core.origin import user_location
from oarlock.eager.core.precision import Policy
from oarlock.eager.core.tape import CLEARED
from oarlock.eager.methods.conversion import ElementCount
from oarlock.runtime.devices import Place
from oarlock.runtime.dtypes import DType
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Bool, Int, Shape
from oarlock.runtime.ops.op import Op
from oarlock.runtime.roles import is_library

from ...convert import source
from ...errors import CallOut, CaptureError

# These are not `Exception`s, so that no handler in the user's code takes them for its own.


class Refusal(BaseException):
    def __init__(self, error: CaptureError) -> None:
        self.error = error


class TooLarge(BaseException):
    """A loop has taken the graph past `CaptureHints.most_nodes`. It goes to the caller that has set that limit."""


class Restart(BaseException):
    """The capture has learnt something that it should have known from the start."""


class LeaveToPython(Restart):
    """The graph cannot follow what becomes of the array or the class that the line `site` has made."""

    def __init__(self, site: str) -> None:
        self.site = site


NEEDS_VALUE = "needs a value that is known only when the graph runs"


def refuse(cause: str, way_out: str | None = None, call_out: CallOut | None = None) -> NoReturn:
    error = CaptureError(cause, user_location(), way_out)
    error.call_out = call_out
    raise Refusal(error)


class Marker(enum.Enum):
    UNDEFINED = enum.auto()  # an unbound variable, a missing attribute or key
    DEAD = enum.auto()  # on this path, nothing will read the value
    KEEP = enum.auto()  # an outside slot that this path has not written
    MOVED = enum.auto()  # `(MOVED, key)` among the writes to an outside dict: the key goes to the end


UNDEFINED, DEAD, KEEP = Marker.UNDEFINED, Marker.DEAD, Marker.KEEP


class StandIn:
    """Only converted code may handle it. Anything else would get an answer about the stand-in itself."""

    def _misused(self, *_: object, **__: object) -> NoReturn:
        refuse("a value that is known only when the graph runs reached code that capture does not follow")

    __bool__ = __eq__ = __ne__ = __str__ = __format__ = __iter__ = __len__ = __array__ = _misused
    __hash__ = _misused


class Container:
    """One of the capture's own classes whose instances hold the user's values."""


class Choice(StandIn, Container):
    """One of several values that cannot share a type: `options[tag]`. Whatever uses it branches on the tag."""

    def __init__(self, tag: Int, options: tuple[object, ...]) -> None:
        self.tag, self.options = tag, options

    def is_at(self, index: int) -> Bool:
        return self.tag == index

    def pick(self) -> object:
        """The option, in code that runs under `forking`."""
        for index, option in enumerate(self.options[:-1]):
            if self.is_at(index):
                return option
        return self.options[-1]


class Opaque(StandIn):
    """An object that exists only when the graph runs, such as a formatted number. Using it is a host call."""

    as_method: object = None  # what a call of it means, if it is an attribute that may be data or a method

    def __init__(self, value: Value) -> None:
        self.value = value


class Poison(StandIn):
    """What paths that cannot be joined leave behind. It is an error only if it is used."""

    def __init__(self, cause: str) -> None:
        self.cause = cause

    def _misused(self, *_: object, **__: object) -> NoReturn:
        refuse(self.cause)


class SymbolicArray(StandIn):
    """A NumPy array whose values only a run has: see `python/arrays.py`. `content` is a tensor, or its scalars."""

    def __init__(self, shape: Shape, scalar_type: type, content: Any, site: str) -> None:
        self.shape, self.scalar_type, self.content, self.site = shape, scalar_type, content, site

    def leave_to_numpy(self, *_: object, **__: object) -> NoReturn:
        raise LeaveToPython(self.site)

    __bool__ = __eq__ = __ne__ = __str__ = __format__ = __iter__ = __len__ = __array__ = leave_to_numpy
    __hash__ = __repr__ = _misused = leave_to_numpy


@dataclass
class Indexed(Container):
    """A range, or a view of a sequence, whose length is symbolic."""

    length: Any
    get: Callable[[Any], Any]
    is_iterator: bool = False  # it stands for a `zip` or the like, which gives its items once
    is_spent: bool = False
    length_now: Callable[[], Any] | None = None  # if it goes through a list, which a loop may change

    def current_length(self) -> Any:
        return self.length if self.length_now is None else self.length_now()


_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9
# The type of each view of a dict, and the method that makes it.
DICT_VIEWS = {
    type(getattr(kind(), name)()): name
    for kind in (dict, collections.OrderedDict)
    for name in ("keys", "values", "items")
}
NUMBERS = (int, float, bool)
# Equal ones are interchangeable.
PLAIN = (type(None), str, bytes, complex, range, type(...), type(NotImplemented), *NUMBERS)
_EQUATABLE = (np.generic, np.dtype, Place, frozenset, ElementCount)
# Known by their identity, and treated as never changing.
_FIXED = (
    type, enum.Enum, types.ModuleType, types.CodeType, DType, Op, Policy, type(CLEARED), np.ufunc,
    types.GenericAlias, types.UnionType, types.MethodDescriptorType, types.WrapperDescriptorType,
    types.MemberDescriptorType, types.GetSetDescriptorType, types.ClassMethodDescriptorType, property, staticmethod,
    classmethod,
)  # fmt: skip


class _Nature(NamedTuple):
    kind: type
    is_plain: bool
    is_fixed: bool


_natures: dict[int, _Nature] = {}  # of the classes that last for good, by their ids


def _nature(kind: type) -> _Nature:
    is_known = (
        kind is object
        or issubclass(kind, _FIXED)
        or kind.__module__ in ("typing", "re", "numpy._core.multiarray")
    )
    nature = _Nature(kind, kind in PLAIN or issubclass(kind, _EQUATABLE), is_known)
    if is_built_in(kind) or is_library(kind.__module__):
        _natures[id(kind)] = nature
    return nature


def is_plain(value: object) -> bool:
    return (_natures.get(id(type(value))) or _nature(type(value))).is_plain


def is_fixed(value: Any) -> bool:
    kind = type(value)
    if kind is types.BuiltinFunctionType:
        return value.__self__ is None or isinstance(value.__self__, type | types.ModuleType)
    return (_natures.get(id(kind)) or _nature(kind)).is_fixed


def is_built_in(kind: type) -> bool:
    """Whether C code defines this class."""
    return bool(kind.__flags__ & _IMMUTABLE_TYPE) or not kind.__flags__ & _HEAP_TYPE


def is_constant(value: object) -> bool:
    return is_plain(value) or is_fixed(value)


def holds_objects(value: object) -> bool:
    """Whether it is no constant, or is a tuple or a frozenset that holds such a thing."""
    return any(map(holds_objects, value)) if isinstance(value, tuple | frozenset) else not is_constant(value)


def fingerprint(value: object) -> object:
    """Equal for two plain values only if they are of one type and cannot be told apart."""
    return type(value), repr(value)


def is_made_inside(function: types.FunctionType) -> bool:
    """Whether converted code defined this function."""
    return source.is_nested(function.__code__)
