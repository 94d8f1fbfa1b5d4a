"""`jit.explain` says what a call would really do, in the user's names, and does none of it."""

import dataclasses
import functools
import gc
import inspect
import itertools
import re
import warnings
import weakref
from collections import Counter

import numpy as np
import pytest
from gpu.stages import emulated_gpu

import oarlock as paddle
from bits import assert_same_bits
from oarlock import jit, nn
from oarlock.jit.calling.history import MOST_EVENTS
from oarlock.runtime.cpu import timing
from oarlock.static import InputSpec

GENERATED_NAME = re.compile(r"\b[vc]\d+\b|\._(data|edge|parameters\[|sub_layers\[)|MISS")
FACTOR = 2


def ones(*shape, grad=False, dtype="float32"):
    x = paddle.ones(shape or [2, 4], dtype)
    x.stop_gradient = not grad
    return x


def section(explanation, heading):
    return re.search(rf"\n{heading}\n-+\n(.*?)(\n\n[^\n]+\n-+\n|\Z)", str(explanation), re.DOTALL)[1]


def at(function, text):
    """`file:line` of the line of `function` that has `text`."""
    lines, first = inspect.getsourcelines(function)
    return f"test_explain.py:{first + next(n for n, line in enumerate(lines) if text in line)}"


def squash(x):
    return x.tanh()


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc, self.scale = nn.Linear(4, 4), 0.5

    def forward(self, x):
        hidden = self.fc(x)
        return squash(hidden) * self.scale


def test_the_text_has_kernels_guards_graphs_and_source():
    explanation = jit.explain(Net(), ones())
    assert str(explanation).startswith("Net.forward(x: float32[2, 4])\nThis call would make capture 1")
    forward, backward = section(explanation, "Kernels").split("Backward of stretch 1")
    assert re.search(r"k1 +matmul\+add\+tanh\+multiply +float32\[2, 4\]", forward)
    assert "hidden = self.fc(x) | return x.tanh()" in forward and "(gradient)" not in forward
    assert f"{at(Net.forward, 'self.fc')} (gradient)" in backward
    guards = section(explanation, "Guards")
    assert "self.fc.weight.shape == [4, 4], .dtype == float32, .stop_gradient is False" in guards
    assert "self.scale == 0.5" in guards
    assert re.search(rf"= tanh\(%1\) +# {at(squash, 'tanh')}", section(explanation, "Graph as captured"))
    assert re.search(r"matmul\(x, self.fc.weight\) +# k1 ", section(explanation, "Graph after optimisation"))
    source = section(explanation, "Converted source")
    assert jit.to_static(squash).code.strip() in source and "def forward(self, x):" in source


def test_the_optimised_graph_is_the_one_that_was_compiled():
    def twice(x):
        return x.tanh() * 1 + x.tanh()

    explanation = jit.explain(twice, ones())
    assert section(explanation, "Graph as captured").count("tanh(") == 2
    assert re.findall(r"= (\w+)\(", section(explanation, "Graph after optimisation")) == ["tanh", "add"]


def test_a_call_of_a_numpy_kernel_is_listed_among_the_kernels():
    explanation = jit.explain(lambda x: paddle.nonzero(x.tanh()), ones())
    assert "nonzero" in section(explanation, "Kernels") and "Host level" not in str(explanation)


def printed_in_a_loop(x):
    while x.sum() < 20:
        print("a turn")
        x = x * 2 + x.exp()
    return x


@pytest.mark.parametrize("function", [Net(), printed_in_a_loop], ids=["whole", "with-host-steps"])
def test_the_kernels_shown_are_those_that_then_run(function):
    captured = jit.to_static(function)
    captured(ones(grad=True))
    shown = jit.explain(captured, ones(grad=True))._findings.kernels
    with timing.recording() as recording:
        captured(ones(grad=True)).backward(ones())
    ran = {event.launch for event in recording.events if event.launch.origin}
    assert len(shown) > 3 and ran == {launch for kernel in shown for launch in kernel.launches}


def test_a_loss_whose_graph_is_partly_freed_has_no_backward_pass():
    layer = nn.Linear(4, 1)

    def step(x):
        loss = layer(x).sum()  # the way to the bias keeps no values, so it outlasts the backward pass
        loss.backward()
        return loss

    kernels = section(jit.explain(step, ones()), "Kernels")
    assert "(gradient)" in kernels and "Backward of" not in kernels


def test_nothing_happens_and_nothing_is_learnt(capsys):
    def train(explains):
        paddle.seed(1)
        net, log = Net(), []
        optimizer = paddle.optimizer.Momentum(parameters=net.parameters())

        @jit.to_static(full_graph=True, backend="reference")
        def step(x, rate):
            loss = (net(x + paddle.rand([4])) * rate).sum()
            loss.backward()
            optimizer.step()
            x.add_(x)
            log.append(1)
            print("step")
            return loss

        x, losses = ones(), []
        for _ in range(2):
            for rate in (0.5, 0.25, 2.0) * explains:
                jit.explain(step, x, rate)
            losses.append(step(x, 2.0))
        arrays = [t.numpy() for t in (x, *losses, net.fc.weight, net.fc.weight.grad)]
        return arrays, (log, dataclasses.asdict(step.stats), str(step.concrete_program), capsys.readouterr())

    (found, facts), (expected, expected_facts) = train(True), train(False)
    assert facts == expected_facts
    for pair in zip(found, expected):
        assert_same_bits(*pair)


def test_a_plain_layer_stays_plain():
    net = Net()
    jit.explain(net, ones())
    assert "forward" not in vars(net)


class Options:
    mode = "a"

    def __repr__(self):
        raise AssertionError("the user's code was run")


def guarded():
    net, options, table, items, array, offset = Net(), Options(), {"k": 1}, [1], np.ones(2), 1

    def function(x, y, flag=None):
        if options.mode == "a" and array[0] and not flag and x is not y:
            x = net(x) * FACTOR + table["k"] + len(items) + offset
        return x + y

    def set_offset(value):
        nonlocal offset
        offset = value

    return jit.to_static(function, backend="reference"), locals()


CHANGES = [
    ("x = ones(1, 4)", "`x.shape` was [2, 4], and is now [1, 4]"),
    ("y = ones(dtype='float64')", "`y.dtype` was float32, and is now float64"),
    ("x = ones(grad=True)", "`x.stop_gradient` was True, and is now False"),
    ("y = 3", "`y` was a Tensor, and is now 3"),
    ("y = x", "`x` and `y` are now one object"),
    ("keywords = {'flag': 0}", "the keywords of the call were [], and are now ['flag']"),
    ("net.scale = 'x'", "`net.scale` was 0.5, and is now 'x'"),
    ("net.fc = nn.Linear(4, 1)", "`net.fc.weight.shape` was [4, 4], and is now [4, 1]"),
    ("net.fc = nn.Identity()", "`net.fc` was a Linear, and is now an Identity"),
    ("net.fc.bias = None", "`net.fc.bias` was a Parameter, and is now None"),
    ("options.mode = options", "`vars(options)` now has 'mode'"),
    ("table['k'] = options", "`table['k']` was 1, and is now an Options"),
    ("table.clear()", "`table['k']` is no longer there"),
    ("items.append(2)", "`len(items)` was 1, and is now 2"),
    ("array[0] = 5", "the content of `array` has changed"),
    ("set_offset(-0.0)", "`offset` was 1, and is now -0.0"),
    ("patch.setitem(module, 'FACTOR', 3)", "`FACTOR` was 2, and is now 3"),
    ("patch.setitem(module, 'squash', lambda x: x)", "`squash.__code__` was squash (test_explain.py:"),
    ("paddle.set_grad_enabled(False)", "`is_grad_enabled()` was True, and is now False"),
]


@pytest.mark.parametrize("change, cause", CHANGES, ids=[change for change, _ in CHANGES])
def test_a_recapture_names_the_guard_with_both_values(change, cause, monkeypatch):
    function, names = guarded()
    names |= {"x": ones(), "y": ones(), "keywords": {}, "patch": monkeypatch, "module": globals()}
    function(names["x"], names["y"])
    exec(change, globals(), names)
    explanation = jit.explain(function, names["x"], names["y"], **names["keywords"])
    assert f"Cause of the capture: {cause}" in str(explanation)
    assert not GENERATED_NAME.search(re.sub(r"<svg.*</svg>", "", explanation.html(), flags=re.DOTALL))


def test_names_through_nested_closures_caches_and_subclasses_of_dict():
    def scaled(weight):
        return lambda x: x * weight

    size_of, fn, weight, key, counts = functools.cache(lambda key: 3), scaled(4), 5, Options(), Counter()

    def f(x):
        return fn(x) * weight * size_of(key) * counts.get("up", 1)

    guards = list(map(str, itertools.chain(*jit.explain(f, ones())._findings.guards.values())))
    assert {"weight == 4", "weight == 5", "<lambda>(key) == 3", "'up' not in counts"} <= set(guards)


def test_past_captures_are_kept_with_their_causes():
    net = jit.to_static(Net(), backend="reference")
    for rows in (1, 1, 2, 3, 4):
        net(ones(rows, 4))
    explanation = jit.explain(net, ones(2, 4))
    assert "would run the graph of capture 2," in str(explanation) and "5 calls, 3 graphs" in str(explanation)
    past = section(explanation, "Captures and fallbacks so far")
    caller = at(test_past_captures_are_kept_with_their_causes, "net(ones(rows")
    assert f"2. Call 3, from {caller}: `x.shape` was [1, 4], and is now [2, 4] (a guard of capture 1)" in past
    assert past.endswith("A graph for any `x.shape[0]`.")


def test_the_history_is_bounded_and_keeps_no_argument_alive():
    function = jit.to_static(
        lambda x, options, name: x if options.mode == name else -x, backend="reference", full_graph=True
    )
    x, options = ones(), Options()
    with pytest.warns(jit.CaptureWarning):
        for count in range(MOST_EVENTS + 3):
            function(x, options, str(count))
    explanation = jit.explain(function, x, options, "new")
    alive = [weakref.ref(x), weakref.ref(options)]
    del x, options
    gc.collect()
    assert [ref() for ref in alive] == [None, None]
    assert str(explanation).count(". Call ") == MOST_EVENTS and "without the first 3 captures" in str(
        explanation
    )


def peak(x, net):
    y = net(x)
    return squash(y) / y.numpy().max()


def test_a_graph_break_gives_its_line_and_the_captures_of_its_parts():
    function, net = jit.to_static(peak, backend="reference"), Net()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        text = str(jit.explain(function, ones(), net))
    assert (
        "would run as several graphs" in text and f"{at(peak, 'numpy')}, in peak:  return squash(y)" in text
    )
    function(ones(), net)
    net.scale = 2
    function(ones(), net)
    past = section(jit.explain(function, ones(), net), "Captures and fallbacks so far")
    own, layer, callee = re.split(
        r"\n  `(?:peak, from line \d+|squash)`, a piece or a callee of [^:]*:", past
    )
    assert own.count("No graph: numpy() needs") == 2 and at(peak, "squash") in callee
    assert "`net.scale` was 0.5, and is now 2" in layer
    assert "would raise an error" in str(jit.explain(jit.to_static(peak, full_graph=True), ones(), net))


class Double(paddle.autograd.PyLayer):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, grad):
        return grad * 2


@pytest.mark.parametrize(
    "function, reason",
    [
        (lambda x: print(x), "host_call: the call of `print` needs Python"),
        (lambda x: paddle.grad(Double.apply(x), x), "grad: the gradient may call a hook or a PyLayer"),
        (printed_in_a_loop, "loop: it holds a step that runs at host level"),
        (jit.to_static(squash, backend="reference"), 'tanh: backend="reference"'),
    ],
)
def test_host_level_nodes_have_their_reasons(function, reason):
    assert reason in section(jit.explain(function, ones(grad=True)), "Host level")


def test_a_gradient_that_may_meet_freed_values_shows_at_host_level():
    def twice(x):
        y = x.exp() if x.sum() > 0 else x + 1
        return [paddle.grad(y.sum(), x) for _ in range(2)]

    expected = f"{at(twice, 'x.exp()')}  y = x.exp() if x.sum() > 0 else x + 1\n"
    found = section(jit.explain(twice, -ones(grad=True)), "Host level")
    assert expected in found and "cond: a gradient through this code" in found


def test_on_a_gpu_it_names_the_ops_that_visit_the_host():
    with emulated_gpu():
        explanation = jit.explain(lambda x: paddle.linalg.matrix_exp(x.tanh() + 1), ones(2, 2).cuda())
    assert "tanh+add" in section(explanation, "Kernels")
    assert ".place is a GPU" in section(explanation, "Guards")
    assert "its operands are copied to the CPU" in section(explanation, "Host level")


def test_methods_specs_and_loaded_models(tmp_path):
    class Model(Net):
        @jit.to_static(input_spec=[InputSpec([None, 4])], backend="reference")
        def half(self, x, function=2):
            return x / function

    text = str(jit.explain(Model().half, ones(2, 3), function=4))
    assert "half(x: float32[2, 3], function: 4)" in text and "input x: float32[x.shape[0], 3]" in text
    assert "does not fit InputSpec" in text
    jit.save(Net(), tmp_path / "net", [ones()])
    text = str(jit.explain(jit.load(tmp_path / "net"), ones()))
    assert "a loaded model" in text and "matmul(args[1], self.fc.weight)" in text


def test_what_cannot_be_explained():
    with pytest.raises(TypeError, match="explain takes a function, a method or a Layer, not Net"):
        jit.explain(Net, ones())
    assert "missing 1 required positional argument" in str(jit.explain(squash))
    function = jit.to_static(squash)
    function.rollback()
    assert "eagerly since `rollback()`" in str(jit.explain(function, ones()))


def test_an_op_whose_operand_is_overwritten_says_so():
    def function(x):
        y = x * 2
        z = y * y
        print(z)
        y.add_(paddle.ones([2]))
        return z

    report = str(paddle.jit.explain(function, paddle.ones([2]).requires_grad_()))
    assert "a write in place may overwrite" in report and "seen outside the process" not in report
