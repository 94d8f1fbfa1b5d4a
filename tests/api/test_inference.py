"""`inference`. Paddle's own files are tested in tests/jit/formats/pir."""

import re
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import oarlock as paddle
from oarlock import inference
from oarlock.inference import Config, create_predictor
from oarlock.static import InputSpec

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Paddle's export of a model with a loop, and what Paddle gave for it."""
    folder = tmp_path_factory.mktemp("exported")
    with tarfile.open(ROOT / "tests/jit/formats/pir/from_paddle.tar.xz") as archive:
        for name in ("halving.json", "halving.pdiparams", "halving.npz"):
            (folder / name).write_bytes(archive.extractfile(name).read())
    return folder


@pytest.fixture(scope="module")
def predictor(folder):
    return create_predictor(Config(folder / "halving.json", folder / "halving.pdiparams"))


def predict(predictor, *arrays):
    for name, array in zip(predictor.get_input_names(), arrays, strict=True):
        predictor.get_input_handle(name).copy_from_cpu(array)
    predictor.run()
    return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]


def from_memory(folder):
    config, contents = Config(), [(folder / f"halving.{end}").read_bytes() for end in ("json", "pdiparams")]
    config.set_model_buffer(contents[0], len(contents[0]), contents[1], len(contents[1]))
    return config


CONFIGS = {
    "files": lambda folder: Config(str(folder / "halving.json"), str(folder / "halving.pdiparams")),
    "folder and name": lambda folder: Config(str(folder), "halving"),
    "folder": lambda folder: Config(str(folder)),
    "copy": lambda folder: Config(Config(folder)),
    "name of Paddle 2": lambda folder: Config(folder / "halving.pdmodel", folder / "halving.pdiparams"),
    "memory": from_memory,
}


@pytest.mark.parametrize("form", CONFIGS)
def test_each_form_of_config_finds_the_model(form, folder):
    predictor, recorded = create_predictor(CONFIGS[form](folder)), np.load(folder / "halving.npz")
    for call in range(3):
        out, turns = predict(predictor, recorded[f"in {call} 0"])
        np.testing.assert_allclose(out, recorded[f"out {call} 0"], 1e-5, 1e-6)
        assert turns == recorded[f"out {call} 1"]


def test_handles(predictor):
    predictor = predictor.clone()
    assert (predictor.get_input_names(), predictor.get_output_names()) == (
        ["x0"],
        ["fetch_name_0", "fetch_name_1"],
    )
    given, out = predictor.get_input_handle("x0"), predictor.get_output_handle("fetch_name_0")
    assert (given.shape(), given.type(), given.lod()) == ([-1, 3], inference.DataType.FLOAT32, [])
    given.reshape([4, 3])
    given.copy_from_cpu(array := np.full([4, 3], 5, "float32"))
    array[:] = 0
    predictor.run()
    out.copy_to_cpu()[:] = 0
    assert out.shape() == [4, 2] and out.copy_to_cpu().all()
    assert predictor.get_output_handle("fetch_name_1").copy_to_cpu() == 2
    assert inference.get_num_bytes_of_data_type(predictor.get_output_handle("fetch_name_1").type()) == 8


def test_tensors_in_and_out(predictor):
    predictor, x = predictor.clone(), paddle.full([2, 3], 5.0)
    out, turns = predictor.run([x])
    assert turns.item() == 2 and out.stop_gradient
    predictor.get_input_handle("x0").share_external_data(x)
    x.scale_(0.3)
    predictor.run()
    assert predictor.get_output_handle("fetch_name_1").copy_to_cpu() == 1


def test_clones_run_in_several_threads(folder, predictor):
    batches = [np.full([1 + n % 5, 3], 1.7**n, "float32") for n in range(40)]
    expected = [predict(predictor, batch) for batch in batches]
    pool = inference.PredictorPool(Config(folder), 4)  # which the threads compile
    with ThreadPoolExecutor(4) as threads:
        for found in threads.map(lambda n: [predict(pool.retrieve(n), batch) for batch in batches], range(4)):
            np.testing.assert_equal(found, expected)


def test_paddles_model_takes_other_sizes_than_it_was_exported_with(folder, predictor, tmp_path):
    (tmp_path / "fixed.json").write_text((folder / "halving.json").read_text().replace("[-1,3]", "[1,3]"))
    fixed = create_predictor(Config(tmp_path / "fixed.json", folder / "halving.pdiparams"))
    assert fixed.get_input_handle("x0").shape() == [1, 3]
    for rows in (1, 4):
        x = np.full([rows, 3], 5, "float32")
        np.testing.assert_equal(predict(fixed.clone(), x), predict(predictor, x))


def test_a_predictor_works_in_static_mode(folder, executor):
    assert predict(create_predictor(Config(folder)), np.full([1, 3], 5, "float32"))[1] == 2


def test_our_own_file_gives_flat_results(tmp_path):
    def model(x):
        return {"b": [x + 1, None], "a": x.shape[0], "c": 0.5}

    paddle.jit.save(model, tmp_path / "own", [InputSpec([None])])
    predictor = create_predictor(Config(tmp_path / "own.json", tmp_path / "own.pdiparams"))
    np.testing.assert_equal(predict(predictor, np.zeros(2, "float32")), [2, [1, 1], 0.5])


MISTAKES = [
    (lambda p: p.run(), RuntimeError, "'x0' has no value yet"),
    (lambda p: p.get_output_handle("fetch_name_0").copy_to_cpu(), RuntimeError, "no value yet"),
    (lambda p: p.get_input_handle("image"), ValueError, r"no input 'image'; its inputs are \['x0'\]"),
    (lambda p: predict(p, [[1.0, 2.0, 3.0]]), TypeError, "takes a NumPy array"),
    (lambda p: predict(p, np.ones([1, 3])), ValueError, r"float32\[\?, 3\], but float64\[1, 3\]"),
    (
        lambda p: predict(p, np.ones([1, 4], "float32")),
        ValueError,
        "pd_op.matmul: the sizes of its operands do not fit",
    ),
    (lambda p: p.get_input_handle("x0").set_lod([[0, 1]]), NotImplementedError, "LoD"),
    (lambda p: create_predictor(Config()), ValueError, "names no model"),
    (
        lambda p: create_predictor(Config("no/such.json", "no/such.pdiparams")),
        FileNotFoundError,
        "no/such.json",
    ),
    (lambda p: Config().enable_xpu(), NotImplementedError, "not on an XPU"),
    (lambda p: Config().enable_mkldnn(True), TypeError, "too many"),
]


@pytest.mark.parametrize("mistake, error, message", MISTAKES)
def test_mistakes_are_named(mistake, error, message, predictor):
    with pytest.raises(error, match=message):
        mistake(predictor.clone())


def test_a_failed_run_leaves_no_earlier_results(predictor):
    predict(predictor := predictor.clone(), np.ones([1, 3], "float32"))
    with pytest.raises(ValueError):
        predict(predictor, np.ones([1, 4], "float32"))
    with pytest.raises(RuntimeError, match="no value yet"):
        predictor.get_output_handle("fetch_name_0").copy_to_cpu()


def test_a_file_of_paddle_2_says_how_to_convert_it(tmp_path):
    (tmp_path / "old.pdmodel").write_bytes(b"\n\x80")
    with pytest.raises(ValueError, match=r"format of Paddle 2.*convert"):
        create_predictor(Config(tmp_path / "old.pdmodel", tmp_path / "old.pdiparams"))


def test_the_manual_lists_each_switch_without_effect():
    section = (
        (ROOT / "docs/inference.md").read_text().split("### Switches without effect")[1].split("\n## ")[0]
    )
    listed = set(re.findall(r"`([a-z0-9]+_\w+)`", "".join(re.findall(r"^\|.*", section, re.MULTILINE))))
    idle = {name for name, member in vars(Config).items() if "as no effect" in (member.__doc__ or "")}
    assert {name.replace("mkldnn", "onednn") for name in idle} == listed


def test_a_switch_is_remembered():
    config = Config()
    config.disable_mkldnn()
    config.switch_ir_optim(False)
    config.set_cpu_math_library_num_threads(6)
    assert (config.onednn_enabled(), config.ir_optim(), config.cpu_math_library_num_threads()) == (
        False,
        False,
        6,
    )


@pytest.mark.gpu
def test_a_predictor_on_the_gpu(gpu, folder, predictor):
    config, x = Config(folder), np.full([2, 3], 5, "float32")
    config.enable_use_gpu(100)
    out, _ = create_predictor(config).run([paddle.to_tensor(x)])
    assert out.place == gpu
    np.testing.assert_allclose(out.numpy(), predict(predictor, x)[0], 1e-5)
