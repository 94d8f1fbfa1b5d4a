"""Writes the Python that rebuilds a capture's values from what the graph computes: `r[i]` is operand `i`."""

from __future__ import annotations

import collections
import copy
import functools
import sys
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.autograd.backward import retain_grads
from oarlock.eager.core import views
from oarlock.eager.core.base import TensorBase
from oarlock.eager.core.dispatch import wrap
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Sym

from ..execution.host import unlinked
from . import containers, journal, lists
from .blanks import blank, fields_of
from .tensors import TensorState
from .values import KEEP, NUMBERS, UNDEFINED, Choice, Opaque, Poison, is_constant, is_made_inside, refuse
from .world import Outside, is_move

if TYPE_CHECKING:
    from .session import Capture

_ANNOTATIONS = (
    ("__annotations__",) if sys.version_info < (3, 14) else ()
)  # from then on, reading evaluates them


def _items(form: Any, length: int, *columns: Any) -> list[Any]:
    def build(form: Any, cells: Any) -> Any:
        if form[0] is Tensor:
            return [next(cells) for _ in range(form[2] + 1)][-1]
        if form[0] in NUMBERS or form[0] is Opaque:
            return next(cells)
        return form[1] if form[0] is None else lists.assembled(form, [build(part, cells) for part in form[1]])

    rows = zip(*map(unlinked, columns)) if columns else [()] * length
    return [build(form, iter(row)) for row in rows]


def _attach(tensor: Any, base: Any, steps: views.Steps, linked: bool, strided: bool, stale: bool) -> None:
    """Makes a result the view that it is in eager mode. A `stale` one takes its place on the tape when next used."""
    tensor._data = views.replay(wrap(views.shareable(base)._data), steps)._data
    tensor._storage, tensor._strided = base._storage, strided or base._strided
    if linked:
        root, earlier = (base, ()) if base._view is None else (base._view.root, base._view.steps)
        tensor._view = views.View(root, (*earlier, *steps), root._rebased - stale)


class Recipe:
    """`outside(record)` gives the expression for an outside object."""

    def __init__(self, capture: Capture, outside: Callable[[Outside], str]) -> None:
        self.capture, self._outside = capture, outside
        self.constant = capture.world.constant
        self.lines: list[str] = []
        self.operands: dict[Value, int] = {}
        self.rebuilt: list[Any] = []  # the mutable objects that it makes
        self._names: dict[int, str] = {}
        self._tensors: list[TensorState] = []

    def operand(self, value: Value) -> str:
        return f"r[{self.operands.setdefault(value, len(self.operands))}]"

    def call(self, function: Any, *args: str) -> str:
        return f"{self.constant(function)}({', '.join(args)})"

    def _named(self, obj: Any, expression: str) -> str:
        name = self._names[id(obj)] = f"o{len(self._names)}"
        self.capture.keep_alive.append(obj)
        self.lines.append(f"{name} = {expression}")
        return name

    def _tuple(self, parts: Any) -> str:
        if run := lists.run_in(parts):
            columns = map(self.operand, run.columns)
            return self.call(_items, self.constant(run.form), self.of(run.length), *columns)
        return f"({''.join(self.of(part) + ', ' for part in parts)})"

    def of(self, value: Any) -> str:
        """An expression for `value`, valid after the lines written so far."""
        kind, capture = type(value), self.capture
        if kind is Sym or kind is Opaque:
            return self.operand(capture.number(value) if kind is Sym else value.value)
        if kind is Choice:
            return f"{self._tuple(value.options)}[{self.of(value.tag)}]"
        if kind is Poison:
            value._misused()
        is_lasting = kind is types.FunctionType and not is_made_inside(value)
        if is_constant(value) or (is_lasting and id(value) not in capture.world.objects):
            return self.constant(value)
        if id(value) in self._names:
            return self._names[id(value)]
        if issubclass(kind, Tensor):
            return self._tensor(value)
        if id(value) in capture.world.objects:
            return self._outside(capture.world.objects[id(value)])
        if id(value) in capture.host.handed:
            return self.of(capture.host.handed[id(value)][1])
        if issubclass(kind, tuple):
            parts = self._tuple(value)
            is_plain = kind is tuple and not lists.run_in(value)
            made = parts if is_plain else self.call(tuple.__new__, self.constant(kind), parts)
            if kind.__dictoffset__:
                made = self._named(value, made)
                self.lines.append(self.call(object.__setattr__, made, "'__dict__'", self.of(vars(value))))
            return made
        return self._object(value)

    def _object(self, value: Any) -> str:
        kind = type(value)
        if kind is slice:
            return self.call(slice, *map(self.of, (value.start, value.stop, value.step)))
        if kind is types.MethodType:
            return self.call(kind, self.of(value.__func__), self.of(value.__self__))
        if kind is functools.partial:
            return self.call(
                kind, self.of(value.func), f"*{self.of(value.args)}", f"**{self.of(value.keywords)}"
            )
        if kind in containers.VIEWS:
            return f"{self.of(containers.behind(value))}.{containers.VIEWS[kind]}()"
        if kind is types.MappingProxyType:
            return self.call(kind, self.of(containers.behind(value)))
        if kind is np.ndarray:
            return self._named(value, self.call(copy.copy, self.constant(value)))
        if kind is types.FunctionType:
            return self._function(value)
        if kind is list:
            self.rebuilt.append(value)
            name = self._named(value, "[]")
            self.lines.append(f"{name} += {self._tuple(value)}")
        else:
            self._start(value)
            self._fill(value)
        return self._names[id(value)]

    def _function(self, function: types.FunctionType) -> str:
        cells = [cell for cell in function.__closure__ or () if self._start(cell)]
        fixed = map(self.constant, (function.__code__, function.__globals__, function.__name__))
        made = map(self.of, (function.__defaults__, function.__closure__))
        name = self._named(function, self.call(types.FunctionType, *fixed, *made))
        for part in ("__kwdefaults__", "__qualname__", "__doc__", "__module__", *_ANNOTATIONS):
            self.lines.append(f"{name}.{part} = {self.of(getattr(function, part))}")
        for cell in cells:
            self._fill(cell)
        self._fill_dict(f"{name}.__dict__", vars(function))
        return name

    def _start(self, value: Any) -> bool:
        """Makes an empty object, so that its content can refer to it; False if the object exists already."""
        existing = self._names, self.capture.world.objects, self.capture.host.handed
        if any(id(value) in made for made in existing):
            return False
        model = blank(value) if not isinstance(value, BaseException) else type(value).__new__(type(value))
        if model is None or type(value).__module__.startswith("oarlock.jit"):
            refuse(f"a {type(value).__name__} that is made inside the function cannot leave it")
        self.rebuilt.append(value)
        self._named(value, "{}" if type(value) is dict else self.call(blank, self.constant(model)))
        return True

    def _fill(self, value: Any) -> None:
        name, content = self._names[id(value)], journal.read(value)
        if isinstance(content, dict):
            self._fill_dict(name, content, type(value) is dict)
        else:
            self.lines.append(self.call(journal.write, name, self._tuple(tuple(content))))
        if isinstance(value, BaseException):
            self.lines.append(f"{name}.args = {self.of(value.args)}")
            self.lines += [f"{name}.{field} = {self.of(item)}" for field, item in fields_of(value).items()]
            if value.__cause__ is not None:
                self.lines.append(f"{name}.__cause__ = {self.of(value.__cause__)}")
        if type(value).__dictoffset__:
            self._fill_dict(f"{name}.__dict__", vars(value))

    def _fill_dict(self, name: str, content: dict[Any, Any], plain: bool = True) -> None:
        for key, item in content.items():
            self.lines.append(self.store(name, key, item, plain))

    def store(self, name: str, key: Any, item: Any, plain: bool) -> str:
        if is_move(key):
            key, item = key[1], UNDEFINED
        if plain and type(item) is not Choice and item is not UNDEFINED and item is not KEEP:
            return f"{name}[{self.of(key)}] = {self.of(item)}"
        return self.call(journal.put, name, self.of(key), self.of(item))

    def _tensor(self, tensor: Tensor) -> str:
        state = self.capture.tensors.state(tensor)
        return self._named(tensor, self.operand(self.capture.tensors.held(state).value))


class ResultRecipe(Recipe):
    """For what outlives the call. A tensor is then also an identity, a gradient, and perhaps a view."""

    def __init__(self, capture: Capture) -> None:
        super().__init__(capture, lambda outside: outside.name)
        self._stale: dict[TensorState, Any] = {}  # whether a view has gone unused since its base was written
        self._arrays: list[np.ndarray] = []

    def _object(self, value: Any) -> str:
        if type(value) is np.ndarray:
            outer = [record.obj for record in self.capture.world.objects.values()]
            others = [other for other in (*outer, *self._arrays) if isinstance(other, np.ndarray)]
            if any(np.may_share_memory(value, other) for other in others):
                refuse("a NumPy array that shares memory with another outlives the call", "Copy it")
            self._arrays.append(value)
        return super()._object(value)

    def _tensor(self, tensor: Tensor) -> str:
        state = self.capture.tensors.state(tensor)
        if state.outside is not None:
            return state.outside.name
        self._stale[state] = self.capture.tensors.is_behind(state)
        name = super()._tensor(tensor)
        self._tensors.append(state)
        outer = [twin for twin in state.twins if twin.outside is not None]
        for twin in outer:
            assert twin.outside is not None
            self.lines.append(f"if {self.of(state.origin)} == {twin.origin}: {name} = {twin.outside.name}")
        if state.grad is not None and type(state.grad) is not Poison:
            self.lines.append(f"{name}._grad = {self.of(state.grad)}")
        if state.strided and not state.root.may_be_dense:
            self.lines.append(f"{name}._strided = True")
        if state.retains:
            self.lines.append(self.call(retain_grads, name))
        own = {
            key: item for key, item in vars(tensor).items() if key != "_data" and not hasattr(TensorBase, key)
        }
        self._fill_dict(f"{name}.__dict__", own)
        return name

    def view_lines(self) -> list[str]:
        """Ties each view among the results to its base, where anything else can see that memory."""
        counts = collections.Counter(state.memory for state in self._tensors)
        pending = [state for state in self._tensors if state.memory.outside or counts[state.memory] > 1]
        lines = {}
        while pending:
            state = pending.pop()
            if state.base is not None and state.born not in lines:
                names = self.of(state.tensor), self.of(state.base.tensor), self.of(state.steps)
                flags = state.linked, state.strided, self._stale.get(state, False)
                lines[state.born] = self.call(_attach, *names, *map(self.of, flags))
                pending.append(state.base)
        return [lines[born] for born in sorted(lines)]
