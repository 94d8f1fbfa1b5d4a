"""A transform that is called eagerly captures its call, with the guards of `to_static`.

It does so at any cost, and however `to_static` is switched, since a definition on the tape may round differently.
"""

from __future__ import annotations

import inspect
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from oarlock.eager.core.mode import state
from oarlock.eager.core.origin import warn_user

from ..calling.arguments import Args, Function, Kwargs
from ..calling.breaks import Breaks
from ..calling.captures import Captures
from ..calling.sharing import parts_of
from ..errors import CaptureError, CaptureWarning
from ..options import Options

_MOST_KEPT = 128  # functions; the one used longest ago goes first

_kept: OrderedDict[tuple[object, ...], Captures] = OrderedDict()
_lock = threading.RLock()


class _InPython(Breaks):
    """A call that is refused runs as its definition says."""

    def __init__(self) -> None:
        self._has_warned = False

    def is_error(self, error: CaptureError) -> bool:
        return False

    def run(self, error: CaptureError, function: Function, args: Args, kwargs: Kwargs) -> object:
        if not self._has_warned:
            self._has_warned = True
            warn_user(
                f"a function under `oarlock.func` runs in Python, op by op: {error.describe()}",
                CaptureWarning,
            )
        return function(*args, **kwargs)


def run_captured(
    run: Callable[[Args, Kwargs], Any], function: Callable[..., object], args: Args, kwargs: Kwargs
) -> Any:
    """`run(args, kwargs)`, which is a transform of `function`."""
    if state.tracer is not None:
        return run(args, kwargs)
    key = run.__code__, *parts_of(inspect.unwrap(function))
    with _lock:
        captures = _kept[key] = _kept.pop(key) if key in _kept else _new_captures()
        if len(_kept) > _MOST_KEPT:
            _kept.popitem(last=False)
    return captures.call(run, (args, kwargs), {}, (), None)


def _new_captures() -> Captures:
    captures = Captures(Options(full_graph=True))
    captures.breaks, captures.hints.breaks_at_changes = _InPython(), True
    return captures
