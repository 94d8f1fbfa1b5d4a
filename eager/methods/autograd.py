"""Gradients as members of a tensor."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.runtime.ops import movement

from ..autograd import backward as gradients
from ..core.base import TensorBase
from ..core.mode import has_effects, state
from ..core.tape import CLEARED, Edge, Leaf, OpNode, Port, current
from ..core.views import become, view

if TYPE_CHECKING:
    from ..tensor import Tensor


@dataclass(frozen=True, repr=False)
class GradNode:
    """A look at one step of the tape. A captured function is one step, and so is a composite that runs as a graph."""

    _edge: Edge

    def _node(self) -> Edge:
        edge = current(self._edge)
        return edge.node if isinstance(edge, Port) else edge

    def name(self) -> str:
        """Such as "MultiplyGradNode", after the op; for a leaf, "GradNodeAccumulation"."""
        node = self._node()
        if isinstance(node, Leaf):
            return "GradNodeAccumulation"
        kind = node.op.name.title().replace("_", "") if isinstance(node, OpNode) else type(node).__name__
        return f"{kind.removesuffix('Node')}GradNode"

    @property
    def next_functions(self) -> list[GradNode]:
        """The steps of the operands that need a gradient."""
        return [GradNode(edge) for edge in self._node().inputs if edge is not None]

    def __repr__(self) -> str:
        return f"<{self.name()}>"


class AutogradMethods(TensorBase):
    register_hook = gradients.register_hook
    retain_grads = gradients.retain_grads

    @property
    @has_effects
    def grad(self: Any) -> Any:
        """The gradient that `backward` has gathered, or None."""
        return gradients.get_grad(self)

    @grad.setter
    @has_effects
    def grad(self: Any, value: Tensor | None) -> None:
        gradients.set_grad(self, value)

    @property
    def requires_grad(self: Any) -> bool:
        """The opposite of `stop_gradient`."""
        return self.stop_gradient ^ True

    @requires_grad.setter
    @has_effects
    def requires_grad(self: Any, wanted: bool) -> None:
        self.stop_gradient = not wanted

    @has_effects
    def requires_grad_(self: Any, requires_grad: bool = True) -> Tensor:
        """Sets `requires_grad`, and gives the tensor."""
        self.requires_grad = requires_grad
        return self

    @has_effects
    def backward(
        self: Any,
        grad_tensor: Tensor | None = None,
        retain_graph: bool = False,
        *,
        dump_backward_graph_path: None = None,
    ) -> None:
        """Adds this tensor's gradient, weighted by `grad_tensor`, to the `.grad` of every leaf behind it."""
        gradients.backward(
            [self], [grad_tensor], retain_graph, dump_backward_graph_path=dump_backward_graph_path
        )

    def gradient(self) -> np.ndarray | None:
        """`.grad` as a NumPy array, or None."""
        return None if self.grad is None else self.grad.numpy()

    @has_effects
    def clear_gradient(self: Any, set_to_zero: bool = True) -> None:
        """Sets `.grad` to zeros, or to None. A tensor without a gradient stays without one."""
        gradients.set_grad(self, CLEARED if set_to_zero else None)

    @has_effects
    def clear_grad(self) -> None:
        """Sets `.grad`, if there is one, to zeros."""
        self.clear_gradient()

    def detach(self: Any) -> Tensor:
        """A tensor that shares this one's memory and stops gradients."""
        return view(movement.detach, self)

    @has_effects
    def detach_(self: Any) -> Tensor:
        """Cuts this tensor off from its history, for good, and gives it."""
        self.stop_gradient = True
        become(self, AutogradMethods.detach)
        if state.tracer is None and type(self._parked) is not Leaf:
            self._parked = None
        return self

    @property
    @has_effects
    def grad_fn(self: Any) -> GradNode | None:
        """The step of the backward pass that takes this tensor's gradient; None if it needs none."""
        self._memory("grad_fn")
        edge = self._current_edge()
        return None if edge is None else GradNode(edge)
