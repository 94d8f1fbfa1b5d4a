"""Ignored labels, full masks, constants, infinities, and the narrow range of float16."""

from math import inf

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oarlock as paddle
from bits import assert_same_bits
from oarlock import fluid, nn
from oarlock.nn import functional as F


def leaf(value, dtype="float32"):
    return paddle.to_tensor(np.asarray(value, dtype), stop_gradient=False)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def with_gradient(function, value, dtype="float32"):
    """The result, and the gradient of its sum, which a graph has to give too."""
    found = []
    for call in (function, paddle.jit.to_static(function, full_graph=True)):
        y = call(x := leaf(value, dtype))
        found.append([y.numpy(), paddle.grad(y, x)[0].numpy()])
    assert_same_bits(*found)
    return found[0]


def test_the_mean_cross_entropy_leaves_out_labels_of_minus_100():
    logits = np.random.default_rng(0).normal(size=(4, 5))
    loss = F.cross_entropy(leaf(logits), paddle.to_tensor([1, -100, 4, -100]))
    assert loss.item() == pytest.approx(-np.log(softmax(logits))[[0, 2], [1, 4]].mean(), rel=1e-5)


@pytest.mark.parametrize(
    ("loss", "ignored"),
    [
        (nn.CrossEntropyLoss(), -100),
        (nn.CrossEntropyLoss(ignore_index=-1), -1),
        (nn.CrossEntropyLoss(label_smoothing=0.1), -100),
        (nn.CrossEntropyLoss(paddle.arange(1.0, 6.0), label_smoothing=0.1), -100),
        (nn.CrossEntropyLoss(use_softmax=False), -100),
        (nn.NLLLoss(), -100),
    ],
)
def test_padding_changes_neither_a_mean_loss_nor_its_gradient(loss, ignored):
    x, labels = np.random.default_rng(0).uniform(0.1, 1, (4, 5)), paddle.to_tensor([1, 4, ignored, ignored])
    padded = with_gradient(lambda x: loss(x, labels), x)
    for got, wanted in zip(padded, with_gradient(lambda x: loss(x[:2], labels[:2]), x)):
        assert_allclose(got, wanted, rtol=1e-6)


def test_attention_gives_zeros_and_finite_gradients_for_a_fully_masked_row():
    x = np.random.default_rng(0).normal(size=(4, 8))
    allowed = np.tril(np.ones((4, 4), bool))
    allowed[2] = False
    expected = softmax(np.where(allowed, x @ x.T / 8**0.5, -1e30)) @ x
    expected[2] = 0

    tokens, mask = leaf(x.reshape(1, 4, 1, 8)), paddle.to_tensor(allowed[None, None])
    out = F.scaled_dot_product_attention(tokens, tokens, tokens, attn_mask=mask)
    out.sum().backward()
    assert_allclose(out.numpy()[0, :, 0], expected, atol=1e-5)
    assert np.isfinite(tokens.grad.numpy()).all()


TOKENS = np.random.default_rng(0).normal(size=(2, 3, 4))
ALLOWED = np.array([[1, 1, 0], [0, 0, 0]], bool).reshape(2, 1, 1, 3)  # the second sequence is all padding
ADDED = np.where(ALLOWED, 0, -inf).astype("float32")


@pytest.mark.parametrize("mask", [ALLOWED, ADDED], ids=["bool", "added"])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_sequence_of_only_padding_adds_nothing_to_attention(mask, dtype):
    def attend(x):
        x = x.reshape([2, 3, 2, 2])
        return F.scaled_dot_product_attention(x, x, x, mask)

    mask = paddle.to_tensor(mask)
    for part in with_gradient(attend, TOKENS, dtype):
        assert np.isfinite(part).all() and part[0].all() and not part[1].any()


@pytest.mark.parametrize(("mask", "dtype"), [(ADDED, "float32"), (ALLOWED, "float16")], ids=["added", "bool"])
def test_the_transformer_layers_take_a_sequence_of_only_padding(mask, dtype):
    paddle.seed(0)
    mask, attention = paddle.to_tensor(mask), nn.MultiHeadAttention(4, 2, need_weights=True).to(dtype=dtype)
    out, weights = attention(leaf(TOKENS, dtype), attn_mask=mask)
    assert (out[1] == attention.out_proj.bias).all() and not weights[1].any()
    net = nn.Transformer(4, 2, 1, 1, 8, dropout=0).to(dtype=dtype)
    assert np.isfinite(with_gradient(lambda x: net(x, x, mask, mask, mask), TOKENS, dtype)).all()


def test_the_gradient_of_std_is_zero_for_a_constant():
    x = leaf([3, 3, 3])
    x.std().backward()
    assert x.grad.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.std(1),
        lambda x: x.var(1),
        lambda x: x.dist(x * 2),
        lambda x: x.atan2(x * 2),
        lambda x: paddle.stack([x.norm(p, 1) for p in (-1, 0.5, 1, 2, 3, inf)]),
    ],
)
def test_spreads_lengths_and_angles_are_flat_at_zero(function):
    assert not any(part.any() for part in with_gradient(function, np.zeros((2, 3))))


def test_a_logsumexp_of_only_minus_infinity_does_not_spoil_the_gradient():
    x = leaf(1)
    unreachable = paddle.logsumexp(paddle.stack([x - inf, 2 * x - inf]))
    total = paddle.logsumexp(paddle.stack([unreachable, 3 * x]))
    total.backward()
    assert (unreachable.item(), total.item(), x.grad.item()) == (-inf, 3, 3)


@pytest.mark.parametrize(
    "add",
    [
        paddle.logaddexp,
        lambda *xs: paddle.stack(xs).logsumexp(),
        lambda *xs: paddle.stack(xs).logcumsumexp()[1],
    ],
)
def test_every_sum_of_logarithms_passes_over_minus_infinity(add):
    assert with_gradient(lambda x: add(add(x - inf, 2 * x - inf), 3 * x), 1) == [3, 3]


def test_an_impossible_class_adds_no_divergence():
    target = paddle.to_tensor([0, -inf])
    loss, slope = with_gradient(lambda x: F.kl_div(x, target, "sum", log_target=True), [-2, -1])
    assert (loss, slope.tolist()) == (2, [-1, 0])


def test_normalize_leaves_float16_zeros_as_zeros():
    x = paddle.to_tensor(np.array([[0, 0], [3, 4]], "float16"))
    assert_allclose(F.normalize(x).numpy(), [[0, 0], [0.6, 0.8]], rtol=2e-3)


LENGTHS = [[0, 0], [3e-4, 4e-4], [300, 400], [6e4, 6e4]]
# name: (function, a point at which a step of it would leave the range of float16)
NARROW = {
    "normalize": (F.normalize, LENGTHS),
    "cosine_similarity": (lambda x: F.cosine_similarity(x, x.flip(1)), LENGTHS),
    "cosine_loss": (lambda x: F.cosine_embedding_loss(x, x.flip(1), paddle.ones([4]), 0, "none"), LENGTHS),
    "logit": (lambda x: x.logit(1e-6), [0, 1]),
    "log_loss": (lambda x: F.log_loss(x, x, 1e-9), [0, 1]),
    "binary_cross_entropy": (lambda x: F.binary_cross_entropy(x, x), [0, 1]),
    "softplus": (F.softplus, [12, 19]),
    "mish": (F.mish, [12, 19]),
    "hardswish": (F.hardswish, [2e4]),
    "log_softmax": (F.log_softmax, np.zeros(70_000)),
    "cross_entropy": (lambda x: F.cross_entropy(x, paddle.zeros([2], "int64")), [[0, 4e4]] * 2),
    "batchmean": (lambda x: F.kl_div(x, paddle.ones_like(x), "batchmean"), [-4e4] * 2),
}


@pytest.mark.parametrize("name", NARROW)
def test_float16_gives_the_rounded_result_and_a_finite_gradient(name):
    function, at = NARROW[name]
    y = function(x := leaf(at, "float16"))
    assert y.dtype is paddle.float16
    assert_allclose(y.numpy(), function(x.astype("float64")).numpy(), rtol=2e-3, atol=1e-4)
    (slope,) = paddle.grad(y.flatten()[:8], x)
    assert slope.isfinite().all()


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("wrap", [nn.utils.weight_norm, nn.utils.spectral_norm])
def test_a_normalised_weight_of_zeros_stays_zeros(wrap, dtype):
    layer = wrap(nn.Linear(2, 2, nn.initializer.Constant(0)).to(dtype=dtype))
    assert layer(paddle.ones([2], dtype)).tolist() == [0, 0]


def test_spectral_norm_recovers_from_a_weight_of_zeros():
    layer = nn.utils.spectral_norm(nn.Linear(2, 2, nn.initializer.Constant(0)))
    layer(paddle.ones([2]))
    layer.weight_orig.set_value(paddle.eye(2) * 5)
    assert_allclose(layer(paddle.ones([2])).numpy(), [1, 1], rtol=1e-5)


def test_gumbel_softmax_draws_finely_in_half_precision():
    paddle.seed(0)
    assert F.gumbel_softmax(paddle.zeros([2000, 1], "bfloat16")).astype("float32").sum() == 2000


def test_a_steep_softplus_does_not_overflow_below_its_threshold():
    x = leaf([-100, 20, 100])
    y = F.softplus(x, beta=5, threshold=1000)
    y.sum().backward()
    assert_allclose(y.numpy(), [0, 20, 100], rtol=1e-6, atol=1e-6)
    assert_allclose(x.grad.numpy(), [0, 1, 1], atol=1e-6)


@pytest.mark.parametrize("length", [0, 3])
def test_the_top_zero_items_are_an_empty_tensor(length):
    values, indices = paddle.topk(paddle.ones([length]), 0)
    assert (values.shape, indices.shape) == ([0], [0])
    assert (values.dtype, indices.dtype) == (paddle.float32, paddle.int64)


@pytest.mark.parametrize("layout", ["NCL", "NLC"])
def test_instance_norm_updates_the_running_statistics_that_it_is_given(layout):
    x, mean, variance = np.float32(TOKENS), paddle.zeros([3]), paddle.ones([3])
    given = paddle.to_tensor(x if layout == "NCL" else x.transpose(0, 2, 1))
    F.instance_norm(given, mean, variance, momentum=0.75, data_format=layout)
    assert_allclose(mean.numpy(), x.mean((0, 2)) / 4, rtol=1e-5)
    assert_allclose(variance.numpy(), 0.75 + x.var(2).mean(0) / 4, rtol=1e-5)


def test_to_variable_refuses_to_share_memory():
    with pytest.raises(NotImplementedError, match="zero_copy"):
        fluid.dygraph.to_variable(np.ones(2), zero_copy=True)


def test_one_hot_finds_its_classes_when_a_changing_count_comes_to_minus_one():
    encode = paddle.jit.to_static(lambda x, count: F.one_hot(x, count), full_graph=True)
    assert [encode(paddle.to_tensor([0, 1]), count).shape[1] for count in (3, 4, 5, -1)] == [3, 4, 5, 2]


def test_only_a_mean_over_soft_labels_refuses_an_ignore_index():
    logits, shares = paddle.to_tensor([[1.0, 2.0]]), paddle.to_tensor([[0.0, 1.0]])
    loss = lambda **options: F.cross_entropy(logits, shares, soft_label=True, **options).tolist()
    assert loss(ignore_index=0, reduction="none") == loss(reduction="none")
    with pytest.raises(ValueError, match="ignore_index"):
        loss(ignore_index=0)
