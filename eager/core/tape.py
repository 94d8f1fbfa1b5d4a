"""The record of a computation. Edges are numbered as they are made, and gradients run in the reverse order.

References point only from results to operands, so dropping a result frees its part of the tape at once.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from oarlock.runtime.ir.graph import Location
from oarlock.runtime.ops.op import Op

from . import eras

if TYPE_CHECKING:
    from ..tensor import Tensor

tick = itertools.count(1).__next__
Hook = Callable[["Tensor"], "Tensor | None"]
Hooks = dict[int, Hook]  # by the time of their registration


class Storage:
    """Shared by the tensors that view the same memory. Remembers the last write into it."""

    written = 0
    spoiled = 0  # when eager mode would have written into it, where a graph has left it as it was
    writer = ""
    location: Location | None = None
    # Each of these is told, by `keep_copy(storage)`, before the next write.
    readers: weakref.WeakSet[Any] | None = None
    # A graph's copies of this memory, for which the next write counts too.
    copies: weakref.WeakSet[Storage] | None = None

    def spoil(self, writer: str, location: Location | None, when: int) -> None:
        self.spoiled, self.writer, self.location = when, writer, location
        self.release_copies(are_spoiled=True)

    def release_copies(self, are_spoiled: bool) -> None:
        copies, self.copies = self.copies or (), None
        for copy in copies if are_spoiled else ():
            copy.spoil(self.writer, self.location, max(self.written, self.spoiled))

    def changed_since(self, since: Any) -> bool:
        return self.written > since or self.spoiled > since

    def replaced_since(self, since: Any, era: eras.Era | None) -> eras.Replaced | None:
        """The old values, if the first write since then was by `set_value`."""
        replaced = era.replaced.get(self) if era else None
        return replaced if replaced and replaced.written <= since and self.spoiled <= since else None

    def add_copy(self, copy: Storage | None) -> None:
        if copy is not None and copy is not self:
            if self.copies is None:
                self.copies = weakref.WeakSet()
            self.copies.add(copy)


class Edge:
    """The place of one tensor on the tape. `inputs` has None for an operand that needs no gradient."""

    seq: Any = 0
    inputs: tuple[Edge | None, ...] = ()
    hooks: Hooks | None = None
    holder: weakref.ref[Tensor] | None = None  # the tensor whose `.grad` receives this edge's gradient
    moved_to: Edge | None = None  # set when a `Block` is replaced by finer nodes
    retained_at: int | None = None  # when `retain_grads` was called; later hooks do not change `.grad`
    era: eras.Era | None = None  # held while this node keeps tensors
    calls_back = False  # its gradient is the user's code

    def set_hooks(self, hooks: Hooks) -> None:
        self.hooks = hooks


class Leaf(Edge):
    def __init__(self, tensor: Tensor) -> None:
        self.seq, self.holder = tick(), weakref.ref(tensor)


class OpNode(Edge):
    """One op. `kept` is None if its rules read no tensor, and `FREED` once a backward pass has used it up."""

    op: Op
    attrs: dict[str, Any]
    shapes: list[tuple[int, ...]]
    dtypes: Any = None
    kept: Any = None
    stats: Any = None  # of the captured function that ran this op at host level


FREED = object()


class Block(Edge):
    """A node with several results, each reached through a `Port`.

    A port dies with its tensor. Its hooks stay here, because the block's other results may depend on that one.
    """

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
        """Those that a tensor, a node or a hook still needs."""
        return [
            self.port(at) for at, ref in self._ports.items() if ref() is not None or at in self.port_hooks
        ]

    def dead_ends(self, needed: Collection[Edge]) -> Collection[int]:
        """The ports from which no gradient goes to an input that is `needed`."""
        return ()

    def refine(self, targets: Collection[Edge], create_graph: bool, needed: Collection[Edge] | None) -> bool:
        """If this node is too coarse for a pass that watches `targets`, moves its ports to finer ones.

        If `needed` is given, `dead_ends` must be exact for it.
        """
        return False

    def free(self, ports: list[int], needed: Collection[Edge]) -> None:
        """Frees what a pass from these ports to the inputs that are `needed` would."""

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


class Port(Edge):
    def __init__(self, block: Block, index: int) -> None:
        self.seq, self.inputs, self.block, self.index = block.seq, (block,), block, index
        if block.port_hooks:
            self.hooks = block.port_hooks.get(index)

    def set_hooks(self, hooks: Hooks) -> None:
        self.hooks = self.block.port_hooks[self.index] = hooks


class Cleared:
    """A gradient of zeros that has not been made yet. Adding to it gives the addend."""

    def __repr__(self) -> str:
        return "CLEARED"

    def __reduce__(self) -> str:
        return "CLEARED"


CLEARED = Cleared()


@dataclass
class Request:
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
    while edge.moved_to is not None:
        edge = edge.moved_to
    return edge


def used_up(name: str) -> RuntimeError:
    return RuntimeError(
        f"The values that {name} kept for its gradient were freed by an earlier backward pass. "
        "Pass retain_graph=True to that pass to go through the graph again."
    )


def kept_values(array: Any, storage: Storage | None, since: Any, era: eras.Era | None, name: str) -> Any:
    """What `array` held at the time `since`. Only `set_value` keeps old values, so any other write is an error."""
    if storage is None or not storage.changed_since(since):
        return array
    replaced = storage.replaced_since(since, era)
    values = replaced and replaced.values_of(array)
    if values is None:
        raise RuntimeError(
            f"A tensor that {name} needs for its gradient was overwritten in place by {storage.writer} "
            f"({storage.location}). Use the out-of-place form there, or clone() the tensor first."
        )
    return values
