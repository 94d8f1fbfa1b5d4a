"""The objects that a hook or a PyLayer's context holds. They are live: the function may change them afterwards.

Each is made once when the graph runs, in the region that it belongs to. It is filled again with what it then holds
before each backward pass, and for the last time when that region or the call ends.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from oarlock.eager import Tensor
from oarlock.runtime.ir.builder import OpenRegion
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.types import OBJECT

from ..core.allocation import blank
from ..core.builder import tick
from ..core.journal import Changes
from ..core.values import Opaque, refuse
from ..host.calls import HostReconstructor
from ..tensors.state import TensorState

if TYPE_CHECKING:
    from .capture import Capture

_HOLDER = "a hook or a PyLayer's context"


@dataclass
class _Entry:
    obj: Any
    value: Value
    home: OpenRegion
    tensors: list[TensorState] = field(default_factory=list)  # that it held when it was last filled


class _Filling(HostReconstructor):
    """Fills the objects that are handed over, and hands over each further one that it meets."""

    def __init__(self, capture: Capture) -> None:
        super().__init__(capture.tensors)
        self.capture = capture
        self._filling: list[_Entry] = []

    def _existing(self, value: object, model: object) -> str:
        return self.operand(self.capture.callback_objects.entry(value, model).value)

    def _fill(self, value: Any) -> None:
        self._filling.append(entry := self.capture.callback_objects.live[id(value)])
        entry.tensors = []
        super()._fill(value)
        self._filling.pop()

    def of(self, value: Any) -> str:
        if isinstance(value, Tensor) and self._filling:
            self._filling[-1].tensors.append(self.capture.tensors.state(value))
        return super().of(value)


def _parts(obj: object) -> list[object]:
    return [obj, vars(obj)] if type(obj).__dictoffset__ else [obj]


class CallbackObjects:
    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self.live: dict[int, _Entry] = {}
        self._ever: dict[int, object] = {}
        # The outside tensors that a callback holds for good, each with the time at which it was given.
        self._left_with: list[tuple[TensorState, int]] = []

    def __contains__(self, obj: object) -> bool:
        """Whether a callback holds this object, or the one whose `__dict__` it is."""
        return id(obj) in self._ever

    def entry(self, obj: object, model: object) -> _Entry:
        if id(obj) not in self.live:
            home, writer = self.capture.paths.home_of(obj), HostReconstructor(self.capture.tensors)
            with self.capture.inside(home.region):
                made = f"[{writer.call(blank, writer.constant(model))}]"
                (value,) = self.capture.host.append(writer, made, [OBJECT], _HOLDER)
            self.live[id(obj)] = _Entry(obj, value, home)
            self._ever.update((id(part), part) for part in _parts(obj))
        return self.live[id(obj)]

    def give(self, obj: Any, what: str) -> Opaque:
        """Hands over a mutable object of the capture's own, with all that it holds."""
        self._fill([obj], what)
        return Opaque(self.live[id(obj)].value)

    def _fill(self, objects: Sequence[object], what: str = _HOLDER) -> None:
        if objects:
            writer = _Filling(self.capture)
            for obj in objects:
                writer.of(obj)
            self.capture.host.append(writer, "[]", [], what)

    def objects(self) -> list[Any]:
        return [entry.obj for entry in self.live.values()]

    def before_backward(self) -> None:
        for state, since in self._left_with:
            if state.memory.written > since:
                refuse(
                    f"a tensor is changed in place after {_HOLDER} in a branch or loop has been given it",
                    "`clone()` the tensor first",
                )
        self._fill(self.objects())

    def leave_region(self, endings: Collection[Changes]) -> None:
        """The innermost region ends, with the changes of one of `endings` still to be applied."""
        capture = self.capture
        own = [entry for entry in self.live.values() if entry.home is capture.scopes[-1]]
        if not own:
            return
        if len(endings) > 1:
            used = [part for entry in own for part in (*_parts(entry.obj), *(x.root for x in entry.tensors))]
            if any(id(part) in changes for changes in endings for part in used):
                refuse(
                    f"what {_HOLDER} holds is changed on a path that may then jump, depending on a tensor",
                    "Change it before the branch",
                )
        with capture.journal.applied(next(iter(endings)) if len(endings) == 1 else {}):
            self._fill([entry.obj for entry in own])
            for entry in list(self.live.values()):
                for state in entry.tensors if entry.home is capture.scopes[-1] else ():
                    if state.source is not None and state.dirty is False:  # it has been given the real one
                        self._left_with.append((state, tick()))
                    else:
                        state.freeze(f"{_HOLDER} in a branch or loop has been given")
        self.forget(capture.scopes[-1:])

    def forget(self, scopes: Collection[OpenRegion]) -> None:
        self.live = {key: entry for key, entry in self.live.items() if entry.home not in scopes}
