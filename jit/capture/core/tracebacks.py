"""Reads the traceback of an error met during capture: whose fault it is, and on which of the user's lines."""

from __future__ import annotations

import dis
import enum
import traceback
import types
from collections.abc import Callable
from typing import TypeVar

from oarlock.runtime.ir.graph import Location
from oarlock.runtime.roles import COMPILER_ROLES, is_library, role_of

from ...convert.source import code_objects

Definition = TypeVar("Definition")


class Errors(enum.Enum):
    """What it means if an exception starts in a piece of capture's code."""

    ARE_THE_USERS = enum.auto()  # it does a `raise` statement
    ARE_PASSED_ON = enum.auto()  # it raises what it is given
    ARE_BUGS = enum.auto()  # it does nothing on the user's behalf, so it should never raise


_marks: dict[types.CodeType, Errors] = {}


def errors(meaning: Errors) -> Callable[[Definition], Definition]:
    """Marks a function, or the methods of a class."""

    def mark(definition: Definition) -> Definition:
        for member in vars(definition).values() if isinstance(definition, type) else [definition]:
            if isinstance(member, types.FunctionType):
                _marks.update(dict.fromkeys(code_objects(member.__code__), meaning))
        return definition

    return mark


def innermost_entry(error: BaseException) -> types.TracebackType | None:
    entry = error.__traceback__
    while entry is not None and entry.tb_next is not None:
        entry = entry.tb_next
    return entry


def is_internal(error: Exception) -> bool:
    """Whether capture's own code tripped, as opposed to raising or passing on what Python would."""
    entry = innermost_entry(error)
    if entry is None or role_of(entry.tb_frame.f_globals.get("__name__")) not in COMPILER_ROLES:
        return False
    code = entry.tb_frame.f_code
    if _marks.get(code) is Errors.ARE_BUGS:
        return True
    if isinstance(error, AssertionError):
        return code not in _marks
    return dis.opname[code.co_code[entry.tb_lasti]].startswith(
        ("LOAD_", "STORE_ATTR", "BINARY_OP", "UNPACK_")
    )


def is_deliberate(error: object) -> bool:
    """Whether the user's `raise` or `assert` made it. Any other error may be capture's own doing."""
    entry = innermost_entry(error) if isinstance(error, Exception) else None
    return entry is None or _marks.get(entry.tb_frame.f_code) is Errors.ARE_THE_USERS


def line_in(code: types.CodeType | None, error: BaseException, entering: types.CodeType) -> int | None:
    """The line at which the outermost converted function stood, if that is `code`. Its blocks have its name.

    Each converted function begins with a call of `entering`.
    """
    stack = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    starts = [at for at, (running, _) in enumerate(stack) if running is entering]
    if code is None or not starts:
        return None
    own = stack[starts[0] : starts[1] - 1 if len(starts) > 1 else None]
    name = code.co_filename, code.co_name
    return next((line for running, line in own[::-1] if (running.co_filename, running.co_name) == name), None)


def user_line(error: BaseException) -> Location | None:
    found, entry = None, error.__traceback__
    while entry is not None:
        frame = entry.tb_frame
        if not is_library(frame.f_globals.get("__name__")):
            found = Location(frame.f_code.co_filename, entry.tb_lineno, frame.f_code.co_name)
        entry = entry.tb_next
    return found
