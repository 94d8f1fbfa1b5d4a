"""The older form of some `_C_ops`: the tensors, and then the name and the value of each attribute in turn."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock import _C_ops
from oarlock.eager import Tensor
from oarlock.runtime.roles import Role
from oarlock.vision import ops as _ops

__role__ = Role.PUBLIC_FUNCTIONS


def _keywords(name: str, attrs: Sequence[Any]) -> dict[str, Any]:
    if len(attrs) % 2 or not all(isinstance(key, str) for key in attrs[::2]):
        raise TypeError(f"{name} takes the name and the value of each attribute in turn, not {attrs}")
    return {key.replace("_topN", "_top_n"): value for key, value in zip(attrs[::2], attrs[1::2])}


def _older(function: Callable[..., Any], tensors: int, **defaults: object) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        return function(*args[:tensors], **defaults | _keywords(function.__name__, args[tensors:]))

    return call


anchor_generator = _older(_C_ops.anchor_generator, 1)
argsort = _older(_C_ops.argsort, 1)
box_coder = _older(_C_ops.box_coder, 3)
generate_proposals_v2 = _older(_ops.generate_proposals, 5, pixel_offset=True, return_rois_num=True)
matrix_nms = _older(_C_ops.matrix_nms, 2)
multiclass_nms3 = _older(_C_ops.multiclass_nms3, 3)


def distribute_fpn_proposals(
    fpn_rois: Tensor, rois_num: Tensor | None, levels: int, counts: int, *attrs: Any
) -> tuple[list[Tensor], Tensor, list[Tensor] | None]:
    """`levels` and `counts` are the lengths of the two lists among the results."""
    options: dict[str, Any] = {"pixel_offset": True} | _keywords("distribute_fpn_proposals", attrs)
    results = _ops.distribute_fpn_proposals(fpn_rois, rois_num=rois_num, **options)
    if levels != len(results[0]) or counts not in (0, levels):
        raise ValueError(
            f"distribute_fpn_proposals gives {len(results[0])} levels, not {levels} and {counts}"
        )
    return results
