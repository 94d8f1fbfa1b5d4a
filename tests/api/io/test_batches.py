"""What a loader gives, where Paddle's answer is random, an error or a hang."""

import itertools

import numpy as np
import pytest

import oarlock
from oarlock import io
from oarlock.io.dataloader.collate import default_collate_fn


@pytest.mark.parametrize("make", [np.zeros, oarlock.zeros])
def test_writing_to_a_batch_leaves_the_dataset_alone(make):
    dataset = [make([2])]
    next(iter(io.DataLoader(dataset, batch_size=None))).fill_(1)
    assert dataset[0].tolist() == [0, 0]


@pytest.mark.parametrize("options", [{"batch_size": 1}, {"batch_size": None}])
def test_shuffle_is_a_permutation(options):
    np.random.seed(0)
    order = [int(at) for at in io.DataLoader(range(20), shuffle=True, **options)]
    assert sorted(order) == list(range(20)) != order


def test_text_passes_through():
    ((names, labels),) = io.DataLoader([("a", np.array(["x"])), ("b", np.array(["y"]))], batch_size=2)
    assert names == ["a", "b"] and labels.tolist() == [["x"], ["y"]]


def test_splits_and_subset_samplers_follow_the_seed_and_lose_nothing():
    def draw():
        oarlock.seed(4)
        parts = io.random_split(range(10, 30), [0.25, 0.75])
        return [*parts[0], *parts[1]], list(io.SubsetRandomSampler(range(10, 30)))

    assert draw() == draw()
    for order in draw():
        assert sorted(order) == list(range(10, 30)) != order


@pytest.mark.parametrize(
    ("call", "error", "match"),
    [
        (lambda: default_collate_fn([np.ones(2), np.ones(3)]), ValueError, r"\(2,\), \(3,\)"),
        (lambda: default_collate_fn([(1, 2), (1,)]), RuntimeError, "numbers of fields"),
        (lambda: io.random_split(range(3), [4, -1]), ValueError, "lengths"),
        (lambda: io.random_split(range(3), [1, 2], generator=1), NotImplementedError, "generator"),
        (lambda: io.DataLoader(range(3), places=["cpu", "cpu"]), NotImplementedError, "places"),
        (lambda: len(io.Dataset()), NotImplementedError, "__len__"),
    ],
)
def test_bad_input(call, error, match):
    with pytest.raises(error, match=match):
        call()


def test_a_distributed_sampler_takes_other_sizes():
    sampler = io.DistributedBatchSampler(range(2), 2)
    sampler.num_samples = sampler.total_size = 4
    assert len(sampler) == 2 and list(sampler) == [[0, 1], [0, 1]]


class Rewinding(io.IterableDataset):
    """It is its own iterator, and starts afresh both in `__iter__` and after its end."""

    def __init__(self, items):
        self.items, self.at = items, 0

    def __iter__(self):
        self.at = 0
        return self

    def __next__(self):
        if self.at == len(self.items):
            self.at = 0
            raise StopIteration
        self.at += 1
        if self.items[self.at - 1] is None:
            raise OSError("a damaged sample")
        return self.items[self.at - 1]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    "options",
    [
        {"dataset": Rewinding([0, 1, 2, 3]), "batch_size": 2},
        {"dataset": Rewinding([np.array([0, 1]), np.array([2, 3])]), "batch_size": None},
        {"dataset": range(4), "batch_sampler": Rewinding([[0, 1], [2, 3]])},
        {"dataset": range(4), "batch_sampler": io.BatchSampler(sampler=Rewinding(range(4)), batch_size=2)},
    ],
    ids=["stream", "unbatched", "batch_sampler", "sampler"],
)
def test_an_object_that_is_its_own_iterator_is_read_once(options, workers):
    batches = itertools.islice(io.DataLoader(**options, num_workers=workers), 5)
    assert [batch.tolist() for batch in batches] == [[0, 1], [2, 3]]


def test_a_stream_goes_on_after_an_exception():
    batches = iter(io.DataLoader(Rewinding([0, None, 2, 3, 4]), batch_size=2))
    with pytest.raises(OSError, match="damaged"):
        next(batches)
    assert [batch.tolist() for batch in batches] == [[2, 3], [4]]
