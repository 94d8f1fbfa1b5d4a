"""Finds the user's line among the frames of a call."""

from __future__ import annotations

import sys
import warnings
from types import FrameType

from oarlock.runtime.ir.graph import Location
from oarlock.runtime.roles import is_library


def user_location(frame: FrameType | None = None) -> Location | None:
    frame = frame or sys._getframe(1)
    while frame is not None and is_library(frame.f_globals.get("__name__")):
        frame = frame.f_back
    if frame is None:
        return None
    return Location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def warn_user(message: str, category: type[Warning] = UserWarning) -> None:
    """Warns at the user's line. Capture runs this module as it is, so the warning is no effect of a graph."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and is_library(frame.f_globals.get("__name__")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
