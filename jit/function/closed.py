"""The closed function: a graph, and what each of its ends stands for."""

from __future__ import annotations

import dataclasses
import enum
import functools
import itertools
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from oarlock.eager import Tensor
from oarlock.eager.core.gaps import Gaps
from oarlock.runtime.ir.graph import Region, Value
from oarlock.runtime.ir.symbolic import Int, Sym
from oarlock.runtime.ir.types import compatible
from oarlock.runtime.ir.verifier import InvalidGraph, verify
from oarlock.runtime.ops.op import Op

from ..execution.aliasing import Link
from ..options import InputSpec
from .structure import Slot

ArgumentForms = tuple[tuple[object, ...], dict[str, object]]
WeightKind = Literal["parameter", "buffer", "constant"]


@dataclass(frozen=True)
class Input:
    """The tensor argument `ClosedFunction.inputs[index]`."""

    index: int


@dataclass(frozen=True)
class InputSize:
    """A size that its `InputSpec` leaves open. No two inputs share one."""

    index: int
    axis: int


@dataclass(frozen=True, eq=False)
class Weight:
    """A tensor from outside: the very one, not a copy. Gradients can reach it only if it is `trainable`."""

    name: str
    tensor: Tensor
    kind: WeightKind
    trainable: bool


class Random(enum.Enum):
    """The generator's state, as two ints."""

    KEY = "key"
    DRAWS = "draws"


@dataclass(frozen=True)
class Varying:
    """A number from outside that each call asks for anew, such as a static program's learning rate."""

    ask: Callable[[], float]


ParamSource = Input | InputSize | Weight | Random | Varying


@dataclass(frozen=True)
class Write:
    """After a run, if `happened`, the tensor given for `graph.params[param]` takes the result `value`."""

    param: int
    value: Slot
    happened: Slot | bool = True
    on_tape: bool = False
    by_set_value: bool = False  # which leaves the old values to the tape


class Contiguous(enum.Enum):
    """When the graph holds only for a contiguous input."""

    ALWAYS = "always"
    FOR_GRADIENT = "gradient"  # for any other, the terms of its gradient are grouped differently


@dataclass(frozen=True)
class ParamAlias:
    """The tensor given for `graph.params[param]`. Like each `Alias`, it is returned in the place of `result`."""

    result: Slot | None
    param: int


@dataclass(frozen=True)
class ResultAlias:
    """A result as the graph gives it. `gaps` are those that it has in eager mode."""

    result: Slot
    gaps: Gaps


@dataclass(frozen=True)
class ViewAlias:
    """`op(aliases[base], **attrs)`, with a `Slot` for each size that is not fixed.

    Gradients pass it if it is `linked`. A `stale` one has not been used since its memory was written.
    """

    result: Slot | None
    base: int
    op: Op
    attrs: dict[str, object]
    linked: bool = False
    stale: Slot | bool = False


Alias = ParamAlias | ResultAlias | ViewAlias


@dataclass(frozen=True)
class Known:
    """`aliases[alias]` is the tensor that has this `identity`."""

    alias: int
    identity: Slot | int
    group: int  # tensors of two groups never share memory


@dataclass(frozen=True)
class Selected:
    """A result that is whichever tensor has its `identity`. If it may be a view, its `lineage` says of what.

    For a list of tensors, both are lists too.
    """

    result: Slot
    identity: Slot | int
    lineage: Slot | None
    group: int


@dataclass(frozen=True)
class Selection:
    """The sharing of memory that a branch, a loop or an open size decides, in the terms of `execution/aliasing.py`."""

    known: tuple[Known, ...]
    selected: tuple[Selected, ...]
    links: tuple[Link, ...]


@dataclass(frozen=True)
class ClosedFunction:
    """`sources[i]` says what `graph.params[i]` is. Every input and open size is a param, used or not.

    `arguments` is `(args, kwargs)`, with a `Slot` for each of `inputs`, whose specs all have distinct names. In
    `outputs`, `writes` and `draws` (the number of random draws made), a `Slot` is one of `graph.results`.

    `contiguous` has the places of the inputs whose layout the capture relied on. If the tensors must be `distinct`,
    it relied on none being given twice; and if the arguments are `ordered`, on the order of their dicts' keys.

    The graph is as captured, but typed for the CPU: not simplified, with `grad` nodes unexpanded. If it has any,
    every tensor that they take to need a gradient passes through a `leaf` node, so they work on params that need none.
    """

    graph: Region
    sources: tuple[ParamSource, ...]
    inputs: tuple[InputSpec, ...]
    arguments: ArgumentForms
    outputs: object
    writes: tuple[Write, ...] = ()
    draws: Slot | int = 0
    aliases: tuple[Alias, ...] = ()
    contiguous: dict[int, Contiguous] = field(default_factory=dict)
    distinct: bool = False
    ordered: bool = False
    selection: Selection | None = None

    @functools.cached_property
    def weights(self) -> tuple[Weight, ...]:
        return tuple(source for source in self.sources if type(source) is Weight)

    @functools.cached_property
    def is_random(self) -> bool:
        return self.draws != 0 or any(type(source) is Random for source in self.sources)

    def is_trainable(self, source: ParamSource) -> bool:
        """Whether the graph has a complete path for the gradient of this param."""
        if type(source) is Input:
            return not self.inputs[source.index].stop_gradient
        return type(source) is Weight and source.trainable

    def params(
        self,
        inputs: Sequence[Tensor],
        weights: Sequence[Tensor],
        random: tuple[Int, Int] = (0, 0),
    ) -> list[Any]:
        """What each param of the graph is, for these tensors and this key and count of the generator."""
        rest, values = iter(weights), list[object]()
        for source in self.sources:
            if type(source) is Input:
                values.append(inputs[source.index])
            elif type(source) is Weight:
                values.append(next(rest))
            elif type(source) is InputSize:
                values.append(inputs[source.index]._dims[source.axis])
            elif type(source) is Varying:
                values.append(source.ask())
            else:
                values.append(random[0] if source is Random.KEY else random[1])
        return values

    def with_graph(self, graph: Region) -> ClosedFunction:
        """The function whose graph a pass has made from this one's, with like params and results in the same places.

        A pass that changes the ends says so too: `dataclasses.replace(function, graph=graph, inputs=...)`.
        """
        for ends, new, old in (
            ("params", graph.params, self.graph.params),
            ("results", graph.results, self.graph.results),
        ):
            if len(new) != len(old) or not all(compatible(a.type, b.type) for a, b in zip(new, old)):
                raise InvalidGraph(f"the new graph has the {ends} {new}, where the function has {old}")
        verify(graph)
        return dataclasses.replace(self, graph=graph)


def input_sources(param: Value, index: int) -> dict[Value, ParamSource]:
    """The sources of an input's param, and of those for its open sizes."""
    sources: dict[Value, ParamSource] = {param: Input(index)}
    for axis, size in enumerate(param.tensor_type.shape):
        if type(size) is Sym and size.atom is not None:
            sources[size.atom] = InputSize(index, axis)
    return sources


def unused_name(name: str, taken: Container[object]) -> str:
    candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(1)))
    return next(candidate for candidate in candidates if candidate not in taken)
