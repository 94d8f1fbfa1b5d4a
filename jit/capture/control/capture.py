"""All the state of one attempt to capture a call."""

from __future__ import annotations

import contextlib
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from oarlock.eager import Tensor
from oarlock.eager.core.origin import user_location
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import OpenRegion
from oarlock.runtime.ir.graph import Location, Value
from oarlock.runtime.ir.symbolic import Sym

from ...transforms.gradient_flow import closure
from ..core.builder import CaptureBuilder
from ..core.handler_table import HandlerTable
from ..core.hints import CaptureHints
from ..host.calls import HostCalls
from ..outside.patches import Patches
from ..outside.set_order import SetOrder
from ..outside.state import OutsideState
from ..tensors.routines import Routines
from ..tensors.tracer import TensorTracer
from .callback_objects import CallbackObjects
from .paths import Paths


class Language(NamedTuple):
    """Python's meaning under capture. It is written on top of `Capture`, which is therefore handed it."""

    runtime: types.ModuleType  # what converted code calls
    call: Callable[..., object]
    handlers: HandlerTable


@dataclass
class Progress:
    """How far an iterator has come."""

    born: int
    scope: OpenRegion  # where it last advanced
    made_at: Location | None = field(default_factory=user_location)
    # A generator's pushed form (see `python/generators.py`), until it has been started.
    pushed: Callable[[Callable[[Any], object]], object] | None = None
    is_abandoned: bool = False  # it was pushed, and perhaps not to its end
    reader: object = None  # what last advanced it, if that was `stepwise`
    stands_for: type | None = None  # the class that it would have in eager mode, such as `map`


class Capture(CaptureBuilder):
    def __init__(
        self, hints: CaptureHints, language: Language, tracer: Callable[[Capture], TensorTracer]
    ) -> None:
        super().__init__(hints)
        self.language, self.patches = language, Patches(language.call)
        self.outside = OutsideState(self, self.patches, lambda source: self.tensors.adopt(source))
        self.tensors: TensorTracer = tracer(self)
        self.routines = Routines(self.tensors)
        self.set_order, self.host = SetOrder(self.outside), HostCalls(self.tensors)
        self.paths, self.callback_objects = Paths(self), CallbackObjects(self)
        self.iterators: dict[int, tuple[object, Progress]] = {}
        self.counts: dict[int, tuple[Sym, Tensor]] = {}  # each symbolic `x.size`, which can also be called
        self.running: dict[types.CodeType, OpenRegion | None] = {}  # where each function was last entered
        self.callers_error = sys.exception()  # which is being handled round the call
        self.inlined = 0
        self.recursive_calls = 0  # inside branches on tensors
        # Steps that branch, which have to wait until unconverted code has returned.
        self.later: list[Callable[[], object]] = []

    def decide(self, test: Sym) -> bool:
        return self.paths.decide(test)

    @contextlib.contextmanager
    def inlining(self) -> Iterator[None]:
        """While a function that has a `to_static` of its own is traced."""
        self.inlined += 1
        try:
            yield
        finally:
            self.inlined -= 1

    def has_effects(self) -> bool:
        """Whether the function has so far changed anything that outlasts the call."""
        if any(
            state.dirty is not False or state.toggled or state.has_new_grad for state in self.tensors.inputs
        ):
            return True
        draws = self.registers.draws
        return self.outside.has_effects() or type(draws) is Sym or draws != 0

    def specialise(self, atoms: Iterable[Value]) -> None:
        """If these numbers follow from inputs that were only guessed to vary, starts again with those fixed."""
        scalar = lambda value: value.producer is not None and value.producer.op in (ins.SCALAR, ins.LITERAL)
        behind = closure(
            atoms, lambda value: value.producer.inputs if value.producer and scalar(value) else ()
        )
        ends, varying = [value for value in behind if not scalar(value)], self.outside.guards.varying
        if all(value in varying for value in ends):
            self.hints.pins_ids |= not self.outside.ids.isdisjoint(ends)
            self.hints.learn(self.hints.pinned, *[varying[value].path for value in ends])
