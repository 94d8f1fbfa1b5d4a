"""The options and attributes of `to_static`, its caches, and what it does with code that it cannot capture."""

import copy
import gc
import inspect
import pickle
import threading
import traceback
import types
import warnings
import weakref

import numpy as np
import pytest
from trial import compare

import oarlock as paddle
from bits import assert_same_bits
from oarlock import nn
from oarlock.jit import CaptureError, CaptureWarning, to_static
from oarlock.static import BuildStrategy, InputSpec

pytestmark = pytest.mark.filterwarnings("error::oarlock.jit.CaptureWarning")


def ramp(*shape):
    return paddle.to_tensor(np.linspace(-1, 2, int(np.prod(shape)), dtype="float32").reshape(shape))


def branchy(x, k=2):
    """Doubles or lowers."""
    return x * k if x.sum() > 0 else x - 1


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 2)

    def forward(self, x):
        return branchy(self.linear(x)).reshape([x.shape[0], -1]) / x.shape[0]


class Decorated(Net):
    @to_static(full_graph=True)
    def forward(self, x):
        return super().forward(x) + 1


LAYERS = {"wrapped": lambda: to_static(Net(), full_graph=True), "decorated": Decorated}
each_layer = pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(at for at, line in enumerate(lines) if text in line)


# Shapes and caches


@pytest.mark.parametrize("free", [None, -1])
def test_input_spec_gives_one_native_capture_for_all_sizes(free):
    net = to_static(Net(), input_spec=[InputSpec([free, 3])], full_graph=True)
    for size in (4, 1, 2, 3, 17):
        assert_same_bits(net(ramp(size, 3)), net.forward.dygraph_function(ramp(size, 3)))
    stats = net.forward.stats
    assert (stats.calls, stats.captures, stats.native_calls, stats.host_ops) == (5, 1, 5, 0)


def test_input_spec_reaches_into_containers_and_keywords():
    spec = InputSpec([None])
    f = to_static(lambda xs, d: xs[0].sum() + d["k"].sum(), [[spec], {"k": spec}], full_graph=True)
    for a, b in ((2, 2), (3, 5), (1, 4)):
        assert_same_bits(f([ramp(a)], d={"k": ramp(b)}), ramp(a).sum() + ramp(b).sum())
    assert f.stats.captures == 1


def test_an_argument_that_does_not_fit_its_spec_warns_once():
    f = to_static(branchy, [InputSpec([None, 3])], full_graph=True)
    with pytest.warns(CaptureWarning, match="`x` is float32.2, 4.") as caught:
        assert_same_bits([f(ramp(2, 4)), f(ramp(5))], [branchy(ramp(2, 4)), branchy(ramp(5))])
    assert len(caught) == 1


def test_300_batch_sizes_take_at_most_3_captures():
    net = to_static(Net(), full_graph=True)
    for size in range(1, 301):
        assert_same_bits(net(ramp(size, 3)), net.forward.dygraph_function(ramp(size, 3)))
    assert net.forward.stats.captures <= 3


@pytest.mark.parametrize("kind", [int, float])
def test_a_number_that_keeps_changing_takes_at_most_3_captures(kind):
    f = to_static(branchy, full_graph=True)
    for k in range(40):
        assert_same_bits(f(ramp(3), kind(k)), branchy(ramp(3), kind(k)))
    assert f.stats.captures <= 3


def test_the_cache_is_bounded_and_warns_once():
    f = to_static(lambda x, name: x * len(name), full_graph=True, backend="reference")
    with pytest.warns(CaptureWarning, match="keeps changing: `name`") as caught:
        for size in range(50):
            assert_same_bits(f(ramp(3), "a" * size), ramp(3) * size)
    assert [warning.filename for warning in caught] == [__file__]
    f(ramp(3), "a" * 49)
    assert f.stats.captures == 50
    f(ramp(3), "")
    assert f.stats.captures == 51


def test_threads_share_one_capture():
    f, results = to_static(branchy, full_graph=True), []
    threads = [threading.Thread(target=lambda: results.append(f(ramp(3)))) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert_same_bits(results, [branchy(ramp(3))] * 4)
    assert f.stats.captures == 1


@pytest.mark.parametrize("where", ["inside", "outside"])
@pytest.mark.parametrize(
    "make",
    [
        lambda lr: lr.StepDecay(0.1, step_size=2),
        lambda lr: lr.LinearWarmup(lr.CosineAnnealingDecay(0.1, T_max=6), 3, 0.0, 0.1),
        lambda lr: lr.PiecewiseDecay([2, 5], [0.1, 0.05, 0.01]),
        lambda lr: lr.LambdaDecay(0.1, lambda epoch: 0.9**epoch),
    ],
    ids=["step", "warmup", "piecewise", "lambda"],
)
def test_a_training_step_with_a_scheduler_is_one_capture(make, where):
    def train(t):
        net, schedule = Net(), make(paddle.optimizer.lr)
        clip = nn.ClipGradByGlobalNorm(1.0)
        optimizer = paddle.optimizer.AdamW(schedule, parameters=net.parameters(), grad_clip=clip)

        @t.jit
        def step(x):
            loss = net(x).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            if where == "inside":
                schedule.step()
            return loss.detach()

        for k in range(8):
            t.call(step, ramp(4, 3) * (-1) ** k)
            if where == "outside":
                schedule.step()
            t.see((net.parameters(), schedule.last_epoch, optimizer.get_lr()))

    compare(train, most_captures=1)


# Options and attributes


@pytest.mark.parametrize("backend", [None, "CINN", "PHI", "native", "reference"])
def test_backends(backend):
    f = to_static(branchy, build_strategy=BuildStrategy(), backend=backend, full_graph=True)
    assert_same_bits(f(ramp(3)), branchy(ramp(3)))
    assert f.stats.native_calls == (backend != "reference")


@pytest.mark.parametrize(
    ("error", "text", "call"),
    [
        (ValueError, "backend", lambda: to_static(branchy, backend="tvm")),
        (TypeError, "input_spec", lambda: to_static(branchy, input_spec=InputSpec([1]))),
        (TypeError, "build_strategy", lambda: to_static(branchy, build_strategy={})),
        (TypeError, "takes a function", lambda: to_static(3)),
        (TypeError, "True or False", lambda: paddle.jit.enable_to_static(0)),
        (TypeError, "modules", lambda: paddle.jit.ignore_module(["math"])),
        (ValueError, "-2", lambda: InputSpec([-2])),
        (ValueError, "input_spec", lambda: to_static(branchy).concrete_program),
        (TypeError, "missing 1 required", lambda: to_static(branchy, full_graph=True)()),
    ],
)
def test_bad_arguments(error, text, call):
    with pytest.raises(error, match=text):
        call()


def test_it_looks_like_the_function():
    f = to_static(branchy)
    assert (f.__name__, f.__doc__, f.dygraph_function) == ("branchy", "Doubles or lowers.", branchy)
    assert inspect.signature(f) == inspect.signature(branchy)
    assert list(inspect.signature(Decorated().forward).parameters) == ["x"]
    assert "rt.choose" in f.code and compile(f.code, "code", "exec")


def test_concrete_program_from_a_spec_or_a_call():
    specified, called = to_static(Net(), [InputSpec([None, 3])]).forward, to_static(Net()).forward
    called(ramp(2, 3))
    for forward in (specified, called):
        assert "matmul" in str(forward.concrete_program) and "cond" in str(forward.concrete_program)


def test_enable_to_static():
    f = to_static(lambda x: x.numpy().sum(), full_graph=True)
    paddle.jit.enable_to_static(False)
    try:
        assert f(ramp(3)) == 1.5
    finally:
        paddle.jit.enable_to_static(True)
    with pytest.raises(CaptureError):
        f(ramp(3))


@each_layer
def test_rollback(make):
    outer = to_static(nn.Sequential(make()), full_graph=True)
    stats = outer.forward.stats, outer[0].forward.stats
    expected = outer(ramp(2, 3))
    original = outer.forward.rollback()
    assert_same_bits([outer(ramp(2, 3)), original(ramp(2, 3))], [expected] * 2)
    assert [part.calls for part in stats] == [1, 0]


def test_to_static_checks_its_arguments_inside_a_capture():
    outer = to_static(lambda x: to_static(branchy, backend="nonsense")(x), full_graph=True)
    with pytest.raises(ValueError, match="backend must be one of"):
        outer(ramp(3))


def test_ignore_module_needs_no_source():
    module = types.ModuleType("without_source")
    exec("def double(x): return x * 2", vars(module))
    f = to_static(lambda x: module.double(x), full_graph=True)
    with pytest.raises(CaptureError, match="(?s)source of `double`.*Define it in a file"):
        f(ramp(3))
    paddle.jit.ignore_module([module])
    assert_same_bits(f(ramp(3)), ramp(3) * 2)


@each_layer
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_of_a_layer_has_its_own_parameters_and_captures(make, clone):
    net = make()
    before = net(ramp(2, 3))
    other = clone(net)
    assert_same_bits(other(ramp(2, 3)), before)
    other.linear.bias.set_value(other.linear.bias + 5)
    assert_same_bits(other(ramp(2, 3)), other.forward.dygraph_function(ramp(2, 3)))
    assert_same_bits(net(ramp(2, 3)), before)
    assert [layer.forward.stats.calls for layer in (net, other)] == [2, 2]


@each_layer
def test_decorating_keeps_no_instance_alive(make):
    net = make()
    net(ramp(2, 3)).sum().backward()
    watched = [weakref.ref(net), weakref.ref(net.linear.weight)]
    del net
    gc.collect()
    assert [ref() for ref in watched] == [None, None]


@pytest.mark.parametrize(
    "step", [lambda net, x: net(x), lambda net, x: net(x).numpy()], ids=["graph", "eager"]
)
def test_a_function_keeps_no_argument_alive(step):
    f, net, x = to_static(step), Net(), ramp(2, 3)
    with warnings.catch_warnings(action="ignore"):
        f(net, x)
    watched = [weakref.ref(net), weakref.ref(x)]
    del net, x
    gc.collect()
    assert [ref() for ref in watched] == [None, None]


def test_dropping_a_function_frees_its_graphs():
    def graphs():
        gc.collect()
        return sum(type(obj).__name__ == "Region" for obj in gc.get_objects())

    before, f = graphs(), to_static(branchy, full_graph=True)
    f(ramp(3))
    assert graphs() > before
    del f
    assert graphs() <= before


# Refusals and the fallback


def reads_values(x):
    y = x * 2
    return x * y.numpy().max()  # here


def writes_a_file(x):
    with open("log.txt", "a") as file:  # here
        file.write("call\n")
    return x


def recurses_on_a_tensor(x):
    return x if x.sum() < 1 else recurses_on_a_tensor(x / 2)  # here


def calls_without_source(x):
    return eval("lambda x: x + 1")(x)  # here


def uses_an_iterator_twice(x):
    pairs = enumerate(x[x > 0])
    first = [at for at, _ in pairs]
    return first, list(pairs)  # here


def makes_a_class(x):
    class Box:  # here
        value = x

    return Box()


def makes_a_parameter(x):
    return nn.Linear(3, 2)(x)  # here


REFUSED = {
    uses_an_iterator_twice: "used twice",
    makes_a_class: "class Box",
    makes_a_parameter: "Parameter is made inside",
    reads_values: "needs the tensor's values",
    writes_a_file: "open",
    recurses_on_a_tensor: "recursion",
    calls_without_source: "eval",
}


@pytest.mark.parametrize("function", REFUSED)
def test_a_refusal_gives_the_line_the_cause_and_a_way_out(function, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CaptureError, match=REFUSED[function]) as caught:
        to_static(function, full_graph=True)(ramp(3))
    assert f"test_to_static.py:{line_of(function, '# here')}" in str(caught.value)
    assert "# here" in str(caught.value) and "drop `full_graph=True`" in str(caught.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("function", [recurses_on_a_tensor, calls_without_source])
def test_without_a_piece_to_capture_it_runs_eagerly_with_one_warning(function):
    f = to_static(function)
    with pytest.warns(CaptureWarning, match=REFUSED[function]) as caught:
        results = [f(ramp(size)) for size in (3, 3, 4)]
    assert [warning.filename for warning in caught] == [__file__]
    assert f.stats.eager_calls == 3
    assert_same_bits(results, [function(ramp(size)) for size in (3, 3, 4)])


def test_the_fallback_still_captures_callees_and_doubles_no_effect(capsys):
    class Outer(nn.Layer):
        def __init__(self):
            super().__init__()
            self.net, self.__log = Net(), []

        def forward(self, x):
            self.__log.append(len(self.__log))
            print("call")
            y = self.net(x + paddle.rand([3]))
            return [branchy(y) * float(y.numpy().max()) for _ in range(2)], list(self.__log), locals()["x"]

    def run(wrap):
        paddle.seed(1)
        net = wrap(Outer())
        results = [net(ramp(2, 3)) for _ in range(3)]
        results[-1][0][0].sum().backward()
        return net, (results, net.net.linear.weight.grad, capsys.readouterr().out)

    with pytest.warns(CaptureWarning, match="Outer.forward` runs eagerly") as caught:
        net, actual = run(to_static)
    assert_same_bits(actual, run(lambda layer: layer)[1])
    assert len(caught) == 1 and net.forward.stats.captures == 2 and net.forward.stats.native_calls >= 9


def test_a_function_without_source_falls_back():
    f = to_static(eval("lambda x: x + 1"))
    with pytest.warns(CaptureWarning, match="cannot be found"):
        assert_same_bits(f(ramp(3)), ramp(3) + 1)


def test_source_that_was_edited_since_is_not_trusted(tmp_path):
    path, namespace = tmp_path / "edited.py", {}
    exec(compile("def f(x):\n    return x + 1\n", str(path), "exec"), namespace)
    path.write_text("def f(x):\n    return x + 2\n")
    with pytest.raises(CaptureError, match="has changed"):
        to_static(namespace["f"], full_graph=True)(ramp(3))


# Errors


def raises_on_a_tensor(x):
    if x.sum() > 0:
        raise ValueError("too large")  # here
    return x


def raises_in_a_loop(x):
    while x.sum() > 0:
        x = x - 0.1
        assert x.sum() > 1, f"fell to {float(x.sum()):.1f}"  # here
    return x


def index_out_of_range(x):
    return paddle.gather(x, (x * 9).astype("int64"))  # here


def shapes_differ(x):
    return x + paddle.ones([4])  # here


def sizes_from_the_data_differ(x):
    return x[x > 0] + x  # here


def inner_sizes_differ(x):
    return x[x > 0] @ paddle.ones([3, 2])  # here


def dtypes_differ(x):
    return paddle.matmul(x, x.astype("int32"))  # here


def shapes_differ_on_one_path(x):
    if x.sum() > 0:
        return x.reshape([2, 2])  # here
    return x


def truth_of_many(x):
    return x if x > 0 else -x  # here


def unbound_on_one_path(x):
    if x.sum() < 0:
        y = x
    return y  # here


def divides_by_zero(x):
    return x * (1 // int(x[1]))  # here


FAILING = [
    raises_on_a_tensor, raises_in_a_loop, index_out_of_range, shapes_differ, sizes_from_the_data_differ,
    inner_sizes_differ, dtypes_differ, shapes_differ_on_one_path, truth_of_many, unbound_on_one_path,
    divides_by_zero,
]  # fmt: skip
# With symbolic sizes these are found as the graph runs, by the op that the function is made of.
WORDED_BY_A_PRIMITIVE = inner_sizes_differ, shapes_differ_on_one_path


@pytest.mark.parametrize("spec", [None, [InputSpec([None])]], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("function", FAILING)
def test_an_error_is_that_of_eager_mode_at_the_users_line(function, spec):
    with pytest.raises(Exception) as expected:
        function(ramp(3))
    f = to_static(function, spec, full_graph=True)
    for _ in range(2):
        with pytest.raises(expected.type) as caught:
            f(ramp(3))
        assert caught.type is expected.type
        # pytest adds to an assertion's message.
        end = ":" if function in WORDED_BY_A_PRIMITIVE else "\nassert"
        assert str(caught.value).partition(end)[0] == str(expected.value).partition(end)[0]
        frames = [frame for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__]
        assert (frames[-1].name, frames[-1].lineno) == (function.__name__, line_of(function, "# here"))
