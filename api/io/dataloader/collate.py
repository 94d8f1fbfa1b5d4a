"""From a list of samples to one batch, and from its arrays to tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

import oarlock
from oarlock.eager import Tensor

__all__ = ["default_collate_fn"]


def default_collate_fn(batch: Sequence[Any]) -> Any:
    """Stacks each field of the samples along a new first axis. Strings stay a list."""
    first = batch[0]
    if isinstance(first, str | bytes):
        return list(batch)
    if isinstance(first, np.ndarray | Tensor):
        shapes = {tuple(np.shape(sample)) for sample in batch}
        if len(shapes) > 1:
            raise ValueError(f"Samples of the shapes {sorted(shapes)} cannot be stacked; pass a collate_fn")
        return oarlock.stack(list(batch)) if isinstance(first, Tensor) else np.stack(batch)
    if isinstance(first, Number | np.generic):
        return np.array(batch)
    if isinstance(first, Mapping):
        return {key: default_collate_fn([sample[key] for sample in batch]) for key in first}
    if isinstance(first, Sequence):
        if len(lengths := {len(sample) for sample in batch}) > 1:
            raise RuntimeError(f"The samples of a batch have different numbers of fields: {sorted(lengths)}")
        return [default_collate_fn(field) for field in zip(*batch)]
    raise TypeError(
        f"A {type(first).__name__} cannot be batched. Samples may hold tensors, arrays, numbers, strings, "
        "lists and dicts; for anything else, pass a collate_fn"
    )


def _map_arrays(function: Callable[[Any], Any], batch: Any) -> Any:
    if isinstance(batch, np.ndarray | Tensor):
        return function(batch)
    if isinstance(batch, Mapping):
        return {key: _map_arrays(function, value) for key, value in batch.items()}
    if isinstance(batch, list | tuple):
        return [_map_arrays(function, value) for value in batch]
    return batch


def as_arrays(batch: Any) -> Any:
    return _map_arrays(np.asarray, batch)


def as_tensors(batch: Any, place: Any = None) -> Any:
    """Copies, so that a write to a batch never reaches the dataset. Arrays of text or objects stay arrays."""
    return _map_arrays(
        lambda x: (
            x if isinstance(x, np.ndarray) and x.dtype.kind in "OSU" else oarlock.to_tensor(x, place=place)
        ),
        batch,
    )
