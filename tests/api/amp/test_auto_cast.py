"""`amp.auto_cast`: the dtype of each result, in eager mode and in graphs."""

import functools
import threading

import numpy as np
import pytest

import oarlock as paddle
import oarlock.nn.functional as F
from bits import assert_same_bits
from oarlock import amp, nn

mixed = functools.partial(amp.auto_cast, dtype="bfloat16")
LEVELS = {"level": "O1"}, {"level": "O2"}, {"level": "O2", "use_promote": False}, {"level": "OD"}


def captured(function):
    return paddle.jit.to_static(function, full_graph=True)


def matrix(seed=0):
    values = np.random.default_rng(seed).uniform(0.1, 1, (4, 4)) + 3 * np.eye(4)
    return paddle.to_tensor(values, "float32", stop_gradient=False)


def image(x):
    return x.reshape([1, 1, 4, 4])


# `w` is float32. For each of `LEVELS`, the result with an `x` of float32 and of bfloat16: f is float32, h bfloat16.
# The rows down to "interpolate" are what Paddle 3.3.1 infers for a static program, wherever it has a kernel.
DTYPES = {
    "matmul": (lambda x, w: paddle.matmul(x, y=w), "hh hh hh hh"),
    "conv2d with a bias": (lambda x, w: F.conv2d(image(x), image(w), w[0, :1]), "ff ff hh ff"),
    "conv2d_transpose": (lambda x, w: F.conv2d_transpose(image(x), image(w)), "ff ff hh ff"),
    "attention": (lambda x, w: F.scaled_dot_product_attention(*[image(x)] * 3), "hh hh hh hh"),
    "add": (lambda x, w: x + w, "ff ff hh ff"),
    "add a 0-d tensor": (lambda x, w: paddle.add(x, w[0, 0]), "ff ff hh ff"),
    "relu": (lambda x, w: F.relu(x), "fh fh hh ff"),
    "gelu": (lambda x, w: F.gelu(x), "fh fh hh ff"),
    "tanh": (lambda x, w: x.tanh(), "fh fh hh ff"),
    "exp": (lambda x, w: x.exp(), "ff fh hh ff"),
    "sum": (lambda x, w: x.sum(), "ff fh hh ff"),
    "mean": (lambda x, w: paddle.mean(x, dim=0), "ff fh hh ff"),
    "softmax": (lambda x, w: F.softmax(x), "ff fh hh ff"),
    "layer_norm": (lambda x, w: F.layer_norm(x, 4, w[0], w[1]), "ff fh hh ff"),
    "cross_entropy": (lambda x, w: F.cross_entropy(x, paddle.arange(4)), "ff fh hh ff"),
    "l1_loss": (lambda x, w: F.l1_loss(x, x * 2), "ff fh hh ff"),
    "embedding": (lambda x, w: F.embedding(paddle.arange(2), x), "ff ff ff ff"),
    "interpolate": (lambda x, w: F.interpolate(image(x), scale_factor=2), "ff ff ff ff"),
    "@": (lambda x, w: x @ w, "hh hh hh hh"),
    "**": (lambda x, w: x**2, "ff fh hh ff"),
    "linear": (lambda x, w: F.linear(x.unsqueeze(0), w, w[0]), "hh hh hh hh"),
    "conv2d": (lambda x, w: F.conv2d(image(x), image(w)), "hh hh hh hh"),
    "einsum": (lambda x, w: paddle.einsum("ij,jk", x, w), "hh hh hh hh"),
    "concat": (lambda x, w: paddle.concat([x, w]), "ff ff ff ff"),
    "solve": (lambda x, w: paddle.linalg.solve(x, w), "ff ff ff ff"),
    "index_add": (lambda x, w: w.index_add(paddle.arange(4), 0, x), "ff ff hh ff"),
    "add_n": (lambda x, w: paddle.add_n([x, w]), "ff ff hh ff"),
    "svd": (lambda x, w: paddle.linalg.svd(x)[1], "ff ff ff ff"),
    "fft": (lambda x, w: paddle.fft.irfft(paddle.fft.rfft(x)), "ff ff ff ff"),
}


def in_each_level(function, x, w):
    results, half = [], x.astype("bfloat16")
    for level in LEVELS:
        with mixed(**level):
            results += [function(x, w), function(half, w)]
    total = sum([result.astype("float32").sum() for result in results])
    return results, paddle.grad(total, [x, w], allow_unused=True)


@pytest.mark.parametrize("name", DTYPES)
def test_results_have_paddles_dtypes_and_gradients_those_of_their_tensors(name):
    function, expected = DTYPES[name]
    results, grads = in_each_level(function, matrix(), matrix(1))
    letters = ["hf"[result.dtype is paddle.float32] for result in results]
    assert " ".join(map("".join, zip(letters[::2], letters[1::2]))) == expected
    assert all(grad.dtype is paddle.float32 for grad in grads if grad is not None)
    assert_same_bits(captured(in_each_level)(function, matrix(), matrix(1)), (results, grads))


@pytest.mark.parametrize("name", "cholesky det eigh eigvalsh inv pinv qr slogdet svd svdvals".split())
def test_linear_algebra_takes_halves_as_float32(name):
    function, x = getattr(paddle.linalg, name), matrix().bfloat16()
    with mixed():
        result = function(x)
    assert_same_bits(result, function(x.float()))


def test_a_product_is_that_of_the_rounded_operands():
    x, w = matrix(), matrix(1)
    with mixed():
        result, wide, whole = x @ w, x.double() @ w.double(), x.long() @ w.long()
    assert_same_bits(result, x.bfloat16() @ w.bfloat16())
    assert (wide.dtype, whole.dtype) == (paddle.float64, paddle.int64)


@pytest.mark.parametrize("level", LEVELS, ids=str)
def test_what_the_library_computes_for_itself_is_left_alone(level):
    def work():
        paddle.seed(0)
        x, layer = matrix(), nn.Linear(4, 4, nn.initializer.Orthogonal())
        optimizer = paddle.optimizer.AdamW(0.1, parameters=[x], grad_clip=nn.ClipGradByGlobalNorm(1.0))
        x.register_hook(lambda grad: grad @ grad)
        paddle.linalg.pinv(x).backward()
        optimizer.step()
        return x, x.detach().exp_(), paddle.linalg.matrix_power(x, 3), layer.weight, nn.Conv2D(1, 1, 2).weight

    with mixed(**level):
        inside = work()
    assert_same_bits(inside, work())


def test_custom_lists_take_the_names_of_paddles_ops():
    x = matrix()
    with mixed(custom_white_list={"elementwise_add", "softmax"}, custom_black_list=["matmul_v2", "tanh"]):
        results = x + x, F.softmax(x), x.bfloat16() @ x, F.linear(x, x), x.bfloat16().tanh()
    assert [result.dtype.label for result in results] == ["bfloat16"] * 2 + ["float32"] * 3
    with pytest.warns(UserWarning, match=r"no effect on \['reshape2'\]"):
        mixed(custom_black_list=["reshape2", "reduce_sum"])
    with pytest.raises(ValueError, match="in both"):
        mixed(custom_white_list=["matmul_v2"], custom_black_list=["matmul"])


def test_contexts_nest_and_belong_to_their_thread():
    seen = []
    look = lambda: seen.append(amp.is_autocast_enabled())
    with pytest.raises(ZeroDivisionError), mixed():
        with amp.auto_cast(enable=False):
            look()
        look()
        thread = threading.Thread(target=look)
        thread.start(), thread.join()
        raise ZeroDivisionError
    look()
    mixed()(look)()
    assert seen == [False, True, False, False, True]


def test_float16_on_a_cpu_casts_nothing():
    with pytest.warns(UserWarning, match="no effect on a CPU"), amp.auto_cast():
        assert (matrix() @ matrix()).dtype is paddle.float32 and not amp.is_autocast_enabled()


def test_a_graph_is_guarded_on_the_policy():
    def product(x):
        return x @ x

    function, x = captured(product), matrix()
    for _ in range(2):
        for options in {"enable": False}, {}, {"custom_black_list": ["matmul"]}:
            with mixed(**options):
                assert_same_bits(function(x), product(x))
    assert function.stats.captures == 3


SHARED = mixed()


def with_jumps(x):
    for _ in range(3):
        with SHARED:
            if x.sum() > 100:
                return (x @ x).astype("float32")
            x = (x @ x).astype("float32")
    return x @ x


@mixed()
def with_a_loop(x):
    while x.sum() < 1000:
        x = x @ x
    return x


def with_a_call_at_host_level(x):
    held = [x]
    while len(held) < x[0, 0]:
        held.append("text" if len(held) % 2 else x)
    with mixed():
        return paddle.matmul(held[0], x)


@pytest.mark.parametrize("function", [with_jumps, with_a_loop, with_a_call_at_host_level])
def test_a_context_inside_control_flow(function):
    fast = captured(function)
    for factor in 0.3, 1.0, 100.0:
        x = matrix().detach() * factor
        assert_same_bits(fast(x), function(x))
        assert not amp.is_autocast_enabled()


def test_a_context_that_is_left_open_is_refused():
    def opens(x):
        mixed().__enter__()
        return x

    with pytest.raises(paddle.jit.CaptureError, match="entered or left"):
        captured(opens)(matrix())
    assert not amp.is_autocast_enabled()


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.SimpleRNN])
def test_recurrent_layers(layer):
    net, x = layer(4, 4), matrix().unsqueeze(0)
    with mixed():
        result = net(x)[0]
        assert_same_bits(captured(lambda x: net(x)[0])(x), result)
    np.testing.assert_allclose(result.astype("float32").numpy(), net(x)[0].numpy(), atol=0.03)


def test_a_saved_model_keeps_its_casts(tmp_path):
    function, x = mixed()(lambda x: F.softmax(x @ x)), matrix().detach()
    paddle.jit.save(captured(function), str(tmp_path / "model"), [x])
    assert_same_bits(paddle.jit.load(str(tmp_path / "model"))(x), function(x))


def test_a_static_program_holds_the_casts():
    x = matrix().detach()
    with mixed():
        expected, values = F.softmax(x @ x), x.numpy()
    paddle.enable_static()
    try:
        with paddle.static.program_guard(program := paddle.static.Program()), mixed():
            data = paddle.static.data("x", [4, 4], "float32")
            out = F.softmax(data @ data)
        (result,) = paddle.static.Executor().run(program, {"x": values}, [out])
    finally:
        paddle.disable_static()
    assert_same_bits(result, expected)
