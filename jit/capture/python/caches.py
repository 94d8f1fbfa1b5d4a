"""Functions under `functools.cache` or `lru_cache`, which the guard calls before the graph runs.

That is right for a hit. A miss runs the function out of its place, so it is allowed only where nothing can tell.
Any other miss is refused, for as long as it is one.
"""

from __future__ import annotations

import contextlib
import gc
import inspect
import types
from collections.abc import Callable
from typing import Any

from oarlock.eager.core.mode import state as mode
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.primitive import Effect
from oarlock.runtime.ir.symbolic import NeedsValue

from ..control.context import current
from ..control.paths import NORMAL
from ..core.builder import tick
from ..core.values import UNDEFINED, Refusal, is_fixed, is_made_inside, is_plain, refuse
from ..outside.guards import fact
from ..outside.source import Source
from ..tensors.state import TensorState
from . import calls


class _Table:
    """Tells a hit from a miss without a call. CPython offers no way to, so this reads the cache's own dict."""

    def __init__(self, function: Any) -> None:
        parts = gc.get_referents(function)
        at = max(at for at, part in enumerate(parts) if type(part) is object)
        self._entries, self.wrapped, self._keywords_follow = parts[at - 2 : at + 1]
        self._is_typed = function.cache_parameters()["typed"]

    def holds(self, /, *args: object, **kwargs: object) -> bool:
        key: Any = args
        if kwargs:
            key += (self._keywords_follow, *(part for item in kwargs.items() for part in item))
        if self._is_typed:
            key += tuple(map(type, (*args, *kwargs.values())))
        elif len(key) == 1 and type(key[0]) in (int, str):
            key = key[0]
        return key in self._entries


def call_cached(
    function: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]
) -> object:
    outside, table = current().outside, _Table(function)
    definition = inspect.unwrap(table.wrapped)
    if type(definition) is types.FunctionType and is_made_inside(definition):
        refuse(
            "a cached function is made inside the function, and would start each call with an empty cache",
            "Define it outside",
        )
    outside.pin(function)
    is_hit = calls.call_in_guard(outside.constant(table.holds), function.__name__, args, kwargs)
    if table.holds(*args, **kwargs):
        outside.guards.add(fact(is_hit.code, is_hit.label, "is cached"))
    elif not _can_run_ahead(table.wrapped, args, kwargs):
        outside.guards.add(fact(f"not {is_hit.code}", is_hit.label, "is not cached"))
        refuse(
            f"`{function.__name__}` has no cached result for these arguments yet, and cannot run before the graph",
            "Call it once beforehand",
        )
    return calls.asked_on_every_call(function, *args, **kwargs)


def _can_run_ahead(
    function: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]
) -> bool:
    """Whether it has no effects, and gives the same result before the graph as in its place."""
    capture, outside = current(), current().outside
    is_sure_to_run = len(capture.scopes) == 1
    is_first = is_sure_to_run and not capture.has_effects()
    clock, draws = tick(), capture.registers.draws
    verdicts: list[bool] = []

    def rehearsal() -> None:
        calls.call(function, *args, **kwargs)
        region = capture.region
        is_seen = any(
            node.recorded or node.effects & (Effect.EXTERNAL | Effect.PRINTS) for node in region.walk()
        )
        inputs = [
            value for value in region.free() if not value.producer or value.producer.op is not ins.LITERAL
        ]
        reads_the_same = not inputs and all(_is_steady(*slot, is_sure_to_run) for slot in slots)
        verdicts.append(not is_seen and capture.registers.draws is draws and (is_first or reads_the_same))

    outer, slots = outside.looked_up, list[tuple[Source, Any]]()
    outside.looked_up, states = slots, {}
    with contextlib.suppress(Refusal, NeedsValue):
        states = capture.paths.rehearse(rehearsal).states
    outside.looked_up = outer
    if list(states) != [NORMAL] or type(mode.grad_enabled) is not bool or not all(verdicts):
        return False
    overlays = set(map(id, outside.roots()))
    changed = [obj for obj, _ in states[NORMAL].values()]
    return not any(id(obj) in overlays or (type(obj) is TensorState and obj.born < clock) for obj in changed)


def _is_steady(source: Source, key: object, is_sure_to_run: bool) -> bool:
    """In a branch only code is, since eager mode may first come there in a later call, when data has changed."""
    if key in source.writes:
        return False
    value = source.reads[key]
    is_code = value is UNDEFINED or is_fixed(value) or type(value) in (types.FunctionType, calls.CACHED)
    return is_code or (is_sure_to_run and is_plain(value))
