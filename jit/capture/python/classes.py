"""Classes that the function itself defines.

Such a class is the capture's own, like a list that it makes: nothing in it is guarded, and each call would have a
new one. So it must not outlive the call. If it does, the capture starts again with its statement left to Python.
"""

from __future__ import annotations

import abc
import dataclasses
import functools
import types
from collections.abc import Callable
from typing import Any

from ..control.context import current
from ..core.handler_table import Handler, HandlerTable
from ..core.purity import is_traced
from ..core.values import StandIn, is_built_in, refuse
from . import attributes

HANDLERS = HandlerTable()

_WAY_OUT = "Define the class outside"
_ONLY_TAKE_NAMES = (functools.cached_property, dataclasses.Field)  # in their `__set_name__`


def _runs_as_it_is(hook: object) -> bool:
    return type(hook) is not types.FunctionType or is_traced(hook)


def define_class(name: str, bases: tuple[type, ...], members: dict[str, Any]) -> type:
    """Stands for the metaclass in a `class` statement."""
    capture = current()
    if len(capture.scopes) > 1:
        refuse(f"`class {name}` stands in a branch or a loop on a tensor, or after a jump from one", _WAY_OUT)
    if any(isinstance(base, StandIn) or type(base) not in (type, abc.ABCMeta) for base in bases):
        refuse(f"`class {name}` is defined inside the function, and has a metaclass", _WAY_OUT)
    hooks = [attributes.on_class(base, "__init_subclass__") for base in bases]
    hooks = [hook.__func__ if type(hook) is classmethod else hook for hook in hooks]
    kinds = [type(member) for member in members.values() if not is_built_in(type(member))]
    hooks += [getattr(kind, "__set_name__", None) for kind in kinds if kind not in _ONLY_TAKE_NAMES]
    if not all(map(_runs_as_it_is, hooks)):
        refuse(f"`class {name}` is defined inside the function, and runs other code as it is made", _WAY_OUT)
    if (site := capture.try_in_graph()) is None:
        refuse(
            f"`class {name}` is defined inside the function, and it or an instance is used outside", _WAY_OUT
        )
    made = type(name, bases, members)
    capture.own_classes[id(made)] = made, site
    return made


def _descriptor(make: Callable[..., object]) -> Handler:
    """These only keep the functions that they are given."""

    def run(*args: object, **kwargs: object) -> object:
        if any(isinstance(arg, StandIn) for arg in (*args, *kwargs.values())):
            refuse("which function a descriptor is made of is known only when the graph runs")
        made = make(*args, **kwargs)
        current().own_descriptors[id(made)] = made
        return made

    return run


_DESCRIPTORS = (staticmethod, classmethod, functools.cached_property, property)
HANDLERS.extend(
    (make, _descriptor(make)) for make in (*_DESCRIPTORS, property.getter, property.setter, property.deleter)
)


@HANDLERS.handles(dataclasses.dataclass)
def _dataclass(kind: Any = None, /, **options: Any) -> object:
    """It only adds members, whose meaning `generated.py` gives. With `slots` it would make another class."""
    if kind is None:
        return functools.partial(dataclasses.dataclass, **options)
    capture = current()
    is_plain = all(type(option) is bool for option in options.values()) and not options.get("slots")
    if id(kind) not in capture.own_classes or not is_plain or len(capture.scopes) > 1:
        return NotImplemented
    return dataclasses.dataclass(kind, **options)
