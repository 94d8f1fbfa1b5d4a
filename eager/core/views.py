"""Tensors that share memory, and writes in place.

A view and its *root*, the tensor that it was taken from, use the same memory. The tape knows no writes, so they are
functionalized: a write through a view is recorded as `root = scatter(root, ...)`. That leaves the edges of the root's
other views out of date, and each is rebuilt when that view is next used.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from oarlock.runtime.dtypes import DType, complex_dtype, real_dtype
from oarlock.runtime.ir.graph import Location
from oarlock.runtime.ir.symbolic import Shape, require
from oarlock.runtime.ops import complex_parts, movement, strides
from oarlock.runtime.ops.op import Op

from . import eras
from .arrays import Array, array_in
from .dispatch import apply, note_sharing, record_result, wrap
from .gaps import Gaps, gaps_after
from .mode import NeedsEagerRun, has_effects, settings, state
from .origin import user_location
from .partial_writes import Draft, PartialWrite, Steps
from .placement import beside
from .tape import Storage, tick

if TYPE_CHECKING:
    from ..tensor import Tensor
    from .base import TensorBase

SET_VALUE = "set_value"  # the one writer whose old values are kept for the tape


@dataclass(slots=True)
class ViewInfo:
    """The view ops that lead from `root` to a view.

    `root._rebased` is a version of the root's edge. `stamp` is the version that the view last saw, and the view's
    edge is rebuilt when that is stale.
    """

    root: Tensor
    steps: Steps
    stamp: int
    made: int = field(default_factory=tick)

    def refresh(self, tensor: TensorBase) -> None:
        """Rebuilds the edge of the view `tensor` from the root's."""
        self.root = self.root._as_of(self.made)
        if self.stamp == self.root._rebased:
            return
        self.stamp = self.root._rebased
        enabled, state.grad_enabled = state.grad_enabled, True
        try:
            tensor._edge = replay(self.root, self.steps)._edge
        finally:
            state.grad_enabled = enabled


def awaits_use(x: Tensor) -> bool:
    """Whether `x` is a stale view for which the time of its next use matters. Any other is brought up to date.

    That time decides the order of the terms of the root's gradient, if anything else can still use the root.
    """
    info = x._view
    if info is None:
        return False
    info.root = info.root._as_of(info.made)
    if info.stamp == info.root._rebased:
        return False
    if info.root._edge is not None and sys.getrefcount(info.root) > 2:  # `info`, and the argument
        return True
    info.refresh(x)
    return False


def replay(root: Tensor, steps: Steps) -> Tensor:
    for op, attrs in steps:
        root = apply(op, root, **attrs)
    return root


def _on_tape_only(op: Op, /, *operands: Tensor, **attrs: object) -> Tensor:
    """`apply` for a result of the type of its first operand, whose values nothing will read."""
    return record_result(array_in(operands[0]), op, *operands, **attrs)


def scatter(root: Tensor, steps: Steps, new: Tensor, update: Callable[..., Tensor] = apply) -> Tensor:
    """The value of `root` once `new` is written through the view that `steps` lead to."""
    parents = [root]
    for step in steps[:-1]:
        parents.append(replay(parents[-1], (step,)))
    for parent, (op, attrs) in zip(reversed(parents), reversed(steps)):
        if op is movement.window:
            new = update(movement.update, parent, new, **attrs)
        elif op is movement.transpose:
            new = movement.transpose(new, perm=movement.inverse_permutation(attrs["perm"]))
        elif op is movement.reshape:
            new = movement.reshape(new, shape=parent._dims)
        elif op is movement.diagonal:
            shape, window = movement.diagonal_window(parent._dims)
            rows = update(movement.update, movement.reshape(parent, shape=shape), new, window=window)
            new = movement.reshape(rows, shape=parent._dims)
        elif op is complex_parts.real_view:
            new = complex_parts.join(new, complex_parts.imag_view(parent))
        elif op is complex_parts.imag_view:
            new = complex_parts.join(complex_parts.real_view(parent), new)
        elif op is complex_parts.pairs_view:
            new = complex_parts.from_pairs(new)
        elif op is complex_parts.complex_view:
            new = complex_parts.pairs_view(new)
        elif op is strides.strided_view:
            new = strides.written(parent, new, **attrs)
    return new


def fill_part(root: Tensor, steps: Steps, view: Tensor) -> None:
    """Copies the values of `view` into a new, dense `root`. Its windows may overlap, since they agree where they do."""
    whole, part = array_in(root), array_in(replay(root, steps))
    if not part.size:
        return
    if type(part) is np.ndarray and not part.flags.writeable:
        part = np.ndarray(part.shape, part.dtype, whole, part.ctypes.data - whole.ctypes.data, part.strides)
    overwrite(wrap(part), view, "a view", None)


def base_dtype(dtype: DType, steps: Steps) -> DType:
    """That of the tensor from which `steps` lead to a view of this dtype."""
    first = next((op for op, _ in steps if op in complex_parts.VIEWS), None)
    if first is None:
        return dtype
    return real_dtype(dtype) if first is complex_parts.complex_view else complex_dtype(dtype)


@functools.lru_cache(maxsize=4096)
def _known_gaps(op: Op, shape: Shape, gaps: Gaps, *attrs: tuple[str, object]) -> Gaps | None:
    return gaps_after(op, shape, dict(attrs), gaps)


def view(op: Op, x: Tensor, /, **attrs: object) -> Tensor:
    """Applies an op that `shares`, and makes the result use the memory of `x`. It copies if gaps are in the way."""
    tracer = state.tracer
    if tracer is None:
        gaps = _known_gaps(op, x._dims, x._gaps, *attrs.items())
    else:
        gaps = gaps_after(op, x._dims, attrs, tracer.memory.gaps(x))
    if gaps is None:
        out = apply(op, apply(movement.copy, x), **attrs)
        if tracer is not None:
            tracer.memory.copied_for_gaps(out, x, op is movement.reshape)
        return out
    if tracer is not None:
        return tracer.memory.view(x, op, attrs)
    out = apply(op, shareable(x), **attrs)
    out._storage = x._storage
    if gaps:
        out._gaps = gaps
    if state.grad_enabled and op is not movement.detach:
        root, steps = (x, ()) if x._view is None else (x._view.root, x._view.steps)
        out._view = ViewInfo(root, (*steps, (op, attrs)), root._rebased)
    return out


def row(x: Tensor, index: int) -> Tensor | None:
    """`view` for `x[index]`, which datasets do for each sample. Only for a dense CPU tensor off the tape."""
    data = x._data
    if state.tracer is not None or settings.device is not None or type(data) is not np.ndarray:
        return None
    if x._edge is not None or x._view is not None or x._gaps or not data.flags.c_contiguous:
        return None
    if not data.ndim or not 0 <= index < len(data):
        return None
    out = wrap(data[index, ...])
    note_sharing(out, x)
    if state.grad_enabled:
        step = movement.window, {"window": (index, *_whole(data.shape[1:]))}
        out._view = ViewInfo(x, (step,), x._rebased)
    return out


@functools.lru_cache(256)
def _whole(shape: tuple[int, ...]) -> tuple[movement.Span, ...]:
    return tuple(movement.Span(0, size, 1) for size in shape)


def shareable(x: Tensor) -> Tensor:
    """Readies `x` to be viewed. NumPy lays some results out in another order, which reshaping would copy."""
    if not x._gaps and not x._memory("a view").flags.c_contiguous:
        x._data = array_in(x).copy()  # `_storage` stays, since the tape still has to see the earlier writes
    if x._storage is None:
        x._storage = Storage()
    return x


def leaf_written(name: str) -> ValueError:
    return ValueError(
        f"{name}: a leaf tensor that needs a gradient takes no in-place change. "
        "Do it under no_grad(), or work on a clone()."
    )


def _require_fit(target: Tensor, new: Tensor, name: str) -> None:
    def misfit() -> ValueError:
        given, held = (f"{t.dtype.label}{t.shape}" for t in (new, target))
        return ValueError(f"{name}: a result of {given} cannot be written in place into {held}")

    require(target.dtype is new.dtype and target.ndim == new.ndim, misfit)
    for size, due in zip(new._dims, target._dims):
        require(size == due, misfit, standalone=True)


@has_effects
def write(target: Tensor, new: Tensor, name: str, parts: list[PartialWrite] | None = None) -> None:
    """Makes `target` hold `new`, a tensor of the same type, for the operation `name`.

    If there are `parts`, they give the values, and `new` only the place on the tape.
    """
    if target.dtype is not new.dtype or not new._has_shape(target._dims):
        _require_fit(target, new, name)
    new = beside(new, target)
    if state.tracer is not None:
        return state.tracer.memory.write(target, new, name)
    if state.must_be_pure:
        raise NeedsEagerRun
    target._current_edge()  # brings a stale view up to date
    root, steps = (target, ()) if target._view is None else (target._view.root, target._view.steps)
    recorded = state.grad_enabled and (root._edge is not None or new._current_edge() is not None)
    if recorded and root._edge is not None and root._edge.is_leaf:
        raise leaf_written(name)
    edge = scatter(root, steps, _on_tape_only(movement.copy, new), _on_tape_only)._edge if recorded else None
    overwrite_all([(target, parts or new, name)], user_location())
    if recorded:
        root._edge, root._parked, root._rebased = edge, None, root._rebased + 1


@has_effects
def write_changed(targets: Sequence[Tensor], news: Sequence[Tensor], name: str) -> None:
    """`write` for each target whose new value is another tensor."""
    for target, new in zip(targets, news):
        if new is not target:
            write(target, new, name)


def overwrite(target: Tensor, new: Tensor, name: str, location: Location | None) -> None:
    """Changes the values but not the edge, and records the write for the nodes that keep the old values."""
    overwrite_all([(target, new, name)], location)


def _overlaps_itself(x: Tensor, memory: Array) -> bool:
    """On the CPU, any part of windows that overlap is read-only. A GPU's arrays have no such flag."""
    if type(memory) is np.ndarray:
        return not memory.flags.writeable
    return bool(x._gaps) and not strides.are_apart(memory.shape, memory.strides)


def overwrite_all(
    writes: Iterable[tuple[Tensor, Tensor | list[PartialWrite], str]], location: Location | None
) -> None:
    """`overwrite` for each target, its new values or parts, and its writer. A GPU does them all in one launch."""
    on_gpu = []
    for target, new, name in writes:
        storage = target._storage = target._storage or Storage()
        if storage.readers is not None:
            for reader in storage.readers:
                reader.keep_copy(storage)
            storage.readers = None
        memory = target._memory(name)
        if _overlaps_itself(target, memory):
            raise strides.overlap_written()
        if name == SET_VALUE:  # the old values are looked up by address, so a later view must not move them
            eras.keep_values(storage, memory := array_in(shareable(target)))
        if isinstance(new, list):
            for part in new:
                part.write_into(memory)
        elif type(memory) is np.ndarray:
            memory[...] = new._data
        else:
            on_gpu.append((memory, array_in(new)))
        storage.written, storage.writer, storage.location = tick(), name, location
        storage.writes += 1
        if storage.copies is not None:
            storage.release_copies(are_spoiled=name != SET_VALUE)
    if on_gpu:
        from oarlock.runtime.cuda.writes import assign_all  # only a process that uses a GPU loads its kernels

        assign_all(on_gpu)


def in_place(
    function: Callable[..., Tensor], name: str, x: Tensor, /, *args: object, **kwargs: object
) -> Tensor:
    """`x[...] = function(x, *args, **kwargs)`; gives `x`. The gradient sees the values from before the write."""
    before = _snapshot(x) if state.grad_enabled else x
    write(x, function(before, *[before if arg is x else arg for arg in args], **kwargs), name)
    return x


def in_part(
    function: Callable[..., Tensor], name: str, x: Tensor, /, *args: object, **kwargs: object
) -> Tensor:
    """`in_place` for a function that changes rows of `x` by `partial_writes.put`. Only those are written."""
    if not can_draft(x) or any(arg is x for arg in (*args, *kwargs.values())):
        return in_place(function, name, x, *args, **kwargs)
    stand_in, draft = wrap(x._data), Draft()
    stand_in._edge, stand_in._storage = x._current_edge(), draft
    write(x, function(stand_in, *args, **kwargs), name, draft.parts)
    return x


def can_draft(x: Tensor) -> bool:
    is_eager = state.tracer is None and settings.device is None
    return is_eager and type(x._data) is np.ndarray and x._data.flags.carray and not x._gaps


def _snapshot(x: Tensor) -> Tensor:
    if state.tracer is not None:
        return state.tracer.memory.snapshot(x)
    twin = wrap(x._memory("an in-place operation").copy())
    twin._edge = x._current_edge()
    return twin


_HANDLE = ("_data", "_edge", "_storage", "_view", "_gaps")  # what makes a tensor object one view or another


def become(x: Tensor, view_of: Callable[[Tensor], Tensor]) -> Tensor:
    """Turns the object `x` into a view of what it was, as `reshape_` does; gives `x`."""
    if state.tracer is not None:
        state.tracer.memory.become(x, view_of)
        return x
    if state.grad_enabled and x._edge is not None and x._edge.is_leaf:
        raise leaf_written("an in-place change of shape")
    former = wrap(shareable(x)._data)
    for member in (*_HANDLE, "_rebased", "_former"):
        setattr(former, member, getattr(x, member))
    result, edge = view_of(former), x._edge
    for member in _HANDLE:
        setattr(x, member, getattr(result, member))
    x._former, x._rebased = (tick(), former), x._rebased + 1  # the tape and older views go on with `former`
    if edge is not None and edge.is_leaf:
        x._edge = edge
    if x._parked is not None and not x._parked.is_leaf:  # that place on the tape is for the former shape
        x._parked = None
    return x
