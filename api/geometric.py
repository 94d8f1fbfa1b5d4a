"""Message passing on graphs. The first axis counts nodes or edges, and a row that receives nothing is 0."""

from __future__ import annotations

import operator
from collections.abc import Callable

from oarlock.eager import Tensor
from oarlock.eager.functions.creation import ones_like, zeros
from oarlock.eager.functions.creation.arguments import as_size, as_tensor_argument
from oarlock.eager.functions.structure import concat, index_add, index_select, put_along_axis
from oarlock.nn.functional.layouts import along, in_dtype, require_rank, reshaped
from oarlock.nn.functional.vectors import as_int64, at_most
from oarlock.runtime.dtypes import float32
from oarlock.runtime.ir.symbolic import Int, select
from oarlock.runtime.roles import Role

__all__ = [
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_sum",
    "send_u_recv",
    "send_ue_recv",
    "send_uv",
]
__role__ = Role.PUBLIC_FUNCTIONS

_MESSAGES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
}


def _index(name: str, role: str, index: Tensor) -> Tensor:
    if not as_tensor_argument(name, index).dtype.is_integer:
        raise TypeError(f"{name}: {role} must hold integers, not {index.dtype.label}")
    if index.ndim != 1 and index.shape[1:] != [1]:
        raise ValueError(f"{name}: {role} must have the shape [n] or [n, 1], not {index.shape}")
    return as_int64(index.flatten())


def _sent(name: str, x: Tensor, role: str, index: Tensor) -> Tensor:
    require_rank(name, x, 1)
    return index_select(x, at_most(f"{name}: {role}", _index(name, role, index), x._dims[0] - 1))


def _received(name: str, rows: Tensor, role: str, index: Tensor, count: Int, how: str) -> Tensor:
    """`count` rows, each the reduction of the `rows` whose index is its number."""
    if how not in ("sum", "mean", "max", "min"):
        raise ValueError(f"{name}: reduce_op must be sum, mean, max or min, not {how!r}")
    require_rank(name, rows, 1)
    index = at_most(f"{name}: {role}", _index(name, role, index), count - 1)
    if index._dims[0] != rows._dims[0]:
        raise ValueError(f"{name}: {role} has {index._dims[0]} entries for {rows._dims[0]} rows")
    data = in_dtype(rows, float32) if rows.dtype.is_half else rows
    blank = zeros([count, *rows._dims[1:]], data.dtype, device=rows.place)
    if how in ("max", "min"):
        places = reshaped(index, *along(0, index._dims[0], rows.ndim)).expand_as(rows)
        out = put_along_axis(blank, places, data, 0, f"a{how}", include_self=False, broadcast=False)
        return in_dtype(out, rows.dtype)
    out = index_add(blank, index, 0, data)
    if how == "mean":
        sizes = index_add(zeros([count], "int64", device=rows.place), index, 0, ones_like(index))
        sizes = reshaped(sizes.clip(min=1).astype(out.dtype), *along(0, count, rows.ndim))
        out = out / sizes if out.dtype.differentiable else out.abs() // sizes * out.sign()
    return in_dtype(out, rows.dtype)


def _segments(how: str, data: Tensor, segment_ids: Tensor) -> Tensor:
    name = f"segment_{how}"
    ids = _index(name, "segment_ids", segment_ids)
    count = concat([ids + 1, zeros([1], "int64", device=ids.place)]).max()._number(name)
    return _received(name, data, "segment_ids", ids, count, how)


def segment_sum(data: Tensor, segment_ids: Tensor, name: str | None = None) -> Tensor:
    """The sum of the rows with each id, from 0 to the greatest. The ids may come in any order."""
    return _segments("sum", data, segment_ids)


def segment_mean(data: Tensor, segment_ids: Tensor, name: str | None = None) -> Tensor:
    """The mean of the rows with each id. That of integers is rounded towards 0."""
    return _segments("mean", data, segment_ids)


def segment_max(data: Tensor, segment_ids: Tensor, name: str | None = None) -> Tensor:
    """The maximum of the rows with each id."""
    return _segments("max", data, segment_ids)


def segment_min(data: Tensor, segment_ids: Tensor, name: str | None = None) -> Tensor:
    """The minimum of the rows with each id."""
    return _segments("min", data, segment_ids)


def _node_count(name: str, x: Tensor, out_size: int | Tensor | None) -> Int:
    wanted = 0 if out_size is None else as_size(name, out_size)
    return select(wanted > 0, wanted, x._dims[0])


def _messages(name: str, first: Tensor, second: Tensor, message_op: str) -> Tensor:
    """The axes after the first broadcast, and there is at least one of them."""
    if message_op not in _MESSAGES:
        raise ValueError(f"{name}: message_op must be one of {', '.join(_MESSAGES)}, not {message_op!r}")
    require_rank(name, second, 1)
    if first._dims[0] != second._dims[0]:
        raise ValueError(
            f"{name}: there are {first._dims[0]} edges, but {second._dims[0]} rows to go with them"
        )
    rank = max(first.ndim, second.ndim, 2)
    first, second = (reshaped(x, x._dims[0], *[1] * (rank - x.ndim), *x._dims[1:]) for x in (first, second))
    return _MESSAGES[message_op](first, second + 1e-12 if message_op == "div" else second)


def send_u_recv(
    x: Tensor,
    src_index: Tensor,
    dst_index: Tensor,
    reduce_op: str = "sum",
    out_size: int | Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Sends each edge's source row to its destination, which takes their "sum", "mean", "max" or "min".

    The result has as many rows as `x`, unless `out_size` is positive.
    """
    rows = _sent("send_u_recv", x, "src_index", src_index)
    return _received(
        "send_u_recv", rows, "dst_index", dst_index, _node_count("send_u_recv", x, out_size), reduce_op
    )


def send_ue_recv(
    x: Tensor,
    y: Tensor,
    src_index: Tensor,
    dst_index: Tensor,
    message_op: str = "add",
    reduce_op: str = "sum",
    out_size: int | Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`send_u_recv`, where each source row is first combined with its edge's row of `y`, as in `send_uv`."""
    rows = _messages("send_ue_recv", _sent("send_ue_recv", x, "src_index", src_index), y, message_op)
    return _received(
        "send_ue_recv", rows, "dst_index", dst_index, _node_count("send_ue_recv", x, out_size), reduce_op
    )


def send_uv(
    x: Tensor,
    y: Tensor,
    src_index: Tensor,
    dst_index: Tensor,
    message_op: str = "add",
    name: str | None = None,
) -> Tensor:
    """For each edge, its source's row of `x` and its destination's of `y`, combined by "add", "sub", "mul" or "div".

    As in Paddle, 1e-12 is added to a divisor.
    """
    ends = _sent("send_uv", x, "src_index", src_index), _sent("send_uv", y, "dst_index", dst_index)
    return _messages("send_uv", *ends, message_op)
