"""What converted code calls: the `rt` of `fn.code`."""

from __future__ import annotations

import builtins
import contextlib
import functools
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from oarlock.eager.core.origin import user_location
from oarlock.runtime.ir.symbolic import Bool, NeedsValue, Sym, negate
from oarlock.runtime.roles import is_library

from ...errors import unbound_local
from ..control.context import current
from ..control.paths import BREAK, CONTINUE, NORMAL, RAISE, RETURN, WAYS, Deferred, nothing
from ..core.numpy_scalars import type_of
from ..core.tracebacks import Errors, errors
from ..core.values import DEAD, UNDEFINED, Choice, Opaque, is_fixed, refuse
from . import (
    attributes,
    calls,
    containers,
    generators,
    items,
    iteration,
    operators,
    text,
    tracing,
)
from .attributes import attribute
from .calls import call, guard_handled_error, read
from .classes import define_class
from .generators import GeneratorExpression
from .items import item
from .iteration import iterate, unpack
from .literals import call_spread, collect, dict_of, sequence_of, set_of
from .operators import augmented, binary, truth, unary
from .patterns import fits

__all__ = [
    "GeneratorExpression",
    "attribute",
    "augmented",
    "binary",
    "call",
    "define_class",
    "generators",
    "guard_handled_error",
    "item",
    "iteration",
    "iterate",
    "call_spread",
    "collect",
    "dict_of",
    "sequence_of",
    "set_of",
    "fits",
    "read",
    "truth",
    "unary",
    "unpack",
]

Thunk = Callable[..., Any]
_MOST_TURNS_WITH_EXITS = 100
_TURNS_BEFORE_DOUBT = 1000  # of a loop that makes no ops, and so is not tried as a loop of the graph
_SWALLOWED = -1  # how a `with` block ends if its manager has handled an exception
_GENERATOR_MANAGER = contextlib._GeneratorContextManager
slice = builtins.slice
not_ = negate
unsupported = refuse


class _Target:
    """Something that can be assigned to, as the attribute `value`."""

    def __init__(self, get: Callable[[], object], put: Callable[[object], None]) -> None:
        self._get, self._put = get, put

    value = property(
        lambda self: self._get(), lambda self, value: self._put(value), lambda self: self._put(UNDEFINED)
    )

    def assign(self, value: object) -> object:
        self._put(value)
        return value


def _unbound(name: str) -> Any:
    current().paths.jump(RAISE, (unbound_local(name), user_location()))


def _unbound_outside(name: str) -> NoReturn:
    raise NameError(
        f"cannot access free variable {name!r} where it is not associated with a value in enclosing scope"
    )


def _undefined(name: str) -> NoReturn:
    raise NameError(f"name {name!r} is not defined")


def _variable(holder: Any) -> tuple[types.CellType, str]:
    """The one variable that the function `holder` reads, and its name."""
    return holder.__closure__[0], holder.__code__.co_freevars[0]


def local(holder: object) -> object:
    """The value of a local variable that only some paths assign."""
    variable, name = _variable(holder)
    return containers.or_else(containers.lookup(variable, 0), lambda: _unbound(name))


def _assign(holder: object, key: object, name: str, value: object) -> None:
    if value is UNDEFINED:
        containers.or_else(containers.lookup(holder, key), lambda: _undefined(name))
    containers.store(holder, key, value)


def cell(holder: Any) -> _Target:
    variable, name = _variable(holder)
    get = lambda: containers.or_else(containers.lookup(variable, 0), lambda: _unbound_outside(name))
    return _Target(get, functools.partial(_assign, variable, 0, name))


def global_(name: str) -> _Target:
    namespace = sys._getframe(1).f_globals
    module = namespace.get("__name__", "globals")

    def built_in() -> object:
        if is_library(module):
            return getattr(builtins, name)
        return containers.or_else(
            containers.lookup(containers.instance_dict(builtins), name), lambda: _undefined(name)
        )

    def get() -> Any:
        value = namespace.get(name, UNDEFINED)
        if is_library(module) and (type(value) is types.FunctionType or is_fixed(value)):
            return built_in() if value is UNDEFINED else value
        current().outside.globals_of(namespace)
        return containers.or_else(containers.lookup(namespace, name), built_in)

    return _Target(get, lambda value: _assign(current().outside.globals_of(namespace).obj, name, name, value))


def member(obj: object, name: str) -> _Target:
    return _Target(lambda: attribute(obj, name), functools.partial(attributes.set_attribute, obj, name))


def entry(obj: object, index: object) -> _Target:
    return _Target(lambda: item(obj, index), functools.partial(items.set_item, obj, index))


def imported(module: str, level: int, name: str) -> object:
    loaded = __import__(module, sys._getframe(1).f_globals, None, [name], level)
    if not calls.call(hasattr, loaded, name):
        source = f"{loaded.__name__!r} ({getattr(loaded, '__file__', None) or 'unknown location'})"
        raise ImportError(f"cannot import name {name!r} from {source}", name=loaded.__name__)
    return attribute(loaded, name)


def decorator(function: object) -> Thunk:
    return lambda decorated: call(function, decorated)


def joined(*parts: Any) -> Any:
    return "".join(parts) if all(type(part) is str for part in parts) else tracing.traced(str.join, "", parts)


def formatted(value: object, conversion: str | None, spec: object) -> Any:
    if conversion is not None:
        value = call({"r": repr, "s": str, "a": ascii}[conversion], value)
    return text.formatted(value, spec)


def concrete(test: Any) -> bool:
    """The truth of a test whose statement could not be converted."""
    known = current().fact(test)
    if known is None:
        raise NeedsValue(
            "a condition around a `yield`, or in a generator expression that is used step by step,",
            test.atoms(),
        )
    return known


def compare(a: object, name: str, b: object, *rest: tuple[str, Thunk]) -> object:
    result = operators.comparison(name, a, b)
    return and_(result, lambda: compare(b, rest[0][0], rest[0][1](), *rest[1:])) if rest else result


def choose(test: Bool, then: Thunk, otherwise: Thunk) -> Any:
    if type(test) is bool:
        return then() if test else otherwise()
    with current().paths.running(then, otherwise):
        return current().paths.cond(test, then, otherwise)


def and_(first: object, rest: Thunk) -> object:
    return choose(truth(first), rest, lambda: False if type_of(first) is bool else first)


def or_(first: object, rest: Thunk) -> Any:
    return choose(truth(first), lambda: True if type_of(first) is bool else first, rest)


def if_(test: Bool, then: Thunk, otherwise: Thunk | None = None) -> None:
    choose(test, then, otherwise or nothing)


def first_of(cases: Sequence[tuple[Thunk, Thunk]], otherwise: Thunk | None) -> Any:
    """Runs the block of the first test that holds. The graph finds its number, and then searches for it by halves."""
    paths, reached = current().paths, list[Thunk]()

    def select(block: Thunk) -> None:
        reached.append(block)
        paths.jump(RETURN, len(reached) - 1)

    def search() -> None:
        start = depth()
        for test, block in cases:
            paths.cond(test(), functools.partial(select, block), nothing)
            flatten(start)
        select(otherwise or nothing)

    blocks = [block for case in (*cases, [otherwise or nothing]) for block in case]
    # One block for each variable is enough for the journal to find them all.
    holders = {id(cell): block for block in blocks for cell in block.__closure__ or ()}
    with paths.running(*holders.values()):
        position = paths.scope(search, {RETURN: lambda position: position})
        return paths.split(Choice(position, tuple(reached)), lambda block: block())


def depth() -> int:
    return len(current().paths.open)


def flatten(depth: int) -> None:
    current().paths.flatten(depth)


def function(body: Any, private: tuple[str, ...]) -> Any:
    """Runs a function's body. `private` are its variables that no closure shares, which die when it returns."""
    paths = current().paths
    cells = [cell for name, cell in zip(body.__code__.co_freevars, body.__closure__ or ()) if name in private]
    outer, paths.private = paths.private, cells

    def run() -> None:
        body()
        return_(None)

    depth = len(paths.frames)
    try:
        paths.frames.append(body)  # `paths.running`, which would take a tenth of a small function's time
        return paths.scope(run, {RETURN: lambda value: value})
    finally:
        del paths.frames[depth:]
        paths.private = outer


def return_(value: object) -> None:
    paths = current().paths
    for variable in paths.private if paths.journal.marks else ():
        variable.cell_contents = DEAD
    paths.jump(RETURN, value)


def break_() -> None:
    current().paths.jump(BREAK)


def continue_() -> None:
    current().paths.jump(CONTINUE)


@errors(Errors.ARE_THE_USERS)
def raise_(error: Any, cause: Any = UNDEFINED) -> None:
    if type(error) is Choice:
        return current().paths.split(error, lambda option: raise_(option, cause))
    if type(error) is Opaque:
        refuse(
            "which exception is raised is known only when the graph runs", "Raise each in a branch of its own"
        )
    error = call(error) if isinstance(error, type) else error
    if not isinstance(error, Exception) and isinstance(error, BaseException):
        refuse(f"{type(error).__name__} is raised")
    if cause is UNDEFINED:
        raise error
    if current().outside.find(error) is not None:
        refuse("an exception from outside the function is given a cause", "Raise a new one")
    raise error from cause


def assert_(test: Bool, fail: Thunk) -> None:
    choose(negate(test), fail, nothing)


def failure(*message: object) -> None:
    raise_(AssertionError(*message))


def _loop_statement(run: Thunk, otherwise: Thunk | None, *blocks: Thunk) -> None:
    paths = current().paths
    with paths.running(otherwise, *blocks):
        paths.scope(run, {BREAK: nothing} | ({NORMAL: lambda _: otherwise()} if otherwise else {}))


def while_(test: Thunk, turn: Thunk, otherwise: Thunk | None) -> None:
    capture = current()
    paths = capture.paths

    def one_turn() -> object:
        paths.scope(turn, {CONTINUE: nothing})
        return test()

    def run() -> None:
        depth, nodes, turns, again, may_roll = len(paths.open), capture.size, 0, test(), True
        while type(again) is not Sym and again:
            again, turns = one_turn(), turns + 1
            # A loop that a tensor may end might never end by itself.
            left = sys.maxsize if len(paths.open) > depth else 0
            if again is True and iteration.should_roll(turns, nodes, depth, left) and may_roll:
                if paths.attempt(lambda: paths.loop(True, one_turn)):
                    return
                may_roll = False
            if again is True and turns == _TURNS_BEFORE_DOUBT and may_roll:
                paths.refuse_if_endless(one_turn)
            iteration.count_turn(turns)
            if turns > _MOST_TURNS_WITH_EXITS and left:
                return paths.loop(again, one_turn)
            paths.flatten(depth)
        if type(again) is Sym:
            paths.loop(again, one_turn)

    _loop_statement(run, otherwise, test, turn)


def for_(values: object, turn: Thunk, otherwise: Thunk | None) -> None:
    one_turn = lambda value: current().paths.scope(lambda: turn(value), {CONTINUE: nothing})
    _loop_statement(lambda: iteration.drive(values, one_turn), otherwise, turn)


def each(values: object, form: object, use: Thunk) -> None:
    """A `for` clause of a comprehension."""
    iteration.drive(values, lambda value: use(*iteration.flat(value, form)))


def _protected(code: Thunk, handlers: dict[int, Any]) -> Any:
    """Runs code whose jumps and exceptions something is waiting for, which may read any variable."""
    paths = current().paths

    def run() -> Any:
        private, paths.private = paths.private, []
        paths.handlers += 1
        try:
            return code()
        finally:
            paths.private = private
            paths.handlers -= 1

    return paths.scope(run, handlers)


def _handling(raised: Any, handle: Thunk) -> Any:
    """Calls `handle(error)` as an `except` clause would, so that a bare `raise` finds the error."""
    paths = current().paths
    if type(raised[0]) is Choice:
        return paths.split(raised[0], lambda error: _handling((error, raised[1]), handle))
    try:
        paths.jump(RAISE, raised)
    except Exception as error:
        return handle(error)


def _finally(code: Thunk, finish: Thunk, on_error: dict[int, Any], ways: set[int]) -> None:
    """Runs `finish` once, however `code` ends, and then goes on as `code` meant to."""
    paths = current().paths
    ended = _protected(
        lambda: paths.deferred(code, ways, [way for way in WAYS if way not in on_error]), on_error
    )
    choose(_SWALLOWED not in ways or ended.way != _SWALLOWED, finish, nothing)
    paths.proceed(ended, {max(way, NORMAL) for way in ways})


def try_(attempt: Thunk, handlers: Any, otherwise: Thunk | None, finish: Thunk | None) -> None:
    paths = current().paths

    def handle(error: Exception) -> None:
        for kinds, handler in handlers:
            if kinds is None or isinstance(error, kinds()):
                return handler(error)
        raise error

    def guarded() -> None:
        paths.has_handlers |= bool(handlers)
        after = {RAISE: lambda raised: _handling(raised, handle)} if handlers else {}
        _protected(attempt, after | ({NORMAL: lambda _: otherwise()} if otherwise else {}))

    with paths.running(attempt, otherwise, finish, *(handler for _, handler in handlers)):
        if finish:
            _finally(guarded, finish, {}, set())
        else:
            guarded()


def with_(manager: Any, inside: Thunk) -> None:
    paths = current().paths
    if type(manager) is Choice:
        return paths.split(manager, lambda option: with_(option, inside))
    if type(manager) is _GENERATOR_MANAGER and generators.can_be_pushed(
        generator := attribute(manager, "gen")
    ):
        with paths.running(inside):
            return generators.push_around(generator, inside)
    leave, ways = attribute(manager, "__exit__"), set[int]()
    entered = calls.call_method(manager, "__enter__")

    def handle(error: Exception) -> object:
        if not concrete(truth(call(leave, type(error), error, error.__traceback__))):
            raise error
        ways.add(_SWALLOWED)
        return Deferred(_SWALLOWED, None)

    with paths.running(inside):
        on_error = {RAISE: lambda raised: _handling(raised, handle)}
        if is_library(type(manager).__module__):  # it never looks at the exception
            on_error = {}
        paths.has_handlers |= bool(on_error)
        _finally(lambda: inside(entered), lambda: call(leave, None, None, None), on_error, ways)


class Managed:
    """A context manager in a `with` statement that could not be converted."""

    def __init__(self, manager: object) -> None:
        self.manager = manager

    def __enter__(self) -> Any:
        return calls.call_method(self.manager, "__enter__")

    def __exit__(self, *error: object) -> object:
        return concrete(truth(calls.call_method(self.manager, "__exit__", *error)))
