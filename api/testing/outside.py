"""The state that a function under test can reach, to compare it and to put it back."""

from __future__ import annotations

import functools
import sys
import types
from collections import deque
from collections.abc import Iterator
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core.trees import leaves_with_paths
from oarlock.jit.capture.core import journal
from oarlock.jit.marks import Inlined
from oarlock.runtime.roles import COMPILER_ROLES, Role, is_library, role_of

from .mismatch import bit_difference

_CONTAINERS = (dict, list, set, deque, types.CellType)
PLAIN = (Tensor, int, float, complex, str, bytes, type(None))


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)


def _has_own_state(kind: type) -> bool:
    """Whether this is a class of the user's, or one like a Layer or an optimiser."""
    module = kind.__module__
    is_machinery = role_of(module) in (*COMPILER_ROLES, Role.RUNTIME)
    return kind is types.SimpleNamespace or not (
        is_machinery or module.split(".")[0] in sys.stdlib_module_names
    )


class Outside:
    """What is behind `inputs`, and `fn`'s closure, its instance and the globals that it names, as it is now."""

    def __init__(self, fn: Any, inputs: Any) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._holders: dict[int, tuple[str, Any, Any]] = {}  # by id: a title, the object and its content
        pending, seen = deque([("the function", fn), ("inputs", inputs)]), {}
        while pending:
            title, obj = pending.popleft()
            if id(obj) not in seen:
                seen[id(obj)] = obj
                pending += self._parts(title, obj)
        self._saved = [(x, x.numpy(), x._grad) for x in self.tensors.values()]

    def _parts(self, title: str, obj: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(obj, Tensor):
            self.tensors[title] = obj
        elif isinstance(obj, Inlined):
            yield title, obj.dygraph_function
        elif isinstance(obj, types.MethodType):
            yield from (("self", obj.__self__), (title, obj.__func__))
        elif isinstance(obj, functools.partial):
            yield from ((title, obj.func), (f"{title}.args", obj.args), (f"{title}.keywords", obj.keywords))
        elif isinstance(obj, types.FunctionType) and not is_library(obj.__module__):
            self._holders[id(obj.__globals__)] = "globals()", obj.__globals__, dict(obj.__globals__)
            yield from zip(obj.__code__.co_freevars, obj.__closure__ or ())
            yield from ((name, obj.__globals__.get(name)) for name in _global_names(obj.__code__))
            yield f"{title}.__defaults__", obj.__defaults__
        elif isinstance(obj, (*_CONTAINERS, tuple)):
            content = obj if isinstance(obj, tuple) else journal.read(obj)
            if content is not obj:
                self._holders[id(obj)] = title, obj, content
            yield from _titled(title, obj, content).items()
        elif not isinstance(obj, type) and _has_own_state(type(obj)) and hasattr(obj, "__dict__"):
            yield f"{title}.", vars(obj)
            methods = [item for kind in type(obj).__mro__ for item in vars(kind).items()]
            yield from (
                (f"{title}.{name}", item) for name, item in methods if type(item) is types.FunctionType
            )

    def _changed(self) -> Iterator[tuple[str, Any, Any]]:
        for title, obj, content in self._holders.values():
            if not journal.unchanged(content, journal.read(obj)):
                yield title, obj, content

    def changes(self) -> dict[str, Any]:
        """The tensors and plain values that have been put into objects since. Any other stands as its type."""
        found: dict[str, Any] = {}
        for title, obj, content in self._changed():
            old, new = _titled(title, obj, content), _titled(title, obj, journal.read(obj))
            found |= dict.fromkeys(old.keys() - new.keys(), "nothing")
            for name, item in new.items():
                if name not in old or old[name] is not item:
                    found.update(leaves_with_paths(item, name))
        return {name: item if isinstance(item, PLAIN) else type(item) for name, item in found.items()}

    def restore(self) -> None:
        for _, obj, content in self._changed():
            journal.write(obj, content)
        for x, values, grad in self._saved:
            if bit_difference(x.numpy(), values):
                x.set_value(values)
            x._grad = grad


def _titled(title: str, holder: Any, content: Any) -> dict[str, Any]:
    if isinstance(holder, types.CellType):
        return {title: content[0]} if content else {}
    if isinstance(content, frozenset):
        return {f"{item!r} in {title}": True for item in content}
    if title.endswith("."):
        return {f"{title}{name}": item for name, item in content.items()}
    items = content.items() if isinstance(content, dict) else enumerate(content)
    return {f"{title}[{key!r}]": item for key, item in items}
