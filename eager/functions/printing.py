"""Tensors as text."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core.base import TensorBase

__all__ = ["set_printoptions"]

_INDENT = " " * len("Tensor(")
_options: dict[str, Any] = {
    "precision": 8,
    "threshold": 1000,
    "edgeitems": 3,
    "sci_mode": None,
    "linewidth": 80,
}


def set_printoptions(
    precision: int | None = None,
    threshold: int | None = None,
    edgeitems: int | None = None,
    sci_mode: bool | None = None,
    linewidth: int | None = None,
) -> None:
    """Chooses how tensors print. Beyond `threshold` elements, only `edgeitems` at each end are shown."""
    given = dict(zip(_options, (precision, threshold, edgeitems, sci_mode, linewidth)))
    given = {key: value for key, value in given.items() if value is not None}
    for key, value in given.items():
        kind = bool if key == "sci_mode" else int
        if not isinstance(value, kind):
            raise TypeError(f"set_printoptions: {key} must be of the type {kind.__name__}, not {value!r}")
        if value < 0:
            raise ValueError(f"set_printoptions: {key} must not be negative, but is {value}")
    _options.update(given)


def describe(x: TensorBase) -> str:
    array, precision = x._array("printing a tensor"), _options["precision"]
    scientific: Any = {"float_kind": lambda value: f"{value:.{precision}e}"} if _options["sci_mode"] else {}
    values = np.array2string(
        array.astype(np.float32) if x.dtype.label == "bfloat16" else array,
        _options["linewidth"],
        precision,
        suppress_small=_options["sci_mode"] is False,
        separator=", ",
        prefix=_INDENT,
        formatter=scientific,
        threshold=_options["threshold"],
        edgeitems=_options["edgeitems"],
    )
    return (
        f"Tensor(shape={x.shape}, dtype={x.dtype.label}, place={x.place}, "
        f"stop_gradient={x.stop_gradient},\n{_INDENT}{values})"
    )
