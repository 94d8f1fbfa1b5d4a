"""Datasets: the two protocols, and ways to combine and split them."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any, Generic, TypeVar

import oarlock

from .checks import expect

T = TypeVar("T")


class Dataset(Generic[T]):
    """Samples by index. A subclass defines `__getitem__` and `__len__`."""

    def __getitem__(self, idx: int) -> T:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} does not define __len__")


class Unsized(TypeError, ValueError, RuntimeError):
    """A stream has no length. `list()` gets past only a TypeError; Paddle raises the other two."""


class IterableDataset(Dataset[T]):
    """A stream of samples. A subclass defines `__iter__`, which runs once in each worker of a loader."""

    def __iter__(self) -> Iterator[T]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")

    def __getitem__(self, idx: int) -> T:
        raise RuntimeError(f"{type(self).__name__} is an IterableDataset, and cannot be indexed")

    def __len__(self) -> int:
        raise Unsized(f"{type(self).__name__} is an IterableDataset, and has no length")


class TensorDataset(Dataset[Any]):
    """Sample `i` is the tuple of row `i` of each tensor."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        rows = [len(tensor) for tensor in tensors]
        expect(len(set(rows)) == 1, f"TensorDataset takes tensors with equally many rows, not {rows}")
        self.tensors = tensors

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


def _members(owner: object, datasets: Iterable[Any], streams: bool) -> list[Any]:
    name, members = type(owner).__name__, list(datasets)
    expect(members, f"{name} needs at least one dataset")
    for member in members:
        expect(
            isinstance(member, IterableDataset) == streams,
            f"{name} takes {'only' if streams else 'no'} IterableDatasets, but got a {type(member).__name__}",
        )
    return members


class ComposeDataset(Dataset[Any]):
    """Datasets side by side: sample `i` holds the fields of sample `i` of each."""

    def __init__(self, datasets: Iterable[Dataset[Any]]) -> None:
        self.datasets = _members(self, datasets, streams=False)
        lengths = [len(dataset) for dataset in self.datasets]
        expect(len(set(lengths)) == 1, f"ComposeDataset takes datasets of one length, not {lengths}")

    def __getitem__(self, idx: int) -> tuple[Any, ...]:
        fields: list[Any] = []
        for dataset in self.datasets:
            sample = dataset[idx]
            fields += sample if isinstance(sample, list | tuple) else [sample]
        return tuple(fields)

    def __len__(self) -> int:
        return len(self.datasets[0])


class ConcatDataset(Dataset[T]):
    """Indexed datasets, one after another."""

    def __init__(self, datasets: Iterable[Dataset[T]]) -> None:
        self.datasets = _members(self, datasets, streams=False)
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, idx: int) -> T:
        if not -len(self) <= idx < len(self):
            error = ValueError if idx < 0 else IndexError
            raise error(f"The index {idx} is outside a ConcatDataset of {len(self)} samples")
        idx %= len(self)
        part = bisect.bisect_right(self.cumulative_sizes, idx)
        return self.datasets[part][idx - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[T]):
    """Streams, one after another."""

    def __init__(self, datasets: Iterable[IterableDataset[T]]) -> None:
        self.datasets = _members(self, datasets, streams=True)

    def __iter__(self) -> Iterator[T]:
        return itertools.chain.from_iterable(self.datasets)


class Subset(Dataset[T]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[T], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, idx: int) -> T:
        return self.dataset[self.indices[idx]]

    def __len__(self) -> int:
        return len(self.indices)


def random_split(dataset: Dataset[T], lengths: Sequence[Any], generator: None = None) -> list[Subset[T]]:
    """Disjoint random subsets. `lengths` are counts that add up to the whole, or fractions of it."""
    if generator is not None:
        raise NotImplementedError("random_split does not support `generator`; call seed() instead")
    total, counts = len(dataset), list(lengths)
    if math.isclose(sum(counts), 1) and min(counts) >= 0:
        counts = [math.floor(total * fraction) for fraction in counts]
        for extra in range(total - sum(counts)):
            counts[extra % len(counts)] += 1
    if sum(counts) != total or not all(isinstance(count, Integral) and int(count) >= 0 for count in counts):
        raise ValueError(f"random_split: the lengths {list(lengths)} do not divide up {total} samples")
    order = oarlock.randperm(total).tolist() if total else []
    return [Subset(dataset, order[end - n : end]) for n, end in zip(counts, itertools.accumulate(counts))]
