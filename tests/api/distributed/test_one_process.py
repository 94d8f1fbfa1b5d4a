"""What needs no job: a world of one, the checks of arguments, and how the launcher's variables are read."""

import os
import subprocess
from math import inf

import needs
import pytest

import oarlock as paddle
import oarlock.distributed as dist
from bits import assert_same_bits
from oarlock.distributed import launch
from oarlock.distributed.averaging import in_buckets
from oarlock.runtime.cpu.support import thread_count
from oarlock.runtime.mpi import placement


def test_without_a_launcher_the_world_is_one_process():
    assert dist.init_parallel_env() is None and not dist.is_initialized()
    x, rows, objects = paddle.to_tensor([1.0, 2.0]), [], []
    dist.all_reduce(x, dist.ReduceOp.AVG), dist.broadcast(x, 0), dist.reduce(x, 0), dist.barrier()
    dist.all_gather(rows, x), dist.all_gather_object(objects, "one"), dist.scatter(x, [x * 2])
    assert (x.tolist(), [row.tolist() for row in rows], objects) == ([2, 4], [[1, 2]], ["one"])


def test_a_graph_may_ask_for_its_place_in_the_job():
    place = lambda x: x + dist.ParallelEnv().dev_id + dist.ParallelEnv().nranks
    assert paddle.jit.to_static(place, full_graph=True)(paddle.zeros([])).item() == 1


def test_the_wrapper_has_the_keys_that_paddle_gives_it():
    layer = paddle.nn.Linear(2, 2)
    model = paddle.DataParallel(layer)
    assert list(model.state_dict()) == ["weight", "bias"]
    assert [name for name, _ in model.named_parameters()] == ["_layers.weight", "_layers.bias"]
    assert model.set_state_dict(paddle.nn.Linear(2, 2).state_dict()) == ([], [])
    with model.no_sync():
        assert_same_bits(model(paddle.ones([1, 2])), layer(paddle.ones([1, 2])))


def test_a_collective_leaves_a_tensor_its_place_on_the_tape():
    x = paddle.to_tensor([1.0], stop_gradient=False)
    y = x * 3
    dist.all_reduce(y), dist.broadcast(x, 0)
    y.backward()
    assert x.grad.item() == 3


def test_buckets_hold_one_dtype_and_close_at_their_limit():
    dtypes = ["float32"] * 2 + ["float64"] + ["float32"] * 4
    named = [(at, paddle.ones([2], dtype)) for at, dtype in enumerate(dtypes)]
    assert [[at for at, _ in bucket] for bucket in in_buckets(named, 8, 20)] == [[0], [1, 3, 4], [2], [5, 6]]


X = paddle.ones([2])


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: dist.all_reduce([1.0]), TypeError, "takes a Tensor, not a list"),
        (lambda: dist.all_reduce(X, "sum"), ValueError, "ReduceOp"),
        (lambda: dist.all_reduce(X, group=[0]), TypeError, "group"),
        (lambda: dist.broadcast(X, 1), ValueError, "src is 1, but the ranks are 0 to 0"),
        (lambda: dist.reduce(X, 0.0), TypeError, "dst must be an int"),
        (lambda: dist.all_gather((), X), TypeError, "must be a list"),
        (lambda: dist.scatter(X), ValueError, "0 tensors for 1 ranks"),
        (lambda: dist.scatter(X, [X[:1]]), ValueError, r"holds float32\[1\], but tensor is float32\[2\]"),
        (lambda: paddle.DataParallel(len), TypeError, "takes a Layer"),
        (lambda: paddle.DataParallel(paddle.nn.ReLU(), comm_buffer_size=0), ValueError, "positive"),
        (lambda: paddle.DataParallel(paddle.nn.ReLU(), object()), NotImplementedError, "strategy"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def set_variables(monkeypatch, text):
    for pair in text.split():
        monkeypatch.setenv(*pair.split("="))


SLURM = (
    "SLURM_PROCID=6 SLURM_STEP_NUM_TASKS=7 SLURM_LOCALID=0 SLURM_NODEID=3 SLURM_STEP_TASKS_PER_NODE=2(x3),1"
)
OPEN_MPI = " ".join(
    f"OMPI_COMM_WORLD_{pair}" for pair in ("RANK=5", "SIZE=8", "LOCAL_RANK=1", "LOCAL_SIZE=4")
)


@pytest.mark.parametrize(
    "variables, expected",
    [
        ("PMI_RANK=5 PMI_SIZE=8 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=4", (5, 8, 1, 4)),
        (f"{OPEN_MPI} {SLURM}", (5, 8, 1, 4)),
        (f"PMI_RANK=6 PMI_SIZE=7 {SLURM}", (6, 7, 0, 1)),
        ("SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_LOCALID=0 SLURM_NODEID=0", (0, 1, 0, 1)),  # a batch script
    ],
)
def test_the_launchers_variables(monkeypatch, variables, expected):
    set_variables(monkeypatch, variables)
    assert placement.read_placement() == expected


def test_paddles_own_launcher_is_refused(monkeypatch):
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "2")
    with pytest.raises(RuntimeError, match="no MPI launcher"):
        dist.get_rank()


@pytest.mark.parametrize(
    "ranks, own, quota, chosen, threads",
    [
        (1, 8, inf, "", 8),
        (3, 8, inf, "", 2),
        (9, 8, inf, "", 1),
        (2, 4, inf, "", 4),
        (4, 8, inf, "5", 5),
        (1, 8, 2.5, "", 2),
        (1, 8, 0.5, "", 1),
        (2, 8, 6, "", 3),
        (1, 4, 20, "", 4),
        (1, 8, 2, "5", 5),
    ],
)
def test_ranks_divide_a_machine_of_eight_cores(monkeypatch, ranks, own, quota, chosen, threads):
    set_variables(monkeypatch, f"OARLOCK_NUM_THREADS={chosen} OMP_NUM_THREADS=")
    monkeypatch.setattr(placement, "placement", lambda: placement.Placement(0, 2 * ranks, 0, ranks))
    monkeypatch.setattr(placement, "cpu_quota", lambda: quota)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8 if pid else own)), raising=False)
    assert thread_count() == threads


@needs.mpiexec
def test_the_launcher_builds_one_mpiexec_command(monkeypatch):
    calls = []
    monkeypatch.setattr(os, "execve", lambda *call: calls.append(call))
    launch.main(["--ips", "first,second", "--gpus", "2,3", __file__, "--ips", "mine"])
    ((_, command, variables),) = calls
    assert command[1:5] == ["-n", "4", "-host", "first:2,second:2"] and command[-3:] == [
        __file__,
        "--ips",
        "mine",
    ]
    assert variables["PRTE_MCA_hwloc_default_binding_policy"] == "none"
    monkeypatch.setenv("PRTE_MCA_hwloc_default_binding_policy", "core")
    launch.main([__file__])
    assert "PRTE_MCA_rmaps_default_mapping_policy" not in calls[1][2]  # it would turn the binding off


@needs.mpiexec
def test_the_ranks_settings_reach_a_machine_that_gets_no_environment(monkeypatch, tmp_path):
    calls, script = [], tmp_path / "settings.py"
    names = ["CUDA_VISIBLE_DEVICES", "OARLOCK_NUM_THREADS", "PYTHONPATH", "PASSWORD"]
    script.write_text(f"import os\nprint([os.environ.get(name) for name in {names}])")
    set_variables(monkeypatch, "CUDA_VISIBLE_DEVICES=7 OARLOCK_NUM_THREADS=5 PASSWORD=secret")
    monkeypatch.setenv("PYTHONPATH", "a folder", prepend=os.pathsep)
    monkeypatch.setattr(os, "execve", lambda *call: calls.append(call))
    launch.main(["--nproc_per_node=1", "--gpus=2,3", str(script)])
    ((_, command, _),) = calls
    printed = subprocess.check_output(command[3:], env={}, text=True)  # what follows `mpiexec -n 1`
    assert printed.strip() == str(["2,3", "5", os.environ["PYTHONPATH"], None])


@needs.mpiexec
@pytest.mark.parametrize(
    "arguments", [["--nproc_per_node=0", __file__], ["--log_dir=log", __file__], ["no.py"]]
)
def test_the_launcher_refuses_bad_arguments(arguments, capsys):
    with pytest.raises(SystemExit):
        launch.main(arguments)
    assert arguments[0].split("=")[0] in capsys.readouterr().err.splitlines()[-1]


def test_gathered_objects_are_appended():
    found = ["first"]
    dist.all_gather_object(found, "second")
    assert found == ["first", "second"]
