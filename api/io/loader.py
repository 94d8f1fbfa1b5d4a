"""`DataLoader`. Batches come in the sampler's order, however many workers read them."""

from __future__ import annotations

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from oarlock.eager.core.mode import eagerly, state, static_tracer
from oarlock.eager.functions.creation.arguments import as_place

from .checks import expect, is_count
from .dataloader.collate import as_tensors, default_collate_fn
from .dataset import IterableDataset, Unsized
from .pool import WorkerPool
from .reader import Exhausted, Reader
from .sampler import BatchSampler, RandomSampler, SequenceSampler, one_pass


class _ReadingTime:
    seconds = 0.0  # that callers have waited for batches so far, which a profiler reports


reading_time = _ReadingTime()


class DataLoader:
    """Batches of tensors from a dataset, read in this process or ahead of time by `num_workers` others.

    `use_buffer_reader`, `reader_buffer_size` and `use_shared_memory` tune Paddle's transport and never change
    a result. Here each worker has one socket, and keeps `prefetch_factor` batches ready.
    """

    def __init__(
        self,
        dataset: Any,
        feed_list: Sequence[Any] | None = None,
        places: Any = None,
        return_list: bool = True,
        batch_sampler: Any = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        reader_buffer_size: int = 2,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
        persistent_workers: bool = False,
    ) -> None:
        # In static mode, `return_list=False` makes each batch a feed for `Executor.run`.
        self.feed_list = None
        if not isinstance(feed_list, list | tuple | None):
            raise TypeError(
                f"DataLoader: feed_list must be a list, not {feed_list!r}; give batch_size by name"
            )
        if not return_list and static_tracer() is not None:
            expect(bool(feed_list), "With return_list=False, feed_list must name the variables to feed")
            self.feed_list = [item if isinstance(item, str) else item.name for item in feed_list or ()]
        self.places = [as_place(p) for p in (places if isinstance(places, list | tuple) else [places])]
        if len(self.places) != 1:
            raise NotImplementedError(f"DataLoader supports one of `places`, not {places}")
        self._place = None if places is None else self.places[0]  # None follows `set_device`
        expect(is_count(num_workers, 0), f"num_workers must be a non-negative integer, not {num_workers!r}")
        expect(is_count(prefetch_factor), f"prefetch_factor must be positive, not {prefetch_factor!r}")
        expect(timeout >= 0, f"timeout must not be negative, but is {timeout!r}")
        expect(batch_size is None or is_count(batch_size), f"batch_size must be positive, not {batch_size!r}")

        if isinstance(dataset, IterableDataset):
            if shuffle or batch_sampler is not None:
                raise ValueError(
                    "An IterableDataset sets its own order: it takes no shuffle or batch_sampler"
                )
        elif batch_sampler is not None:
            expect(
                batch_size == 1 and not shuffle and not drop_last,
                "With a batch_sampler, leave batch_size, shuffle and drop_last to it",
            )
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(dataset, shuffle=shuffle, batch_size=batch_size, drop_last=drop_last)

        self.dataset, self.batch_sampler, self.collate_fn = dataset, batch_sampler, collate_fn
        self.batch_size, self.drop_last, self._shuffle = batch_size, drop_last, shuffle
        self.num_workers, self.prefetch_factor, self.timeout = num_workers, prefetch_factor, timeout
        self.worker_init_fn, self._persistent_workers = worker_init_fn, persistent_workers
        self.return_list, self.use_shared_memory = return_list, use_shared_memory
        self.use_buffer_reader, self.reader_buffer_size = use_buffer_reader, reader_buffer_size
        self._pool: WorkerPool | None = None

    def __len__(self) -> int:
        if isinstance(self.dataset, IterableDataset):
            raise Unsized("A DataLoader over an IterableDataset has no length")
        return len(self.dataset if self.batch_sampler is None else self.batch_sampler)

    @eagerly()
    def __iter__(self) -> _Epoch:
        size = self.batch_size if self.batch_sampler is None else 1  # a sampler sets each batch's own size
        collate = self.collate_fn or (None if size is None else default_collate_fn)
        reader = Reader(self.dataset, collate, size, self.drop_last)
        if self.num_workers == 0:
            return _LocalEpoch(self, reader)
        pool = self._pool
        if pool is None or not pool.is_open:
            pool = WorkerPool(reader, self.num_workers, self.worker_init_fn, self.timeout)
        if self._persistent_workers:
            self._pool = pool
        return _PooledEpoch(self, pool)

    def __call__(self) -> _Epoch:
        return iter(self)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pool": None}

    def _indices(self) -> Iterator[Any]:
        if isinstance(self.dataset, IterableDataset):
            return itertools.repeat(None)
        if self.batch_sampler is not None:
            return one_pass(self.batch_sampler)
        return iter(RandomSampler(self.dataset) if self._shuffle else SequenceSampler(self.dataset))


class _Epoch(Iterator[Any]):
    """One pass. An exception in the dataset takes the place of its batch, and the pass can go on."""

    def __init__(self, loader: DataLoader, is_fresh: bool) -> None:
        self._loader, self._indices, self._is_fresh = loader, loader._indices(), is_fresh

    def __len__(self) -> int:
        return len(self._loader)

    def __bool__(self) -> bool:
        return True

    def __next__(self) -> Any:
        if state.tracer is None:
            return self._next()
        with eagerly():  # data is read and batched now, in static mode too
            return self._next()

    def _next(self) -> Any:
        start = time.perf_counter()
        batch, names = as_tensors(self._read(), self._loader._place, self._is_fresh), self._loader.feed_list
        reading_time.seconds += time.perf_counter() - start
        if names is None:
            return batch
        fields = batch if isinstance(batch, list) else [batch]
        expect(len(fields) == len(names), f"A batch has {len(fields)} fields for the feed_list {names}")
        return [dict(zip(names, fields))]

    def _read(self) -> Any:
        raise NotImplementedError


class _LocalEpoch(_Epoch):
    def __init__(self, loader: DataLoader, reader: Reader) -> None:
        super().__init__(loader, reader.gives_fresh_batches)
        self._reader = reader

    def _read(self) -> Any:
        batch = self._reader.read(next(self._indices))
        if batch is Exhausted:
            raise StopIteration
        return batch


class _PooledEpoch(_Epoch):
    """The workers take turns, so which of them reads a batch, and with which random numbers, is fixed."""

    def __init__(self, loader: DataLoader, pool: WorkerPool) -> None:
        super().__init__(loader, is_fresh=True)
        self._pool, self._epoch = pool, pool.start_epoch()
        self._turns: deque[int] = deque()
        for turn in range(pool.size * loader.prefetch_factor):
            self._request(turn % pool.size)

    def _request(self, worker: int) -> None:
        for indices in itertools.islice(self._indices, 1):
            self._pool.request(worker, indices)
            self._turns.append(worker)

    def _read(self) -> Any:
        while self._turns:
            if not self._pool.is_open:
                raise RuntimeError("This iterator's workers have stopped; iterate over the DataLoader again")
            if self._pool.epoch != self._epoch:
                raise RuntimeError("A newer iterator has taken over this DataLoader's persistent workers")
            batch, error = self._pool.reply(self._turns[0])
            worker = self._turns.popleft()
            if batch is Exhausted:
                continue
            self._request(worker)
            if error is None:
                return batch
            try:
                raise error
            finally:
                del error  # a cycle through this frame would keep the workers alive
        if self._pool is not self._loader._pool:
            self._pool.close()
        raise StopIteration
