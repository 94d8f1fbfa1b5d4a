"""A capture that stands on its own: a graph, and what each of its ends stands for."""

from __future__ import annotations

import enum
import itertools
from dataclasses import dataclass, field
from typing import Any, Literal

from oarlock.eager import Tensor
from oarlock.runtime.ir.graph import Region
from oarlock.runtime.ops.op import Op

from ..options import InputSpec
from .structure import Slot


@dataclass(frozen=True)
class Input:
    """The tensor argument `Exported.inputs[index]`."""

    index: int


@dataclass(frozen=True)
class InputSize:
    """A size that its `InputSpec` leaves open. No two inputs share one."""

    index: int
    axis: int


@dataclass(frozen=True, eq=False)
class Weight:
    """A tensor from outside: the model's own, not a copy. Gradients can reach it only if it is `trainable`."""

    name: str
    tensor: Tensor
    kind: Literal["parameter", "buffer", "constant"]
    trainable: bool


class Random(enum.Enum):
    """The generator's state, as two ints."""

    KEY = "key"
    DRAWS = "draws"


Source = Input | InputSize | Weight | Random


@dataclass(frozen=True)
class Write:
    """After a run, if `happened`, the tensor given for `graph.params[param]` takes the result `value`."""

    param: int
    value: Slot
    happened: Slot | Literal[True] = True
    on_tape: bool = False
    by_set_value: bool = False  # which leaves the old values to the tape


class Contiguous(enum.Enum):
    """When the graph holds only for a contiguous input."""

    ALWAYS = "always"
    FOR_GRADIENT = "gradient"  # for any other, the terms of its gradient are grouped differently


@dataclass(frozen=True)
class Given:
    """The tensor given for `graph.params[param]`. Like each `Alias`, it is returned in the place of `result`."""

    result: Slot | None
    param: int


@dataclass(frozen=True)
class Made:
    """A result as the graph gives it. It is `strided` if in eager mode it is not contiguous."""

    result: Slot
    strided: bool


@dataclass(frozen=True)
class View:
    """`op(aliases[base], **attrs)`, with a `Slot` for each size that is not fixed.

    Gradients pass it if it is `linked`. A `stale` one has not been used since its memory was written.
    """

    result: Slot | None
    base: int
    op: Op
    attrs: dict[str, Any]
    linked: bool = False
    stale: Slot | bool = False


Alias = Given | Made | View


@dataclass(frozen=True)
class Exported:
    """`sources[i]` says what `graph.params[i]` is. Every input and open size is a param, used or not.

    `arguments` is `(args, kwargs)`, with a `Slot` for each of `inputs`, whose specs all have distinct names. In
    `outputs`, `writes` and `draws` (the number of random draws made), a `Slot` is one of `graph.results`.

    `contiguous` has the places of the inputs whose layout the capture relied on. If the tensors must be `distinct`,
    it relied on none being given twice; and if the arguments are `ordered`, on the order of their dicts' keys.

    The graph is as captured, but typed for the CPU: not simplified, with `grad` nodes unexpanded. If it has any,
    every tensor that they take to need a gradient passes through a `leaf` node, so they work on params that need none.
    """

    graph: Region
    sources: tuple[Source, ...]
    inputs: tuple[InputSpec, ...]
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    outputs: Any
    writes: tuple[Write, ...] = ()
    draws: Slot | int = 0
    aliases: tuple[Alias, ...] = ()
    contiguous: dict[int, Contiguous] = field(default_factory=dict)
    distinct: bool = False
    ordered: bool = False


def unused_name(name: str, taken: Any) -> str:
    candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(1)))
    return next(candidate for candidate in candidates if candidate not in taken)
