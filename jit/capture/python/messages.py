"""`print`, warnings and logging, which happen when the graph runs, as if from the line that asked for them."""

from __future__ import annotations

import functools
import logging
import re
import sys
import types
import warnings
from collections.abc import Callable

from oarlock.runtime.roles import is_library

from ..control.context import current
from ..core.handler_table import Handler
from ..core.values import refuse
from . import attributes, calls, containers, prelude, text, tracing
from .calls import asked_on_every_call, over_choices

_AS_NUMBER = ("__float__", "__int__", "__index__")
_REPR_FORMAT = re.compile(r"%[-.\d]*[ra]")
# On one line, so that a copy of its code can take any line's number.
_FORWARD = (lambda function, args, kwargs: function(*args, **kwargs)).__code__


def _from_this_line(function: Callable[..., object], /, *args: object, **kwargs: object) -> None:
    """The frames around that line will be gone, so there is no `stacklevel` but the first."""
    capture, frame = current(), sys._getframe()
    while frame.f_back and (is_library(module := frame.f_globals.get("__name__")) or module == "logging"):
        frame = frame.f_back
    code = _FORWARD.replace(
        co_filename=frame.f_code.co_filename, co_name=frame.f_code.co_name, co_firstlineno=frame.f_lineno
    )
    kwargs.pop("stacklevel", None)
    capture.host.effect(
        types.FunctionType(code, frame.f_globals, function.__name__), [function, args, kwargs], {}
    )


def _is_standard(stream: object) -> bool:
    """Whether it is the process's own output. In a notebook or under a tee, that is an object written in Python."""
    names = [name for name in ("stdout", "stderr") if stream is getattr(sys, name)]
    return any(stream is attributes.attribute(sys, name) for name in names)


def _print(*values: object, file: object = None, **options: object) -> None:
    capture, shown = current(), [text.printable(value) for value in values]

    def write(stream: object) -> None:
        if tracing.is_followed(stream) and not _is_standard(stream):  # the function may see its effects
            calls.call(prelude.print_to, stream, [text.as_str(value) for value in shown], **options)
        elif stream is not None:
            capture.host.effect(print, shown, {"file": stream, **options})

    system = capture.outside.find(vars(sys))
    if file is not None:
        write(file)
    elif system is not None and "stdout" in system.writes:  # the function has redirected it
        over_choices(write)(attributes.attribute(sys, "stdout"))
    else:
        capture.host.effect(print, shown, options)


def _warn(message: object, category: object = None, stacklevel: int = 1, source: object = None) -> None:
    _from_this_line(warnings.warn, message, category)


def _log(method: Callable[..., object], logger: object, /, *args: object, **kwargs: object) -> None:
    wants_repr = any(type(arg) is str and _REPR_FORMAT.search(arg) for arg in args[:2])
    show = text.shown_either_way if wants_repr else text.printable
    if any(tracing.is_followed(arg) and any(hasattr(type(arg), name) for name in _AS_NUMBER) for arg in args):
        refuse("a log is given an object that can stand for a number", "Convert it first")
    by_name = any(type(arg) is str and "%(" in arg for arg in args[:2])
    is_text = lambda arg: tracing.is_followed(arg) or (containers.has_parts(arg) and not by_name)
    shown = [show(arg) if is_text(arg) else tracing.detached(arg) for arg in args]
    if type(kwargs.get("extra")) is dict:
        kwargs["extra"] = tracing.detached(kwargs["extra"])
    if kwargs.get("exc_info") is True:
        kwargs["exc_info"] = sys.exception() or True
    _from_this_line(method, logger, *shown, **kwargs)


_LEVELS = [getattr(logging.Logger, name) for name in "debug info warning error critical log".split()]
OUTPUTS = (print, warnings.warn, *_LEVELS)
TABLE: list[tuple[object, Handler]] = [
    (print, _print),
    (warnings.warn, _warn),
    *((method, functools.partial(_log, method)) for method in _LEVELS),
    *(
        (function, functools.partial(asked_on_every_call, function))
        for function in (logging.getLogger, logging.Logger.isEnabledFor)
    ),
]
