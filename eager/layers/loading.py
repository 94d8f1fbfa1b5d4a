"""Copies a checkpoint into tensors. Every entry is checked before the first one is written."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oarlock.runtime.dtypes import DType, bfloat16

from ..autograd.switches import no_grad
from ..core.dispatch import from_array
from ..core.mode import eagerly
from ..core.views import write
from ..tensor import Tensor

NAME_TABLE = "StructuredToParameterName@@"  # an entry of `.pdparams` files that holds no tensor


class SavedAs:
    """A hook of `state_dict` that casts the floating-point entries. Its layer loads entries of that dtype too."""

    def __init__(self, dtype: DType) -> None:
        self.dtype, self.is_on = dtype, True

    def __call__(self, entries: dict[str, Tensor]) -> None:
        for key, tensor in entries.items():
            if self.is_on and tensor.dtype.is_floating_point and tensor.dtype is not self.dtype:
                entries[key] = tensor.detach().astype(self.dtype)
                entries[key].name = tensor.name


def entry_as_tensor(key: str, value: Any, target: Tensor, casts: Collection[SavedAs] = ()) -> Tensor:
    """A checkpoint's entry as a tensor with the dtype of `target`, which `casts` may have changed in saving."""
    saved_as = [cast.dtype for cast in casts if target.dtype.is_floating_point]
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        # Paddle's files hold bfloat16 as its bit patterns.
        is_bits = bfloat16 in (target.dtype, *saved_as) and array.dtype == np.uint16
        array = array.view(bfloat16.numpy) if is_bits else array
        with eagerly():  # it is no constant of a static program
            value = from_array(array)
    if not isinstance(value, Tensor):
        raise TypeError(f"the entry {key!r} must be a Tensor or an array, not a {type(value).__name__}")
    if value.dtype in saved_as:
        return value.astype(target.dtype)
    if value.dtype is not target.dtype:
        raise AssertionError(
            f"the entry {key!r} has the dtype {value.dtype.label}, but {target.dtype.label} is expected. "
            "Nothing was loaded."
        )
    return value


@dataclass
class Match:
    """How a checkpoint fits its targets. A misshapen entry is both missing and unexpected, as in Paddle."""

    pairs: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    unexpected: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    misshapen: bool = False

    def load(self) -> None:
        if any(target.block is not None for target, _ in self.pairs):  # a static program's, set in its scope
            for target, value in self.pairs:
                target.set_value(value)
            return
        with no_grad():
            # An entry may itself be one of the targets, so all are read before any is written.
            values = [value.clone() for _, value in self.pairs]
            for (target, _), value in zip(self.pairs, values):
                write(target, value, "set_state_dict")


def match(targets: Mapping[str, Tensor], given: Mapping[str, Any], casts: Collection[SavedAs] = ()) -> Match:
    if not isinstance(given, Mapping):
        raise TypeError(f"a state dict must be a mapping, not a {type(given).__name__}")
    found = Match()
    fitted = {NAME_TABLE}
    for key, target in targets.items():
        if key not in given:
            found.problems.append(f"{key} is not found in the provided dict")
        elif hasattr(given[key], "shape") and list(given[key].shape) != target.shape:
            found.misshapen = True
            found.problems.append(f"{key} has the shape {list(given[key].shape)}, not {target.shape}")
        else:
            found.pairs.append((target, entry_as_tensor(key, given[key], target, casts)))
            fitted.add(key)
            continue
        found.missing.append(key)
    found.unexpected = [key for key in given if key not in fitted]
    found.problems += [f"{key} is not expected" for key in found.unexpected if key not in targets]
    return found
