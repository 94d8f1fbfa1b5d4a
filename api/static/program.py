"""`Program` and `Block`: Paddle's views of a graph that is being built."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from oarlock.eager.core.generator import Generator, generator
from oarlock.eager.core.origin import warn_user
from oarlock.eager.layers import unique_name
from oarlock.framework.core import VarDesc
from oarlock.jit.static.builder import ProgramBuilder
from oarlock.jit.static.copying import copy_into
from oarlock.jit.static.keys import Variable
from oarlock.jit.static.operations import Listing, Operation, operation_lines
from oarlock.jit.static.scope import DenseTensor, Scope, global_scope
from oarlock.jit.static.values import Value
from oarlock.runtime.dtypes import DTypeLike, as_dtype
from oarlock.runtime.ir import graph as ir


class Block:
    """The operations of a program, of a branch or of a loop's body."""

    def __init__(self, program: Program, listing: Listing) -> None:
        self.program, self._listing, self._builder = program, listing, program._builder

    @property
    def ops(self) -> list[Operation]:
        """In the order in which they were appended."""
        return list(self._listing.operations)

    @property
    def idx(self) -> int:
        """The block's place in `program.blocks`."""
        return self.program.blocks.index(self)

    @property
    def parent_op(self) -> Operation | None:
        """The branch or loop that this block belongs to."""
        return next((op for op in self._builder.log.listings[0].walk() if self._listing in op.inner), None)

    def num_ops(self) -> int:
        return len(self._listing.operations)

    def __len__(self) -> int:
        return self.num_ops()

    def __bool__(self) -> bool:
        return True

    @property
    def vars(self) -> dict[str, Value]:
        """The block's values by name."""
        return {value.name: value for value in self._values()}

    def _values(self) -> list[Value]:
        return [value for op in self._listing.operations for value in op.results() if value is not None]

    def has_var(self, name: str) -> bool:
        """Whether the program has a value of this name."""
        return self._builder.named(name) is not None

    def var(self, name: str) -> Value:
        """The value of this name; the latest, if there are several."""
        key = self._builder.named(name)
        if key is None:
            raise ValueError(f"the program has no variable named {name!r}")
        return self._builder.handle(key)

    def all_parameters(self) -> list[Value]:
        return self.program.all_parameters()

    def create_var(
        self,
        name: str | None = None,
        shape: Sequence[int | None] | None = None,
        dtype: DTypeLike | None = None,
        persistable: bool = False,
        stop_gradient: bool = False,
        type: object = None,
        lod_level: int | None = None,
    ) -> Value:
        """A variable that is fed, is read from the scope, or is given to `append_op` as an output."""
        if lod_level or type not in (None, VarDesc.VarType.DENSE_TENSOR):
            raise NotImplementedError("create_var: only dense tensors without a lod_level are supported")
        if name is not None and self.has_var(name):
            return self.var(name)
        kind = as_dtype(dtype or "float32")
        variable = Variable.of(
            name or unique_name.generate("_generated_var"),
            checked_shape("create_var", () if shape is None else shape),
            kind,
            persistable=bool(persistable),
            needs_grad=kind.differentiable and not stop_gradient,
        )
        return self._builder.handle(self._builder.declare(variable))

    def append_op(
        self,
        type: str,
        inputs: Mapping[str, object] | None = None,
        outputs: Mapping[str, object] | None = None,
        attrs: Mapping[str, object] | None = None,
    ) -> Any:
        """Appends an op by its description, in the older spelling: variables by slot, and attributes."""
        from ..fluid.descriptions import append_op

        return append_op(self, type, inputs or {}, outputs or {}, attrs or {})

    @property
    def desc(self) -> Any:
        """The block, for op descriptions."""
        from ..fluid.descriptions import BlockDesc

        return BlockDesc(self)

    def __str__(self) -> str:
        numbers: dict[ir.Value, int] = {}
        lines = [line for op in self.ops for line in operation_lines(op, numbers, "    ")]
        return "\n".join(["{", *lines, "}"])


def checked_shape(name: str, shape: object) -> list[int]:
    """With -1 for each size that is left open."""
    if not isinstance(shape, list | tuple):
        raise TypeError(f"{name}: shape must be a list or a tuple, not {shape!r}")
    for size in shape:
        if size is not None and not (hasattr(size, "__index__") and size >= -1):
            raise ValueError(f"{name}: {size!r} in the shape {shape} is not a size, None or -1")
    return [-1 if size is None else int(size) for size in shape]


class Program:
    """A graph of operations. `program_guard` sends tensor functions to it, and an `Executor` runs it."""

    def __init__(self) -> None:
        self._builder, self._seed = ProgramBuilder(self), 0

    def _block(self, listing: Listing) -> Block:
        if listing.view is None:
            listing.view = Block(self, listing)
        return listing.view

    def global_block(self) -> Block:
        return self._block(self._builder.log.listings[0])

    def current_block(self) -> Block:
        """The block to which operations go now."""
        return self._block(self._builder.log.listings[-1])

    @property
    def blocks(self) -> list[Block]:
        """The global block, then those of branches and loops."""
        top = self._builder.log.listings[0]
        return [self._block(top), *(self._block(inner) for op in top.walk() for inner in op.inner)]

    def block(self, index: int) -> Block:
        return self.blocks[index]

    @property
    def num_blocks(self) -> int:
        return len(self.blocks)

    def num_ops(self) -> int:
        return self.global_block().num_ops()

    @property
    def random_seed(self) -> int:
        """Unless it is 0, the program draws from a generator of its own, which starts from this seed."""
        return self._seed

    @random_seed.setter
    def random_seed(self, seed: int) -> None:
        if not isinstance(seed, int):
            raise ValueError(f"random_seed must be an integer, not {seed!r}")
        self._seed, self._builder.numbers.generator = seed, Generator() if seed else generator
        if seed:
            self._builder.numbers.generator.set_state(seed)

    def clone(self, for_test: bool = False) -> Program:
        """An independent copy, which shares the persistable variables. The original's values can be fetched from it.

        With `for_test`, dropout and batch norm act as in inference, and what `minimize` appended is left out.
        """
        twin = Program()
        copy_into(twin._builder, self._builder, bool(for_test))
        twin.random_seed = self._seed
        return twin

    def list_vars(self) -> list[Value]:
        """The values of every block."""
        values = {value._home()[1]: value for block in self.blocks for value in block._values()}
        return list(values.values())

    def all_parameters(self) -> list[Value]:
        """In the order of their first use."""
        handles = [variable.handle for variable in self._builder.keys.variables.values()]
        return [handle for handle in handles if handle is not None and handle.is_parameter]

    def _persistables(self, mode: str = "all") -> dict[str, Variable]:
        if mode not in ("all", "param", "opt"):
            raise ValueError(f"mode must be 'param', 'opt' or 'all', not {mode!r}")
        builder = self._builder
        is_wanted = lambda v: mode == "all" or (mode == "opt") == builder.log.owners[v.value].is_training
        return {
            name: variable for name, variable in builder.keys.persistables().items() if is_wanted(variable)
        }

    def state_dict(self, mode: str = "all", scope: Scope | None = None) -> dict[str, DenseTensor]:
        """The scope's present numbers by name: with "opt" the optimiser's, with "param" the others'."""
        scope = scope or global_scope()
        return {name: DenseTensor(scope.held(name).array) for name in self._persistables(mode)}

    def set_state_dict(self, state_dict: Mapping[str, Any], scope: Scope | None = None) -> None:
        """Puts arrays in the scope by name. If one does not fit, nothing changes."""
        variables = self._persistables()
        given = {name: array for name, array in state_dict.items() if name != "StructuredToParameterName@@"}
        renamed = state_dict.get("StructuredToParameterName@@", {})
        given = {renamed.get(name, name): array for name, array in given.items()}
        if unknown := [name for name in given if name not in variables]:
            warn_user(f"Skipped while loading: the program has no {', '.join(unknown)}")
        entries = {
            name: (variables[name].value.tensor_type, given[name]) for name in given if name in variables
        }
        (scope or global_scope()).load(entries)

    def _sync_with_cpp(self) -> None:
        """There is no second copy of the program to bring up to date."""

    def __str__(self) -> str:
        return str(self.global_block())

    __repr__ = __str__
