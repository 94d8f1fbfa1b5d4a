"""Which tensors a static program has, and what has become of each.

A tensor is known by its *key*, the graph value that it first was. A `Variable` is a key that is a parameter of the
graph, and whose numbers come from a feed or a scope.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from oarlock.runtime.dtypes import DType
from oarlock.runtime.ir import graph as ir
from oarlock.runtime.ir.symbolic import Size, Sym
from oarlock.runtime.ir.types import SIZE, TensorType

if TYPE_CHECKING:
    from .builder import ProgramBuilder
    from .values import Value


@dataclass(eq=False)
class Variable:
    """`handle` and `startup` are set for one that a startup program initialises. Any program may use that."""

    name: str
    value: ir.Value
    persistable: bool = False
    needs_grad: bool = False
    handle: Value | None = None
    startup: ProgramBuilder | None = None
    is_started: bool = False  # a run has set it

    @staticmethod
    def of(
        name: str,
        shape: Sequence[Size],
        dtype: DType,
        persistable: bool = False,
        needs_grad: bool = False,
        startup: ProgramBuilder | None = None,
    ) -> Variable:
        """A size of -1 is left open."""
        sizes = tuple(Sym.of(ir.Value(SIZE)) if size < 0 else size for size in shape)
        return Variable(name, ir.Value(TensorType(sizes, dtype)), persistable, needs_grad, startup=startup)


class Keys:
    def __init__(self) -> None:
        self.variables: dict[ir.Value, Variable] = {}
        self.current: dict[ir.Value, ir.Value] = {}  # what a key has become through writes in place
        self.names: dict[ir.Value, str] = {}
        self.stored: set[ir.Value] = set()  # computed tensors that are persistable
        self.lineage = [object()]  # a token for each program that this is a clone of, and last its own
        self.inherited: dict[ir.Value, ir.Value] = {}  # the keys that other programs' values have here

    def own(self, key: ir.Value) -> ir.Value:
        """The key here of a tensor that may have been made in another program."""
        return self.inherited.get(key, key)

    def latest(self, key: ir.Value) -> ir.Value:
        return self.current.get(key, key)

    def persistables(self) -> dict[str, Variable]:
        return {variable.name: variable for variable in self.variables.values() if variable.persistable}

    def name_of(self, key: ir.Value) -> str:
        if key in self.variables:
            return self.variables[key].name
        first = next((old for old, new in self.inherited.items() if new is key), key)
        return self.names.get(key) or f"tmp_{first.id}"

    def changes(self, before: dict[ir.Value, ir.Value], first_id: int) -> dict[ir.Value, ir.Value]:
        """The writes since `current` was `before`, to variables and to tensors older than `first_id`."""
        return {
            key: value
            for key, value in self.current.items()
            if before.get(key, key) is not value and (key.id < first_id or key in self.variables)
        }
