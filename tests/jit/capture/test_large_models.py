"""A step over many parameters has its guards in a table, its updates as calls and its writes in one block.

Each of those must leave every answer as it was. So a twin runs in eager mode, and both get the same changes.
"""

import collections
import gc
import weakref

import numpy as np
import pytest
from fuzzing import random_programs

import oarlock as paddle
from bits import assert_same_bits
from oarlock import jit, nn, optimizer
from oarlock.jit.calling import sharing
from oarlock.jit.capture.entry import packed_writes, updates
from oarlock.jit.capture.outside import guard_table
from oarlock.jit.capture.tensors import routines
from oarlock.jit.execution import variant
from oarlock.runtime import generated
from oarlock.runtime.cpu import compiler, driver
from oarlock.runtime.ir import instructions as ins
from oarlock.static import InputSpec

DEPTH = 4


@pytest.fixture(autouse=True)
def early_calls(monkeypatch):
    monkeypatch.setattr(routines, "_FIRST_INLINED", 0)
    sharing.forget()


class Training:
    def __init__(self, make_optimizer=optimizer.AdamW, depth=DEPTH, dtype="float32", **options):
        paddle.seed(0)
        self.net = nn.Sequential(*[part for _ in range(depth) for part in (nn.Linear(3, 3), nn.Tanh())])
        self.net.to(dtype=dtype)
        self.optimizer = make_optimizer(0.1, parameters=self.net.parameters(), **options)
        self.x, self.gain, self.limits, self.seen = paddle.randn([2, 3]).astype(dtype), 1.5, {"low": 0.0}, []
        self.last, self.slot = self.net[-2], self.optimizer._slots()[-1]

    def step(self):
        loss = (self.net(self.x) * self.gain).square().sum()
        for value in self.limits.values():
            loss = loss * 2 + value
        loss.backward()
        self.optimizer.step()
        self.optimizer.clear_grad()
        return loss

    def state(self):
        slots = self.optimizer._slots()
        return [*self.net.parameters(), *(held for slot in slots for held in slot.state), *self.seen]


def outcome(step, training):
    try:
        return [step(training), *training.state()]
    except (AttributeError, KeyError, TypeError, ValueError, RuntimeError) as error:
        return type(error)


def assert_same_steps(step, captured, eager, count=2):
    for _ in range(count):
        got, want = outcome(step, captured), outcome(Training.step, eager)
        if isinstance(got, type) or isinstance(want, type):
            assert got is want
            return
        for ours, theirs in zip(got, want, strict=True):
            assert_same_bits(ours, theirs)


def nodes_of(step, instruction):
    return [node for node in step.concrete_program.main_program.walk() if node.op is instruction]


class Doubling(nn.Tanh):
    def forward(self, x):
        return x * 2


def tie_weights(t):
    t.last.weight = t.net[0].weight


def share_memory(t):
    t.slot.state[0] = t.slot.state[1].detach()


def share_by_dlpack(t):
    t.slot.state[0] = paddle.from_dlpack(t.slot.state[1])


def take_stale_view(t):
    base = paddle.ones([2, 2, 3])
    t.x = base[0]
    base.add_(t.net[0].bias)
    t.seen.append(base)


def reorder_layers(t):
    t.net._sub_layers["0"] = t.net._sub_layers.pop("0")


def take_strided_state(t):
    t.optimizer._slots()[0].state[0] = paddle.arange(9.0).reshape([3, 3]).t()


def reshape_array(t):
    t.last.bias._data.shape = (1, 3)


def put(holder, name, value):
    return lambda t: setattr(holder(t), name, value() if callable(value) else value)


def set_state(make):
    return lambda t: t.slot.state.__setitem__(0, make(t))


top, last, bias, opt = lambda t: t, lambda t: t.last, lambda t: t.last.bias, lambda t: t.optimizer
# Those that leave the step's form as it was, and so need no new capture.
SAME_FORM = {
    "nothing": lambda t: None,
    "equal number": put(top, "gain", lambda: float("1.5")),
    "new values": lambda t: t.last.bias.set_value(paddle.ones([3])),
    "new rate": lambda t: t.optimizer.set_lr(0.3),
    "new state tensor": set_state(lambda t: paddle.ones([3])),
    "new state list": lambda t: setattr(t.slot, "state", list(t.slot.state)),
    "new namespace": lambda t: setattr(t.last, "__dict__", dict(vars(t.last))),
    "view of the state": lambda t: t.seen.append(t.slot.state[0].reshape([1, 3])),
    "state that is a view": set_state(lambda t: paddle.ones([2, 3])[1]),
    "strided state": take_strided_state,
    "equal dtype": lambda t: setattr(t.last.bias._data, "dtype", np.dtype("float32", copy=True)),
    "equal key": put(top, "limits", lambda: {"".join(["lo", "w"]): 0.0}),
    "no gradient": lambda t: t.optimizer.clear_grad(False),
    "exchanged input": lambda t: t.seen.append(paddle.from_dlpack(t.x)),
}
NEW_FORM = {
    "number": put(top, "gain", 2.5),
    "kind of number": put(top, "gain", 2),
    "sign of zero": put(top, "limits", {"low": -0.0}),
    "key": put(top, "limits", {"high": 0.0}),
    "further key": lambda t: t.limits.update(high=1.0),
    "no key": lambda t: t.limits.clear(),
    "class of dict": put(top, "limits", lambda: collections.OrderedDict(low=0.0)),
    "size": put(top, "x", lambda: paddle.ones([4, 3])),
    "rank": put(top, "x", lambda: paddle.ones([2, 3, 3])),
    "dtype": put(top, "x", lambda: paddle.ones([2, 3], "float64")),
    "shape in place": reshape_array,
    "cast layer": lambda t: t.last.to(dtype="float64"),
    "frozen": put(bias, "stop_gradient", True),
    "input on the tape": put(lambda t: t.x, "stop_gradient", False),
    "stale view": take_stale_view,
    "gradient": put(bias, "grad", lambda: paddle.ones([3])),
    "gradient hook": lambda t: t.last.bias.register_hook(lambda grad: grad * 3),
    "layer hook": lambda t: t.last.register_forward_post_hook(lambda layer, args, out: out * 3),
    "own forward": put(last, "forward", lambda: lambda x: x * 3),
    "class of layer": lambda t: setattr(t.net[-1], "__class__", Doubling),
    "other layer": lambda t: t.net.__setitem__(-1, Doubling()),
    "order of layers": reorder_layers,
    "fewer layers": lambda t: t.net._sub_layers.pop("1"),
    "no bias": put(last, "bias", None),
    "missing member": lambda t: delattr(t.last, "bias"),
    "tied weights": tie_weights,
    "fewer parameters": lambda t: t.optimizer._parameter_list.pop(0),
    "order of parameters": lambda t: t.optimizer._parameter_list.reverse(),
    "own rate": lambda t: t.last.bias.optimize_attr.update(learning_rate=0.5),
    "regularizer": put(bias, "regularizer", lambda: paddle.regularizer.L2Decay(0.5)),
    "option of the group": lambda t: t.slot.group.update(beta1=0.5),
    "option": put(opt, "_epsilon", 0.5),
    "clipping": put(opt, "_grad_clip", lambda: nn.ClipGradByValue(0.01)),
    "one tensor twice": set_state(lambda t: t.slot.state[1]),
    "shared memory": share_memory,
    "memory shared by DLPack": share_by_dlpack,
    "further accumulator": lambda t: t.slot.state.append(paddle.ones([3])),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SAME_FORM | NEW_FORM)
def test_a_change_after_the_capture_is_followed(name):
    step = jit.to_static(lambda training: training.step(), backend="reference")
    captured, eager = Training(depth=2), Training(depth=2)
    assert_same_steps(step, captured, eager)
    assert (step.stats.captures, step.stats.eager_calls, step.stats.graph_breaks) == (1, 0, 0)
    (record,) = step._cache.captures.kept
    for training in (captured, eager):
        (SAME_FORM | NEW_FORM)[name](training)
    assert_same_steps(step, captured, eager)
    is_kept = list(step._cache.captures.kept) == [record] and not step.stats.eager_calls
    assert is_kept == (name in SAME_FORM)


def test_no_step_of_a_usual_check_needs_python(monkeypatch):
    tables, make = [], guard_table.GuardTable
    monkeypatch.setattr(guard_table, "GuardTable", lambda *args: tables.append(make(*args)) or tables[-1])
    gc.collect()  # of tensors that other tests have exchanged by DLPack
    step, training = jit.to_static(lambda training: training.step(), full_graph=True), Training()
    for _ in range(3):
        step(training)
    (table,) = tables
    assert len(table._steps) > 100 * DEPTH and len(table._compiled) == table.without_shortcut < 4


def test_the_check_keeps_nothing_of_a_call_alive():
    step, training = jit.to_static(lambda training: training.step(), full_graph=True), Training()
    step(training)
    other = Training()
    step(other)
    references = [weakref.ref(obj) for obj in (other, other.last, other.slot.state[0])]
    del other
    gc.collect()
    assert step.stats.captures == 1 and [reference() for reference in references] == [None] * 3


OPTIMIZERS = {
    "SGD": {},
    "Momentum": {"use_nesterov": True, "weight_decay": 0.1},
    "Adam": {"amsgrad": True},
    "AdamW": {"lr_ratio": lambda parameter: 0.5 * parameter.ndim},
    "Adamax": {},
    "RMSProp": {},
    "Adagrad": {},
    "Adadelta": {},
    "NAdam": {},
    "RAdam": {},
    "Lamb": {},
    "Rprop": {"learning_rate_range": (0.01, 1.0)},
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_calls_of_a_rule_give_eager_bits(name):
    captured, eager = (Training(getattr(optimizer, name), **OPTIMIZERS[name]) for _ in range(2))
    step = jit.to_static(lambda training: training.step(), full_graph=True)
    for rate in (0.1, 0.05):
        for training in (captured, eager):
            training.optimizer.set_lr(rate)
        assert_same_steps(step, captured, eager)
    assert (step.stats.captures, step.stats.host_ops, step.stats.eager_calls) == (1, 0, 0)
    if name not in ("NAdam", "RAdam", "Rprop"):
        assert len(nodes_of(step, ins.CALL)) == 2 * DEPTH - 2


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_other_dtypes_are_written_back(dtype):
    captured, eager = (Training(dtype=dtype, multi_precision=True) for _ in range(2))
    step = jit.to_static(lambda training: training.step(), full_graph=True)
    assert_same_steps(step, captured, eager, 3)
    assert nodes_of(step, ins.CALL) and nodes_of(step, ins.PACK) and not step.stats.eager_calls


def test_steps_in_a_branch_and_in_a_loop():
    def steps(training, count):
        while count > 0:
            if training.step() > 0:
                training.step()
            count = count - 1

    captured, eager, step = Training(), Training(), jit.to_static(steps, full_graph=True)
    step(captured, paddle.to_tensor(2))
    steps(eager, paddle.to_tensor(2))
    for ours, theirs in zip(captured.state(), eager.state(), strict=True):
        assert_same_bits(ours, theirs)
    assert nodes_of(step, ins.CALL) and not step.stats.eager_calls


def test_a_gradient_that_needs_the_old_weights_raises_after_a_step():
    step, training = jit.to_static(lambda training: training.step(), full_graph=True), Training()
    for _ in range(2):
        step(training)
    earlier = training.last.weight.square().sum()
    step(training)
    with pytest.raises(RuntimeError, match="a captured function"):
        earlier.backward()


def test_a_parameter_adds_few_nodes_and_no_code(monkeypatch):
    def cost(depth):
        sharing.forget()
        python, llvm, function, load = [], [], generated.function, compiler.load
        with monkeypatch.context() as patch:
            patch.setattr(generated, "function", lambda *args: python.extend(args[1]) or function(*args))
            patch.setattr(
                compiler, "load", lambda text, *rest, **named: llvm.append(text) or load(text, *rest, **named)
            )
            step = jit.to_static(lambda training: training.step(), full_graph=True)
            step(Training(depth=depth))
        driver = next(text for text in llvm if "@driver" in text)
        return np.array(
            [len(list(step.concrete_program.main_program.walk())), len(python), driver.count("\n")]
        )

    nodes, python_lines, driver_lines = (cost(20) - cost(10)) / 20
    assert nodes < 10 and python_lines <= 1 and driver_lines == 0


def test_a_script_takes_open_sizes_and_stops_at_a_fault():
    def chain(x, index):
        for _ in range(20):
            x = paddle.index_select(x, index, 1) @ paddle.eye(3) + 1
        return x

    fast = jit.to_static(chain, input_spec=[InputSpec([None, 3]), InputSpec([3], "int64")], full_graph=True)
    for x in (paddle.randn([2, 3]), paddle.randn([5, 3])):
        assert_same_bits(fast(x, paddle.to_tensor([2, 0, 1])), chain(x, paddle.to_tensor([2, 0, 1])))
    with pytest.raises(IndexError):
        fast(x, paddle.to_tensor([2, 0, 3]))
    assert fast.stats.captures == 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", [0, 1, 2, 4])
def test_a_random_program_is_the_same_when_it_counts_as_large(seed, monkeypatch):
    for module, name, value in [
        (guard_table, "_FIRST_IN_PYTHON", 0),
        (guard_table, "_FEWEST_ROWS", 0),
        (guard_table, "_MOST_WITHOUT_SHORTCUT", 2),
        (packed_writes, "_FEWEST", 1),
        (updates, "_MOST_SPELLED_OUT", 0),
        (variant, "_MOST_SPELLED_OUT", 0),
        (driver, "_SHORTEST_SCRIPT", {False: 1, True: 1}),
    ]:
        monkeypatch.setattr(module, name, value)
    assert random_programs.check(seed).native_calls


def test_objects_that_the_user_has_frozen_stay_so(monkeypatch):
    monkeypatch.setattr(compiler, "_MANY_OBJECTS", 0)
    gc.freeze()
    try:
        jit.to_static(lambda x: x + 1)(paddle.ones([1]))
        assert gc.get_freeze_count() > 1000
    finally:
        gc.unfreeze()
