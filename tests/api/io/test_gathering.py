"""A batch that is gathered, or stacked in one step, is the one that its samples give."""

import numpy as np
import pytest

import oarlock
from bits import assert_same_bits
from oarlock import io
from oarlock.io.dataloader.collate import default_collate_fn
from oarlock.io.gathering import gathered


def table(*shape, dtype="float32"):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def pairs(rows=6, dtype="float32"):
    return io.TensorDataset([oarlock.to_tensor(table(rows, 3, dtype=dtype)), np.arange(rows)])


class Doubled(io.TensorDataset):
    def __getitem__(self, index):
        return [2 * field for field in super().__getitem__(index)]


GATHERED = {
    "plain": pairs,
    "large": lambda: io.TensorDataset([table(6, 9000), oarlock.to_tensor(table(6, 2, 9000))]),
    "strided": lambda: io.TensorDataset(
        [table(3, 6).T, oarlock.to_tensor(table(3, 6)).T, table(12, 2)[::-2]]
    ),
    "dtypes": lambda: io.TensorDataset(
        [table(6, dtype=bool), oarlock.rand([6, 9000]).astype("bfloat16"), table(6, 0)]
    ),
    "on the tape": lambda: io.TensorDataset([oarlock.to_tensor(table(6, 2), stop_gradient=False) * 2]),
    "subsets": lambda: io.Subset(io.Subset(pairs(9), np.arange(9)[::-1]), [0, -1, 3, 3, 5, 2]),
    "composed": lambda: io.ComposeDataset([pairs(), io.Subset(pairs(12), range(0, 12, 2))]),
    "concatenated": lambda: io.ConcatDataset([pairs(2), pairs(0), pairs(4)]),
}
READ_ONE_BY_ONE = {
    "own __getitem__": lambda: Doubled([table(6, 2)]),
    "a list": lambda: io.TensorDataset([table(6, 2), list(range(6))]),
    "bits of bfloat16": lambda: io.TensorDataset([table(6, 2, dtype="uint16")]),
    "big-endian": lambda: io.TensorDataset([table(6, 2, dtype=">f4")]),
    "two dtypes": lambda: io.ConcatDataset(
        [io.TensorDataset([table(3, 2, dtype=d)]) for d in ("int32", "int64")]
    ),
}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("name", GATHERED | READ_ONE_BY_ONE)
def test_a_batch_is_its_samples_stacked(name, workers):
    dataset, order = (GATHERED | READ_ONE_BY_ONE)[name](), [[5, 0, 3, 3], [1], [-1, 2, 4]]
    assert (gathered(dataset, order[0]) is not None) == (name in GATHERED)
    for batch, indices in zip(
        io.DataLoader(dataset, batch_sampler=order, num_workers=workers), order, strict=True
    ):
        fields = zip(*[dataset[at] for at in indices])
        assert_same_bits(
            batch, [oarlock.to_tensor(np.stack([np.asarray(x) for x in field])) for field in fields]
        )
        assert all(type(field) is oarlock.Tensor and field.stop_gradient for field in batch)


@pytest.mark.parametrize("name", ["plain", "large", "subsets", "concatenated"])
@pytest.mark.parametrize("index", [6, -7, 2**70, 1.0])
def test_a_bad_index_raises_the_datasets_own_error(name, index):
    dataset = GATHERED[name]()
    with pytest.raises((IndexError, ValueError, TypeError)) as expected:
        dataset[index]
    with pytest.raises(expected.type) as raised:
        next(iter(io.DataLoader(dataset, batch_sampler=[[0, 1, index]])))
    assert str(raised.value) == str(expected.value)


@pytest.mark.parametrize("width", [2, 9000])
def test_batches_share_no_memory_and_follow_changes_to_the_data(width):
    x = oarlock.zeros([3, width])
    batches = iter(io.DataLoader(io.TensorDataset([x, x])))
    first, twin = next(batches)
    first.fill_(1)
    x[1] = 2
    second, _ = next(batches)
    assert [float(t.mean()) for t in (first, twin, x[0], second)] == [1, 0, 0, 2]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("width", [2, 90_000])
def test_a_collate_fn_may_reuse_its_buffer(workers, width):
    buffer = np.zeros(width)

    def collate(samples):
        buffer[:] = samples[0]
        return buffer, buffer

    batches = list(io.DataLoader(range(4), collate_fn=collate, num_workers=workers))
    batches[0][0].fill_(9)
    assert [[float(x.mean()) for x in batch] for batch in batches] == [[9, 0], [1, 1], [2, 2], [3, 3]]


def test_collating_tensors_keeps_their_gradients():
    x = oarlock.to_tensor([1.0, 2.0], stop_gradient=False)
    default_collate_fn([oarlock.ones([2]), x, x * 2]).sum().backward()
    assert x.grad.tolist() == [3, 3]
