"""Making, calling, transforming and inlining a closed function, with no file in between."""

import gc
import weakref

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock import nn, static
from oarlock.eager.core.mode import static_tracer
from oarlock.jit import CaptureError
from oarlock.jit.execution.plan import Level
from oarlock.jit.function.calling import Caller
from oarlock.jit.function.closed import Input, InputSize, ParamAlias, Random, ViewAlias, Write
from oarlock.jit.function.inlining import inline
from oarlock.jit.function.making import make
from oarlock.jit.function.purpose import Purpose
from oarlock.jit.function.structure import Slot
from oarlock.jit.static.inlining import IntoProgram
from oarlock.jit.transforms.cloning import Cloner
from oarlock.pir_utils import IrGuard
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.verifier import InvalidGraph
from oarlock.runtime.ops import elementary
from oarlock.static import InputSpec

ROWS = InputSpec([None, 2])
TABLE = paddle.to_tensor([0.5, -2.0])


def rows(count, scale=1.0):
    return paddle.to_tensor(np.cos(np.arange(2 * count, dtype="float32")).reshape(count, 2) * scale)


def straight(x):
    return x.sin() * TABLE


def halving(x):
    while x.abs().max() > 1:
        x = x.sin() + x / 2 - x.sin()
    return x * 3


def nested(x):
    return {"sum": x.sum(), "parts": (x * 2, [x.shape[0], "text", None])}


def drawing(x):
    return x + paddle.rand(x.shape) * paddle.rand([1])


def drawing_in_a_loop(x):
    for _ in range(x.shape[0]):
        x = x + paddle.rand([1])
    return x * 1


def writing(x):
    x[0] = 7
    return x[1:]


def either(x):
    return x * 2 if x.shape[0] > 2 else None


def differentiating(x):
    y = x * 1
    y.stop_gradient = False
    return paddle.grad(y.sin().sum(), y)[0]


FUNCTIONS = [straight, halving, nested, drawing, drawing_in_a_loop, writing, either, differentiating]


def outcome(call, count):
    """The result, the argument afterwards, and the next random number."""
    paddle.seed(count)
    x = rows(count, 9.0)
    return call(x), x, paddle.rand([1])


def in_a_capture(caller):
    return paddle.jit.to_static(lambda x: caller([x]), full_graph=True)


# Making


def test_the_ends_of_the_graph_are_explained():
    function = make(lambda x, *, scale: x * TABLE * scale, [ROWS], {"scale": 3})
    assert [spec.name for spec in function.inputs] == ["x"]
    assert function.arguments == ((Slot(0),), {"scale": 3}) and function.outputs == Slot(0)
    (weight,) = function.weights
    assert weight.tensor is TABLE and (weight.kind, weight.trainable) == ("constant", False)
    assert set(function.sources) == {Input(0), InputSize(0, 0), weight}


def test_an_example_gives_its_shape_and_dtype():
    function = make(
        lambda pair: pair["a"] + pair["b"], [{"b": np.zeros([3], "int32"), "a": paddle.ones([1], "int32")}]
    )
    assert [(spec.name, spec.shape, spec.dtype) for spec in function.inputs] == [
        ("pair_0", (1,), paddle.int32),
        ("pair_1", (3,), paddle.int32),
    ]


def test_writes_aliases_and_draws_are_recorded():
    function = make(writing, [ROWS])
    place = function.sources.index(Input(0))
    assert [(type(write), write.param) for write in function.writes] == [(Write, place)]
    assert list(map(type, function.aliases)) == [ParamAlias, ViewAlias]
    assert make(drawing, [ROWS]).draws == 2 and type(make(drawing_in_a_loop, [ROWS]).draws) is Slot
    assert {Random.KEY, Random.DRAWS} <= set(make(drawing, [ROWS]).sources)


def test_it_needs_nothing_of_the_python_that_it_came_from():
    layer = nn.Linear(2, 3)
    function, expected, source = make(layer, [ROWS]), layer(rows(4)), weakref.ref(layer)
    del layer
    gc.collect()
    assert source() is None
    assert_same_bits(Caller(function)([rows(4)]), expected)


def test_the_purpose_gives_the_words_and_the_class_of_errors():
    class MappingError(CaptureError):
        pass

    purpose = Purpose("body", "mapped", MappingError)
    with pytest.raises(MappingError, match="numpy"):
        make(lambda x: x.numpy(), [ROWS], purpose=purpose)
    with pytest.raises(TypeError, match=r"the mapped body takes the inputs \['x'\]"):
        Caller(make(straight, [ROWS]), purpose=purpose)([])


# Calling and inlining


@pytest.mark.parametrize("source", FUNCTIONS)
@pytest.mark.parametrize("how", ["native", "reference", "inlined"])
def test_a_call_does_what_the_source_does(source, how):
    caller = Caller(make(source, [ROWS]), level=Level.REFERENCE if how == "reference" else Level.NATIVE)
    call = in_a_capture(caller) if how == "inlined" else lambda x: caller([x])
    for count in (2, 3):
        assert_same_bits(outcome(call, count), outcome(source, count))


@pytest.mark.parametrize(
    "args, kwargs, error, message",
    [
        ([], {}, TypeError, r"\['x'\] are not given"),
        ([rows(1), rows(1)], {}, TypeError, "but 2 arguments are given"),
        ([rows(1)], {"x": rows(1)}, TypeError, "a second time"),
        ([rows(1)], {"y": 1}, TypeError, "has no argument 'y'"),
        ([rows(1), 4], {}, ValueError, "was fixed to 3 when the function was captured"),
        ([rows(2).T[:1].T], {}, ValueError, r"float32\[\?, 2\], but float32\[2, 1\] is given"),
        ([rows(1).astype("float64")], {}, ValueError, r"but float64\[1, 2\] is given"),
    ],
)
def test_a_call_that_does_not_fit_is_refused(args, kwargs, error, message):
    with pytest.raises(error, match=message):
        Caller(make(lambda x, n: x * n, [ROWS, 3]))(args, kwargs)


def test_other_weights_can_stand_in():
    caller, other = Caller(make(straight, [ROWS])), paddle.to_tensor([3.0, 4.0])
    assert_same_bits(caller([rows(2)], weights=[other]), rows(2).sin() * other)
    with pytest.raises(ValueError, match=r"was captured as float32\[2\], and is now float32\[3\]"):
        caller([rows(2)], weights=[paddle.ones([3])])
    for weights in ([], [other, other]):
        with pytest.raises(TypeError, match="has 1 weights"):
            caller([rows(2)], weights=weights)


@pytest.mark.parametrize("source", [straight, halving, drawing, drawing_in_a_loop, differentiating])
def test_it_is_inlined_in_a_static_program(source):
    function = make(source, [ROWS])
    with IrGuard(), static.program_guard(program := static.Program()):
        x = static.data("x", [None, 2])
        y = inline(function, IntoProgram(static_tracer(), "body"), [x], [w.tensor for w in function.weights])
    assert program.global_block().ops[-1].name() == "pd_op.body"
    run = lambda x: paddle.to_tensor(static.Executor().run(program, {"x": x.numpy()}, [y])[0])
    for count in (2, 3):
        assert_same_bits(outcome(run, count), outcome(source, count))


# Passes


class SinToTanh(Cloner):
    def node(self, node):
        if node.op is elementary.sin:
            self.value_map[node.result] = self.builder.apply(
                elementary.tanh, self.values(node.inputs), {}, node.recorded
            )
        else:
            super().node(node)


class Net(nn.Linear):
    def __init__(self, activation):
        super().__init__(2, 2, nn.initializer.Assign([[0.5, -1.0], [2.0, 0.25]]))
        self.activation = activation

    def forward(self, x):
        for _ in range(x.shape[0]):
            x = self.activation(super().forward(x))
        return x.sum(0)


@pytest.mark.parametrize("inlined", [False, True])
def test_the_result_of_a_pass_is_called_differentiated_and_inlined(inlined):
    def with_gradients(call, layer):
        x = rows(3)
        x.stop_gradient = False
        y = call(x)
        return y, paddle.grad((y * y).sum(), [x, layer.weight, layer.bias])

    with_sin, with_tanh = Net(paddle.sin), Net(paddle.tanh)
    original = make(with_sin, [ROWS])
    transformed = original.with_graph(SinToTanh(Builder()).graph(original.graph))
    for function, expected in ((transformed, with_tanh), (original, with_sin)):
        caller = Caller(function)
        call = in_a_capture(caller) if inlined else lambda x, caller=caller: caller([x])
        assert_same_bits(with_gradients(call, with_sin), with_gradients(expected, expected))


def test_a_pass_that_changes_the_ends_has_to_say_so():
    function = make(straight, [ROWS])
    for other in (make(nested, [ROWS]), make(lambda x: (x * TABLE).sum(), [ROWS])):
        with pytest.raises(InvalidGraph, match="where the function has"):
            function.with_graph(other.graph)
