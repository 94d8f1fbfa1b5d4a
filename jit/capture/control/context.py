"""Finds the capture that this thread is making."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from oarlock.runtime.ir import symbolic

if TYPE_CHECKING:
    from .capture import Capture


def current() -> Capture:
    return cast("Capture", symbolic.builder())
