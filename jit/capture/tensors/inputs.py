"""What a graph assumes of the tensors that it is given: their types, their places on the tape, and their gradients."""

from __future__ import annotations

from oarlock.eager import Tensor
from oarlock.eager.core.arrays import device_of, escaped
from oarlock.eager.core.dispatch import wrap
from oarlock.eager.core.mode import settings
from oarlock.eager.core.op_tracing import modes
from oarlock.eager.core.tape import CLEARED, Leaf, current
from oarlock.eager.core.views import awaits_use
from oarlock.runtime.devices import CPU
from oarlock.runtime.dtypes import FROM_NUMPY
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Size, Sym
from oarlock.runtime.ir.types import SIZE, TensorType

from ..core.values import KEEP, Choice, fingerprint, refuse
from ..outside.access import Access
from ..outside.guards import Answers, Demand, Equals, Holds, SameSize, Topic, fact
from ..outside.source import Source
from ..outside.state import OutsideState
from .state import TensorState


def _as_leaf(x: Tensor) -> Tensor:
    """`x` as it will be once its `stop_gradient` is switched off."""
    x._parked = x._parked or Leaf(x)
    twin = wrap(x._data)
    twin._edge, twin._storage = x._parked, x._storage
    return twin


def _member(source: Source, name: str, code: str) -> Access:
    """What the user calls `x.<name>`. In `code`, `{0}` stands for `x`."""
    return source.access.attribute(name, code.format(source.code))


class InputGuards:
    def __init__(self, outside: OutsideState) -> None:
        self.outside, self.guards, self.hints = outside, outside.guards, outside.hints
        self.shared_sizes: set[str] = set()  # the paths of the sizes that are guarded to equal another
        self._symbols: dict[int, tuple[Sym, Access]] = {}  # by the present value of a size that may vary

    def param(self, source: Source) -> Value:
        """Guards a tensor's type, and whether it needs a gradient."""
        x, add, observed = source.obj, self.guards.add, self.outside.observed
        if type(x._data) is Value:
            raise escaped()
        sizes = _member(source, "shape", "{0}._data.shape")
        shape = tuple(self._size(sizes.item(axis), size) for axis, size in enumerate(x._data.shape))
        if all(type(size) is int for size in shape):
            add(Equals(sizes, shape, Topic.TENSOR))
        else:
            add(Equals(_member(source, "ndim", "{0}._data.ndim"), len(shape), Topic.TENSOR))
            for axis, size in enumerate(shape):
                if type(size) is int:
                    add(Equals(sizes.item(axis), size, Topic.TENSOR))
        dtype = _member(source, "dtype", "{0}._data.dtype")
        observed[dtype.path] = x._data.dtype
        add(Equals(dtype, x._data.dtype, Topic.TENSOR))
        self._guard_tape(source)
        device = device_of(x._data)
        if settings.device is not None:  # else the guard on that says that every tensor is on the CPU
            observed[f"{source.path}.place"] = device.name
            meaning = Demand(
                Topic.TENSOR, f"{source.label}.place", "is", "a CPU" if device is CPU else "a GPU"
            )
            add(Holds(f"type({source.code}._data) is {self.guards.constant(type(x._data))}", meaning))
        return self.outside.param(source.access, TensorType(shape, FROM_NUMPY[x._data.dtype], device))

    def _guard_tape(self, source: Source) -> None:
        x, observed = source.obj, self.outside.observed
        with modes(None, True):
            is_stale = observed[f"{source.path}._view"] = awaits_use(x)
        test = f"{source.code}._view is not None and {self.guards.constant(awaits_use)}({source.code})"
        stale = "a view that is unused since its base was written"
        if is_stale:  # so it needs a gradient
            self.guards.add(fact(test, source.label, f"is {stale}"))
            return
        self.guards.add(
            fact(f"not ({test})", source.label, "is no stale view", f"`{source.label}` is now {stale}")
        )
        stops = _member(source, "stop_gradient", "{0}._edge is None")
        observed[stops.path] = x._edge is None
        self.guards.add(Answers(stops, x._edge is None, Topic.TENSOR))

    def _size(self, access: Access, size: int) -> Size:
        hints, path = self.hints, access.path
        self.outside.observed[path] = fingerprint(size)
        if not hints.varies(path, size, 2):
            return size
        self.outside.observed[path] = int
        if path in hints.varying or path in hints.shared_sizes or size not in self._symbols or size < 2:
            symbol = self.outside.varying_number(access, SIZE, size)
            self._symbols.setdefault(size, (symbol, access))
            return symbol
        # Sizes that change by themselves and are equal now, such as those of a batch, most likely stay equal.
        symbol, other = self._symbols[size]
        self.guards.add(SameSize(access, other))
        self.shared_sizes.add(path)
        return symbol

    def guard_kind(self, state: TensorState) -> None:
        """Guards whether an outside tensor is a leaf, and that it has no hooks, for code that asks the tape."""
        source, constant = state.source, self.guards.constant
        if source is None or not state.first.may or state.is_kind_known or state.awaits_use:
            return
        state.is_kind_known = True
        is_leaf = _member(source, "is_leaf", "type({0}._edge) is " + constant(Leaf))
        self.guards.add(Answers(is_leaf, bool(state.is_leaf), Topic.TENSOR))
        edge = f"{source.code}._edge" if state.is_leaf else f"{constant(current)}({source.code}._edge)"
        assert state.tensor._edge is not None
        if current(state.tensor._edge).hooks:
            self.guards.add(fact(f"{edge}.hooks", source.label, "has a gradient hook"))
            refuse(
                f"`{source.label}` has a hook from outside the function, which a graph would skip",
                "Call `backward()` outside the function",
            )
        self.guards.add(fact(f"not {edge}.hooks", source.label, "has no gradient hook"))

    def is_returned_leaf(self, state: TensorState) -> bool:
        """Whether an outside tensor that has a past on the tape is a leaf that another graph has made."""
        if state.source is None or state.tensor._edge is None or state.awaits_use:
            return False
        is_leaf = state.tensor._edge.is_leaf
        self.guards.add(Answers(_member(state.source, "is_leaf", "{0}._edge.is_leaf"), is_leaf, Topic.TENSOR))
        return is_leaf

    def guard_strides(self, state: TensorState) -> None:
        assert state.source is not None
        is_contiguous = _member(state.source, "is_contiguous", "not {0}._gaps")
        self.guards.add(Answers(is_contiguous, not state.tensor._gaps, Topic.TENSOR))
        if gaps := state.tensor._gaps:
            self.guards.add(
                fact(f"{state.source.code}._gaps == {gaps}", state.source.label, "is the same kind of view")
            )

    def as_leaf(self, state: TensorState) -> Value:
        """A further parameter: an outside tensor that needs no gradient, as the leaf that the function makes it."""
        source, parked, constant = state.source, state.tensor._parked, self.guards.constant
        assert source is not None
        if parked and (type(parked) is not Leaf or parked.hooks):
            refuse(f"`{source.label}` is put back on the tape that it was taken off outside the function")
        code = f"{source.code}._parked"
        test = f"not {code} or (type({code}) is {constant(Leaf)} and not {code}.hooks)"
        self.guards.add(fact(test, source.label, "has no past on the tape"))
        state.is_kind_known = True
        leaf = source.access.with_code(f"{constant(_as_leaf)}({source.code})")
        return self.outside.param(leaf, state.first.value.type)

    def known_grad(self, state: TensorState, grad: object) -> object:
        """`grad`, or for `KEEP` the gradient that an outside tensor came with."""
        if grad is not KEEP:
            return grad
        source = state.source
        assert source is not None
        if "_grad" not in source.parts:
            access = _member(source, "grad", "{0}._grad")
            if isinstance(state.tensor._grad, Tensor):
                source.parts["_grad"] = self.outside.guard_value(state.tensor._grad, access)
            else:  # a first step and the later ones share a graph
                test = f"{access.code} is None or {access.code} is {self.guards.constant(CLEARED)}"
                self.guards.add(Holds(test, Demand(Topic.TENSOR, access.label, "is", "None or cleared")))
                is_cleared = access.attribute("is_cleared", f"int({access.code} is not None)")
                source.parts["_grad"] = Choice(Sym.of(self.outside.param(is_cleared, SIZE)), (None, CLEARED))
        return source.parts["_grad"]
