"""What a capture knows of each tensor. A real tensor is used as itself and never changed, so its state is kept here."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

from oarlock.eager import Tensor
from oarlock.eager.core import views
from oarlock.eager.core.base import TensorBase
from oarlock.eager.core.gaps import Gaps
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Bool, Int

from ..core.builder import tick
from ..core.values import KEEP
from ..outside.source import Source

# Bits of a mask of leaves that stand for no one leaf: one whose `.grad` nobody can see, and one out of reach.
UNSEEN, HIDDEN = 1, 2
_MOST_TENSORS = 1 << 24  # in one capture


class TracedValue(NamedTuple):
    """A tensor's value. `may` and `must` are the leaves that its gradient can, and is sure to, reach."""

    value: Value
    may: int = 0
    must: int = 0
    epoch: int = 0  # changes when the tensor takes a new place on the tape


def must_on_every_path(musts: Iterable[int]) -> int:
    """The `must` of a value that is one of several. If each is sure to reach some leaf, then so is this one."""
    musts = list(musts)
    common = functools.reduce(operator.and_, musts)
    return common | UNSEEN if all(musts) else common


class Group:
    """Memories that have met where paths do. Tensors of two groups never share memory."""

    def __init__(self) -> None:
        self._merged_into: Group | None = None
        self.has_views = False  # one of them has met the others as a view

    @property
    def whole(self) -> Group:
        group = self
        while group._merged_into is not None:
            group = group._merged_into
        if group is not self:
            self._merged_into = group
        return group

    def merge(self, other: Group) -> None:
        own, theirs = self.whole, other.whole
        if own is not theirs:
            own._merged_into = theirs
            theirs.has_views |= own.has_views


class Memory:
    """Shared by a tensor and its views. `written` is on the capture's clock, and no rollback resets it."""

    written = 0
    by_set_value = False  # whether one of the writes is
    frozen = ""  # why a write could not be followed
    source: Source | None = None

    @functools.cached_property
    def group(self) -> Group:
        return Group()


def has_own_attributes(members: Iterable[str]) -> bool:
    """Whether the keys of a tensor's `__dict__` include one that the user has set."""
    return any(name != "_data" and not hasattr(TensorBase, name) for name in members)


class TensorState:
    """The slots are what a branch can change."""

    __slots__ = ("held", "grad", "seen", "dirty", "rebased", "__dict__")

    def __init__(self, tensor: Tensor, held: TracedValue, serial: int, turn: Int = 0) -> None:
        self.tensor, self.held, self.born = tensor, held, tick()
        self.serial, self.turn = serial, turn
        self.grad: Any = None
        self.seen: TracedValue | None = None  # for a view, what its base held when the view was last made
        self.dirty: Bool = False  # whether it has been written
        self.rebased: Any = 0  # its writes on the tape; for a view, those of its base that it has followed
        self.memory = Memory()
        self.base: TensorState | None = None
        self.steps: views.Steps = ()
        self.linked = False  # gradients flow from the view to its base
        self.gaps: Gaps = 0
        self.is_leaf: bool | None = False  # None: it depends on the path
        self.source: Source | None = None
        self.awaits_use = False  # it has come from outside as a stale view
        self.first = held
        self.retains = self.toggled = False
        self.was_cut = False  # off the tape, on some path, by setting `stop_gradient`
        # Whether a list of the graph, or another state that stands where paths meet, may hold this very tensor.
        self.is_listed = self.has_other_names = False
        # For one from outside: whether it is a leaf is guarded, or follows from a guard.
        self.is_kind_known = False
        # For a tensor that stands where paths meet: the memory that it may be, and which older tensor it is.
        self.may_be_in: list[Memory] = []
        self.twins: list[TensorState] = []
        self.chosen: object = None  # the identity of the one that it is
        self.lineage: Value | None = None  # of that one, if it may be a view
        # For the result of a reshape that only may have to copy: its operand, and whether gradients were enabled.
        self.reshaped: tuple[TensorState, bool] | None = None
        self.has_open_gaps = False  # it may have fewer than `gaps`, which only a run can tell

    @property
    def root(self) -> TensorState:
        return self if self.base is None else self.base.root

    @property
    def group(self) -> Group:
        return self.memory.group.whole

    @property
    def identity(self) -> Any:
        """A number that is equal for two states just when they are one tensor. 0 is for one that does not exist."""
        return self.serial + self.turn * _MOST_TENSORS if self.chosen is None else self.chosen

    @property
    def is_uncertain(self) -> bool:
        """Whether only a run can tell whose memory it is."""
        return self.root.chosen is not None or self.root.reshaped is not None

    @property
    def may_be_view(self) -> bool:
        return self.base is not None or self.reshaped is not None or self.lineage is not None

    def freeze(self, reason: str) -> None:
        for memory in (self.memory, *self.root.may_be_in):
            memory.frozen = reason

    @property
    def has_new_grad(self) -> bool:
        return self.grad is not KEEP
