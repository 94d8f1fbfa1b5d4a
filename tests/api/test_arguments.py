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
