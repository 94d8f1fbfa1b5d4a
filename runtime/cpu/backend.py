"""The kernels that a plan for a processor is made of."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..plan.loops import Fused
from ..plan.plan import Backend, Plan
from ..plan.views import View
from .kernels.copies import plan_copy
from .kernels.loops import plan_fused
from .target import Target


class Processor(Backend):
    loop, copy = staticmethod(plan_fused), staticmethod(plan_copy)

    def __init__(self, target: Target) -> None:
        self.target = target

    def op(self, plan: Plan, op: Any, out: View, views: Sequence[View], attrs: dict[str, Any]) -> View | None:
        return op.plan(plan, out, *views, **attrs)

    def op_and_loop(self, plan: Plan, op: Any, out: View, views: Sequence[View], fused: Fused) -> bool:
        return op.leads_loop(plan, out, *views, fused)
