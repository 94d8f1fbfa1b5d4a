"""Finds the capture that this thread is making."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from oarlock.runtime.ir import symbolic

if TYPE_CHECKING:
    from .capture import Capture


current = cast("Callable[[], Capture]", symbolic.builder)
