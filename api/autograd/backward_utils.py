"""Containers of a program's values. A plain dict will not do, since several objects can stand for one value."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, MutableMapping, MutableSet
from typing import Any

from oarlock.jit.static.values import Value

__all__ = ["ValueDict", "ValueSet"]


def _key(value: Any) -> Any:
    return value._identity() if isinstance(value, Value) else value


class ValueDict(MutableMapping[Any, Any]):
    """A dict whose keys are compared with `Value.is_same`. `default_factory` fills in a missing entry."""

    def __init__(self, iter: Any = None, *, default_factory: Callable[[], Any] | None = None) -> None:
        self._entries: dict[Any, tuple[Any, Any]] = {}
        self._default_factory = default_factory
        self.update(iter or ())

    def __getitem__(self, value: Any) -> Any:
        if value not in self:
            if self._default_factory is None:
                raise KeyError(value)
            self[value] = self._default_factory()
        return self._entries[_key(value)][1]

    def __setitem__(self, value: Any, item: Any) -> None:
        self._entries[_key(value)] = value, item

    def __delitem__(self, value: Any) -> None:
        del self._entries[_key(value)]

    def __contains__(self, value: Any) -> bool:
        return _key(value) in self._entries

    def __iter__(self) -> Iterator[Any]:
        return (value for value, _ in self._entries.values())

    def __len__(self) -> int:
        return len(self._entries)


class ValueSet(MutableSet[Any]):
    """A set whose members are compared with `Value.is_same`."""

    def __init__(self, iter: Iterable[Any] | None = None) -> None:
        self._members: dict[Any, Any] = {}
        self.update(iter or ())

    def add(self, value: Any) -> None:
        self._members.setdefault(_key(value), value)

    def discard(self, value: Any) -> None:
        self._members.pop(_key(value), None)

    def update(self, values: Iterable[Any]) -> None:
        for value in values:
            self.add(value)

    def __contains__(self, value: Any) -> bool:
        return _key(value) in self._members

    def __iter__(self) -> Iterator[Any]:
        return iter(self._members.values())

    def __len__(self) -> int:
        return len(self._members)
