"""Runs code that is not converted, such that whatever it can read in its arguments is guarded."""

from __future__ import annotations

import collections
import functools
import math
import string
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.functions.creation import as_tensor, assign, to_tensor
from oarlock.runtime.cuda import machine
from oarlock.runtime.ir.symbolic import NeedsValue, Sym, atoms_in, builder
from oarlock.runtime.roles import Role, is_library, role_of

from ..control.context import current
from ..core import journal, numpy_scalars
from ..core.purity import is_traced, module_of, only_returns
from ..core.values import (
    NEEDS_VALUE,
    Choice,
    Indexed,
    Opaque,
    Poison,
    SymbolicArray,
    is_built_in,
    is_constant,
    refuse,
)
from ..tensors.dynamic_list import DynamicList, dynamic_in
from . import attributes, calls, containers, generators, iteration, operators, text

_TEXTUAL = {"str", "repr", "ascii", "format", "format_map", "__str__", "__repr__", "__format__"}
_LEAVE_ITERATORS = {*_TEXTUAL, "eq", "ne", "mod", "iterable", "isscalar"}
_PASS_ITEMS_ON = ("or_", "__or__", "__ror__", "fromkeys", "_on_a_copy")
_READERS = ("__str__", "__repr__", "__eq__", "__getitem__", "__iter__", "__missing__", "__getattr__")
_KEEP_DTYPES = (to_tensor, as_tensor, assign, Tensor.set_value)
_COLLECTIONS = (collections.OrderedDict, collections.defaultdict, collections.deque)
_TO_INT = (math.ceil, math.floor, round)
_ARITHMETIC = "add sub mul matmul truediv floordiv mod divmod pow and or xor lshift rshift".split()
_FORWARDED = [
    f"__{name}__"
    for name in (
        *"lt le gt ge eq ne len getitem contains index int float complex round floor ceil trunc".split(),
        *"neg pos abs invert array fspath".split(),
        *_ARITHMETIC,
        *(f"r{name}" for name in _ARITHMETIC),
    )
]


class _Untyped(BaseException):
    """An argument has no stand-in that unconverted code can work with."""


def is_followed(value: object) -> bool:
    """Whether this is a function or an object of the user's, which unconverted code must not use directly."""
    kind = type(value)
    if kind is Sym or role_of(kind.__module__) is Role.CAPTURE or is_constant(value):
        return False
    if is_traced(value) or is_traced(kind) or issubclass(kind, Tensor):
        return False
    return callable(value) or not any(map(is_built_in, kind.__mro__[:-1]))


class _Proxy:
    """Stands for a followed object. What is asked of it is done as converted code would do it."""

    def __init__(self, obj: object, exposure: _Exposure) -> None:
        vars(self).update(_obj=obj, _exposure=exposure)

    def _do(self, function: Callable[..., object], /, *args: object, **kwargs: object) -> Any:
        exposure = self._exposure
        return exposure.of(function(self._obj, *exposure.restored(args), **exposure.restored(kwargs)))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._obj)

    def __getattr__(self, name: str) -> Any:
        return self._do(attributes.attribute, name)

    def __setattr__(self, name: str, value: object) -> None:
        self._do(attributes.set_attribute, name, value)

    def __bool__(self) -> bool:
        return bool(self._do(operators.truth))

    def __eq__(self, other: object) -> bool:
        restored = self._exposure.restored(other)
        if type(self._obj).__eq__ is object.__eq__ and current().host.identities.is_copy(self._obj):
            if operators.truth(operators.comparison("is", self._obj, restored)):  # only a run may tell
                return True
        return self._obj.__eq__(restored)

    def __hash__(self) -> int:
        return hash(operators.as_key(self._obj))

    def __str__(self) -> str:
        return self._do(text.as_str)

    def __repr__(self) -> str:
        return self._do(text.as_repr)

    def __format__(self, spec: str) -> str:
        return self._do(text.formatted, spec)


def _forward(name: str) -> Callable[..., object]:
    return lambda self, *args, **kwargs: self._do(calls.call_method, name, *args, **kwargs)


@functools.cache
def _proxy_class(names: tuple[str, ...]) -> type:
    """C code asks the class what an object can do, so each set of special methods has a class of its own."""
    members = {name: _forward(name) for name in names} | {"__hash__": _Proxy.__hash__}
    if "__call__" in names:
        members["__call__"] = lambda self, *args, **kwargs: self._do(calls.call, *args, **kwargs)
    if "__iter__" in names:
        members["__iter__"] = lambda self: iter(self._do(iteration.listed))
    return type("Proxy", (_Proxy,), members)


def _is_read_by_own_methods(value: object) -> bool:
    """Whether it is a subclass of a container, for which a copy of the built-in class would not do."""
    is_subclass = isinstance(value, containers.BUILT_IN) and not is_library(type(value).__module__)
    return is_subclass and any(attributes.special(value, name) for name in _READERS)


def _may_change(kind: type) -> bool:
    return kind.__hash__ is None or (kind.__hash__ is object.__hash__ and not is_traced(kind))


class _Exposure:
    """Gives unconverted code plain containers, and with `follow` proxies for the user's objects."""

    def __init__(self, follow: bool) -> None:
        self.follow, self.is_symbolic = follow, False
        self.has_namespace = False  # a class or a module, which is handed over as it is
        self.numbers: list[object] = []  # those that are symbolic or NumPy's
        self._arrays: list[tuple[np.ndarray, np.ndarray]] = []
        self._contents: list[tuple[Any, Any]] = []
        self._exposed: dict[int, object] = {}
        self._originals: dict[int, tuple[Any, Any]] = {}

    def of(self, value: Any) -> Any:
        kind = type(value)
        if kind is Sym or issubclass(kind, np.integer):
            self.numbers.append(value)
        if kind is Sym or issubclass(kind, Tensor):
            self.is_symbolic = True
            return numpy_scalars.item(value) if kind is Sym else value
        if is_constant(value):
            self.has_namespace |= isinstance(value, type | types.ModuleType)
            return value
        if id(value) not in self._exposed:
            self._exposed[id(value)] = exposed = self._expose(value)
            current().keep_alive.append(value)
            if exposed is not value and kind not in (Choice, tuple):
                self._originals[id(exposed)] = exposed, value
        return self._exposed[id(value)]

    def _expose(self, value: Any) -> object:
        kind = type(value)
        if kind is Choice:
            return self.of(value.pick())
        if kind is Poison or kind is SymbolicArray:
            value._misused()
        if kind is Opaque or kind is DynamicList:
            raise _Untyped
        if kind is Indexed:
            raise NeedsValue("a range", value.length.atoms())
        if self.follow and _is_read_by_own_methods(value):
            names = tuple(name for name in (*_FORWARDED, "__iter__") if hasattr(kind, name))
            return _proxy_class(names)(value, self)
        if containers.has_parts(value):
            copy = containers.mapped(self.of, value)
            if isinstance(copy, containers.BUILT_IN):
                self._contents.append((copy, journal.read(copy)))
            return copy
        if issubclass(kind, np.ndarray):
            current().outside.guard_content(value)
            self._arrays.append((value, value.copy()))
        elif self.follow:
            return self._object(value)
        return value

    def _object(self, obj: object) -> object:
        outside, kind = current().outside, type(obj)
        if is_traced(obj) or is_library(kind.__module__) and is_traced(kind):
            return obj
        outside.compares_identity = True
        if is_followed(obj):
            names = [name for name in (*_FORWARDED, "__iter__") if attributes.special(obj, name) is not None]
            if callable(obj):
                names.append("__call__")
            return _proxy_class(tuple(names))(obj, self)
        source = outside.find(obj)
        if isinstance(obj, BaseException):
            self.of(args := attributes.attribute(obj, "args"))
            if any(is_followed(part) or containers.has_parts(part) and outside.find(part) for part in args):
                refuse("built-in code uses an exception that holds an object", "Give it text")
        elif source is not None and _may_change(kind):
            refuse(
                f"built-in code uses `{source.label}`, a {kind.__name__}, whose state cannot be guarded",
                "Use it outside, and pass the result in",
            )
        else:
            outside.pin(obj)  # what hashes by its value does not change
        return obj

    def restored(self, value: Any) -> Any:
        """A value from unconverted code, with the originals in the place of what was exposed."""
        if id(value) in self._originals:
            return self._originals[id(value)][1]
        kind = type(value)
        if self._originals and kind is dict:
            return {self.restored(key): self.restored(item) for key, item in value.items()}
        if self._originals and kind in _COLLECTIONS:
            journal.write(value, self.restored(journal.read(value)))
        if kind in (set, frozenset) and all(map(is_constant, value)):
            return value  # in its own order
        if self._originals and kind in (tuple, list, set, frozenset):
            return kind(map(self.restored, value))
        return value

    def check_unchanged(self, name: str) -> None:
        for copy, before in self._contents if self.follow else ():
            if not journal.unchanged(before, journal.read(copy)):
                refuse(f"`{name}` changes a {type(copy).__name__} in a way that capture does not follow")
        for array, before in self._arrays:
            if array.tobytes() != before.tobytes():
                _check_array_write(array, before)


def _check_array_write(array: np.ndarray, before: np.ndarray) -> None:
    capture = current()
    owner = machine.owner_of(array)
    outer = [record.obj for record in capture.outside.objects.values() if type(record.obj) is np.ndarray]
    if len(capture.scopes) > 1 or any(np.may_share_memory(owner, other) for other in outer):
        array[...] = before
        refuse(
            "a NumPy array is changed in place, in a branch on a tensor or outside the function",
            "Use a tensor",
        )


def _check_numpy_scalars(
    function: Callable[..., object], args: Sequence[object], numbers: list[object]
) -> None:
    """Unconverted code takes NumPy's scalars for Python's when they meet symbolic ones. Some code cannot tell."""
    symbolic = [number for number in numbers if type(number) is Sym]
    if not symbolic or all(type(number) is Sym and not number.numpy_type for number in numbers):
        return
    module = module_of(function)
    is_operator = module == "_operator" and any(isinstance(arg, Tensor) for arg in args)
    takes_sizes = is_library(module) and is_traced(function)
    sizes = (None, np.int64) if function in _KEEP_DTYPES else (None, np.int64, np.int32)
    has_only_sizes = all(number.numpy_type in sizes for number in symbolic)
    if not (is_operator or function in _TO_INT or (takes_sizes and has_only_sizes)):
        raise NeedsValue("this use of a NumPy scalar", atoms_in(symbolic))


def _reads_attributes(name: str, args: Sequence[object]) -> bool:
    if name in ("format", "format_map") and args and type(args[0]) is str:
        fields = (field for _, field, _, _ in string.Formatter().parse(args[0]) if field)
        return any("." in field and not field.endswith("__") for field in fields)
    return name in ("getattr_static", "getmembers")


def _run(
    function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object], follow: bool
) -> object:
    exposure, name = _Exposure(follow), getattr(function, "__name__", "")
    given, named = [exposure.of(arg) for arg in args], {key: exposure.of(arg) for key, arg in kwargs.items()}
    is_textual = name in _TEXTUAL or (name == "mod" and type(given[0]) is str)
    if is_textual and exposure.is_symbolic:
        raise _Untyped
    if exposure.has_namespace and _reads_attributes(name, given):
        refuse(f"`{name}` reads the attributes of a class or a module", "Read them first, and pass them on")
    _check_numpy_scalars(function, given, exposure.numbers)
    try:
        with builder().noting_symbols():
            result = (
                current().patches.relayed(function, *given, **named) if follow else function(*given, **named)
            )
    except (TypeError, AttributeError) as error:
        if "Sym" not in str(error):  # else it is C code that checks for an exact type
            raise
        raise NeedsValue(f"the call of {name}", atoms_in((*given, *named.values()))) from None
    if is_textual and exposure.is_symbolic:  # it has come upon the value through a proxy
        raise _Untyped
    exposure.check_unchanged(name)
    return exposure.restored(result)


def _parts_in(value: object) -> list[object]:
    """All that built-in code can read through `value`, at any depth."""
    direct: list[object] = list(value.options) if type(value) is Choice else []

    def noted(part: object) -> object:
        direct.append(part)
        return part

    if containers.has_parts(value) and not dynamic_in(
        containers.contents(value) if type(value) is list else value
    ):
        current().paths.forking(lambda: containers.mapped(noted, value) and None)
    return [inner for part in direct for inner in (part, *_parts_in(part))]


def _check_can_wait(name: str, args: list[object]) -> None:
    """While the graph runs, a call gets copies of the function's own objects, and outside ones without its writes."""
    capture, inner = current(), [part for arg in args for part in _parts_in(arg)]
    has_written = capture.outside.has_effects() or any(x.dirty is not False for x in capture.tensors.inputs)
    if any(
        is_followed(part) and (has_written or type(part) is types.FunctionType) for part in (*args, *inner)
    ):
        refuse(
            f"`{name}` would call a method or a function of yours while the graph runs",
            "Call that first, and pass on its result",
        )
    items = [*inner, *args[1:]] if name == "fromkeys" else inner if name in _PASS_ITEMS_ON else []
    if any(isinstance(item, (Tensor, *containers.BUILT_IN)) or is_followed(item) for item in items):
        refuse(
            "a container is built from text or an object that only a run can tell", "Add its items one by one"
        )


def _now_or_later(
    now: Callable[[], object],
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    may_wait: bool,
) -> Any:
    capture = current()
    last_effect = capture.last_effect
    try:
        result = capture.paths.forking(now)
    except (_Untyped, NeedsValue) as lack:
        if isinstance(lack, NeedsValue):
            capture.specialise(lack.atoms)
        if not may_wait:
            refuse(f"`{function.__name__}` {NEEDS_VALUE}")
        _check_can_wait(getattr(function, "__name__", ""), [*args, *kwargs.values()])
        capture.check_repeatable(last_effect)
        return capture.host.call(function, detached(tuple(args)), detached(kwargs))
    while capture.later:  # what must branch cannot run inside `forking`
        capture.later.pop(0)()
    return result


def traced(function: Any, /, *args: object, **kwargs: object) -> Any:
    """Runs unconverted code now, or when the graph runs if it needs values that only then exist."""
    may_iterate = getattr(function, "__name__", "") not in _LEAVE_ITERATORS
    given = [
        iteration.listed(arg) if may_iterate and generators.is_finite_iterator(arg) else arg for arg in args
    ]
    now = functools.partial(_run, function, given, kwargs, True)
    return _now_or_later(now, function, given, kwargs, only_returns(function))


def traced_as_is(
    function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
) -> object:
    """The user's objects are handed over as they are, as when a function under `not_to_static` is exported."""
    return _now_or_later(
        functools.partial(_run, function, args, kwargs, False), function, args, kwargs, False
    )


def traced_without_forks(function: Callable[..., object], /, *args: object) -> Any:
    """`traced` for code that tests so many values that a fork for each would not pay."""
    paths = current().paths

    def now() -> object:
        paths.decisions = None
        return _run(function, args, {}, True)

    return _now_or_later(now, function, args, {}, True)


def detached(value: object) -> Any:
    """`value` for a call at run time, when outside objects do not yet hold what the function wrote to them."""
    if type(value) is SymbolicArray:
        value.leave_to_numpy()
    if type(value) is Choice:
        return Choice(value.tag, detached(value.options))
    if type(value) is np.ndarray and current().outside.find(value) is None:
        return value.copy()  # the function may change it before the graph runs
    if dynamic_in(containers.contents(value) if type(value) is list else value):
        return containers.contents(value) if type(value) is list else value
    if containers.has_parts(value):
        return current().paths.forking(lambda: containers.mapped(detached, value))
    return value
