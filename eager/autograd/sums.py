"""The running sums of a backward pass."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from oarlock.runtime.ops.gradients import add_to_window
from oarlock.runtime.ops.movement import Window, numpy_index

from ..core.dispatch import apply, record_result
from ..core.mode import state
from ..core.tape import Edge

if TYPE_CHECKING:
    from ..tensor import Tensor


class Sums(dict[Edge, "Tensor"]):
    """The gradient that has reached each edge so far."""

    private: dict[Edge, Tensor] | None = None  # sums that share no memory, unless they have been replaced

    def add_to_window(self, edge: Edge, grad: Tensor, window: Window) -> None:
        """Adds to a sum that exists. After the first time this is done in place, so it costs only the window."""
        total = self[edge]
        memory, self.private = total._data, self.private or {}
        if self.private.get(edge) is total and type(memory) is type(grad._data) is np.ndarray:
            place = memory[numpy_index(window)]
            state.quietly(np.add, place, grad._data, place)
            if state.grad_enabled:
                total = record_result(memory, add_to_window, total, grad, window=window)
        else:
            total = apply(add_to_window, total, grad, window=window)
        self[edge] = self.private[edge] = total
