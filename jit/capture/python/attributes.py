"""Python's attribute lookup, step by step, so that each step is guarded and each descriptor is followed."""

from __future__ import annotations

import enum
import functools
import types
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.autograd import backward
from oarlock.eager.core.base import TensorBase
from oarlock.eager.core.mode import NeedsEagerRun, settings
from oarlock.eager.core.mode import state as mode
from oarlock.eager.layers.members import LayerMembers
from oarlock.runtime.ir.symbolic import NeedsValue, Sym, atoms_in, kind_of
from oarlock.runtime.roles import is_library

from ...marks import Inlined
from ..control.context import current
from ..control.paths import RAISE
from ..core.numpy_scalars import is_symbolic, type_of
from ..core.purity import is_traced
from ..core.values import (
    UNDEFINED,
    Choice,
    Container,
    Indexed,
    Opaque,
    Poison,
    StandIn,
    SymbolicArray,
    is_built_in,
    is_constant,
    is_fixed,
    is_plain,
    refuse,
)
from ..outside.access import Access
from . import arrays, calls, tracing
from .containers import BUILT_IN, instance_dict, lookup, or_else, store

_C_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_USUALLY_DATA = ("real", "imag", "__class__")  # although those of a tensor can be called
_WRAPPERS = (property, staticmethod, classmethod)
_OF_MAPPINGS = (
    "__getitem__",
    "__len__",
    "__iter__",
    "__contains__",
    "get",
    "keys",
    "values",
    "items",
    "copy",
)
_LAYOUT_OF_ARRAYS = ("shape", "ndim", "dtype", "size")
_UNKNOWN = object()
# Noted among the members of a class whose instances need none of the special cases in `attribute`.
_ORDINARY = "has ordinary attributes"
_STAND_INS = (StandIn, Container)
# These properties only look at a tensor's type, so they need none of the care that other unconverted code does.
_OF_TYPES = {name: vars(TensorBase)[name] for name in ("dtype", "ndim", "place")}


def on_class(kind: type, name: str, after: type | None = None) -> Any:
    """What the classes of `kind` hold under `name`, or `UNDEFINED`."""
    outside = current().outside
    if after is None and (found := outside.members.get((id(kind), name), _UNKNOWN)) is not _UNKNOWN:
        return found
    stays = is_settled(kind)
    bases, found = kind.__mro__ if stays else outside.bases(kind), UNDEFINED
    for base in bases if after is None else bases[bases.index(after) + 1 :]:
        found = vars(base).get(name, UNDEFINED)
        is_code = found is UNDEFINED or is_fixed(found) or _is_library_function(found)
        written = id(base) in outside.objects and name in outside.objects[id(base)].writes
        if written or not (is_built_in(base) or (is_code and is_settled(base))):
            found, stays = lookup(base, name), False
        elif not is_built_in(base):
            outside.watch.rely_on(base, name, found)
        if found is not UNDEFINED:
            break
    if stays and after is None and not outside.has_written_class:
        outside.members[id(kind), name] = found
        outside.builder.keep_alive.append(kind)
    return found


def is_settled(kind: type) -> bool:
    """Whether this class is taken never to gain a base, and seldom a member."""
    return is_built_in(kind) or is_library(kind.__module__) or is_traced(kind)


def _is_library_function(member: object) -> bool:
    return type(member) is types.FunctionType and (is_library(member.__module__) or is_traced(member))


def special(obj: object, name: str) -> Any:
    """The special method of `obj`, bound, if it is code that capture must follow; else None."""
    kind = type(obj)
    if kind is types.MappingProxyType and name in _OF_MAPPINGS:
        return attribute(current().outside.behind(obj), name)
    if is_built_in(kind) or kind is Sym or issubclass(kind, _STAND_INS):
        return None
    found = on_class(kind, name)
    if (
        found is UNDEFINED
        or found is None
        or is_traced(found)
        or (kind is Tensor and _is_library_function(found))
    ):
        return None
    is_inherited = type(found) in _C_METHODS and found.__name__ == name
    return None if is_inherited else _bound(found, obj, kind)


def _bound(found: Any, obj: object, kind: type) -> Any:
    """`found.__get__(obj, kind)`. `obj` is `UNDEFINED` for a lookup on the class itself."""
    holder = type(found)
    if isinstance(found, _WRAPPERS) and special(found, "__get__") is None:
        return _unwrapped(found, obj, kind)
    if holder is types.ClassMethodDescriptorType:
        return (
            types.MethodType(found, kind)
            if current().language.handlers.get(found)
            else found.__get__(None, kind)
        )
    if holder is types.FunctionType or holder in _C_METHODS or isinstance(found, calls.CACHED | Inlined):
        return found if obj is UNDEFINED else types.MethodType(found, obj)
    if is_plain(found) or not hasattr(holder, "__get__"):
        return found
    if issubclass(holder, types.DynamicClassAttribute):
        if obj is UNDEFINED or found.fget is None:
            return found.__get__(None if obj is UNDEFINED else obj, kind)
        return attribute(obj, "_value_") if found is vars(enum.Enum)["value"] else calls.call(found.fget, obj)
    if holder is functools.cached_property and obj is not UNDEFINED:
        value = calls.call(attribute(found, "func"), obj)
        store(instance_dict(obj), found.attrname, value)
        return value
    getter = special(found, "__get__")
    if getter is not None:
        return calls.call(getter, None if obj is UNDEFINED else obj, kind)
    return found if obj is UNDEFINED else _built_in(found, obj)


def _wrapped(wrapper: object, part: str) -> Any:
    """What a property, a static method or a class method holds. A `partial` or a layer there has state to guard."""
    capture, content = current(), getattr(wrapper, part)
    if type(content) is types.FunctionType or is_constant(content) or id(wrapper) in capture.own_descriptors:
        return content
    return capture.outside.part(capture.outside.hold(wrapper, type(wrapper).__name__), part)


def _unwrapped(wrapper: Any, obj: object, kind: type) -> object:
    if isinstance(wrapper, property):
        return wrapper if obj is UNDEFINED else calls.call(_wrapped(wrapper, "fget"), obj)
    function = _wrapped(wrapper, "__func__")
    return function if isinstance(wrapper, staticmethod) else types.MethodType(function, kind)


def described(descriptor: object, obj: object, kind: Any = None) -> object:
    """The `__get__` of a function, a property, a static method or a class method."""
    bind = _unwrapped if isinstance(descriptor, _WRAPPERS) else _bound
    return bind(descriptor, UNDEFINED if obj is None else obj, kind or type(obj))


def _built_in(descriptor: Any, obj: object) -> object:
    """An attribute that C code keeps."""
    name, outside = getattr(descriptor, "__name__", ""), current().outside
    if name == "__class__":
        return type(obj)
    if name == "__dict__":
        return instance_dict(obj)
    if isinstance(obj, np.ndarray):
        return getattr(obj, name) if name in _LAYOUT_OF_ARRAYS else tracing.traced(getattr, obj, name)
    if "__slots__" in vars(getattr(descriptor, "__objclass__", object)):
        return or_else(lookup(_with_slots(obj), name), lambda: _missing(obj, name))
    source = outside.find(obj)
    return descriptor.__get__(obj) if source is None else outside.part(source, name)


def _with_slots(obj: Any) -> Any:
    if isinstance(obj, BUILT_IN):
        refuse(f"a {type(obj).__name__} has both items and `__slots__`", "Give the class a `__dict__`")
    return obj


def _missing(obj: object, name: str) -> NoReturn:
    raise AttributeError(f"{type(obj).__name__!r} object has no attribute {name!r}")


def _is_data_descriptor(found: object) -> bool:
    return type(found) is not Sym and (hasattr(type(found), "__set__") or hasattr(type(found), "__delete__"))


def unless_missing(get: Callable[[], Any], otherwise: Callable[[], object]) -> object:
    """`get()`, or `otherwise()` where that raises `AttributeError`."""
    paths = current().paths

    def attempt() -> Any:
        paths.handlers += 1
        try:
            return get()
        finally:
            paths.handlers -= 1

    def failed(raised: Any) -> object:
        if type(raised[0]) is Choice:
            return paths.split(raised[0], lambda error: failed((error, raised[1])))
        return otherwise() if isinstance(raised[0], AttributeError) else paths.jump(RAISE, raised)

    return paths.scope(attempt, {RAISE: failed})


def _or_computed(obj: object, name: str, get: Callable[[], object]) -> object:
    """If a descriptor or `__getattribute__` finds nothing, `__getattr__` is asked."""
    if not hasattr(type(obj), "__getattr__"):
        return get()
    return unless_missing(get, lambda: _computed(obj, name))


def _computed(obj: object, name: str) -> object:
    fallback = special(obj, "__getattr__")
    return _missing(obj, name) if fallback is None else calls.call(fallback, name)


def plain_attribute(obj: object, name: str, or_computed: bool = False) -> object:
    """`object.__getattribute__`, and with `or_computed` the `__getattr__` that Python tries after it."""
    kind = type(obj)
    found = on_class(kind, name)
    if found is _OF_TYPES.get(name, _UNKNOWN) and issubclass(kind, Tensor) and not current().patches.has_any:
        return found.fget(obj)

    def from_class() -> object:
        if found is UNDEFINED:
            return (_computed if or_computed else _missing)(obj, name)
        if or_computed and type(found) is not types.FunctionType and hasattr(type(found), "__get__"):
            return _or_computed(obj, name, lambda: _bound(found, obj, kind))
        return _bound(found, obj, kind)

    if found is not UNDEFINED and _is_data_descriptor(found):
        return from_class()
    # That no attribute of a tensor hides a method is not guarded, since every op would pay for it.
    is_method = issubclass(kind, Tensor) and is_traced(found) and not _is_hidden(found, obj, name)
    if not is_method and isinstance(obj, Tensor) and current().tensors.state(obj).twins:
        current().tensors.needs_identities()  # the attribute is that of whichever tensor it is
    own = None if is_method else instance_dict(obj)
    return from_class() if own is None else or_else(lookup(own, name), from_class)


def _is_hidden(member: object, obj: object, name: str) -> bool:
    """Whether the object has an attribute of its own in the place of this method, as after `weight.scale = 2`."""
    if type(member) is not types.FunctionType:
        return False
    return getattr(object.__getattribute__(obj, name), "__func__", None) is not member


def _of_class(kind: type, name: str) -> Any:
    """`type.__getattribute__`"""
    on_metaclass = on_class(type(kind), name)
    if type(on_metaclass) in (types.GetSetDescriptorType, types.MemberDescriptorType):
        if name == "__dict__" and id(kind) not in current().own_classes:
            current().outside.namespace(current().outside.behind(vars(kind)), kind.__name__)
        elif name == "__annotations__" and (source := current().outside.find(kind)) is not None:
            return current().outside.guard_value(kind.__annotations__, source.access.attribute(name))
        return getattr(kind, name)
    if not _is_data_descriptor(on_metaclass) and (found := on_class(kind, name)) is not UNDEFINED:
        return (
            or_else(found, lambda: getattr(kind, name))
            if type(found) is Choice
            else _bound(found, UNDEFINED, kind)
        )
    if on_metaclass is not UNDEFINED:
        return _bound(on_metaclass, kind, type(kind))
    fallback = special(kind, "__getattr__")
    return getattr(kind, name) if fallback is None else calls.call(fallback, name)


def _of_module(module: types.ModuleType, name: str) -> object:
    def computed() -> object:
        outside = current().outside
        access = Access.named(outside.constant(module), module.__name__).attribute(name)
        return outside.guard_value(getattr(module, name), access)

    # Asking may load the name for good, which should be over before the guard is written.
    if name not in vars(module) and hasattr(module, name) and name not in vars(module):
        return computed()
    return or_else(lookup(instance_dict(module), name), computed)


def receiver_of(method: types.MethodType) -> Any:
    """Its `__self__`. The guards rebuild a tuple from outside around those of its numbers that vary."""
    return (
        current().outside.kept(method, "__self__") if isinstance(method.__self__, tuple) else method.__self__
    )


def attribute(obj: Any, name: str) -> Any:
    kind = type(obj)
    if (id(kind), _ORDINARY) in current().outside.members:
        return plain_attribute(obj, name, True)
    if kind is Choice:
        return current().paths.split(obj, lambda option: attribute(option, name))
    if kind is Poison:
        obj._misused()
    if kind is SymbolicArray:
        return arrays.attribute(obj, name)
    if kind is Indexed:
        raise NeedsValue("an attribute of this", atoms_in(obj.length))
    if kind is Opaque or kind is Sym:
        return _of_run_time_value(obj, name)
    if kind is types.MappingProxyType and name in _OF_MAPPINGS:
        return special(obj, name)
    if obj is mode or obj is settings:
        return getattr(obj, name)
    if issubclass(kind, type):
        return _of_class(obj, name)
    if issubclass(kind, types.ModuleType):
        return _of_module(obj, name)
    if kind is super:
        found = on_class(obj.__self_class__, name, after=obj.__thisclass__)
        receiver = UNDEFINED if obj.__self__ is obj.__self_class__ else obj.__self__
        return _missing(obj, name) if found is UNDEFINED else _bound(found, receiver, obj.__self_class__)
    if kind is types.MethodType and name == "__self__":
        return receiver_of(obj)
    if isinstance(obj, Inlined) or kind is types.MethodType:
        if name in ("__name__", "__qualname__", "__self__", "__func__"):
            return getattr(obj, name)
        if kind is not types.MethodType and name != "dygraph_function":
            of_function = lambda: attribute(current().outside.kept(obj, "dygraph_function"), name)
            return or_else(lookup(instance_dict(obj), name), of_function)
        return (
            attribute(obj.__func__, name) if kind is types.MethodType else current().outside.kept(obj, name)
        )
    is_stateless = (is_fixed(obj) or is_plain(obj)) and not isinstance(obj, enum.Enum)
    if is_stateless and type(on_class(kind, name)) not in _C_METHODS:
        return getattr(obj, name)
    if (custom := special(obj, "__getattribute__")) is not None:
        return _or_computed(obj, name, lambda: calls.call(custom, name))
    members = current().outside.members
    if not is_stateless and members.get((id(kind), "__getattribute__")) is object.__getattribute__:
        members[id(kind), _ORDINARY] = True
    return plain_attribute(obj, name, or_computed=True)


def _is_method(obj: object, name: str) -> bool:
    return callable(getattr(obj, name))


def _of_run_time_value(obj: object, name: str) -> object:
    """For an `Opaque`, the name of a method of tensors or strings is taken for a method, and each run checks that."""
    if type(obj) is Sym and name == "__class__":
        return type_of(obj)
    if is_symbolic(obj) and name in ("item", "tolist"):
        return functools.partial(kind_of(obj), obj)
    if is_symbolic(obj) and name == "dtype":
        return np.dtype(type_of(obj))
    kinds = [type_of(obj)] if type(obj) is Sym else [Tensor, str, backward.HookHandle]
    if name not in _USUALLY_DATA and any(callable(getattr(kind, name, None)) for kind in kinds):
        if type(obj) is Opaque:
            cause = f"`{name}` is data, and not a method, in an object that is known only when the graph runs"
            current().check(current().host.number(bool, _is_method, (obj, name)), NeedsEagerRun(cause))
        return types.MethodType(calls.OpaqueMethod(name), obj)
    if type(obj) is Sym:
        getattr(type_of(obj)(), name)
    found = current().host.call(getattr, (obj, name))
    if type(found) is Opaque and name in ("real", "imag"):
        found.as_method = types.MethodType(calls.OpaqueMethod(name), obj)
    return found


def plain_set(obj: Any, name: str, value: object = UNDEFINED) -> None:
    """`object.__setattr__`, or `object.__delattr__` without a value."""
    found = on_class(type(obj), name)
    given = () if value is UNDEFINED else (value,)
    if found is UNDEFINED or not _is_data_descriptor(found):
        holder = obj if isinstance(obj, type) else instance_dict(obj)
    elif (accessor := special(found, "__set__" if given else "__delete__")) is not None:
        return calls.call(accessor, obj, *given)
    elif isinstance(found, property):
        accessor = _wrapped(found, "fset" if given else "fdel")
        if accessor is None:
            raise AttributeError(f"property {name!r} of {type(obj).__name__!r} object cannot be changed")
        return calls.call(accessor, obj, *given)
    elif "__slots__" in vars(getattr(found, "__objclass__", object)):
        holder = _with_slots(obj)
    elif isinstance(obj, BaseException | types.FunctionType) and current().outside.find(obj) is None:
        return setattr(obj, name, value)
    else:
        refuse(f"the built-in attribute `{name}` of a {type(obj).__name__} is changed")
    if holder is None:
        _missing(obj, name)
    if not given:
        or_else(lookup(holder, name), lambda: _missing(obj, name))
    store(holder, name, value)


def set_attribute(obj: object, name: str, value: object = UNDEFINED) -> None:
    """`setattr`, or `delattr` without a value."""
    if type(obj) is Choice:
        return current().paths.split(obj, lambda option: set_attribute(option, name, value))
    if type(obj) in (Opaque, Poison, SymbolicArray) or obj is settings:
        refuse(f"the attribute `{name}` cannot be set on this object inside a graph")
    if obj is mode:
        current().journal.touch(vars(mode))
        return setattr(obj, name, value)
    custom = special(obj, "__delattr__" if value is UNDEFINED else "__setattr__")
    if custom is None:
        return plain_set(obj, name, value)
    capture = current()
    capture.outside.is_assigning = (
        getattr(custom, "__func__", None) is LayerMembers.__setattr__
        and on_class(type(obj), name) is UNDEFINED
        and len(capture.scopes) == 1  # in a branch, the other path keeps the old value
    )
    try:
        calls.call(custom, name, *(() if value is UNDEFINED else (value,)))
    finally:
        capture.outside.is_assigning = False
