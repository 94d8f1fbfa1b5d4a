"""Looking rows up by id, and masks made from lengths."""

from __future__ import annotations

from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.autograd.switches import no_grad
from oarlock.eager.core.autocast import autocasts
from oarlock.eager.core.dispatch import apply, scalar
from oarlock.eager.core.views import write
from oarlock.eager.functions.creation.arguments import as_size, as_tensor_argument
from oarlock.eager.functions.structure.arguments import flexible
from oarlock.runtime.dtypes import DTypeLike, as_dtype, int64
from oarlock.runtime.ir.symbolic import Size, select
from oarlock.runtime.ops import reductions
from oarlock.runtime.ops.arithmetic import cast, keep_where, less, not_equal, where
from oarlock.runtime.ops.indexed import put, take
from oarlock.runtime.ops.losses import within
from oarlock.runtime.ops.movement import reshape
from oarlock.runtime.ops.sources import full, iota

from .layouts import in_dtype, widened


def padding_row(name: str, padding_idx: Any, rows: Size) -> Size:
    index = as_size(name, padding_idx)
    if not (index >= -rows) & (index < rows):
        raise ValueError(f"{name}: padding_idx must lie in [{-rows}, {rows}), not {index}")
    return select(index < 0, index + rows, index)


def _column(x: Tensor) -> Tensor:
    return reshape(x, shape=(*x._dims, 1))


def _limit_rows(weight: Tensor, ids: Tensor, max_norm: float, norm_type: float) -> None:
    with no_grad():
        rows = widened("embedding", take(weight, ids, axis=0))
        norms = rows.norm(norm_type, axis=-1, keepdim=True)
        rows = where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
        write(weight, put(weight, ids, in_dtype(rows, weight.dtype), axis=0, add=False), "embedding")


def _damped_by_frequency(rows: Tensor, ids: Tensor, count: Size) -> Tensor:
    """The same values, with each row's gradient divided by how often its id occurs."""
    ones = apply(full, shape=ids._dims, value=1, dtype=int64)
    counts = put(apply(full, shape=(count,), value=0, dtype=int64), ids, ones, axis=0, add=True)
    fixed = rows.detach()
    moving = keep_where(rows.isfinite(), fixed - rows)  # zero, with the gradient of `-rows`
    return fixed - moving / _column(cast(take(counts, ids, axis=0), dtype=rows.dtype))


@autocasts("embedding", only_result=True)
@flexible
def embedding(
    x: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    sparse: bool = False,
    scale_grad_by_freq: bool = False,
    name: str | None = None,
) -> Tensor:
    """The rows of `weight` at the ids in `x`. The row `padding_idx` reads as zeros and gets no gradient.

    `max_norm` first shrinks the rows that are read, in place. With `sparse` the gradient has the same values,
    and is stored as a dense tensor. An id outside the table, a negative one too, is an error.
    """
    if not as_tensor_argument("embedding", x).dtype.is_integer:
        raise TypeError(f"embedding: the ids must be integers, not {x.dtype.label}{x.shape}")
    if as_tensor_argument("embedding", weight).ndim != 2:
        raise ValueError(f"embedding: weight must be a matrix, not of the shape {weight.shape}")
    count = weight._dims[0]
    ids = within(in_dtype(x, int64), scalar(0, int64), scalar(count - 1, int64), what="embedding: the ids")
    if max_norm is not None:
        _limit_rows(weight, ids, max_norm, norm_type)
    rows = take(weight, ids, axis=0)
    if scale_grad_by_freq:
        rows = _damped_by_frequency(rows, ids, count)
    if padding_idx is None:
        return rows
    padding = scalar(padding_row("embedding", padding_idx, count), int64)
    return keep_where(_column(not_equal(ids, padding)), rows)


def sequence_mask(
    x: Tensor, maxlen: int | Tensor | None = None, dtype: DTypeLike = "int64", name: str | None = None
) -> Tensor:
    """For each length in `x`, a row of `maxlen` entries with ones at the positions below that length."""
    is_fractional = as_tensor_argument("sequence_mask", x).dtype.is_floating_point
    lengths = in_dtype(x.ceil() if is_fractional else x, int64)
    if maxlen is None:
        maxlen = reductions.max(in_dtype(x, int64), axes=(0, x.ndim), keep=False)
    steps = apply(iota, shape=(as_size("sequence_mask", maxlen),))
    return in_dtype(less(steps, _column(lengths)), as_dtype(dtype))
