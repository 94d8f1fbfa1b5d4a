"""From a list of samples to one batch, and from its arrays to tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

import oarlock
from oarlock.eager import Tensor
from oarlock.eager.core.dispatch import wrap
from oarlock.eager.core.mode import settings, state
from oarlock.runtime.devices import CPU
from oarlock.runtime.dtypes import FROM_NUMPY
from oarlock.runtime.memory import allocator

__all__ = ["default_collate_fn"]


def default_collate_fn(batch: Sequence[Any]) -> Any:
    """Stacks each field of the samples along a new first axis. Strings stay a list."""
    first = batch[0]
    if isinstance(first, str | bytes):
        return list(batch)
    if isinstance(first, np.ndarray | Tensor):
        return _stacked(batch)
    if isinstance(first, Number | np.generic):
        return np.array(batch)
    if isinstance(first, Mapping):
        return {key: default_collate_fn([sample[key] for sample in batch]) for key in first}
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, batch))) > 1:
            raise RuntimeError(f"The samples of a batch have different numbers of fields: {sorted(lengths)}")
        return [default_collate_fn(field) for field in zip(*batch)]
    raise TypeError(
        f"A {type(first).__name__} cannot be batched. Samples may hold tensors, arrays, numbers, strings, "
        "lists and dicts; for anything else, pass a collate_fn"
    )


def _stacked(samples: Sequence[Any]) -> np.ndarray | Tensor:
    is_tensor = isinstance(samples[0], Tensor)
    if state.tracer is None and settings.device is None:
        arrays = [_values_of(sample) for sample in samples] if is_tensor else samples
        forms = {(x.shape, x.dtype) if type(x) is np.ndarray else None for x in arrays}
        if len(forms) == 1 and (form := forms.pop()) and form[1] in FROM_NUMPY:
            batch = allocator((len(arrays), *form[0]), form[1])()
            batch[...] = arrays
            return wrap(batch) if is_tensor else batch
    if len(shapes := {tuple(np.shape(sample)) for sample in samples}) > 1:
        raise ValueError(f"Samples of the shapes {sorted(shapes)} cannot be stacked; pass a collate_fn")
    return oarlock.stack(list(samples)) if is_tensor else np.stack(samples)


def _values_of(sample: object) -> object:
    """The array of a tensor that needs no gradient."""
    return sample._data if isinstance(sample, Tensor) and sample._current_edge() is None else None


def _map_arrays(function: Callable[[Any], Any], batch: Any) -> Any:
    if isinstance(batch, (np.ndarray, Tensor)):
        return function(batch)
    if isinstance(batch, (list, tuple)):
        return [_map_arrays(function, value) for value in batch]
    if isinstance(batch, Mapping):
        return {key: _map_arrays(function, value) for key, value in batch.items()}
    return batch


def as_arrays(batch: Any, is_fresh: bool) -> Any:
    """Each array has memory of its own. Those of a batch that `is_fresh` have that already."""
    if is_fresh:
        return _map_arrays(lambda x: x._array("a batch") if isinstance(x, Tensor) else x, batch)
    return _map_arrays(lambda x: np.array(x, order="C"), batch)


def arrays_in(batch: Any) -> list[np.ndarray]:
    """Those that `as_arrays` has given. It does not look inside the user's own objects."""
    arrays: list[np.ndarray] = []
    _map_arrays(arrays.append, batch)
    return arrays


def as_tensors(batch: Any, place: Any, is_fresh: bool) -> Any:
    """Copies, so that a write to a batch never reaches the dataset. One that `is_fresh` needs no copy."""
    if is_fresh and state.tracer is None and settings.device is None and (place is None or place is CPU):
        return _map_arrays(_adopted, batch)
    return _map_arrays(lambda x: _copied(x, place), batch)


def _copied(x: np.ndarray | Tensor, place: Any) -> np.ndarray | Tensor:
    """Arrays of text or objects stay arrays."""
    return x if isinstance(x, np.ndarray) and x.dtype.kind in "OSU" else oarlock.to_tensor(x, place=place)


def _adopted(x: np.ndarray | Tensor) -> np.ndarray | Tensor:
    if type(x) is np.ndarray and x.dtype in FROM_NUMPY and x.flags.carray:
        return wrap(x)
    return x if isinstance(x, Tensor) and x.stop_gradient else _copied(x, None)
