"""Takes values out of JSON data that nobody vouches for."""

from __future__ import annotations

import collections
import reprlib
from collections.abc import Collection
from typing import TypeVar, overload

from oarlock.eager.serialization.files import DTYPES, Malformed
from oarlock.runtime.dtypes import DType, as_dtype

from ..function.structure import Either, Slot
from . import vocabulary

T = TypeVar("T")
_NAMES = {
    int: "an integer",
    bool: "true or false",
    str: "text",
    list: "a list",
    dict: "an object",
    float: "a float",
}


def wrong(data: object, expected: str) -> Malformed:
    return Malformed(f"{reprlib.repr(data)} stands where {expected} is expected")


def of_kind(data: object, kind: type[T]) -> T:
    if type(data) is not kind:
        raise wrong(data, _NAMES[kind])
    return data


@overload
def field(data: object, key: str) -> object: ...
@overload
def field(data: object, key: str, kind: type[T]) -> T: ...
def field(data: object, key: str, kind: type[T] | None = None) -> object:
    entries = of_kind(data, dict)
    if key not in entries:
        raise Malformed(f"the field {key!r} is missing")
    return entries[key] if kind is None else of_kind(entries[key], kind)


def optional(data: object, key: str, default: T) -> T:
    """A field of the kind of its `default`."""
    return of_kind(of_kind(data, dict).get(key, default), type(default))


def items(data: object, count: int | None = None, most: int | None = None) -> list[object]:
    found = of_kind(data, list)
    if count not in (None, len(found)):
        raise wrong(data, f"a list of {count}")
    if most is not None and len(found) > most:
        raise wrong(data, f"a list of at most {most}")
    return found


def integer(data: object, low: int = -vocabulary.MOST_ELEMENTS, high: int = vocabulary.MOST_ELEMENTS) -> int:
    found = of_kind(data, int)
    if not low <= found <= high:
        raise wrong(data, f"an integer from {low} to {high}")
    return found


def one_of(data: object, names: Collection[str], what: str) -> str:
    if type(data) is not str or data not in names:
        raise wrong(data, what)
    return data


def dtype(data: object) -> DType:
    found = as_dtype(one_of(data, DTYPES, "a dtype"))
    return as_dtype(found.numpy)


def number(data: object) -> float:
    if type(data) is dict and "float" in data:
        return float(one_of(data["float"], ("inf", "-inf", "nan"), "inf, -inf or nan"))
    if not isinstance(data, int | float) or (type(data) is int and data.bit_length() > vocabulary.MOST_BITS):
        raise wrong(data, "a number")
    return data


def constant(data: object) -> float | str | None:
    return data if data is None or type(data) is str else number(data)


def tree(data: object, slots: int, depth: int = 0) -> object:
    """Arguments or results, with `Slot`s below `slots`."""
    if depth > vocabulary.MOST_NESTING:
        raise Malformed(f"containers are nested more than {vocabulary.MOST_NESTING} deep")
    parts = lambda data: [tree(item, slots, depth + 1) for item in items(data)]
    if type(data) is list:
        return parts(data)
    if type(data) is not dict or "float" in data:
        return constant(data)
    if "slot" in data:
        return slot(data, slots)
    if "either" in data:
        return Either(slot(field(data, "by"), slots), tuple(parts(data["either"])))
    if "dict" in data:
        pairs = [items(pair, 2) for pair in items(data["dict"])]
        return {constant(key): tree(item, slots, depth + 1) for key, item in pairs}
    found = parts(field(data, "tuple"))
    if "class" not in data:
        return tuple(found)
    names = [of_kind(name, str) for name in items(field(data, "fields"), len(found), 255)]
    try:
        return _named_tuple(field(data, "class", str), names)(*found)
    except (ValueError, SyntaxError) as error:
        raise Malformed(str(error)) from None


def _named_tuple(title: str, names: list[str]) -> type:
    return collections.namedtuple(title, names, rename=True)


def slot(data: object, slots: int) -> Slot:
    return Slot(integer(field(data, "slot"), 0, slots - 1))
