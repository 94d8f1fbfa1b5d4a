"""The built-in and library functions to which capture gives a meaning of its own."""

from __future__ import annotations

import builtins
import collections
import copy
import functools
import logging
import math
import operator
import sys
import types
import warnings
from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.autograd import backward
from oarlock.eager.autograd.custom import PyLayer
from oarlock.eager.core.dispatch import wrap
from oarlock.eager.functions.creation import to_tensor
from oarlock.eager.functions.structure import concat, stack
from oarlock.runtime.dtypes import FROM_NUMPY
from oarlock.runtime.ir import symbolic
from oarlock.runtime.ir.symbolic import Sym
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import movement

from . import attributes, calls, containers, iteration, lists, operators, prelude
from .calls import call, handles
from .paths import RAISE
from .tensors import Held
from .values import Choice, Indexed, Opaque, current, is_constant, refuse


def over_choices(handler: Any) -> Any:
    """Lets a handler assume that no positional argument is a `Choice`."""

    def split(*args: Any, **kwargs: Any) -> Any:
        for at, arg in enumerate(args):
            if type(arg) is Choice:
                return current().paths.split(arg, lambda o: split(*args[:at], o, *args[at + 1 :], **kwargs))  # noqa: B023
        return handler(*args, **kwargs)

    return split


def _type_of(value: Any) -> Any:
    stand_ins = {Indexed: range, iteration.Generator: types.GeneratorType}
    return value.kind if type(value) is Sym else stand_ins.get(type(value), type(value))


@handles(isinstance)
@over_choices
def _isinstance(value: Any, kinds: Any) -> Any:
    if type(value) is Opaque:
        return current().host.call(isinstance, (value, kinds), kind=bool)
    return isinstance(value, kinds) if _type_of(value) is type(value) else issubclass(_type_of(value), kinds)


@handles(type)
@over_choices
def _type(value: Any, *rest: Any) -> Any:
    return (
        refuse("a class is made inside the function")
        if rest
        else current().host.call(type, (value,))
        if type(value) is Opaque
        else _type_of(value)
    )


@handles(id, hash)
def _identity(value: Any) -> Any:
    world = current().world
    if isinstance(value, Tensor) and current().tensors.state(value).twins:
        current().tensors.needs_identities()
    world.pin(containers.as_key(value))
    return NotImplemented if is_constant(value) or isinstance(value, tuple) else id(value)


def _number(kind: type) -> Any:
    @over_choices
    def convert(value: Any = 0, *rest: Any) -> Any:
        if type(value) is Opaque:
            return current().host.call(kind, (value, *rest), kind=kind)
        if isinstance(value, Tensor):
            value = calls.traced(Tensor._number, (value, f"{kind.__name__}()"), {})
        if (method := attributes.special(value, f"__{kind.__name__}__")) is not None:
            return call(method)
        return symbolic.convert(value, kind) if type(value) is Sym else calls.traced(kind, (value, *rest), {})

    return convert


def _of_numbers(function: Any) -> Any:
    @over_choices
    def compute(*args: Any) -> Any:
        args = tuple(call(float, arg) if isinstance(arg, Tensor) else arg for arg in args)
        name, floats = function.__name__, [symbolic.convert(arg, float) for arg in args if type(arg) is Sym]
        if floats and len(args) == 1 and name in ("isnan", "isinf", "isfinite", "fabs"):
            x = floats[0]
            return (
                x != x
                if name == "isnan"
                else abs(x)
                if name == "fabs"
                else abs(x) == math.inf
                if name == "isinf"
                else abs(x) < math.inf
            )
        if floats and len(args) == 1 and name in symbolic.FUNCTIONS:
            return symbolic.compute(name, floats[0])
        return current().host.call(function, args, kind=float) if floats else calls.traced(function, args, {})

    return compute


def _extreme(is_max: bool) -> Any:
    def choose(*args: Any, **kwargs: Any) -> Any:
        kinds = {symbolic.kind_of(arg) for arg in args}
        if len(args) == 2 and not kwargs and kinds in ({int}, {float}):
            return symbolic.compute("max" if is_max else "min", *args)
        return call(prelude.extreme, is_max, *args, **kwargs)

    return choose


@handles(sum)
def _sum(items: Any, /, start: Any = 0) -> Any:
    if sys.version_info >= (3, 12) and type(items) in (list, tuple):  # it compensates for rounding in floats
        own = items if type(items) is tuple else containers.contents(items)
        if all(type(value) in (int, float, bool) for value in (start, *own)):
            return sum(own, start)
    return call(prelude.sum_, items, start)


@handles(sorted)
def _sorted(items: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    if key is not None:
        return call(prelude.sorted_, items, key=key, reverse=reverse)
    return calls.traced(sorted, (iteration.listed(items),), {"reverse": reverse})


@handles(enumerate)
@over_choices
def _enumerate(iterable: Any, start: Any = 0) -> Any:
    view = iteration.indexed(iterable)
    if view is not None:
        return Indexed(view.length, lambda at: (start + at, view.get(at)))
    return ((start + at, value) for at, value in enumerate(iteration.iterate(iterable)))


@handles(zip)
@over_choices
def _zip(*iterables: Any, strict: bool = False) -> Any:
    views = [iteration.indexed(items, always=True) for items in iterables]
    if None in views or not any(map(iteration.indexed, iterables)):
        return zip(*map(iteration.iterate, iterables), strict=strict)
    lengths = [view.length for view in views if view]
    for length in lengths if strict else ():
        symbolic.require(
            length == lengths[0], lambda: ValueError("zip() arguments differ in length"), standalone=True
        )
    return Indexed(
        functools.reduce(symbolic.least, lengths), lambda at: tuple(view.get(at) for view in views if view)
    )


@handles(reversed)
@over_choices
def _reversed(items: Any) -> Any:
    if (method := attributes.special(items, "__reversed__")) is not None:
        return call(method)
    if (view := iteration.indexed(items)) is not None:
        return Indexed(view.length, lambda at: view.get(view.length - 1 - at))
    if type(items) is range:
        return reversed(items)
    if isinstance(items, Tensor) or attributes.special(items, "__getitem__"):
        return (iteration.item(items, at) for at in reversed(range(iteration.length_of(items))))
    return reversed(containers.contents(items) if isinstance(items, containers.BUILT_IN) else items)


@handles(next)
def _next(iterator: Any, *default: Any) -> Any:
    if (method := attributes.special(iterator, "__next__")) is not None and type(
        iterator
    ) is not iteration.Generator:
        iterator = iteration.iterate(iterator) if default else iter(lambda: call(method), object())
    return next(iteration.consumed(iterator), *default)


@handles(list)
@over_choices
def _list(items: Any = ()) -> Any:
    own = containers.contents(items) if type(items) is list else items
    return list(own) if type(own) in (list, tuple) else iteration.listed(items)


def _mapping(kind: type) -> Any:
    def make(*args: Any, **kwargs: Any) -> Any:
        made = kind(*args[:1]) if kind is collections.defaultdict else kind()
        call(prelude.DICT_METHODS["update"], made, *args[kind is collections.defaultdict :], **kwargs)
        return made

    return make


@handles(getattr)
@over_choices
def _getattr(obj: Any, name: Any, *default: Any) -> Any:
    if type(name) is not str:
        refuse("the name of an attribute is known only when the graph runs")
    if not default:
        return attributes.attribute(obj, name)
    if type(obj) is Opaque:
        return current().host.call(getattr, (obj, name, *default))
    paths = current().paths
    missing = lambda raised: (
        default[0] if isinstance(raised[0], AttributeError) else paths.jump(RAISE, raised)
    )
    paths.handlers += 1
    try:
        return paths.scope(lambda: attributes.attribute(obj, name), {RAISE: missing})
    finally:
        paths.handlers -= 1


@handles(hasattr)
def _hasattr(obj: Any, name: str) -> Any:
    return operators.identical(_getattr(obj, name, prelude.NOTHING), prelude.NOTHING) ^ True


@handles(copy.copy)
@over_choices
def _copy(obj: Any) -> Any:
    if isinstance(obj, containers.BUILT_IN) and type(obj).__module__ in ("builtins", "collections"):
        return copy.copy(containers.contents(obj))
    if is_constant(obj) or isinstance(obj, tuple | Sym):
        return obj
    own = containers.instance_dict(obj)
    if (
        own is None
        or isinstance(obj, Tensor)
        or type(obj).__new__ is not object.__new__
        or hasattr(obj, "__copy__")
    ):
        refuse(f"copy.copy of a {type(obj).__name__} is not supported")
    vars(made := object.__new__(type(obj))).update(containers.contents(own))
    return made


@handles(to_tensor)
def _to_tensor(data: Any = None, *args: Any, **kwargs: Any) -> Any:
    """An outside array becomes an input of the graph, so that new values in it need no new capture."""
    capture = current()
    outside = capture.world.find(data)
    if outside is None or type(data) is not np.ndarray or data.dtype not in FROM_NUMPY:
        return NotImplemented
    expression = f"{capture.world.constant(wrap)}({outside.name}.copy())"
    value = capture.world.param(expression, TensorType(data.shape, FROM_NUMPY[data.dtype]))
    return calls.traced(to_tensor, (capture.tensors.new(Held(value)), *args), kwargs)


def _joining(is_stack: bool) -> Any:
    @over_choices
    def join(x: Any = None, axis: Any = 0, *args: Any, **kwargs: Any) -> Any:
        run = lists.run_in(containers.contents(x) if type(x) is list else x)
        if run is None:
            return (
                calls.traced(stack if is_stack else concat, (x, axis, *args), kwargs)
                if x is not None
                else NotImplemented
            )
        axis = kwargs.get("dim", axis)
        rows = lists.stacked(run)
        if rows is None and not is_stack and run.form[0] is Tensor:
            return call(prelude.concat_one_by_one, x, axis)
        if rows is None or type(axis) is not int or not -(rank := rows.ndim - (not is_stack)) <= axis < rank:
            return current().host.call(stack if is_stack else concat, (x, axis))
        count, *dims = rows._dims
        axis %= rank
        rows = movement.transpose(rows, perm=(*range(1, axis + 1), 0, *range(axis + 1, rows.ndim)))
        if not is_stack:
            rows = movement.reshape(rows, shape=(*dims[:axis], count * dims[axis], *dims[axis + 1 :]))
        return movement.copy(rows)

    return join


@handles(Tensor.__bool__)
def _truth(value: Any = False) -> Any:
    return operators.truth(value)


def _effect(function: Any) -> Any:
    def record(*args: Any, **kwargs: Any) -> None:
        current().host.effect(function, [calls.detached(arg) for arg in args], kwargs)

    return record


def _converted(function: Any) -> Any:
    return lambda *args, **kwargs: call(function, *args, **kwargs)


def _pylayer(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
    own = [containers.contents(arg) if type(arg) is list else arg for arg in args]
    return current().autograd.custom_function(layer, tuple(own), kwargs)


_LOGGING = [
    getattr(logging.Logger, name) for name in ("debug", "info", "warning", "error", "critical", "log")
]
_REAL_FUNCTIONS = (
    "sqrt exp log log2 log10 log1p sin cos tan tanh isnan isinf isfinite fabs pow atan2 erf acos asin atan"
)
_TABLE: list[tuple[Any, Any]] = [
    (len, iteration.length_of),
    (bool, _truth),
    (int, _number(int)),
    (float, _number(float)),
    (abs, functools.partial(operators.unary, "abs")),
    (range, over_choices(iteration.symbolic_range)),
    (
        operator.index,
        over_choices(lambda value: n if type(n := iteration.number_in(value)) is Sym else operator.index(n)),
    ),
    (iter, over_choices(lambda items: iteration.indexed(items) or iteration.iterate(items))),
    (tuple, over_choices(lambda items=(): items if type(items) is tuple else tuple(_list(items)))),
    (set, lambda items=(): set(map(containers.as_key, iteration.iterate(items)))),
    (
        collections.deque,
        lambda iterable=(), maxlen=None: collections.deque(iteration.iterate(iterable), maxlen),
    ),
    *((kind, _mapping(kind)) for kind in (dict, collections.OrderedDict, collections.defaultdict)),
    (types.SimpleNamespace, types.SimpleNamespace),
    (functools.partial, functools.partial),
    (slice, slice),
    (super, over_choices(super)),
    (callable, over_choices(callable)),
    (vars, over_choices(containers.instance_dict)),
    (globals, lambda: refuse("globals() is used")),
    (setattr, attributes.set_attribute),
    (delattr, attributes.set_attribute),
    (object.__getattribute__, attributes.plain_attribute),
    (object.__setattr__, attributes.plain_set),
    (object.__delattr__, attributes.plain_set),
    (object.__init__, lambda *args: None),
    (builtins.max, _extreme(True)),
    (builtins.min, _extreme(False)),
    (any, _converted(prelude.any_)),
    (all, _converted(prelude.all_)),
    (map, _converted(prelude.map_)),
    (filter, _converted(prelude.filter_)),
    (functools.reduce, _converted(prelude.reduce_)),
    (operator.getitem, iteration.item),
    (operator.setitem, iteration.set_item),
    *(
        (getattr(operator, n), functools.partial(operators.binary, n))
        for n in ("add", "sub", "mul", "truediv", "matmul")
    ),
    *((getattr(math, name), _of_numbers(getattr(math, name))) for name in _REAL_FUNCTIONS.split()),
    *((function, _effect(function)) for function in (print, warnings.warn, *_LOGGING)),
    (stack, _joining(True)),
    (concat, _joining(False)),
    (vars(PyLayer)["apply"].__func__, _pylayer),
    (
        backward.register_hook,
        lambda x, hook: current().paths.forking(lambda: backward.register_hook(x, hook)),
    ),
]
for _function, _handler in _TABLE:
    handles(_function)(_handler)
