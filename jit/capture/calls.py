"""Calls. Python code is converted; the library's tensor functions and pure built-in code are traced as they are;
anything else is refused, because its effects would happen during capture and never again."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.runtime.ir.symbolic import NeedsValue, Sym

from ..convert.conversion import converted
from ..convert.expressions import Unconvertible
from ..convert.source import NoSource
from ..gradients.tracer import modes
from ..marks import Inlined, is_marked_as_is
from . import attributes, containers, iteration, journal, lists
from .values import UNDEFINED, Choice, Indexed, Opaque, Poison, current, is_constant, is_made_inside, refuse

CACHED = type(functools.cache(len))
# Their Python functions depend on their arguments alone, and call no code of the user's.
_TRACED_PACKAGES = (
    "oarlock.runtime", "oarlock.eager.core", "oarlock.eager.functions", "oarlock.eager.methods", "oarlock.eager.tensor",
    "oarlock.eager.autograd.backward", "oarlock.eager.layers.unique_name", "oarlock.nn.functional", "oarlock._C_ops",
    "numpy", "typing", "enum", "re", "abc", "inspect",
)  # fmt: skip
_PURE_MODULES = {"builtins", "math", "cmath", "_operator", "itertools", "_functools", "collections", "_collections",
                 "_bisect", "_abc", "re", "types", "numpy", "ml_dtypes", "decimal"}  # fmt: skip
_IMPURE = {"open", "input", "exec", "eval", "locals", "breakpoint", "dir", "__import__", "load", "save", "savez", "savetxt",
           "loadtxt", "fromfile", "tofile", "memmap", "copyto", "put", "putmask", "place", "fill_diagonal", "seterr",
           "insort", "insort_left", "insort_right"}  # fmt: skip
_TEXTUAL = {"str", "repr", "ascii", "format", "format_map", "mod", "__str__", "__repr__", "__format__"}
_REACHED_FROM_C = ("__eq__", "__lt__", "__hash__", "__len__", "__iter__", "__getitem__", "__index__", "__float__",
                   "__bool__", "__array__", "__str__", "__repr__")  # fmt: skip

# Functions that capture gives a meaning of its own. A handler may answer `NotImplemented` for the usual treatment.
HANDLERS: dict[int, Callable[..., Any]] = {}


def handles(*functions: Any) -> Callable[[Any], Any]:
    def register(handler: Any) -> Any:
        HANDLERS.update(dict.fromkeys(map(id, functions), handler))
        return handler

    return register


def _module_of(function: Any) -> str:
    if type(function) is types.FunctionType:
        return function.__globals__.get("__name__") or ""
    return (
        getattr(getattr(function, "__objclass__", function), "__module__", None) or type(function).__module__
    )


def _within(module: str, packages: Any) -> bool:
    return any(module == package or module.startswith(f"{package}.") for package in packages)


def is_traced(function: Any) -> bool:
    module = _module_of(function) if type(function) in (types.FunctionType, type) else ""
    return _within(module, _TRACED_PACKAGES) and not module.startswith("numpy.random")


class OpaqueMethod:
    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, receiver: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(receiver, self.__name__)(*args, **kwargs)


def call_method(obj: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return call(attributes.attribute(obj, name), *args, **kwargs)


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    capture, kind = current(), type(function)
    if kind is types.MethodType:
        return call(function.__func__, function.__self__, *args, **kwargs)
    if kind is Choice:
        return capture.paths.split(function, lambda option: call(option, *args, **kwargs))
    handler = HANDLERS.get(id(function))
    result = NotImplemented if handler is None else handler(*args, **kwargs)
    if result is NotImplemented:
        result = _call(function, args, kwargs)
    if hasattr(type(result), "__next__"):
        iteration.born(result)
    return result


def _call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    world, kind = current().world, type(function)
    if kind is types.FunctionType:
        return _call_python(function, args, kwargs)
    if issubclass(kind, type):
        return _construct(function, args, kwargs)
    outside = world.find(function)
    part = (
        (lambda name: getattr(function, name)) if outside is None else functools.partial(world.part, outside)
    )
    if issubclass(kind, Inlined):
        return call(part("dygraph_function"), *args, **kwargs)
    if kind is functools.partial:
        return call(part("func"), *part("args"), *args, **containers.contents(part("keywords")) | kwargs)
    if kind is CACHED:
        return _call_cached(function, args, kwargs)
    if kind is OpaqueMethod:
        return traced(world.hold(function, function.__name__).obj, args, kwargs)
    if kind in (types.BuiltinMethodType, types.MethodWrapperType) and not is_constant(function):
        return call(getattr(type(function.__self__), function.__name__), function.__self__, *args, **kwargs)
    if (method := attributes.special(function, "__call__")) is not None:
        return call(method, *args, **kwargs)
    if kind is Poison or kind is Opaque:
        refuse("which function is called is known only when the graph runs")
    if not callable(function):
        raise TypeError(f"{(function.kind if kind is Sym else kind).__name__!r} object is not callable")
    return _call_built_in(function, args, kwargs)


def _call_python(function: types.FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    capture = current()
    if is_traced(function):
        return traced(function, args, kwargs)
    if is_marked_as_is(function):
        with _overlays_applied():
            return traced(function, args, kwargs, follow=False)
    if (
        function.__code__.co_filename == "<string>"
        and (generated := _generated(function, args, kwargs)) is not NotImplemented
    ):
        return generated
    try:
        twin = converted(function).bind(function, sys.modules[f"{__package__}.runtime"])
    except (NoSource, Unconvertible) as error:
        refuse(str(error))
    world = capture.world
    outside = (
        world.find(function) if is_made_inside(function) else world.hold(function, function.__qualname__)
    )
    if outside is not None:
        for at, (name, cell) in enumerate(zip(function.__code__.co_freevars, function.__closure__ or ())):
            if (types.CellType, at) not in outside.reads and name != "__class__":
                outside.reads[types.CellType, at] = world.adopt(
                    cell, f"{outside.name}.__closure__[{at}]", f"{name} in {outside.path}"
                )
        if not outside.is_pinned or not function.__module__.startswith("oarlock"):
            twin.__defaults__ = function.__defaults__ and world.part(outside, "__defaults__")
            twin.__kwdefaults__ = function.__kwdefaults__ and containers.contents(
                world.part(outside, "__kwdefaults__")
            )
    decisions, capture.paths.decisions = capture.paths.decisions, None
    try:
        return twin(*args, **kwargs)
    finally:
        capture.paths.decisions = decisions


def _generated(function: types.FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The methods that `namedtuple` and `dataclass` write, which have no source."""
    if args and isinstance(args[0], type) and issubclass(args[0], tuple):
        return function(*args, **kwargs)
    if not (args and dataclasses.is_dataclass(args[0])):
        return NotImplemented
    if function.__name__ != "__init__":
        return traced(function, args, kwargs)
    obj, given = args[0], inspect.signature(function).bind(*args, **kwargs).arguments
    owner = next(base for base in type(obj).__mro__ if vars(base).get("__init__") is function)
    stored, extras = dataclasses.fields(owner), []
    for field in owner.__dataclass_fields__.values():  # type: ignore[attr-defined]
        factory = field.default_factory
        value = (
            given[field.name]
            if field.name in given
            else field.default
            if factory is dataclasses.MISSING
            else call(factory)
        )
        if field in stored and value is not dataclasses.MISSING:
            frozen = owner.__dataclass_params__.frozen  # type: ignore[attr-defined]
            (attributes.plain_set if frozen else attributes.set_attribute)(obj, field.name, value)
        elif field not in stored and field.name in inspect.signature(function).parameters:
            extras.append(value)
    if hasattr(owner, "__post_init__"):
        call_method(obj, "__post_init__", *extras)
    return None


def _call_cached(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The cache is outside state, so the guard asks it again on every call."""
    world = current().world
    keys = [world.key(containers.as_key(arg)) for arg in args]
    keys += [f"{name}={world.key(containers.as_key(arg))}" for name, arg in kwargs.items()]
    with modes(None, True):
        value = function(*args, **kwargs)
    return world.adopt(
        value, f"{world.reference(function)}({', '.join(keys)})", f"{function.__name__}({', '.join(keys)})"
    )


def _construct(kind: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (custom := attributes.special(kind, "__call__")) is not None:
        return call(custom, *args, **kwargs)
    is_python = not kind.__flags__ & 1 << 8 and type(kind).__call__ is type.__call__
    if issubclass(kind, BaseException) and kind.__module__ == "builtins":
        return kind(*args, **kwargs)
    if not is_python or is_traced(kind) or issubclass(kind, Tensor):
        return _call_built_in(kind, args, kwargs)
    new = attributes.attribute(kind, "__new__")
    obj = call(new, kind, *args, **kwargs) if type(new) is types.FunctionType else allocate(new, kind, *args)
    if isinstance(obj, kind) and (init := attributes.on_class(type(obj), "__init__")) is not object.__init__:
        call(init, obj, *args, **kwargs)
    return obj


def allocate(new: Any, kind: type, *args: Any) -> Any:
    """The `__new__` of a built-in base class."""
    if issubclass(kind, BaseException):
        return new(kind, *args)
    return (
        traced(new, (kind, *args), {})
        if issubclass(kind, tuple | int | float | str | frozenset)
        else new(kind)
    )


def _call_built_in(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    module, name = _module_of(function), getattr(function, "__name__", type(function).__name__)
    owner = getattr(function, "__objclass__", None)
    if name == "__new__":
        return allocate(function, *args)
    if isinstance(owner, type) and issubclass(owner, containers.BUILT_IN):
        return iteration.container_method(function, *args, **kwargs)
    if owner is not None and hasattr(owner, "__next__") and not module.startswith("_io"):
        return function(iteration.consumed(args[0]), *args[1:])
    if isinstance(owner, type) and issubclass(owner, BaseException):
        return function(*args, **kwargs)
    pure = _within(module, (*_PURE_MODULES, *_TRACED_PACKAGES)) and not module.startswith("numpy.random")
    bound = getattr(function, "__self__", None)
    if not pure or name in _IMPURE or _module_of(type(bound)).startswith("numpy.random"):
        refuse(
            f"`{module.lstrip('_')}.{name}` is neither Python code that can be converted nor known to be pure"
        )
    return traced(function, args, kwargs)


class _Untyped(BaseException):
    """An argument has no stand-in that unconverted code can work with."""


class _Exposure:
    """Gives unconverted code plain containers, and guards whatever it can read in its arguments."""

    def __init__(self, follow: bool) -> None:
        self.follow, self.is_symbolic = follow, False
        self.arrays: list[tuple[np.ndarray, np.ndarray]] = []
        self._seen: set[int] = set()

    def of(self, value: Any) -> Any:
        kind = type(value)
        if kind is Sym or issubclass(kind, Tensor):
            self.is_symbolic = True
            return value
        if is_constant(value):
            return value
        if kind is Choice:
            return self.of(value.pick())
        if kind is Poison:
            value._misused()
        if kind is Opaque or kind is lists.Run:
            raise _Untyped
        if kind is Indexed:
            raise NeedsValue("a range", value.length.atoms())
        if kind is slice:
            return slice(*map(self.of, (value.start, value.stop, value.step)))
        if issubclass(kind, (tuple, *containers.BUILT_IN)):
            return self._container(value)
        if issubclass(kind, np.ndarray):
            current().world.guard_content(value)
            self.arrays.append((value, value.copy()))
        elif self.follow and callable(value) and not is_traced(value):
            return _Callback(value)
        elif self.follow:
            self._object(value)
        return value

    def _container(self, value: Any) -> Any:
        own = value if isinstance(value, tuple) else containers.contents(value)
        if isinstance(own, dict):
            items = {key: self.of(item) for key, item in own.items()}
            return own if journal.unchanged(own, items) else items
        parts = [self.of(item) for item in own]
        if all(a is b for a, b in zip(parts, own)):
            return own
        return tuple.__new__(type(value), parts) if isinstance(value, tuple) else type(own)(parts)

    def _object(self, obj: Any) -> None:
        world = current().world
        if id(obj) in self._seen:
            return
        self._seen.add(id(obj))
        world.compares_identity = True
        if any(attributes.special(obj, name) for name in _REACHED_FROM_C):
            own = containers.instance_dict(obj)
            outside = own and world.find(own)
            if outside and outside.writes:
                refuse(f"a {type(obj).__name__} that the function has changed is handed to built-in code")
            self.of(own)


class _Callback:
    """A function of the user's, in the hands of built-in code."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return call(self.function, *args, **kwargs)


def matchable(subject: Any) -> Any:
    """The subject of a `match` statement, with a guard on whatever a pattern can read in it."""
    if isinstance(subject, Opaque) or lists.run_in(subject):
        refuse("the subject of a `match` statement is known only when the graph runs")
    exposure = _Exposure(follow=True)
    if not (is_constant(subject) or isinstance(subject, Tensor)) and (
        own := containers.instance_dict(subject)
    ):
        if any(a is not b for a, b in zip(exposure.of(own).values(), own.values())):
            vars(subject := copy.copy(subject)).update(exposure.of(own))
        return subject
    return exposure.of(subject)


def traced(function: Any, args: Any, kwargs: dict[str, Any], follow: bool = True) -> Any:
    """Runs unconverted code now, or when the graph runs if it needs values that only then exist."""
    capture, name = current(), getattr(function, "__name__", "")
    args = [iteration.listed(arg) if follow and iteration.is_one_shot(arg) else arg for arg in args]

    def run() -> Any:
        exposure = _Exposure(follow)
        given, named = (
            [exposure.of(arg) for arg in args],
            {key: exposure.of(arg) for key, arg in kwargs.items()},
        )
        if exposure.is_symbolic and name in _TEXTUAL and (name != "mod" or type(given[0]) is str):
            raise _Untyped
        try:
            result = function(*given, **named)
        except (TypeError, AttributeError) as error:
            if "Sym" in str(error):  # C code that checks for an exact type
                raise NeedsValue(
                    f"the call of {name}", capture.atoms_among((*given, *named.values()))
                ) from None
            raise
        for array, before in exposure.arrays:
            if array.tobytes() != before.tobytes():
                _check_array_write(array, before)
        return result

    try:
        result = capture.paths.forking(run)
    except (_Untyped, NeedsValue) as lack:
        if isinstance(lack, NeedsValue):
            capture.specialise(lack.atoms)
        if (
            not follow
            or (name.endswith("_") and not name.endswith("__"))
            or name in _CHANGE_TENSORS
            or not _returns_value(function)
        ):
            refuse(f"`{name}` needs a value that is known only when the graph runs")
        return capture.host.call(
            function, [detached(arg) for arg in args], {k: detached(v) for k, v in kwargs.items()}
        )
    while capture.later:  # what must branch cannot run inside `forking`
        capture.later.pop(0)()
    return result


_CHANGE_TENSORS = {"setitem", "__setitem__", "set_value", "backward", "grad", "assign", "write", "register_hook",
                   "clear_gradient", "clear_grad", "stop_gradient", "increment", "numpy", "retain_grads"}  # fmt: skip


def _returns_value(function: Any) -> bool:
    """Whether calling it later has no effect but its result. Norms update their statistics; others draw."""
    module = _module_of(function)
    return not any(word in module for word in ("random", "dropout", "functional.norm"))


def detached(value: Any) -> Any:
    """`value` for a call at run time, with the capture's copies in the place of outside containers."""
    if type(value) is tuple or isinstance(value, containers.BUILT_IN):
        own = value if type(value) is tuple else containers.contents(value)
        if lists.run_in(own) or not isinstance(own, tuple | list | dict):
            return own
        return (
            {k: detached(v) for k, v in own.items()}
            if isinstance(own, dict)
            else type(own)(map(detached, own))
        )
    return value


def _check_array_write(array: np.ndarray, before: np.ndarray) -> None:
    capture = current()
    owner = array if array.base is None else array.base
    shared = any(
        np.may_share_memory(owner, o.obj) for o in capture.world.objects.values() if type(o.obj) is np.ndarray
    )
    if shared or len(capture.scopes) > 1:
        array[...] = before
        refuse("a NumPy array is changed in place, in a branch on a tensor or outside the function")


@contextlib.contextmanager
def _overlays_applied() -> Iterator[None]:
    """Lets code that is traced as it is see what the function has written to outside objects."""
    written = [o for o in current().world.changed if isinstance(o.obj, dict | types.CellType) and o.writes]
    saved = [(o.obj, key, journal.read(o.obj).get(key, UNDEFINED)) for o in written for key in o.writes]
    for outside in written:
        for key, value in outside.writes.items():
            journal.put(outside.obj, key, value)
    try:
        yield
    finally:
        for entry in saved:
            journal.put(*entry)
