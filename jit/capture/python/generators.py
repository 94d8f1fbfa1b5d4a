"""Iterators and generators during capture.

An iterator cannot be rolled back, so it may advance only on the path that made it. A generator therefore has a
second form, which is *pushed*: it runs as a plain function and gives each element to its consumer. That form
can branch and loop on tensors around a `yield`.
"""

from __future__ import annotations

import contextlib
import gc
import itertools
import types
from collections.abc import Callable, Iterator
from typing import Any

from oarlock.eager.core.origin import user_location
from oarlock.runtime.ir.symbolic import NeedsValue
from oarlock.runtime.roles import is_library
from oarlock.runtime.signals import Interruption

from ...errors import CaptureError
from ..control.capture import Progress
from ..control.context import current
from ..control.paths import NORMAL, RAISE, RETURN, WAYS, Deferred, Exit, Undecided, nothing
from ..core.builder import tick
from ..core.values import Container, Indexed, Refusal, Restart, refuse
from . import containers

Use = Callable[[Any], Any]
# No bare `except` may take these, which are not the function's own.
SIGNALS = Refusal, Restart, NeedsValue, Exit, Undecided, Interruption, KeyboardInterrupt


class GeneratorExpression(Container):
    """A generator expression. `pulled(source)` makes an ordinary generator of it."""

    def __init__(self, source: object, pulled: Callable[[object], Iterator[object]], pushed: Any) -> None:
        self.source, self.pulled, self.gi_code = source, pulled, pulled.__code__
        self._started: Iterator[object] | None = None
        progress(self).pushed = pushed and (lambda use: pushed(source, use))

    def __iter__(self) -> GeneratorExpression:
        return self

    def __next__(self) -> object:
        if self._started is None:
            self._started = self.pulled(self.source)
        return next(self._started)

    def close(self) -> None:
        self._started = iter(())


def progress(iterator: object) -> Progress:
    capture = current()
    if id(iterator) in capture.outside.objects:  # it must not be closed when the capture ends
        return Progress(0, capture.scopes[0])
    if id(iterator) not in capture.iterators:
        capture.iterators[id(iterator)] = iterator, Progress(tick(), capture.scopes[-1])
    return capture.iterators[id(iterator)][1]


def consumed(iterator: object) -> Any:
    """Announces that an iterator is about to advance."""
    capture = current()
    if capture.outside.find(iterator) is not None:
        refuse(f"a {type(iterator).__name__} from outside the function is advanced", "Pass the item in")
    record = progress(iterator)
    if record.is_abandoned:
        refuse("a generator is used again after a loop over it was left early", "Make a list of it first")
    if record.born < capture.entered_at or record.scope not in capture.scopes:
        refuse(
            "an iterator is advanced inside a branch or a loop on a tensor, and was made outside it",
            "Index a list instead",
        )
    record.scope, record.pushed, record.reader = capture.scopes[-1], None, None
    return iterator


def checked(iterator: Iterator[object], check: Callable[[], object]) -> Iterator[object]:
    """`iterator`, with `check()` before each step. It is made of C code, like the iterators that it stands for."""
    made = map(lambda _, item: item, iter(check, object()), iterator)
    progress(made).stands_for = type(iterator)
    return made


def stepwise(iterator: Any) -> Iterator[object]:
    """For a loop, or for another iterator that draws on this one: each of its steps is announced."""
    capture, record, reader = current(), progress(consumed(iterator)), object()

    def announce() -> None:
        if record.reader is not reader:
            consumed(iterator)
        record.scope, record.reader = capture.scopes[-1], reader

    return checked(iterator, announce)


class Watch:
    """Stands inside a `try` or a `with` around a `yield`. Those stay Python's own, and see only sure errors.

    If an error depends on a tensor, the generator has to be pushed.
    """

    def __init__(self) -> None:
        self._paths, self._depth = current().paths, -1

    def __enter__(self) -> Watch:
        return self.resumed(self)

    def __exit__(self, kind: type, error: object, traceback: object) -> None:
        self.suspended(None, isinstance(error, Exit))

    def resumed(self, value: object) -> Any:
        self._paths.handlers += 1
        self._paths.has_handlers, self._depth = True, len(self._paths.open)
        return value

    def suspended(self, value: object, has_exited: bool = False) -> object:
        depth, self._depth = self._depth, -1
        if depth >= 0:
            self._paths.handlers -= 1
            if (opened := self._paths.open[depth:]) or has_exited:
                atoms = [atom for region in opened for atom in region.test.atoms()]
                raise NeedsValue("a `try` or a `with` in a generator that is used step by step", atoms)
        return value


def check_finished() -> None:
    """Python closes a generator when its last reference goes, a moment that capture cannot tell."""
    for iterator, _ in list(current().iterators.values()):
        if type(iterator) is types.GeneratorType and iterator.gi_suspended:
            at = user_location(iterator.gi_frame)
            if _cleans_up(iterator):
                cause = "a generator is left unfinished here, inside a `with` or a `try`"
                raise Refusal(CaptureError(cause, at, "Call its `close()` when it is no longer needed"))


def _cleans_up(generator: Any) -> bool:
    capture = current()
    effects = lambda: (len(capture.host.effects), capture.last_effect)
    before = effects()
    return any(capture.paths.rehearse(generator.close).states.values()) or effects() != before


def is_iterator(value: object) -> bool:
    return value.is_iterator if type(value) is Indexed else hasattr(type(value), "__next__")


def is_finite_iterator(value: object) -> bool:
    return hasattr(type(value), "__next__") and not isinstance(
        value, itertools.count | itertools.repeat | itertools.cycle
    )


def can_be_pushed(value: object) -> bool:
    return type(value) in (GeneratorExpression, types.GeneratorType) and progress(value).pushed is not None


def _site(generator: Any) -> str:
    return f"{generator.gi_code.co_filename}:{generator.gi_code.co_firstlineno} {progress(generator).made_at}"


def must_be_pushed(value: object) -> bool:
    return can_be_pushed(value) and _site(value) in current().hints.pushed


@contextlib.contextmanager
def pulling(value: object) -> Iterator[Callable[[], None]]:
    """If `value` is a generator whose steps turn out to depend on a tensor, starts again in order to push it.

    Gives a function that does so at once.
    """
    hints, sites = current().hints, [_site(value)] if can_be_pushed(value) else []
    try:
        yield lambda: hints.learn(hints.pushed, *sites)
    except NeedsValue:
        hints.learn(hints.pushed, *sites)
        raise


def _run_pushed(generator: object, use: Use, held: Any, after: Callable[[Deferred], object]) -> None:
    """Runs a generator around `use`, whose jumps of the `held` ways must not be taken for the generator's own."""
    paths, pushed = current().paths, progress(generator).pushed
    assert pushed is not None
    consumed(generator).close()
    ending, ways, private = types.CellType(Deferred(NORMAL, False)), {NORMAL}, paths.private

    def step(value: object) -> bool:
        own, paths.private = paths.private, private
        try:
            use(value)
        finally:
            paths.private = own
        return False

    def emit(value: Any) -> None:
        ended = paths.deferred(lambda: step(value), ways, held)
        containers.change(ending).cell_contents = ended
        after(ended)

    pushed(emit)
    progress(generator).is_abandoned = len(ways) > 1
    paths.proceed(ending.cell_contents, ways)


def _is_kept(generator: object) -> bool:
    """Whether a variable, an attribute or a container holds it, so that leaving a loop over it does not close it."""
    capture, holders = current(), gc.get_referrers(generator)
    bodies = [body for body in capture.paths.frames if not is_library(body.__module__)]
    cells = [cell for body in bodies for cell in body.__closure__ or ()]
    variables = {*map(id, cells), *map(id, gc.get_referents(*cells))}
    is_own = lambda x: (
        isinstance(x, types.CellType | types.FrameType | tuple)  # capture's calls pass it on in these
        or x is capture.keep_alive
        or (type(x) is dict and list(x) == [0])  # the journal's copy of a variable
    )
    return any(id(x) in variables or not is_own(x) for x in holders)


def push(generator: object, use: Use) -> None:
    """Calls `use` on each element."""
    paths, record = current().paths, progress(generator)
    if type(generator) is not GeneratorExpression:
        handlers = paths.handlers

        def close() -> None:
            if paths.handlers > handlers and _is_kept(generator):
                refuse(
                    "a generator that is kept elsewhere is left unfinished here, inside a `with` or a `try`",
                    "Make it in the `for` statement",
                )
            paths.jump(RETURN)

        leave = lambda ended: paths.cond(ended.way != NORMAL, close, nothing)
        _run_pushed(generator, use, WAYS, leave)
        return
    pushed, depth = record.pushed, len(paths.open)  # an expression has no statement that could catch a jump
    assert pushed is not None
    consumed(generator).close()
    record.is_abandoned = True
    pushed(use)
    record.is_abandoned = len(paths.open) > depth


def push_around(generator: object, inside: Use) -> None:
    """`with contextmanager(...)`: the block takes the place of the `yield`, where its errors are raised."""
    paths, entered = current().paths, types.CellType(False)

    def once(value: object) -> None:
        if entered.cell_contents is not False:
            refuse("the generator of a context manager may yield twice")
        containers.change(entered).cell_contents = True
        inside(value)

    def never() -> None:
        raise RuntimeError("generator didn't yield")

    _run_pushed(generator, once, set(WAYS) - {RAISE}, nothing)
    paths.cond(entered.cell_contents, nothing, never)
