"""With sizes of None in its InputSpec, a function is captured once and gives eager's bits at every size."""

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock import nn
from oarlock.nn import functional as F
from oarlock.static import InputSpec

# The first call is at a size of 1, which a capture must not take for a constant, nor for a broadcast axis.
SIZES = [{"n": 1, "t": 5}, {"n": 3, "t": 1}, {"n": 2, "t": 19}]
ROWS, STEPS, IMAGES, IDS = ("n", 4), ("n", "t", 4), ("n", 4, "t", 6), (int, "n", "t")


def plain(function):
    return lambda: function


def written(x):
    y = x * 1
    y[0] = 2
    y[:, -1] += x[:, 0]
    return y


class Padded(nn.LSTM):
    def forward(self, x, state, ids):
        return super().forward(x, (state, state * 2), ids.clip(1, x.shape[1]))


LAYERS = {
    "linear": (lambda: nn.Linear(4, 3), STEPS),
    "embedding": (lambda: nn.Embedding(4, 3, padding_idx=0), IDS),
    "dropout": (lambda: nn.Dropout(0.3), STEPS),
    "dropout2d": (lambda: nn.Dropout2D(0.3), IMAGES),
    "prelu": (lambda: nn.PReLU(4), IMAGES),
    "flatten": (nn.Flatten, IMAGES),
    "conv1d": (lambda: nn.Conv1D(4, 2, 3, padding="SAME", stride=2, data_format="NLC"), STEPS),
    "conv2d": (lambda: nn.Conv2D(4, 6, 3, padding=1, stride=2, groups=2), IMAGES),
    "conv2d_transpose": (lambda: nn.Conv2DTranspose(4, 2, 3, stride=2), IMAGES),
    "max_pool": (lambda: nn.MaxPool2D(3, 2, 1), IMAGES),
    "avg_pool": (lambda: nn.AvgPool2D(3, 2, 1), IMAGES),
    "adaptive_pool": (lambda: nn.AdaptiveAvgPool2D(2), IMAGES),
    "upsample": (lambda: nn.Upsample(scale_factor=2, mode="bilinear"), IMAGES),
    "pad": (lambda: nn.Pad2D(1, mode="replicate"), IMAGES),
    "batch_norm": (lambda: nn.BatchNorm2D(4), IMAGES),
    "batch_norm_rows": (lambda: nn.BatchNorm1D(4), ROWS),
    "layer_norm": (lambda: nn.LayerNorm(4), STEPS),
    "group_norm": (lambda: nn.GroupNorm(2, 4), IMAGES),
    "instance_norm": (lambda: nn.InstanceNorm2D(4), IMAGES),
    "attention": (lambda: nn.MultiHeadAttention(4, 2), STEPS),
    "encoder": (lambda: nn.TransformerEncoderLayer(4, 2, 8), STEPS),
    "lstm": (lambda: nn.LSTM(4, 3), STEPS),
    "gru": (lambda: nn.GRU(4, 3, direction="bidirect"), STEPS),
    "lstm_with_lengths": (lambda: Padded(4, 3, direction="bidirect"), STEPS, (2, "n", 3), (int, "n")),
}
FUNCTIONS = {
    "broadcast": (lambda x, y: x * y.unsqueeze(1) + y[0], STEPS, ROWS),
    "broadcast_at_run_time": (lambda x, y: x * y, ("n", 4), ("one", 4)),
    "matmul": (lambda x: x @ x.transpose([0, 2, 1]), STEPS),
    "einsum": (lambda x, y: paddle.einsum("ntc,nc->tc", x, y), STEPS, ROWS),
    "reductions": (lambda x: [x.sum(1), x.mean(), x.max(0), x.argmax(1), x.logsumexp(1)], STEPS),
    "variance": (lambda x: [x.var([1, 2]), paddle.linalg.norm(x)], STEPS),
    "cumsum": (lambda x: x.cumsum(1), STEPS),
    "softmax": (lambda x: [F.softmax(x, 1), F.log_softmax(x, 0)], STEPS),
    "softmax_of_nothing": (lambda x: F.softmax(x[:, 1:], 1), STEPS),
    "causal_attention": (
        lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
        ("n", "t", 2, 4),
    ),
    "cross_entropy": (lambda x, y: F.cross_entropy(x, y, ignore_index=3), STEPS, IDS),
    "soft_labels": (lambda x, y: F.cross_entropy(x, F.softmax(y), soft_label=True), ROWS, ROWS),
    "regression": (lambda x, y: [F.mse_loss(x, y), F.l1_loss(x, y), F.smooth_l1_loss(x, y)], ROWS, ROWS),
    "binary": (lambda x, y: F.binary_cross_entropy_with_logits(x, F.sigmoid(y)), ROWS, ROWS),
    "one_hot": (lambda y: F.one_hot(y, 4), IDS),
    "slices": (lambda x: [x[0], x[:, -1], x[1:, ::2], x[:, ::-1, None], x[..., :2], x[:, :3]], STEPS),
    "index_arrays": (lambda x, y: x[paddle.arange(x.shape[0]), y], ROWS, (int, "n")),
    "mask": (lambda x: x[x > 0], STEPS),
    "writes": (written, STEPS),
    "take_along_axis": (lambda x, y: paddle.take_along_axis(x, y.unsqueeze(2), 2), STEPS, IDS),
    "reshape": (lambda x: [x.reshape([-1, 2]), x.reshape([0, -1]), x.reshape([x.shape[1], -1, 4])], STEPS),
    "reshape_by_a_tensor": (lambda x: x[1:].reshape(paddle.to_tensor([0, 2, -1])), STEPS),
    "size": (lambda x: x.reshape([x.size(0), -1]) / x.size, STEPS),
    "squeeze": (lambda x: x.unsqueeze(1).squeeze(1).flatten(1), STEPS),
    "join": (lambda x: [paddle.concat([x, x], 1), paddle.stack([x, x], 1)], STEPS),
    "split": (lambda x: [*x.split(2, -1), *x.unbind(2), *paddle.concat([x, x]).chunk(2)], STEPS),
    "repeat": (lambda x: [x.tile([2, 1, 1]), x[:, :1].expand_as(x), x.roll(1, 1), x.flip(1)], STEPS),
    "triangle": (lambda x: paddle.tril(paddle.ones([x.shape[1]] * 2)) @ x, STEPS),
    "sort": (lambda x: [x.sort(1), *x.topk(2)], STEPS),
    "random": (lambda x: x + paddle.randn(x.shape) * paddle.rand_like(x), STEPS),
}
CASES = {**LAYERS, **{name: (plain(function), *rest) for name, (function, *rest) in FUNCTIONS.items()}}


def spec_of(form):
    sizes = [size if isinstance(size, int) else None for size in form if size is not int]
    return InputSpec(sizes, "int64" if int in form else "float32")


def draw(rng, form, sizes):
    shape = [{"one": 1, **sizes}.get(size, size) for size in form if size is not int]
    if int in form:
        return paddle.to_tensor(rng.integers(0, 4, shape))
    return paddle.to_tensor(rng.standard_normal(shape, "float32"), stop_gradient=False)


def tensors_in(value):
    return [x for part in value for x in tensors_in(part)] if isinstance(value, list | tuple) else [value]


def observe(model, function, forms):
    rng, seen = np.random.default_rng(0), []
    for sizes in SIZES:
        inputs = [draw(rng, form, sizes) for form in forms]
        outputs = tensors_in(function(*inputs))
        connected = [out for out in outputs if not out.stop_gradient]
        if connected:
            weights = [paddle.to_tensor(rng.standard_normal(out.shape, "float32")) for out in connected]
            paddle.autograd.backward(connected, weights)
        seen.append({"outputs": outputs, "grads": [x.grad for x in inputs]})
    if isinstance(model, nn.Layer):
        seen.append({"state": model.state_dict(), "grads": [p.grad for p in model.parameters()]})
    return seen


@pytest.mark.parametrize("name", CASES)
def test_one_capture_serves_every_size(name):
    make, *forms = CASES[name]
    paddle.seed(0)
    model = make()
    expected = observe(model, model, forms)

    paddle.seed(0)
    model = make()
    function = model.forward if isinstance(model, nn.Layer) else model
    captured = paddle.jit.to_static(function, [spec_of(form) for form in forms], full_graph=True)
    assert_same_bits(observe(model, captured, forms), expected)
    assert (captured.stats.captures, captured.stats.eager_calls) == (1, 0)


def test_long_rows_of_a_varying_count():
    """Their kernel has no symbolic size but its number of rows."""
    function = lambda x: paddle.nn.functional.layer_norm(x, [768]).sum(axis=1)
    spec = paddle.static.InputSpec([None, 768])
    captured = paddle.jit.to_static(function, input_spec=[spec], full_graph=True)
    for rows in (1, 3):
        x = paddle.randn([rows, 768])
        assert_same_bits(captured(x), function(x))
