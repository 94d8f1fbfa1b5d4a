"""A captured function's `main_program` and `outputs`: enough of Paddle's to ask which inputs a result needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from oarlock.runtime.ir.printer import graph_text

from ..function.closed import ClosedFunction
from ..function.making import layer_of
from ..function.pruning import needed_inputs
from ..function.structure import Either, Slot, leaves
from ..options import InputSpec
from .exporting import export


class DataOperation(NamedTuple):
    spec: InputSpec

    def name(self) -> str:
        return "pd_op.data"

    def attrs(self) -> dict[str, object]:
        return {"name": self.spec.name, "shape": list(self.spec.shape), "dtype": self.spec.dtype}


def result_slots(tree: object) -> list[Slot]:
    """In Paddle's order. A result whose form depends on the data has those of all its forms."""
    nested = [result_slots(leaf.options) if type(leaf) is Either else [leaf] for leaf in leaves(tree)]
    return list(dict.fromkeys(leaf for part in nested for leaf in part if type(leaf) is Slot))


class ProgramOutline:
    """The graph that `jit.save` would write. It cannot be changed or run, and its one block lists only its inputs."""

    def __init__(self, function: ClosedFunction, inputs: Sequence[InputSpec] | None = None) -> None:
        self._function, self._inputs = function, function.inputs if inputs is None else inputs

    def clone(self) -> ProgramOutline:
        return self

    def global_block(self) -> ProgramOutline:
        return self

    def _prune(self, targets: object) -> ProgramOutline:
        """Keeps the inputs that `targets`, from `outputs`, depend on."""
        function = self._function
        results = [function.graph.results[slot.index] for slot in result_slots(targets)]
        return ProgramOutline(function, [function.inputs[at] for at in needed_inputs(function, results)])

    @property
    def ops(self) -> list[DataOperation]:
        return list(map(DataOperation, self._inputs))

    def has_var(self, name: str) -> bool:
        return any(spec.name == name for spec in self._inputs)

    def var(self, name: str) -> InputSpec:
        if not self.has_var(name):
            raise ValueError(f"the program has no input named {name!r}")
        return next(spec for spec in self._inputs if spec.name == name)

    def __str__(self) -> str:
        return graph_text(self._function.graph)


def _exported(function: Callable[..., object]) -> ClosedFunction:
    """In the mode that its layer is in. Hooks on that layer are left out, as they are when `forward` is called."""
    return export(function, training=getattr(layer_of(function), "training", False))


def main_program(function: Callable[..., object]) -> ProgramOutline:
    return ProgramOutline(_exported(function))


def outputs(function: Callable[..., object]) -> list[Slot]:
    return result_slots(_exported(function).outputs)
