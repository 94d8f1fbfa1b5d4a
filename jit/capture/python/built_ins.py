"""Python's built-in functions, as capture means them."""

from __future__ import annotations

import abc
import collections
import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.core.mode import NeedsEagerRun
from oarlock.eager.layers import Layer, Parameter
from oarlock.runtime.ir import symbolic
from oarlock.runtime.ir.symbolic import Bool, Sym, kind_of

from ..control.context import current
from ..core import numpy_scalars
from ..core.handler_table import Handler, HandlerTable
from ..core.values import (
    UNDEFINED,
    Choice,
    Indexed,
    Opaque,
    Poison,
    SymbolicArray,
    is_built_in,
    is_constant,
    refuse,
)
from . import (
    arrays,
    attributes,
    containers,
    generators,
    items,
    iteration,
    operators,
    prelude,
    sets,
    text,
    tracing,
)
from .calls import asked_on_every_call, call, instantiate, over_choices, written_in_python

HANDLERS = HandlerTable()


def _type_of(value: object) -> type:
    if type(value) is Poison:
        value._misused()
    if generators.is_iterator(value) and (kind := generators.progress(value).stands_for):
        return kind
    if type(value) is Indexed and value.is_iterator:
        raise symbolic.NeedsValue("the class of this iterator", symbolic.atoms_in(value.length))
    stand_ins: dict[type, type] = {
        Indexed: range,
        SymbolicArray: np.ndarray,
        generators.GeneratorExpression: types.GeneratorType,
    }
    return stand_ins.get(type(value)) or numpy_scalars.type_of(value)


def _is_any(test: Callable[..., Bool], value: object, kinds: object) -> Bool:
    """`test(value, kind)` for each class of nested tuples and unions, until one holds."""
    if type(kinds) is Choice:
        return current().paths.split(kinds, lambda option: _is_any(test, value, option))
    if typing.get_origin(kinds) in (types.UnionType, typing.Union):
        kinds = typing.get_args(kinds)
    if type(kinds) is not tuple:
        return test(value, kinds)
    if not kinds:
        return False
    first, rest = _is_any(test, value, kinds[0]), lambda: _is_any(test, value, kinds[1:])
    return current().paths.cond(first, lambda: True, rest)


def _is_subclass(kind: type, base: Any) -> Bool:
    if (custom := attributes.special(base, "__subclasscheck__")) is not None:
        return operators.truth(call(custom, kind))
    if issubclass(kind, base):
        return True
    # A class can be registered with an abstract one at any time.
    may_change = isinstance(typing.get_origin(base) or base, abc.ABCMeta) and not attributes.is_settled(kind)
    return may_change and bool(asked_on_every_call(issubclass, kind, base))


def _settle_class(value: object) -> None:
    """A tensor that stands where paths meet is a plain one, though it may turn out to be a parameter."""
    twins = current().tensors.state(value).twins if type(value) is Tensor else ()
    if any(type(twin.tensor) is not Tensor for twin in twins):
        current().tensors.needs_identities()


def _is_instance(value: object, base: Any) -> Bool:
    if base is not Tensor and isinstance(base, type) and issubclass(base, Tensor):
        _settle_class(value)
    kind = _type_of(value)
    if kind is base:
        return True
    if (custom := attributes.special(base, "__instancecheck__")) is not None:
        return operators.truth(call(custom, value))
    if _is_checked_protocol(base) and base not in kind.__mro__ and kind is type(value):
        members = vars(base).get("__protocol_attrs__") or vars(typing)["_get_protocol_attrs"](base)
        return call(prelude.has_members, value, base, sorted(members))
    if isinstance(base, abc.ABCMeta) or kind is not type(value):
        return _is_subclass(kind, base)
    return isinstance(value, base)


def _is_checked_protocol(kind: type) -> bool:
    return isinstance(kind, type) and vars(kind).get("_is_protocol") and kind._is_runtime_protocol  # type: ignore[attr-defined,return-value]


@HANDLERS.handles(isinstance)
@over_choices
def _isinstance(value: object, kinds: object) -> Bool:
    if type(value) is Opaque:
        return current().host.number(bool, isinstance, (value, kinds))
    return _is_any(_is_instance, value, kinds)


@HANDLERS.handles(type)
@over_choices
def _type(value: object, *rest: object) -> object:
    if rest:
        refuse("a class is made inside the function", "Define the class outside")
    _settle_class(value)
    return current().host.call(type, (value,)) if type(value) is Opaque else _type_of(value)


def _address(function: Callable[[object], int], value: object) -> int:
    """`id(value)`, or a `hash` that follows from it."""
    capture = current()
    if isinstance(value, Tensor) and capture.tensors.state(value).twins:
        capture.tensors.needs_identities()
    capture.outside.pin(value)
    capture.keep_alive.append(value)
    is_own = id(value) not in capture.outside.objects and not is_constant(value)
    if is_own and (function is id or type(value).__hash__ is object.__hash__):
        if capture.host.identities.is_copy(value):
            refuse(f"`{function.__name__}` of a {type(value).__name__}, and only a run can tell which it is")
        capture.addresses[function(value)] = function, value
    return function(value)


@HANDLERS.handles(id)
@over_choices
def _id(value: object) -> object:
    if type(value) in (Sym, Opaque, Poison):
        refuse("the identity of this value is known only when the graph runs")
    outside = current().outside
    outside.compares_identity |= not is_constant(value)
    source = outside.objects.get(id(value))
    is_certain = not (isinstance(value, Tensor) and current().tensors.state(value).twins)
    if source is None or source.is_pinned or not is_certain or isinstance(value, Layer | Parameter):
        return _address(id, value)
    return outside.id_of(source)


@HANDLERS.handles(hash)
@over_choices
def _hash(value: object) -> object:
    if (method := attributes.special(value, "__hash__")) is not None:
        return call(method)
    if isinstance(value, tuple | Sym | Opaque):
        return NotImplemented
    return _address(hash, operators.as_key(value))


def _number(kind: type) -> Callable[..., object]:
    @over_choices
    def convert(value: object = 0, /, *rest: object, **kwargs: object) -> Any:
        if type(value) is Opaque:
            return current().host.number(kind, kind, (value, *rest), kwargs)
        if type(value) is SymbolicArray:
            value = arrays.scalar_in(value)
        if isinstance(value, Tensor):
            value = tracing.traced(Tensor._number, value, f"{kind.__name__}()")
        if (method := attributes.special(value, f"__{kind.__name__}__")) is not None:
            return call(method)
        return (
            symbolic.convert(value, kind)
            if type(value) is Sym
            else tracing.traced(kind, value, *rest, **kwargs)
        )

    return convert


def _extreme(function: Callable[..., object]) -> Callable[..., object]:
    def choose(*args: object, **kwargs: object) -> Any:
        if len(args) == 2 and not kwargs and set(map(numpy_scalars.type_of, args)) in ({int}, {float}):
            return symbolic.compute(function.__name__, *args)
        return call(prelude.extreme, function is max, *args, **kwargs)

    return choose


@HANDLERS.handles(sum)
def _sum(values: object, /, start: object = 0) -> object:
    if isinstance(start, str | bytes):
        return NotImplemented  # Python refuses it
    compensates = sys.version_info >= (3, 12) and kind_of(start) in (int, float, complex)
    return call(prelude.compensated_sum if compensates else prelude.sum_, values, start)


def _order(ranks: list[Any], reverse: bool) -> list[int]:
    return sorted(range(len(ranks)), key=ranks.__getitem__, reverse=reverse)


@HANDLERS.handles(sorted)
def _sorted(values: object, /, *, key: object = None, reverse: object = False) -> Any:
    """Where the order depends on the data, Python itself finds it when the graph runs."""
    if type(values) is set and key is None and {*map(type, containers.contents(values))} in ({int}, {str}):
        values = list(containers.contents(values))  # no two are equal, so their order does not matter
    values = _list(values)
    ranks = values if key is None else iteration.listed(call(prelude.map_, key, values))
    order = tracing.traced_without_forks(_order, ranks, reverse)
    return call(prelude.rearranged, values, order) if type(order) is Opaque else [values[at] for at in order]


@HANDLERS.handles(enumerate)
@over_choices
def _enumerate(iterable: object, start: object = 0) -> Any:
    view, start = iteration.indexed(iterable), iteration.number_in(start)
    if view is not None:
        get = lambda at: (start + at, view.get(at))
        return Indexed(view.length, get, is_iterator=True, length_now=view.length_now)
    return call(prelude.enumerate_, iterable, start)


@HANDLERS.handles(zip)
@over_choices
def _zip(*iterables: object, strict: bool = False) -> object:
    views = [view for iterable in iterables if (view := iteration.indexed(iterable, always=True))]
    if len(iterables) == 2 and not strict and len(views) == 1:  # as in `zip(range(most), steps())`
        for at, (counts, steps) in enumerate((iterables, iterables[::-1])):
            if type(counts) in (range, Indexed) and generators.can_be_pushed(steps):
                return call(prelude.counted, Indexed(views[0].length, views[0].get), steps, at == 0)
    if len(views) < len(iterables) or not any(type(view.length) is Sym for view in views):
        return zip(*map(iteration.iterate, iterables), strict=strict)
    for view in views if strict else ():
        operators.check(view.length == views[0].length, ValueError("zip() arguments differ in length"))
    length_now = lambda: functools.reduce(symbolic.least, [view.current_length() for view in views])
    get = lambda at: tuple(view.get(at) for view in views)
    return Indexed(length_now(), get, is_iterator=True, length_now=length_now)


@HANDLERS.handles(map)
def _map(function: Callable[..., object], *iterables: object, **options: Any) -> Any:
    map(len, (), **options)  # only from Python 3.14 on does it take `strict`
    if options.get("strict") and len(iterables) > 1:
        rows = map(lambda *row: row, *map(iteration.iterate, iterables), **options)
        return call(prelude.starmap, function, rows)
    if len(iterables) == 1:
        return call(prelude.map_, function, *iterables)
    return call(prelude.starmap, function, _zip(*iterables))


@HANDLERS.handles(reversed)
@over_choices
def _reversed(values: object) -> Any:
    if (method := attributes.special(values, "__reversed__")) is not None:
        return call(method)
    if (view := iteration.indexed(values)) is not None:
        return Indexed(view.length, lambda at: view.get(view.length - 1 - at), is_iterator=True)
    if isinstance(values, Tensor | SymbolicArray) or attributes.special(values, "__getitem__"):
        return (items.item(values, at) for at in reversed(range(iteration.length_of(values))))
    if isinstance(values, list | collections.deque):
        return iteration.of_known_length(own := containers.contents(values), reversed(own))
    if iteration.is_dict_or_view(values):
        return iteration.backwards_through(values)
    return reversed(values) if isinstance(values, tuple) else NotImplemented


@HANDLERS.handles(iter)
@over_choices
def _iter(values: object, *sentinel: object) -> object:
    if sentinel:
        return call(prelude.until, values, *sentinel)
    if (method := attributes.special(values, "__iter__")) is not None:
        return call(method)
    if hasattr(type(values), "__next__"):
        return values
    return iteration.indexed_iterator(values) or iteration.iterate(values)


@HANDLERS.handles(next)
@over_choices
def _next(iterator: object, *default: object) -> Any:
    if attributes.special(iterator, "__next__") is not None:
        return call(prelude.next_, iterator, *default)
    if generators.must_be_pushed(iterator):
        return call(prelude.first, iterator, *default)
    if type(iterator) is Indexed:
        raise symbolic.NeedsValue("`next` on this", iterator.length.atoms())
    with generators.pulling(iterator):
        return next(generators.consumed(iterator), *default)


@HANDLERS.handles(list)
@over_choices
def _list(values: Any = (), /) -> object:
    if type(values) in (list, tuple):
        return list(containers.contents(values) if type(values) is list else values)
    return iteration.listed(values)


@HANDLERS.handles(tuple)
@over_choices
def _tuple(values: object = (), /) -> object:
    return values if type(values) is tuple else tuple(_list(values))


@HANDLERS.handles(set)
@over_choices
def _set(values: object = (), /) -> object:
    return sets.made(set, values)


@HANDLERS.handles(getattr)
@over_choices
def _getattr(obj: object, name: str, *default: object) -> object:
    if type(name) is Opaque:
        refuse("the name of an attribute is known only when the graph runs")
    operators.as_key(name)
    if not default:
        return attributes.attribute(obj, name)
    if type(obj) is Opaque:
        return current().host.call(getattr, (obj, name, *default))
    return attributes.unless_missing(lambda: attributes.attribute(obj, name), lambda: default[0])


@HANDLERS.handles(hasattr)
def _hasattr(obj: object, name: str) -> Bool:
    if type(obj) is Opaque:
        return current().host.number(bool, hasattr, (obj, name))
    return operators.comparison("is not", _getattr(obj, name, prelude.NOTHING), prelude.NOTHING)


@HANDLERS.handles(setattr, delattr)
def _setattr(obj: object, name: str, *value: object) -> None:
    if type(name) is Choice:
        return current().paths.split(name, lambda option: _setattr(obj, option, *value))
    attributes.set_attribute(obj, operators.as_key(name), *value)


@HANDLERS.handles(vars)
def _vars(obj: object = UNDEFINED, /) -> object:
    if obj is UNDEFINED:
        refuse("`vars()` reads the function's variables by name", "Name the variables")
    return attributes.attribute(obj, "__dict__")


@HANDLERS.handles(prelude.not_both_nan)
@over_choices
def _not_both_nan(a: object, b: Any) -> None:
    if any(type(number) is not Sym and number == number for number in (a, b)):
        return
    cause = "a NaN is looked for in a container that holds one"
    if Sym not in (type(a), type(b)):
        refuse(cause)
    current().check((a == a) | (b == b), NeedsEagerRun(cause))


@HANDLERS.handles(str)
def _str(*args: object, **kwargs: object) -> object:
    return text.as_str(*args) if len(args) == 1 and not kwargs else NotImplemented


@HANDLERS.handles(callable)
@over_choices
def _callable(value: object) -> Bool:
    if type(value) is Opaque:
        return current().host.number(bool, callable, (value,))
    kind = _type_of(value)
    return callable(value) if is_built_in(kind) else attributes.on_class(kind, "__call__") is not UNDEFINED


def _init(obj: object, /, *args: object, **kwargs: object) -> None:
    kind = type(obj)
    if (args or kwargs) and (kind.__init__ is not object.__init__ or kind.__new__ is object.__new__):
        raise TypeError(f"{kind.__name__}() takes no arguments")


_TABLE: list[tuple[object, Handler]] = [
    (len, iteration.length_of),
    (bool, lambda value=False: operators.truth(value)),
    (int, _number(int)),
    (float, _number(float)),
    (abs, functools.partial(operators.unary, "abs")),
    (repr, text.as_repr),
    (format, text.formatted),
    (range, iteration.symbolic_range),
    (dict, written_in_python(prelude.dict_)),
    (frozenset, over_choices(lambda values=(), /: sets.made(frozenset, values))),
    (slice, slice),
    (issubclass, over_choices(functools.partial(_is_any, _is_subclass))),
    (inspect.isgenerator, lambda value: _isinstance(value, types.GeneratorType)),
    (type.__subclasses__, functools.partial(asked_on_every_call, type.__subclasses__)),
    *(
        (kind.__get__, attributes.described)
        for kind in (types.FunctionType, property, staticmethod, classmethod)
    ),
    (super, over_choices(super)),
    (type.__call__, instantiate),
    (object.__getattribute__, lambda obj, name: attributes.plain_attribute(obj, name)),
    (object.__setattr__, attributes.plain_set),
    (object.__delattr__, attributes.plain_set),
    (object.__init__, _init),
    (max, _extreme(max)),
    (min, _extreme(min)),
    (any, written_in_python(prelude.any_)),
    (all, written_in_python(prelude.all_)),
    (filter, written_in_python(prelude.filter_)),
]
HANDLERS.extend(_TABLE)
