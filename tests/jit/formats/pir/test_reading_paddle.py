"""Models that Paddle 3.3.1 has exported, against the results that it gave. tools/exchange_models.py records both."""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import recorded
from exchanged import EXAMPLES, assert_close, flat

import oarlock as paddle
from oarlock import inference, jit, static
from oarlock.jit.execution.plan import Level
from oarlock.jit.formats.describing import describe

sys.path.append(str(Path(__file__).parents[1]))
import damage  # noqa: E402

COMPILED = ["segmenter", "lstm", "branches", "decoder", "perimage", "stacks"]


def assert_gives_paddles_results(layer, name):
    for given, expected in recorded.calls(name):
        with paddle.no_grad():
            assert_close(
                flat(layer(**{spec.name: given[spec.name] for spec in layer._input_spec()})), expected
            )


def test_every_example_is_recorded():
    assert set(EXAMPLES) <= set(recorded.names())


@pytest.mark.parametrize("name", recorded.names())
def test_a_model_gives_paddles_results(name):
    assert_gives_paddles_results(jit.TranslatedLayer(recorded.model(name), Level.REFERENCE), name)


@pytest.mark.parametrize("name", COMPILED)
def test_a_model_is_one_native_call_at_any_size(name, tmp_path):
    layer = jit.load(recorded.unpacked(name, tmp_path))
    assert_gives_paddles_results(layer, name)
    assert (layer.stats.native_calls, layer.stats.host_ops) == (len(recorded.calls(name)), 0)


@pytest.mark.parametrize("name", ["classifier", "halving", "stacks"])
def test_a_model_is_saved_again_in_our_format(name, tmp_path):
    jit.save(jit.load(recorded.unpacked(name, tmp_path)), tmp_path / "again")
    assert_gives_paddles_results(jit.load(tmp_path / "again.oarlock.safetensors", backend="reference"), name)


def test_the_weights_have_paddles_names_and_train_as_the_source_does(tmp_path):
    prefix = recorded.unpacked("perceptron", tmp_path)
    loaded, state, source = (
        jit.load(prefix).train(),
        paddle.load(prefix),
        EXAMPLES["perceptron"].make().eval(),
    )
    assert sorted(state) == sorted(loaded.state_dict()) == [f"linear_{n}.{k}_0" for n in (0, 1) for k in "bw"]
    names = [f"linear_{n}.{k}_0" for n in (0, 1) for k in "wb"]
    for parameter, name in zip(source.parameters(), names):
        parameter.set_value(state[name])
    x = paddle.randn([3, 4])
    for layer in (source, loaded):
        layer(x)[:, 0].sum().backward()
    for parameter, name in zip(source.parameters(), names):
        np.testing.assert_allclose(loaded.state_dict()[name].grad, parameter.grad, 1e-5, 1e-7)


def test_a_model_joins_a_capture(tmp_path):
    loaded, x = jit.load(recorded.unpacked("halving", tmp_path)), paddle.full([2, 3], 30.0)
    assert (jit.to_static(lambda x: loaded(x)[0] * 2, full_graph=True)(x) == loaded(x)[0] * 2).all()


def test_a_model_is_a_static_program(tmp_path, executor):
    program, feeds, fetches = static.load_inference_model(recorded.unpacked("halving", tmp_path), executor)
    assert feeds == ["x0"]
    for given, expected in recorded.calls("halving"):
        assert_close(executor.run(program, given, fetches), expected)


def test_the_files_may_be_named_apart(tmp_path):
    recorded.unpacked("perceptron", tmp_path)
    (tmp_path / "perceptron.pdiparams").rename(tmp_path / "weights")
    layer = jit.load(tmp_path, model_filename="perceptron", params_filename="weights", backend="reference")
    assert_gives_paddles_results(layer, "perceptron")


def test_other_methods_are_found_beside_the_model(tmp_path):
    prefix = recorded.unpacked("perceptron", tmp_path)
    (tmp_path / "perceptron.sums.json").write_bytes(recorded.files()["nested.json"])
    (tmp_path / "perceptron.config.json").write_text("{}")
    (given, expected), _ = recorded.calls("nested")
    assert_close([jit.load(prefix, backend="reference").sums(given["x0"])], expected)


def test_another_model_whose_name_looks_like_a_methods_is_no_obstacle(tmp_path, executor):
    prefix = recorded.unpacked("perceptron", tmp_path)
    weight = paddle.load(prefix, return_numpy=True)["linear_0.w_0"]
    program, parameters = (recorded.files()[f"perceptron.{end}"] for end in ("json", "pdiparams"))
    (tmp_path / "perceptron.int8.json").write_bytes(program.replace(b"1.gelu", b"1.quantize_linear"))
    (tmp_path / "perceptron.int8.pdiparams").write_bytes(
        parameters.replace(weight.tobytes(), bytes(weight.nbytes))
    )
    assert (paddle.load(prefix, return_numpy=True)["linear_0.w_0"] == weight).all()
    assert static.load_inference_model(prefix, executor)[1] == ["x0"]
    config = inference.Config(f"{prefix}.json", f"{prefix}.pdiparams")
    assert inference.create_predictor(config).get_input_names() == ["x0"]


def test_inspect_describes_a_model(tmp_path):
    text = describe(recorded.unpacked("perceptron", tmp_path))
    assert "a model of Paddle's" in text and "forward(x0: float32[?, 4]) -> float32[?, 3]" in text


def test_sizes_that_do_not_fit_name_paddles_op():
    with pytest.raises(ValueError, match=r"pd_op\.add: the sizes of its operands do not fit"):
        jit.TranslatedLayer(recorded.model("segmenter"), Level.REFERENCE)(paddle.ones([1, 3, 10, 10]))


def first(data, name):
    return next(operation for operation in recorded.operations(data) if operation["#"] == name)


FLAG = {"N": "novelty", "AT": {"#": "0.a_bool", "D": True}}
EDITS = {
    r"ops that oarlock lacks: custom_op.mine, pd_op.quantize_linear": lambda data: (
        first(data, "1.gelu").update({"#": "custom_op.mine"}),
        first(data, "1.softmax").update({"#": "1.quantize_linear"}),
    ),
    r"'pd_op.gelu'.*novelty": lambda data: first(data, "1.gelu")["A"].append(FLAG),
    r"version 5 of Paddle's format": lambda data: data["base_code"].update(version=5),
    r"not a program that Paddle has exported": lambda data: data.pop("base_code"),
    r"value 900 is used before": lambda data: first(data, "1.gelu")["I"][0].update({"%": 900}),
    r"'pd_op.add'.*do not broadcast": lambda data: first(data, "1.matmul")["I"].reverse(),
    r"it has no results": lambda data: recorded.operations(data).pop(),
}


@pytest.mark.parametrize("message", EDITS)
def test_a_bad_program_is_refused_with_its_cause(message):
    EDITS[message](data := recorded.program("perceptron"))
    with pytest.raises(ValueError, match=rf"perceptron.json cannot be loaded: .*{message}"):
        jit.TranslatedLayer(recorded.model("perceptron", data))


def test_bad_parameters_are_refused():
    whole = recorded.files()["perceptron.pdiparams"]
    for content in (whole[:-1], whole[:30], whole + b"\0", recorded.files()["halving.pdiparams"]):
        with pytest.raises(ValueError, match=r"pdiparams cannot be loaded: .*another model"):
            recorded.model("perceptron", parameters=content)


def test_missing_parameters_are_named(tmp_path):
    prefix = recorded.unpacked("perceptron", tmp_path)
    (tmp_path / "perceptron.pdiparams").unlink()
    with pytest.raises(FileNotFoundError, match=r"perceptron\.pdiparams"):
        jit.load(prefix)


def test_the_weights_of_a_model_with_an_unknown_op_are_still_read(tmp_path):
    prefix = recorded.unpacked("perceptron", tmp_path)
    (tmp_path / "perceptron.json").write_bytes(
        recorded.files()["perceptron.json"].replace(b"1.gelu", b"1.new")
    )
    assert paddle.load(prefix)["linear_0.w_0"].shape == [4, 6]


def test_the_newer_of_two_models_at_one_path_is_read(tmp_path):
    path, spec = tmp_path / "perceptron", [static.InputSpec([None, 4])]
    width = lambda path: jit.load(path, backend="reference")(paddle.ones([1, 4])).shape[1]
    jit.save(paddle.nn.Linear(4, 7), path, spec)
    recorded.unpacked("perceptron", tmp_path)
    assert (width(path), width(f"{path}.oarlock.safetensors")) == (3, 7)
    jit.save(paddle.nn.Linear(4, 5), path, spec)
    assert width(path) == 5


def test_damaged_programs_give_only_clean_errors():
    outcomes = Counter(damage.check(seed, compiles=seed % 20 == 0) for seed in range(300))
    assert outcomes["refused"] > 100 and outcomes["ran"] > 30
