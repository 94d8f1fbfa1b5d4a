"""Calls that are made when the graph runs, with real values: printing, formatting, and whatever uses an `Opaque`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oarlock.eager.core.mode import state as mode
from oarlock.eager.core.origin import user_location
from oarlock.eager.core.precision import Policy
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.primitive import Effect
from oarlock.runtime.ir.symbolic import Sym
from oarlock.runtime.ir.types import OBJECT, ScalarType, Type

from ..core.values import Opaque, refuse
from ..outside.source import Source
from ..tensors.state import TensorState
from ..tensors.tracer import TensorTracer
from .identities import Identities
from .reconstruct import Reconstructor

Keywords = Mapping[str, object] | None
_UNTYPED = "a value whose kind depends on the data"


def _as_one(
    function: Callable[..., object],
    args: tuple[object, ...],
    kwargs: dict[str, object],
    policy: Policy | None,
) -> list[object]:
    outer = mode.must_be_pure, mode.autocast
    mode.must_be_pure, mode.autocast = True, policy
    try:
        return [function(*args, **kwargs)]
    finally:
        mode.must_be_pure, mode.autocast = outer


class HostReconstructor(Reconstructor):
    """For a call that is made while the graph runs, to which outside objects come as operands."""

    def __init__(self, tracer: TensorTracer) -> None:
        super().__init__(tracer)
        self.sources: list[Source] = []

    def _source(self, source: Source) -> str:
        self.sources.append(source)
        if source.code in self.outside.guards.constants:
            return source.code
        # Parameters are known by their code, and a tensor already has one under the code without parentheses.
        as_object = source.access.with_code(f"({source.code})")
        return self.operand(self.outside.param(as_object, OBJECT))


class _Boxing(HostReconstructor):
    """An object in a list of the graph is made once in a run, however often it is boxed or given to a call."""

    def __init__(self, host: HostCalls) -> None:
        super().__init__(host.tracer)
        self.host = host

    def _object(self, value: object) -> str:
        made = super()._object(value)
        identities = self.host.identities
        is_listed = id(value) in identities.listed
        if is_listed or identities.is_copy(value):  # what a copy holds may still change, so it is not kept
            method = "setdefault" if is_listed else "get"
            self._look_up(value, f"{self.operand(self.host.boxes)}.{method}", identities.of(value))
        return made


class HostCalls:
    def __init__(self, tracer: TensorTracer) -> None:
        self.tracer, self.builder, self.outside = tracer, tracer.builder, tracer.outside
        self.effects: list[Value] = []  # the results of the calls that do more than return
        self.boxed_tensors: dict[Value, list[TensorState]] = {}  # those inside each run-time object
        # The outside objects in run-time objects, and those given to a call in a loop.
        self._read_later: list[Source] = []
        self.identities = Identities(self.builder)

    @functools.cached_property
    def boxes(self) -> Value:
        """A dict of the objects that a run has boxed, by their identities."""
        with self.builder.inside(self.builder.scopes[0].region):
            return self.append(HostReconstructor(self.tracer), "[{}]", [OBJECT], _UNTYPED)[0]

    def emit(
        self,
        function: Callable[..., list[Any]],
        args: Sequence[object],
        kinds: Sequence[Type],
        what: str = _UNTYPED,
    ) -> list[Value]:
        """Appends `function(*args)`, which gives a list with a value for each of `kinds`."""
        writer = HostReconstructor(self.tracer)
        return self.append(writer, writer.call(function, *map(writer.of, args)), kinds, what)

    def append(
        self, writer: HostReconstructor, returned: str, kinds: Sequence[Type], what: str
    ) -> list[Value]:
        """Appends the recipe's lines as a call, which `what` names to the user."""
        results = [Value(kind) for kind in kinds]
        self.builder.location = user_location()
        function = self.outside.guards.compiled("host_call(*r)", [*writer.lines, f"return {returned}"])
        function.__doc__ = what
        self.builder.append(
            ins.HOST_CALL, writer.operands, results, {"function": function}, recorded=mode.grad_enabled
        )
        return results

    def call(
        self, function: Callable[..., object], args: Sequence[object], kwargs: Keywords = None
    ) -> Opaque:
        return Opaque(self._call(function, args, kwargs, OBJECT))

    def number(
        self, kind: type, function: Callable[..., object], args: Sequence[object], kwargs: Keywords = None
    ) -> Sym:
        """`call`, for a result that is sure to be an `int`, a `float` or a `bool`."""
        return Sym.of(self._call(function, args, kwargs, ScalarType(kind)))

    def _call(
        self, function: Callable[..., object], args: Sequence[object], kwargs: Keywords, kind: Type
    ) -> Value:
        what = f"the call of `{getattr(function, '__name__', type(function).__name__)}`"
        writer = _Boxing(self) if self.builder.hints.object_lists else HostReconstructor(self.tracer)
        given = map(writer.of, [function, tuple(args), dict(kwargs or {}), mode.autocast])
        (value,) = self.append(writer, writer.call(_as_one, *given), [kind], what)
        self._check_unwritten(writer.sources)
        self._read_later += writer.sources if self.builder.loops else ()
        return value

    def _check_unwritten(self, sources: list[Source]) -> None:
        """While the graph runs, outside objects do not yet hold what the function has written to them."""
        for source in sources:
            if (written := self.outside.written_behind(source)) is not None:
                refuse(
                    f"`{written.label}` is changed by the function, and read by Python while the graph runs",
                    "Pass on the values that are needed, in the place of the object",
                )

    def check_finished(self) -> None:
        self._check_unwritten(list(dict.fromkeys(self._read_later)))

    def effect(
        self, function: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]
    ) -> None:
        """A call that prints, logs or warns."""
        self.effects.append(value := self.call(function, args, kwargs).value)
        assert value.producer is not None
        value.producer.effects |= Effect.PRINTS

    def boxed(self, value: object) -> Value:
        if type(value) is Opaque:
            return value.value
        writer = _Boxing(self)
        (result,) = self.append(writer, f"[{writer.of(value)}]", [OBJECT], _UNTYPED)
        self._check_unwritten(writer.sources)
        self._read_later += writer.sources
        if writer.tensors:
            self.boxed_tensors[result] = writer.tensors
        return result
