"""`copy` and `deepcopy`. Their Python source is converted; this is the part of the protocol that is written in C."""

from __future__ import annotations

import collections
import copy

from oarlock.eager import Tensor
from oarlock.runtime.ir.symbolic import Sym

from ..core import journal
from ..core.handler_table import Handler
from ..core.values import is_built_in, is_constant, refuse
from . import attributes, containers, prelude
from .calls import call, over_choices


def _refuse_attributes(x: object) -> None:
    """Of the built-in containers only this one can have any, and its copies get them too."""
    if type(x) is collections.OrderedDict and containers.keys(attributes.attribute(x, "__dict__")):
        refuse("an OrderedDict with attributes of its own is copied", "Copy it outside")


def _copy(x: object) -> object:
    _refuse_attributes(x)
    if isinstance(x, containers.BUILT_IN) and type(x) is containers.base_of(x):
        return containers.shallow_copy(x)
    if isinstance(x, Tensor) and attributes.special(x, "__copy__") is None:
        refuse("copy.copy of a tensor is not supported", "Use `clone()`")
    return _itself(x)


def _itself(x: object, memo: object = None) -> object:
    """What never changes is its own copy. A symbolic number has no identity for `deepcopy` to note."""
    return x if type(x) is Sym or (is_constant(x) and type(x) is not frozenset) else NotImplemented


def _reduced(obj: object, protocol: int) -> object:
    _refuse_attributes(obj)
    kind = type(obj)
    native = next(filter(is_built_in, kind.__mro__))
    if kind.__reduce__ is object.__reduce__ and native in (object, dict, list, tuple):
        return call(prelude.reduced, obj)
    if attributes.special(obj, "__reduce__") is not None:
        return call(attributes.attribute(obj, "__reduce__"))
    if kind is not native:
        refuse(f"a copy of a {kind.__name__}, a subclass of {native.__name__}, is not supported")
    return NotImplemented


def _state(obj: object) -> object:
    return call(prelude.state_of, obj, containers.instance_dict(obj), tuple(journal.slots_of(type(obj))))


TABLE: list[tuple[object, Handler]] = [
    (copy.copy, over_choices(_copy)),
    (copy.deepcopy, over_choices(_itself)),
    (object.__reduce_ex__, _reduced),
    (object.__getstate__, _state),
]
