"""`PyLayer`: a function with a gradient written by the user, as one `MultiOutputNode` on the tape.

What the user's methods return is copied, so the tape shares no memory with what they keep. The outputs
that the context holds are the originals, which have no edges, so it does not keep its own node alive.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from oarlock.runtime.once import once
from oarlock.runtime.ops import movement
from oarlock.runtime.ops.arithmetic import cast
from oarlock.runtime.ops.sources import full

from ..core.arrays import array_in
from ..core.base import TensorBase
from ..core.dispatch import apply, wrap
from ..core.mode import state
from ..core.placement import make, require_beside
from ..core.tape import Edge, MultiOutputNode, Packed, current, kept_values, tick, used_up
from ..core.trees import CONTAINERS, SEQUENCES, leaves, map_leaves, map_tensors, tensors_in
from ..core.views import write
from .engine import accumulate, reconnected
from .switches import no_grad
from .transposing import checked_callback

if TYPE_CHECKING:
    from ..tensor import Tensor

__all__ = ["PyLayer", "PyLayerContext"]


class PyLayerContext:
    """What `forward` leaves for `backward`. Any attribute can be set on it."""

    def __init__(self) -> None:
        self._saved: tuple[Any, ...] = ()
        self._non_differentiable: tuple[Tensor, ...] = ()
        self._materialize = True

    def save_for_backward(self, *tensors: object) -> None:
        """Keeps tensors for `saved_tensor`. Overwriting one before `backward` runs is an error."""
        self._saved = tensors

    def saved_tensor(self) -> tuple[Any, ...]:
        """What was given to `save_for_backward`."""
        return self._saved

    def mark_non_differentiable(self, *args: Tensor) -> None:
        """These outputs stop gradients, though `backward` still has an argument for each.

        Any other tensor given here is a constant to higher derivatives, as a mask is.
        """
        self._non_differentiable = args

    def mark_not_inplace(self, *args: Tensor) -> None:
        """Says that these inputs are returned unchanged. That is detected anyway: the output is a copy."""

    def set_materialize_grads(self, value: bool) -> None:
        """Whether `backward` gets zeros (the default) or None for an output that no gradient reached."""
        self._materialize = bool(value)

    def set_grad_in_dtype_consistent(self, flag: bool) -> None:
        """Gradients always have the dtypes of their tensors, so only True is accepted."""
        if not flag:
            raise NotImplementedError("set_grad_in_dtype_consistent(False) is not supported")


class _CallTensor:
    """One tensor of a call: its type, and for an output its position and the tensor that `forward` made."""

    def __init__(self, tensor: Tensor, index: int) -> None:
        self.shape, self.dtype, self.index = tensor._dims, tensor.dtype, index
        self.place = tensor.place
        self.made = weakref.ref(tensor)
        self.differentiable = False


class _Untracked(MultiOutputNode):
    """Stands behind what `forward` computed and kept. How that depends on the inputs was not recorded."""

    may_refine = False

    def __init__(self, name: str, inputs: tuple[Edge | None, ...]) -> None:
        super().__init__(inputs)
        self.name = name

    def backward(
        self,
        grads: Mapping[int, Tensor],
        sums: dict[Edge, Tensor],
        wanted: Callable[[Edge], bool],
        create_graph: bool,
        retain: bool,
    ) -> None:
        raise RuntimeError(
            f"A higher derivative goes through a tensor that {self.name}.forward computed and kept for backward, and "
            "forward records no gradients. Compute it in backward, from saved inputs and outputs; or if it is a "
            "constant, such as a mask, give it to ctx.mark_non_differentiable."
        )


class PyLayerNode(MultiOutputNode):
    calls_back = True

    def __init__(self, layer: type[PyLayer], context: PyLayerContext, operands: list[Tensor]) -> None:
        super().__init__(tuple(x._current_edge() for x in operands))
        self.layer, self.context = layer, context
        self.operands = [_CallTensor(x, at) for at, x in enumerate(operands)]
        self.outputs: list[_CallTensor] = []
        self.layout: list[object] = []  # a slot, or nested lists of them, for each argument of `backward`
        self.saved_edges: list[Edge | None] = []
        self.packed_outputs: dict[int, int] = {}  # the output that each of these saved tensors is
        self.constants = [weakref.ref(x) for x in context._non_differentiable]
        self.untracked_saved: list[int] = []  # positions among the saved tensors
        self.freed = self.is_packed = False

    def connect(self, returned: object, overwritten: Sequence[Tensor]) -> object:
        """What `apply` gives for what `forward` returned."""

        def output(made: Tensor) -> Tensor:
            slot = _CallTensor(made, len(self.outputs))
            self.outputs.append(slot)
            excluded = any(made is x for x in self.context._non_differentiable)
            slot.differentiable = made.dtype.differentiable and not excluded
            out = wrap(made._memory(self.layer.__name__).copy())
            out._edge = self.port(slot.index) if slot.differentiable else None
            if not any(made is x for x in overwritten):
                return out
            # The input itself moves behind this node, so the context has to let go of it.
            stand_in = wrap(out._data)
            slot.made = weakref.ref(stand_in)
            self.context._saved = map_tensors(lambda x: stand_in if x is made else x, self.context._saved)
            write(made, out, self.layer.__name__)
            return made

        results = map_tensors(output, returned)
        slots = iter(self.outputs)
        parts = returned if isinstance(returned, list | tuple) else [returned]
        self.layout = [map_tensors(lambda _: next(slots), part) for part in parts if tensors_in(part)]
        saved = tensors_in(self.context._saved)
        self.untracked_saved = [at for at, x in enumerate(saved) if self._is_untracked(x)]
        self.context._non_differentiable = ()
        self.saved_edges = [x._current_edge() for x in saved]
        if state.packer is not None:
            self._pack_saved(state.packer)
        return results

    def _is_untracked(self, x: Tensor) -> bool:
        """Whether a tensor that the context holds may depend on the inputs in a way that is not on the tape."""
        if x._current_edge() is not None or not x.dtype.differentiable:
            return False
        known = [*(slot.made for slot in (*self.operands, *self.outputs)), *self.constants]
        return not any(x is reference() for reference in known)

    def _pack_saved(self, pack: Callable[[Tensor], Packed]) -> None:
        """A saved output comes back as another object, so its position is noted."""
        for at, x in enumerate(tensors_in(self.context._saved)):
            is_input = any(x is operand.made() for operand in self.operands)
            for slot in self.outputs:
                if slot.differentiable and slot.made() is x and not is_input:
                    self.packed_outputs[at] = slot.index
        self.context._saved = map_tensors(pack, self.context._saved)
        self.is_packed = True

    def _incoming(self, entry: object, grads: Mapping[int, Tensor]) -> object:
        if not isinstance(entry, _CallTensor):
            return (
                [self._incoming(part, grads) for part in entry] if isinstance(entry, list | tuple) else None
            )
        if entry.index in grads:
            return apply(movement.copy, grads[entry.index])
        zeros = {"shape": entry.shape, "value": 0, "dtype": entry.dtype}
        return make(full, zeros, entry.place) if self.context._materialize else None

    def _call_backward(self, grads: Mapping[int, Tensor], create_graph: bool) -> list[Tensor | None]:
        saved = unpacked = self.context._saved
        ports = {}
        if create_graph:
            untracked = _Untracked(self.layer.__name__, self.inputs)
            ports = {at: untracked.port(at) for at in self.untracked_saved}
            ports |= {at: self.port(index) for at, index in self.packed_outputs.items()}
        edges = (ports.get(at, edge) for at, edge in enumerate(self.saved_edges))
        if self.is_packed:
            unpacked = map_leaves(lambda item: item.unpack() if isinstance(item, Packed) else item, saved)

        def as_it_was(x: Tensor) -> Tensor:
            x = x._as_of(self.seq)
            values = kept_values(array_in(x), x._storage, self.seq, self.era, self.layer.__name__)
            x = x if values is x._data else wrap(values)
            edge = next(edges)
            return x if x._current_edge() is edge else reconnected(x, edge)

        self.context._saved = map_tensors(as_it_was, unpacked)
        # For this call only, the tensors that `forward` returned take their places on the tape.
        lent = []
        if create_graph:
            for slot in self.outputs:
                made = slot.made()
                is_input = any(made is operand.made() for operand in self.operands)
                if slot.differentiable and made is not None and made._edge is None and not is_input:
                    made._edge = self.port(slot.index)
                    lent.append(made)
            attributes = [value for name, value in vars(self.context).items() if name != "_saved"]
            for at, made in enumerate(tensors_in(attributes, CONTAINERS), len(self.saved_edges)):
                if self._is_untracked(made):
                    made._edge = untracked.port(at)
                    lent.append(made)
        try:
            results = self.layer.backward(self.context, *[self._incoming(e, grads) for e in self.layout])
            return leaves(map_tensors(lambda x: apply(movement.copy, x), results), SEQUENCES)
        finally:
            self.context._saved = saved
            for made in lent:
                made._edge = None

    def backward(
        self,
        grads: Mapping[int, Tensor],
        sums: dict[Edge, Tensor],
        wanted: Callable[[Edge], bool],
        create_graph: bool,
        retain: bool,
    ) -> None:
        name = self.layer.__name__
        if self.freed:
            raise used_up(name)

        def call() -> Sequence[Tensor | None]:
            if not create_graph:
                return self._call_backward(grads, False)
            places = [at for at, edge in enumerate(self.inputs) if edge is not None and wanted(current(edge))]
            return checked_callback(f"{name}.backward", lambda g: self._call_backward(g, True), grads, places)

        results = once(name, call, is_reusable=not create_graph)
        if not retain and self.saved_edges:
            self.freed, self.context._saved, self.saved_edges, self.era = True, (), [], None
        missing = self.inputs[len(results) :]
        if len(results) > len(self.inputs) or any(missing):
            raise ValueError(
                f"{name}.backward returned {len(results)} gradients, "
                f"but {name}.forward took {len(self.inputs)} tensors"
            )
        for slot, edge, grad in reversed(list(zip(self.operands, self.inputs, results))):
            if grad is None or edge is None or not wanted(current(edge)):
                continue
            if not isinstance(grad, TensorBase) or grad._dims != slot.shape:
                got = (
                    f"the shape {grad.shape}" if isinstance(grad, TensorBase) else f"a {type(grad).__name__}"
                )
                raise ValueError(
                    f"{name}.backward returned {got} for tensor {slot.index}, of the shape {list(slot.shape)}"
                )
            grad = require_beside(f"the gradient that {name}.backward returned", grad, slot.place)
            accumulate(sums, current(edge), cast(grad, dtype=slot.dtype))


class PyLayer:
    """Subclass it with static methods `forward(ctx, ...)` and `backward(ctx, *grads)`, and call `apply(...)`.

    `backward` takes a gradient for each tensor that `forward` returned, and returns one, or None, for each
    tensor that `forward` took. Under `create_graph` it is differentiated in turn, through the inputs and
    outputs of `forward`. A derivative that needs another of its tensors raises, unless that is marked as a constant.
    """

    @staticmethod
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        """Computes the outputs, with gradients off. `ctx` is a `PyLayerContext`."""
        raise NotImplementedError("A PyLayer needs a static method forward(ctx, ...)")

    @staticmethod
    def backward(ctx: Any, *args: Any) -> Any:
        """Computes the gradients of the input tensors from those of the outputs."""
        raise NotImplementedError("A PyLayer needs a static method backward(ctx, *grads)")

    @classmethod
    def apply(cls, *args: object, **kwargs: object) -> Any:
        """Runs `forward` without recording it, and puts `backward` on the tape in its place."""
        if state.tracer is not None:
            return state.tracer.autograd.custom_function(cls, args, kwargs)
        operands = tensors_in([*args, *kwargs.values()])
        context, started = PyLayerContext(), tick()
        with no_grad():
            returned = cls.forward(context, *args, **kwargs)
        if not tensors_in(returned):
            raise ValueError(f"{cls.__name__}.forward must return at least one Tensor, not {returned!r}")
        overwritten = [x for x in operands if x._storage is not None and x._storage.written > started]
        if state.grad_enabled and any(x._current_edge() for x in operands):
            return PyLayerNode(cls, context, operands).connect(returned, overwritten)
        return map_tensors(
            lambda made: made if any(made is x for x in overwritten) else wrap(array_in(made).copy()),
            returned,
        )
