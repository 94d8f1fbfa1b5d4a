"""An argument that cannot be honoured is refused, or warned of."""

import paddle
import pytest
from paddle.static import BuildStrategy


@pytest.mark.parametrize(
    "differentiate",
    [
        lambda y, x, **options: paddle.grad(y, x, **options),
        lambda y, x, **options: paddle.autograd.backward(y, **options),
        lambda y, x, **options: y.backward(**options),
    ],
)
def test_the_tape_is_not_drawn(differentiate, tmp_path):
    x = paddle.to_tensor(2.0, stop_gradient=False)
    y = x * x
    with pytest.raises(NotImplementedError, match="dump_backward_graph_path"):
        differentiate(y, x, dump_backward_graph_path=str(tmp_path))
    assert x.grad is None
    differentiate(y, x, dump_backward_graph_path=None)


def test_a_build_strategy_takes_the_switches_that_change_no_result():
    strategy = BuildStrategy()
    strategy.enable_inplace, strategy.build_cinn_pass, strategy.sync_batch_norm = False, True, False
    double = paddle.jit.to_static(lambda x: x * 2, build_strategy=strategy, full_graph=True)
    assert double(paddle.ones([1])).item() == 2


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("sync_batch_norm", True, NotImplementedError),
        ("debug_graphviz_path", "graphs", NotImplementedError),
        ("num_trainers", 2, AttributeError),
        ("enable_in_place", True, AttributeError),
    ],
)
def test_a_build_strategy_refuses_the_other_switches(name, value, error):
    with pytest.raises(error, match=name):
        setattr(BuildStrategy(), name, value)


def test_mixed_precision_warns_when_it_is_captured_and_leaves_nothing_in_the_graph(recwarn, tmp_path):
    @paddle.jit.to_static(full_graph=True)
    def double(x):
        with paddle.amp.auto_cast():
            return x * 2

    assert double(paddle.ones([1])).dtype == paddle.float32
    warning = recwarn.pop(UserWarning)
    assert "auto_cast has no effect" in str(warning.message) and warning.filename == __file__
    paddle.jit.save(double, str(tmp_path / "double"))
    assert paddle.jit.load(str(tmp_path / "double"))(paddle.ones([1])).item() == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: paddle.io.DataLoader([1, 2, 3], 2), "batch_size by name"),
        (lambda x: paddle.nn.Sequential([paddle.nn.ReLU(), paddle.nn.Tanh()]), r"Sequential\(\*layers\)"),
        (lambda x: paddle.nn.functional.nll_loss(x, x[0]), "integer labels, not float32"),
        (lambda x: paddle.nn.functional.cross_entropy(x, x.argmax(1), [1.0, 2.0]), "tensors, not a list"),
        (lambda x: paddle.optimizer.LBFGS(parameters=[x]).step(lambda: None), "must return the loss"),
    ],
)
def test_a_common_slip_is_named(call, message):
    with pytest.raises(TypeError, match=message):
        call(paddle.eye(2))


def test_a_key_that_a_parameter_group_cannot_set_is_warned_of(recwarn):
    weight = paddle.create_parameter([1], "float32")
    paddle.optimizer.AdamW(parameters=[{"params": [weight], "learning_rate": 2.0, "beta1": 0.5}])
    assert not recwarn
    with pytest.warns(UserWarning, match=r"SGD ignores \['lr', 'beta1'\]"):
        paddle.optimizer.SGD(parameters=[{"params": [paddle.ones([1])], "lr": 2.0, "beta1": 0.5}])


def test_to_takes_copy_by_position():
    x = paddle.ones([1])
    assert x.to(x.dtype, True) is x and x.to(x.dtype, False, True) is not x


def test_the_later_arguments_of_paddle_s_signatures():
    assert paddle.to_tensor([1.5, 2.0]).cumprod(0, "int64").tolist() == [1, 2]
    assert not paddle.fft.rfftfreq(4, device="cpu", requires_grad=True).stop_gradient
    with pytest.raises(ValueError, match="npu"):
        paddle.tensor.fill_constant([1], "float32", 1, place="npu")
    first, second, third = (paddle.nn.Identity() for _ in range(3))
    net = paddle.nn.Sequential().append(module=second).insert(0, module=first).extend(sequential=[third])
    assert list(net) == [first, second, third]
