"""The user may patch the library's classes and tensor functions at any time, and a graph follows that.

One test in the guard tells that no namespace which the capture rests on has been written to. Only after a write
does it compare the members. A metaclass could count such writes too, but would clash with the user's own.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from oarlock.eager import Tensor
from oarlock.runtime.cpu.versions import version_of
from oarlock.runtime.ir import symbolic
from oarlock.runtime.roles import TENSOR_ROLES, is_library, role_of

from ..core import journal
from ..core.purity import module_of
from ..core.values import UNDEFINED, refuse

_NOT_THE_USERS = sys.stdlib_module_names - {"unittest"} | {"oarlock", "numpy", "ml_dtypes"}
_MOST_WRAPPERS = 6  # round a patch. Closures can refer to themselves.
swaps = 0  # of a patch and its relay. Meanwhile the guards of other threads fail, and are worth another try.


def _namespace(owner: object) -> dict[str, object]:
    """The real dict of a module or a class."""
    return gc.get_referents(vars(owner))[0] if isinstance(owner, type) else vars(owner)


def _code_in(owner: Any) -> dict[str, Any]:
    """The members, less those that Python adds: submodules as they load, and caches such as `__slotnames__`."""
    members = _namespace(owner).copy().items()
    if isinstance(owner, type):
        return {name: item for name, item in members if callable(item) or hasattr(type(item), "__get__")}
    return {
        name: item
        for name, item in members
        if not name.startswith("__") and not _is_submodule(owner, name, item)
    }


def _is_submodule(module: types.ModuleType, name: str, member: object) -> bool:
    return type(member) is types.ModuleType and member.__name__ == f"{module.__name__}.{name}"


def _with_subclasses(kind: type) -> list[type]:
    subclasses: list[type] = kind.__subclasses__()
    own = [subclass for subclass in subclasses if is_library(subclass.__module__)]
    return [kind, *itertools.chain.from_iterable(map(_with_subclasses, own))]


def _wrapped_by(member: Any) -> Iterable[object]:
    """What a descriptor, or the result of a decorator, may call."""
    if type(member) is property:
        return member.fget, member.fset, member.fdel
    if type(member) in (staticmethod, classmethod, types.MethodType):
        return [member.__func__]
    if type(member) in (functools.partial, functools.partialmethod, contextlib._GeneratorContextManager):
        return [getattr(member, "func", None)]
    closure = member.__closure__ if type(member) is types.FunctionType else None
    return filter(callable, gc.get_referents(*closure)) if closure else ()


def _is_users(member: object, depth: int = _MOST_WRAPPERS) -> bool:
    is_function = callable(member) and not isinstance(member, type)
    if is_function and module_of(member).partition(".")[0] not in _NOT_THE_USERS:
        return True
    return depth > 0 and any(_is_users(part, depth - 1) for part in _wrapped_by(member))


def _overrides(name: str) -> bool:
    return hasattr(Tensor, name) and name not in ("__new__", "__init__", "__init_subclass__")


class _TensorCode:
    """Modules and classes in which unconverted code finds its callees unseen, as they are now."""

    def __init__(self, owners: list[Any]) -> None:
        self.owners, self.modules_loaded = owners, len(sys.modules)
        self.namespaces = [*map(_namespace, self.owners)]
        self._version = version_of(self.namespaces)
        self._verdict = self._version(), True
        self._members = [*map(_code_in, self.owners)]
        self.patches = [
            (owner, name, member)
            for owner, members in zip(self.owners, self._members)
            for name, member in members.items()
            if _is_users(member)
        ]

    def is_current(self) -> bool:
        if (version := self._version()) != self._verdict[0]:
            self._verdict = version, all(map(self._is_same, self._members, map(_code_in, self.owners)))
        return self._verdict[1]

    @staticmethod
    def _is_same(old: dict[str, object], new: dict[str, object]) -> bool:
        return len(old) == len(new) and all(new.get(name, UNDEFINED) is item for name, item in old.items())


_latest: _TensorCode | None = None  # captures share it


def _tensor_code() -> _TensorCode:
    global _latest
    if _latest is None or _latest.modules_loaded != len(sys.modules) or not _latest.is_current():
        modules = [module for name, module in sys.modules.copy().items() if role_of(name) in TENSOR_ROLES]
        _latest = _TensorCode([*modules, *Tensor.__mro__[1:-1], *_with_subclasses(Tensor)])
    return _latest


class PatchWatch:
    """What one capture takes for granted. Its guard is `version() != seen and is_outdated()`."""

    __slots__ = ("_members", "_namespaces", "_tensor_code", "seen", "version")

    def __init__(self) -> None:
        self._tensor_code = {_tensor_code()}
        self._members: dict[tuple[type, str], object] = {}
        self.seen = -1

    def rely_on(self, owner: type, name: str, member: object) -> None:
        """`member` is `UNDEFINED` if the class has none of this name."""
        self._members[owner, name] = member

    def start(self, patches: Patches) -> None:
        """The capture is over. It may have loaded further modules."""
        self._tensor_code.update([_tensor_code(), *patches.subclasses.values()])
        namespaces = [_namespace(owner) for owner, _ in self._members]
        namespaces += [namespace for code in self._tensor_code for namespace in code.namespaces]
        self._namespaces = {id(namespace): namespace for namespace in namespaces}
        self.version = version_of(self._namespaces.values())

    def is_outdated(self) -> bool:
        version, members = self.version(), self._members.items()
        if not all(code.is_current() for code in self._tensor_code):
            return True
        if any(vars(owner).get(name, UNDEFINED) is not member for (owner, name), member in members):
            return True
        self.seen = version
        return False


class Patches:
    """The user's functions among the tensor code. They are converted, also where a tensor function calls them."""

    def __init__(self, call: Callable[..., object]) -> None:
        self._code, self._call, self._thread = _tensor_code(), call, threading.get_ident()
        self.subclasses: dict[type, _TensorCode] = {}  # the user's, of `Tensor`
        # For each patch: its owner, its name, the patch itself and its relay.
        self._relays: list[tuple[object, str, Any, Any]] = []
        self._add(self._code.patches)

    def _add(self, patches: Iterable[tuple[object, str, Any]]) -> None:
        for owner, name, patch in patches:
            self._relays.append((owner, name, patch, self._relay(patch, isinstance(owner, type))))

    def follow_overrides(self, kind: type[Tensor]) -> None:
        """What a subclass of the user's overrides is like a patch, since tensor functions call it too."""
        for base in kind.__mro__[:-1]:
            if base not in self.subclasses and not is_library(base.__module__):
                code = self.subclasses[base] = _TensorCode([base])
                self._add(patch for patch in code.patches if _overrides(patch[1]))

    @property
    def has_any(self) -> bool:
        return bool(self._relays)

    def check_write(self, holder: object, name: Any, value: object) -> None:
        """Unconverted code would not see the overlay that this write goes to."""
        for owner, namespace in zip(self._code.owners, self._code.namespaces):
            if holder is owner or holder is namespace:
                old = getattr(owner, name, value)
                if old is not value and (holder is namespace or callable(old) or type(old) is property):
                    refuse(f"`{owner.__name__}.{name}` is patched inside the function", "Patch it outside")

    def relayed(self, function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        """Calls unconverted code. Meanwhile a relay stands for each patch, which other threads pass through."""
        if not self._relays:
            return function(*args, **kwargs)
        with self._showing(relays=True):
            return function(*args, **kwargs)

    @contextlib.contextmanager
    def _showing(self, relays: bool) -> Iterator[None]:
        undoing = []
        try:
            for owner, name, patch, relay in self._relays:
                old, new = (patch, relay) if relays else (relay, patch)
                undoing.append((owner, name, new, old))
                if not _swap(owner, name, old, new):
                    undoing.pop()
            yield
        finally:
            for swap in undoing:
                _swap(*swap)

    def _relay(self, member: Any, is_on_class: bool = False) -> Any:
        if type(member) is property:
            return property(*(part and self._relay(part) for part in (member.fget, member.fset, member.fdel)))
        if type(member) in (staticmethod, classmethod):
            return type(member)(self._relay(member.__func__))
        if type(member) is functools.partialmethod:
            return functools.partialmethod(self._relay(member.func), *member.args, **member.keywords)

        def relay(*args: Any, **kwargs: object) -> object:
            if threading.get_ident() != self._thread or symbolic.active.builder is None:
                return member(*args, **kwargs)
            with self._showing(relays=False):
                return self._call(member, *args, **kwargs)

        is_unbound = type(member) is types.MethodType or not hasattr(type(member), "__get__")
        return staticmethod(relay) if is_on_class and is_unbound else relay


def _swap(owner: object, name: str, old: object, new: Callable[..., object]) -> bool:
    global swaps
    if vars(owner).get(name) is not old:
        return False
    swaps += 1
    journal.put(owner if isinstance(owner, type) else vars(owner), name, new)
    return True
