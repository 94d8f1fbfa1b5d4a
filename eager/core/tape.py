"""The record of a computation. Edges are numbered as they are made, and gradients run in the reverse order.

References point only from results to operands, so dropping a result frees its part of the tape at once.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from oarlock.runtime.dtypes import DType
from oarlock.runtime.ir.graph import Location
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops.op import Op

from . import eras
from .arrays import Array

if TYPE_CHECKING:
    from fractions import Fraction

    from ..tensor import Tensor

tick = itertools.count(1).__next__  # the tape's clock
Time: TypeAlias = "int | Fraction"  # nodes that replace a coarser one take times between two ticks
Hook = Callable[["Tensor"], "Tensor | None"]
Hooks = dict[int, Hook]  # by the time of their registration


class StorageReader(Protocol):
    def keep_copy(self, storage: Storage) -> None:
        """Called before the next write into `storage`."""


class HostOpCounter(Protocol):
    host_ops: int


class Storage:
    """Shared by the tensors that view the same memory. It records the last write, so that a backward pass can tell
    that a tensor which it needs has been overwritten."""

    written = 0  # the time of the last write
    writes = 0
    # A graph may put new values in other memory where eager mode would overwrite this. That counts as a write too.
    spoiled = 0
    writer = ""  # the name of the function that wrote, and the user's line
    location: Location | None = None
    readers: weakref.WeakSet[StorageReader] | None = None
    # Copies that a graph made where eager mode would share this memory. The next write spoils them.
    copies: weakref.WeakSet[Storage] | None = None

    def spoil(self, writer: str, location: Location | None, when: int) -> None:
        self.spoiled, self.writer, self.location = when, writer, location
        self.release_copies(are_spoiled=True)

    def release_copies(self, are_spoiled: bool) -> None:
        copies, self.copies = self.copies or (), None
        if are_spoiled:
            for copy in copies:
                copy.spoil(self.writer, self.location, max(self.written, self.spoiled))

    def changed_since(self, since: Time) -> bool:
        return self.written > since or self.spoiled > since

    def replaced_since(self, since: Time, era: eras.Era | None) -> eras.Replaced | None:
        """The old values, if the first write since then was by `set_value`."""
        replaced = era.replaced.get(self) if era else None
        return replaced if replaced and replaced.written <= since and self.spoiled <= since else None

    def add_copy(self, copy: Storage | None) -> None:
        if copy is not None and copy is not self:
            if self.copies is None:
                self.copies = weakref.WeakSet()
            self.copies.add(copy)


class Edge:
    """The place of one tensor on the tape: a leaf, or the node that made it.

    `inputs` has None for an operand that needs no gradient.
    """

    seq: Time = 0  # when it was made
    index = -1  # of a `Port`, among its node's
    inputs: tuple[Edge | None, ...] = ()
    hooks: Hooks | None = None
    holder: weakref.ref[Tensor] | None = None  # the tensor whose `.grad` receives this edge's gradient
    moved_to: Edge | None = None  # set when a `MultiOutputNode` is replaced by finer nodes
    retained_at: int | None = None  # when `retain_grads` was called; later hooks do not change `.grad`
    era: eras.Era | None = None  # keeps alive the old values that this node may need: see `eras.py`
    calls_back = False  # its gradient is the user's code
    is_leaf = False  # true of a `Leaf`, and of the port by which a graph returns a leaf that it has made

    def set_hooks(self, hooks: Hooks) -> None:
        self.hooks = hooks


class Leaf(Edge):
    is_leaf = True

    def __init__(self, tensor: Tensor) -> None:
        self.seq, self.holder = tick(), weakref.ref(tensor)


@dataclass(frozen=True)
class Packed:
    """A kept tensor that `saved_tensors_hooks` has stored. `unpack()` gives its values, off the tape."""

    unpack: Callable[[], Tensor]


class PackedList(list[Packed | None]):
    """What a node keeps, if it was made inside `saved_tensors_hooks`."""


class OpNode(Edge):
    """One op. `kept` holds the operands that its gradient rules read, by position, and the results last.

    It is None if the rules read no tensor, and `FREED` once a backward pass has used it up.
    """

    op: Op
    attrs: dict[str, Any]
    shapes: list[tuple[int, ...]]
    dtypes: list[DType] | None = None
    kept: list[Tensor | None] | PackedList | Freed | None = None
    stats: HostOpCounter | None = None  # of the captured function that ran this op at host level


class Freed:
    """The class of `FREED`."""


FREED = Freed()


class MultiOutputNode(Edge):
    """A node with several results, each reached through a `Port`.

    A port lives only as long as its tensor. Its hooks are stored here, since they must still run when a gradient
    reaches that result by way of another.
    """

    may_refine = True  # else `refine` would do nothing

    def __init__(self, inputs: tuple[Edge | None, ...]) -> None:
        self.seq, self.inputs, self.era = tick(), inputs, eras.present
        self._ports: dict[int, weakref.ref[Port]] = {}
        self.port_hooks: dict[int, Hooks] = {}

    def port(self, index: int) -> Port:
        port = self._ports[index]() if index in self._ports else None
        if port is None:
            port = Port(self, index)
            self._ports[index] = weakref.ref(port)
        return port

    def live_ports(self) -> list[Port]:
        """The ports that a tensor, a node or a hook still needs."""
        return [
            self.port(at) for at, ref in self._ports.items() if ref() is not None or at in self.port_hooks
        ]

    def dead_ends(self, needed: Collection[Edge]) -> Collection[int]:
        """The ports from which no gradient goes to an input that is `needed`."""
        return ()

    def refine(self, targets: Collection[Edge], create_graph: bool, needed: Collection[Edge] | None) -> bool:
        """Replaces this node by finer ones if a pass that reads the gradients of `targets` needs that; True if so.

        If `needed` is given, `dead_ends` must be exact for it afterwards.
        """
        return False

    def free(self, ports: list[int], needed: Collection[Edge]) -> Sequence[Edge | None]:
        """Frees what a pass from these ports to the inputs that are `needed` would. Gives those that it may reach."""
        return self.inputs

    def backward(
        self,
        grads: Mapping[int, Tensor],
        sums: dict[Edge, Tensor],
        wanted: Callable[[Edge], bool],
        create_graph: bool,
        retain: bool,
    ) -> None:
        """Adds to the running `sums` of the wanted inputs, given the gradients that reached the ports."""
        raise NotImplementedError


class MultiOpNode(OpNode, MultiOutputNode):
    """One op with several results."""

    result_types: list[TensorType]

    def free(self, ports: list[int], needed: Collection[Edge]) -> Sequence[Edge | None]:
        if self.kept is not None:
            self.kept = FREED
        return self.inputs


class Port(Edge):
    def __init__(self, node: MultiOutputNode, index: int) -> None:
        self.seq, self.inputs, self.node, self.index = node.seq, (node,), node, index
        if node.port_hooks:
            self.hooks = node.port_hooks.get(index)

    def set_hooks(self, hooks: Hooks) -> None:
        self.hooks = self.node.port_hooks[self.index] = hooks


class Cleared:
    """A gradient of zeros that has not been made yet. Adding to it gives the addend."""

    def __repr__(self) -> str:
        return "CLEARED"

    def __reduce__(self) -> str:
        return "CLEARED"


CLEARED = Cleared()


@dataclass(slots=True)
class BackwardRequest:
    """A backward pass whose arguments have been checked. `inputs` is empty for `backward`."""

    outputs: Sequence[Tensor]
    cotangents: Sequence[Tensor]
    inputs: Sequence[Tensor] = ()
    blocked: Sequence[Tensor] = ()
    retain: bool = False
    create_graph: bool = False
    allow_unused: bool = False
    accumulates: bool = False  # the gradients are meant for `.grad`


class Finisher:
    """Work that ends each `backward` that gives any of `leaves` a gradient, once all gradients are in place.

    Unlike a hook, it becomes part of a graph that calls `backward`. Several run in the order of their making.
    """

    exists = False  # until one does, a graph need not guard its leaves against them

    def __init__(self, leaves: Sequence[Tensor]) -> None:
        Finisher.exists, self.seq = True, tick()
        for leaf in leaves:
            leaf._finisher = self

    def finish(self) -> None:
        raise NotImplementedError


def current(edge: Edge) -> Edge:
    """The edge that has taken the place of this one, if its node was refined."""
    while edge.moved_to is not None:
        edge = edge.moved_to
    return edge


def used_up(name: str) -> RuntimeError:
    return RuntimeError(
        f"The values that {name} kept for its gradient were freed by an earlier backward pass. "
        "Pass retain_graph=True to that pass to go through the graph again."
    )


def kept_values(array: Array, storage: Storage | None, since: Time, era: eras.Era | None, name: str) -> Array:
    """What `array` held at the time `since`. Only `set_value` keeps old values, so any other write is an error."""
    if storage is None or not storage.changed_since(since):
        return array
    replaced = storage.replaced_since(since, era)
    values = None if replaced is None else replaced.values_of(array)
    if values is None:
        raise RuntimeError(
            f"A tensor that {name} needs for its gradient was overwritten in place by {storage.writer} "
            f"({storage.location}). Use the out-of-place form there, or clone() the tensor first."
        )
    return values
