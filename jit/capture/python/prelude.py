"""Built-in functions and methods written in Python. Capture converts them like the user's code, which is how
they come to work on tensors, and on lists and ranges whose length depends on the data."""

from __future__ import annotations

import collections
import copyreg
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from oarlock.eager.functions.structure import concat
from oarlock.runtime.ir.symbolic import Int

NOTHING: Any = object()
_EMPTY = "() iterable argument is empty" if sys.version_info >= (3, 12) else "() arg is an empty sequence"
_FROM_3_14 = sys.version_info >= (3, 14)
# The types of the items whose rounding error `sum` carries along, by that of the total.
_WITH_FLOAT = (float, int, bool) if _FROM_3_14 else (float,)
_WITH_COMPLEX = (complex, *_WITH_FLOAT) if _FROM_3_14 else ()


def sum_(items: Iterable[object], /, start: Any = 0) -> object:
    for item in items:
        start = start + item
    return start


def compensated_sum(items: Iterable[Any], /, start: Any = 0) -> Any:
    """From Python 3.12 on, `sum` carries the rounding error of a run of floats along (Neumaier's method).

    From 3.14 on, it does so for integers among them too, and for both parts of complex numbers.
    """
    total, error, imag_error, is_run = start, 0.0, 0.0, True
    for item in items:
        if is_run and type(total) is float and type(item) in _WITH_FLOAT:
            total, error = total + item, error + _lost(total, float(item))
        elif is_run and type(item) in _WITH_COMPLEX and type(total) is complex:
            error += _lost(total.real, complex(item).real)
            imag_error += _lost(total.imag, complex(item).imag)
            total = total + item
        elif is_run and type(total) is not complex and type(item) in (int, bool, float):
            total = total + item
        else:
            is_run = is_run and type(item) in _WITH_COMPLEX
            total, error, imag_error = _corrected(total, error, imag_error) + item, 0.0, 0.0
    return _corrected(total, error, imag_error)


def _lost(a: float, b: float) -> float:
    """What rounding takes from `a + b`."""
    return (a - (a + b)) + b if abs(a) >= abs(b) else (b - (a + b)) + a


def _corrected(total: Any, error: float, imag_error: float) -> Any:
    if _FROM_3_14 and type(total) is complex:
        return complex(_with_error(total.real, error), _with_error(total.imag, imag_error))
    return _with_error(total, error) if type(total) is float else total


def _with_error(total: float, error: float) -> float:
    return total + error if error and math.isfinite(error) else total


def any_(items: Iterable[object], /) -> bool:
    for item in items:
        if item:
            return True
    return False


def all_(items: Iterable[object], /) -> bool:
    for item in items:
        if not item:
            return False
    return True


def extreme(is_max: bool, *args: Any, key: Any = None, default: object = NOTHING) -> object:
    if len(args) != 1 and (not args or default is not NOTHING):
        raise TypeError(f"{'max' if is_max else 'min'}() takes an iterable, or several values and no default")
    best = best_rank = NOTHING
    for item in args[0] if len(args) == 1 else args:
        rank = item if key is None else key(item)
        if best is NOTHING or (rank > best_rank if is_max else rank < best_rank):
            best, best_rank = item, rank
    if best is not NOTHING:
        return best
    if default is NOTHING:
        raise ValueError(("max" if is_max else "min") + _EMPTY)
    return default


def map_(function: Callable[..., object], items: Iterable[object]) -> Iterator[object]:
    return (function(item) for item in items)


def starmap(function: Callable[..., object], rows: Any) -> Iterator[object]:
    return (function(*row) for row in rows)


def enumerate_(items: Iterable[object], count: Int) -> Iterator[object]:
    for item in items:
        yield count, item
        count += 1


def flattened(iterables: Any) -> Iterator[object]:
    return (item for items in iterables for item in items)


def chain(*iterables: object) -> Iterator[object]:
    return flattened(iterables)


def takewhile(test: Callable[[object], object], items: Iterable[object]) -> Iterator[object]:
    for item in items:
        if not test(item):
            break
        yield item


def dropwhile(test: Callable[[object], object], items: Iterable[object]) -> Iterator[object]:
    has_begun = False
    for item in items:
        has_begun = has_begun or not test(item)
        if has_begun:
            yield item


def filterfalse(test: Callable[[object], object], items: Iterable[object]) -> Iterator[object]:
    return (item for item in items if not (item if test is None else test(item)))


def compress(data: Iterable[object], selectors: Iterable[object]) -> Iterator[object]:
    return (item for item, is_kept in zip(data, selectors) if is_kept)


def pairwise(items: Iterable[object]) -> Iterator[object]:
    last = NOTHING
    for item in items:
        if last is not NOTHING:
            yield last, item
        last = item


def islice(items: Iterable[object], *bounds: Any) -> Iterator[object]:
    part, at = slice(*bounds), 0
    start, stop, step = part.start or 0, part.stop, part.step or 1
    for item in () if start == stop == 0 else items:
        if at >= start and (stop is None or at < stop) and (at - start) % step == 0:
            yield item
        at += 1
        if stop is not None and at >= max(start, stop):
            break


def counted(counts: Any, items: Iterable[object], counts_first: bool) -> Iterator[object]:
    """`zip` of a range and an iterator. The one that comes first is asked first."""
    at = 0
    for item in () if counts_first and not counts else items:
        if not counts_first and at == len(counts):
            break
        yield (counts[at], item) if counts_first else (item, counts[at])
        at += 1
        if counts_first and at == len(counts):
            break


def accumulate(iterable: Iterable[object], func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    total = NOTHING if initial is None else initial
    if initial is not None:
        yield total
    for item in iterable:
        if total is NOTHING:
            total = item
        else:
            total = total + item if func is None else func(total, item)
        yield total


def count(item: Any, step: Any) -> Iterator[Any]:
    while True:
        yield item
        item = item + step


def until(function: Callable[..., object], sentinel: object) -> Iterator[object]:
    while not _equal(item := function(), sentinel):
        yield item


def steps(iterator: Iterator[object]) -> Iterator[object]:
    while True:
        try:
            item = iterator.__next__()
        except StopIteration:
            return
        yield item


def by_index(items: Sequence[object]) -> Iterator[object]:
    at = 0
    while True:
        try:
            item = items[at]
        except (IndexError, StopIteration):
            return
        yield item
        at += 1


def next_(iterator: Iterator[object], default: object = NOTHING) -> object:
    try:
        return iterator.__next__()
    except StopIteration:
        if default is NOTHING:
            raise
        return default


def first(items: Iterable[object], default: object = NOTHING) -> Any:
    for item in items:
        return item
    if default is NOTHING:
        raise StopIteration
    return default


def print_to(stream: Any, texts: list[str], sep: Any = None, end: Any = None, flush: bool = False) -> None:
    for at, text in enumerate(texts):
        if at:
            stream.write(" " if sep is None else sep)
        stream.write(text)
    stream.write("\n" if end is None else end)
    if flush:
        stream.flush()


def call_by_name(name: str, args: tuple[object, ...], kwargs: dict[str, object], obj: object) -> object:
    return getattr(obj, name)(*args, **kwargs)


def of_alias(alias: object, origin: Any, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    """`Box[int](...)`"""
    made = origin(*args, **kwargs)
    try:
        made.__orig_class__ = alias
    except AttributeError:
        pass
    return made


def has_members(obj: object, protocol: object, names: Any) -> bool:
    """`isinstance` with a protocol. A method that is set to None is missing."""
    for name in names:
        member = getattr(obj, name, NOTHING)
        if member is NOTHING or (member is None and callable(getattr(protocol, name, None))):
            return False
    return True


def member_with_value(kind: Any, value: object) -> object:
    """`kind(value)`, for an enum with a `_missing_` of its own."""
    for member in kind.__members__.values():
        if member is value or member.value == value:
            return member
    if (member := kind._missing_(value)) is None:
        raise ValueError(f"{value!r} is not a valid {kind.__qualname__}")
    return member


def reduced(obj: Any) -> object:
    """`object.__reduce_ex__`, for a class without a `__reduce__` of its own."""
    kind = type(obj)
    args, kwargs = obj.__getnewargs__() if hasattr(kind, "__getnewargs__") else (), {}
    if hasattr(kind, "__getnewargs_ex__"):
        args, kwargs = obj.__getnewargs_ex__()
    items = iter(obj) if isinstance(obj, list) else None
    entries = iter(obj.items()) if isinstance(obj, dict) else None
    return vars(copyreg)["__newobj_ex__"], (kind, args, kwargs), obj.__getstate__(), items, entries


def state_of(obj: object, own: object, slots: Any) -> Any:
    """`object.__getstate__`, given the object's `__dict__` and the names of its slots."""
    filled = {name: getattr(obj, name) for name in slots if hasattr(obj, name)}
    return (own or None, filled) if filled else own or None


def copy_of_subclass(obj: Any) -> object:
    """Unlike those of `dict` and `list`, the `copy` methods in `collections` keep the class."""
    if isinstance(obj, collections.defaultdict):
        return type(obj)(obj.default_factory, obj)
    if isinstance(obj, collections.deque):
        return type(obj)(obj) if obj.maxlen is None else type(obj)(obj, obj.maxlen)
    made = type(obj)()
    for key in obj:
        made[key] = obj[key]
    return made


def tolist(x: Any) -> object:
    return [tolist(row) for row in x.detach()] if x.ndim else x.item()


def filter_(function: Callable[..., object], items: Iterable[object]) -> Iterator[object]:
    return (item for item in items if (item if function is None else function(item)))


def reduce_(function: Callable[..., object], items: Iterable[object], total: object = NOTHING) -> object:
    for item in items:
        total = item if total is NOTHING else function(total, item)
    if total is NOTHING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total


def rearranged(items: Sequence[object], order: Any) -> list[Any]:
    return [items[order[at]] for at in range(len(items))]


def sliced(items: Any, start: object, stop: object, step: int) -> list[Any]:
    count = len(items)
    low, high = (0, count) if step > 0 else (-1, count - 1)

    def bound(index: Any, default: object) -> Any:
        return default if index is None else max(index + count, low) if index < 0 else min(index, high)

    first, end = (low, high) if step > 0 else (high, low)
    return [items[at] for at in range(bound(start, first), bound(stop, end), step)]


def replace_at(items: list[object], index: Int, value: object = NOTHING) -> None:
    if not -len(items) <= index < len(items):
        raise IndexError("list assignment index out of range")
    later = [items.pop() for _ in range(len(items) - 1 - index % len(items))]
    items.pop()
    if value is not NOTHING:
        items.append(value)
    while later:
        items.append(later.pop())


def replace_slice(items: list[object], part: slice, values: Any = ()) -> None:
    if part.step is not None:
        raise NotImplementedError("a slice with a step is changed in a list whose length depends on the data")
    before = items[: part.start] if part.start is not None else []
    end = len(items) if part.stop is None else len(items[: part.stop])
    content = before + list(values) + items[max(len(before), end) :]
    items.clear()
    items.extend(content)


def repeated_list(items: Iterable[object], count: Int) -> list[object]:
    return [item for _ in range(count) for item in items]


def joined_lists(first: Any, second: Any) -> list[object]:
    result = list(first)
    result.extend(second)
    return result


def concat_one_by_one(parts: Any, axis: Int) -> object:
    result = concat([parts[0]], axis)
    for at in range(1, len(parts)):
        result = concat([result, parts[at]], axis)
    return result


def _extend(self: list[object], items: Iterable[object]) -> None:
    for item in list(items) if items is self else items:
        (list if isinstance(self, list) else collections.deque).append(self, item)


def _equal(a: object, b: object) -> bool:
    """As containers compare their items. Two numbers have no identity that a graph could keep."""
    if isinstance(a, float) and isinstance(b, float):
        not_both_nan(a, b)
    return (not isinstance(a, int | float | str) and a is b) or bool(a == b)


def not_both_nan(a: float, b: float) -> None:
    """A NaN is in a container if it is the very object. Capture leaves that case to eager mode."""


def holds(items: Iterable[object], value: object) -> bool:
    found = False
    for item in items:
        found = found or _equal(item, value)
    return found


def reaches(items: Iterable[object], value: object) -> bool:
    """`holds`, for an iterator, which must go no further than the value."""
    for item in items:
        if _equal(item, value):
            return True
    return False


def _count(self: list[object], value: object) -> int:
    return sum(_equal(item, value) for item in self)


def _position(items: Iterable[object], value: object) -> int:
    for at, item in enumerate(items):
        if _equal(item, value):
            return at
    return -1


def _absent(items: object, method: str, value: object) -> ValueError:
    kind = "list" if isinstance(items, list) else "deque"
    if _FROM_3_14 or (kind == "list" and method == "remove"):
        return ValueError(f"{kind}.{method}(x): x not in {kind}")
    return ValueError(f"{value!r} is not in {kind}")


def _index(self: list[object], value: object, start: Any = 0, stop: Any = None) -> int:
    items = list(self)
    at = _position(items[start:stop], value)
    if at < 0:
        raise _absent(self, "index", value)
    return at + len(items[:start])


def _remove(self: list[object], value: object) -> None:
    at = _position(self, value)
    if at < 0:
        raise _absent(self, "remove", value)
    del self[at]


def _sort(self: list[object], *, key: Any = None, reverse: bool = False) -> None:
    items = sorted(self, key=key, reverse=reverse)
    list.clear(self)
    list.extend(self, items)


def _insert(self: list[object], index: Int, value: object) -> None:
    content = self[:index] + [value] + self[index:]
    self.clear()
    self.extend(content)


def _pop_at(self: list[object], index: Int) -> object:
    if not -len(self) <= index < len(self):
        raise IndexError("pop index out of range" if self else "pop from empty list")
    value = self[index]
    del self[index]
    return value


def _reverse(self: list[object]) -> None:
    items = [self.pop() for _ in range(len(self))]
    self.extend(items)


def _put(self: dict[object, object], key: object, value: object) -> None:
    """Unlike those of `dict`, the methods of `OrderedDict` go through a subclass's `__setitem__`."""
    if isinstance(self, collections.OrderedDict):
        self[key] = value
    else:
        dict.__setitem__(self, key, value)


def _get(self: dict[object, object], key: object, default: object = None) -> object:
    return dict.__getitem__(self, key) if dict.__contains__(self, key) else default


def _setdefault(self: dict[object, object], key: object, default: object = None) -> object:
    if not dict.__contains__(self, key):
        _put(self, key, default)
    return dict.__getitem__(self, key)


def _pop(self: dict[object, object], key: object, default: object = NOTHING) -> object:
    if dict.__contains__(self, key):
        value = dict.__getitem__(self, key)
        dict.__delitem__(self, key)
        return value
    if default is NOTHING:
        raise KeyError(key)
    return default


def _update(self: dict[object, object], other: Any = (), /, **more: object) -> None:
    pairs = other
    kind = type(other)
    if isinstance(other, dict) and (kind is collections.OrderedDict or kind.__iter__ is dict.__iter__):
        pairs = dict.items(other)
    elif hasattr(other, "keys"):
        pairs = ((key, other[key]) for key in other.keys())
    for key, value in pairs:
        _put(self, key, value)
    for key, value in more.items():
        _put(self, key, value)


def _clear(self: dict[object, object]) -> None:
    for key in list(dict.keys(self)):
        dict.__delitem__(self, key)


def _popitem(self: dict[object, object], last: bool = True) -> object:
    if not self:
        raise KeyError("popitem(): dictionary is empty")
    key = list(dict.keys(self))[-1 if last else 0]
    return key, _pop(self, key)


def _move_to_end(self: Any, key: object, last: bool = True) -> None:
    dict.__setitem__(self, key, _pop(self, key))
    for other in () if last else list(dict.keys(self))[:-1]:
        dict.__setitem__(self, other, _pop(self, other))


def dict_(other: object = (), /, **more: object) -> dict[object, object]:
    made: dict[Any, Any] = {}
    _update(made, other, **more)
    return made


def without_keys(mapping: dict[object, object], keys: Any) -> dict[object, object]:
    return {key: value for key, value in mapping.items() if key not in keys}


def count_elements(counts: Any, items: Iterable[object]) -> None:
    for item in items:
        counts[item] = counts.get(item, 0) + 1


SEQUENCE_METHODS = {"extend": _extend, "index": _index, "count": _count, "remove": _remove, "sort": _sort}
# For a list whose length, or a position in which, depends on the data.
SYMBOLIC_LIST_METHODS = {"reverse": _reverse, "insert": _insert, "pop": _pop_at}
DICT_METHODS = {
    "get": _get,
    "setdefault": _setdefault,
    "pop": _pop,
    "popitem": _popitem,
    "move_to_end": _move_to_end,
    "update": _update,
    "__init__": _update,
    "clear": _clear,
}


def dispatching(descriptor: Any, obj: object, kind: object = None) -> object:
    """A bound `singledispatchmethod`. Some versions of Python keep theirs in a weak dictionary."""

    def method(first: Any, /, *args: object, **kwargs: object) -> Any:
        return descriptor.dispatcher.dispatch(first.__class__).__get__(obj, kind)(first, *args, **kwargs)

    return method
