"""Calls. Python code is converted; the library's tensor functions and pure built-in code are traced as they are;
anything else is refused, because its effects would happen during capture and never again."""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
import operator
import sys
import types
import typing
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core.mode import state as mode
from oarlock.eager.core.op_tracing import modes
from oarlock.eager.core.precision import Policy
from oarlock.eager.methods.conversion import ElementCount
from oarlock.runtime.ir.symbolic import kind_of
from oarlock.runtime.roles import is_library

from ...convert.conversion import Rewrite, converted, for_capture, for_pushing
from ...convert.expressions import Unconvertible
from ...convert.source import NoSource
from ...errors import CallOut
from ...marks import Inlined, Precaptured, is_marked_as_is
from ..control.context import current
from ..core import journal
from ..core.purity import is_pure, is_traced, module_of, reads_surroundings, writes_to_array
from ..core.values import (
    UNDEFINED,
    Choice,
    Opaque,
    Poison,
    Refusal,
    holds_objects,
    is_built_in,
    is_constant,
    is_made_inside,
    refuse,
)
from ..outside.access import Access
from ..outside.guards import Answers
from ..outside.source import is_move
from . import (
    arrays,
    attributes,
    caches,
    containers,
    generated,
    generators,
    methods,
    operators,
    prelude,
    tracing,
)

CACHED = type(functools.cache(len))
# The memo of `functools.singledispatch`, which each decorated function has its own closure over.
_DISPATCH = functools.singledispatch(len).dispatch.__code__
_PLACEHOLDER = getattr(functools, "Placeholder", object())  # from Python 3.14 on


def over_choices(handler: Any) -> Any:
    """Lets a handler assume that no positional argument is a `Choice`."""

    def split(*args: Any, **kwargs: Any) -> Any:
        at = next((at for at, arg in enumerate(args) if type(arg) is Choice), None)
        if at is None:
            return handler(*args, **kwargs)
        return current().paths.split(args[at], lambda one: split(*args[:at], one, *args[at + 1 :], **kwargs))

    split.splits = True  # type: ignore[attr-defined]
    return split


def written_in_python(function: object) -> Callable[..., object]:
    """A handler that converts `function` and calls it instead."""
    return lambda *args, **kwargs: call(function, *args, **kwargs)


class OpaqueMethod:
    """A method of an object that exists only when the graph runs."""

    def __init__(self, name: str) -> None:
        self.__name__ = name
        self.has_effects = hasattr(getattr(Tensor, name, None), "has_effects")

    def __call__(self, receiver: object, *args: object, **kwargs: object) -> object:
        return getattr(receiver, self.__name__)(*args, **kwargs)


def call_method(obj: object, name: str, /, *args: object, **kwargs: object) -> Any:
    return call(attributes.attribute(obj, name), *args, **kwargs)


def call(function: Any, /, *args: object, **kwargs: object) -> Any:
    kind = type(function)
    if kind is types.MethodType:
        method, receiver = function.__func__, attributes.receiver_of(function)
        if type(receiver) is Choice and type(method) is not types.FunctionType:
            return current().paths.split(receiver, lambda option: call(method, option, *args, **kwargs))
        return call(method, receiver, *args, **kwargs)
    if kind is Choice:
        return current().paths.split(function, lambda option: call(option, *args, **kwargs))
    handler = current().language.handlers.get(function)
    if hasattr(handler, "splits") and Choice in map(type, args):  # each option may get the usual treatment
        return over_choices(functools.partial(call, function))(*args, **kwargs)
    result = NotImplemented if handler is None else handler(*args, **kwargs)
    if result is NotImplemented:
        result = _call(function, args, kwargs)
    if generators.is_iterator(result):
        record = generators.progress(result)
        if handler is not None and kind is type and function is not reversed:
            record.stands_for = function
    return result


def read(method: Any, /, *args: object, **kwargs: object) -> Any:
    """`call` for a `numpy()` of which the function takes only a few numbers."""
    try:
        return call(method, *args, **kwargs)
    except Refusal as refusal:
        if getattr(method, "__func__", None) is Tensor.numpy:
            refusal.error.call_out = CallOut.SIMPLE_READ
        raise


def _call(function: Any, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
    outside, kind = current().outside, type(function)
    if kind is types.FunctionType:
        return _call_python(function, args, kwargs)
    if issubclass(kind, type):
        return _construct(function, args, kwargs)
    part = functools.partial(outside.kept, function)
    if issubclass(kind, Inlined):
        with current().inlining():
            return call(part("dygraph_function"), *args, **kwargs)
    if issubclass(kind, Precaptured):
        current().outside.pin(function)
        return tracing.traced_as_is(function.append_to_capture, args, kwargs)
    if kind is functools.partial:
        return call(
            part("func"), *_with_given(part("args"), args), **containers.contents(part("keywords")) | kwargs
        )
    if kind is CACHED:
        return caches.call_cached(function, args, kwargs)
    if isinstance(origin := typing.get_origin(function), type):
        return call(prelude.of_alias, function, origin, args, kwargs)
    if kind is OpaqueMethod:
        return tracing.traced(outside.hold(function, function.__name__).obj, *args, **kwargs)
    if kind in (types.BuiltinMethodType, types.MethodWrapperType) and not is_constant(function):
        receiver = part("__self__")
        return call(getattr(type(receiver), part("__name__")), receiver, *args, **kwargs)
    if (method := attributes.special(function, "__call__")) is not None:
        return call(method, *args, **kwargs)
    if kind is Opaque and function.as_method is not None:
        return call(function.as_method, *args, **kwargs)
    if kind is Poison or kind is Opaque:
        refuse(
            "which function is called is known only when the graph runs",
            "Call each function in a branch of its own",
        )
    if id(function) in current().counts:
        return tracing.traced(ElementCount.__call__, current().counts[id(function)][1], *args, **kwargs)
    if not callable(function):
        raise TypeError(f"{kind_of(function).__name__!r} object is not callable")
    if (handler := current().language.handlers.get(kind.__call__)) is not None:
        return handler(function, *args, **kwargs)
    return _call_built_in(function, args, kwargs)


def _with_given(fixed: tuple[object, ...], given: tuple[object, ...]) -> tuple[object, ...]:
    """The positional arguments that a `functools.partial` passes on."""
    count, rest = sum(arg is _PLACEHOLDER for arg in fixed), iter(given)
    if len(given) < count:
        raise TypeError(
            f"missing positional arguments in 'partial' call; expected at least {count}, got {len(given)}"
        )
    return *[next(rest) if arg is _PLACEHOLDER else arg for arg in fixed], *rest


def _call_python(function: types.FunctionType, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    if is_traced(function):
        return _traced(function, args, kwargs)
    if is_marked_as_is(function):
        if current().hints.may_break:
            refuse(f"`{function.__qualname__}` is marked to run in Python", call_out=CallOut.MARKED)
        with _overlays_applied():
            return tracing.traced_as_is(function, args, kwargs)
    if function.__code__ is _DISPATCH:
        return asked_on_every_call(function, *args, **kwargs)
    if args and (meaning := generated.meaning_of(function, args[0])) is not None:
        return meaning(*args, **kwargs)
    if hasattr(function, "is_outlined") and not kwargs and current().routines.takes_call():
        return _call_outlined(function, args)
    return _call_converted(function, args, kwargs)


def _call_outlined(function: types.FunctionType, args: tuple[object, ...]) -> object:
    routines = current().routines

    def inline() -> object:
        with routines.allowed(False):
            return _call_converted(function, args, {})

    return routines.call(
        function, [tuple(containers.contents(arg)) if type(arg) is list else arg for arg in args], inline
    )


def _call_converted(
    function: types.FunctionType, args: tuple[object, ...], kwargs: dict[str, object]
) -> object:
    running, code = current().running, function.__code__
    outer, running[code] = running.get(code), current().scopes[-1]
    try:
        if outer not in (None, running[code]) and not is_library(function.__module__):
            _count_recursion(function)
        result = _run(_twin(function, for_capture), args, kwargs)
    except NoSource as error:
        refuse(str(error), "Define it in a file or a notebook cell, and reload that after an edit")
    except Unconvertible as error:
        refuse(str(error))
    finally:
        running[code] = outer
    if inspect.isgeneratorfunction(function):
        _offer_pushing(result, function, args, kwargs)
    return result


def _count_recursion(function: types.FunctionType) -> None:
    """Both sides of a branch on a tensor are traced, so recursion inside one can take exponential time."""
    capture = current()
    capture.recursive_calls += 1
    if capture.recursive_calls > capture.hints.most_recursive_calls:
        refuse(f"`{function.__name__}` is a recursion that a tensor ends", "Write a `while` loop")


def _offer_pushing(
    generator: object, function: types.FunctionType, args: tuple[object, ...], kwargs: dict[str, object]
) -> None:
    with contextlib.suppress(Unconvertible):
        twin = _twin(function, for_pushing)
        generators.progress(generator).pushed = lambda emit: _run(twin, (emit, *args), kwargs)


def _run(twin: types.FunctionType, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    paths = current().paths
    decisions, paths.decisions = paths.decisions, None
    try:
        result = twin(*args, **kwargs)
    finally:
        paths.decisions = decisions
    if not paths.frames:  # the outermost function has returned
        generators.check_finished()
    return result


def _twin(function: types.FunctionType, rewrite: Rewrite) -> types.FunctionType:
    """The converted function, with guards on the way to its cells and on its defaults."""
    twin = converted(function, rewrite).bind(function, current().language.runtime)
    outside = current().outside
    outside.guards.converted[function.__code__] = function.__globals__
    source = outside.find(function)
    if source is None and is_made_inside(function):
        return twin
    if source is None:  # it was not read from anywhere: a property holds it, say
        source = outside.hold(function, function.__qualname__)
        if not is_library(function.__module__):
            outside.part(source, "__code__")
    outside.guard_closure(source)
    if not (source.is_pinned and is_library(function.__module__)):
        if function.__defaults__:
            twin.__defaults__ = outside.part(source, "__defaults__")
        if function.__kwdefaults__:
            twin.__kwdefaults__ = containers.contents(outside.part(source, "__kwdefaults__"))
    return twin


def call_in_guard(callee: str, name: str, args: tuple[object, ...], kwargs: dict[str, object]) -> Access:
    """The result of a call that the guard makes. `callee` is an expression."""
    outside = current().outside
    given = [("", arg) for arg in args] + [(f"{keyword}=", arg) for keyword, arg in kwargs.items()]
    keys = [(prefix, outside.key(operators.as_key(arg))) for prefix, arg in given]
    spelled = lambda function, part: f"{function}({', '.join(prefix + part(key) for prefix, key in keys)})"
    return Access(
        spelled(callee, attrgetter("code")),
        spelled(name, attrgetter("label")),
        spelled(name, attrgetter("path")),
    )


def _call_eagerly(
    grad_enabled: bool, policy: Policy | None, function: Any, /, *args: object, **kwargs: object
) -> object:
    with modes(None, grad_enabled):
        mode.autocast = policy
        return function(*args, **kwargs)


def asked_on_every_call(function: Any, /, *args: object, **kwargs: object) -> object:
    """Calls a function that looks up outside state, such as a cache. The guard asks it again."""
    outside = current().outside
    ask = functools.partial(_call_eagerly, mode.grad_enabled, mode.autocast, function)
    callee = outside.reference(function).code
    at_entry = outside.observed["grad_enabled"], outside.observed["amp.auto_cast"]
    if type(function) is CACHED and (
        mode.grad_enabled is not at_entry[0] or mode.autocast is not at_entry[1]
    ):
        callee = outside.constant(ask)
    access = call_in_guard(callee, function.__name__, args, kwargs)
    return outside.guard_value(ask(*args, **kwargs), access)


def guard_handled_error() -> None:
    """For code that uses the exception being handled, which may be one of the caller's."""
    capture = current()
    if sys.exception() is capture.callers_error:
        is_none = capture.callers_error is None
        test = Access.named(f"{capture.outside.constant(sys.exception)}() is None", "sys.exception() is None")
        capture.outside.guards.add(Answers(test, is_none))
        if not is_none:
            refuse("the exception that the caller is handling is used", "Use it outside", CallOut.OTHER)


def _construct(kind: Any, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    if (custom := attributes.special(kind, "__call__")) is not None:
        return call(custom, *args, **kwargs)
    if issubclass(kind, BaseException) and kind.__module__ == "builtins":
        return kind(*args, **kwargs)
    if is_traced(type(kind).__call__):  # an enum looks its member up
        if issubclass(kind, enum.Enum) and len(args) == 1 and not is_traced(kind._missing_.__func__):
            return call(prelude.member_with_value, kind, *args)
        return tracing.traced(kind, *args, **kwargs)
    if issubclass(kind, Tensor) and not is_traced(kind):
        refuse(f"a {kind.__name__} is made inside the function", "Make it outside, and pass it in")
    if is_built_in(kind) or is_traced(kind):
        return _call_built_in(kind, args, kwargs)
    return instantiate(kind, *args, **kwargs)


def instantiate(kind: type, /, *args: object, **kwargs: object) -> object:
    """`type.__call__`"""
    if hasattr(kind, "__del__"):
        refuse(
            f"a {kind.__name__} is made inside the function, and its `__del__` would not run on each call",
            "Make it outside, and pass it in",
        )
    new = attributes.attribute(kind, "__new__")
    make = call if type(new) is types.FunctionType else _allocate
    obj = make(new, kind, *args, **kwargs)
    if (
        isinstance(obj, kind)
        and call(attributes.on_class(type(obj), "__init__"), obj, *args, **kwargs) is not None
    ):
        raise TypeError("__init__() should return None")
    return obj


def _allocate(new: Any, kind: type, /, *args: object, **kwargs: object) -> object:
    """The `__new__` of a built-in base class. Only that of an immutable one uses its arguments."""
    if issubclass(kind, BaseException):
        return new(kind, *args)
    if not is_pure(new.__self__):
        _refuse_impure(new.__self__)
    if issubclass(kind, tuple) and args:
        return new(kind, call(list, *args))
    if new.__self__ is object or new.__self__.__init__ is not object.__init__:  # `__init__` will take them
        return new(kind)
    return tracing.traced(new, kind, *args, **kwargs)


def _refuse_impure(function: object) -> None:
    name = f"{module_of(function).lstrip('_')}.{getattr(function, '__name__', type(function).__name__)}"
    refuse(
        f"`{name}` is neither Python code that can be converted nor known to be pure",
        "Call it outside, and pass the result in",
        CallOut.OTHER,
    )


def _call_built_in(function: Any, args: tuple[Any, ...], kwargs: dict[str, object]) -> object:
    module, name = module_of(function), getattr(function, "__name__", type(function).__name__)
    owner = getattr(function, "__objclass__", object)
    if name == "__new__":
        return _allocate(function, *args, **kwargs)
    if issubclass(owner, containers.BUILT_IN):
        return methods.call_on_container(function, *args, **kwargs)
    if issubclass(owner, BaseException) and name in ("__init__", "add_note", "with_traceback"):
        if current().outside.find(args[0]) is not None:
            refuse(f"`{name}` changes an exception from outside the function", "Raise a new one")
        return function(*args, **kwargs)
    if not is_pure(function) or reads_surroundings(function, args, kwargs):
        _refuse_impure(function)
    if (source := current().outside.find(function)) is not None and not isinstance(function, type):
        holds_state = type(function) is operator.methodcaller and holds_objects(function.__reduce__()[1])
        if holds_state or not (is_built_in(type(function)) or is_library(module)):
            refuse(
                f"`{source.label}` is called, a {type(function).__name__}, whose state cannot be guarded",
                "Use it outside, and pass the result in",
            )
        current().outside.pin(function)
    if hasattr(owner, "__next__"):
        return function(generators.consumed(args[0]), *args[1:])
    return _traced(function, args, kwargs)


def _traced(function: Any, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    if type(function) is types.FunctionType and is_library(module_of(function)):
        args, kwargs = arrays.plain_arguments(function, args, kwargs)
    if writes_to_array(function, args, kwargs):  # so it cannot wait until the graph runs
        return tracing.traced_as_is(function, args, kwargs)
    return tracing.traced(function, *args, **kwargs)


@contextlib.contextmanager
def _overlays_applied() -> Iterator[None]:
    """Lets code that is traced as it is see what the function has written to outside objects."""
    written = [
        (source.obj, key, value)
        for source in current().outside.changed
        if isinstance(source.obj, dict | types.CellType)
        for key, value in source.writes.items()
        if not is_move(key)
    ]
    saved = [(obj, key, journal.read(obj).get(key, UNDEFINED)) for obj, key, _ in written]
    for entry in written:
        journal.put(*entry)
    try:
        yield
    finally:
        for entry in saved:
            journal.put(*entry)
