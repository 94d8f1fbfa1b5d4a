"""Does a call again eagerly after its graph has raised, so that handlers run and earlier effects are kept.

The graph's effects on objects and tensors have not happened yet. What it has printed, logged or warned is left out,
and its hooks and collectives are not run again: see `runtime/once.py`.
"""

from __future__ import annotations

import copy
import functools
import inspect
import types
from collections import Counter
from collections.abc import Hashable

from oarlock.eager.core.mode import NeedsEagerRun
from oarlock.eager.core.origin import user_location
from oarlock.runtime.ir.symbolic import shows_symbols
from oarlock.runtime.once import Log
from oarlock.runtime.signals import is_from_handler

from ..capture.control.paths import Raised
from ..capture.python.messages import OUTPUTS
from ..execution.stats import Stats
from ..marks import Inlined
from .arguments import Args, Function, Kwargs
from .fallback import Runtime, function_of


def after_failure(
    stats: Stats,
    has_more_to_do: bool,
    error: Exception,
    log: Log | None,
    function: Function,
    args: Args,
    kwargs: Kwargs,
) -> object:
    """`has_more_to_do`: the function has effects or handlers."""
    if is_from_handler(error):
        raise error
    log = log or Log()
    # A message that was written during capture may have symbols for the sizes, where eager mode has the numbers.
    is_vague = shows_symbols(error.args[0] if type(error) is Raised else error)
    if type(error) is Raised and (log.is_final or not is_vague):
        raise copy.copy(error.args[0]).with_traceback(error.__traceback__)
    needs_eager_run = has_more_to_do or type(error) is NeedsEagerRun
    if needs_eager_run and log.is_final:
        raise RuntimeError(
            f"the graph raised {error!r} after a hook or a PyLayer had run with create_graph=True. The call cannot "
            "be done again eagerly, so its writes are dropped and its `except` clauses do not run."
        ) from error
    if log.is_final or not (needs_eager_run or is_vague):
        raise error
    stats.eager_calls += 1
    error.__traceback__ = None
    with log.replayed():
        return _Muted(log.shown).callee(function)(*args, **kwargs)


class _Muted(Runtime):
    """Skips as many outputs of each line as `shown` counts."""

    def __init__(self, shown: Counter[Hashable]) -> None:
        super().__init__()
        self._shown = shown

    def callee(self, target: Function) -> Function:
        if not self._shown.total():
            return target
        if isinstance(target, Inlined):
            return self.callee(target.dygraph_function)
        if type(target) is functools.partial:
            return functools.partial(self.callee(target.func), *target.args, **target.keywords)
        plain = target.__func__ if type(target) is types.MethodType else target
        if any(plain is output for output in OUTPUTS):
            location = user_location()
            if not self._shown[location]:
                return target
            self._shown[location] -= 1
            return lambda *args, **kwargs: None
        function, bound = function_of(target)
        call = inspect.getattr_static(type(target), "__call__", None)
        if function is None and type(call) is types.FunctionType:
            function, bound = function_of(types.MethodType(call, target))
        return target if function is None else functools.partial(self.run, function, *bound)
