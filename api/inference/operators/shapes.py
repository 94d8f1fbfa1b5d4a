"""Ops that reshape, join, split and pad."""

from __future__ import annotations

import oarlock as paddle
from oarlock.eager import Tensor
from oarlock.eager.functions.structure.arguments import axis_of
from oarlock.jit.formats.pir.program import Declared
from oarlock.nn import functional as F

from .operands import Entry, Integers, axes_or_all, by_name, number, same_names, sizes


def _squeeze(x: Tensor, axis: Integers, *, declared: Declared) -> Tensor:
    """Whether an open size is 1 shows only in the rank that Paddle has declared."""
    dims = x._dims
    named = {axis_of(at, x.ndim or 1, "squeeze") for at in sizes(axis)} or set(range(x.ndim))
    ones = {at for at, size in enumerate(dims) if at in named and type(size) is int and size == 1}
    unknown = {at for at, size in enumerate(dims) if at in named and type(size) is not int}
    missing = x.ndim - len(ones) - len(declared.shape)
    if missing > 0 and missing != len(unknown):
        raise ValueError(f"it cannot be told which axes of {x.shape} go to leave {list(declared.shape)}")
    dropped = ones | unknown if missing > 0 else ones
    return x.reshape([size for at, size in enumerate(dims) if at not in dropped])


def _require_count(count: int, declared: list[Declared]) -> None:
    if count != len(declared):
        raise ValueError(f"it gives {count} tensors, where {len(declared)} are declared")


def _split_with_num(x: Tensor, axis: Tensor, *, num: int, declared: list[Declared]) -> list[Tensor]:
    _require_count(num, declared)
    return paddle.split(x, num, axis)


def _unstack(x: Tensor, *, axis: int, num: int = 0, declared: list[Declared]) -> list[Tensor]:
    _require_count(num or len(declared), declared)
    return paddle.unstack(x, axis, len(declared))


def _expand_as(x: Tensor, y: Tensor | None, *, target_shape: list[int]) -> Tensor:
    return x.expand(target_shape) if y is None else x.expand_as(y)


def _pad(x: Tensor, pad_value: Tensor | float, *, paddings: list[int]) -> Tensor:
    if len(paddings) != 2 * x.ndim:
        raise ValueError(f"{paddings} is not a pair for each axis of {x.shape}")
    return F.pad(x, paddings, value=number(pad_value))


def _pad3d(x: Tensor, paddings: Integers, *, mode: str, pad_value: float, data_format: str) -> Tensor:
    return F.pad(x, sizes(paddings, 6), mode, pad_value, data_format)


def _repeat_interleave(x: Tensor, repeats: Tensor | int, *, axis: int, output_size: int = -1) -> Tensor:
    return paddle.repeat_interleave(x, repeats, axis, output_size=None if output_size < 0 else output_size)


def _fill_diagonal(x: Tensor, *, value: float, offset: int, wrap: bool) -> Tensor:
    return x.fill_diagonal_(value, offset, wrap)


TABLE: dict[str, Entry] = {
    **same_names(
        paddle,
        """broadcast_tensors concat crop diag diag_embed diagonal flatten flip meshgrid split stack tile
        trace transpose tril triu unsqueeze""",
    ),
    **by_name(
        _expand_as, _fill_diagonal, _pad, _pad3d, _repeat_interleave, _split_with_num, _squeeze, _unstack
    ),
    "builtin.combine": lambda *parts: list(parts),
    "builtin.slice": lambda parts, *, index: parts[index],
    "builtin.split": lambda parts: tuple(parts),
    "expand": lambda x, shape, *, declared: x.expand(sizes(shape, len(declared.shape))),
    "legacy_reshape": lambda x, shape: x.reshape(sizes(shape)),
    "repeat_interleave_with_tensor_index": _repeat_interleave,
    "reshape": lambda x, shape, *, declared: x.reshape(sizes(shape, len(declared.shape))),
    "reverse": paddle.flip,
    "roll": lambda x, shifts, *, axis: paddle.roll(x, sizes(shifts), axes_or_all(axis)),
    "unbind": _unstack,
    "view_shape": lambda x, *, dims: x.reshape(dims),
}
