"""Message passing and segments."""

from __future__ import annotations

from oarlock import geometric
from oarlock.eager import Tensor

from .operands import Entry, Integers, by_name, sizes


def _rows(out_size: Integers) -> int:
    (count,) = sizes(out_size)
    return count


def _send_u_recv(
    x: Tensor, sources: Tensor, targets: Tensor, out_size: Integers, *, reduce_op: str
) -> Tensor:
    return geometric.send_u_recv(x, sources, targets, reduce_op.lower(), _rows(out_size))


def _send_ue_recv(
    x: Tensor,
    y: Tensor,
    sources: Tensor,
    targets: Tensor,
    out_size: Integers,
    *,
    message_op: str,
    reduce_op: str,
) -> Tensor:
    return geometric.send_ue_recv(
        x, y, sources, targets, message_op.lower(), reduce_op.lower(), _rows(out_size)
    )


def _send_uv(x: Tensor, y: Tensor, sources: Tensor, targets: Tensor, *, message_op: str) -> Tensor:
    return geometric.send_uv(x, y, sources, targets, message_op.lower())


def _segment_pool(x: Tensor, segments: Tensor, *, pooltype: str) -> Tensor:
    return getattr(geometric, f"segment_{pooltype.lower()}")(x, segments)


TABLE: dict[str, Entry] = by_name(_segment_pool, _send_u_recv, _send_ue_recv, _send_uv)
