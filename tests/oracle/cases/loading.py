"""Datasets, samplers and loaders. With one NumPy seed, the order and the workers' numbers are Paddle's."""

import random
from collections import OrderedDict, namedtuple

import numpy as np
import paddle
from paddle import io

from oracle import Cases, normal

cases = Cases(grad=0, eager_only="reads data outside a graph")

ROW = np.arange(2, dtype="float32")
Pair = namedtuple("Pair", "a b")


class Listed(io.Dataset):
    def __init__(self, samples):
        self.samples = samples

    def __getitem__(self, at):
        return self.samples[at]

    def __len__(self):
        return len(self.samples)


class Draws(Listed):
    def __getitem__(self, at):
        info = io.get_worker_info()
        return np.array(
            [at, info.id, info.num_workers, info.seed, np.random.randint(99), random.randint(0, 99)]
        )


class Stream(io.IterableDataset):
    def __iter__(self):
        worker = io.get_worker_info().id if io.get_worker_info() else 0
        return (np.array(100 * worker + at) for at in range(3 + 5 * worker))


def drained(make, epochs=1):
    np.random.seed(1)
    source = make()
    return [[item for item in source] for _ in range(epochs)]


def add(name, make, epochs=1):
    cases.add(name, lambda: drained(make, epochs))


for name, sample in {
    "array": ROW,
    "numbers": (1, 1.5, True, np.float32(2)),
    "nested": [ROW, [1, 2], Pair(ROW, "text")],
    "mapping": OrderedDict(a=ROW, b={"c": 1}, s="text"),
}.items():
    add(f"collate_{name}", lambda sample=sample: io.DataLoader(Listed([sample] * 3), batch_size=2))

FIVE = Listed(range(5))
add("drop_last", lambda: io.DataLoader(FIVE, batch_size=2, drop_last=True))
add("shuffle", lambda: io.DataLoader(FIVE, batch_size=2, shuffle=True), epochs=2)
add("unbatched", lambda: io.DataLoader(Listed([(ROW, 1, "s")] * 2), batch_size=None))
add("own_batches", lambda: io.DataLoader(FIVE, batch_sampler=[[4, 0], [1]]))
add(
    "own_collate", lambda: io.DataLoader(FIVE, batch_size=3, collate_fn=lambda b: (np.array(b), len(b), None))
)
add("stream", lambda: io.DataLoader(Stream(), batch_size=2))
add("stream_drop_last", lambda: io.DataLoader(Stream(), batch_size=2, drop_last=True))
add("stream_workers", lambda: io.DataLoader(Stream(), batch_size=2, num_workers=2))
add("chain", lambda: io.ChainDataset([Stream(), Stream()]))
add(
    "worker_seeds",
    lambda: io.DataLoader(Draws(range(7)), batch_size=2, shuffle=True, num_workers=2),
    epochs=2,
)
add("random", lambda: io.RandomSampler(range(6), num_samples=4), epochs=2)
add("random_replacement", lambda: io.RandomSampler(range(3), True, 7))
add("random_generator", lambda: io.RandomSampler(range(3), generator=iter([2, 2, 1, 0])), epochs=2)
add("weighted", lambda: io.WeightedRandomSampler(np.array([1.0, 0, 3, 4]), 9))
add("weighted_distinct", lambda: io.WeightedRandomSampler(np.array([1.0, 2, 3, 4]), 3, False))
for count, size, ranks in ((10, 2, 3), (11, 3, 2), (2, 2, 5), (12, 2, 2)):
    for shuffle, drop_last in ((False, False), (True, False), (True, True)):

        def shares(given=(range(count), size, ranks), options=(shuffle, drop_last)):
            samplers = [io.DistributedBatchSampler(*given, rank, *options) for rank in range(given[2])]
            passes = [[len(sampler), list(sampler), list(sampler)] for sampler in samplers]
            samplers[0].set_epoch(7)
            return passes, list(samplers[0])

        cases.add(f"distributed_{count}_{shuffle}_{drop_last}", shares)
add("distributed_alone", lambda: io.DataLoader(FIVE, batch_sampler=io.DistributedBatchSampler(FIVE, 2)))
add("batch_sampler", lambda: io.BatchSampler(sampler=io.SequenceSampler(FIVE), batch_size=2))


@cases.case(normal(3, 2), normal(3))
def tensors(x, y):
    return list(io.DataLoader(io.TensorDataset([x, y]), batch_size=2))


@cases.case()
def combined():
    joined, paired = (
        io.ConcatDataset([FIVE, Listed([]), Listed([9])]),
        io.ComposeDataset([Listed([(1, 2)] * 5), FIVE]),
    )
    return (
        [joined[at] for at in range(-6, 6)],
        len(joined),
        paired[3],
        len(paired),
        io.Subset(FIVE, [3, 1])[1],
    )


@cases.case()
def lengths():
    splits = [io.random_split(Listed(range(11)), parts) for parts in ([5, 0, 6], [0.3, 0.3, 0.4])]
    loaders = [
        io.DataLoader(FIVE, batch_size=size, drop_last=drop) for size in (2, 5, 6) for drop in (False, True)
    ]
    return [[len(part) for part in split] for split in splits], [len(loader) for loader in loaders]


for name, (call, error, match) in {
    "batch_size": (lambda: io.DataLoader(FIVE, batch_size=0), AssertionError, "batch_size"),
    "workers": (lambda: io.DataLoader(FIVE, num_workers=-1), AssertionError, "num_workers"),
    "sampler": (
        lambda: io.DataLoader(FIVE, batch_sampler=[[0]], shuffle=True),
        AssertionError,
        "batch_sampler",
    ),
    "stream_shuffle": (lambda: io.DataLoader(Stream(), shuffle=True), ValueError, "shuffle"),
    "stream_length": (lambda: len(io.DataLoader(Stream())), ValueError, "no length"),
    "split": (lambda: io.random_split(FIVE, [2, 2]), ValueError, r"\[2, 2\].* 5"),
    "rows": (lambda: io.TensorDataset([paddle.ones([2]), paddle.ones([3])]), AssertionError, r"\[2, 3\]"),
    "too_many": (lambda: io.RandomSampler(FIVE, num_samples=6), ValueError, "6 of 5"),
    "weights": (lambda: list(io.WeightedRandomSampler(np.array([1.0, -1]), 1)), AssertionError, "negative"),
    "rank": (lambda: list(io.DistributedBatchSampler(FIVE, 1, 2, 2)), AssertionError, "0 to 1"),
    "replicas": (lambda: io.DistributedBatchSampler(FIVE, 1, 0), AssertionError, "num_replicas"),
    "index": (lambda: io.ConcatDataset([FIVE])[5], IndexError, "5"),
}.items():
    cases.add(f"bad_{name}", call, raises=error, match=match)
