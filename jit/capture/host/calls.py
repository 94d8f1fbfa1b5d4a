"""Calls that are made when the graph runs, with real values: printing, formatting, and whatever uses an `Opaque`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.eager.core.mode import state as mode
from oarlock.eager.core.origin import user_location
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Sym
from oarlock.runtime.ir.types import OBJECT, ScalarType

from ..core.values import Opaque
from ..outside.source import Source
from ..tensors.state import TensorState
from ..tensors.tracer import TensorTracer
from .reconstruct import Reconstructor

_UNTYPED = "a value whose kind depends on the data"


def _as_one(
    function: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]
) -> list[object]:
    outer, mode.must_be_pure = mode.must_be_pure, True
    try:
        return [function(*args, **kwargs)]
    finally:
        mode.must_be_pure = outer


class HostReconstructor(Reconstructor):
    """For a call that is made while the graph runs, to which outside objects come as operands."""

    def _source(self, source: Source) -> str:
        if source.code in self.outside.guards.constants:
            return source.code
        as_object = source.access.with_code(
            f"({source.code})"
        )  # a tensor has a parameter under its plain name
        return self.operand(self.outside.param(as_object, OBJECT))


class HostCalls:
    def __init__(self, tracer: TensorTracer) -> None:
        self.tracer, self.builder, self.outside = tracer, tracer.builder, tracer.outside
        self.effects: list[Value] = []  # the results of the calls that do more than return
        self.boxed_tensors: dict[Value, list[TensorState]] = {}  # those inside each run-time object

    def emit(
        self,
        function: Callable[..., list[Any]],
        args: Sequence[object],
        kinds: Sequence[object],
        what: str = _UNTYPED,
    ) -> list[Value]:
        """Appends `function(*args)`, which gives a list with a value for each of `kinds`."""
        writer = HostReconstructor(self.tracer)
        return self.append(writer, writer.call(function, *map(writer.of, args)), kinds, what)

    def append(
        self, writer: HostReconstructor, returned: str, kinds: Sequence[Any], what: str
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
        self,
        function: Callable[..., Any],
        args: Sequence[object],
        kwargs: Any = None,
        kind: type | None = None,
    ) -> Any:
        """The result of a call: a symbolic number if its `kind` is known to be one, else an `Opaque`."""
        (value,) = self.emit(
            _as_one,
            [function, tuple(args), dict(kwargs or {})],
            [ScalarType(kind) if kind else OBJECT],
            what=f"the call of `{getattr(function, '__name__', type(function).__name__)}`",
        )
        return Sym.of(value) if kind else Opaque(value)

    def effect(
        self, function: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]
    ) -> None:
        """A call that prints, logs or warns."""
        self.effects.append(value := self.call(function, args, kwargs).value)
        value.producer.attrs["shows"] = True

    def boxed(self, value: object) -> Value:
        if type(value) is Opaque:
            return value.value
        writer = HostReconstructor(self.tracer)
        (result,) = self.append(writer, f"[{writer.of(value)}]", [OBJECT], _UNTYPED)
        if writer.tensors:
            self.boxed_tensors[result] = writer.tensors
        return result
