"""Everything that a capture reads from outside, and the guards that check it on each later call.

An outside object is never changed during capture. Writes go to an overlay, which later reads consult and which
is replayed after every call. A guard finds objects by the way they were reached, not by identity, so a new
object of the same form needs no new capture.
"""

from __future__ import annotations

import collections
import enum
import gc
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from oarlock.eager import Tensor
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Sym, atoms_in
from oarlock.runtime.ir.types import ScalarType
from oarlock.runtime.roles import is_library

from ...errors import CallOut
from ...wording import shown
from ..core import journal
from ..core.builder import CaptureBuilder
from ..core.set_histories import SetHistory, from_outside
from ..core.values import (
    UNDEFINED,
    Marker,
    fingerprint,
    holds_objects,
    is_built_in,
    is_constant,
    is_fixed,
    is_plain,
    refuse,
)
from .access import Access
from .guard_set import GuardSet
from .guards import Absent, Demand, Equals, HasType, HasValue, Holds, Is, SameObject, Topic
from .input_keys import InputKey
from .patches import Patches, PatchWatch
from .source import Source

T = TypeVar("T")
_IDS_BEFORE_BREAK = 3
_NAMED = (type, types.ModuleType)


class KeyedSlot(NamedTuple):
    """A keyed slot: an item of a dict, an attribute of a class or of `__slots__`, or the content of a cell."""

    value: object  # `UNDEFINED` if it has none
    is_present: str  # an expression
    access: Access


class _OutsideTuple(NamedTuple):
    made: tuple[object, ...]  # what the capture works with
    original: tuple[object, ...]
    accesses: list[Access]


class OutsideState:
    """`adopt_tensor` makes a newly met tensor an input of the graph."""

    def __init__(
        self, builder: CaptureBuilder, patches: Patches, adopt_tensor: Callable[[Source], None]
    ) -> None:
        self.builder, self.hints, self.patches = builder, builder.hints, patches
        self._adopt_tensor = adopt_tensor
        self.guards = GuardSet()
        self.constant = self.guards.constant
        self.objects: dict[int, Source] = {}
        self.changed: dict[Source, None] = {}
        self.observed: dict[str, object] = {}  # by path, to tell later captures what keeps changing
        self.compares_identity = False
        self.is_assigning = False  # a layer is finding the table for a member, whatever the old value is
        self.visited: set[Source] | None = None  # while a hook is being rehearsed, the objects that it uses
        self.looked_up: list[tuple[Source, object]] | None = None  # likewise a cached function's slots
        self.numbers: dict[Value, int | float] = {}  # what each varying number is in this call
        self.ids: set[Value] = set()  # those of them that are ids
        self._params: dict[str, Value] = {}
        self._tuples: dict[int, _OutsideTuple] = {}  # by the id of what the capture works with
        self._own_module: str | None = None
        # What settled classes hold under a name, by the class's id, until the function writes to any class.
        self.members: dict[tuple[int, str], object] = {}
        self.has_written_class = False
        self.watch = PatchWatch()
        watch = self.constant(self.watch)
        self.guards.add(
            Holds(
                f"{watch}.version() == {watch}.seen or not {watch}.is_outdated()",
                Demand(Topic.STRUCTURE, "oarlock's classes and tensor functions", "are", "as they were"),
                "a class or a tensor function of oarlock has been patched",
            )
        )

    def reference(self, obj: object) -> Access:
        """The way to an outside object or a constant."""
        source = self.objects.get(id(obj))
        return Access.named(self.constant(obj), shown(obj)) if source is None else source.access

    def param(self, access: Access, kind: Any) -> Value:
        """The parameter of the graph that each call gives this value for."""
        if access.code not in self._params:
            self._params[access.code] = value = Value(kind)
            self.builder.graph.params.append(value)
            self.guards.inputs[value] = access
        return self._params[access.code]

    def varying_number(self, access: Access, kind: ScalarType, now: int | float) -> Sym:
        """A parameter for a number that a later capture may fix after all."""
        value = self.param(access, kind)
        self.guards.varying[value], self.numbers[value] = access, now
        return Sym.of(value)

    # Objects

    def find(self, obj: object) -> Source | None:
        """The record of an outside object. Classes, modules and enums are outside wherever they were met."""
        if id(obj) in self.builder.own_classes:
            return None
        if (source := self.objects.get(id(obj))) is None:
            if isinstance(obj, _NAMED):
                source = self.hold(obj, obj.__name__)
            elif isinstance(obj, enum.Enum):
                source = self.hold(obj, f"{type(obj).__name__}.{obj._name_}")
            else:
                return None
        if self.visited is not None:
            self.visited.add(source)
        elif source.is_foreign:
            refuse(
                f"`{source.label}` is used by the function, and changed by a hook while the graph runs",
                "Give the hook an object of its own",
            )
        return source

    def hold(self, obj: object, name: str) -> Source:
        """The record of an object that is the same one on every call."""
        return self.objects.get(id(obj)) or self._hold(obj, Access.named("", name))

    def _hold(self, obj: object, access: Access) -> Source:
        source = self.objects[id(obj)] = Source(obj, access.with_code(self.constant(obj)))
        source.is_pinned = True
        return source

    def namespace(self, members: dict[str, object], owner: str) -> Source:
        """`hold` for the dict of a module or a class. The user reads the function's own globals by bare names."""
        if id(members) in self.objects:
            return self.objects[id(members)]
        label = "" if owner in ("__main__", self._own_module) else owner
        return self._hold(members, Access("", label, owner).namespace(""))

    def globals_of(self, members: dict[str, object]) -> Source:
        module = str(members.get("__name__", "globals"))
        if self._own_module is None and not is_library(module):
            self._own_module = module
        return self.namespace(members, module)

    def pin(self, obj: object) -> None:
        """From here on, the capture depends on which object this is."""
        source = self.objects.get(id(obj))
        if source is not None and not source.is_pinned:
            source.is_pinned = True
            self.guards.add(Is(source.access, obj, Topic.STRUCTURE))

    def id_of(self, source: Source) -> int | Sym:
        """`id()` of an outside object. From the second object on it is an input of the graph, as a float is."""
        access, now = source.access.derived(f"id({source.code})", "id({})"), id(source.obj)
        self.observed[access.path] = now
        others = len(self.hints.seen.get(access.path, set()) - {now})
        if others and not self.hints.pins_ids and access.path not in self.hints.pinned:
            number = self.varying_number(access, ScalarType(int), now)
            self.ids.update(number.atoms())
            return number
        if self.hints.breaks_at_changes and others >= _IDS_BEFORE_BREAK:
            refuse(f"`{access.label}` keeps changing", call_out=CallOut.CHANGING)
        self.guards.add(Equals(access, now))
        return now

    def guard_value(self, value: Any, access: Access, varying: bool = False) -> Any:
        """Guards a value that has just been read from outside, and gives what the capture should work with."""
        access, kind = self.guards.bind(access), type(value)
        if is_plain(value):
            return self._guard_plain(value, access, varying)
        self.observed[access.path] = id(value) if is_fixed(value) else kind
        if id(value) in self.objects:
            if (known := self.objects[id(value)]).code != access.code:
                self.guards.add(SameObject(access, known.access))
        elif is_fixed(value):
            self.guards.add(Is(access, value, Topic.STRUCTURE))
        elif (
            kind is types.FunctionType
            and is_library(value.__globals__.get("__name__"))
            and not value.__closure__
        ):
            self._hold(value, access)
            self.guards.add(Is(access, value, Topic.STRUCTURE))
        else:
            if kind is not types.CellType:  # a cell is found in a closure, which holds nothing else
                self.guards.add(HasType(access, kind, Topic.STRUCTURE))
            if kind is slice:
                parts = ("start", "stop", "step")
                return slice(*[self.guard_value(getattr(value, p), access.attribute(p)) for p in parts])
            if issubclass(kind, tuple):
                return self._guard_tuple(value, access)
            self._guard_object(self.objects.setdefault(id(value), Source(value, access)))
        return value

    def _guard_plain(self, value: Any, access: Access, varying: bool) -> object:
        kind, path = type(value), access.path
        self.observed[path] = fingerprint(value)
        if kind in (int, float) and path not in self.hints.pinned:
            if varying or self.hints.varies(path, value, 2 if kind is int else 1):
                self.guards.add(HasType(access, kind))
                self.observed[path] = kind
                return self.varying_number(access, ScalarType(kind), value)
        if issubclass(kind, np.number):
            self._break_if_changing(access, fingerprint(value))
        if value is None or kind is bool:
            self.guards.add(Is(access, value))
        elif isinstance(value, frozenset) and not all(map(is_constant, value)):
            self.guards.add(HasType(access, kind, Topic.STRUCTURE))
            members = self.guards.bind(access.with_code(f"tuple({access.code})"))
            for at, member in enumerate(value):
                self.guard_value(member, members.item(at))
            self.guards.add(Equals(access, value))
        else:
            self.guards.add(HasValue(access, value))
        return value

    def _break_if_changing(self, access: Access, observed: object) -> None:
        """For what cannot be an input of a graph. From its third value on, the statement that reads it stays out."""
        if self.hints.breaks_at_changes and len(self.hints.seen.get(access.path, set()) - {observed}) >= 2:
            refuse(f"`{access.label}` is NumPy's, and keeps changing", call_out=CallOut.CHANGING)

    def _guard_tuple(self, value: tuple[object, ...], access: Access) -> tuple[object, ...]:
        kind = type(value)
        self.guards.add(Equals(_length(access), len(value)))
        if kind is not tuple and is_built_in(kind):  # it cannot be rebuilt around numbers that vary
            self.hints.pinned.update(access.item(at).path for at in range(len(value)))
        items = [self.guard_value(part, access.item(at)) for at, part in enumerate(value)]
        made = value if journal.unchanged(value, items) else tuple.__new__(kind, items)
        self._tuples.setdefault(id(made), _OutsideTuple(made, value, [])).accesses.append(access)
        if kind.__dictoffset__:
            object.__setattr__(made, "__dict__", self.guard_value(vars(value), access.attribute("__dict__")))
        return made

    def are_one_tuple(self, a: object, b: object) -> bool:
        """`a is b`. Tuples are otherwise guarded by their items alone, and rebuilt around those that vary."""
        first, second = self._tuples.get(id(a)), self._tuples.get(id(b))
        if first is None or second is None:
            return a is b
        one = first.accesses[0]
        for known in (first, second):
            for other in known.accesses:
                same = Access.named(f"({one.code} is {other.code})", f"{one.label} is {other.label}")
                self.guards.add(Is(same, known.original is first.original, Topic.STRUCTURE))
        return second.original is first.original

    def _guard_object(self, source: Source) -> None:
        """What has to be known at once of an object whose class is guarded. The rest is guarded as it is read."""
        obj, kind, access = source.obj, type(source.obj), source.access
        if kind in weakref.ProxyTypes or issubclass(kind, np.recarray):
            refuse(f"`{source.label}` is a {kind.__name__}, whose attributes cannot be guarded")
        if issubclass(kind, Tensor):
            self._adopt_tensor(source)
            if kind is not Tensor:
                self.patches.follow_overrides(kind)
        elif kind is types.FunctionType:
            self.observed[access.path] = obj.__code__
            self.guards.add(Is(access.attribute("__code__"), obj.__code__))
            self.guards.add(
                SameObject(access.attribute("__globals__"), self.globals_of(obj.__globals__).access)
            )
        elif kind in (types.MethodType, types.BuiltinMethodType):
            self.part(source, "__self__")
            self.part(source, "__func__" if kind is types.MethodType else "__name__")
        elif issubclass(kind, collections.deque):
            self.hints.pinned.add(access.attribute("maxlen").path)
        elif issubclass(kind, np.ndarray):
            self.guards.add(Equals(access.attribute("shape"), obj.shape))
            self.guards.add(Equals(access.attribute("dtype"), obj.dtype))

    def guard_content(self, array: np.ndarray) -> None:
        source = self.find(array)
        if source is not None and "tobytes" not in source.parts:
            if type(array) not in (np.ndarray, np.memmap) or array.dtype.hasobject:
                refuse(
                    f"`{source.label}` is a {type(array).__name__} that holds more than numbers",
                    "Use a list, or a plain array of numbers",
                )
            content = source.parts["tobytes"] = self.observed[source.path] = array.tobytes()
            self.guards.add(Equals(source.access.attribute("strides"), array.strides))
            self._break_if_changing(source.access, content)
            self.guards.add(
                Holds(
                    f"{source.code}.tobytes() == {self.constant(content)}",
                    Demand(Topic.VALUE, source.label, "has", "the same content"),
                    f"the content of `{source.label}` has changed",
                )
            )

    def part(self, source: Source, attribute: str) -> Any:
        """An attribute that Python itself keeps, such as `__dict__`, `__closure__` or `__defaults__`."""
        if attribute not in source.parts:
            value = _kept(source.obj, attribute)
            source.parts[attribute] = self.guard_value(value, source.access.attribute(attribute))
            if attribute == "__dict__":
                self.objects[id(value)].varying = getattr(type(source.obj), "_varying", ())
        return source.parts[attribute]

    def kept(self, obj: object, attribute: str) -> Any:
        """`part`, for an object that may be the capture's own."""
        source = self.find(obj)
        return _kept(obj, attribute) if source is None else self.part(source, attribute)

    def guard_closure(self, source: Source) -> None:
        """Guards the way to each of a function's cells."""
        function = source.obj
        for at, (name, cell) in enumerate(zip(function.__code__.co_freevars, function.__closure__ or ())):
            if at not in source.parts and name == "__class__":
                if not source.is_pinned:  # one method's code serves each class that a factory makes
                    source.parts[at] = cell
                    self.guards.add(Is(source.access.with_code(f"{source.code}.__closure__[{at}]"), cell))
            elif at not in source.parts:
                closure = self.guards.bind(source.access.attribute("__closure__"))
                access = Access(f"{closure.code}[{at}]", name, f"{name} in {source.path}")
                source.parts[at] = self.guard_value(cell, access)

    def behind(self, view: object) -> Any:
        """The mapping that a view of a dict, or a `MappingProxyType`, shows."""
        source = self.find(view)
        if source is None:
            return _referent(view)
        if "mapping" not in source.parts:
            access = source.access.derived(f"{self.constant(_referent)}({source.code})", "{}")
            source.parts["mapping"] = self.guard_value(_referent(view), access)
        return source.parts["mapping"]

    def bases(self, kind: type) -> tuple[type, ...]:
        if id(kind) in self.builder.own_classes:
            return kind.__mro__
        source = self.hold(kind, kind.__name__)
        if "__mro__" not in source.parts:
            source.parts["__mro__"] = kind.__mro__
            self.guards.add(Is(source.access.attribute("__mro__"), kind.__mro__))
        return kind.__mro__

    # Keyed slots

    def key(self, key: object) -> Access:
        """The way to something that is hashed."""
        if type(key) is tuple:
            parts = [self.key(part) for part in key]
            return Access.tuple_of(parts)
        if type(key) is frozenset and holds_objects(key):
            members = self.key(tuple(key))
            return members.derived(f"frozenset({members.code})", "frozenset({})")
        if type(key) is InputKey:
            return self.key(key.symbolic)
        if type(key) is Sym and key.atom is not None:
            return self.guards.varying[key.atom]
        if id(key) in self.objects:
            return self.objects[id(key)].access
        self.builder.check_not_own_class(key)
        if not is_constant(key):
            refuse(
                f"a new {type(key).__name__} is used as a key of a dict from outside the function",
                "Use a string, a number or a tuple",
            )
        text = repr(key)
        return Access(self.constant(key), text if is_plain(key) else shown(key), text)

    def _holds_new_tensor(self, key: object) -> bool:
        """No dict can have had such a key when the call began, since a tensor hashes by its identity."""
        if type(key) is tuple:
            return any(map(self._holds_new_tensor, key))
        return type(key) is Tensor and id(key) not in self.objects

    def slot(self, source: Source, key: Any) -> KeyedSlot:
        obj, holder = source.obj, source.code
        if not isinstance(obj, dict | type):
            is_present = f"{key!r} in {self.constant(journal.read)}({holder})"
            is_cell = type(obj) is types.CellType
            access = (
                source.access.with_code(f"{holder}.cell_contents")
                if is_cell
                else source.access.attribute(key)
            )
            return KeyedSlot(journal.read(obj).get(key, UNDEFINED), is_present, access)
        if isinstance(obj, type):
            members = source.parts.setdefault("members", vars(obj))
            value, holder = members.get(key, UNDEFINED), self.constant(members)
        else:
            value = dict.get(obj, key.now if type(key) is InputKey else key, UNDEFINED)
        index = self.key(key)
        is_present, code = f"{index.code} in {holder}", f"{holder}[{index.code}]"
        if isinstance(obj, dict) and type(obj) not in (dict, collections.OrderedDict):
            # The guard must not run a subclass's methods, or a `defaultdict`'s factory.
            is_present = f"dict.__contains__({holder}, {index.code})"
            code = f"dict.get({holder}, {index.code}, MISS)"
        owner = source.access if isinstance(obj, type) else source.access.owner
        if owner is not None and type(key) is str:
            return KeyedSlot(value, is_present, owner.attribute(key, code))
        label, path = f"{source.label}[{index.label}]", f"{source.path}[{index.path}]"
        return KeyedSlot(value, is_present, Access(code, label, path, source.access.is_internal))

    def original(self, source: Source, key: object) -> Any:
        """What the slot held when the call began, or `UNDEFINED`."""
        if self._holds_new_tensor(key):
            return UNDEFINED
        if not self.is_assigning:
            source.consulted.add(key)
        if key not in source.reads:
            value, is_present, access = self.slot(source, key)
            if value is UNDEFINED:
                holder = f"vars({source.label})" if isinstance(source.obj, type) else source.label
                self.guards.add(Absent(is_present, self.key(key).label, holder))
                self.observed.setdefault(access.path, UNDEFINED)
            else:
                value = self.guard_value(value, access, key in source.varying)
            source.reads[key] = value
        return source.reads[key]

    def set(self, source: Source, key: object, value: object) -> None:
        if len(self.builder.scopes) > 1 or not self._holds_new_tensor(key):
            self.key(key)
        if source.is_pinned:
            self.patches.check_write(source.obj, key, value)
        if isinstance(source.obj, type):
            self.members, self.has_written_class = {}, True
        self.changed[source] = None
        self.builder.journal.touch(source.writes)
        if value is not UNDEFINED and source.writes.get(key) is UNDEFINED and isinstance(source.obj, dict):
            self._move_to_end(source, key)
        source.writes[key] = value

    def _move_to_end(self, source: Source, key: object) -> None:
        """A key that was deleted is set again. The order of the writes cannot depend on the path."""
        if len(self.builder.scopes) == 1:
            del source.writes[key]
            source.writes.pop((Marker.MOVED, key), None)
            source.writes[Marker.MOVED, key] = None
        elif source.has_keys or not source.access.is_namespace:
            refuse(
                f"a key of `{source.label}` is deleted and set again on a path that depends on a tensor",
                "Assign to it without deleting it",
            )

    def keys(self, source: Source) -> list[object]:
        """The keys that an outside dict began with."""
        keys = list(journal.read(source.obj))
        if not source.has_keys:
            source.has_keys = True
            self.observed[_length(source.access).path] = len(keys)
            if all(type(key) is str for key in keys):
                self.guards.add(Equals(source.access.derived(f"[*{source.code}]", "list({})"), list(keys)))
            else:
                access = source.access.derived(f"tuple({source.code})", "tuple({})")
                # Keys that vary would leave their order open.
                varying = atoms_in(self.guard_value(tuple(keys), access))
                self.hints.learn(self.hints.pinned, *[self.guards.varying[key].path for key in varying])
        return keys

    def has_grown(self, source: Source) -> bool:
        """Whether an earlier capture has seen this dict with another number of keys."""
        path, length = _length(source.access).path, dict.__len__(source.obj)
        self.observed[path] = length
        return bool(self.hints.seen.get(path, set()) - {length})

    def length(self, source: Source) -> int:
        access, length = _length(source.access), len(source.obj)
        self.observed[access.path] = length
        self.guards.add(Equals(access, length))
        return length

    # Lists, deques and sets

    def own(self, container: T) -> T:
        """The capture's own list, deque or set: this one, or the shadow of an outside one."""
        source = self.find(container)
        return container if source is None else self.shadow(source)

    def shadow(self, source: Source) -> Any:
        """The capture's own copy of a list, a deque or a set."""
        if source.shadow is None:
            if source.tail is not None:
                self.hints.learn(self.hints.read_lists, source.path)
            obj, access = source.obj, source.access
            self.length(source)
            if type(obj) is not list:
                access = self.guards.bind(access.with_code(f"{self.constant(items_of)}({source.code})"))
            items = [self.guard_value(item, access.item(at)) for at, item in enumerate(items_of(obj))]
            if isinstance(obj, collections.deque):
                source.shadow = collections.deque(items, self.part(source, "maxlen"))
            elif isinstance(obj, set):
                source.shadow, source.read = set(items), self.builder.journal.read
                self.builder.journal.sets.note(
                    source.shadow, SetHistory((from_outside, obj)), is_stand_in=True
                )
            else:
                source.shadow = items
            source.original = source.read(source.shadow)
            self.changed[source] = None
        return source.shadow

    def appendable(self, source: Source) -> list[object]:
        """Where to append to a list. One that is only appended to needs no guard on its growing content."""
        if source.shadow is not None or source.path in self.hints.read_lists:
            return self.shadow(source)
        if source.tail is None:
            source.tail = []
            self.changed[source] = None
        return source.tail

    # Writes

    def learn_counters(self) -> None:
        """A number that the function reads and then changes will differ next time, so it becomes an input."""
        paths = []
        for source in self.changed:
            for key, new in source.writes.items():
                if _is_counted(source.reads.get(key), new):
                    paths.append(self.slot(source, key).access.path)
            if type(source.shadow) is list:
                for at, (old, new) in enumerate(zip(source.original, source.shadow)):
                    if _is_counted(old, new):
                        paths.append(source.access.item(at).path)
        self.hints.learn(self.hints.varying, *set(paths) - self.hints.pinned)

    def roots(self) -> list[object]:
        """What holds the values that the function has written."""
        return [part for source in self.changed for part in (source.writes, source.shadow, source.tail)]

    def written_behind(self, source: Source) -> Source | None:
        """One that the function has changed, among this object and those that it has reached through it."""
        pending, seen = [source.obj] if self.changed else [], set[Source]()
        while pending:
            obj = pending.pop()
            found = None if is_fixed(obj) or type(obj) is types.FunctionType else self.objects.get(id(obj))
            if isinstance(obj, tuple):
                pending += obj
            elif found is not None and found not in seen:
                if found.is_written():
                    return found
                seen.add(found)
                pending += [*found.reads.values(), *found.parts.values(), *found.original]
        return None

    def has_effects(self) -> bool:
        return any(source.is_written() for source in self.changed)


def _length(access: Access) -> Access:
    return access.derived(f"len({access.code})", "len({})")


def _kept(obj: object, attribute: str) -> object:
    return vars(obj) if isinstance(obj, threading.local) else object.__getattribute__(obj, attribute)


def _referent(view: object) -> object:
    return gc.get_referents(view)[0]


def _is_counted(old: object, new: object) -> bool:
    return type(old) in (int, float) and (type(new) is Sym or (type(new) is type(old) and new != old))


def items_of(container: object) -> tuple[object, ...]:
    return tuple(set.__iter__(container) if isinstance(container, set) else journal.read(container))
