"""The paths that are being joined: what is older than they are, what each has left, and the holes that they fill."""

from __future__ import annotations

import functools
import gc
import types
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from oarlock.eager import Tensor
from oarlock.eager.core.mode import state as mode
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Int, Sym, freeze, kind_of
from oarlock.runtime.ir.types import SIZE, ScalarType
from oarlock.runtime.roles import COMPILER_ROLES, role_of

from ..core.journal import Changes
from ..core.values import DEAD, PLAIN, Container, is_constant
from ..outside.source import Overlay
from ..tensors.dynamic_list import DynamicList
from ..tensors.state import Memory, TensorState

if TYPE_CHECKING:
    from .capture import Capture

# The classes, by their ids, at which a search for older objects ends. A traceback's frames lead to what is newer.
_ENDS = frozenset(map(id, (*PLAIN, Sym, Value, DynamicList, types.TracebackType)))
_HOLDERS = frozenset(map(id, (types.CellType, types.FunctionType, tuple, list, dict)))  # the commonest others


class Fork(NamedTuple):
    """The moment at which the paths parted."""

    value_id: int
    clock: int
    leaves: int
    roots: Sequence[Any]


class Phi(NamedTuple):
    """`fillers[i]()`, called inside path `i`, gives what that path puts in. It is None if that is never read."""

    value: Value
    fillers: list[Callable[[], Value] | None]


class Fold(NamedTuple):
    """A branch for the end of a path, which fills `phis` from its first side if `tag` is `first`."""

    tag: Int
    first: int
    phis: list[Phi]


def alive(values: Iterable[object]) -> list[Any]:
    return [value for value in values if value is not DEAD]


def each_alive(function: Callable[[Any], Any], values: Iterable[object]) -> list[Any]:
    return [value if value is DEAD else function(value) for value in values]


class JoinState:
    """`form` describes the result, so that a loop can tell when another turn would change nothing."""

    def __init__(self, capture: Capture, fork: Fork, for_loop: bool = False) -> None:
        self.capture, self.fork, self.for_loop = capture, fork, for_loop
        self.folds: dict[int, list[Fold]] = {}  # by path; they run before its fillers
        self._made_from: dict[int, list[Any]] = {}  # for what a fold has made, what it may be
        self._copies: dict[tuple[int, int], object] = {}  # by path and object, the first one rebuilt from it
        self._rebuilt: list[tuple[object, list[object]]] = []  # each with what it is on each path
        self.test: Sym | None = None  # for a branch: it holds on the first path, and not on the second
        self.phis: list[Phi] = []
        self.form: list[Any] = []
        self._sides: Sequence[Changes | None] = ()
        self._memo: dict[Any, Any] = {}
        self._exported: dict[Memory, list[TensorState]] = {}  # the joined tensors that may be each memory
        self._names: dict[TensorState, TensorState] = {}  # the first joined tensor that may be each tensor
        self._caught_up: set[TensorState] = set()  # those made from a view that was behind its base

    @functools.cached_property
    def _older(self) -> set[int]:
        """The capture's own objects that could be reached when the paths parted."""
        outside, seen = self.capture.outside, set[int]()
        own_classes, own_descriptors = self.capture.own_classes, self.capture.own_descriptors
        known = outside.objects
        pending = [*self.fork.roots, *outside.roots(), self.capture.registers, vars(mode)]
        while pending:
            obj = pending.pop()
            if (key := id(obj)) in seen or id(kind := type(obj)) in _ENDS:
                continue
            if key in own_classes:
                seen.add(key)
                pending += [*own_classes[key][0].__bases__, *vars(obj).values()]
                continue
            if key in own_descriptors:
                seen.add(key)
                pending += gc.get_referents(obj)
                continue
            is_plain_holder = id(kind) in _HOLDERS
            if key in known or (not is_plain_holder and is_constant(obj)):
                continue
            seen.add(key)
            if type(obj) is types.FunctionType:
                pending += [obj.__closure__, obj.__defaults__, obj.__kwdefaults__, obj.__dict__]
            elif is_plain_holder:
                pending += gc.get_referents(obj)
            elif isinstance(obj, Tensor):
                seen.add(id(vars(obj)))
            elif isinstance(obj, Overlay):
                pending += obj.values()
            elif role_of(type(obj).__module__) not in COMPILER_ROLES or isinstance(obj, Container):
                pending += [
                    getattr(obj, "__dict__", None) if type(obj).__dictoffset__ else None,
                    *gc.get_referents(obj),
                ]
        return seen

    def is_older(self, obj: object) -> bool:
        if isinstance(obj, Tensor):
            obj = self.capture.tensors.state(obj)
        if type(obj) is TensorState:
            return obj.born < self.fork.clock
        return id(obj) in self.capture.outside.objects or type(obj) is Overlay or id(obj) in self._older

    def _is_visible(self, item: object) -> bool:
        """Whether a number or a graph value is defined outside the paths."""
        atoms = item.atoms() if type(item) is Sym else [item] if type(item) is Value else ()
        return all(atom.id < self.fork.value_id or atom in self.capture.graph.params for atom in atoms)

    def _content(self, obj: object, side: int) -> Any:
        changes = self._sides[side]
        return changes[id(obj)][1] if changes and id(obj) in changes else self.capture.journal.read(obj)

    def _contents(self, objects: Sequence[Any]) -> list[Any]:
        return [obj if obj is DEAD else self._content(obj, side) for side, obj in enumerate(objects)]

    def _originals(self, obj: object) -> list[Any]:
        """The objects of its path that `obj` may be."""
        if id(obj) not in self._made_from:
            return [obj]
        return [original for part in self._made_from[id(obj)] for original in self._originals(part)]

    def _phi(self, kind: Any, values: Sequence[object], fill: Callable[[Any], Value]) -> Value:
        self.phis.append(
            Phi(Value(kind), [None if v is DEAD else functools.partial(fill, v) for v in values])
        )
        self.form.append(Phi)
        return self.phis[-1].value

    def number(self, values: Sequence[Any], kind: ScalarType | None = None) -> Any:
        live = alive(values)
        key = tuple(value if value is DEAD else freeze(value) for value in values)
        if len(set(key) - {DEAD}) == 1 and self._is_visible(live[0]):
            self.form.append(freeze(live[0]))
            return live[0]
        if kind is SIZE and (SIZE, key) in self._memo:  # sizes that are equal on every path stay equal
            self.form.append(list(self._memo).index((SIZE, key)))
        else:
            self._memo[kind, key] = Sym.of(
                self._phi(kind or ScalarType(kind_of(live[0])), values, self.capture.number)
            )
        return self._memo[kind, key]
