"""What `export` makes of a model, and what it refuses."""

import inspect

import pytest

import oarlock as paddle
from oarlock import nn
from oarlock.jit.errors import ExportError
from oarlock.jit.formats.exporting import export
from oarlock.jit.function.closed import Input, InputSize, Random, Weight
from oarlock.jit.function.structure import Slot
from oarlock.static import InputSpec

ROWS = [InputSpec([None, 2])]


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear, self.norm, self.drop = nn.Linear(2, 2), nn.BatchNorm1D(2), nn.Dropout()
        self.table = [paddle.ones([2])]

    def forward(self, x, scale=1):
        y = self.drop(self.norm(self.linear(x))) * self.table[0]
        return {"y": y * scale, "rows": x.shape[0], "note": "text"}


def test_every_end_of_the_graph_is_explained():
    net = Net()
    exported = export(net, [InputSpec([None, 2], name="features"), 3])
    assert [spec.name for spec in exported.inputs] == ["features"]
    assert exported.arguments == ((Slot(0), 3), {})
    assert {Input(0), InputSize(0, 0)} <= set(exported.sources)
    kinds = {source.name: source.kind for source in exported.sources if type(source) is Weight}
    assert kinds == dict.fromkeys(net.state_dict(), "parameter") | {"constant": "constant"}
    assert exported.outputs.keys() == {"y", "rows", "note"} and exported.outputs["note"] == "text"
    assert not exported.writes and exported.draws == 0 and net.training


def test_training_draws_numbers_and_writes_statistics():
    exported = export(Net().eval(), ROWS, training=True)
    assert {Random.KEY, Random.DRAWS} <= set(exported.sources) and exported.draws == 1
    assert {exported.sources[write.param].name for write in exported.writes} == {
        "norm._mean",
        "norm._variance",
    }


def test_the_latest_capture_stands_in_for_a_spec():
    net = paddle.jit.to_static(Net())
    with pytest.raises(ValueError, match="needs an input_spec"):
        export(net)
    net(paddle.ones([5, 2]), scale=2)
    exported = export(net)
    assert exported.inputs[0].shape == (5, 2) and exported.arguments == ((Slot(0),), {"scale": 2})


class Twice(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


def clip(grad):
    return grad.clip(-1, 1)


LOG = []


def prints(x):
    print(x)  # here
    return x


def hooks(x):
    x.register_hook(clip)  # here
    return x


def differentiates_a_pylayer(x):
    return paddle.grad(Twice.apply(x), x)  # here


def appends(x):
    LOG.append(x)  # here
    return x


def reads_values(x):
    return x.numpy()  # here


@pytest.mark.parametrize(
    "function, name",
    [
        (prints, "print"),
        (hooks, "clip"),
        (differentiates_a_pylayer, "Twice"),
        (appends, "LOG"),
        (reads_values, "numpy"),
    ],
)
def test_what_a_graph_cannot_carry_is_refused_at_its_line(function, name):
    with pytest.raises(ExportError, match=name) as caught:
        export(function, ROWS)
    lines, first = inspect.getsourcelines(function)
    assert lines[caught.value.location.line - first].endswith("# here\n")
    assert not LOG


def test_an_open_size_is_never_silently_fixed():
    with pytest.raises(ExportError, match=r"x.shape\[0\]"):
        export(lambda x: paddle.stack(x.unbind(0)[::-1]), ROWS)


class Misfit(ValueError):
    def __str__(self):
        return f"misfit: {self.args[0]}"


def raises_with_a_value(x):
    raise Misfit(f"{x.sum().item()}")


@pytest.mark.parametrize(
    "function, message",
    [
        (
            lambda x: paddle.autograd.jacobian(x.sin(), x)[:],
            r"jacobian: xs must have .* not the shape \[2, 2\]",
        ),
        (raises_with_a_value, "a check in the model failed, at .*raises_with_a_value"),
    ],
)
def test_an_error_that_is_made_of_run_time_values_can_be_printed(function, message):
    with pytest.raises(ValueError, match=message):
        export(function, ROWS)
