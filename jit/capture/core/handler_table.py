"""The functions that capture gives a meaning of its own, each with the handler that is called in its place."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

Handler = Callable[..., object]  # it may answer `NotImplemented`, for the usual treatment
H = TypeVar("H", bound=Handler)


class HandlerTable:
    def __init__(self, *others: HandlerTable) -> None:
        # By identity, since looking up the user's callable must not run its `__hash__`.
        self._entries: dict[int, tuple[object, Handler]] = {}
        for other in others:
            self._entries |= other._entries

    def get(self, function: object) -> Handler | None:
        entry = self._entries.get(id(function))
        return None if entry is None else entry[1]

    def extend(self, pairs: Iterable[tuple[object, Handler]]) -> None:
        self._entries.update((id(function), (function, handler)) for function, handler in pairs)

    def handles(self, *functions: object) -> Callable[[H], H]:
        """A decorator for the handler of these functions."""

        def enter(handler: H) -> H:
            self.extend((function, handler) for function in functions)
            return handler

        return enter
