"""Joins the Python states that several paths have left into one.

What the paths agree on stays as it is. Where they differ, a number or a tensor becomes a hole, which the branch
or loop fills; objects made on the way are rebuilt around their holes; and values of different kinds become a
`Choice`. An object from before the paths parted keeps its identity.
"""

from __future__ import annotations

import collections
import functools
import operator
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.core.base import ShapeList
from oarlock.runtime.ir.graph import Region
from oarlock.runtime.ir.symbolic import Int, Sym, freeze, select
from oarlock.runtime.ir.types import INT, OBJECT, SIZE

from ..core import journal, numpy_scalars
from ..core.allocation import blank, fields_of
from ..core.journal import Changes
from ..core.set_histories import Members, are_same
from ..core.tracebacks import Errors, errors
from ..core.values import (
    DEAD,
    DICT_VIEWS,
    KEEP,
    NUMBERS,
    UNDEFINED,
    Choice,
    Opaque,
    Poison,
    SymbolicArray,
    fingerprint,
    is_constant,
    is_made_inside,
    is_plain,
)
from ..outside.input_keys import InputKey
from ..outside.source import Overlay
from ..tensors.dynamic_list import DynamicList, TensorSummary, dynamic_in
from ..tensors.state import TensorState
from . import lists
from .join_state import Fold, alive, each_alive
from .joining_tensors import TensorJoiner

_MOST_OPTIONS = 4  # more strings or ranks than this in one variable make it a run-time object
_GROWING = (tuple, None)  # the kind of a tuple whose length depends on the data


def _agree_on_order(obj: object, keys: Iterable[object], contents: list[Any]) -> bool:
    """Whether each path has added its keys to a dict in the order of `keys`. That of attributes does not matter."""
    if type(obj) is Overlay:
        if not isinstance(obj.owner.obj, dict) or obj.owner.access.is_namespace:
            return True
        keys = [key for key in keys if key not in obj.owner.obj]
    places = {key: at for at, key in enumerate(keys)} if isinstance(obj, dict) else {}
    orders = [[places[key] for key in content if key in places] for content in contents]
    return all(order == sorted(order) for order in orders)


@errors(Errors.ARE_BUGS)
class Joiner(TensorJoiner):
    def states(self, sides: Sequence[Changes | None]) -> Changes:
        """The joined changes. A side is None if its path does not end in this way."""
        self._sides, self._memo, self._exported, self._copies, self._names = sides, {}, {}, {}, {}
        changed = {key: obj for side in sides if side for key, (obj, _) in side.items() if self.is_older(obj)}
        joined = {}
        for key, obj in changed.items():
            self.form.append(key)
            joined[key] = (
                obj,
                self._join_contents(obj, self._contents([DEAD if s is None else obj for s in sides])),
            )
        self._identify_rebuilt()
        return joined | self._identify_older()

    def _identity(self, values: Sequence[object]) -> Sym:
        capture = self.capture
        return Sym.of(self._phi(INT, values, lambda obj: capture.number(capture.host.identities.of(obj))))

    def _identify_rebuilt(self) -> None:
        for made, values in self._rebuilt:
            if id(made) in self.capture.journal.frozen:
                self.capture.host.identities.inherit(made, self._identity(values))
        self._rebuilt = []

    def _identify_older(self) -> Changes:
        """An object that some path may have listed keeps the identity that it had there."""
        identities = self.capture.host.identities
        given = {
            key: self._identity([DEAD if side is None else obj for side in self._sides])
            for key, (obj, _) in self.capture.journal.frozen.items()
            if obj not in identities and not isinstance(obj, tuple) and self.is_older(obj)
        }
        return {id(identities.given): (identities.given, identities.given | given)} if given else {}

    def _join_contents(self, obj: Any, contents: list[object]) -> Any:
        live = alive(contents)
        if type(live[0]) is Members:
            return self._members(live)
        if isinstance(live[0], tuple):
            return self._sequence(contents, type(obj) is list)
        if type(obj) is TensorState:
            return self._tensor_slots(obj, contents)
        joined = {}
        keys = dict.fromkeys(key for content in live for key in content)
        if not _agree_on_order(obj, keys, live):
            self._refuse("a dict whose keys are added in an order that depends on the path taken")
        for key in keys:
            if not self._is_stable(key):
                self._refuse("a dict whose key is made on one path only")
            missing = obj.owner.reads.get(key, KEEP) if type(obj) is Overlay else UNDEFINED
            self.form.append(id(key) if isinstance(key, Tensor) else key)
            joined[key] = self.join(each_alive(lambda content: content.get(key, missing), contents))  # noqa: B023
        return joined

    def _members(self, contents: list[Members]) -> Members:
        first = contents[0]
        if any(content != first for content in contents) or not all(map(self._is_stable, first)):
            self._refuse("a set whose members depend on the path taken")
        is_ordered = all(are_same(content.history, first.history) for content in contents)
        self.form.append(is_ordered)
        return first if is_ordered else Members.of(first, None)

    def _refuse(self, what: str) -> object:
        return Poison(f"{what} cannot be carried out of a branch or loop on a tensor")._misused()

    def _tensor_slots(self, state: TensorState, contents: Sequence[object]) -> dict[str, Any]:
        joined = journal.read(state)
        helds = each_alive(operator.itemgetter("held"), contents)
        if state.base is None or any(
            held.epoch != state.held.epoch or held.may != state.held.may for held in alive(helds)
        ):
            # Otherwise it is a view, whose numbers are made again from its base when it is next used.
            joined["held"] = self._held(each_alive(lambda _: state, contents), catches_up=not state.linked)
        grads = each_alive(operator.itemgetter("grad"), contents)
        if any(grad is not KEEP for grad in alive(grads)):
            grads = each_alive(lambda grad: self.capture.tensors.input_guards.known_grad(state, grad), grads)
        joined["grad"] = self.join(grads)
        for slot in ("dirty", "rebased"):
            joined[slot] = self.number(each_alive(operator.itemgetter(slot), contents))
        return joined

    def _is_stable(self, value: Any) -> bool:
        kind = type(value)
        if kind is Sym or kind is Opaque:
            return self._is_visible(value if kind is Sym else value.value)
        if kind is Choice:
            return self._is_visible(value.tag) and all(map(self._is_stable, value.options))
        if kind is DynamicList:
            return self._is_visible(value.length) and all(map(self._is_visible, value.columns))
        if kind is slice:
            return self._is_stable((value.start, value.stop, value.step))
        if issubclass(kind, tuple):
            return all(map(self._is_stable, value))
        return kind in (Poison, InputKey) or is_constant(value) or self.is_older(value)

    def join(self, values: Sequence[object]) -> Any:
        """One value that is `values[i]` on path `i`."""
        live = alive(values)
        if not live:
            return DEAD
        if all(value is live[0] for value in live) and self._is_stable(live[0]):
            self.form.append(fingerprint(live[0]) if is_plain(live[0]) else id(live[0]))
            return live[0]
        values = [self._narrowed(value, side) for side, value in enumerate(values)]
        values = [self._folded(self._listed(value, side), side) for side, value in enumerate(values)]
        live = alive(values)
        options = [() if v is DEAD else v.options if type(v) is Choice else (v,) for v in values]
        boxed = self._boxed_kinds([option for side in options for option in side])
        grows = self._is_growing_tuple(live)
        groups: dict[Any, list[Any]] = {}
        places = []
        for side, choices in enumerate(options):
            keys: list[Any] = []
            for option in choices:
                kind = (
                    Opaque
                    if issubclass(type(option), boxed)
                    else _GROWING
                    if grows
                    else self._kind(option, side)
                )
                keys.append((kind, sum(key[0] == kind for key in keys)))
                groups.setdefault(keys[-1], [DEAD] * len(values))[side] = option
            places.append(keys)
        order = list(groups)
        joined = tuple(self._merge(key[0], members) for key, members in groups.items())
        if len(joined) == 1:
            return joined[0]

        def tag(side: int) -> object:
            chosen: Int
            *rest, chosen = [order.index(key) for key in places[side]]
            for index, place in enumerate(rest):
                chosen = select(values[side].is_at(index), place, chosen)
            return chosen

        fillers = [functools.partial(tag, side) if keys else DEAD for side, keys in enumerate(places)]
        return Choice(Sym.of(self._phi(SIZE, fillers, lambda make: self.capture.number(make()))), joined)

    def _narrowed(self, value: object, side: int) -> object:
        """The one option that the branch's test leaves to a choice, as in `zeros if grad is None else grad`."""
        if type(value) is not Choice or self.test is None:
            return value
        capture = self.capture
        with capture.inside(Region()):
            capture.learn(capture.number(self.test), side == 0)
            facts = [capture.fact(value.is_at(at)) for at in range(len(value.options))]
        possible = [
            option
            for option, fact in zip(value.options, facts)
            if fact or (fact is None and True not in facts)
        ]
        return possible[0] if len(possible) == 1 else value

    def _listed(self, value: Any, side: int) -> object:
        """A view of a dict that a path has made is carried as what it shows."""
        if type(value) not in DICT_VIEWS or self.is_older(value):
            return value
        if self.capture.outside.find(self.capture.outside.behind(value)) is not None:
            return Poison("a view of a dict from outside is made on a path that depends on a tensor")
        with self.capture.journal.applied(self._sides[side] or {}):
            self.capture.keep_alive.append(items := list(value))
        return items

    def _folded(self, value: object, side: int) -> Any:
        """Makes one option of those that a turn has left of one kind, or each round would add another.

        They come from `if test: items = [...]`, where the branch had to keep the identity of the earlier list.
        """
        if not self.for_loop or type(value) is not Choice:
            return value
        if len({self._kind(option, side) for option in value.options}) == len(value.options):
            return value
        merged = value.options[-1]
        for index in reversed(range(len(value.options) - 1)):
            inner = Joiner(self.capture, self.fork)
            inner._sides, inner._older = [self._sides[side]] * 2, self._older
            merged = inner.join([value.options[index], merged])
            inner._identify_rebuilt()
            self.folds.setdefault(side, []).append(Fold(value.tag, index, inner.phis))
            self._made_from |= inner._made_from
            self.capture.keep_alive.append(inner)
        return merged

    def _is_growing_tuple(self, values: list[Any]) -> bool:
        """Whether these are tuples of like items whose length a loop changes, so that they need a `DynamicList`."""
        if any(type(value) is not tuple for value in values):
            return False
        if any(map(dynamic_in, values)):
            return True
        if not self.capture.loops or len({*map(len, values)}) == 1:
            return False
        forms = [lists.form_of(item) for value in values for item in value]
        return forms[0] is not None and all(form == forms[0] for form in forms)

    def _boxed_kinds(self, options: list[Any]) -> tuple[type, ...]:
        """The classes whose values are too various for a `Choice`, and so become run-time objects."""
        strings = {option for option in options if type(option) is str}
        ranks = {option.ndim for option in options if issubclass(type(option), Tensor)}
        any_object = any(type(option) is Opaque for option in options)
        boxed: list[type] = []
        if any_object or len(strings) > _MOST_OPTIONS:
            boxed.append(str)
        if len(ranks) > _MOST_OPTIONS:
            boxed.append(Tensor)
        return tuple(boxed)

    def _kind(self, value: Any, side: int) -> Any:
        """Equal for values that can be merged into one."""
        kind = type(value)
        if kind is Sym or kind in NUMBERS:
            return numpy_scalars.type_of(value)
        if is_plain(value):
            return "same", fingerprint(value)
        if kind is Poison:
            return "same", Poison
        if kind in (Opaque, slice):
            return kind
        if kind is types.MethodType:
            function = value.__func__
            if (
                type(function) is types.FunctionType
                and is_made_inside(function)
                and not self.is_older(function)
            ):
                self._refuse("a method whose function is made on one path")
            return kind, function
        if issubclass(kind, tuple):
            return kind, len(value)
        if issubclass(kind, Tensor):
            state = self.capture.tensors.state(value)
            exact = self.capture.hints.exact_tensors or kind is not Tensor and state.source is None
            if self.capture.hints.exact_views and self._can_stay_a_view(state):
                return TensorState, state
            if not (exact and self.is_older(value)):
                return (
                    Tensor,
                    state.held.value.tensor_type.dtype,
                    state.held.value.tensor_type.rank,
                    state.held.value.tensor_type.device,
                    exact and state.gaps,
                )
        if self._is_stable(value):
            return "same", id(value)
        if kind is ShapeList:
            return kind, len(self._content(value, side))
        if issubclass(kind, collections.deque):
            return kind, value.maxlen
        if issubclass(kind, dict):  # the order of the keys is part of a dict
            factory = value.default_factory if issubclass(kind, collections.defaultdict) else None
            keys = (fingerprint(key) if is_plain(key) else id(key) for key in self._content(value, side))
            return kind, id(getattr(factory, "__code__", factory)), *keys
        if kind is functools.partial and self._is_stable(value.func):
            return kind, id(value.func), len(value.args), *value.keywords
        return (kind, value.__code__) if kind is types.FunctionType else (kind,)

    def _merge(self, kind: Any, values: list[object]) -> Any:
        first = alive(values)[0]
        self.form.append(kind)
        if kind in NUMBERS:
            return self.number(values)
        if kind in tuple(numpy_scalars.KINDS):
            return numpy_scalars.of(self.number(values), kind)
        if kind is Opaque:
            return Opaque(self._phi(OBJECT, values, self.capture.host.boxed))
        if kind is slice:
            return slice(*self.join(each_alive(lambda part: (part.start, part.stop, part.step), values)))
        if kind[0] is types.MethodType:
            return types.MethodType(
                first.__func__, self.join(each_alive(operator.attrgetter("__self__"), values))
            )
        if kind[0] is functools.partial and len(kind) > 1:
            args, named = self.join(each_alive(lambda made: (made.args, (*made.keywords.values(),)), values))
            return functools.partial(first.func, *args, **dict(zip(first.keywords, named)))
        if kind[0] == "same":
            return first
        if kind[0] is TensorState:
            return self._view(kind[1], [value is not DEAD for value in values]).tensor
        if isinstance(first, tuple):
            if type(first).__dictoffset__ and any(alive(self._contents(each_alive(vars, values)))):
                return Poison("a tuple with attributes of its own is made on a path that depends on a tensor")
            return tuple.__new__(type(first), self._sequence(values, kind is _GROWING))
        key = tuple(map(id, values))
        if key in self._memo:
            self.form.append(list(self._memo).index(key))
        elif isinstance(first, Tensor):
            stable = all(value is first for value in alive(values)) and self.is_older(first)
            self._memo[key] = first if stable else self._tensor(values)
        else:
            self._rebuild(key, first, values)
        return self._memo[key]

    def _forbid(self, obj: object, reason: str) -> None:
        for part in (obj, *([vars(obj)] if type(obj).__dictoffset__ else [])):
            self.capture.journal.frozen[id(part)] = part, reason

    def _freeze_joined(self) -> None:
        """What has just gone into a list of the graph may have been joined already, under another name."""
        for memory, states in self._exported.items():
            for joined in states:
                joined.memory.frozen = joined.memory.frozen or memory.frozen
        for state, joined in self._names.items():
            joined.is_listed |= state.is_listed
        frozen = self.capture.journal.frozen
        for (_, original), made in self._copies.items():
            if original in frozen:
                self._forbid(made, frozen[original][1])

    def _guard_copy(self, made: object, values: list[object]) -> None:
        """Names that share an object on some paths only get an object each, so neither may change."""
        frozen = self.capture.journal.frozen
        for side, value in enumerate(values):
            for original in () if value is DEAD else self._originals(value):
                if id(original) in frozen:
                    self._forbid(made, frozen[id(original)][1])
                if (other := self._copies.setdefault((side, id(original)), made)) is not made:
                    for obj in (made, other):
                        self._forbid(obj, "a tensor decides whether another name refers to it too")
        self.form.append(id(made) in frozen)
        self._made_from[id(made)] = alive(values)
        self._rebuilt.append((made, values))

    def _rebuild(self, key: object, first: Any, values: list[object]) -> None:
        """Makes one object in the place of those that the paths made."""
        parts = lambda *names: self.join(
            each_alive(lambda obj: tuple(getattr(obj, name) for name in names), values)
        )
        made: Any
        if type(first) is types.FunctionType:
            self._memo[key] = Poison("a recursive function is made on a path that depends on a tensor")
            closure, defaults, keywords = parts("__closure__", "__defaults__", "__kwdefaults__")
            if any(type(cell) is not types.CellType for cell in closure or ()):
                return
            made = types.FunctionType(first.__code__, first.__globals__, first.__name__, defaults, closure)
            made.__kwdefaults__, made.__qualname__ = keywords, first.__qualname__
        elif isinstance(first, np.ndarray) and len({freeze(array) for array in alive(values)}) == 1:
            made = first
        elif any(value in self.capture.callback_objects for value in alive(values)):
            made = Poison(
                f"a {type(first).__name__} made on a path that depends on a tensor is given to a hook or a PyLayer, "
                "and is used after that path"
            )
        elif type(first) is SymbolicArray or (made := blank(first)) is None:
            made = Poison(
                f"a {type(first).__name__} made on a path that depends on a tensor is used after that path"
            )
        self._memo[key] = made
        if type(made) is np.ndarray and any(
            self._copies.setdefault((side, id(value)), key) != key
            for side, value in enumerate(values)
            if value is not DEAD
        ):
            self._refuse("a NumPy array that two names share on some paths only")
        if type(made) in (Poison, np.ndarray):
            return
        if type(made) is not types.FunctionType:
            self.capture.journal.write(made, self._join_contents(made, self._contents(values)))
        if isinstance(made, BaseException):
            made.args, cause = parts("args", "__cause__")
            if cause is not None and not issubclass(type(cause), BaseException):
                self._refuse("an exception whose cause depends on the path taken")
            made.__cause__ = cause
            made.__suppress_context__ = first.__suppress_context__
            for name in dict.fromkeys(name for error in alive(values) for name in fields_of(error)):
                setattr(made, name, parts(name)[0])
        if type(made).__dictoffset__:
            vars(made).update(self._join_contents(None, self._contents(each_alive(vars, values))))
        self._guard_copy(made, values)

    def _sequence(self, contents: list[Any], may_grow: bool) -> tuple[Any, ...]:
        live = alive(contents)
        dynamics = [dynamic for content in live if (dynamic := dynamic_in(content))]
        if not dynamics and len({len(content) for content in live}) == 1:
            self.form.append(len(live[0]))
            return tuple(
                self.join(each_alive(operator.itemgetter(at), contents)) for at in range(len(live[0]))
            )
        forms, each = [dynamic.form for dynamic in dynamics], [dynamic.leaves for dynamic in dynamics]
        for side, content in enumerate(contents):
            if content is not DEAD and not dynamic_in(content):
                with self.capture.journal.applied(self._sides[side] or {}):
                    forms += map(lists.form_of, content)
                    each += [
                        lists.leaves_of(item, functools.partial(self._held_on, side=side)) for item in content
                    ]
        self._freeze_joined()
        if not may_grow or forms[0] is None or any(form != forms[0] for form in forms):
            self.form.append(Poison)
            return (
                Poison(
                    lists.UNLIKE
                    if may_grow
                    else "a deque or a subclass of list has a length that depends on the data"
                ),
            )
        leaves = tuple(
            TensorSummary(
                tuple(n if self._is_visible(n) else None for n in leaf.dims),
                *self._masks(leaf.may, leaf.must),
                leaf.group,
                leaf.gaps,
            )
            for leaf in lists.common_leaves(each)
        )
        self.form += [forms[0], *(freeze((leaf.dims, leaf.may, leaf.must, leaf.gaps)) for leaf in leaves)]

        def columns(content: Any) -> Callable[[], Any]:
            dynamic = dynamic_in(content)
            return functools.cache(
                lambda: dynamic.columns if dynamic else lists.columns_of(forms[0], content)
            )

        makers = each_alive(columns, contents)
        kinds = enumerate(lists.column_types(forms[0]))
        phis = tuple(self._phi(kind, makers, lambda make, at=at: make()[at]) for at, kind in kinds)  # type: ignore[misc]
        lengths = each_alive(
            lambda content: content[0].length if dynamic_in(content) else len(content), contents
        )
        return (DynamicList(forms[0], leaves, phis, self.number(lengths, SIZE)),)
