"""Choosing a device, moving between devices, and mixing them."""

import copy
import pickle
import re
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from op_table import OPS, op_cases
from test_device_programs import captured

import oarlock as paddle
from bits import assert_same_bits
from oarlock import nn
from oarlock.nn import functional as F
from oarlock.runtime import gpu_libraries
from oarlock.runtime.cuda import libraries, machine
from oarlock.runtime.cuda.backend import Route, route, visits_host
from oarlock.runtime.dtypes import as_dtype
from oarlock.runtime.ir.types import TensorType
from oarlock.static import InputSpec

both_modes = pytest.mark.parametrize("mode", [lambda f: f, captured], ids=["eager", "captured"])


def places(*tensors):
    return [x.place.name for x in tensors]


def no_cupy(name):
    raise ModuleNotFoundError(f"No module named {name!r}", name=name)


def no_driver(name):
    def count():
        raise RuntimeError("cudaErrorInsufficientDriver")

    return SimpleNamespace(
        __version__="14.0.0", cuda=SimpleNamespace(runtime=SimpleNamespace(getDeviceCount=count))
    )


@pytest.mark.parametrize(
    ("import_module", "message"),
    [
        (no_cupy, r'CuPy, which is not installed: pip install "oarlock\[cuda12\]"'),
        (lambda name: SimpleNamespace(__version__="13.6.0"), "CuPy 14 or later, not 13.6.0"),
        (no_driver, "no NVIDIA driver or GPU for it: cudaErrorInsufficientDriver"),
    ],
)
def test_asking_for_a_gpu_says_what_is_missing(import_module, message, card, monkeypatch):
    monkeypatch.setattr(gpu_libraries, "import_module", import_module)
    assert not paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count() == 0
    for ask in (paddle.set_device, paddle.ones([1]).to, nn.Linear(1, 1).to, lambda _: paddle.CUDAPlace(0)):
        with pytest.raises(ValueError, match=message):
            ask("gpu")
    assert paddle.version.cuda() == "False"
    assert paddle.get_device() == "cpu" and places(paddle.ones([1])) == ["cpu"]


def test_a_missing_library_is_named(card, monkeypatch):
    modules = gpu_libraries.import_module
    monkeypatch.setattr(
        gpu_libraries, "import_module", lambda name: (modules if name == "cupy" else no_cupy)(name)
    )
    with pytest.raises(ValueError, match="NVRTC and cuBLAS .*nvmath"):
        paddle.set_device("gpu")


def test_a_process_uses_one_gpu_of_any_number(card):
    assert (paddle.is_compiled_with_cuda(), paddle.device.cuda.device_count()) == (True, 2)
    assert paddle.version.cuda() == "12.9" and not paddle.is_compiled_with_rocm()
    with pytest.raises(ValueError, match="no gpu:2: CUDA sees 2 GPUs"):
        paddle.set_device("gpu:2")
    assert paddle.set_device("gpu:1") == paddle.CUDAPlace(1) != paddle.CUDAPlace(0)
    x = paddle.to_tensor([1.0])
    card.device = 0  # as in a new thread
    assert (x + x).tolist() == [2.0] and card.device == 1
    assert (paddle.get_device(), paddle.get_device(x), x.device, x.cuda() is x) == (
        "gpu:1",
        1,
        "cuda:1",
        True,
    )
    with pytest.raises(ValueError, match="one GPU: this one is on gpu:1, not on gpu:0"):
        x.cuda(0)


def test_new_tensors_go_where_they_are_told(either):
    paddle.set_device("gpu")
    host = paddle.to_tensor([1.0], place="cpu")
    assert set(places(paddle.ones([1]), paddle.arange(2), paddle.to_tensor(host), nn.Linear(1, 1).bias)) == {
        "gpu:0"
    }
    beside = (
        paddle.zeros_like(host),
        paddle.rand_like(host),
        host.new_ones([1]),
        host + 1,
        copy.deepcopy(host),
    )
    assert set(places(*beside, paddle.ones([1], device="cpu"), paddle.ones([1]).to(host))) == {"cpu"}
    assert places(*nn.LayerNorm(2, device="cpu").parameters()) == ["cpu", "cpu"]
    assert "place=Place(gpu:0)" in repr(host.cuda())


@both_modes
def test_gradients_cross_transfers_to_second_order(mode, either):
    x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    y = mode(lambda x: ((x * x).cuda() * x.to("gpu", "float64")).cpu().cuda())(x)
    (slope,) = paddle.grad(y, x, create_graph=True)
    slope.backward()
    assert places(y, slope, x.grad) == ["gpu:0", "cpu", "cpu"]
    assert (y.tolist(), slope.tolist(), x.grad.tolist()) == ([1, 8], [3, 12], [6, 12])


@both_modes
@pytest.mark.parametrize(
    "make", [lambda: paddle.ones([2]), lambda: paddle.to_tensor(1.0), lambda: paddle.rand([2]) * 2]
)
def test_mixing_devices_names_both(mode, make, card):
    x = paddle.ones([2]).cuda()
    for function, args in ((lambda x, y: x + y, (x, make())), (lambda x: x + make(), (x,))):
        with pytest.raises(ValueError, match=r"add: .* float32\[2\] on gpu:0 and float32\[2?\] on cpu"):
            mode(function)(*args)


def test_a_gradient_on_the_wrong_device_is_refused(card):
    class Stray(paddle.autograd.PyLayer):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: grad.cuda())

    x = paddle.to_tensor([1.0], stop_gradient=False)
    hooked, on_gpu = captured(lambda x: x * x)(x), paddle.ones([1]).cuda()
    hooked.register_hook(lambda grad: grad.cuda())
    attempts = hooked.backward, Stray.apply(x).backward, lambda: (x * x).backward(on_gpu)
    for attempt in (*attempts, lambda: setattr(x, "grad", on_gpu)):
        with pytest.raises(ValueError, match="is on gpu:0, but belongs on cpu"):
            attempt()


@both_modes
@pytest.mark.parametrize(("default", "device"), [("cpu", "gpu:0"), ("gpu", "cpu")])
def test_functions_follow_their_operands_and_not_the_default(mode, default, device, card):
    def function(x, labels):
        loss = F.cross_entropy(F.dropout(x).tril() + 1, labels) + x[[0, 2]][[True, False]].sum()
        return loss, paddle.grad(loss, x)[0], F.one_hot(labels, 3), x.argmax(1), cell.get_initial_states(x)

    def results(device, mode):
        paddle.seed(0)
        x = paddle.to_tensor(np.arange(9.0).reshape(3, 3), place=device, stop_gradient=False)
        return mode(function)(x, paddle.to_tensor([0, 2, 1], place=device))

    cell = nn.GRUCell(3, 2)
    expected = results("cpu", lambda f: f)
    paddle.set_device(default)
    assert set(places(*(found := results(device, mode)))) == {device}
    assert_same_bits(found, expected)


def test_an_unplaced_tensor_that_is_written_keeps_its_values(card):
    x = paddle.ones([2], "int64").cuda()
    count = x.numel()
    assert (x * count).tolist() == [2, 2]
    count.reshape([1])[0] = 5
    with pytest.raises(ValueError, match="different devices"):
        x * count


def test_capture_guards_each_device_and_the_default(card):
    function, x = captured(lambda x: (x + 1, paddle.ones([1]))), paddle.ones([1])
    assert places(*function(x)) == ["cpu", "cpu"]
    for _ in range(2):
        for default in ("cpu", "gpu:0"):
            for device in ("cpu", "gpu:0"):
                paddle.set_device(default)
                assert places(*function(x.to(device))) == [device, default]
    assert function.stats.captures <= 5
    with pytest.raises(paddle.jit.CaptureError, match="default device"):
        captured(lambda: paddle.set_device("cpu"))()


def test_branches_may_end_on_different_devices(card):
    function = captured(lambda x: (x.cuda() if x.sum() > 0 else x) * 2)
    results = [function(paddle.to_tensor([value])) for value in (1.0, -1.0)]
    assert places(*results) == ["gpu:0", "cpu"] and [x.item() for x in results] == [2, -2]


def test_a_layer_moves_with_its_gradients_and_stays_its_optimisers(either):
    def trained(device):
        paddle.seed(0)
        net, x = nn.Sequential(nn.BatchNorm1D(2), nn.PReLU()), paddle.rand([4, 2])
        optimizer = paddle.optimizer.Momentum(0.5, parameters=net.parameters())
        net(x).square().sum().backward()
        net.to(device)(x.to(device)).square().sum().backward()
        optimizer.step()
        assert set(places(*net.state_dict().values(), net[1]._weight.grad)) == {device}
        return list(net.state_dict().values())

    assert_same_bits(trained("gpu:0"), trained("cpu"))


@both_modes
def test_views_share_memory_and_overlapping_writes_are_safe(mode, either):
    def shifted(x):
        x[1:] = x[:-1]
        x.reshape([2, 3]).T[::-1][0].scale_(10)
        return x[::-2]

    x = paddle.arange(6.0).cuda()
    view = mode(shifted)(x)
    x.add_(paddle.ones_like(x))
    assert (x.tolist(), view.tolist()) == ([1, 1, 11, 3, 4, 41], [41, 3, 1])


@both_modes
def test_only_windows_that_do_not_overlap_take_a_write(mode, either):
    x = paddle.zeros([5]).cuda()
    mode(lambda x: x.unfold(0, 2, 3).fill_(1))(x)
    with pytest.raises(ValueError, match="overlap"):
        mode(lambda x: x.unfold(0, 2, 1).fill_(2))(x)
    assert x.tolist() == [1, 1, 0, 1, 1]


def test_memory_is_shared_through_dlpack_and_the_cuda_array_interface(either):
    x = paddle.to_tensor([1.0, 2.0], place="gpu")
    theirs = machine.current().from_dlpack(x)
    shared, copied = paddle.from_dlpack(theirs), paddle.to_tensor(theirs, place="gpu")
    on_host = paddle.from_dlpack(theirs, device="cpu")
    x.zero_()
    assert (shared.tolist(), copied.tolist(), on_host.tolist()) == ([0, 0], [1, 2], [1, 2])
    assert x.__cuda_array_interface__["data"][0] == theirs.data.ptr and x.__dlpack_device__() == (2, 0)
    assert not hasattr(x.cpu(), "__cuda_array_interface__")
    with pytest.raises(BufferError, match="another device"):
        paddle.from_dlpack(theirs, device="cpu", copy=False)


def test_files_and_copies(either, tmp_path):
    net, x, path = (
        nn.Sequential(nn.BatchNorm1D(2), nn.PReLU()).eval(),
        paddle.rand([3, 2]),
        str(tmp_path / "net"),
    )
    expected = net(x)
    paddle.jit.save(net.cuda(), path, [InputSpec([None, 2])])
    paddle.save(net.state_dict(), path + ".pdparams")
    assert_same_bits(paddle.jit.load(path)(x), expected)
    assert places(pickle.loads(pickle.dumps(x.cuda())), *paddle.load(path + ".pdparams").values())[:2] == [
        "gpu:0",
        "cpu",
    ]
    paddle.set_device("gpu")
    loaded = paddle.jit.load(path)
    results = [loaded(x.cuda()), captured(lambda x: loaded(x))(x.cuda()), copy.deepcopy(net)(x.cuda())]
    assert set(places(*results)) == {"gpu:0"}
    assert_same_bits(results, [expected] * 3)
    with pytest.raises(ValueError, match="different devices"):
        loaded(x)


def test_an_executor_runs_on_its_place_and_keeps_the_state_there(card):
    def losses(place):
        paddle.seed(0)
        main, startup, scope = paddle.static.Program(), paddle.static.Program(), paddle.static.Scope()
        with paddle.static.program_guard(main, startup):
            loss = nn.Linear(2, 3)(paddle.static.data("x", [None, 2])).square().mean()
            paddle.optimizer.SGD(0.1).minimize(loss)
        executor = paddle.static.Executor(place)
        executor.run(startup, scope=scope)
        card.counts.clear()
        return [executor.run(main, {"x": np.eye(2, dtype="float32")}, [loss], scope=scope) for _ in range(3)]

    paddle.set_device("gpu")
    paddle.enable_static()
    try:
        expected = losses(paddle.CPUPlace())
        assert_same_bits(losses(paddle.CUDAPlace(0)), expected)
    finally:
        paddle.disable_static()
    assert card.counts["replays"] and card.counts["uploads"] == card.counts["waits"] == 3


class Noise(paddle.io.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, at):
        return paddle.full([2], at) + 1


def test_workers_make_their_tensors_on_the_cpu(card):
    paddle.set_device("gpu")
    for options, device in (({"num_workers": 1}, "gpu:0"), ({"places": "cpu"}, "cpu")):
        (batch,) = paddle.io.DataLoader(Noise(), batch_size=2, **options)
        assert places(batch) == [device] and batch.tolist() == [[1, 1], [2, 2]]


def test_two_imports_of_one_buffer_are_seen_to_overlap(either):
    whole = paddle.arange(5000.0).cuda()
    early, late = (paddle.from_dlpack(part) for part in (whole._data[:-1], whole._data[1:]))
    assert machine.may_share_memory(early._data, late._data)
    late[:] = early
    assert whole.tolist() == [0, *range(4999)]


def test_each_thread_has_a_scratch_of_its_own_on_its_own_default_stream(card):
    gpu, per_thread, found = machine.start(0), SimpleNamespace(ptr=2), []

    def work():
        for stream in (per_thread, gpu.stream()):
            gpu.give_back(scratch := gpu.take_scratch(stream, 8))
            found.append(scratch.address)

    work()
    (thread := threading.Thread(target=work)).start()
    thread.join()
    assert found[0] != found[2] and found[1] == found[3]


def test_the_nodes_that_visit_the_host_are_known(card):
    function = captured(lambda x: (paddle.linalg.inv(x.exp()).sort(), x.cpu().lgamma()))
    function(paddle.eye(9).cuda())
    nodes = function.concrete_program.main_program.walk()
    assert [node.op.name for node in nodes if visits_host(node)] == ["inverse"]


def test_the_manual_lists_the_ops_that_visit_the_host():
    def is_on_host(case):
        types = [TensorType(array.shape, as_dtype(array.dtype)) for array in case.arrays()]
        return route(case.op, [*types, case.result_type()]) is Route.HOST

    ways = {op.name: set(map(is_on_host, op_cases(ops=[op]))) for op in OPS}
    page = (Path(__file__).parents[3] / "docs" / "gpu.md").read_text(encoding="utf-8")
    by_size = sorted(op.name for op in libraries._CUSOLVER)
    always, at_times = (
        [name for name, found in ways.items() if found == wanted and name not in by_size]
        for wanted in ({True}, {True, False})
    )
    fewer = f"With fewer than {libraries._LEAST_FOR_CUSOLVER:,} elements"
    for title, names in (("Always", always), ("For complex numbers", at_times), (fewer, by_size)):
        listed = re.findall(r"`(\w+)`", re.search(rf"^\| {title} \|(.*)", page, re.MULTILINE)[1])
        assert sorted(listed) == names


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_a_scaler_saves_float16_gradients_from_underflow_on_the_gpu(card, level):
    def train(wrap, enable):
        net = paddle.nn.Linear(1, 1, paddle.nn.initializer.Constant(1.0), bias_attr=False)
        optimizer = paddle.optimizer.SGD(2.0**12, net.parameters())
        paddle.amp.decorate(net, optimizer, level)
        scaler = paddle.amp.GradScaler(enable, init_loss_scaling=2.0**42, decr_ratio=2.0**-22)

        @wrap
        def step(x):
            with paddle.amp.auto_cast(level=level):
                out = net(x)
            scaler.scale(out.astype("float32").sum() * 2.0**-26).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.clear_grad()
            return out

        assert step(paddle.full([1, 1], 4096.0)).dtype is paddle.float16  # overflows, and is skipped
        step(paddle.full([1, 1], 4096.0))
        return net.weight.item()

    paddle.set_device("gpu")
    assert train(lambda step: step, enable=False) == 1
    assert train(lambda step: step, enable=True) == 0.75
    assert train(paddle.jit.to_static(full_graph=True), enable=True) == 0.75


@pytest.mark.parametrize("is_captured", [False, True])
def test_a_model_trains_in_mixed_precision_on_the_gpu(card, monkeypatch, is_captured):
    monkeypatch.setattr("oarlock.jit.calling.payoff.Payoff.affordable_ops", lambda *_: 10**6 * is_captured)
    paddle.set_device("gpu")
    net = paddle.nn.Linear(1, 1, paddle.nn.initializer.Constant(1.0), bias_attr=False)
    model, configs = paddle.Model(net), {"level": "O2", "init_loss_scaling": 2.0**16}
    model.prepare(paddle.optimizer.SGD(0.25, net.parameters()), lambda out: out.sum(), amp_configs=configs)
    for weight in 1, 0.75:
        model.train_batch(paddle.ones([1, 1]))
        assert net.weight.dtype is paddle.float16 and net.weight.item() == weight
    assert model._training.stats.eager_calls == (0 if is_captured else 2)


def test_an_op_on_placed_cpu_tensors_chooses_no_device_once_a_gpu_is_in_use(card, monkeypatch):
    paddle.ones([2]).cuda()
    x = paddle.to_tensor([1.0, 2.0])
    x * 3  # makes the number
    monkeypatch.setattr("oarlock.eager.core.dispatch._gather", None)
    assert (x * 3 + x).tolist() == [4.0, 8.0]


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_loader_gathers_from_either_device_and_delivers_to_the_current_one(card, device):
    x = paddle.to_tensor([[1.0], [2.0], [3.0]], place="cpu")
    data = paddle.io.TensorDataset([x, x.cuda()])
    paddle.set_device(device)
    (batch,) = paddle.io.DataLoader(data, batch_sampler=[[2, 0]])
    assert [(field.tolist(), field.place) for field in batch] == [([[3], [1]], paddle.ones([1]).place)] * 2
