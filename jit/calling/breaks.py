"""What becomes of a call that capture has refused: an error, a graph break, or an eager run."""

from __future__ import annotations

import threading
from collections.abc import Callable

from ..errors import CallOut, CaptureError
from ..execution.stats import Stats
from ..wording import quoted_name
from .account import Account
from .arguments import Args, Function, Kwargs
from .cache import Cache
from .parts import Parts

# Calls in progress of functions that have no one graph. Each break is one, and takes several of Python's frames.
_MOST_NESTED = 32
_ALLOWED = (CallOut.MARKED, CallOut.SIMPLE_READ, CallOut.CHANGING)  # graph breaks, with `full_graph=True` too


class _Nested(threading.local):
    count = 0


_nested = _Nested()


class Breaks:
    def __init__(
        self,
        full_graph: bool,
        is_part: bool,
        counted: Stats,
        account: Account,
        make_part: Callable[[], Cache],
    ) -> None:
        self._full_graph, self._is_part, self._counted, self._account = full_graph, is_part, counted, account
        self.parts = Parts(make_part, account.parts)

    def is_error(self, error: CaptureError) -> bool:
        """A part may be refused just because it is one, as its `backward()` is if the loss comes from another."""
        is_allowed = error.call_out in _ALLOWED or (self._is_part and error.call_out is None)
        return self._full_graph and not is_allowed

    def has_pieces(self, function: Function, error: CaptureError) -> bool:
        return self.parts.converted(function, error.break_line)[1]

    def run(self, error: CaptureError, function: Function, args: Args, kwargs: Kwargs) -> object:
        if self.is_error(error):
            raise error from None
        run, has_pieces = self.parts.converted(function, error.break_line)
        is_expected = self._is_part or (
            error.call_out is not None if has_pieces else error.call_out in _ALLOWED
        )
        if not is_expected and "fallback" not in self._account.warned:
            outcome = "has a graph break" if has_pieces else "runs eagerly"
            self._account.warn("fallback", f"{quoted_name(function)} {outcome}: {error.describe()}")
        if has_pieces:
            self._counted.graph_breaks += 1
        else:
            self._counted.eager_calls += 1
        _nested.count += 1
        try:
            return (run if _nested.count <= _MOST_NESTED else function)(*args, **kwargs)
        finally:
            _nested.count -= 1
