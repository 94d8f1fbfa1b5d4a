"""Mixed precision for static programs."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

__all__ = ["fp16_guard"]


def fp16_guard() -> AbstractContextManager[None]:
    """Marks the part of a static program that may run in float16. As in Paddle, eager code ignores it."""
    return nullcontext()
