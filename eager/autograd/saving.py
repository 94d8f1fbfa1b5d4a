"""`saved_tensors_hooks`: the user's own way to store what the tape keeps, such as smaller or on another device."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..core.arrays import array_in, type_of
from ..core.base import TensorBase
from ..core.dispatch import wrap
from ..core.mode import state
from ..core.placement import require_beside
from ..core.tape import Packed, Storage

if TYPE_CHECKING:
    from ..tensor import Tensor


def _off_the_tape(hook: Callable[[Any], Any], argument: object) -> Any:
    outer = state.grad_enabled, state.packer
    state.grad_enabled, state.packer = False, None
    try:
        return hook(argument)
    finally:
        state.grad_enabled, state.packer = outer


class saved_tensors_hooks:
    """A context in which the tape stores `pack_hook(tensor)` in the place of each tensor that a gradient needs.

    The backward pass gets the tensor back from `unpack_hook`. A graph keeps values in its own way, so inside the
    context a `to_static` function runs eagerly.
    """

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook
        self._outer: tuple[Callable[[Tensor], Packed] | None, ...] = ()

    def __enter__(self) -> None:
        if state.tracer is not None:
            state.tracer.refuse("saved_tensors_hooks cannot be used inside a graph")
        self._outer, state.packer = (*self._outer, state.packer), self._pack

    def __exit__(self, *_: object) -> None:
        state.packer, self._outer = self._outer[-1], self._outer[:-1]

    def _pack(self, x: Tensor) -> Packed:
        kind, place = type_of(array_in(x)), x.place
        # A 0-d tensor is copied, since `scalar` shares one among all the uses of a number.
        given = wrap(array_in(x) if kind.rank else array_in(x).copy())
        storage = given._storage = x._storage = x._storage or Storage()
        given._gaps = x._gaps
        stored = _off_the_tape(self.pack_hook, given)

        def unpack() -> Tensor:
            found = _off_the_tape(self.unpack_hook, stored)
            if not isinstance(found, TensorBase) or (found.dtype, found._dims) != (kind.dtype, kind.shape):
                raise ValueError(f"unpack_hook must return a tensor of {kind}, not {found!r}")
            values = wrap(array_in(require_beside("the tensor that unpack_hook returned", found, place)))  # type: ignore[arg-type]
            if found._storage is storage:  # the hooks made no copy, so a write since then has to be noticed
                values._storage = storage
            return values

        return Packed(unpack)
