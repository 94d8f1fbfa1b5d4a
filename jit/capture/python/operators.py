"""Python's operators and truth, with the protocol of special methods followed by hand."""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.core.base import ShapeList
from oarlock.eager.core.origin import user_location
from oarlock.runtime.ir.symbolic import Bool, NeedsValue, Sym, convert, kind_of, negate, require

from ..control import lists
from ..control.context import current
from ..control.paths import RAISE, nothing
from ..core import numpy_scalars
from ..core.values import (
    DICT_VIEWS,
    NUMBERS,
    PLAIN,
    UNDEFINED,
    Choice,
    Indexed,
    Opaque,
    Poison,
    StandIn,
    SymbolicArray,
    is_constant,
    is_plain,
    refuse,
)
from ..tensors.dynamic_list import dynamic_in
from . import (
    arrays,
    attributes,
    calls,
    containers,
    items,
    iteration,
    methods,
    numpy_arithmetic,
    prelude,
    sets,
    tracing,
)

_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_SEQUENCES = (str, bytes, list, tuple, collections.deque)


def check(test: Bool, error: Exception) -> None:
    """Raises `error` unless `test` holds. Where an `except` clause waits, that takes a real branch."""
    paths = current().paths
    if paths.handlers and paths.has_handlers:
        paths.cond(test, nothing, lambda: paths.jump(RAISE, (error, user_location())))
    else:
        require(test, lambda: error, standalone=True)


def as_key(key: object) -> Any:
    """Checks that hashing `key` means the same on every call."""
    if type(key) is Sym:
        raise NeedsValue("using a number as a key", key.atoms())
    if isinstance(key, tuple):
        for part in key:
            as_key(part)
    elif not is_constant(key):
        current().outside.compares_identity = True
        if isinstance(key, Tensor) and current().tensors.state(key).chosen is not None:
            refuse(
                "a tensor that a branch or a loop has chosen is used as a key, so only a run can tell which it is",
                "Look it up inside the branch",
            )
        if current().host.identities.is_copy(key) and type(key).__hash__ is object.__hash__:
            refuse(
                f"a {type(key).__name__} is used as a key, and only a run can tell which it is",
                "Look it up inside the branch",
            )
        method = attributes.special(key, "__hash__")  # which is followed to guard what it reads
        if isinstance(key, StandIn) or (method is not None and type(calls.call(method)) is not int):
            refuse(
                "a key of a dict or a member of a set is known only when the graph runs",
                "Use a list or a tensor",
            )
        if method is not None and not isinstance(key, Tensor):
            if (equals := attributes.special(key, "__eq__")) is not None:
                calls.call(equals, key)  # which may read more than the hash does
        if method is None and not isinstance(key, Tensor) and type(key).__hash__ is not object.__hash__:
            current().outside.pin(key)  # C code hashes it by a value that no guard has read
    return key


def truth(value: Any) -> Bool:
    """A plain or symbolic bool."""
    if type(value) is bool:
        return value
    kind, capture = type(value), current()
    if kind is Sym or issubclass(kind, Tensor):
        number = value if kind is Sym else tracing.traced(Tensor._number, value, "the truth of a tensor")
        test = convert(number, bool)
        known = capture.fact(test)
        return test if known is None else known
    if is_plain(value):
        return bool(value)
    if kind is Poison:
        value._misused()
    if kind is Choice:
        return capture.paths.split(value, truth)
    if kind is SymbolicArray:
        return arrays.truth(value)
    if kind is Opaque:
        return capture.host.number(bool, bool, (value,))
    if (method := attributes.special(value, "__bool__")) is not None:
        return truth(calls.call(method))
    if kind is Indexed and value.is_iterator:
        return True
    is_sized = issubclass(kind, (Indexed, tuple, *containers.BUILT_IN, *DICT_VIEWS))
    if is_sized or attributes.special(value, "__len__"):
        return truth(iteration.length_of(value))
    has_truth = any(attributes.on_class(kind, name) is not UNDEFINED for name in ("__bool__", "__len__"))
    return tracing.traced(bool, value) if has_truth else True


def unary(name: str, value: Any) -> object:
    if type(value) is Choice:
        return current().paths.split(value, lambda option: unary(name, option))
    if type(value) is SymbolicArray:
        return arrays.unary(name, value)
    if numpy_scalars.is_symbolic(value):
        return numpy_arithmetic.unary(name, value)
    method = attributes.special(value, f"__{name}__")
    return tracing.traced(getattr(operator, name), value) if method is None else calls.call(method)


def binary(name: str, a: object, b: object) -> object:
    function = getattr(operator, f"__{name}__")
    if type(a) in PLAIN and type(b) in PLAIN:
        return function(a, b)
    if Choice in (type(a), type(b)):
        return calls.over_choices(binary)(name, a, b)
    if SymbolicArray in (type(a), type(b)):
        return arrays.binary(name, a, b)
    if numpy_arithmetic.are_operands(a, b):
        return numpy_arithmetic.binary(name, a, b)
    if (result := sets.binary(name, a, b)) is not NotImplemented:
        return result
    attempts = _attempts(name, a, b)
    if any(attributes.special(obj, method) for obj, method, _ in attempts):
        return _by_special_methods(name, a, b, attempts)
    if name == "ne" and (attributes.special(a, "__eq__") or attributes.special(b, "__eq__")):
        return negate(truth(binary("eq", a, b)))
    if name in ("eq", "ne") and type(a) is type(b) and type(a).__eq__ is object.__eq__:
        if any(map(current().host.identities.is_copy, (a, b))) and not attributes.special(a, "__ne__"):
            return comparison("is" if name == "eq" else "is not", a, b)
    if name in ("add", "mul") and (joined := _on_sequences(name, a, b)) is not None:
        return joined
    if name in ("truediv", "floordiv", "mod") and kind_of(a) in NUMBERS and type(b) is Sym:
        _check_divisor(function, a, b)
    return tracing.traced(function, a, b)


def _attempts(name: str, a: object, b: object) -> list[tuple[object, str, object]]:
    """The receiver, the method and the argument of each call that Python tries for an operator, in its order."""
    direct, reflected = (a, f"__{name}__", b), (b, f"__{_MIRRORED.get(name, f'r{name}')}__", a)
    left, right = kind_of(a), kind_of(b)
    if left is right:
        return [direct, reflected] if name in _MIRRORED else [direct]
    if issubclass(right, left):
        overrides = getattr(right, reflected[1], None) is not getattr(left, reflected[1], None)
        if overrides or name in _MIRRORED:
            return [reflected, direct]
    # Joining and repeating a sequence is a last resort.
    is_last = name in ("add", "mul") and isinstance(a, _SEQUENCES) and not attributes.special(a, direct[1])
    return [reflected, direct] if is_last else [direct, reflected]


def _by_built_in_method(obj: object, name: str, other: object) -> object:
    """An operator's method that is not the user's, where the other operand's is."""
    kind = kind_of(obj)
    if isinstance(obj, Tensor):
        return getattr(obj, name)(other) if hasattr(Tensor, name) else NotImplemented
    if isinstance(obj, np.ndarray) and getattr(type(other), "__array_ufunc__", True) is not None:
        refuse(f"NumPy would apply an operator of a {type(other).__name__} to each element of an array")
    if isinstance(obj, (tuple, *containers.BUILT_IN)):
        kind = containers.base_of(obj)
        applies = isinstance(other, int if name in ("__mul__", "__rmul__") else kind)
    else:
        applies = isinstance(obj, str | bytes | np.generic) or isinstance(other, int | float | complex)
    method = getattr(kind, name, None) if applies else None
    return NotImplemented if method is None else tracing.traced(method, obj, other)


def _by_special_methods(
    name: str, a: object, b: object, attempts: list[tuple[object, str, object]]
) -> object:
    for obj, method_name, other in attempts:
        method = attributes.special(obj, method_name)
        result = _by_built_in_method(obj, method_name, other) if method is None else calls.call(method, other)
        if result is not NotImplemented:
            return result
    if name in ("eq", "ne"):
        return comparison("is" if name == "eq" else "is not", a, b)
    raise TypeError(
        f"unsupported operand types for {name}: {kind_of(a).__name__!r} and {kind_of(b).__name__!r}"
    )


def _on_sequences(name: str, a: object, b: object) -> Any:
    """`+` or `*` on lists or tuples, which leave the items alone; None for any other operands."""
    if name == "mul" and type(a) is int:
        a, b = b, a
    left, right = type(a) is ShapeList, type(b) is ShapeList
    if name == "add" and ((left and isinstance(b, list | tuple)) or (right and isinstance(a, tuple))):
        sides = (list(side if isinstance(side, tuple) else containers.contents(side)) for side in (a, b))
        return lists.as_shape(_on_sequences(name, *sides))
    base = containers.base_of(a) if isinstance(a, list | tuple) else None
    if base is None or not (isinstance(b, base) if name == "add" else kind_of(b) is int):
        return None
    a, b = (containers.contents(side) if isinstance(side, list) else side for side in (a, b))
    if not (dynamic_in(a) or dynamic_in(b) or type(b) is Sym):
        return getattr(base, f"__{name}__")(a, b)
    if type(b) is Sym:
        current().specialise(b.atoms())
    return base(calls.call(prelude.joined_lists if name == "add" else prelude.repeated_list, a, b))


def _check_divisor(function: Callable[..., object], a: object, b: Sym) -> None:
    paths = current().paths
    if paths.handlers and paths.has_handlers:
        try:
            function(kind_of(a)(1), b.kind(0))
        except ZeroDivisionError as error:
            check(b != 0, error.with_traceback(None))


def _by_right_operand(name: str, container: object, other: object) -> object:
    """Where Python leaves `container += other` or its kin to `other`, which makes a new object."""
    if isinstance(container, set):
        is_set = isinstance(other, set | frozenset | Opaque)
        return NotImplemented if is_set else binary(name, container, other)
    if name != "add" or type(container) not in (list, collections.deque):
        return NotImplemented
    if isinstance(other, np.ndarray | SymbolicArray):
        return binary(name, container, other)
    if isinstance(other, Tensor) or attributes.special(other, "__radd__") is not None:
        return calls.call_method(other, "__radd__", container)
    return NotImplemented


def augmented(name: str, a: object, b: object) -> object:
    """`a += b` and its kin."""
    if type(a) is Choice:
        return current().paths.split(a, lambda option: augmented(name, option, b))
    if type(a) is SymbolicArray:
        a.leave_to_numpy()
    method = attributes.special(a, f"__i{name}__")
    if method is not None and (result := calls.call(method, b)) is not NotImplemented:
        return result
    if isinstance(a, containers.BUILT_IN) and hasattr(a, f"__i{name}__"):
        if type(b) is Choice:
            return current().paths.split(b, lambda option: augmented(name, a, option))
        if (result := _by_right_operand(name, a, b)) is not NotImplemented:
            return result
        return methods.in_place(name, a, b)
    if isinstance(a, np.ndarray):
        return tracing.traced_as_is(getattr(operator, f"i{name}"), (a, b), {})
    if type(a) is Opaque and not tracing.is_followed(b):
        return current().host.call(getattr(operator, f"i{name}"), (a, tracing.detached(b)))
    return binary(name, a, b)


def identical(a: object, b: object) -> Bool:
    capture = current()
    if type(a) is Choice and b is None and not any(isinstance(option, StandIn) for option in a.options):
        places = [at for at, option in enumerate(a.options) if option is None]
        if len(places) == 1:  # a branch on this very test can tell which option it has
            return a.is_at(places[0])
    if Choice in (type(a), type(b)):
        return calls.over_choices(identical)(a, b)
    if Opaque in (type(a), type(b)):
        return capture.host.number(bool, operator.is_, (a, b))
    for value, other in ((a, b), (b, a)):
        if type(value) is Poison:
            value._misused()
        if type(value) is Sym and value is not other:
            same_kind = numpy_scalars.type_of(other) is numpy_scalars.type_of(value)
            if same_kind and value.kind is not bool:
                refuse("`is` compares two numbers", "Use `==`")
            return same_kind and value == numpy_scalars.item(other)
    if not (is_constant(a) or is_constant(b)):
        capture.outside.compares_identity = True
        if isinstance(a, Tensor) and isinstance(b, Tensor):
            return capture.tensors.are_one(a, b)
        if isinstance(a, tuple) and isinstance(b, tuple):
            return capture.outside.are_one_tuple(a, b)
        identities = capture.host.identities
        if type(a) is type(b) and a is not b and (identities.is_copy(a) or identities.is_copy(b)):
            return a in identities and b in identities and identities.of(a) == identities.of(b)
    return a is b


def contains(container: object, value: Any) -> Bool:
    if Choice in (type(container), type(value)):
        return calls.over_choices(contains)(container, value)
    if (method := attributes.special(container, "__contains__")) is not None:
        return truth(calls.call(method, value))
    if DICT_VIEWS.get(type(container)) == "keys":
        container = current().outside.behind(container)
    if isinstance(container, dict) and type(value) is not Opaque:
        return containers.is_present(items.entry_of(container, value))
    if isinstance(container, set | frozenset) and type(value) not in (Sym, Opaque):
        return as_key(value) in (containers.contents(container) if isinstance(container, set) else container)
    if type(container) is range and container.step == 1 and kind_of(value) is int:
        return (value >= container.start) & (value < container.stop)
    if isinstance(container, str | bytes | range | Tensor | np.ndarray | SymbolicArray | Opaque | type):
        return truth(tracing.traced(operator.contains, container, value))
    is_sequence = isinstance(container, _SEQUENCES)
    return calls.call(prelude.holds if is_sequence else prelude.reaches, container, value)


def comparison(name: str, a: object, b: object) -> Any:
    if name in ("is", "is not"):
        test = identical(a, b)
    elif name in ("in", "not in"):
        test = contains(b, a)
    else:
        return binary(name, a, b)
    return negate(test) if name in ("is not", "not in") else test
