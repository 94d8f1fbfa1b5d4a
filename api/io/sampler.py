"""Samplers choose the order of indices. Each draws from the generator that Paddle's does, NumPy's or ours."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

import oarlock
from oarlock.runtime.mpi.placement import job_rank, job_size

from .checks import expect, is_count
from .dataset import IterableDataset

T = TypeVar("T")


class Sampler(Generic[T]):
    """An order of indices into `data_source`. A subclass defines `__iter__`, and `__len__` if it can."""

    def __init__(self, data_source: Any = None) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[T]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")


class SequenceSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Any) -> None:
        super().__init__(data_source)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.data_source)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """`num_samples` indices from `numpy.random`, or the next ones of the iterator `generator`."""

    def __init__(
        self,
        data_source: Any,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Iterator[int] | None = None,
    ) -> None:
        super().__init__(data_source)
        self.replacement, self._num_samples, self.generator = replacement, num_samples, generator
        if not isinstance(replacement, bool):
            raise TypeError(f"RandomSampler: replacement must be a bool, not {replacement!r}")
        if not is_count(self.num_samples):
            raise ValueError(f"RandomSampler needs a positive number of samples, not {self.num_samples!r}")
        if not replacement and self.num_samples > len(data_source):
            raise ValueError(
                f"RandomSampler cannot draw {num_samples} of {len(data_source)} samples without replacement"
            )

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        if self.generator is not None:
            yield from itertools.islice(self.generator, self.num_samples)
        else:
            yield from np.random.choice(len(self.data_source), self.num_samples, self.replacement).tolist()

    def __len__(self) -> int:
        return self.num_samples


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices from `numpy.random`, with chances in proportion to `weights`."""

    def __init__(self, weights: Any, num_samples: int, replacement: bool = True) -> None:
        if not is_count(num_samples):
            raise ValueError(f"WeightedRandomSampler: num_samples must be positive, not {num_samples!r}")
        if not isinstance(replacement, bool):
            raise ValueError(f"WeightedRandomSampler: replacement must be a bool, not {replacement!r}")
        self.weights, self.num_samples, self.replacement = weights, num_samples, replacement

    def __iter__(self) -> Iterator[int]:
        weights, name = np.asarray(self.weights, np.float64), "WeightedRandomSampler"
        expect(weights.ndim == 1, f"{name}: weights must be 1-d, not of the shape {list(weights.shape)}")
        expect((np.isfinite(weights) & (weights >= 0)).all(), f"{name}: a weight is negative or not finite")
        needed, positive = 1 if self.replacement else self.num_samples, np.count_nonzero(weights)
        expect(positive >= needed, f"{name} needs {needed} positive weights, but has {positive}")
        chances = weights / weights.sum()
        return iter(np.random.choice(len(weights), self.num_samples, self.replacement, chances).tolist())

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """`indices`, in a random order."""

    def __init__(self, indices: Sequence[int]) -> None:
        if len(indices) == 0:
            raise ValueError("SubsetRandomSampler needs at least one index")
        self.indices = indices

    def __iter__(self) -> Iterator[int]:
        return (self.indices[at] for at in oarlock.randperm(len(self.indices)).tolist())

    def __len__(self) -> int:
        return len(self.indices)


def one_pass(items: Iterable[T]) -> Iterator[T]:
    """`iter(items)`, safe to slice and to read past its end.

    An object that is its own iterator often starts afresh in `__iter__`, which `islice` calls, or after its last item.
    """
    return itertools.chain(map(next, itertools.repeat(iter(items))))


def in_batches(items: Iterable[T], size: int, drop_last: bool) -> Iterator[list[T]]:
    remaining = one_pass(items)
    while len(batch := list(itertools.islice(remaining, size))) == size:
        yield batch
    if batch and not drop_last:
        yield batch


class BatchSampler(Sampler[list[int]]):
    """Lists of `batch_size` indices, over a `dataset` or from a `sampler`."""

    def __init__(
        self,
        dataset: Any = None,
        sampler: Any = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        expect((dataset is None) != (sampler is None), "BatchSampler takes either a dataset or a sampler")
        expect(not isinstance(dataset, IterableDataset), "BatchSampler cannot index an IterableDataset")
        expect(sampler is None or not shuffle, "BatchSampler cannot shuffle when it is given a sampler")
        expect(is_count(batch_size), f"batch_size must be a positive integer, not {batch_size!r}")
        if sampler is None:
            sampler = RandomSampler(dataset) if shuffle else SequenceSampler(dataset)
        self.sampler, self.shuffle, self.batch_size, self.drop_last = sampler, shuffle, batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return in_batches(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return (len(self.sampler) + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size


class DistributedBatchSampler(BatchSampler):
    """One rank's batches. Together, the ranks' batches of a step are one batch of `num_replicas` times the size.

    The first indices are repeated until all ranks have equally many. With `shuffle`, the order of a pass depends
    only on its number, which counts up from 0 or from `set_epoch`.
    """

    _num_samples: int | None = None  # a subclass may set either size
    _total_size: int | None = None

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
    ) -> None:
        self.nranks = job_size() if num_replicas is None else num_replicas
        self.local_rank = job_rank() if rank is None else rank
        expect(
            not isinstance(dataset, IterableDataset),
            "DistributedBatchSampler cannot index an IterableDataset",
        )
        expect(is_count(batch_size), f"batch_size must be a positive integer, not {batch_size!r}")
        expect(is_count(self.nranks), f"num_replicas must be a positive integer, not {num_replicas!r}")
        expect(
            isinstance(self.local_rank, int | np.integer) and 0 <= self.local_rank < self.nranks,
            f"rank must be one of 0 to {self.nranks - 1}, not {self.local_rank!r}",
        )
        self.dataset, self.batch_size, self.shuffle, self.drop_last = dataset, batch_size, shuffle, drop_last
        self.epoch = 0

    @property
    def num_samples(self) -> int:
        return -(-len(self.dataset) // self.nranks) if self._num_samples is None else self._num_samples

    @num_samples.setter
    def num_samples(self, count: int) -> None:
        self._num_samples = count

    @property
    def total_size(self) -> int:
        return self.num_samples * self.nranks if self._total_size is None else self._total_size

    @total_size.setter
    def total_size(self, count: int) -> None:
        self._total_size = count

    def set_epoch(self, epoch: int) -> None:
        """Sets the number of the next pass, as a job that resumes must."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[list[int]]:
        order = np.resize(np.arange(len(self.dataset)), self.total_size)
        if self.shuffle:
            np.random.RandomState(self.epoch).shuffle(order)
            self.epoch += 1
        for step in in_batches(order.tolist(), self.batch_size * self.nranks, self.drop_last):
            share = len(step) // self.nranks
            yield step[self.local_rank * share : (self.local_rank + 1) * share]

    def __len__(self) -> int:
        return (self.num_samples + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size
