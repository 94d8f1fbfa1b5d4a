"""Built-in functions and methods written in Python. Capture converts them like the user's code, which is how
they come to work on tensors, and on lists and ranges whose length depends on the data."""

from __future__ import annotations

from typing import Any

from oarlock.eager.functions.structure import concat

NOTHING: Any = object()


def sum_(items: Any, /, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def any_(items: Any, /) -> bool:
    for item in items:
        if item:
            return True
    return False


def all_(items: Any, /) -> bool:
    for item in items:
        if not item:
            return False
    return True


def extreme(is_max: bool, *args: Any, key: Any = None, default: Any = NOTHING) -> Any:
    best = best_rank = NOTHING
    for item in args[0] if len(args) == 1 else args:
        rank = item if key is None else key(item)
        if best is NOTHING or (rank > best_rank if is_max else rank < best_rank):
            best, best_rank = item, rank
    if best is not NOTHING:
        return best
    if default is NOTHING:
        raise ValueError(("max" if is_max else "min") + "() arg is an empty sequence")
    return default


def map_(function: Any, *iterables: Any) -> Any:
    return (function(*items) for items in zip(*iterables))


def filter_(function: Any, items: Any) -> Any:
    return (item for item in items if (item if function is None else function(item)))


def reduce_(function: Any, items: Any, total: Any = NOTHING) -> Any:
    for item in items:
        total = item if total is NOTHING else function(total, item)
    if total is NOTHING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total


def sorted_(items: Any, /, *, key: Any, reverse: bool = False) -> list[Any]:
    items = list(items)
    ranks = [(key(item), -at if reverse else at) for at, item in enumerate(items)]
    return [items[abs(at)] for _, at in sorted(ranks, reverse=reverse)]


def sliced(items: Any, start: Any, stop: Any, step: int) -> list[Any]:
    count = len(items)
    low, high = (0, count) if step > 0 else (-1, count - 1)

    def bound(index: Any, default: Any) -> Any:
        return default if index is None else max(index + count, low) if index < 0 else min(index, high)

    first, end = (low, high) if step > 0 else (high, low)
    return [items[at] for at in range(bound(start, first), bound(stop, end), step)]


def replace_at(items: list[Any], index: Any, value: Any = NOTHING) -> None:
    if not -len(items) <= index < len(items):
        raise IndexError("list assignment index out of range")
    later = [items.pop() for _ in range(len(items) - 1 - index % len(items))]
    items.pop()
    if value is not NOTHING:
        items.append(value)
    while later:
        items.append(later.pop())


def joined_lists(first: Any, second: Any) -> list[Any]:
    result = list(first)
    result.extend(second)
    return result


def concat_one_by_one(parts: Any, axis: Any) -> Any:
    result = concat([parts[0]], axis)
    for at in range(1, len(parts)):
        result = concat([result, parts[at]], axis)
    return result


def _extend(self: Any, items: Any) -> None:
    for item in list(items) if items is self else items:
        self.append(item)


def _reverse(self: list[Any]) -> None:
    items = [self.pop() for _ in range(len(self))]
    self.extend(items)


def _get(self: Any, key: Any, default: Any = None) -> Any:
    return dict.__getitem__(self, key) if dict.__contains__(self, key) else default


def _setdefault(self: Any, key: Any, default: Any = None) -> Any:
    if not dict.__contains__(self, key):
        dict.__setitem__(self, key, default)
    return dict.__getitem__(self, key)


def _pop(self: Any, key: Any, default: Any = NOTHING) -> Any:
    if dict.__contains__(self, key):
        value = dict.__getitem__(self, key)
        dict.__delitem__(self, key)
        return value
    if default is NOTHING:
        raise KeyError(key)
    return default


def _update(self: Any, other: Any = (), /, **more: Any) -> None:
    for key, value in ((key, other[key]) for key in other.keys()) if hasattr(other, "keys") else other:
        dict.__setitem__(self, key, value)
    for key, value in more.items():
        dict.__setitem__(self, key, value)


def _clear(self: Any) -> None:
    for key in list(dict.keys(self)):
        dict.__delitem__(self, key)


LIST_METHODS = {"extend": _extend, "reverse": _reverse}
DICT_METHODS = {
    "get": _get,
    "setdefault": _setdefault,
    "pop": _pop,
    "update": _update,
    "__init__": _update,
    "clear": _clear,
}


def holds(items: Any, value: Any) -> bool:
    found = False
    for item in items:
        found = found or (not isinstance(value, int | float) and item is value) or bool(item == value)
    return found
