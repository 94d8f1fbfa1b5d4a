"""Calls that are made when the graph runs, with real values: printing, formatting, and whatever uses an `Opaque`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from oarlock.eager.core.mode import state as mode
from oarlock.eager.core.origin import user_location
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Sym
from oarlock.runtime.ir.types import OBJECT, ScalarType

from ..core.values import Opaque
from ..outside.state import Source
from ..tensors.tracer import TensorState
from .reconstruct import Reconstructor

if TYPE_CHECKING:
    from ..session import Capture

_UNTYPED = "a value whose kind depends on the data"


def _as_one(function: Callable[..., Any], args: Any, kwargs: Any) -> list[Any]:
    outer, mode.must_be_pure = mode.must_be_pure, True
    try:
        return [function(*args, **kwargs)]
    finally:
        mode.must_be_pure = outer


class HostReconstructor(Reconstructor):
    """For a call that is made while the graph runs, to which outside objects come as operands."""

    def __init__(self, capture: Capture) -> None:
        super().__init__(capture, self._operand_for)

    def _operand_for(self, record: Source) -> str:
        if record.name in self.capture.outside.constants:
            return record.name
        return self.operand(self.capture.outside.param(f"({record.name})", OBJECT))


class HostCalls:
    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self.effects: list[Value] = []  # the results of the calls that do more than return
        self.boxed_tensors: dict[Value, list[TensorState]] = {}  # those inside each run-time object

    def emit(
        self,
        function: Callable[..., list[Any]],
        args: Sequence[Any],
        kinds: Sequence[Any],
        what: str = _UNTYPED,
    ) -> list[Value]:
        """Appends `function(*args)`, which gives a list with a value for each of `kinds`."""
        writer = HostReconstructor(self.capture)
        return self.append(writer, writer.call(function, *map(writer.of, args)), kinds, what)

    def append(
        self, writer: HostReconstructor, returned: str, kinds: Sequence[Any], what: str
    ) -> list[Value]:
        """Appends the recipe's lines as a call, which `what` names to the user."""
        capture, results = self.capture, [Value(kind) for kind in kinds]
        capture.location = user_location()
        function = capture.outside.compiled("host_call(*r)", [*writer.lines, f"return {returned}"])
        function.__doc__ = what
        capture.append(
            ins.HOST_CALL, writer.operands, results, {"function": function}, recorded=mode.grad_enabled
        )
        return results

    def call(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Any = None, kind: type | None = None
    ) -> Any:
        """The result of a call: a symbolic number if its `kind` is known to be one, else an `Opaque`."""
        (value,) = self.emit(
            _as_one,
            [function, tuple(args), dict(kwargs or {})],
            [ScalarType(kind) if kind else OBJECT],
            what=f"the call of `{getattr(function, '__name__', type(function).__name__)}`",
        )
        return Sym.of(value) if kind else Opaque(value)

    def effect(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> None:
        """A call that prints, logs or warns."""
        self.effects.append(value := self.call(function, args, kwargs).value)
        value.producer.attrs["shows"] = True

    def boxed(self, value: Any) -> Value:
        if type(value) is Opaque:
            return value.value
        writer = HostReconstructor(self.capture)
        (result,) = self.append(writer, f"[{writer.of(value)}]", [OBJECT], _UNTYPED)
        if writer.tensors:
            self.boxed_tensors[result] = writer.tensors
        return result
