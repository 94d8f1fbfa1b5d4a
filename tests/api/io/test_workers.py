"""The loader's worker processes: order, failures, and that none is left behind."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import types

import numpy as np
import pytest

import oarlock
from oarlock.io import DataLoader, Dataset, IterableDataset, get_worker_info


class Computed(Dataset):
    def __init__(self, function, size=8):
        self.function, self.size = function, size

    def __getitem__(self, at):
        return self.function(at)

    def __len__(self):
        return self.size


def acting_at(index, action):
    return Computed(lambda at: action() if at == index else at)


def values(batches):
    return [batch.tolist() for batch in batches]


def throw(error):
    raise error


@pytest.fixture(autouse=True)
def _no_worker_is_left():
    before = set(multiprocessing.active_children())
    yield
    gc.collect()
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize("workers", [1, 3])
def test_order_holds_when_later_batches_are_ready_first(workers):
    dataset = Computed(lambda at: (time.sleep(0.03 * (at == 0)), at)[1])
    assert values(DataLoader(dataset, batch_size=3, num_workers=workers)) == [[0, 1, 2], [3, 4, 5], [6, 7]]


def test_messages_larger_than_the_socket_buffer_pass_both_ways():
    size = 150_000
    loader = DataLoader(range(3 * size), batch_size=size, num_workers=1)
    np.testing.assert_array_equal(np.concatenate([batch.numpy() for batch in loader]), np.arange(3 * size))


def test_workers_read_ahead_by_the_prefetch_factor():
    asked = []
    batches = (asked.append(at) or [at] for at in range(20))
    iterator = iter(DataLoader(range(20), batch_sampler=batches, num_workers=2, prefetch_factor=3))
    assert len(asked) == 6
    next(iterator)
    assert len(asked) == 7


def test_random_numbers_repeat_with_the_seed_and_differ_between_workers_and_epochs():
    loader = DataLoader(Computed(lambda at: oarlock.rand([]), 4), num_workers=2)
    np.random.seed(0)
    first, second = values(loader), values(loader)
    np.random.seed(0)
    assert values(loader) == first
    assert len(np.unique(first + second)) == 8


def test_worker_init_fn_runs_once_and_sees_its_own_dataset():
    def initialise(worker):
        dataset = get_worker_info().dataset
        dataset.marks = [*dataset.marks, worker]

    dataset = Computed(lambda at: np.array(get_worker_info().dataset.marks), 4)
    dataset.marks = []
    assert (
        values(DataLoader(dataset, batch_size=None, num_workers=2, worker_init_fn=initialise))
        == [[0], [1]] * 2
    )
    assert dataset.marks == [] and get_worker_info() is None


@pytest.mark.parametrize("workers", [0, 2])
def test_an_exception_takes_the_place_of_its_batch(workers):
    iterator = iter(DataLoader(acting_at(1, lambda: {}["absent"]), num_workers=workers))
    assert next(iterator).item() == 0
    with pytest.raises(KeyError, match="absent") as caught:
        next(iterator)
    assert not workers or ("worker 1" in caught.value.__notes__[0] and __file__ in caught.value.__notes__[0])
    assert values(iterator) == [[at] for at in range(2, 8)]


class NeedsTwo(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


@pytest.mark.parametrize(
    ("action", "options", "error", "match"),
    [
        (lambda: throw(NeedsTwo(1, 2)), {}, RuntimeError, "NeedsTwo: 1 and 2"),
        (lambda: next(iter([])), {}, RuntimeError, "StopIteration"),
        (lambda: next(iter([])), {"num_workers": 0}, RuntimeError, "StopIteration"),
        (threading.Lock, {"batch_size": None}, TypeError, "pickle"),
        (lambda: None, {}, TypeError, "NoneType cannot be batched"),
        (lambda: 0, {"worker_init_fn": lambda worker: 1 / 0}, ZeroDivisionError, "division"),
        (lambda: os._exit(3), {}, RuntimeError, "worker 1 .* status 3"),
        (lambda: sys.exit(0), {}, RuntimeError, "worker 1 .* status 0"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), {}, RuntimeError, "worker 1 .* signal 9"),
        (lambda: time.sleep(60), {"timeout": 0.2}, RuntimeError, "timed out"),
    ],
)
def test_a_failure_reaches_the_caller(action, options, error, match):
    with pytest.raises(error, match=match):
        list(DataLoader(acting_at(3, action), **{"num_workers": 2, **options}))


def test_a_death_is_noticed_while_waiting_for_another_worker_and_is_not_forgotten():
    loader = DataLoader(Computed(lambda at: os._exit(1) if at else time.sleep(60)), num_workers=2)
    iterator = iter(loader)
    with pytest.raises(RuntimeError, match="worker 1"):
        next(iterator)
    with pytest.raises(RuntimeError, match="stopped"):
        next(iterator)


@pytest.mark.parametrize("action", [lambda: 2, lambda: time.sleep(60)], ids=["idle", "stuck"])
def test_dropping_the_iterator_ends_the_workers(action):
    before = set(multiprocessing.active_children())
    for _ in DataLoader(acting_at(2, action), num_workers=2):
        assert len(set(multiprocessing.active_children()) - before) == 2
        break
    assert set(multiprocessing.active_children()) <= before


def test_a_worker_that_drops_its_copy_of_another_iterator_leaves_it_running():
    held = [iter(DataLoader(range(9), num_workers=1))]
    assert len(list(DataLoader(range(2), num_workers=1, worker_init_fn=lambda _: held.clear()))) == 2
    assert values(held[0]) == [[at] for at in range(9)]


class Counting(IterableDataset):
    def __iter__(self):
        return ((at, os.getpid()) for at in range(get_worker_info().id, 8, 2))


@pytest.mark.parametrize(
    "dataset", [Computed(lambda at: (at, os.getpid())), Counting()], ids=["map", "stream"]
)
def test_persistent_workers_start_afresh_after_an_abandoned_epoch(dataset):
    loader = DataLoader(dataset, batch_size=None, num_workers=2, persistent_workers=True)
    abandoned = iter(loader)
    next(abandoned)
    first, second = list(loader), list(loader)
    assert [at for at, _ in first] == list(range(8))
    assert first == second and len({pid for _, pid in first}) == 2
    with pytest.raises(RuntimeError, match="newer iterator"):
        next(abandoned)


def test_persistent_workers_are_replaced_after_a_death():
    loader = DataLoader(Computed(lambda at: os.getpid()), num_workers=1, persistent_workers=True)
    os.kill(values(loader)[0][0], signal.SIGKILL)
    with pytest.raises(RuntimeError, match="signal 9"):
        list(loader)
    assert len(list(loader)) == 8


ORPHANS = """
import os, signal, time
from oarlock.io import DataLoader
iterator = iter(DataLoader(range(9), num_workers=2, collate_fn=lambda b: time.sleep(600 * (b[0] > 1)) or b))
print(next(iterator), next(iterator), flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_stuck_workers_end_when_their_parent_is_killed():
    # The workers share the pipe, so the output ends only once they have all gone.
    done = subprocess.run([sys.executable, "-c", ORPHANS], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (-signal.SIGKILL, "[0] [1]\n")


STARTING = """
import multiprocessing, sys
from oarlock.io import DataLoader
if sys.argv[1:]:
    multiprocessing.set_start_method(sys.argv[1])
print(*DataLoader(range(2), num_workers=1, collate_fn=lambda batch: batch))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not fork by default")
def test_workers_are_forked_unless_the_program_has_chosen_another_method():
    forked, spawned = (
        subprocess.run([sys.executable, "-c", STARTING, *method], capture_output=True, text=True)
        for method in ([], ["spawn"])
    )
    assert forked.stdout == "[0] [1]\n" and "Can't pickle" in spawned.stderr


def test_a_batch_is_sent_as_it_was_though_its_memory_is_used_again():
    memory = np.zeros(1 << 19, np.float32)

    def collate(samples):
        memory[:] = samples[0]
        return types.SimpleNamespace(frames=memory), memory

    loader = DataLoader(Computed(float, 5), collate_fn=collate, num_workers=1, prefetch_factor=4)
    for at, (inside, beside) in enumerate(loader):
        assert np.unique(inside.frames).tolist() == np.unique(beside.numpy()).tolist() == [at]
