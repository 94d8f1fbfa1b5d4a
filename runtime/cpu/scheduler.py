"""The CPU's scheduler, which also takes the ops that have no machine code: it calls their NumPy kernels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..dtypes import int64
from ..ir import instructions as ins
from ..ir.graph import Node
from ..ir.symbolic import Sym
from ..ops.op import Op, op_of
from ..schedule.blocks import InstructionStep
from ..schedule.scheduler import Scheduler
from .backend import CpuBackend, is_native
from .direct import RUNNERS
from .kernels import numpy_calls
from .target import this_machine


def has_machine_code(node: Node) -> bool:
    """For the node of an op."""
    types = [value.tensor_type for value in (*node.inputs, *node.tensors)]
    return len(node.results) == len(node.tensors) and is_native(op_of(node), types, node.attrs)


def _kernel_of(op: Op) -> numpy_calls.Kernel:
    def run(*arrays: np.ndarray, **attrs: object) -> Sequence[np.ndarray]:
        return (RUNNERS[op](*arrays, **attrs),)

    return run if op.result_count == 1 else RUNNERS[op]  # type: ignore[return-value]


class CpuScheduler(Scheduler):
    def __init__(self) -> None:
        super().__init__(CpuBackend(this_machine()))

    def has_code(self, node: Node) -> bool:
        return has_machine_code(node)

    def run_without_code(self, node: Node) -> None:
        operands = [self.view(value) for value in node.inputs]
        self.origin, kernel = [node], _kernel_of(op_of(node))
        found = node.results[len(node.tensors) :]  # the sizes that depend on the data
        if found:
            axes = {
                size.atom: (at, axis)
                for at, value in enumerate(node.tensors)
                for axis, size in enumerate(value.tensor_type.shape)
                if type(size) is Sym
            }
            sizes = self.empty((len(found),), int64)
            numpy_calls.call_for_sizes(
                self, kernel, sizes, [axes[size] for size in found], operands, node.attrs
            )
            for at, size in enumerate(found):
                self.steps.append(
                    InstructionStep(Node(ins.ITEM, [], {}, []), [sizes.windowed((at,))], [size], [])
                )
        outs = [self.empty(value.tensor_type.shape, value.tensor_type.dtype) for value in node.tensors]
        if found:
            numpy_calls.collect(self, sizes, outs)
        else:
            numpy_calls.call(self, kernel, outs, operands, node.attrs)
        self.views.update(zip(node.tensors, outs))
