"""Where the gradients of a static program start and stop."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from oarlock.runtime.ir import graph as ir

from .values import at_user_line


@dataclass
class GradientFlags:
    leaves: set[ir.Value] = field(default_factory=set)  # gradients start here
    stopped: set[ir.Value] = field(default_factory=set)  # and do not pass these
    tracked: set[ir.Value] = field(default_factory=set)  # `stop_gradient` is False for these
    settled: set[ir.Value] = field(default_factory=set)  # a `grad` node has yet to read their flags

    def mapped(self, new: Callable[[ir.Value], ir.Value]) -> GradientFlags:
        return GradientFlags(*(set(map(new, values)) for values in vars(self).values()))

    def set_wanted(self, value: ir.Value, latest: ir.Value, wanted: bool) -> None:
        """For the tensor whose gradient goes to `value`, and whose numbers are those of `latest`."""
        if wanted and not value.tensor_type.dtype.differentiable:
            return
        if value in self.settled and wanted == (value in self.stopped):
            raise RuntimeError(
                at_user_line(
                    "stop_gradient cannot change once a gradient through control flow has been taken behind "
                    "this value; use detach(), or no_grad_set"
                )
            )
        if wanted:
            self.stopped.discard(value)
            if value not in self.tracked:
                self.leaves.add(value)
            self.tracked.update((value, latest))
        else:
            self.stopped.add(value)
            self.tracked.difference_update((value, latest))
