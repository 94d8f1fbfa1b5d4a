"""Reads the traceback of an error met during capture: whose fault it is, and on which of the user's lines."""

from __future__ import annotations

import dis
import types

from oarlock.runtime.ir.graph import Location
from oarlock.runtime.roles import COMPILER_ROLES, is_library, role_of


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
    if code.co_qualname.startswith(("Joiner.", "Journal.", "Reconstructor.")):
        return True
    if isinstance(error, AssertionError):
        return not code.co_qualname.startswith(("raise_", "assert_.", "Paths.jump"))
    return dis.opname[code.co_code[entry.tb_lasti]].startswith(
        ("LOAD_", "STORE_ATTR", "BINARY_OP", "UNPACK_")
    )


def user_line(error: BaseException) -> Location | None:
    found, entry = None, error.__traceback__
    while entry is not None:
        frame = entry.tb_frame
        if not is_library(frame.f_globals.get("__name__")):
            found = Location(frame.f_code.co_filename, entry.tb_lineno, frame.f_code.co_name)
        entry = entry.tb_next
    return found
