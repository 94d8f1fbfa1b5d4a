"""Everything that a capture reads from outside, and the guards that check it on each later call.

An outside object is never changed during capture. Writes go to an overlay, which later reads consult and which
is replayed after every call. A guard finds objects by the way they were reached, not by identity, so a new
object of the same form needs no new capture.
"""

from __future__ import annotations

import collections
import enum
import threading
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from oarlock.eager import Tensor
from oarlock.runtime import generated
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Sym
from oarlock.runtime.ir.types import ScalarType
from oarlock.runtime.roles import is_library

from ..core import journal
from ..core.hints import CaptureHints
from ..core.set_histories import SetHistory, from_outside
from ..core.values import (
    KEEP,
    UNDEFINED,
    Marker,
    fingerprint,
    is_built_in,
    is_constant,
    is_fixed,
    is_plain,
    refuse,
)
from .patches import PatchWatch

if TYPE_CHECKING:
    from ..session import Capture


MISS = object()  # what a call gives when its guards fail


class Basis(NamedTuple):
    """What a capture rests on, for `explain`. It holds no object that the guard does not hold anyway."""

    guard: str  # its lines
    constants: dict[str, Any]
    paths: dict[str, str]  # of the guard's variables and constants
    inputs: dict[Value, str]  # the expression for each parameter of the graph
    varying: list[str]  # the paths of the numbers among them
    converted: dict[types.CodeType, dict[str, Any]]  # each function that was converted, with its globals


class Overlay(dict[Any, Any]):
    """The capture's writes to the keyed slots of an outside object. `UNDEFINED` is a deletion."""

    owner: Source


def is_move(key: Any) -> bool:
    return type(key) is tuple and len(key) == 2 and key[0] is Marker.MOVED


class Source:
    """An outside object. `name` is the guard's variable for it."""

    def __init__(self, obj: Any, name: str, path: str) -> None:
        self.obj, self.name, self.path = obj, name, path
        self.reads: dict[Any, Any] = {}
        self.writes = Overlay()
        self.writes.owner = self
        self.has_keys = self.has_length = self.is_pinned = False
        self.shadow: Any = None  # stands in for a list, a deque or a set once its content has been read
        self.original: Any = None  # the shadow's first content
        self.read: Callable[[Any], Any] = journal.read  # gives the shadow's content
        self.tail: list[Any] | None = None  # what was appended to a list whose content has not been read
        self.varying: Any = ()  # keys whose numbers are graph inputs from the start
        self.is_foreign = False  # a hook changes it while the graph runs

    def is_rewritten(self) -> bool:
        return self.shadow is not None and not journal.unchanged(self.original, self.read(self.shadow))


class OutsideState:
    def __init__(self, capture: Capture, hints: CaptureHints) -> None:
        self.capture, self.hints = capture, hints
        self.lines: list[str] = []  # the guard: assignments, and `if ...: return MISS`
        self.constants: dict[str, Any] = {"__name__": __name__, "MISS": MISS}
        self.objects: dict[int, Source] = {}
        self.observed: dict[str, Any] = {}
        self.arguments: list[str] = []  # for each parameter of the graph, the expression that gives it
        self.varying_inputs: dict[Value, str] = {}  # the paths of the numbers among them
        self.changed: dict[Source, None] = {}
        self.compares_identity = False
        self.visited: Any = None  # while a hook is being rehearsed, the objects that it uses
        self.looked_up: list[tuple[Source, Any]] | None = (
            None  # likewise the slots that a cached function reads
        )
        self.counts: dict[int, tuple[Sym, Tensor]] = {}  # each symbolic `x.size`, which can also be called
        self.converted: dict[types.CodeType, dict[str, Any]] = {}
        self._paths: dict[str, str] = {}
        self._names: dict[int, str] = {}
        self._bound: dict[str, str] = {}
        self._params: dict[str, Value] = {}
        self.watch = PatchWatch()
        watch = self.constant(self.watch)
        self.fail_if(f"{watch}.version() != {watch}.seen and {watch}.is_outdated()")

    def basis(self) -> Basis:
        paths = {source.name: source.path for source in self.objects.values()} | self._paths
        inputs, varying = (
            {value: text for text, value in self._params.items()},
            list(self.varying_inputs.values()),
        )
        return Basis("\n".join(self.lines), self.constants, paths, inputs, varying, self.converted)

    def constant(self, obj: Any) -> str:
        """An expression for this very object."""
        if type(obj) in (str, int, bool, type(None)):
            return repr(obj)
        name = self._names.setdefault(id(obj), f"c{len(self._names)}")
        self.constants[name] = obj
        return name

    def compiled(self, signature: str, lines: list[str]) -> Any:
        """A function with this body, which may name the constants."""
        return generated.function(signature, lines, self.constants)

    def reference(self, obj: Any) -> str:
        return self.objects[id(obj)].name if id(obj) in self.objects else self.constant(obj)

    def fail_if(self, test: str) -> None:
        self.lines.append(f"if {test}: return MISS")

    def bind(self, expression: str) -> str:
        if expression.isidentifier():
            return expression
        if expression not in self._bound:
            self._bound[expression] = name = f"v{len(self.lines)}"
            self.lines.append(f"{name} = {expression}")
        return self._bound[expression]

    def param(self, expression: str, kind: Any, path: str | None = None) -> Value:
        if expression not in self._params:
            self._params[expression] = value = Value(kind)
            self.capture.graph.params.append(value)
            self.arguments.append(expression)
            if path is not None:
                self.varying_inputs[value] = path
        return self._params[expression]

    def find(self, obj: Any) -> Source | None:
        """The record of an outside object. Classes, modules and enums are outside wherever they were met."""
        if id(obj) not in self.objects and isinstance(obj, type | types.ModuleType):
            self.hold(obj, obj.__name__)
        elif id(obj) not in self.objects and isinstance(obj, enum.Enum):
            self.hold(obj, f"{type(obj).__name__}.{obj._name_}")
        source = self.objects.get(id(obj))
        if source is not None and self.visited is not None:
            self.visited.add(source)
        elif source is not None and source.is_foreign:
            refuse(f"`{source.path}` is used by the function, and changed by a hook while the graph runs")
        return source

    def hold(self, obj: Any, path: str) -> Source:
        """The record of an object that is the same one on every call."""
        if id(obj) not in self.objects:
            self.objects[id(obj)] = Source(obj, self.constant(obj), path)
            self.objects[id(obj)].is_pinned = True
        return self.objects[id(obj)]

    def pin(self, obj: Any) -> None:
        """From here on, the capture depends on which object this is."""
        source = self.objects.get(id(obj))
        if source is not None and not source.is_pinned:
            source.is_pinned = True
            self.fail_if(f"{source.name} is not {self.constant(obj)}")

    def guard_value(self, value: Any, expression: str, path: str, varying: bool = False) -> Any:
        """Guards a value that has just been read from outside, and gives what the capture should work with."""
        name, kind = self.bind(expression), type(value)
        self._paths.setdefault(name, path)
        if is_plain(value):
            return self._guard_plain(value, name, path, varying)
        self.observed[path] = id(value) if is_fixed(value) else kind
        if is_fixed(value) or id(value) in self.objects:
            if self.reference(value) != name:
                self.fail_if(f"{name} is not {self.reference(value)}")
            return value
        if (
            kind is types.FunctionType
            and is_library(value.__globals__.get("__name__"))
            and not value.__closure__
        ):
            self.fail_if(f"{name} is not {self.hold(value, path).name}")
            return value
        if kind is not types.CellType:  # a cell is found in a closure, which holds nothing else
            self.fail_if(f"type({name}) is not {self.constant(kind)}")
        if kind is slice:
            parts = ("start", "stop", "step")
            return slice(*[self.guard_value(getattr(value, p), f"{name}.{p}", f"{path}.{p}") for p in parts])
        if issubclass(kind, tuple):
            self.fail_if(f"len({name}) != {len(value)}")
            if kind is not tuple and is_built_in(kind):  # it cannot be rebuilt around numbers that vary
                self.hints.pinned.update(f"{path}[{at}]" for at in range(len(value)))
            items = [
                self.guard_value(part, f"{name}[{at}]", f"{path}[{at}]") for at, part in enumerate(value)
            ]
            made = value if journal.unchanged(value, items) else tuple.__new__(kind, items)
            if kind.__dictoffset__:
                object.__setattr__(
                    made, "__dict__", self.guard_value(vars(value), f"{name}.__dict__", f"{path}.")
                )
            return made
        source = self.objects[id(value)] = Source(value, name, path)
        if issubclass(kind, Tensor):
            self.capture.tensors.adopt(source)
        elif kind is types.FunctionType:
            self.observed[path] = value.__code__
            code, namespace = self.constant(value.__code__), self.namespace(value).name
            self.fail_if(f"{name}.__code__ is not {code} or {name}.__globals__ is not {namespace}")
        elif kind in (types.MethodType, types.BuiltinMethodType):
            self.part(source, "__self__")
            self.part(source, "__func__" if kind is types.MethodType else "__name__")
        elif issubclass(kind, np.ndarray):
            self.fail_if(f"{name}.shape != {value.shape} or {name}.dtype != {self.constant(value.dtype)}")
        return value

    def _guard_plain(self, value: Any, name: str, path: str, varying: bool) -> Any:
        kind = type(value)
        self.observed[path] = fingerprint(value)
        if kind in (int, float) and path not in self.hints.pinned:
            if varying or self.hints.varies(path, value, 2 if kind is int else 1):
                self.fail_if(f"type({name}) is not {kind.__name__}")
                self.observed[path] = kind
                return Sym.of(self.param(name, ScalarType(kind), path))
        if value is None or kind is bool:
            self.fail_if(f"{name} is not {value}")
        elif isinstance(value, frozenset) and not all(map(is_constant, value)):
            self.fail_if(f"type({name}) is not {self.constant(kind)}")
            for at, member in enumerate(value):
                self.guard_value(member, f"{self.bind(f'tuple({name})')}[{at}]", f"{path}[{at}]")
            self.fail_if(f"{name} != {self.constant(value)}")
        elif kind in (int, str) or (kind is float and abs(value) > 0):
            self.fail_if(f"type({name}) is not {kind.__name__} or {name} != {self.constant(value)}")
        else:  # zeros have a sign, and NaN does not equal itself
            self.fail_if(f"{self.constant(fingerprint)}({name}) != {self.constant(fingerprint(value))}")
        return value

    def guard_content(self, array: np.ndarray) -> None:
        source = self.find(array)
        if source is not None and np.ndarray not in source.reads:
            if type(array) not in (np.ndarray, np.memmap) or array.dtype.hasobject:
                refuse(f"`{source.path}` is a {type(array).__name__} that holds more than numbers")
            source.reads[np.ndarray] = self.observed[source.path] = array.tobytes()
            self.fail_if(f"{source.name}.tobytes() != {self.constant(source.reads[np.ndarray])}")

    def namespace(self, function: types.FunctionType) -> Source:
        return self.hold(function.__globals__, f"{function.__globals__.get('__name__', 'globals')}.")

    def part(self, source: Source, attribute: str) -> Any:
        """An attribute that Python itself keeps, such as `__dict__`, `__closure__` or `__defaults__`."""
        key = Source, attribute
        if key not in source.reads:
            value, path = (
                _kept(source.obj, attribute),
                f"{source.path}.{attribute}".removesuffix("__dict__"),
            )
            source.reads[key] = self.guard_value(value, f"{source.name}.{attribute}", path)
            if attribute == "__dict__":
                self.objects[id(value)].varying = getattr(type(source.obj), "_varying", ())
        return source.reads[key]

    def kept(self, obj: Any, attribute: str) -> Any:
        """`part`, for an object that may be the capture's own."""
        source = self.find(obj)
        return _kept(obj, attribute) if source is None else self.part(source, attribute)

    def bases(self, kind: type) -> tuple[type, ...]:
        source = self.hold(kind, kind.__name__)
        if (Source, "__mro__") not in source.reads:
            source.reads[Source, "__mro__"] = kind.__mro__
            self.fail_if(f"{source.name}.__mro__ is not {self.constant(kind.__mro__)}")
        return kind.__mro__

    # Keyed slots: the items of a dict, the attributes of a class or of `__slots__`, the content of a cell.

    def key(self, key: Any) -> str:
        if type(key) is tuple:
            return f"({''.join(self.key(part) + ', ' for part in key)})"
        if not is_constant(key) and id(key) not in self.objects:
            refuse(f"a new {type(key).__name__} is used as a key of a dict from outside the function")
        return self.reference(key)

    def path(self, source: Source, key: Any) -> str:
        if type(source.obj) is types.CellType:
            return source.path
        if source.path.endswith(".") or not isinstance(source.obj, dict):
            return f"{source.path.rstrip('.')}.{key}"
        return f"{source.path}[{self.objects[id(key)].path if id(key) in self.objects else repr(key)}]"

    def original(self, source: Source, key: Any) -> Any:
        """What the slot held when the call began, or `UNDEFINED`."""
        if key not in source.reads:
            value, present, expression = self.slot(source, key)
            if value is UNDEFINED:
                self.fail_if(present)
                self.observed[self.path(source, key)] = UNDEFINED
            else:
                value = self.guard_value(value, expression, self.path(source, key), key in source.varying)
            source.reads[key] = value
        return source.reads[key]

    def slot(self, source: Source, key: Any) -> tuple[Any, str, str]:
        """A slot's value, an expression that tells whether it has one, and an expression for the value."""
        obj, name = source.obj, source.name
        if not isinstance(obj, dict | type):
            present = f"{key!r} in {self.constant(journal.read)}({name})"
            attribute = "cell_contents" if type(obj) is types.CellType else key
            return journal.read(obj).get(key, UNDEFINED), present, f"{name}.{attribute}"
        text = self.key(key)
        if isinstance(obj, type):
            if Source not in source.reads:
                source.reads[Source] = self.constant(vars(obj))
                self._paths[source.reads[Source]] = f"{obj.__name__}."
            value, name = vars(obj).get(key, UNDEFINED), source.reads[Source]
        else:
            value = dict.get(obj, key, UNDEFINED)
            if type(obj) not in (dict, collections.OrderedDict):  # past the methods of a subclass
                return value, f"dict.__contains__({name}, {text})", f"dict.get({name}, {text}, MISS)"
        return value, f"{text} in {name}", f"{name}[{text}]"

    def set(self, source: Source, key: Any, value: Any) -> None:
        self.key(key)
        if source.is_pinned:
            self.capture.patches.check_write(source.obj, key, value)
        self.changed[source] = None
        self.capture.journal.touch(source.writes)
        if value is not UNDEFINED and source.writes.get(key) is UNDEFINED and isinstance(source.obj, dict):
            self._move_to_end(source, key)
        source.writes[key] = value

    def _move_to_end(self, source: Source, key: Any) -> None:
        """A key that was deleted is set again. The order of the writes cannot depend on the path."""
        if len(self.capture.scopes) == 1:
            del source.writes[key]
            source.writes.pop((Marker.MOVED, key), None)
            source.writes[Marker.MOVED, key] = None
        elif source.has_keys or not source.path.endswith("."):  # the order of attributes hardly matters
            refuse(f"a key of `{source.path}` is deleted and set again on a path that depends on a tensor")

    def keys(self, source: Source) -> list[Any]:
        """The keys that an outside dict began with."""
        keys = list(journal.read(source.obj))
        if not source.has_keys:
            source.has_keys = True
            self.observed[f"len({source.path})"] = len(keys)
            if all(type(key) is str for key in keys):
                self.fail_if(f"[*{source.name}] != {self.constant(keys)}")
            else:
                self.guard_value(tuple(keys), f"tuple({source.name})", f"keys of {source.path}")
        return keys

    def length(self, source: Source) -> int:
        if not source.has_length:
            source.has_length = True
            self.observed[f"len({source.path})"] = len(source.obj)
            self.fail_if(f"len({source.name}) != {len(source.obj)}")
        return len(source.obj)

    def shadow(self, source: Source) -> Any:
        """The capture's own copy of a list, a deque or a set."""
        if source.shadow is None:
            if source.tail is not None:
                self.hints.learn(self.hints.read_lists, source.path)
            obj = source.obj
            self.length(source)
            name = self.bind(
                source.name if type(obj) is list else f"{self.constant(items_of)}({source.name})"
            )
            items = [
                self.guard_value(item, f"{name}[{at}]", f"{source.path}[{at}]")
                for at, item in enumerate(items_of(obj))
            ]
            if isinstance(obj, collections.deque):
                source.shadow = collections.deque(items, self.part(source, "maxlen"))
            elif isinstance(obj, set):
                source.shadow, source.read = set(items), self.capture.journal.read
                self.capture.journal.sets.note(
                    source.shadow, SetHistory((from_outside, obj)), is_stand_in=True
                )
            else:
                source.shadow = items
            source.original = source.read(source.shadow)
            self.changed[source] = None
        return source.shadow

    def appendable(self, source: Source) -> list[Any]:
        """Where to append to a list. One that is only appended to needs no guard on its growing content."""
        if source.shadow is not None or source.path in self.hints.read_lists:
            return self.shadow(source)
        if source.tail is None:
            source.tail = []
            self.changed[source] = None
        return source.tail

    def learn_counters(self) -> None:
        """A number that the function reads and then changes will differ next time, so it becomes an input."""
        paths = []
        for source in self.changed:
            slots = [
                (source.reads.get(key), new, self.path(source, key)) for key, new in source.writes.items()
            ]
            if type(source.shadow) is list:
                slots += [
                    (*pair, f"{source.path}[{at}]")
                    for at, pair in enumerate(zip(source.original, source.shadow))
                ]
            paths += [path for old, new, path in slots if _is_counted(old, new)]
        self.hints.learn(self.hints.varying, *set(paths) - self.hints.pinned)

    def roots(self) -> list[Any]:
        return [part for source in self.changed for part in (source.writes, source.shadow, source.tail)]

    def has_effects(self) -> bool:
        return any(self.is_written(source) for source in self.changed)

    @staticmethod
    def is_written(source: Source) -> bool:
        has_writes = any(value is not KEEP for value in source.writes.values())
        return has_writes or bool(source.tail) or source.is_rewritten()


def _kept(obj: Any, attribute: str) -> Any:
    return vars(obj) if isinstance(obj, threading.local) else object.__getattribute__(obj, attribute)


def _is_counted(old: Any, new: Any) -> bool:
    return type(old) in (int, float) and (type(new) is Sym or (type(new) is type(old) and new != old))


def items_of(container: Any) -> tuple[Any, ...]:
    return tuple(set.__iter__(container) if isinstance(container, set) else journal.read(container))
