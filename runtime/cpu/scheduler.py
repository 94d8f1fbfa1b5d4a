"""The CPU's scheduler, which also takes the ops that have no machine code: it calls their NumPy kernels."""

from __future__ import annotations

from ..ir.graph import Node
from ..ops.op import op_of
from ..schedule.library_calls import CallingScheduler
from .backend import CpuBackend, is_native
from .numpy_calls import Numpy
from .target import this_machine


def has_machine_code(node: Node) -> bool:
    """For the node of an op."""
    types = [value.tensor_type for value in (*node.inputs, *node.tensors)]
    return len(node.results) == len(node.tensors) and is_native(op_of(node), types, node.attrs)


class CpuScheduler(CallingScheduler):
    library = Numpy()

    def __init__(self) -> None:
        super().__init__(CpuBackend(this_machine()))

    def has_code(self, node: Node) -> bool:
        return has_machine_code(node)
