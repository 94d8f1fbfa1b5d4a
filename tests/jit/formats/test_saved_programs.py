"""Static programs in files, and models that cross between the two modes."""

import pytest
from models import MODELS, tensor

import oarlock as paddle
from bits import assert_same_bits
from oarlock import jit, nn, static

X = tensor(5, 3).numpy()


@pytest.fixture
def executor():
    paddle.enable_static()
    with (
        static.program_guard(static.Program(), static.Program()),
        static.scope_guard(static.Scope()),
        paddle.utils.unique_name.guard(),
    ):
        yield static.Executor()
    paddle.disable_static()


def trained(executor):
    x, label = static.data("x", [None, 3]), static.data("label", [None, 3])
    y = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1D(3), nn.Dropout())(x)
    loss = (y - label).square().mean()
    paddle.optimizer.Momentum(0.1).minimize(loss)
    executor.run(static.default_startup_program())
    step = lambda: executor.run(feed={"x": X, "label": -X}, fetch_list=[loss])
    step()
    return x, y, loss, step


def test_an_inference_model_is_the_program_without_its_training(executor, tmp_path):
    x, y, loss, step = trained(executor)
    static.save_inference_model(tmp_path / "model", x, y, executor)
    expected = executor.run(static.default_main_program().clone(for_test=True), {"x": X[:2]}, [y])
    program, feeds, fetches = static.load_inference_model(tmp_path / "model", executor)
    step()  # which changes weights of the same names
    assert feeds == ["x"] and len(program.all_parameters()) == 6
    assert_same_bits(executor.run(program, {"x": X[:2]}, fetches), expected)
    with pytest.raises(ValueError, match="need 'label', which feed_vars lacks"):
        static.save_inference_model(tmp_path / "other", [x], [loss], executor)
    with pytest.raises(ValueError, match="must come from static.data"):
        static.save_inference_model(tmp_path / "other", [y], [loss], executor)

    paddle.disable_static()
    layer = jit.load(tmp_path / "model", backend="reference")
    (out := layer(X[:2])).sum().backward()
    assert_same_bits([out], expected)
    assert sum(p.grad is not None for p in layer.parameters()) == 4


def test_control_flow_gradients_and_draws_are_kept(executor, tmp_path):
    x, unused = static.data("x", [None, 3]), static.data("unused", [None])
    x.stop_gradient = False
    (y,) = static.nn.while_loop(lambda y: y.abs().sum() > 1, lambda y: [y.sin() * 0.5], [x])
    fetches = [y + paddle.rand([3]), *static.gradients(y, x)]
    static.save_inference_model(tmp_path / "model", [x, unused], fetches, executor)
    program, feeds, loaded = static.load_inference_model(tmp_path / "model", executor)
    results = []
    for one, targets in ((program, loaded), (None, fetches)):
        paddle.seed(3)
        results.append([executor.run(one, {"x": X}, targets) for _ in range(2)])
    assert feeds == ["x", "unused"]
    assert_same_bits(*results)


def test_a_python_function_is_refused(executor, tmp_path):
    x = static.data("x", [2])
    with pytest.raises(jit.CaptureError, match="Print"):
        static.save_inference_model(tmp_path / "model", x, static.Print(x), executor)


def test_a_model_from_jit_save_runs_as_a_program(executor, tmp_path):
    paddle.disable_static()
    for name in ("loop", "mlp"):
        layer, specs, calls = MODELS[name]()
        jit.save(layer, tmp_path / name, specs)
    program, feeds, fetches = static.load_inference_model(tmp_path / "mlp", executor)
    assert_same_bits(
        executor.run(program, {feeds[0]: calls[0][0].numpy()}, fetches), [layer.eval()(*calls[0])]
    )
    with pytest.raises(ValueError, match="use jit.load"):
        static.load_inference_model(tmp_path / "loop", executor)


def test_training_resumes_bit_for_bit(executor, tmp_path):
    step, program = trained(executor)[-1], static.default_main_program()
    static.save(program, tmp_path / "run")
    paddle.save(program.state_dict(), tmp_path / "state")
    results = []
    for restore in (
        lambda: None,
        lambda: static.load(program, tmp_path / "run"),
        lambda: program.set_state_dict(paddle.load(tmp_path / "state")),
    ):
        restore()
        paddle.seed(4)
        results.append([step(), step()])
    assert_same_bits(results[1:], results[:1] * 2)
    paddle.save(program.state_dict("param"), tmp_path / "run.pdparams")
    with pytest.raises(ValueError, match="saved with other weights.*var_list"):
        static.load(program, tmp_path / "run")
    static.load(program, tmp_path / "run", var_list=program.all_parameters())
    (tmp_path / "run.pdopt").unlink()
    with pytest.raises(ValueError, match="Nothing was loaded.*velocity"):
        static.load(program, tmp_path / "run")
    static.load(program, tmp_path / "run", var_list=program.all_parameters())
