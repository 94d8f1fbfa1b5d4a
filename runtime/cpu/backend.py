"""The kernels that a plan for a processor is made of."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..fusion.plan import Plan
from ..fusion.views import View
from .kernels.copies import plan_copy
from .kernels.loops import plan_fused
from .target import Target


class Processor:
    loop, copy = staticmethod(plan_fused), staticmethod(plan_copy)

    def __init__(self, target: Target) -> None:
        self.target = target

    def op(self, plan: Plan, op: Any, out: View, views: Sequence[View], attrs: dict[str, Any]) -> None:
        op.plan(plan, out, *views, **attrs)
