"""The functions of the standard library that are written in C or have effects, as capture means them."""

from __future__ import annotations

import bisect
import collections
import contextvars
import functools
import heapq
import itertools
import math
import operator
import os
import sys
import types
import typing
import weakref
from collections.abc import Callable
from typing import Any

from oarlock.eager import Tensor
from oarlock.runtime.ir import symbolic
from oarlock.runtime.ir.symbolic import Sym

from ...convert.expressions import OPERATORS
from ..control.context import current
from ..core import numpy_scalars
from ..core.handler_table import Handler, HandlerTable
from ..core.values import Indexed, Opaque, is_constant, refuse
from . import (
    attributes,
    containers,
    copies,
    generators,
    items,
    iteration,
    messages,
    methods,
    numpy_arithmetic,
    operators,
    prelude,
    tracing,
)
from .calls import (
    asked_on_every_call,
    call,
    guard_handled_error,
    instantiate,
    over_choices,
    written_in_python,
)

HANDLERS = HandlerTable()

_PREDICATES = numpy_arithmetic.PREDICATES | {"fabs": abs}
_REAL_FUNCTIONS = """sqrt exp expm1 log log2 log10 log1p sin cos tan sinh cosh tanh pow hypot atan2 erf erfc acos
    asin atan fmod copysign gamma lgamma""".split()


def _of_floats(function: Callable[..., object]) -> Handler:
    @over_choices
    def compute(*args: object) -> Any:
        args = tuple(call(float, arg) if isinstance(arg, Tensor | Opaque) else arg for arg in args)
        name = function.__name__
        if not any(type(arg) is Sym for arg in args):
            return tracing.traced(function, *args)
        if len(args) == 1 and name in _PREDICATES:
            return _PREDICATES[name](symbolic.convert(args[0], float))
        if len(args) == 1 and name in symbolic.FUNCTIONS:
            return symbolic.compute(name, symbolic.convert(args[0], float))
        return current().host.number(float, function, args)

    return compute


def _of_handled_error(function: Callable[[], object]) -> Handler:
    def ask() -> object:
        guard_handled_error()
        return function()

    return ask


@HANDLERS.handles(operator.index)
def _index(value: object) -> object:
    number = iteration.number_in(value)
    return number if symbolic.kind_of(number) is int else tracing.traced(operator.index, number)


@HANDLERS.handles(divmod)
@over_choices
def _divmod(a: object, b: object, /) -> object:
    if not numpy_arithmetic.are_operands(a, b):
        return NotImplemented
    return operators.binary("floordiv", a, b), operators.binary("mod", a, b)


@HANDLERS.handles(math.prod)
@over_choices
def _prod(values: object, /, *, start: object = 1) -> object:
    factors = iteration.listed(values)
    if any(map(numpy_scalars.is_integer, (start, *factors))):
        return call(prelude.reduce_, operator.mul, factors, start)
    return tracing.traced(math.prod, factors, start=start)


if sys.version_info >= (3, 12):

    @HANDLERS.handles(math.sumprod)
    @over_choices
    def _sumprod(p: object, q: object, /) -> object:
        """Only Python's own floats get its extended precision, so it waits for their values."""
        p, q = iteration.listed(p), iteration.listed(q)
        kinds = set(map(numpy_scalars.type_of, p + q))
        if float in kinds and kinds <= {float, int, bool} and Sym in map(type, p + q):
            return current().host.number(float, math.sumprod, (p, q))
        return tracing.traced(math.sumprod, p, q)


@HANDLERS.handles(functools.reduce)
def _reduce(*args: object, **options: Any) -> object:
    functools.reduce(max, [0], **dict.fromkeys(options, 0))  # only from Python 3.14 on does it take `initial`
    return call(prelude.reduce_, *args, *options.values())


@HANDLERS.handles(operator.itemgetter.__call__, operator.attrgetter.__call__)
def _get(getter: Any, obj: object) -> object:
    current().outside.pin(getter)
    kind, keys = getter.__reduce__()
    by_name = lambda obj, name: functools.reduce(attributes.attribute, name.split("."), obj)
    found = tuple((items.item if kind is operator.itemgetter else by_name)(obj, key) for key in keys)
    return found[0] if len(found) == 1 else found


@HANDLERS.handles(functools.partial)
def _partial(function: Any, /, *args: object, **kwargs: object) -> object:
    """Python merges a `partial` of another, whose parts have to be guarded first if it is from outside."""
    if isinstance(function, functools.partial) and current().outside.find(function) is not None:
        if type(function) is not functools.partial:
            refuse(f"a `partial` is made of a {type(function).__name__}", "Make it outside")
        part = functools.partial(current().outside.kept, function)
        function = functools.partial(part("func"), *part("args"), **containers.contents(part("keywords")))
    return functools.partial(function, *args, **kwargs)


@HANDLERS.handles(operator.methodcaller)
def _methodcaller(name: str, /, *args: object, **kwargs: object) -> object:
    return functools.partial(prelude.call_by_name, name, args, kwargs)


_KEYWORDS: dict[str, Callable[[object], object]] = {
    "iterable": iteration.iterate,
    **dict.fromkeys(("r", "n", "repeat"), iteration.number_in),
}


def _lazy(name: str, iterables: slice) -> tuple[object, Handler]:
    """A function of `itertools`, which only passes items on. `iterables` are the places of those arguments.

    Where the prelude has it too, that serves an iterable whose steps may depend on a tensor.
    """
    function, in_python = getattr(itertools, name), getattr(prelude, name, None)

    @over_choices
    def make(*args: object, **kwargs: object) -> object:
        if iterables is _FIRST:  # the rest are counts
            args = (*args[:1], *map(iteration.number_in, args[1:]))
        given = list(args)
        if in_python and any(map(_may_depend_on_tensors, given[iterables])):
            given[iterables] = [()]
            # This call only checks the other arguments.
            function(*(1 if type(arg) is Sym else arg for arg in given), **kwargs)
            for count, least in zip(args[1:], (0, 0, 1)):
                if type(count) is Sym:
                    operators.check(count >= least, ValueError(f"an argument of {name}() is below {least}"))
            return call(in_python, *args)
        given[iterables] = map(iteration.iterate, given[iterables])
        for keyword in kwargs.keys() & _KEYWORDS:
            kwargs[keyword] = _KEYWORDS[keyword](kwargs[keyword])
        if counts := [*symbolic.atoms_in((*given, *[kwargs[key] for key in kwargs.keys() & _KEYWORDS]))]:
            raise symbolic.NeedsValue(f"a count of `{name}`", counts)
        made = function(*given, **kwargs)
        for iterator in made if type(made) is tuple else ():
            generators.progress(iterator)
        return made

    return function, make


@HANDLERS.handles(itertools.groupby)
@over_choices
def _groupby(iterable: object, key: object = None) -> object:
    def checked(found: object) -> object:
        """C code compares it, and no guard would see what that reads."""
        if type(found) is tuple:
            return tuple(map(checked, found))
        if not (is_constant(found) or isinstance(found, Sym | Tensor)):
            refuse(f"`groupby` compares a {type(found).__name__}", "Group by a string, a number or a tuple")
        return found

    key_of = lambda item: checked(item if key is None else call(key, item))
    return itertools.groupby(iteration.iterate(iterable), key_of)


@HANDLERS.handles(itertools.count)
def _count(start: Any = 0, step: Any = 1) -> Any:
    """Only for integers is an item the start plus a multiple of the step. Floats round at each addition."""
    return (
        itertools.count(start, step) if type(start) is type(step) is int else call(prelude.count, start, step)
    )


@HANDLERS.handles(itertools.repeat)
def _repeat(object: object, times: object = prelude.NOTHING) -> Any:
    if times is prelude.NOTHING:
        return itertools.repeat(object)
    times = iteration.number_in(times)
    if type(times) is Sym and times.kind is int:
        return Indexed(symbolic.greatest(times, 0), lambda _: object, is_iterator=True)
    return itertools.repeat(object, times)


def _may_depend_on_tensors(iterable: object) -> bool:
    return type(iterable) is Indexed or generators.can_be_pushed(iterable)


def _on_a_copy(function: Callable[..., object], values: list[object], *args: object, **kwargs: object) -> Any:
    values = list(values)
    return function(values, *args, **kwargs), values


def _rearranging(function: Callable[..., object]) -> Handler:
    """A function that changes the list that it is given first."""

    def change(values: object, /, *args: object, **kwargs: object) -> Any:
        both = tracing.traced(_on_a_copy, function, values, *args, **kwargs)
        result, changed = iteration.unpack(both, (None, None))
        methods.replace_content(values, changed)
        return result

    return change


def _constructed(kind: type) -> Handler:
    return lambda *args, **kwargs: instantiate(kind, *args, **kwargs)


_ALL, _FIRST = slice(None), slice(1)
_IN_PRELUDE = "accumulate chain compress dropwhile filterfalse starmap takewhile".split()
_OF_PATHS = [getattr(os.path, name) for name in ("normpath", "splitroot") if hasattr(os.path, name)]
_OF_ONE_ITERABLE = """islice cycle pairwise tee batched combinations combinations_with_replacement
    permutations""".split()
_UNARY, _OTHERS = ("neg", "pos", "invert"), ("is", "is not", "in", "not in")
_BINARY = [name for name in OPERATORS.values() if name not in (*_UNARY, *_OTHERS)]
_TABLE: list[tuple[object, Handler]] = [
    *((getattr(math, name), _of_floats(getattr(math, name))) for name in (*_REAL_FUNCTIONS, *_PREDICATES)),
    *((getattr(operator, name), functools.partial(operators.unary, name)) for name in (*_UNARY, "abs")),
    *((getattr(operator, f"__{name}__"), functools.partial(operators.binary, name)) for name in _BINARY),
    *(
        (getattr(operator, f"i{name}"), functools.partial(operators.augmented, name))
        for name in _BINARY
        if hasattr(operator, f"i{name}")
    ),
    (typing.cast, lambda typ, val: val),
    (operator.is_, operators.identical),
    (operator.is_not, functools.partial(operators.comparison, "is not")),
    (operator.contains, operators.contains),
    (operator.truth, operators.truth),
    (operator.getitem, items.item),
    (operator.setitem, items.set_item),
    (operator.delitem, items.set_item),
    *((getattr(itertools, name), written_in_python(getattr(prelude, name))) for name in _IN_PRELUDE),
    *(_lazy(name, _ALL) for name in ("product", "zip_longest")),
    *(_lazy(name, _FIRST) for name in _OF_ONE_ITERABLE if hasattr(itertools, name)),
    (vars(itertools.chain)["from_iterable"], lambda _, iterables: call(prelude.flattened, iterables)),
    *(
        (kind, _constructed(kind))
        for kind in (collections.OrderedDict, collections.defaultdict, collections.deque)
    ),
    (vars(collections)["_count_elements"], written_in_python(prelude.count_elements)),
    *(
        (function, _rearranging(function))
        for function in (heapq.heappush, heapq.heappop, heapq.heapify, heapq.heapreplace, heapq.heappushpop)
    ),
    *((function, _rearranging(function)) for function in (bisect.insort_left, bisect.insort_right)),
    *(
        (function, functools.partial(asked_on_every_call, function))
        for function in (contextvars.ContextVar.get, weakref.ref.__call__)
    ),
    *(
        (function, functools.partial(tracing.traced, function))
        for function in (os.fspath, sys.intern, *_OF_PATHS)
    ),
    (functools.singledispatchmethod.__get__, written_in_python(prelude.dispatching)),
    # These only keep their arguments, or look at none.
    *(
        (function, function)
        for function in (
            types.SimpleNamespace,
            types.MappingProxyType,
            types.MethodType,
            operator.itemgetter,
            operator.attrgetter,
        )
    ),
    *((function, _of_handled_error(function)) for function in (sys.exc_info, sys.exception)),
    *copies.TABLE,
    *messages.TABLE,
]
HANDLERS.extend(_TABLE)
