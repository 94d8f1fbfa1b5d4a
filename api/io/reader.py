"""Reading one batch from a dataset: the same code in the main process and in a worker."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from .dataloader.collate import default_collate_fn
from .dataset import IterableDataset
from .gathering import gathered
from .sampler import one_pass


class Exhausted:
    """The class itself stands in for a batch when a stream has run out."""


@dataclass
class Reader:
    """One pass over a dataset. With `batch_size` None, a batch is a single sample."""

    dataset: Any
    collate: Callable[[Any], Any] | None
    batch_size: int | None
    drop_last: bool
    stream: Iterator[Any] | None = None

    @property
    def gives_fresh_batches(self) -> bool:
        """Whether nothing else refers to the arrays of a batch."""
        return self.collate is default_collate_fn and self.batch_size is not None

    def read(self, indices: Any) -> Any:
        """The batch at `indices`. A stream has no use for them, and gives its next one."""
        try:
            if type(indices) is list and self.gives_fresh_batches:
                if (batch := gathered(self.dataset, indices)) is not None:
                    return batch
            samples = self._samples(indices)
            return samples if samples is Exhausted or self.collate is None else self.collate(samples)
        except StopIteration as error:  # it would end the caller's loop as if the data had run out
            raise RuntimeError("The dataset or the collate_fn raised StopIteration") from error

    def _samples(self, indices: Any) -> Any:
        if not isinstance(self.dataset, IterableDataset):
            return self.dataset[indices] if self.batch_size is None else [self.dataset[at] for at in indices]
        if self.stream is None:
            self.stream = one_pass(self.dataset)
        if self.batch_size is None:
            return next(self.stream, Exhausted)
        samples = list(itertools.islice(self.stream, self.batch_size))  # an exception would end a generator
        return samples if len(samples) >= (self.batch_size if self.drop_last else 1) else Exhausted
