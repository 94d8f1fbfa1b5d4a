"""Higher derivatives, and the corners where Paddle is no oracle, against differences and closed forms."""

import itertools

import numpy as np
import pytest
from leaves import leaf

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock.testing import check_gradient

T = paddle.to_tensor
FUNCTIONS = {
    **{name: getattr(F, name) for name in "gelu silu mish elu selu softplus softsign log_sigmoid".split()},
    "gelu_tanh": lambda x: F.gelu(x, True),
    "normalize": F.normalize,
    "cosine_similarity": lambda x: F.cosine_similarity(x, x.exp()),
    "cross_entropy": lambda x: F.cross_entropy(x, T([2, -100, 0, 1])),
    "cross_entropy_unnormalised": lambda x: F.cross_entropy(x, paddle.ones_like(x), soft_label=True),
    "bce": lambda x: F.binary_cross_entropy(F.sigmoid(x), paddle.full_like(x, 0.3)),
    "bce_logits": lambda x: F.binary_cross_entropy_with_logits(x, paddle.full_like(x, 0.3)),
    "ctc": lambda x: F.ctc_loss(x.unsqueeze(1), T([[1, 2]]), T([4]), T([2])),
}


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradient_matches_finite_differences(name, order, rng):
    check_gradient(FUNCTIONS[name], [rng.normal(size=(4, 3))], order)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", ["log_sigmoid", "softplus", "bce_logits"])
def test_stable_forms_are_smooth_at_zero(name, order):
    check_gradient(FUNCTIONS[name], [np.zeros((4, 3))], order)


def test_cross_entropy_is_not_clipped_for_distant_logits():
    assert F.cross_entropy(T([[0.0, 300.0]]), T([0])).item() == 300


def test_a_masked_class_leaks_no_nan():
    x = leaf([[0.0, -np.inf, 0.0], [-np.inf, 0.0, 0.0]])
    soft = F.cross_entropy(x[:1], T(np.array([[0.5, 0, 0.5]])), soft_label=True)
    loss = soft + F.cross_entropy(x, T([0, -100]), reduction="sum")
    assert loss.item() == pytest.approx(2 * np.log(2))
    np.testing.assert_allclose(paddle.grad(loss, x)[0].numpy(), [[-0.5, 0, 0.5], [0, 0, 0]], atol=1e-12)


def test_smoothing_honours_ignore_index(rng):
    x = T(rng.normal(size=(3, 4)))
    found = F.cross_entropy(x, T([1, 3, 0]), ignore_index=3, label_smoothing=0.2)
    assert found.item() == pytest.approx(F.cross_entropy(x[::2], T([1, 0]), label_smoothing=0.2).item())


@pytest.mark.parametrize("label", [[], [1], [2, 2], [1, 2, 1]])
def test_ctc_sums_over_every_alignment(label, rng):
    logits = rng.normal(size=(4, 3))
    chances = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    total = sum(
        chances[range(4), path].prod()
        for path in itertools.product(range(3), repeat=4)
        if [symbol for symbol, _ in itertools.groupby(path) if symbol] == label
    )
    labels = T(np.array([label], "int32"))
    found = F.ctc_loss(T(logits[:, None]), labels, T([4]), T([len(label)]), reduction="sum")
    assert found.item() == pytest.approx(-np.log(total))


@pytest.mark.parametrize(("zero_infinity", "expected"), [(False, np.inf), (True, 0)])
def test_ctc_of_an_impossible_label(zero_infinity, expected):
    x = leaf(np.array([[[0, -np.inf]]] * 3, "float32"))
    loss = F.ctc_loss(x, T([[1]]), T([3]), T([1]), zero_infinity=zero_infinity)
    assert loss.item() == expected and not paddle.grad(loss, x)[0].numpy().any()


@pytest.mark.parametrize(
    ("labels", "times", "length", "match"),
    [([1, 3], 4, 2, "labels.*3"), ([1, 2], 5, 2, "input_lengths.*5"), ([1, 2], 4, 3, "label_lengths.*3")],
)
def test_ctc_checks_its_ranges(labels, times, length, match):
    with pytest.raises(ValueError, match=match):
        F.ctc_loss(paddle.zeros([4, 1, 3]), T([labels]), T([times]), T([length]))


def test_hard_gumbel_samples_follow_the_softmax():
    chances = np.array([0.1, 0.6, 0.3], "float32")
    samples = F.gumbel_softmax(T(np.log(chances)).tile([4000, 1]), 0.5, hard=True).numpy()
    assert set(samples.ravel()) == {0, 1} and set(samples.sum(1)) == {1}
    np.testing.assert_allclose(samples.mean(0), chances, atol=0.03)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_halves_stay_halves_and_near_float32(name, dtype, rng):
    x = T(rng.normal(size=(4, 3))).astype(dtype)
    found, expected = FUNCTIONS[name](x), FUNCTIONS[name](x.astype("float32"))
    assert found.dtype is x.dtype
    np.testing.assert_allclose(found.astype("float32").numpy(), expected.numpy(), 0.03, 0.02)
