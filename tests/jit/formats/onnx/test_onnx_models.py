"""Whole models go through ONNX and run in onnxruntime, each at several sizes."""

import math
import os
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_runs import Exported

import oarlock as paddle
from oarlock import nn
from oarlock.jit import ExportError
from oarlock.nn import functional as F
from oarlock.static import InputSpec

VECTOR = [InputSpec([None])]
VECTORS = [np.array(values, "float32") for values in ([0.01], [3, -1, 2.5], [-7, 0.5], [1.5, 40, -2, 0.25])]


def normal(rng, *shape, dtype="float32"):
    return rng.standard_normal(shape).astype(dtype)


def evaluating(layer):
    layer.eval()
    return layer


def test_mlp_has_named_ends_and_plain_ops(tmp_path, rng):
    net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Dropout(0.5), nn.Linear(8, 3), nn.Softmax())
    exported = Exported(net, [InputSpec([None, 4], name="rows")], tmp_path)
    assert net.training
    net.eval()
    for batch in (0, 1, 7):
        exported.check(normal(rng, batch, 4))
    ends = [*exported.session.get_inputs(), *exported.session.get_outputs()]
    assert [(end.name, end.shape) for end in ends] == [("rows", ["rows_0", 4]), ("output", ["rows_0", 3])]
    assert exported.op_types() == {"MatMul", "Add", "Relu", "Softmax", "Identity"}
    assert {array.name for array in onnx.load(exported.path).graph.initializer} == set(net.state_dict())


def test_resnet_with_open_batch_height_and_width(tmp_path, rng):
    block = paddle.vision.models.resnet.BottleneckBlock
    shortcut = nn.Sequential(nn.Conv2D(4, 8, 1, 2, bias_attr=False), nn.BatchNorm2D(8))
    stem = nn.Conv2D(3, 4, 7, 2, 3), nn.BatchNorm2D(4), nn.ReLU(), nn.MaxPool2D(3, 2, 1)
    head = nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(8, 5)
    net = nn.Sequential(*stem, block(4, 2, 2, shortcut), block(8, 2), *head)
    net(paddle.randn([4, 3, 16, 16]) + 1)  # moves the running statistics
    exported = Exported(evaluating(net), [InputSpec([None, 3, None, None])], tmp_path)
    for shape in ((1, 3, 32, 32), (3, 3, 17, 22), (2, 3, 1, 5)):
        exported.check(normal(rng, *shape))
    assert {"Conv", "MaxPool"} <= exported.op_types()


class Transformer(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(20, 8), nn.Linear(8, 20)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, activation="gelu"), 2)

    def forward(self, ids):
        mask = paddle.triu(paddle.full([ids.shape[1], ids.shape[1]], -math.inf), 1)
        scores = self.head(self.encoder(self.embedding(ids), mask))
        return {"next": scores[:, -1].argmax(-1), "scores": scores}


def test_transformer_with_open_batch_and_length(tmp_path, rng):
    exported = Exported(evaluating(Transformer()), [InputSpec([None, None], "int64")], tmp_path)
    for shape in ((1, 1), (2, 9), (5, 3)):
        exported.check(rng.integers(0, 20, shape))
    assert [output.name for output in exported.session.get_outputs()] == ["next", "scores"]
    with pytest.raises(Exception, match="embedding: the ids are out of range"):
        exported([[-1]])


def test_text_generation_with_its_cache_and_early_stop(tmp_path):
    sample = runpy.run_path(str(Path(__file__).parents[4] / "samples" / "generate_text.py"))
    sizes = {"n_embd": 8, "n_head": 2, "n_layer": 2, "n_positions": 24, "vocab_size": 11}
    model = evaluating(sample["GPT2"](sizes | {"layer_norm_epsilon": 1e-5, "eos_token_id": 0}))
    specs = [InputSpec([None], "int64"), InputSpec([], "int64"), InputSpec([], "int64")]
    exported = Exported(model.generate, specs, tmp_path)
    (tokens,) = exported([1, 2, 3], 9, -1)
    for call in (([1, 2, 3], 9, -1), ([1, 2, 3], 9, tokens[4]), ([4], 1, -1)):
        exported.check(*call)
    assert {"Loop", "If", "SequenceInsert"} <= exported.op_types()


def halving(x):
    turns, path = 0, [x]
    while x.abs().sum() > 1:
        x, turns = (x / 2 if x[0] > 0 else x * -0.25), turns + 1
        path.append(x)
        if turns == 5:
            break
    return x, turns, paddle.stack(path), path[turns // 2], path


def growing(x):
    for value in x:
        if value > 0:
            x = paddle.concat([x, value.reshape([1]) * 2])
    return x, x[x > 1], x[::-2], paddle.sort(x), len(x) ** 2 // 3 % 5


def counting(x):
    n, v = len(x), float(x[0])
    rounded = (
        round(v),
        math.floor(v),
        int(v),
        v // 2,
        v % 2,
        v / n,
        -7 // n,
        1 % n,
        1 // n * 3,
        n << 2,
        n >> 1,
        n ^ 5,
    )
    return *rounded, min(v, 1.0), max(n, 2), math.sqrt(n), math.tanh(v), v > n, not v < 0 and n != 3, 7, 0.5


def writing(x):
    y = paddle.zeros([len(x), 4])
    y[:, 1], y[::2, 2:] = x, 3.0
    for at in range(len(x)):
        y[at, 0] = x[: at + 1].sum()
    x[0] = 9.0
    return y, x * 2


@pytest.mark.parametrize("function", [halving, growing, counting, writing])
def test_program(function, tmp_path):
    exported = Exported(function, VECTOR, tmp_path)
    for x in VECTORS:
        exported.check(x)


class ForceField(nn.Layer):
    def __init__(self):
        super().__init__()
        self.kinds = nn.Embedding(3, 4)
        self.radial = nn.Sequential(nn.Linear(1, 4), nn.Silu(), nn.Linear(4, 4), nn.GELU())

    def forward(self, positions, kinds):
        positions.stop_gradient = False
        gaps = (positions.unsqueeze(0) - positions.unsqueeze(1)).square().sum(-1)
        first, second = paddle.nonzero((gaps > 0) & (gaps < 4)).unbind(1)
        distances = (positions[first] - positions[second]).norm(axis=-1, keepdim=True)
        messages = (
            self.radial(distances) * self.kinds(kinds)[second] * (paddle.cos(distances * math.pi / 2) + 1)
        )
        assert (distances > 1e-4).all(), "two atoms overlap"
        energy = paddle.zeros([len(kinds), 4], positions.dtype).index_add(first, 0, messages).tanh().sum()
        (slope,) = paddle.grad(energy, positions, create_graph=True)
        (stiffness,) = paddle.grad(slope.square().sum(), positions)
        return energy, -slope, stiffness


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_force_field_with_a_neighbour_list_and_a_second_derivative(dtype, tmp_path, rng):
    paddle.set_default_dtype(dtype)
    exported = Exported(ForceField(), [InputSpec([None, 3], dtype), InputSpec([None], "int64")], tmp_path)
    for atoms in (1, 2, 9):
        exported.check(normal(rng, atoms, 3, dtype=dtype), rng.integers(0, 3, atoms))


def with_slope(function, **options):
    def both(x):
        x.stop_gradient = False
        y = function(x)
        return y, paddle.grad(y, x, **options)[0]

    return both


def branching(x):
    y = x.sqrt() if x.min() > 0 else x  # the gradient of the untaken side would be NaN
    return (y * x).sum()


def looping(x):
    y, kept = x, [x]
    while y.abs().sum() > 1:
        y = (y * 0.5).sin() * x.tanh() if y[0] > 0 else y / 3
        kept.append(y)
        if len(kept) > 50:
            raise RuntimeError("it does not settle")
    return paddle.stack(kept).square().sum() + y.sum()


def nested(x):
    y = x
    while y.abs().sum() > 0.5:
        z = y
        while z.abs().max() > 0.3:
            z = z * x.cos() * 0.6
        y = y * 0.3 + z.square() * 0.1
    return y.sum()


@pytest.mark.parametrize("function", [branching, looping, nested])
def test_gradient_through_control_flow(function, tmp_path):
    exported = Exported(with_slope(function, create_graph=True), VECTOR, tmp_path)
    for x in VECTORS:
        exported.check(x)


def test_gradient_through_a_branch_that_the_runtime_folds(tmp_path):
    weight = paddle.to_tensor(0.5, stop_gradient=False)

    def function(x):
        if x[0] > 0:
            x = x * (weight.sin() if weight > 0 else weight)
        return x.square().sum()

    def slopes(x):
        return paddle.grad(function(x) * weight, weight)

    exported = Exported(slopes, VECTOR, tmp_path)
    for x in VECTORS:
        exported.check(x)


def test_gradients_that_may_be_absent(tmp_path):
    def function(x):
        x.stop_gradient, other = False, paddle.ones([2])
        other.stop_gradient = False
        return paddle.grad(x.square().sum(), [other, x], allow_unused=True)

    (slope,) = Exported(function, VECTOR, tmp_path)(VECTORS[1])
    assert slope.tolist() == [6, -2, 5]


def test_raise_in_a_loop_with_several_results(tmp_path):
    def function(x):
        while x.abs().sum() > 1:
            with paddle.no_grad():
                if x.max() > 30:
                    raise ValueError("too large")
            x = x / 2
        return x, x.sum()

    exported = Exported(function, VECTOR, tmp_path)
    exported.check(VECTORS[1])
    with pytest.raises(Exception, match="ValueError: too large"):
        exported(VECTORS[3])


def test_gradient_inside_a_loop(tmp_path):
    def relax(x):
        while x.abs().max() > 0.5:
            x = x.detach()
            x = x - 0.2 * with_slope(lambda x: (x * x + x.cos()).sum())(x)[1]
        return x

    exported = Exported(relax, VECTOR, tmp_path)
    for x in VECTORS:
        exported.check(x)


IMAGE_LAYERS = {
    "same": lambda: nn.Conv2D(2, 4, 3, 2, "SAME", groups=2),
    "transposed": lambda: nn.Conv2DTranspose(2, 3, 3, 2, 1, output_padding=1),
    "average": lambda: nn.AvgPool2D(3, 2, 1, ceil_mode=True),
    "max": lambda: nn.MaxPool2D(2, 3, ceil_mode=True),
    "adaptive": lambda: nn.AdaptiveMaxPool2D([2, 3]),
    "resize": lambda: nn.Upsample(scale_factor=1.5, mode="bilinear"),
}


@pytest.mark.parametrize("name", IMAGE_LAYERS)
def test_image_layer_and_its_gradient(name, tmp_path, rng):
    layer = IMAGE_LAYERS[name]()
    function = with_slope(lambda x: layer(x).square())
    exported = Exported(function, [InputSpec([None, 2, None, 7])], tmp_path)
    for shape in ((1, 2, 4, 7), (2, 2, 9, 7)):
        exported.check(normal(rng, *shape))
    Exported(function, [normal(rng, *shape)], tmp_path).check(normal(rng, *shape))


def test_random_numbers_are_new_in_each_run_unless_seeded(tmp_path):
    with pytest.warns(UserWarning, match="opset 18, because it cannot be in 15"):
        exported = Exported(
            lambda: (paddle.randn([2000]), paddle.uniform([5], seed=7)), [], tmp_path, opset_version=15
        )
    (first, seeded), (second, _) = exported(), exported()
    assert (
        abs(first.mean()) < 0.2 and abs(first.std() - 1) < 0.2 and abs(np.corrcoef(first, second)[0, 1]) < 0.2
    )
    np.testing.assert_allclose(seeded, paddle.uniform([5], seed=7).numpy(), atol=1e-6)


def test_failed_checks_stop_the_run_and_say_why(tmp_path):
    def guarded(x):
        assert x.sum() < 100, "too much"
        if x[0] < 0:
            x = x + x[-3]
        return x / (1 / float(x[0]))

    exported = Exported(guarded, VECTOR, tmp_path)
    exported.check(VECTORS[1])
    for values, message in (
        ([200], "AssertionError: too much"),
        ([-1, 2], "do not fit"),
        ([0], "division by zero"),
    ):
        with pytest.raises(Exception, match=rf"{message} \(test_onnx_models.py:\d+\)"):
            exported(np.array(values, "float32"))


class Counting(nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", paddle.zeros([]))

    def forward(self, x):
        self.seen.add_(x.sum())
        return x


def second_order_through_a_loop(x):
    return paddle.grad(with_slope(looping, create_graph=True)(x)[1].sum(), x)


def hooked(x):
    y = x * 2
    y.register_hook(lambda grad: grad * 3)
    return y.sum()


def gradient_in_a_branch(x):
    y = x.square().sum()
    return paddle.grad(y, x)[0] if y > 1 else x


REFUSALS = {
    "taken inside a branch or loop": (gradient_in_a_branch, "if y > 1 else x"),
    "changes `seen`, and an ONNX model keeps no state": (Counting(), "self.seen.add_"),
    "gradient of a gradient that passes through": (second_order_through_a_loop, "paddle.grad(y, x"),
    "needs Python|meets a hook": (with_slope(hooked), ""),
    "needs Python": (lambda x: print(x) or x, "print(x)"),
    "complex numbers": (lambda x: x.astype("complex64"), "astype"),
    "form of the function's result depends": (lambda x: x if x.sum() > 0 else None, ""),
    "returns the string": (lambda x: (x, "label"), ""),
    "returns no tensor": (lambda x: None, ""),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_refusal_keeps_the_earlier_file(cause, tmp_path):
    function, line = REFUSALS[cause]
    (tmp_path / "model.onnx").write_bytes(b"earlier")
    with pytest.raises(ExportError, match=cause) as caught:
        paddle.onnx.export(function, tmp_path / "model", VECTOR)
    assert line in str(caught.value)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


def test_a_failed_write_keeps_the_earlier_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("no space left")

    (tmp_path / "model.onnx").write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        paddle.onnx.export(F.relu, tmp_path / "model", VECTOR)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


def test_paths_opsets_and_the_spec_of_to_static(tmp_path):
    net = paddle.jit.to_static(nn.Linear(2, 2), input_spec=[InputSpec([None, 2], name="weight")])
    for version, written in ((9, 14), (17, 17)):
        paddle.onnx.export(net, tmp_path / "new folder" / "модель.v1", opset_version=version)
        model = onnx.load(tmp_path / "new folder" / "модель.v1.onnx")
        assert (model.opset_import[0].version, model.graph.input[0].name) == (written, "weight")


@pytest.mark.parametrize(
    "name, options, message",
    [
        ("", {}, "names no file"),
        ("m", {"opset_version": 99}, "not 99"),
        ("m", {"output_spec": []}, "output_spec"),
    ],
)
def test_bad_arguments(name, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        paddle.onnx.export(F.relu, f"{tmp_path}/{name}", VECTOR, **options)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_edge_values_stay_finite(tmp_path, dtype):
    def edges(x):
        tokens, allowed = x.reshape([1, -1, 1, 2]), x[:, :1] > x[:, 0]
        labels = paddle.where(x[:, 0] > 0, 1, -100).astype("int64")
        return (
            F.scaled_dot_product_attention(tokens, tokens, tokens, allowed),
            F.scaled_dot_product_attention(tokens, tokens, tokens, allowed.astype(dtype).log()),
            F.cross_entropy(x, labels),
            F.normalize(x),
            F.cosine_similarity(x, x),
            F.softplus(x, 50, 1000),
            x.std(1),
            x.log().logsumexp(1).exp(),
        )

    exported, x = Exported(edges, [InputSpec([None, 2], dtype)], tmp_path), np.array([[0, 0], [3, 4]], dtype)
    exported.check(x)
    assert all(np.isfinite(result).all() for result in exported(x))


@pytest.mark.parametrize("order", [("total", "part"), ("part", "total")], ids="-".join)
def test_inputs_are_in_the_order_of_the_signature_after_a_keyword_call(order, tmp_path):
    function = paddle.jit.to_static(lambda total, part: total - part, full_graph=True)
    function(**{name: paddle.ones([1]) for name in order})
    exported = Exported(function, None, tmp_path)
    assert [given.name for given in exported.session.get_inputs()] == ["total", "part"]
    exported.check(np.float32([5]), np.float32([2]))
