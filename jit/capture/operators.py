"""Python's operators and truth, with the protocol of special methods followed by hand."""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.runtime.ir.symbolic import Sym, convert, negate

from . import attributes, calls, containers, iteration, lists, prelude
from .values import PLAIN, Choice, Indexed, Opaque, Poison, current, is_constant, refuse

_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}


def truth(value: Any) -> Any:
    """A plain or symbolic bool."""
    kind, capture = type(value), current()
    if kind is Sym or issubclass(kind, Tensor):
        test = convert(
            value if kind is Sym else calls.traced(Tensor._number, (value, "the truth of a tensor"), {}), bool
        )
        known = capture.fact(test)
        return test if known is None else known
    if kind in PLAIN:
        return bool(value)
    if kind is Choice:
        return capture.paths.split(value, truth)
    if kind is Opaque:
        return capture.host.call(bool, (value,), kind=bool)
    if (method := attributes.special(value, "__bool__")) is not None:
        return truth(calls.call(method))
    if (
        kind is Indexed
        or issubclass(kind, (tuple, *containers.BUILT_IN))
        or attributes.special(value, "__len__")
    ):
        return truth(iteration.length_of(value))
    return calls.traced(bool, (value,), {}) if kind is Poison or issubclass(kind, np.ndarray) else bool(value)


def _over_choices(function: Callable[..., Any], name: str, a: Any, b: Any) -> Any:
    if type(a) is Choice:
        return current().paths.split(a, lambda option: function(name, option, b))
    return current().paths.split(b, lambda option: function(name, a, option))


def unary(name: str, value: Any) -> Any:
    if type(value) is Choice:
        return current().paths.split(value, lambda option: unary(name, option))
    method = attributes.special(value, f"__{name}__")
    return calls.traced(getattr(operator, name), (value,), {}) if method is None else calls.call(method)


def binary(name: str, a: Any, b: Any) -> Any:
    if type(a) in PLAIN and type(b) in PLAIN:
        return getattr(operator, f"__{name}__")(a, b)
    if Choice in (type(a), type(b)):
        return _over_choices(binary, name, a, b)
    names = [(a, f"__{name}__", b), (b, f"__{_MIRRORED[name]}__" if name in _MIRRORED else f"__r{name}__", a)]
    if type(a) is not type(b) and isinstance(b, type(a)):
        names.reverse()
    methods = [attributes.special(obj, method) for obj, method, _ in names]
    if name == "ne" and not any(methods) and attributes.special(a, "__eq__"):
        return negate(truth(binary("eq", a, b)))
    if any(methods):
        for (obj, method_name, other), method in zip(names, methods):
            built_in = isinstance(obj, Tensor) and getattr(type(obj), method_name, None)
            result = (
                calls.call(method, other) if method else built_in(obj, other) if built_in else NotImplemented
            )
            if result is not NotImplemented:
                return result
        if name in ("eq", "ne"):
            return identical(a, b) ^ (name == "ne")
        raise TypeError(
            f"unsupported operand types for {name}: {type(a).__name__!r} and {type(b).__name__!r}"
        )
    sequences = [
        obj if isinstance(obj, tuple) else containers.contents(obj)
        for obj in (a, b)
        if isinstance(obj, tuple | list)
    ]
    if name == "add" and len(sequences) == 2 and isinstance(a, tuple) == isinstance(b, tuple):
        joined = (
            calls.call(prelude.joined_lists, a, b)
            if any(map(lists.run_in, sequences))
            else [*sequences[0], *sequences[1]]
        )
        return tuple(joined) if isinstance(a, tuple) else joined
    if name == "mul" and len(sequences) == 1 and int in (type(a), type(b)) and not lists.run_in(sequences[0]):
        return sequences[0] * (a if type(a) is int else b)
    return calls.traced(getattr(operator, name if name not in ("and", "or") else f"__{name}__"), (a, b), {})


def augmented(name: str, a: Any, b: Any) -> Any:
    """`a += b` and its kin."""
    if type(a) is Choice:
        return _over_choices(augmented, name, a, b)
    method = attributes.special(a, f"__i{name}__")
    if method is not None and (result := calls.call(method, b)) is not NotImplemented:
        return result
    if isinstance(a, list | collections.deque) and name == "add":
        calls.call(prelude.LIST_METHODS["extend"], a, b)
    elif isinstance(a, dict) and name == "or":
        calls.call(prelude.DICT_METHODS["update"], a, b)
    elif isinstance(a, containers.BUILT_IN):
        getattr(operator, f"i{name}")(containers.contents(a, True), calls.detached(b))
    elif isinstance(a, np.ndarray):
        return calls.traced(getattr(operator, f"i{name}"), (a, b), {})
    else:
        return binary(name, a, b)
    return a


def identical(a: Any, b: Any) -> Any:
    capture = current()
    if Choice in (type(a), type(b)):
        return _over_choices(lambda _, a, b: identical(a, b), "", a, b)
    if Opaque in (type(a), type(b)):
        return capture.host.call(operator.is_, (a, b), kind=bool)
    for value, other in ((a, b), (b, a)):
        if type(value) is Poison:
            value._misused()
        if type(value) is Sym and value is not other:
            same_kind = isinstance(other, value.kind) and isinstance(other, bool) == (value.kind is bool)
            if same_kind and value.kind is not bool:
                refuse("`is` compares two numbers")
            return same_kind and value == other
    if not (is_constant(a) or is_constant(b)):
        capture.world.compares_identity = True
        if isinstance(a, Tensor) and isinstance(b, Tensor) and a is not b:
            states = [capture.tensors.state(a), capture.tensors.state(b)]
            if any(other.memory in state.sources for state, other in (states, states[::-1])):
                capture.tensors.needs_identities()
    return a is b


def contains(container: Any, value: Any) -> Any:
    if Choice in (type(container), type(value)):
        return _over_choices(lambda _, a, b: contains(a, b), "", container, value)
    if (method := attributes.special(container, "__contains__")) is not None:
        return truth(calls.call(method, value))
    if isinstance(container, dict):
        return containers.is_present(containers.lookup(container, containers.as_key(value)))
    if isinstance(container, set | frozenset) and type(value) is not Sym:
        return containers.as_key(value) in (
            containers.contents(container) if isinstance(container, set) else container
        )
    if isinstance(container, str | range | Tensor | np.ndarray | Opaque) and type(value) is not Sym:
        return truth(calls.traced(operator.contains, (container, value), {}))
    return calls.call(prelude.holds, container, value)


def comparison(name: str, a: Any, b: Any) -> Any:
    if name in ("is", "is not"):
        return identical(a, b) ^ (name == "is not")
    return contains(b, a) ^ (name == "not in") if name in ("in", "not in") else binary(name, a, b)
