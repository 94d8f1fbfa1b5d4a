"""Batches of datasets that are rows of arrays, by one gather for each field.

The result is what `default_collate_fn` makes of the samples. Where that is not certain it is None, and the samples
are read one by one, which also gives the dataset's own error for a bad index. Nothing is kept between batches.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import oarlock
from oarlock.eager import Tensor
from oarlock.runtime.dtypes import FROM_NUMPY
from oarlock.runtime.memory import POOLED_BYTES, allocator

from .dataset import ComposeDataset, ConcatDataset, Subset, TensorDataset

Field = np.ndarray | Tensor  # a tensor only on a GPU

_INDICES = frozenset({int, np.int64, np.int32})


def gathered(dataset: Any, indices: list[Any]) -> list[Field] | None:
    """The fields of the batch at `indices`, each in memory of its own."""
    gather = _GATHERS.get(getattr(type(dataset), "__getitem__", None))
    if gather is None or not indices or not _INDICES.issuperset(map(type, indices)):
        return None
    try:
        return gather(dataset, indices)
    except (IndexError, OverflowError):
        return None


def _rows(array: np.ndarray, index: np.ndarray) -> np.ndarray:
    if not (array.flags.c_contiguous and array.flags.aligned):  # `take` would first copy all of it
        return np.ascontiguousarray(array[index])
    if array.nbytes * len(index) < POOLED_BYTES * len(array):
        return array.take(index, 0)
    if index.min() < -len(array) or index.max() >= len(array):  # for `take` to check, it would copy twice
        raise IndexError
    return array.take(index, 0, allocator((len(index), *array.shape[1:]), array.dtype)(), "wrap")


def _of_tensors(dataset: TensorDataset, indices: list[int]) -> list[Field] | None:
    index, fields = np.array(indices, np.int64), list[Field]()
    for source in dataset.tensors:
        data = source._data if isinstance(source, Tensor) else source
        if type(data) in (np.ndarray, np.memmap) and data.dtype in FROM_NUMPY:
            fields.append(_rows(np.asarray(data), index))
        elif isinstance(source, Tensor):
            fields.append(source.detach()[oarlock.to_tensor(index, place=source.place)])
        else:
            return None
    return fields


def _of_subset(dataset: Subset[Any], indices: list[int]) -> list[Field] | None:
    chosen = dataset.indices
    if type(chosen) not in (list, tuple, range, np.ndarray):
        return None
    return gathered(dataset.dataset, [chosen[at] for at in indices])


def _side_by_side(dataset: ComposeDataset, indices: list[int]) -> list[Field] | None:
    fields: list[Field] = []
    for member in dataset.datasets:
        if (part := gathered(member, indices)) is None:
            return None
        fields += part
    return fields


def _one_after_another(dataset: ConcatDataset[Any], indices: list[int]) -> list[Field] | None:
    ends, index = dataset.cumulative_sizes, np.array(indices, np.int64)
    if index.min() < 0 or len(ends) > len(indices):  # with more members than samples, it would gain nothing
        return None
    owners, fields = np.searchsorted(ends, index, "right"), list[Any]()
    for owner in set(owners.tolist()):
        mine = owners == owner
        found = gathered(dataset.datasets[owner], (index[mine] - (ends[owner - 1] if owner else 0)).tolist())
        part = [rows for rows in found or () if isinstance(rows, np.ndarray)]
        if found is None or len(part) < len(found):
            return None
        fields = fields or [allocator((len(index), *rows.shape[1:]), rows.dtype)() for rows in part]
        if [(x.shape[1:], x.dtype) for x in fields] != [(x.shape[1:], x.dtype) for x in part]:
            return None
        for field, rows in zip(fields, part):
            field[mine] = rows
    return fields


# By method and not by class, so that a subclass is gathered unless it has its own way to read a sample.
_GATHERS: dict[object, Callable[[Any, list[int]], list[Field] | None]] = {
    TensorDataset.__getitem__: _of_tensors,
    Subset.__getitem__: _of_subset,
    ComposeDataset.__getitem__: _side_by_side,
    ConcatDataset.__getitem__: _one_after_another,
}
